"""Constant folding: what depends on weights alone is computed when they are copied."""

from dataclasses import replace

from ...tiles.origin import merge_origins
from ..ir.graph import Graph, IsExclusive, Node, rewrite
from ..ir.ops import Aten, Constant
from ..ir.recipe import Computed, Recipe
from ..translate import FREE_OPS

# These are the work that users come to measure, so they always run on the tiles.
_CONTRACTIONS = {"convolution", "convolution_backward", "linear", "matmul", "mm", "bmm", "mv", "dot"}
_CONTRACTIONS |= {"addmm", "addmv", "addbmm", "baddbmm"}


def fold_constants(graph: Graph) -> Graph:
    recipes: dict[Node, Recipe] = {}

    def rule(node: Node, _: IsExclusive) -> Node | None:
        op = node.op
        if isinstance(op, Constant):
            recipes[node] = op.recipe
        if not isinstance(op, Aten) or op.is_random or op.name.partition(".")[0] in _CONTRACTIONS:
            return None
        if (
            "::" in op.name
            or op.name.startswith("_assert")
            or not all(operand in recipes for operand in node.inputs)
        ):
            return None
        recipe = Computed(op.name, op.bind(tuple(recipes[operand] for operand in node.inputs)), op.result)
        # A view stays a view, so that tied weights are stored on the chip once.
        if op.name not in FREE_OPS:
            origins = merge_origins(*(operand.origins for operand in node.inputs), node.origins)
            node = replace(node, op=Constant(recipe, node.shape), inputs=(), origins=origins)
        recipes[node] = recipe
        return node

    return rewrite(graph, rule)
