"""Moves tensors to the off-chip memory: a Load before their readers, and a Store after their update."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate

from ...tiles.errors import Error
from ...tiles.numbers import ceil_div
from ...tiles.origin import role_of
from ...tiles.program.steps import Category
from ..ir import ops
from ..ir.graph import Graph, Node, Place
from ..ir.recipe import main_tensor
from ..settings import Settings

_CONTRACTIONS_BETWEEN = 1  # a weight waits on the tiles through so many, as through its own gradient's


def move_off_chip(graph: Graph, settings: Settings) -> Graph:
    graph = _with_remote_activations(graph, settings)
    graph = _with_loads(graph, _remote_sources(graph, settings))
    _require_room(graph, settings)
    return graph


def _category(node: Node) -> Category:
    return node.op.category if isinstance(node.op, ops.State) else "weight"


def _remote_sources(graph: Graph, settings: Settings) -> set[Node]:
    """Not those that leave their chip as they are. If weights stream, the smallest stay."""
    readers = graph.readers()
    sent = {x.root for x in graph.results} | {
        x.root for n in graph.nodes if isinstance(n.op, ops.Link) for x in n.inputs
    }
    stored = [
        x for x in graph.nodes if isinstance(x.op, ops.Constant | ops.State) and readers[x] and x not in sent
    ]
    remote = {x for x in stored if settings.location(_category(x)).is_remote(x.size)}
    if settings.resident_bytes is not None:
        # Each load has a latency, and a changed tensor has to be stored as well.
        ranked = sorted(
            (x for x in stored if x not in remote),
            key=lambda x: (_category(x) == "optimizer_state", x.size_bytes),
        )
        for chip in {reader.place.chip for x in ranked for reader in readers[x]}:
            own = [
                x for x in ranked if x.size > 1 and any(reader.place.chip == chip for reader in readers[x])
            ]
            totals = accumulate(x.size_bytes for x in own)
            remote |= {x for x, total in zip(own, totals, strict=True) if total > settings.resident_bytes}
    names = {x.op.name for x in remote if isinstance(x.op, ops.State)}
    names -= {x.op.name for x in sent if isinstance(x.op, ops.State)}
    return {x for x in graph.nodes if (x.op.name in names if isinstance(x.op, ops.State) else x in remote)}


def _with_remote_activations(graph: Graph, settings: Settings) -> Graph:
    """Those that wait for the backward pass."""
    location, readers = settings.location("stash"), graph.readers()
    new: dict[Node, Node] = {}
    nodes: list[Node] = []
    stashes: dict[Node, Node] = {}
    restored: dict[Node, Node] = {}

    def is_later(reader: Node) -> bool:
        return role_of(reader.origins) != "forward" and not isinstance(reader.op, ops.Link | ops.Stash)

    def waits(x: Node) -> bool:
        is_forward = (
            x.origins and role_of(x.origins) == "forward" and not isinstance(x.op, ops.Source | ops.Stash)
        )
        return bool(is_forward and x.shape) and location.is_remote(x.size) and any(map(is_later, readers[x]))

    def read(x: Node, reader: Node) -> Node:
        if x.root not in stashes or not is_later(reader):
            return new[x]
        if x is not x.root:
            return replace(x, inputs=(read(x.inputs[0], reader),))
        if x not in restored:
            origins = tuple(replace(origin, role="backward") for origin in x.origins)
            restored[x] = Node(ops.Unstash(), (stashes[x],), x.shape, x.dtype, origins, place=reader.place)
        return restored[x]

    for node in graph.nodes:
        op = (
            replace(node.op, is_remote=location.is_remote(node.size))
            if isinstance(node.op, ops.Stash)
            else node.op
        )
        is_view = isinstance(op, ops.View)
        new[node] = replace(
            node, op=op, inputs=tuple(new[x] if is_view else read(x, node) for x in node.inputs)
        )
        nodes.append(new[node])
        if not is_view and waits(node):
            stashes[node] = replace(node, op=ops.Stash(1, is_remote=True), inputs=(new[node],), label=None)
            nodes.append(stashes[node])
    graph = graph.with_nodes(nodes, new)
    return graph.with_ends(nodes, graph.outputs, graph.updates)


def _with_loads(graph: Graph, remote: set[Node]) -> Graph:
    new: dict[Node, Node] = {}
    loads: dict[tuple[Node, Place], tuple[Node, int]] = {}  # each with the contractions up to its last reader
    positions: dict[Node, int] = {}  # of each op, and of the last reader of each remote tensor
    contractions = 0

    def read(x: Node, reader: Node) -> Node:
        if x.root not in remote:
            return new[x]
        if x is not x.root:
            return replace(x, inputs=(read(x.inputs[0], reader),))
        load, seen = loads.get((x, reader.place), (None, 0))
        if not load or contractions - seen > _CONTRACTIONS_BETWEEN + 1:
            load = Node(ops.Load(), (new[x],), x.shape, x.dtype, place=reader.place)
        loads[x, reader.place], positions[x] = (load, contractions), positions[reader]
        return load

    for position, node in enumerate(graph.nodes):
        positions.setdefault(node, position)
        contractions += isinstance(node.op, ops.Contraction | ops.MultiConv | ops.Control)
        if node in remote:
            assert isinstance(node.op, ops.Constant | ops.State)
            new[node] = replace(node, op=replace(node.op, is_remote=True))
        else:
            is_view = isinstance(node.op, ops.View)
            new[node] = replace(node, inputs=tuple(new[x] if is_view else read(x, node) for x in node.inputs))

    after, updates = defaultdict(list), []
    for state, value in graph.updates:
        stored = new[value]
        if state in remote:
            origins = value.root.origins
            stored = Node(
                ops.Store(), (new[state], stored), state.shape, state.dtype, origins, place=state.place
            )
            after[max(positions[state], positions[value.root])].append(stored)
        updates.append((new[state], stored))
    nodes = [own for position, node in enumerate(graph.nodes) for own in (new[node], *after[position])]
    graph = graph.with_nodes(nodes, new)
    return graph.with_ends(nodes, graph.outputs, updates)


def _held_off_chip(graph: Graph) -> Iterator[tuple[int, str, int]]:
    """A chip, a tensor's name, and its bytes."""
    seen = set[tuple[int, object]]()
    for node in graph.nodes:
        if isinstance(node.op, ops.Stash) and node.op.is_remote:
            yield (
                node.place.chip,
                f"the result of {node.origins[0] if node.origins else 'an input'}",
                node.size_bytes * node.op.slots,
            )
        elif isinstance(node.op, ops.Load):
            source = node.inputs[0].root
            assert isinstance(source.op, ops.Constant | ops.State)
            name = source.op.name if isinstance(source.op, ops.State) else main_tensor(source.op.recipe)
            if (key := (node.place.chip, name if isinstance(source.op, ops.State) else source)) not in seen:
                seen.add(key)
                yield node.place.chip, name or "a constant", source.size_bytes


def _require_room(graph: Graph, settings: Settings) -> None:
    """The host's memory is taken to be large enough."""
    room, held = settings.target.offchip_bytes, list(_held_off_chip(graph))
    for chip in sorted({chip for chip, *_ in held}) if room else ():
        own = [(name, size) for at, name, size in held if at == chip]
        totals = list(accumulate(size for _, size in own))
        if totals[-1] > room:
            first = next(name for (name, _), total in zip(own, totals, strict=True) if total > room)
            raise Error(
                f"The off-chip memory of chip {chip} has {room:,} bytes, and is full at {first}. It would "
                f"need {totals[-1]:,}. Use target.replace(offchip_bytes={totals[-1]}), or spread the model "
                f"over {ceil_div(totals[-1], room)} times as many chips."
            )
