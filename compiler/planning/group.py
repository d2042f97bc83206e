"""Shares the tiles among convolutions that run side by side, by the method of Graphcore's PopLibs.

The largest takes as few tiles as it can without slowing down by more than the back-off. The
others then try to hide inside its steps, and the second largest gets whatever is left.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ...tiles.numbers import Count, round_up
from ...tiles.target import Target
from ..ops import Conv
from ..settings import Settings
from ..value import Value
from .candidates import SERIAL_AXES, TRIPS, Candidates, lowest, parallel_candidates
from .contraction import plan_contraction
from .operands import Operands
from .problem import Plan, Problem


@dataclass(frozen=True)
class Request:
    problem: Problem
    limit: int  # on temporary bytes


@dataclass(frozen=True)
class GroupPlan:
    plans: tuple[Plan, ...]  # all with the same number of trips
    first_tiles: tuple[int, ...]
    back_off: float

    @property
    def cycles(self) -> int:
        """Each shared step lasts as long as its slowest member."""
        return sum(map(max, zip(*(plan.cost.phases for plan in self.plans), strict=True)))


@lru_cache(maxsize=256)
def plan_group(
    target: Target, requests: tuple[Request, ...], reserved: int, back_offs: tuple[float, ...]
) -> GroupPlan:
    """The fastest of the plans that the back-offs give. There must be a tile for each member."""
    count = len(requests)
    reserved = max(1, min(reserved, target.tiles // count))
    largest = max(requests, key=lambda request: request.problem.macs)
    alone = plan_contraction(target, largest.problem, target.tiles - (count - 1) * reserved, largest.limit)
    parallel = {
        r: list(parallel_candidates(target, r.problem, target.tiles, sparing=True)) for r in set(requests)
    }

    def excess(group: GroupPlan) -> int:
        pairs = zip(group.plans, requests, strict=True)
        return sum(max(0, plan.cost.temp_bytes - request.limit) for plan, request in pairs)

    def rank(group: GroupPlan) -> tuple[int, int]:
        return excess(group), group.cycles

    # The members share one loop. A longer one than the largest needs may let another keep a fast plan.
    is_tight = any(
        plan_contraction(target, r.problem, reserved, target.tile_bytes).cost.temp_bytes > r.limit
        for r in requests
    )
    found: list[GroupPlan] = []
    for trips in (alone.trips, *(trips for trips in TRIPS if trips > alone.trips)):
        choices = {request: _with_trips(families, trips) for request, families in parallel.items()}
        found.append(min((_share_tiles(target, requests, choices, reserved, b) for b in back_offs), key=rank))
        is_past_best = len(found) > 1 and rank(found[-1]) >= rank(found[-2])
        if is_past_best or not (is_tight or excess(found[-1])):
            break
    return min(found, key=rank)


def group_requests(
    members: Sequence[tuple[Operands, Conv]], settings: Settings, can_place: Callable[[Value], bool]
) -> tuple[Request, ...]:
    """A member can keep its own weights on its tiles, but not what others may read too."""
    readers = Counter(value.root for operands, _ in members for value in (operands.weights, operands.image))
    weights = {operands.weights.root for operands, _ in members}

    def is_own(value: Value) -> bool:
        return value.root in weights and readers[value.root] == 1 and can_place(value)

    return tuple(
        Request(operands.problem(op, settings, is_own), settings.temp_limit(op.hints))
        for operands, op in members
    )


def _with_trips(families: list[Candidates], trips: int) -> list[Candidates]:
    if trips == 1:
        return families
    # A member that is too small to cut still needs some loop, and idles through its later trips.
    return [
        family.looped(chosen, axis, trips, exactly=True)
        for family in families
        for axis in SERIAL_AXES
        if (chosen := family.can_shrink(axis) | (axis == SERIAL_AXES[0])).any()
    ]


def _share_tiles(
    target: Target,
    requests: Sequence[Request],
    choices: dict[Request, list[Candidates]],
    reserved: int,
    back_off: float,
) -> GroupPlan:
    largest, *others = sorted(range(len(requests)), key=lambda index: -requests[index].problem.macs)
    allowed = target.tiles - len(others) * reserved
    fastest = _choose(choices[requests[largest]], requests[largest].limit, allowed, lambda family: ())
    budget = fastest.cost.cycles * (1 + len(others) * back_off)
    reference = np.zeros((len(fastest.cost.phases), 1))
    placed: dict[int, tuple[Plan, int]] = {}

    def aims(family: Candidates) -> tuple[Count, ...]:
        if not placed:
            return family.cost.cycles > budget, family.tiles
        overrun = np.maximum(np.array(family.cost.phases) - reference, 0).sum(axis=0)
        return overrun, family.cost.temp_bytes if len(placed) == len(others) else family.tiles

    start = 0
    for index in (largest, *reversed(others)):
        allowed = target.tiles - start - (len(others) - len(placed)) * reserved
        plan = _choose(choices[requests[index]], requests[index].limit, allowed, aims)
        placed[index] = plan, start
        reference = np.maximum(reference, np.array(plan.cost.phases)[:, None])
        start += min(allowed, round_up(plan.tiles, target.tiles_per_bus))
    plans, first_tiles = zip(*(placed[index] for index in sorted(placed)), strict=True)
    return GroupPlan(plans, first_tiles, back_off)


def _choose(
    families: list[Candidates], limit: int, tiles: int, aims: Callable[[Candidates], tuple[Count, ...]]
) -> Plan:
    """Within the tiles, and as near to the limit as can be, the best by `aims` and then by speed."""
    ranked = []
    for family in families:
        keys = (
            family.tiles > tiles,
            np.maximum(family.cost.temp_bytes, limit),
            *aims(family),
            family.cost.cycles,
        )
        index = lowest(*keys)
        ranked.append(([float(key[index]) for key in keys], family.plan(index)))
    return min(ranked, key=lambda entry: entry[0])[1]
