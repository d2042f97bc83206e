"""Images as columns of patches, and back."""

from math import prod

from ...tiles.numbers import Shape
from ...tiles.program.vertices import Window
from ..ir.graph import Node
from .builder import Builder, per_axis
from .table import translates
from .windows import Sliding, window_of


def _sliding(
    field: Shape, size: list[int], dilation: list[int], padding: list[int], stride: list[int]
) -> Sliding:
    window, before = window_of(2, size, stride, dilation), per_axis(padding, 2)
    axes = zip(field, before, window.reach((1, 1)), window.stride, strict=True)
    positions = tuple((length + 2 * lead - reach) // step + 1 for length, lead, reach, step in axes)
    return Sliding(window, field, positions, before)


@translates("im2col", free=True)
def _to_columns(b: Builder, x: Node, *window: list[int]) -> Node:
    planes = b.reshape(x, (prod(x.shape[:-2]), *x.shape[-2:]))
    return b.reshape(b.permute(_sliding(x.shape[-2:], *window).columns(b, planes), (0, 3, 4, 1, 2)))


@translates("col2im")
def _to_image(b: Builder, x: Node, _field: list[int], *window: list[int]) -> Node:
    sliding = _sliding(b.shape[-2:], *window)
    columns = b.reshape(x, (prod(b.shape[:-2]), *sliding.window.size, *sliding.positions))
    return b.reshape(sliding.image(b, b.permute(columns, (0, 3, 4, 1, 2))))


@translates("unfold_backward")
def _unfold_gradient(b: Builder, gradient: Node, _shape: list[int], dim: int, size: int, step: int) -> Node:
    if not gradient.size or not b.shape:
        return b.reshape(gradient) if gradient.size else b.full(0)
    axis = dim % len(b.shape)
    outer, count, inner = prod(b.shape[:axis]), gradient.shape[axis], prod(b.shape[axis + 1 :])
    columns = b.permute(b.reshape(gradient, (outer, count, inner, size)), (0, 2, 1, 3))
    sliding = Sliding(Window((size,), (step,), (1,)), (b.shape[axis],), (count,), (0,))
    return b.reshape(b.permute(sliding.image(b, columns), (0, 2, 1)))
