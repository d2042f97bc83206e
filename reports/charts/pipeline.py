"""Which chip works on which iteration, over the whole call."""

from itertools import accumulate, pairwise
from typing import NamedTuple

from ..palette import PHASES, ROLES
from ..stages import is_update, stage_count, stage_rows
from ..text import Data, counted

_COLOURS = {
    "stage": "#8fb4ea",
    "slowest stage": PHASES["compute"],
    "backward stage": "#ecaec6",
    "update": ROLES["update"],
    "link": PHASES["exchange"],
    "waiting for the host": PHASES["host"],
}
_GAP = 0.07  # of the width, for the iterations that are left out


class Box(NamedTuple):
    chip: int
    start: int  # as drawn, which after the gap is before its true cycle
    cycles: int
    kind: str
    stage: int
    iteration: int
    is_numbered: bool


class Pipeline:
    """The turns that the profile leaves out, from `cut` to `resumed`, shrink to a `gap`."""

    def __init__(self, data: Data) -> None:
        system, self.total = data["system"], max(1, data["cycles"]["total"])
        self.cut, self.resumed = _left_out(system["turns"], system["receipts"])
        skipped = self.resumed - self.cut
        self.gap = max(1, round(_GAP * (self.total - skipped))) if skipped > 0 else 0
        self.width = self.place(self.total)
        self.periods = _periods(data)
        self.boxes = sorted(box for box in self._boxes(data) if box.cycles > 0)
        kinds = {box.kind for box in self.boxes}
        self.colours = {kind: colour for kind, colour in _COLOURS.items() if kind in kinds}

    def place(self, cycle: int) -> int:
        return cycle if cycle <= self.cut else cycle - (self.resumed - self.cut) + self.gap

    def _boxes(self, data: Data) -> list[Box]:
        stages = stage_rows(data)

        def box(part: Data, kind: str, first: int, last: int, is_numbered: bool = False) -> Box:
            chip, start = stages[part["stage"]]["chip"], self.place(last) - (last - first)
            return Box(chip, start, last - first, kind, part["stage"], part["iteration"], is_numbered)

        boxes = [box(link, "link", link["start"], link["end"]) for link in data["system"]["receipts"]]
        for turn in data["system"]["turns"]:
            stage = stages[turn["stage"]]
            is_numbered = not is_update(stage) and "phase" not in stage
            boxes += [
                box(turn, "waiting for the host", turn["start"], turn["first_op"]),
                box(turn, _kind(stage), turn["first_op"], turn["last_op"], is_numbered),
                box(turn, "waiting for the host", turn["last_op"], turn["end"]),
            ]
        return boxes


def _kind(stage: Data) -> str:
    if is_update(stage):
        return "update"
    if stage["is_slowest"]:
        return "slowest stage"
    return "backward stage" if stage["note"] == "backward" else "stage"


def _left_out(turns: list[Data], links: list[Data]) -> tuple[int, int]:
    """From when to when the profile has no turns."""
    first_stage = sorted((turn for turn in turns if turn["stage"] == 0), key=lambda turn: turn["iteration"])
    for before, after in pairwise(first_stage):
        if after["iteration"] > before["iteration"] + 1:
            ends = (part["end"] for part in (*turns, *links) if part["start"] < after["start"])
            return max(ends, default=0), after["start"]
    return 0, 0


def _periods(data: Data) -> list[tuple[str, int, int]]:
    """The name, start and end of each part of the call."""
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
    return [(name, *span) for name, span in zip(names, pairwise(edges), strict=True)]
