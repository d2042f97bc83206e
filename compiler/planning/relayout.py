"""An operand that is stored in another order is transposed once, and not by every tile that reads it."""

from dataclasses import replace
from math import prod
from typing import TypeAlias

import numpy as np

from ...tiles.costs.exchange import receive_cycles
from ...tiles.numbers import ceil_div, inverse_order
from ...tiles.program.layout import Layout
from ..ir.value import Value
from .moves import contiguous_size, run_length
from .operands import Operands
from .placement import Placer, SerialLoop, dithered, shard_size
from .plans import Move
from .problem import Candidate
from .splits import code_price, incoming

Wanted: TypeAlias = tuple[Layout, SerialLoop | None]


def with_relayouts(
    placer: Placer,
    given: Operands,
    chosen: Candidate,
    x: Wanted,
    w: Wanted,
    copies: dict[Value, Value] | None,
) -> tuple[Operands, tuple[Move, ...]]:
    """The operands, unrolled. `copies` has the relayouts that the members of a group share."""
    axes, moves = chosen.choice.unrolled_axes, list[Move]()
    unrolled, shared = given.unrolled(axes), {} if copies is None else copies

    def evenly(role: str, value: Value, groups_axis: int) -> Value:
        # Unrolled taps join the channels of their own group, so the groups go outside them.
        own = range(len(value.shape))
        unrolls = given.window.along(axes).taps > 1
        order = sorted(own, key=lambda axis: not (unrolls and axis == own[groups_axis]))
        if (ordered := value.permute(order)) not in shared:
            shared[ordered], move = placer.relayout(role, ordered)
            moves.append(move)
        return shared[ordered].permute(inverse_order(order))

    def in_blocks(role: str, value: Value, stored: Value, wanted: Wanted) -> Value | None:
        repeats = prod(value.shape) > prod(stored.shape) or wanted[0].step != wanted[0].block
        if repeats or copies is not None or not (layout := _among_readers(placer, value, *wanted)):
            return None
        moves.append(Move(placer.read(value), placer.tensor("temporary", layout, value.dtype, role)))
        return placer.as_value(moves[-1].destination)

    activations = weights = None
    if chosen.cost.relayouts_activations:
        role = "relayout of activations"
        if not (activations := in_blocks(role, unrolled.activations, given.image, x)):
            given = replace(given, image=evenly(role, given.image, -2))
    if chosen.cost.relayouts_weights:
        role = "relayout of weights"
        if not (weights := in_blocks(role, unrolled.weights, given.weights, w)):
            given = replace(given, weights=evenly(role, given.weights, -3))
    operands = given.unrolled(axes) if moves or shared else unrolled
    if activations:
        operands = replace(operands, image=activations, unrolling=activations.index)
    return replace(operands, weights=weights or operands.weights), tuple(moves)


def _among_readers(placer: Placer, value: Value, wanted: Layout, loop: SerialLoop | None) -> Layout | None:
    """Each block on tiles that want it, so that they hear from few others. None, if that does not pay."""
    target, size, itemsize = placer.target, prod(wanted.block), value.dtype.itemsize
    trips = loop.trips if loop else 1
    even = shard_size(prod(value.shape), target.tiles, value.dtype)
    chunks = np.minimum(shard_size(size, wanted.shards, value.dtype) << np.arange(6), size)
    held, pieces = np.append(even, trips * chunks), np.append(min(even, contiguous_size(wanted)), chunks)
    writing = receive_cycles(target, incoming(held * itemsize, run_length(placer.read(value)) * itemsize))
    reading = ceil_div(size, pieces) * (trips * target.exchange_run_cycles + code_price(target))
    if not (best := (writing + reading).argmin()):
        return None
    layout = wanted.cut(int(pieces[best]), dithered(target, value.shape).argsort())
    return layout.unrolled(loop.axis) if loop else layout
