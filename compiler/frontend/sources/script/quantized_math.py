"""The codes that quantized ops give. Each formula rounds where torch's x86 kernel does, and ties show it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...calls.quantized import Codes, fma, integer_conv, integer_linear
from ...torch_versions import FBGEMM_SHIFTS_FIRST
from .cpu_loops import elementwise, in_blocks
from .packed_weights import Layer

f32 = np.float32

_CAT_CHANNELS = 8  # in a vector


class RefusalError(Exception):
    """Says why we cannot follow torch. The replay adds the op and its line."""


@dataclass(frozen=True)
class Form:
    """All of an op's result but its values. Its methods are torch's ways from steps to codes."""

    shape: Sequence[int]
    strides: Sequence[int]
    dtype: torch.dtype
    scale: float
    zero_point: int
    relu: bool = False

    @property
    def inverse(self) -> float:
        return float(f32(1) / f32(self.scale))

    def round_then_shift(self, steps: Tensor) -> Tensor:
        return self.saturated(steps.round() + self.zero_point)

    def shift_then_round(self, steps: Tensor) -> Tensor:
        return self.saturated((steps + self.zero_point).round())

    def as_fbgemm(self, steps: Tensor) -> Tensor:
        return self.shift_then_round(steps) if FBGEMM_SHIFTS_FIRST else self.round_then_shift(steps)

    def as_fbgemm_vector(self, x: Tensor, factor: Tensor | float) -> Tensor:
        return self.saturated(self.unsaturated(x, factor))

    def unsaturated(self, x: Tensor, factor: Tensor | float) -> Tensor:
        return fbgemm_codes(x, factor, float(self.zero_point))

    def saturated(self, codes: Tensor) -> Tensor:
        limits = torch.iinfo(self.dtype)
        return codes.clamp(self.zero_point if self.relu else limits.min, limits.max).to(self.dtype)

    def rectified(self, codes: Tensor) -> Tensor:
        return codes.clamp(min=self.zero_point) if self.relu else codes

    def code(self, steps: float) -> int:
        limits, zero = torch.iinfo(self.dtype), self.zero_point
        code = np.rint(f32(steps + zero)) if FBGEMM_SHIFTS_FIRST else np.rint(f32(steps)) + zero
        return int(np.fmax(np.fmin(code, limits.max), limits.min))


def fbgemm_codes(x: Tensor, factor: Tensor | float, zero_point: Tensor | float) -> Tensor:
    return fma(x, factor, zero_point).round() if FBGEMM_SHIFTS_FIRST else (x * factor).round() + zero_point


def is_channels_last(x: Tensor) -> bool:
    return x.is_contiguous(memory_format=torch.channels_last_3d if x.dim() == 5 else torch.channels_last)


def quantize(out: Form, x: Tensor, *_: object) -> Tensor:
    steps, limits = out.unsaturated(x, out.inverse), torch.iinfo(out.dtype)
    # NaN too gets the highest code.
    return steps.clamp(min=limits.min).fmin(torch.full((), float(limits.max))).to(out.dtype)


def centred(x: Codes) -> Tensor:
    return x.values.float() - x.zero_point


def dequantize(x: Codes) -> Tensor:
    return centred(x) * x.scale


def dequantize_vector(x: Codes) -> Tensor:
    return fma(x.values.float(), float(f32(x.scale)), float(-f32(x.zero_point) * f32(x.scale)))


def centred_sums(product: Callable[[Tensor], Tensor], zero_point: Tensor | int, layer: Layer) -> Tensor:
    """The tiles multiply raw codes. The zero points are taken out of the sums afterwards."""
    weights = layer.weights
    by_channel = (-1, *(1 for _ in weights.shape[2:]))
    sums, weight_sums = product(weights), weights.flatten(1).sum(1, dtype=torch.int32)
    if layer.zero_points is not None:
        sums = sums - product(torch.ones_like(weights)) * layer.zero_points.view(by_channel)
        weight_sums = weight_sums - layer.zero_points * weights[0].numel()
    return sums - (weight_sums * zero_point).view(by_channel)


def _requantized(out: Form, product: Callable[[Tensor], Tensor], x: Codes, layer: Layer) -> Tensor:
    by_channel = (-1, *(1 for _ in layer.weights.shape[2:]))
    steps = centred_sums(product, x.zero_point, layer).float()
    if isinstance(layer.scales, Tensor):
        units = layer.scales.view(by_channel) * float(f32(x.scale))
        steps = steps if layer.bias is None else steps + layer.bias.view(by_channel) / units
        return out.round_then_shift(steps * (units / torch.full_like(units, out.scale)))
    unit = f32(layer.scales) * f32(x.scale)
    steps = steps if layer.bias is None else fma(layer.bias.view(by_channel), float(f32(1) / unit), steps)
    return out.round_then_shift(steps * float(unit / f32(out.scale)))


def conv(out: Form, x: Codes, layer: Layer, *_: object) -> Tensor:
    # Torch packs the weights of a 1d convolution as those of a 2d one with one row.
    is_1d = len(x.shape) < len(layer.weights.shape)
    amounts = [amount for amount in reversed(layer.padding) for _ in range(2)]
    padded = F.pad(x.values.unsqueeze(2) if is_1d else x.values, amounts, value=x.zero_point)
    product = partial(
        integer_conv, padded, stride=list(layer.stride), dilation=list(layer.dilation), groups=layer.groups
    )
    codes = _requantized(out, product, x, layer)
    return codes.squeeze(2) if is_1d else codes


def linear(out: Form, x: Codes, layer: Layer, *_: object) -> Tensor:
    return _requantized(out, partial(integer_linear, x.values), x, layer)


def add(out: Form, x: Codes | float, y: Codes | float, *_: object) -> Tensor:
    if not isinstance(x, Codes) or not isinstance(y, Codes):
        return _add_number(out, *_codes_first(x, y))

    return elementwise(
        out.shape,
        out.strides,
        [x.values, y.values],
        lambda: out.round_then_shift((dequantize_vector(x) + dequantize_vector(y)) * out.inverse),
        lambda: out.as_fbgemm((dequantize(x) + dequantize(y)) * out.inverse),
    )


def mul(out: Form, x: Codes | float, y: Codes | float, *_: object) -> Tensor:
    if not isinstance(x, Codes) or not isinstance(y, Codes):
        return _mul_number(out, *_codes_first(x, y))
    factor = float(f32(x.scale) * f32(y.scale) * f32(out.inverse))
    return out.round_then_shift(centred(x) * centred(y) * factor)


def _codes_first(x: Codes | float, y: Codes | float) -> tuple[Codes, float]:
    codes, number = (x, y) if isinstance(x, Codes) else (y, x)
    assert isinstance(codes, Codes)
    assert not isinstance(number, Codes)
    return codes, number


def _add_number(out: Form, x: Codes, amount: float) -> Tensor:
    """It moves the zero point. If that leaves the codes' range, the scale grows to reach it."""
    moved = x.zero_point - round(amount / x.scale)
    if moved == out.zero_point:
        return out.rectified(x.values.clone())
    return out.round_then_shift((x.values.float() - moved) * float(f32(x.scale) * f32(out.inverse)))


