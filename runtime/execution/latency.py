"""Performance counters as PopTorch has them, from the simulated times of a call."""

import statistics
from collections.abc import Sequence

from ...simulator.counting.system import CallTimes

_Counter = list[list[float]]  # seconds, as [tensor][step]


class Latencies:
    """The methods of an executor that tell the times of its last call."""

    def _last_times(self) -> CallTimes | None:
        raise NotImplementedError

    def getPerfCounters(self) -> dict[str, list[list[float]]]:
        """When each host copy was asked for and done, in simulated seconds from the last call's start."""
        times = self._last_times()
        return _counters(times.in_full, times.program.target.clock_mhz) if times else _counters(None, 1)

    def getHostIpuLatency(self) -> tuple[float, float, float]:
        return self._latency("input", "input_complete")

    def getComputeLatency(self) -> tuple[float, float, float]:
        return self._latency("input_complete", "output")

    def getIpuHostLatency(self) -> tuple[float, float, float]:
        return self._latency("output", "output_complete")

    def getLatency(self) -> tuple[float, float, float]:
        """The least, greatest and mean time from a micro-batch's inputs to its outputs."""
        return self._latency("input", "output_complete")

    def _latency(self, start: str, end: str) -> tuple[float, float, float]:
        if (times := self._last_times()) is None:
            return 0.0, 0.0, 0.0
        period = min((copy.period for copy in times.program.outputs), default=1)
        return _between(self.getPerfCounters(), start, end, times.program.replicas, period)


def _counters(times: CallTimes | None, clock_mhz: float) -> dict[str, _Counter]:
    found: dict[str, _Counter] = {}
    for name, logs in (("input", times.inputs if times else []), ("output", times.outputs if times else [])):
        found[name] = [[span.start / (clock_mhz * 1e6) for span in log] for log in logs] or [[]]
        found[f"{name}_complete"] = [[span.end / (clock_mhz * 1e6) for span in log] for log in logs] or [[]]
    return found


def _between(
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
