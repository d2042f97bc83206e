"""Plans a convolution or a matrix product.

Each tile receives a block of activations and one of weights, and multiplies them. Where the input
channels are split, the tiles that hold partial sums of one block then exchange and add them.
"""

from collections.abc import Callable
from dataclasses import replace
from math import prod

import numpy as np

from ...tiles.numbers import Ints
from ...tiles.program.layout import Layout
from ...tiles.program.vertices import Map
from ..ir.graph import Node
from ..ir.ops import Conv, Matmul
from ..ir.value import Value
from .candidates import best_candidate, best_serialized
from .elementwise import fetch_broadcast
from .forcing import forced_candidate
from .moves import run_length
from .operands import Operands, operands_of
from .partials import add_partials
from .placement import Placer, SerialLoop, dithered
from .plans import ContractionPlan, Kernel, Move, Placement
from .pricing import sum_teams
from .problem import AXIS_NAMES, GROUPS, INPUTS, LONG_RUN_BYTES, OUTPUTS, Candidate, Problem, sum_chunk
from .relayout import with_relayouts

_SERIAL_AXES = {"rows": 0, "depth": INPUTS, "columns": OUTPUTS}

# Where an axis that is split serially lies in the activations, the weights and the sums.
_LOOP_AXES: dict[int | None, tuple[int | None, ...]] = {
    None: (None, None, None),
    0: (0, None, 0),
    GROUPS: (-2, -3, -2),
    INPUTS: (-1, -2, None),
    OUTPUTS: (None, -1, -1),
}


def plan_contraction(placer: Placer, node: Node, op: Conv | Matmul) -> ContractionPlan:
    """With the chip to itself."""
    operands = operands_of(node, op)
    chosen = placer.choices.get(node) or choose_contraction(placer, op, operands)
    sizes = operands.problem(op, placer.settings, placer.can_place).sizes if op.hints.dithers else None
    return place_contraction(
        placer,
        op,
        operands,
        chosen,
        dithered(placer.target, sizes) if sizes else placer.contraction_tiles,
        None,
    )


def choose_contraction(placer: Placer, op: Conv | Matmul, operands: Operands) -> Candidate:
    target, limit = placer.target, placer.settings.temp_limit(op.hints)
    problem = posed(placer, op, operands, placer.can_place)
    axis, trips = (_SERIAL_AXES[op.hints.serial[0]], op.hints.serial[1]) if op.hints.serial else (None, 1)
    if forced := placer.site.forced:
        if axis is not None and forced.serial is None:
            forced = replace(forced, serial=(AXIS_NAMES[axis], trips))
        return forced_candidate(target, problem, limit, forced)
    if axis is not None:
        return best_serialized(target, problem, target.tiles, limit, axis, trips)
    return best_candidate(target, problem, target.tiles, limit)


def posed(
    placer: Placer, op: Conv | Matmul, operands: Operands, can_place: Callable[[Value], bool]
) -> Problem:
    """The problem, with what matters of where its operands lie."""
    image = placer.placements.get(operands.image.root)
    return replace(
        operands.problem(op, placer.settings, can_place),
        activation_run=_run_bytes(placer, operands.image),
        weight_run=_run_bytes(placer, operands.weights),
        is_sharded_by_batch=image is None or image.tensor.layout.slot_count == 1,
    )


