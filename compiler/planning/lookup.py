"""Plans gathers and scatters. The table stays spread out, and each tile with a part receives the indices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from operator import mul
from typing import Any

import numpy as np

from ...tiles.costs.vertex import vertex_cycles
from ...tiles.numbers import Ints, Shape, ceil_div, with_item
from ...tiles.program.index_map import IndexMap
from ...tiles.program.layout import Layout
from ...tiles.program.vertices import Gather, Reduce, Scatter, neutral
from ...tiles.program.view import StridedView
from ...tiles.target import Target
from ..ir import ops
from ..ir.graph import Node
from ..ir.value import Value
from .lookup_choice import best_lookup, lookup_in_place, price_joining
from .moves import price_kernel, price_moves, rough_traffic
from .partials import add_partials, as_rows
from .placement import Placer, SerialLoop, alias, is_stored_as
from .plans import Kernel, LookupChoice, LookupPlan, Move, Placement, Tensor
from .problem import sum_chunk
from .reduction import reduce_in_stages
from .splits import phase_cycles

_OUTER, _ROWS, _PICKS, _INNER = range(4)


@dataclass(frozen=True)
class Arrangement:
    """A lookup's tensors as maps of the op's, with the axes in which the table lies on the tiles."""

    table: IndexMap
    picked: IndexMap  # the result of a gather, or the updates of a scatter
    indices: IndexMap  # ends with the picks, and has the axes before those unless it is the same for all
    axis: int  # of the rows, and of the picks
    block: Shape
    tiles: Ints  # for each share of a gather's picks, the grid of the table's blocks

    @property
    def table_layout(self) -> Layout:
        return Layout.of(self.table.shape, self.block, self.tiles)

    def picked_layout(self, picks: int) -> Layout:
        """It has a copy for each part of the table's rows, which is how a vertex knows its own."""
        block = with_item(self.block, self.axis, picks)
        return Layout.of(self.picked.shape, block, self.tiles.swapaxes(0, 1 + self.axis))


def plan_gather(placer: Placer, node: Node, op: ops.Gather) -> LookupPlan:
    table, indices = map(Value.of, node.inputs)
    whole = Gather(*_problem(table, indices, op))
    choice, arranged = _choose(placer, table, whole, op)
    rows = placer.fetch("table", table.through(arranged.table), arranged.table_layout)
    moves = rows, _fetch_indices(placer, indices, choice, arranged)

    found = arranged.picked_layout(choice.vertex.picks)
    index = arranged.picked.inverse(node.shape)
    assert index is not None
    assert isinstance(choice.vertex, Gather)
    at_once, in_stages = price_joining(placer.target, choice.vertex, found.shards, found.tiles.size)
    if choice.trips == 1 and in_stages < at_once:
        partials = placer.tensor("temporary", found, node.dtype, "partials")
        joins, joined = _joined_in_stages(placer, partials)
        lookup, placed = Kernel(choice.vertex, found, moves, partials), joined.viewed(index)
        cycles = _price(placer.target, choice, moves, None, joins)
        return LookupPlan(placer.site, (placed,), cycles, whole, choice, moves, lookup, None, joins)
    sums = found.cut(sum_chunk(found.chunk, found.shards, node.dtype))
    stored = sums.unrolled(arranged.axis) if choice.trips > 1 else sums
    result = placer.tensor("activation", stored, node.dtype, trips=choice.trips)
    partials, adds = add_partials(placer, found, sums, result)
    add = adds[0] if adds else None
    cycles, lookup = _price(placer.target, choice, moves, add), Kernel(choice.vertex, found, moves, partials)
    return LookupPlan(placer.site, (Placement(result, index),), cycles, whole, choice, moves, lookup, add)


def _joined_in_stages(placer: Placer, partials: Tensor) -> tuple[tuple[Kernel, ...], Placement]:
    """Few picks from many parts of the rows would leave all of the adding to a few tiles."""
    layout, rank, flat = partials.layout, len(partials.layout.shape), as_rows(partials)
    depth, blocks, size = flat.layout.shape
    join = Reduce("add", blocks, depth, size, partials.dtype, partials.dtype)
    joins = reduce_in_stages(placer, placer.as_value(flat).permute((1, 0, 2)), join)
    index = IndexMap.identity((*layout.grid, *layout.block))
    index = index.permute([axis for own in range(rank) for axis in (own, rank + own)])
    index = index.reshape(tuple(map(mul, layout.grid, layout.block)))
    for axis, length in enumerate(layout.shape):
        index = index.slice(axis, 0, length)
    return tuple(joins), Placement(joins[-1].result, index)


