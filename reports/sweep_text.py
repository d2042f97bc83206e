"""A sweep as text: its table, its failures and its verdict."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .pareto import fastest, generates, speed_text
from .text import Data, counted, duration, printable, rate, size, table, verdict

_LISTED_POINTS = 8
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
    return "\n\n".join(filter(None, [_table(axes, rows), _failures(rows), _verdict(axes, rows)]))


def _table(axes: Sequence[str], rows: Sequence[Data]) -> str:
    columns = {
        **(_OF_TOKENS if generates(rows) else _OF_SAMPLES),
        "Fullest tile": ("fullest_tile_bytes", size),
    }
    if "chips" in axes or any((row["chips_used"] or 1) > 1 for row in rows):
        columns["Chips used"] = ("chips_used", str)
    best = fastest(rows)

    def cells(number: int, row: Data) -> list[str]:
        figures = ["" if row["error"] else text(row[key]) for key, text in columns.values()]
        result = "failed" if row["error"] else verdict(row) + (" (close)" if row["close_to_limit"] else "")
        rank = ", fastest" if row is best else ", Pareto" if row["pareto"] else ""
        return [str(number), *(value_text(axis, row[axis]) for axis in axes), *figures, result + rank]

    header = ["#", *axes, *columns, "Result"]
    return "\n".join(table(header, [cells(*entry) for entry in enumerate(rows, 1)], range(len(header) - 1)))


def _failures(rows: Sequence[Data]) -> str:
    numbers: dict[str, list[str]] = {}
    for number, row in enumerate(rows, 1):
        if row["error"]:
            numbers.setdefault(row["error"], []).append(f"#{number}")
    lines = []
    for error, own in numbers.items():
        more = f" and {len(own) - _LISTED_POINTS} more" if len(own) > _LISTED_POINTS else ""
        reason = "\n  ".join(map(printable, error.splitlines()))
        lines.append(f"{', '.join(own[:_LISTED_POINTS])}{more} failed: {reason}")
    return "\n".join(lines)


def _verdict(axes: Sequence[str], rows: Sequence[Data]) -> str:
    if (best := fastest(rows)) is None:
        return f"Nothing fits, among {counted(len(rows), 'point')}."
    return f"Fastest that fits: {setting_text({axis: best[axis] for axis in axes})} ({outcome_text(best)})"
