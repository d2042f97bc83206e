"""Plans reductions, scans, sorts and poolings: each tile fetches a block, and works within it."""

from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from ...tiles.costs.vertex import vertex_cycles
from ...tiles.numbers import FLOAT, Shape, ceil_div, inverse_order
from ...tiles.program.index_map import IndexMap
from ...tiles.program.layout import Layout
from ...tiles.program.vertices import (
    MaxPoolIndices,
    PlacedPool,
    Pool,
    Reduce,
    Scan,
    Sort,
    Unpool,
    Window,
    neutral,
)
from ...tiles.target import Target
from ..ir import ops
from ..ir.graph import Node
from ..ir.value import Value
from .moves import plan_kernels
from .placement import Placer, alias
from .plans import Kernel, KernelPlan, Move, Placement, Tensor
from .splits import block_choices, channel_grain, incoming, phase_cycles


def plan_reduce(placer: Placer, node: Node, op: ops.Reduce) -> KernelPlan:
    """Keep the axes in the order in which they are stored, so that the exchange moves long runs."""
    x = Value.of(node.inputs[0])
    placer.spread(x)
    stored = [axis for axis in placer.source_order(x) if x.shape[axis] > 1]
    innermost = max(stored.index(axis) for axis in op.axes)
    outer = [axis for axis in range(len(x.shape)) if axis not in stored]
    outer += [axis for axis in stored[:innermost] if axis not in op.axes]
    groups = (outer, [axis for axis in stored if axis in op.axes], stored[innermost + 1 :])
    order = [axis for group in groups for axis in group]
    x = x.permute(order).reshape([prod(x.shape[axis] for axis in group) for group in groups])

    whole, kernels = Reduce(op.combine, x.shape[0], x.shape[1], x.shape[2], x.dtype, node.dtype), []
    while x.shape[1] > 1:
        kernels.append(_reduce_stage(placer, x, replace(whole, depth=x.shape[1], dtype=x.dtype)))
        x = placer.as_value(kernels[-1].result)
    index = x.index.reshape([node.shape[axis] for axis in order]).permute(inverse_order(order))
    return plan_kernels(placer, whole, index, *kernels)


def _reduce_stage(placer: Placer, x: Value, whole: Reduce) -> Kernel:
    vertex = _best_reduce(placer.target, whole)
    block = (vertex.outer, vertex.depth, vertex.inner)
    parts = tuple(map(ceil_div, x.shape, block))
    tiles, is_last = placer.grid(parts), parts[1] == 1
    if not is_last and whole.combine in ("add", "mul") and whole.result.kind == "f":
        vertex = replace(vertex, result=FLOAT)

    padded = x.index.pad(1, 0, parts[1] * vertex.depth - whole.depth, neutral(whole.combine, x.dtype))
    fetched = placer.fetch("input", x.viewed(padded), Layout.of(padded.shape, block, tiles))
    layout = Layout.of((whole.outer, parts[1], whole.inner), (vertex.outer, 1, vertex.inner), tiles)
    result = placer.tensor("activation" if is_last else "temporary", layout, vertex.result)
    return Kernel(vertex, layout, (fetched,), result)


@lru_cache(maxsize=1024)
def _best_reduce(target: Target, whole: Reduce) -> Reduce:
    """The vertex for one stage. If it takes only part of the depth, further stages follow."""
    sizes = (whole.outer, whole.depth, whole.inner)
    blocks = block_choices(sizes, (1, 1, channel_grain(whole.inner, whole.dtype)), target.tiles, filler=0)
    outer, depth, inner = blocks = blocks[:, blocks[1] > 1]
    this_stage = replace(whole, outer=outer, depth=depth, inner=inner)
    row = np.where(inner == whole.inner, depth * inner, inner) * whole.dtype.itemsize
    fetch = incoming(this_stage.operand_bytes[0], row)
    cycles = phase_cycles(target, [fetch]) + vertex_cycles(target, this_stage)

    # The tiles that shared a block's depth share its results in the next stage.
    left = ceil_div(whole.depth, depth)
    next_stage = replace(whole, outer=ceil_div(outer, left), depth=left, inner=inner)
    fetch = incoming(next_stage.operand_bytes[0], inner * whole.dtype.itemsize)
    cycles = cycles + (left > 1) * (phase_cycles(target, [fetch]) + vertex_cycles(target, next_stage))
    outer, depth, inner = blocks[:, cycles.argmin()].tolist()
    return replace(whole, outer=outer, depth=depth, inner=inner)


