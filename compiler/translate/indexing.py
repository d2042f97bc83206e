"""Embeddings, indexing by tensors, gathers and scatters."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from ...tiles.numbers import BOOL, FLOAT, INT, LONG, Ints, Shape, inverse_order, with_item
from ...tiles.program.vertices import Combine, neutral
from ..ir.expression import call
from ..ir.graph import Node
from .builder import Builder, UnsupportedError
from .lookups import Indices, checked, flat_indices, gather, is_state, scatter
from .picks import copied, written
from .scans import scan
from .table import translates

_COMBINES: dict[str, Combine] = {
    **dict.fromkeys(("sum", "add", "mean"), "add"),
    **dict.fromkeys(("prod", "multiply"), "mul"),
    "amax": "max",
    "amin": "min",
}


def _with_axis(b: Builder, x: Node) -> Node:
    return x if x.shape else b.reshape(x, (1,))


def _spread(b: Builder, indices: Node, own: Shape, shape: Shape | None = None) -> tuple[Builder, Node]:
    """Indices in another shape and then broadcast, with a builder that still knows their values."""
    spread = b.broadcast(b.reshape(indices, own), shape or own)
    if indices in b.known and spread is not indices:
        b = replace(b, known={spread: np.broadcast_to(b.known[indices].reshape(own), spread.shape)})
    return b, spread


def _places(b: Builder, indices: Sequence[Node], sizes: Shape, wraps: bool) -> Ints | None:
    """One flat list for some joined axes, if all are known. One that is out of range is left to trap."""
    if not all(index in b.known for index in indices):
        return None
    values = [b.known[index] for index in indices]
    if any(own.min() < -size * wraps or own.max() >= size for own, size in zip(values, sizes, strict=True)):
        return None
    return np.ravel(np.ravel_multi_index(values, sizes, mode="wrap"))


def _rows(b: Builder, x: Node, axis: int, indices: Node, wraps: bool = False) -> Node:
    places = _places(b, [indices], (x.shape[axis],), wraps)
    found = None if places is None else copied(b, x, axis, places)
    return b.reshape(found or gather(b, x, axis, Indices(b.along(indices, axis, len(x.shape)), wraps)))


@translates("embedding", indices=1)
def _embedding(b: Builder, table: Node, indices: Node, *_: Any) -> Node:
    return _select(b, table, 0, indices)


@translates("index_select", indices=2)
def _select(b: Builder, x: Node, dim: int, indices: Node) -> Node:
    x = _with_axis(b, x)
    return _rows(b, x, dim % len(x.shape), indices)


@translates("take", indices=1)
def _take(b: Builder, x: Node, indices: Node) -> Node:
    return _rows(b, b.along(x, 0, 1), 0, indices, wraps=True)


def _cropped(b: Builder, x: Node, shape: Shape, but: int | None = None) -> Node:
    for axis, size in enumerate(shape):
        x = x if axis == but else b.narrow(x, axis, 0, size)
    return x


class _KnownAlong:
    """The known indices of `gather` or `scatter`, as places among the axes that they differ along."""

    def __init__(self, b: Builder, shape: Shape, axis: int, values: Ints) -> None:
        repeats = [size == 1 or not stride for size, stride in zip(values.shape, values.strides, strict=True)]
        rest = [n for n, size in enumerate(shape) if n != axis and repeats[n] and values.shape[n] == size]
        joined = [n for n in range(len(shape)) if n not in rest]
        self._b, self._order, self._row = b, [*joined, *rest], tuple(shape[n] for n in rest)
        values = values[tuple(0 if n in rest else slice(None) for n in range(len(shape)))]
        grid = with_item(np.indices(values.shape, sparse=True), joined.index(axis), values)
        self._places = np.ravel_multi_index(grid, [shape[n] for n in joined]).ravel()

    @staticmethod
    def of(b: Builder, x: Node, axis: int, indices: Node) -> "_KnownAlong | None":
        if (values := b.known.get(indices)) is None:
            return None
        distinct = values[tuple(slice(None if stride else 1) for stride in values.strides)]
        is_inside = distinct.min() >= 0 and distinct.max() < x.shape[axis]
        return _KnownAlong(b, x.shape, axis, values) if is_inside else None

    def read(self, x: Node, shape: Shape) -> Node | None:
        return self._restored(copied(self._b, self._joined(x), 0, self._places), shape)

    def write(self, x: Node, new: Node, combine: Combine | None) -> Node | None:
        changed = written(self._b, self._joined(x), 0, self._places, self._joined(new), combine)
        return self._restored(changed, x.shape)

    def _joined(self, x: Node) -> Node:
        return self._b.reshape(self._b.permute(x, self._order), (x.size // prod(self._row), *self._row))

    def _restored(self, rows: Node | None, shape: Shape) -> Node | None:
        b, order = self._b, self._order
        return rows and b.permute(b.reshape(rows, [shape[n] for n in order]), inverse_order(order))


@translates("gather", indices=2)
def _gather(b: Builder, x: Node, dim: int, indices: Node, *_: Any) -> Node:
    x, (b, indices) = _with_axis(b, x), _spread(b, indices, indices.shape or (1,))
    axis = dim % len(x.shape)
    x = _cropped(b, x, indices.shape, but=axis)
    known = _KnownAlong.of(b, x, axis, indices)
    return b.reshape((known and known.read(x, indices.shape)) or gather(b, x, axis, Indices(indices)))


def _widened(b: Builder, table: Node, new: Node, combine: Combine | None) -> Node:
    """A long sum of halves would stall if it rounded at every step. A few rows of a buffer make none."""
    is_sum = combine == "add" and table.dtype.kind == "f"
    is_sparse_update = is_state(table) and new.size < table.size
    return b.compute(table, FLOAT) if is_sum and not is_sparse_update else table


class _Indexed:
    """`x[i, :, j]` as a table with a row for each pair of i and j."""

    def __init__(self, b: Builder, x: Node, indices: list[Node | None], wraps: bool = True) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        rest = [axis for axis in range(len(x.shape)) if axis not in given]
        self._b, self._order, self._shape = b, [*given, *rest], x.shape
        sizes, row = tuple(x.shape[axis] for axis in given), [x.shape[axis] for axis in rest]
        flat = flat_indices(b, list(given.values()), sizes, wraps)
        self.table = b.reshape(b.permute(x, self._order), (prod(sizes), prod(row)))
        self.indices = Indices(b.along(flat.values, 0, 2), flat.wraps, flat.message)
        self._known = _places(b, list(given.values()), sizes, wraps)

        # The indices' axes take the place of adjacent axes, and otherwise come first.
        self._picked, rank = (*flat.values.shape, *row), len(flat.values.shape)
        first = min(given) if max(given) - min(given) < len(given) else 0
        self._places = [*range(rank, rank + first), *range(rank), *range(rank + first, len(self._picked))]

    def read(self) -> Node:
        b = self._b
        rows = None if self._known is None else copied(b, self.table, 0, self._known)
        rows = rows or gather(b, self.table, 0, self.indices)
        return b.permute(b.reshape(rows, self._picked), self._places)

    def write(self, values: Node, combine: Combine | None) -> Node:
        b, shape = self._b, [self._picked[axis] for axis in self._places]
        values = b.broadcast(b.reshape(values, values.shape[max(0, len(values.shape) - len(shape)) :]), shape)
        rows = b.permute(values, inverse_order(self._places))
        rows = b.reshape(rows, (self.indices.values.size, self.table.shape[1]))
        changed = None if self._known is None else written(b, self.table, 0, self._known, rows, combine)
        changed = changed or scatter(
            b, _widened(b, self.table, rows, combine), 0, self.indices, rows, combine
        )
        changed = b.reshape(changed, [self._shape[axis] for axis in self._order])
        return b.permute(changed, inverse_order(self._order))


@translates("index.Tensor _unsafe_index.Tensor", indices=1)
def _index(b: Builder, x: Node, indices: list[Node | None]) -> Node:
    return _Indexed(b, x, indices).read()


@translates("index_put _unsafe_index_put", indices=1)
def _index_put(b: Builder, x: Node, indices: list[Node | None], values: Node, accumulates: bool) -> Node:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if not any(index.dtype in (BOOL, np.uint8) for _, index in given):
        return b.compute(_Indexed(b, x, indices).write(values, "add" if accumulates else None))
    (axis, mask), *others = given
    after = len(x.shape) - axis - len(mask.shape)
    if others or prod(values.shape[: max(0, len(values.shape) - after)]) > 1:
        raise UnsupportedError(
            "with a mask and a value for each of its hits; use torch.where or masked_scatter"
        )
    values = b.reshape(values, values.shape[max(0, len(values.shape) - after) :])
    new = call("add", x, values) if accumulates else values
    return b.compute(call("where", b.reshape(mask, (*mask.shape, *(1,) * after)), new, x))


def _scatterer(b: Builder, x: Node, axis: int, indices: Node) -> Callable[[Node, Node, Combine | None], Node]:
    """Writes updates to a tensor like `x`. The indices may cover just a corner of it."""
    if with_item(indices.shape, axis, x.shape[axis]) == x.shape:
        return lambda table, updates, combine: scatter(b, table, axis, Indices(indices), updates, combine)
    every = [indices if other == axis else b.positions(indices.shape, other) for other in range(len(x.shape))]
    return lambda table, updates, combine: _Indexed(b, table, [*every], wraps=False).write(updates, combine)


@translates("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two", indices=2)
def _scatter(
    b: Builder,
    x: Node,
    dim: int,
    indices: Node,
    source: Node | float,
    reduce: str = "",
    with_own: bool = True,
) -> Node:
    x, (b, indices) = _with_axis(b, x), _spread(b, indices, indices.shape or (1,))
    if isinstance(source, Node):
        updates = _cropped(b, _with_axis(b, source), indices.shape)
    else:
        updates = b.full(source, indices.shape)
    axis, combine = dim % len(x.shape), _COMBINES.get(reduce)
    known, scattered = _KnownAlong.of(b, x, axis, indices), _scatterer(b, x, axis, indices)

    def write(table: Node, new: Node, how: Combine | None) -> Node:
        if copy := known and known.write(table, new, how):
            return copy
        return scattered(_widened(b, table, new, how), new, how)

    if combine and not with_own:
        x = write(x, b.full(neutral(combine, x.dtype), indices.shape), None)
    result = write(x, updates, combine)
    if reduce == "mean":
        counts = write(b.full(with_own, x.shape, INT), b.full(1, indices.shape, INT), "add")
        divide = "div" if x.dtype.kind == "f" else "floor_divide"
        result = b.compute(call(divide, result, call("max", counts, 1)), result.dtype)
    return b.reshape(b.compute(result))


translates("scatter_add", indices=2)(partial(_scatter, reduce="sum"))


@translates("index_reduce", indices=2)
def _index_reduce(b: Builder, x: Node, dim: int, indices: Node, source: Node, *how: Any) -> Node:
    source = _with_axis(b, source)
    b, indices = _spread(b, indices, with_item((1,) * len(source.shape), dim, indices.size), source.shape)
    return _scatter(b, x, dim, indices, source, *how)


translates("index_copy", indices=2)(_index_reduce)


@translates("index_add", indices=2)
def _index_add(b: Builder, x: Node, dim: int, indices: Node, source: Node, alpha: float) -> Node:
    scaled = source if alpha == 1 else b.compute(call("mul", source, alpha))
    return _index_reduce(b, x, dim, indices, scaled, "sum")


@translates("put", indices=1)
def _put(b: Builder, x: Node, indices: Node, source: Node, accumulates: bool) -> Node:
    b, indices = _spread(b, indices, (indices.size,))
    return b.reshape(_index_put(b, b.along(x, 0, 1), [indices], b.along(source, 0, 1), accumulates))


@translates("masked_scatter")
def _masked_scatter(b: Builder, x: Node, mask: Node, source: Node) -> Node:
    if not source.size:
        return b.compute(call("where", checked(b, mask, "the mask has hits, but the source is empty."), 0, x))
    hits = scan(b, "add", b.compute(b.along(b.broadcast(mask, b.shape), 0, 1), INT), 0)
    message = f"the mask has more hits than the {source.size} elements of the source."
    rows = Indices(b.compute(call("max", call("sub", hits, 1), 0), INT), False, message)
    return b.compute(call("where", mask, b.reshape(gather(b, b.along(source, 0, 1), 0, rows)), x))


@translates("_assert_async _assert_async.msg")
def _assert(b: Builder, holds: Node, message: str = "") -> Node:
    is_wrong = b.compute(call("eq", holds, 0, dtype=holds.dtype), BOOL)
    return checked(b, is_wrong, f"a check failed: {message or 'its tensor is zero'}")


@translates("one_hot")
def _one_hot(b: Builder, classes: Node, count: int) -> Node:
    is_wrong = b.compute(call("ne", call("clamp", classes, 0, count - 1), classes, dtype=LONG), BOOL)
    zero = checked(b, is_wrong, f"a class is out of range for {count} classes.")
    numbers = call("add", b.positions(b.shape, len(b.shape) - 1), zero)
    return b.compute(call("eq", b.reshape(classes, (*classes.shape, 1)), numbers, dtype=LONG))
