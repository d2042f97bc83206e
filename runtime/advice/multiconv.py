"""Serial plans in place of the parallel ones that a model's MultiConv scopes ask for."""

from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from functools import partial

from ...compiler.ir.graph import Graph, Node
from ...compiler.ir.hints import Group
from ...compiler.ir.ops import Aten, Control
from ...compiler.request import CompileRequest
from ...reports.ops import rows, source
from ...reports.text import Data, counted
from .changes import Change, costliest


@dataclass(frozen=True)
class Scope:
    """The entries of a MultiConv that a profile cannot tell apart."""

    groups: tuple[Group, ...]
    convolutions: frozenset[tuple[str, str]]  # the line and the module of each

    def ops(self, data: Data) -> list[Data]:
        def is_own(member: Data) -> bool:
            return any((own["source"], own["module"]) in self.convolutions for own in member["origins"])

        found = (row.op for row in rows(data) if row.op["kind"] == "multiconv")
        return [op for op in found if all(map(is_own, op["members"]))]


def parallel_scopes(request: CompileRequest, data: Data) -> list[list[Scope]]:
    """Those that run in parallel, by the line that made them, since that is what the user can change."""
    convolutions: dict[Group, set[tuple[str, str]]] = defaultdict(set)
    for node in request.capture().graph.all_nodes():
        if isinstance(node.op, Aten) and (group := node.op.hints.group) and group.is_parallel:
            convolutions[group] |= {(origin.source, origin.module) for origin in node.origins}
    alike = defaultdict(list)
    for group, own in convolutions.items():
        alike[group.source, frozenset(own)].append(group)
    by_line = defaultdict(list)
    for (line, members), groups in alike.items():
        scope = Scope(tuple(groups), members)
        if any(op["plan"]["type"] == "parallel" for op in scope.ops(data)):
            by_line[line].append(scope)
    return list(by_line.values())


def slower_than(scopes: Sequence[Scope], parallel: Data, serial: Data) -> list[Scope]:
    def cycles(scope: Scope, data: Data) -> int:
        return sum(op["cycles"] for op in scope.ops(data))

    return [scope for scope in scopes if cycles(scope, parallel) > cycles(scope, serial)]


def serial_change(scopes: Sequence[Scope], of_line: Sequence[Scope], data: Data) -> Change:
    ops = [op for scope in scopes for op in scope.ops(data)]
    line = scopes[0].groups[0].source or source(ops[0])  # a scope from an older pickle has none
    only = f", only for {', '.join(op['name'] for op in ops)}" if len(scopes) < len(of_line) else ""
    return Change(
        "Give a MultiConv a serial plan",
        f"tilesim.MultiConv().planType(tilesim.MultiConvPlanType.Serial)  # at {line}{only}",
        partial(_with_serial, groups={group for scope in scopes for group in scope.groups}),
        layers=costliest(ops),
    )


def with_loss(change: Change, parallel: Data, serial: Data) -> Change:
    loss = counted(parallel["cycles"]["total"] - serial["cycles"]["total"], "cycle")
    reason = f"The parallel plan was kept, as asked, but it is slower than the serial one, by {loss} a call."
    return replace(change, reason=reason)


def _with_serial(request: CompileRequest, groups: Set[Group]) -> CompileRequest:
    """Node for node, so that the blocks can follow."""
    captured, serial = request.capture(), {group: replace(group, is_parallel=False) for group in groups}
    new: dict[Node, Node] = {}

    def changed(graph: Graph) -> Graph:
        for node in graph.nodes:
            op = node.op
            if isinstance(op, Control):
                op = replace(op, bodies=tuple(map(changed, op.bodies)))
            elif isinstance(op, Aten) and op.hints.group in serial:
                op = replace(op, hints=replace(op.hints, group=serial[op.hints.group]))
            new[node] = replace(node, op=op, inputs=tuple(new[operand] for operand in node.inputs))
        return graph.with_nodes((new[node] for node in graph.nodes), new)

    graph = changed(captured.graph)
    blocks = {new[node]: mark for node, mark in captured.blocks.items()}
    return replace(request, captured=replace(captured, graph=graph, blocks=blocks))
