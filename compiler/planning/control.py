"""Plans loops, branches and calls of the host."""

from dataclasses import replace
from math import prod
from typing import Protocol

from ...tiles.costs.vertex import vertex_cycles
from ...tiles.program.index_map import IndexMap
from ...tiles.program.layout import Layout
from ..ir.graph import Graph, Node
from ..ir.ops import Branch, HostCall, Loop, Parameter, Print
from ..ir.value import Value
from .moves import price_moves
from .placement import Placer
from .plans import BranchPlan, HostMove, HostPlan, LoopPlan, OpPlan, Placement, copier


class Bodies(Protocol):
    """The part of the driver that plans a graph inside another."""

    def ops_of(self, graph: Graph) -> tuple[tuple[OpPlan, ...], list[Node]]:
        """Its ops, and its outputs as they can be read after those."""

    def updates_of(self, graph: Graph) -> list[OpPlan]: ...


def plan_loop(placer: Placer, bodies: Bodies, node: Node, op: Loop) -> LoopPlan:
    """The body comes first, so that each parameter can be placed where its first user wants it."""
    own, target = op.carried + op.sequences, placer.target
    parameters = {
        n.op.index: n for n in op.bodies[0].nodes if isinstance(n.op, Parameter) and n.op.index < own
    }
    graph = _bound(op.bodies[0], node.inputs, own)
    body, outputs = bodies.ops_of(graph)
    stacks, stacked = [], []
    for output in outputs:
        # Each trip copies the output, on its own tiles, into the next slots.
        found = placer.read(Value.of(output))
        stack = placer.tensor("activation", found.tensor.layout.stacked(op.trips), output.dtype)
        stacks.append((found.tensor, stack))
        stacked.append(Placement(stack, found.index.stacked(op.trips, prod(found.tensor.layout.shape))))
    members = (*body, *bodies.updates_of(graph))

    entry, slices = [], []
    for index, parameter in parameters.items():
        given, tensor = Value.of(node.inputs[index]), placer.placements[parameter].tensor
        if index < op.carried:
            entry.append(placer.assign(parameter, given))
            continue
        # Every slice waits on the tiles that will use it, so each trip costs the same.
        wanted = given.through(placer.as_stored(parameter).stacked(op.trips, parameter.size))
        entry.append(placer.fetch("sequence", wanted, tensor.layout.stacked(op.trips)))
        slices.append((entry[-1].destination, tensor))

    copied = [*(tensor for _, tensor in slices), *(tensor for tensor, _ in stacks)]
    each_trip = sum(t.layout.slot_count * int(vertex_cycles(target, copier(t))) for t in copied)
    each_trip += sum(member.cycles for member in members)
    cycles = price_moves(target, entry) + op.trips * each_trip
    results = (*(placer.placements[parameters[index]] for index in range(op.carried)), *stacked)
    copies = tuple(entry), tuple(slices), tuple(stacks)
    return LoopPlan(placer.site, results, cycles, op.trips, *copies, len(body), members=members)


def plan_branch(placer: Placer, bodies: Bodies, node: Node, op: Branch) -> BranchPlan:
    """Both sides leave their results in the same tensors."""
    on_every_tile, target = Layout.of((1,), (1,), placer.tiles[:, None]), placer.target
    flag = placer.fetch("flag", Value.of(node.inputs[0]).reshape((1,)), on_every_tile)
    results = tuple(placer.even_result(output.shape, output.dtype) for output in op.bodies[0].outputs)
    sides = []
    for body in op.bodies:
        members, outputs = bodies.ops_of(_bound(body, node.inputs, 0))
        sides.append((members, tuple(map(placer.fill, results, outputs))))
    costlier = max(sum(member.cycles for member in ops) + price_moves(target, moves) for ops, moves in sides)
    cycles = price_moves(target, [flag]) + target.vertex_launch_cycles + costlier
    return BranchPlan(placer.site, results, cycles, flag, tuple(sides), members=(*sides[0][0], *sides[1][0]))


def _bound(body: Graph, inputs: tuple[Node, ...], first: int) -> Graph:
    """The parameters from `first` on are read where they are stored, outside the body."""
    new: dict[Node, Node] = {}
    nodes = []
    for node in body.nodes:
        if isinstance(node.op, Parameter) and node.op.index >= first:
            new[node] = inputs[node.op.index]
        else:
            own = tuple(new[operand] for operand in node.inputs)
            new[node] = replace(node, inputs=own) if own else node
            nodes.append(new[node])
    return body.with_nodes(nodes, new)


def plan_host_call(placer: Placer, node: Node, op: HostCall) -> HostPlan:
    results = tuple(placer.even_result(*result) for result in op.results)
    sends = tuple(placer.to_host(key, Value.of(x)) for key, x in enumerate(node.inputs))
    receives = tuple(
        HostMove(key, result.index.shape, result.tensor, IndexMap.identity(result.tensor.layout.shape))
        for key, result in enumerate(results)
    )
    return HostPlan(placer.site, results, 0, op.function, sends, receives)


def plan_print(placer: Placer, node: Node, op: Print) -> HostPlan:
    result = placer.even_result(node.shape, node.dtype)
    sends, moves = (placer.to_host(0, Value.of(node.inputs[0])),), (placer.fill(result, node.inputs[0]),)
    return HostPlan(placer.site, (result,), price_moves(placer.target, moves), op.function, sends, (), moves)
