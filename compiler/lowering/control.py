"""Loops, branches and calls of the host."""

from collections.abc import Iterable
from dataclasses import replace
from math import prod
from typing import Protocol

from ...tiles import program
from ...tiles.index_map import IndexMap
from ...tiles.layout import Layout
from ...tiles.numbers import BOOL
from ...tiles.program import Compute, HostCopy, Op, Port, Region, Step, VertexSet
from ...tiles.vector_program import VectorProgram
from ...tiles.vertices import Map
from ..graph import Graph, Node
from ..ops import Branch, HostCall, Loop, Parameter, Print
from ..value import Value
from .steps import Lowered, exchange
from .storage import Home, Site, Storage


class Bodies(Protocol):
    """The part of the driver that lowers a graph inside another."""

    def ops_of(self, graph: Graph) -> tuple[list[Op], list[Node]]:
        """Its ops, and its outputs as they can be read after those."""

    def updates_of(self, graph: Graph) -> list[Op]: ...


def lower_loop(storage: Storage, bodies: Bodies, site: Site, node: Node, op: Loop) -> tuple[Op, list[Home]]:
    """The body comes first, so that each parameter can rest where its first user wants it."""
    own = op.carried + op.sequences
    parameters = {
        n.op.index: n for n in op.bodies[0].nodes if isinstance(n.op, Parameter) and n.op.index < own
    }
    body = _bound(op.bodies[0], node.inputs, own)
    members, outputs = bodies.ops_of(body)
    stacks = [_stack(storage, site, Value.of(output), op.trips) for output in outputs]
    updates = bodies.updates_of(body)

    entry, slices = [], []
    for index, parameter in parameters.items():
        given, region = Value.of(node.inputs[index]), storage.homes[parameter].region
        if index < op.carried:
            entry.append(storage.assign(site, parameter, given))
            continue
        # Every slice waits on the tiles that will use it, so each trip costs the same.
        wanted = storage.as_resting(parameter).stacked(op.trips, parameter.size).then(given.index)
        sequence = storage.fetch(site, "sequence", given.viewed(wanted), region.layout.stacked(op.trips))
        entry += sequence.transfers
        slices.append(
            _copy(region, Port(sequence.port.buffer, region.layout.slot_count), Port(region.buffer))
        )

    each_trip = (
        *_together(slices),
        *_steps(members),
        *_together(copy for copy, _ in stacks),
        *_steps(updates),
    )
    steps = (*exchange(entry), program.Repeat(op.trips, each_trip))
    macs = op.trips * sum(member.macs for member in members)
    whole = Op(
        site.name, "loop", site.origins, steps, macs, {"trips": op.trips}, (*members, *updates), op.trips
    )
    return whole, [
        *(storage.homes[parameters[index]] for index in range(op.carried)),
        *(home for _, home in stacks),
    ]


def _stack(storage: Storage, site: Site, value: Value, trips: int) -> tuple[VertexSet, Home]:
    """Each trip copies the value, on its own tiles, into the next slots."""
    storage.spread(site, value)
    source = storage.homes[value.root].region
    stack = storage.region(site, "activation", source.layout.stacked(trips), value.dtype)
    copy = _copy(source, Port(source.buffer), Port(stack.buffer, source.layout.slot_count))
    return copy, Home(stack, storage.in_home(value).stacked(trips, prod(source.layout.shape)))


def _copy(like: Region, source: Port, destination: Port) -> VertexSet:
    vertex = Map(VectorProgram((like.dtype,)), like.layout.block, like.layout.chunk, (None,))
    return VertexSet(vertex, like.layout, (source,), destination)


def _together(sets: Iterable[VertexSet]) -> list[Step]:
    sets = tuple(sets)
    return [Compute(sets)] if sets else []


def _steps(ops: Iterable[Op]) -> tuple[Step, ...]:
    return tuple(step for op in ops for step in op.steps)


def lower_branch(
    storage: Storage, bodies: Bodies, site: Site, node: Node, op: Branch
) -> tuple[Op, list[Home]]:
    """Both sides leave their results in the same buffers."""
    on_every_tile = Layout.of((1,), (1,), storage.tiles[:, None])
    flag = storage.fetch(site, "flag", Value.of(node.inputs[0]).reshape((1,)), on_every_tile)
    homes = [storage.fresh_home(site, output.shape, output.dtype) for output in op.bodies[0].outputs]
    sides, paths = [], []
    for body in op.bodies:
        members, outputs = bodies.ops_of(_bound(body, node.inputs, 0))
        results = [
            storage.transfer(site, Value.of(output).reshape((output.size,)), home.region)
            for output, home in zip(outputs, homes, strict=True)
        ]
        sides.append(members)
        paths.append((*_steps(members), *exchange(results)))
    steps = (*exchange(flag.transfers), program.Branch(Region(flag.port.buffer, on_every_tile, BOOL), *paths))
    macs = max(sum(member.macs for member in side) for side in sides)
    return Op(site.name, "branch", site.origins, steps, macs, {}, (*sides[0], *sides[1])), homes


def _bound(body: Graph, inputs: tuple[Node, ...], first: int) -> Graph:
    """The parameters from `first` on are read where they rest, outside the body."""
    new: dict[Node, Node] = {}
    nodes = []
    for node in body.nodes:
        if isinstance(node.op, Parameter) and node.op.index >= first:
            new[node] = inputs[node.op.index]
        else:
            new[node] = (
                replace(node, inputs=tuple(map(new.__getitem__, node.inputs))) if node.inputs else node
            )
            nodes.append(new[node])
    return body.with_nodes(nodes, new)


def lower_host_call(storage: Storage, site: Site, node: Node, op: HostCall) -> tuple[Op, list[Home]]:
    homes = [storage.fresh_home(site, *result) for result in op.results]
    sends = tuple(storage.to_host(site, key, Value.of(x)) for key, x in enumerate(node.inputs))
    receives = tuple(
        HostCopy(key, home.index.shape, home.region, IndexMap.identity(home.region.layout.shape))
        for key, home in enumerate(homes)
    )
    return Op(site.name, "host", site.origins, (program.HostCall(op.function, sends, receives),)), homes


def lower_print(storage: Storage, site: Site, node: Node, op: Print) -> Lowered:
    value, home = Value.of(node.inputs[0]), storage.fresh_home(site, node.shape, node.dtype)
    shown = program.HostCall(op.function, (storage.to_host(site, 0, value),), ())
    return Lowered(
        [shown, *exchange([storage.transfer(site, value.reshape((node.size,)), home.region)])], home
    )
