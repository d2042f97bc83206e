"""The ops of a profile, as flat lists to draw and to add up."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .text import Data

CHIP_PHASES = ("compute", "exchange", "sync")
STEP_PHASES = ("sync", "exchange", "compute", "host")  # in the order in which they pass
_SYSTEM_TASKS = {
    "link": "(links between chips)",
    "stash": "(the pipeline's stashes)",
    **dict.fromkeys(("io_input", "io_output", "prefetched"), "(copies from and to the I/O tiles)"),
}


@dataclass(frozen=True)
class Row:
    op: Data
    parent: int | None  # the row of the loop, branch or group that it is a member of
    depth: int


def rows(data: Data) -> list[Row]:
    """Every op in the order of the program, each followed by its members."""
    found: list[Row] = []

    def visit(ops: Sequence[Data], parent: int | None, depth: int) -> None:
        for op in ops:
            found.append(Row(op, parent, depth))
            visit(op.get("members", ()), len(found) - 1, depth + 1)

    visit(data["ops"], None, 0)
    return found


def is_multiconv_member(row: Row, found: list[Row]) -> bool:
    return row.parent is not None and found[row.parent].op["kind"] == "multiconv"


def role(op: Data) -> str:
    return str(op.get("role", "forward"))


def system_task(op: Data) -> str:
    """Such an op has the origins of what it carries, though no layer causes it. Empty for other ops."""
    if op["kind"] == "collective" and op["plan"].get("among") == "replicas":
        return "(collectives among replicas)"
    return _SYSTEM_TASKS.get(op["kind"], "")


def period(entry: Data) -> int:
    """An op or a stage runs once in so many iterations."""
    return int(entry.get("period", 1))


def runs_in_call(data: Data, op: Data) -> int:
    """On each of its chips."""
    return int(data["iterations"]) // period(op)


def mean_cycles(ops: Iterable[Data]) -> int:
    """What they add to an average iteration."""
    return sum(_whole_share(op).cycles for op in ops)


@dataclass(frozen=True)
class Share:
    """What one op adds to the chip's totals, in an average iteration."""

    op: Data
    phases: dict[str, int]
    macs: int
    exchange_bytes: int

    @property
    def cycles(self) -> int:
        return sum(self.phases.values())


def shares(data: Data, opens_groups: bool = True) -> list[Share]:
    """Counts each cycle once, for the innermost op that it can be laid to."""
    return list(_shares(data, data["ops"], opens_groups))


def _shares(data: Data, ops: Sequence[Data], opens_groups: bool) -> Iterator[Share]:
    for op in ops:
        whole = _whole_share(op)
        members = op.get("members", ()) if opens_groups or op["kind"] != "multiconv" else ()
        if op["kind"] == "branch":  # only its costlier side is timed
            members = [own for own in members if any(map(step_cycles, steps_of(data, own)))]
        parts = list(_shares(data, members, opens_groups))
        if parts and op["plan"].get("type") == "parallel":
            parts = _divided(whole, parts)
        rest = Share(
            op,
            {p: max(0, whole.phases[p] - sum(part.phases[p] for part in parts)) for p in CHIP_PHASES},
            max(0, whole.macs - sum(part.macs for part in parts)),
            max(0, whole.exchange_bytes - sum(part.exchange_bytes for part in parts)),
        )
        yield from parts
        if rest.cycles or not parts:
            yield rest


