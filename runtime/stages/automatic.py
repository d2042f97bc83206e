"""Splits a model among chips by itself, and says how to get the same split by hand."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...compiler.graph import Place
from ...compiler.pipeline import Progress
from ...compiler.settings import Settings
from ...simulator.trace import trace
from ...tiles.limits import most_chips
from ..building import Draft
from ..executable import Split
from ..options.options import proportion_code
from .cuts import Cut, Pieces, measured, possible_cuts
from .search import Trial, search

_LOWER_PROPORTIONS = (0.3, 0.1)


def split_automatically(whole: Draft, progress: Progress) -> Draft:
    """`whole` has all of the model on one chip."""
    captured, config = whole.captured, whole.config
    most = most_chips(config.settings.target.tiles, config.settings.target.tile_bytes) // config.replicas
    counts = range(config.chips, config.chips + 1) if isinstance(config.chips, int) else range(1, most + 1)
    may_pipeline = config.strategy._overlaps_stages and config.iterations >= max(2, counts[0])
    cuts = possible_cuts(captured, may_pipeline)

    def draft(chosen: Sequence[Cut], proportion: float | None) -> Draft:
        is_pipelined = may_pipeline and config.iterations > len(chosen)
        lines = tuple(_lines(whole, chosen, proportion, is_pipelined))
        split = Split(tuple(cut.start for cut in chosen), proportion, is_pipelined, lines)
        return split_as(whole, split, progress)

    unsplit = dict[float | None, Draft]({None: whole})

    def measure(proportion: float | None) -> Pieces:
        unsplit[proportion] = unsplit.get(proportion) or draft((), proportion)
        return measured(captured, cuts, trace(replace(unsplit[proportion].program, iterations=1, replicas=1)))

    def attempt(chosen: list[Cut], proportion: float | None) -> Trial[Draft]:
        progress(f"Trying {len(chosen) + 1} chips" if chosen else "Trying one chip", 0, 1)
        own = draft(chosen, proportion) if chosen else unsplit[proportion]
        peaks = trace(replace(own.program, iterations=1, replicas=1)).peak_bytes()
        return Trial(own, peaks.reshape(own.program.chips, -1).max(axis=1))

    proportions = [None, *(() if config.fixes_proportion else _LOWER_PROPORTIONS)]
    return search(counts, proportions, config.settings.target.tile_bytes, measure, attempt)


def split_as(whole: Draft, split: Split, progress: Progress) -> Draft:
    chips = {node: bisect_right(split.starts, n) for n, node in enumerate(whole.captured.graph.ops())}
    places = {node: Place(chip, chip) for node, chip in chips.items()}
    return Draft(whole.captured, whole.config, places, progress, split)


def _lines(whole: Draft, cuts: Sequence[Cut], proportion: float | None, is_pipelined: bool) -> Iterator[str]:
    ops, config, chips = whole.captured.graph.ops(), whole.config, len(cuts) + 1
    if whole.captured.blocks:
        yield "tilesim.removeBlocks(model)  # and take any Block out of forward"
    for chip, cut in enumerate(cuts, 1):
        if cut.module:
            # The paths of a function's modules start with the names that it knows them by.
            root, _, path = (f"model.{cut.module}" if whole.captured.is_module else cut.module).partition(".")
            module = f'{root}.get_submodule("{path}")' if path else root
            yield f"tilesim.BeginBlock({module}, ipu_id={chip})"
        else:
            yield f"# in forward, before {ops[cut.start].origins[0]}: tilesim.Block.start(ipu_id={chip})"
    if cuts and not (is_pipelined and config.strategy._is_automatic):
        yield f"options.setExecutionStrategy(tilesim.{'Pipelined' if is_pipelined else 'Sharded'}Execution())"
    if proportion is not None:
        yield proportion_code(proportion, chips)
        return
    # By hand, the other chips do not inherit the first one's.
    shares = [config.settings.for_planning(chip).memory_proportion for chip in range(chips)]
    if shares != [config.proportions.get(chip, Settings.memory_proportion) for chip in range(chips)]:
        named = ", ".join(f'"IPU{chip}": {share}' for chip, share in enumerate(shares))
        yield f"options.setAvailableMemoryProportion({{{named}}})"
