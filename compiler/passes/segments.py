"""Runs a long loop in segments.

A loop keeps each slice of its sequences and stacked outputs on the tiles of one trip, which may be few. An
outer loop over segments keeps them spread over the chip, and brings one segment at a time to those tiles.
"""

from collections.abc import Sequence
from dataclasses import replace

from ..ir.graph import Graph, IsExclusive, Node, rewrite
from ..ir.hints import NO_HINTS
from ..ir.ops import Concat, Copy, Loop, Member, Parameter
from ..planning import stacked_bytes_per_trip
from ..settings import Settings

_SEGMENT_SHARE = 1 / 16  # of a tile: enough trips to hide a segment's exchanges
_SPREAD_COPIES = 1.5  # the sequences are there twice while they are spread, and the outputs while joined
_MOST_PADDING = 16  # a block may pad one channel to the width of the matrix unit


def segment_loops(graph: Graph, settings: Settings) -> Graph:
    count = sum(isinstance(node.op, Loop) and _trip_bytes(node, node.op) > 0 for node in graph.nodes)
    if not count:
        return graph
    results: dict[Node, list[Node]] = {}

    def rule(node: Node, _: IsExclusive) -> Node | None:
        if isinstance(node.op, Loop):
            own = settings.for_planning(node.place.chip)
            # Stacks outlive their loops, so they all share the memory proportion with the temporaries.
            if segmented := _segmented(node, own, own.temp_limit(NO_HINTS) // (count + 1)):
                results[node] = segmented
        elif isinstance(node.op, Member) and node.inputs[0] in results:
            return results[node.inputs[0]][node.op.index]
        return None

    return rewrite(graph, rule)


def _trip_bytes(loop: Node, op: Loop) -> int:
    """Of one trip's slices and outputs, over all tiles."""
    sequences = loop.inputs[op.carried : op.carried + op.sequences]
    slices = sum(x.size_bytes for x in sequences) // op.trips
    return slices + sum(x.size_bytes for x in op.bodies[0].outputs)


def _segment_trips(loop: Node, op: Loop, settings: Settings, limit: int) -> int | None:
    """None, if the whole loop keeps within the limit, or if segments would leave its tiles no emptier."""
    target, total = settings.target, op.trips * _trip_bytes(loop, op)
    if _MOST_PADDING * total <= limit:
        return None
    each = stacked_bytes_per_trip(loop, op, settings)
    longest = max(1, int(_SEGMENT_SHARE * target.tile_bytes) // max(1, each))
    if op.trips * each <= max(limit, longest * each + _SPREAD_COPIES * total / target.tiles):
        return None
    # Without a remainder, the body's code is needed once.
    return next((n for n in range(longest, longest // 2, -1) if op.trips % n == 0), longest)


def _segmented(loop: Node, settings: Settings, limit: int) -> list[Node] | None:
    """The loop's results, from an outer loop of whole segments and a loop of the trips that are left."""
    op = loop.op
    assert isinstance(op, Loop)
    if not (length := _segment_trips(loop, op, settings, limit)):
        return None
    count, rest = divmod(op.trips, length)
    own = op.carried + op.sequences
    first, sequences, others = loop.inputs[: op.carried], loop.inputs[op.carried : own], loop.inputs[own:]

    cut = [
        x.view(x.index.slice(0, 0, count * length).reshape((count, length, *x.shape[1:]))) for x in sequences
    ]
    body = _segment_body(loop, op, length)
    outer = replace(loop, op=replace(op, bodies=(body,), trips=count), inputs=(*first, *cut, *others))
    # A segment may be too small for every tile to get a piece, so very many need a further level.
    results = (length > 1 and _segmented(outer, settings, limit)) or _results(outer)
    last = results[: op.carried]
    stacks = [x.view(x.index.reshape((count * length, *x.shape[2:]))) for x in results[op.carried :]]
    if not rest:
        return [*last, *stacks]

    # The odd trips come last, so that the body's weights are placed for the many.
    tails = [x.view(x.index.slice(0, count * length, rest)) for x in sequences]
    results = _results(replace(loop, op=replace(op, trips=rest), inputs=(*last, *tails, *others)))
    return results[: op.carried] + [
        Node(Concat(0), (head, tail), (op.trips, *head.shape[1:]), head.dtype, loop.origins)
        for head, tail in zip(stacks, results[op.carried :], strict=True)
    ]


def _segment_body(loop: Node, op: Loop, length: int) -> Graph:
    """A copy is spread evenly, and so is a parameter that a copy reads first."""

    def copies(nodes: Sequence[Node]) -> list[Node]:
        return [Node(Copy(), (x,), x.shape, x.dtype, loop.origins) for x in nodes]

    own = op.carried + op.sequences
    given = [
        Node(Parameter(index), (), (length, *x.shape[1:]) if op.carried <= index < own else x.shape, x.dtype)
        for index, x in enumerate(loop.inputs)
    ]
    carried, slices = given[: op.carried], copies(given[op.carried : own])
    inner = Node(replace(op, trips=length), (*carried, *slices, *given[own:]), (), loop.dtype, loop.origins)
    results = _results(inner)
    outputs = copies(results[op.carried :])
    updates = tuple(zip(carried, results[: op.carried], strict=True))
    return Graph((*given, *slices, inner, *results, *outputs), tuple(outputs), updates)


def _results(loop: Node) -> list[Node]:
    op = loop.op
    assert isinstance(op, Loop)
    forms = [(x.shape, x.dtype) for x in loop.inputs[: op.carried]]
    forms += [((op.trips, *x.shape), x.dtype) for x in op.bodies[0].outputs]
    return [Node(Member(index), (loop,), *form, loop.origins) for index, form in enumerate(forms)]
