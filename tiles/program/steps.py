"""Programs: the only thing that the machine runs.

A chip alternates between two kinds of step. In a compute step every tile works on its own memory.
In an exchange the tiles meet at a barrier, and then move bytes between their memories.
On several chips a program is a series of stages, each on one chip. Each chip numbers its tiles from 0.
Every replica, and every shard of a tensor-parallel group, runs the same program on chips of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from math import prod
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from ..numbers import DType, Ints, Shape, round_up
from ..origin import Origins
from ..target import Target
from ..topology import Among, Topology
from .index_map import IndexMap
from .layout import Layout
from .rings import CollectiveKind, RingMethod
from .vertices import Vertex

Category: TypeAlias = Literal[
    "weight", "state", "optimizer_state", "accumulator", "stash", "loaded", "input", "activation", "temporary"
]
_RESIDENT = get_args(Category)[:5]

ALIGNMENT_BYTES = 8


@dataclass(frozen=True, eq=False)
class Buffer:
    """The same amount of memory on each of some tiles: `slots` pieces of `chunk` elements."""

    name: str
    category: Category
    tiles: Ints  # ascending
    itemsize: int
    chunk: int
    slots: int
    origins: Origins
    chip: int = 0
    is_remote: bool = False  # in the chip's off-chip memory, as one dense piece for each slot

    @property
    def piece_bytes(self) -> int:
        return self.chunk * self.itemsize

    @cached_property
    def tile_bytes(self) -> int:
        return int(round_up(self.piece_bytes * self.slots, ALIGNMENT_BYTES))

    @property
    def is_resident(self) -> bool:
        """Whether it keeps its contents from one iteration to the next."""
        return self.category in _RESIDENT


@dataclass(frozen=True, eq=False)
class Region:
    """A buffer, read as a tensor."""

    buffer: Buffer
    layout: Layout
    dtype: DType


@dataclass(frozen=True, eq=False)
class Transfer:
    """Fills `destination` with the tensor `index` of `source`, which has a stored layout."""

    source: Region
    destination: Region
    index: IndexMap
    shift: Shape | None = None  # how far the destination's grid moves with each trip of the loop
    pads: bool = True  # zeroes the padding; of several transfers into one tensor, one does


@dataclass(frozen=True, eq=False)
class Port:
    """A vertex's operand. It is in the vertex's own slot, or further on with each trip of the loop."""

    buffer: Buffer
    slots_per_trip: int = 0


@dataclass(frozen=True, eq=False)
class VertexSet:
    """One vertex for each piece of `layout`, on the tile that holds the piece."""

    vertex: Vertex
    layout: Layout
    inputs: tuple[Port, ...]
    output: Port

    @property
    def ports(self) -> tuple[Port, ...]:
        return (*self.inputs, self.output)


@dataclass(frozen=True, eq=False)
class Compute:
    sets: tuple[VertexSet, ...]


@dataclass(frozen=True, eq=False)
class Exchange:
    transfers: tuple[Transfer, ...]


@dataclass(frozen=True, eq=False)
class RemoteCopy:
    """Loads from the off-chip memory, or stores there. Each trip of a loop takes the next slot of that."""

    transfers: tuple[Transfer, ...]
    overlaps: bool = False  # a load into the I/O tiles, for which only its reader waits

    @property
    def is_load(self) -> bool:
        return self.transfers[0].source.buffer.is_remote

    @property
    def on_tiles(self) -> list[Region]:
        return [transfer.destination if self.is_load else transfer.source for transfer in self.transfers]


@dataclass(frozen=True, eq=False)
class Collective:
    """The same chip of every replica, or of every shard, takes part. Each tile talks to its like.

    An all-reduce works in place. The other kinds have one whole, with a run of slots for each member's part.
    """

    kind: CollectiveKind
    among: Among
    method: RingMethod
    wholes: tuple[Region, ...]
    part: Region | None = None
    landing: Region | None = None  # where what arrives waits to be added

    @property
    def regions(self) -> list[Region]:
        return [*self.wholes, *filter(None, (self.part, self.landing))]

    def elements_by_tile(self, tiles: int) -> Ints:
        """As `[whole, tile]`."""
        elements = np.zeros((len(self.wholes), tiles), np.int64)
        for row, region in zip(elements, self.wholes, strict=True):
            row[region.buffer.tiles] = region.buffer.chunk * region.buffer.slots
        return elements


@dataclass(frozen=True, eq=False)
class Repeat:
    trips: int
    body: tuple[Step, ...]
    rotates: bool = False  # each iteration of the call makes just one of the trips, in turn

    def trips_in(self, iteration: int) -> range:
        return range(self.trips)[iteration % self.trips :][:1] if self.rotates else range(self.trips)


@dataclass(frozen=True, eq=False)
class Branch:
    """Every tile tests its own copy of one flag, so all of them go the same way."""

    flag: Region
    then: tuple[Step, ...]
    otherwise: tuple[Step, ...]


@dataclass(frozen=True)
class Sharding:
    """The members of a group take runs of `step` elements of a dense tensor in turn."""

    among: Among
    step: int
    whole: Shape


@dataclass(frozen=True, eq=False)
class HostCopy:
    """Links a dense host array of `shape` with a region.

    `index` is the receiving side as a map of the sending side.
    """

    key: int  # which of the call's inputs or outputs, or which of the weights
    shape: Shape
    region: Region
    index: IndexMap
    period: int = 1  # an output is copied after every so many iterations
    overlaps: bool = False  # its region is on the I/O tiles, so the other tiles need not wait for it
    shardings: tuple[Sharding, ...] = ()  # by which the host cuts a weight down to `shape`, in order

    @property
    def whole_shape(self) -> Shape:
        return self.shardings[0].whole if self.shardings else self.shape

    @property
    def size_bytes(self) -> int:
        return prod(self.shape) * self.region.dtype.itemsize


@dataclass(frozen=True, eq=False)
class HostCall:
    """The chip sends some tensors, and waits while the host runs one of the user's functions on them."""

    function: int
    sends: tuple[HostCopy, ...]
    receives: tuple[HostCopy, ...]


