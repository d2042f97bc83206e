"""The speed of a sweep's points against each of their costs, with the points that no other beats."""

from collections.abc import Sequence
from statistics import median
from typing import Any

from matplotlib.axes import Axes

from ..palette import ALARM, FAINT, INK, PHASES, RULE
from ..pareto import costs_of, fastest, front, generates, speed, speed_text
from ..sweep_text import setting_text
from ..text import Data, size_unit
from .canvas import SMALL, WIDTH, Plot, blank, fit_scale, nothing, panel
from .lettering import lettering

_TOP, _HEIGHT, _LEFT, _RIGHT, _GAP, _LINE = 0.45, 3.2, 1.15, 0.3, 0.3, 0.2
_NAMED = 12
_LABEL_ROOM = 0.055  # of a panel's side
_TITLES = {
    "fullest_tile_bytes": ("Speed and memory", "Fullest tile"),
    "seconds": ("Speed and latency", "Time of a call"),
    "seconds_per_token": ("Throughput and latency", "Time per token"),
    "seconds_to_first_token": ("Throughput and first token", "Time to the first token"),
    "sram_bytes": ("Speed and hardware", "Memory of all chips"),
}
_MARKS: dict[str, dict[str, Any]] = {
    "does not fit": {"marker": "x", "color": ALARM, "s": 26, "linewidths": 1.1},
    "fits": {"color": PHASES["host"], "s": 26, "linewidths": 0},
    "Pareto front": {"color": PHASES["compute"], "s": 42, "linewidths": 0},
    "fastest that fits": {"marker": "*", "color": PHASES["exchange"], "s": 210, "edgecolors": INK, "lw": 0.6},
}


def pareto_plot(names: Sequence[str], rows: Sequence[Data]) -> Plot:
    priced = [row for row in rows if not row["error"]]
    if not priced:
        return nothing("Pareto front", "Every point of the sweep failed.")
    costs = [
        cost for cost in costs_of(rows) if cost != "sram_bytes" or len({row[cost] for row in priced}) > 1
    ]
    unbeaten = sorted((n for n, row in enumerate(rows) if row["pareto"]), key=lambda n: -speed(rows[n]))
    # A long front is named at even steps, from its fastest point to its slowest.
    steps = min(len(unbeaten), _NAMED)
    named = [unbeaten[step * (len(unbeaten) - 1) // max(1, steps - 1)] for step in range(steps)]

    key_top = _TOP + _HEIGHT + 1.15
    plot = blank(key_top + _LINE * len(named) + 0.05)
    width = (WIDTH - _LEFT - _RIGHT - _GAP * (len(costs) - 1)) / len(costs)
    for column, cost in enumerate(costs):
        left = _LEFT + column * (width + _GAP)
        axes = panel(plot, _TITLES[cost][0], _TOP, _HEIGHT, left, WIDTH - left - width)
        _draw(axes, rows, cost, named)
        axes.tick_params(labelleft=not column)
    plot.axes[0].set_ylabel("Tokens per second" if generates(rows) else "Samples per second")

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


def _draw(axes: Axes, rows: Sequence[Data], cost: str, named: Sequence[int]) -> None:
    priced, unbeaten, best = [row for row in rows if not row["error"]], front(rows, cost), fastest(rows)
    unit, scale = _unit(cost, median(row[cost] for row in priced))
    groups = (
        [row for row in priced if not row["fits"]],
        [row for row in priced if row["fits"]],
        [rows[number] for number in unbeaten],
        [best] if best else [],
    )
    for (label, mark), group in zip(_MARKS.items(), groups, strict=True):
        xs, ys = [row[cost] / scale for row in group], [speed(row) for row in group]
        if group:
            axes.scatter(xs, ys, label=label, zorder=3, **mark)
        if label == "Pareto front":
            axes.step(xs, ys, where="post", color=mark["color"], linewidth=1.1)
    axes.set_xlabel(f"{_TITLES[cost][1]} ({unit})")
    axes.grid(color=RULE, linewidth=0.6)
    axes.margins(0.15, 0.1)
    fit_scale(axes, "x", [row[cost] / scale for row in priced])
    fit_scale(axes, "y", [speed(row) for row in priced])
    _number(axes, {n + 1: (rows[n][cost] / scale, speed(rows[n])) for n in named if n in unbeaten})


def _unit(cost: str, typical: float) -> tuple[str, float]:
    if not cost.startswith("seconds"):
        return size_unit(typical)
    return ("s", 1) if typical >= 1 else ("ms", 1e-3) if typical >= 1e-3 else ("us", 1e-6)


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
