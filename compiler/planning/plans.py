"""What planning decides, as plain data. It is all that lowering knows of planning."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any

from ...tiles.numbers import DType, Shape
from ...tiles.origin import Origins
from ...tiles.program.index_map import IndexMap
from ...tiles.program.layout import Layout
from ...tiles.program.rings import CollectiveKind, RingMethod
from ...tiles.program.steps import Category, Sharding
from ...tiles.program.vector_program import VectorProgram
from ...tiles.program.vertices import Custom, Gather, Map, Reduce, Scatter, Vertex
from ...tiles.topology import Among
from ..forced import ForcedPlan
from ..ir.graph import Node, Place
from ..ir.hints import Group
from .grids import GridSearch
from .problem import Candidate


@dataclass(frozen=True)
class Site:
    """An op, as reports name it."""

    name: str
    kind: str
    origins: Origins
    forced: ForcedPlan | None = None


@dataclass(frozen=True, eq=False)
class Tensor:
    """Elements in a layout. Lowering gives them a buffer."""

    name: str
    origins: Origins
    category: Category
    layout: Layout
    dtype: DType
    chip: int
    trips: int = 1  # of the loop that writes it, each into a slot of its own
    alias_of: Tensor | None = None  # whose buffer it takes
    is_remote: bool = False

    @property
    def owner(self) -> Tensor:
        return self.alias_of or self


@dataclass(frozen=True)
class Placement:
    """Where a value's elements are stored, and the value as a map of that tensor."""

    tensor: Tensor
    index: IndexMap

    def viewed(self, index: IndexMap) -> Placement:
        return Placement(self.tensor, index.then(self.index))


@dataclass(frozen=True)
class Move:
    """Fills `destination` with a value, unless it is there already."""

    source: Placement
    destination: Tensor
    serial_axis: int | None = None  # along which the destination's grid advances with each trip of a loop
    pads: bool = True

    @property
    def is_needed(self) -> bool:
        return self.source.tensor.owner is not self.destination.owner


@dataclass(frozen=True)
class HostMove:
    """A `HostCopy` that has no buffer yet."""

    key: int
    shape: Shape
    tensor: Tensor
    index: IndexMap
    stage: int = 0
    overlaps: bool = False
    shardings: tuple[Sharding, ...] = ()


@dataclass(frozen=True, eq=False)
class Kernel:
    """A vertex for each piece of `layout`, and the moves that bring it its operands."""

    vertex: Vertex
    layout: Layout
    operands: tuple[Move, ...]
    result: Tensor


def copier(tensor: Tensor) -> Map:
    """The vertex that copies a piece of a tensor within its tile."""
    return Map(VectorProgram((tensor.dtype,)), tensor.layout.block, tensor.layout.chunk, (None,))


@dataclass(frozen=True, eq=False)
class OpPlan:
    site: Site
    results: tuple[Placement, ...]
    cycles: int  # predicted for one run, without waiting for the host
    members: tuple[OpPlan, ...] = field(default=(), kw_only=True)

    def summary(self) -> dict[str, Any]:
        """The `plan` of its entry in a profile."""
        return {}


@dataclass(frozen=True, eq=False)
class MovePlan(OpPlan):
    """One exchange: a concatenation, a copy, an update, a link, or a move to or from the I/O tiles."""

    moves: tuple[Move, ...]


@dataclass(frozen=True, eq=False)
class RemotePlan(OpPlan):
    """Loads from the off-chip memory, or stores there."""

    moves: tuple[Move, ...]
    slots: int = 1  # of a stash, which the iterations take in turn
    overlaps: bool = False


@dataclass(frozen=True, eq=False)
class StashPlan(OpPlan):
    """Copies a tensor, on its own tiles, into its iteration's slots of a stash or out of them."""

    tensor: Tensor
    stash: Tensor
    slots: int
    restores: bool

    def summary(self) -> dict[str, Any]:
        return {"slots": self.slots}


@dataclass(frozen=True, eq=False)
class CollectivePlan(OpPlan):
    kind: CollectiveKind
    among: Among
    method: RingMethod
    chips: int
    moves: tuple[Move, ...]  # that lay the data out for it
    wholes: tuple[Tensor, ...]
    part: Tensor | None
    landing: Tensor | None

    def summary(self) -> dict[str, Any]:
        size = sum(prod(whole.layout.shape) * whole.dtype.itemsize for whole in self.wholes)
        method = {} if self.kind == "own part" else {"method": self.method}
        return {"type": self.kind, "among": self.among, "chips": self.chips, "bytes": size, **method}


@dataclass(frozen=True, eq=False)
class KernelPlan(OpPlan):
    """An elementwise op, a pool, a scan, a sort or a user's has one kernel. A reduction has one per stage."""

    problem: Vertex  # one that would do all of the work
    kernels: tuple[Kernel, ...]  # the choice
    search: GridSearch | None = None  # that it was chosen from

    def summary(self) -> dict[str, Any]:
        grids = [list(kernel.layout.grid) for kernel in self.kernels]
        if isinstance(self.problem, Map):
            return {}
        if isinstance(self.problem, Custom):
            return {"kernel": self.problem.name, "split": grids[0]}
        return {"stages": grids} if isinstance(self.problem, Reduce) else {"split": grids[0]}


