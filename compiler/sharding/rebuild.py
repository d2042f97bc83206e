"""Makes the graph that each member of a group runs, from the whole graph and its cuts."""

from collections.abc import Mapping
from dataclasses import replace

from ...tiles.numbers import BOOL, INT, DType, Shape
from ...tiles.origin import role_of
from ...tiles.program.rings import CollectiveKind
from ...tiles.program.steps import Sharding
from ...tiles.program.vector_program import VectorProgram
from ...tiles.topology import Among
from ..ir import ops
from ..ir.expression import Term, call, elementwise
from ..ir.graph import Graph, Node
from ..ir.recipe import computed
from .rules import Cut
from .views import cut_map, part_shape


def one_members_graph(graph: Graph, cuts: Mapping[Node, Cut], among: Among, members: int) -> Graph:
    rebuilder = _Rebuilder(cuts, among, members)
    for node in graph.nodes:
        rebuilder.add(node)
    outputs = [rebuilder.wanted(node, None, node) for node in graph.outputs]
    updates = [
        (rebuilder.new[state], rebuilder.wanted(value, rebuilder.step(state), value))
        for state, value in graph.updates
    ]
    checks = tuple(rebuilder.new[node] for node in graph.checks)
    return replace(graph, checks=checks).with_ends(rebuilder.new.values(), outputs, updates)


class _Rebuilder:
    def __init__(self, cuts: Mapping[Node, Cut], among: Among, members: int) -> None:
        self._cuts, self._among, self._members = cuts, among, members
        self.new: dict[Node, Node] = {}
        self._converted: dict[tuple[object, ...], Node] = {}

    def step(self, old: Node) -> int | None:
        return self._cuts[old].result if old in self._cuts else None

    def add(self, old: Node) -> None:
        cut = self._cuts.get(old) or Cut(None, (None,) * len(old.inputs))
        if cut.result and old.op == ops.Collective("all-reduce", self._among):
            self.new[old] = self._scattered(
                "reduce-scatter", self.wanted(old.inputs[0], None, old), cut.result, old
            )
            return
        inputs = tuple(self.wanted(x, step, old) for x, step in zip(old.inputs, cut.inputs, strict=True))
        node = replace(old, inputs=inputs)
        if old in self._cuts:
            node = self._part(
                replace(node, shape=part_shape(old.shape, cut.result, self._members), label=None), old, cut
            )
        self.new[old] = node

    def _part(self, node: Node, old: Node, cut: Cut) -> Node:
        members, step = self._members, cut.result or 0
        match op := node.op:
            case ops.View():
                found = cut_map(op.index, old.inputs[0].size, step, members)
                assert found is not None
                return replace(node, op=ops.View(found[0].then(node.inputs[0].index)))
            case ops.Constant() | ops.State():
                op = replace(op, shardings=(*op.shardings, Sharding(self._among, step, old.shape)))
                return replace(
                    node, op=replace(op, recipe_shape=node.shape) if isinstance(op, ops.Constant) else op
                )
            case ops.Conv():
                groups = op.groups // members if op.groups > 1 and cut.inputs[1] else op.groups
                macs = op.useful_macs and op.useful_macs // members
                node = replace(node, op=replace(op, groups=groups, useful_macs=macs))
            case ops.Gather() | ops.Scatter() if node.inputs[0].shape[1] < old.inputs[0].shape[1]:
                node = self._among_own_rows(node, op)
        return self._summed(node, old) if cut.is_partial else node

    def _summed(self, terms: Node, old: Node) -> Node:
        """A bias is added once, after the sum."""
        if not isinstance(op := terms.op, ops.Contraction) or not op.epilogue.instructions:
            return replace(self._collective("all-reduce", terms, terms.shape, old), label=old.label)
        dtype, (x, weights, *vectors) = op.epilogue.inputs[0], terms.inputs
        terms = replace(
            terms, op=replace(op, epilogue=VectorProgram((dtype,))), inputs=(x, weights), dtype=dtype
        )
        later_axes = (1,) * (len(old.shape) - 2) if isinstance(op, ops.Conv) else ()
        vectors = [vector.view(vector.index.reshape((vector.size, *later_axes))) for vector in vectors]
        inputs = self._collective("all-reduce", terms, terms.shape, old), *vectors
        return replace(old, op=ops.Elementwise(op.epilogue), inputs=inputs)

    def _among_own_rows(self, node: Node, op: ops.Gather | ops.Scatter) -> Node:
        """An index of another member's row gives zeros, or writes a spare row. One of no row still traps."""

        def compute(term: Term, dtype: DType | None = None) -> Node:
            return replace(elementwise(term, dtype or indices.dtype, node.origins), place=node.place)

        table, indices, *updates = node.inputs
        rows, members = table.shape[1], self._members
        sharding = Sharding(self._among, 1, (members,))
        rank = Node(ops.Constant(computed("arange.default", members), (1,), None, (sharding,)), (), (1,), INT)
        wrapped = call(
            "where",
            call("lt", indices, 0, dtype=indices.dtype),
            call("add", indices, rows * members),
            indices,
        )
        whole = compute(wrapped) if op.wraps else indices
        own = compute(call("sub", whole, call("mul", rank, rows)))
        is_own, is_valid = (
            compute(call("eq", call("clamp", x, 0, size - 1), x, dtype=indices.dtype), BOOL)
            for x, size in ((own, rows), (whole, rows * members))
        )
        picks = compute(call("where", is_own, own, call("where", is_valid, rows * bool(updates), indices)))
        op = replace(op, wraps=False)
        if updates:
            spare = table.view(table.index.pad(1, 0, 1))
            changed = replace(node, op=op, inputs=(spare, picks, *updates), shape=spare.shape)
            return changed.view(changed.index.slice(1, 0, rows))
        found, is_own = (
            replace(node, op=op, inputs=(table, picks)),
            is_own.view(is_own.index.reshape((*indices.shape, 1))),
        )
        return compute(call("where", is_own, found, 0), node.dtype)

    def wanted(self, old: Node, step: int | None, reader: Node) -> Node:
        """A value with that cut. A weight is converted for each pass that reads it, anything else once."""
        if (own := self.step(old)) == step:
            return self.new[old]
        is_stored = isinstance(old.root.op, ops.Source)
        site = reader if step or is_stored else old.root
        site = site if site.origins else replace(site, origins=old.origins or old.root.origins)
        key = old, step, site.place, role_of(site.origins)
        if key not in self._converted:
            if step:
                self._converted[key] = self._scattered("own part", self.wanted(old, None, reader), step, site)
            else:
                assert own is not None
                parts = self._collective(
                    "all-gather", self.new[old], (self._members, *self.new[old].shape), site
                )
                index = parts.index.reshape((self._members, old.size // self._members // own, own))
                self._converted[key] = parts.view(index.permute((1, 0, 2)).reshape(old.shape))
        return self._converted[key]

    def _scattered(self, kind: CollectiveKind, whole: Node, step: int, site: Node) -> Node:
        members, shape = self._members, part_shape(whole.shape, step, self._members)
        index = whole.index.reshape((whole.size // members // step, members, step))
        return self._collective(
            kind, whole.view(index.permute((1, 0, 2)).reshape((members, *shape))), shape, site
        )

    def _collective(self, kind: CollectiveKind, x: Node, shape: Shape, site: Node) -> Node:
        return Node(ops.Collective(kind, self._among), (x,), shape, x.dtype, site.origins, place=site.place)
