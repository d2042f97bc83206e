"""Embeddings, indexing by tensors, gathers and scatters."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from ...tiles.numbers import BOOL, FLOAT, INT, LONG, Shape, inverse_order, with_item
from ...tiles.program.vertices import Combine, neutral
from ..ir.expression import call
from ..ir.graph import Node
from .builder import Builder, UnsupportedError
from .lookups import Indices, checked, flat_indices, gather, scatter
from .scans import scan
from .table import translates

_COMBINES: dict[str, Combine] = {
    **dict.fromkeys(("sum", "add", "mean"), "add"),
    **dict.fromkeys(("prod", "multiply"), "mul"),
    "amax": "max",
    "amin": "min",
}
_BAG_MODES = ("sum", "mean", "amax")


def _with_axis(b: Builder, x: Node) -> Node:
    return x if x.shape else b.reshape(x, (1,))


@translates("embedding")
def _embedding(b: Builder, table: Node, indices: Node, *_: Any) -> Node:
    return _select(b, table, 0, indices)


@translates("index_select")
def _select(b: Builder, x: Node, dim: int, indices: Node) -> Node:
    x = _with_axis(b, x)
    axis = dim % len(x.shape)
    return b.reshape(gather(b, x, axis, Indices(b.along(indices, axis, len(x.shape)))))


@translates("take")
def _take(b: Builder, x: Node, indices: Node) -> Node:
    return b.reshape(gather(b, b.along(x, 0, 1), 0, Indices(b.along(indices, 0, 1), wraps=True)))


def _cropped(b: Builder, x: Node, shape: Shape, but: int | None = None) -> Node:
    for axis, size in enumerate(shape):
        x = x if axis == but else b.narrow(x, axis, 0, size)
    return x


@translates("gather")
def _gather(b: Builder, x: Node, dim: int, indices: Node, *_: Any) -> Node:
    x, indices = _with_axis(b, x), _with_axis(b, indices)
    axis = dim % len(x.shape)
    return b.reshape(gather(b, _cropped(b, x, indices.shape, but=axis), axis, Indices(indices)))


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

        # The indices' axes take the place of adjacent axes, and otherwise come first.
        self._picked, rank = (*flat.values.shape, *row), len(flat.values.shape)
        first = min(given) if max(given) - min(given) < len(given) else 0
        self._places = [*range(rank, rank + first), *range(rank), *range(rank + first, len(self._picked))]

    def read(self) -> Node:
        b = self._b
        return b.permute(b.reshape(gather(b, self.table, 0, self.indices), self._picked), self._places)

    def write(self, values: Node, combine: Combine | None) -> Node:
        b, shape = self._b, [self._picked[axis] for axis in self._places]
        values = b.broadcast(b.reshape(values, values.shape[max(0, len(values.shape) - len(shape)) :]), shape)
        rows = b.permute(values, inverse_order(self._places))
        rows = b.reshape(rows, (self.indices.values.size, self.table.shape[1]))
        changed = scatter(b, self.table, 0, self.indices, rows, combine)
        changed = b.reshape(changed, [self._shape[axis] for axis in self._order])
        return b.permute(changed, inverse_order(self._order))


@translates("index.Tensor _unsafe_index.Tensor")
def _index(b: Builder, x: Node, indices: list[Node | None]) -> Node:
    return _Indexed(b, x, indices).read()


@translates("index_put _unsafe_index_put")
def _index_put(b: Builder, x: Node, indices: list[Node | None], values: Node, accumulates: bool) -> Node:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if not any(index.dtype in (BOOL, np.uint8) for _, index in given):
        return _Indexed(b, x, indices).write(values, "add" if accumulates else None)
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


@translates("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two")
def _scatter(
    b: Builder,
    x: Node,
    dim: int,
    indices: Node,
    source: Node | float,
    reduce: str = "",
    with_own: bool = True,
) -> Node:
    x, indices = _with_axis(b, x), _with_axis(b, indices)
    if isinstance(source, Node):
        updates = _cropped(b, _with_axis(b, source), indices.shape)
    else:
        updates = b.full(source, indices.shape)
    write, combine = _scatterer(b, x, dim % len(x.shape), indices), _COMBINES.get(reduce)
    if combine and not with_own:
        x = write(x, b.full(neutral(combine, x.dtype), indices.shape), None)
    # A long sum of halves would stall if it rounded at every step.
    result = write(b.compute(x, FLOAT) if combine == "add" and x.dtype.kind == "f" else x, updates, combine)
    if reduce == "mean":
        counts = write(b.full(with_own, x.shape, INT), b.full(1, indices.shape, INT), "add")
        divide = "div" if x.dtype.kind == "f" else "floor_divide"
        result = b.compute(call(divide, result, call("max", counts, 1)), result.dtype)
    return b.reshape(b.compute(result))


translates("scatter_add")(partial(_scatter, reduce="sum"))


@translates("index_reduce")
def _index_reduce(b: Builder, x: Node, dim: int, indices: Node, source: Node, *how: Any) -> Node:
    source = _with_axis(b, source)
    indices = b.broadcast(b.along(indices, dim, len(source.shape)), source.shape)
    return _scatter(b, x, dim, indices, source, *how)


translates("index_copy")(_index_reduce)


@translates("index_add")
def _index_add(b: Builder, x: Node, dim: int, indices: Node, source: Node, alpha: float) -> Node:
    scaled = source if alpha == 1 else b.compute(call("mul", source, alpha))
    return _index_reduce(b, x, dim, indices, scaled, "sum")


@translates("put")
def _put(b: Builder, x: Node, indices: Node, source: Node, accumulates: bool) -> Node:
    x, indices, source = (b.along(operand, 0, 1) for operand in (x, indices, source))
    return b.reshape(scatter(b, x, 0, Indices(indices, wraps=True), source, "add" if accumulates else None))


@translates("masked_scatter")
def _masked_scatter(b: Builder, x: Node, mask: Node, source: Node) -> Node:
    if not source.size:
        return b.compute(call("where", checked(b, mask, "the mask has hits, but the source is empty."), 0, x))
    hits = scan(b, "add", b.compute(b.along(b.broadcast(mask, b.shape), 0, 1), INT), 0)
    message = f"the mask has more hits than the {source.size} elements of the source."
    rows = Indices(b.compute(call("max", call("sub", hits, 1), 0), INT), False, message)
    return b.compute(call("where", mask, b.reshape(gather(b, b.along(source, 0, 1), 0, rows)), x))


@translates("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    b: Builder, table: Node, indices: Node, offsets: Node, _scales: bool, mode: int, _sparse: bool,
    weights: Node | None, _has_last_offset: bool, padding: int,
) -> Node:  # fmt: skip
    if b.result:
        raise UnsupportedError("the results that only its gradient needs")
    count, (bags, width) = indices.size, b.shape
    starts = scatter(
        b, b.full(0, (count + 1,), INT), 0, Indices(offsets), b.full(1, offsets.shape, INT), "add"
    )
    bag = call("sub", b.narrow(scan(b, "add", starts, 0), 0, 0, count), 1)
    # One more bag takes the padding, and whatever lies past the last offset.
    kept = call("where", call("eq", indices, padding, dtype=LONG), bags, bag)
    owners = Indices(b.along(b.compute(kept, INT), 0, 2), False, "the offsets must start at 0.")

    rows = gather(b, table, 0, Indices(b.along(indices, 0, 2)))
    rows = rows if weights is None else b.compute(call("mul", rows, b.along(weights, 0, 2)), FLOAT)
    combine = _COMBINES[_BAG_MODES[mode]]
    totals = scatter(b, b.full(neutral(combine, FLOAT), (bags + 1, width), FLOAT), 0, owners, rows, combine)
    totals = b.narrow(totals, 0, 0, bags)
    if _BAG_MODES[mode] == "sum":
        return b.compute(totals)
    sizes = scatter(b, b.full(0, (bags + 1, 1), FLOAT), 0, owners, b.full(1, (count, 1), FLOAT), "add")
    sizes = b.narrow(sizes, 0, 0, bags)
    value = totals if combine == "max" else call("div", totals, sizes)
    return b.compute(call("where", sizes, value, 0, dtype=FLOAT))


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
