"""Chooses the blocks of gathers and scatters, and a loop over their indices if those are too many."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ...tiles.costs.vertex import vertex_cycles
from ...tiles.numbers import Shape, ceil_div
from ...tiles.target import Target
from ...tiles.vertices import Gather, Scatter
from .candidates import lowest
from .pricing import price_sum
from .problem import sum_chunk
from .reduction import channel_grain
from .splits import block_choices, phase_cycles, receipt

_LEAST_ROOM = 1 / 32  # of a tile, for one trip's picks, however large the table is


@dataclass(frozen=True)
class LookupPlan:
    vertex: Gather | Scatter
    parts: Shape  # of the outer axis, the rows, the picks and the inner axis
    trips: int


@lru_cache(maxsize=1024)
def plan_lookup(target: Target, whole: Gather | Scatter, limit: int) -> LookupPlan:
    """The table is priced as if it had to be fetched, which also spreads one that can rest in place."""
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
    received = [receipt(index_bytes, index_bytes), receipt(row_bytes * (not is_gather), run)]
    each_trip = phase_cycles(target, received) + vertex_cycles(target, part)
    if is_gather:
        chunk = sum_chunk(outer * part.picks * inner, parts[1], whole.dtype)
        each_trip = each_trip + price_sum(target, parts[1], chunk, whole.dtype)[0]
    cycles = phase_cycles(target, [receipt(part.table_bytes, run)]) + trips * each_trip

    best = lowest(np.maximum(part.table_bytes, limit // 4), cycles)
    outer, rows, _, inner = blocks[:, best].tolist()
    vertex = replace(whole, outer=outer, rows=rows, picks=int(part.picks[best]), inner=inner)
    return LookupPlan(vertex, tuple(parts[:, best].tolist()), int(trips[best]))
