"""One strided view: the link of which index maps are chains."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import TypeAlias

from ..numbers import Shape, ceil_div, digits, dot, row_major

Ranges: TypeAlias = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class StridedView:
    """Element `i` is element `offset + i . strides` of a flat array beneath.

    Outside the `valid` range of any axis it is `fill` instead. A fill of None leaves the
    destination of a transfer as it is, so that several transfers can write one tensor.
    """

    shape: Shape
    strides: Shape
    offset: int
    valid: Ranges
    fill: float | None

    @staticmethod
    def of(
        shape: Shape,
        strides: Shape | None = None,
        offset: int = 0,
        valid: Ranges | None = None,
        fill: float | None = 0,
    ) -> StridedView:
        """A view in normal form, so that views that read alike compare equal."""
        whole = tuple((0, size) for size in shape)
        strides = row_major(shape) if strides is None else strides
        strides = tuple(0 if size == 1 else s for size, s in zip(shape, strides, strict=True))
        valid = whole if valid is None else valid
        if isinstance(fill, float | bool) and abs(fill) < 2**53 and fill == int(fill):
            fill = int(fill)  # equal views share cache entries, so they must hold the same type
        return StridedView(shape, strides, offset, valid, 0 if valid == whole else fill)

    def is_masked(self, axis: int) -> bool:
        return self.valid[axis] != (0, self.shape[axis])

    @property
    def has_fill(self) -> bool:
        return any(self.is_masked(axis) for axis in range(len(self.shape)))

    @property
    def is_all_fill(self) -> bool:
        return any(lo >= hi for lo, hi in self.valid)

    def reach(self) -> tuple[int, int]:
        """The lowest and highest flat index that the view reads."""
        ends = [(lo * s, (hi - 1) * s) for (lo, hi), s in zip(self.valid, self.strides, strict=True)]
        return self.offset + sum(map(min, ends)), self.offset + sum(map(max, ends))

    def coalesced(self, through_fill: bool = False) -> StridedView:
        """The same elements in the same order, on as few axes as possible."""
        axes: list[tuple[int, int, tuple[int, int]]] = []
        for axis, (size, stride) in enumerate(zip(self.shape, self.strides, strict=True)):
            if not self.is_masked(axis):
                if size == 1:
                    continue
                if axes:
                    outer, outer_stride, (lo, hi) = axes[-1]
                    if outer_stride == size * stride and (through_fill or hi - lo == outer):
                        axes[-1] = (outer * size, stride, (lo * size, hi * size))
                        continue
            axes.append((size, stride, self.valid[axis]))
        shape, strides, valid = zip(*(axes or [(1, 0, (0, 1))]), strict=True)
        return StridedView.of(shape, strides, self.offset, valid, self.fill)

    def repeating_spans(self) -> list[tuple[int, int]]:
        """For each broadcast axis, how many elements make one step along it, and one round of it."""
        view = self.coalesced()
        return [
            (dense, dense * view.shape[axis])
            for axis, dense in enumerate(row_major(view.shape))
            if view.strides[axis] == 0 and not view.is_masked(axis)
        ]

    def inverse(self, size_beneath: int) -> StridedView | None:
        """The view that undoes this one, if it shows each element beneath exactly once."""
        if self.has_fill or self.offset or prod(self.shape) != size_beneath:
            return None
        order = [axis for axis, size in enumerate(self.shape) if size > 1]
        order.sort(key=lambda axis: -self.strides[axis])
        shape = tuple(self.shape[axis] for axis in order)
        if tuple(self.strides[axis] for axis in order) != row_major(shape):
            return None
        dense = row_major(self.shape)
        return StridedView.of(shape, tuple(dense[axis] for axis in order))

    def merged_with(self, beneath: StridedView) -> StridedView | None:
        """One view that does the work of both, if no index ever carries between axes."""
        if self.is_all_fill:
            return self
        beneath = beneath.coalesced()
        corner = [lo for lo, _ in self.valid]
        spans = [hi - lo - 1 for lo, hi in self.valid]
        start = digits(self.offset + dot(corner, self.strides), beneath.shape)
        moves = [
            digits(stride if span else 0, beneath.shape)
            for stride, span in zip(self.strides, spans, strict=True)
        ]
        valid, fill = list(self.valid), self.fill
        for axis, (lo, hi) in enumerate(beneath.valid):
            travel = [move[axis] * span for move, span in zip(moves, spans, strict=True)]
            first = start[axis] + sum(min(amount, 0) for amount in travel)
            last = start[axis] + sum(max(amount, 0) for amount in travel)
            if first < 0 or last >= beneath.shape[axis]:
                return None
            if lo <= first and last < hi:
                continue
            drivers = [index for index, amount in enumerate(travel) if amount]
            if len(drivers) != 1 or (self.has_fill and self.fill != beneath.fill):
                return None
            (driver,) = drivers
            begin, end = _steps_within(lo - start[axis], hi - start[axis], moves[driver][axis])
            begin = min(max(valid[driver][0], corner[driver] + begin), valid[driver][1])
            valid[driver] = (begin, max(begin, min(valid[driver][1], corner[driver] + end)))
            fill = beneath.fill
        strides = tuple(dot(move, beneath.strides) for move in moves)
        offset = beneath.offset + dot(start, beneath.strides) - dot(corner, strides)
        return StridedView.of(self.shape, strides, offset, tuple(valid), fill)


def _steps_within(lo: int, hi: int, step: int) -> tuple[int, int]:
    """The range of `n` for which `lo <= n * step < hi`."""
    if step < 0:
        lo, hi, step = 1 - hi, 1 - lo, -step
    return ceil_div(lo, step), ceil_div(hi, step)
