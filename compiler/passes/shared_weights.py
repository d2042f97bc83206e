"""Lets a rule about weights reach into loops and branches, which take shared weights as parameters."""

from collections.abc import Callable
from dataclasses import replace

from ..ir.graph import Graph, IsExclusive, Node, rewrite, substitute
from ..ir.ops import Constant, Control, Loop, Parameter


def rewrite_with_weights(graph: Graph, rule: Callable[[Node, IsExclusive], Node | None]) -> Graph:
    """In a body the rule sees those weights as constants. What it makes of them is stored once, outside."""

    def anywhere(node: Node, is_exclusive: IsExclusive) -> Node | None:
        if not isinstance(op := node.op, Control):
            return rule(node, is_exclusive)
        first = op.carried + op.sequences if isinstance(op, Loop) else 1
        weights = {n: x for n, x in enumerate(node.inputs) if n >= first and isinstance(x.root.op, Constant)}
        bodies = [rewrite(_bound(body, weights), anywhere) for body in op.bodies]
        if not weights:
            return replace(node, op=replace(op, bodies=tuple(bodies)))
        borrowed: dict[Node, int] = {}

        def borrow(inner: Node) -> Node | None:
            if isinstance(inner.op, Parameter) and inner.op.index >= first:
                outer = node.inputs[inner.op.index]
            elif isinstance(inner.op, Constant):
                outer = inner
            else:
                return None
            index = borrowed.setdefault(outer, first + len(borrowed))
            return Node(Parameter(index), (), inner.shape, inner.dtype)

        op = replace(op, bodies=tuple(substitute(body, borrow) for body in bodies))
        return replace(node, op=op, inputs=(*node.inputs[:first], *borrowed))

    return rewrite(graph, anywhere)


def _bound(body: Graph, weights: dict[int, Node]) -> Graph:
    def rule(node: Node) -> Node | None:
        if not isinstance(node.op, Parameter) or node.op.index not in weights:
            return None
        root, index = weights[node.op.index].through_views()
        return root.view(index)

    return substitute(body, rule)
