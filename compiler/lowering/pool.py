"""Poolings: each tile fetches the windows of its block of positions, with their overlap."""

from dataclasses import replace
from math import prod
from typing import Any

from ...tiles import vertices
from ...tiles.index_map import IndexMap
from ...tiles.layout import Layout
from ...tiles.numbers import ceil_div, inverse_order
from ...tiles.program import Port
from ..graph import Node
from ..ops import Padding, Pool, Unpool, Winners
from ..planning.reduction import plan_pool
from ..value import Value
from .steps import Lowered, compute, exchange, tile_grid
from .storage import Home, Site, Storage


def lower_pool(storage: Storage, site: Site, node: Node, op: Pool) -> Lowered:
    whole, padding = _as_one_vertex(node, op)
    rank = len(whole.positions)
    channels_last = (0, *range(2, 2 + rank), 1)
    vertex = plan_pool(storage.target, whole, len(storage.tiles))
    block = (vertex.batch, *vertex.positions, vertex.channels)
    parts = tuple(map(ceil_div, (whole.batch, *whole.positions, whole.channels), block))
    vertex = replace(vertex, grid=parts) if isinstance(vertex, vertices.PlacedPool) else vertex
    tiles = tile_grid(storage.tiles, parts)
    step = tuple(size * stride for size, stride in zip(block, (1, *vertex.window.stride, 1), strict=True))

    fetched = []
    for role, operand in zip(("input", "indices"), node.inputs, strict=False):
        x = (
            Value.of(operand)
            .reshape((whole.batch, whole.channels, *operand.shape[-rank:]))
            .permute(channels_last)
        )
        storage.spread(site, x)
        for axis, (before, after) in enumerate(padding):
            x = x.viewed(x.index.pad(1 + axis, before, after, vertices.neutral(op.combine, x.dtype)))
        fetched.append(storage.fetch(site, role, x, Layout.of(x.shape, vertex.blocks[0], tiles, step)))

    layout = Layout.of(whole.blocks[-1], vertex.blocks[-1], tiles)
    result = storage.region(site, "activation", layout, node.dtype)
    steps = exchange(transfer for operand in fetched for transfer in operand.transfers)
    steps.append(compute(vertex, layout, [operand.port for operand in fetched], Port(result.buffer)))
    index = IndexMap.identity(layout.shape)
    for axis, (before, _) in enumerate(op.padding if isinstance(op, Unpool) else ()):
        index = index.slice(1 + axis, before, node.shape[axis - rank])
    index = index.permute(inverse_order(channels_last)).reshape(node.shape)
    return Lowered(steps, Home(result, index), plan={"split": list(parts)})


def _as_one_vertex(node: Node, op: Pool) -> tuple[vertices.Pool, Padding]:
    """And the padding of its inputs."""
    x, window, rank = node.inputs[0], op.window, len(op.window.size)
    (*leading, channels), before = node.shape[:-rank], tuple(amount for amount, _ in op.padding)

    def common(positions: tuple[int, ...], window: vertices.Window) -> Any:
        return op.combine, prod(leading), positions, channels, window, x.dtype, node.dtype

    if isinstance(op, Winners):
        return vertices.Winners(
            *common(node.shape[-rank:], window), field=x.shape[-rank:], before=before, grid=()
        ), op.padding
    if not isinstance(op, Unpool):
        return vertices.Pool(*common(node.shape[-rank:], window)), op.padding
    # A position is one stride's worth of pixels. The windows that reach it are its own and a few before.
    field, ones = node.shape[-rank:], (1,) * rank
    depths = tuple(map(ceil_div, window.reach(ones), window.stride))
    positions = tuple(
        ceil_div(size + lead, stride) for size, lead, stride in zip(field, before, window.stride, strict=True)
    )
    padding = tuple(
        (depth - 1, count - own) for depth, count, own in zip(depths, positions, x.shape[-rank:], strict=True)
    )
    sizes = common(positions, vertices.Window(depths, ones, ones))
    return vertices.Unpool(*sizes, field=field, before=before, grid=(), scale=window.stride), padding
