"""Replays torch's quantized ops on codes.

Torch's own op runs first, on blank tensors. It checks the arguments, and gives the result's shape, scale and
zero point, and its strides, by which later ops pick their kernels. We add the values.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ...calls.quantized import CODE_TYPES, Codes, as_codes, from_codes, int8_kernel
from ...torch_private import is_fake, tree_leaves, tree_map, tree_map_only
from . import quantized_activations as activations
from . import quantized_math as math
from . import quantized_norms as norms
from . import quantized_pools as pools
from .packed_weights import Packed, has_one_scale, layer_of, unpacked
from .quantized_dynamic import DYNAMIC_OPS
from .quantized_embeddings import EMBEDDING_OPS
from .quantized_math import Form, RefusalError
from .quantized_transposed import conv_transpose

PREFIXES = ("quantized::", "aten::quantized_")
MAKERS = (
    "aten::quantize_per_tensor",
    "aten::quantize_per_channel",
    "aten::_make_per_tensor_quantized_tensor",
)

_ASKING = "q_scale q_zero_point qscheme stride is_contiguous is_floating_point is_complex element_size"
_REARRANGING = """
    view reshape flatten squeeze unsqueeze permute transpose t contiguous clone detach slice select narrow
    expand chunk split split_with_sizes channel_shuffle view_as reshape_as expand_as unflatten unbind movedim
    alias pixel_shuffle
