"""Ops that only rearrange, join or fill."""

from functools import partial
from typing import Any

from ...tiles.numbers import FLOAT, INT, inverse_order, row_major, with_item
from ..ir.expression import Term, call, elementwise
from ..ir.graph import Node
from ..ir.ops import Copy
from ..ir.recipe import computed
from .builder import Builder, axes_of
from .lookups import Indices, gather, is_state, moving_cycles, scatter, scatter_cycles
from .table import translates
from .windows import spaced


@translates("view _unsafe_view squeeze.dim squeeze.dims unsqueeze alias detach", free=True)
def _reshape(b: Builder, x: Node, *_: Any) -> Node:
    return b.reshape(x)


@translates("clone prims::copy_strided", free=True)
def _clone(b: Builder, x: Node, *_: Any) -> Node:
    return b.reshape(b.node(Copy(), [b.reshape(x, [x.size])], (x.size,))) if b.hints.is_kept else x


@translates("permute", free=True)
def _permute(b: Builder, x: Node, dims: list[int]) -> Node:
    return b.view(x, x.index.permute([dim % len(dims) for dim in dims]))


@translates("expand", free=True)
def _expand(b: Builder, x: Node, *_: Any) -> Node:
    return b.view(x, x.index.broadcast(b.shape))


@translates("repeat", free=True)
def _repeat(b: Builder, x: Node, repeats: list[int]) -> Node:
    own = (1,) * (len(repeats) - len(x.shape)) + x.shape
    spaced = x.index.reshape([n for size in own for n in (1, size)])
    tiled = spaced.broadcast([n for pair in zip(repeats, own, strict=True) for n in pair])
    return b.view(x, tiled.reshape(b.shape))


@translates("slice.Tensor", free=True)
def _slice(b: Builder, x: Node, dim: int, start: int | None, end: int | None, step: int) -> Node:
    first = slice(start, end, step).indices(x.shape[dim])[0]
    return b.view(x, x.index.slice(dim, first, b.shape[dim], step))


@translates("select.int", free=True)
def _select(b: Builder, x: Node, dim: int, index: int | Node) -> Node:
    if isinstance(index, Node):
        return b.reshape(
            gather(b, x, dim % len(x.shape), Indices(b.along(index, 0, len(x.shape)), wraps=True))
        )
    return b.view(x, x.index.slice(dim, index % x.shape[dim], 1).reshape(b.shape))


@translates("slice_backward", free=True)
def _slice_gradient(
    b: Builder, gradient: Node, _shape: list[int], dim: int, start: int, end: int, step: int
) -> Node:
    if not gradient.size:
        return b.full(0)
    axis = dim % len(b.shape)
    first, index = slice(start, end, step).indices(b.shape[axis])[0], spaced(gradient.index, axis, step)
    return b.view(gradient, index.pad(axis, first, b.shape[axis] - first - index.shape[axis]))


@translates("select_backward", free=True)
def _select_gradient(b: Builder, gradient: Node, shape: list[int], dim: int, index: int) -> Node:
    index %= shape[dim]
    return _slice_gradient(
        b, b.reshape(gradient, with_item(b.shape, dim, 1)), shape, dim, index, index + 1, 1
    )


@translates("split_with_sizes", free=True)
def _split(b: Builder, x: Node, sizes: list[int], dim: int) -> Node:
    return b.view(x, x.index.slice(dim, sum(sizes[: b.result]), sizes[b.result]))


@translates("flip", free=True)
def _flip(b: Builder, x: Node, dims: list[int]) -> Node:
    index = x.index
    for axis in axes_of(x, dims) if dims else ():
        index = index.flip(axis)
    return b.view(x, index)


@translates("unfold", free=True)
def _unfold(b: Builder, x: Node, dim: int, _size: int, step: int) -> Node:
    dense = row_major(x.shape or (1,))
    return b.view(
        x, x.index.restride(b.shape, (*with_item(dense, dim, dense[dim] * step), dense[dim])[-len(b.shape) :])
    )


