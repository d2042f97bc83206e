"""Torch's quantized ops as arithmetic on integers. Each rounds where torch's x86 kernels do."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import is_fake
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from ..quantized import Codes, as_codes, fma, from_codes, int8_kernel, integer_conv, integer_linear

MAKERS = (
    "aten::quantize_per_tensor",
    "aten::quantize_per_channel",
    "aten::_make_per_tensor_quantized_tensor",
)

_CODE_TYPES = {12: torch.int8, 13: torch.uint8}  # by the number that TorchScript gives qint8 and quint8
_REARRANGING = """
    view reshape flatten squeeze unsqueeze permute transpose t contiguous clone detach slice select narrow
    expand chunk split split_with_sizes max_pool1d max_pool2d max_pool3d upsample_nearest2d channel_shuffle
    view_as reshape_as expand_as unflatten unbind movedim alias pixel_shuffle upsample_nearest1d
    upsample_nearest3d
"""
_AVERAGING = """
    avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d mean
"""

_f32 = np.float32
_Untraced: TypeAlias = Callable[[], AbstractContextManager[None]]


def is_quantized(value: Any) -> bool:
    return isinstance(value, Codes) or (isinstance(value, torch.Tensor) and value.is_quantized)


def apply(kind: str, args: list[Any], on_plain: Callable[..., Any], untraced: _Untraced) -> Any:
    """`on_plain` runs the op itself. Settings are read, and weights unpacked, `untraced`."""
    namespace, _, name = kind.partition("::")
    if name.endswith("_prepack") and name.removesuffix("_prepack") in _FUSING_RELU:
        with untraced():
            return _Layer(*args)
    with untraced():
        coded = tree_map_only(torch.Tensor, lambda x: as_codes(x, kind) if _has_one_scale(x) else x, args)
    function = _implementation(namespace, name, coded, on_plain)
    if function is None:
        return _refused(args, on_plain, untraced)
    x, *rest = coded
    with untraced():
        rest = [arg.item() if isinstance(arg, torch.Tensor) and arg.numel() == 1 else arg for arg in rest]
        rest = [_unpacked(arg) if isinstance(arg, torch.ScriptObject) else arg for arg in rest]
    result = function(x, *rest)
    if name.endswith("_") or (kind == "quantized::relu6" and rest[0]):
        x.values.copy_(result.values)
        return x
    return result


def _has_one_scale(x: torch.Tensor) -> bool:
    return x.is_quantized and x.qscheme() == torch.per_tensor_affine and x.element_size() == 1


def _implementation(
    namespace: str, name: str, args: list[Any], on_plain: Callable[..., Any]
) -> Callable[..., Any] | None:
    if any(isinstance(x, torch.Tensor) and x.is_quantized for x in tree_leaves(args)):
        return None
    if name.rstrip("_") in ("dropout", "feature_dropout") and not args[2]:
        return lambda x, *_: x
    if namespace == "aten" and name in _REARRANGING.split():
        return lambda x, *rest: tree_map_only(
            torch.Tensor,
            lambda y: Codes(y, x.scale, x.zero_point),
            on_plain(*tree_map_only(Codes, lambda z: z.values, (x, *rest))),
        )
    if name in _AVERAGING.split():
        return lambda x, *rest: _coded(
            on_plain(x.values.float() - x.zero_point, *rest), x.scale, x.zero_point, x.values.dtype
        )
    if namespace == "quantized" and name.partition("_")[0] in ("add", "mul"):
        if name.endswith("_out") or len(args) == 3:
            return None
        if len(args) == 2:
            scalar_op = _add_scalar if name.startswith("add") else _mul_scalar
            return partial(_with_scalar, scalar_op, name.endswith("_relu"))
    if name == "quantize_per_tensor" and args[3] not in _CODE_TYPES:
        return None
    return _OPS.get(f"{namespace}::{name.rstrip('_')}")


def _refused(args: list[Any], on_plain: Callable[..., Any], untraced: _Untraced) -> Any:
    """Torch's own op on blank tensors gives the shapes, so that capture can go on and find the other ops."""

    def blank(x: Any) -> Any:
        if isinstance(x, Codes):
            return from_codes(replace(x, values=blank(x.values)))
        return torch.ones(x.shape, dtype=x.dtype) if isinstance(x, torch.Tensor) and is_fake(x) else x

    def standing_in(y: torch.Tensor) -> Any:
        with untraced():
            codes = as_codes(y, "a result") if _has_one_scale(y) else None
        dtype = codes.values.dtype if codes else torch.uint8 if y.is_quantized else y.dtype
        values = int8_kernel(inputs, list(y.shape), dtype)
        return replace(codes, values=values) if codes else Codes(values, 1.0, 0) if y.is_quantized else values

    plain = (x.values if isinstance(x, Codes) else x for x in tree_leaves(args))
    inputs = [x for x in plain if isinstance(x, torch.Tensor) and is_fake(x)]
    with untraced():
        result = on_plain(*tree_map(blank, args))
    # An op on constants alone is part of loading them.
    return tree_map_only(torch.Tensor, standing_in, result) if inputs else result


