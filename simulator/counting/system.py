"""Times a call on a system of chips. Each stage and each copy is a SimPy process, with counted cycles."""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, TypeAlias, cast

import simpy

from ...tiles.costs.exchange import link_latency_cycles
from ...tiles.program.schedule import pipeline_steps
from ...tiles.program.steps import HostCopy, Op, Program, ProgramStage
from ...tiles.topology import Topology
from .links import ChipLinks, HostLink, Process, Span

PHASES = ("compute", "exchange", "sync", "host")
_IN, _OUT = "in", "out"

Cycles: TypeAlias = Counter[str]  # by phase
_Activity: TypeAlias = Generator[simpy.Event, Any, Cycles]  # gives where all of its time went


class Turn(NamedTuple):
    """One stage's work on one iteration. Before `first_op` and after `last_op` it waits for the host."""

    stage: int
    iteration: int
    start: int
    first_op: int
    last_op: int
    end: int


@dataclass(frozen=True)
class CallTimes:
    inputs: list[list[Span]]  # for each tensor, each copy from request to delivery; replicas take turns
    outputs: list[list[Span]]
    critical_path: Cycles
    chips: list[Cycles]  # replica after replica, without the time in which each waits for the others
    turns: list[Turn]  # of the first replica, as are these:
    link_spans: list[tuple[int, int, Span]]  # a stage, an iteration, and when its operands crossed
    first_starts: dict[Op, int]  # of the ops that need not follow the one before at once

    @property
    def total_cycles(self) -> int:
        return self.critical_path.total()


def time_call(program: Program, costs: Mapping[Op, Cycles]) -> CallTimes:
    """`costs` has what each op takes when nothing is in its way."""
    clock, target = simpy.Environment(), program.target
    host_links: dict[tuple[int, str], HostLink] = defaultdict(
        lambda: HostLink(clock, target, program.times_host_copies)
    )
    replicas = [_Replica(clock, program, costs, number, host_links) for number in range(program.replicas)]
    calls = [clock.process(replica.call()) for replica in replicas]
    clock.run()

    def logs(copies: Sequence[HostCopy]) -> list[list[Span]]:
        by_replica = ([replica.copied[copy] for replica in replicas] for copy in copies)
        return [[span for spans in zip(*own, strict=True) for span in spans] for own in by_replica]

    return CallTimes(
        logs(program.inputs),
        logs(program.outputs),
        max(_results(calls), key=Counter.total),
        [own for replica in replicas for own in replica.spent],
        replicas[0].turns,
        replicas[0].link_spans,
        replicas[0].first_starts,
    )


def _wait(*groups: Iterable[simpy.Process]) -> Process:
    for process in chain(*groups):
        if process.is_alive:
            yield process


def _results(activities: Iterable[simpy.Process]) -> list[Cycles]:
    return [cast(Cycles, activity.value) for activity in activities]


