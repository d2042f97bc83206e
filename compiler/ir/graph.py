"""The graph: immutable nodes with one result each, and the one way to rewrite them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import NamedTuple

from ...tiles.numbers import DType, Shape
from ...tiles.origin import Origins
from ...tiles.program.index_map import IndexMap
from .ops import Concat, Constant, Control, Elementwise, Operation, View


class Place(NamedTuple):
    """Stages run in the order of their numbers."""

    stage: int
    chip: int
    period: int = 1  # it works after every so many iterations
    wave: int = 0  # from 1 for an optimizer's step, if that follows the stages of the micro-batches
    entry_point: str = ""


FIRST_PLACE = Place(0, 0)


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    op: Operation
    inputs: tuple[Node, ...]
    shape: Shape
    dtype: DType
    origins: Origins = ()
    label: str | None = None  # the captured value that it equals, if any
    place: Place = FIRST_PLACE

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def size_bytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def index(self) -> IndexMap:
        """The start of a view of this node."""
        return IndexMap.identity(self.shape)

    def view(self, index: IndexMap, origins: Origins = ()) -> Node:
        if index.is_identity and index.shape == self.shape:
            return self
        return Node(View(index), (self,), index.shape, self.dtype, origins)

    @property
    def root(self) -> Node:
        """The node whose elements these are."""
        node = self
        while isinstance(node.op, View):
            node = node.inputs[0]
        return node

    def is_constant(self, steps: int = 8) -> bool:
        """Whether it is a constant, or a few steps of arithmetic on some, as a widened weight is."""
        root = self.root
        if isinstance(root.op, Elementwise | Concat) and steps:
            return all(x.is_constant(steps - 1) for x in root.inputs)
        return isinstance(root.op, Constant)

    def through_views(self) -> tuple[Node, IndexMap]:
        """The node whose elements these are, and this one as a map of it."""
        root, indices = self, []
        while isinstance(root.op, View):
            indices.append(root.op.index)
            root = root.inputs[0]
        index = root.index
        for outer in reversed(indices):
            index = outer.then(index)
        return root, index


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Node, ...]  # each after its inputs
    outputs: tuple[Node, ...]
    updates: tuple[tuple[Node, Node], ...] = ()  # a state, and its value after the call
    checks: tuple[Node, ...] = ()  # computed because they may trap, and not for their values

    @property
    def results(self) -> tuple[Node, ...]:
        return (*self.outputs, *(value for _, value in self.updates), *self.checks)

    def all_nodes(self) -> Iterator[Node]:
        """Those inside loops and branches too."""
        for node in self.nodes:
            for body in node.op.bodies if isinstance(node.op, Control) else ():
                yield from body.all_nodes()
            yield node

    def ops(self) -> list[Node]:
        """Of a captured graph: what the model computes, without its inputs and weights."""
        return [node for node in self.pruned().nodes if node.origins]

    def use_counts(self) -> Counter[Node]:
        return Counter([*(operand for node in self.nodes for operand in node.inputs), *self.results])

    def readers(self) -> dict[Node, list[Node]]:
        """The ops that read each node, directly or through views, in order."""
        found: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for root in dict.fromkeys(x.root for x in node.inputs if not isinstance(node.op, View)):
                found.setdefault(root, []).append(node)
        return found

    def with_nodes(self, nodes: Iterable[Node], new: Mapping[Node, Node]) -> Graph:
        """`new` says which of the nodes stands for each old one."""
        return Graph(
            tuple(nodes),
            tuple(new[node] for node in self.outputs),
            tuple((new[state], new[value]) for state, value in self.updates),
            tuple(new[node] for node in self.checks),
        )

    def with_ends(
        self, nodes: Iterable[Node], outputs: Iterable[Node], updates: Iterable[tuple[Node, Node]]
    ) -> Graph:
        """In the order of `nodes`. Whatever they and the new ends need comes just before its first reader."""
        order: dict[Node, None] = {}

        def visit(node: Node) -> None:
            if node not in order:
                for operand in node.inputs:
                    visit(operand)
                order[node] = None

        outputs, updates = tuple(outputs), tuple(updates)
        for node in (*nodes, *outputs, *(node for pair in updates for node in pair), *self.checks):
            visit(node)
        return Graph(tuple(order), outputs, updates, self.checks).pruned()

    def pruned(self) -> Graph:
        """Without the nodes that no result needs."""
        live = {*self.results, *(state for state, _ in self.updates)}
        for node in reversed(self.nodes):
            if node in live:
                live.update(node.inputs)
        return replace(self, nodes=tuple(node for node in self.nodes if node in live))


# Whether a node feeds nothing but the one being rewritten, and is in its stage.
IsExclusive = Callable[[Node], bool]


def rewrite(graph: Graph, rule: Callable[[Node, IsExclusive], Node | None]) -> Graph:
    """Offer each node, its inputs already rewritten, to `rule`, which may give a replacement."""
    old_uses = graph.use_counts()
    uses: Counter[Node] = Counter()
    replacements: dict[Node, Node] = {}
    order: dict[Node, None] = {}
    moved: dict[Node, Node] = {}

    def emit(nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node not in order:
                emit(node.inputs)
                order[node] = None

    def at(place: Place, node: Node) -> Node:
        """What a rule makes takes the place of what it replaces."""
        if node not in order and node not in moved:
            inputs = tuple(at(place, operand) for operand in node.inputs)
            is_there = (node.place, node.inputs) == (place, inputs)
            moved[node] = node if is_there else replace(node, inputs=inputs, place=place)
        return moved.get(node, node)

    def is_exclusive(reader: Node, operand: Node) -> bool:
        return uses[operand] <= max(1, reader.inputs.count(operand)) and operand.place == reader.place

    for old in graph.nodes:
        inputs = tuple(replacements[operand] for operand in old.inputs)
        node = old if inputs == old.inputs else replace(old, inputs=inputs)
        new = rule(node, partial(is_exclusive, node)) or node
        new = new if old.place == FIRST_PLACE else at(old.place, new)
        if new in order:
            uses[new] -= inputs.count(new)
        elif new.label != old.label:
            new = replace(new, label=old.label)
        emit([new])
        replacements[old] = new
        uses[new] += old_uses[old]

    return graph.with_nodes(order, replacements).pruned()


def substitute(graph: Graph, rule: Callable[[Node], Node | None]) -> Graph:
    """Swaps nodes for sources or their views. Unlike `rewrite` it copies none, so they can be shared."""
    new: dict[Node, Node] = {}
    order: dict[Node, None] = {}
    for node in graph.nodes:
        inputs = tuple(new[x] for x in node.inputs)
        new[node] = rule(node) or (node if inputs == node.inputs else replace(node, inputs=inputs))
        order |= dict.fromkeys((new[node].root, new[node]))
    return graph.with_nodes(order, new)


def everywhere(change: Callable[[Graph], Graph], graph: Graph) -> Graph:
    """Apply a pass to the body of each loop and branch, and then to the graph itself."""

    def rule(node: Node, _: IsExclusive) -> Node | None:
        if not isinstance(node.op, Control):
            return None
        return replace(node, op=replace(node.op, bodies=tuple(everywhere(change, b) for b in node.op.bodies)))

    return change(
        rewrite(graph, rule) if any(isinstance(node.op, Control) for node in graph.nodes) else graph
    )


def rewrite_everywhere(graph: Graph, rule: Callable[[Node, IsExclusive], Node | None]) -> Graph:
    return everywhere(lambda part: rewrite(part, rule), graph)
