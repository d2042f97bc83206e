"""Index maps: reshapes, permutations, slices, broadcasts and padding that move no data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod

from ..numbers import Shape, digits, dot, row_major, with_item
from .view import StridedView


@dataclass(frozen=True)
class IndexMap:
    """Says, for each element of a tensor, which element of a flat source it is.

    The first view has the tensor's shape. Each view indexes the next as if that were a dense
    array, and the last indexes the source. Neighbours are merged wherever one view can do.
    """

    views: tuple[StridedView, ...]

    @staticmethod
    def identity(shape: Sequence[int]) -> IndexMap:
        return _identity(tuple(shape))

    @property
    def shape(self) -> Shape:
        return self.views[0].shape

    @property
    def is_identity(self) -> bool:
        return self == _identity(self.shape)

    def then(self, source: IndexMap) -> IndexMap:
        """This map, reading a tensor that is itself a map of something else."""
        for view in reversed(self.views):
            source = _under(source, view)
        return source

    def restride(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> IndexMap:
        """Any strided view of this tensor, taken as a dense array."""
        return _restrided(self, tuple(shape), tuple(strides), offset)

    def reshape(self, shape: Sequence[int]) -> IndexMap:
        return self.restride(shape, row_major(shape))

    def permute(self, order: Sequence[int]) -> IndexMap:
        dense = row_major(self.shape)
        return self.restride([self.shape[axis] for axis in order], [dense[axis] for axis in order])

    def broadcast(self, shape: Sequence[int]) -> IndexMap:
        own = (1,) * (len(shape) - len(self.shape)) + self.shape
        strides = [0 if size == 1 else s for size, s in zip(own, row_major(own), strict=True)]
        return self.restride(shape, strides)

    def slice(self, axis: int, start: int, count: int, step: int = 1) -> IndexMap:
        dense = row_major(self.shape)
        strides = with_item(dense, axis, dense[axis] * step)
        return self.restride(with_item(self.shape, axis, count), strides, start * dense[axis])

    def flip(self, axis: int) -> IndexMap:
        return self.slice(axis, self.shape[axis] - 1, self.shape[axis], -1)

    def pad(self, axis: int, before: int, after: int, fill: float | None = 0) -> IndexMap:
        """Lengthen an axis with `fill`. A negative amount crops it."""
        dense, size = row_major(self.shape), self.shape[axis] + before + after
        lo = min(max(before, 0), size)
        kept = (lo, max(lo, size - max(after, 0)))
        valid = with_item([(0, length) for length in self.shape], axis, kept)
        shape = with_item(self.shape, axis, size)
        return _under(self, StridedView.of(shape, dense, -before * dense[axis], valid, fill))

    def windows(self, axis: int, count: int, size: int, stride: int, dilation: int) -> IndexMap:
        """Replace an axis by two: the position of a sliding window, and the place within it."""
        dense = row_major(self.shape)
        shape = (*self.shape[:axis], count, size, *self.shape[axis + 1 :])
        moves = (dense[axis] * stride, dense[axis] * dilation)
        return self.restride(shape, (*dense[:axis], *moves, *dense[axis + 1 :]))

    def stacked(self, count: int, source_size: int) -> IndexMap:
        """The same map of each of `count` sources that lie one after another, on a new first axis."""
        sizes_beneath = [*(prod(view.shape) for view in self.views[1:]), source_size]
        return IndexMap(
            tuple(
                StridedView.of(
                    (count, *v.shape), (size, *v.strides), v.offset, ((0, count), *v.valid), v.fill
                )
                for v, size in zip(self.views, sizes_beneath, strict=True)
            )
        )

    def inverse(self, source_shape: Sequence[int]) -> IndexMap | None:
        """The source as a map of this tensor, if this shows each of its elements exactly once."""
        sizes_beneath = [*(prod(view.shape) for view in self.views[1:]), prod(source_shape)]
        undone = IndexMap.identity(self.shape)
        for view, size in zip(self.views, sizes_beneath, strict=True):
            inverse = view.inverse(size)
            if inverse is None:
                return None
            undone = _under(undone, inverse)
        return undone.reshape(source_shape)

    def repeating_axes(self) -> Shape:
        """The axes along which the tensor is a broadcast."""
        top, dense = self.views[0], row_major(self.shape)
        is_reshape = len(self.views) > 1 and top == StridedView.of(self.shape)
        # Through a reshape, an axis repeats if it lies wholly inside one that does.
        spans = self.views[1].repeating_spans() if is_reshape else []
        return tuple(
            axis
            for axis, size in enumerate(top.shape)
            if size > 1
            and not top.is_masked(axis)
            and (
                top.strides[axis] == 0
                or any(dense[axis] % lo == 0 and hi % (dense[axis] * size) == 0 for lo, hi in spans)
            )
        )

    def steps(self) -> Shape:
        """How far through the source one step along each axis goes, from the first element."""
        steps = self.views[0].strides
        for view in self.views[1:]:
            steps = tuple(dot(digits(step, view.shape), view.strides) for step in steps)
        return steps

    def source_order(self) -> Shape:
        """The axes, from the one that moves furthest through the source to the one that moves least."""
        steps = self.steps()
        return tuple(sorted(range(len(steps)), key=lambda a: (steps[a] != 0, -abs(steps[a]))))

    def __str__(self) -> str:
        def describe(view: StridedView) -> str:
            text = f"{list(view.shape)} by {list(view.strides)}"
            text += f" from {view.offset}" if view.offset else ""
            return text + (f" fill {view.fill} outside {list(view.valid)}" if view.has_fill else "")

        return " of ".join(map(describe, self.views))


# Equal layers edit equal maps.
@lru_cache(maxsize=512)
def _identity(shape: Shape) -> IndexMap:
    return IndexMap((StridedView.of(shape),))


@lru_cache(maxsize=512)
def _restrided(index: IndexMap, shape: Shape, strides: Shape, offset: int) -> IndexMap:
    return _under(index, StridedView.of(shape, strides, offset))


@lru_cache(maxsize=512)
def _under(index: IndexMap, view: StridedView) -> IndexMap:
    rest = index.views
    while rest and (merged := view.merged_with(rest[0])):
        view, rest = merged, rest[1:]
    return IndexMap((view, *rest))
