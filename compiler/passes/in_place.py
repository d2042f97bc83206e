"""In-place updates: capture turns them into copies, and this pass turns copies back into them."""

from dataclasses import replace

from ..graph import Graph, IsExclusive, Node, rewrite
from ..ops import Constant, Elementwise, State, View


def update_in_place(graph: Graph) -> Graph:
    """Let an elementwise op overwrite an input that nothing reads after it."""
    last_reader: dict[Node, Node | None] = {}
    for node in graph.nodes:
        if not isinstance(node.op, View):
            last_reader |= {operand.through_views()[0]: node for operand in node.inputs}
    last_reader |= {result.through_views()[0]: None for result in graph.results}
    new_value = dict(graph.updates)

    def choice(node: Node) -> int | None:
        candidates = []
        for position, operand in enumerate(node.inputs):
            root, index = operand.through_views()
            is_kept = isinstance(root.op, Constant | State) and new_value.get(root) is not node
            is_same_size = operand.shape == node.shape and operand.dtype.itemsize == node.dtype.itemsize
            if is_kept or not is_same_size or last_reader[root] is not node:
                continue
            # A state keeps one layout, so it is overwritten only element for element.
            if operand is root if root in new_value else index.inverse(root.shape):
                candidates.append((root not in new_value, not root.inputs, position))
        return min(candidates)[-1] if candidates else None

    choices = iter([choice(node) if isinstance(node.op, Elementwise) else None for node in graph.nodes])

    def rule(node: Node, _: IsExclusive) -> Node | None:
        position = next(choices)
        if isinstance(node.op, Elementwise):
            return replace(node, op=replace(node.op, overwrites=position))
        return None

    return rewrite(graph, rule)
