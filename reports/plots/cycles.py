"""The ops, and the kinds of op, that take most cycles."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from ..ops import CHIP_PHASES, Share, period, repeats, role, shares
from ..palette import FAINT, PHASES, ROLES, RULE
from ..text import Data, counted
from .canvas import NAME_MARGIN, SMALL, Plot, blank, legend, name_rows, nothing, panel, whole_numbers

_MOST_OPS, _MOST_KINDS = 12, 8
_ROW, _GAP = 0.24, 0.85


def cycles_plot(data: Data) -> Plot:
    parts = sorted(shares(data["ops"], opens_groups=False), key=lambda part: -part.cycles)
    total = sum(part.cycles for part in parts)
    if not total:
        return nothing("Cycles by op", "No op takes any time on the chip.")
    by_kind = defaultdict(list)
    for part in parts:
        by_kind[part.op["kind"]].append(part)
    kinds = [(f"{kind} ({counted(len(own), 'op')})", own) for kind, own in by_kind.items()]
    kinds = sorted(kinds, key=lambda bar: -sum(part.cycles for part in bar[1]))[:_MOST_KINDS]
    costliest = repeats(parts)[:_MOST_OPS]

    shown = sum(len(own) for _, own in costliest)
    title = "Cycles by op" + (
        f" (the longest bars, with {shown:,} of {len(parts):,} ops)" if shown < len(parts) else ""
    )
    panels = {"Cycles by kind of op": kinds, title: costliest}
    if data.get("training"):
        roles = [(name, [part for part in parts if role(part.op) == name]) for name in ROLES]
        panels = {"Cycles by role": [bar for bar in roles if bar[1]], **panels}
    unit = "Cycles in an average micro-batch" if any(period(op) > 1 for op in data["ops"]) else "Cycles"

    plot, top = blank(sum(_ROW * len(bars) for bars in panels.values()) + (_GAP * len(panels) + 0.2)), 0.45
    for name, bars in panels.items():
        axes = panel(plot, name, top, _ROW * len(bars), NAME_MARGIN, 1.3)
        _bars(axes, bars, total, f"{unit}, and their share of the time on the chip" if name == title else "")
        top += _ROW * len(bars) + _GAP
    legend(plot.axes[0], {phase: PHASES[phase] for phase in CHIP_PHASES})
    return plot


def _bars(axes: Axes, bars: Sequence[tuple[str, list[Share]]], total: int, label: str) -> None:
    ends = np.zeros(len(bars))
    for phase in CHIP_PHASES:
        lengths = np.array([sum(part.phases[phase] for part in parts) for _, parts in bars], float)
        axes.barh(range(len(bars)), lengths, 0.72, left=ends, color=PHASES[phase])
        ends = ends + lengths
    for row, end in enumerate(ends):
        axes.text(end, row, f" {end / total:.1%}", va="center", fontsize=SMALL, color=FAINT)
    axes.set(xlim=(0, 1.1 * ends.max()), ylim=(len(bars) - 0.5, -0.5))
    axes.grid(axis="x", color=RULE, linewidth=0.6)
    name_rows(axes, {row: name for row, (name, _) in enumerate(bars)})
    whole_numbers(axes.xaxis, label, most=6)
