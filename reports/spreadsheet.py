"""ops.csv: a row for each op and each member."""

import csv
import io
from collections.abc import Callable, Iterable

from .energy import PARTS
from .ops import period, plan_text, role, rows, source, tile_count, tile_ranges
from .text import Data, printable

_COLUMNS: dict[str, Callable[[Data], str | float]] = {
    "name": lambda op: op["name"],
    "kind": lambda op: op["kind"],
    "module": lambda op: op["module"],
    "start": lambda op: op["start"],
    "cycles": lambda op: op["cycles"],
    "compute_cycles": lambda op: op["cycles_by_phase"]["compute"],
    "exchange_cycles": lambda op: op["cycles_by_phase"]["exchange"],
    "sync_cycles": lambda op: op["cycles_by_phase"]["sync"],
    "macs": lambda op: op["macs"],
    "utilisation": lambda op: round(op["utilisation"], 4),
    "balance": lambda op: round(op["balance"], 4),
    "exchange_bytes": lambda op: op["exchange_bytes"],
    "temp_bytes": lambda op: op["temp_bytes"],
    "tile_count": tile_count,
    # The brackets keep a spreadsheet from taking 1-12 for a date.
    "tiles": lambda op: f"[{tile_ranges(op)}]",
    "plan": lambda op: plan_text(op["plan"]),
    "torch_ops": lambda op: " ".join(dict.fromkeys(origin["op"] for origin in op["origins"])),
    "source": source,
}
_TRAINING_COLUMNS: dict[str, Callable[[Data], str | float]] = {"role": role, "period": period}


def ops_csv(data: Data) -> bytes:
    found, columns = rows(data), _COLUMNS | (_TRAINING_COLUMNS if data.get("training") else {})
    parts = PARTS if data.get("energy") else ()
    lines: list[list[str | float]] = [[*columns, "member_of", *(f"{part}_joules" for part in parts)]]
    for row in found:
        parent = "" if row.parent is None else found[row.parent].op["name"]
        joules = (row.op.get("joules_by_part", {}).get(part, 0) for part in parts)
        lines.append([*(column(row.op) for column in columns.values()), parent, *joules])
    return csv_bytes(lines)


def csv_bytes(lines: Iterable[Iterable[str | float]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, line) for line in lines)
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel guesses another encoding


def _inert(cell: str | float) -> str | float:
    """A spreadsheet would run a name that starts like a formula."""
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
