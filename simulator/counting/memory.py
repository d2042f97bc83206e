"""Finds each tile's fullest moment."""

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


def find_peaks(program: Program, scratch: Sequence[tuple[int, Ints | None]]) -> Peaks:
    """`scratch` has the chip and the bytes of each step. These go wherever no buffer is live."""
    spans, tiles, by_chip = lifetimes(program), program.target.tiles, []
    for chip, buffers in enumerate(program.buffers_by_chip(spans)):
        live = live_bytes({buffer: spans[buffer] for buffer in buffers}, tiles)
        used = live.copy()
        for moment, (own, size) in enumerate(scratch, 1):
            if own == chip and size is not None and moment < len(used):
                used[moment] += size
        at = used.argmax(axis=0), np.arange(tiles)
        by_chip.append((at[0], used[at] - live[at], used[at]))
    moments, scratch_bytes, used = map(np.concatenate, zip(*by_chip, strict=True))
    return Peaks(spans, moments, scratch_bytes, np.maximum(used, data_bytes_by_tile(program)))
