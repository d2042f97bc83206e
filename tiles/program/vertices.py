"""Vertices: the small kernels that a tile runs on its own memory."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf, prod
from operator import mul
from typing import Literal, TypeAlias

import numpy as np

from ..numbers import LONG, Count, DType, Shape
from .vector_program import VectorProgram

Combine: TypeAlias = Literal["add", "mul", "max", "min"]


def neutral(combine: Combine, dtype: DType) -> float:
    """The value that leaves a reduction as it is."""
    if combine in ("add", "mul"):
        return int(combine == "mul")
    if dtype.kind == "f":
        return -inf if combine == "max" else inf
    if dtype.kind == "b":
        return combine == "min"
    return int(np.iinfo(dtype.storage).min if combine == "max" else np.iinfo(dtype.storage).max)


@dataclass(frozen=True)
class Window:
    """A window that slides along any number of axes. With none, it is a single point."""

    size: Shape = ()
    stride: Shape = ()
    dilation: Shape = ()

    @property
    def taps(self) -> int:
        return prod(self.size)

    def reach(self, positions: tuple[Count, ...]) -> tuple[Count, ...]:
        """How much input so many positions of the window cover, along each axis."""
        axes = zip(positions, self.size, self.stride, self.dilation, strict=True)
        return tuple((n - 1) * stride + (size - 1) * dilation + 1 for n, size, stride, dilation in axes)

    def along(self, axes: Shape) -> Window:
        size, stride, dilation = (
            tuple(values[axis] for axis in axes) for values in (self.size, self.stride, self.dilation)
        )
        return Window(size, stride, dilation)


@dataclass(frozen=True)
class Method:
    """A way to multiply and accumulate, and how many groups and channels it takes at once."""

    name: Literal["amp", "swapped", "slic", "vmac", "hmac", "outer"]
    groups: int
    inputs: int
    outputs: int


@dataclass(frozen=True)
class Contract:
    """A grouped convolution. Without a window it is a batch of matrix products.

    `[batch, *reach, groups, inputs]` and `[*window, groups, inputs, outputs]`
    give `[batch, *positions, groups, outputs]`.
    With 8-bit integer activations the weights are int8, and the sums int32. Float8 gives sums of float16.
    """

    method: Method
    batch: Count
    positions: tuple[Count, ...]
    groups: Count
    inputs: Count
    outputs: Count
    window: Window
    dtype: DType
    partials: DType
    accumulates: bool = False  # adds to its output on every trip of a loop but the first
    exponent: int = 0  # of the power of two that scales each product of float8

    @property
    def blocks(self) -> tuple[tuple[Count, ...], ...]:
        """The shapes of the activations, the weights and the partial sums."""
        return (
            (self.batch, *self.window.reach(self.positions), self.groups, self.inputs),
            (*self.window.size, self.groups, self.inputs, self.outputs),
            (self.batch, *self.positions, self.groups, self.outputs),
        )

    @property
    def operand_bytes(self) -> tuple[Count, ...]:
        return _bytes(self.blocks, (self.dtype, self.dtype, self.partials))


@dataclass(frozen=True)
class Pool:
    """`[batch, *reach, channels]` gives `[batch, *positions, channels]`."""

    combine: Combine
    batch: Count
    positions: tuple[Count, ...]
    channels: Count
    window: Window
    dtype: DType
    result: DType

    @property
    def blocks(self) -> tuple[tuple[Count, ...], ...]:
        return (
            (self.batch, *self.window.reach(self.positions), self.channels),
            (self.batch, *self.positions, self.channels),
        )

    @property
    def operand_bytes(self) -> tuple[Count, ...]:
        return _bytes(self.blocks, (self.dtype, self.result))


@dataclass(frozen=True, kw_only=True)
class PlacedPool(Pool):
    """Numbers pixels as torch does, flat within an image, so it has to know where its block lies."""

    field: Shape  # of the whole image
    before: Shape  # the padding
    grid: Shape  # of the blocks: batch, each axis of the positions, and channels


@dataclass(frozen=True)
class MaxPoolIndices(PlacedPool):
    """The pixel of each window's last NaN, or else of its first maximum, as int64."""


@dataclass(frozen=True, kw_only=True)
class Unpool(PlacedPool):
    """Adds values to the pixels that their int64 indices name. Each position is `scale` pixels wide."""

    scale: Shape

    @property
    def blocks(self) -> tuple[tuple[Count, ...], ...]:
        windows = super().blocks[0]
        return windows, windows, (self.batch, *map(mul, self.positions, self.scale), self.channels)

    @property
    def operand_bytes(self) -> tuple[Count, ...]:
        return _bytes(self.blocks, (self.dtype, LONG, self.result))


