"""Follows a cut through an index map.

A cut is known by its step: the members take runs of so many elements of the dense tensor in turn. So a
reshape leaves it as it is, and it may lie within an axis, as that of the heads in a joint QKV projection.
"""

from math import prod

from ...tiles.numbers import Shape, row_major, with_item
from ...tiles.program.index_map import IndexMap
from ...tiles.program.view import StridedView


def axis_of(shape: Shape, step: int, members: int) -> tuple[int, int] | None:
    """The axis that a cut divides, and its step along that."""
    for axis, (size, stride) in enumerate(zip(shape, row_major(shape), strict=True)):
        if size and stride and step % stride == 0 and size % (step // stride * members) == 0:
            return axis, step // stride
    return None


def part_shape(shape: Shape, step: int | None, members: int) -> Shape:
    found = axis_of(shape, step, members) if step else None
    return with_item(shape, found[0], shape[found[0]] // members) if found else shape


def step_above(index: IndexMap, step: int, members: int) -> int | None:
    """A candidate for the cut of a view, given that of its source. `cut_map` has to confirm it."""
    for view in reversed(index.views):
        axes = zip(view.shape, view.strides, row_major(view.shape), strict=True)
        steps = [
            step // stride * dense
            for size, stride, dense in axes
            if stride > 0 and step % stride == 0 and size % (step // stride * members) == 0
        ]
        if not steps:
            return None
        step = steps[0]
    return step


def cut_map(index: IndexMap, source_size: int, step: int, members: int) -> tuple[IndexMap, int | None] | None:
    """The map of one member's part, and the cut that it needs of the source, if that is not a broadcast."""
    views = list(index.views)
    for number, size in enumerate([*(prod(view.shape) for view in views[1:]), source_size]):
        view = views[number]
        if not (found := axis_of(view.shape, step, members)) or view.is_masked(found[0]):
            return None
        axis, run = found
        step = run * view.strides[axis]
        if not (own := _cut_view(view, axis, run, members)) or step < 0 or size % (step * members or 1):
            return None
        views[number] = own
        if not step:
            break
    return IndexMap(tuple(views)), step or None


def _cut_view(view: StridedView, axis: int, run: int, members: int) -> StridedView | None:
    """Every other axis must either stay within a run, or step over whole rounds of the members."""
    size, step = view.shape[axis] // members, run * view.strides[axis]
    shape, valid = with_item(view.shape, axis, size), with_item(view.valid, axis, (0, size))
    if step <= 0:
        return StridedView.of(shape, view.strides, view.offset, valid, view.fill)
    period = step * members
    inner = [n for n, stride in enumerate(view.strides) if n != axis and stride % period]
    ends = [(view.valid[n][0] * view.strides[n], (view.valid[n][1] - 1) * view.strides[n]) for n in inner]
    rounds, first = divmod(view.offset + sum(map(min, ends)), period)
    if first + sum(max(own) - min(own) for own in ends) + step - view.strides[axis] >= step:
        return None
    strides = tuple(s if n == axis or n in inner else s // members for n, s in enumerate(view.strides))
    return StridedView.of(shape, strides, view.offset - rounds * (period - step), valid, view.fill)
