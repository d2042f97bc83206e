"""Entry points: parts of one graph that run at different times, and share only weights and states.

Generation has one for the prompt and one for each new token. The last is the main one: the chips and the
layouts are chosen for it, and the others follow.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from ...tiles.errors import Error
from .graph import Graph, Node
from .ops import Aten, Constant, State

SHARED_STATE = "cache of "  # starts the name of each state that they share. A call starts with zeros there


@dataclass(frozen=True)
class EntryPoints:
    names: Mapping[Node, str]  # of each op's
    served: Mapping[Node, Node]  # for an op of another entry point, the main one's op whose chip it needs


def entry_points_of(graph: Graph, names: Mapping[Node, str], views: set[str]) -> EntryPoints:
    """`views` has the names of the ops that only rearrange."""
    ops = graph.ops()
    main = names[ops[-1]]
    _require_independent(graph, ops, names)

    states: dict[Node, str] = {x: x.op.name for x in graph.nodes if isinstance(x.op, State)}
    counts, keys, first_readers = Counter[object](), dict[Node, object](), dict[str, Node]()
    for node in ops:
        line = node.origins[0].module, node.origins[0].source, node.origins[0].op
        counts[names[node], line] += 1
        keys[node] = line, counts[names[node], line]
        for name in filter(None, map(states.get, node.inputs)):
            if isinstance(node.op, Aten) and node.op.name in views:
                states[node] = name
            elif names[node] == main:
                first_readers.setdefault(name, node)

    twins = {keys[node]: node for node in ops if names[node] == main}
    modules, served = {node.origins[0].module for node in twins.values()}, dict[Node, Node]()
    for before, node in zip([None, *ops], ops, strict=False):
        readers = (first_readers.get(states[x]) for x in node.inputs if x in states)
        follows = before and names[before] == names[node] and node.origins[0].module in modules
        found = next(filter(None, readers), None) or twins.get(keys[node])
        if names[node] != main and (own := found or (served.get(before) if before and follows else None)):
            served[node] = own
    return EntryPoints({node: names[node] for node in ops}, served)


def _require_independent(graph: Graph, ops: list[Node], names: Mapping[Node, str]) -> None:
    fixed = {node for node in graph.nodes if isinstance(node.op, Constant)}
    written = {state.op.name for state, _ in graph.updates if isinstance(state.op, State)}
    for node in ops:
        for x in (x for x in node.inputs if x not in fixed):
            if x.origins and names[x] != names[node]:
                raise Error(
                    f"{node.origins[0]} reads what {x.origins[0]} left in an earlier call. Only a key-value "
                    "cache can pass from one step of generation to the next."
                )
            if isinstance(x.op, State) and x.op.name not in written:
                raise Error(f"{node.origins[0]} reads the {x.op.name}, which generation does not keep.")
        fixed |= {node} if fixed.issuperset(node.inputs) else set()
