"""Float8: each contraction rounds both of its operands, and the rest of the model stays as it is."""

from dataclasses import replace
from functools import cache

from ...tiles.numbers import FLOAT, DType
from ...tiles.origin import Origins
from ...tiles.program.vector_program import Instruction, VectorProgram
from ..ir.graph import Graph, IsExclusive, Node, Place, rewrite_everywhere
from ..ir.names import is_inside, require_modules
from ..ir.ops import Constant, Contraction, Elementwise
from ..ir.recipe import computed, converted, filled
from ..settings import Float8


def in_float8(graph: Graph, float8: Float8) -> Graph:
    require_modules(graph, float8.skipped, "enableFloat8")
    casts: dict[tuple[Node, Place], Node] = {}

    def rounded(x: Node, layer: Node) -> tuple[Node, int]:
        """Before any views, so that it is done once, and where the values are made."""
        root, index = x.through_views()
        if any(view.fill for view in index.views) or (x.size < root.size and root.inputs):
            root, index = x, x.index
        if isinstance(root.op, Constant):
            return weight(root).view(index, x.origins), float8.weight_exponent
        key = root, layer.place
        if key not in casts:
            casts[key] = _cast(root, float8.dtype, float8.activation_exponent, layer.origins[:1])
        return casts[key].view(index, x.origins if root is not x else ()), float8.activation_exponent

    @cache
    def weight(root: Node) -> Node:
        assert isinstance(root.op, Constant)
        scaled = computed("mul.Tensor", converted(root.op.recipe, FLOAT), 2.0**-float8.weight_exponent)
        bounded = computed("clamp.default", scaled, -float8.dtype.largest, float8.dtype.largest)
        op = replace(root.op, recipe=converted(bounded, float8.dtype))
        return replace(root, op=op, dtype=float8.dtype, label=None)

    def rule(node: Node, _: IsExclusive) -> Node | None:
        if not isinstance(node.op, Contraction) or node.inputs[0].dtype.kind != "f":
            return None
        if is_inside(node.origins[0].module, float8.skipped):
            return None
        (x, first), (weights, second) = (rounded(operand, node) for operand in node.inputs[:2])
        op = replace(node.op, exponent=first + second)
        return replace(node, op=op, inputs=(x, weights, *node.inputs[2:]))

    return rewrite_everywhere(graph, rule)


def _cast(x: Node, dtype: DType, exponent: int, origins: Origins) -> Node:
    """One instruction scales, saturates and rounds. The scale is a tensor, which each tile has to be sent."""
    scale = Node(Constant(filled((), 2.0**-exponent, FLOAT), ()), (), (), FLOAT, origins)
    steps = Instruction("scalar", FLOAT, value=dtype.largest), Instruction("saturate", dtype, (0, 1, 2))
    return Node(Elementwise(VectorProgram((x.dtype, FLOAT), steps)), (x, scale), x.shape, dtype, origins)
