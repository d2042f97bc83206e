"""Gathers and scatters along any axis, and run-time checks, as words for translations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from ...tiles.numbers import BOOL, INT, LONG, DType, Shape, inverse_order, row_major, with_item
from ...tiles.program import vertices
from ...tiles.program.vertices import Combine
from ..ir.expression import Term, call
from ..ir.graph import Node
from ..ir.ops import Gather, Scatter, State
from ..planning import best_lookup, exchange_price, shard_size
from .builder import Builder


@dataclass(frozen=True)
class Indices:
    values: Node
    wraps: bool = False  # whether a negative one counts from the end
    message: str = ""  # in place of the usual message

    def message_for(self, rows: int) -> str:
        return self.message or f"the index {{index}} is out of range for an axis of size {rows}."


def gather(b: Builder, x: Node, axis: int, indices: Indices) -> Node:
    """The indices have the rank of `x`. Along the other axes, either of the two may be broadcast."""
    given, picks = indices.values, _compact(b, indices.values, axis)
    outer, along, inner = _roles(x, axis, picks)
    op = Gather(wraps=indices.wraps, message=indices.message_for(x.shape[axis]), hints=b.hints)
    table, rows = _merged(b, x, outer, along, inner), _merged(b, picks, outer + inner, along)
    found = b.node(op, [table, rows], (*rows.shape, table.shape[2]), x.dtype)
    found = _unmerged(b, found, _result_shape(x, axis, picks), outer + along + inner)
    return b.broadcast(found, _result_shape(x, axis, given))


def scatter(
    b: Builder, x: Node, axis: int, indices: Indices, updates: Node, combine: Combine | None = None
) -> Node:
    """Indices and updates are broadcast to `x` along the other axes. Of equal indices, the last wins."""
    if not indices.values.size:
        return x
    picks = _compact(b, indices.values, axis)
    outer, along, inner = _roles(x, axis, picks)
    updates = b.broadcast(b.compute(updates, x.dtype), _result_shape(x, axis, picks))
    message = indices.message_for(x.shape[axis])
    op = Scatter(wraps=indices.wraps, message=message, combine=combine, hints=b.hints)
    table, rows = _merged(b, x, outer, along, inner), _merged(b, picks, outer + inner, along)
    updates = _merged(b, updates, outer, along, inner)
    if combine is None and _is_faster_by_gather(b, table, rows):
        changed = _overwritten_by_gather(b, op, table, rows, updates)
    else:
        changed = b.node(op, [table, rows, updates], table.shape, x.dtype)
    return _unmerged(b, changed, x.shape, outer + along + inner)


def _overwritten_by_gather(b: Builder, op: Scatter, table: Node, rows: Node, updates: Node) -> Node:
    """Tiles cannot share out writes, whose order matters. But the last pick of each row is a maximum."""
    column, picks = (*table.shape[:2], 1), (*rows.shape, 1)
    numbers = b.broadcast(b.positions(picks, 1), picks)
    last = b.node(replace(op, combine="max"), [b.full(-1, column, INT), rows, numbers], column, INT)
    found = gather(b, updates, 1, Indices(b.compute(call("max", last, 0), INT)))
    return b.compute(
        call("where", b.compute(call("ge", last, 0, dtype=INT), BOOL), found, table), table.dtype
    )


def _is_faster_by_gather(b: Builder, table: Node, indices: Node) -> bool:
    (outer, rows, inner), picks = table.shape, indices.shape[1]
    direct = scatter_cycles(b, table.shape, picks, table.dtype)
    if direct < 4 * scatter_cycles(b, (1, 1, 1), 1, INT):  # for its four ops
        return False
    reading = vertices.Gather(outer, picks, rows, inner, table.dtype, INT, picks, False, "")
    choosing = moving_cycles(b, table)
    return (
        scatter_cycles(b, (outer, rows, 1), picks, INT, "max") + _cycles(b, reading) + 3 * choosing < direct
    )


def scatter_cycles(b: Builder, table: Shape, picks: int, dtype: DType, combine: Combine | None = None) -> int:
    outer, rows, inner = table
    return _cycles(
        b,
        vertices.Scatter(
            outer, rows, picks, inner, dtype, INT, rows, False, "", combine=combine, all_picks=picks
        ),
    )


def _cycles(b: Builder, whole: vertices.Gather | vertices.Scatter) -> int:
    return best_lookup(b.settings.target, whole, b.settings.temp_limit(b.hints)).cycles


def moving_cycles(b: Builder, x: Node) -> int:
    """Of one exchange that moves all of a tensor."""
    target = b.settings.target
    return exchange_price(target, shard_size(x.size, target.tiles, x.dtype) * x.dtype.itemsize)


def is_state(x: Node) -> bool:
    """Whether it is all of a state, as it was or after some scatters."""
    while isinstance(x.root.op, Scatter) and x.size == x.root.size:
        x = x.root.inputs[0]
    return isinstance(x.root.op, State) and x.size == x.root.size


def flat_indices(b: Builder, indices: Sequence[Node], sizes: Shape, wraps: bool) -> Indices:
    """One index for several axes that are joined. It is out of range if any of its parts is."""
    if len(indices) == 1:
        return Indices(indices[0], wraps)
    flat: Term = 0
    for index, size, stride in zip(indices, sizes, row_major(sizes), strict=True):
        own: Term = b.compute(index, LONG)
        if wraps:
            own = call("where", call("lt", own, 0, dtype=LONG), call("add", own, size), own)
        is_inside = call("eq", call("clamp", own, 0, size - 1), own, dtype=LONG)
        flat = b.compute(
            call("add", flat, call("where", is_inside, call("mul", own, stride), prod(sizes))), LONG
        )
    assert isinstance(flat, Node)
    return Indices(flat, False, f"an index is out of range for the axes of sizes {list(sizes)}.")


def checked(b: Builder, is_wrong: Node, message: str) -> Node:
    """A zero without axes, whose making stops the chip if any of some flags is set."""
    flag = b.reshape(b.reduce("max", is_wrong, tuple(range(len(is_wrong.shape)))), (1,))
    return b.reshape(gather(b, b.full(0, (1,), INT), 0, Indices(flag, False, message)), ())


def _compact(b: Builder, indices: Node, axis: int) -> Node:
    """Without repeats, so that one index serves a whole row."""
    for repeating in indices.through_views()[1].repeating_axes():
        indices = indices if repeating == axis else b.narrow(indices, repeating, 0, 1)
    return indices if indices.dtype in (INT, LONG) else b.compute(indices, INT)


def _roles(x: Node, axis: int, indices: Node) -> tuple[list[int], list[int], list[int]]:
    """The axes along which both differ, along which the indices alone do, and the rest."""
    varying = [other for other, size in enumerate(indices.shape) if size > 1 or other == axis]
    outer = [other for other in varying if other != axis and x.shape[other] > 1]
    inner = [other for other in range(len(x.shape)) if other not in varying]
    return outer, [other for other in varying if other not in outer], inner


def _result_shape(x: Node, axis: int, indices: Node) -> Shape:
    return np.broadcast_shapes(with_item(x.shape, axis, 1), indices.shape)


def _merged(b: Builder, x: Node, *groups: list[int]) -> Node:
    ordered = b.permute(x, [axis for group in groups for axis in group])
    return b.reshape(ordered, [prod(x.shape[axis] for axis in group) for group in groups])


def _unmerged(b: Builder, x: Node, shape: Shape, order: list[int]) -> Node:
    return b.permute(b.reshape(x, [shape[axis] for axis in order]), inverse_order(order))
