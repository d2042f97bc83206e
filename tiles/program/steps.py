"""The steps of a program, the buffers that they work on, and the ops that they make up.

A chip alternates between two kinds of step. In a compute step every tile works on its own memory.
In an exchange the tiles meet at a barrier, and then move bytes between their memories.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from ..numbers import DType, Ints, Shape, round_up
from ..origin import Origins
from ..topology import Among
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

    @cached_property
    def tile_index(self) -> Ints | slice:
        """Picks its tiles from an array. Most buffers have one range, which is far quicker to pick."""
        first, last = int(self.tiles[0]), int(self.tiles[-1])
        return slice(first, last + 1) if last - first + 1 == len(self.tiles) else self.tiles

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
    forced_plan: str = ""  # what the user asked for, if anything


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
