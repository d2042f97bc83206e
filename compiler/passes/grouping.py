"""Makes one op of the convolutions in each MultiConv scope, and of others where that would pay."""

from collections import defaultdict
from dataclasses import replace

from ...tiles.errors import Error
from ...tiles.origin import merge_origins
from ..ir.graph import Graph, Node, Place
from ..ir.hints import Group
from ..ir.ops import Conv, ConvPass, Member, MultiConv
from ..planning import worthwhile_group
from ..settings import Settings

_MOST_MEMBERS = 16


def group_convolutions(graph: Graph, settings: Settings) -> Graph:
    passes: dict[tuple[Group, ConvPass], list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if isinstance(node.op, Conv) and node.op.hints.group:
            passes[node.op.hints.group, node.op.conv_pass].append(node)
    # As in PopLibs, the input gradients of a scope are one group, and its weight gradients another.
    scopes = {replace(group): members for (group, _), members in passes.items()}
    for members in scopes.values():
        members.sort(key=lambda member: _conv(member).hints.position)
        _require_independent(graph, members)
        if strays := [member for member in members if member.place != members[0].place]:
            raise Error(
                f"The convolutions in a MultiConv must be in one stage, but {members[0].origins[0]} and "
                f"{strays[0].origins[0]} are not. Start the block outside the scope."
            )
    graph = _joined(graph, scopes)
    if settings.groups_convolutions:
        levels = {Group(): level for level in _levels(graph)}
        graph = _joined(graph, {g: worthwhile_group(level, g, settings) for g, level in levels.items()})
    return graph


def _conv(node: Node) -> Conv:
    assert isinstance(node.op, Conv)
    return node.op


def _require_independent(graph: Graph, members: list[Node]) -> None:
    upstream: dict[Node, Node] = {}
    for node in graph.nodes:
        first = next((upstream[operand] for operand in node.inputs if operand in upstream), None)
        if first and node in members:
            raise Error(
                f"The convolutions in a MultiConv must not depend on each other, but {node.origins[0]} needs "
                f"the result of {first.origins[0]}. Move one of them out of the scope."
            )
        if source := (node if node in members else first):
            upstream[node] = source


def _levels(graph: Graph) -> list[list[Node]]:
    """Convolutions with equally many others on their longest path from the inputs are independent."""
    depths: dict[Node, int] = {}
    levels: dict[tuple[Place, int], list[Node]] = defaultdict(list)
    for node in graph.nodes:
        depths[node] = max((depths[operand] for operand in node.inputs), default=0)
        depths[node] += isinstance(node.op, Conv | MultiConv)
        if isinstance(node.op, Conv):
            levels[node.place, depths[node]].append(node)
    return [
        level[n : n + _MOST_MEMBERS] for level in levels.values() for n in range(0, len(level), _MOST_MEMBERS)
    ]


def _joined(graph: Graph, groups: dict[Group, list[Node]]) -> Graph:
    """Each group runs where its first member did. What its members need is brought forward."""
    group_of = {member: group for group, members in groups.items() for member in members}
    new: dict[Node, Node] = {}
    order: list[Node] = []

    def inputs_of(node: Node) -> tuple[Node, ...]:
        return (
            tuple(x for member in groups[group_of[node]] for x in member.inputs)
            if node in group_of
            else node.inputs
        )

    stack = list(reversed(graph.nodes))
    while stack:
        node = stack.pop()
        if node in new:
            continue
        if missing := [operand for operand in inputs_of(node) if operand not in new]:
            stack += [node, *reversed(missing)]
            continue
        inputs = tuple(new[operand] for operand in inputs_of(node))
        if node not in group_of:
            new[node] = node if inputs == node.inputs else replace(node, inputs=inputs)
            order.append(new[node])
            continue
        members = groups[group_of[node]]
        op = MultiConv(group_of[node], tuple(replace(member, inputs=()) for member in members))
        origins = merge_origins(*(member.origins for member in members))
        joined = Node(op, inputs, (), node.dtype, origins, place=node.place)
        new |= {m: replace(m, op=Member(index), inputs=(joined,)) for index, m in enumerate(members)}
        order += [joined, *(new[member] for member in members)]

    return graph.with_nodes(order, new)
