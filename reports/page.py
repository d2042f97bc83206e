"""report.html: one file with the plots, the tables, and the data for its script."""

import base64
import html
from dataclasses import dataclass

from .accuracy import kind_rows
from .generation import generation_rows
from .ops import (
    STEP_PHASES,
    mean_cycles,
    period,
    plan_text,
    role,
    row_by_step,
    rows,
    shares,
    step_name,
    tile_count,
)
from .outside import bound_text, outside_rows
from .palette import stacked
from .plots import PLOTS, SYSTEM_PLOTS
from .stages import chip_count, is_system, is_update, listed_stages, manner, stage_count
from .templating import rendered
from .text import Data, batching, energy, group_size, source_line
from .training import cycles_by_role, without_accumulation

_LISTED_BUFFERS = 200
_OP_KEYS = (
    *("name", "kind", "module", "origins", "cycles", "cycles_by_phase", "macs", "peak_macs_per_cycle"),
    *("utilisation", "balance", "exchange_bytes", "tiles", "temp_bytes", "plan", "steps"),
)


@dataclass(frozen=True)
class Picture:
    png: bytes
    panels: list[Data]  # where each is and what it spans, so that the script can tell what is pointed at

    @property
    def address(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


def drawn(data: Data) -> dict[str, Picture]:
    pictures = {}
    for name, draw in PLOTS.items():
        if name in SYSTEM_PLOTS and not is_system(data):
            continue
        plot = draw(data)
        panels = [
            {"along": a.get_label(), "box": a.get_position().bounds, "x": a.get_xlim(), "y": a.get_ylim()}
            for a in plot.axes
            if a.get_label()
        ]
        pictures[name] = Picture(plot.png(), panels)
    return pictures


def report_page(data: Data, pictures: dict[str, Picture]) -> str:
    memory, fullest = data["memory"], data["memory"]["fullest_tile"]
    at_peak = [memory["buffers"][number] for number in fullest["buffers"]]
    parts = list(shares(data["ops"], opens_groups=False))
    on_chip = mean_cycles(data["ops"])
    at_full_rate = sum(p.macs / rate for p in parts if (rate := p.op["peak_macs_per_cycle"]) >= 1)
    return rendered(
        "report.html",
        data=data,
        pictures=pictures,
        batching=batching(data),
        kinds=kind_rows(data),
        stages=listed_stages(data),
        is_update=is_update,
        outside=outside_rows(data),
        bound=bound_text(data),
        group_size=group_size(data),
        stage_count=stage_count(data),
        trains=bool(data.get("training")),
        accumulates=any(period(op) > 1 for op in data["ops"]),
        generation=generation_rows(data),
        roles=cycles_by_role(data),
        manner=manner(data),
        chips_in_replica=chip_count(data),
        overflowing=sum(peak > memory["tile_bytes"] for peak in memory["peak_by_tile"]),
        categories=[
            (kind, fullest["by_category"].get(kind, 0), sum(memory["by_category"][kind]))
            for kind in stacked(memory["by_category"])
            if any(memory["by_category"][kind])
        ],
        peak_step=step_name(data, fullest["step"]),
        at_peak=at_peak[:_LISTED_BUFFERS],
        unlisted=at_peak[_LISTED_BUFFERS:],
        on_chip=on_chip,
        costliest=max(parts, key=lambda part: part.cycles, default=None),
        at_full_rate=at_full_rate,
        script_data=_script_data(data, pictures),
    )


def notebook_frame(data: Data) -> str:
    """A frame keeps the page's styles and script apart from the notebook's."""
    page = html.escape(report_page(data, drawn(data)))
    style = "width: 100%; height: 720px; border: 0"
    return f'<iframe title="tilesim report" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


def _script_data(data: Data, pictures: dict[str, Picture]) -> Data:
    found, drawn_tiles = rows(data), chip_count(data) * data["target"]["tiles"]
    numbers = {id(row.op): number for number, row in enumerate(found)}
    return {
        "ops": [
            {key: row.op[key] for key in _OP_KEYS}
            | {
                "parent": row.parent,
                "role": role(row.op),
                "period": period(row.op),
                "mean_cycles": mean_cycles([row.op]),
                "tile_count": tile_count(row.op),
                "plan_text": plan_text(row.op["plan"]),
                "energy": energy(row.op["joules"]) if "joules" in row.op else "",
                "line": source_line(row.op),
            }
            for row in found
        ],
        "shares": [
            {
                "op": numbers[id(part.op)],
                "cycles": part.cycles,
                "mean_cycles": part.cycles,
                "cycles_by_phase": part.phases,
                "macs": part.macs,
                "exchange_bytes": part.exchange_bytes,
            }
            for part in shares(data["ops"])
        ],
        "steps": [
            {key: step[key] for key in ("start", *STEP_PHASES, "busy")}
            for step in without_accumulation(data)["steps"]
        ],
        "op_by_step": row_by_step(data),
        "peak_by_tile": data["memory"]["peak_by_tile"][:drawn_tiles],
        "by_category": {kind: own[:drawn_tiles] for kind, own in data["memory"]["by_category"].items()},
        "panels": {name: picture.panels for name, picture in pictures.items()},
    }
