"""Times one replica. Each stage and each copy is a SimPy process, with counted cycles."""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from typing import Any, NamedTuple, TypeAlias, cast

import simpy

from ...tiles.costs.links import host_latency_cycles, host_stream_cycles
from ...tiles.program.program import Program, ProgramStage
from ...tiles.program.schedule import PipelineStep, steps_from
from ...tiles.program.steps import HostCopy, Op
from ...tiles.topology import Wire
from .links import Barrier, Process, Wires
from .steady_state import Sample, Skip

# By phase. "link" is the exchange between chips, and "offchip" the part of "host" spent on that memory.
Cycles: TypeAlias = Counter[str]
_Activity: TypeAlias = Generator[simpy.Event, Any, Cycles]  # gives where all of its time went
_IN, _OUT = "in", "out"


class Span(NamedTuple):
    """In cycles from the start of the call."""

    start: int
    end: int


class Turn(NamedTuple):
    """One stage's work on one iteration. Before `first_op` and after `last_op` it waits for the host."""

    stage: int
    iteration: int
    start: int
    first_op: int
    last_op: int
    end: int


@dataclass(frozen=True)
class OpTime:
    """What an op takes, and what it may have to wait for."""

    cycles: Cycles = field(default_factory=Counter)
    streaming: int = 0  # those of them in which it holds some wires, or else the off-chip memory
    wires: tuple[Wire, ...] = ()
    is_load: bool = False
    joins_replicas: bool = False
    overlaps: bool = False  # it only starts its load, and takes the chip no time
    awaits: tuple[Op, ...] = ()  # overlapped loads


def _wait(*groups: Iterable[simpy.Process]) -> Process:
    for process in chain(*groups):
        if process.is_alive:
            yield process