def _whole_share(op: Data) -> Share:
    def mean(count: int) -> int:
        return (count + period(op) // 2) // period(op)

    phases = {phase: mean(op["cycles_by_phase"][phase]) for phase in CHIP_PHASES}
    return Share(op, phases, mean(op["macs"]), mean(op["exchange_bytes"]))


def _divided(whole: Share, parts: list[Share]) -> list[Share]:
    """Members that run side by side divide the group's time by how long they hold how many tiles."""
    weights = [max(1, part.cycles * tile_count(part.op)) for part in parts]

    def portion(cycles: int, number: int) -> int:
        before, through = (cycles * sum(weights[:end]) // sum(weights) for end in (number, number + 1))
        return through - before

    return [
        replace(part, phases={phase: portion(cycles, number) for phase, cycles in whole.phases.items()})
        for number, part in enumerate(parts)
    ]


def repeats(parts: Iterable[Share]) -> list[tuple[str, list[Share]]]:
    """Gathers the same op of repeated blocks under a name like `layer.*.dense/matmul`. Costliest first."""
    alike = defaultdict(list)
    for part in parts:
        name = part.op["name"]
        # Without products, only equal cycles show that two ops do the same work.
        alike[re.sub(r"(?<![^.])\d+(?=[./])", "0", name), part.macs, 0 if part.macs else part.cycles].append(
            part
        )
    return sorted(
        ((_common_name([part.op["name"] for part in own]), own) for own in alike.values()),
        key=lambda entry: -sum(part.cycles for part in entry[1]),
    )


def _common_name(names: list[str]) -> str:
    pieces = zip(*(re.split(r"([./])", name) for name in names), strict=True)
    common = "".join(own[0] if len(set(own)) == 1 else "*" for own in pieces)
    return f"{common} ({len(names)} ops)" if len(names) > 1 else common


def tile_count(op: Data) -> int:
    return sum(last - first + 1 for first, last in op["tiles"])


def tile_ranges(op: Data) -> str:
    return " ".join(str(first) if first == last else f"{first}-{last}" for first, last in op["tiles"])


def source(op: Data) -> str:
    return str(op["origins"][0]["source"]) if op["origins"] else ""


def steps_of(data: Data, op: Data) -> list[Data]:
    first, last = op["steps"]
    return list(data["steps"][first - 1 : last]) if first else []


def step_cycles(step: Data) -> int:
    return sum(step[phase] for phase in STEP_PHASES)


def step_end(step: Data) -> int:
    return int(step["start"]) + step_cycles(step)


def row_by_step(data: Data) -> list[int | None]:
    """For each step, the row of the innermost op that has it alone. The two copies have none."""
    owners: list[int | None] = [None] * (len(data["steps"]) + 2)
    found = rows(data)
    for number, row in enumerate(found):
        first, last = row.op["steps"]
        if first and (row.parent is None or found[row.parent].op["plan"].get("type") != "parallel"):
            owners[first : last + 1] = [number] * (last + 1 - first)
    return owners


def step_name(data: Data, step: int) -> str:
    owner = row_by_step(data)[step]
    if owner is None:
        return "the copy of the outputs" if step else "the copy of the inputs"
    return str(rows(data)[owner].op["name"])


def plan_text(plan: Data) -> str:
    """The gist of a plan. Plans differ by kind, so this relies on no key."""
    parts = [str(plan[key]) for key in ("type", "kernel", "method", "dtype") if key in plan]
    if plan.get("partials", plan.get("dtype")) != plan.get("dtype"):
        parts.append(f"{plan['partials']} partials")
    if split := _split_text(plan.get("split", plan.get("stages"))):
        parts.append(f"split {split}")
    loop = plan.get("serial", plan)
    if isinstance(loop, dict) and loop.get("trips", 1) != 1:
        parts.append(f"{loop['trips']} trips" + (f" along {loop['axis']}" if loop.get("axis") else ""))
    if "among" in plan:
        parts.append(f"among {plan['among']}")
    if "fallback" in plan:
        parts.append(str(plan["fallback"]))
    return ", ".join(parts)


def _split_text(split: Any) -> str:
    if isinstance(split, dict):
        texts = {axis: _split_text(parts) for axis, parts in sorted(split.items())}
        return " x ".join(f"{axis} {text}" for axis, text in texts.items() if text)
    if isinstance(split, list):
        joint = " then " if any(isinstance(parts, list | dict) for parts in split) else "x"
        return joint.join(filter(None, map(_split_text, split)))
    return "" if split in (None, 1) else str(split)
