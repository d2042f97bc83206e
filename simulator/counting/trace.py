"""Counts the cycles and the code of a program, from the same steps that make its values."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress
from math import prod

import numpy as np

from ...tiles.costs.collective import adder, collective_cost
from ...tiles.costs.control import branch_test_cycles, control_code_bytes
from ...tiles.costs.energy import busy_joules, exchange_joules, link_joules, offchip_joules, vertex_joules
from ...tiles.costs.exchange import (
    Traffic,
    barrier_cycles,
    copy_state_bytes,
    exchange_code_bytes,
    exchange_cycles,
    local_copy_cycles,
    transfer_code_key,
)
from ...tiles.costs.links import (
    host_trip_cycles,
    link_latency_cycles,
    link_stream_cycles,
    offchip_latency_cycles,
    offchip_stream_cycles,
)
from ...tiles.costs.scratch import packing_bytes, vertex_scratch_bytes
from ...tiles.costs.vertex import kernel_code, vertex_cycles, vertex_state_bytes
from ...tiles.numbers import Ints
from ...tiles.program.program import Program
from ...tiles.program.steps import (
    Branch,
    Buffer,
    Collective,
    Compute,
    Exchange,
    HostCall,
    Link,
    Op,
    RemoteCopy,
    Repeat,
    Step,
    buffers_of,
    leaves,
    with_members,
)
from ...tiles.program.vertices import Vertex
from ...tiles.target import Target
from ...tiles.topology import Wire
from .memory import Peaks, find_peaks
from .replica import Cycles, OpTime
from .system import CallTimes, time_call
from .traffic import TrafficCounts

_ONE_MESSAGE = Traffic(received_messages=1)


@dataclass(frozen=True, eq=False)
class StepTrace:
    """One step, summed over the trips of its loop. Each phase lasts as long as its slowest tile."""

    compute: int = 0
    exchange: int = 0
    sync: int = 0
    exchanged_bytes: int = 0  # as received
    host: int = 0  # waiting for a call of the host or for off-chip memory, which is no part of `cycles`
    busy: Ints | None = None  # the cycles for which each tile computes, or sends or receives
    scratch: Ints | None = None  # the bytes that each tile needs meanwhile, besides buffers
    wires: tuple[Wire, ...] = ()  # if its exchange is between chips
    offchip: int = 0  # the cycles of a load or a store, whether the chip waits for that or not
    streaming: int = 0  # those in which it holds the wires or the memory
    outside_bytes: int = 0  # that pass through those
    compute_joules: float = 0  # beyond what an idle chip takes
    transfer_joules: float = 0  # of the exchange, the wires or the memory

    @property
    def cycles(self) -> int:
        return self.compute + self.exchange + self.sync

    def repeated(self, runs: int) -> "StepTrace":
        sums = {
            key: own for key, own in vars(self).items() if own is not None and key not in ("scratch", "wires")
        }
        return replace(self, **{key: runs * own for key, own in sums.items()})


@dataclass(frozen=True)
class Trace:
    program: Program
    steps: dict[Op, list[StepTrace]]  # of one iteration, with an entry for each of the op's leaves
    overhead_bytes: dict[str, Ints]  # what each tile holds besides buffers, by kind, chip after chip
    times: CallTimes
    peaks: Peaks

    def peak_bytes(self) -> Ints:
        return self.peaks.data_bytes + np.sum(list(self.overhead_bytes.values()), axis=0)  # type: ignore[no-any-return]

    def with_runs(self, runs: Mapping[str, int]) -> "Trace":
        """Of a call that uses each entry point so often. A step then stands for all of its runs."""
        program, repeated = self.program.with_runs(runs), cache(StepTrace.repeated)
        steps = {
            op: [repeated(own, stage.runs) for own in self.steps[op]]
            for stage in program.stages
            for op in with_members((*stage.links, *stage.ops))
        }
        costs = dict(_op_times({op: steps[op] for op in program.ops}))
        return replace(self, program=program, steps=steps, times=time_call(program, costs))


def trace(program: Program) -> Trace:
    counts = TrafficCounts(program.target)
    known: dict[object, StepTrace] = {}
    counters = [_Counter(program, counts, known) for _ in range(program.chips)]
    steps: dict[Op, list[StepTrace]] = {}
    for stage in program.stages:
        steps |= {link: [_link(program, counts, counters, link, stage.chip)] for link in stage.links}
        steps |= {op: counters[stage.chip].count(op.steps, 1) for op in stage.ops}
    costs = dict(_op_times(steps))
    by_chip = [counter.overhead_bytes() for counter in counters]
    overhead_bytes = {kind: np.concatenate([own[kind] for own in by_chip]) for kind in by_chip[0]}

    # The code is counted by now. Members are counted again, each as if the others were idle.
    def count_members(op: Op, runs: int) -> None:
        for member in op.members:
            steps[member] = counters[0].count(member.steps, runs * op.member_runs)
            count_members(member, runs * op.member_runs)

    for op in program.ops:
        count_members(op, 1)
    scratch = [
        (s.chip, own.scratch) for s in program.stages for op in (*s.links, *s.ops) for own in steps[op]
    ]
    peaks = find_peaks(program, scratch, np.sum(list(overhead_bytes.values()), axis=0))
    return Trace(program, steps, overhead_bytes, time_call(program, costs), peaks)


def _op_times(steps: Mapping[Op, list[StepTrace]]) -> Iterator[tuple[Op, OpTime]]:
    """No op has more than one step that reaches outside its chip."""
    loads: dict[Buffer, Op] = {}  # the overlapped ones, until their first reader
    for op, own in steps.items():
        cycles, time = Cycles(), OpTime()
        for (leaf, _), step in zip(leaves(op.steps), own, strict=True):
            cycles.update({"compute": step.compute, "sync": step.sync})
            cycles["link" if step.wires else "exchange"] += step.exchange
            cycles["offchip" if step.offchip else "host"] += step.offchip or step.host
            awaited = [loads.pop(buffer) for buffer in buffers_of(leaf) if buffer in loads] if loads else []
            time = replace(time, awaits=(*time.awaits, *awaited)) if awaited else time
            if step.streaming:
                joins = isinstance(leaf, Collective) and leaf.among == "replicas"
                time = replace(time, streaming=step.streaming, wires=step.wires, joins_replicas=joins)
            if isinstance(leaf, RemoteCopy):
                time = replace(time, is_load=leaf.is_load, overlaps=leaf.overlaps)
                loads |= {region.buffer: op for region in leaf.on_tiles if leaf.overlaps}
        yield op, replace(time, cycles=cycles)


def _link(
    program: Program, counts: TrafficCounts, counters: list["_Counter"], link: Link, receiver: int
) -> StepTrace:
    """On idle links."""
    target, traffic = program.target, [counts.between_chips(transfer) for transfer in link.transfers]
    chips = link.sender, receiver
    for chip, code in zip(chips, np.split(exchange_code_bytes(target, traffic), 2), strict=True):
        counters[chip].add_link(code)
    routes = program.topology.routes_between(*chips)
    streaming = link_stream_cycles(target, traffic, routes)
    cycles = link_latency_cycles(target, routes) + streaming
    received = np.sum([part.received_bytes for part in traffic], axis=0)[target.tiles :]
    size, wires = int(received.sum()), tuple(wire for route in routes for wire in route)
    step = StepTrace(0, cycles, barrier_cycles(target), size, busy=cycles * (received > 0))
    joules = link_joules(target, size, len(wires) / len(routes))
    return replace(step, wires=wires, streaming=streaming, outside_bytes=size, transfer_joules=joules)


def _duration(steps: list[StepTrace]) -> int:
    return sum(step.cycles + step.host for step in steps)


class _Counter:
    """For one chip."""

    def __init__(self, program: Program, counts: TrafficCounts, known: dict[object, StepTrace]) -> None:
        """`known` has the steps that any chip has counted, since layers repeat."""
        self._known = known
        self._target = target = program.target
        self._topology = program.topology
        self._times_host_copies = program.times_host_copies
        self._traffic = counts
        self._steps = 0
        self._coded: set[object] = set()
        self._vertex_state = np.zeros(target.tiles, np.int64)
        self._exchange_code = np.zeros(target.tiles, np.int64)
        self._kernels: dict[object, Ints] = defaultdict(lambda: np.zeros(target.tiles, np.int64))

    def count(self, steps: Sequence[Step], runs: int) -> list[StepTrace]:
        """Both sides of a branch take memory, and the costlier one takes the time."""
        traced = []
        for step in steps:
            self._steps += not isinstance(step, Repeat)
            match step:
                case Compute():
                    traced.append(self._compute(step, runs))
                case Exchange():
                    traced.append(self._exchange(step, runs))
                case Repeat():
                    traced += self.count(step.body, runs * len(step.trips_in(0)))
                case RemoteCopy():
                    traced.append(self._remote_copy(step))
                case Collective():
                    traced.append(self._collective(step))
                case Branch():
                    traced.append(StepTrace(compute=runs * branch_test_cycles(self._target)))
                    sides = self.count(step.then, runs), self.count(step.otherwise, runs)
                    costlier = max(sides, key=_duration)
                    traced += [
                        own if side is costlier else StepTrace(scratch=own.scratch)
                        for side in sides
                        for own in side
                    ]
                case HostCall():
                    sizes = ([copy.size_bytes for copy in copies] for copies in (step.sends, step.receives))
                    wait = sum(host_trip_cycles(self._target, one_way) for one_way in sizes)
                    traced.append(StepTrace(host=runs * wait * self._times_host_copies))
        return traced

    def add_link(self, code_bytes: Ints) -> None:
        self._steps += 1
        self._exchange_code += code_bytes

    def overhead_bytes(self) -> dict[str, Ints]:
        target = self._target
        return {
            "stack": np.full(target.tiles, target.stack_bytes),
            "code": sum(
                self._kernels.values(), np.full(target.tiles, control_code_bytes(target, self._steps))
            ),
            "exchange_code": self._exchange_code + target.host_exchange_code_bytes,
            "vertex_state": self._vertex_state.copy(),
        }

    def _is_new(self, code: object) -> bool:
        """Layers that repeat share their code, and differ only in the addresses that they give it."""
        is_new = code not in self._coded
        self._coded.add(code)
        return is_new

    def _compute(self, step: Compute, trips: int) -> StepTrace:
        target, sets = self._target, []
        for vertices in step.sets:
            count = np.bincount(vertices.layout.tiles.ravel(), minlength=target.tiles)
            sets.append((vertices.vertex, count))
            is_new = self._is_new((vertices.vertex, count.tobytes()))
            self._vertex_state += count * vertex_state_bytes(target, vertices.vertex, is_new)
            for kernel, size in kernel_code(target, vertices.vertex).items() if is_new else ():
                self._kernels[kernel][count > 0] = size
        key = tuple((own.vertex, own.layout.key) for own in step.sets), trips
        if (traced := self._known.get(key)) is None:
            traced = self._known[key] = _compute_trace(target, sets, trips)
        return traced

    def _remote_copy(self, step: RemoteCopy) -> StepTrace:
        target, held = self._target, np.zeros(self._target.tiles, np.int64)
        for region in step.on_tiles:
            held[region.buffer.tiles] += region.buffer.tile_bytes
            is_new = self._is_new((step.is_load, region.layout.key))
            self._exchange_code[region.buffer.tiles] += is_new * exchange_code_bytes(target, [_ONE_MESSAGE])
        size = sum(prod(t.destination.layout.shape) * t.destination.dtype.itemsize for t in step.transfers)
        streaming = offchip_stream_cycles(target, size, int(held.max()))
        cycles = offchip_latency_cycles(target) + streaming
        traced = StepTrace(host=cycles * (not step.overlaps), offchip=cycles, streaming=streaming)
        return replace(traced, outside_bytes=size, transfer_joules=offchip_joules(target, size))

    def _collective(self, step: Collective) -> StepTrace:
        """The hops are a loop, with one message each way for each direction."""
        target, whole = self._target, step.wholes[0]
        elements = step.elements_by_tile(target.tiles)
        totals, chip = elements.sum(axis=0), whole.buffer.chip
        cost = collective_cost(self._topology, step.among, chip, step.kind, step.method, whole.dtype, totals)
        self._vertex_state += (elements > 0).sum(axis=0) * target.vertex_pointer_bytes
        if cost.wires and self._is_new((step.kind, step.among, step.method, totals.tobytes())):
            self._exchange_code += (totals > 0) * exchange_code_bytes(target, [_ONE_MESSAGE] * 4)
        for kernel, size in kernel_code(target, adder(whole.dtype, 1)).items() if cost.landing else ():
            self._kernels[kernel][totals > 0] = size
        moving = cost.latency + cost.streaming
        traced = StepTrace(cost.compute, moving, cost.sync, cost.sent_bytes, busy=moving * (totals > 0))
        traced = replace(traced, wires=cost.wires, streaming=cost.streaming, outside_bytes=cost.sent_bytes)
        adding = busy_joules(target, cost.compute * int(np.count_nonzero(totals)))
        return replace(traced, compute_joules=adding, transfer_joules=cost.link_joules)

    def _exchange(self, step: Exchange, trips: int) -> StepTrace:
        """One piece of exchange code serves every trip of a loop, so each costs as the first does."""
        target, keys = self._target, tuple(map(transfer_code_key, step.transfers))
        traffic = [self._traffic.on_chip(transfer) for transfer in step.transfers]
        new = list(compress(traffic, map(self._is_new, keys)))
        self._vertex_state += copy_state_bytes(target, traffic, new)
        if (traced := self._known.get((keys, trips))) is None:
            traced = self._known[keys, trips] = _exchange_trace(target, traffic, trips)
        if traced.exchanged_bytes and new:
            self._exchange_code += exchange_code_bytes(target, new)
        return traced


def _compute_trace(target: Target, sets: list[tuple[Vertex, Ints]], trips: int) -> StepTrace:
    """Each vertex comes with how many of it each tile has."""
    busy, scratch, joules = np.zeros(target.tiles, np.int64), None, 0.0
    for vertex, count in sets:
        cycles = int(vertex_cycles(target, vertex))
        busy += count * cycles
        joules += trips * int(count.sum()) * vertex_joules(target, vertex, cycles)
        if size := vertex_scratch_bytes(target, vertex):
            scratch = np.maximum(0 if scratch is None else scratch, (count > 0) * size)
    return StepTrace(
        compute=trips * int(busy.max()), busy=trips * busy, scratch=scratch, compute_joules=joules
    )


def _exchange_trace(target: Target, traffic: list[Traffic], trips: int) -> StepTrace:
    received = sum(int(part.received_bytes.sum()) for part in traffic)
    if not received:
        copying = sum(part.copied_runs > 0 for part in traffic)
        busy = (local_copy_cycles(target, traffic) * (copying > 0)).astype(np.int64)
        joules = busy_joules(target, trips * int(busy.sum()))
        return StepTrace(compute=trips * int(busy.max()), busy=trips * busy, compute_joules=joules)
    cycles = exchange_cycles(target, traffic, received).astype(np.int64)
    busy = cycles * (cycles > target.exchange_latency_cycles)
    return StepTrace(
        0,
        trips * int(cycles.max()),
        trips * barrier_cycles(target),
        trips * received,
        busy=trips * busy,
        scratch=packing_bytes(target, traffic),
        transfer_joules=exchange_joules(target, trips * received),
    )
