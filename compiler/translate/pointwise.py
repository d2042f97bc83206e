"""Arithmetic, comparisons and activations: each is an expression on its broadcast arguments."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from ...tiles.errors import Error
from ...tiles.numbers import BOOL, FLOAT, nearest
from ...tiles.program.vector_program import COMPARISONS
from ..ir.expression import Call, Term, call, elementwise
from ..ir.graph import Node
from .builder import Builder, require_float
from .promotion import as_half, common_type, rounded, scaled_by
from .table import translates


def pointwise(names: str, formula: Callable[..., Term], in_float: bool = False) -> None:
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


def _unless_nan(op: str, x: Node, y: Node) -> Call:
    """Where just one of the two is NaN, the other."""
    return call(f"f{op}" if common_type(x, y).kind == "f" else op, x, y)


def _is_nan(x: Node) -> Call:
    return call("ne", x, x, dtype=x.dtype)


def _round_to(x: Term, decimals: int) -> Call:
    there, back = ("mul", "div") if decimals >= 0 else ("div", "mul")
    return call(back, call("round", call(there, x, 10.0 ** abs(decimals))), 10.0 ** abs(decimals))


def _angle(x: Node) -> Call:
    return call("where", _is_nan(x), x, call("mul", call("lt", x, 0, dtype=FLOAT), math.pi))


_SAME_NAME = """
    neg abs relu exp exp2 expm1 log log2 log10 log1p sigmoid silu erf reciprocal sqrt rsqrt hypot gcd
    sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh
"""
for _name in _SAME_NAME.split():
    pointwise(_name, partial(call, _name))
for _name in ("and", "or", "xor"):
    pointwise(f"bitwise_{_name}.Tensor bitwise_{_name}.Scalar logical_{_name}", partial(call, _name))
    pointwise(f"bitwise_{_name}.Scalar_Tensor", partial(call, _name))
for _name, _operator in (("left", "__lshift__"), ("right", "__rshift__")):
    _forms = [f"bitwise_{_name}_shift.{form}" for form in ("Tensor", "Tensor_Scalar", "Scalar_Tensor")]
    pointwise(f"{' '.join(_forms)} {_operator}.Tensor {_operator}.Scalar", partial(call, f"shift_{_name}"))

pointwise("tilesim::fma", partial(call, "fma"))
pointwise("maximum", partial(call, "max"))
pointwise("minimum", partial(call, "min"))
pointwise("fmax", partial(_unless_nan, "max"))
pointwise("fmin", partial(_unless_nan, "min"))
pointwise("lcm", lambda x, y: call("abs", call("mul", call("div", x, call("gcd", x, y)), y)))
pointwise("where.self", partial(call, "where"))
pointwise("_to_copy prims::convert_element_type", lambda x, *_: x)
pointwise("logical_not", lambda x: call("xor", x, 1))
pointwise("bitwise_not", lambda x: call("xor", x, -1))
pointwise("isnan", _is_nan)
pointwise("isinf", lambda x: call("eq", call("abs", x), math.inf, dtype=FLOAT))
pointwise("sign", lambda x: call("sub", call("gt", x, 0, dtype=FLOAT), call("lt", x, 0, dtype=FLOAT)))
pointwise("signbit", lambda x: call("lt", call("copysign", 1, x), 0, dtype=FLOAT))
pointwise("copysign.Tensor copysign.Scalar", partial(call, "copysign"))
pointwise("angle", _angle)
pointwise("round.decimals", _round_to, in_float=True)
pointwise("gelu", lambda x, approximate: call("gelu_tanh" if approximate == "tanh" else "gelu", x))
pointwise("hardsigmoid", _gate, in_float=True)
pointwise("hardswish", lambda x: call("mul", x, _gate(x)), in_float=True)
pointwise("softplus", _softplus, in_float=True)
pointwise("mish", lambda x: call("mul", x, call("tanh", _softplus(x))), in_float=True)
pointwise("elu", _elu, in_float=True)
pointwise("leaky_relu", lambda x, slope: _where_positive(x, x, call("mul", x, slope)))
pointwise("_prelu_kernel", lambda x, slope: _where_positive(x, x, call("mul", x, slope)))


def _add(op: str, b: Builder, x: Term, y: Term, alpha: float) -> Node:
    if b.dtype.kind == "f" and alpha != 1 and isinstance(y, Node):
        # One instruction, which does not round the product. Nor does torch.
        x, y = (as_half(x, b.dtype), as_half(y, b.dtype)) if b.dtype.is_half else (x, y)
        return b.compute(call("fma", y, rounded(alpha if op == "add" else -alpha, b.dtype), x, dtype=FLOAT))
    if b.dtype.is_half and alpha != 1:
        return b.compute(
            call(op, as_half(x, b.dtype), _scaled(as_half(y, b.dtype), rounded(alpha, b.dtype)), dtype=FLOAT)
        )
    return b.compute(call(op, rounded(x, b.dtype), _scaled(rounded(y, b.dtype), alpha)))


translates("add.Tensor add.Scalar")(partial(_add, "add"))
translates("sub.Tensor sub.Scalar")(partial(_add, "sub"))


@translates("mul.Tensor mul.Scalar")
def _multiply(b: Builder, x: Term, y: Term) -> Node:
    return b.compute(scaled_by("mul", x, y, b.dtype))


@translates("ldexp.Tensor")
def _times_power_of_two(b: Builder, x: Node, exponent: Node) -> Node:
    if x.dtype.kind == "f" and exponent.dtype.kind != "f":
        # The power alone may be out of range.
        return b.compute(call("ldexp", x, exponent, dtype=FLOAT))
    dtype = exponent.dtype if exponent.dtype.kind == "f" else FLOAT
    return _multiply(b, x, b.compute(call("pow", 2, exponent), dtype))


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
        3: call("mul", call("mul", x, x), x, dtype=FLOAT if b.dtype.is_half else None),
        0.5: call("sqrt", x),
        -0.5: call("rsqrt", x),
        -1: call("reciprocal", x),
    }
    if isinstance(exponent, int | float) and exponent in cheap and (exponent > 0 or b.dtype.kind == "f"):
        return b.compute(cheap[exponent])
    if b.dtype.kind != "f" and isinstance(exponent, int) and exponent < 0:
        raise Error(
            f"{b.origins[0]} raises integers to a negative power. Convert them to a float type first."
        )
    return b.compute(call("pow", rounded(x, b.dtype), rounded(exponent, b.dtype)))


def _compare(op: str, b: Builder, x: Node, y: Node | float) -> Node:
    dtype = common_type(x, y)
    if dtype.kind == "f" and not isinstance(y, Node):
        y = nearest(y, dtype)
    return b.compute(call(op, x, y, dtype=dtype), BOOL)


for _name in COMPARISONS:
    translates(f"{_name}.Tensor {_name}.Scalar")(partial(_compare, _name))
