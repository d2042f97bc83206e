"""Gamma, error and Bessel functions, and the parts of a float."""

import math
from functools import partial

from ...tiles.numbers import FLOAT
from ..ir.expression import Call, Term, call
from ..ir.graph import Node
from .builder import Builder, UnsupportedError
from .pointwise import pointwise
from .table import translates


def _polygamma(order: int, x: Term) -> Call:
    if order == 0:
        return call("digamma", x)
    return call("mul", call("zeta", order + 1, x), (-1) ** (order + 1) * math.gamma(min(order, 170) + 1))


def _times_exp(scaled: str, sign: int, x: Term) -> Call:
    return call("mul", call(scaled, x), call("exp", call("mul", call("abs", x), sign)))


def _spherical_bessel(x: Term) -> Call:
    far = call("where", call("eq", call("abs", x), math.inf, dtype=FLOAT), 0, call("div", call("sin", x), x))
    return call("where", call("eq", x, 0, dtype=FLOAT), 1, far)


for _name in ("lgamma", "digamma", "erfc", "erfinv", "igamma", "igammac"):
    pointwise(_name, partial(call, _name))
for _name in ("erfcx", "ndtri", "i0e", "i1e"):
    pointwise(f"special_{_name}", partial(call, _name))
for _name in ("j0", "j1", "y0", "y1"):
    pointwise(f"special_bessel_{_name}", partial(call, _name))
for _order in (0, 1):
    pointwise(f"special_scaled_modified_bessel_k{_order}", partial(call, f"k{_order}e"))
    pointwise(f"special_modified_bessel_k{_order}", partial(_times_exp, f"k{_order}e", -1), in_float=True)
pointwise("i0 special_modified_bessel_i0", partial(_times_exp, "i0e", 1), in_float=True)
pointwise("special_i1 special_modified_bessel_i1", partial(_times_exp, "i1e", 1), in_float=True)
pointwise("special_spherical_bessel_j0", _spherical_bessel, in_float=True)
pointwise("special_zeta special_zeta.other_scalar special_zeta.self_scalar", partial(call, "zeta"))
pointwise("polygamma", _polygamma, in_float=True)


@translates("frexp.Tensor")
def _fraction_and_exponent(b: Builder, x: Node) -> Node:
    power = call("logb", x)
    exponent = call(
        "where", call("lt", call("abs", power), math.inf, dtype=FLOAT), call("add", power, 1), 0, dtype=FLOAT
    )
    return b.compute(exponent if b.result else call("ldexp", x, call("neg", exponent), dtype=FLOAT))


@translates("nextafter")
def _next_after(b: Builder, x: Node, towards: Node) -> Node:
    if b.dtype != FLOAT:
        raise UnsupportedError(f"on {b.dtype}; convert to float32 first")
    return b.compute(call("nextafter", x, towards))
