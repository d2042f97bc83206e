"""report.html: one file with the tables, the scripts that draw its charts, and their data."""

import html

from .accuracy import kind_rows
from .charts.cycles import cycle_bars
from .charts.roofline import roofline
from .charts.timeline import call_parts
from .energy import ASSUMED, PARTS, energy_by_kind
from .generation import BOUNDS, generation_rows
from .liveness import overflow_cause, overflowing_ops
from .ops import mean_cycles, period, rows, runs_in_call, shares, step_name
from .outside import bound_text, collective_rows, outside_rows
from .page_data import facet_values, packed_data
from .palette import stacked
from .stages import (
    awaited,
    chip_count,
    is_system,
    is_update,
    listed_stages,
    manner,
    slowest_text,
    stage_count,
    stage_selection,
)
from .templating import rendered
from .text import Data, batching, group_size
from .training import cycles_by_role


def report_page(data: Data) -> str:
    memory, fullest = data["memory"], data["memory"]["fullest_tile"]
    parts = shares(data, opens_groups=False)
    on_chip = mean_cycles(data["ops"])
    at_full_rate = sum(p.macs / rate for p in parts if (rate := p.op["peak_macs_per_cycle"]) >= 1)
    roofline_chart = roofline(data)
    return rendered(
        "report.html",
        data=data,
        is_system=is_system(data),
        slowest=slowest_text(data),
        awaited=awaited(data),
        batching=batching(data),
        kinds=kind_rows(data),
        stages=listed_stages(data),
        is_update=is_update,
        stage_selection=stage_selection,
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
        overflowing_ops=overflowing_ops(data),
        overflow_cause=overflow_cause(data),
        op_names={row.op["name"] for row in rows(data)},
        on_chip=on_chip,
        costliest=max(parts, key=lambda part: part.cycles, default=None),
        at_full_rate=at_full_rate,
        macs_in_call=_macs_in_call(data),
        collectives=collective_rows(data),
        bounds=BOUNDS,
        energy_parts=PARTS,
        energy_note=ASSUMED,
        energy_by_kind=energy_by_kind(data),
        cycle_bars=cycle_bars(data),
        call_parts=call_parts(data),
        roofline=roofline_chart,
        facets=facet_values(data),
        packed_data=packed_data(data, roofline_chart),
    )


def notebook_frame(data: Data) -> str:
    """A frame keeps the page's styles and script apart from the notebook's."""
    page = html.escape(report_page(data))
    style = "width: 100%; height: 720px; border: 0"
    return f'<iframe title="tilesim report" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


def _macs_in_call(data: Data) -> int:
    """On all chips."""
    own = sum(op["macs"] * runs_in_call(data, op) for op in data["ops"])
    return int(own * data["system"]["replicas"] * group_size(data))
