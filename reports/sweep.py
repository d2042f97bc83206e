"""Sweep: the figures of each point of a design-space sweep."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..tiles.support.files import write_bytes
from .pareto import TOKEN_FIGURES, costs_of, fastest, front, generates
from .spreadsheet import csv_bytes
from .sweep_text import sweep_text
from .text import Data

if TYPE_CHECKING:
    from .plots.canvas import Plot

_COLUMNS = (
    "fits",
    "samples_per_second",
    "seconds",
    "cycles",
    "fullest_tile_bytes",
    "chips_used",
    "sram_bytes",
    "pareto",
    "error",
    "close_to_limit",
)


class Sweep:
    """Print it for a table. `rows` has every point, and `best` the fastest that fits."""

    def __init__(self, axes: Sequence[str], rows: Sequence[Data]) -> None:
        self._axes = tuple(axes)
        self._columns = *axes, *_COLUMNS, *(TOKEN_FIGURES if generates(rows) else ())
        self._rows = [{key: row.get(key) for key in self._columns} for row in rows]
        unbeaten = {number for cost in costs_of(rows) for number in front(self._rows, cost)}
        for number, row in enumerate(self._rows):
            row["pareto"] = number in unbeaten

    @property
    def rows(self) -> list[Data]:
        """A plain dict for each point: its value on each axis, and its figures or its error."""
        return [dict(row) for row in self._rows]

    @property
    def best(self) -> Data | None:
        """The row with most samples or tokens per second among those that fit, if any does."""
        return fastest(self.rows)

    def plot(self) -> "Plot":
        """The Pareto plot, as a matplotlib Figure."""
        from .plots.pareto import pareto_plot

        return pareto_plot(self._axes, self._rows)

    def save(self, directory: str | os.PathLike[str]) -> Path:
        """Writes sweep.csv, whose path it gives, and pareto.png."""
        path = Path(directory) / "sweep.csv"
        cells = (["" if cell is None else cell for cell in row.values()] for row in self._rows)
        write_bytes(path, csv_bytes([self._columns, *cells]))
        write_bytes(path.with_name("pareto.png"), self.plot().png())
        return path

    def __repr__(self) -> str:
        return sweep_text(self._axes, self._rows)
