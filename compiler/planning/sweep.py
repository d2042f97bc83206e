"""Plans scans and sorts: each tile fetches some whole rows, and works along them."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from ...tiles.numbers import Count, ceil_div
from ...tiles.program.layout import Layout
from ...tiles.program.vertices import (
    Scan,
    Sort,
)
from ...tiles.target import Target
from ..ir import ops
from ..ir.graph import Node
from ..ir.value import Value
from .grids import GridSearch
from .moves import plan_kernels
from .placement import Placer
from .plans import Kernel, KernelPlan
from .splits import channel_grain


def plan_sweep(placer: Placer, node: Node, op: ops.Scan | ops.Sort) -> KernelPlan:
    outer, depth, inner = shape = (*node.shape, 1)[:3]
    sizes = (outer, depth, inner, node.dtype)
    whole = Scan(*sizes, op.combine) if isinstance(op, ops.Scan) else Sort(*sizes, op.run)
    search = _search(placer.target, whole)
    vertex = search.vertex(block := search.block(placer.site.forced))
    layout = Layout.of(shape, block, placer.grid(tuple(map(ceil_div, shape, block))))
    fetched = placer.fetch("input", Value.of(node.inputs[0]).reshape(shape), layout)
    kernel = Kernel(vertex, layout, (fetched,), placer.tensor("activation", layout, node.dtype))
    return plan_kernels(placer, node, whole, node.index, kernel, search=search)


@lru_cache(maxsize=1024)
def _search(target: Target, whole: Scan | Sort) -> GridSearch:
    def run_bytes(part: Scan | Sort) -> Count:
        return (
            np.where(part.inner == whole.inner, whole.depth * part.inner, part.inner) * whole.dtype.itemsize
        )

    sizes = {"outer": whole.outer, "depth": whole.depth, "inner": whole.inner}
    grains = (1, whole.depth, channel_grain(whole.inner, whole.dtype))
    return GridSearch(
        target, sizes, grains, 0, lambda block: replace(whole, outer=block[0], inner=block[2]), run_bytes
    )
