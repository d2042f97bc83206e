"""Sums, extremes, moments and softmax."""

from functools import partial
from math import inf, prod
from typing import Any, TypeAlias

from ...tiles.numbers import BOOL, FLOAT, INT, Shape
from ...tiles.program.vertices import Combine
from ..ir.expression import Call, Term, call
from ..ir.graph import Node
from ..ir.recipe import computed
from .builder import Builder, axes_of
from .table import translates

Dims: TypeAlias = int | list[int] | None


def _reduce(combine: Combine, b: Builder, x: Node, dims: Dims = None, *_: Any) -> Node:
    # Torch converts first, which matters only where the result's type is the narrower.
    x = b.compute(x) if b.dtype.itemsize <= x.dtype.itemsize else x
    return b.reshape(b.reduce(combine, x, axes_of(x, dims), b.dtype))


translates("sum.dim_IntList")(partial(_reduce, "add"))
translates("prod.dim_int")(partial(_reduce, "mul"))
translates("prod")(lambda b, x, _dtype: _reduce("mul", b, x))
translates("amax max")(partial(_reduce, "max"))
translates("amin min")(partial(_reduce, "min"))


@translates("any any.dim any.dims")
def _any(b: Builder, x: Node, dims: Dims = None, *_: Any) -> Node:
    axes = () if dims == [] else axes_of(x, dims)
    return b.reshape(b.compute(b.reduce("max", b.compute(x, BOOL), axes)))


@translates("mean.dim")
def _mean(b: Builder, x: Node, dims: Dims = None, *_: Any) -> Node:
    return b.reshape(b.mean(x, axes_of(x, dims), b.dtype))


translates("mean")(lambda b, x, _dtype: _mean(b, x))


def _moment(is_deviation: bool, b: Builder, x: Node, dims: Dims, correction: float | None, *_: Any) -> Node:
    lost_degrees = 1 if correction is None else correction
    mean, variance = b.shared(lambda: b.moments(x, axes_of(x, dims), lost_degrees))
    if b.result == 1:
        return b.reshape(b.compute(mean))
    return b.reshape(b.compute(call("sqrt", variance, dtype=FLOAT) if is_deviation else variance))


translates("var.correction var_mean.correction")(partial(_moment, False))
translates("std.correction std_mean.correction")(partial(_moment, True))


def norm_term(x: Term, order: float) -> Call:
    cheap = {0.0: call("ne", x, 0), 2.0: call("mul", x, x)}
    size = call("abs", x)
    return size if abs(order) == inf or order == 1 else cheap.get(order, call("pow", size, order))


def norm_root(total: Node, order: float) -> Term:
    if order in (0, 1, inf, -inf):
        return total
    return call("sqrt", total, dtype=FLOAT) if order == 2 else call("pow", total, 1 / order, dtype=FLOAT)


@translates("linalg_vector_norm")
def _norm(b: Builder, x: Node, order: float, dims: Dims, *_: Any) -> Node:
    combine: Combine = "max" if order == inf else "min" if order == -inf else "add"
    total = b.reduce(combine, b.compute(norm_term(x, order), FLOAT), axes_of(x, dims))
    return b.reshape(b.compute(norm_root(total, order)))


def _first_extreme(combine: Combine, b: Builder, x: Node, axes: Shape) -> Node:
    """The lowest position that holds the extreme, or a NaN."""
    shape = tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape))
    count = prod(shape)
    positions = b.reshape(b.constant(computed("arange.default", count), (count,), INT), shape)
    is_extreme = call("eq", x, b.reduce(combine, x, axes), dtype=x.dtype)
    if x.dtype.kind == "f":
        is_extreme = call("or", is_extreme, call("ne", x, x, dtype=x.dtype))
    return b.reduce("min", b.compute(call("where", is_extreme, positions, count), INT), axes, b.dtype)


def _position(combine: Combine, b: Builder, x: Node, dim: Dims, *_: Any) -> Node:
    return b.reshape(_first_extreme(combine, b, x, axes_of(x, dim)))


def _value_or_position(combine: Combine, b: Builder, *args: Any) -> Node:
    return _position(combine, b, *args) if b.result else _reduce(combine, b, *args)


translates("argmax")(partial(_position, "max"))
translates("argmin")(partial(_position, "min"))
translates("max.dim")(partial(_value_or_position, "max"))
translates("min.dim")(partial(_value_or_position, "min"))


@translates("_softmax")
def _softmax(b: Builder, x: Node, dim: int, *_: Any) -> Node:
    axes = axes_of(x, dim)
    powers = b.compute(call("exp", call("sub", x, b.reduce("max", x, axes)), dtype=FLOAT))
    scale = b.compute(call("reciprocal", b.reduce("add", powers, axes, FLOAT)), FLOAT)
    return b.compute(call("mul", powers, scale, dtype=FLOAT))


@translates("_log_softmax")
def _log_softmax(b: Builder, x: Node, dim: int, *_: Any) -> Node:
    axes = axes_of(x, dim)
    # Shifting twice is cheaper than keeping a vocabulary's scores in float32.
    shifted = call("sub", x, b.reduce("max", x, axes))
    total = b.reduce("add", b.compute(call("exp", shifted, dtype=FLOAT)), axes, FLOAT)
    return b.compute(call("sub", shifted, b.compute(call("log", total), FLOAT), dtype=FLOAT))
