"""Glow's specification objects. Each field `f` has `get_f` and `set_f`, and getters give the live object."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import torch

from ...delegate.lowering import LoweringError

# By the numbers that torch gives its scalar types.
_SCALAR_TYPES = {
    **dict(enumerate([torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64])),
    **{
        5: torch.float16,
        6: torch.float32,
        7: torch.float64,
        11: torch.bool,
        12: torch.qint8,
        13: torch.quint8,
    },
    15: torch.bfloat16,
}
_VERSION = 0


class _Spec:
    """A field's default is a plain value, a class of specification, or a list of the kind of its items."""

    _FIELDS: ClassVar[dict[str, Any]] = {}

    def __init__(self) -> None:
        self._values = {name: _initial(default) for name, default in self._FIELDS.items()}
        self._turned_off: set[str] = set()  # on purpose, and not by default

    def _assign(self, field: str, value: Any) -> None:
        self._values[field] = _checked(field, value, self._FIELDS[field])
        self._turned_off = self._turned_off | {field} if value is False else self._turned_off - {field}

    def __getattr__(self, name: str) -> Callable[..., Any]:
        for field, default in self._FIELDS.items():
            if name == f"get_{field}":
                return partial(self._values.__getitem__, field)
            if name == f"set_{field}":
                return partial(self._assign, field)
            if name == f"{field}_append" and isinstance(default, list):
                return lambda item: self._values[field].append(_checked(field, item, default[0]))
            if name == f"{field}_insert" and isinstance(default, dict):
                return lambda key, value: self._values[field].update({str(key): str(value)})
            if name == f"{field}_at" and isinstance(default, list | dict):
                return self._values[field].__getitem__  # type: ignore[no-any-return]
        raise AttributeError(f"{type(self).__name__} has no {name}.")

    def validate(self) -> None:
        for spec in _specs_in(list(self._values.values())):
            spec.validate()

    def __getstate__(self) -> str:
        self.validate()
        return json.dumps(_encoded(self))

    def __setstate__(self, state: str) -> None:
        vars(self).update(vars(_decoded(json.loads(state), type(self))))


def _initial(default: Any) -> Any:
    return (
        default()
        if isinstance(default, type)
        else type(default)()
        if isinstance(default, list | dict)
        else default
    )


def _checked(field: str, value: Any, default: Any) -> Any:
    if isinstance(default, list) and isinstance(value, Sequence):
        return [_checked(field, item, default[0]) for item in value]
    kind = default if isinstance(default, type) else type(default)
    if not isinstance(value, kind):
        raise TypeError(f"{field} takes {kind.__name__}, not {type(value).__name__}.")
    return value


def _specs_in(value: Any) -> list[_Spec]:
    if isinstance(value, list):
        return [spec for item in value for spec in _specs_in(item)]
    return [value] if isinstance(value, _Spec) else []


def _encoded(value: Any) -> Any:
    if isinstance(value, _Spec):
        return {
            "_bc_version": _VERSION,
            "_object": {name: _encoded(item) for name, item in value._values.items()},
            **({"_turned_off": sorted(value._turned_off)} if value._turned_off else {}),
        }
    if isinstance(value, dict):
        return [text for pair in value.items() for text in pair]
    return [_encoded(item) for item in value] if isinstance(value, list) else value


def _decoded(value: Any, default: Any) -> Any:
    if isinstance(default, type) and issubclass(default, _Spec):
        if value["_bc_version"] > _VERSION:
            raise LoweringError(
                f"This {default.__name__} has version {value['_bc_version']}, which is too new."
            )
        spec = default()
        spec._values |= {
            name: _decoded(item, default._FIELDS.get(name)) for name, item in value["_object"].items()
        }
        spec._turned_off = set(value.get("_turned_off", ()))
        return spec
    if isinstance(default, dict):
        return dict(zip(value[::2], value[1::2], strict=True))
    return [_decoded(item, default[0]) for item in value] if isinstance(default, list) else value


