"""Float8: each contraction rounds both of its operands, and the rest of the model stays as it is."""

from dataclasses import replace
from functools import cache

from ...tiles.numbers import FLOAT, DType
from ...tiles.origin import Origins
from ...tiles.program.vector_program import Instruction, VectorProgram
from ..ir.graph import Graph, IsExclusive, Node, Place
from ..ir.names import is_inside, require_modules
from ..ir.ops import Collective, Constant, Contraction, Elementwise
from ..ir.recipe import computed, converted, filled
from ..settings import Float8
from .shared_weights import rewrite_with_weights


def in_float8(graph: Graph, float8: Float8) -> Graph:
    require_modules(graph, float8.skipped, "enableFloat8")
    casts: dict[tuple[Node, Place], Node] = {}

    def rounded(x: Node, layer: Node) -> tuple[Node, int]:
        """Before any views, so that it is done once, and where the values are made."""
        root, index = x.through_views()
        is_padded = any(view.fill for view in index.views)
        if _is_stored(root) and not is_padded:
            return weight(root).view(index, x.origins), float8.weight_exponent
        if is_padded or (x.size < root.size and root.inputs):
            root, index = x, x.index
        exponent = float8.weight_exponent if x.is_constant() else float8.activation_exponent
        key = root, layer.place
        if key not in casts:
            casts[key] = _cast(root, float8.dtype, exponent, layer.origins[:1])
        return casts[key].view(index, x.origins if root is not x else ()), exponent

    @cache
    def weight(root: Node) -> Node:
        if not isinstance(root.op, Constant):
            return replace(root, inputs=(weight(root.inputs[0]),), dtype=float8.dtype, label=None)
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

    return rewrite_with_weights(graph, rule)


def _is_stored(x: Node) -> bool:
    """Whether it is a weight, perhaps one that chips have gathered from their parts."""
    op = x.root.op
    is_gathered = isinstance(op, Collective) and op.kind == "all-gather"
    return _is_stored(x.root.inputs[0]) if is_gathered else isinstance(op, Constant)


def _cast(x: Node, dtype: DType, exponent: int, origins: Origins) -> Node:
    """One instruction scales, saturates and rounds. The scale is a tensor, which each tile has to be sent."""
    scale = Node(Constant(filled((), 2.0**-exponent, FLOAT), ()), (), (), FLOAT, origins)
    steps = Instruction("scalar", FLOAT, value=dtype.largest), Instruction("saturate", dtype, (0, 1, 2))
    return Node(Elementwise(VectorProgram((x.dtype, FLOAT), steps)), (x, scale), x.shape, dtype, origins)