class _Replica:
    def __init__(
        self,
        clock: simpy.Environment,
        program: Program,
        costs: Mapping[Op, Cycles],
        number: int,
        host_links: Mapping[tuple[int, str], HostLink],
    ) -> None:
        self._clock, self._program, self._costs, self._host_links = clock, program, costs, host_links
        self._first_chip = number * program.chips
        self._topology = Topology(program.target)
        self._links = ChipLinks(clock, self._topology)
        self._sums: dict[Op, Cycles] = {}  # of a part of a stage, by its first op
        self.copied: dict[HostCopy, list[Span]] = defaultdict(list)
        # The overlapped copies that are under way.
        self._arriving = {
            stage: self._copy(stage, stage.inputs, _IN, overlaps=True) for stage in program.stages
        }
        self._leaving: dict[ProgramStage, list[simpy.Process]] = {}
        self.spent = [Cycles() for _ in range(program.chips)]
        self.turns: list[Turn] = []
        self.link_spans: list[tuple[int, int, Span]] = []
        self.first_starts: dict[Op, int] = {}

    @property
    def _now(self) -> int:
        return int(self._clock.now)

    def call(self) -> _Activity:
        """Each half of a pipeline step lasts as long as its slowest chip, which is on the critical path."""
        path = Cycles()
        for step in pipeline_steps(self._program):
            by_chip = defaultdict(list)
            for stage, iteration in step.working:
                by_chip[stage.chip].append((stage, iteration))
            path.update((yield from self._together([({n}, self._work(own)) for n, own in by_chip.items()])))
            receiving = [(self._ends(s), self._receive(s, n)) for s, n in step.receiving if s.links]
            path.update((yield from self._together(receiving)))
        start = self._now
        yield from _wait(*self._leaving.values())
        path["host"] += self._now - start
        return path

    def _together(self, activities: Sequence[tuple[set[int], _Activity]]) -> _Activity:
        """Each comes with the chips that it keeps busy. Gives the longest."""
        if len(activities) == 1:
            results = [(yield from activities[0][1])]
        else:
            running = [self._clock.process(activity) for _, activity in activities]
            yield from _wait(running)
            results = _results(running)
        pairs = sorted(zip(results, activities, strict=True), key=lambda pair: pair[0].total())
        for chip, cycles in {chip: cycles for cycles, (chips, _) in pairs for chip in chips}.items():
            self.spent[chip].update(cycles)
        return pairs[-1][0] if pairs else Cycles()

    def _work(self, turns: Iterable[tuple[ProgramStage, int]]) -> _Activity:
        """The stages that share a chip, one after the other."""
        cycles, began = Cycles(), self._now
        for stage, iteration in turns:
            start = self._now
            yield from _wait(self._copy(stage, stage.inputs, _IN, overlaps=False), self._arriving[stage])
            first_op = self._now
            yield from self._run(stage.from_io_tiles, cycles)
            if stage.from_io_tiles and iteration + 1 < self._program.iterations:
                self._arriving[stage] = self._copy(stage, stage.inputs, _IN, overlaps=True)
            yield from self._run(stage.work, cycles)
            due = stage.outputs_after(iteration)
            yield from _wait(self._leaving.get(stage, []))
            yield from self._run(stage.to_io_tiles, cycles)
            if stage.to_io_tiles:
                self._leaving[stage] = self._copy(stage, due, _OUT, overlaps=True)
            last_op = self._now
            yield from _wait(self._copy(stage, due, _OUT, overlaps=False))
            self.turns.append(Turn(stage.number, iteration, start, first_op, last_op, self._now))
        cycles["host"] += self._now - began - cycles.total()
        return cycles

    def _run(self, ops: Sequence[Op], cycles: Cycles) -> Process:
        if ops:
            if ops[0] not in self._sums:
                self._sums[ops[0]] = sum((self._costs[op] for op in ops), Cycles())
                self.first_starts[ops[0]] = self._now
            cycles.update(self._sums[ops[0]])
            yield self._clock.timeout(self._sums[ops[0]].total())

    def _copy(
        self, stage: ProgramStage, copies: Iterable[HostCopy], direction: str, overlaps: bool
    ) -> list[simpy.Process]:
        group = self._topology.host_link(self._first_chip + stage.chip)
        streams = ((copy.size_bytes, self.copied[copy]) for copy in copies if copy.overlaps == overlaps)
        return self._host_links[group, direction].carry(streams)

    def _ends(self, stage: ProgramStage) -> set[int]:
        return {stage.chip, *(link.sender for link in stage.links)}

    def _receive(self, stage: ProgramStage, iteration: int) -> _Activity:
        start, sync = self._now, 0
        for op in stage.links:
            self.first_starts.setdefault(op, self._now)
            sender, cost = op.sender, self._costs[op]
            latency = link_latency_cycles(self._program.target, sender, stage.chip)
            yield from self._links.carry(
                sender, stage.chip, cost["sync"] + latency, cost["exchange"] - latency
            )
            sync += cost["sync"]
        self.link_spans.append((stage.number, iteration, Span(start, self._now)))
        return Cycles(sync=sync, exchange=self._now - start - sync)
