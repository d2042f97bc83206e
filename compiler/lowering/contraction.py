"""Builds a planned convolution or matrix product.

Each tile receives a block of activations and one of weights, and multiplies them. Where the input
channels are split, the tiles that hold partial sums of one block then exchange and add them.
"""

from dataclasses import asdict, dataclass
from math import prod
from typing import Any

import numpy as np

from ...tiles.index_map import IndexMap
from ...tiles.layout import Layout
from ...tiles.numbers import Ints
from ...tiles.program import Exchange, Port, Region, Repeat, Step, Transfer
from ...tiles.vertices import Map, Reduce
from ..planning.problem import GROUPS, INPUTS, OUTPUTS, Plan
from .elementwise import fetch_broadcast
from .operands import Operands
from .steps import Lowered, compute, exchange
from .storage import Fetched, Site, Storage
from .value import Home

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


def lower_contraction(storage: Storage, site: Site, operands: Operands, plan: Plan, tiles: Ints) -> Lowered:
    operands, problem = operands.unrolled(plan.unrolled_axes), plan.problem
    layouts = _layouts(operands, plan, tiles)
    shapes = (operands.activations.shape, operands.weights.shape, operands.sums)
    x_loop, w_loop, sum_loop = (
        None if axis is None else axis % len(shape)
        for axis, shape in zip(_LOOP_AXES[plan.serial_axis], shapes, strict=True)
    )

    w = storage.fetch(site, "weights", operands.weights, layouts.weights, w_loop)
    storage.suit(site, operands.activations, layouts.activations, x_loop)
    storage.spread(site, operands.image)
    x = storage.fetch(site, "activations", operands.activations, layouts.activations, x_loop)
    vectors = [
        fetch_broadcast(storage, site, "bias", vector.broadcast(operands.sums), layouts.sums, sum_loop)
        for vector in operands.vectors
    ]

    stored = layouts.sums if sum_loop is None else layouts.sums.unrolled(sum_loop)
    result = storage.region(site, "activation", stored, problem.dtype)
    output = sums = Port(result.buffer, follows_loop=sum_loop is not None)
    if problem.partials != problem.dtype:
        sums = Port(storage.region(site, "temporary", layouts.sums, problem.partials, "sums").buffer)

    partials, finish = sums, list[Step]()
    if layouts.partials.ways > 1:
        region = storage.region(site, "temporary", layouts.partials, problem.partials, "partials")
        partials, finish = Port(region.buffer), _add_partials(storage, site, region, layouts.sums, sums)
    if problem.finish.instructions:
        epilogue = Map(problem.finish, stored.block, stored.chunk, (None, *(block for _, block in vectors)))
        finish.append(
            compute(epilogue, layouts.sums, [sums, *(vector.port for vector, _ in vectors)], output)
        )

    vertex = problem.vertex(plan.method, plan.block, accumulates=plan.serial_axis == INPUTS)
    multiply = compute(vertex, layouts.partials, [x.port, w.port], partials)
    steps = _schedule(plan, [x, w, *(vector for vector, _ in vectors)], multiply, finish)
    return Lowered(steps, Home(result, operands.result), plan=describe(plan))


def _layouts(operands: Operands, plan: Plan, tiles: Ints) -> _Layouts:
    """Neighbouring tiles differ in their output channels, so they want the same activations."""
    *field, groups, inputs, outputs = plan.parts
    numbered = tiles[: plan.tiles].reshape(groups, inputs, *field, outputs)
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
        partials.cut(plan.problem.sum_chunk(prod(sum_block), inputs)),
    )


def _add_partials(storage: Storage, site: Site, partials: Region, sums: Layout, output: Port) -> list[Step]:
    """Each tile that holds a piece of the sums gathers that piece of every partial block."""
    depth, blocks, size = partials.layout.ways, prod(sums.grid), prod(sums.block)
    shape = (depth, blocks, size)
    flat = Layout.of(shape, (1, 1, size), partials.layout.tiles.reshape(1, depth, blocks, 1))
    columns = Layout.of(shape, (depth, 1, sums.chunk), sums.tiles.reshape(-1, blocks).T[None, None])
    gathered = storage.region(site, "temporary", columns, partials.dtype, "gathered")
    transfer = Transfer(Region(partials.buffer, flat, partials.dtype), gathered, IndexMap.identity(shape))
    adder = Reduce("add", 1, depth, sums.chunk, partials.dtype, partials.dtype)
    return [Exchange((transfer,)), compute(adder, sums, [Port(gathered.buffer)], output)]


def _schedule(plan: Plan, operands: list[Fetched], multiply: Step, finish: list[Step]) -> list[Step]:
    transfers = [transfer for operand in operands for transfer in operand.transfers]
    once = exchange(transfer for transfer in transfers if transfer.shift is None)
    if plan.serial_axis is None:
        return [*once, multiply, *finish]
    trip = [*exchange(transfer for transfer in transfers if transfer.shift is not None), multiply]
    if plan.serial_axis == INPUTS:
        return [*once, Repeat(plan.trips, tuple(trip)), *finish]
    return [*once, Repeat(plan.trips, (*trip, *finish))]


def describe(plan: Plan) -> dict[str, Any]:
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
        "partials": plan.problem.partials.name,
        "unrolled_axes": list(plan.unrolled_axes),
        "split": by_axis(plan.parts),
        "block": by_axis(plan.block),
        "serial": {"axis": loop_axes[plan.serial_axis], "trips": plan.trips},
        "predicted": {**asdict(plan.cost), "cycles": plan.cost.cycles},
    }
