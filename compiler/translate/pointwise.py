"""Arithmetic, comparisons and activations: each is an expression on its broadcast arguments."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...tiles.numbers import BOOL, FLOAT, LONG, DType
from ...tiles.vector_program import COMPARISONS
from ..expression import Call, Term, call, elementwise
from ..graph import Node
from .builder import Builder, UnsupportedError, require_float
from .table import translates


def _pointwise(names: str, formula: Callable[..., Term], in_float: bool = False) -> None:
    """`in_float` formulas have several steps, and round a half only once, as torch's kernels do."""

    @translates(names)
    def translation(b: Builder, *args: Any) -> Node:
        term = formula(*args)
        if in_float and isinstance(term, Call):
            require_float(b.dtype)
            term = call(term.op, *term.args, dtype=FLOAT)
        return elementwise(term, b.dtype, b.origins, b.shape)


def _scaled(x: Term, factor: float) -> Term:
    if factor == 1:
        return x
    return call("mul", x, factor) if isinstance(x, Node | Call) else x * factor


def _gate(x: Term) -> Call:
    return call("mul", call("clamp", call("add", x, 3), 0, 6), 1 / 6)


def _softplus(x: Term, beta: float = 1, threshold: float = 20) -> Call:
    scaled = _scaled(x, beta)
    smooth = _scaled(call("log1p", call("exp", scaled)), 1 / beta)
    return call("where", call("gt", scaled, threshold, dtype=FLOAT), x, smooth)


def _where_positive(x: Term, positive: Term, negative: Term) -> Call:
    return call("where", call("gt", x, 0, dtype=FLOAT), positive, negative)


def _elu(x: Term, alpha: float, scale: float, input_scale: float) -> Call:
    return _where_positive(
        x, _scaled(x, scale), _scaled(call("expm1", _scaled(x, input_scale)), alpha * scale)
    )


def _divide(x: Term, y: Term, mode: str | None = None) -> Call:
    if mode is not None:
        raise UnsupportedError("with a rounding mode")
    return call("div", x, y)


_SAME_NAME = "neg abs relu exp expm1 log log1p tanh sigmoid silu erf reciprocal sqrt rsqrt sin cos"
for _name in _SAME_NAME.split():
    _pointwise(_name, partial(call, _name))
for _name in ("and", "or", "xor"):
    _pointwise(f"bitwise_{_name}.Tensor bitwise_{_name}.Scalar logical_{_name}", partial(call, _name))

_pointwise("add.Tensor add.Scalar", lambda x, y, alpha: call("add", x, _scaled(y, alpha)))
_pointwise("sub.Tensor sub.Scalar", lambda x, y, alpha: call("sub", x, _scaled(y, alpha)))
_pointwise("mul.Tensor mul.Scalar", partial(call, "mul"))
_pointwise("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode", _divide)
_pointwise("tilesim::fma", partial(call, "fma"))
_pointwise("maximum", partial(call, "max"))
_pointwise("minimum", partial(call, "min"))
_pointwise("where.self", partial(call, "where"))
_pointwise("_to_copy", lambda x, *_: x)
_pointwise("logical_not", lambda x: call("xor", x, 1))
_pointwise("bitwise_not", lambda x: call("xor", x, -1))
_pointwise("isnan", lambda x: call("ne", x, x, dtype=x.dtype))
_pointwise("isinf", lambda x: call("eq", call("abs", x), math.inf, dtype=FLOAT))
_pointwise("sign", lambda x: call("sub", call("gt", x, 0, dtype=FLOAT), call("lt", x, 0, dtype=FLOAT)))
_pointwise("log2", lambda x: _scaled(call("log", x), 1 / math.log(2)), in_float=True)
_pointwise("log10", lambda x: _scaled(call("log", x), 1 / math.log(10)), in_float=True)
_pointwise("gelu", lambda x, approximate: call("gelu_tanh" if approximate == "tanh" else "gelu", x))
_pointwise("hardsigmoid", _gate, in_float=True)
_pointwise("hardswish", lambda x: call("mul", x, _gate(x)), in_float=True)
_pointwise("softplus", _softplus, in_float=True)
_pointwise("mish", lambda x: call("mul", x, call("tanh", _softplus(x))), in_float=True)
_pointwise("elu", _elu, in_float=True)
_pointwise("leaky_relu", lambda x, slope: _where_positive(x, x, call("mul", x, slope)))
_pointwise("_prelu_kernel", lambda x, slope: _where_positive(x, x, call("mul", x, slope)))


def _round(op: str, b: Builder, x: Node) -> Node:
    return b.compute(call(op, x)) if x.dtype.kind == "f" else x


for _name in ("floor", "ceil", "round", "trunc"):
    translates(_name)(partial(_round, _name))


@translates("clamp clamp.Tensor hardtanh")
def _clamp(b: Builder, x: Node, lo: Term | None, hi: Term | None) -> Node:
    if lo is not None and hi is not None:
        return b.compute(call("clamp", x, lo, hi))
    return b.compute(call("max", x, lo) if lo is not None else call("min", x, hi) if hi is not None else x)


@translates("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def _power(b: Builder, x: Term, exponent: Term) -> Node:
    cheap = {
        1: x,
        2: call("mul", x, x),
        3: call("mul", call("mul", x, x), x),
        0.5: call("sqrt", x),
        -0.5: call("rsqrt", x),
        -1: call("reciprocal", x),
    }
    if isinstance(exponent, int | float) and exponent in cheap:
        return b.compute(cheap[exponent])
    require_float(b.dtype)
    return b.compute(call("pow", x, exponent))


def _compare(op: str, b: Builder, x: Node, y: Node | float) -> Node:
    dtype = _common_type(x, y)
    if dtype.kind == "f" and not isinstance(y, Node):
        with np.errstate(over="ignore"):
            y = float(dtype.type(y))
    return b.compute(call(op, x, y, dtype=dtype), BOOL)


def _common_type(x: Node, y: Node | float) -> DType:
    """Torch's promotion: floats beat integers, and within a kind a tensor with axes beats a scalar."""
    sides = [side for side in (x, y) if isinstance(side, Node)]
    best = [side for side in sides if side.dtype.kind == "f"] or [
        side for side in sides if side.dtype != BOOL
    ]
    if isinstance(y, float) and x.dtype.kind != "f":
        return FLOAT
    best = [side for side in best if side.shape] or best
    return np.result_type(*(side.dtype for side in best)) if best else LONG


for _name in COMPARISONS:
    translates(f"{_name}.Tensor {_name}.Scalar")(partial(_compare, _name))
