"""Stages and chips as the model's own blocks ask for them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import groupby

from ...tiles.errors import Error, SettingError
from ..ir.captured import CapturedGraph
from ..ir.graph import FIRST_PLACE, Graph, Node, Place
from ..ir.hints import NO_BLOCK, Mark
from ..ir.ops import Control
from ..settings import NamedStage, Settings, StageRules


def unknown_block_error(name: str, line: str, rules: StageRules) -> Error:
    known = [block for stage in rules.named for block in stage.blocks]
    return SettingError(f"{line}: Unknown Block {name!r}. The strategy's stages have only {known}.")


def _places_of_marks(marks: Iterable[Mark], rules: StageRules, first_number: int) -> dict[Mark, Place]:
    """For the marks in the order of the model's ops."""
    numbers = {block: number for number, stage in enumerate(rules.named) for block in stage.blocks}
    firsts: dict[str, Mark] = {}
    places = {}
    for mark in marks:
        stage = rules.named[numbers[mark.name]] if mark.name in numbers else NamedStage((), None)
        chips = (stage.chip, mark.chip, firsts.setdefault(mark.name, mark).chip, stage.default_chip)
        chip = next((chip for chip in chips if chip is not None), None)
        if rules.numbering == "as named":
            if mark.name not in numbers:
                raise unknown_block_error(mark.name, mark.source, rules)
            number = numbers[mark.name]
        elif rules.numbering == "by block":
            number = first_number + list(firsts).index(mark.name)
        elif chip is None:
            raise SettingError(
                f"{mark.source}: AutoStage.SameAsIpu was selected, but no IPU was specified for block "
                f"{mark.name}. Give it an ipu_id, or use AutoStage.AutoIncrement."
            )
        else:
            number = chip
        places[mark] = Place(number, number if chip is None else chip)
    return places


def places_of_blocks(captured: CapturedGraph, settings: Settings) -> dict[Node, Place]:
    """What comes before the first block runs on chip 0. The automatic split ignores blocks."""
    graph, marks = captured.graph, {} if settings.chips else captured.blocks
    if not marks:
        return {}
    ops = captured.forward_ops()
    for node in graph.pruned().all_nodes():
        if node in marks and marks[node].name == NO_BLOCK:
            raise Error(
                f"No active Block: {node.origins[0]} comes after the end of the block from "
                f"{marks[node].source}. Once there are blocks, put every op in one."
            )
    has_start = bool(ops) and ops[0] not in marks
    named = _places_of_marks(
        dict.fromkeys(x for x in marks.values() if x.name), settings.stages, int(has_start)
    )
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


def most_pipeline_stages(settings: Settings) -> int:
    """Of the forward pass, so that there are micro-batches enough to fill the pipeline."""
    return (settings.accumulation + 1) // 2 if settings.training else settings.batching.iterations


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
