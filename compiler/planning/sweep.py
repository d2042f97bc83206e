"""Plans scans and sorts: each tile fetches some whole rows, and works along them."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from ...tiles.costs.vertex import vertex_cycles
from ...tiles.numbers import ceil_div
from ...tiles.program.layout import Layout
from ...tiles.program.vertices import (
    Scan,
    Sort,
)
from ...tiles.target import Target
from ..ir import ops
from ..ir.graph import Node
from ..ir.value import Value
from .moves import plan_kernels
from .placement import Placer
from .plans import Kernel, KernelPlan
from .splits import block_choices, channel_grain, incoming, phase_cycles


def plan_sweep(placer: Placer, node: Node, op: ops.Scan | ops.Sort) -> KernelPlan:
    outer, depth, inner = shape = (*node.shape, 1)[:3]
    sizes = (outer, depth, inner, node.dtype)
    whole = Scan(*sizes, op.combine) if isinstance(op, ops.Scan) else Sort(*sizes, op.run)
    vertex = _best_sweep(placer.target, whole)
    block = (vertex.outer, depth, vertex.inner)
    layout = Layout.of(shape, block, placer.grid(tuple(map(ceil_div, shape, block))))
    fetched = placer.fetch("input", Value.of(node.inputs[0]).reshape(shape), layout)
    kernel = Kernel(vertex, layout, (fetched,), placer.tensor("activation", layout, node.dtype))
    return plan_kernels(placer, node, whole, node.index, kernel)


@lru_cache(maxsize=1024)
def _best_sweep(target: Target, whole: Scan | Sort) -> Scan | Sort:
    grains = (1, channel_grain(whole.inner, whole.dtype))
    outer, inner = blocks = block_choices((whole.outer, whole.inner), grains, target.tiles, filler=0)
    part = replace(whole, outer=outer, inner=inner)
    row = np.where(inner == whole.inner, whole.depth * inner, inner) * whole.dtype.itemsize
    cycles = phase_cycles(target, [incoming(part.operand_bytes[0], row)]) + vertex_cycles(target, part)
    outer, inner = blocks[:, cycles.argmin()].tolist()
    return replace(whole, outer=outer, inner=inner)
