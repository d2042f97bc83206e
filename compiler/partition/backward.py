"""The stages of a backward pass. They visit the chips of the forward pass in reverse."""

from collections.abc import Mapping
from itertools import groupby

from ..ir.graph import FIRST_PLACE, Graph, Node, Place


def with_backward_stages(
    graph: Graph, forward: Mapping[Node, Place], served: Mapping[Node, Node]
) -> dict[Node, Place]:
    """Of S forward stages, the last also does its own backward. That of stage s is stage 2S - 2 - s."""
    visits = [list(own) for _, own in groupby(sorted(set(forward.values())), lambda place: place.chip)]
    joined = {place: Place(number, place.chip) for number, own in enumerate(visits) for place in own}
    places = {node: joined[place] for node, place in forward.items()}
    for node in (node for node in graph.nodes if places and node in served):
        own = places.get(served[node], FIRST_PLACE)
        mirrored = own._replace(stage=2 * len(visits) - 2 - own.stage)
        places[node] = max([mirrored, *(places[x] for x in node.inputs if x in places)])
    return places
