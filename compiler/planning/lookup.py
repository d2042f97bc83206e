"""Plans gathers and scatters. The table stays spread out, and each tile with a part receives the indices."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from ...tiles.costs.vertex import vertex_cycles
from ...tiles.numbers import Ints, Shape, ceil_div
from ...tiles.program.layout import Layout
from ...tiles.program.vertices import Gather, Scatter
from ...tiles.target import Target
from ..ir import ops
from ..ir.graph import Node
from ..ir.value import Value
from .candidates import lowest
from .moves import price_kernel, price_moves
from .placement import Placer, SerialLoop, alias, is_stored_as
from .plans import Kernel, LookupChoice, LookupPlan, Move, Placement
from .pricing import price_sum
from .problem import sum_chunk
from .reduction import add_partials
from .splits import block_choices, channel_grain, incoming, phase_cycles

_OUTER, _ROWS, _PICKS, _INNER = range(4)
_LEAST_ROOM = 1 / 32  # of a tile, for one trip's picks, however large the table is


def plan_gather(placer: Placer, node: Node, op: ops.Gather) -> LookupPlan:
    table, indices = map(Value.of, node.inputs)
    whole = Gather(*_problem(table, indices, op))
    choice = _best_lookup(placer.target, whole, placer.settings.temp_limit(op.hints))
    grid, loop = placer.grid(choice.parts)[0], _loop(choice)
    rows = placer.fetch("table", table, _table_layout(table, choice, grid))
    moves = rows, _fetch_indices(placer, indices, choice, grid)

    found = _picked_layout(node.shape, choice, grid)
    sums = found.cut(sum_chunk(found.chunk, found.shards, node.dtype))
    stored = sums.unrolled(loop.axis) if loop else sums
    result = placer.tensor("activation", stored, node.dtype, trips=choice.trips)
    partials, add = add_partials(placer, found, sums, result)
    lookup = Kernel(choice.vertex, found, moves, partials)
    results, cycles = (Placement(result, node.index),), _price(placer.target, choice, moves, add)
    return LookupPlan(placer.site, results, cycles, whole, choice, moves, lookup, add)


def plan_scatter(placer: Placer, node: Node, op: ops.Scatter) -> LookupPlan:
    table, indices, updates = map(Value.of, node.inputs)
    whole = Scatter(*_problem(table, indices, op), combine=op.combine, all_picks=indices.shape[1])
    choice = _best_lookup(placer.target, whole, placer.settings.temp_limit(op.hints))
    grid = placer.grid(choice.parts)[0]
    layout = _table_layout(table, choice, grid)
    placer.suit(table, layout)
    if op.overwrites is not None and (found := placer.find(table)) and is_stored_as(found, layout):
        result = alias(found.tensor, layout, node.dtype)
    else:
        result = placer.tensor("activation", layout, node.dtype)
    copy = Move(placer.read(table), result)

    wanted = _picked_layout(updates.shape, choice, grid)
    picks = _fetch_indices(placer, indices, choice, grid)
    moves = copy, picks, placer.fetch("updates", updates, wanted, _loop(choice))
    lookup = Kernel(choice.vertex, wanted, moves[1:], result)
    results, cycles = (Placement(result, node.index),), _price(placer.target, choice, moves, None)
    return LookupPlan(placer.site, results, cycles, whole, choice, moves, lookup, None)


def _price(target: Target, choice: LookupChoice, moves: tuple[Move, ...], add: Kernel | None) -> int:
    once = price_moves(target, (move for move in moves if move.serial_axis is None))
    each_trip = price_moves(target, (move for move in moves if move.serial_axis is not None))
    each_trip += int(vertex_cycles(target, choice.vertex)) + (price_kernel(target, add) if add else 0)
    return once + choice.trips * each_trip


@lru_cache(maxsize=1024)
def _best_lookup(target: Target, whole: Gather | Scatter, limit: int) -> LookupChoice:
    """The table is priced as if it had to be fetched, which also spreads one that can stay in place."""
    sizes, is_gather = (whole.outer, whole.rows, whole.picks, whole.inner), isinstance(whole, Gather)
    # Tiles that shared a scatter's picks would each have their own copy of the table.
    grains = (1, 1, 1 if is_gather else whole.picks, channel_grain(whole.inner, whole.dtype))
    outer, rows, picks, inner = blocks = block_choices(sizes, grains, target.tiles, filler=2)
    parts = ceil_div(np.array(sizes)[:, None], blocks)

    one = replace(whole, outer=outer, rows=rows, picks=1, inner=inner)
    room = np.maximum(limit - one.table_bytes, int(_LEAST_ROOM * target.tile_bytes))
    index_bytes, row_bytes = one.pick_bytes
    most = np.maximum(1, room // (index_bytes + row_bytes * (1 + is_gather)))
    part = replace(one, picks=ceil_div(picks, ceil_div(picks, most)))
    trips = ceil_div(whole.picks, parts[2] * part.picks)

    run = np.where(inner == whole.inner, rows * inner, inner) * whole.dtype.itemsize
    index_bytes, row_bytes = part.pick_bytes
    received = [incoming(index_bytes, index_bytes), incoming(row_bytes * (not is_gather), run)]
    each_trip = phase_cycles(target, received) + vertex_cycles(target, part)
    if is_gather:
        chunk = sum_chunk(outer * part.picks * inner, parts[1], whole.dtype)
        each_trip = each_trip + price_sum(target, parts[1], chunk, whole.dtype)[0]
    cycles = phase_cycles(target, [incoming(part.table_bytes, run)]) + trips * each_trip

    best = lowest(np.maximum(part.table_bytes, limit // 4), cycles)
    outer, rows, _, inner = blocks[:, best].tolist()
    vertex = replace(whole, outer=outer, rows=rows, picks=int(part.picks[best]), inner=inner)
    return LookupChoice(vertex, tuple(parts[:, best].tolist()), int(trips[best]))


def _problem(table: Value, indices: Value, op: ops.Lookup) -> Any:
    outer, rows, inner = table.shape
    return outer, rows, indices.shape[1], inner, table.dtype, indices.dtype, rows, op.wraps, op.message


def _loop(choice: LookupChoice) -> SerialLoop | None:
    return SerialLoop(1, choice.trips) if choice.trips > 1 else None


def _table_layout(table: Value, choice: LookupChoice, grid: Ints) -> Layout:
    block = (choice.vertex.outer, choice.vertex.rows, choice.vertex.inner)
    return Layout.of(table.shape, block, np.moveaxis(grid, _PICKS, 0))


def _picked_layout(shape: Shape, choice: LookupChoice, grid: Ints) -> Layout:
    """It has a copy for each part of the table's rows, which is how a vertex knows its own."""
    block = (choice.vertex.outer, choice.vertex.picks, choice.vertex.inner)
    return Layout.of(shape, block, np.moveaxis(grid, _ROWS, 0))


def _fetch_indices(placer: Placer, indices: Value, choice: LookupChoice, grid: Ints) -> Move:
    block, parts = (choice.vertex.outer, choice.vertex.picks), (choice.parts[_OUTER], choice.parts[_PICKS])
    # Where indices are stored, the padding may hold anything, and would trap.
    index = indices.index.pad(0, 0, -indices.shape[0] % block[0]).pad(1, 0, -indices.shape[1] % block[1])
    layout = Layout.of(index.shape, block, grid.transpose(_ROWS, _INNER, _OUTER, _PICKS).reshape(-1, *parts))
    return placer.fetch("indices", indices.viewed(index), layout, _loop(choice))