@translates("as_strided", free=True)
def _restride(b: Builder, x: Node, shape: list[int], strides: list[int], start: int) -> Node:
    """The front end has made `x` dense."""
    return b.view(x, x.index.restride(shape, strides, start))


@translates("diagonal", free=True)
def _diagonal(b: Builder, x: Node, offset: int, rows: int, columns: int) -> Node:
    dense, pair = row_major(x.shape), axes_of(x, [rows, columns])
    strides = [*(s for axis, s in enumerate(dense) if axis not in pair), dense[rows] + dense[columns]]
    start = offset * dense[columns] if offset > 0 else -offset * dense[rows]
    return b.view(x, x.index.restride(b.shape, strides, start))


@translates("constant_pad_nd", free=True)
def _pad(b: Builder, x: Node, amounts: list[int], value: float) -> Node:
    index = x.index
    for axis, before, after in _padded_axes(x, amounts):
        if min(x.shape[axis] + min(before, 0) + min(after, 0), x.size) <= 0:
            return b.full(value)
        index = index.pad(axis, before, after, value)
    return b.view(x, index)


@translates("reflection_pad1d reflection_pad2d reflection_pad3d")
def _reflect(b: Builder, x: Node, amounts: list[int]) -> Node:
    for axis, before, after in _padded_axes(x, amounts):
        edges = ((before, before), (x.shape[axis] - 2, after))
        x = _with_edges(b, x, axis, edges, step=-1)
    return x


@translates("replication_pad1d replication_pad2d replication_pad3d")
def _replicate(b: Builder, x: Node, amounts: list[int]) -> Node:
    for axis, before, after in _padded_axes(x, amounts):
        x = _with_edges(b, x, axis, ((0, before), (x.shape[axis] - 1, after)), step=0)
    return x


def _edge_gradient(reflects: bool, b: Builder, gradient: Node, _x: Node, amounts: list[int]) -> Node:
    """Each edge is added back to where it was taken from."""
    for axis, before, after in _padded_axes(gradient, amounts):
        gradient = b.view(gradient, gradient.index.pad(axis, -min(before, 0), -min(after, 0)))
        size, before = b.shape[axis], max(before, 0)
        total: Term = b.narrow(gradient, axis, before, size)
        places = (1, size - 1 - after) if reflects else (0, size - 1)
        for start, count, place in zip((0, before + size), (before, after), places, strict=True):
            if count > 0:
                edge = b.narrow(gradient, axis, start, count)
                edge = b.view(edge, edge.index.flip(axis)) if reflects else b.reduce("add", edge, (axis,))
                placed = edge.index.pad(axis, place, size - place - edge.shape[axis])
                total = call("add", total, b.view(edge, placed), dtype=FLOAT)
        gradient = b.compute(total)
    return gradient


for _rank in (1, 2, 3):
    translates(f"reflection_pad{_rank}d_backward")(partial(_edge_gradient, True))
    translates(f"replication_pad{_rank}d_backward")(partial(_edge_gradient, False))


def _padded_axes(x: Node, amounts: list[int]) -> list[tuple[int, int, int]]:
    return list(zip(range(len(x.shape) - 1, -1, -1), amounts[::2], amounts[1::2], strict=False))


def _with_edges(b: Builder, x: Node, axis: int, edges: tuple[tuple[int, int], ...], step: int) -> Node:
    """Put a slice of `x`, given as start and count, at either end. A negative count crops."""
    left, right = ([b.view(x, x.index.slice(axis, *edge, step))] if edge[1] > 0 else [] for edge in edges)
    joined = b.concat([*left, x, *right], axis)
    return b.view(joined, joined.index.pad(axis, *(min(count, 0) for _, count in edges)))


