"""The wires of a system, as SimPy resources: to the host, and from chip to chip."""

from collections import defaultdict
from collections.abc import Generator, Iterable
from contextlib import ExitStack
from typing import Any, NamedTuple, TypeAlias

import simpy

from ...tiles.costs.exchange import host_latency_cycles, host_stream_cycles
from ...tiles.target import Target
from ...tiles.topology import Topology, Wire

Process: TypeAlias = Generator[simpy.Event, Any, None]


class Span(NamedTuple):
    """In cycles from the start of the call."""

    start: int
    end: int


class HostLink:
    """One direction of it. Streams wait out their latency side by side, and then take turns on the wire."""

    def __init__(self, clock: simpy.Environment, target: Target, is_timed: bool) -> None:
        self._clock, self._target, self._is_timed = clock, target, is_timed
        self._wire = simpy.Resource(clock)

    def carry(self, streams: Iterable[tuple[int, list[Span]]]) -> list[simpy.Process]:
        """Start to copy so many bytes for each stream, and log when."""
        return [self._clock.process(self._stream(*stream)) for stream in streams]

    def _stream(self, size: int, log: list[Span]) -> Process:
        start = int(self._clock.now)
        if self._is_timed:
            yield self._clock.timeout(host_latency_cycles(self._target))
            with self._wire.request() as turn:
                yield turn
                yield self._clock.timeout(host_stream_cycles(self._target, size))
        log.append(Span(start, int(self._clock.now)))


class ChipLinks:
    """A transfer holds, in its direction, every link that it crosses."""

    def __init__(self, clock: simpy.Environment, topology: Topology) -> None:
        self._clock, self._topology = clock, topology
        self._wires: dict[Wire, simpy.Resource] = defaultdict(lambda: simpy.Resource(clock))

    def carry(self, sender: int, receiver: int, latency: int, streaming: int) -> Process:
        yield self._clock.timeout(latency)
        with ExitStack() as held:
            # All take them in one order, so no two wait for each other.
            for wire in sorted(self._topology.route(sender, receiver)):
                yield held.enter_context(self._wires[wire].request())
            yield self._clock.timeout(streaming)
