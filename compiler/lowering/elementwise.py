"""Elementwise ops run where one of their inputs already rests, and the others come to it."""

from math import prod

from ...tiles.index_map import IndexMap
from ...tiles.layout import Layout
from ...tiles.numbers import Shape, inverse_order
from ...tiles.program import Port, Region
from ...tiles.vertices import Map
from ..graph import Node
from ..ops import Elementwise
from ..value import Value
from .steps import Lowered, compute, exchange
from .storage import Fetched, Home, Loop, Site, Storage

_SMALL_BLOCK = 1024  # elements; a broadcast this small is sent whole, however little of it a tile needs


def lower_elementwise(storage: Storage, site: Site, node: Node, op: Elementwise) -> Lowered:
    values = [Value.of(operand).broadcast(node.shape) for operand in node.inputs]
    preferred = [] if op.overwrites is None else [values[op.overwrites]]
    layout, index, inverse = _choose_layout(storage, node, [*preferred, *values])
    operands = [
        fetch_broadcast(storage, site, f"input{position}", value.viewed(inverse.then(value.index)), layout)
        for position, value in enumerate(values)
    ]

    if (
        op.overwrites is not None
        and operands[op.overwrites][1] is None
        and not operands[op.overwrites][0].transfers
    ):
        result = Region(operands[op.overwrites][0].port.buffer, layout, node.dtype)
    else:
        result = storage.region(site, "activation", layout, node.dtype)
    vertex = Map(op.program, layout.block, layout.chunk, tuple(block for _, block in operands))
    steps = exchange(transfer for fetched, _ in operands for transfer in fetched.transfers)
    steps.append(compute(vertex, layout, (fetched.port for fetched, _ in operands), Port(result.buffer)))
    return Lowered(steps, Home(result, index))


def fetch_broadcast(
    storage: Storage, site: Site, role: str, value: Value, layout: Layout, loop: Loop | None = None
) -> tuple[Fetched, Shape | None]:
    """An input of a `Map` vertex, and its block if the vertex is to broadcast that."""
    axes = value.index.repeating_axes()
    compact = layout.collapsed(axes)
    if not axes or prod(compact.block) > max(layout.chunk, _SMALL_BLOCK):
        return storage.fetch(site, role, value, layout, loop), None
    index = value.index
    for axis in axes:
        index = index.slice(axis, 0, 1)
    loop = None if loop and loop.axis in axes else loop
    return storage.fetch(site, role, value.viewed(index), compact, loop), compact.block


def _choose_layout(storage: Storage, node: Node, values: list[Value]) -> tuple[Layout, IndexMap, IndexMap]:
    """A layout, the result as a map of it, and it as a map of the result."""
    for value in values:
        if value.root in storage.homes:
            layout, index = storage.homes[value.root].region.layout, storage.in_home(value)
            if inverse := index.inverse(layout.shape):
                return layout, index, inverse
    order = storage.source_order(min(values, key=lambda value: len(value.index.repeating_axes())))
    inverse = node.index.permute(order)
    index = IndexMap.identity(inverse.shape).permute(inverse_order(order))
    return storage.even_layout(inverse.shape, node.dtype), index, inverse
