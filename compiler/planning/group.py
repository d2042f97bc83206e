"""Shares the tiles among convolutions that run side by side, by the method of Graphcore's PopLibs.

The largest takes as few tiles as it can without slowing down by more than the back-off. The
others then try to hide inside its steps, and the second largest gets whatever is left.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ...tiles.numbers import Count, round_up
from ...tiles.target import Target
from ..forced import ForcedPlan
from .candidates import TRIPS, Candidates, best_candidate, lowest, parallel_candidates
from .forcing import agreeing, with_trips
from .problem import Candidate, Problem
from .splits import exchange_price


@dataclass(frozen=True)
class Request:
    problem: Problem
    limit: int  # on temporary bytes
    forced: ForcedPlan | None = None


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
    parallel = {
        r: agreeing(target, r.problem, r.forced, sparing=True)
        if r.forced
        else list(parallel_candidates(target, r.problem, target.tiles, sparing=True))
        for r in dict.fromkeys(requests)
    }
    reservations = _reservations(target, requests, parallel, reserved)
    largest, its_own = max(zip(requests, reservations, strict=True), key=lambda pair: pair[0].problem.macs)
    alone = best_candidate(target, largest.problem, target.tiles - sum(reservations) + its_own, largest.limit)

    def rank(group: Shares) -> tuple[int, int]:
        return group.excess_bytes(requests), group.cycles

    # The members share one loop. A longer one than the largest needs may let another keep a fast plan.
    is_tight = any(
        best_candidate(target, r.problem, tiles, target.tile_bytes).cost.temp_bytes > r.limit
        for r, tiles in zip(requests, reservations, strict=True)
    )
    found: list[Shares] = []
    longer = (trips for trips in TRIPS if trips > alone.choice.trips)
    for trips in _forced_trips(requests) or (alone.choice.trips, *longer):
        choices = {r: with_trips(families, trips, r.forced) for r, families in parallel.items()}
        found.append(
            min((_share_tiles(target, requests, choices, reservations, b) for b in back_offs), key=rank)
        )
        is_past_best = len(found) > 1 and rank(found[-1]) >= rank(found[-2])
        if is_past_best or not (is_tight or found[-1].excess_bytes(requests)):
            break
    return min(found, key=rank)


def _reservations(
    target: Target, requests: Sequence[Request], parallel: Mapping[Request, list[Candidates]], reserved: int
) -> list[int]:
    """The tiles to keep for each member. One with a forced split needs just those."""
    fixed = {r: r.forced for r in requests if r.forced and r.forced.split is not None}
    needs = {r: int(parallel[r][0].choice.tiles[0]) for r in fixed}
    left, others = target.tiles - sum(needs.values()), len(requests) - len(fixed)
    if left < others:
        raise [*fixed.values()][-1].error(
            f"the members of a parallel MultiConv share the chip's {target.tiles:,} tiles. The forced ones "
            f"take {sum(needs.values()):,}" + ", and each other needs at least one" * bool(others)
        )
    return [needs.get(r) or max(1, min(reserved, left // others)) for r in requests]


def _forced_trips(requests: Sequence[Request]) -> list[int]:
    loops = {r.forced.serial[1]: r.forced for r in requests if r.forced and r.forced.serial}
    if len(loops) > 1:
        trips = " and ".join(map(str, loops))
        raise [*loops.values()][-1].error(
            f"the members of a parallel MultiConv share one loop, but have {trips} trips"
        )
    return list(loops)


def _share_tiles(
    target: Target,
    requests: Sequence[Request],
    choices: dict[Request, list[Candidates]],
    reservations: Sequence[int],
    back_off: float,
) -> Shares:
    largest, *others = sorted(range(len(requests)), key=lambda index: -requests[index].problem.macs)
    allowed = target.tiles - sum(reservations) + reservations[largest]
    fastest = _choose(choices[requests[largest]], requests[largest].limit, allowed, lambda family: ())
    budget = fastest.cost.cycles * (1 + len(others) * back_off)
    reference = np.zeros((len(fastest.cost.phases), 1))
    placed: dict[int, tuple[Candidate, int]] = {}

    def aims(family: Candidates) -> tuple[Count, ...]:
        if not placed:
            return family.cost.cycles > budget, family.choice.tiles
        overrun = np.maximum(np.array(family.cost.phases) - reference, 0).sum(axis=0)
        return overrun, family.cost.temp_bytes if len(placed) == len(others) else family.choice.tiles

    start, waiting = 0, sum(reservations)
    for index in (largest, *reversed(others)):
        waiting -= reservations[index]
        allowed = target.tiles - start - waiting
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
