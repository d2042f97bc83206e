"""A profile as a few lines of text."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

from .accuracy import accuracy_text, close_note, percent
from .energy import energy_text
from .generation import generation_rows
from .liveness import overflow_cause, overflowing_ops
from .ops import CHIP_PHASES, mean_cycles, period, tile_count
from .ops import rows as op_rows
from .outside import bound_text, outside_rows, outside_text
from .stages import chip_count, is_main, is_update, listed_stages, manner, slowest_text, stage_count
from .text import (
    batching,
    chip_changes,
    closeness,
    counted,
    duration,
    group_size,
    layer,
    listing,
    oversized_note,
    printable,
    rate,
    share,
    shortened,
    size,
    source_line,
    system,
    table,
    verdict,
)
from .training import cycles_by_role, training_text

_COSTLIEST_LAYERS = 8
_COSTLIEST_MEMBERS = 3
_LARGEST_BUFFERS = 5
_NAME_WIDTH = 46
_LINE_WIDTH = 100
_SPACE_BEFORE_UNIT = re.compile(r"(?<=\d) (?=(([KMG]i)?B|[mu]?J|W)\b)")


def summary(data: dict[str, Any]) -> str:
    target, cycles, fullest = data["target"], data["cycles"], data["memory"]["fullest_tile"]
    peaks, iterations = data["memory"]["peak_by_tile"], data["iterations"]
    phases = [
        f"{phase} {percent(cycles[phase] / (cycles['total'] or 1))}" for phase in (*CHIP_PHASES, "host")
    ]
    parts = sorted(fullest["by_category"].items(), key=lambda item: -item[1])
    speed = f"{rate(data['samples_per_second'])} samples/s at {batching(data)}"
    rows = {
        "Changed": chip_changes(target),
        "Forced": ", ".join(row.op["name"] for row in op_rows(data) if row.op.get("is_forced")),
        "Training": training_text(data),
        **(generation_rows(data) or {"Time": f"{duration(data['seconds'])} per call, {speed}"}),
        "Cycles": f"{cycles['total']:,} ({', '.join(phases)})",
        "Roles": _roles(data),
        **{row["name"]: outside_text(row) for row in outside_rows(data)},
        "Bound": bound_text(data) and f"by {bound_text(data)}",
        "Groups": manner(data) if group_size(data) > 1 and stage_count(data) == 1 else "",
        "Work": f"{sum(op['macs'] for op in data['ops']):,} multiply-accumulates in "
        + counted(len(data["ops"]), "op")
        + (", per iteration" if iterations * data["system"]["replicas"] > 1 else "")
        + (", on each chip of a group" if group_size(data) > 1 else ""),
        "Energy": energy_text(data),
        "Memory": f"{size(sum(peaks))} of {size(len(peaks) * target['tile_bytes'])} over all tiles",
        "Holds": _holdings(data),
        "Fullest": f"{_tile_name(data)} with {size(fullest['bytes'])} "
        f"({share(fullest['bytes'], target['tile_bytes'])}): "
        + ", ".join(f"{kind.replace('_', ' ')} {size(held)}" for kind, held in parts if held),
        "Margin": close_note(data) if data["fits"] else "",  # or else the overflow's text says so
        "Accuracy": accuracy_text(data),
    }
    lines = [f"{verdict(data).capitalize()} on {printable(system(data))}{closeness(data)}", ""]
    lines += [_hanging(label, text) for label, text in rows.items() if text]
    if stage_count(data) > 1:
        lines += ["", f"{manner(data)}:", *_stages(data), _wrapped(slowest_text(data), "")]
    if split := data["system"]["split"]:
        lines += ["", "The same split by hand:", *(f"    {printable(line)}" for line in split)]
    if data["ops"]:
        lines += ["", *_costliest_layers(data)]
    if not data["fits"]:
        lines += ["", out_of_memory_text(data)]
    elif data["advice"]:
        lines += ["", *_advice(data)]
    notes = list(data["notes"])
    if data["ignored_options"]:
        notes.append(f"These settings have no effect here: {', '.join(data['ignored_options'])}.")
    if notes:
        lines += ["", *(_hanging("Note", note) for note in notes)]
    return "\n".join(lines)


def _roles(data: dict[str, Any]) -> str:
    cycles = cycles_by_role(data)
    parts = ", ".join(f"{role} {percent(own / sum(cycles.values()))}" for role, own in cycles.items())
    return parts and f"{parts} of the on-chip cycles"


def _holdings(data: dict[str, Any]) -> str:
    held = data["training"]["peak_bytes"] if data.get("training") else {}
    parts = ", ".join(f"{name.replace('_', ' ')} {size(own)}" for name, own in held.items())
    return parts and f"at most: {parts}"


def _tile_name(data: dict[str, Any]) -> str:
    tile = data["memory"]["fullest_tile"]["tile"]
    return f"tile {tile}" + (f" (on chip {tile // data['target']['tiles']})" if chip_count(data) > 1 else "")


def _stages(data: dict[str, Any]) -> list[str]:
    def remarks(row: dict[str, Any]) -> str:
        text = ", ".join(filter(None, [row["note"], "slowest" * row["is_slowest"]]))
        return text and f" ({text})"

    rows = [
        (
            "-" if is_update(row) else str(row["number"]),
            str(row["chip"]),
            *(f"{row[key]:,}" for key in ("cycles", "host_cycles")),
            "-" if row["turn_cycles"] is None else f"{row['turn_cycles']:,}",
            f"{row['link_cycles']:,}",
            share(row["fullest_bytes"], data["memory"]["tile_bytes"]),
            shortened(row["first_op"], _NAME_WIDTH) + remarks(row),
        )
        for row in listed_stages(data)
        if is_main(row) or is_update(row)
    ]
    header = ("Stage", "Chip", "Cycles", "Host", "Turn", "Link", "Fullest", "First op")
    return table(header, rows, numeric=range(7))


def out_of_memory_text(data: dict[str, Any]) -> str:
    memory = data["memory"]
    fullest, limit, peaks = memory["fullest_tile"], memory["tile_bytes"], memory["peak_by_tile"]
    buffers = [memory["buffers"][number] for number in fullest["buffers"][:_LARGEST_BUFFERS]]
    rows = [
        (buffer["name"], f"{buffer['bytes_per_tile']:,}", buffer["category"], layer(buffer))
        for buffer in buffers
    ]
    lines = [
        f"Out of memory on {_tile_name(data)}: {fullest['bytes']} bytes used but tiles only have {limit} "
        f"bytes of memory. {sum(peak > limit for peak in peaks)} of {len(peaks)} tiles overflow.",
        *filter(None, [close_note(data)]),
        *(table(("Largest buffers there", "Bytes", "Kind", "Layer"), rows, numeric=(1,)) if rows else ()),
    ]
    if cause := overflow_cause(data):
        lines.append(_wrapped(cause, ""))
    if crossing := [f"{name} (by {size(excess)})" for name, excess in overflowing_ops(data)]:
        lines.append(_wrapped(f"Over the limit in {counted(len(crossing), 'op')}: {listing(crossing)}.", ""))
    lines += [printable(note)] if (note := oversized_note(data)) else []
    remedies = [f"  - {printable(remedy)}" for remedy in data.get("remedies", ())]
    return "\n".join([*lines, *(_advice(data) or (["What to try:", *remedies] if remedies else []))])


def _advice(data: dict[str, Any]) -> list[str]:
    lines = []
    for tip in data["advice"] or ():
        title = tip["title"] if tip["result"] else f"{tip['title']} (an observation, not checked)"
        lines.append(_wrapped(f"{title}. {tip['text']}", "  - "))
        lines += [f"      {printable(code)}" for code in tip["code"]]
    return ["Advice (each change was checked by planning again):", *lines] if lines else []


def _costliest_layers(data: dict[str, Any]) -> list[str]:
    on_chip = mean_cycles(data["ops"])

    def row(op: dict[str, Any], indent: str = "") -> tuple[str, ...]:
        return (
            indent + shortened(op["name"], _NAME_WIDTH) + _manner(op),
            f"{op['cycles']:,}",
            "" if indent else share(mean_cycles([op]), on_chip),
            str(tile_count(op)),
            f"{op['utilisation']:.0%}" if op["macs"] and not indent else "-",
            size(op["temp_bytes"]),
            source_line(op),
        )

    rows = []
    for op in _costliest(data["ops"], _COSTLIEST_LAYERS):
        members = op.get("members", ())
        members = members if op["kind"] == "multiconv" else _costliest(members, _COSTLIEST_MEMBERS)
        rows += [row(op), *(row(member, "  ") for member in members)]
    header = ("Costliest layers", "Cycles", "Share", "Tiles", "Of peak", "Temporary", "Line")
    return table(header, rows, numeric=(1, 2, 3, 4, 5))


def _costliest(ops: Sequence[dict[str, Any]], count: int) -> list[dict[str, Any]]:
    return sorted(ops, key=lambda op: -mean_cycles([op]))[:count]


def _manner(op: dict[str, Any]) -> str:
    if period(op) > 1:
        return f" (1 in {period(op):,})"
    plan = op["plan"]
    return f" ({plan['type']})" if "type" in plan else f" ({plan['trips']} trips)" if "trips" in plan else ""


def _hanging(label: str, text: str) -> str:
    return _wrapped(text, label.ljust(9))


def _wrapped(text: str, start: str) -> str:
    line = _SPACE_BEFORE_UNIT.sub("\N{NO-BREAK SPACE}", printable(" ".join(text.split())))
    lines = textwrap.fill(line, _LINE_WIDTH, initial_indent=start, subsequent_indent=" " * len(start))
    return lines.replace("\N{NO-BREAK SPACE}", " ")
