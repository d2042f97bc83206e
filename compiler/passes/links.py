"""Puts the nodes in the order of their stages, and a Link wherever one reads what another chip holds."""

from collections import defaultdict
from dataclasses import replace

from ...tiles.errors import Error
from ..ir.graph import FIRST_PLACE, Graph, Node, Place
from ..ir.ops import Constant, Copy, Link, Source, State, View


def link_stages(graph: Graph, is_pipelined: bool) -> Graph:
    if all(node.place == FIRST_PLACE for node in graph.nodes):
        return graph
    return _Linker(graph, is_pipelined).linked()


class _Linker:
    """Each chip has a copy of the weights that it reads. Inputs and states go with their first reader."""

    def __init__(self, graph: Graph, is_pipelined: bool) -> None:
        self._graph, self._is_pipelined = graph, is_pipelined
        self._changed = dict(graph.updates)
        self._places: list[Place] = []
        self._owners = self._find_owners()
        self._new: dict[Node, Node] = {}
        self._seen: dict[tuple[Node, Place], Node] = {}
        self._made: dict[Place, list[Node]] = defaultdict(list)

    def _find_owners(self) -> dict[Node, Place]:
        """Stages get numbers without gaps. Neighbours on one chip become one, as they could not overlap."""
        working = [node for node in self._graph.nodes if not isinstance(node.op, Source | View)]
        renamed = {}
        for place in sorted({node.place for node in working}) or [FIRST_PLACE]:
            if not self._places or self._places[-1].chip != place.chip:
                self._places.append(Place(len(self._places), place.chip))
            renamed[place] = self._places[-1]
        owners = {node: renamed[node.place] for node in working}
        for node in sorted(working, key=owners.__getitem__):
            for operand in node.inputs:
                owners.setdefault(_root(operand), owners[node])
        for state, value in self._graph.updates:
            owners.setdefault(state, owners.get(_root(value), self._places[0]))
        return defaultdict(lambda: self._places[0], owners)

    def linked(self) -> Graph:
        graph = self._graph
        writers = {state: self._writer(state) for state in self._changed}
        for node in graph.nodes:
            if not isinstance(node.op, View):
                owner = self._places[0] if self._is_weight(node) else self._owners[node]
                inputs = tuple(self._at(owner, operand) for operand in node.inputs)
                # A state's own place says where it is overwritten.
                self._new[node] = replace(node, inputs=inputs, place=writers.get(node, owner))
                self._made[owner].append(self._new[node])
        ends = {node: self._at(self._owners[_root(node)], node) for node in (*graph.outputs, *graph.checks)}
        updates = [(self._new[state], self._at(writers[state], value)) for state, value in graph.updates]
        return Graph(
            tuple(node for place in self._places for node in self._made[place]),
            tuple(ends[node] for node in graph.outputs),
            tuple(updates),
            tuple(ends[node] for node in graph.checks),
        )

    def _is_weight(self, root: Node) -> bool:
        return isinstance(root.op, Constant | State) and root not in self._changed

    def _writer(self, state: Node) -> Place:
        """The first stage on a state's chip that can have its new value. One is added if need be."""
        owner, value = self._owners[state], _root(self._changed[state])
        ready = owner if self._is_weight(value) else max(owner, self._owners[value])
        if ready != owner and self._is_pipelined:
            assert isinstance(state.op, State)
            raise Error(
                f"{state.op.name} is read in stage {owner.stage} and gets its new value in stage "
                f"{ready.stage}, so a pipeline would read it too early. Keep both in one block, or use "
                "ShardedExecution."
            )
        later = [place for place in self._places[ready.stage :] if place.chip == owner.chip]
        if not later:
            self._places.append(Place(len(self._places), owner.chip))
        return later[0] if later else self._places[-1]

    def _at(self, place: Place, node: Node) -> Node:
        """A node of the old graph, as that stage can read it."""
        if (node, place) not in self._seen:
            self._seen[node, place] = self._brought(place, node)
        return self._seen[node, place]

    def _brought(self, place: Place, node: Node) -> Node:
        root = _root(node)
        owner = self._owners[root]
        is_shared = owner.chip == place.chip and not self._is_pipelined and root not in self._changed
        if owner == place or is_shared or self._is_weight(root) or not node.size:
            return self._viewed(place, node) if node is not root else self._new[node]
        if node is not root and node.size >= node.inputs[0].size:
            return self._viewed(place, node)  # views are free, so what is sent is where it is smallest
        sender = self._places[place.stage - 1] if self._is_pipelined else owner
        sent = self._at(sender, node)
        if isinstance(_root(sent).op, Link | State):
            # Its buffer gets the next iteration's values before the link has read these.
            sent = self._add(sender, Node(Copy(), (sent,), sent.shape, sent.dtype, root.origins))
        if sender.chip == place.chip:
            return sent
        return self._add(place, Node(Link(), (sent,), sent.shape, sent.dtype, root.origins))

    def _viewed(self, place: Place, view: Node) -> Node:
        return self._add(place, replace(view, inputs=(self._at(place, view.inputs[0]),)))

    def _add(self, place: Place, node: Node) -> Node:
        self._made[place].append(node := replace(node, place=place))
        return node


def _root(node: Node) -> Node:
    while isinstance(node.op, View):
        node = node.inputs[0]
    return node
