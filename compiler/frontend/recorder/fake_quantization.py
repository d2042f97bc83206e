"""Decompositions of fake quantization, which rounds floats to the values that codes can stand for.

Most ops also give a mask of the elements that were not clamped. Autograd passes the gradient through those.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ....tiles.errors import Error
from ..calls.quantized import choose_qparams, fma
from ..frames import current_line
from ..torch_private import OpOverload
from .current import current_recording

aten = torch.ops.aten
_SETTINGS = ("fake_quant_enabled", "observer_enabled", "static_enabled", "eps")


def quantizer_settings(model: torch.nn.Module) -> Iterator[Tensor]:
    """The buffers that fake quantizers read in Python. They are fixed when the model is compiled."""
    for module in model.modules():
        buffers = dict(module.named_buffers(recurse=False))
        if _SETTINGS[0] in buffers:
            yield from (buffers[name] for name in _SETTINGS if name in buffers)


def along(vector: Tensor, axis: int, like: Tensor) -> Tensor:
    return vector.reshape(-1, *[1] * (like.dim() - 1 - axis % like.dim()))


def fake_quantize(
    x: Tensor, scale: Tensor, zero_point: Tensor, first: int, last: int
) -> tuple[Tensor, Tensor]:
    """A zero point that is a float is added before the rounding, and an integer after it."""
    scale, shift = scale.float(), zero_point.float()
    if zero_point.is_floating_point():
        codes = fma(x.float(), scale.reciprocal(), shift).round()
    else:
        codes = (x.float() * scale.reciprocal()).round() + shift
    # NaN gets the first code.
    kept = codes.fmax(codes.new_full((), first)).clamp(max=last)
    return ((kept - shift) * scale).to(x.dtype), kept == codes


def _switched(
    flag: Tensor, compute: Callable[[], tuple[Tensor, ...]], *otherwise: Tensor
) -> tuple[Tensor, ...]:
    """If the flag is known while compiling, the side that is not taken costs nothing."""
    recording = current_recording()
    assert recording is not None
    if (entry := recording.memory.read(flag)).is_known:
        return compute() if recording.tape.value(entry).tolist() not in (0, [0]) else otherwise
    return tuple(x.where(flag.reshape(()) != 0, y) for x, y in zip(compute(), otherwise, strict=True))


def _per_tensor(x: Tensor, scale: float, zero_point: int, first: int, last: int) -> tuple[Tensor, Tensor]:
    return fake_quantize(
        x, torch.full((), scale, dtype=torch.float), torch.full((), zero_point, dtype=torch.int), first, last
    )


def _per_tensor_if(
    x: Tensor, scale: Tensor, zero_point: Tensor, is_on: Tensor, first: int, last: int
) -> tuple[Tensor, ...]:
    scale, zero_point = scale.reshape(()), zero_point.reshape(()).int()
    return _switched(is_on, lambda: fake_quantize(x, scale, zero_point, first, last), x, _all_kept(x))


def _per_channel(
    x: Tensor, scales: Tensor, zero_points: Tensor, axis: int, first: int, last: int
) -> tuple[Tensor, Tensor]:
    return fake_quantize(x, along(scales, axis, x), along(zero_points, axis, x), first, last)


def _all_kept(x: Tensor) -> Tensor:
    return torch.ones_like(x, dtype=torch.bool)


def _learnable_per_tensor(
    x: Tensor, scale: Tensor, zero_point: Tensor, first: int, last: int, *_: float
) -> Tensor:
    return fake_quantize(x, scale[0], zero_point[0].round().clamp(first, last).int(), first, last)[0]


def _learnable_per_channel(
    x: Tensor, scales: Tensor, zero_points: Tensor, axis: int, first: int, last: int, *_: float
) -> Tensor:
    return _per_channel(x, scales, zero_points.round().clamp(first, last).int(), axis, first, last)[0]


def _learnable_gradients(
    gradient: Tensor, x: Tensor, scale: Tensor, zero_point: Tensor, first: int, last: int, factor: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Those of the input, the scale and the zero point."""
    x, zero_point = x.float(), zero_point.clamp(first, last)
    codes = fma(x, scale.reciprocal(), zero_point).round()
    kept = codes.clamp(first, last)
    is_kept, steps = kept == codes, kept - zero_point
    slopes = ((steps * scale - x) / scale).where(is_kept, steps), (-scale).where(~is_kept, 0)
    of_scale, of_zero_point = ((gradient * slope).sum_to_size(scale.shape) * factor for slope in slopes)
    return gradient * is_kept, of_scale, of_zero_point


