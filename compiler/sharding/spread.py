"""Follows a cut from one op to its neighbours, forwards and backwards, for as long as it costs nothing."""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping

from ..ir.graph import Graph, Node
from ..ir.ops import Contraction, Gather, Source, State
from ..ir.training import OPTIMIZER
from .rules import RESULT, Cut, cut_of


class Spreader:
    def __init__(self, graph: Graph) -> None:
        self.cuts: dict[Node, Cut] = {}
        self._readers: dict[Node, list[tuple[Node, int]]] = defaultdict(list)
        self._namesakes: dict[str, list[Node]] = defaultdict(list)  # a state, as different stages find it
        for node in graph.nodes:
            if isinstance(node.op, State):
                self._namesakes[node.op.name].append(node)
            for port, operand in enumerate(node.inputs):
                self._readers[operand].append((node, port))

    def spread(
        self,
        start: tuple[Node, int, int],
        members: int,
        allows: Callable[[Node, Cut], bool],
        passes_on: Callable[[Node], bool] | None = None,
    ) -> Mapping[Node, Cut]:
        """From an op, a port and a step. The cuts count only once they are added to `cuts`.

        With `passes_on`, it stops at the other ops, and goes on only to their weights. Without, it goes as
        far as it can, and gives nothing if some reader would need the whole of a computed value.
        """
        found: dict[Node, Cut] = {}
        waiting = deque([start])
        while waiting:
            node, port, step = waiting.popleft()
            cut, known = cut_of(node, port, step, members), found.get(node) or self.cuts.get(node)
            if cut is None or known or not allows(node, cut):
                is_computed = port != RESULT and not isinstance(node.inputs[port].root.op, Source)
                if (
                    not passes_on
                    and is_computed
                    and (cut is None or cut != known)
                    and not (known and has_weights(node))
                ):
                    return {}
                continue
            found[node], goes_on = cut, not passes_on or passes_on(node)
            if cut.result and goes_on:
                waiting += [(reader, position, cut.result) for reader, position in self._readers[node]]
            if cut.result and isinstance(node.op, State):
                waiting += [(own, RESULT, cut.result) for own in self._namesakes[node.op.name]]
            pairs = zip(node.inputs, cut.inputs, strict=True)
            waiting += [(x, RESULT, own) for x, own in pairs if own and (goes_on or is_weight(x))]
        return found


def is_weight(node: Node) -> bool:
    op = node.root.op
    return node.is_constant() or (isinstance(op, State) and op.category == "weight")


def has_weights(node: Node) -> bool:
    """Whether it is a layer: a contraction with a weight, or a lookup in one."""
    factors = node.inputs[: 2 if isinstance(node.op, Contraction) else isinstance(node.op, Gather)]
    return any(is_weight(x) and x.root.size > 1 for x in factors)


def is_optimizers(node: Node) -> bool:
    return bool(node.origins) and node.origins[0].op.startswith(OPTIMIZER)
