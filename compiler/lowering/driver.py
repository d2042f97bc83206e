"""Lowers a graph node by node."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from ...tiles.origin import Origins, merge_origins
from ...tiles.program import HostCopy, Op, Program
from .. import ops
from ..graph import Graph, Node
from ..settings import Settings
from ..value import Value
from .concat import lower_concat
from .control import lower_branch, lower_host_call, lower_loop, lower_print
from .elementwise import lower_elementwise
from .groups import lower_alone, lower_group
from .lookup import lower_gather, lower_scatter
from .pool import lower_pool
from .reduction import lower_reduce, lower_sweep
from .steps import Lowered, exchange
from .storage import Home, Site, Storage


@dataclass(frozen=True)
class Probe:
    """Reads one of the captured values from the tiles, right after the op that makes it."""

    label: str
    module: str
    op: Op
    copy: HostCopy


@dataclass(frozen=True)
class Build:
    """A program, and what the runtime needs to load and inspect it."""

    program: Program
    weights: tuple[Node, ...]  # for each of the program's weights
    states: dict[str, HostCopy]  # reads each state back
    probes: tuple[Probe, ...]


def lower(graph: Graph, settings: Settings, progress: Callable[[int, int], None]) -> Build:
    """The program has no addresses yet."""
    lowering = _Lowering(settings)
    made = []
    for done, node in enumerate(graph.nodes):
        progress(done, len(graph.nodes))
        made += lowering.add(node)
    return lowering.finish(graph, made)


class _Lowering:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._storage = Storage(settings.target)
        self._makers: dict[Node, Op] = {}
        self._member_homes: dict[Node, list[Home]] = {}
        self._names: Counter[str] = Counter()

    def add(self, node: Node) -> list[Op]:
        """The op that computes a node, if it needs one."""
        storage, op = self._storage, node.op
        if isinstance(op, ops.Member):
            storage.homes[node] = self._member_homes[node.inputs[0]][op.index]
            self._makers[node] = self._makers[node.inputs[0]]
        if isinstance(op, ops.Resting | ops.Member):
            return []
        site = self._site_of(node)
        match op:
            case ops.MultiConv():
                members = [(self._site_of(member), member, conv) for member, conv in op.bound(node.inputs)]
                made, self._member_homes[node] = lower_group(storage, self._settings, site, op.group, members)
            case ops.Loop():
                made, self._member_homes[node] = lower_loop(storage, self, site, node, op)
            case ops.Branch():
                made, self._member_homes[node] = lower_branch(storage, self, site, node, op)
            case ops.HostCall():
                made, self._member_homes[node] = lower_host_call(storage, site, node, op)
            case _:
                lowered = self._lower(site, node)
                made, storage.homes[node] = lowered.as_op(site, _kind(node)), lowered.home
        self._makers[node] = made
        return [made]

    def ops_of(self, graph: Graph) -> tuple[list[Op], list[Node]]:
        made = [op for node in graph.nodes for op in self.add(node)]
        # A small part of a large tensor is not worth keeping whole.
        return made, [
            self._copied(node, made) if node.through_views()[0].size > node.size else node
            for node in graph.outputs
        ]

    def updates_of(self, graph: Graph) -> list[Op]:
        """Copy each new value into its state's buffer, unless it was computed there."""
        storage, made = self._storage, list[Op]()
        for state, new in [
            (state, self._apart_from_states(graph, new, made)) for state, new in graph.updates
        ]:
            value = Value.of(new)
            site = self._site("update", merge_origins(value.root.origins, _view_origins(new)))
            storage.spread(site, Value.of(state))
            storage.spread(site, value)
            if storage.homes[value.root].region.buffer is not storage.homes[state].region.buffer:
                made.append(
                    Op(
                        site.name,
                        "update",
                        site.origins,
                        tuple(exchange([storage.assign(site, state, value)])),
                    )
                )
        return made

    def _site_of(self, node: Node) -> Site:
        return self._site(_kind(node), merge_origins(node.origins, *map(_view_origins, node.inputs)))

    def _site(self, kind: str, origins: Origins) -> Site:
        name = f"{origins[0].path}/{kind}".lstrip("/") if origins else kind
        self._names[name] += 1
        return Site(name if self._names[name] == 1 else f"{name}#{self._names[name]}", origins)

    def _lower(self, site: Site, node: Node) -> Lowered:
        storage, op = self._storage, node.op
        match op:
            case ops.Conv() | ops.Matmul():
                return lower_alone(storage, self._settings, site, node, op)
            case ops.Elementwise():
                return lower_elementwise(storage, site, node, op)
            case ops.Reduce():
                return lower_reduce(storage, site, node, op)
            case ops.Pool():
                return lower_pool(storage, site, node, op)
            case ops.Concat():
                return lower_concat(storage, site, node, op)
            case ops.Gather():
                return lower_gather(storage, self._settings, site, node, op)
            case ops.Scatter():
                return lower_scatter(storage, self._settings, site, node, op)
            case ops.Scan() | ops.Sort():
                return lower_sweep(storage, site, node, op)
            case ops.Print():
                return lower_print(storage, site, node, op)
        raise AssertionError(f"the passes left a {type(op).__name__}")

    def finish(self, graph: Graph, made: list[Op]) -> Build:
        storage = self._storage
        outputs = [self._apart_from_states(graph, node, made) for node in graph.outputs]
        made += self.updates_of(graph)
        reads = tuple(self._read(key, node) for key, node in enumerate(outputs) if node.size)
        states = {
            state.op.name: self._read(0, state)
            for state, _ in graph.updates
            if isinstance(state.op, ops.State)
        }
        probes = tuple(
            Probe(
                node.label,
                root.origins[0].module if root.origins else "",
                self._makers[root],
                self._read(0, node),
            )
            for node in graph.nodes
            if node.label and (root := node.through_views()[0]) in self._makers
        )
        copies = tuple(storage.weights), tuple(storage.inputs)
        program = Program(
            storage.target, *copies, tuple(made), reads, {}, self._settings.rounds_stochastically
        )
        return Build(program, tuple(storage.weight_nodes), states, probes)

    def _apart_from_states(self, graph: Graph, node: Node, made: list[Op]) -> Node:
        """A copy of a result that is a state's old value, as the update will overwrite that."""
        return self._copied(node, made) if node.through_views()[0] in dict(graph.updates) else node

    def _copied(self, node: Node, made: list[Op]) -> Node:
        flat = node.view(node.index.reshape([node.size]))
        copy = Node(ops.Concat(0), (flat,), flat.shape, node.dtype, node.origins)
        made += self.add(copy)
        return copy.view(copy.index.reshape(node.shape))

    def _read(self, key: int, node: Node) -> HostCopy:
        return self._storage.to_host(Site("output", node.origins), key, Value.of(node))


def _kind(node: Node) -> str:
    return "pool" if isinstance(node.op, ops.Pool) else type(node.op).__name__.lower()


def _view_origins(node: Node) -> Origins:
    """Views have no steps, so the op whose exchange applies them answers for them."""
    found: list[Origins] = []
    while isinstance(node.op, ops.View):
        found.append(node.origins)
        node = node.inputs[0]
    return merge_origins(*found)
