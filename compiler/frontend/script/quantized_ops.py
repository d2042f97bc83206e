"""Torch's quantized ops as arithmetic on integers. Each rounds where torch's x86 kernels do."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_map_only

from ....tiles.errors import UnsupportedOpError
from ....tiles.origin import Origin
from ..quantized import Codes, fma, integer_conv, integer_linear

MAKERS = ("aten::quantize_per_tensor", "aten::_make_per_tensor_quantized_tensor")

_CODE_TYPES = {12: torch.int8, 13: torch.uint8}  # by the number that TorchScript gives qint8 and quint8
_REARRANGING = """
    view reshape flatten squeeze unsqueeze permute transpose t contiguous clone detach slice select narrow
    expand chunk split split_with_sizes max_pool1d max_pool2d max_pool3d upsample_nearest2d channel_shuffle
"""
_AVERAGING = """
    avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d mean
"""

_f32 = np.float32


def apply(
    kind: str,
    args: list[Any],
    origin: Origin,
    on_plain: Callable[..., Any],
    untraced: Callable[[], AbstractContextManager[None]],
) -> Any:
    """`on_plain` runs the same op on plain tensors. Settings are read, and weights unpacked, `untraced`."""
    namespace, _, name = kind.partition("::")
    x, *rest = args
    if name.rstrip("_") in ("dropout", "feature_dropout") and not rest[1]:
        return x
    if name in _REARRANGING.split():
        return tree_map_only(
            torch.Tensor, lambda y: Codes(y, x.scale, x.zero_point), on_plain(x.values, *rest)
        )
    if name in _AVERAGING.split():
        return _coded(on_plain(x.values.float() - x.zero_point, *rest), x.scale, x.zero_point, x.values.dtype)
    with untraced():
        rest = [arg.item() if isinstance(arg, torch.Tensor) and arg.numel() == 1 else arg for arg in rest]
        rest = [_Layer(arg) if isinstance(arg, torch.ScriptObject) else arg for arg in rest]
    function = _OPS.get(f"{namespace}::{name.rstrip('_')}")
    if function is None or (namespace == "quantized" and len(args) < 4):
        raise UnsupportedOpError(
            f"Unsupported ops found in compiled model: [{kind}]\n  {origin}, on a quantized tensor"
        )
    result = function(x, *rest)
    if name.endswith("_"):
        x.values.copy_(result.values)
        return x
    return result


class _Layer:
    """The contents of torch's packed parameters."""

    def __init__(self, packed: Any) -> None:
        weights, self.bias = (
            packed.unpack() if packed._has_method("unpack") else torch.ops.quantized.linear_unpack(packed)
        )
        self.weights = weights.int_repr().contiguous()
        if weights.qscheme() == torch.per_tensor_affine:
            self.scales = torch.full((len(weights),), weights.q_scale())
            zero_points = torch.full((len(weights),), weights.q_zero_point())
        else:
            self.scales, zero_points = (
                weights.q_per_channel_scales().float(),
                weights.q_per_channel_zero_points(),
            )
        self.zero_points = zero_points.int() if zero_points.any() else None
        if weights.dim() > 2:
            self.stride, self.padding, self.dilation = packed.stride(), packed.padding(), packed.dilation()
            self.groups = packed.groups()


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
    if dtype not in _CODE_TYPES:
        raise UnsupportedOpError("Only qint8 and quint8 tensors are supported.")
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
    is_1d = len(x.shape) < layer.weights.dim()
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


def _clamp(x: Codes, lo: float | None, hi: float | None) -> Codes:
    limits = torch.iinfo(x.values.dtype)
    steps = (
        None if v is None else np.rint(_f32(v) * _f32(_reciprocal(x.scale))) + x.zero_point for v in (lo, hi)
    )
    ends = [None if step is None else int(np.clip(step, limits.min, limits.max)) for step in steps]
    return Codes(x.values.clamp(*ends), x.scale, x.zero_point)


_OPS: dict[str, Callable[..., Any]] = {
    "aten::quantize_per_tensor": _quantize,
    "aten::_make_per_tensor_quantized_tensor": Codes,
    "aten::dequantize": _dequantize,
    "aten::int_repr": lambda x: x.values,
    "aten::q_scale": lambda x: x.scale,
    "aten::q_zero_point": lambda x: x.zero_point,
    "aten::relu": lambda x: _clamp(x, 0, None),
    "aten::relu6": lambda x: _clamp(x, 0, 6),
    "aten::hardtanh": _clamp,
    "aten::clamp": _clamp,
    "aten::cat": partial(_cat, False),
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
