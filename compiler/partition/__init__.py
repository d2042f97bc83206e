"""Gives each op its stage and its chip: by the model's blocks, or by a search."""

from bisect import bisect_right
from dataclasses import replace

from ...tiles.errors import Error, SettingError
from ...tiles.limits import require_possible_system
from ..executable import Split
from ..ir.captured import CapturedGraph
from ..ir.graph import Graph, Place
from ..settings import Settings
from .blocks import placed, places_of_blocks, stage_count


def partition(captured: CapturedGraph, settings: Settings, split: Split | None) -> tuple[Graph, Settings]:
    """The graph with its places, and the settings with what follows from them."""
    if split:
        chips = {node: bisect_right(split.starts, n) for n, node in enumerate(captured.graph.ops())}
        places = {node: Place(chip, chip) for node, chip in chips.items()}
    else:
        places = places_of_blocks(captured, settings)
    batching, stages = settings.batching, stage_count(places)
    all_chips = batching.replicas * (1 + max((place.chip for place in places.values()), default=0))
    require_possible_system(all_chips, settings.target.tiles, settings.target.tile_bytes)
    if settings.training and all_chips > 1:
        raise Error(
            f"tilesim trains on one chip so far, but this needs {all_chips}. Use replicationFactor(1), and "
            "leave out setChips and the model's blocks. Gradient accumulation gives the same batch."
        )
    is_pipelined = split.is_pipelined if split else settings.stages.may_pipeline
    if is_pipelined and batching.iterations < stages:
        raise SettingError(
            "poptorch.Options().deviceIterations must be greater than or equal to the number of pipeline "
            f"stages ({stages}), but it is {batching.iterations}. Raise it, or run one stage at a time "
            "with setExecutionStrategy(ShardedExecution())."
        )
    settings = replace(settings, is_pipelined=is_pipelined and stages > 1)
    if split and split.memory_proportion is not None:
        settings = replace(settings, memory_proportion=split.memory_proportion, later_proportions=())
    if settings.io_tiles:
        graph, overlaps = captured.graph, captured.overlaps
        everything = frozenset(range(len(graph.nodes) + len(graph.outputs) + len(settings.anchors)))
        inputs, outputs = [everything] * 2 if settings.overlaps_all else (overlaps.inputs, overlaps.outputs)
        settings = replace(settings, overlapped_inputs=inputs, overlapped_outputs=outputs)
    return placed(captured.graph, places), settings
