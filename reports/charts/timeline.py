"""The steps that a timeline draws, and their place in the whole call."""

from bisect import bisect_right

from ..ops import CHIP_PHASES, step_cycles, step_end
from ..palette import PHASES, ROLES
from ..text import Data
from ..training import accumulation_span, cycles_by_role

CALL_COLOURS = {"host transfers": PHASES["host"], "shown below": "#14654e", "not shown": "#7fb9a5"}


def timeline_title(data: Data) -> str:
    part = ", first iteration" if data["iterations"] > 1 else ""
    part = ", first micro-batch and update" if accumulation_span(data) else part
    return "The time on the chip, across the tiles" + part


def timeline_axis(data: Data) -> str:
    skips = ", without the later micro-batches" if accumulation_span(data) else ""
    return "Cycles from the start of the call" + skips


def timeline_colours(data: Data) -> dict[str, str]:
    shown = {phase: colour for phase, colour in PHASES.items() if any(step[phase] for step in data["steps"])}
    if "host" in shown and data.get("offchip", {}).get("bytes"):
        shown["host or off-chip"] = shown.pop("host")
    roles = {f"{name} (strip)": ROLES[name] for name in cycles_by_role(data)}
    return {**shown, "waiting": "#ffffff00", **roles}


def call_parts(data: Data) -> list[tuple[str, int, int, str]]:
    """The name, start, end and colour of each."""
    host, shown, other = CALL_COLOURS.values()
    start = min((step["start"] for step in data["steps"]), default=0)
    end = max(map(step_end, data["steps"]), default=0)
    total, skipped = max(data["cycles"]["total"], end), accumulation_span(data)
    pause, update = skipped or (end, end)
    first = "first micro-batch" if data.get("training") else "first iteration"
    working = sum(step[phase] for step in data["steps"] for phase in CHIP_PHASES)
    only = "ops and their waiting" if working < end - start else "on the chip"
    parts = [
        ("inputs arrive", 0, start, host),
        (first if data["iterations"] > 1 else only, start, pause, shown),
    ]
    if skipped:
        parts += [("the step's other micro-batches", pause, update, other), ("update", update, end, shown)]
    if data["iterations"] > (data["training"]["accumulation"] if data.get("training") else 1):
        return [*parts, ("transfers and later iterations", end, total, other)]
    return [*parts, ("outputs leave", end, total, host)]


def one_at_a_time(steps: list[Data]) -> list[Data]:
    """Where chips work at once, the longer step is drawn."""
    kept: list[Data] = []
    for step in sorted(steps, key=lambda step: -step_cycles(step)):
        at = bisect_right(kept, step["start"], key=step_end)
        if at == len(kept) or step_end(step) <= kept[at]["start"]:
            kept.insert(at, step)
    return kept
