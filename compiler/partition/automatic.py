"""Splits a model among chips by itself, and says how to get the same split by hand."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeAlias, TypeVar

from ...tiles.limits import most_chips
from ...tiles.program.steps import Program
from ..executable import Split
from ..ir.captured import CapturedGraph
from ..settings import Settings, proportion_code
from .cuts import Counts, Cut, Pieces, measured, possible_cuts
from .search import Trial, search

# The simulator does the counting, and the compiler may not import that.
Counter: TypeAlias = Callable[[Program], Counts]
_Built = TypeVar("_Built")

_LOWER_PROPORTIONS = (0.3, 0.1)


def split_automatically(
    captured: CapturedGraph,
    settings: Settings,
    build: Callable[[Split | None], _Built],
    program_of: Callable[[_Built], Program],
    count: Counter,
    progress: Callable[[str, int, int], None],
) -> _Built:
    target, iterations, chips = settings.target, settings.batching.iterations, settings.chips
    most = most_chips(target.tiles, target.tile_bytes) // settings.batching.replicas
    counts = range(chips, chips + 1) if isinstance(chips, int) else range(1, most + 1)
    may_pipeline = settings.stages.may_pipeline and iterations >= max(2, counts[0])
    cuts = possible_cuts(captured, may_pipeline)

    @cache
    def counted(chosen: tuple[Cut, ...], proportion: float | None) -> tuple[_Built, Program, Counts]:
        is_pipelined = may_pipeline and iterations > len(chosen)
        lines = tuple(_lines(captured, settings, chosen, proportion, is_pipelined))
        split = Split(tuple(cut.start for cut in chosen), proportion, is_pipelined, lines)
        built = build(split if chosen or proportion is not None else None)
        program = replace(program_of(built), iterations=1, replicas=1)
        return built, program, count(program)

    def measure(proportion: float | None) -> Pieces:
        return measured(captured, cuts, *counted((), proportion)[1:])

    def attempt(chosen: list[Cut], proportion: float | None) -> Trial[_Built]:
        progress(f"Trying {len(chosen) + 1} chips" if chosen else "Trying one chip", 0, 1)
        built, program, own = counted(tuple(chosen), proportion)
        return Trial(built, own.peak_bytes.reshape(program.chips, -1).max(axis=1))

    is_fixed = settings.given_proportions or settings.memory_proportion != Settings.memory_proportion
    return search(
        counts, [None, *(() if is_fixed else _LOWER_PROPORTIONS)], target.tile_bytes, measure, attempt
    )


def _lines(
    captured: CapturedGraph,
    settings: Settings,
    cuts: Sequence[Cut],
    proportion: float | None,
    is_pipelined: bool,
) -> Iterator[str]:
    ops, chips = captured.graph.ops(), len(cuts) + 1
    if captured.blocks:
        yield "tilesim.removeBlocks(model)  # and take any Block out of forward"
    for chip, cut in enumerate(cuts, 1):
        if cut.module:
            # The paths of a function's modules start with the names that it knows them by.
            root, _, path = (f"model.{cut.module}" if captured.is_module else cut.module).partition(".")
            module = f'{root}.get_submodule("{path}")' if path else root
            yield f"tilesim.BeginBlock({module}, ipu_id={chip})"
        else:
            yield f"# in forward, before {ops[cut.start].origins[0]}: tilesim.Block.start(ipu_id={chip})"
    if cuts and not (is_pipelined and not settings.stages.named):
        yield f"options.setExecutionStrategy(tilesim.{'Pipelined' if is_pipelined else 'Sharded'}Execution())"
    if proportion is not None:
        yield proportion_code(proportion, chips)
        return
    # By hand, the other chips do not inherit the first one's.
    shares = [settings.for_planning(chip).memory_proportion for chip in range(chips)]
    if shares != [settings.given_proportions.get(chip, Settings.memory_proportion) for chip in range(chips)]:
        named = ", ".join(f'"IPU{chip}": {share}' for chip, share in enumerate(shares))
        yield f"options.setAvailableMemoryProportion({{{named}}})"