class _Layer:
    """The contents of torch's packed parameters."""

    def __init__(
        self,
        weights: torch.Tensor | Codes,
        bias: torch.Tensor | None,
        stride: Sequence[int] = (),
        padding: Sequence[int] = (),
        dilation: Sequence[int] = (),
        groups: int = 1,
    ) -> None:
        self.bias, self.groups = bias, groups
        self.stride, self.padding, self.dilation = list(stride), list(padding), list(dilation)
        if isinstance(weights, Codes) or _has_one_scale(weights):
            codes = weights if isinstance(weights, Codes) else as_codes(weights, "weights")
            self.weights = codes.values
            self.scales = torch.full(codes.shape[:1], codes.scale)
            zero_points = torch.full(codes.shape[:1], codes.zero_point)
        else:
            self.weights, self.scales = weights.int_repr(), weights.q_per_channel_scales().float()
            zero_points = weights.q_per_channel_zero_points()
        self.weights = self.weights if is_fake(self.weights) else self.weights.contiguous()
        self.zero_points = zero_points.int() if zero_points.any() else None


def _unpacked(packed: Any) -> _Layer:
    weights, bias = (
        packed.unpack() if packed._has_method("unpack") else torch.ops.quantized.linear_unpack(packed)
    )
    if weights.dim() == 2:
        return _Layer(weights, bias)
    return _Layer(weights, bias, packed.stride(), packed.padding(), packed.dilation(), packed.groups())


def _coded(
    steps: torch.Tensor, scale: float, zero_point: int, dtype: torch.dtype, relu: bool = False
) -> Codes:
    """`steps` counts from the zero point, and is not rounded yet."""
    limits = torch.iinfo(dtype)
    return Codes(
        (steps.round() + zero_point).clamp(zero_point if relu else limits.min, limits.max).to(dtype),
        scale,
        zero_point,
    )


def _reciprocal(scale: float) -> float:
    return float(_f32(1) / _f32(scale))


def _quantize(x: torch.Tensor, scale: float, zero_point: int, dtype: int) -> Codes:
    limits = torch.iinfo(_CODE_TYPES[dtype])
    steps = fma(x, _reciprocal(scale), float(zero_point)).round()
    return Codes(steps.clamp(limits.min, limits.max).to(_CODE_TYPES[dtype]), scale, zero_point)


def _dequantize(x: Codes) -> torch.Tensor:
    return (x.values.float() - x.zero_point) * x.scale


def _requantized(
    product: Callable[[torch.Tensor], torch.Tensor],
    x: Codes,
    layer: _Layer,
    scale: float,
    zero_point: int,
    relu: bool,
) -> Codes:
    """The tiles multiply raw codes. The zero points are taken out of the sums afterwards."""
    weights = layer.weights
    by_channel = (-1, *(1 for _ in weights.shape[2:]))
    sums, weight_sums = product(weights), weights.flatten(1).sum(1, dtype=torch.int32)
    if layer.zero_points is not None:
        sums = sums - product(torch.ones_like(weights)) * layer.zero_points.view(by_channel)
        weight_sums = weight_sums - layer.zero_points * weights[0].numel()
    steps = (sums - (weight_sums * x.zero_point).view(by_channel)).float()
    unit = layer.scales * float(_f32(x.scale))
    if layer.bias is not None:
        steps = steps + (layer.bias / unit).view(by_channel)
    return _coded(
        steps * (unit / torch.full_like(unit, scale)).view(by_channel),
        scale,
        zero_point,
        x.values.dtype,
        relu,
    )


def _conv(relu: bool, x: Codes, layer: _Layer, scale: float, zero_point: int) -> Codes:
    # Torch packs the weights of a 1d convolution as those of a 2d one with one row.
    is_1d = len(x.shape) < len(layer.weights.shape)
    amounts = [amount for amount in reversed(layer.padding) for _ in range(2)]
    padded = F.pad(x.values.unsqueeze(2) if is_1d else x.values, amounts, value=x.zero_point)
    product = partial(integer_conv, padded, stride=layer.stride, dilation=layer.dilation, groups=layer.groups)
    result = _requantized(product, x, layer, scale, zero_point, relu)
    return Codes(result.values.squeeze(2), scale, zero_point) if is_1d else result


def _linear(relu: bool, x: Codes, layer: _Layer, scale: float, zero_point: int) -> Codes:
    return _requantized(partial(integer_linear, x.values), x, layer, scale, zero_point, relu)


def _add(relu: bool, x: Codes, y: Codes, scale: float, zero_point: int) -> Codes:
    left, right = (
        fma(z.values.float(), float(_f32(z.scale)), float(-_f32(z.zero_point) * _f32(z.scale)))
        for z in (x, y)
    )
    return _coded((left + right) * _reciprocal(scale), scale, zero_point, x.values.dtype, relu)


