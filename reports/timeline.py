"""When each step and each host transfer of a call happens, and how busy the tiles are in it."""

from functools import cache, partial
from typing import Any

import numpy as np

from ..simulator.counting.trace import StepTrace, Trace
from ..tiles.numbers import ceil_div

_MOST_BANDS = 32


def tiles_per_band(tiles: int) -> int:
    return int(ceil_div(tiles, _MOST_BANDS))


def step_entries(trace: Trace) -> list[dict[str, Any]]:
    """Of the first iteration."""
    entries, start, bands = [], 0, cache(partial(_bands, tiles=trace.program.target.tiles))
    peaks = iter(trace.peaks.by_step.tolist())
    for number, op in enumerate(trace.program.ops):
        start = trace.times.first_starts.get(op, start)
        for step in trace.steps[op]:
            phases = {
                "sync": step.sync,
                "exchange": step.exchange,
                "compute": step.compute,
                "host": step.host,
            }
            entries.append(
                {"op": number, "start": start, **phases, "busy": [*bands(step)], "peak_bytes": next(peaks)}
            )
            start += sum(phases.values())
    return entries


def _bands(step: StepTrace, tiles: int) -> list[int]:
    starts = np.arange(0, tiles, tiles_per_band(tiles))
    if step.busy is None or not step.busy.any():
        return [0] * len(starts)
    means = np.add.reduceat(step.busy, starts) / np.diff(starts, append=tiles)
    return np.ceil(100 * means / step.busy.max()).astype(int).tolist()  # type: ignore[no-any-return]


def balance(steps: list[StepTrace]) -> float:
    """The average tile's share of the time that the busiest one works."""
    busy = [step.busy for step in steps if step.busy is not None]
    longest = sum(int(cycles.max()) for cycles in busy)
    return sum(float(cycles.mean()) for cycles in busy) / longest if longest else 0.0


def transfer_entries(trace: Trace) -> list[dict[str, Any]]:
    """The first copy of each input and output."""
    program, times = trace.program, trace.times
    return [
        {
            "name": copy.region.buffer.name if direction == "in" else f"output {copy.key}",
            "direction": direction,
            "bytes": copy.size_bytes,
            "start": spans[0].start,
            "end": spans[0].end,
        }
        for direction, copies, logs in (
            ("in", program.inputs, times.inputs),
            ("out", program.outputs, times.outputs),
        )
        for copy, spans in zip(copies, logs, strict=True)
    ]
