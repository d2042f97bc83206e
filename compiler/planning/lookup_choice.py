"""Chooses how to split a gather or a scatter. As in PopLibs, the price is memory first, and then cycles."""

from dataclasses import replace
from functools import lru_cache
from math import prod

import numpy as np

from ...tiles.costs.vertex import vertex_cycles
from ...tiles.numbers import Count, ceil_div
from ...tiles.program.vertices import Gather, Scatter
from ...tiles.target import Target
from .candidates import lowest
from .plans import LookupChoice
from .pricing import price_sum
from .problem import sum_chunk
from .splits import block_choices, incoming, parts_of, phase_cycles

_NEGLIGIBLE = 1 / 128  # of a tile: among plans that need less, the fastest wins
_LEAST_ROOM = 1 / 32  # of a tile, for one trip's picks, however large the table is
_TRAINED_COPIES = 4  # a table, its gradient and two moments lie on the same tiles


@lru_cache(maxsize=1024)
def best_lookup(
    target: Target, whole: Gather | Scatter, limit: int, is_trained: bool = False
) -> LookupChoice:
    """For a table that has to be fetched. Tiles that share out the picks each get a copy of their rows."""
    sizes, itemsize = (whole.outer, whole.rows, whole.picks, whole.inner), whole.dtype.itemsize
    # Copies of a scatter's table have to be combined in the end.
    is_divisible = isinstance(whole, Gather) or whole.combine is not None
    grains = (
        1,
        1,
        1 if is_divisible else whole.picks,
        min(whole.inner, max(1, target.exchange_word_bytes // itemsize)),
    )
    outer, rows, picks, inner = blocks = block_choices(target, sizes, grains, 0 if whole.outer > 1 else None)
    parts = parts_of(sizes, blocks)
    part = replace(whole, outer=outer, rows=rows, picks=picks, inner=inner)
    memory = _pick_bytes(part, parts[1])

    tiles = parts.prod(axis=0)
    looped, trips, cycles = _looped(target, part, parts[1], tiles, limit)
    held = _pick_bytes(looped, parts[1])
    run = np.where(inner == whole.inner, rows * inner, inner) * itemsize
    cycles = cycles + phase_cycles(target, [incoming(part.table_bytes, run)], tiles)
    if isinstance(whole, Scatter):
        chunk = ceil_div(outer * rows * inner, parts[2])
        joining, gathered = price_sum(target, parts[2], chunk, whole.dtype, tiles)
        cycles, memory, held = cycles + joining, np.maximum(memory, gathered), np.maximum(held, gathered)

    # A loop helps to meet the limit. But it is slow, so the memory that counts is that without it.
    least = np.min(part.table_bytes) + 2 * _LEAST_ROOM * target.tile_bytes
    excess = np.maximum(part.table_bytes + held - max(limit, least), 0)
    memory = memory + part.table_bytes * (_TRAINED_COPIES if is_trained else 1)
    best = lowest(excess, np.maximum(memory, _NEGLIGIBLE * target.tile_bytes), cycles)
    outer, rows, _, inner = blocks[:, best].tolist()
    vertex = replace(whole, outer=outer, rows=rows, picks=int(looped.picks[best]), inner=inner)
    return LookupChoice(vertex, tuple(parts[:, best].tolist()), int(trips[best]), int(cycles[best]))


def lookup_in_place(
    target: Target, part: Gather | Scatter, parts: tuple[int, ...], limit: int
) -> LookupChoice:
    """For a table that stays in the blocks that it has."""
    vertex, trips, cycles = _looped(target, part, parts[1], prod(parts), limit)
    return LookupChoice(replace(vertex, picks=int(vertex.picks)), parts, int(trips), int(cycles))


def price_joining(target: Target, part: Gather, row_parts: Count, tiles: Count) -> tuple[Count, Count]:
    """The cycles of summing what the parts of the rows have found: in one stage, and in two."""

    def stage(depth: Count, sharers: Count, teams: Count = 1) -> Count:
        chunk = sum_chunk(size, sharers, part.dtype)
        return price_sum(
            target, depth, chunk, part.dtype, tiles // row_parts * teams * ceil_div(size, chunk)
        )[0]

    size, root = part.outer * part.picks * part.inner, np.ceil(np.sqrt(row_parts)).astype(np.int64)
    return stage(row_parts, row_parts), stage(root, root, root) + stage(root, row_parts)


def _pick_bytes(part: Gather | Scatter, row_parts: Count) -> Count:
    """A gather whose rows are split also receives as many partial results as it makes."""
    index_bytes, row_bytes = part.pick_bytes
    return index_bytes + row_bytes * (1 + isinstance(part, Gather) * (row_parts > 1))


def _looped(
    target: Target, part: Gather | Scatter, row_parts: Count, tiles: Count, limit: int
) -> tuple[Gather | Scatter, Count, Count]:
    """The vertex for as many picks at a time as the limit allows, the trips, and the cycles of them all."""
    room = np.maximum(limit - part.table_bytes, int(_LEAST_ROOM * target.tile_bytes))
    trips = ceil_div(part.picks, np.maximum(1, room // _pick_bytes(replace(part, picks=1), row_parts)))
    part = replace(part, picks=ceil_div(part.picks, trips))
    index_bytes, row_bytes = part.pick_bytes
    received = [incoming(index_bytes, index_bytes)]
    summing: Count = 0
    if isinstance(part, Scatter):
        received.append(incoming(row_bytes, part.inner * part.dtype.itemsize))
    else:
        at_once, in_stages = price_joining(target, part, row_parts, tiles)
        summing = np.where(trips > 1, at_once, np.minimum(at_once, in_stages))
    each_trip = phase_cycles(target, received, tiles) + vertex_cycles(target, part) + summing
    return part, trips, trips * each_trip
