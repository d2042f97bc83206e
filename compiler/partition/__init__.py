"""Gives each op its stage and its chip: by the model's blocks, or by a search."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby

from ...tiles.errors import SettingError
from ...tiles.limits import require_possible_system
from ..executable import Split
from ..ir.captured import CapturedGraph
from ..ir.entry_points import EntryPoints
from ..ir.graph import FIRST_PLACE, Graph, Node, Place
from ..settings import Settings
from .backward import with_backward_stages
from .blocks import most_pipeline_stages, placed, places_of_blocks, stage_count


def partition(captured: CapturedGraph, settings: Settings, split: Split | None) -> tuple[Graph, Settings]:
    """The graph with its places, and the settings with what follows from them."""
    if split:
        chips = {node: bisect_right(split.starts, n) for n, node in enumerate(captured.forward_ops())}
        places = {node: Place(chip, chip) for node, chip in chips.items()}
        settings = replace(settings, shards=split.shards)
    else:
        places = places_of_blocks(captured, settings)
    batching, stages = settings.batching, stage_count(places)
    all_chips = (
        batching.replicas * settings.shards * (1 + max((place.chip for place in places.values()), default=0))
    )
    require_possible_system(all_chips, settings.target.tiles, settings.target.tile_bytes)
    is_pipelined = split.is_pipelined if split else settings.stages.may_pipeline
    if is_pipelined and stages > most_pipeline_stages(settings):
        raise _too_few_micro_batches(settings, stages)
    settings = replace(settings, is_pipelined=is_pipelined and stages > 1)
    if captured.entry_points:
        places = _by_entry_point(captured.entry_points, places)
    if (training := settings.training) and captured.backward:
        places = with_backward_stages(captured.graph, places, captured.backward.served)
        if settings.is_pipelined and settings.recomputes_stages and training.recomputation == "none":
            settings = replace(settings, training=replace(training, recomputation="stages"))
    if split and split.memory_proportion is not None:
        settings = replace(settings, memory_proportion=split.memory_proportion, later_proportions=())
    if settings.io_tiles:
        graph, overlaps = captured.graph, captured.overlaps
        everything = frozenset(range(len(graph.nodes) + len(graph.outputs) + len(settings.anchors)))
        inputs, outputs = [everything] * 2 if settings.overlaps_all else (overlaps.inputs, overlaps.outputs)
        settings = replace(settings, overlapped_inputs=inputs, overlapped_outputs=outputs)
    return placed(captured.graph, places), settings


def _by_entry_point(entry_points: EntryPoints, places: Mapping[Node, Place]) -> dict[Node, Place]:
    """Each has stages of its own, on the chips of the ops that it serves."""

    def turn(node: Node) -> tuple[int, str]:
        return places.get(entry_points.served.get(node, node), FIRST_PLACE).chip, entry_points.names[node]

    stages = enumerate(groupby(entry_points.names, turn))
    return {node: Place(n, chip, entry_point=name) for n, ((chip, name), own) in stages for node in own}


def _too_few_micro_batches(settings: Settings, stages: int) -> SettingError:
    """In PopTorch's words."""
    advice = "Raise it, or run one stage at a time with setExecutionStrategy(ShardedExecution())."
    if not settings.training:
        return SettingError(
            "poptorch.Options().deviceIterations must be greater than or equal to the number of pipeline "
            f"stages ({stages}), but it is {settings.batching.iterations}. {advice}"
        )
    return SettingError(
        "poptorch.Options().Training.gradientAccumulation must be greater than or equal to the number of "
        f"pipeline stages ({2 * stages - 1}) when using poptorch.PipelinedExecution. Please note that a "
        f"model with {stages} pipeline stages in PopTorch will have an additional {stages - 1} stages when "
        f"training. {advice}"
    )