@dataclass(frozen=True, eq=False)
class SideBySidePlan(OpPlan):
    """Independent ops of one kind. The kernels of a stage have one exchange and one compute step."""

    stages: tuple[tuple[Kernel, ...], ...]
    first: OpPlan

    def summary(self) -> dict[str, Any]:
        return self.first.summary()


@dataclass(frozen=True)
class LookupChoice:
    vertex: Gather | Scatter
    parts: Shape  # of the outer axis, the rows, the picks and the inner axis
    trips: int
    cycles: int  # a rough price, to choose by


@dataclass(frozen=True, eq=False)
class LookupPlan(OpPlan):
    problem: Gather | Scatter
    choice: LookupChoice
    moves: tuple[Move, ...]  # the kernel's operands, after a scatter's table
    lookup: Kernel
    add: Kernel | None  # where a gather's rows are split
    joins: tuple[Kernel, ...] = ()  # after the loop, where a scatter's picks are split, or in place of `add`

    def summary(self) -> dict[str, Any]:
        split = dict(zip(("outer", "rows", "picks", "inner"), self.choice.parts, strict=True))
        trips = self.choice.trips
        return {"split": split, "serial": {"axis": "picks" if trips > 1 else None, "trips": trips}}


@dataclass(frozen=True, eq=False)
class ContractionPlan(OpPlan):
    chosen: Candidate
    temp_limit_bytes: int
    macs: int
    relayouts: tuple[Move, ...]
    multiply: Kernel
    adds: tuple[Kernel, ...]  # where the input channels are split, one for each stage
    epilogue: Kernel | None

    def summary(self) -> dict[str, Any]:
        return {**self.chosen.summary(), "temp_limit_bytes": self.temp_limit_bytes}


@dataclass(frozen=True, eq=False)
class MultiConvPlan(OpPlan):
    group: Group
    members: tuple[ContractionPlan, ...] = field(kw_only=True)
    back_off: float | None = None  # None, if they run one after another
    is_dithered: bool = False

    @property
    def fallback(self) -> str | None:
        """Why it is serial, if it was asked to be parallel."""
        has_fallen_back = self.group.is_parallel and self.back_off is None
        return f"its {len(self.members)} convolutions need a tile each" if has_fallen_back else None

    def summary(self) -> dict[str, Any]:
        if self.back_off is None:
            return {"type": "serial", **({"fallback": self.fallback} if self.fallback else {})}
        return {
            "type": "parallel",
            "reserved_tiles": self.group.reserved_tiles,
            "cycle_back_off": self.back_off,
            "dithered": self.is_dithered,
            "predicted": {"cycles": self.cycles},
        }


@dataclass(frozen=True, eq=False)
class LoopPlan(OpPlan):
    trips: int
    entry: tuple[Move, ...]
    slices: tuple[tuple[Tensor, Tensor], ...]  # each sequence, and the parameter that takes its slices
    stacks: tuple[tuple[Tensor, Tensor], ...]  # each output of the body, and the stack that collects it
    body_ops: int  # the members after so many update the carried values

    def summary(self) -> dict[str, Any]:
        return {"trips": self.trips}


@dataclass(frozen=True, eq=False)
class BranchPlan(OpPlan):
    flag: Move
    sides: tuple[tuple[tuple[OpPlan, ...], tuple[Move, ...]], ...]  # the ops, and the moves into the results


@dataclass(frozen=True, eq=False)
class HostPlan(OpPlan):
    function: int
    sends: tuple[HostMove, ...]
    receives: tuple[HostMove, ...]
    moves: tuple[Move, ...] = ()  # after the call


@dataclass(frozen=True)
class StagePlan:
    place: Place
    links: tuple[MovePlan, ...]
    work: tuple[OpPlan, ...]
    from_io_tiles: tuple[MovePlan, ...] = ()
    to_io_tiles: tuple[MovePlan, ...] = ()

    @property
    def ops(self) -> tuple[OpPlan, ...]:
        return *self.links, *self.from_io_tiles, *self.work, *self.to_io_tiles


@dataclass(frozen=True)
class Plans:
    stages: tuple[StagePlan, ...]
    weights: tuple[tuple[Node, HostMove], ...]
    inputs: tuple[HostMove, ...]
    outputs: tuple[HostMove, ...]
    makers: Mapping[Node, OpPlan]  # of each node that an op computes
    placements: Mapping[int, Mapping[Node, Placement]]  # by chip, since each has its own copy of a weight

    def all_ops(self) -> Iterator[OpPlan]:
        """In the order of the program, each before its members."""

        def walk(ops: Iterable[OpPlan]) -> Iterator[OpPlan]:
            for op in ops:
                yield op
                yield from walk(op.members)

        return walk(op for stage in self.stages for op in stage.ops)