def _mul(relu: bool, x: Codes, y: Codes, scale: float, zero_point: int) -> Codes:
    product = (x.values.float() - x.zero_point) * (y.values.float() - y.zero_point)
    factor = float(_f32(x.scale) * _f32(y.scale) * _f32(_reciprocal(scale)))
    return _coded(product * factor, scale, zero_point, x.values.dtype, relu)


def _add_scalar(x: Codes, amount: float) -> Codes:
    """It moves the zero point. If that leaves the codes' range, the scale grows to reach it."""
    limits, steps = torch.iinfo(x.values.dtype), round(amount / x.scale)
    wanted = x.zero_point - steps
    if limits.min <= wanted <= limits.max:
        return Codes(x.values.clone(), x.scale, wanted)
    zero_point = limits.min if wanted < limits.min else limits.max
    scale = max(limits.max - wanted, wanted - limits.min) / (limits.max - limits.min) * x.scale
    factor = float(_f32(x.scale) * _f32(_reciprocal(scale)))
    return _coded((x.values.float() - wanted) * factor, scale, zero_point, x.values.dtype)


def _mul_scalar(x: Codes, factor: float) -> Codes:
    if factor == 0:
        return Codes(torch.zeros_like(x.values), 1.0, 0)
    if factor > 0:
        return Codes(x.values.clone(), x.scale * factor, x.zero_point)
    mirror = torch.iinfo(x.values.dtype).min + torch.iinfo(x.values.dtype).max
    return Codes((mirror - x.values.float()).to(x.values.dtype), x.scale * -factor, mirror - x.zero_point)


def _with_scalar(op: Callable[[Codes, float], Codes], relu: bool, x: Codes, number: float) -> Codes:
    return _clamp(op(x, number), 0, None) if relu else op(x, number)


def _pad(x: Codes, amounts: list[int], mode: str = "constant", value: float | None = None) -> Codes:
    code = _code_of(value or 0, x) if mode == "constant" else None
    return replace(x, values=F.pad(x.values, amounts, mode, code))


def _cat(
    relu: bool, parts: list[Codes], dim: int, scale: float | None = None, zero_point: int | None = None
) -> Codes:
    scale = parts[0].scale if scale is None else scale
    zero_point = parts[0].zero_point if zero_point is None else zero_point
    (number,) = (number for number, dtype in _CODE_TYPES.items() if dtype == parts[0].values.dtype)
    same = [
        x
        if (x.scale, x.zero_point) == (scale, zero_point)
        else _quantize(_dequantize(x), scale, zero_point, number)
        for x in parts
    ]
    joined = Codes(torch.cat([x.values for x in same], dim), scale, zero_point)
    return _clamp(joined, 0, None) if relu else joined


def _code_of(value: float, x: Codes) -> int:
    limits = torch.iinfo(x.values.dtype)
    step = np.rint(_f32(value) * _f32(_reciprocal(x.scale))) + x.zero_point
    return int(np.clip(step, limits.min, limits.max))


def _clamp(x: Codes, lo: float | None, hi: float | None) -> Codes:
    return replace(x, values=x.values.clamp(*(None if end is None else _code_of(end, x) for end in (lo, hi))))


_OPS: dict[str, Callable[..., Any]] = {
    "aten::quantize_per_tensor": _quantize,
    "aten::_make_per_tensor_quantized_tensor": Codes,
    "aten::dequantize": lambda x: tree_map_only(Codes, _dequantize, x),
    "aten::int_repr": lambda x: x.values,
    "aten::q_scale": lambda x: x.scale,
    "aten::q_zero_point": lambda x: x.zero_point,
    "aten::relu": lambda x: _clamp(x, 0, None),
    "aten::relu6": lambda x: _clamp(x, 0, 6),
    "aten::hardtanh": _clamp,
    "aten::clamp": _clamp,
    "aten::cat": partial(_cat, False),
    "aten::stack": lambda parts, dim: _cat(
        False, [replace(x, values=x.values.unsqueeze(dim)) for x in parts], dim
    ),
    "aten::pad": _pad,
    "aten::constant_pad_nd": lambda x, amounts, value: _pad(x, amounts, value=value),
    "quantized::relu6": lambda x, _: _clamp(x, 0, 6),
    "quantized::clamp": _clamp,
    "quantized::max_pool1d": lambda x, *rest: replace(x, values=torch.max_pool1d(x.values, *rest)),
    "quantized::max_pool2d": lambda x, *rest: replace(x, values=torch.max_pool2d(x.values, *rest)),
}
_FUSING_RELU: dict[str, Callable[..., Codes]] = {
    "conv1d": _conv,
    "conv2d": _conv,
    "conv3d": _conv,
    "linear": _linear,
    "add": _add,
    "mul": _mul,
    "cat": _cat,
}
for _name, _function in _FUSING_RELU.items():
    _OPS |= {
        f"quantized::{_name}": partial(_function, False),
        f"quantized::{_name}_relu": partial(_function, True),
    }
