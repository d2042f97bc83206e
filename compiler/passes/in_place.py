"""In-place updates: capture turns them into copies, and this pass turns copies back into them."""

from dataclasses import replace

from ..ir.graph import Graph, IsExclusive, Node, rewrite
from ..ir.ops import Collective, Constant, Elementwise, Link, Parameter, Scatter, State, View
from .stages import is_accumulator


def update_in_place(graph: Graph) -> Graph:
    """Let an elementwise op, a scatter or an all-reduce overwrite an input that nothing reads after it."""
    last_reader: dict[Node, Node | None] = {}
    for node in graph.nodes:
        if not isinstance(node.op, View):
            last_reader |= {operand.through_views()[0]: node for operand in node.inputs}
    last_reader |= {result.through_views()[0]: None for result in graph.results}
    new_value = dict(graph.updates)

    def may_overwrite(node: Node, operand: Node) -> bool:
        root, index = operand.through_views()
        is_same_size = operand.shape == node.shape and operand.dtype.itemsize == node.dtype.itemsize
        if not is_same_size or last_reader[root] is not node or not index.inverse(root.shape):
            return False
        if root not in new_value:
            # In a pipeline, a link's buffer is filled again while the result is still being sent.
            return is_accumulator(root) or not isinstance(root.op, Constant | State | Parameter | Link)
        # A state keeps one layout, so it is overwritten only element for element.
        maker, final = new_value[root].through_views()
        return maker is node and final.then(index) == root.index

    def choice(node: Node) -> int | None:
        roots = [operand.through_views()[0] for operand in node.inputs]
        if isinstance(node.op, Scatter | Collective):
            return 0 if roots.count(roots[0]) == 1 and may_overwrite(node, node.inputs[0]) else None
        candidates = [
            (root not in new_value, not root.inputs, position)
            for position, root in enumerate(roots)
            if isinstance(node.op, Elementwise) and may_overwrite(node, node.inputs[position])
        ]
        return min(candidates)[-1] if candidates else None

    choices = iter([choice(node) for node in graph.nodes])

    def rule(node: Node, _: IsExclusive) -> Node | None:
        position = next(choices)
        if isinstance(node.op, Elementwise | Scatter | Collective):
            return replace(node, op=replace(node.op, overwrites=position))
        return None

    return rewrite(graph, rule)
