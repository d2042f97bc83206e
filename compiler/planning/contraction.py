"""Searches the rewrites, methods and splits of a contraction for the fastest within a memory limit."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass
from functools import lru_cache

import numpy as np

from ...tiles.costs.contraction import methods
from ...tiles.numbers import Ints, Shape, ceil_div
from ...tiles.target import Target
from ...tiles.vertices import Method
from .pricing import price
from .problem import GROUPS, INPUTS, OUTPUTS, Cost, Plan, Problem
from .splits import block_choices

_SERIAL_AXES = (OUTPUTS, INPUTS, 0, GROUPS)
_TRIPS = (2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 48, 64, 128, 256)


@dataclass(frozen=True)
class Candidates:
    """Many plans that differ only in their splits."""

    unrolled_axes: Shape
    problem: Problem
    method: Method
    parts: Ints
    block: Ints
    serial_axis: int | None
    cost: Cost

    def plan(self, index: int) -> Plan:
        parts, block = (tuple(array[:, index].tolist()) for array in (self.parts, self.block))
        axis = self.serial_axis
        trips = 1 if axis is None else ceil_div(self.problem.sizes[axis], parts[axis] * block[axis])
        cost = Cost(*(int(column[index]) for column in vars(self.cost).values()))
        return Plan(self.unrolled_axes, self.problem, self.method, parts, block, axis, trips, cost)

    def best(self, limit: float) -> Plan:
        fits = self.cost.temp_bytes <= limit
        first, second = self.cost.cycles, self.cost.temp_bytes
        first, second = (np.where(fits, first, np.inf), second) if fits.any() else (second, first)
        return self.plan(int(np.where(first == first.min(), second, np.inf).argmin()))


@lru_cache(maxsize=4096)
def plan_contraction(target: Target, problem: Problem, tiles: int, limit: float) -> Plan:
    """The fastest plan within `limit` temporary bytes, or else the plan with the fewest."""

    def rank(plan: Plan) -> tuple[bool, int, int]:
        cycles, size = plan.cost.cycles, plan.cost.temp_bytes
        return (False, cycles, size) if size <= limit else (True, size, cycles)

    parallel = list(parallel_candidates(target, problem, tiles))
    best = min((candidates.best(limit) for candidates in parallel), key=rank)
    for candidates in parallel:
        # A loop helps only a split that is too large, and that would be faster than the best without it.
        too_large = candidates.cost.temp_bytes > limit
        too_large &= 2 * candidates.parts.prod(axis=0) > candidates.parts.prod(axis=0).max()
        for axis in _SERIAL_AXES:
            hopeful, floor = np.flatnonzero(too_large), candidates.cost.cycles[too_large]
            for trips in _TRIPS:
                hopeful = hopeful[floor < best.cost.cycles] if best.cost.temp_bytes <= limit else hopeful
                looped, hopeful = _looped(target, candidates, hopeful, axis, trips)
                if looped is None:
                    break
                best = min(best, looped.best(limit), key=rank)
                can_shrink = looped.block[axis] > _grains(looped.problem, looped.method)[axis]
                still = (looped.cost.temp_bytes > limit) & can_shrink
                hopeful, floor = hopeful[still], looped.cost.cycles[still]
    return best


def parallel_candidates(target: Target, problem: Problem, tiles: int) -> Iterator[Candidates]:
    for axes in _unrollings(problem):
        unrolled = problem.unrolled(axes)
        sizes = unrolled.sizes
        channels = sizes[GROUPS], sizes[INPUTS], sizes[OUTPUTS]
        for method in methods(target, problem.dtype, problem.partials, channels, unrolled.window):
            filler = int(np.argmax(sizes[:GROUPS]))
            block = block_choices(sizes, _grains(unrolled, method), tiles, filler)
            parts = ceil_div(np.array(sizes)[:, None], block)
            cost = price(target, unrolled, method, parts, block, None)
            yield Candidates(axes, unrolled, method, parts, block, None, cost)


def _unrollings(problem: Problem) -> Iterator[Shape]:
    """Axes along which the window is a point always join the batch. The others may, outermost first."""
    size = problem.window.size
    wide = [axis for axis in range(len(size)) if size[axis] > 1]
    for count in range(len(wide) + 1):
        yield tuple(axis for axis in range(len(size)) if axis not in wide[count:])


def _grains(problem: Problem, method: Method) -> Shape:
    return (1,) * (len(problem.sizes) - 3) + astuple(method)[1:]


def _looped(
    target: Target, candidates: Candidates, chosen: Ints, axis: int, trips: int
) -> tuple[Candidates | None, Ints]:
    """The chosen splits with their blocks cut along an axis, and which of them could be."""
    problem, method = candidates.problem, candidates.method
    grain = _grains(problem, method)[axis]
    chosen = chosen[candidates.block[axis, chosen] > grain]
    if not chosen.size:
        return None, chosen
    parts, block = candidates.parts[:, chosen], candidates.block[:, chosen]
    block[axis] = ceil_div(block[axis] // grain, trips) * grain
    cost = price(target, problem, method, parts, block, axis)
    return Candidates(candidates.unrolled_axes, problem, method, parts, block, axis, cost), chosen
