"""Performance counters as PopTorch has them, from the simulated times of a call."""

import statistics
from collections.abc import Sequence

from ...simulator.counting.system import CallTimes

_Counter = list[list[float]]  # seconds, as [tensor][step]


def counters(times: CallTimes | None, clock_mhz: float) -> dict[str, _Counter]:
    found: dict[str, _Counter] = {}
    for name, logs in (("input", times.inputs if times else []), ("output", times.outputs if times else [])):
        found[name] = [[span.start / (clock_mhz * 1e6) for span in log] for log in logs] or [[]]
        found[f"{name}_complete"] = [[span.end / (clock_mhz * 1e6) for span in log] for log in logs] or [[]]
    return found


def latency(
    found: dict[str, _Counter], start: str, end: str, replicas: int, period: int
) -> tuple[float, float, float]:
    """The least, greatest and mean time from one counter to another, over the steps that have both."""
    starts, ends = _steps(found[start], "complete" in start), _steps(found[end], True)
    # Where outputs are rarer than inputs, each belongs to the last input of its period.
    period = period if start.startswith("input") and end.startswith("output") else 1
    gaps = [
        stop - begin
        for own in range(replicas)
        for begin, stop in zip(starts[own::replicas][period - 1 :: period], ends[own::replicas], strict=False)
    ]
    return (min(gaps), max(gaps), statistics.fmean(gaps)) if gaps else (0.0, 0.0, 0.0)


def _steps(counter: _Counter, takes_last: bool) -> Sequence[float]:
    longest = max(map(len, counter))
    return [
        (max if takes_last else min)(step)
        for step in zip(*(log for log in counter if len(log) == longest), strict=True)
    ]
