"""What passes the links and the off-chip memory, and what bounds a call, as rows and as words."""

from collections import defaultdict

from .accuracy import percent
from .ops import mean_cycles
from .text import Data, size

_BOUNDS = {
    "chip": "the work on the tiles",
    "links": "the links between chips",
    "offchip": "off-chip memory",
    "host": "the host's transfers",
}


def outside_rows(data: Data) -> list[Data]:
    """Those that carry anything."""
    names, total = {"links": "Links", "offchip": "Off-chip"}, data["cycles"]["total"] or 1
    return [
        {**own, "name": name, "share": percent(own["cycles"] / total), "held": _held(own)}
        for key, name in names.items()
        if (own := data.get(key)) and own["bytes"]
    ]


def collective_rows(data: Data) -> list[Data]:
    """For each type and set of members, in an average iteration. The costliest comes first."""
    alike = defaultdict(list)
    for op in data["ops"]:
        if op["kind"] == "collective":
            alike[tuple(str(op["plan"].get(key, "")) for key in ("type", "chips", "among"))].append(op)
    found = [
        {"type": kind, "chips": chips, "among": among, "ops": len(ops), "cycles": mean_cycles(ops)}
        for (kind, chips, among), ops in alike.items()
    ]
    return sorted(found, key=lambda row: -row["cycles"])


def _held(memory: Data) -> str:
    if not memory.get("held_bytes"):
        return ""
    held, capacity = size(memory["held_bytes"]), memory["capacity_bytes"]
    return f"holds {held} of {size(capacity)} for a chip" if capacity else f"{held} stream from the host"


def outside_text(row: Data) -> str:
    moved = f"{size(row['bytes'])} moved, busy for {percent(row['use'])} of a call"
    return "; ".join(filter(None, [f"{row['cycles']:,} cycles ({row['share']})", moved, row["held"]]))


def bound_text(data: Data) -> str:
    """Empty where nothing leaves the chip but for the host."""
    return _BOUNDS.get(data.get("bound") or "", "") if outside_rows(data) else ""
