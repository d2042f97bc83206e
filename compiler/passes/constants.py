"""Constant folding: what depends on weights alone is computed when they are copied.

A weight is never widened. Its codes stay on the tiles as they were stored, and are widened there.
"""

from collections.abc import Container
from dataclasses import replace
from typing import Any

from ...tiles.numbers import BOOL, COMPLEX, FOREIGN
from ...tiles.origin import merge_origins
from ..ir.graph import Graph, IsExclusive, Node, rewrite, substitute
from ..ir.ops import Aten, Constant
from ..ir.recipe import Computed, ModelTensor, Recipe
from ..translate import FREE_OPS, TRANSLATIONS

# These are the work that users come to measure, so they always run on the tiles.
_CONTRACTIONS = {"convolution", "convolution_backward", "linear", "matmul", "mm", "bmm", "mv", "dot"}
_CONTRACTIONS |= {"addmm", "addmv", "addbmm", "baddbmm"}


def fold_constants(graph: Graph) -> Graph:
    recipes: dict[Node, Recipe] = {}
    olds, widening = iter(graph.nodes), _widening(graph)

    def rule(node: Node, _: IsExclusive) -> Node | None:
        op, old = node.op, next(olds)
        if isinstance(op, Constant):
            recipes[node] = op.recipe
        if not _is_foldable(node, recipes):
            return None
        assert isinstance(op, Aten)
        recipe = Computed(op.name, op.bind(tuple(recipes[operand] for operand in node.inputs)), op.result)
        # A view stays a view, so that tied weights are stored on the chip once.
        if op.name not in FREE_OPS and old not in widening:
            origins = merge_origins(*(operand.origins for operand in node.inputs), node.origins)
            node = replace(node, op=Constant(recipe, node.shape), inputs=(), origins=origins)
        recipes[node] = recipe
        return node

    return rewrite(graph, rule)


def _is_foldable(node: Node, constant: Container[Node]) -> bool:
    if not isinstance(op := node.op, Aten) or op.is_random or op.name.partition(".")[0] in _CONTRACTIONS:
        return False
    return (
        "::" not in op.name and not op.name.startswith("_assert") and all(x in constant for x in node.inputs)
    )


def _widening(graph: Graph) -> set[Node]:
    """The ops on the way from a weight to a constant that would take more bytes for each of its values."""
    largest: dict[Node, Node | None] = {}  # the weight that each constant comes from
    used = set(graph.results)
    for node in graph.nodes:
        if isinstance(node.op, Constant):
            largest[node] = node
        elif _is_foldable(node, largest):
            weights = filter(None, (largest[x] for x in node.inputs))
            largest[node] = max(weights, key=lambda x: x.size_bytes, default=None)
        else:
            used.update(node.inputs)

    found: set[Node] = set()
    for node in reversed(largest):
        if node not in used or not (weight := largest[node]) or not isinstance(node.op, Aten):
            continue
        if node.op.name in FREE_OPS:
            used.update(node.inputs)
        elif node.dtype.kind == "f" and node.size_bytes > weight.size_bytes and weight.dtype != BOOL:
            way = [node]
            for own in way:
                way += [x for x in own.inputs if largest[x] is weight and x is not weight and x not in way]
            names = [own.op.name for own in way if isinstance(own.op, Aten)]
            is_wider = node.dtype.itemsize > weight.dtype.itemsize or any("shift" in name for name in names)
            has_types = all(own.dtype not in (COMPLEX, FOREIGN) for own in (*way, weight))
            # What the tiles cannot compute is still better folded than refused.
            if is_wider and has_types and all(name in TRANSLATIONS for name in names):
                found.update(way)
                used.update(x for own in way for x in own.inputs if largest[x] is not weight)
    return found


def share_constants(graph: Graph) -> Graph:
    """Equal ones become one, so that entry points which each fold or cut a weight store it once."""

    def spelled(arg: Any) -> Any:
        if isinstance(arg, ModelTensor | Computed):
            return arg.name if isinstance(arg, ModelTensor) else (arg.op, spelled(list(arg.args)), arg.result)
        return tuple(map(spelled, arg)) if isinstance(arg, list) else repr(arg)

    first: dict[object, Node] = {}

    def rule(node: Node) -> Node | None:
        if not isinstance(op := node.op, Constant):
            return None
        key = spelled(op.recipe), op.recipe_shape, op.packing, op.shardings, node.shape, node.dtype
        return first.setdefault(key, node)

    return substitute(graph, rule)