@dataclass(frozen=True)
class Reduce:
    """`[outer, depth, inner]` gives `[outer, inner]`."""

    combine: Combine
    outer: Count
    depth: Count
    inner: Count
    dtype: DType
    result: DType
    squares: bool = False  # each float on its way in
    factor: float = 1  # for each float on its way out
    rounds_squares: bool = True  # to their own type, as a product of its own would

    @property
    def operand_bytes(self) -> tuple[Count, ...]:
        blocks = ((self.outer, self.depth, self.inner), (self.outer, self.inner))
        return _bytes(blocks, (self.dtype, self.result))


@dataclass(frozen=True)
class Map:
    """A vector program, run on the tile's piece of a block: `chunk` consecutive elements.

    An input is either the same piece of its own block, or a whole, smaller block that is
    broadcast: `broadcasts` has None for the first kind and that block's shape for the second.
    """

    program: VectorProgram
    block: Shape
    chunk: Count
    broadcasts: tuple[Shape | None, ...]

    @property
    def operand_bytes(self) -> tuple[Count, ...]:
        blocks = tuple((self.chunk,) if block is None else block for block in (*self.broadcasts, None))
        return _bytes(blocks, (*self.program.inputs, self.program.result))


@dataclass(frozen=True)
class Lookup:
    """Links `[outer, picks, inner]` with a table `[outer, rows, inner]`, by indices `[outer, picks]`.

    A tile holds some of the table's rows, and its shard in the layout says which. It receives every
    index and skips those of other tiles, so that no exchange depends on data.
    """

    outer: Count
    rows: Count
    picks: Count
    inner: Count
    dtype: DType
    index_type: DType
    table_rows: int  # on all tiles; an index past them stops the chip
    wraps: bool  # whether a negative index counts from the end
    message: str  # for that stop, with {index} for the index
    shares_indices: bool = False  # whether one list of them serves the whole outer axis

    @property
    def index_lists(self) -> Count:
        return 1 if self.shares_indices else self.outer

    @property
    def table_bytes(self) -> Count:
        return self.outer * self.rows * self.inner * self.dtype.itemsize

    @property
    def pick_bytes(self) -> tuple[Count, ...]:
        """Of the indices, and of their rows."""
        blocks = (self.index_lists, self.picks), (self.outer, self.picks, self.inner)
        return _bytes(blocks, (self.index_type, self.dtype))


@dataclass(frozen=True)
class Gather(Lookup):
    """Gives zeros for the rows of other tiles, so that a sum over the tiles finishes the work."""

    @property
    def operand_bytes(self) -> tuple[Count, ...]:
        return self.table_bytes, *self.pick_bytes


@dataclass(frozen=True, kw_only=True)
class Scatter(Lookup):
    """Changes the table in place, pick after pick."""

    combine: Combine | None  # None replaces
    all_picks: int  # over the trips of its loop; those after are padding

    @property
    def operand_bytes(self) -> tuple[Count, ...]:
        return *self.pick_bytes, self.table_bytes


@dataclass(frozen=True)
class RowWise:
    """Works along the depth of `[outer, depth, inner]`, and gives as many elements."""

    outer: Count
    depth: int
    inner: Count
    dtype: DType

    @property
    def operand_bytes(self) -> tuple[Count, ...]:
        return (self.outer * self.depth * self.inner * self.dtype.itemsize,) * 2


@dataclass(frozen=True)
class Scan(RowWise):
    """Running totals."""

    combine: Combine


@dataclass(frozen=True)
class Sort(RowWise):
    """Ascending, of int64 and without an inner axis."""

    run: int  # so many neighbours are in order already


@dataclass(frozen=True)
class Custom:
    """A user's kernel. Each input and then the result is `[rows, width]`. A program has only its name."""

    name: str
    rows: Count
    all_rows: int  # on all tiles; those after are padding, which the kernel never sees
    widths: Shape
    dtypes: tuple[DType, ...]
    cycles: Count  # by the user's cost function

    @property
    def operand_bytes(self) -> tuple[Count, ...]:
        return _bytes(tuple((self.rows, width) for width in self.widths), self.dtypes)


Vertex: TypeAlias = (
    Contract | Pool | MaxPoolIndices | Unpool | Reduce | Map | Gather | Scatter | Scan | Sort | Custom
)


def _bytes(blocks: tuple[tuple[Count, ...], ...], dtypes: tuple[DType, ...]) -> tuple[Count, ...]:
    return tuple(prod(block) * dtype.itemsize for block, dtype in zip(blocks, dtypes, strict=True))
