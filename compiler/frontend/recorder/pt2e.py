"""Decompositions of the `quantized_decomposed` ops, which PT2E graphs hold.

Torch's own kernels are torch code, and most are recorded as they are. These stand in for those that read a
value in Python, or that would widen codes to int64 or need float64.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..calls.quantized import fma
from .fake_quantization import along, fake_quantize

aten = torch.ops.aten
_MIDDLE_OF_UINT8 = 128


def _quantize_per_tensor(
    x: Tensor, scale: Tensor, zero_point: Tensor, first: Tensor | int, last: Tensor | int, dtype: torch.dtype
) -> Tensor:
    steps = (x.float() * _number(scale.reciprocal())).round() + _number(zero_point)
    ends: list[Any] = [_number(end) if isinstance(end, Tensor) else end for end in (first, last)]
    return steps.clamp(*ends).to(dtype)


def _dequantize_per_tensor(
    codes: Tensor, scale: Tensor, zero_point: Tensor, *_: Any, out_dtype: torch.dtype | None = None
) -> Tensor:
    return (codes.to(out_dtype or torch.float) - _number(zero_point)) * _number(scale)


def _number(x: Tensor) -> Tensor:
    return x.reshape(()).float()


def _dequantized(codes: Tensor, scales: Tensor, zero_points: Tensor | None) -> Tensor:
    if zero_points is not None:
        # Only in a type of one byte can the difference wrap, and only wide codes can be too long for a float.
        is_exact = torch.result_type(codes, zero_points).itemsize > 1 and codes.itemsize < 4
        codes = codes.float() - zero_points.float() if is_exact else codes - zero_points
    return codes.float() * scales.float()


def _dequantize_per_channel(
    codes: Tensor, scales: Tensor, zero_points: Tensor | None, axis: int, *_: Any, **__: Any
) -> Tensor:
    zero_points = None if zero_points is None else along(zero_points, axis, codes)
    return _dequantized(codes, along(scales, axis, codes), zero_points)


def _shifted_steps(x: Tensor, scales: Tensor, zero_points: Tensor) -> Tensor:
    return (x * scales.reciprocal() + zero_points).round()


def _quantize_per_token(
    x: Tensor, scales: Tensor, zero_points: Tensor, first: int, last: int, dtype: torch.dtype
) -> Tensor:
    if scales.dtype != torch.double or zero_points.is_floating_point():
        return _shifted_steps(x, scales, zero_points).clamp(first, last).to(dtype)
    # Torch works in float64 here. That shows only near a tie, where the exact remainder picks the side.
    x, scales = x.float(), scales.float()
    tie = (x / scales).floor() + 0.5
    steps = tie + fma(-tie, scales, x).sign() / 4 + zero_points.float()
    return steps.round().clamp(first, last).to(dtype)


def _quantize_per_group(
    x: Tensor, scales: Tensor, zero_points: Tensor, first: int, last: int, dtype: torch.dtype, size: int = 128
) -> Tensor:
    groups = x.reshape(-1, min(size, x.shape[-1]))
    aten._assert_async.msg(~groups.isnan().any(), "a group that is to be quantized holds NaN")
    steps = _shifted_steps(groups, scales.reshape(-1, 1), zero_points.reshape(-1, 1))
    return steps.clamp(first, last).to(dtype).reshape(x.shape)


def _choose_qparams(
    is_symmetric: bool, x: Tensor, first: int, last: int, smallest: float, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    if is_symmetric:
        scale = (x.abs().amax() / ((last - first) / 2)).float().view(1).clamp(min=smallest)
        return scale, torch.full_like(scale, _MIDDLE_OF_UINT8 if dtype == torch.uint8 else 0)
    low, high = x.amin().clamp(max=0), x.amax().clamp(min=0)
    scale = ((high - low) / (last - first)).float().view(1).clamp(min=smallest)
    return scale, (first - (low / scale).round()).clamp(first, last)


def _fake_quantize_per_channel(
    x: Tensor, scales: Tensor, zero_points: Tensor, axis: int, first: int, last: int
) -> Tensor:
    return fake_quantize(x, along(scales, axis, x), along(zero_points.int(), axis, x), first, last)[0]


# By the names of the overloads.
PT2E_RULES: dict[str, Callable[..., Any]] = {
    "quantize_per_tensor.tensor": _quantize_per_tensor,
    "quantize_per_tensor.tensor2": _quantize_per_tensor,
    "dequantize_per_tensor.tensor": _dequantize_per_tensor,
    "dequantize_per_tensor.tensor2": _dequantize_per_tensor,
    "dequantize_per_channel.default": _dequantize_per_channel,
    "quantize_per_token.default": _quantize_per_token,
    "dequantize_per_token.default": lambda codes, scales, zeros, *_: _dequantized(codes, scales, zeros),
    "quantize_per_channel_group.default": _quantize_per_group,
    "choose_qparams.tensor": partial(_choose_qparams, False),
    "choose_qparams_symmetric.tensor": partial(_choose_qparams, True),
    "fake_quant_per_channel.default": _fake_quantize_per_channel,
}
