"""The words in which translations are written."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, TypeVar

from numpy.typing import NDArray

from ...tiles.numbers import FLOAT, INT, DType, Ints, Shape, with_item
from ...tiles.origin import Origins
from ...tiles.program.index_map import IndexMap
from ...tiles.program.vertices import Combine, neutral
from ..ir.expression import Term, call, elementwise
from ..ir.graph import Node
from ..ir.hints import Hints
from ..ir.ops import Concat, Constant, Operation, Reduce
from ..ir.recipe import Recipe, computed, filled
from ..settings import Settings

_Shared = TypeVar("_Shared")
_MOST_DRAWS = 2**16  # of one op


class UnsupportedError(Exception):
    """An op cannot be translated with these arguments. The text says why, in a few words."""


@dataclass(frozen=True)
class Builder:
    """Makes nodes for one captured op. Shape and type default to those of that op's result."""

    shape: Shape
    dtype: DType
    origins: Origins
    result: int  # which of the op's results is wanted
    hints: Hints
    settings: Settings  # as the planner of its chip has them
    known: Mapping[Node, Ints] = field(default_factory=dict)  # the indices that every call has alike
    _memo: list[Any] = field(default_factory=list)  # one for all results of the op
    random_key: int = 0
    common: dict[object, Any] = field(default_factory=dict)  # what a forward op leaves for its backward
    _draws: Iterator[int] = field(default_factory=itertools.count)

    def shared(self, make: Callable[[], _Shared]) -> _Shared:
        """What an op's results have in common, made once for all of them."""
        if not self._memo:
            self._memo.append(make())
        return self._memo[0]  # type: ignore[no-any-return]

    def next_random_key(self) -> int:
        """Each draw of an op that has a key gets one of its own."""
        return self.random_key and self.random_key * _MOST_DRAWS + next(self._draws)

    def for_sums(self) -> "Builder":
        """Makes products that stay in the type of their partial sums."""
        partials = self.settings.matmul_partials or self.settings.partials
        return replace(self, dtype=FLOAT) if self.dtype.is_half and partials == FLOAT else self

    def node(
        self, op: Operation, inputs: Sequence[Node], shape: Shape | None = None, dtype: DType | None = None
    ) -> Node:
        return Node(
            op, tuple(inputs), self.shape if shape is None else shape, dtype or self.dtype, self.origins
        )

    def view(self, x: Node, index: IndexMap) -> Node:
        return x.view(index, self.origins)

    def reshape(self, x: Node, shape: Sequence[int] | None = None) -> Node:
        return self.view(x, x.index.reshape(self.shape if shape is None else shape))

    def permute(self, x: Node, order: Sequence[int]) -> Node:
        return self.view(x, x.index.permute(order))

    def broadcast(self, x: Node, shape: Sequence[int]) -> Node:
        return self.view(x, x.index.broadcast(shape))

    def narrow(self, x: Node, axis: int, start: int, count: int) -> Node:
        return self.view(x, x.index.slice(axis, start, count))

    def along(self, vector: Node, axis: int, rank: int) -> Node:
        """A vector, shaped to broadcast along one axis."""
        return self.reshape(vector, with_item((1,) * rank, axis, vector.size))

    def constant(self, recipe: Recipe, shape: Shape, dtype: DType | None = None) -> Node:
        return self.node(Constant(recipe, shape), (), shape, dtype)

    def table(self, values: NDArray[Any], dtype: DType) -> Node:
        """A constant vector. Nothing searches a tuple for further recipes, so it may be long."""
        return self.constant(computed("tensor", tuple(values.ravel().tolist())), (values.size,), dtype)

    def full(self, value: float, shape: Shape | None = None, dtype: DType | None = None) -> Node:
        """One element, broadcast."""
        shape, dtype = self.shape if shape is None else shape, dtype or self.dtype
        if prod(shape) == 0:
            return self.constant(filled(shape, value, dtype), shape, dtype)
        return self.broadcast(self.constant(filled((), value, dtype), (), dtype), shape)

    def positions(self, shape: Shape, axis: int) -> Node:
        """0, 1, 2 and so on, shaped to broadcast along one axis."""
        count = shape[axis]
        return self.along(self.constant(computed("arange.default", count), (count,), INT), axis, len(shape))

    def compute(self, term: Term, dtype: DType | None = None) -> Node:
        return elementwise(term, dtype or self.dtype, self.origins)

    def concat(self, parts: Sequence[Node], axis: int) -> Node:
        if len(parts) == 1:
            return parts[0]
        shape = with_item(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
        return self.node(Concat(axis), parts, shape, parts[0].dtype)

    def reduce(self, combine: Combine, x: Node, axes: Shape, dtype: DType | None = None) -> Node:
        """Keeps the reduced axes, with one element each."""
        dtype = dtype or x.dtype
        axes = tuple(axis for axis in axes if x.shape[axis] != 1)
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        if not x.size:
            return self.full(neutral(combine, dtype), shape, dtype)
        if not axes or (dtype.kind == "f") != (x.dtype.kind == "f"):
            x = self.compute(x, dtype)
        if not axes:
            return x
        return self.node(Reduce(combine, axes), [x], shape, dtype)

    def mean(self, x: Node, axes: Shape, dtype: DType = FLOAT, lost_degrees: float = 0) -> Node:
        count = max(0, prod(x.shape[axis] for axis in axes) - lost_degrees)
        factor = 1 / count if count else float("inf")
        total = self.reduce("add", x, axes, FLOAT)
        if isinstance(total.op, Reduce) and total is not x and dtype.kind == "f":
            return replace(total, op=replace(total.op, factor=factor), dtype=dtype)
        return self.compute(call("mul", total, factor, dtype=FLOAT), dtype)

    def moments(self, x: Node, axes: Shape, lost_degrees: float = 0) -> tuple[Node, Node]:
        """The mean and the variance, in float32."""
        mean = self.mean(x, axes)
        deviations = self.compute(call("sub", x, mean), FLOAT)
        squares = self.compute(call("mul", deviations, deviations), FLOAT)
        return mean, self.mean(squares, axes, FLOAT, lost_degrees)


def axes_of(x: Node, dims: int | Sequence[int] | None) -> Shape:
    """Torch's `dim` argument as ascending axes. None, or an empty list, means all."""
    dims = [dims] if isinstance(dims, int) else dims
    if not dims or not x.shape:
        return tuple(range(len(x.shape)))
    return tuple(sorted(dim % len(x.shape) for dim in dims))


def per_axis(values: int | Sequence[int], axes: int) -> Shape:
    values = [values] if isinstance(values, int) else values
    return tuple(values) * (axes // len(values))


def require_float(dtype: DType) -> None:
    if dtype.kind != "f":
        raise UnsupportedError(f"on {dtype}; convert to a float type first")
