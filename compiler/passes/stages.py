"""Gives each op its final stage."""

from collections import defaultdict

from ..ir.graph import Graph, Node, Place
from ..ir.ops import Source, State, View
from ..training import STEP_STAGE


def working_places(graph: Graph) -> dict[Node, Place]:
    """For each op. Neighbours on one chip become one stage, as they could not overlap.

    An optimizer's op joins the first wave in which its chip can have its operands.
    """
    working = [node for node in graph.nodes if not isinstance(node.op, Source | View)]
    renamed: dict[Place, Place] = {}
    last = Place(-1, -1)
    for place in sorted({node.place for node in working if not node.place.wave}):
        is_same = (last.chip, last.entry_point) == (place.chip, place.entry_point)
        renamed[place] = last = last if is_same else place._replace(stage=last.stage + 1, period=1)
    has_links = len({node.place.chip for node in working}) > 1
    waves: dict[Node, int] = defaultdict(int)
    for node in (node for node in working if node.place.wave):
        roots = [x.root for x in node.inputs]
        after = [waves[x] + (has_links and x.place != node.place) for x in roots if x.place.wave and x.inputs]
        # What another chip has accumulated is sent by a stage of that chip.
        is_far = any(is_accumulator(x) and x.place.chip != node.place.chip for x in roots)
        waves[node] = max([1 + is_far, *after])
    return {
        node: in_wave(node.place, waves[node]) if node.place.wave else renamed[node.place] for node in working
    }


def in_wave(place: Place, wave: int) -> Place:
    """Its number is not final, but sorts rightly."""
    return place._replace(stage=STEP_STAGE + wave, wave=wave)


def is_accumulator(node: Node) -> bool:
    return isinstance(node.op, State) and node.op.category == "accumulator"
