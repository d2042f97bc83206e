"""What the tiles do over time."""

from itertools import groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from ..charts.timeline import (
    CALL_COLOURS,
    call_parts,
    one_at_a_time,
    timeline_axis,
    timeline_colours,
    timeline_title,
)
from ..ops import STEP_PHASES, role, row_by_step, rows, step_cycles, step_end
from ..palette import INK, PHASES, ROLES, RULE
from ..stages import chip_count
from ..text import Data
from ..training import cycles_by_role, without_accumulation
from .canvas import SMALL, Plot, blank, legend, nothing, panel, whole_numbers
from .lettering import lettering

_COLUMNS = 1344  # one for each pixel of the panel
_CLOSE_UP_STEPS = 16
_LETTERS_ACROSS = 125


def timeline_plot(whole: Data) -> Plot:
    data = without_accumulation(whole)
    steps = data["steps"]
    start, end = (steps[0]["start"], max(map(step_end, steps))) if steps else (0, 0)
    if not start < end < 2**53:
        return nothing("Timeline", "No step takes any time on the chip.")
    is_crowded = len(steps) > 4 * _CLOSE_UP_STEPS
    plot = blank(7.6 if is_crowded else 5.5)
    _whole_call(panel(plot, "The whole call", 0.45, 0.32), call_parts(whole))
    axes = panel(plot, timeline_title(whole), 1.55, 2.4 if is_crowded else 3.35)
    _tiles_over_time(axes, data, start, end, names_ops=not is_crowded)
    legend(axes, timeline_colours(data))
    if is_crowded:
        longest = max(range(len(steps)), key=lambda n: step_cycles(steps[n]))
        near = steps[max(0, longest - _CLOSE_UP_STEPS // 2) :][:_CLOSE_UP_STEPS]
        first, last = min(step["start"] for step in near), max(map(step_end, near))
        frame = (first, 0), max(1, last - first), 1
        axes.add_patch(
            Rectangle(
                *frame,
                transform=axes.get_xaxis_transform(),
                fill=False,
                edgecolor=INK,
                linewidth=1.6,
                clip_on=False,
            )
        )
        axes = panel(plot, "Close-up of the framed part, around the longest step", 4.75, 2.25)
        _tiles_over_time(axes, data, first, max(first + 1, last), names_ops=True)
    axes.set_xlabel(timeline_axis(whole))
    return plot


def _tiles_over_time(axes: Axes, data: Data, start: int, end: int, names_ops: bool) -> None:
    tiles = data["target"]["tiles"]
    banded = float(len(data["steps"][0]["busy"]) * data["tiles_per_band"])
    picture, extent = (
        _picture(one_at_a_time(data["steps"]), start, end),
        (float(start), float(end), banded - 0.5, -0.5),
    )
    axes.imshow(picture, extent=extent, aspect="auto", interpolation="nearest", origin="upper")
    shown = min(tiles, banded)
    strip = 0.06 * shown if data.get("training") else 0
    axes.set_ylim(shown - 0.5 + strip, -0.5 - (0.11 * shown if names_ops else 0))
    if strip:
        _mark_roles(axes, data, shown - 0.5 + strip / 4, strip)
        axes.set_xlim(start, end)
    whole_numbers(axes.xaxis, "", most=7)
    whole_numbers(axes.yaxis, "Tile" if chip_count(data) == 1 else "Tile, on the op's chip", most=5)
    axes.set_yticks([tick for tick in axes.get_yticks() if 0 <= tick < shown])
    if names_ops:
        _name_ops(axes, data, start, end, 0.11 * shown)


def _mark_roles(axes: Axes, data: Data, top: float, height: float) -> None:
    """In a strip below the last tile."""
    for name in cycles_by_role(data):
        steps = (step for step in data["steps"] if role(data["ops"][step["op"]]) == name)
        spans = [(step["start"], step_cycles(step)) for step in steps]
        axes.broken_barh(spans, (top, height), facecolor=ROLES[name], linewidth=0, antialiased=False)


def _name_ops(axes: Axes, data: Data, start: int, end: int, height: float) -> None:
    """In a strip above the first tile."""
    found = rows(data)
    for owner, pairs in groupby(
        zip(row_by_step(data)[1:], data["steps"], strict=False), lambda pair: pair[0]
    ):
        steps = [step for _, step in pairs]
        first, last = max(start, steps[0]["start"]), min(end, step_end(steps[-1]))
        if owner is None or first >= last:
            continue
        axes.add_patch(
            Rectangle((first, -0.5 - height), last - first, height, facecolor=RULE, edgecolor="white")
        )
        name, room = found[owner].op["name"], int(_LETTERS_ACROSS * (last - first) / (end - start))
        if room >= min(12, len(name)):
            label = axes.text((first + last) / 2, -0.5 - height / 2, "", ha="center", va="center")
            label.set(color=INK, fontsize=SMALL - 1, **lettering(name, room))


def _whole_call(axes: Axes, parts: list[tuple[str, int, int, str]]) -> None:
    total = parts[-1][2]
    for label, first, last, colour in parts:
        axes.axvspan(float(first), float(last), color=colour, linewidth=0)
        if (last - first) / total > 0.009 * len(label):
            ink = "white" if colour == CALL_COLOURS["shown below"] else INK
            axes.text((first + last) / 2, 0.47, label, ha="center", va="center", color=ink, fontsize=SMALL)
    axes.set(xlim=(0, float(total)), ylim=(0, 1), yticks=[])
    whole_numbers(axes.xaxis, "", most=7)
    axes.set_xticks([tick for tick in axes.get_xticks() if 0 <= tick < 0.96 * total])  # clear of the legend
    used = {colour for *_, colour in parts}
    legend(axes, {name: colour for name, colour in CALL_COLOURS.items() if colour in used})


def _picture(steps: list[Data], start: int, end: int) -> NDArray[np.float64]:
    """A pixel has its main phase's colour, paler for its waiting. Mixed colours would match no legend."""
    edges = np.linspace(0, end - start, _COLUMNS + 1)
    busy = np.array([step["busy"] for step in steps], float).clip(0, 100) / 100
    begins = np.array([step["start"] - start for step in steps], float)
    cover = np.zeros((len(STEP_PHASES), busy.shape[1], _COLUMNS))
    for phase, own in zip(STEP_PHASES, cover, strict=True):
        lengths = np.array([step[phase] for step in steps], float)
        for band in range(len(own)):
            working = lengths * busy[:, band] if phase in ("compute", "exchange") else lengths
            times = np.column_stack([begins, begins + working]).ravel()
            done = np.column_stack([working.cumsum() - working, working.cumsum()]).ravel()
            own[band] = np.diff(np.interp(edges, times, done)) / edges[1]
        begins += lengths
    inks = 1 - np.array([to_rgb(PHASES[phase]) for phase in STEP_PHASES])
    strength = cover.sum(axis=0).clip(0, 1).round(4)
    return np.asarray(1 - inks[cover.argmax(axis=0)] * strength[..., None])
