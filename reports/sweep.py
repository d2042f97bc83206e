"""Sweep: the figures of each point of a design-space sweep."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..tiles.support.files import write_bytes
from ..tiles.target import CHIP_LIMIT
from .pareto import (
    TITLES,
    TOKEN_FIGURES,
    costs_of,
    fastest,
    front,
    generates,
    numeric_axes,
    panels_of,
    require_plottable,
    speed_column,
)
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
# After all of those, so that no column of the CSV moves.
_FURTHER_COLUMNS = (*(name for name in TITLES if name not in (*_COLUMNS, *TOKEN_FIGURES)), "target_changes")


class Sweep:
    """Print it for a table. `rows` has every point, and `best` the fastest that fits."""

    def __init__(self, axes: Sequence[str], rows: Sequence[Data]) -> None:
        self._axes = tuple(axes)
        self._columns = *axes, *_COLUMNS, *(TOKEN_FIGURES if generates(rows) else ()), *_FURTHER_COLUMNS
        self._rows = [{key: row.get(key) for key in self._columns} for row in rows]
        costs = {*costs_of(rows), *panels_of(self._rows)}
        unbeaten = {number for cost in costs for number in front(self._rows, cost, speed_column(rows))}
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

    def plot(self, x: str | Sequence[str] | None = None, y: str | None = None) -> "Plot":
        """The Pareto plot, as a matplotlib Figure: the column `y`, with a panel for each column in `x`."""
        from .plots.pareto import pareto_plot

        rows, xs = self._rows, list(x) if isinstance(x, list | tuple) else [str(x)] * (x is not None)
        numeric = numeric_axes({name: [row[name] for row in rows] for name in self._axes})
        require_plottable(xs, y, numeric, generates(rows))
        y = y or speed_column(rows)
        if CHIP_LIMIT in (*xs, y):  # 0 stands for no limit, which has no place on that axis
            rows = [row if row[CHIP_LIMIT] else row | {"fits": None, "error": "no limit"} for row in rows]
        return pareto_plot(self._axes, rows, xs or [own for own in panels_of(rows) if own != y], y)

    def save(
        self, directory: str | os.PathLike[str], x: str | Sequence[str] | None = None, y: str | None = None
    ) -> Path:
        """Writes sweep.csv, whose path it gives, and pareto.png, as `plot` draws it."""
        path = Path(directory) / "sweep.csv"
        cells = (["" if cell is None else cell for cell in row.values()] for row in self._rows)
        write_bytes(path, csv_bytes([self._columns, *cells]))
        write_bytes(path.with_name("pareto.png"), self.plot(x, y).png())
        return path

    def __repr__(self) -> str:
        return sweep_text(self._axes, self._rows)
