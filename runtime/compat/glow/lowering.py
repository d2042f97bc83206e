"""`to_glow` and its relatives, on the same lowering as `to_backend`."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import Any

import torch

from ....compiler.frontend import Diverted
from ....tiles.errors import SettingError
from ...delegate.lowering import InputSet, LoweringError, compiled, script_module
from ...options.options import Options
from ...options.settings import checked_options, settings_of
from .specs import CompilationSpec, first_given, generate_glow_compilation_spec
from .switches import get_clip_fp16, get_convert_to_fp16


class Backend(StrEnum):
    """All of them are the simulated chip."""

    Interpreter = "Interpreter"
    NNPI = "NNPI"
    CPU = "CPU"


def to_glow(
    model: torch.nn.Module,
    method_compile_spec: CompilationSpec | Mapping[str, CompilationSpec],
    options: Options | None = None,
) -> torch.jit.ScriptModule:
    specs = (
        method_compile_spec if isinstance(method_compile_spec, Mapping) else {"forward": method_compile_spec}
    )
    if not specs:
        raise LoweringError("method_compile_spec names no method. Pass a spec, or {'forward': spec}.")
    base, methods = settings_of(checked_options(options)), {}
    for name, spec in specs.items():
        if not isinstance(spec, CompilationSpec):
            raise LoweringError(f"Expected a CompilationSpec for {name}, not {type(spec).__name__}.")
        spec.validate()
        input_sets = []
        for group in spec.get_compilation_groups():
            settings = group.get_settings(), spec.get_default_compilation_group_settings()
            own = replace(
                base,
                computes_in_half=first_given("convert_to_fp16", settings, get_convert_to_fp16()),
                clips_half=first_given("clip_fp16", settings, get_clip_fp16()),
            )
            input_sets += [InputSet([x._example() for x in inputs], own) for inputs in group.get_input_sets()]
        if not input_sets:
            raise LoweringError(f"The spec of {name} has no input set. Append a CompilationGroup with one.")
        methods[name] = [compiled(model, name, input_set) for input_set in input_sets]
    return script_module(methods)


def lower(
    model: torch.nn.Module,
    example_inputs: torch.Tensor | Sequence[torch.Tensor],
    backend: Backend | str,
    convert_to_fp16: bool | None = None,
    num_devices: int | None = None,
    replication_count: int | None = None,
    backend_specific_options: Mapping[str, str] | None = None,
) -> torch.jit.ScriptModule:
    inputs = _as_tuple(example_inputs)
    spec = generate_glow_compilation_spec(model, Backend(backend).value, *inputs)
    settings = spec.compilation_groups_at(0).get_settings()
    given = {
        "convert_to_fp16": convert_to_fp16,
        "num_devices_to_use": num_devices,
        "replication_count": replication_count,
    }
    for name, value in given.items():
        if value is not None:
            getattr(settings, f"set_{name}")(value)
    for key, text in (backend_specific_options or {}).items():
        settings.backend_specific_opts_insert(key, text)
    try:
        return to_glow(model, spec)
    except LoweringError:
        raise
    except Exception as error:
        raise LoweringError(f"Model failed tracing! {type(error).__name__}: {error}") from error


def to_glow_selective(
    model: torch.nn.Module,
    specs_and_examples: Mapping[str, Any],
    inplace: bool = False,
    options: Options | None = None,
) -> torch.nn.Module:
    """Lower the submodules at some dotted paths, each by itself. The rest stays on the CPU."""
    for path in specs_and_examples:
        if not path:
            raise SettingError("Use to_glow to lower top level module.")
        if any(path.startswith(f"{other}.") for other in specs_and_examples):
            raise SettingError(f"Can't to_glow a module nested inside another to_glow module, as {path} is.")
    lowered = {
        path: to_glow(
            _submodule(model, path), entry[0] if isinstance(entry, tuple | list) else entry, options
        )
        for path, entry in specs_and_examples.items()
    }
    if isinstance(model, torch.jit.ScriptModule):
        return Diverted(model, lowered)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        model = model if inplace else copy.deepcopy(model)
    for path, module in lowered.items():
        parent, _, name = path.rpartition(".")
        setattr(_submodule(model, parent), name, module)
    return model


def get_submod_inputs(mod: torch.nn.Module, path: str, example_inputs: Any) -> tuple[Any, ...] | None:
    """The positional arguments that a submodule last received, or None if it was not called."""
    seen: list[tuple[Any, ...]] = []
    with _submodule(mod, path).register_forward_pre_hook(lambda _, args: seen.append(args)):
        mod(*_as_tuple(example_inputs))
    return seen[-1] if seen else None


def _as_tuple(inputs: Any) -> tuple[Any, ...]:
    return tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)


def _submodule(model: torch.nn.Module, path: str) -> torch.nn.Module:
    modules = dict(model.named_modules(remove_duplicate=False))
    if path not in modules:
        raise LoweringError(f"The model has no submodule {path!r}.")
    return modules[path]  # type: ignore[no-any-return]
