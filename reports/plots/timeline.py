"""What the tiles do over time."""

from bisect import bisect_right
from itertools import groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from ..ops import STEP_PHASES, role, row_by_step, rows, step_end
from ..palette import INK, PHASES, ROLES, RULE
from ..stages import chip_count
from ..text import Data
from ..training import accumulation_span, cycles_by_role, without_accumulation
from .canvas import SMALL, Plot, blank, legend, nothing, panel, whole_numbers
from .lettering import lettering

_COLUMNS = 1344  # one for each pixel of the panel
_CLOSE_UP_STEPS = 16
_LETTERS_ACROSS = 125
_LATER = "#66707f"


def timeline_plot(data: Data) -> Plot:
    skipped, data = accumulation_span(data), without_accumulation(data)
    steps = data["steps"]
    start, end = (steps[0]["start"], max(map(step_end, steps))) if steps else (0, 0)
    if not start < end < 2**53:
        return nothing("Timeline", "No step takes any time on the chip.")
    is_crowded = len(steps) > 4 * _CLOSE_UP_STEPS
    plot = blank(7.6 if is_crowded else 5.5)
    _whole_call(panel(plot, "The whole call", 0.45, 0.32), data, start, end, skipped)
    part = (
        ", first micro-batch and update" if skipped else ", first iteration" if data["iterations"] > 1 else ""
    )
    title = "The time on the chip, across the tiles" + part
    axes = panel(plot, title, 1.55, 2.4 if is_crowded else 3.35, along="cycle")
    _tiles_over_time(axes, data, start, end, names_ops=not is_crowded)
    shown = {phase: colour for phase, colour in PHASES.items() if any(step[phase] for step in steps)}
    if "host" in shown and data.get("offchip", {}).get("bytes"):
        shown["host or off-chip"] = shown.pop("host")
    roles = {f"{name} (strip)": ROLES[name] for name in cycles_by_role(data)}
    legend(axes, {**shown, "waiting": "white", **roles})
    if is_crowded:
        longest = max(range(len(steps)), key=lambda n: step_end(steps[n]) - steps[n]["start"])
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
        axes = panel(plot, "Close-up of the framed part, around the longest step", 4.75, 2.25, along="cycle")
        _tiles_over_time(axes, data, first, max(first + 1, last), names_ops=True)
    axes.set_xlabel(
        "Cycles from the start of the call" + (", without the later micro-batches" if skipped else "")
    )
    return plot


def _tiles_over_time(axes: Axes, data: Data, start: int, end: int, names_ops: bool) -> None:
    tiles = data["target"]["tiles"]
    banded = float(len(data["steps"][0]["busy"]) * data["tiles_per_band"])
    picture, extent = (
        _picture(_one_at_a_time(data["steps"]), start, end),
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
        spans = [(step["start"], step_end(step) - step["start"]) for step in steps]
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


def _whole_call(axes: Axes, data: Data, start: int, end: int, skipped: tuple[int, int] | None) -> None:
    """`end` is without the `skipped` micro-batches."""
    pause, update = skipped or (end, end)
    end += update - pause
    total = max(data["cycles"]["total"], end)
    parts = [("inputs arrive", 0, start, PHASES["host"]), ("on the chip", start, pause, INK)]
    if skipped:
        parts += [("the step's other micro-batches", pause, update, _LATER), ("update", update, end, INK)]
    if data["iterations"] > (data["training"]["accumulation"] if data.get("training") else 1):
        parts.append(("transfers and later iterations", end, total, _LATER))
    else:
        parts.append(("outputs leave", end, total, PHASES["host"]))
    for label, first, last, colour in parts:
        axes.axvspan(float(first), float(last), color=colour, linewidth=0)
        if (last - first) / total > 0.009 * len(label):
            ink = INK if colour == PHASES["host"] else "white"
            axes.text((first + last) / 2, 0.47, label, ha="center", va="center", color=ink, fontsize=SMALL)
    axes.set(xlim=(0, float(total)), ylim=(0, 1), yticks=[])
    whole_numbers(axes.xaxis, "", most=7)
    legend(axes, {"host transfers": PHASES["host"], "on the chip": INK})


def _one_at_a_time(steps: list[Data]) -> list[Data]:
    """Where chips work at once, the longer step is drawn."""
    kept: list[Data] = []
    for step in sorted(steps, key=lambda step: step["start"] - step_end(step)):
        at = bisect_right(kept, step["start"], key=step_end)
        if at == len(kept) or step_end(step) <= kept[at]["start"]:
            kept.insert(at, step)
    return kept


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
