"""Random ops. Each is arithmetic on uniform numbers from the tiles' own generators."""

import math
from typing import Any

from ...tiles.numbers import BOOL, FLOAT, LONG, DType, Shape
from ..ir.expression import Call, Term, call, elementwise
from ..ir.graph import Node
from .builder import Builder
from .scans import scan
from .sorts import sorted_positions
from .table import translates


def uniform(b: Builder, shape: Shape | None = None, dtype: DType = FLOAT) -> Node:
    """Floats from 0 up to 1, or integers of 63 bits."""
    return elementwise(_draw(b, dtype), dtype, b.origins, b.shape if shape is None else shape)


def _draw(b: Builder, dtype: DType) -> Call:
    return Call("random", (b.full(0, (), dtype),), dtype, b.next_random_key())


def _exponential(b: Builder, shape: Shape | None = None) -> Call:
    return call("neg", call("log1p", call("neg", uniform(b, shape))))


def _normal(b: Builder, mean: Term, deviation: Term) -> Call:
    """By the Box-Muller transform."""
    radius = call("sqrt", call("mul", _exponential(b), 2))
    standard = call("mul", radius, call("cos", call("mul", uniform(b), 2 * math.pi)))
    return call("add", call("mul", standard, deviation), mean, dtype=FLOAT)


def _between(b: Builder, low: float = 0, high: float = 1) -> Node:
    below_one = 1 - 2.0 ** -(b.dtype.mantissa_bits + 1)  # so that rounding never gives 1
    share = call("min", uniform(b), below_one) if b.dtype.is_half else uniform(b)
    return b.compute(call("add", call("mul", share, high - low), low, dtype=FLOAT))


def _integers(b: Builder, low: int, high: int) -> Node:
    return b.compute(call("add", call("remainder", uniform(b, dtype=LONG), high - low), low, dtype=LONG))


def _bernoulli(b: Builder, chance: Term) -> Node:
    return b.compute(call("lt", uniform(b), chance, dtype=FLOAT))


translates("rand rand.generator rand_like")(lambda b, *_: _between(b))
translates("uniform")(lambda b, _x, low, high, _generator: _between(b, low, high))
translates("randn randn.generator randn_like")(lambda b, *_: b.compute(_normal(b, 0, 1)))
translates("normal_functional")(lambda b, _x, mean, deviation, _: b.compute(_normal(b, mean, deviation)))
translates("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor normal.float_float")(
    lambda b, mean, deviation, *_: b.compute(_normal(b, mean, deviation))
)
translates("log_normal")(
    lambda b, _x, mean, deviation, _: b.compute(call("exp", _normal(b, mean, deviation), dtype=FLOAT))
)
translates("exponential")(lambda b, _x, rate, _: b.compute(call("div", _exponential(b), rate, dtype=FLOAT)))
translates("randint randint.generator")(lambda b, high, *_: _integers(b, 0, high))
translates("randint.low randint.low_generator")(lambda b, low, high, *_: _integers(b, low, high))
translates("randint_like")(lambda b, _x, high, *_: _integers(b, 0, high))
translates("randint_like.low_dtype random.from")(lambda b, _x, low, high, *_: _integers(b, low, high))
translates("random.to")(lambda b, _x, high, *_: _integers(b, 0, high))
translates("bernoulli")(lambda b, chance, _generator: _bernoulli(b, chance))
translates("bernoulli.p bernoulli.Tensor")(lambda b, _x, chance, _generator: _bernoulli(b, chance))


@translates("cauchy")
def _cauchy(b: Builder, _x: Node, median: float, width: float, *_: Any) -> Node:
    slope = call("tan", call("mul", call("sub", uniform(b), 0.5), math.pi))
    return b.compute(call("add", call("mul", slope, width), median, dtype=FLOAT))


@translates("geometric")
def _geometric(b: Builder, _x: Node, chance: float, *_: Any) -> Node:
    failures = call("floor", call("div", _exponential(b), -math.log1p(-chance) if chance < 1 else math.inf))
    return b.compute(call("add", failures, 1, dtype=FLOAT))


@translates("rrelu_with_noise_functional")
def _random_leak(
    b: Builder, x: Node, noise: Node, low: float, high: float, is_training: bool, *_: Any
) -> Node:
    is_positive = call("gt", x, 0, dtype=FLOAT)
    if not is_training:
        return (
            noise if b.result else b.compute(call("where", is_positive, x, call("mul", x, (low + high) / 2)))
        )
    slopes = b.shared(lambda: b.compute(call("where", is_positive, 1, _between(b, low, high))))
    return slopes if b.result else b.compute(call("mul", x, slopes))


@translates("randperm randperm.generator")
def _permutation(b: Builder, count: int, *_: Any) -> Node:
    return b.compute(sorted_positions(b, uniform(b), 0, count))


def dropped(x: Term, is_kept: Node, chance: float) -> Call:
    return call("mul", call("mul", x, is_kept), 1 / (1 - chance) if chance < 1 else 0, dtype=FLOAT)


def kept(b: Builder, shape: Shape, chance: float) -> Node:
    return elementwise(call("ge", _draw(b, FLOAT), chance, dtype=FLOAT), BOOL, b.origins, shape)


@translates("native_dropout")
def _dropout(b: Builder, x: Node, chance: float, is_training: bool | None) -> Node:
    if is_training is False:
        return b.full(1) if b.result else x
    is_kept = b.shared(lambda: kept(b, x.shape, chance))
    return is_kept if b.result else b.compute(dropped(x, is_kept, chance))


@translates("native_dropout_backward")
def _dropout_gradient(b: Builder, gradient: Node, is_kept: Node, scale: float) -> Node:
    return b.compute(call("mul", call("mul", gradient, is_kept), scale, dtype=FLOAT))


@translates("multinomial")
def _multinomial(b: Builder, weights: Node, count: int, with_replacement: bool, *_: Any) -> Node:
    axis, classes = len(weights.shape) - 1, weights.shape[-1]
    if not with_replacement or count == 1:
        # A race in which each class arrives at the rate of its weight.
        times = call("div", call("add", _exponential(b, weights.shape), 2**-25), weights)
        return sorted_positions(b, b.compute(times, FLOAT), axis, count)
    totals = b.reshape(scan(b, "add", b.compute(weights, FLOAT), axis), (*weights.shape[:-1], 1, classes))
    drawn = call("mul", uniform(b, (*b.shape, 1)), b.narrow(totals, axis + 1, classes - 1, 1))
    passed = b.compute(call("le", totals, drawn, dtype=FLOAT), BOOL)
    return b.reshape(b.compute(call("min", b.reduce("add", passed, (axis + 1,), LONG), classes - 1)))
