"""Times a call on the system around the chip: the host, its link, and the chip as one process."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import simpy

from ..tiles.costs.exchange import host_latency_cycles, host_stream_cycles
from ..tiles.target import Target

_Process: TypeAlias = Generator[simpy.Event, Any, None]


@dataclass(frozen=True)
class CallTimes:
    """In cycles from the start of the call."""

    inputs_delivered: int
    outputs_ready: int
    outputs_delivered: int

    @property
    def host_cycles(self) -> int:
        return self.outputs_delivered - (self.outputs_ready - self.inputs_delivered)


class _HostLink:
    """Streams wait out their latency side by side, and then take turns on the wire."""

    def __init__(self, clock: simpy.Environment, target: Target) -> None:
        self._clock, self._target = clock, target
        self._wire = simpy.Resource(clock)

    def carry(self, sizes: Sequence[int]) -> simpy.Event:
        return self._clock.all_of([self._clock.process(self._stream(size)) for size in sizes])

    def _stream(self, size: int) -> _Process:
        yield self._clock.timeout(host_latency_cycles(self._target))
        with self._wire.request() as turn:
            yield turn
            yield self._clock.timeout(host_stream_cycles(self._target, size))


def time_call(
    target: Target, input_bytes: Sequence[int], chip_cycles: int, output_bytes: Sequence[int]
) -> CallTimes:
    clock = simpy.Environment()
    link = _HostLink(clock, target)
    moments = []

    def call() -> _Process:
        yield link.carry(input_bytes)
        moments.append(int(clock.now))
        yield clock.timeout(chip_cycles)
        moments.append(int(clock.now))
        yield link.carry(output_bytes)
        moments.append(int(clock.now))

    clock.run(clock.process(call()))
    return CallTimes(*moments)
