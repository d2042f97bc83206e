"""Reads and writes at places that are known while compiling, as words for translations.

Regular places need no lookup: they are one view, or a concatenation of a few.
"""

from collections.abc import Sequence

import numpy as np

from ...tiles.numbers import INT, Ints, row_major, with_item
from ...tiles.program.vertices import Combine
from ..ir.expression import call
from ..ir.graph import Node
from ..ir.ops import Elementwise, Parameter, Scatter, State, View
from .builder import Builder
from .lookups import Indices, gather
from .patterns import Run, factored, runs

_MOST_PARTS = 64  # each is a transfer of its own, which takes time to compile and code on the tiles
_MOST_STRIDED = 4  # runs that are written between old elements; each is an exchange of its own


def picked(b: Builder, x: Node, axis: int, places: Ints) -> Node:
    """The elements at any places along an axis."""
    if found := copied(b, x, axis, places):
        return found
    return gather(b, x, axis, Indices(b.along(b.table(places, INT), axis, len(x.shape))))


def copied(b: Builder, x: Node, axis: int, places: Ints) -> Node | None:
    """The same without a gather, or None if the places are too irregular."""
    if not (factors := factored(places, _MOST_PARTS)):
        return None
    outer, inner, dense = x.shape[:axis], x.shape[axis + 1 :], row_major(x.shape)

    def part(chosen: Sequence[Run]) -> Node:
        if len(chosen) < len(factors):
            return b.concat([part([*chosen, run]) for run in factors[len(chosen)]], axis + len(chosen))
        shape = [size for run in chosen for size in run.shape]
        strides = [stride * dense[axis] for run in chosen for stride in run.strides]
        start = sum(run.start for run in chosen) * dense[axis]
        index = x.index.restride(
            (*outer, *shape, *inner), (*dense[:axis], *strides, *dense[axis + 1 :]), start
        )
        return b.view(x, index.reshape((*outer, *(run.size for run in chosen), *inner)))

    return b.reshape(part([]), with_item(x.shape, axis, len(places)))


def written(b: Builder, x: Node, axis: int, places: Ints, new: Node, combine: Combine | None) -> Node | None:
    """`x` with the slices of `new` at some places, of which the last wins. None if that needs a scatter."""
    if _is_updated_in_place(x):
        return None
    targets, from_end = np.unique(places[::-1], return_index=True)
    if (combine and len(targets) < len(places)) or not (spans := _spans(targets)):
        return None
    is_fill = axis in new.through_views()[1].repeating_axes()
    ordered = copied(b, new, axis, np.arange(len(targets)) if is_fill else len(places) - 1 - from_end)
    if ordered and combine:
        old = copied(b, x, axis, targets)
        ordered = old and b.compute(call(combine, old, ordered), x.dtype)
    return ordered and _woven(b, x, axis, spans, b.compute(ordered, x.dtype))


def _is_updated_in_place(x: Node) -> bool:
    """A scatter leaves a buffer or a loop's carried value where it is. A concatenation would move it all."""
    while isinstance(x.op, View | Scatter | Elementwise) and x.inputs and x.inputs[0].size >= x.size:
        x = x.inputs[0]
    return isinstance(x.op, State | Parameter)


def _spans(ascending: Ints) -> list[Run] | None:
    """Stretches without gaps if those are few, as one concatenation joins them all. Or else strided runs."""
    firsts = np.flatnonzero(np.diff(ascending, prepend=-2) != 1)
    if 2 * len(firsts) > _MOST_PARTS:
        return runs(ascending, _MOST_STRIDED)
    spans = zip(ascending[firsts].tolist(), np.diff(firsts, append=len(ascending)).tolist(), strict=True)
    return [Run(start, (count,), (1,)) for start, count in spans]


def _woven(b: Builder, x: Node, axis: int, ascending: Sequence[Run], new: Node) -> Node:
    parts, done, taken = [], 0, 0
    for run in ascending:
        length = 1 + sum((size - 1) * stride for size, stride in zip(run.shape, run.strides, strict=True))
        own = b.narrow(new, axis, taken, run.size)
        if length > run.size:
            # Each step along the run's first axis is a row, in which its other axes are written.
            count, step, inside = run.shape[0], run.strides[0], Run(0, run.shape[1:], run.strides[1:])
            rows = x.index.pad(axis, -run.start, run.start + count * step - x.shape[axis])
            rows = rows.windows(axis, count, step, step, 1)
            own = b.view(own, own.index.windows(axis, count, inside.size, inside.size, 1))
            own = _woven(b, b.view(x, rows), axis + 1, [inside], own)
            own = b.narrow(b.reshape(own, with_item(x.shape, axis, count * step)), axis, 0, length)
        parts += [b.narrow(x, axis, done, run.start - done), own]
        done, taken = run.start + length, taken + run.size
    parts.append(b.narrow(x, axis, done, x.shape[axis] - done))
    return b.concat([part for part in parts if part.size], axis)
