"""Orders a training step, so that a gradient dies as soon as it is used.

The forward ops keep their order. After them, an op runs out of turn if that frees as much as it takes. So
each weight is updated once its gradient is there and nothing else reads it.
"""

from collections import Counter
from dataclasses import replace
from itertools import groupby

from ...tiles.origin import role_of
from ..ir.graph import FIRST_PLACE, Graph, Node, Place
from ..ir.ops import Control, Copy, HostCall, Member, MultiConv, Print, Source, State, View
from ..ir.training import OPTIMIZER

_FORWARD, _PREPARATION, _BACKWARD, _STEP = range(4)


def order_for_memory(graph: Graph, accumulation: int) -> Graph:
    """With accumulation, the optimizer's step becomes a stage of its own, which has that period."""
    graph = _with_copied_states(graph)
    phases, order = _phases(graph, accumulation > 1), _Order(graph)
    for phase, nodes in groupby(sorted(phases, key=phases.__getitem__), phases.__getitem__):
        order.extend(list(nodes), is_fixed=phase == _FORWARD)

    # A state's own place says where it is overwritten.
    phases |= {state: phases.get(value.root, _FORWARD) for state, value in graph.updates}
    new: dict[Node, Node] = {}

    def placed(node: Node) -> Node:
        if node not in new:
            place = Place(1, 0, accumulation) if phases.get(node.root) == _STEP else FIRST_PLACE
            new[node] = replace(node, inputs=tuple(map(placed, node.inputs)), place=place)
        return new[node]

    for node in (*order.done, *graph.nodes):
        placed(node)
    return graph.with_nodes(new.values(), new)


def _with_copied_states(graph: Graph) -> Graph:
    """An output that is a weight is copied early, so that its update can work in place."""
    copies = {
        x: Node(Copy(), (x,), x.shape, x.dtype, x.origins)
        for x in graph.outputs
        if isinstance(x.root.op, State)
    }
    return replace(
        graph, nodes=(*graph.nodes, *copies.values()), outputs=tuple(copies.get(x, x) for x in graph.outputs)
    )


def _phases(graph: Graph, accumulates: bool) -> dict[Node, int]:
    """For each op. The optimizer prepares what needs no gradient before the backward pass."""
    phases: dict[Node, int] = {}
    for node in (node for node in graph.nodes if not isinstance(node.op, Source | View)):
        role = role_of(node.origins)
        if role == "update" and accumulates:
            own = _STEP
        elif role == "forward":
            own = _FORWARD
        else:
            own = _PREPARATION if all(x.op.startswith(OPTIMIZER) for x in node.origins) else _BACKWARD
        phases[node] = max([own, *(phases.get(x.root, _FORWARD) for x in node.inputs)])
    return phases


class _Order:
    def __init__(self, graph: Graph) -> None:
        self.done: dict[Node, None] = {}
        self._readers = graph.readers()
        self._reads_left = Counter({node: len(own) for node, own in self._readers.items()})
        self._missing = Counter(
            reader for node, own in self._readers.items() for reader in own if not isinstance(node.op, Source)
        )
        self._results = {node.root for node in graph.results}
        self._replaced = {value.root: state for state, value in graph.updates}

    def extend(self, nodes: list[Node], is_fixed: bool) -> None:
        movable = set[Node]() if is_fixed else set(nodes)
        for node in nodes:
            waiting = self._run(node) if node not in self.done else []
            while waiting:
                if (
                    (other := waiting.pop()) in movable
                    and self._is_ready(other)
                    and self._frees_memory(other)
                ):
                    waiting += self._run(other)

    def _is_ready(self, node: Node) -> bool:
        return node not in self.done and not self._missing[node]

    def _run(self, node: Node) -> list[Node]:
        """Gives the ops that it may have made ready, or the last reader of something."""
        self.done[node], operands = None, _operands(node)
        self._missing.subtract(self._readers[node])
        self._reads_left.subtract(operands)
        lasts = [reader for x in operands if self._reads_left[x] == 1 for reader in self._readers[x]]
        return [*self._readers[node][::-1], *lasts]

    def _frees_memory(self, node: Node) -> bool:
        if isinstance(node.op, Member | MultiConv | Control | HostCall | Print):
            return isinstance(node.op, Member)
        dying = [x for x in _operands(node) if self._reads_left[x] == 1 and x not in self._results]
        if self._replaced.get(node) in dying:
            return True
        return sum(x.size_bytes for x in dying if not isinstance(x.op, Source)) >= node.size_bytes


def _operands(node: Node) -> list[Node]:
    return list(dict.fromkeys(x.root for x in node.inputs))
