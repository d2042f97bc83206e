"""A profile as a few lines of text."""

import os
import textwrap
from collections.abc import Sequence
from typing import Any

_DEAREST_LAYERS = 8
_DEAREST_MEMBERS = 3
_LARGEST_BUFFERS = 5
_NAME_WIDTH = 46
_LINE_WIDTH = 100


def summary(data: dict[str, Any]) -> str:
    target, cycles, fullest = data["target"], data["cycles"], data["memory"]["fullest_tile"]
    peaks, iterations = data["memory"]["peak_by_tile"], data["iterations"]
    tiles = f"{target['tiles']} tiles of {_size(target['tile_bytes'])}"
    chip = f"{target['name']} ({tiles}, {target['clock_mhz']:g} MHz)"
    phases = [
        f"{phase} {_share(count, cycles['total'])}" for phase, count in cycles.items() if phase != "total"
    ]
    parts = sorted(fullest["by_category"].items(), key=lambda item: -item[1])
    rows = {
        "Time": f"{_duration(data['seconds'])} per call, {data['samples_per_second']:,.0f} samples/s "
        f"at batch {data['samples'] // iterations}"
        + (f", {iterations} iterations" if iterations > 1 else ""),
        "Cycles": f"{cycles['total']:,} ({', '.join(phases)})",
        "Work": f"{sum(op['macs'] for op in data['ops']):,} multiply-accumulates in {len(data['ops'])} ops"
        + (", per iteration" if iterations > 1 else ""),
        "Memory": f"{_size(sum(peaks))} of {_size(len(peaks) * target['tile_bytes'])} over all tiles",
        "Fullest": f"tile {fullest['tile']} with {_size(fullest['bytes'])} "
        f"({_share(fullest['bytes'], target['tile_bytes'])}): "
        + ", ".join(f"{kind.replace('_', ' ')} {_size(size)}" for kind, size in parts if size),
    }
    lines = [f"{'Fits' if data['fits'] else 'Does not fit'} on {chip}", ""]
    lines += [_hanging(label, text) for label, text in rows.items()]
    if data["ops"]:
        lines += ["", *_dearest_layers(data)]
    if not data["fits"]:
        lines += ["", out_of_memory_text(data)]
    notes = list(data["notes"])
    if data["ignored_options"]:
        notes.append(f"These settings have no effect here: {', '.join(data['ignored_options'])}.")
    if notes:
        lines += ["", *(_hanging("Note", note) for note in notes)]
    return "\n".join(lines)


def out_of_memory_text(data: dict[str, Any]) -> str:
    memory = data["memory"]
    fullest, limit, peaks = memory["fullest_tile"], memory["tile_bytes"], memory["peak_by_tile"]
    buffers = [memory["buffers"][number] for number in fullest["buffers"][:_LARGEST_BUFFERS]]
    rows = [
        (buffer["name"], f"{buffer['bytes_per_tile']:,}", buffer["category"], _layer(buffer))
        for buffer in buffers
    ]
    lines = [
        f"Out of memory on tile {fullest['tile']}: {fullest['bytes']} bytes used but tiles only have {limit} "
        f"bytes of memory. {sum(peak > limit for peak in peaks)} of {len(peaks)} tiles overflow.",
        *(_table(("Largest buffers there", "Bytes", "Kind", "Layer"), rows, numeric=(1,)) if rows else ()),
        "What to try:",
        *(f"  - {remedy}" for remedy in _remedies(memory)),
    ]
    return "\n".join(lines)


def _remedies(memory: dict[str, Any]) -> list[str]:
    """The ways to shrink each kind of memory, the largest kind on the fullest tile first."""
    held = memory["fullest_tile"]["by_category"]
    weights = sum(
        buffer["bytes"] for buffer in memory["buffers"] if buffer["category"] in ("weight", "state")
    )
    capacity = memory["tile_bytes"] * len(memory["peak_by_tile"])
    halve = "float16, with model.half() and half inputs"
    if weights > capacity:
        halve += f"; the weights alone take {_size(weights)}, and the chip has {_size(capacity)}"
    remedies = {
        'a lower memory proportion, as in Options().setAvailableMemoryProportion({"IPU0": 0.2})': [
            "temporary"
        ],
        "a smaller batch or input": ["activation", "input"],
        halve: ["weight", "state"],
    }
    sizes = {remedy: sum(held.get(kind, 0) for kind in kinds) for remedy, kinds in remedies.items()}
    useful = sorted((remedy for remedy in sizes if sizes[remedy]), key=lambda remedy: -sizes[remedy])
    return [*useful, "a larger target, as in Target.load().replace(tiles=..., tile_bytes=...)"]


def _dearest_layers(data: dict[str, Any]) -> list[str]:
    on_chip = sum(op["cycles"] for op in data["ops"])

    def row(op: dict[str, Any], indent: str = "") -> tuple[str, ...]:
        name = op["name"] if len(op["name"]) <= _NAME_WIDTH else "..." + op["name"][3 - _NAME_WIDTH :]
        return (
            indent + name + _manner(op["plan"]),
            f"{op['cycles']:,}",
            "" if indent else _share(op["cycles"], on_chip),
            str(sum(last - first + 1 for first, last in op["tiles"])),
            f"{op['utilisation']:.0%}" if op["macs"] and not indent else "-",
            _size(op["temp_bytes"]),
            _line(op),
        )

    rows = []
    for op in _dearest(data["ops"], _DEAREST_LAYERS):
        members = op.get("members", ())
        members = members if op["kind"] == "multiconv" else _dearest(members, _DEAREST_MEMBERS)
        rows += [row(op), *(row(member, "  ") for member in members)]
    header = ("Dearest layers", "Cycles", "Share", "Tiles", "Of peak", "Temporary", "Line")
    return _table(header, rows, numeric=(1, 2, 3, 4, 5))


def _dearest(ops: Sequence[dict[str, Any]], count: int) -> list[dict[str, Any]]:
    return sorted(ops, key=lambda op: -op["cycles"])[:count]


def _manner(plan: dict[str, Any]) -> str:
    return f" ({plan['type']})" if "type" in plan else f" ({plan['trips']} trips)" if "trips" in plan else ""


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], numeric: Sequence[int]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return [
        "  ".join(
            cell.rjust(widths[n]) if n in numeric else cell.ljust(widths[n]) for n, cell in enumerate(row)
        ).rstrip()
        for row in (header, *rows)
    ]


def _hanging(label: str, text: str) -> str:
    return textwrap.fill(text, _LINE_WIDTH, initial_indent=label.ljust(9), subsequent_indent=" " * 9)


def _line(entry: dict[str, Any]) -> str:
    return os.path.basename(entry["origins"][0]["source"]) if entry["origins"] else ""


def _layer(entry: dict[str, Any]) -> str:
    module = entry["origins"][0]["module"] if entry["origins"] else ""
    return f"{module} ({_line(entry)})" if module else _line(entry)


def _share(part: float, whole: float) -> str:
    return f"{part / whole:.0%}" if whole else "0%"


def _size(size: float) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size >= scale:
            return f"{size / scale:.1f}".removesuffix(".0") + f" {unit}"
    return f"{size} B"


def _duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.4g} {unit}"
