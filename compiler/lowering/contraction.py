"""Builds a planned convolution or matrix product.

Each tile receives a block of activations and one of weights, and multiplies them. Where the input
channels are split, the tiles that hold partial sums of one block then exchange and add them.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from math import prod
from typing import Any, TypeAlias

import numpy as np

from ...tiles.layout import Layout
from ...tiles.numbers import Ints
from ...tiles.program import Compute, Exchange, Port, Repeat, Step
from ...tiles.vertices import Map
from ..planning.operands import Operands
from ..planning.problem import GROUPS, INPUTS, OUTPUTS, Plan, sum_chunk
from .elementwise import fetch_broadcast
from .partials import add_partials
from .steps import compute, exchange
from .storage import Home, Loop, Site, Storage

Slots: TypeAlias = tuple[Exchange | Compute | None, ...]

# Where an axis that is split serially lies in the activations, the weights and the sums.
_LOOP_AXES: dict[int | None, tuple[int | None, ...]] = {
    None: (None, None, None),
    0: (0, None, 0),
    GROUPS: (-2, -3, -2),
    INPUTS: (-1, -2, None),
    OUTPUTS: (None, -1, -1),
}


@dataclass(frozen=True)
class _Layouts:
    activations: Layout
    weights: Layout
    partials: Layout  # with a way for each split of the input channels
    sums: Layout


@dataclass(frozen=True)
class Phases:
    """The same slots for every contraction, so that several can share their steps. A slot may be empty."""

    before: Slots
    each_trip: Slots
    after: Slots


def lower_contraction(
    storage: Storage, site: Site, operands: Operands, plan: Plan, tiles: Ints
) -> tuple[Phases, Home]:
    operands, problem = operands.unrolled(plan.unrolled_axes), plan.problem
    layouts = _layouts(operands, plan, tiles)
    shapes = (operands.activations.shape, operands.weights.shape, operands.sums)
    # With no loop of its own, it must not follow the trips of one around it.
    serial_axis = plan.serial_axis if plan.trips > 1 else None
    x_loop, w_loop, sum_loop = (
        None if axis is None else Loop(axis % len(shape), plan.trips)
        for axis, shape in zip(_LOOP_AXES[serial_axis], shapes, strict=True)
    )

    w = storage.fetch(site, "weights", operands.weights, layouts.weights, w_loop, summed=-2)
    storage.suit(site, operands.activations, layouts.activations, x_loop)
    storage.spread(site, operands.image)
    x = storage.fetch(site, "activations", operands.activations, layouts.activations, x_loop, summed=-1)
    vectors = [
        fetch_broadcast(storage, site, "bias", vector.broadcast(operands.sums), layouts.sums, sum_loop)
        for vector in operands.vectors
    ]

    stored = layouts.sums.unrolled(sum_loop.axis) if sum_loop else layouts.sums
    result = storage.region(
        site, "activation", stored, problem.epilogue.result, min_slots=plan.trips if sum_loop else 1
    )
    output = sums = Port(result.buffer, slots_per_trip=int(bool(sum_loop)))
    if problem.partials != result.dtype:
        sums = Port(storage.region(site, "temporary", layouts.sums, problem.partials, "sums").buffer)

    partials, gather, add, epilogue = sums, None, None, None
    if layouts.partials.ways > 1:
        region = storage.region(site, "temporary", layouts.partials, problem.partials, "partials")
        partials, (gather, add) = (
            Port(region.buffer),
            add_partials(storage, site, region, layouts.sums, sums),
        )
    if problem.finish.instructions:
        finish = Map(problem.finish, stored.block, stored.chunk, (None, *(block for _, block in vectors)))
        epilogue = compute(finish, layouts.sums, [sums, *(vector.port for vector, _ in vectors)], output)

    vertex = problem.vertex(plan.method, plan.block, accumulates=serial_axis == INPUTS)
    multiply = compute(vertex, layouts.partials, [x.port, w.port], partials)
    transfers = [t for operand in (x, w, *(vector for vector, _ in vectors)) for t in operand.transfers]
    once, moving = (
        Exchange(tuple(t for t in transfers if bool(t.shift) == moves)) for moves in (False, True)
    )
    ending, nothing = (gather, add, epilogue), (None, None, None)
    inside, after = (nothing, ending) if serial_axis == INPUTS else (ending, nothing)
    return Phases((once,), (moving, multiply, *inside), after), Home(result, operands.result)


def side_by_side(members: Sequence[Phases], trips: int) -> list[Step]:
    """The steps of contractions on different tiles: one barrier, and one compute step, serves them all."""
    body = _merged([member.each_trip for member in members])
    loop = [Repeat(trips, tuple(body))] if trips > 1 else body
    return [*_merged([m.before for m in members]), *loop, *_merged([m.after for m in members])]


def _merged(members: Sequence[Slots]) -> list[Step]:
    steps: list[Step] = []
    for slot in zip(*members, strict=True):
        steps += exchange(t for step in slot if isinstance(step, Exchange) for t in step.transfers)
        if sets := tuple(vertices for step in slot if isinstance(step, Compute) for vertices in step.sets):
            steps.append(Compute(sets))
    return steps


def _layouts(operands: Operands, plan: Plan, tiles: Ints) -> _Layouts:
    """Neighbouring tiles differ in their output channels, so they want the same activations."""
    *field, groups, inputs, outputs = plan.parts
    numbered = tiles[: plan.tiles].reshape(groups, inputs, *field, plan.pitch)[..., :outputs]
    grid = np.moveaxis(numbered, (0, 1), (GROUPS, INPUTS))
    vertex = plan.problem.vertex(plan.method, plan.block)
    x_block, w_block, sum_block = vertex.blocks

    slides = (size * stride for size, stride in zip(vertex.positions, vertex.window.stride, strict=True))
    x_step = (vertex.batch, *slides, *x_block[-2:])
    w_tiles = grid.reshape(-1, *(1 for _ in vertex.window.size), groups, inputs, outputs)
    partials = Layout.of(operands.sums, sum_block, np.moveaxis(grid, INPUTS, 0))
    return _Layouts(
        Layout.of(operands.activations.shape, x_block, np.moveaxis(grid, OUTPUTS, 0), x_step),
        Layout.of(operands.weights.shape, w_block, w_tiles),
        partials,
        partials.cut(sum_chunk(prod(sum_block), inputs, plan.problem.partials)),
    )


def describe(plan: Plan, limit: int) -> dict[str, Any]:
    """A plan as reports show it."""

    def by_axis(sizes: tuple[int, ...]) -> dict[str, Any]:
        batch, *positions, groups, inputs, outputs = sizes
        return {
            "batch": batch,
            "positions": positions,
            "groups": groups,
            "inputs": inputs,
            "outputs": outputs,
        }

    loop_axes = {None: None, 0: "batch", GROUPS: "groups", INPUTS: "inputs", OUTPUTS: "outputs"}
    return {
        "method": plan.method.name,
        "dtype": plan.problem.dtype.name,
        "partials": plan.problem.partials.name,
        "unrolled_axes": list(plan.unrolled_axes),
        "split": by_axis(plan.parts),
        "block": by_axis(plan.block),
        "serial": {"axis": loop_axes[plan.serial_axis], "trips": plan.trips},
        "predicted": {**asdict(plan.cost), "cycles": plan.cost.cycles},
        "temp_limit_bytes": limit,
    }
