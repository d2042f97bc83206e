"""Floating-point exceptions: a check after each of the user's ops, which translation makes ops of."""

from collections import defaultdict
from dataclasses import replace

from ...tiles.numbers import INT
from ...tiles.origin import Origin
from ..ir.graph import Graph, Node
from ..ir.ops import Aten, Custom, Operand
from ..translate import FREE_OPS
from ..translate.float_checks import CHECK, FINITE, WORST, worst_of_numbers


def check_floats(graph: Graph) -> Graph:
    """Only the ends of an op count. Inside it, a decomposition may make a NaN that it then discards."""
    used_outside = {
        *graph.results,
        *(x for node in graph.nodes for x in node.inputs if _user_op(x) is not _user_op(node)),
    }
    nodes: list[Node] = []
    checks: list[Node] = []
    worsts: dict[Node, Node] = {}
    operands: dict[int, list[Node]] = defaultdict(list)
    worst_number: dict[int, int] = defaultdict(lambda: FINITE)

    def add(name: str, inputs: list[Node], beside: Node, *args: int) -> Node:
        op = Aten(f"{name}.default", (*args, *map(Operand, range(len(inputs)))), None, False)
        nodes.append(Node(op, tuple(inputs), (), INT, beside.origins, place=beside.place))
        return nodes[-1]

    for node in graph.nodes:
        nodes.append(node)
        if not isinstance(node.op, Aten | Custom):
            continue
        key = id(_user_op(node))
        operands[key] += [x for x in node.inputs if _has_floats(x) and _user_op(x) is not _user_op(node)]
        worst_number[key] = max(worst_number[key], worst_of_numbers(getattr(node.op, "args", ())))
        computes = node.op.name not in FREE_OPS or any(_user_op(x) is _user_op(node) for x in node.inputs)
        if node in used_outside and _has_floats(node) and computes:
            ends = list(dict.fromkeys([node, *operands[key]]))
            worsts |= {x: add(WORST, [x], node) for x in ends if x not in worsts}
            checks.append(add(CHECK, [worsts[x] for x in ends], node, worst_number[key]))
    return replace(graph, nodes=tuple(nodes), checks=(*graph.checks, *checks))


def _user_op(node: Node) -> Origin | None:
    """The nodes of one op share one object."""
    return node.origins[0] if isinstance(node.op, Aten | Custom) else None


def _has_floats(node: Node) -> bool:
    return node.dtype.kind == "f" and node.size > 0
