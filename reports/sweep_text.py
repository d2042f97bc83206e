"""A sweep as text: its table, its failures and its verdict."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from .pareto import fastest, generates, speed_text
from .text import Data, counted, duration, energy, listing, printable, rate, size, table, verdict

_OF_SAMPLES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "Samples/s": ("samples_per_second", rate),
    "Call": ("seconds", duration),
    "Cycles": ("cycles", "{:,}".format),
}
_OF_TOKENS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "Tokens/s": ("tokens_per_second", rate),
    "First token": ("seconds_to_first_token", duration),
    "Per token": ("seconds_per_token", duration),
}


def value_text(axis: str, value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if axis.endswith("_bytes") and value and value % 1024 == 0:
        return f"{value // 1024}KiB"
    return printable(f"{value:.10g}" if isinstance(value, float) else str(value))


def setting_text(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{axis}={value_text(axis, value)}" for axis, value in values.items())


def outcome_text(row: Data) -> str:
    if row.get("error"):
        return "failed: " + printable(row["error"].partition("\n")[0])
    start = speed_text(row) if row["fits"] else verdict(row)
    close = ", close to the limit" if row.get("close_to_limit") else ""
    return f"{start}, fullest tile {size(row['fullest_tile_bytes'])}{close}"


def sweep_text(axes: Sequence[str], rows: Sequence[Data]) -> str:
    return "\n\n".join(
        filter(None, [_table(axes, rows), _changes(axes, rows), _failures(rows), _verdict(axes, rows)])
    )


def _table(axes: Sequence[str], rows: Sequence[Data]) -> str:
    columns = {
        **(_OF_TOKENS if generates(rows) else _OF_SAMPLES),
        "Energy/sample": ("joules_per_sample", energy),
        "Fullest tile": ("fullest_tile_bytes", size),
    }
    if "chips" in axes or any((row["chips_used"] or 1) > 1 for row in rows):
        columns["Chips used"] = ("chips_used", str)
    best = fastest(rows)

    def cells(number: int, row: Data) -> list[str]:
        figures = ["" if row[key] is None else text(row[key]) for key, text in columns.values()]
        result = "failed" if row["error"] else verdict(row) + (" (close)" if row["close_to_limit"] else "")
        rank = ", fastest" if row is best else ", Pareto" if row["pareto"] else ""
        return [str(number), *(value_text(axis, row[axis]) for axis in axes), *figures, result + rank]

    header = ["#", *axes, *columns, "Result"]
    return "\n".join(table(header, [cells(*entry) for entry in enumerate(rows, 1)], range(len(header) - 1)))


def _points_by_text(texts: Iterable[str | None]) -> dict[str, str]:
    """For each distinct text, the points that have it."""
    numbers: dict[str, list[str]] = {}
    for number, text in enumerate(texts, 1):
        if text:
            numbers.setdefault(text, []).append(f"#{number}")
    return {text: listing(own) for text, own in numbers.items()}


def _changes(axes: Sequence[str], rows: Sequence[Data]) -> str:
    """Those that the table does not show."""
    listed = ((row["target_changes"] or "").split() for row in rows)
    texts = [", ".join(own for own in changes if own.partition("=")[0] not in axes) for changes in listed]
    if len(set(texts)) == 1:
        return texts[0] and f"Changed from the preset: {printable(texts[0])}"
    return "\n".join(
        f"Changed from the preset in {points}: {printable(text)}"
        for text, points in _points_by_text(texts).items()
    )


def _failures(rows: Sequence[Data]) -> str:
    return "\n".join(
        f"{points} failed: " + "\n  ".join(map(printable, error.splitlines()))
        for error, points in _points_by_text(row["error"] for row in rows).items()
    )


def _verdict(axes: Sequence[str], rows: Sequence[Data]) -> str:
    if (best := fastest(rows)) is None:
        return f"Nothing fits, among {counted(len(rows), 'point')}."
    return f"Fastest that fits: {setting_text({axis: best[axis] for axis in axes})} ({outcome_text(best)})"
