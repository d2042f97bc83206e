"""Plans a user's vertex: each tile fetches some whole rows of every input."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from ...tiles.numbers import Count, ceil_div
from ...tiles.program.layout import Layout
from ...tiles.program.vertices import Custom
from ...tiles.target import Target
from ..ir import ops
from ..ir.graph import Node
from ..ir.value import Value
from .grids import GridSearch
from .moves import plan_kernels
from .placement import Placer
from .plans import Kernel, KernelPlan


def plan_custom(placer: Placer, node: Node, op: ops.Custom) -> KernelPlan:
    rows, operands = node.shape[0], (*node.inputs, node)
    whole = Custom(
        op.name, rows, rows, tuple(x.shape[1] for x in operands), tuple(x.dtype for x in operands), 0
    )
    search = _search(placer.target, whole, op)
    each, _ = block = search.block(placer.site.forced)
    tiles = placer.grid((ceil_div(rows, each), 1))
    *wanted, layout = (Layout.of(x.shape, (each, x.shape[1]), tiles) for x in operands)
    moves = tuple(placer.fetch("input", Value.of(x), own) for x, own in zip(node.inputs, wanted, strict=True))
    kernel = Kernel(search.vertex(block), layout, moves, placer.tensor("activation", layout, node.dtype))
    return plan_kernels(placer, node, whole, node.index, kernel, search=search)


@lru_cache(maxsize=256)
def _search(target: Target, whole: Custom, op: ops.Custom) -> GridSearch:
    rows, cycles = np.array(op.cycles).T

    def part(block: tuple[Count, ...]) -> Custom:
        return replace(whole, rows=block[0], cycles=cycles[rows.searchsorted(block[0])])

    sizes = {"rows": whole.rows, "width": whole.widths[0]}
    return GridSearch(target, sizes, (1, whole.widths[0]), None, part, lambda own: own.operand_bytes[0])
