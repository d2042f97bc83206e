"""Shares the tiles among convolutions that run side by side, by the method of Graphcore's PopLibs.

The largest takes as few tiles as it can without slowing down by more than the back-off. The
others then try to hide inside its steps, and the second largest gets whatever is left.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ...tiles.numbers import Count, round_up
from ...tiles.target import Target
from .candidates import SERIAL_AXES, TRIPS, Candidates, best_candidate, lowest, parallel_candidates
from .problem import Candidate, Problem
from .splits import exchange_price


@dataclass(frozen=True)
class Request:
    problem: Problem
    limit: int  # on temporary bytes


@dataclass(frozen=True)
class Shares:
    members: tuple[tuple[Candidate, int], ...]  # each with its first tile; all have the same number of trips
    back_off: float
    cycles: int

    def excess_bytes(self, requests: Sequence[Request]) -> int:
        pairs = zip(self.members, requests, strict=True)
        return sum(max(0, member.cost.temp_bytes - request.limit) for (member, _), request in pairs)


@lru_cache(maxsize=256)
def share_chip(
    target: Target, requests: tuple[Request, ...], reserved: int, back_offs: tuple[float, ...]
) -> Shares:
    """The fastest of the plans that the back-offs give. There must be a tile for each member."""
    count = len(requests)
    reserved = max(1, min(reserved, target.tiles // count))
    largest = max(requests, key=lambda request: request.problem.macs)
    alone = best_candidate(target, largest.problem, target.tiles - (count - 1) * reserved, largest.limit)
    parallel = {
        r: list(parallel_candidates(target, r.problem, target.tiles, sparing=True)) for r in set(requests)
    }

    def rank(group: Shares) -> tuple[int, int]:
        return group.excess_bytes(requests), group.cycles

    # The members share one loop. A longer one than the largest needs may let another keep a fast plan.
    is_tight = any(
        best_candidate(target, r.problem, reserved, target.tile_bytes).cost.temp_bytes > r.limit
        for r in requests
    )
    found: list[Shares] = []
    for trips in (alone.choice.trips, *(trips for trips in TRIPS if trips > alone.choice.trips)):
        choices = {request: _with_trips(families, trips) for request, families in parallel.items()}
        found.append(min((_share_tiles(target, requests, choices, reserved, b) for b in back_offs), key=rank))
        is_past_best = len(found) > 1 and rank(found[-1]) >= rank(found[-2])
        if is_past_best or not (is_tight or found[-1].excess_bytes(requests)):
            break
    return min(found, key=rank)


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
) -> Shares:
    largest, *others = sorted(range(len(requests)), key=lambda index: -requests[index].problem.macs)
    allowed = target.tiles - len(others) * reserved
    fastest = _choose(choices[requests[largest]], requests[largest].limit, allowed, lambda family: ())
    budget = fastest.cost.cycles * (1 + len(others) * back_off)
    reference = np.zeros((len(fastest.cost.phases), 1))
    placed: dict[int, tuple[Candidate, int]] = {}

    def aims(family: Candidates) -> tuple[Count, ...]:
        if not placed:
            return family.cost.cycles > budget, family.choice.tiles
        overrun = np.maximum(np.array(family.cost.phases) - reference, 0).sum(axis=0)
        return overrun, family.cost.temp_bytes if len(placed) == len(others) else family.choice.tiles

    start = 0
    for index in (largest, *reversed(others)):
        allowed = target.tiles - start - (len(others) - len(placed)) * reserved
        member = _choose(choices[requests[index]], requests[index].limit, allowed, aims)
        placed[index] = member, start
        reference = np.maximum(reference, np.array(member.cost.phases)[:, None])
        start += min(allowed, round_up(member.choice.tiles, target.tiles_per_bus))
    # A shared step lasts as long as its slowest member. But each relayout is spread over the whole chip.
    relayouts = [cycles for member, _ in placed.values() if (cycles := member.cost.relayout_cycles)]
    relayout = sum(relayouts) - len(relayouts[1:]) * exchange_price(target, 1)
    return Shares(tuple(placed[index] for index in sorted(placed)), back_off, int(reference.sum() + relayout))


def _choose(
    families: list[Candidates], limit: int, tiles: int, aims: Callable[[Candidates], tuple[Count, ...]]
) -> Candidate:
    """Within the tiles, and as near to the limit as can be, the best by `aims` and then by speed."""
    ranked = []
    for family in families:
        limits = family.choice.tiles > tiles, np.maximum(family.cost.temp_bytes, limit)
        keys = (*limits, *aims(family), family.cost.cycles)
        index = lowest(*keys)
        ranked.append(([float(key[index]) for key in keys], family.pick(index)))
    return min(ranked, key=lambda entry: entry[0])[1]
