"""What the planner is asked, and what it answers, for one convolution or matrix product."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

from ...tiles.numbers import Count, DType, Shape, ceil_div, round_up
from ...tiles.program.vector_program import VectorProgram
from ...tiles.program.vertices import Contract, Method, Window

# A problem's axes are the batch, each axis of the positions, and then these three.
GROUPS, INPUTS, OUTPUTS = -3, -2, -1
AXIS_NAMES = {None: None, 0: "batch", GROUPS: "groups", INPUTS: "inputs", OUTPUTS: "outputs"}

LONG_RUN_BYTES = 256  # how much longer than this a run is makes no difference
_SHORTEST_SUM_BYTES = 32  # a smaller share of a block's final sum is not worth its messages


def sum_chunk(partial_sums: Count, depth: Count, dtype: DType) -> Count:
    """The `depth` tiles that hold partial sums of one block each add up this much of it."""
    chunk = round_up(ceil_div(partial_sums, depth), _SHORTEST_SUM_BYTES // dtype.itemsize)
    return chunk - (chunk > partial_sums) * (chunk - partial_sums)


@dataclass(frozen=True)
class Problem:
    sizes: Shape
    window: Window
    dtype: DType
    partials: DType
    epilogue: VectorProgram
    adjacent_inputs: int  # how many input channels lie side by side at best
    places_activations: bool  # whether the operand is not on the chip yet, and can be put where it is wanted
    places_weights: bool
    image_size: int  # of the activations, without padding or unrolling
    # How many bytes of each operand lie side by side where it is stored. If few, a relayout may pay.
    activation_run: int = LONG_RUN_BYTES
    weight_run: int = LONG_RUN_BYTES
    is_sharded_by_batch: bool = False  # whether each part of the batch is on tiles of its own
    exponent: int = 0
    before_unrolling: Problem | None = field(default=None, compare=False)

    @property
    def macs(self) -> int:
        return prod(self.sizes) * self.window.taps

    def unrolled(self, axes: Shape) -> Problem:
        """Move some axes of the window into the input channels, and their positions into the batch."""
        batch, *positions, groups, inputs, outputs = self.sizes
        kept = tuple(axis for axis in range(len(positions)) if axis not in axes)
        moved = self.window.along(axes)
        batch *= prod(positions[axis] for axis in axes)
        row = self.window.size[-1] if len(positions) - 1 in axes and self.window.dilation[-1] == 1 else 1
        is_interleaved = groups > 1 and moved.taps > 1
        return replace(
            self,
            before_unrolling=self,
            adjacent_inputs=inputs * row,
            activation_run=min(
                self.activation_run, inputs * self.dtype.itemsize if is_interleaved else LONG_RUN_BYTES
            ),
            sizes=(batch, *(positions[axis] for axis in kept), groups, inputs * moved.taps, outputs),
            window=self.window.along(kept),
            places_activations=self.places_activations and self.window.taps == 1,
        )

    def vertex(self, method: Method, block: tuple[Count, ...], accumulates: bool = False) -> Contract:
        batch, *positions, groups, inputs, outputs = block
        sizes = batch, tuple(positions), groups, inputs, outputs
        return Contract(method, *sizes, self.window, self.dtype, self.partials, accumulates, self.exponent)

    @property
    def finish(self) -> VectorProgram:
        """What turns a finished sum into the result: the epilogue, or at least a cast."""
        return self.epilogue.with_first_input(self.partials)


@dataclass(frozen=True)
class Cost:
    """Cycles on the busiest tile, over all trips and with barriers, and its temporary bytes."""

    exchange_cycles: Count
    compute_cycles: Count
    reduce_cycles: Count
    epilogue_cycles: Count
    temp_bytes: Count
    relayouts_activations: Count
    relayouts_weights: Count
    relayout_cycles: Count  # of the exchange cycles

    @property
    def phases(self) -> tuple[Count, ...]:
        """Those for which a member of a group has its tiles to itself."""
        return (
            self.exchange_cycles - self.relayout_cycles,
            self.compute_cycles,
            self.reduce_cycles,
            self.epilogue_cycles,
        )

    @property
    def cycles(self) -> Count:
        return self.relayout_cycles + sum(self.phases)


@dataclass(frozen=True)
class Choice:
    """One split, or many as arrays whose last axis is the candidate."""

    unrolled_axes: Shape
    method: Method
    parts: Count  # the parallel split of each axis
    block: Count  # what one tile computes in one trip
    serial_axis: int | None  # a loop along this axis reuses the same temporary memory
    trips: Count
    pitch: Count  # tiles for each block of activations: one for each split of the outputs, and maybe a gap

    @property
    def tiles(self) -> Count:
        return prod(self.parts[:OUTPUTS]) * self.pitch


@dataclass(frozen=True)
class Candidate:
    problem: Problem  # after unrolling
    choice: Choice
    cost: Cost

    def summary(self) -> dict[str, Any]:
        choice, predicted = self.choice, {**vars(self.cost), "cycles": self.cost.cycles}
        return {
            "method": choice.method.name,
            "dtype": self.problem.dtype.name,
            "partials": self.problem.partials.name,
            "unrolled_axes": list(choice.unrolled_axes),
            "split": by_axis(choice.parts),
            "block": by_axis(choice.block),
            "serial": {"axis": AXIS_NAMES[choice.serial_axis], "trips": choice.trips},
            # The keys of a profile are fixed.
            "predicted": {key.replace("relayouts", "relays"): value for key, value in predicted.items()},
        }


def by_axis(sizes: Shape) -> dict[str, Any]:
    batch, *positions, groups, inputs, outputs = sizes
    return {"batch": batch, "positions": positions, "groups": groups, "inputs": inputs, "outputs": outputs}