def plan_scatter(placer: Placer, node: Node, op: ops.Scatter) -> LookupPlan:
    table, indices, updates = map(Value.of, node.inputs)
    whole = Scatter(*_problem(table, indices, op), combine=op.combine, all_picks=indices.shape[1])
    choice, arranged = _choose(placer, table, whole, op)
    table, layout = table.through(arranged.table), arranged.table_layout
    placer.suit(table, layout)
    if op.overwrites is not None and (found := placer.find(table)) and is_stored_as(found, layout):
        changed = alias(found.tensor, layout, node.dtype)
    else:
        changed = placer.tensor(
            "activation" if choice.parts[_PICKS] == 1 else "temporary", layout, node.dtype
        )
    copy = Move(placer.read(table), changed)

    assert isinstance(choice.vertex, Scatter)
    vertex = replace(choice.vertex, all_picks=arranged.picked.shape[arranged.axis])
    wanted, loop = arranged.picked_layout(vertex.picks), _loop(choice, arranged.axis)
    # The padding of the updates ends up in that of the table.
    others = tuple(axis for axis in range(len(wanted.shape)) if axis != arranged.axis)
    fetched = placer.fetch("updates", updates.through(arranged.picked), wanted, loop, zeroed=others)
    moves = copy, _fetch_indices(placer, indices, choice, arranged), fetched
    lookup, joins = Kernel(vertex, wanted, moves[1:], changed), []
    if op.combine and choice.parts[_PICKS] > 1:
        outer, shares, rows, inner = layout.shape
        join = Reduce(op.combine, outer, shares, rows * inner, node.dtype, node.dtype)
        joins = reduce_in_stages(placer, placer.as_value(changed).reshape((outer, shares, join.inner)), join)
    index = node.index if joins else arranged.table.inverse(node.shape)
    assert index is not None
    result = Placement(joins[-1].result if joins else changed, index)
    cycles = _price(placer.target, choice, moves, None, joins)
    return LookupPlan(placer.site, (result,), cycles, whole, choice, moves, lookup, None, tuple(joins))


def _problem(table: Value, indices: Value, op: ops.Lookup) -> Any:
    outer, rows, inner = table.shape
    return outer, rows, indices.shape[1], inner, table.dtype, indices.dtype, rows, op.wraps, op.message


def _choose(
    placer: Placer, table: Value, whole: Gather | Scatter, op: ops.Lookup
) -> tuple[LookupChoice, Arrangement]:
    """The table stays in its blocks, unless a copy in others is cheaper, and within the memory limit."""
    target, limit = placer.target, placer.settings.temp_limit(op.hints)
    is_trained = isinstance(table.root.op, ops.State) and table.root.op.category == "weight"
    fetching, found = best_lookup(target, whole, limit, is_trained), placer.find(table)
    if found and (arranged := arranged_in_place(found.tensor.layout, found.index, whole.picks)):
        outer, rows, inner = _around(arranged.block, arranged.axis)
        part = replace(whole, outer=outer, rows=rows, inner=inner, shares_indices=whole.outer == 1)
        outer, rows, inner = _around(found.tensor.layout.grid, arranged.axis)
        staying = lookup_in_place(target, part, (outer, rows, 1, inner), limit)
        size = fetching.vertex.table_bytes // whole.dtype.itemsize
        moving = phase_cycles(
            target, [rough_traffic(found, size, fetching.vertex.inner)], prod(fetching.parts)
        )
        # A state that is changed elsewhere has to be moved back, and to its next reader.
        is_state = isinstance(whole, Scatter) and found.tensor.category == "state"
        has_no_room = found.tensor.category in ("weight", "state") and fetching.vertex.table_bytes > limit
        if has_no_room or staying.cycles <= max(fetching.cycles, moving) + 2 * is_state * moving:
            return staying, arranged
    return fetching, _arranged_anew(placer, whole, fetching)


def _around(sizes: Shape, axis: int) -> tuple[int, int, int]:
    return prod(sizes[:axis]), sizes[axis], prod(sizes[axis + 1 :])


