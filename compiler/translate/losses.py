"""The gradients of softmax and of the common losses."""

from typing import Any

from ...tiles.numbers import FLOAT, INT, LONG, with_item
from ..ir.expression import Term, call
from ..ir.graph import Node
from ..ir.ops import Constant, Elementwise
from ..ir.recipe import Computed, computed
from .builder import Builder, axes_of
from .lookups import Indices, gather
from .pools import counting_type
from .table import translates

_NONE, _MEAN, _SUM = range(3)


@translates("mse_loss_backward")
def _squared_error(b: Builder, gradient: Node, x: Node, target: Node, reduction: int) -> Node:
    scale: Term = call("mul", gradient, 2 / x.size if reduction == _MEAN else 2)
    scale = scale if reduction == _NONE else b.compute(scale, FLOAT)
    return b.compute(call("mul", call("sub", x, target), scale, dtype=FLOAT))


def _at_classes(b: Builder, axis: int, classes: Node, shares: Node) -> Node:
    """Zeros, but for each share at its class along an axis. It fuses with the op that reads it."""
    count = b.shape[axis]
    numbers = b.along(
        b.constant(computed("arange.default", count), (count,), classes.dtype), axis, len(b.shape)
    )
    return b.compute(call("where", call("eq", numbers, classes, dtype=classes.dtype), shares, 0))


@translates("nll_loss_backward nll_loss2d_backward")
def _likelihood(
    b: Builder, gradient: Node, _x: Node, target: Node, weights: Node | None, reduction: int, ignored: int,
    total: Node,
) -> Node:  # fmt: skip
    axis = min(1, len(b.shape) - 1)
    rows, count = with_item(b.shape, axis, 1), b.shape[axis]
    target, share = (
        b.reshape(target, rows),
        call("neg", b.reshape(gradient, rows) if gradient.shape else gradient),
    )
    is_ignored = call("eq", target, ignored, dtype=LONG)
    share = call("div", share, total) if reduction == _MEAN else share
    if weights is not None:
        safe = Indices(b.along(b.compute(call("where", is_ignored, 0, target), INT), 0, 1))
        share = call("mul", share, b.reshape(gather(b, weights, 0, safe), rows))
    shares = b.compute(call("where", is_ignored, 0, share, dtype=FLOAT))
    return _at_classes(b, axis, b.compute(target, counting_type(count, b.dtype)), shares)


@translates("_softmax_backward_data")
def _softmax(b: Builder, gradient: Node, y: Node, dim: int, *_: Any) -> Node:
    mean = b.reduce("add", b.compute(call("mul", gradient, y), y.dtype), axes_of(y, dim), FLOAT)
    return b.compute(call("mul", call("sub", gradient, mean), y, dtype=FLOAT))


@translates("_log_softmax_backward_data")
def _log_softmax(b: Builder, gradient: Node, y: Node, dim: int, *_: Any) -> Node:
    axes = axes_of(y, dim)
    total = _sole_terms(b, gradient, *axes) if axes else None
    total = total or b.reduce("add", gradient, axes, FLOAT)
    return b.compute(call("sub", gradient, call("mul", call("exp", y), total), dtype=FLOAT))


def _sole_terms(b: Builder, x: Node, axis: int) -> Node | None:
    """The sums along an axis, if `_at_classes` made `x`. So a cross entropy's gradient is one pass."""
    if not isinstance(x.op, Elementwise) or len(x.inputs) != 3:
        return None
    numbers, classes, shares = x.inputs
    if not classes.shape == shares.shape == with_item(b.shape, axis, 1):
        return None
    recipe = numbers.root.op.recipe if isinstance(numbers.root.op, Constant) else None
    is_range = isinstance(recipe, Computed) and (recipe.op, recipe.args) == (
        "arange.default",
        (b.shape[axis],),
    )
    like = _at_classes(b, axis, classes, shares)
    is_alike = (like.op, like.inputs[0].shape) == (x.op, numbers.shape)
    return shares if is_range and is_alike else None
