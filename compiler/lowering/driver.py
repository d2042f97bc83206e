"""Lowers a graph stage by stage, and node by node."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count

from ...tiles.origin import Origins, merge_origins
from ...tiles.program import LINK, HostCopy, Op, Program
from .. import ops
from ..graph import FIRST_PLACE, Graph, Node, Place
from ..settings import Settings
from ..value import Value
from .concat import lower_concat
from .control import lower_branch, lower_host_call, lower_loop, lower_print
from .elementwise import lower_elementwise
from .groups import lower_alone, lower_group
from .io_tiles import through_io_tiles
from .lookup import lower_gather, lower_scatter
from .pool import lower_pool
from .reduction import lower_reduce, lower_sweep
from .steps import Lowered, exchange
from .storage import FromHost, Home, Site, Storage


@dataclass(frozen=True)
class Probe:
    """Reads one of the captured values from the tiles, right after the op that makes it."""

    label: str
    op: str  # its name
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
    places = sorted({node.place for node in graph.nodes}) or [FIRST_PLACE]
    from_host, names = FromHost(), Counter[str]()
    chips = {place.chip: _Lowering(settings, place.chip, from_host, names) for place in places}
    made: list[Op] = []
    reads: list[HostCopy] = []
    done = count()
    for place in places:
        lowering, own = chips[place.chip], list[Op]()
        for node in (node for node in graph.nodes if node.place == place):
            progress(next(done), len(graph.nodes))
            own += lowering.add(node)
        reads += lowering.end_stage(graph, place, own)
        made += [replace(op, stage=place.stage) for op in (*lowering.links(graph, place, chips), *own)]
    program = Program(
        settings.target,
        tuple(from_host.weights),
        tuple(from_host.inputs),
        tuple(made),
        tuple(sorted(reads, key=lambda copy: copy.key)),
        {},
        settings.rounds_stochastically,
        stage_chips=tuple(place.chip for place in places),
        is_pipelined=settings.is_pipelined and len(places) > 1,
    )
    states = {
        state.op.name: chips[state.place.chip].read(0, state)
        for state, _ in graph.updates
        if isinstance(state.op, ops.State)
    }
    probes = tuple(probe for lowering in chips.values() for probe in lowering.probes(graph))
    return Build(through_io_tiles(program, settings), tuple(from_host.weight_nodes), states, probes)


class _Lowering:
    """For one chip."""

    def __init__(self, settings: Settings, chip: int, from_host: FromHost, names: Counter[str]) -> None:
        self._settings = settings.for_planning(chip)
        self._storage = Storage(self._settings.target, chip, from_host)
        self._makers: dict[Node, Op] = {}
        self._member_homes: dict[Node, list[Home]] = {}
        self._names = names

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

    def updates_of(self, graph: Graph, place: Place = FIRST_PLACE) -> list[Op]:
        """Copy each new value into its state's buffer, unless it was computed there."""
        storage, made = self._storage, list[Op]()
        for state, new in [
            (state, self._apart_from_states(graph, new, made))
            for state, new in graph.updates
            if state.place == place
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
        return self._named(f"{origins[0].path}/{kind}".lstrip("/") if origins else kind, origins)

    def _named(self, name: str, origins: Origins) -> Site:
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

    def end_stage(self, graph: Graph, place: Place, made: list[Op]) -> list[HostCopy]:
        """Adds the stage's updates to its ops, and gives the copies of its outputs."""
        outputs = {
            key: self._apart_from_states(graph, node, made)
            for key, node in enumerate(graph.outputs)
            if node.through_views()[0].place == place
        }
        made += self.updates_of(graph, place)
        return [
            replace(self.read(key, node), stage=place.stage) for key, node in outputs.items() if node.size
        ]

    def links(self, graph: Graph, place: Place, chips: Mapping[int, "_Lowering"]) -> Iterator[Op]:
        """One for each chip that sends. Made last, so that each tensor lands where its reader wants it."""
        by_sender = defaultdict(list)
        for node in graph.nodes:
            if isinstance(node.op, ops.Link) and node.place == place:
                by_sender[node.inputs[0].place.chip].append(node)
        for sender, nodes in by_sender.items():
            origins = merge_origins(*(node.origins for node in nodes))
            site, transfers = self._named(f"link {sender} to {place.chip}", origins), []
            for node in nodes:
                self._storage.spread(site, Value.of(node))
                value = Value.of(node.inputs[0])
                transfers.append(self._storage.assign(site, node, value, chips[sender]._storage))
            yield Op(site.name, LINK, origins, tuple(exchange(transfers)))

    def probes(self, graph: Graph) -> Iterator[Probe]:
        for node in graph.nodes:
            if node.label and (root := node.through_views()[0]) in self._makers:
                yield Probe(node.label, self._makers[root].name, self.read(0, node))

    def _apart_from_states(self, graph: Graph, node: Node, made: list[Op]) -> Node:
        """A copy of a result that is a state's old value, as the update will overwrite that."""
        return self._copied(node, made) if node.through_views()[0] in dict(graph.updates) else node

    def _copied(self, node: Node, made: list[Op]) -> Node:
        flat = node.view(node.index.reshape([node.size]))
        copy = Node(ops.Concat(0), (flat,), flat.shape, node.dtype, node.origins)
        made += self.add(copy)
        return copy.view(copy.index.reshape(node.shape))

    def read(self, key: int, node: Node) -> HostCopy:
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
