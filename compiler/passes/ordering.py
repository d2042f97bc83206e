"""Orders a training step, so that a gradient dies as soon as it is used.

The forward ops keep their order. After them, an op runs out of turn if that frees as much as it takes. So
each weight is updated once its gradient is there and nothing else reads it.
"""

from collections import Counter
from dataclasses import replace
from itertools import groupby

from ...tiles.origin import role_of
from ..ir.graph import Graph, Node, Place
from ..ir.ops import (
    Collective,
    Control,
    Copy,
    HostCall,
    Link,
    Member,
    MultiConv,
    Print,
    Source,
    Stash,
    State,
    Unstash,
    View,
)
from ..ir.training import OPTIMIZER
from .stages import is_accumulator

_FORWARD, _REDUCTION, _PREPARATION, _BACKWARD = range(4)


def order_for_memory(graph: Graph, reduces_first: bool) -> Graph:
    """`reduces_first` puts all all-reduces together, which needs all gradients on the tiles at once."""
    graph = _with_copied_states(graph)
    phases, order = _phases(graph, reduces_first), _Order(graph)
    for (_, phase), nodes in groupby(sorted(phases, key=phases.__getitem__), phases.__getitem__):
        # All-reduces of one type become one, if they are neighbours.
        own = sorted(nodes, key=lambda node: node.dtype.name * (phase == _REDUCTION))
        order.extend(own, is_fixed=phase <= _REDUCTION)
    return graph.with_ends((*order.done, *graph.nodes), graph.outputs, graph.updates)


def _with_copied_states(graph: Graph) -> Graph:
    """An output that is a weight is copied early, so that its update can work in place."""
    places = sorted({node.place for node in graph.nodes}, reverse=True)
    firsts = {place.chip: place for place in places}
    copies = {
        x: Node(Copy(), (x,), x.shape, x.dtype, x.origins, place=firsts[at.chip] if at.wave else at)
        for x in graph.outputs
        if isinstance(x.root.op, State) and (at := x.root.place)
    }
    return replace(
        graph, nodes=(*graph.nodes, *copies.values()), outputs=tuple(copies.get(x, x) for x in graph.outputs)
    )


def _phases(graph: Graph, reduces_first: bool) -> dict[Node, tuple[Place, int]]:
    """For each op. The optimizer prepares what needs no gradient before the backward pass."""
    phases: dict[Node, tuple[Place, int]] = {}

    def is_gradient(x: Node, reader: Place) -> bool:
        """As it enters an update's stage."""
        place, phase = phases.get(x, (reader, _PREPARATION))
        return x.size > 1 and (
            is_accumulator(x) or isinstance(x.op, Link) or place != reader or phase == _REDUCTION
        )

    for node in (node for node in graph.nodes if not isinstance(node.op, Source | View)):
        earlier = [phases[x.root] for x in node.inputs if x.root in phases]
        if isinstance(node.op, Unstash):
            own = _BACKWARD
        elif role_of(node.origins) == "forward":
            own = _FORWARD
        elif node.place.wave and node.op == Collective("all-reduce", "replicas"):
            is_first = reduces_first and all(place != node.place for place, _ in earlier)
            own = _REDUCTION if is_first else _BACKWARD
        else:
            is_optimizers = all(x.op.startswith(OPTIMIZER) for x in node.origins)
            has_gradient = node.place.wave and any(is_gradient(x.root, node.place) for x in node.inputs)
            own = _PREPARATION if is_optimizers and not has_gradient else _BACKWARD
        phases[node] = max([(node.place, own), *earlier])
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
        movable = {node for node in nodes if not is_fixed or isinstance(node.op, Stash)}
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
        if isinstance(node.op, Member | MultiConv | Control | HostCall | Print | Unstash):
            return isinstance(node.op, Member)
        dying = [x for x in _operands(node) if self._reads_left[x] == 1 and x not in self._results]
        state = self._replaced.get(node)
        if state in dying or (state and isinstance(node.op, Collective) and not self._reads_left[state]):
            return True
        return sum(x.size_bytes for x in dying if not isinstance(x.op, Source)) >= node.size_bytes


def _operands(node: Node) -> list[Node]:
    return list(dict.fromkeys(x.root for x in node.inputs))
