"""How a call's time divides among chips and stages."""

from collections.abc import Sequence
from typing import Any

from ..simulator.counting.system import PHASES, Cycles
from ..simulator.counting.trace import Trace
from ..tiles.program.steps import Op

_STEADY_STEPS = 4  # kept after the fill and before the drain; those between look the same


def cycles_section(trace: Trace) -> dict[str, Any]:
    def by_phase(cycles: Cycles) -> dict[str, int]:
        return {"total": cycles.total(), **{phase: cycles[phase] for phase in PHASES}}

    times = trace.times
    chips = [{**by_phase(own), "idle": times.total_cycles - own.total()} for own in times.chips]
    return {**by_phase(times.critical_path), "chips": chips}


def system_section(trace: Trace, split: list[str]) -> dict[str, Any]:
    program, times, stages = trace.program, trace.times, trace.program.stages
    # Pipeline steps, or else iterations.
    lag = int(program.is_pipelined)
    steps, kept = program.iterations + lag * (len(stages) - 1), lag * (len(stages) - 1) + _STEADY_STEPS

    def is_kept(stage: int, iteration: int) -> bool:
        return not kept <= iteration + lag * stage < steps - kept

    def cycles(ops: Sequence[Op]) -> int:
        return sum(step.cycles + step.host for op in ops for step in trace.steps[op])

    taken = [0] * len(stages)
    for turn in times.turns:
        taken[turn.stage] += turn.end - turn.start
    return {
        "replicas": program.replicas,
        "is_pipelined": program.is_pipelined,
        "split": split,
        "stages": [
            {
                "chip": stage.chip,
                "first_op": stage.work[0].name if stage.work else "",
                "cycles": cycles(stage.ops),
                "host_cycles": taken[stage.number] * stage.period // program.iterations - cycles(stage.ops),
                "link_cycles": cycles(stage.links),
                "link_bytes": sum(step.exchanged_bytes for op in stage.links for step in trace.steps[op]),
                **({"period": stage.period} if stage.period > 1 else {}),
            }
            for stage in stages
        ],
        "turns": [turn._asdict() for turn in times.turns if is_kept(turn.stage, turn.iteration)],
        "receipts": [
            {"stage": stage, "iteration": iteration, **span._asdict()}
            for stage, iteration, span in times.link_spans
            if is_kept(stage - 1, iteration)
        ],
    }
