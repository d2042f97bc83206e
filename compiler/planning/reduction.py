"""Chooses the blocks of poolings, reductions, scans and sorts."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from ...tiles.costs.vertex import vertex_cycles
from ...tiles.numbers import DType, Shape, ceil_div
from ...tiles.target import Target
from ...tiles.vertices import Pool, Reduce, Scan, Sort
from .splits import block_choices, phase_cycles, receipt

_CHANNEL_GROUP_BYTES = 32  # kept together, so that the next op also moves runs and not elements


def channel_grain(channels: int, dtype: DType) -> int:
    return min(channels, _CHANNEL_GROUP_BYTES // dtype.itemsize)


@lru_cache(maxsize=1024)
def plan_pool(target: Target, whole: Pool, tiles: int) -> Pool:
    """The vertex that each tile runs, given one that would do all of the work."""

    def part(block: Shape) -> Pool:
        return replace(whole, batch=block[0], positions=tuple(block[1:-1]), channels=block[-1])

    sizes = (whole.batch, *whole.positions, whole.channels)
    grains = (*(1 for _ in sizes[:-1]), channel_grain(whole.channels, whole.dtype))
    blocks = block_choices(sizes, grains, tiles, filler=int(np.argmax(sizes[:-1])))
    vertices = part(tuple(blocks))
    fetch = receipt(sum(vertices.operand_bytes[:-1]), vertices.channels * whole.dtype.itemsize)
    cycles = phase_cycles(target, [fetch]) + vertex_cycles(target, vertices)
    return part(tuple(blocks[:, cycles.argmin()].tolist()))


@lru_cache(maxsize=1024)
def plan_reduce(target: Target, whole: Reduce, tiles: int) -> Reduce:
    """The vertex for one stage. If it takes only part of the depth, further stages follow."""
    sizes = (whole.outer, whole.depth, whole.inner)
    blocks = block_choices(sizes, (1, 1, channel_grain(whole.inner, whole.dtype)), tiles, filler=0)
    outer, depth, inner = blocks = blocks[:, blocks[1] > 1]
    this_stage = replace(whole, outer=outer, depth=depth, inner=inner)
    row = np.where(inner == whole.inner, depth * inner, inner) * whole.dtype.itemsize
    cycles = phase_cycles(target, [receipt(this_stage.operand_bytes[0], row)]) + vertex_cycles(
        target, this_stage
    )

    # The tiles that shared a block's depth share its results in the next stage.
    left = ceil_div(whole.depth, depth)
    next_stage = replace(whole, outer=ceil_div(outer, left), depth=left, inner=inner)
    fetch = receipt(next_stage.operand_bytes[0], inner * whole.dtype.itemsize)
    cycles = cycles + (left > 1) * (phase_cycles(target, [fetch]) + vertex_cycles(target, next_stage))
    outer, depth, inner = blocks[:, cycles.argmin()].tolist()
    return replace(whole, outer=outer, depth=depth, inner=inner)


@lru_cache(maxsize=1024)
def plan_sweep(target: Target, whole: Scan | Sort, tiles: int) -> Scan | Sort:
    grains = (1, channel_grain(whole.inner, whole.dtype))
    outer, inner = blocks = block_choices((whole.outer, whole.inner), grains, tiles, filler=0)
    part = replace(whole, outer=outer, inner=inner)
    row = np.where(inner == whole.inner, whole.depth * inner, inner) * whole.dtype.itemsize
    cycles = phase_cycles(target, [receipt(part.operand_bytes[0], row)]) + vertex_cycles(target, part)
    outer, inner = blocks[:, cycles.argmin()].tolist()
    return replace(whole, outer=outer, inner=inner)
