"""Times a call on a system of chips. Replicas that would do the same are simulated once."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import lcm

import simpy

from ...tiles.program.program import Program
from ...tiles.program.steps import HostCopy, Op
from .links import Barrier, Wires
from .replica import Cycles, OpTime, Replica, Span, Turn
from .steady_state import condensed


@dataclass(frozen=True)
class CallTimes:
    """The lists leave out the iterations of a steady state."""

    program: Program
    costs: Mapping[Op, OpTime]
    inputs: list[list[Span]]  # for each tensor, each copy from request to delivery; replicas take turns
    outputs: list[list[Span]]
    critical_path: Cycles
    chips: list[Cycles]  # copy after copy, without the time in which each waits for the others
    stages: list[Cycles]  # of the first replica, in the whole call, as are these:
    turns: list[Turn]
    link_spans: list[tuple[int, int, Span]]  # a stage, an iteration, and when its operands crossed
    first_starts: dict[Op, int]  # of the ops that need not follow the one before at once

    @property
    def total_cycles(self) -> int:
        return self.critical_path.total()

    @cached_property
    def in_full(self) -> CallTimes:
        """With every iteration."""
        return time_call(self.program, self.costs, in_full=True)


def time_call(program: Program, costs: Mapping[Op, OpTime], in_full: bool = False) -> CallTimes:
    """`costs` has what each op takes when nothing is in its way."""
    clock, numbers = simpy.Environment(), _representatives(program)
    host_links, walk = Wires(clock), range(program.iterations) if in_full else list(condensed(program))
    barriers: dict[Op, Barrier] = defaultdict(lambda: Barrier(clock, len(set(numbers))))
    simulated = {n: Replica(clock, program, costs, n, host_links, barriers) for n in sorted(set(numbers))}
    for replica in simulated.values():
        clock.process(replica.call(walk))
    clock.run()
    replicas = [simulated[number] for number in numbers]

    def logs(copies: Sequence[HostCopy]) -> list[list[Span]]:
        by_replica = ([replica.copied[copy] for replica in replicas] for copy in copies)
        return [[span for spans in zip(*own, strict=True) for span in spans] for own in by_replica]

    return CallTimes(
        program,
        costs,
        logs(program.inputs),
        logs(program.outputs),
        max((replica.path for replica in simulated.values()), key=Counter.total),
        [own for replica in replicas for own in replica.by_chip * program.shards],
        replicas[0].by_stage,
        replicas[0].turns,
        replicas[0].link_spans,
        replicas[0].first_starts,
    )


def _representatives(program: Program) -> list[int]:
    """For each replica. Only the links to the host set them apart, and those repeat, but for the last."""
    chips = program.chips * program.shards
    together = lcm(chips, program.target.chips_per_host_link) // chips
    complete = program.replicas - program.replicas % together
    return [number % together if number < complete else number for number in range(program.replicas)]
