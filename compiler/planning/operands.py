"""Puts convolutions and matrix products in the one form that the planner and the vertices know."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import prod

from ...tiles.numbers import FLOAT, HALF, INT, DType, Shape, inverse_order
from ...tiles.program.index_map import IndexMap
from ...tiles.program.vertices import Window
from ..ir.graph import Node
from ..ir.ops import Conv, Matmul
from ..ir.value import Value
from ..settings import Settings
from .problem import Problem


@dataclass(frozen=True)
class Operands:
    """The axes are those of a `Contract` vertex."""

    image: Value  # the activations without padding or unrolling
    unrolling: IndexMap  # the activations as a map of the image
    weights: Value
    vectors: tuple[Value, ...]  # for the epilogue, as `[groups, outputs]`
    window: Window
    sums: Shape
    result: IndexMap  # the node as a map of the sums

    @cached_property
    def activations(self) -> Value:
        return self.image.through(self.unrolling)

    def problem(self, op: Conv | Matmul, settings: Settings, can_place: Callable[[Value], bool]) -> Problem:
        """`can_place` says whether an operand has no placement yet, and can be put where it is wanted."""
        dtype = self.image.dtype
        *field, groups, outputs = self.sums
        inputs = self.weights.shape[-2]
        of_kind = settings.conv_partials if isinstance(op, Conv) else settings.matmul_partials
        return Problem(
            sizes=(*field, groups, inputs, outputs),
            window=self.window,
            dtype=dtype,
            partials=_partials(dtype, op.hints.partials or of_kind or settings.partials),
            exponent=op.exponent,
            epilogue=op.epilogue,
            adjacent_inputs=inputs,
            places_activations=can_place(self.activations) and set(self.window.stride) <= {1},
            places_weights=can_place(self.weights) and self.weights.root is not self.image.root,
            image_size=prod(self.image.shape),
        )

    def unrolled(self, axes: Shape) -> Operands:
        """As `Problem.unrolled` says. It is all views: the exchange does the copying."""
        window, rank = self.window, len(self.window.size)
        kept = tuple(axis for axis in range(rank) if axis not in axes)
        batch, *positions, groups, outputs = self.sums
        batch *= prod(positions[axis] for axis in axes)
        inputs = self.weights.shape[-2] * window.along(axes).taps

        x = self.unrolling
        for axis in reversed(range(rank)):
            sliding = (positions[axis], window.size[axis], window.stride[axis], window.dilation[axis])
            x = x.windows(1 + axis, *(sliding if axis in axes else (x.shape[1 + axis], 1, 1, 1)))
        field, taps = [1 + 2 * axis for axis in axes + kept], [2 + 2 * axis for axis in axes + kept]
        x = x.permute((0, *field, 1 + 2 * rank, *taps, 2 + 2 * rank))
        x = x.reshape((batch, *(self.unrolling.shape[1 + axis] for axis in kept), groups, inputs))

        w = self.weights.permute((*kept, rank, *axes, rank + 1, rank + 2))
        w = w.reshape((*window.along(kept).size, groups, inputs, outputs))

        order = (0, *(1 + axis for axis in axes + kept), rank + 1, rank + 2)
        sums = IndexMap.identity([self.sums[axis] for axis in order]).permute(inverse_order(order))
        shape = (batch, *(positions[axis] for axis in kept), groups, outputs)
        return Operands(self.image, x, w, self.vectors, window.along(kept), shape, self.result.then(sums))


def _partials(dtype: DType, asked: DType) -> DType:
    if dtype.itemsize == 1:
        return HALF if dtype.is_float8 else INT
    return dtype if asked.itemsize == 2 else FLOAT


def operands_of(node: Node, op: Conv | Matmul) -> Operands:
    x, w, *vectors = map(Value.of, node.inputs)
    return _conv(node, op, x, w, vectors) if isinstance(op, Conv) else _matmul(node, x, w, vectors)


def _conv(node: Node, op: Conv, x: Value, w: Value, vectors: list[Value]) -> Operands:
    rank, (groups, inputs, outputs) = len(op.window.size), w.shape[-3:]
    channels_last = (0, *range(3, 3 + rank), 1, 2)
    image = x.reshape((x.shape[0], groups, inputs, *x.shape[2:])).permute(channels_last)
    padded = IndexMap.identity(image.shape)
    for axis, (before, after) in enumerate(op.padding):
        padded = padded.pad(1 + axis, before, after)
    sums = (node.shape[0], *node.shape[2:], groups, outputs)
    result = IndexMap.identity(sums).permute(inverse_order(channels_last)).reshape(node.shape)
    by_group = tuple(vector.reshape((groups, outputs)) for vector in vectors)
    return Operands(image, padded, w, by_group, op.window, sums, result)


def _matmul(node: Node, x: Value, w: Value, vectors: list[Value]) -> Operands:
    """Batch axes along which the weights differ are groups. The others join the rows."""
    inputs, outputs = w.shape[-2:]
    x, w = x.broadcast((*node.shape[:-1], inputs)), _own_batch(w, node.shape[:-2])
    if len(w.shape) > max(2, len(node.shape)):
        x = x.reshape((*w.shape[:-2], *x.shape[-2:]))
    for axis in w.index.repeating_axes():
        w = w.viewed(w.index.slice(axis, 0, 1)) if axis < len(w.shape) - 2 else w
    rank, shape = len(x.shape), (*x.shape[:-1], outputs)
    grouped = [axis for axis, size in enumerate(w.shape[:-2]) if size > 1]
    order = (*(axis for axis in range(rank - 1) if axis not in grouped), *grouped, rank - 1)
    groups = prod(w.shape[:-2])
    rows = node.size // (groups * outputs)

    x = x.permute(order).reshape((rows, groups, inputs))
    result = IndexMap.identity([shape[axis] for axis in order]).permute(inverse_order(order))
    by_group = tuple(vector.broadcast((groups, outputs)) for vector in vectors)
    w, sums = w.reshape((groups, inputs, outputs)), (rows, groups, outputs)
    return Operands(x, IndexMap.identity(x.shape), w, by_group, Window(), sums, result.reshape(node.shape))


def _own_batch(w: Value, batch: Shape) -> Value:
    """With the product's batch axes. The last is split in two where heads share their keys by `expand`."""
    if len(w.shape) == 2 or not any(0 in view.strides for view in w.index.views[1:]):
        return w.reshape((1,) * (len(batch) + 2 - len(w.shape)) + w.shape)
    w = w.broadcast((*batch, *w.shape[-2:]))
    for repeats in (n for n in range(batch[-1] // 2, 1, -1) if batch[-1] % n == 0):
        split = w.reshape((*batch[:-1], batch[-1] // repeats, repeats, *w.shape[-2:]))
        if len(batch) in split.index.repeating_axes():
            return split
    return w
