"""Quantized pools, means and upsampling. Torch has a kernel for each layout, and each rounds its own way."""

import warnings
from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from .....tiles.numbers import ceil_div
from ...calls.quantized import Codes
from ...frames import callers_stack_level
from ...torch_private import suggest_memory_format
from .cpu_loops import float_sum, in_blocks
from .quantized_math import Form, RefusalError, centred, dequantize, f32, is_channels_last

# The channels in a vector. Only the first depends on the CPU. It is the host's, so as to equal its torch.
_POOL_CHANNELS = 8 if torch.backends.cpu.get_cpu_capability() == "AVX2" else 16
_ADAPTIVE_CHANNELS = 8
_EXACT_TERMS = 2**24 // 255  # how many codes a float32 can sum
_FEW_TERMS = 128  # the error of so short a float sum is less than an odd count's distance from a tie


def _operand(factors: NDArray[Any]) -> Tensor | float:
    first: float = factors.flat[0].item()
    return first if (factors == first).all() else torch.tensor(factors)


def _sum(codes: Tensor, axes: list[int]) -> Tensor:
    """Exact, and in floats if it can be, which the tiles add faster."""
    is_short = prod(codes.shape[axis] for axis in axes) <= _EXACT_TERMS
    return codes.sum(axes, dtype=torch.float32 if is_short else torch.int32)


def _inverted_twice(factors: NDArray[Any]) -> NDArray[Any]:
    """Some kernels pass a factor on as a scale, which is then inverted again."""
    return np.asarray(f32(1) / (f32(1) / factors))


def _is_by_pixel(rank: int, out: Form, x: Codes, always: bool = False) -> bool:
    """Whether torch takes its channels-last kernel."""
    if not always and not is_channels_last(x.values.unsqueeze(-2) if rank == 1 else x.values):
        return False
    fault = (
        f"Torch's own kernel mixes up the channels of a tensor with the shape {list(x.shape)} and the "
        f"strides {list(x.values.stride())}."
    )
    if len(x.shape) < rank + 2:
        raise RefusalError(f"{fault} Dequantize it for this op.")
    if out.shape[1] > 1 and prod(out.shape[2:]) > 1 and out.strides[1] != 1:
        warnings.warn(f"{fault} The tiles keep them apart.", stacklevel=callers_stack_level())
    return True


def max_pool(rank: int, out: Form, x: Codes, *window: Any) -> Tensor:
    _is_by_pixel(rank, out, x)
    pool = getattr(torch.ops.aten, f"max_pool{rank}d_with_indices")
    return pool(x.values.contiguous(), *window)[0]  # type: ignore[no-any-return]


def upsample(out: Form, x: Codes, _size: object, *factors: Any) -> Tensor:
    """The factors come in a list, or one by one."""
    _is_by_pixel(len(x.shape) - 2, out, x)
    if x.shape == out.shape:
        return x.values.clone()
    # Unlike the quantized kernel, the one for 2d floats ignores some factors.
    volume = x.values.reshape(*x.shape[:2], *[1, *x.shape[2:]][-3:]).contiguous()
    steps = [None, None, None, *(factors[0] if isinstance(factors[0], list) else factors)][-3:]
    resized: Tensor = torch.ops.aten.upsample_nearest3d(volume, [1, *out.shape[2:]][-3:], *steps)
    return resized.reshape(out.shape)