class InputSpec(_Spec):
    _FIELDS: ClassVar[dict[str, Any]] = {"elem_type": -1, "dims": [0]}

    def set_non_quantized_tensor(self, dims: Sequence[int], dtype: torch.dtype | int) -> None:
        numbers = {known: number for number, known in _SCALAR_TYPES.items()}
        number = numbers.get(dtype, -1) if isinstance(dtype, torch.dtype) else dtype
        if number not in _SCALAR_TYPES:
            raise LoweringError(f"The tiles hold no tensors of {dtype}.")
        self._values = {"elem_type": number, "dims": [int(size) for size in dims]}

    def set_quantized_tensor(
        self, dims: Sequence[int], dtype: torch.dtype | int, scale: float, offset: int
    ) -> None:
        self.set_non_quantized_tensor(dims, dtype)
        self._values |= {"scale": float(scale), "offset": int(offset)}

    def set_same_as(self, tensor: torch.Tensor) -> None:
        if not tensor.is_quantized:
            self.set_non_quantized_tensor(tensor.shape, tensor.dtype)
        elif tensor.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
            self.set_quantized_tensor(tensor.shape, tensor.dtype, tensor.q_scale(), tensor.q_zero_point())
        else:
            raise LoweringError("Expect per_tensor quantization scheme.")

    def validate(self) -> None:
        if self._values["elem_type"] not in _SCALAR_TYPES:
            raise LoweringError("InputSpec was not initialized. Call its set_same_as first.")

    def _example(self) -> torch.Tensor:
        dims, dtype = self._values["dims"], _SCALAR_TYPES[self._values["elem_type"]]
        if "scale" in self._values:
            return torch.quantize_per_tensor(
                torch.zeros(dims), self._values["scale"], self._values["offset"], dtype
            )
        return torch.zeros(dims, dtype=dtype)


class CompilationSpecSettings(_Spec):
    _FIELDS: ClassVar[dict[str, Any]] = {
        "glow_backend": "",
        **dict.fromkeys(["enable_fuser", "enable_serialize", "enable_deserialize"], False),
        **dict.fromkeys(["use_dag_optimizer", "use_max_size_compilation"], False),
        "apl_parallelization_alg": "ParallelizeCVHeuristicData",
        "apl_num_parallel_chunks": 2,
    }

    def validate(self) -> None:
        if not self._values["glow_backend"]:
            raise LoweringError(
                "glow_backend must be specified, as with get_settings().set_glow_backend('CPU')."
            )


class CompilationGroupSettings(_Spec):
    _FIELDS: ClassVar[dict[str, Any]] = {
        **dict.fromkeys(
            ["convert_to_fp16", "clip_fp16", "convert_fused_to_fp16", "skip_bias_fp32tofp16_convert"], False
        ),
        **dict.fromkeys(["enable_convert_8bit_fused_to_fp32", "enable_convert_4bit_fused_to_fp32"], False),
        "num_devices_to_use": -1,
        "replication_count": 1,
        "backend_specific_opts": {},
    }

    def validate(self) -> None:
        if self._values["replication_count"] < 1:
            raise LoweringError("replication_count must be greater than 0.")


def first_given(flag: str, settings: Sequence[CompilationGroupSettings], switch: bool) -> bool:
    """The process-wide switch holds only where none of the settings has been told."""
    given = (own._values[flag] for own in settings if own._values[flag] or flag in own._turned_off)
    return bool(next(given, switch))


class FuserSettings(_Spec):
    _FIELDS: ClassVar[dict[str, Any]] = {
        "op_blacklist": [""],
        **dict.fromkeys(
            ["min_fusion_group_size", "max_fusion_merge_size", "fusion_start_index", "fusion_end_index"], -1
        ),
    }


class CompilationGroup(_Spec):
    _FIELDS: ClassVar[dict[str, Any]] = {"settings": CompilationGroupSettings, "input_sets": [[InputSpec]]}


class CompilationSpec(_Spec):
    _FIELDS: ClassVar[dict[str, Any]] = {
        "compilation_groups": [CompilationGroup],
        "settings": CompilationSpecSettings,
        "fuser_settings": FuserSettings,
        "default_compilation_group_settings": CompilationGroupSettings,
    }


def input_spec_from_tensor(tensor: torch.Tensor) -> InputSpec:
    if not isinstance(tensor, torch.Tensor):
        raise LoweringError(f"Glow only accepts Tensor inputs, not {type(tensor).__name__}.")
    spec = InputSpec()
    spec.set_same_as(tensor)
    return spec


def input_specs_from_tensors(tensors: Sequence[torch.Tensor]) -> list[InputSpec]:
    return [input_spec_from_tensor(tensor) for tensor in tensors]


def generate_glow_compilation_spec(
    model: Any, backend: str, *example_inputs: torch.Tensor
) -> CompilationSpec:
    spec, group = CompilationSpec(), CompilationGroup()
    spec.get_settings().set_glow_backend(backend)
    spec.compilation_groups_append(group)
    group.input_sets_append(input_specs_from_tensors(example_inputs))
    return spec
