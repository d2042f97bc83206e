"""Batch, layer and group normalisation. Statistics are always computed in float32."""

from math import prod
from typing import Any

from ...tiles.numbers import FLOAT, Shape
from ..ir.expression import Call, call
from ..ir.graph import Node
from ..ir.ops import BatchNorm, Constant
from ..ir.recipe import Recipe, computed, converted
from .builder import Builder
from .table import translates


def _affine(b: Builder, normal: Call, weight: Node | None, bias: Node | None) -> Node:
    for op, operand in (("mul", weight), ("add", bias)):
        if operand is not None:
            normal = call(op, normal, operand, dtype=FLOAT)
    return b.compute(normal)


def _standardise(b: Builder, x: Node, mean: Node, variance: Node, eps: float) -> tuple[Call, Node]:
    """The standard scores, and the reciprocal of the deviation."""
    scale = b.compute(call("rsqrt", call("add", variance, eps)), FLOAT)
    return call("mul", call("sub", x, mean), scale, dtype=FLOAT), scale


def _normalise(b: Builder, x: Node, axes: Shape, weight: Node | None, bias: Node | None, eps: float) -> Node:
    """The three results that torch's norms have: the output, the mean and the reciprocal deviation."""
    mean = b.mean(x, axes) if x.size else b.reduce("add", x, axes, FLOAT)
    normal, scale = _standardise(b, x, mean, b.variance(x, mean, axes), eps)
    return b.reshape([_affine(b, normal, weight, bias), b.compute(mean), b.compute(scale)][b.result])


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
    return _normalise(b, x, (0, *range(2, len(x.shape))), weight, bias, eps=rest[-1])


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
    axes = (0, *range(2, len(x.shape)))
    seen = b.mean(x, axes) if b.result == 3 else b.variance(x, b.mean(x, axes), axes, lost_degrees=1)
    blend = call("mul", running, 1 - momentum), call("mul", b.reshape(seen), momentum)
    return b.compute(call("add", *blend, dtype=FLOAT))


@translates("_native_batch_norm_legit_no_training")
def _batch_norm(
    b: Builder, x: Node, weight: Node | None, bias: Node | None, mean: Node, variance: Node, _momentum: float,
    eps: float,
) -> Node:  # fmt: skip
    vectors = (weight, bias, mean, variance)
    if not all(vector is None or isinstance(vector.op, Constant) for vector in vectors):
        weight, bias, mean, variance = _per_channel(b, x, *vectors)
        return _affine(b, _standardise(b, x, mean, variance, eps)[0], weight, bias)
    scale = computed("rsqrt.default", computed("add.Tensor", _in_float(variance), eps))
    scale = scale if weight is None else computed("mul.Tensor", scale, _in_float(weight))
    shift = computed("neg.default", computed("mul.Tensor", _in_float(mean), scale))
    shift = shift if bias is None else computed("add.Tensor", _in_float(bias), shift)
    channels = (prod(mean.shape),)
    return b.node(BatchNorm(), [x, b.constant(scale, channels, FLOAT), b.constant(shift, channels, FLOAT)])


def _in_float(constant: Node) -> Recipe:
    assert isinstance(constant.op, Constant)
    return converted(constant.op.recipe, FLOAT)
