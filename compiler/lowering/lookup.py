"""Gathers and scatters. The table stays spread out, and every tile that has a part hears the indices."""

from math import prod
from typing import Any

import numpy as np

from ...tiles import vertices
from ...tiles.layout import Layout
from ...tiles.numbers import Ints
from ...tiles.program import Port, Step
from ..graph import Node
from ..ops import Gather, Lookup, Scatter
from ..planning.lookup import LookupPlan, plan_lookup
from ..planning.problem import sum_chunk
from ..settings import Settings
from ..value import Value
from .partials import add_partials
from .steps import Lowered, compute, repeated
from .storage import Fetched, Home, Loop, Site, Storage

_OUTER, _ROWS, _PICKS, _INNER = range(4)


def lower_gather(storage: Storage, settings: Settings, site: Site, node: Node, op: Gather) -> Lowered:
    table, indices = map(Value.of, node.inputs)
    whole = vertices.Gather(*_problem(table, indices, op))
    plan = plan_lookup(storage.target, whole, settings.temp_limit(op.hints))
    grid, loop = _grid(storage, plan), _loop(plan)
    rows = storage.fetch(site, "table", table, _table_layout(table, plan, grid))
    picks = _fetch_indices(storage, site, indices, plan, grid)

    found = _picked_layout(node.shape, plan, grid)
    sums = found.cut(sum_chunk(found.chunk, found.ways, node.dtype))
    stored = sums.unrolled(loop.axis) if loop else sums
    result = storage.region(site, "activation", stored, node.dtype, min_slots=plan.trips)
    output = port = Port(result.buffer, slots_per_trip=int(bool(loop)))
    adding: tuple[Step, ...] = ()
    if found.ways > 1:
        partials = storage.region(site, "temporary", found, node.dtype, "partials")
        port, adding = Port(partials.buffer), add_partials(storage, site, partials, sums, output)
    work = [compute(plan.vertex, found, [rows.port, picks.port], port), *adding]
    steps = repeated(plan.trips, [*rows.transfers, *picks.transfers], work)
    return Lowered(steps, Home(result, node.index), plan=_describe(plan))


def lower_scatter(storage: Storage, settings: Settings, site: Site, node: Node, op: Scatter) -> Lowered:
    table, indices, updates = map(Value.of, node.inputs)
    whole = vertices.Scatter(*_problem(table, indices, op), combine=op.combine, all_picks=indices.shape[1])
    plan = plan_lookup(storage.target, whole, settings.temp_limit(op.hints))
    grid = _grid(storage, plan)
    layout = _table_layout(table, plan, grid)
    storage.suit(site, table, layout)
    if op.overwrites is not None and storage.rests_in(table, layout):
        result, copies = storage.homes[table.root].region, []
    else:
        result = storage.region(site, "activation", layout, node.dtype)
        copies = [storage.transfer(site, table, result)]

    wanted = _picked_layout(updates.shape, plan, grid)
    picks = _fetch_indices(storage, site, indices, plan, grid)
    rows = storage.fetch(site, "updates", updates, wanted, _loop(plan))
    work = [compute(plan.vertex, wanted, [picks.port, rows.port], Port(result.buffer))]
    steps = repeated(plan.trips, [*copies, *picks.transfers, *rows.transfers], work)
    return Lowered(steps, Home(result, node.index), plan=_describe(plan))


def _problem(table: Value, indices: Value, op: Lookup) -> Any:
    outer, rows, inner = table.shape
    return outer, rows, indices.shape[1], inner, table.dtype, indices.dtype, rows, op.wraps, op.complaint


def _grid(storage: Storage, plan: LookupPlan) -> Ints:
    return storage.tiles[: prod(plan.parts)].reshape(plan.parts)


def _loop(plan: LookupPlan) -> Loop | None:
    return Loop(1, plan.trips) if plan.trips > 1 else None


def _table_layout(table: Value, plan: LookupPlan, grid: Ints) -> Layout:
    block = (plan.vertex.outer, plan.vertex.rows, plan.vertex.inner)
    return Layout.of(table.shape, block, np.moveaxis(grid, _PICKS, 0))


def _picked_layout(shape: tuple[int, ...], plan: LookupPlan, grid: Ints) -> Layout:
    """It has a way for each part of the table's rows, which is how a vertex knows its own."""
    block = (plan.vertex.outer, plan.vertex.picks, plan.vertex.inner)
    return Layout.of(shape, block, np.moveaxis(grid, _ROWS, 0))


def _fetch_indices(storage: Storage, site: Site, indices: Value, plan: LookupPlan, grid: Ints) -> Fetched:
    block, parts = (plan.vertex.outer, plan.vertex.picks), (plan.parts[_OUTER], plan.parts[_PICKS])
    # Where indices rest, the padding may hold anything, and would trap.
    index = indices.index.pad(0, 0, -indices.shape[0] % block[0]).pad(1, 0, -indices.shape[1] % block[1])
    layout = Layout.of(index.shape, block, grid.transpose(_ROWS, _INNER, _OUTER, _PICKS).reshape(-1, *parts))
    return storage.fetch(site, "indices", indices.viewed(index), layout, _loop(plan))


def _describe(plan: LookupPlan) -> dict[str, Any]:
    split = dict(zip(("outer", "rows", "picks", "inner"), plan.parts, strict=True))
    return {"split": split, "serial": {"axis": "picks" if plan.trips > 1 else None, "trips": plan.trips}}