def place_contraction(
    placer: Placer,
    op: Conv | Matmul,
    operands: Operands,
    chosen: Candidate,
    tiles: Ints,
    copies: dict[Value, Value] | None,
) -> ContractionPlan:
    """All that follows from a choice. `copies` has the relayouts that the members of a group share."""
    problem, choice = chosen.problem, chosen.choice
    given, operands = operands, operands.unrolled(choice.unrolled_axes)
    x_layout, w_layout, partials_layout, layout = operand_layouts(operands, chosen, tiles)
    shapes = (operands.activations.shape, operands.weights.shape, operands.sums)
    # With no loop of its own, it must not follow the trips of one around it.
    serial_axis = choice.serial_axis if choice.trips > 1 else None
    x_loop, w_loop, sum_loop = (
        None if axis is None else SerialLoop(axis % len(shape), choice.trips)
        for axis, shape in zip(_LOOP_AXES[serial_axis], shapes, strict=True)
    )

    operands, relayouts = with_relayouts(
        placer, given, chosen, (x_layout, x_loop), (w_layout, w_loop), copies
    )
    w = placer.fetch("weights", operands.weights, w_layout, w_loop, zeroed=(-2,))
    placer.suit(operands.activations, x_layout, x_loop)
    placer.spread(operands.image)
    x = placer.fetch("activations", operands.activations, x_layout, x_loop, zeroed=(-1,))
    vectors = [
        fetch_broadcast(placer, "bias", vector.broadcast(operands.sums), layout, sum_loop)
        for vector in operands.vectors
    ]

    stored, trips = (layout.unrolled(sum_loop.axis), choice.trips) if sum_loop else (layout, 1)
    result = sums = placer.tensor("activation", stored, problem.epilogue.result, trips=trips)
    if problem.partials != result.dtype:
        sums, sum_loop = placer.tensor("temporary", layout, problem.partials, "sums"), None
    teams = int(sum_teams(placer.target, partials_layout.shards, problem.partials))
    partials, adds = add_partials(placer, partials_layout, layout, sums, teams)
    epilogue = None
    if problem.finish.instructions:
        finish = Map(problem.finish, stored.block, stored.chunk, (None, *(block for _, block in vectors)))
        in_place = Move(placer.read(placer.as_value(sums)), sums, sum_loop.axis if sum_loop else None)
        epilogue = Kernel(finish, layout, (in_place, *(move for move, _ in vectors)), result)

    vertex = problem.vertex(choice.method, choice.block, accumulates=serial_axis == INPUTS)
    multiply = Kernel(vertex, partials_layout, (x, w), partials)
    macs = (op.useful_macs if isinstance(op, Conv) else None) or problem.macs
    results, limit = (Placement(result, operands.result),), placer.settings.temp_limit(op.hints)
    return ContractionPlan(
        placer.site, results, chosen.cost.cycles, chosen, limit, macs, relayouts, multiply, adds, epilogue
    )


def _run_bytes(placer: Placer, value: Value) -> int:
    """A power of two, so that layers whose runs differ a little share one plan."""
    if not (found := placer.find(value)) or prod(value.shape) == 1:
        return LONG_RUN_BYTES
    return min(1 << (run_length(found) * value.dtype.itemsize).bit_length() - 1, LONG_RUN_BYTES)


def operand_layouts(
    operands: Operands, chosen: Candidate, tiles: Ints
) -> tuple[Layout, Layout, Layout, Layout]:
    """Of the activations, the weights, the partial sums and the finished sums.

    Neighbouring tiles differ in their output channels, so they want the same activations.
    """
    choice = chosen.choice
    *field, groups, inputs, outputs = choice.parts
    numbered = tiles[: choice.tiles].reshape(groups, inputs, *field, choice.pitch)[..., :outputs]
    grid = np.moveaxis(numbered, (0, 1), (GROUPS, INPUTS))
    vertex = chosen.problem.vertex(choice.method, choice.block)
    x_block, w_block, sum_block = vertex.blocks

    slides = (size * stride for size, stride in zip(vertex.positions, vertex.window.stride, strict=True))
    x_step = (vertex.batch, *slides, *x_block[-2:])
    w_tiles = grid.reshape(-1, *(1 for _ in vertex.window.size), groups, inputs, outputs)
    partials = Layout.of(operands.sums, sum_block, np.moveaxis(grid, INPUTS, 0))
    return (
        Layout.of(operands.activations.shape, x_block, np.moveaxis(grid, OUTPUTS, 0), x_step),
        Layout.of(operands.weights.shape, w_block, w_tiles),
        partials,
        partials.cut(sum_chunk(prod(sum_block), inputs, chosen.problem.partials)),
    )
