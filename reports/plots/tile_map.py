"""Which tiles each op computes on."""

import math

from matplotlib.collections import PolyCollection

from ..ops import Row, rows
from ..palette import RULE
from ..stages import chip_count
from ..text import Data
from .canvas import NAME_MARGIN, Plot, blank, legend, name_rows, nothing, panel, whole_numbers

_TITLE = "The tiles that each op computes on"
_ROW, _MOST_NAMES = 0.18, 40
_COLOURS = {
    "conv or matmul": "#2f6fd0",
    "MultiConv member": "#2aa581",
    "group or loop": "#4d5766",
    "other op": "#a9c4ea",
}


def tile_map_plot(data: Data) -> Plot:
    found = rows(data)
    if not found:
        return nothing(_TITLE, "The model has no ops.")
    stride = math.ceil(len(found) / _MOST_NAMES)
    height = max(0.4, _ROW * len(found) / stride * (1.4 if len(found) < 20 else 1))
    plot = blank(height + 1.1)
    title = _TITLE + (f" (one op in {stride} is named)" if stride > 1 else "")
    axes = panel(plot, title, 0.45, height, NAME_MARGIN, 1.65, along="row")
    half, roles = 0.4 if stride <= 3 else 0.5, [_role(row, found) for row in found]
    boxes = [
        (first - 0.5, last + 0.5, number)
        for number, row in enumerate(found)
        for first, last in row.op["tiles"]
    ]
    corners = [[(a, y - half), (b, y - half), (b, y + half), (a, y + half)] for a, b, y in boxes]
    colours = [_COLOURS[roles[number]] for _, _, number in boxes]
    axes.add_collection(PolyCollection(corners, facecolors=colours, linewidths=0, antialiaseds=False))
    axes.set(xlim=(-0.5, chip_count(data) * data["target"]["tiles"] - 0.5), ylim=(len(found) - 0.5, -0.5))
    axes.spines["right"].set(visible=True, color=RULE)
    name_rows(axes, {number: found[number].op["name"] for number in range(0, len(found), stride)})
    whole_numbers(axes.xaxis, "Tile")
    legend(axes, {role: colour for role, colour in _COLOURS.items() if role in roles})
    return plot


def _role(row: Row, found: list[Row]) -> str:
    if row.parent is not None and found[row.parent].op["kind"] == "multiconv":
        return "MultiConv member"
    if row.op.get("members"):
        return "group or loop"
    return "conv or matmul" if row.op["macs"] else "other op"
