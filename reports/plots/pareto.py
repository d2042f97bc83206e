"""One figure of a sweep's points against some others, with the points that no other beats."""

import re
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

from matplotlib.axes import Axes

from ..palette import ALARM, FAINT, INK, PHASES, RULE
from ..pareto import TITLES, fastest, front, speed, speed_column, speed_text
from ..sweep_text import setting_text
from ..text import Data, energy_unit, evenly_spaced, size_unit, time_unit
from .canvas import SMALL, WIDTH, Plot, blank, fit_scale, nothing, panel
from .lettering import lettering

_TOP, _HEIGHT, _LEFT, _RIGHT, _GAP, _LINE = 0.45, 3.2, 1.15, 0.3, 0.3, 0.2
_NAMED = 12
_LABEL_ROOM = 0.055  # of a panel's side
_HEADINGS = {
    "fullest_tile_bytes": "Speed and memory",
    "seconds": "Speed and latency",
    "seconds_per_token": "Speed and latency",
    "seconds_to_first_token": "Speed and first token",
    "sram_bytes": "Speed and hardware",
    "peak_teraflops": "Speed and peak rate",
}
_MARKS: dict[str, dict[str, Any]] = {
    "does not fit": {"marker": "x", "color": ALARM, "s": 26, "linewidths": 1.1},
    "fits": {"color": PHASES["host"], "s": 26, "linewidths": 0},
    "Pareto front": {"color": PHASES["compute"], "s": 42, "linewidths": 0},
    "fastest that fits": {"marker": "*", "color": PHASES["exchange"], "s": 210, "edgecolors": INK, "lw": 0.6},
}


def pareto_plot(names: Sequence[str], rows: Sequence[Data], costs: Sequence[str], y: str) -> Plot:
    if all(row["error"] for row in rows):
        return nothing("Pareto front", "Every point of the sweep failed.")
    fronts = {number for cost in costs for number in front(rows, cost, y)}
    named = evenly_spaced(sorted(fronts, key=lambda n: (-speed(rows[n]), n)), _NAMED)

    key_top = _TOP + _HEIGHT + 1.15
    plot = blank(key_top + _LINE * len(named) + 0.05)
    width = (WIDTH - _LEFT - _RIGHT - _GAP * (len(costs) - 1)) / len(costs)
    for column, cost in enumerate(costs):
        left = _LEFT + column * (width + _GAP)
        heading = _HEADINGS.get(cost, "") if y == speed_column(rows) and set(costs) <= set(_HEADINGS) else ""
        axes = panel(plot, heading, _TOP, _HEIGHT, left, WIDTH - left - width)
        _draw(axes, rows, cost, y, named)
        axes.tick_params(labelleft=not column)
    plot.axes[0].set_ylabel(_label(rows, y)[0])

    def place(inches_down: float, inches_across: float = _LEFT) -> tuple[float, float]:
        return inches_across / WIDTH, 1 - inches_down / plot.get_figheight()

    plot.legend(
        *plot.axes[0].get_legend_handles_labels(),
        loc="center left",
        bbox_to_anchor=place(key_top - 0.35, _LEFT - 0.15),
        ncols=len(_MARKS),
        frameon=False,
        fontsize=SMALL,
        labelcolor=INK,
    )
    for line, number in enumerate(named):
        down, row = key_top + _LINE * line, rows[number]
        style: dict[str, Any] = {"fontsize": SMALL, "va": "center", "color": INK}
        plot.text(*place(down, _LEFT - 0.1), f"#{number + 1}", ha="right", **style)
        plot.text(*place(down, _LEFT + 1.5), speed_text(row), ha="right", **style)
        setting = setting_text({name: row[name] for name in names})
        plot.text(*place(down, _LEFT + 1.7), "", **style).set(**lettering(setting, 120))
    return plot


def _draw(axes: Axes, rows: Sequence[Data], x: str, y: str, named: Sequence[int]) -> None:
    priced, unbeaten, best = [row for row in rows if not row["error"]], front(rows, x, y), fastest(rows)
    (label, x_scale), (_, y_scale) = _label(rows, x), _label(rows, y)
    groups = (
        [row for row in priced if not row["fits"]],
        [row for row in priced if row["fits"]],
        [rows[number] for number in unbeaten],
        [best] if best else [],
    )
    for (name, mark), group in zip(_MARKS.items(), groups, strict=True):
        xs, ys = [row[x] / x_scale for row in group], [row[y] / y_scale for row in group]
        if group:
            axes.scatter(xs, ys, label=name, zorder=3, **mark)
        if name == "Pareto front":
            axes.step(xs, ys, where="post", color=mark["color"], linewidth=1.1)
    axes.set_xlabel(label)
    axes.grid(color=RULE, linewidth=0.6)
    axes.margins(0.15, 0.1)
    fit_scale(axes, "x", [row[x] / x_scale for row in priced])
    fit_scale(axes, "y", [row[y] / y_scale for row in priced])
    _number(axes, {n + 1: (rows[n][x] / x_scale, rows[n][y] / y_scale) for n in named if n in unbeaten})


def _label(rows: Sequence[Data], column: str) -> tuple[str, float]:
    """With a unit that suits the column, and how many of the column's own make one."""
    title, typical = TITLES.get(column, column), median(row[column] for row in rows if not row["error"])
    units: dict[str, Callable[[float], tuple[str, float]]] = {
        "^seconds": time_unit,
        "^joules": energy_unit,
        "_bytes$": size_unit,
        "^cycles": _count_unit,
    }
    unit, scale = next((of(typical) for name, of in units.items() if re.search(name, column)), ("", 1))
    return f"{title} ({unit})" if unit else title, scale


def _count_unit(typical: float) -> tuple[str, float]:
    return next((unit for unit in (("millions", 1e6), ("thousands", 1e3)) if typical >= unit[1]), ("", 1))


def _number(axes: Axes, points: dict[int, tuple[float, float]]) -> None:
    """Above and to the left, where nothing fits. A number that would overlap another is left out."""
    axes.autoscale_view()
    taken: list[tuple[float, float]] = []
    for number, point in points.items():
        x, y = (axes.transScale + axes.transLimits).transform(point)
        if all(abs(x - a) > 1.5 * _LABEL_ROOM or abs(y - b) > _LABEL_ROOM for a, b in taken):
            taken.append((x, y))
            axes.annotate(
                f"#{number}", point, (-5, 5), textcoords="offset points", ha="right", color=FAINT, size=SMALL
            )