def average_pool(
    rank: int, out: Form, x: Codes, size: list[int], stride: list[int], padding: list[int], _ceil_mode: bool,
    counts_padding: bool, divisor: int | None = None,
) -> Tensor:  # fmt: skip
    size, stride, padding = (list(own) * (rank // len(own)) for own in (size, stride or size, padding))
    amounts, lengths = list[int](), list[NDArray[Any]]()
    for axis in range(-rank, 0):
        starts = np.arange(out.shape[axis]) * stride[axis] - padding[axis]
        ends, margin = starts + size[axis], padding[axis] if counts_padding else 0
        amounts = [padding[axis], int(ends[-1]) - x.shape[axis], *amounts]
        lengths.append(ends.clip(max=x.shape[axis] + margin) - starts.clip(min=-margin))
    factors = f32(1) / np.asarray(divisor or reduce(np.multiply.outer, lengths), f32)

    steps = F.pad(centred(x), amounts)
    steps = steps if prod(size) <= _EXACT_TERMS else steps.long()
    if rank == 1:
        size, stride, steps = [1, *size], [1, *stride], steps.unsqueeze(-2)
    pool = F.avg_pool3d if rank == 3 else F.avg_pool2d
    sums = pool(steps, size, stride, divisor_override=1).float().reshape(out.shape)
    if not _is_by_pixel(rank, out, x, always=rank == 3):
        return out.shift_then_round(sums * _operand(factors))
    return in_blocks(
        _POOL_CHANNELS,
        [1],
        out.shape,
        lambda: out.round_then_shift(sums * _operand(factors)),
        lambda: out.as_fbgemm(sums * _operand(_inverted_twice(factors))),
    )


def _window_sums(x: Tensor, counts: Sequence[int]) -> tuple[Tensor, list[NDArray[Any]]]:
    """The sums of adaptive windows, and the windows' lengths along each axis."""
    first, lengths = x.dim() - len(counts), []
    for number, count in enumerate(counts):
        axis = first + 2 * number
        size = x.shape[axis]
        spans = [range(n * size // count, ceil_div((n + 1) * size, count)) for n in range(count)]
        if size % count:
            longest, later = max(map(len, spans)), [0, 0] * (x.dim() - 1 - axis)
            windows = [F.pad(x.narrow(axis, s.start, len(s)), [*later, 0, longest - len(s)]) for s in spans]
            x = torch.cat(windows, axis)
        x = x.unflatten(axis, (count, -1))
        lengths.append(np.array([len(span) for span in spans], f32))
    return _sum(x, [*range(first + 1, x.dim(), 2)]), lengths


def adaptive_average_pool(rank: int, out: Form, x: Codes, _size: object) -> Tensor:
    if rank == 3 and prod(out.shape[-3:]) == 1:
        return mean(out, x, [-1, -2, -3])
    sums, lengths = _window_sums(x.values, out.shape[-rank:])
    if not _is_by_pixel(rank, out, x):
        factors = reduce(np.divide.outer, lengths, np.ones((), f32))
        return out.saturated((sums.float() * _operand(factors)).round())
    counts = reduce(np.multiply.outer, lengths)
    factors = _inverted_twice(f32(1) / counts)
    steps = (sums - _operand(counts.astype(np.int32) * x.zero_point)).float()
    return in_blocks(
        _ADAPTIVE_CHANNELS,
        [1],
        out.shape,
        lambda: out.as_fbgemm_vector(steps, _operand(factors)),
        lambda: out.as_fbgemm(steps * _operand(factors)),
    )


def mean(out: Form, x: Codes, dims: list[int] | int | None, *_: object) -> Tensor:
    """Without axes, `dims` is the result's type."""
    rank = len(x.shape)
    axes = sorted(dim % rank for dim in dims) if isinstance(dims, list) and dims and rank else [*range(rank)]
    count = prod(x.shape[axis] for axis in axes)
    if count == 1:
        return x.values.clone().reshape(out.shape)
    is_by_rows = x.values.is_contiguous() and axes == [*range(rank - len(axes), rank)]
    if is_by_rows or (count % 2 and count < _FEW_TERMS):
        codes = out.saturated((_sum(x.values, axes).float() / count).round())
    else:
        # Torch averages real numbers here, so the rounding errors of its sum decide the ties.
        strides = x.values.clone(memory_format=suggest_memory_format(x.values)).stride()
        codes = out.as_fbgemm_vector(float_sum(dequantize(x), strides, axes) / count, out.inverse)
    return codes.reshape(out.shape)
