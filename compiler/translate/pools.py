"""Pooling over sliding and adaptive windows, its gradients, and unpooling."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from math import gcd, prod
from typing import Any

import numpy as np

from ...tiles.limits import MOST_ELEMENTS
from ...tiles.numbers import BOOL, FLOAT, INT, DType, Ints, Shape, ceil_div, row_major, with_item
from ...tiles.program.vertices import Combine, neutral
from ..ir.expression import Call, call
from ..ir.graph import Node
from ..ir.ops import MaxPoolIndices, Pool, Unpool
from ..ir.recipe import Recipe, computed
from .blends import Blend, blended, spanned
from .builder import Builder, per_axis, require_float
from .lookups import Indices, gather, scatter
from .picks import picked
from .table import translates
from .windows import Sliding, window_of


def _sliding(
    rank: int, image: Shape, pooled: Shape, size: list[int], stride: list[int], padding: list[int],
    dilation: list[int] | None = None,
) -> Sliding:  # fmt: skip
    window, field, before = (
        window_of(rank, size, stride, dilation or [1]),
        image[-rank:],
        per_axis(padding, rank),
    )
    # In ceil mode a window may be far larger than the image. Taps past its end never count.
    axes = zip(window.size, field, before, window.dilation, strict=True)
    window = replace(window, size=tuple(min(size, ceil_div(n + lead, gap)) for size, n, lead, gap in axes))
    return Sliding(window, field, pooled[-rank:], before)


def _last_axes(x: Node, count: int) -> Shape:
    return tuple(range(len(x.shape) - count, len(x.shape)))


def _pool(b: Builder, combine: Combine, x: Node, sliding: Sliding, dtype: DType) -> Node:
    window = sliding.window
    if prod(sliding.positions) == 1 and window.size == sliding.field and not any(sliding.before):
        return b.reduce(combine, x, _last_axes(x, len(window.size)), dtype)
    return b.node(Pool(combine, window, sliding.padding), [x], dtype=dtype)


def counting_type(limit: int, preferred: DType = FLOAT) -> DType:
    """A float type where that is exact, since the tiles compare floats faster than integers."""
    exact = (dtype for dtype in (preferred, FLOAT) if dtype.kind == "f" and limit < 2 << dtype.mantissa_bits)
    return next(exact, INT)


def _outer(op: str, vectors: Sequence[Sequence[int]]) -> Recipe:
    """Combines a vector along each axis into one tensor."""
    columns = [
        computed(
            "view.default", computed("tensor", tuple(along)), list(with_item((1,) * len(vectors), axis, -1))
        )
        for axis, along in enumerate(vectors)
    ]
    return reduce(partial(computed, op), columns)


def _pixel_numbers(
    b: Builder, places: Sequence[Sequence[int]], field: Shape, preferred: DType = FLOAT
) -> Node:
    """The flat numbers of a grid of pixels, given its places along each axis."""
    steps = [[n * step for n in along] for along, step in zip(places, row_major(field), strict=True)]
    dtype = counting_type(sum(max(map(abs, along)) for along in steps) + 1, preferred)
    return b.constant(_outer("add.Tensor", steps), tuple(map(len, places)), dtype)


def _starts(sliding: Sliding) -> list[range]:
    """Where each window starts along each axis, which may be in the padding."""
    axes = zip(sliding.positions, sliding.window.stride, sliding.before, strict=True)
    return [range(-before, count * stride - before, stride) for count, stride, before in axes]


def _per_window(b: Builder, pooled: Node, rank: int) -> Node:
    """Shaped to broadcast over the taps of columns."""
    return b.reshape(pooled, (*pooled.shape, *(1,) * rank))


def _indices_of_maxima(b: Builder, columns: Node, maxima: Node, numbers: Node, rank: int) -> Call:
    """The number of the tap that torch names for each window: its last NaN, or else its first maximum."""
    is_maximum = call("eq", columns, _per_window(b, maxima, rank), dtype=columns.dtype)
    key = call("where", is_maximum, numbers, neutral("min", numbers.dtype))
    if columns.dtype.kind == "f":
        key = call("where", call("ne", columns, columns, dtype=columns.dtype), call("neg", numbers), key)
    least = b.reduce("min", b.compute(key, numbers.dtype), _last_axes(columns, rank))
    return call("abs", b.reshape(least), dtype=numbers.dtype)


def _uneven_indices(
    b: Builder, x: Node, maxima: Node, rank: int, columns: Callable[[Node, float], Node]
) -> Node:
    field = x.shape[-rank:]
    pixels = columns(_pixel_numbers(b, [*map(range, field)], field), prod(field))
    return b.compute(_indices_of_maxima(b, columns(x, neutral("max", x.dtype)), maxima, pixels, rank))


def _max_pool(rank: int, b: Builder, x: Node, *window: Any) -> Node:
    sliding = _sliding(rank, x.shape, b.shape, *window[:4])
    if b.result:
        return b.node(MaxPoolIndices("max", sliding.window, sliding.padding), [x])
    return _pool(b, "max", x, sliding, x.dtype)


def _max_pool_gradient(rank: int, b: Builder, gradient: Node, x: Node, *rest: Any) -> Node:
    require_float(b.dtype)
    sliding = _sliding(rank, x.shape, gradient.shape, *rest[:4])
    return b.node(Unpool("add", sliding.window, sliding.padding), [gradient, rest[-1]])


def _divisors(
    sliding: Sliding, size: list[int], _ceil_mode: bool, counts_padding: bool, divisor: int | None = None
) -> list[list[int]]:
    """The number of elements in each window, along each axis."""
    counts, lengths = [], per_axis(size, len(sliding.field))
    for starts, length, end, before in zip(
        _starts(sliding), lengths, sliding.field, sliding.before, strict=True
    ):
        margin = before if counts_padding else 0
        counts.append([min(start + length, end + margin) - max(start, -margin) for start in starts])
    return [[divisor]] if divisor else counts


def _divided(b: Builder, sums: Node, counts: list[list[int]]) -> Node:
    """Divide by the product of the counts along each of the last axes."""
    products, shape = _outer("mul.Tensor", counts), tuple(map(len, counts))
    if b.dtype.kind != "f":
        return b.compute(call("div", sums, b.constant(products, shape)))
    if all(len(set(along)) == 1 for along in counts):
        return b.compute(call("mul", sums, 1 / prod(along[0] for along in counts), dtype=FLOAT))
    shares = b.constant(computed("reciprocal.default", products), shape, FLOAT)
    return b.compute(call("mul", sums, shares, dtype=FLOAT))


def _sum_type(dtype: DType) -> DType:
    return FLOAT if dtype.kind == "f" else dtype


def _average_pool(
    rank: int, b: Builder, x: Node, size: list[int], stride: list[int], padding: list[int], *counting: Any
) -> Node:
    sliding = _sliding(rank, x.shape, b.shape, size, stride, padding)
    return _divided(b, _pool(b, "add", x, sliding, _sum_type(x.dtype)), _divisors(sliding, size, *counting))


def _average_pool_gradient(
    rank: int, b: Builder, gradient: Node, x: Node, size: list[int], stride: list[int], padding: list[int],
    *counting: Any,
) -> Node:  # fmt: skip
    sliding = _sliding(rank, x.shape, gradient.shape, size, stride, padding)
    shares = _per_window(b, _divided(b, gradient, _divisors(sliding, size, *counting)), rank)
    return sliding.image(b, b.broadcast(shares, (*gradient.shape, *sliding.window.size)))


def _spans(size: int, count: int) -> tuple[Ints, Ints]:
    """Where each adaptive window starts, and where it ends."""
    edges = np.arange(count + 1) * size
    return edges[:-1] // count, ceil_div(edges[1:], count)


def _side_by_side(b: Builder, x: Node, axis: int, count: int, fill: float) -> Node:
    """Replaces an axis by its adaptive windows and their taps, all filled up to one length."""
    size, common = x.shape[axis], gcd(x.shape[axis], count)
    starts, ends = _spans(size, count)
    longest, repeats = int((ends - starts).max()), count // common
    index = x.index.pad(axis, 0, int(starts[-1]) + longest - size, fill)
    if prod(index.shape) * repeats <= MOST_ELEMENTS:
        # In a view that repeats each element so often, all windows start equally far apart.
        length = index.shape[axis]
        index = index.windows(axis, length, repeats, 1, 0).reshape(with_item(x.shape, axis, length * repeats))
        rows = b.view(x, index.windows(axis, count, longest, size // common, repeats))
    else:
        rows = picked(b, b.view(x, index), axis, (starts[:, None] + np.arange(longest)).ravel())
        rows = b.view(rows, rows.index.windows(axis, count, longest, longest, 1))
    if (is_inside := np.arange(longest) < (ends - starts)[:, None]).all():
        return rows
    mask = b.reshape(b.table(is_inside, BOOL), (count, longest, *(1 for _ in x.shape[axis + 1 :])))
    return b.compute(call("where", mask, rows, fill), x.dtype)


def adaptive(b: Builder, combine: Combine, rank: int, x: Node, dtype: DType) -> Node:
    axes = _last_axes(x, rank)
    if all(x.shape[axis] % b.shape[axis] == 0 for axis in axes):
        size = [x.shape[axis] // b.shape[axis] for axis in axes]
        sliding = _sliding(rank, x.shape, b.shape, size, size, [0])
        return _pool(b, combine, x, sliding, dtype) if prod(size) > 1 else x
    for axis in axes:
        rows = _side_by_side(b, x, axis, b.shape[axis], neutral(combine, x.dtype))
        x = b.reshape(b.reduce(combine, rows, (axis + 1,), dtype), with_item(x.shape, axis, b.shape[axis]))
    return x


def _taps_last(b: Builder, x: Node, rank: int) -> Node:
    """Columns, from a tensor that has each axis of taps right after its axis of positions."""
    first, end = len(x.shape) - 2 * rank, len(x.shape)
    return b.permute(x, (*range(first), *range(first, end, 2), *range(first + 1, end, 2)))


def _adaptive_max_pool(rank: int, b: Builder, x: Node, _size: Any) -> Node:
    def columns(image: Node, fill: float) -> Node:
        first = len(image.shape) - rank
        for axis in reversed(range(rank)):
            image = _side_by_side(b, image, first + axis, b.shape[axis - rank], fill)
        return _taps_last(b, image, rank)

    maxima = b.shared(lambda: adaptive(b, "max", rank, x, x.dtype))
    return _uneven_indices(b, x, maxima, rank, columns) if b.result else maxima


def _adaptive_average_pool(rank: int, b: Builder, x: Node, _size: Any) -> Node:
    if not x.size:
        return b.mean(x, _last_axes(x, rank), b.dtype)
    spans = [_spans(x.shape[axis], b.shape[axis]) for axis in _last_axes(x, rank)]
    counts = [(ends - starts).tolist() for starts, ends in spans]
    return _divided(b, adaptive(b, "add", rank, x, _sum_type(x.dtype)), counts)


def _adaptive_average_gradient(rank: int, b: Builder, gradient: Node, x: Node) -> Node:
    if not any(x.shape[axis] % gradient.shape[axis] for axis in _last_axes(x, rank)):
        size = [x.shape[axis] // gradient.shape[axis] for axis in _last_axes(x, rank)]
        return _average_pool_gradient(rank, b, gradient, x, size, size, [0], False, True)

    def means(size: int, count: int) -> Blend:
        starts, ends = _spans(size, count)
        sources = spanned(starts, ends, size)
        return Blend(size, sources, np.broadcast_to(1 / (ends - starts)[:, None], sources.shape))

    return blended(
        b, gradient, [own.transposed() for own in map(means, x.shape[-rank:], gradient.shape[-rank:])]
    )


def _fractional_max_pool(
    rank: int, b: Builder, x: Node, size: list[int], _pooled: Any, chances: Node
) -> Node:
    """Each plane has a random number for each axis, which shifts where its windows start."""
    planes, sizes = prod(x.shape[:-rank]), per_axis(size, rank)
    chances = b.reshape(b.narrow(chances, 0, 0, planes // chances.shape[1]), (planes, rank))

    def taps(axis: int) -> Node:
        count, last = b.shape[axis - rank], x.shape[axis - rank] - sizes[axis]
        chance = b.reshape(b.narrow(chances, 1, axis if rank == 3 else 1 - axis, 1), (planes, 1, 1))
        window, tap = (b.positions((planes, count, sizes[axis]), along) for along in (1, 2))
        ends = (
            call("trunc", call("mul", at, last / max(count - 1, 1)))
            for at in (call("add", window, chance), chance)
        )
        start = call("where", call("eq", window, count - 1, dtype=INT), last, call("sub", *ends))
        places = b.compute(call("add", start, tap, dtype=FLOAT), INT)
        return b.reshape(places, (planes, *with_item((1,) * rank, axis, count * sizes[axis])))

    def columns(image: Node, _fill: float = 0) -> Node:
        image = b.reshape(b.broadcast(image, x.shape), (planes, *x.shape[-rank:]))
        for axis in range(rank):
            image = gather(b, image, 1 + axis, Indices(taps(axis)))
        image = b.reshape(
            image, (planes, *(n for pair in zip(b.shape[-rank:], sizes, strict=True) for n in pair))
        )
        return b.reshape(_taps_last(b, image, rank), (*b.shape, *sizes))

    values = columns(x)
    maxima = b.reshape(b.reduce("max", values, _last_axes(values, rank)))
    return _uneven_indices(b, x, maxima, rank, columns) if b.result else maxima


def _unpool(
    rank: int, b: Builder, values: Node, pixels: Node, *_: Any, combine: Combine | None = None
) -> Node:
    """These indices may name any pixel of their own plane, so each plane scatters for itself."""
    planes = prod(b.shape[:-rank])
    values, pixels = (b.reshape(x, (planes, x.size // planes)) for x in (values, pixels))
    return b.reshape(
        scatter(b, b.full(0, (planes, prod(b.shape[-rank:]))), 1, Indices(pixels), values, combine)
    )


def _uneven_max_gradient(rank: int, b: Builder, gradient: Node, *rest: Any) -> Node:
    return _unpool(rank, b, gradient, rest[-1], combine="add")


for _rank in (2, 3):
    translates(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    translates(f"max_pool{_rank}d_with_indices_backward")(partial(_max_pool_gradient, _rank))
    translates(f"fractional_max_pool{_rank}d")(partial(_fractional_max_pool, _rank))
    translates(f"max_unpool{_rank}d")(partial(_unpool, _rank))
    translates(f"avg_pool{_rank}d_backward")(partial(_average_pool_gradient, _rank))
    translates(f"adaptive_max_pool{_rank}d")(partial(_adaptive_max_pool, _rank))
    translates(f"adaptive_max_pool{_rank}d_backward")(partial(_uneven_max_gradient, _rank))
    translates(f"fractional_max_pool{_rank}d_backward")(partial(_uneven_max_gradient, _rank))
    translates(f"_adaptive_avg_pool{_rank}d")(partial(_adaptive_average_pool, _rank))
    translates(f"_adaptive_avg_pool{_rank}d_backward")(partial(_adaptive_average_gradient, _rank))
for _rank in (1, 2, 3):
    translates(f"avg_pool{_rank}d")(partial(_average_pool, _rank))
    translates(f"adaptive_avg_pool{_rank}d")(partial(_adaptive_average_pool, _rank))
