"""Which points of a sweep no other one beats."""

import difflib
from collections.abc import Iterable, Mapping, Sequence

from ..tiles.errors import Error
from ..tiles.numbers import pareto_front
from .text import Data, rate

TOKEN_FIGURES = ("tokens_per_second", "seconds_per_token", "seconds_to_first_token")
# Every column that a plot can show, besides the sweep's own axes.
TITLES = {
    "samples_per_second": "Samples per second",
    "seconds": "Time of a call",
    "cycles": "Cycles of a call",
    "fullest_tile_bytes": "Fullest tile",
    "chips_used": "Chips",
    "sram_bytes": "Memory of all chips",
    "tokens_per_second": "Tokens per second",
    "seconds_per_token": "Time per token",
    "seconds_to_first_token": "Time to the first token",
    "cycles_compute": "Cycles of compute",
    "cycles_exchange": "Cycles of exchange",
    "cycles_sync": "Cycles of barriers",
    "cycles_host": "Cycles waiting for host or memory",
    "joules": "Energy of a call",
    "joules_per_sample": "Energy of a sample",
    "watts": "Mean power (W)",
    "peak_teraflops": "Peak rate (TFLOP/s)",
    "used_bytes": "Memory in use",
}
_MOST_PANELS = 5
_RATES = ("samples_per_second", "tokens_per_second")


def generates(rows: Sequence[Data]) -> bool:
    return any(row.get("tokens_per_second") for row in rows)


def costs_of(rows: Sequence[Data]) -> tuple[str, ...]:
    """What speed is traded against."""
    return *(TOKEN_FIGURES[1:] if generates(rows) else ("fullest_tile_bytes", "seconds")), "sram_bytes"


def speed(row: Data) -> float:
    return float(row.get("tokens_per_second") or row["samples_per_second"])


def speed_text(row: Data) -> str:
    return f"{rate(speed(row))} {'tokens' if generates([row]) else 'samples'}/s"


def fastest(rows: Sequence[Data]) -> Data | None:
    """Of those that fit. Among equals, the one with the least hardware, and then with most room."""
    return min(
        (row for row in rows if row["fits"]),
        key=lambda row: (-speed(row), row["sram_bytes"], row["fullest_tile_bytes"]),
        default=None,
    )


def speed_column(rows: Sequence[Data]) -> str:
    return _RATES[generates(rows)]


def panels_of(rows: Sequence[Data]) -> list[str]:
    """The costs to draw by default. Those of the hardware only if they vary, and each by itself."""
    priced = [row for row in rows if not row["error"]]

    def kinds(*columns: str) -> int:
        return len({tuple(map(row.get, columns)) for row in priced})

    alike = "sram_bytes", "precision", "partials"
    costs = [cost for cost in costs_of(rows) if cost != "sram_bytes" or kinds(cost) > 1]
    return costs + ["peak_teraflops"] * (kinds(*alike, "peak_teraflops") > kinds(*alike))


def numeric_axes(axes: Mapping[str, Sequence[object]]) -> list[str]:
    return [name for name, values in axes.items() if all(type(value) in (int, float) for value in values)]


def require_plottable(xs: Sequence[str], y: str | None, axes: Iterable[str], has_tokens: bool) -> None:
    if len(xs) > _MOST_PANELS:
        raise Error(f"The plot has room for {_MOST_PANELS} panels, not {len(xs)}. Draw several.")
    known = [*axes, *(name for name in TITLES if has_tokens or name not in TOKEN_FIGURES)]
    for name in (name for name in (*xs, *filter(None, [y])) if name not in known):
        close = "".join(f" Did you mean {own}?" for own in difflib.get_close_matches(str(name), known, 1))
        raise Error(f"The plot cannot show {name!r}.{close} It can show {', '.join(known)}.")


def front(rows: Sequence[Data], x: str, y: str) -> list[int]:
    """The rows that fit and beat, in `y`, all that are better in `x`, from the best `x` on. Of equals, one.

    More is better for a speed, and for the peak rate as `y`. For all else less is.
    """

    fitting = [number for number, row in enumerate(rows) if row["fits"]]

    def costs(column: str) -> list[float]:
        sign = -1 if column in _RATES or column == y == "peak_teraflops" else 1
        return [sign * float(rows[number][column]) for number in fitting]

    found = pareto_front(costs(x), costs(y), costs("sram_bytes"), costs("fullest_tile_bytes"))
    return [fitting[index] for index in found]
