"""Pooling over sliding and adaptive windows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from math import prod
from typing import Any

from ...tiles.numbers import FLOAT, DType, Shape, ceil_div, with_item
from ...tiles.vertices import Combine, Window, neutral
from ..expression import call
from ..graph import Node
from ..ops import Padding, Pool
from ..recipe import computed
from .builder import Builder, UnsupportedError, per_axis, require_float
from .table import translates


def sliding_padding(field: Shape, positions: Shape, window: Window, before: Shape) -> Padding:
    """Pad or crop the far end so that the last position of the window just fits."""
    axes = zip(window.reach(positions), field, before, strict=True)
    return tuple((amount, reach - size - amount) for reach, size, amount in axes)


def _window(rank: int, size: list[int], stride: list[int], dilation: Sequence[int] = (1,)) -> Window:
    return Window(per_axis(size, rank), per_axis(stride or size, rank), per_axis(dilation, rank))


def _pool(b: Builder, combine: Combine, x: Node, window: Window, before: Shape, dtype: DType) -> Node:
    rank = len(window.size)
    field = x.shape[-rank:]
    # In ceil mode a window may be far larger than the image. Taps past its end never count.
    axes = zip(window.size, field, before, window.dilation, strict=True)
    window = replace(window, size=tuple(min(size, ceil_div(n + lead, gap)) for size, n, lead, gap in axes))
    if prod(b.shape[-rank:]) == 1 and window.size == field and not any(before):
        return b.reduce(combine, x, tuple(range(len(x.shape) - rank, len(x.shape))), dtype)
    padding = sliding_padding(field, b.shape[-rank:], window, before)
    return b.node(Pool(combine, window, padding), [x], dtype=dtype)


def _require_values(b: Builder) -> None:
    if b.result:
        raise UnsupportedError("its indices")


def _max_pool(
    rank: int,
    b: Builder,
    x: Node,
    size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    _: bool,
) -> Node:
    _require_values(b)
    return _pool(b, "max", x, _window(rank, size, stride, dilation), per_axis(padding, rank), x.dtype)


def _average_pool(
    rank: int, b: Builder, x: Node, size: list[int], stride: list[int], padding: list[int], _ceil_mode: bool,
    counts_padding: bool, divisor: int | None = None,
) -> Node:  # fmt: skip
    require_float(x.dtype)
    window, before = _window(rank, size, stride), per_axis(padding, rank)
    counts = []
    for axis in range(rank):
        margin = before[axis] if counts_padding else 0
        starts = [n * window.stride[axis] - before[axis] for n in range(b.shape[axis - rank])]
        limit = x.shape[axis - rank] + margin
        counts.append([min(start + window.size[axis], limit) - max(start, -margin) for start in starts])
    return _divided(b, _pool(b, "add", x, window, before, FLOAT), [[divisor]] if divisor else counts)


def _divided(b: Builder, sums: Node, counts: list[list[int]]) -> Node:
    """Divide by the number of elements in each window, given along each of the last axes."""
    if all(len(set(along)) == 1 for along in counts):
        return b.compute(call("mul", sums, 1 / prod(along[0] for along in counts), dtype=FLOAT))
    columns = [
        computed("view.default", computed("tensor", along), list(with_item((1,) * len(counts), axis, -1)))
        for axis, along in enumerate(counts)
    ]
    shares = computed("reciprocal.default", reduce(partial(computed, "mul.Tensor"), columns))
    return b.compute(call("mul", sums, b.constant(shares, tuple(map(len, counts)), FLOAT), dtype=FLOAT))


def _adaptive(combine: Combine, rank: int, b: Builder, x: Node, *_: Any) -> Node:
    _require_values(b)
    dtype = FLOAT if combine == "add" else x.dtype
    axes = range(len(x.shape) - rank, len(x.shape))
    spans = [
        [(n * size // count, ceil_div((n + 1) * size, count)) for n in range(count)]
        for size, count in zip(x.shape[-rank:], b.shape[-rank:], strict=True)
    ]
    if all(x.shape[axis] % b.shape[axis] == 0 for axis in axes):
        size = [x.shape[axis] // b.shape[axis] for axis in axes]
        x = _pool(b, combine, x, _window(rank, size, size), (0,) * rank, dtype) if prod(size) > 1 else x
    else:
        for axis, along in zip(axes, spans, strict=True):
            x = _combine_spans(b, combine, x, axis, along, dtype)
    return x if combine == "max" else _divided(b, x, [[hi - lo for lo, hi in along] for along in spans])


def _combine_spans(
    b: Builder, combine: Combine, x: Node, axis: int, spans: list[tuple[int, int]], dtype: DType
) -> Node:
    """Windows that are spaced unevenly: lay them side by side at one length, and reduce."""
    longest, fill = max(hi - lo for lo, hi in spans), neutral(combine, x.dtype)
    windows = [x.index.slice(axis, lo, hi - lo).pad(axis, 0, longest - hi + lo, fill) for lo, hi in spans]
    joined = b.concat([b.view(x, window) for window in windows], axis)
    rows = b.view(joined, joined.index.windows(axis, len(spans), longest, longest, 1))
    return b.reshape(b.reduce(combine, rows, (axis + 1,), dtype), with_item(x.shape, axis, len(spans)))


for _rank in (2, 3):
    translates(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    translates(f"adaptive_max_pool{_rank}d")(partial(_adaptive, "max", _rank))
    translates(f"_adaptive_avg_pool{_rank}d")(partial(_adaptive, "add", _rank))
for _rank in (1, 2, 3):
    translates(f"avg_pool{_rank}d")(partial(_average_pool, _rank))
    translates(f"adaptive_avg_pool{_rank}d")(partial(_adaptive, "add", _rank))