@translates("cat")
def _cat(b: Builder, parts: list[Node], dim: int) -> Node:
    return b.concat([b.compute(part) for part in parts if part.size], dim % len(b.shape))


@translates("slice_scatter")
def _write_slice(
    b: Builder, x: Node, new: Node, dim: int, start: int | None, end: int | None, step: int
) -> Node:
    if not new.size:
        return x
    axis = dim % len(x.shape)
    first, count = slice(start, end, step).indices(x.shape[axis])[0], new.shape[axis]
    last = first + (count - 1) * step + 1
    new = b.compute(new)
    table = (1, x.shape[axis], x.size // x.shape[axis])
    # A concatenation would move all of a state, and its update would move it back.
    if is_state(x) and scatter_cycles(b, table, count, x.dtype) < 3 * moving_cycles(b, x):
        places = b.constant(computed("arange.start_step", first, last, step), (count,), INT)
        return scatter(b, x, axis, Indices(b.along(places, axis, len(x.shape))), new)
    if step > 1 and count > 1:
        # Rows of `step` elements, of which the first is new and the rest are kept.
        rows = x.index.pad(axis, -first, count * step + first - x.shape[axis]).windows(
            axis, count, step, step, 1
        )
        kept = b.view(x, rows.slice(axis + 1, 1, step - 1))
        woven = b.concat([b.reshape(new, with_item(rows.shape, axis + 1, 1)), kept], axis + 1)
        flat = woven.index.reshape(with_item(x.shape, axis, count * step))
        new = b.view(woven, flat.slice(axis, 0, last - first))
    before, after = (
        [b.view(x, x.index.slice(axis, lo, hi - lo))] if hi > lo else []
        for lo, hi in ((0, first), (last, x.shape[axis]))
    )
    return b.concat([*before, new, *after], axis)


@translates("select_scatter")
def _write_index(b: Builder, x: Node, new: Node, dim: int, index: int | Node) -> Node:
    new = b.reshape(new, with_item(x.shape, dim, 1))
    if isinstance(index, Node):
        return scatter(b, x, dim % len(x.shape), Indices(b.along(index, 0, len(x.shape)), wraps=True), new)
    index %= x.shape[dim]
    return _write_slice(b, x, new, dim, index, index + 1, 1)


@translates("diagonal_scatter")
def _write_diagonal(b: Builder, x: Node, new: Node, offset: int, dim1: int, dim2: int) -> Node:
    if not new.size:
        return x
    rank = len(x.shape)
    rows, columns, first = dim1 % rank, dim2 % rank, max(-offset, 0)
    # Each row is offered its own new element, and takes it where it meets the diagonal.
    by_row = new.index.pad(rank - 2, first, x.shape[rows] - first - new.shape[-1])
    order = [*(axis for axis in range(rank) if axis not in (rows, columns)), rows, columns]
    offered = b.view(new, by_row.reshape((*by_row.shape, 1)).permute(inverse_order(order)))
    meets = call(
        "eq", call("add", b.positions(x.shape, rows), offset), b.positions(x.shape, columns), dtype=INT
    )
    return b.compute(call("where", meets, offered, x))


@translates("copy")
def _copy(b: Builder, _old: Node, new: Node, *_: Any) -> Node:
    # Assignment lets the source have extra leading axes of one element.
    new = b.reshape(new, new.shape[max(0, len(new.shape) - len(b.shape)) :])
    return elementwise(new, b.dtype, b.origins, b.shape)


@translates("full full_like fill.Scalar", free=True)
def _full(b: Builder, _like: Any, value: float, *_: Any) -> Node:
    return b.full(value)


@translates("scalar_tensor prims::scalar_tensor", free=True)
def _scalar(b: Builder, value: float, *_: Any) -> Node:
    return b.full(value)


@translates("empty.memory_format empty_strided empty_permuted new_empty_strided", free=True)
def _empty(b: Builder, *_: Any) -> Node:
    return b.full(0)
