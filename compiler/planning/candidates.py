"""Candidates: the rewrites, methods and splits of a contraction, priced as arrays."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace

import numpy as np

from ...tiles.costs.contraction import methods
from ...tiles.numbers import Count, Ints, Shape, ceil_div, round_up
from ...tiles.target import Target
from ...tiles.vertices import Method
from .pricing import price
from .problem import GROUPS, INPUTS, OUTPUTS, Cost, Plan, Problem
from .splits import block_choices

SERIAL_AXES = (OUTPUTS, INPUTS, 0, GROUPS)
TRIPS = (2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 48, 64, 128, 256)


@dataclass(frozen=True)
class Candidates:
    """Many plans that differ only in their splits."""

    target: Target
    unrolled_axes: Shape
    problem: Problem
    method: Method
    parts: Ints
    block: Ints
    serial_axis: int | None
    trips: Ints
    cost: Cost
    pitch: Ints

    @property
    def tiles(self) -> Count:
        return self.parts[:OUTPUTS].prod(axis=0) * self.pitch

    def plan(self, index: int) -> Plan:
        parts, block = (tuple(array[:, index].tolist()) for array in (self.parts, self.block))
        cost = Cost(*(int(column[index]) for column in vars(self.cost).values()))
        trips = int(self.trips[index])
        return Plan(
            self.unrolled_axes,
            self.problem,
            self.method,
            parts,
            block,
            self.serial_axis,
            trips,
            cost,
            int(self.pitch[index]),
        )

    def can_shrink(self, axis: int) -> Count:
        return self.block[axis] > _grains(self.problem, self.method)[axis]

    def looped(self, chosen: Count, axis: int, trips: int, exactly: bool = False) -> Candidates:
        """Some of the splits, with their blocks cut along an axis.

        Channels come in whole groups, so fewer trips may do. `exactly` runs the rest on padding.
        """
        grain = _grains(self.problem, self.method)[axis]
        parts, block = self.parts[:, chosen], self.block[:, chosen].copy()
        block[axis] = ceil_div(block[axis] // grain, trips) * grain
        needed = ceil_div(self.problem.sizes[axis], parts[axis] * block[axis])
        made = np.full_like(needed, trips) if exactly else needed
        cost = price(self.target, self.problem, self.method, parts, self.pitch[chosen], block, axis, made)
        return replace(
            self, parts=parts, block=block, serial_axis=axis, trips=made, cost=cost, pitch=self.pitch[chosen]
        )


def parallel_candidates(
    target: Target, problem: Problem, tiles: int, sparing: bool = False
) -> Iterator[Candidates]:
    """All plans without a loop. `sparing` adds those that are slower but leave tiles free."""
    for axes in _unrollings(problem):
        unrolled = problem.unrolled(axes)
        sizes = unrolled.sizes
        filler = None if sparing else int(np.argmax(sizes[:GROUPS]))
        for method in methods(target, problem.dtype, problem.partials, sizes, unrolled.window):
            block = block_choices(sizes, _grains(unrolled, method), tiles, filler)
            parts, trips = ceil_div(np.array(sizes)[:, None], block), np.ones(block.shape[1], np.int64)
            # A gap after an odd number of tiles lets each pair of neighbours hear the same activations.
            paired = round_up(parts[OUTPUTS], target.tiles_per_bus)
            has_room = (parts[OUTPUTS] > 1) & (parts[:OUTPUTS].prod(axis=0) * paired <= tiles) & (not sparing)
            pitch = np.where(has_room, paired, parts[OUTPUTS])
            cost = price(target, unrolled, method, parts, pitch, block, None, trips)
            yield Candidates(target, axes, unrolled, method, parts, block, None, trips, cost, pitch)


def lowest(*keys: Count) -> int:
    """The index with the lowest first key. Later keys break ties."""
    tied = np.flatnonzero(keys[0] == keys[0].min())
    for key in keys[1:]:
        tied = tied[key[tied] == key[tied].min()]
    return int(tied[0])


def _unrollings(problem: Problem) -> Iterator[Shape]:
    """Axes along which the window is a point always join the batch. The others may, outermost first."""
    size = problem.window.size
    wide = [axis for axis in range(len(size)) if size[axis] > 1]
    for count in range(len(wide) + 1):
        yield tuple(axis for axis in range(len(size)) if axis not in wide[count:])


def _grains(problem: Problem, method: Method) -> Shape:
    return (1,) * (len(problem.sizes) - 3) + astuple(method)[1:]
