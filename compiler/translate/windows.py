"""Lays out the windows that slide over an image, and adds them up again, as words for translations."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from ...tiles.numbers import Shape, ceil_div, row_major, with_item
from ...tiles.program.index_map import IndexMap
from ...tiles.program.vertices import Window
from ..ir.graph import Node
from ..ir.ops import Padding
from .builder import Builder, per_axis


def window_of(
    rank: int, size: Sequence[int], stride: Sequence[int], dilation: Sequence[int] = (1,)
) -> Window:
    """From torch's arguments."""
    return Window(per_axis(size, rank), per_axis(stride or size, rank), per_axis(dilation, rank))


def sliding_padding(field: Shape, positions: Shape, window: Window, before: Shape) -> Padding:
    """Pad or crop the far end so that the last position of the window just fits."""
    axes = zip(window.reach(positions), field, before, strict=True)
    return tuple((amount, reach - size - amount) for reach, size, amount in axes)


def spaced(index: IndexMap, axis: int, gap: int) -> IndexMap:
    """With zeros between the elements along an axis, which are then `gap` apart."""
    shape, size = index.shape, index.shape[axis]
    rows = index.windows(axis, size, 1, 1, 1).pad(axis + 1, 0, gap - 1)
    return rows.reshape(with_item(shape, axis, size * gap)).slice(axis, 0, (size - 1) * gap + 1)


@dataclass(frozen=True)
class Sliding:
    """A window's positions along the last axes of an image. Columns are `[..., *positions, *taps]`."""

    window: Window
    field: Shape
    positions: Shape
    before: Shape  # the padding

    @property
    def padding(self) -> Padding:
        return sliding_padding(self.field, self.positions, self.window, self.before)

    def columns(self, b: Builder, image: Node, fill: float = 0) -> Node:
        rank, window = len(self.field), self.window
        index, first = image.index, len(image.shape) - rank
        for axis, (before, after) in enumerate(self.padding):
            index = index.pad(first + axis, before, after, fill)
        dense = row_major(index.shape)
        slides, gaps = (
            [step * own for step, own in zip(steps, dense[first:], strict=True)]
            for steps in (window.stride, window.dilation)
        )
        shape = (*image.shape[:first], *self.positions, *window.size)
        return b.view(image, index.restride(shape, (*dense[:first], *slides, *gaps)))

    def image(self, b: Builder, columns: Node) -> Node:
        """Each pixel sums the taps that fall on it. They lie nearby, so nothing is scattered."""
        rank = len(self.field)
        first = len(columns.shape) - 2 * rank
        pairs = [first + axis + offset for axis in range(rank) for offset in (0, rank)]
        x = b.permute(columns, (*range(first), *pairs))
        for axis in range(rank):
            x = self._overlapped(b, x, first + axis, axis)
        return x

    def _overlapped(self, b: Builder, x: Node, at: int, axis: int) -> Node:
        """Joins the positions at `at` with the taps after them.

        Pixel `q * stride + r` takes tap `j * stride + r` of position `q - j`, for each `j`.
        """
        stride, outer, inner = self.window.stride[axis], x.shape[:at], x.shape[at + 2 :]
        taps = spaced(x.index, at + 1, self.window.dilation[axis])
        count, reach = taps.shape[at : at + 2]
        depth, row = ceil_div(reach, stride), prod(inner)
        taps = taps.pad(at + 1, 0, depth * stride - reach).pad(at, depth - 1, depth - 1)
        dense, rows = row_major(taps.shape), count + depth - 1
        skewed = taps.restride(
            (*outer, depth, rows, stride, *inner),
            (*dense[:at], stride * row - dense[at], *dense[at:]),
            (depth - 1) * dense[at],
        )
        sums = b.reduce("add", b.view(x, skewed), (at,))
        before = self.before[axis]
        line = sums.index.reshape((*outer, rows * stride, *inner))
        return b.view(sums, line.pad(at, -before, self.field[axis] + before - rows * stride))
