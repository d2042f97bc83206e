"""Batch, layer and group normalisation. Statistics are always computed in float32."""

from dataclasses import replace
from math import inf, prod
from typing import Any

import numpy as np

from ...tiles.numbers import FLOAT, Shape
from ..ir.expression import Term, call
from ..ir.graph import Node
from ..ir.ops import BatchNorm, Constant, Reduce
from ..ir.recipe import Recipe, computed, converted
from .builder import Builder
from .table import translates


def _normalised(b: Builder, x: Node, mean: Node, scale: Node, weight: Node | None, bias: Node | None) -> Node:
    product: tuple[Term, Term] = call("sub", x, mean), scale
    if weight is not None and prod(np.broadcast_shapes(scale.shape, weight.shape)) < x.size:
        product = product[0], b.compute(call("mul", scale, weight), FLOAT)
    elif weight is not None:
        product = call("mul", *product), weight
    return b.compute(
        call("mul", *product, dtype=FLOAT) if bias is None else call("fma", *product, bias, dtype=FLOAT)
    )


def _reciprocal_deviation(b: Builder, variance: Node, eps: float) -> Node:
    return b.compute(call("rsqrt", call("add", variance, eps)), FLOAT)


def _in_one_pass(b: Builder, x: Node, axes: Shape) -> tuple[Node, Node]:
    """The moments of a batch of halves, with no copy of it. They suffer where the mean dwarfs the spread."""
    mean = b.mean(x, axes)
    if not isinstance(mean.op, Reduce) or mean.inputs != (x,):
        return b.moments(x, axes)
    squares = replace(mean, op=replace(mean.op, squares=True))
    return mean, b.compute(call("max", call("sub", squares, call("mul", mean, mean)), 0), FLOAT)


def _statistics(
    b: Builder, x: Node, axes: Shape, eps: float, of_batch: bool = False
) -> tuple[Node, Node, Node]:
    """The mean, the variance and the reciprocal deviation, once for all of a norm's results."""

    def make() -> tuple[Node, Node, Node]:
        mean, variance = (
            _in_one_pass(b, x, axes)
            if of_batch and x.dtype.is_half and not b.settings.has_stable_norms
            else b.moments(x, axes)
        )
        return mean, variance, _reciprocal_deviation(b, variance, eps)

    return b.shared(make)


def _normalise(b: Builder, x: Node, axes: Shape, weight: Node | None, bias: Node | None, eps: float) -> Node:
    """The three results that torch's norms have: the output, the mean and the reciprocal deviation."""
    mean, _, scale = _statistics(b, x, axes, eps)
    mean = mean if x.size else b.reduce("add", x, axes, FLOAT)
    return b.reshape(
        [_normalised(b, x, mean, scale, weight, bias), b.compute(mean), b.compute(scale)][b.result]
    )


def _per_channel(b: Builder, x: Node, *vectors: Node | None) -> list[Any]:
    return [vector and b.along(vector, 1, len(x.shape)) for vector in vectors]


@translates("native_layer_norm")
def _layer_norm(
    b: Builder, x: Node, shape: list[int], weight: Node | None, bias: Node | None, eps: float
) -> Node:
    return _normalise(b, x, tuple(range(len(x.shape) - len(shape), len(x.shape))), weight, bias, eps)


@translates("native_group_norm")
def _group_norm(
    b: Builder, x: Node, weight: Node | None, bias: Node | None, batch: int, channels: int, field: int,
    groups: int, eps: float,
) -> Node:  # fmt: skip
    grouped = b.reshape(x, (batch, groups, channels // groups, field))
    weight, bias = (
        vector and b.reshape(vector, (groups, channels // groups, 1)) for vector in (weight, bias)
    )
    return _normalise(b, grouped, (2, 3), weight, bias, eps)


@translates("_native_batch_norm_legit.no_stats")
def _batch_statistics(b: Builder, x: Node, weight: Node | None, bias: Node | None, *rest: Any) -> Node:
    weight, bias = _per_channel(b, x, weight, bias)
    axes, eps = (0, *range(2, len(x.shape))), rest[-1]
    mean, _, scale = _statistics(b, x, axes, eps, of_batch=True)
    if b.result or not x.size:
        return _normalise(b, x, axes, weight, bias, eps)
    # One factor and one offset for each channel, as in torch.
    scale = scale if weight is None else b.compute(call("mul", scale, weight), FLOAT)
    offset = b.compute(call("sub", bias or 0, call("mul", mean, scale)), FLOAT)
    return b.compute(call("fma", x, scale, offset, dtype=FLOAT))


@translates("_native_batch_norm_legit_functional")
def _batch_norm_with_update(
    b: Builder, x: Node, weight: Node | None, bias: Node | None, mean: Node, variance: Node, training: bool,
    momentum: float, eps: float,
) -> Node:  # fmt: skip
    if b.result < 3:
        if training:
            return _batch_statistics(b, x, weight, bias, eps)
        return _batch_norm(b, x, weight, bias, mean, variance, momentum, eps)
    running = mean if b.result == 3 else variance
    if not training:
        return b.compute(running)
    seen_mean, seen_variance, _ = _statistics(b, x, (0, *range(2, len(x.shape))), eps, of_batch=True)
    count = x.size // running.size
    unbiased = count / (count - 1) if count > 1 else inf
    seen, share = (seen_mean, momentum) if b.result == 3 else (seen_variance, momentum * unbiased)
    return b.compute(call("fma", running, 1 - momentum, call("mul", b.reshape(seen), share), dtype=FLOAT))


@translates("_native_batch_norm_legit_no_training")
def _batch_norm(
    b: Builder, x: Node, weight: Node | None, bias: Node | None, mean: Node, variance: Node, _momentum: float,
    eps: float,
) -> Node:  # fmt: skip
    vectors = (weight, bias, mean, variance)
    if not all(vector is None or isinstance(vector.op, Constant) for vector in vectors):
        weight, bias, mean, variance = _per_channel(b, x, *vectors)
        return _normalised(b, x, mean, _reciprocal_deviation(b, variance, eps), weight, bias)
    scale = computed("rsqrt.default", computed("add.Tensor", _in_float(variance), eps))
    scale = scale if weight is None else computed("mul.Tensor", scale, _in_float(weight))
    shift = computed("neg.default", computed("mul.Tensor", _in_float(mean), scale))
    shift = shift if bias is None else computed("add.Tensor", _in_float(bias), shift)
    channels = (prod(mean.shape),)
    return b.node(BatchNorm(), [x, b.constant(scale, channels, FLOAT), b.constant(shift, channels, FLOAT)])


def _in_float(constant: Node) -> Recipe:
    assert isinstance(constant.op, Constant)
    return converted(constant.op.recipe, FLOAT)
