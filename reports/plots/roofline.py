"""Each product's rate, against what the exchange and the matrix units allow."""

from itertools import accumulate

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from ..ops import repeats, shares
from ..palette import FAINT, INK, PHASES, RULE
from ..text import Data
from .canvas import SMALL, Plot, blank, legend, nothing, panel
from .lettering import lettering

_NAMED = 4
_COLOURS = {"mostly compute": PHASES["compute"], "mostly exchange or sync": PHASES["exchange"]}


def roofline_plot(data: Data) -> Plot:
    groups = repeats(
        part
        for part in shares(data["ops"], opens_groups=False)
        if part.macs and part.op["cycles"] and part.op["peak_macs_per_cycle"] >= 1
    )
    if not groups:
        return nothing("Roofline", "The model has no convolution or matrix product.")
    ops = [part.op for _, own in groups for part in own]
    bandwidth = float(data["target"]["tiles"] * data["target"]["exchange_bytes_per_cycle"])
    bandwidth = min(bandwidth, data["target"].get("exchange_chip_bytes_per_cycle") or bandwidth)
    peaks = sorted({float(op["peak_macs_per_cycle"]) for op in ops})
    rates = np.array([op["macs"] / op["cycles"] for op in ops])
    intensities = np.array(
        [op["macs"] / op["exchange_bytes"] if op["exchange_bytes"] else np.inf for op in ops]
    )
    known = [*intensities[np.isfinite(intensities)], *(peak / bandwidth for peak in peaks)]
    left, right = min(known) / 4, max(known) * 6
    intensities = intensities.clip(max=right / 1.15)

    plot = blank(4.7)
    axes = panel(plot, "Roofline", 0.45, 3.65, 0.95, 3.2, along="rate")
    axes.set(xscale="log", yscale="log", xlim=(left, right))
    axes.set_ylim(min(rates.min() / 2, peaks[0] / 12), max(peaks[-1], rates.max()) * 2)
    axes.set(xlabel="Multiply-accumulates for each byte exchanged", ylabel="Multiply-accumulates per cycle")
    for axis in (axes.xaxis, axes.yaxis):
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 2000 else (1,)))
        axis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:,.0f}" if x >= 1 else f"{x:g}"))
        axis.set_minor_formatter(NullFormatter())
    axes.grid(color=RULE, linewidth=0.6)
    _roofs(axes, peaks, bandwidth)

    longest = max(op["cycles"] for op in ops)
    areas = [25 + 230 * op["cycles"] / longest for op in ops]
    computing, moving = _COLOURS.values()
    colours = [computing if 2 * op["cycles_by_phase"]["compute"] >= op["cycles"] else moving for op in ops]
    axes.scatter(intensities, rates, areas, colours, alpha=0.7, edgecolors="white", linewidths=0.7, zorder=3)
    legend(axes, _COLOURS)
    firsts = accumulate((len(own) for _, own in groups), initial=0)
    _name_costliest(
        axes, [(name, intensities[n], rates[n]) for (name, _), n in zip(groups, firsts, strict=False)]
    )
    return plot


def _roofs(axes: Axes, peaks: list[float], bandwidth: float) -> None:
    left, right = axes.get_xlim()
    for peak in peaks:
        axes.plot([left, peak / bandwidth, right], [left * bandwidth, peak, peak], color=INK, linewidth=1.4)
        label = f"matrix units: {peak:,.0f} per cycle"
        axes.text(right, peak * 1.06, label, ha="right", va="bottom", color=INK, fontsize=SMALL)
    ridge = peaks[0] / bandwidth
    label = f"exchange: {bandwidth:,.0f} bytes per cycle"
    place = (ridge / 1.15, peaks[0] / 1.15)
    axes.annotate(label, place, (-10, 0), textcoords="offset points", ha="right", color=INK, fontsize=SMALL)


def _name_costliest(axes: Axes, points: list[tuple[str, float, float]]) -> None:
    """In the margin, from the highest dot down, so that names and lines do not cross."""
    line = {"arrowstyle": "-", "color": FAINT, "linewidth": 0.6, "relpos": (0, 0.5)}
    axes.text(
        1.025, 0.62, "Costliest", transform=axes.transAxes, color=INK, fontsize=SMALL, fontweight="bold"
    )
    for number, (name, x, y) in enumerate(sorted(points[:_NAMED], key=lambda point: -point[2])):
        place = (1.025, 0.56 - 0.065 * number)
        note = axes.annotate("", (x, y), place, textcoords="axes fraction", arrowprops=line, va="center")
        note.set(color=INK, fontsize=SMALL - 1, **lettering(name, 46))
