"""Puts the nodes in the order of their stages, and brings each what other stages hold.

A Link crosses to another chip. In a pipeline that trains, a Stash keeps a value on its chip until the
backward pass of its micro-batch comes by.
"""

from collections import defaultdict
from dataclasses import replace

from ...tiles.errors import Error
from ..ir.entry_points import SHARED_STATE
from ..ir.graph import FIRST_PLACE, Graph, Node, Place
from ..ir.ops import Constant, Copy, Link, Operation, Stash, State, Unstash, View
from .stages import in_wave, is_accumulator, working_places


def link_stages(graph: Graph, is_pipelined: bool) -> Graph:
    if all(node.place == FIRST_PLACE for node in graph.nodes):
        return graph
    return _Linker(graph, is_pipelined).linked()


class _Linker:
    """Each chip has a copy of the weights that it reads. Inputs and buffers go with their first reader."""

    def __init__(self, graph: Graph, is_pipelined: bool) -> None:
        self._graph, self._is_pipelined = graph, is_pipelined
        self._changed = dict(graph.updates)
        owners = working_places(graph)
        self._places = sorted({place for place in owners.values() if not place.wave}) or [FIRST_PLACE]
        self._step = next((place for place in owners.values() if place.wave), None)
        self._last_reads: dict[Node, dict[int, Place]] = defaultdict(dict)  # by chip
        for node in sorted(owners, key=owners.__getitem__):
            for root in (operand.root for operand in node.inputs):
                self._last_reads[root][owners[node].chip] = owners[node]
                if is_accumulator(root) and root.place.chip != owners[node].chip and owners[node].wave:
                    owners.setdefault(root, in_wave(owners[node]._replace(chip=root.place.chip), 1))
                owners.setdefault(root, owners[node])
        for state, value in graph.updates:
            owners.setdefault(state, owners.get(value.root, self._places[0]))
        self._owners = defaultdict(lambda: self._places[0], owners)
        self._new: dict[Node, Node] = {}
        self._copies: dict[tuple[Node, int], Node] = {}  # of what the optimizer changes, by chip
        self._seen: dict[tuple[Node, Place], Node] = {}
        self._made: dict[Place, list[Node]] = defaultdict(list)

    def linked(self) -> Graph:
        graph = self._graph
        self._require_one_chip_for_shared_states()
        writers = {state: self._writer(state) for state in self._changed if not self._is_trained(state)}
        for node in graph.nodes:
            if not isinstance(node.op, View) and not self._is_trained(node):
                owner = self._places[0] if self._is_weight(node) else self._owners[node]
                inputs = tuple(self._at(owner, operand) for operand in node.inputs)
                # A state's own place says where it is overwritten.
                self._new[node] = replace(node, inputs=inputs, place=writers.get(node, owner))
                self._made[owner].append(self._new[node])
        ends = {node: self._at(self._owners[node.root], node) for node in (*graph.outputs, *graph.checks)}
        updates = [(self._new[state], self._at(at, self._changed[state])) for state, at in writers.items()]
        updates += [
            (own, self._at(own.place, self._changed[x])) for (x, _), own in list(self._copies.items())
        ]
        nodes = tuple(node for place in sorted(self._made) for node in self._made[place])
        outputs, checks = (tuple(ends[node] for node in own) for own in (graph.outputs, graph.checks))
        return _numbered(Graph(nodes, outputs, tuple(updates), checks))

    def _require_one_chip_for_shared_states(self) -> None:
        chips: dict[str, set[int]] = defaultdict(set)
        for node, reads in self._last_reads.items():
            if isinstance(node.op, State) and node.op.name.startswith(SHARED_STATE):
                chips[node.op.name] |= {self._owners[node].chip} if node in self._changed else reads.keys()
        for name, own in ((name, own) for name, own in chips.items() if len(own) > 1):
            raise Error(f"The chips {sorted(own)} all need the {name}. Start no block inside its layer.")

    def _is_trained(self, root: Node) -> bool:
        """Whether it changes only in the optimizer's step, before which a pipeline has drained."""
        return root in self._changed and bool(self._owners[self._changed[root].root].wave)

    def _is_weight(self, root: Node) -> bool:
        is_fixed = isinstance(root.op, Constant | State) and root not in self._changed
        return (is_fixed and not is_accumulator(root)) or self._is_trained(root)

    def _held(self, root: Node, chip: int) -> Node:
        """A chip's copy of a trained state is overwritten once it has the new value and is read no more."""
        if not self._is_trained(root):
            return self._new[root]
        if (root, chip) not in self._copies:
            ready = self._owners[self._changed[root].root]
            wave = max(ready.wave + (ready.chip != chip), self._last_reads[root].get(chip, ready).wave)
            self._copies[root, chip] = replace(root, place=in_wave(ready._replace(chip=chip), wave))
            self._made[self._places[0]].append(self._copies[root, chip])
        return self._copies[root, chip]

    def _writer(self, state: Node) -> Place:
        """The first stage on a state's chip that can have its new value. One is added if need be."""
        owner, value = self._owners[state], self._changed[state].root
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
        root = node.root
        owner, lags = self._owners[root], self._is_pipelined and not place.wave
        is_shared = owner.chip == place.chip and not lags and root not in self._changed
        if owner == place or is_shared or self._is_weight(root) or not node.size:
            return self._viewed(place, node) if node is not root else self._held(node, place.chip)
        if node is not root and node.size >= node.inputs[0].size:
            return self._viewed(place, node)  # views are free, so what is sent is where it is smallest
        visits = [own for own in self._places[owner.stage : place.stage] if own.chip == place.chip]
        if lags and self._step and visits:
            return self._stashed(owner if owner in visits else visits[-1], place, node)
        sender = self._places[place.stage - 1] if lags else owner
        sent = self._at(sender, node)
        if isinstance(sent.root.op, Link | State):
            # Its buffer gets the next iteration's values before the link has read these.
            sent = self._after(sender, Copy(), sent, root)
        return sent if sender.chip == place.chip else self._after(place, Link(), sent, root)

    def _stashed(self, first: Place, place: Place, node: Node) -> Node:
        kept = self._at(first, node)
        kept = self._after(first, Copy(), kept, node.root) if isinstance(kept.op, View) else kept
        stash = self._after(first, Stash(place.stage - first.stage + 1), kept, node.root)
        origins = tuple(replace(origin, role="backward") for origin in stash.origins)
        return self._add(place, Node(Unstash(), (stash,), stash.shape, stash.dtype, origins))

    def _viewed(self, place: Place, view: Node) -> Node:
        return self._add(place, replace(view, inputs=(self._at(place, view.inputs[0]),)))

    def _after(self, place: Place, op: Operation, x: Node, root: Node) -> Node:
        return self._add(place, Node(op, (x,), x.shape, x.dtype, root.origins))

    def _add(self, place: Place, node: Node) -> Node:
        self._made[place].append(node := replace(node, place=place))
        return node


def _numbered(graph: Graph) -> Graph:
    """The waves follow the other stages without a gap."""
    places = sorted({node.place for node in graph.nodes})
    numbered = {place: place._replace(stage=number) for number, place in enumerate(places)}
    if all(old == new for old, new in numbered.items()):
        return graph
    new: dict[Node, Node] = {}
    for node in graph.nodes:
        new[node] = replace(node, inputs=tuple(new[x] for x in node.inputs), place=numbered[node.place])
    return graph.with_nodes(new.values(), new)
