"""Quotients and remainders. As in torch, an integer divided by zero is an error."""

from functools import partial

from ...tiles.errors import Error
from ...tiles.numbers import BOOL
from ..expression import Term, call
from ..graph import Node
from .builder import Builder
from .lookups import checked
from .table import translates

_BY_ZERO = "an integer is divided by zero."


def _divide(op: str, b: Builder, x: Term, y: Node | float) -> Node:
    if b.dtype.kind == "f":
        return b.compute(call(op, x, y))
    if isinstance(y, Node):
        zero = checked(b, b.compute(call("eq", y, 0, dtype=y.dtype), BOOL), _BY_ZERO)
        return b.compute(call(op, x, call("or", y, zero)))
    if y == 0:
        raise Error(f"{b.origins[0]}: {_BY_ZERO}")
    return b.compute(call(op, x, y))


@translates("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def _quotient(b: Builder, x: Term, y: Node | float, rounding: str | None = None) -> Node:
    if rounding == "trunc" and b.dtype.kind == "f":
        return b.compute(call("trunc", call("div", x, y)))
    return _divide("floor_divide" if rounding == "floor" else "div", b, x, y)


translates("fmod.Tensor fmod.Scalar")(partial(_divide, "fmod"))
translates("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")(partial(_divide, "remainder"))
