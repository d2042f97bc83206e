"""Times a call on the system around the chip: the host, its link, and the chip as one process."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple, TypeAlias

import simpy

from ..tiles.costs.exchange import host_latency_cycles, host_stream_cycles
from ..tiles.program import Program
from ..tiles.target import Target

_Process: TypeAlias = Generator[simpy.Event, Any, None]


class Span(NamedTuple):
    """In cycles from the start of the call."""

    start: int
    end: int


@dataclass(frozen=True)
class CallTimes:
    """For each tensor, each of its copies, from the request to the delivery."""

    inputs: list[list[Span]]
    outputs: list[list[Span]]
    total_cycles: int


class _HostLink:
    """Streams wait out their latency side by side, and then take turns on the wire."""

    def __init__(self, clock: simpy.Environment, target: Target, is_timed: bool) -> None:
        self._clock, self._target, self._is_timed = clock, target, is_timed
        self._wire = simpy.Resource(clock)

    def carry(self, streams: Iterable[tuple[int, list[Span]]]) -> simpy.Event:
        """Copy so many bytes for each stream, and log when."""
        return self._clock.all_of([self._clock.process(self._stream(*stream)) for stream in streams])

    def _stream(self, size: int, log: list[Span]) -> _Process:
        start = int(self._clock.now)
        if self._is_timed:
            yield self._clock.timeout(host_latency_cycles(self._target))
            with self._wire.request() as turn:
                yield turn
                yield self._clock.timeout(host_stream_cycles(self._target, size))
        log.append(Span(start, int(self._clock.now)))


def time_call(program: Program, chip_cycles: int) -> CallTimes:
    """The chip takes `chip_cycles` for each iteration, and waits for the copies between them."""
    clock = simpy.Environment()
    link = _HostLink(clock, program.target, program.times_host_copies)
    inputs, outputs = (
        [(copy.size_bytes, list[Span]()) for copy in copies] for copies in (program.inputs, program.outputs)
    )

    def call() -> _Process:
        for iteration in range(1, program.iterations + 1):
            yield link.carry(inputs)
            yield clock.timeout(chip_cycles)
            yield link.carry(compress(outputs, (iteration % copy.period == 0 for copy in program.outputs)))

    clock.run(clock.process(call()))
    return CallTimes([log for _, log in inputs], [log for _, log in outputs], int(clock.now))
