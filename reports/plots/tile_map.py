"""Which tiles each op computes on."""

import math

from matplotlib.collections import PolyCollection

from ..charts.tile_map import COLOURS, row_class
from ..ops import rows
from ..palette import RULE
from ..stages import chip_count
from ..text import Data
from .canvas import NAME_MARGIN, Plot, blank, legend, name_rows, nothing, panel, whole_numbers

_TITLE = "The tiles that each op computes on"
_ROW, _MOST_NAMES = 0.18, 40


def tile_map_plot(data: Data) -> Plot:
    found = rows(data)
    if not found:
        return nothing(_TITLE, "The model has no ops.")
    stride = math.ceil(len(found) / _MOST_NAMES)
    height = max(0.4, _ROW * len(found) / stride * (1.4 if len(found) < 20 else 1))
    plot = blank(height + 1.1)
    title = _TITLE + (f" (one op in {stride} is named)" if stride > 1 else "")
    axes = panel(plot, title, 0.45, height, NAME_MARGIN, 1.65)
    half, classes = 0.4 if stride <= 3 else 0.5, [row_class(row, found) for row in found]
    boxes = [
        (first - 0.5, last + 0.5, number)
        for number, row in enumerate(found)
        for first, last in row.op["tiles"]
    ]
    corners = [[(a, y - half), (b, y - half), (b, y + half), (a, y + half)] for a, b, y in boxes]
    colours = [COLOURS[classes[number]] for _, _, number in boxes]
    axes.add_collection(PolyCollection(corners, facecolors=colours, linewidths=0, antialiaseds=False))
    axes.set(xlim=(-0.5, chip_count(data) * data["target"]["tiles"] - 0.5), ylim=(len(found) - 0.5, -0.5))
    axes.spines["right"].set(visible=True, color=RULE)
    name_rows(axes, {number: found[number].op["name"] for number in range(0, len(found), stride)})
    whole_numbers(axes.xaxis, "Tile")
    legend(axes, {name: colour for name, colour in COLOURS.items() if name in classes})
    return plot
