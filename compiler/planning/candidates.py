"""Prices the rewrites, methods and splits of a contraction as arrays, and finds the best of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import inf

import numpy as np

from ...tiles.costs.contraction import methods
from ...tiles.costs.vertex import vertex_cycles
from ...tiles.numbers import Count, Ints, Shape, ceil_div, round_up
from ...tiles.program.vertices import Method
from ...tiles.target import Target
from .pricing import price
from .problem import GROUPS, INPUTS, OUTPUTS, Candidate, Choice, Cost, Problem
from .splits import block_choices, parts_of

SERIAL_AXES = (OUTPUTS, INPUTS, 0, GROUPS)
TRIPS = (2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 48, 64, 128, 256)


@dataclass(frozen=True)
class Candidates(Candidate):
    """Many that differ only in their splits."""

    target: Target

    def pick(self, index: int) -> Candidate:
        return next(self.each([index]))

    def each(self, indices: Sequence[int] | Ints) -> Iterator[Candidate]:
        many = self.choice
        arrays = many.parts, many.block, many.trips, many.pitch, *vars(self.cost).values()
        columns = (array[..., indices].T.astype(np.int64).tolist() for array in arrays)
        for parts, block, trips, pitch, *cost in zip(*columns, strict=True):
            one = Choice(
                many.unrolled_axes, many.method, tuple(parts), tuple(block), many.serial_axis, trips, pitch
            )
            yield Candidate(self.problem, one, Cost(*cost))

    def can_shrink(self, axis: int) -> Count:
        return self.choice.block[axis] > grains(self.problem, self.choice.method)[axis]

    def looped(self, chosen: Count, axis: int, trips: int, exactly: bool = False) -> Candidates:
        """Some of the splits, with their blocks cut along an axis.

        Channels come in whole groups, so fewer trips may do. `exactly` runs the rest on padding.
        """
        old, grain = self.choice, grains(self.problem, self.choice.method)[axis]
        parts, block = old.parts[:, chosen], old.block[:, chosen].copy()
        block[axis] = ceil_div(block[axis] // grain, trips) * grain
        needed = ceil_div(self.problem.sizes[axis], parts[axis] * block[axis])
        made = np.full_like(needed, trips) if exactly else needed
        new = Choice(old.unrolled_axes, old.method, parts, block, axis, made, old.pitch[chosen])
        return replace(self, choice=new, cost=price(self.target, self.problem, new))


def parallel_candidates(
    target: Target, problem: Problem, tiles: int, sparing: bool = False
) -> Iterator[Candidates]:
    """All without a loop. `sparing` adds those that are slower but leave tiles free."""
    for unrolled, axes, method, block in _families(target, problem, tiles, sparing):
        yield priced(target, unrolled, axes, method, block, 0 if sparing else tiles)


def _families(
    target: Target, problem: Problem, tiles: int, sparing: bool = False
) -> Iterator[tuple[Problem, Shape, Method, Ints]]:
    """Each rewrite and method, with the blocks of its splits."""
    for axes in unrollings(problem):
        unrolled = problem.unrolled(axes)
        filler = None if sparing else int(np.argmax(unrolled.sizes[:GROUPS]))
        for method in methods_for(target, unrolled):
            block = block_choices(target, unrolled.sizes, grains(unrolled, method), filler, tiles)
            yield unrolled, axes, method, block


def priced(
    target: Target, unrolled: Problem, axes: Shape, method: Method, block: Ints, room: int
) -> Candidates:
    """A candidate may leave gaps between its tiles, if it then still needs no more than `room`."""
    parts, trips = parts_of(unrolled.sizes, block), np.ones(block.shape[1], np.int64)
    # A gap after an odd number of tiles lets each pair of neighbours receive the same activations.
    paired = round_up(parts[OUTPUTS], target.tiles_per_bus)
    has_room = (parts[OUTPUTS] > 1) & (parts[:OUTPUTS].prod(axis=0) * paired <= room)
    choice = Choice(axes, method, parts, block, None, trips, np.where(has_room, paired, parts[OUTPUTS]))
    return Candidates(unrolled, choice, price(target, unrolled, choice), target)


def methods_for(target: Target, unrolled: Problem) -> list[Method]:
    return methods(target, unrolled.dtype, unrolled.partials, unrolled.sizes, unrolled.window)


def lowest(*keys: Count) -> int:
    """The index with the lowest first key. Later keys break ties."""
    tied = np.flatnonzero(keys[0] == keys[0].min())
    for key in keys[1:]:
        tied = tied[key[tied] == key[tied].min()]
    return int(tied[0])


def unrollings(problem: Problem) -> Iterator[Shape]:
    """Axes along which the window is a point always join the batch. The others may, outermost first."""
    size = problem.window.size
    wide = [axis for axis in range(len(size)) if size[axis] > 1]
    for count in range(len(wide) + 1):
        yield tuple(axis for axis in range(len(size)) if axis not in wide[count:])


def grains(problem: Problem, method: Method) -> Shape:
    return (1,) * (len(problem.sizes) - 3) + (method.groups, method.inputs, method.outputs)


@lru_cache(maxsize=4096)
def best_candidate(target: Target, problem: Problem, tiles: int, limit: int) -> Candidate:
    """The fastest within a memory limit, or else that with least memory."""
    parallel, to_beat = list[Candidates](), inf
    for unrolled, axes, method, block in _families(target, problem, tiles):
        # Most methods lose by their arithmetic alone, which takes far less time to price than all of a plan.
        if to_beat == inf or vertex_cycles(target, unrolled.vertex(method, tuple(block))).min() <= to_beat:
            parallel.append(priced(target, unrolled, axes, method, block, tiles))
            cost = parallel[-1].cost
            to_beat = np.where(cost.temp_bytes <= limit, cost.cycles, inf).min(initial=to_beat)
    return best_with_any_loop(parallel, limit)


def best_with_any_loop(parallel: Sequence[Candidates], limit: int) -> Candidate:
    best = best_of(parallel, limit)
    for candidates in parallel:
        # A loop helps only a split that is too large, and that would be faster than the best without it.
        used = candidates.choice.tiles
        too_large = (candidates.cost.temp_bytes > limit) & (2 * used > used.max())
        for axis in SERIAL_AXES:
            hopeful = np.flatnonzero(too_large & candidates.can_shrink(axis))
            floor = candidates.cost.cycles[hopeful]
            for trips in TRIPS:
                hopeful = hopeful[floor < best.cost.cycles] if best.cost.temp_bytes <= limit else hopeful
                if not hopeful.size:
                    break
                looped = candidates.looped(hopeful, axis, trips)
                best = best_of([looped], limit, best)
                still = (looped.cost.temp_bytes > limit) & looped.can_shrink(axis)
                hopeful, floor = hopeful[still], looped.cost.cycles[still]
    return best


@lru_cache(maxsize=1024)
def best_serialized(
    target: Target, problem: Problem, tiles: int, limit: int, axis: int, trips: int
) -> Candidate:
    """With the loop that the user asked for, or with a multiple of its trips if the limit needs that."""
    parallel, found = list(parallel_candidates(target, problem, tiles)), list[Candidate]()
    for multiple in (1, *TRIPS):
        looped = [family.looped(slice(None), axis, trips * multiple, exactly=True) for family in parallel]
        found = [best_of(looped, limit, *found)]
        if found[0].cost.temp_bytes <= limit:
            break
    return found[0]


def _rank(cost: Cost, limit: int) -> tuple[Count, ...]:
    return np.maximum(cost.temp_bytes, limit), cost.cycles, cost.temp_bytes


def best_of(families: Iterable[Candidates], limit: int, *rivals: Candidate) -> Candidate:
    found = [*rivals, *(family.pick(lowest(*_rank(family.cost, limit))) for family in families)]
    return min(found, key=lambda candidate: _rank(candidate.cost, limit))