class Replica:
    def __init__(
        self,
        clock: simpy.Environment,
        program: Program,
        costs: Mapping[Op, OpTime],
        number: int,
        host_links: Wires,
        barriers: Mapping[Op, Barrier],
    ) -> None:
        self._clock, self._program, self._costs, self._number = clock, program, costs, number
        self._host_links, self._barriers = host_links, barriers
        self._links, self._memories, self._runs = Wires(clock), Wires(clock), cache(self._runs_of)
        self._skipped = 0  # the cycles of the steady state, which the clock lacks
        self.copied: dict[HostCopy, list[Span]] = defaultdict(list)
        # The overlapped copies that are under way.
        self._arriving = {s: self._copy(s, s.inputs, _IN, overlaps=True) for s in program.stages}
        self._leaving: dict[ProgramStage, list[simpy.Process]] = {}
        self._loading: dict[Op, simpy.Process] = {}
        self.path = Cycles()
        self.by_chip = [Cycles() for _ in range(program.chips)]
        self.by_stage = [Cycles() for _ in program.stages]
        self.turns: list[Turn] = []
        self.link_spans: list[tuple[int, int, Span]] = []
        self.first_starts: dict[Op, int] = {}

    @property
    def _now(self) -> int:
        return int(self._clock.now) + self._skipped

    def call(self, walk: Iterable[int | Sample | Skip]) -> Process:
        totals, samples = [self.path, *self.by_chip, *self.by_stage], []
        for part in walk:
            if isinstance(part, Sample):
                samples.append([own.copy() for own in totals])
            elif isinstance(part, Skip):
                taken = [own - before for own, before in zip(totals, samples.pop(), strict=True)]
                for own, more in zip(totals, taken, strict=True):
                    own.update({phase: part.repeats * cycles for phase, cycles in more.items()})
                self._skipped += part.repeats * taken[0].total()
            else:
                for step in steps_from(self._program, part):
                    yield from self._step(step)
        start = self._now
        yield from _wait(*self._leaving.values())
        self.path["host"] += self._now - start

    def _step(self, step: PipelineStep) -> Process:
        """Each half lasts as long as its slowest chip, which is on the critical path."""
        by_chip = defaultdict(list)
        for stage, iteration in step:
            by_chip[stage.chip].append((stage, iteration))
        yield from self._together(
            [({s.chip, *(link.sender for link in s.links)}, self._receive(s, n)) for s, n in step if s.links]
        )
        yield from self._together([({chip}, self._work(own)) for chip, own in by_chip.items()])

    def _together(self, activities: Sequence[tuple[set[int], _Activity]]) -> Process:
        """Each comes with the chips that it keeps busy."""
        if len(activities) == 1:
            results = [(yield from activities[0][1])]
        else:
            running = [self._clock.process(activity) for _, activity in activities]
            yield from _wait(running)
            results = [cast(Cycles, activity.value) for activity in running]
        pairs = sorted(zip(results, activities, strict=True), key=lambda pair: pair[0].total())
        for chip, cycles in {chip: cycles for cycles, (chips, _) in pairs for chip in chips}.items():
            self.by_chip[chip].update(cycles)
        self.path.update(pairs[-1][0] if pairs else {})

    def _work(self, turns: Iterable[tuple[ProgramStage, int]]) -> _Activity:
        """The stages that share a chip, one after the other."""
        spent = Cycles()
        for stage, iteration in turns:
            start, cycles = self._now, Cycles()
            yield from _wait(self._copy(stage, stage.inputs, _IN, overlaps=False), self._arriving[stage])
            first_op = self._now
            yield from self._run(stage, "from_io_tiles", cycles)
            if stage.from_io_tiles and iteration + 1 < self._program.iterations:
                self._arriving[stage] = self._copy(stage, stage.inputs, _IN, overlaps=True)
            yield from self._run(stage, "work", cycles)
            due = stage.outputs_after(iteration)
            yield from _wait(self._leaving.get(stage, []))
            yield from self._run(stage, "to_io_tiles", cycles)
            if stage.to_io_tiles:
                self._leaving[stage] = self._copy(stage, due, _OUT, overlaps=True)
            last_op = self._now
            yield from _wait(self._copy(stage, due, _OUT, overlaps=False))
            self.turns.append(Turn(stage.number, iteration, start, first_op, last_op, self._now))
            cycles["host"] += self._now - start - cycles.total()
            self.by_stage[stage.number].update(cycles)
            spent.update(cycles)
        return spent

    def _runs_of(self, stage: ProgramStage, part: str) -> list[tuple[Op, OpTime]]:
        """Ops that need nothing outside their chip count as one with those before them."""
        runs: list[tuple[Op, OpTime]] = []
        for op in getattr(stage, part):
            own = self._costs[op]
            if runs and not (own.streaming or own.awaits or runs[-1][1].streaming):
                runs[-1][1].cycles.update(own.cycles)
            else:
                runs.append((op, own if own.streaming else OpTime(own.cycles.copy(), awaits=own.awaits)))
        return runs

    def _run(self, stage: ProgramStage, part: str, cycles: Cycles) -> Process:
        for op, time in self._runs(stage, part):
            if time.joins_replicas:
                yield self._barriers[op].wait()
            began = self._now
            yield from _wait(self._loading[load] for load in time.awaits)
            self.first_starts.setdefault(op, self._now)
            if time.overlaps:
                self._loading[op] = self._clock.process(self._off_chip(stage.chip, time))
                continue
            if time.wires:
                yield from self._links.carry(time.wires, time.cycles.total() - time.streaming, time.streaming)
            elif time.streaming:
                yield from self._off_chip(stage.chip, time)
            else:
                yield self._clock.timeout(time.cycles.total())
            cycles.update(time.cycles)
            cycles["link" if time.wires else "offchip"] += self._now - began - time.cycles.total()

    def _off_chip(self, chip: int, time: OpTime) -> Process:
        """Each chip has a memory of its own. Without one, it shares the link to the host."""
        latency = time.cycles.total() - time.streaming
        if self._program.target.offchip_bytes:
            yield from self._memories.carry([chip], latency, time.streaming)
        else:
            yield from self._over_host_links(chip, _IN if time.is_load else _OUT, latency, time.streaming)

    def _over_host_links(
        self, chip: int, direction: str, latency: int, streaming: int, shards: int = 0
    ) -> Process:
        """For each shard, or the first few."""
        topology = self._program.topology
        positions = (
            topology.position(chip, shard, self._number) for shard in range(shards or topology.shards)
        )
        users = Counter((topology.host_link(position), direction) for position in positions)
        return self._host_links.carry(users, latency, streaming * max(users.values()))

    def _copy(
        self, stage: ProgramStage, copies: Iterable[HostCopy], direction: str, overlaps: bool
    ) -> list[simpy.Process]:
        def stream(copy: HostCopy) -> Process:
            start, target = self._clock.now, self._program.target
            if self._program.times_host_copies:
                once = host_latency_cycles(target), host_stream_cycles(target, copy.size_bytes)
                times = stage.runs * once[0], stage.runs * once[1]
                yield from self._over_host_links(stage.chip, direction, *times, shards=direction == _OUT)
            self.copied[copy].append(Span(self._now - int(self._clock.now - start), self._now))

        return [self._clock.process(stream(copy)) for copy in copies if copy.overlaps == overlaps]

    def _receive(self, stage: ProgramStage, iteration: int) -> _Activity:
        start, sync = self._now, 0
        for op in stage.links:
            self.first_starts.setdefault(op, self._now)
            time = self._costs[op]
            yield from self._links.carry(time.wires, time.cycles.total() - time.streaming, time.streaming)
            sync += time.cycles["sync"]
        self.link_spans.append((stage.number, iteration, Span(start, self._now)))
        return Cycles(sync=sync, link=self._now - start - sync)
