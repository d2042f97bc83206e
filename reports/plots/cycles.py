"""The ops, and the kinds of op, that take most cycles."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from ..charts.cycles import Bar, cycle_bars
from ..ops import CHIP_PHASES, mean_cycles, period
from ..palette import FAINT, PHASES, RULE
from ..text import Data
from .canvas import NAME_MARGIN, SMALL, Plot, blank, legend, name_rows, nothing, panel, whole_numbers

_ROW, _GAP = 0.24, 0.85


def cycles_plot(data: Data) -> Plot:
    if not (panels := cycle_bars(data)):
        return nothing("Cycles by op", "No op takes any time on the chip.")
    plot, top = blank(sum(_ROW * len(bars) for bars in panels.values()) + (_GAP * len(panels) + 0.2)), 0.45
    for name, bars in panels.items():
        axes = panel(plot, name, top, _ROW * len(bars), NAME_MARGIN, 1.3)
        _bars(axes, bars, mean_cycles(data["ops"]) or 1)
        top += _ROW * len(bars) + _GAP
    unit = "Cycles in an average micro-batch" if any(period(op) > 1 for op in data["ops"]) else "Cycles"
    axes.set_xlabel(f"{unit}, and their share of the time on the chip")
    legend(plot.axes[0], {phase: PHASES[phase] for phase in CHIP_PHASES})
    return plot


def _bars(axes: Axes, bars: Sequence[Bar], total: int) -> None:
    ends = np.zeros(len(bars))
    for phase in CHIP_PHASES:
        lengths = np.array([bar.phases[phase] for bar in bars], float)
        axes.barh(range(len(bars)), lengths, 0.72, left=ends, color=PHASES[phase])
        ends = ends + lengths
    for row, end in enumerate(ends):
        axes.text(end, row, f" {end / total:.1%}", va="center", fontsize=SMALL, color=FAINT)
    axes.set(xlim=(0, 1.1 * ends.max()), ylim=(len(bars) - 0.5, -0.5))
    axes.grid(axis="x", color=RULE, linewidth=0.6)
    name_rows(axes, {row: bar.name for row, bar in enumerate(bars)})
    whole_numbers(axes.xaxis, "", most=6)
