"""Plans a graph stage by stage, and node by node. Each op sees the placements that those before it chose."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import count, groupby
from math import ceil
from typing import Any

from ...tiles.costs.exchange import barrier_cycles
from ...tiles.costs.links import link_latency_cycles, link_wire_cycles
from ...tiles.origin import Origins, merge_origins, role_of
from ..ir import ops
from ..ir.graph import FIRST_PLACE, Graph, Node, Place
from ..ir.value import Value
from ..settings import Settings
from .collectives import joined_all_reduces, plan_collective
from .contraction import plan_contraction
from .control import plan_branch, plan_host_call, plan_loop, plan_print
from .custom import plan_custom
from .elementwise import plan_elementwise
from .io_tiles import through_io_tiles
from .lookup import plan_gather, plan_scatter
from .moves import plan_concat, plan_copy, plan_moves
from .multiconv import plan_multiconv
from .placement import Placer
from .plans import HostMove, MovePlan, OpPlan, Plans, Site, StagePlan
from .pooling import plan_pool
from .reduction import plan_reduce
from .resident import place_for_matmuls
from .side_by_side import side_by_side
from .stashes import plan_loads, plan_stash, plan_store, plan_unstash
from .sweep import plan_sweep

_PLANNERS: dict[type, Callable[[Placer, Node, Any], OpPlan]] = {
    **dict.fromkeys((ops.Conv, ops.Matmul), plan_contraction),
    **dict.fromkeys((ops.Pool, ops.MaxPoolIndices, ops.Unpool), plan_pool),
    **dict.fromkeys((ops.Scan, ops.Sort), plan_sweep),
    ops.Elementwise: plan_elementwise,
    ops.Custom: plan_custom,
    ops.Reduce: plan_reduce,
    ops.Concat: plan_concat,
    ops.Copy: plan_copy,
    ops.Gather: plan_gather,
    ops.Scatter: plan_scatter,
    ops.HostCall: plan_host_call,
    ops.Print: plan_print,
    ops.Collective: plan_collective,
    ops.Stash: plan_stash,
    ops.Unstash: plan_unstash,
    ops.Store: plan_store,
}
# Other ops go by the name of their class.
_KINDS: dict[type, str] = {ops.MaxPoolIndices: "pool", ops.Unpool: "pool", ops.Copy: "concat"}
_KINDS |= {ops.Unstash: "stash", ops.Custom: "vertex"}


def plan(graph: Graph, settings: Settings, progress: Callable[[int, int], None]) -> Plans:
    if not settings.forced_plans:
        return _plan_graph(graph, settings, progress, {})
    # Ops get their names in turn, but a weight may be placed for a later op, whose plan must then be known.
    makers = _plan_graph(graph, replace(settings, forced_plans={}), progress, {}).makers
    sites = {
        node: replace(op.site, forced=settings.forced_plans.get(op.site.name)) for node, op in makers.items()
    }
    return _plan_graph(graph, settings, progress, sites)


def _plan_graph(
    graph: Graph, settings: Settings, progress: Callable[[int, int], None], sites: Mapping[Node, Site]
) -> Plans:
    places = sorted({node.place for node in graph.nodes}) or [FIRST_PLACE]
    inputs, weights = list[HostMove](), list[tuple[Node, HostMove]]()
    names, makers = Counter[str](), dict[Node, OpPlan]()
    readers = graph.readers()
    gathered = _gathered_states(graph, readers)
    chips = {
        chip: _Planner(
            replace(
                Placer.empty(settings, chip, 1 + max(place.chip for place in places)),
                inputs=inputs,
                weights=weights,
                readers=readers,
                sites=sites,
            ),
            names,
            makers,
        )
        for chip in dict.fromkeys(place.chip for place in places)
    }
    early = {state for updates in gathered.values() for state, _ in updates}
    stages, outputs, done = [], [], count()
    # The main entry point comes first, so that weights and states lie where it wants them.
    by_place = {place: list(own) for place, own in groupby(sorted(graph.nodes, key=_place_of), _place_of)}
    for place in sorted(places, key=lambda place: place.entry_point != places[-1].entry_point):
        planner, work = chips[place.chip], list[OpPlan]()
        planner.placer.find_states(graph)
        for node in by_place.get(place, ()):
            progress(next(done), len(graph.nodes))
            work += planner.add(node)
            work += planner.assignments(gathered.get(node, ()))
        work = planner.shared_steps(work)
        outputs += planner.end_stage(graph, place, work, early)
        stages.append(StagePlan(place, tuple(planner.links(graph, place, chips)), tuple(work)))
    stages.sort(key=lambda stage: stage.place)
    outputs.sort(key=lambda output: output.key)
    placements = {chip: planner.placer.placements for chip, planner in chips.items()}
    plans = Plans(tuple(stages), tuple(weights), tuple(inputs), tuple(outputs), makers, placements)
    return through_io_tiles(plans, settings)


def _place_of(node: Node) -> Place:
    return node.place


def _gathered_states(graph: Graph, readers: Mapping[Node, list[Node]]) -> dict[Node, list[tuple[Node, Node]]]:
    """Each can be overwritten right after its all-gather, so that no chip holds all weights twice."""
    positions = {node: n for n, node in enumerate(graph.nodes)}
    results = {node.root for node in graph.results}
    found: dict[Node, list[tuple[Node, Node]]] = defaultdict(list)
    for state, new in graph.updates:
        if isinstance(new.root.op, ops.Collective) and new.root.place == state.place and state not in results:
            last = max([new.root, *readers[state]], key=positions.__getitem__)
            found[last] += [(state, new)] * (last.place == state.place)
    return found


class _Planner:
    """For one chip."""

    def __init__(self, placer: Placer, names: Counter[str], makers: dict[Node, OpPlan]) -> None:
        self.placer, self._names, self._makers = placer, names, makers
        self._loaded: set[Node] = set()

    def add(self, node: Node) -> list[OpPlan]:
        """The op that computes a node, if it needs one."""
        if isinstance(node.op, ops.Source | ops.View):
            return []
        if isinstance(node.op, ops.Member):
            self._makers[node] = self._makers[node.inputs[0]]
            self.placer.placements[node] = self._makers[node].results[node.op.index]
            return []
        loads = [x for x in dict.fromkeys(x.root for x in node.inputs) if isinstance(x.op, ops.Load)]
        loads = [x for x in loads if x not in self._loaded]
        self._loaded.update(loads)  # before any body is planned, since that would load them in each trip
        self._makers[node] = made = self._plan(self.placer.at(self._site_of(node)), node)
        if not isinstance(node.op, ops.MultiConv | ops.Control | ops.HostCall):
            (self.placer.placements[node],) = made.results
        if loads:
            return [plan_loads(self.placer.at(self._site("load", made.site.origins)), loads), made]
        return [made]

    def _plan(self, placer: Placer, node: Node) -> OpPlan:
        place_for_matmuls(placer, node)
        match op := node.op:
            case ops.MultiConv():
                members = [(self._site_of(member), member, conv) for member, conv in op.bound(node.inputs)]
                return plan_multiconv(placer, op.group, members)
            case ops.Loop():
                return plan_loop(placer, self, node, op)
            case ops.Branch():
                return plan_branch(placer, self, node, op)
        return _PLANNERS[type(op)](placer, node, op)

    def ops_of(self, graph: Graph) -> tuple[tuple[OpPlan, ...], list[Node]]:
        """Of a body. It may not run, so no copy of a value serves both inside and outside."""
        self.placer.readers.update(
            {n: own for n, own in graph.readers().items() if n not in self.placer.readers}
        )
        self.placer.forget_copies()
        made = self.shared_steps([op for node in graph.nodes for op in self.add(node)])
        self.placer.forget_copies()
        # A small part of a large tensor is not worth keeping whole.
        outputs = [self._copied(x, made) if x.through_views()[0].size > x.size else x for x in graph.outputs]
        return tuple(made), outputs

    def shared_steps(self, work: list[OpPlan]) -> list[OpPlan]:
        for join in (partial(side_by_side, self.placer.settings), partial(joined_all_reduces, self.placer)):
            joined = {old: new for new, run in join(work) for old in run}
            self._makers |= {node: joined[op] for node, op in self._makers.items() if op in joined}
            work = list(dict.fromkeys(joined.values()))
        return work

    def updates_of(
        self, graph: Graph, place: Place = FIRST_PLACE, done: Container[Node] = ()
    ) -> list[OpPlan]:
        """Copy each new value into its state's tensor, unless it was computed there."""
        made = list[OpPlan]()
        own = [(x, new) for x, new in graph.updates if x.place == place and x not in done]
        own = [(state, self._apart_from_states(graph, new, made)) for state, new in own]
        return made + self.assignments(own)

    def assignments(self, updates: Iterable[tuple[Node, Node]]) -> list[OpPlan]:
        made = list[OpPlan]()
        for state, new in updates:
            value = Value.of(new)
            origins = merge_origins(value.root.origins, _view_origins(new))
            placer = self.placer.at(self._site("update", origins))
            placer.spread(Value.of(state))
            placer.spread(value)
            if (move := placer.assign(state, value)).is_needed:
                made.append(plan_moves(placer.target, placer.site, [move]))
        return made

    def end_stage(
        self, graph: Graph, place: Place, made: list[OpPlan], done: Container[Node]
    ) -> list[HostMove]:
        """Adds the updates that are not yet `done` to its ops, and gives the copies of its outputs."""
        self.placer.forget_copies()
        outputs = {
            key: self._apart_from_states(graph, node, made)
            for key, node in enumerate(graph.outputs)
            if node.through_views()[0].place == place
        }
        made += self.updates_of(graph, place, done)
        return [
            self.placer.at(Site("output", "output", node.origins)).to_host(key, Value.of(node), place.stage)
            for key, node in outputs.items()
            if node.size
        ]

    def links(self, graph: Graph, place: Place, chips: Mapping[int, "_Planner"]) -> Iterator[MovePlan]:
        """One for each chip that sends. Planned last, so that each tensor lands where its reader wants it."""
        by_sender, target = defaultdict(list), self.placer.target
        for node in graph.nodes:
            if isinstance(node.op, ops.Link) and node.place == place:
                by_sender[node.inputs[0].place.chip].append(node)
        for sender, nodes in by_sender.items():
            origins = merge_origins(*(node.origins for node in nodes))
            site = Site(self._unique(f"link {sender} to {place.chip}"), "link", origins)
            here, there = self.placer.at(site), chips[sender].placer.at(site)
            link = plan_moves(target, site, [here.assign(x, Value.of(x.inputs[0]), there) for x in nodes])
            size = sum(node.size_bytes for node in nodes)
            routes = self.placer.topology.routes_between(sender, place.chip)
            wire = barrier_cycles(target) + link_wire_cycles(target, size, routes)
            latency = link_latency_cycles(target, routes)
            yield replace(link, cycles=latency + max(link.cycles, ceil(wire)))

    def _site_of(self, node: Node) -> Site:
        kind = _KINDS.get(type(node.op), type(node.op).__name__.lower())
        kind = "shard" if getattr(node.op, "kind", "") == "own part" else kind
        return self._site(kind, merge_origins(node.origins, *map(_view_origins, node.inputs)))

    def _site(self, kind: str, origins: Origins) -> Site:
        role = role_of(origins)
        path = next((origin.path for origin in origins if origin.role == role), "")
        name = self._unique("/".join(filter(None, [path, role * (role != "forward"), kind])).lstrip("/"))
        origins = tuple(sorted(origins, key=lambda origin: origin.role != role))
        forced = self.placer.settings.forced_plans.get(name)
        return Site(name, "host" if kind == "hostcall" else kind, origins, forced)

    def _unique(self, name: str) -> str:
        self._names[name] += 1
        return name if self._names[name] == 1 else f"{name}#{self._names[name]}"

    def _apart_from_states(self, graph: Graph, node: Node, made: list[OpPlan]) -> Node:
        """A copy of a result that is a state's old value, as the update will overwrite that."""
        return self._copied(node, made) if node.through_views()[0] in dict(graph.updates) else node

    def _copied(self, node: Node, made: list[OpPlan]) -> Node:
        copy = Node(ops.Copy(), (node,), node.shape, node.dtype, node.origins)
        made += self.add(copy)
        return copy


def _view_origins(node: Node) -> Origins:
    """Views have no steps, so the op whose exchange applies them answers for them."""
    found: list[Origins] = []
    while isinstance(node.op, ops.View):
        found.append(node.origins)
        node = node.inputs[0]
    return merge_origins(*found)
