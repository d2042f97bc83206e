"""The wires of a system, as SimPy resources: from chip to chip, to off-chip memory, and to the host."""

from collections import defaultdict
from collections.abc import Generator, Hashable, Iterable
from contextlib import ExitStack
from typing import Any, TypeAlias

import simpy

Process: TypeAlias = Generator[simpy.Event, Any, None]


class Wires:
    """Transfers wait out their latency side by side, and then take turns on the wires."""

    def __init__(self, clock: simpy.Environment) -> None:
        self._clock = clock
        self._wires: dict[Hashable, simpy.Resource] = defaultdict(lambda: simpy.Resource(clock))

    def carry(self, wires: Iterable[Any], latency: int, streaming: int) -> Process:
        """A transfer holds every wire that it crosses."""
        yield self._clock.timeout(latency)
        with ExitStack() as held:
            # All take them in one order, so no two wait for each other.
            for wire in sorted(set(wires)):
                yield held.enter_context(self._wires[wire].request())
            yield self._clock.timeout(streaming)


class Barrier:
    def __init__(self, clock: simpy.Environment, members: int) -> None:
        self._clock, self._members = clock, members
        self._waiting, self._opening = 0, clock.event()

    def wait(self) -> simpy.Event:
        opening, self._waiting = self._opening, (self._waiting + 1) % self._members
        if not self._waiting:
            self._opening = self._clock.event()
            opening.succeed()
        return opening