Leaf: TypeAlias = (
    Compute | Exchange | Branch | HostCall | RemoteCopy | Collective
)  # of a branch, just its test
Step: TypeAlias = Leaf | Repeat


@dataclass(frozen=True, eq=False)
class Op:
    """The steps that compute one operation of the model, and what reports say about it."""

    name: str
    kind: str  # a label for reports
    origins: Origins
    steps: tuple[Step, ...]
    macs: int = 0
    plan: Mapping[str, Any] = field(default_factory=dict)
    members: tuple[Op, ...] = ()  # the parts of a group, loop or branch, each with its own share of the steps
    member_runs: int = 1  # how often each of them runs when this does


@dataclass(frozen=True, eq=False)
class Link(Op):
    """Brings a stage some of what one other chip holds."""

    steps: tuple[Exchange]

    @property
    def transfers(self) -> tuple[Transfer, ...]:
        return self.steps[0].transfers

    @property
    def sender(self) -> int:
        return self.transfers[0].source.buffer.chip


@dataclass(frozen=True, eq=False)
class ProgramStage:
    """One chip's turn at an iteration. Its parts happen in the order of the fields."""

    number: int
    chip: int
    links: tuple[Link, ...] = ()
    inputs: tuple[HostCopy, ...] = ()
    from_io_tiles: tuple[Op, ...] = ()
    work: tuple[Op, ...] = ()
    to_io_tiles: tuple[Op, ...] = ()
    outputs: tuple[HostCopy, ...] = ()
    period: int = 1  # it works after every so many iterations, as an optimizer does that accumulates
    wave: int = 0  # from 1 for an optimizer's stages. Those of a wave work at once, after all before them

    @property
    def ops(self) -> tuple[Op, ...]:
        """Those that need no other chip."""
        return (*self.from_io_tiles, *self.work, *self.to_io_tiles)

    def works_in(self, iteration: int) -> bool:
        return (iteration + 1) % self.period == 0

    def may_join(self, earlier: ProgramStage) -> bool:
        """Whether they can work at once, on one iteration."""
        if (self.wave, self.period) != (earlier.wave, earlier.period) or self.chip == earlier.chip:
            return False
        if self.wave:
            return True
        sent = {transfer.source.buffer for link in self.links for transfer in link.transfers}
        steps = (step for op in (*earlier.links, *earlier.ops) for step, _ in leaves(op.steps))
        return sent.isdisjoint(chain((copy.region.buffer for copy in earlier.inputs), *map(_written, steps)))

    def outputs_after(self, iteration: int) -> list[HostCopy]:
        return [copy for copy in self.outputs if (iteration + 1) % copy.period == 0]


