"""Programs: the only thing that the machine runs.

A chip alternates between two kinds of step. In a compute step every tile works on its own memory.
In an exchange the tiles meet at a barrier, and then move bytes between their memories.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from .index_map import IndexMap
from .layout import Layout
from .numbers import DType, Ints, Shape, round_up
from .origin import Origins
from .target import Target
from .vertices import Vertex

Category: TypeAlias = Literal["weight", "state", "input", "activation", "temporary"]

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

    @property
    def piece_bytes(self) -> int:
        return self.chunk * self.itemsize

    @property
    def tile_bytes(self) -> int:
        return int(round_up(self.piece_bytes * self.slots, ALIGNMENT_BYTES))

    @property
    def is_resident(self) -> bool:
        """Whether it keeps its contents from one call to the next."""
        return self.category in ("weight", "state")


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
class Repeat:
    trips: int
    body: tuple[Step, ...]


Step: TypeAlias = Compute | Exchange | Repeat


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


@dataclass(frozen=True, eq=False)
class Op:
    """The steps that compute one operation of the model, and what reports say about it."""

    name: str
    kind: str
    origins: Origins
    steps: tuple[Step, ...]
    macs: int = 0
    plan: Mapping[str, Any] = field(default_factory=dict)
    members: tuple[Op, ...] = ()  # the parts of a group, each with its own share of the steps


@dataclass(frozen=True, eq=False)
class Program:
    """Each iteration of a call copies `inputs` to the tiles, runs `ops`, and copies `outputs` back."""

    target: Target
    weights: tuple[HostCopy, ...]  # copied when the program is loaded
    inputs: tuple[HostCopy, ...]
    ops: tuple[Op, ...]
    outputs: tuple[HostCopy, ...]
    addresses: Mapping[Buffer, Ints]  # for each of the buffer's tiles
    rounds_stochastically: bool = False  # to float16
    iterations: int = 1
    times_host_copies: bool = True  # False leaves them out, to benchmark the chip alone

    def address_by_tile(self, buffer: Buffer) -> Ints:
        """A buffer's address on every tile, or -1 where it has none."""
        addresses = np.full(self.target.tiles, -1, np.int64)
        addresses[buffer.tiles] = self.addresses[buffer]
        return addresses


def leaves(steps: Sequence[Step], trips: int = 1) -> Iterator[tuple[Compute | Exchange, int]]:
    """Each step that does work, once, with the trips of the loop that holds it."""
    for step in steps:
        if isinstance(step, Repeat):
            yield from leaves(step.body, step.trips)
        else:
            yield step, trips


def executions(steps: Sequence[Step], trip: int = 0) -> Iterator[tuple[Compute | Exchange, int]]:
    """Each step as often as it runs, with the current trip of the loop that holds it."""
    for step in steps:
        if isinstance(step, Repeat):
            for inner_trip in range(step.trips):
                yield from executions(step.body, inner_trip)
        else:
            yield step, trip


def buffers_of(step: Compute | Exchange) -> list[Buffer]:
    if isinstance(step, Compute):
        return [port.buffer for vertices in step.sets for port in vertices.ports]
    return [region.buffer for t in step.transfers for region in (t.source, t.destination)]
