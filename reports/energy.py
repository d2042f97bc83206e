"""The energy of a call and of its ops, and the words for it."""

from collections import defaultdict
from collections.abc import Sequence

from ..simulator.counting.trace import StepTrace, Trace
from ..tiles.costs.energy import idle_joules
from ..tiles.target import Target
from .accuracy import percent
from .ops import runs_in_call
from .text import Data, energy, group_size, rate

PARTS = {
    "idle": "idle",
    "arithmetic": "arithmetic",
    "exchange": "exchange",
    "links": "links",
    "offchip": "off-chip memory",
}
ASSUMED = (
    "Published figures back the idle power and the matrix unit. The energy of other work, and that of "
    "every byte moved, is assumed."
)


def joules_by_part(target: Target, steps: Sequence[StepTrace]) -> dict[str, float]:
    """On one chip, while it runs these steps."""
    parts = dict.fromkeys(PARTS, 0.0)
    parts["idle"] = idle_joules(target, sum(step.cycles + step.host for step in steps))
    for step in steps:
        parts["arithmetic"] += step.compute_joules
        parts["links" if step.wires else "offchip" if step.offchip else "exchange"] += step.transfer_joules
    return parts


def energy_section(data: Data, trace: Trace) -> Data:
    """Every chip draws its idle power for the whole call, also while it waits."""
    program = trace.program
    parts: dict[str, float] = {
        part: program.copies * sum(op["joules_by_part"][part] * runs_in_call(data, op) for op in data["ops"])
        for part in PARTS
    }
    parts["idle"] = program.copies * program.chips * idle_joules(program.target, data["cycles"]["total"])
    joules = sum(parts.values())
    return {
        "joules": joules,
        "joules_per_sample": joules / data["samples"],
        "watts": joules / data["seconds"] if data["seconds"] else 0.0,
        "joules_by_part": parts,
    }


def energy_by_kind(data: Data) -> list[tuple[str, float]]:
    """In a call, on all chips, and without the idle power. The most comes first."""
    copies, kinds = data["system"]["replicas"] * group_size(data), defaultdict[str, float](float)
    for op in data["ops"]:
        active = sum(joules for part, joules in op.get("joules_by_part", {}).items() if part != "idle")
        kinds[op["kind"]] += copies * active * runs_in_call(data, op)
    return sorted(((kind, joules) for kind, joules in kinds.items() if joules), key=lambda item: -item[1])


def energy_text(data: Data) -> str:
    """Empty for a profile from before this was recorded."""
    if not (own := data.get("energy")):
        return ""
    parts = ", ".join(
        f"{PARTS.get(part, part)} {percent(joules / (own['joules'] or joules))}"
        for part, joules in own["joules_by_part"].items()
        if joules
    )
    each = f"{energy(own['joules_per_sample'])} per {'sequence' if data.get('generation') else 'sample'}"
    return f"{energy(own['joules'])} per call, {each}, {rate(own['watts'])} W ({parts or 'none'}). {ASSUMED}"
