"""Elementwise ops run where one of their inputs is stored, and the others come to it."""

from math import prod

from ...tiles.numbers import Shape, inverse_order
from ...tiles.program.index_map import IndexMap
from ...tiles.program.layout import Layout
from ...tiles.program.vertices import Map
from ..ir.graph import Node
from ..ir.ops import Elementwise
from ..ir.value import Value
from .moves import plan_kernels
from .placement import Placer, SerialLoop, alias
from .plans import Kernel, KernelPlan, Move

_SMALL_BLOCK = 1024  # elements; a broadcast this small is sent whole, however little of it a tile needs


def plan_elementwise(placer: Placer, node: Node, op: Elementwise) -> KernelPlan:
    values = [Value.of(operand).broadcast(node.shape) for operand in node.inputs]
    preferred = [] if op.overwrites is None else [values[op.overwrites]]
    layout, index, inverse = _choose_layout(placer, node, [*preferred, *values])
    fetched = [
        fetch_broadcast(placer, f"input{position}", value.through(inverse), layout)
        for position, value in enumerate(values)
    ]
    operands, blocks = zip(*fetched, strict=True)
    if op.overwrites is not None and blocks[op.overwrites] is None and not operands[op.overwrites].is_needed:
        result = alias(operands[op.overwrites].destination, layout, node.dtype)
    else:
        result = placer.tensor("activation", layout, node.dtype)
    kernel = Kernel(Map(op.program, layout.block, layout.chunk, blocks), layout, operands, result)
    return plan_kernels(placer, Map(op.program, node.shape, node.size, blocks), index, kernel)


def fetch_broadcast(
    placer: Placer, role: str, value: Value, layout: Layout, loop: SerialLoop | None = None
) -> tuple[Move, Shape | None]:
    """An input of a `Map` vertex, and its block if the vertex is to broadcast that."""
    axes = value.index.repeating_axes()
    if not axes or prod((compact := layout.collapsed(axes)).block) > max(layout.chunk, _SMALL_BLOCK):
        return placer.fetch(role, value, layout, loop), None
    for axis in axes:
        value = value.viewed(value.index.slice(axis, 0, 1))
    loop = None if loop and loop.axis in axes else loop
    return placer.fetch(role, value, compact, loop), compact.block


def _choose_layout(placer: Placer, node: Node, values: list[Value]) -> tuple[Layout, IndexMap, IndexMap]:
    """A layout, the result as a map of it, and it as a map of the result."""
    for value in values:
        if (found := placer.find(value)) and (inverse := found.index.inverse(found.tensor.layout.shape)):
            return found.tensor.layout, found.index, inverse
    order = placer.source_order(min(values, key=lambda value: len(value.index.repeating_axes())))
    inverse = node.index.permute(order)
    index = IndexMap.identity(inverse.shape).permute(inverse_order(order))
    return placer.even_layout(inverse.shape, node.dtype), index, inverse
