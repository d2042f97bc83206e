"""The gradients of batch, layer and group normalisation: of the input, the weight and the bias."""

from math import prod
from typing import Any

from ...tiles.numbers import FLOAT, Shape
from ..ir.expression import call
from ..ir.graph import Node
from .builder import Builder
from .table import translates


def _gradients(
    b: Builder, gradient: Node, x: Node, mean: Node, scale: Node, weight: Node | None, axes: Shape,
    shared_axes: Shape,
) -> Node:  # fmt: skip
    """The statistics are over `axes`, and each weight serves all of `shared_axes`."""
    count, factor = max(1, prod(x.shape[axis] for axis in axes)), 1 if weight is None else weight
    whitened = call("mul", call("sub", x, mean), scale, dtype=FLOAT)

    def make() -> tuple[Node, list[Node]]:
        term = whitened
        if axes == shared_axes:
            # One factor and one offset for each channel, as in the forward pass.
            offset = b.compute(call("neg", call("mul", mean, scale, dtype=FLOAT)), FLOAT)
            term = call("fma", x, scale, offset, dtype=FLOAT)
        products = b.compute(call("mul", gradient, term, dtype=FLOAT), x.dtype)
        return products, [b.reduce("add", y, shared_axes, FLOAT) for y in (products, gradient)]

    products, of_parameters = b.shared(make)
    if b.result:
        return b.reshape(b.compute(of_parameters[b.result - 1]))
    if not axes:
        return b.reshape(
            b.compute(call("mul", gradient, b.compute(call("mul", scale, factor), FLOAT), dtype=FLOAT))
        )
    if axes == shared_axes:
        # The weight is one factor for each channel, so the same two sums serve the input too.
        outer = b.compute(call("mul", scale, factor), FLOAT)
        slope = b.compute(
            call("mul", call("mul", of_parameters[0], scale), call("mul", outer, -1 / count)), FLOAT
        )
        offset = call("mul", of_parameters[1], call("mul", outer, -1 / count))
        rest = call("fma", x, slope, b.compute(call("sub", offset, call("mul", mean, slope)), FLOAT))
        return b.compute(call("fma", gradient, outer, rest, dtype=FLOAT))
    weighted = [y if weight is None else call("mul", y, weight, dtype=FLOAT) for y in (products, gradient)]
    rounded = [b.compute(term, x.dtype) for term in weighted]
    slope, shift = (b.mean(y, axes) for y in rounded)
    centred = call("sub", rounded[1], call("fma", whitened, slope, shift))
    return b.reshape(b.compute(call("mul", centred, scale, dtype=FLOAT)))


@translates("native_batch_norm_backward")
def _batch_norm(
    b: Builder, gradient: Node, x: Node, weight: Node | None, running_mean: Node, running_variance: Node,
    mean: Node, scale: Node, training: bool, eps: float, *_: Any,
) -> Node:  # fmt: skip
    if not training:
        mean, scale = running_mean, b.compute(call("rsqrt", call("add", running_variance, eps)), FLOAT)
    rank = len(x.shape)
    others = (0, *range(2, rank))
    statistics = b.along(mean, 1, rank), b.along(scale, 1, rank)
    return _gradients(
        b, gradient, x, *statistics, weight and b.along(weight, 1, rank), others * training, others
    )


@translates("native_layer_norm_backward")
def _layer_norm(
    b: Builder,
    gradient: Node,
    x: Node,
    shape: list[int],
    mean: Node,
    scale: Node,
    weight: Node | None,
    *_: Any,
) -> Node:
    axes, first = tuple(range(len(x.shape))), len(x.shape) - len(shape)
    return _gradients(b, gradient, x, mean, scale, weight, axes[first:], axes[:first])


@translates("native_group_norm_backward")
def _group_norm(
    b: Builder, gradient: Node, x: Node, mean: Node, scale: Node, weight: Node | None, batch: int,
    channels: int, field: int, groups: int, *_: Any,
) -> Node:  # fmt: skip
    gradient, x = (b.reshape(y, (batch, groups, channels // groups, field)) for y in (gradient, x))
    mean, scale = (b.reshape(y, (batch, groups, 1, 1)) for y in (mean, scale))
    weight = weight and b.reshape(weight, (groups, channels // groups, 1))
    return _gradients(b, gradient, x, mean, scale, weight, (2, 3), (0, 3))
