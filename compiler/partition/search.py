"""The automatic split: cuts so that every chip fits and the stages take about as long."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...tiles.numbers import Ints
from .cuts import Cut, Pieces

_Built = TypeVar("_Built")

_ATTEMPTS = 3  # at one number of chips and one proportion
_NEARLY_AS_FAST = 1.05
# Summing this power of the stages' times weighs the slowest most, and still evens out the others.
_POWER = 8


@dataclass(frozen=True)
class Trial(Generic[_Built]):
    built: _Built
    peaks: Ints  # of each chip's fullest tile


def search(
    counts: range,
    proportions: Sequence[float | None],
    tile_bytes: int,
    measure: Callable[[float | None], Pieces],
    attempt: Callable[[list[Cut], float | None], Trial[_Built]],
) -> Trial[_Built]:
    """The first of `counts` that fits, at the first proportion that does. Otherwise the nearest miss.

    Pieces only predict a chip's memory, so each choice is compiled, and its error corrects the next.
    """
    tried: dict[tuple[tuple[int, ...], float | None], Ints] = {}
    best: list[Trial[_Built]] = []  # only that one is kept, since each holds a whole program

    def trial(ends: list[int], proportion: float | None) -> Ints:
        if (key := (tuple(ends), proportion)) not in tried:
            made = attempt([measure(proportion).cuts[end] for end in ends[:-1]], proportion)
            tried[key], best[:] = made.peaks, [min([*best, made], key=lambda own: int(own.peaks.max()))]
        return tried[key]

    usual = measure(proportions[0])
    for count in _worthwhile(usual, counts, tile_bytes):
        for proportion in proportions:
            pieces, budget = measure(proportion), float(tile_bytes)
            leanest = _least_peak(pieces.tile_bytes, count)
            for left in reversed(range(_ATTEMPTS if leanest <= tile_bytes else 0)):
                ends = _balanced(pieces, count, max(leanest, budget) if left else leanest)
                peaks = trial(ends, proportion)
                if peaks.max() <= tile_bytes:
                    return best[0]
                budget = pieces.tile_bytes[[0, *ends[:-1]], ends].max() - (peaks.max() - tile_bytes)
    if not tried:
        peaks_by_count = [_least_peak(usual.tile_bytes, count) for count in counts]
        trial(_balanced(usual, counts[int(np.argmin(peaks_by_count))], min(peaks_by_count)), proportions[0])
    return best[0]


def _worthwhile(pieces: Pieces, counts: range, tile_bytes: int) -> Iterator[int]:
    """The weights must fit, and a further chip must ease the fullest."""
    before = np.inf
    for count in counts:
        peak = _least_peak(pieces.tile_bytes, count)
        if peak < before and _least_peak(pieces.weight_bytes, count) <= tile_bytes:
            before = peak
            yield count


def _least_peak(sizes: NDArray[np.float64], count: int) -> float:
    peaks = sizes[0]
    for _ in range(min(count, len(sizes) - 1) - 1):
        peaks = np.maximum(peaks[:, None], sizes).min(axis=0)
    return float(peaks[-1])


def _balanced(pieces: Pieces, count: int, budget: float) -> list[int]:
    """The cut at which each stage ends. Cuts go inside large modules only where that gains enough."""
    times = np.where(pieces.tile_bytes <= budget, pieces.cycles, np.inf)
    depths, choices = np.array([*(cut.depth for cut in pieces.cuts), 0]), []
    for depth in np.unique(depths):
        ends = _evenest(np.where(depths <= depth, times, np.inf), min(count, len(pieces.cuts)))
        choices += [(times[[0, *ends[:-1]], ends].max(), ends)] if ends else []
    fastest = min(slowest for slowest, _ in choices)
    return next(ends for slowest, ends in choices if slowest <= _NEARLY_AS_FAST * fastest)


def _evenest(times: NDArray[np.float64], count: int) -> list[int]:
    """Empty if the stages cannot be had."""
    weights = times**_POWER
    totals, starts = weights[0], []
    for _ in range(count - 1):
        sums = totals[:, None] + weights
        totals = sums.min(axis=0)
        starts.append(sums.argmin(axis=0))
    ends = [len(times) - 1]
    for own in reversed(starts):
        ends.insert(0, int(own[ends[0]]))
    return ends if np.isfinite(totals[-1]) else []
