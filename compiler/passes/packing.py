"""Weight packing: weights take the order that the tiles read them in, once, as they are loaded."""

from dataclasses import replace

from ...tiles.origin import merge_origins
from ...tiles.program.index_map import IndexMap
from ..ir.graph import Graph, IsExclusive, Node, rewrite
from ..ir.ops import Constant, Conv, Matmul, View


def pack_weights(graph: Graph) -> Graph:
    uses = graph.use_counts()

    def is_private(node: Node) -> bool:
        return uses[node] == 1 and (not isinstance(node.op, View) or is_private(node.inputs[0]))

    def rule(node: Node, _: IsExclusive) -> Node | None:
        op = node.op
        if not isinstance(op, Conv | Matmul):
            return None
        x, given, *vectors = node.inputs
        weights = given if op.packed else given.view(_tile_order(given.index, op))
        root, index = weights.through_views()
        # Weights that are computed, shared or broadcast stay as they are, and an exchange reorders them.
        if isinstance(root.op, Constant) and is_private(given) and not index.repeating_axes():
            origins = merge_origins(node.origins[:1], root.origins, given.origins)
            weights = Node(replace(root.op, packing=index), (), index.shape, root.dtype, origins)
        return replace(node, op=replace(op, packed=True), inputs=(x, weights, *vectors))

    return rewrite(graph, rule)


def _tile_order(index: IndexMap, op: Conv | Matmul) -> IndexMap:
    if isinstance(op, Matmul):
        return index.permute((1, 0))
    outputs, inputs, *size = index.shape
    grouped = index.reshape((op.groups, outputs // op.groups, inputs, *size))
    return grouped.permute((*range(3, 3 + len(size)), 0, 2, 1))