def add_partials(
    placer: Placer, partials: Layout, sums: Layout, output: Tensor
) -> tuple[Tensor, Kernel | None]:
    """Where a vertex is to write its blocks, and the kernel that adds them if several tiles share each.

    Each tile that holds a shard of the sums gathers that shard of every partial block.
    """
    depth, blocks, size, dtype = partials.shards, prod(sums.grid), prod(sums.block), output.dtype
    if depth == 1:
        return output, None
    written, shape = placer.tensor("temporary", partials, dtype, "partials"), (depth, blocks, size)
    flat = Layout.of(shape, (1, 1, size), partials.tiles.reshape(1, depth, blocks, 1))
    columns = Layout.of(shape, (depth, 1, sums.chunk), sums.tiles.reshape(-1, blocks).T[None, None])
    source = Placement(alias(written, flat, dtype), IndexMap.identity(shape))
    gather = Move(source, placer.tensor("temporary", columns, dtype, "gathered"))
    return written, Kernel(Reduce("add", 1, depth, sums.chunk, dtype, dtype), sums, (gather,), output)


def plan_sweep(placer: Placer, node: Node, op: ops.Scan | ops.Sort) -> KernelPlan:
    outer, depth, inner = shape = (*node.shape, 1)[:3]
    sizes = (outer, depth, inner, node.dtype)
    whole = Scan(*sizes, op.combine) if isinstance(op, ops.Scan) else Sort(*sizes, op.run)
    vertex = _best_sweep(placer.target, whole)
    block = (vertex.outer, depth, vertex.inner)
    layout = Layout.of(shape, block, placer.grid(tuple(map(ceil_div, shape, block))))
    fetched = placer.fetch("input", Value.of(node.inputs[0]).reshape(shape), layout)
    kernel = Kernel(vertex, layout, (fetched,), placer.tensor("activation", layout, node.dtype))
    return plan_kernels(placer, whole, node.index, kernel)


@lru_cache(maxsize=1024)
def _best_sweep(target: Target, whole: Scan | Sort) -> Scan | Sort:
    grains = (1, channel_grain(whole.inner, whole.dtype))
    outer, inner = blocks = block_choices((whole.outer, whole.inner), grains, target.tiles, filler=0)
    part = replace(whole, outer=outer, inner=inner)
    row = np.where(inner == whole.inner, whole.depth * inner, inner) * whole.dtype.itemsize
    cycles = phase_cycles(target, [incoming(part.operand_bytes[0], row)]) + vertex_cycles(target, part)
    outer, inner = blocks[:, cycles.argmin()].tolist()
    return replace(whole, outer=outer, inner=inner)


def plan_pool(placer: Placer, node: Node, op: ops.Pool) -> KernelPlan:
    """Each tile fetches the windows of its block of positions, with their overlap."""
    whole, padding = _as_one_vertex(node, op)
    rank = len(whole.positions)
    channels_last = (0, *range(2, 2 + rank), 1)
    vertex = _best_pool(placer.target, whole)
    block = (vertex.batch, *vertex.positions, vertex.channels)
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
    return plan_kernels(placer, whole, index, kernel)


@lru_cache(maxsize=1024)
def _best_pool(target: Target, whole: Pool) -> Pool:
    """The vertex that each tile runs, given one that would do all of the work."""

    def part(block: Shape) -> Pool:
        return replace(whole, batch=block[0], positions=tuple(block[1:-1]), channels=block[-1])

    sizes = (whole.batch, *whole.positions, whole.channels)
    grains = (*(1 for _ in sizes[:-1]), channel_grain(whole.channels, whole.dtype))
    blocks = block_choices(sizes, grains, target.tiles, filler=int(np.argmax(sizes[:-1])))
    choices = part(tuple(blocks))
    fetch = incoming(sum(choices.operand_bytes[:-1]), choices.channels * whole.dtype.itemsize)
    cycles = phase_cycles(target, [fetch]) + vertex_cycles(target, choices)
    return part(tuple(blocks[:, cycles.argmin()].tolist()))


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
