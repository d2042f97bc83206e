"""Finds the strided runs in a list of indices."""

from dataclasses import dataclass
from math import isqrt, prod

import numpy as np

from ...tiles.numbers import Ints, Shape

_SAMPLE = 64  # rows that are compared first, which settles most irregular lists


@dataclass(frozen=True)
class Run:
    """The indices `start + i . strides`, for each `i` of a shape in turn."""

    start: int
    shape: Shape
    strides: Shape

    @property
    def size(self) -> int:
        return prod(self.shape)


def factored(indices: Ints, most: int) -> list[list[Run]] | None:
    """Lists of runs, outermost first, whose outer sum is the indices.

    None if there are more than `most` ways to take one run from each.
    """
    factors: list[list[Run]] = []
    while True:
        is_one_run = _first_run(indices).size == len(indices)
        period = len(indices) if is_one_run else _period(indices)
        is_last = period == len(indices)
        if not (own := runs(indices[:period] - (0 if is_last else indices[0]), most)):
            return None
        factors, most, indices = [own, *factors], most // len(own), indices[::period]
        if is_last:
            return factors


def runs(indices: Ints, most: int) -> list[Run] | None:
    """One after another, each as long as it can be. None if that takes more than `most`."""
    found: list[Run] = []
    while len(indices) and len(found) < most:
        found.append(_first_run(indices))
        indices = indices[found[-1].size :]
    return None if len(indices) else found


def _first_run(indices: Ints) -> Run:
    shape: Shape = ()
    strides: Shape = ()
    while len(indices) > 1:
        count = 1 + _rows_alike(np.lib.stride_tricks.sliding_window_view(indices, 2))
        shape, strides = (count, *shape), (int(indices[1] - indices[0]), *strides)
        rows = indices[: len(indices) // count * count].reshape(-1, count)
        indices = rows[: _rows_alike(rows), 0]
    return Run(int(indices[0]), shape, strides)


def _period(indices: Ints) -> int:
    """The shortest rows that differ only in where they start. It may be the whole list."""
    count = len(indices)
    small = [n for n in range(2, isqrt(count) + 1) if count % n == 0]
    lengths = [*small, *(count // n for n in reversed(small))]
    return next((n for n in lengths if _rows_alike(indices.reshape(-1, n)) == count // n), count)


def _rows_alike(rows: Ints) -> int:
    """How many of the first rows are shifted copies of one another."""
    for some in (rows[:_SAMPLE], rows):
        differs = some[:, 1:] - some[:, :1] != rows[0, 1:] - rows[0, 0]
        if differs.any():
            return int(differs.argmax() // differs.shape[1])
    return len(rows)
