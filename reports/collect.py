"""Gathers a trace's figures into the plain data of a profile. `docs/figures.md` defines each."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np

from ..simulator.counting.trace import StepTrace, Trace
from ..tiles.costs.contraction import peak_macs_per_cycle
from ..tiles.origin import role_of
from ..tiles.program.program import ProgramStage
from ..tiles.program.steps import Collective, Compute, Exchange, Leaf, Op, RemoteCopy, VertexSet, leaves
from ..tiles.program.vertices import Contract
from ..tiles.target import Target
from .accuracy import accuracy_section, is_close, unvalidated_notes
from .energy import energy_section, joules_by_part
from .generation import generation_section
from .memory import memory_section, origin_entries, temp_bytes, tile_range_entries
from .profile import SCHEMA, Adviser, Profile, Remedies
from .system import cycles_section, outside_section, system_section
from .target import target_section
from .timeline import balance, step_entries, tiles_per_band, transfer_entries
from .training import training_section

_PHASES = ("compute", "exchange", "sync")


def collect(
    trace: Trace,
    *,
    model: dict[str, Any],
    samples: int,
    notes: Sequence[str],
    ignored_options: Sequence[str],
    split: Sequence[str],
    adviser: Adviser | None,
    remedies: Remedies | None,
    training: dict[str, Any] | None,
    generation: dict[str, Any] | None,
) -> Profile:
    program, target = trace.program, trace.program.target
    spans, schedule = trace.peaks.spans, step_entries(trace)

    def entry(op: Op, stage: ProgramStage, timeline: dict[int, Leaf], runs: int = 1) -> dict[str, Any]:
        # The members of a group have steps of their own, which run at the group's moments.
        steps = {step for step, _ in leaves(op.steps)}
        timeline = {moment: step for moment, step in timeline.items() if step in steps} or timeline
        own = _op_entry(
            target, op, runs * stage.runs, trace.steps[op], temp_bytes(op, timeline, spans, target)
        )
        chip = stage.chip
        own["chip"], own["tiles"] = chip, [[chip * target.tiles + n for n in pair] for pair in own["tiles"]]
        own["stage"], own["period"] = stage.number, stage.period
        own["steps"] = [min(timeline, default=0), max(timeline, default=0)]
        own["start"] = schedule[min(timeline) - 1]["start"] if timeline else 0
        members = [entry(member, stage, timeline, runs * op.member_runs) for member in op.members]
        return {**own, "members": members} if members else own

    moments = count(1)
    ops = [
        entry(op, stage, {next(moments): step for step, _ in leaves(op.steps)})
        for stage in program.stages
        for op in (*stage.links, *stage.ops)
    ]
    cycles = cycles_section(trace)
    seconds = cycles["total"] / (target.clock_mhz * 1e6)
    memory = memory_section(trace, spans, training is not None)
    data: dict[str, Any] = {
        "schema": SCHEMA,
        "model": model,
        "target": target_section(target),
        "fits": max(memory["peak_by_tile"]) <= target.tile_bytes,
        "close_to_limit": is_close(max(memory["peak_by_tile"]), target.tile_bytes),
        "cycles": cycles,
        "seconds": seconds,
        "iterations": program.iterations,
        "samples": samples,
        "samples_per_second": samples / seconds if seconds else 0.0,
        "system": system_section(trace, list(split)),
        **outside_section(trace),
        "memory": memory,
        "ops": ops,
        "steps": schedule,
        "tiles_per_band": tiles_per_band(target.tiles),
        "host_transfers": transfer_entries(trace),
        "advice": None,
        "remedies": [],
        "notes": list(notes),
        "ignored_options": list(ignored_options),
    }
    data["energy"] = energy_section(data, trace)
    if training:
        data["training"] = training_section(data, training)
    if generation:
        data["generation"] = generation_section(trace, generation)
    data["notes"] += unvalidated_notes(data)
    data["accuracy"] = accuracy_section(data)
    if remedies and not data["fits"]:
        data["remedies"] = remedies(data)
    return Profile(data, adviser)


def _op_entry(target: Target, op: Op, runs: int, steps: list[StepTrace], temporary: int) -> dict[str, Any]:
    cycles = sum(step.cycles for step in steps)
    sets = [vertices for step, _ in leaves(op.steps) if isinstance(step, Compute) for vertices in step.sets]
    contractions = [vertices.vertex for vertices in sets if isinstance(vertices.vertex, Contract)]
    peak = target.tiles * max(
        (peak_macs_per_cycle(target, v.dtype, v.partials) for v in contractions), default=0.0
    )
    joules = joules_by_part(target, steps)
    return {
        "name": op.name,
        "kind": op.kind,
        "role": role_of(op.origins),
        "module": op.origins[0].module if op.origins else "",
        "origins": origin_entries(op.origins),
        "cycles": cycles,
        "cycles_by_phase": {phase: sum(getattr(step, phase) for step in steps) for phase in _PHASES},
        "joules": sum(joules.values()),
        "joules_by_part": joules,
        "macs": op.macs * runs,
        "peak_macs_per_cycle": peak,
        "utilisation": op.macs * runs / (cycles * peak) if cycles * peak else 0.0,
        "balance": balance(steps),
        **(
            {
                "offchip": {
                    "cycles": sum(step.offchip for step in steps),
                    "bytes": sum(step.outside_bytes for step in steps),
                }
            }
            if any(step.offchip for step in steps)
            else {}
        ),
        "exchange_bytes": sum(step.exchanged_bytes for step in steps),
        "tiles": _tile_ranges(target, op, sets),
        "temp_bytes": temporary,
        "plan": dict(op.plan),
        **({"is_forced": True} if op.forced_plan else {}),
    }


def _tile_ranges(target: Target, op: Op, sets: list[VertexSet]) -> list[list[int]]:
    """The tiles that compute. For an op that only moves data, those that receive it."""
    exchanges = [step for step, _ in leaves(op.steps) if isinstance(step, Exchange)]
    layouts = [vertices.layout for vertices in sets]
    for step in (step for step, _ in leaves(op.steps) if isinstance(step, Collective | RemoteCopy)):
        layouts += [
            region.layout for region in (step.on_tiles if isinstance(step, RemoteCopy) else step.wholes)
        ]
    used = np.zeros(target.tiles, bool)
    for layout in layouts or [t.destination.layout for step in exchanges for t in step.transfers]:
        used[layout.tiles] = True
    return tile_range_entries(np.flatnonzero(used))