def _per_tensor_gradients(
    gradient: Tensor, x: Tensor, scale: Tensor, zero_point: Tensor, first: int, last: int, factor: float = 1
) -> tuple[Tensor, Tensor, Tensor]:
    """Torch rounds the zero point otherwise here than on the way forward."""
    return _learnable_gradients(gradient, x, scale[0], (zero_point[0] + 0.5).trunc(), first, last, factor)


def _per_channel_gradients(
    gradient: Tensor, x: Tensor, scales: Tensor, zero_points: Tensor, axis: int, first: int, last: int,
    factor: float = 1,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    scales, zero_points = along(scales, axis, x), along(zero_points.round(), axis, x)
    return _learnable_gradients(gradient, x, scales, zero_points, first, last, factor)


def _symmetric_qparams(low: Tensor, high: Tensor, first: int, last: int) -> tuple[Tensor, Tensor]:
    """A range with both signs grows until zero is its middle code."""
    above = (last - first) // 2
    step, has_both = torch.maximum(low / -(above + 1), high / above), (low < 0) & (high > 0)
    low, high = (step * -(above + 1)).where(has_both, low), (step * above).where(has_both, high)
    scale, zero_point = choose_qparams(low, high, first, last, False)
    return scale, zero_point.masked_fill(has_both, round((first + last) / 2))


def _observe_and_quantize(
    x: Tensor, observes: Tensor, quantizes: Tensor, low: Tensor, high: Tensor, scale: Tensor,
    zero_point: Tensor, rate: float, first: int, last: int, axis: int, is_per_channel: bool = False,
    is_symmetric: bool = False,
) -> tuple[Tensor, ...]:  # fmt: skip
    """The last four results are the new range, scale and zero point."""
    if not low.numel():
        raise Error(
            f"{current_line()} has a fake quantizer that does not know its channels yet. "
            "Call the model once on the CPU first."
        )

    def observed() -> tuple[Tensor, ...]:
        others = [other for other in range(x.dim()) if not is_per_channel or other != axis % x.dim()]
        ends = (x.amin(others), x.amax(others)) if others else (x, x)
        return tuple(
            new.float().where(old.isinf(), old + rate * (new - old))
            for old, new in zip((low, high), ends, strict=True)
        )

    def quantized() -> tuple[Tensor, ...]:
        step, shift = choose(low, high, first, last)
        shift = shift.to(zero_point.dtype)
        if is_per_channel:
            return *_per_channel(x, step, shift, axis, first, last), step, shift
        return *fake_quantize(x, step.reshape(()), shift.reshape(()).int(), first, last), step, shift

    choose = _symmetric_qparams if is_symmetric else partial(choose_qparams, in_float64=False)
    low, high = _switched(observes, observed, low, high)
    y, mask, *qparams = _switched(quantizes, quantized, x, _all_kept(x), scale, zero_point)
    return y, mask, low, high, *qparams


FAKE_QUANTIZATION_RULES: dict[OpOverload, Callable[..., Any]] = {
    aten.fake_quantize_per_tensor_affine_cachemask.default: _per_tensor,
    aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams.default: _per_tensor_if,
    aten.fake_quantize_per_channel_affine_cachemask.default: _per_channel,
    aten._fake_quantize_learnable_per_tensor_affine.default: _learnable_per_tensor,
    aten._fake_quantize_learnable_per_channel_affine.default: _learnable_per_channel,
    aten._fake_quantize_learnable_per_tensor_affine_backward.default: _per_tensor_gradients,
    aten._fake_quantize_learnable_per_channel_affine_backward.default: _per_channel_gradients,
    aten._fused_moving_avg_obs_fq_helper_functional.default: _observe_and_quantize,
}
