"""Sums of terms along an axis, for the work that the matrix unit cannot do, as words for translations."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import prod

import numpy as np

from ...tiles.numbers import DType, ceil_div
from ...tiles.program.vertices import Combine
from ..ir.expression import Term, call
from ..ir.graph import Node
from .builder import Builder

_FEW_TERMS = 4  # so few are cheaper in one vector program than written out and reduced
_TERMS_AT_ONCE = 2**22  # more are taken in turns, which bounds the memory that they need
_CHIP_SHARE = 1 / 3  # bounds them on a small chip, where the reduction needs as much again
_MOST_TURNS = 64


def series(
    b: Builder, term: Callable[..., Term], operands: Sequence[Node], dtype: DType, combine: Combine = "add"
) -> Node:
    """Combines a term of the broadcast operands along their last axis, and drops that axis."""
    *shape, depth = np.broadcast_shapes(*(x.shape for x in operands))

    def part(start: int, count: int) -> list[Node]:
        return [b.narrow(x, -1, start, count) if x.shape[-1] == depth else x for x in operands]

    def combined(parts: list[Node]) -> Node:
        return b.reshape(b.reduce(combine, b.compute(term(*parts), dtype), (len(shape),)), shape)

    if 0 < depth <= _FEW_TERMS:
        terms = [term(*(b.reshape(x, x.shape[:-1]) for x in part(n, 1))) for n in range(depth)]
        return b.compute(reduce(partial(call, combine), terms), dtype)
    target = b.settings.target
    at_once = min(_TERMS_AT_ONCE, int(_CHIP_SHARE * target.tiles * target.tile_bytes) // dtype.itemsize)
    step = max(at_once // prod(shape), ceil_div(depth, _MOST_TURNS), 1)
    total = combined(part(0, min(step, depth)))
    for start in range(step, depth, step):
        total = b.compute(call(combine, total, combined(part(start, min(step, depth - start)))), dtype)
    return total


def dot_products(b: Builder, x: Node, y: Node, dtype: DType) -> Node:
    return series(b, partial(call, "mul"), [x, y], dtype)


def with_axis(b: Builder, x: Node, axis: int) -> Node:
    """With a new axis of one element before `axis`."""
    return b.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))