@dataclass(frozen=True, eq=False)
class Program:
    """Each iteration of a call goes through the stages in turn."""

    target: Target
    weights: tuple[HostCopy, ...]  # copied when the program is loaded
    stages: tuple[ProgramStage, ...]
    addresses: Mapping[Buffer, Ints]  # for each of the buffer's tiles
    rounds_stochastically: bool = False  # to float16
    iterations: int = 1
    times_host_copies: bool = True  # False leaves them out, to benchmark the chip alone
    is_pipelined: bool = False  # the stages work at once, each on another iteration
    replicas: int = 1  # copies of all the chips, which take the micro-batches in turn
    shards: int = 1  # copies within a replica, which each hold a part of every layer

    @cached_property
    def ops(self) -> tuple[Op, ...]:
        return tuple(op for stage in self.stages for op in (*stage.links, *stage.ops))

    @property
    def inputs(self) -> list[HostCopy]:
        return [copy for stage in self.stages for copy in stage.inputs]

    @property
    def outputs(self) -> list[HostCopy]:
        return sorted((copy for stage in self.stages for copy in stage.outputs), key=lambda copy: copy.key)

    @property
    def pipeline(self) -> list[ProgramStage]:
        """The stages that work at once, each on another iteration."""
        return [stage for stage in self.stages if self.is_pipelined and not stage.wave]

    @cached_property
    def stage_groups(self) -> list[list[ProgramStage]]:
        """The other stages, in turn. Those of a group have a chip each, and need nothing of each other."""
        groups: list[list[ProgramStage]] = []
        for stage in self.stages[len(self.pipeline) :]:
            if groups and all(stage.may_join(other) for other in groups[-1]):
                groups[-1].append(stage)
            else:
                groups.append([stage])
        return groups

    @property
    def pipeline_transfers(self) -> list[Transfer]:
        return [transfer for stage in self.pipeline for link in stage.links for transfer in link.transfers]

    @cached_property
    def remote_buffers(self) -> list[Buffer]:
        steps = (step for op in self.ops for step, _ in leaves(op.steps) if isinstance(step, RemoteCopy))
        used = (*(copy.region.buffer for copy in self.weights), *(b for s in steps for b in buffers_of(s)))
        return [buffer for buffer in dict.fromkeys(used) if buffer.is_remote]

    @cached_property
    def chips(self) -> int:
        """Of one shard of one replica."""
        return max(stage.chip for stage in self.stages) + 1

    @property
    def copies(self) -> int:
        """Of those chips: shard after shard, and then replica after replica."""
        return self.shards * self.replicas

    @property
    def topology(self) -> Topology:
        return Topology(self.target, self.chips, self.shards, self.replicas)

    @property
    def micro_batches(self) -> int:
        return self.iterations * self.replicas

    def buffers_by_chip(self, buffers: Iterable[Buffer]) -> list[list[Buffer]]:
        groups: list[list[Buffer]] = [[] for _ in range(self.chips)]
        for buffer in buffers:
            groups[buffer.chip].append(buffer)
        return groups

    def address_by_tile(self, buffer: Buffer) -> Ints:
        """A buffer's address on every tile of its chip, or -1 where it has none."""
        addresses = np.full(self.target.tiles, -1, np.int64)
        addresses[buffer.tiles] = self.addresses[buffer]
        return addresses


def with_members(ops: Sequence[Op]) -> Iterator[Op]:
    for op in ops:
        yield op
        yield from with_members(op.members)


def leaves(steps: Sequence[Step], trips: int = 1) -> Iterator[tuple[Leaf, int]]:
    """Each step that does work, once, with the trips of the innermost loop that holds it."""
    for step in steps:
        if isinstance(step, Repeat):
            yield from leaves(step.body, step.trips)
            continue
        yield step, trips
        if isinstance(step, Branch):
            yield from leaves((*step.then, *step.otherwise), trips)


def executions(
    steps: Sequence[Step], choose: Callable[[Branch], Sequence[Step]], iteration: int, trip: int = 0
) -> Iterator[tuple[Leaf, int]]:
    """Each step as often as it runs, with the current trip of the innermost loop that holds it."""
    for step in steps:
        if isinstance(step, Repeat):
            for inner_trip in step.trips_in(iteration):
                yield from executions(step.body, choose, iteration, inner_trip)
            continue
        yield step, trip
        if isinstance(step, Branch):
            yield from executions(choose(step), choose, iteration, trip)


def _written(step: Leaf) -> list[Buffer]:
    """At most."""
    match step:
        case Compute():
            return [vertices.output.buffer for vertices in step.sets]
        case Exchange() | RemoteCopy():
            return [transfer.destination.buffer for transfer in step.transfers]
    return buffers_of(step)


def buffers_of(step: Leaf) -> list[Buffer]:
    match step:
        case Compute():
            return [port.buffer for vertices in step.sets for port in vertices.ports]
        case Exchange() | RemoteCopy():
            return [region.buffer for t in step.transfers for region in (t.source, t.destination)]
        case Collective():
            return [region.buffer for region in step.regions]
        case Branch():
            return [step.flag.buffer]
        case HostCall():
            return [copy.region.buffer for copy in (*step.sends, *step.receives)]
