"""Memory across the tiles, and across the steps."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from ..categories import RESIDENT
from ..liveness import live_bytes
from ..ops import step_name
from ..palette import ALARM, CATEGORIES, FAINT, INK, OTHER, RULE, stacked
from ..stages import chip_count, on_chip
from ..text import Data, shortened, size, size_unit
from .canvas import SMALL, Plot, blank, legend, panel, whole_numbers
from .lettering import lettering

_FURTHEST_LIMIT = 2.5  # times the peak; to show a higher one would flatten everything else
_BACKING = {"facecolor": "white", "edgecolor": "none", "alpha": 0.9, "pad": 1.5}


def memory_plot(data: Data) -> Plot:
    memory, plot = data["memory"], blank(4.0)
    fullest, chips, per_chip = memory["fullest_tile"], chip_count(data), data["target"]["tiles"]
    layers = {kind: sizes[: chips * per_chip] for kind, sizes in memory["by_category"].items()}
    axes = panel(plot, "Memory of each tile at its fullest", 0.45, 2.95)
    scale = _stack(axes, layers, chips * per_chip, fullest["bytes"], memory["tile_bytes"])
    _mark(
        axes, fullest["tile"], fullest["bytes"] / scale, f"tile {fullest['tile']}: {size(fullest['bytes'])}"
    )
    for chip in range(1, chips):
        axes.axvline(chip * per_chip - 0.5, color="white", linewidth=1)
    whole_numbers(axes.xaxis, "Tile" if chips == 1 else "Tile, chip after chip")
    return plot


def chips_plot(data: Data) -> Plot:
    memory, plot, chips = data["memory"], blank(3.4), range(chip_count(data))
    peaks = [on_chip(data, memory["peak_by_tile"], chip) for chip in chips]
    fullest = [chip * len(own) + int(np.argmax(own)) for chip, own in enumerate(peaks)]
    axes = panel(plot, "The fullest tile of each chip", 0.45, 2.35)
    layers = {kind: np.take(sizes, fullest) for kind, sizes in memory["by_category"].items()}
    scale = _stack(axes, layers, len(chips), memory["fullest_tile"]["bytes"], memory["tile_bytes"])
    axes.vlines(
        np.arange(len(chips) + 1) - 0.5, 0, axes.get_ylim()[1], color="white", linewidth=4, zorder=1.5
    )
    axes.plot(chips, np.mean(peaks, axis=1) / scale, "o", color=INK, markeredgecolor="white", markersize=6)
    whole_numbers(axes.xaxis, "Chip. The dot is its average tile", most=16)
    return plot


def liveness_plot(data: Data) -> Plot:
    memory, moments, fullest = data["memory"], len(data["steps"]) + 2, data["memory"]["fullest_tile"]
    everywhere = live_bytes(data, on_fullest_tile=False)
    passing = {kind: sizes for kind, sizes in everywhere.items() if kind not in RESIDENT}
    plot = blank(5.9 if passing else 3.55)
    upper = panel(plot, f"Live memory on tile {fullest['tile']}, the fullest", 0.45, 2.5)
    held = live_bytes(data, on_fullest_tile=True)
    peak = sum(sizes[fullest["step"]] for sizes in held.values())
    scale = _stack(upper, held, moments, peak, memory["tile_bytes"])
    _mark(upper, fullest["step"], peak / scale, f"peak in {shortened(step_name(data, fullest['step']), 56)}")
    whole_numbers(upper.xaxis, "" if passing else "Step of the program")
    if passing:
        lower = panel(plot, "Tensors that come and go, summed over all tiles", 3.7, 1.6)
        _stack(lower, passing, moments, float(np.max(sum(passing.values()))), None)
        whole_numbers(lower.xaxis, "Step of the program")
    return plot


def _stack(axes: Axes, layers: Mapping[str, ArrayLike], count: int, peak: float, limit: int | None) -> int:
    """Gives the bytes in one unit of the vertical axis."""
    shown_limit = limit if limit and limit <= _FURTHEST_LIMIT * peak else 0
    top = max(peak, shown_limit, 1)
    # In the unit of the limit's label, unless that makes the ticks long.
    unit, scale = size_unit(max(shown_limit, top / 16) if shown_limit else top)
    edges, floor = np.arange(count + 1) - 0.5, np.zeros(count + 1)
    colours = {kind: CATEGORIES.get(kind, OTHER) for kind in stacked(layers) if np.any(layers[kind])}
    for kind, colour in colours.items():
        ceiling = floor + np.pad(np.asarray(layers[kind], float), (0, 1), mode="edge") / scale
        axes.fill_between(edges, floor, ceiling, step="post", color=colour, linewidth=0, antialiased=False)
        floor = ceiling
    axes.set(xlim=(edges[0], edges[-1]), ylim=(0, 1.18 * top / scale), ylabel="Bytes" if scale == 1 else unit)
    axes.grid(axis="y", color=RULE, linewidth=0.6)
    if shown_limit:
        axes.axhline(shown_limit / scale, color="white", linewidth=2.6)
        axes.axhline(shown_limit / scale, color=ALARM, linewidth=1.4, linestyle=(0, (5, 2)))
    if limit:
        note = f"limit {size(limit)}" + (" (dashed)" if shown_limit else ", above this scale")
        axes.set_title(note, loc="right", fontsize=SMALL, color=ALARM if shown_limit else FAINT, pad=9)
    legend(axes, dict(reversed(colours.items())))
    return scale


def _mark(axes: Axes, x: int, y: float, label: str) -> None:
    is_left = x <= sum(axes.get_xlim()) / 2
    axes.plot(x, y, "o", color=INK, markersize=4, clip_on=False)
    note = axes.annotate("", (x, y), (5 if is_left else -5, 5), textcoords="offset points", bbox=_BACKING)
    note.set(color=INK, fontsize=SMALL, ha="left" if is_left else "right", **lettering(label, 70))
