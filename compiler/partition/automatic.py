"""Splits a model among chips by itself, and says how to get the same split by hand."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import TypeAlias, TypeVar

from ...tiles.limits import most_chips
from ...tiles.program.program import Program
from ..executable import Split
from ..ir.captured import CapturedGraph
from ..ir.ops import Constant, State
from ..settings import Settings, proportion_code
from ..sharding import GroupSizeError
from .blocks import most_pipeline_stages
from .cuts import Counts, Cut, Pieces, measured, possible_cuts
from .search import Trial, search

# The simulator does the counting, and the compiler may not import that.
Counter: TypeAlias = Callable[[Program], Counts]
_Built = TypeVar("_Built")

_LOWER_PROPORTIONS = (0.3, 0.1)
_GROUP_SIZES = (1, 2, 4, 8, 16, 32, 64, 3, 5, 7)  # the odd ones for sizes that allow no other
_WORTH_A_GROUP = 0.9  # of the fullest tile with the size before


def split_automatically(
    captured: CapturedGraph,
    settings: Settings,
    build: Callable[[Split | None], _Built],
    program_of: Callable[[_Built], Program],
    count: Counter,
    progress: Callable[[str, int, int], None],
) -> _Built:
    """Where no cut helps, as a layer is too large for any chip, "auto" goes on to groups of chips."""
    tile_bytes, found = settings.target.tile_bytes, list[Trial[_Built]]()
    for shards in _group_sizes(captured, settings):
        try:
            trial, is_indivisible = _split(
                captured, replace(settings, shards=shards), build, program_of, count, progress
            )
        except GroupSizeError:
            if shards == settings.shards:
                raise
            continue
        has_gained = not found or trial.peaks.max() < _WORTH_A_GROUP * found[-1].peaks.max()
        found.append(trial)
        if trial.peaks.max() <= tile_bytes:
            return trial.built
        if not (is_indivisible and has_gained):
            break
    return (found[0] if found else _split(captured, settings, build, program_of, count, progress)[0]).built


def _group_sizes(captured: CapturedGraph, settings: Settings) -> list[int]:
    """Those that could hold the largest weight."""
    target = settings.target
    if settings.shards > 1 or settings.chips != "auto" or settings.streams_weights:
        return [settings.shards]
    weights = (settings.stored_bytes(x) for x in captured.graph.nodes if isinstance(x.op, Constant | State))
    least = max(weights, default=0) / (target.tiles * target.tile_bytes)
    most = most_chips(target.tiles, target.tile_bytes) // settings.batching.replicas
    return [size for size in _GROUP_SIZES if least < size <= most]


def _split(
    captured: CapturedGraph,
    settings: Settings,
    build: Callable[[Split | None], _Built],
    program_of: Callable[[_Built], Program],
    count: Counter,
    progress: Callable[[str, int, int], None],
) -> tuple[Trial[_Built], bool]:
    """Also says whether the weights between two neighbouring cuts take most of a chip."""
    target, shards, longest = settings.target, settings.shards, most_pipeline_stages(settings)
    most = most_chips(target.tiles, target.tile_bytes) // (settings.batching.replicas * shards)
    given = settings.chips // shards if isinstance(settings.chips, int) else None
    counts = range(given or 1, (given or most) + 1)
    may_pipeline = settings.stages.may_pipeline and longest >= max(2, counts[0])
    cuts = possible_cuts(captured, may_pipeline)

    @lru_cache(maxsize=1)
    def counted(chosen: tuple[Cut, ...], proportion: float | None) -> tuple[_Built, Program, Counts]:
        is_pipelined = may_pipeline and longest > len(chosen)
        lines = tuple(_lines(captured, settings, chosen, proportion, is_pipelined))
        split = Split(tuple(cut.start for cut in chosen), proportion, is_pipelined, lines, shards)
        built = build(split if chosen or proportion is not None or shards > 1 else None)
        return built, program_of(built), count(program_of(built))

    @cache
    def measure(proportion: float | None) -> Pieces:
        return measured(captured, cuts, *counted((), proportion)[1:])

    def attempt(chosen: list[Cut], proportion: float | None) -> Trial[_Built]:
        progress(f"Trying {len(chosen) + 1} chips" if chosen else "Trying one chip", 0, 1)
        built, program, own = counted(tuple(chosen), proportion)
        return Trial(built, own.peak_bytes.reshape(program.chips, -1).max(axis=1))

    is_fixed = settings.given_proportions or settings.memory_proportion != Settings.memory_proportion
    proportions = [None, *(() if is_fixed else _LOWER_PROPORTIONS)]
    trial = search(counts, proportions, target.tile_bytes, measure, attempt)
    return trial, bool(2 * measure(None).weight_bytes.diagonal(1).max() > target.tile_bytes)


def _lines(
    captured: CapturedGraph,
    settings: Settings,
    cuts: Sequence[Cut],
    proportion: float | None,
    is_pipelined: bool,
) -> Iterator[str]:
    ops, chips = captured.forward_ops(), len(cuts) + 1
    if captured.blocks:
        yield "tilesim.removeBlocks(model)  # and take any Block out of forward"
    if settings.shards > 1:
        yield f"options.setTensorParallel({settings.shards})"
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
