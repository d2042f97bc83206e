"""Which chip works on which iteration, over the whole call."""

from collections.abc import Callable
from itertools import accumulate, pairwise

from matplotlib.axes import Axes

from ..palette import FAINT, INK, PHASES, ROLES, RULE
from ..stages import chip_count, is_update, manner, stage_count, stage_rows
from ..text import Data, counted
from .canvas import SMALL, Plot, blank, legend, nothing, panel

_COLOURS = {
    "stage": "#8fb4ea",
    "slowest stage": PHASES["compute"],
    "backward stage": "#ecaec6",
    "update": ROLES["update"],
    "link": PHASES["exchange"],
    "waiting for the host": PHASES["host"],
}
_GAP = 0.07  # of the width, for the iterations that are left out
_DIGITS_ACROSS = 95


def pipeline_plot(data: Data) -> Plot:
    system, chips, stages = data["system"], chip_count(data), stage_rows(data)
    turns, total = system["turns"], max(1, data["cycles"]["total"])
    if not turns:
        return nothing("Stages", "The profile has no times for them.")
    row = min(0.42, 6 / chips)
    plot = blank(row * chips + 1.45)
    title = manner(data) + (
        ", in the first replica" if system["replicas"] > 1 and stage_count(data) > 1 else ""
    )
    axes = panel(plot, title, 0.45, row * chips + 0.35)
    cut, resumed = _left_out(turns, system["receipts"])
    gap = _GAP * (total - (resumed - cut)) if resumed > cut else 0.0
    width = total - (resumed - cut) + gap

    def x(cycle: float) -> float:
        return cycle if cycle <= cut else cycle - (resumed - cut) + gap

    boxes: dict[tuple[int, str], list[tuple[float, float]]] = {}
    for turn in turns:
        stage = stages[turn["stage"]]
        kinds = ("waiting for the host", _kind(stage), "waiting for the host")
        edges = [turn[key] for key in ("start", "first_op", "last_op", "end")]
        for kind, (first, last) in zip(kinds, pairwise(edges), strict=True):
            boxes.setdefault((stage["chip"], kind), []).append((x(last) - (last - first), last - first))
        label, (first, last) = (
            str(turn["iteration"]) * (not is_update(stage) and "phase" not in stage),
            edges[1:3],
        )
        if _DIGITS_ACROSS * (last - first) / width > len(label) + 0.3 and row > 0.15:
            ink = "white" if stage["is_slowest"] else INK
            middle = x(last) - (last - first) / 2
            axes.text(middle, stage["chip"], label, ha="center", va="center", color=ink, fontsize=SMALL - 1)
    for link in system["receipts"]:
        length = link["end"] - link["start"]
        boxes.setdefault((stages[link["stage"]]["chip"], "link"), []).append(
            (x(link["end"]) - length, length)
        )
    for (chip, kind), own in boxes.items():
        edge = 0.4 if "stage" in kind else 0
        axes.broken_barh(own, (chip - 0.4, 0.8), facecolor=_COLOURS[kind], edgecolor="white", linewidth=edge)

    top = -0.5 - 0.35 / row
    axes.set(xlim=(0, width), ylim=(chips - 0.5, top), xlabel="Cycles from the start of the call")
    named = range(0, chips, 1 + chips // 33)
    axes.set_yticks(named, [f"chip {chip}" for chip in named])
    marks = _periods(axes, data, x, top)
    if gap:
        axes.text(cut + gap / 2, (chips - 1) / 2, "...", ha="center", va="center", color=FAINT, fontsize=14)
    _ticks(axes, [total, 0, *marks, *(total * n // 5 for n in range(1, 5) if not gap)], x, width)
    legend(axes, {kind: colour for kind, colour in _COLOURS.items() if _is_drawn(boxes, kind)})
    return plot


def _kind(stage: Data) -> str:
    if is_update(stage):
        return "update"
    if stage["is_slowest"]:
        return "slowest stage"
    return "backward stage" if stage["note"] == "backward" else "stage"


def _is_drawn(boxes: dict[tuple[int, str], list[tuple[float, float]]], kind: str) -> bool:
    return any(length for (_, own), spans in boxes.items() if own == kind for _, length in spans)


def _left_out(turns: list[Data], links: list[Data]) -> tuple[int, int]:
    """From when to when the profile has no turns."""
    first_stage = sorted((turn for turn in turns if turn["stage"] == 0), key=lambda turn: turn["iteration"])
    for before, after in pairwise(first_stage):
        if after["iteration"] > before["iteration"] + 1:
            ends = (part["end"] for part in (*turns, *links) if part["start"] < after["start"])
            return max(ends, default=0), after["start"]
    return 0, 0


def _periods(axes: Axes, data: Data, x: Callable[[float], float], top: float) -> list[int]:
    """Names them above the first chip, and gives the cycles between them."""
    system, total, last = data["system"], data["cycles"]["total"], stage_count(data) - 1
    starts = {(turn["stage"], turn["iteration"]): turn["start"] for turn in system["turns"]}
    edges, names = [0, total], [counted(data["iterations"], "iteration")]
    steps = data["training"]["steps"] if data.get("training") else 1
    if generation := data.get("generation"):
        seconds = [0, *accumulate(own["runs"] * own["seconds"] for own in generation["phases"])]
        edges = [round(total * own / (seconds[-1] or 1)) for own in seconds]
        names = [f"{own['name']}, {counted(own['runs'], 'run')} together" for own in generation["phases"]]
    elif steps > 1:
        names = [f"{counted(steps, 'step')} of {data['iterations'] // steps:,} micro-batches"]
    elif system["is_pipelined"]:
        full = starts.get((last, 0), 0)
        draining = starts.get((1, data["iterations"] - 1), total)
        edges = [0, full, max(full, draining), total]
        unit, ending = ("turn", "drain and update") if data.get("training") else ("step", "drain")
        names = ["fill", f"all stages busy for {counted(data['iterations'] - last, unit)}", ending]
    for name, (first, end) in zip(names, pairwise(edges), strict=True):
        axes.axvline(x(first), color=RULE if not first else FAINT, linewidth=0.8, linestyle=(0, (3, 2)))
        share = (x(end) - x(first)) / axes.get_xlim()[1]
        room = _DIGITS_ACROSS * 1.3 * share
        name = next((own for own in (name, "full" if "busy" in name else "") if len(own) < room), "")
        axes.text(
            (x(first) + x(end)) / 2,
            (top - 0.5) / 2,
            name,
            ha="center",
            va="center",
            color=INK,
            fontsize=SMALL,
        )
    return edges[1:-1]


def _ticks(axes: Axes, cycles: list[int], x: Callable[[float], float], width: float) -> None:
    """The first ones win where labels would touch."""
    shown: list[int] = []
    for cycle in cycles:
        shown += [cycle] if all(abs(x(cycle) - x(other)) > 0.11 * width for other in shown) else []
    axes.set_xticks([x(cycle) for cycle in shown], [f"{cycle:,}" for cycle in shown])
