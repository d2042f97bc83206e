"""How a call's time divides among chips and stages."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..simulator.counting.replica import Cycles
from ..simulator.counting.steady_state import STEADY_ITERATIONS
from ..simulator.counting.trace import Trace
from ..tiles.program.program import ProgramStage
from ..tiles.program.steps import Op


def cycles_section(trace: Trace) -> dict[str, Any]:
    def by_phase(cycles: Cycles) -> dict[str, int]:
        return {
            "total": cycles.total(),
            "compute": cycles["compute"],
            "exchange": cycles["exchange"] + cycles["link"],
            "sync": cycles["sync"],
            "host": cycles["host"] + cycles["offchip"],
        }

    times = trace.times
    chips = [{**by_phase(own), "idle": times.total_cycles - own.total()} for own in times.chips]
    return {**by_phase(times.critical_path), "chips": chips}


def system_section(trace: Trace, split: list[str]) -> dict[str, Any]:
    program, times = trace.program, trace.times
    # In pipeline steps, or else iterations. Those after the fill and before the drain look the same.
    lag = max(0, len(program.pipeline) - 1)
    steps, kept = program.iterations + lag, lag + STEADY_ITERATIONS

    def is_kept(stage: int, iteration: int) -> bool:
        return not kept <= iteration + min(lag, stage) < steps - kept

    def cycles(ops: Sequence[Op]) -> int:
        return sum(step.cycles + step.host for op in ops for step in trace.steps[op])

    def stage_entry(stage: ProgramStage) -> dict[str, Any]:
        runs, taken = program.iterations // stage.period * stage.runs, times.stages[stage.number]
        # A CPU function counts as the stage's own work, and waiting for busy links as its collectives'.
        calls = (
            sum(step.host for op in stage.ops for step in trace.steps[op] if not step.offchip) // stage.runs
        )
        waits = (taken["host"] + taken["offchip"]) // runs - calls
        return {
            "chip": stage.chip,
            "first_op": stage.work[0].name if stage.work else "",
            "cycles": taken.total() // runs - waits,
            "host_cycles": waits,
            "link_cycles": cycles(stage.links) // stage.runs,
            "link_bytes": sum(step.exchanged_bytes for op in stage.links for step in trace.steps[op])
            // stage.runs,
            **({"period": stage.period} if stage.period > 1 else {}),
            **({"phase": stage.entry_point} if stage.entry_point else {}),
            **({"is_update": True} if stage.wave else {}),
        }

    return {
        "replicas": program.replicas,
        "tensor_parallel": program.shards,
        "is_pipelined": program.is_pipelined,
        "split": split,
        "stages": list(map(stage_entry, program.stages)),
        "turns": [turn._asdict() for turn in times.turns if is_kept(turn.stage, turn.iteration)],
        "receipts": [
            {"stage": stage, "iteration": iteration, **span._asdict()}
            for stage, iteration, span in times.link_spans
            if is_kept(stage - (stage <= lag or not lag), iteration)
        ],
    }


def outside_section(trace: Trace) -> dict[str, Any]:
    """What passes the links and the off-chip memory in a call, for one shard of one replica."""
    program, path = trace.program, trace.times.critical_path
    found = {kind: {"cycles": path[kind], "bytes": 0, "use": 0.0} for kind in ("link", "offchip")}
    busy: dict[str, Counter[object]] = {kind: Counter() for kind in found}
    for stage in program.stages:
        runs = program.iterations // stage.period
        for step in (step for op in (*stage.links, *stage.ops) for step in trace.steps[op] if step.streaming):
            kind = "link" if step.wires else "offchip"
            found[kind]["bytes"] += runs * step.outside_bytes
            busy[kind].update(dict.fromkeys(step.wires or [stage.chip], runs * step.streaming))
    for kind, own in busy.items():
        found[kind]["use"] = min(1.0, max(own.values(), default=0) / max(1, path.total()))
    held = program.buffers_by_chip(program.remote_buffers)
    memory = {
        "held_bytes": max(sum(buffer.tile_bytes for buffer in own) for own in held),
        "capacity_bytes": program.target.offchip_bytes,
    }
    on_chip = path["compute"] + path["exchange"] + path["sync"]
    shares = {"chip": on_chip, "links": path["link"], "offchip": path["offchip"], "host": path["host"]}
    return {
        "links": found["link"],
        "offchip": found["offchip"] | memory,
        "bound": max(shares, key=shares.__getitem__),
    }
