"""Recomputation: the backward pass computes forward values again, so that they need not wait in memory.

Checkpoints cut the forward pass into segments. Only what passes from one segment to a later one is kept.
A stage whose backward pass comes in a later one keeps only that and its inputs.
A copy of an op has its random key, and none of its effects on buffers.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from math import isqrt

import numpy as np

from ...tiles.origin import role_of
from ..ir.graph import Graph, Node, Place
from ..ir.ops import Aten, Custom
from ..ir.training import Recomputation
from ..translate import FREE_OPS

_ACTIVATIONS = {
    "relu",
    "leaky_relu",
    "hardtanh",
    "gelu",
    "silu",
    "hardswish",
    "sigmoid",
    "tanh",
    "elu",
    "mish",
}


def recompute(graph: Graph, checkpoints: Collection[str], mode: Recomputation) -> Graph:
    """Where the model marks no checkpoint, those are chosen that need least memory."""
    forward = [node for node in graph.nodes if node.origins and role_of(node.origins) == "forward"]
    ops = [node for node in forward if not _is_view(node)]
    if mode == "norms":
        cheap = {node for node in ops if _is_norm(node)}
        cheap |= {node for node in ops if _name(node) in _ACTIVATIONS and _base(node.inputs[0]) in cheap}
    else:
        marked = {_base(node) for node in forward if node.label in checkpoints}
        stages = [list(own) for _, own in groupby(sorted(ops, key=lambda x: x.place), lambda x: x.place)]
        cheap = set()
        for own in stages:
            is_last = own[0].place.stage == _turning_stage(graph)
            cheap |= _inside_segments(graph, own, marked, is_last, mode == "checkpoints" and is_last)
    kept = {_base(node) for node in graph.results}
    return _with_copies(
        graph, {node for node in cheap - kept if isinstance(node.op, Aten | Custom)}, set(forward)
    )


def _turning_stage(graph: Graph) -> int:
    """The last of the forward pass, and the first of the backward pass."""
    return max(
        (x.place.stage for x in graph.nodes if x.origins and role_of(x.origins) == "forward"), default=0
    )


def _name(node: Node) -> str:
    return node.op.name.partition(".")[0] if isinstance(node.op, Aten) else ""


def _is_norm(node: Node) -> bool:
    return "native" in _name(node) and "_norm" in _name(node) and not getattr(node.op, "result", 0)


def _is_view(node: Node) -> bool:
    return isinstance(node.op, Aten) and node.op.name in FREE_OPS and bool(node.inputs)


def _base(node: Node) -> Node:
    while _is_view(node):
        node = node.inputs[0]
    return node


def _inside_segments(
    graph: Graph, ops: Sequence[Node], marked: set[Node], is_last: bool, may_choose: bool
) -> set[Node]:
    """Of one stage. Not the last segment of the last stage, whose backward pass follows at once."""
    # The results of one call share a position.
    calls: dict[object, int] = {}
    positions = {node: calls.setdefault(getattr(node.op, "call", node), len(calls)) for node in ops}
    last_reads, saved = dict(positions), set[Node]()
    for node in (node for node in graph.nodes if not _is_view(node)):
        for operand in (x for x in map(_base, node.inputs) if x in positions):
            if node in positions:
                last_reads[operand] = max(last_reads[operand], positions[node])
            else:
                saved.add(operand)
    cuts = sorted({positions[node] for node in marked if node in positions})
    cuts = (cuts or _best_cuts(positions, last_reads, saved)) if may_choose else cuts
    segments = {node: bisect_left(cuts, position) for node, position in positions.items()}
    return {
        node
        for node, segment in segments.items()
        if segment < len(cuts) + (not is_last)
        and bisect_left(cuts, last_reads[node]) == segment
        and node not in marked
    }


def _best_cuts(positions: dict[Node, int], last_reads: dict[Node, int], saved: set[Node]) -> list[int]:
    """Each is the last position of a segment. They share out the saved bytes, where little crosses."""
    count = max(positions.values(), default=0) + 1
    made, changes = np.zeros(count, np.int64), np.zeros(count + 1, np.int64)
    for node, position in positions.items():
        made[position] += node.size_bytes * (node in saved)
        changes[position] += node.size_bytes
        changes[last_reads[node]] -= node.size_bytes
    totals, crossing = made.cumsum(), changes.cumsum()

    def cuts_for(segments: int) -> list[int]:
        middles = np.arange(1, segments)[:, None] + [-1 / 3, 1 / 3]
        windows = np.searchsorted(totals, middles * totals[-1] / segments)
        return sorted({int(first + crossing[first : last + 1].argmin()) for first, last in windows})

    def peak(cuts: list[int]) -> int:
        inside = np.diff([0, *totals[cuts], totals[-1]])
        return int((inside + np.cumsum([0, *crossing[cuts]])).max())

    return min(map(cuts_for, range(1, 2 * isqrt(len(saved)) + 2)), key=peak)


def _with_copies(graph: Graph, repeated: set[Node], forward: set[Node]) -> Graph:
    """Each copy comes just before the first op that needs it."""
    numbers = {node: number for number, node in enumerate(graph.nodes)}
    repeated = repeated | {node for node in forward if _base(node) in repeated}
    again: dict[Node, Node] = {}
    new: dict[Node, Node] = {}
    nodes: list[Node] = []
    other_group, turn = cache(replace), _turning_stage(graph)

    def repeats(node: Node, place: Place) -> bool:
        """Only for the backward pass of its own stage."""
        return node in repeated and _base(node).place.stage + place.stage == 2 * turn

    def inputs_of(node: Node, place: Place) -> tuple[Node, ...]:
        return tuple(again[x] if repeats(x, place) else new[x] for x in node.inputs)

    def copy(node: Node, place: Place) -> Node:
        if isinstance(op := node.op, Aten):
            hints = replace(op.hints, group=other_group(op.hints.group)) if op.hints.group else op.hints
            op = replace(op, call=f"{op.call} again", hints=hints)
        origins = tuple(replace(origin, role="recompute") for origin in node.origins)
        return replace(node, op=op, inputs=inputs_of(node, place), origins=origins, label=None, place=place)

    for node in graph.nodes:
        if node in forward or not node.inputs:
            new[node] = replace(node, inputs=tuple(new[x] for x in node.inputs)) if node.inputs else node
        else:
            for missing in sorted(_missing(node, repeats, again), key=numbers.__getitem__):
                again[missing] = copy(missing, node.place)
                nodes.append(again[missing])
            new[node] = replace(node, inputs=inputs_of(node, node.place))
        nodes.append(new[node])
    return graph.with_nodes(nodes, new).pruned()


def _missing(node: Node, repeats: Callable[[Node, Place], bool], done: Collection[Node]) -> set[Node]:
    found, waiting = set[Node](), list(node.inputs)
    while waiting:
        if repeats(operand := waiting.pop(), node.place) and operand not in done and operand not in found:
            found.add(operand)
            waiting += operand.inputs
    return found