def arranged_in_place(layout: Layout, table: IndexMap, picks: int) -> Arrangement | None:
    """Where a table is stored in whole blocks, in any order, and its rows are one axis of those."""
    outer, rows, inner = table.shape
    stored = table.inverse(layout.shape)
    if stored is None or layout.is_cut or layout.slot_count > 1 or rows == 1:
        return None
    *reshapes, view = stored.views
    axes = list(zip(view.shape, view.strides, strict=True))
    if (rows, inner) not in axes or any(own != StridedView.of(own.shape) for own in reshapes):
        return None
    at = axes.index((rows, inner))
    matches = [a for a in range(len(layout.shape)) if _around(layout.shape, a) == _around(view.shape, at)]
    # One index serves all that lies after the rows.
    if not matches or any(stride > inner for stride in view.strides[at + 1 :]):
        return None
    axis, shape = matches[0], with_item(view.shape, at, picks)
    strides = [stride // rows * picks if stride > inner else stride for stride in view.strides]
    picked = IndexMap.identity((outer, picks, inner)).restride(shape, strides)
    indices = IndexMap.identity((picks,))
    if outer > 1:
        strides = [stride // (rows * inner) * picks for stride in view.strides[:at]]
        indices = IndexMap.identity((outer, picks)).restride(shape[: at + 1], (*strides, 1))
        indices = indices.reshape((*layout.shape[:axis], picks))
    picked = picked.reshape(with_item(layout.shape, axis, picks))
    return Arrangement(stored, picked, indices, axis, layout.block, layout.tiles)


def _arranged_anew(placer: Placer, whole: Gather | Scatter, choice: LookupChoice) -> Arrangement:
    outer, inner, shares, vertex = whole.outer, whole.inner, choice.parts[_PICKS], choice.vertex
    table, picked = (IndexMap.identity((outer, size, inner)) for size in (whole.rows, whole.picks))
    indices, grid = IndexMap.identity((outer, whole.picks)), placer.grid(choice.parts)[0]
    if not (isinstance(whole, Scatter) and whole.combine and shares > 1):
        block = vertex.outer, vertex.rows, vertex.inner
        return Arrangement(table, picked, indices, 1, block, np.moveaxis(grid, _PICKS, 0))
    # Each share of the picks changes a table of its own. All but the first start out neutral.
    each, fill = ceil_div(whole.picks, shares), neutral(whole.combine, whole.dtype)
    spare = shares * each - whole.picks
    return Arrangement(
        table.reshape((outer, 1, whole.rows, inner)).pad(1, 0, shares - 1, fill),
        picked.pad(1, 0, spare, fill).reshape((outer, shares, each, inner)),
        indices.pad(1, 0, spare).reshape((outer, shares, each)),
        2,
        (vertex.outer, 1, vertex.rows, vertex.inner),
        grid.swapaxes(_ROWS, _PICKS)[None],
    )


def _price(
    target: Target,
    choice: LookupChoice,
    moves: tuple[Move, ...],
    add: Kernel | None,
    joins: Sequence[Kernel] = (),
) -> int:
    once = price_moves(target, (move for move in moves if move.serial_axis is None))
    once += sum(price_kernel(target, kernel) for kernel in joins)
    each_trip = price_moves(target, (move for move in moves if move.serial_axis is not None))
    each_trip += int(vertex_cycles(target, choice.vertex)) + (price_kernel(target, add) if add else 0)
    return once + choice.trips * each_trip


def _loop(choice: LookupChoice, axis: int) -> SerialLoop | None:
    return SerialLoop(axis, choice.trips) if choice.trips > 1 else None


def _fetch_indices(placer: Placer, indices: Value, choice: LookupChoice, arranged: Arrangement) -> Move:
    picked, index = arranged.picked_layout(choice.vertex.picks), arranged.indices
    own = range(arranged.axis + 1 - len(index.shape), arranged.axis + 1)
    block, grid = (tuple(sizes[axis] for axis in own) for sizes in (picked.block, picked.grid))
    tiles = picked.collapsed(tuple(axis for axis in range(len(picked.shape)) if axis not in own)).tiles
    # Where indices are stored, the padding may hold anything, and would trap.
    for axis, size in enumerate(block):
        index = index.pad(axis, 0, -index.shape[axis] % size)
    layout = Layout.of(index.shape, block, tiles.reshape(-1, *grid))
    return placer.fetch("indices", indices.through(index), layout, _loop(choice, len(block) - 1))
