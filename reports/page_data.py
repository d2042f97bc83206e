"""What the scripts of report.html draw from. It is compressed, since layers, chips and turns repeat."""

import base64
import gzip
import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from .categories import RESIDENT
from .charts import roofline, tile_map, timeline
from .charts.pipeline import Pipeline
from .liveness import live_bytes
from .ops import (
    STEP_PHASES,
    Row,
    is_multiconv_member,
    period,
    plan_text,
    role,
    row_by_step,
    rows,
    shares,
    step_cycles,
    system_task,
)
from .palette import CATEGORIES, OTHER, PHASES, ROLES, stacked
from .stages import chip_count, is_system, is_update, stage_rows, stage_selection
from .text import Data, energy, layer, source_line
from .training import without_accumulation

_OP_KEYS = (
    *("name", "kind", "module", "origins", "cycles", "cycles_by_phase", "macs", "peak_macs_per_cycle"),
    *("exchange_bytes", "tiles", "temp_bytes", "plan", "steps"),
)
_BUFFER_KEYS = ("name", "category", "bytes", "bytes_per_tile", "tile_count", "live")


def packed_data(data: Data, roofline_chart: roofline.Roofline | None) -> str:
    found = rows(data)
    content = {
        "tiles": data["target"]["tiles"],
        "chips": chip_count(data),
        "ops": _columns(_ops(data, found)),
        "stages": [
            {"name": _stage_name(stage), "selection": stage_selection(data, stage)}
            for stage in stage_rows(data)
        ],
        "tile_map_colours": tile_map.COLOURS,
        "timeline": _timeline(data),
        "memory": _memory(data),
        "pipeline": _pipeline(data) if is_system(data) else None,
        "roofline": _roofline(roofline_chart, found) if roofline_chart else None,
    }
    text = json.dumps(content, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()


def facet_values(data: Data) -> dict[str, list[str]]:
    """What the table of ops can be filtered by: each facet in which they differ, with its values."""
    found, values = rows(data), defaultdict[str, set[str]](set)
    for row in found:
        for name, value in _facets(data, row, found).items():
            values[name].add(value)
    if not is_system(data):  # the page then shows no stages
        values.pop("stage", None)
    return {
        name: sorted(
            own, key=lambda value: (not value.isdigit(), value.zfill(9) if value.isdigit() else value)
        )
        for name, own in values.items()
        if len(own) > 1
    }


def _facets(data: Data, row: Row, found: list[Row]) -> dict[str, str]:
    stage = data["system"]["stages"][row.op.get("stage", 0)]
    return {
        "kind": "multiconv" if is_multiconv_member(row, found) else row.op["kind"],
        "role": role(row.op),
        "phase": stage.get("phase", ""),
        "stage": "update" if is_update(stage) else str(row.op.get("stage", 0)),
        "chip": str(row.op.get("chip", 0)),
    }


def _stage_name(stage: Data) -> str:
    note = f" ({stage['note'] or stage['phase']})" if stage["note"] or stage.get("phase") else ""
    return "the update" if is_update(stage) else f"stage {stage['number']}{note}"


def _columns(records: Sequence[Data]) -> dict[str, list[Any]]:
    """Like values compress better side by side, and times as their differences."""
    columns = {key: [record[key] for record in records] for key in (records[0] if records else ())}
    if starts := columns.get("start"):
        columns["start"] = [start - before for before, start in zip([0, *starts], starts, strict=False)]
    return columns


def _ops(data: Data, found: list[Row]) -> list[Data]:
    own_shares = {
        id(part.op): {
            "cycles": part.cycles,
            "cycles_by_phase": part.phases,
            "macs": part.macs,
            "exchange_bytes": part.exchange_bytes,
        }
        for part in shares(data)
    }
    return [
        {key: row.op[key] for key in _OP_KEYS}
        | {key: round(row.op[key], 4) for key in ("utilisation", "balance")}
        | {
            "parent": row.parent,
            "facets": _facets(data, row, found),
            "stage": row.op.get("stage", 0),
            "line": "" if system_task(row.op) else source_line(row.op),
            "system_task": system_task(row.op),
            "period": period(row.op),
            "plan_text": "forced: " * bool(row.op.get("is_forced")) + plan_text(row.op["plan"]),
            "energy": energy(row.op["joules"]) if "joules" in row.op else "",
            "tile_map_class": tile_map.row_class(row, found),
            "own_share": own_shares.get(id(row.op)),
        }
        for row in found
    ]


def _timeline(data: Data) -> Data:
    steps = without_accumulation(data)["steps"]
    drawn = {id(step) for step in timeline.one_at_a_time([step for step in steps if step_cycles(step)])}
    return {
        "title": timeline.timeline_title(data),
        "axis": timeline.timeline_axis(data),
        "keys": timeline.timeline_colours(data),
        "colours": PHASES | (ROLES if data.get("training") else {}),
        "tiles_per_band": data["tiles_per_band"],
        "steps": _columns(
            [
                {key: step[key] for key in ("start", *STEP_PHASES, "busy")}
                | {"row": row, "is_drawn": id(step) in drawn}
                for step, row in zip(steps, row_by_step(data)[1:], strict=False)
            ]
        ),
    }


def _memory(data: Data) -> Data:
    memory, fullest = data["memory"], data["memory"]["fullest_tile"]
    tiles = chip_count(data) * data["target"]["tiles"]
    everywhere = live_bytes(data, on_fullest_tile=False)

    def layers(by_category: Data, count: int | None = None) -> dict[str, list[int]]:
        sizes = {kind: np.asarray(by_category[kind][:count], float) for kind in stacked(by_category)}
        return {kind: list(map(int, own.tolist())) for kind, own in sizes.items() if own.any()}

    kinds = {*memory["by_category"], *everywhere, *CATEGORIES}
    # An earlier release recorded the buffers and the step of the fullest tile alone.
    only_fullest = [[fullest["tile"]] * 2]
    return {
        "limit": memory["tile_bytes"],
        "fullest": {key: fullest[key] for key in ("tile", "step")},
        "colours": {kind: CATEGORIES.get(kind, OTHER) for kind in stacked(sorted(kinds))},
        "by_tile": layers(memory["by_category"], tiles),
        "step_by_tile": memory.get("step_by_tile", []),
        "live_on_fullest": layers(live_bytes(data, on_fullest_tile=True)),
        "live_everywhere": layers({kind: own for kind, own in everywhere.items() if kind not in RESIDENT}),
        "buffers": _columns(
            [
                {key: buffer[key] for key in _BUFFER_KEYS}
                | {
                    "layer": layer(buffer),
                    "tiles": buffer.get("tiles", only_fullest * buffer["on_fullest_tile"]),
                }
                for buffer in memory["buffers"]
            ]
        ),
    }


def _pipeline(data: Data) -> Data:
    chart = Pipeline(data)
    return {
        "title": "What each chip does" + ", in the first replica" * (data["system"]["replicas"] > 1),
        **{key: getattr(chart, key) for key in ("cut", "resumed", "gap", "width", "colours")},
        "periods": [(name, chart.place(start), chart.place(end)) for name, start, end in chart.periods],
        "boxes": _columns([box._asdict() for box in chart.boxes]),
    }


def _roofline(chart: roofline.Roofline, found: list[Row]) -> Data:
    numbers = {id(row.op): number for number, row in enumerate(found)}
    ranks = {id(dot): rank for rank, (_, dot) in enumerate(chart.costliest, 1)}
    dots: list[Data] = [
        {key: float(f"{getattr(dot, key):.4g}") for key in ("intensity", "rate", "area")}
        | {"colour": dot.colour, "row": numbers[id(dot.op)], "rank": ranks.get(id(dot))}
        for dot in sorted(chart.dots, key=lambda dot: dot.intensity)
    ]
    return {
        **{key: getattr(chart, key) for key in ("peaks", "bandwidth", "intensities", "rates")},
        "keys": roofline.COLOURS,
        "dots": _columns(dots),
    }
