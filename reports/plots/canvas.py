"""The look that all plots share. It is set on each figure, so matplotlib's global state stays as it is."""

import io
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from ..palette import FAINT, INK, RULE
from .lettering import lettering

WIDTH = 11.0  # inches, as all lengths here
SMALL = 9  # points
NAME_MARGIN, NAME_LETTERS = 3.5, 50
_DOTS_PER_INCH = 160
_WIDE_RANGE = 10  # from this ratio on, a scale is logarithmic


class Plot(Figure):
    """A Figure that shows itself in a notebook without pyplot."""

    def png(self) -> bytes:
        file = io.BytesIO()
        # An explicit box, so that the margins are the same whatever matplotlibrc says.
        self.savefig(file, format="png", dpi=_DOTS_PER_INCH, facecolor="white", bbox_inches=self.bbox_inches)
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        return self.png()


def blank(height: float) -> Plot:
    plot = Plot(figsize=(WIDTH, height), facecolor="white")
    plot.set_layout_engine("none")
    return plot


def panel(
    plot: Plot,
    title: str,
    top: float,
    height: float,
    left: float = 0.85,
    right: float = 1.75,
) -> Axes:
    whole = plot.get_figheight()
    box = (left / WIDTH, 1 - (top + height) / whole, 1 - (left + right) / WIDTH, height / whole)
    axes = plot.add_axes(box, facecolor="white", axisbelow=True)
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold", color=INK, pad=9)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(RULE)
    axes.tick_params(which="both", color=RULE, labelcolor=FAINT, labelsize=SMALL)
    for axis in (axes.xaxis, axes.yaxis):
        axis.label.set(color=FAINT, fontsize=SMALL + 0.5)
    return axes


def nothing(title: str, reason: str) -> Plot:
    plot = blank(1.1)
    axes = panel(plot, title, 0.45, 0.5)
    axes.set_axis_off()
    axes.text(0, 0.6, reason, color=FAINT, fontsize=10, va="center")
    return plot


def whole_numbers(axis: Axis, label: str, most: int = 8) -> None:
    axis.set_major_locator(MaxNLocator(most, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axis.set_label_text(label)


def fit_scale(axes: Axes, name: str, values: Sequence[float]) -> None:
    """Of the axis x or y: from zero, or logarithmic."""
    axis, low, high = getattr(axes, f"{name}axis"), min(values), max(values)
    if low > 0 and high / low >= _WIDE_RANGE:
        axes.set(**{f"{name}scale": "log"})
        axis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if high / low < 30 else (1, 3) if high / low < 300 else (1,))
        )
        axis.set_minor_locator(NullLocator())
    else:
        axes.set(**{f"{name}lim": (0, 1.1 * high or 1)})
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:,.0f}" if x >= 100 else f"{x:g}"))


def legend(axes: Axes, colours: Mapping[str, str]) -> None:
    patches = [Patch(facecolor=colour, edgecolor=RULE, linewidth=0.5) for colour in colours.values()]
    box = axes.legend(
        patches,
        [""] * len(patches),
        loc="upper left",
        bbox_to_anchor=(1.01, 1.02),
        frameon=False,
        fontsize=SMALL,
        handlelength=1.1,
        labelcolor=INK,
    )
    for text, name in zip(box.get_texts(), colours, strict=True):
        text.set(**lettering(name.replace("_", " "), 24))


def name_rows(axes: Axes, names: Mapping[int, str]) -> None:
    """Plain texts, since tick labels forget their properties when a figure is resized."""
    axes.set_yticks([])
    for row, name in names.items():
        label = axes.text(-0.012, row, "", transform=axes.get_yaxis_transform(), ha="right", va="center")
        label.set(color=INK, fontsize=SMALL - 0.5, **lettering(name, NAME_LETTERS))
