"""Finds the fastest plan for one contraction within a memory limit, or else the one with least memory."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from ...tiles.numbers import Count
from ...tiles.target import Target
from .candidates import SERIAL_AXES, TRIPS, Candidates, lowest, parallel_candidates
from .problem import Cost, Plan, Problem


@lru_cache(maxsize=4096)
def plan_contraction(target: Target, problem: Problem, tiles: int, limit: int) -> Plan:
    parallel = list(parallel_candidates(target, problem, tiles))
    best = _best(parallel, limit)
    for candidates in parallel:
        # A loop helps only a split that is too large, and that would be faster than the best without it.
        too_large = (candidates.cost.temp_bytes > limit) & (2 * candidates.tiles > candidates.tiles.max())
        for axis in SERIAL_AXES:
            hopeful = np.flatnonzero(too_large & candidates.can_shrink(axis))
            floor = candidates.cost.cycles[hopeful]
            for trips in TRIPS:
                hopeful = hopeful[floor < best.cost.cycles] if best.cost.temp_bytes <= limit else hopeful
                if not hopeful.size:
                    break
                looped = candidates.looped(hopeful, axis, trips)
                best = _best([looped], limit, best)
                still = (looped.cost.temp_bytes > limit) & looped.can_shrink(axis)
                hopeful, floor = hopeful[still], looped.cost.cycles[still]
    return best


@lru_cache(maxsize=1024)
def plan_serialized(target: Target, problem: Problem, tiles: int, limit: int, axis: int, trips: int) -> Plan:
    """With the loop that the user asked for, or with a multiple of its trips if the limit needs that."""
    parallel, found = list(parallel_candidates(target, problem, tiles)), list[Plan]()
    for multiple in (1, *TRIPS):
        looped = [
            candidates.looped(slice(None), axis, trips * multiple, exactly=True) for candidates in parallel
        ]
        found = [_best(looped, limit, *found)]
        if found[0].cost.temp_bytes <= limit:
            break
    return found[0]


def _rank(cost: Cost, limit: int) -> tuple[Count, ...]:
    return np.maximum(cost.temp_bytes, limit), cost.cycles, cost.temp_bytes


def _best(families: Iterable[Candidates], limit: int, *rivals: Plan) -> Plan:
    plans = [*rivals, *(family.plan(lowest(*_rank(family.cost, limit))) for family in families)]
    return min(plans, key=lambda plan: _rank(plan.cost, limit))