def _mul_number(out: Form, x: Codes, factor: float) -> Tensor:
    """It changes the scale, and mirrors the codes if it is negative."""
    if factor > 0:
        return out.rectified(x.values.clone())
    return out.rectified(~x.values) if factor else torch.zeros_like(x.values)


def clamp(out: Form, x: Codes, *ends: float | None) -> Tensor:
    lo, hi = (None if end is None else out.code(float(f32(end) * f32(out.inverse))) for end in ends)
    return x.values.clamp(lo, hi)


def pad(out: Form, x: Codes, amounts: list[int], mode: str, value: float | None) -> Tensor:
    code = out.code(float(f32(value or 0)) * out.inverse) if mode == "constant" else None
    return F.pad(x.values, amounts, mode, code)


def cat(out: Form, parts: list[Codes], dim: int, *_: object) -> Tensor:
    is_by_pixel = dim == 1 and all(len(x.shape) == 4 and is_channels_last(x.values) for x in parts)

    def recoded(x: Codes) -> Tensor:
        if (x.scale, x.zero_point, x.values.dtype) == (out.scale, out.zero_point, out.dtype):
            return out.rectified(x.values)
        if not is_by_pixel:
            return out.as_fbgemm_vector(dequantize(x), out.inverse)
        return in_blocks(
            _CAT_CHANNELS,
            [1],
            x.shape,
            lambda: out.round_then_shift(dequantize_vector(x) * (1 / out.scale)),
            lambda: out.as_fbgemm(dequantize(x) * out.inverse),
        )

    return torch.cat([recoded(x) for x in parts], dim)


def stack(out: Form, parts: list[Codes], dim: int) -> Tensor:
    """Torch joins the parts along an axis that they have, if it can."""
    dim %= len(out.shape)
    if dim == len(parts[0].shape):
        parts = [replace(x, values=x.values.unsqueeze(dim)) for x in parts]
    return cat(out, parts, dim).reshape(out.shape)
