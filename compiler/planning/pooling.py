"""Plans poolings and their gradients."""

from dataclasses import replace
from functools import lru_cache, partial
from math import prod
from typing import Any

import numpy as np

from ...tiles.costs.vector import lanes
from ...tiles.numbers import Shape, ceil_div, inverse_order
from ...tiles.program.index_map import IndexMap
from ...tiles.program.layout import Layout
from ...tiles.program.vertices import (
    MaxPoolIndices,
    PlacedPool,
    Pool,
    Unpool,
    Window,
    neutral,
)
from ...tiles.target import Target
from ..forced import ByAxis
from ..ir import ops
from ..ir.graph import Node
from ..ir.value import Value
from .grids import GridSearch
from .moves import plan_kernels
from .placement import Placer
from .plans import Kernel, KernelPlan


def plan_pool(placer: Placer, node: Node, op: ops.Pool) -> KernelPlan:
    """Each tile fetches the windows of its block of positions, with their overlap."""
    whole, padding = _as_one_vertex(node, op)
    rank = len(whole.positions)
    channels_last = (0, *range(2, 2 + rank), 1)
    search = _search(placer.target, whole)
    vertex = _part(whole, block := search.block(placer.site.forced))
    parts = tuple(map(ceil_div, (whole.batch, *whole.positions, whole.channels), block))
    vertex = replace(vertex, grid=parts) if isinstance(vertex, PlacedPool) else vertex
    tiles = placer.grid(parts)
    step = tuple(size * stride for size, stride in zip(block, (1, *vertex.window.stride, 1), strict=True))

    fetched = []
    for role, operand in zip(("input", "indices"), node.inputs, strict=False):
        x = Value.of(operand).reshape((whole.batch, whole.channels, *operand.shape[-rank:]))
        x = x.permute(channels_last)
        placer.spread(x)
        for axis, (before, after) in enumerate(padding):
            x = x.viewed(x.index.pad(1 + axis, before, after, neutral(op.combine, x.dtype)))
        fetched.append(placer.fetch(role, x, Layout.of(x.shape, vertex.blocks[0], tiles, step)))

    layout = Layout.of(whole.blocks[-1], vertex.blocks[-1], tiles)
    kernel = Kernel(vertex, layout, tuple(fetched), placer.tensor("activation", layout, node.dtype))
    index = IndexMap.identity(layout.shape)
    for axis, (before, _) in enumerate(op.padding if isinstance(op, ops.Unpool) else ()):
        index = index.slice(1 + axis, before, node.shape[axis - rank])
    index = index.permute(inverse_order(channels_last)).reshape(node.shape)
    return plan_kernels(placer, node, whole, index, kernel, search=search)


@lru_cache(maxsize=1024)
def _search(target: Target, whole: Pool) -> GridSearch:
    """`whole` is a vertex that would do all of the work."""
    sizes: ByAxis = {"batch": whole.batch, "positions": whole.positions, "channels": whole.channels}
    grains = (1, *(1 for _ in whole.positions), min(whole.channels, 2 * lanes(target, whole.dtype)))
    filler = int(np.argmax((whole.batch, *whole.positions)))
    return GridSearch(
        target,
        sizes,
        grains,
        filler,
        partial(_part, whole),
        lambda part: part.channels * whole.dtype.itemsize,
    )


def _part(whole: Pool, block: Shape) -> Pool:
    return replace(whole, batch=block[0], positions=tuple(block[1:-1]), channels=block[-1])


def _as_one_vertex(node: Node, op: ops.Pool) -> tuple[Pool, ops.Padding]:
    """And the padding of its inputs."""
    x, window, rank = node.inputs[0], op.window, len(op.window.size)
    (*leading, channels), before = node.shape[:-rank], tuple(amount for amount, _ in op.padding)

    def common(positions: tuple[int, ...], window: Window) -> Any:
        return op.combine, prod(leading), positions, channels, window, x.dtype, node.dtype

    if isinstance(op, ops.MaxPoolIndices):
        return MaxPoolIndices(
            *common(node.shape[-rank:], window), field=x.shape[-rank:], before=before, grid=()
        ), op.padding
    if not isinstance(op, ops.Unpool):
        return Pool(*common(node.shape[-rank:], window)), op.padding
    # A position is one stride's worth of pixels. The windows that reach it are its own and a few before.
    field, ones = node.shape[-rank:], (1,) * rank
    depths = tuple(map(ceil_div, window.reach(ones), window.stride))
    positions = tuple(
        ceil_div(size + lead, stride) for size, lead, stride in zip(field, before, window.stride, strict=True)
    )
    padding = tuple(
        (depth - 1, count - own) for depth, count, own in zip(depths, positions, x.shape[-rank:], strict=True)
    )
    sizes = common(positions, Window(depths, ones, ones))
    return Unpool(*sizes, field=field, before=before, grid=(), scale=window.stride), padding
