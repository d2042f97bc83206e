"""Finds each tile's fullest moment."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...tiles.checks.invariants import data_bytes_by_tile
from ...tiles.numbers import Ints
from ...tiles.program.liveness import Lifetime, lifetimes, live_bytes
from ...tiles.program.program import Program
from ...tiles.program.steps import Buffer


@dataclass(frozen=True)
class Peaks:
    """For each tile, chip after chip."""

    spans: dict[Buffer, Lifetime]
    moments: Ints
    scratch_bytes: Ints  # at that moment
    data_bytes: Ints  # up to the highest address in use, so the gaps between buffers count too
    by_step: Ints  # for each step instead: the most that a tile of its chip holds, without gaps


def find_peaks(program: Program, scratch: Sequence[tuple[int, Ints | None]], overhead: Ints) -> Peaks:
    """`scratch` has the chip and the bytes of each step. These go wherever no buffer is live."""
    spans, tiles, by_chip = lifetimes(program), program.target.tiles, []
    by_step = np.zeros(len(scratch) + 1, np.int64)
    for chip, buffers in enumerate(program.buffers_by_chip(spans)):
        end = max((spans[buffer].last for buffer in buffers), default=0) + 1
        extra = {n: size for n, (own, size) in enumerate(scratch[:end], 1) if own == chip}
        # Only at these moments can a tile of this chip get fuller.
        rises = sorted({0, *extra, *(spans[buffer].first for buffer in buffers)})
        ranked = {
            b: Lifetime(bisect(rises, spans[b].first) - 1, bisect(rises, spans[b].last) - 1) for b in buffers
        }
        live = live_bytes(ranked, tiles)
        used = live.copy()
        for moment, size in extra.items():
            held = used[bisect(rises, moment) - 1]
            held += 0 if size is None else size
            by_step[moment] = (held + overhead[chip * tiles : (chip + 1) * tiles]).max()
        at = used.argmax(axis=0), np.arange(tiles)
        by_chip.append((np.array([*rises, end])[at[0]], used[at] - live[at], used[at]))
    moments, scratch_bytes, used = map(np.concatenate, zip(*by_chip, strict=True))
    return Peaks(spans, moments, scratch_bytes, np.maximum(used, data_bytes_by_tile(program)), by_step[1:])
