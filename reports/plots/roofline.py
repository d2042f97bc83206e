"""Each product's rate, against what the exchange and the matrix units allow."""

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from ..charts.roofline import COLOURS, Dot, roofline
from ..palette import FAINT, INK, RULE
from ..text import Data
from .canvas import SMALL, Plot, blank, legend, nothing, panel
from .lettering import lettering


def roofline_plot(data: Data) -> Plot:
    if not (chart := roofline(data)):
        return nothing("Roofline", "The model has no convolution or matrix product.")
    plot = blank(4.7)
    axes = panel(plot, "Roofline", 0.45, 3.65, 0.95, 3.2)
    axes.set(xscale="log", yscale="log", xlim=chart.intensities, ylim=chart.rates)
    axes.set(xlabel="Multiply-accumulates for each byte exchanged", ylabel="Multiply-accumulates per cycle")
    for axis in (axes.xaxis, axes.yaxis):
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 2000 else (1,)))
        axis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:,.0f}" if x >= 1 else f"{x:g}"))
        axis.set_minor_formatter(NullFormatter())
    axes.grid(color=RULE, linewidth=0.6)
    _roofs(axes, chart.peaks, chart.bandwidth)
    intensities, rates, areas, colours = zip(
        *((dot.intensity, dot.rate, dot.area, dot.colour) for dot in chart.dots), strict=True
    )
    axes.scatter(intensities, rates, areas, colours, alpha=0.7, edgecolors="white", linewidths=0.7, zorder=3)
    legend(axes, COLOURS)
    _name_costliest(axes, chart.costliest)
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


def _name_costliest(axes: Axes, named: list[tuple[str, Dot]]) -> None:
    """In the margin, from the highest dot down, so that names and lines do not cross."""
    line = {"arrowstyle": "-", "color": FAINT, "linewidth": 0.6, "relpos": (0, 0.5)}
    axes.text(
        1.025, 0.62, "Costliest", transform=axes.transAxes, color=INK, fontsize=SMALL, fontweight="bold"
    )
    for number, (name, dot) in enumerate(sorted(named, key=lambda entry: -entry[1].rate)):
        point, place = (dot.intensity, dot.rate), (1.025, 0.56 - 0.065 * number)
        note = axes.annotate("", point, place, textcoords="axes fraction", arrowprops=line, va="center")
        note.set(color=INK, fontsize=SMALL - 1, **lettering(name, 46))
