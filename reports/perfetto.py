"""trace.json: the first iteration, and the turns of the stages, as Chrome trace events for Perfetto."""

import json
from itertools import groupby

from .liveness import live_bytes
from .ops import STEP_PHASES, period, plan_text, role, rows, source, step_end, steps_of, tile_ranges
from .stages import is_system
from .text import Data
from .training import accumulation_span

_OP_FIGURES = ("kind", "cycles", "macs", "utilisation", "balance", "exchange_bytes", "temp_bytes")


class _Events:
    def __init__(self, target: Data) -> None:
        self._clock_mhz = target["clock_mhz"]
        self._tracks: dict[str, int] = {}
        self.entries: list[Data] = [
            {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": target["name"]}}
        ]

    def span(self, track: str, name: str, start: int, end: int, figures: Data) -> None:
        if track not in self._tracks:
            self._tracks[track] = number = len(self._tracks) + 1
            self.entries.append(
                {"ph": "M", "name": "thread_name", "pid": 1, "tid": number, "args": {"name": track}}
            )
        first, last = self._microseconds(start), self._microseconds(end)
        place = {"pid": 1, "tid": self._tracks[track], "ts": first, "dur": round(last - first, 3)}
        self.entries.append({"ph": "X", "name": name, **place, "args": figures})

    def counter(self, name: str, start: int, value: float) -> None:
        self.entries.append(
            {"ph": "C", "name": name, "pid": 1, "ts": self._microseconds(start), "args": {"value": value}}
        )

    def _microseconds(self, cycles: int) -> float:
        # Perfetto keeps whole nanoseconds, and drops spans that its own rounding makes overlap.
        return float(round(cycles / self._clock_mhz, 3))


def trace_json(data: Data) -> bytes:
    events = _Events(data["target"])
    _add_ops(events, data)
    _add_steps(events, data)
    if data.get("training"):
        _add_roles(events, data)
    for copy in data["host_transfers"]:
        track = f"Host {copy['direction']}: {copy['name']}"
        events.span(track, copy["name"], copy["start"], copy["end"], {"bytes": copy["bytes"]})
    _add_stages(events, data)
    # Perfetto shows a letter that is escaped as its escape.
    text = json.dumps({"displayTimeUnit": "ns", "traceEvents": events.entries}, ensure_ascii=False)
    return text.encode(errors="backslashreplace")


def _on_chip(op: Data) -> str:
    """Chips can work at once, so each has its own tracks."""
    return f" on chip {op['chip']}" if op.get("chip") else ""


def _add_roles(events: _Events, data: Data) -> None:
    def turn(step: Data) -> tuple[str, str, int]:
        op = data["ops"][step["op"]]
        return role(op), _on_chip(op), op.get("stage", period(op))

    for (name, chip, _), own in groupby(data["steps"], turn):
        steps = list(own)
        events.span("Roles" + chip, name, steps[0]["start"], step_end(steps[-1]), {})
    if span := accumulation_span(data):
        events.span("Roles", "the step's other micro-batches", *span, {})


def _add_stages(events: _Events, data: Data) -> None:
    system = data["system"]
    for key, name in (("turns", "stage"), ("receipts", "links to stage")) if is_system(data) else ():
        for part in system[key]:
            chip, figures = system["stages"][part["stage"]]["chip"], {"iteration": part["iteration"]}
            track = f"Chip {chip}" if key == "turns" else f"Links to stage {part['stage']}"
            events.span(track, f"{name} {part['stage']}", part["start"], part["end"], figures)


def _add_ops(events: _Events, data: Data) -> None:
    found = rows(data)
    for number, row in enumerate(found):
        op = row.op
        if not (steps := steps_of(data, op)):
            continue
        track, start, end = (
            (f"Members, level {row.depth}" if row.depth else "Ops") + _on_chip(op),
            op["start"],
            step_end(steps[-1]),
        )
        if row.parent is not None and found[row.parent].op["plan"].get("type") == "parallel":
            track, end = f"MultiConv member {number - row.parent}{_on_chip(op)}", start + op["cycles"]
        figures = {key: op[key] for key in _OP_FIGURES}
        figures |= {"tiles": tile_ranges(op), "plan": plan_text(op["plan"]), "source": source(op)}
        figures |= {f"offchip_{key}": own for key, own in op.get("offchip", {}).items()}
        figures |= {"role": role(op), "period": period(op)} if data.get("training") else {}
        events.span(track, op["name"], start, end, figures)


def _add_steps(events: _Events, data: Data) -> None:
    held = live_bytes(data, on_fullest_tile=True).values()
    for number, step in enumerate(data["steps"], 1):
        start = step["start"]
        events.counter("Bytes on the fullest tile", start, sum(float(sizes[number]) for sizes in held))
        events.counter("Busy tiles, %", start, round(sum(step["busy"]) / len(step["busy"]), 1))
        for phase in STEP_PHASES:
            if cycles := step[phase]:
                figures = {"op": data["ops"][step["op"]]["name"], "step": number, "cycles": cycles}
                events.span(
                    "Phases" + _on_chip(data["ops"][step["op"]]), phase, start, start + cycles, figures
                )
                start += cycles