"""

# Their results have no scale for torch to give, so they need no run on blanks.
_GIVING_FLOATS = DYNAMIC_OPS | EMBEDDING_OPS

_Untraced: TypeAlias = Callable[[], AbstractContextManager[None]]


def is_quantized(value: Any) -> bool:
    return isinstance(value, Codes) or (isinstance(value, Tensor) and value.is_quantized)


def apply(kind: str, args: list[Any], on_plain: Callable[..., Any], untraced: _Untraced) -> Any:
    """`on_plain` runs the op itself. What is no part of the model runs `untraced`."""
    if kind in _GIVING_FLOATS:
        return _GIVING_FLOATS[kind](*args)
    if kind == "aten::_make_per_tensor_quantized_tensor" and args[0].dtype in CODE_TYPES.values():
        return Codes(*args)  # as the inputs of a trace are made, which must keep their strides
    if kind.endswith("_") and isinstance(args[0], Tensor) and args[0].is_quantized:
        raise RefusalError("A quantized buffer is a constant, which must not change. Keep it in floats.")
    is_rearranging = kind.removeprefix("aten::") in _REARRANGING.split()
    with untraced():
        blanks = tree_map(blank, args)
        expected = on_plain(*blanks)
        if kind.removeprefix("aten::") in _ASKING.split():
            return expected
        if kind.endswith("_prepack"):
            return _prepacked(kind, args, expected)
        is_fused = kind.endswith("_relu") and not kind.endswith("::leaky_relu")
        # Torch forgets the ReLU of that op if the number is in a tensor.
        forgets = kind == "quantized::add_scalar_relu" and isinstance(args[1], Tensor)
        forms = tree_map_only(Tensor, partial(_form, relu=is_fused and not forgets), expected)
        # The argument that the op has written to, or has just handed back.
        same = next((arg for arg, own in zip(args, blanks, strict=True) if own is expected), None)
        is_known = all(has_one_scale(x) for x in tree_leaves((blanks, expected)) if is_quantized(x))
        is_known &= same is None or same is args[0]
        is_view = is_known and _is_view(tree_leaves(expected)[0], blanks[0])
        function = _OPS.get(kind.rstrip("_")) if is_known else None
        x, *rest = _readable(args) if function or (is_known and is_rearranging) else args
        # A norm takes vectors. Only its last two arguments, the scale and the zero point, must be numbers.
        vectors = len(rest) - 2 if function in (norms.batch_norm, norms.layer_norm) else 0
        rest[:vectors] = args[1 : 1 + vectors]

    if is_known and is_rearranging:
        values = on_plain(*tree_map(_values_of, (x, *rest)))
        if is_view:
            return tree_map_only(Tensor, lambda view: replace(x, values=view), values)
    elif is_view and kind.rstrip("_") in ("aten::dropout", "aten::feature_dropout") and not rest[1]:
        return x
    elif function and not any(isinstance(arg, Tensor) for arg in rest[vectors:]):
        is_empty = isinstance(forms, Form) and 0 in forms.shape
        values = torch.empty(forms.shape, dtype=forms.dtype) if is_empty else function(forms, x, *rest)
        if same is not None:
            x.values.copy_(values)
            return x
    elif inputs := [leaf for leaf in map(_values_of, tree_leaves(args)) if _is_unknown(leaf)]:
        values = _refused(inputs, forms, _values_of(same))
    else:
        return expected  # an op on constants alone is part of loading them
    return tree_map(_finished, values, forms, tree_map(is_quantized, expected))


def _prepacked(kind: str, args: list[Any], packed: Any) -> Any:
    """Torch has packed blanks for the tensors that have no values."""
    if not any(_is_unknown(_values_of(arg)) for arg in args):
        return packed
    if kind.removesuffix("_prepack") not in _OPS:
        raise RefusalError("It packs weights that are not constants. Pack them once, outside forward.")
    if "transpose" in kind:
        args = [*args[:4], *args[5:]]  # the result's shape shows the output padding
    return Packed(layer_of(*args), packed)


def _refused(inputs: list[Tensor], forms: Any, written: Tensor | None) -> Any:
    """Stand-ins for the results, so that capture can go on and find the other ops that we lack."""
    if not all(isinstance(form, Form) for form in tree_leaves(forms)):
        raise RefusalError("It needs a quantized tensor's values in Python. Keep them in tensors.")
    if written is not None:
        written.copy_(int8_kernel(inputs, list(written.shape), written.dtype))
    return tree_map(lambda form: int8_kernel(inputs, list(form.shape), form.dtype), forms)


def _is_unknown(x: Any) -> bool:
    return isinstance(x, Tensor) and is_fake(x)


def _values_of(x: Any) -> Any:
    return x.values if isinstance(x, Codes) else x


def _is_view(x: Any, base: Any) -> bool:
    return is_quantized(x) and is_quantized(base) and x.untyped_storage() is base.untyped_storage()


def blank(x: Any) -> Any:
    """A real tensor for one without values, with the same strides."""
    if isinstance(x, Packed):
        return x.blank
    values = _values_of(x)
    if not _is_unknown(values):
        return from_codes(x) if isinstance(x, Codes) else x
    span = 1 + sum(max(size - 1, 0) * step for size, step in zip(x.shape, values.stride(), strict=True))
    flat = torch.ones(span, dtype=values.dtype)
    flat = from_codes(replace(x, values=flat)) if isinstance(x, Codes) else flat
    return flat.as_strided(x.shape, values.stride())


def _form(x: Tensor, relu: bool) -> Form:
    if has_one_scale(x):
        return Form(x.shape, x.stride(), CODE_TYPES[x.dtype], x.q_scale(), x.q_zero_point(), relu)
    return Form(x.shape, x.stride(), torch.uint8 if x.is_quantized else x.dtype, 1.0, 0)


def _finished(values: Tensor, form: Form, is_coded: bool) -> Codes | Tensor:
    if values.stride() != form.strides:
        values = values.new_empty_strided(form.shape, form.strides).copy_(values)
    return Codes(values, form.scale, form.zero_point) if is_coded else values


def _readable(args: list[Any]) -> list[Any]:
    def read(x: Any) -> Any:
        if isinstance(x, Packed | torch.ScriptObject):
            return unpacked(x)
        return as_codes(x, "a constant") if isinstance(x, Tensor) and x.is_quantized else x

    x, *rest = tree_map(read, args)
    return [x, *(arg.item() if _is_setting(arg) else arg for arg in rest)]


def _is_setting(x: Any) -> bool:
    return isinstance(x, Tensor) and x.numel() == 1 and not is_fake(x)


# Each takes the form of the result, and then the op's arguments.
_OPS: dict[str, Callable[..., Any]] = {
    "aten::quantize_per_tensor": math.quantize,
    "aten::dequantize": lambda _, x: tree_map_only(Codes, math.dequantize, x),
    "aten::int_repr": lambda _, x: x.values.clone(),
    "aten::relu": lambda out, x: math.clamp(out, x, 0, None),
    "aten::relu6": lambda out, x: math.clamp(out, x, 0, 6),
    "aten::hardtanh": math.clamp,
    "aten::clamp": math.clamp,
    "aten::cat": lambda out, parts, dim: math.cat(out, parts, dim % len(out.shape)),
    "aten::stack": math.stack,
    "aten::pad": math.pad,
    "aten::constant_pad_nd": lambda out, x, amounts, value: math.pad(out, x, amounts, "constant", value),
    "aten::mean": pools.mean,
    "aten::hardsigmoid": activations.hardsigmoid,
    "aten::tanh": activations.tanh,
    "quantized::hardswish": activations.hardswish,
    "quantized::layer_norm": norms.layer_norm,
    "quantized::relu6": lambda out, x, _: math.clamp(out, x, 0, 6),
    "quantized::clamp": math.clamp,
    "aten::upsample_nearest2d": pools.upsample,
    "aten::upsample_nearest3d": pools.upsample,
}
for _space in ("aten", "quantized"):
    _OPS |= {f"{_space}::leaky_relu": activations.leaky_relu, f"{_space}::sigmoid": activations.sigmoid}
for _rank in (1, 2, 3):
    _OPS[f"quantized::conv_transpose{_rank}d"] = conv_transpose
    _OPS[f"aten::max_pool{_rank}d"] = _OPS[f"quantized::max_pool{_rank}d"] = partial(pools.max_pool, _rank)
    _OPS[f"aten::avg_pool{_rank}d"] = partial(pools.average_pool, _rank)
    _OPS[f"aten::adaptive_avg_pool{_rank}d"] = partial(pools.adaptive_average_pool, _rank)
for _names, _function in (
    ("conv1d conv2d conv3d", math.conv),
    ("linear", math.linear),
    ("add add_scalar", math.add),
    ("mul mul_scalar", math.mul),
    ("cat", math.cat),
    ("batch_norm batch_norm1d batch_norm2d batch_norm3d", norms.batch_norm),
):
    _OPS |= {f"quantized::{name}{end}": _function for name in _names.split() for end in ("", "_relu")}
