"""Which chip works on which iteration, over the whole call."""

from collections import defaultdict
from collections.abc import Callable

from matplotlib.axes import Axes

from ..charts.pipeline import Pipeline
from ..palette import FAINT, INK, RULE
from ..stages import chip_count, manner, stage_count
from ..text import Data
from .canvas import SMALL, Plot, blank, legend, nothing, panel

_DIGITS_ACROSS = 95


def pipeline_plot(data: Data) -> Plot:
    if not data["system"]["turns"]:
        return nothing("Stages", "The profile has no times for them.")
    chart, chips = Pipeline(data), chip_count(data)
    row = min(0.42, 6 / chips)
    plot = blank(row * chips + 1.45)
    is_one_of_many = data["system"]["replicas"] > 1 and stage_count(data) > 1
    axes = panel(plot, manner(data) + ", in the first replica" * is_one_of_many, 0.45, row * chips + 0.35)
    spans = defaultdict(list)
    for box in chart.boxes:
        spans[box.chip, box.kind].append((box.start, box.cycles))
        label, room = str(box.iteration), _DIGITS_ACROSS * box.cycles / chart.width
        if box.is_numbered and room > len(label) + 0.3 and row > 0.15:
            ink, middle = "white" if box.kind == "slowest stage" else INK, box.start + box.cycles / 2
            axes.text(middle, box.chip, label, ha="center", va="center", color=ink, fontsize=SMALL - 1)
    for (chip, kind), own in spans.items():
        colour, edge = chart.colours[kind], 0.4 if "stage" in kind else 0
        axes.broken_barh(own, (chip - 0.4, 0.8), facecolor=colour, edgecolor="white", linewidth=edge)

    top = -0.5 - 0.35 / row
    axes.set(xlim=(0, chart.width), ylim=(chips - 0.5, top), xlabel="Cycles from the start of the call")
    named = range(0, chips, 1 + chips // 33)
    axes.set_yticks(named, [f"chip {chip}" for chip in named])
    _name_periods(axes, chart, (top - 0.5) / 2)
    if chart.gap:
        middle = chart.cut + chart.gap / 2
        axes.text(middle, (chips - 1) / 2, "...", ha="center", va="center", color=FAINT, fontsize=14)
    fifths = [chart.total * n // 5 for n in range(1, 5) if not chart.gap]
    _ticks(axes, [chart.total, *(first for _, first, _ in chart.periods), *fifths], chart.place, chart.width)
    legend(axes, chart.colours)
    return plot


def _name_periods(axes: Axes, chart: Pipeline, y: float) -> None:
    for name, start, end in chart.periods:
        first, last = chart.place(start), chart.place(end)
        axes.axvline(first, color=RULE if not first else FAINT, linewidth=0.8, linestyle=(0, (3, 2)))
        room = _DIGITS_ACROSS * 1.3 * (last - first) / chart.width
        name = next((own for own in (name, "full" if "busy" in name else "") if len(own) < room), "")
        axes.text((first + last) / 2, y, name, ha="center", va="center", color=INK, fontsize=SMALL)


def _ticks(axes: Axes, cycles: list[int], x: Callable[[int], int], width: float) -> None:
    """The first ones win where labels would touch."""
    shown: list[int] = []
    for cycle in cycles:
        shown += [cycle] if all(abs(x(cycle) - x(other)) > 0.11 * width for other in shown) else []
    axes.set_xticks([x(cycle) for cycle in shown], [f"{cycle:,}" for cycle in shown])
