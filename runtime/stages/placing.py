"""Gives each node of a captured graph its stage and its chip."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby

from ...compiler.graph import FIRST_PLACE, Graph, Node, Place
from ...compiler.hints import NO_BLOCK, Mark
from ...compiler.ops import Control
from ...tiles.errors import Error
from .strategies import ExecutionStrategy


def places_of_blocks(
    graph: Graph, marks: Mapping[Node, Mark], strategy: ExecutionStrategy
) -> dict[Node, Place]:
    """What comes before the first block runs on chip 0."""
    if not marks:
        return {}
    ops = graph.ops()
    for node in graph.pruned().all_nodes():
        if node in marks and marks[node].name == NO_BLOCK:
            raise Error(
                f"No active Block: {node.origins[0]} comes after the end of the block from "
                f"{marks[node].source}. Once there are blocks, put every op in one."
            )
    has_start = bool(ops) and ops[0] not in marks
    named = strategy._places(dict.fromkeys(mark for mark in marks.values() if mark.name), int(has_start))
    places = {
        node: named.get(marks[node], FIRST_PLACE) if node in marks else FIRST_PLACE
        for node in graph.all_nodes()
    }
    for node in (node for node in ops if isinstance(node.op, Control)):
        inside = (n for n in Graph((node,), ()).all_nodes() if n.origins)
        if stray := next((n for n in inside if places[n].chip != places[node].chip), None):
            raise Error(
                f"A loop or a branch runs on one chip, but {stray.origins[0]} is in a block on another than "
                f"{node.origins[0]}. Start the blocks outside it."
            )
    if all(places[x] <= places[node] for node in ops for x in node.inputs if x.origins):
        return {node: places[node] for node in ops}
    # The model returns to an earlier stage's chip, which is then one more stage.
    visits = groupby(ops, lambda node: places[node].chip)
    return {node: Place(number, chip) for number, (chip, own) in enumerate(visits) for node in own}


def stage_count(places: Mapping[Node, Place]) -> int:
    return max(1, len(list(groupby(place.chip for place in sorted(set(places.values()))))))


def placed(graph: Graph, places: Mapping[Node, Place]) -> Graph:
    """A node without a place follows its operands."""
    if set(places.values()) <= {FIRST_PLACE}:
        return graph
    first, new = min(places.values()), dict[Node, Node]()
    for node in graph.nodes:
        inputs = tuple(new[operand] for operand in node.inputs)
        place = places.get(node) or max((operand.place for operand in inputs), default=first)
        new[node] = replace(node, inputs=inputs, place=place)
    return graph.with_nodes(new.values(), new)
