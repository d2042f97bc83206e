"""Quotients and remainders. As in torch, an integer divided by zero is an error."""

from functools import partial

from ...tiles.errors import Error
from ...tiles.numbers import BOOL, FLOAT
from ..ir.expression import Term, call
from ..ir.graph import Node
from .builder import Builder
from .lookups import checked
from .promotion import as_half, is_scalar, rounded, scaled_by
from .table import translates

_BY_ZERO = "an integer is divided by zero."


def _divide(op: str, b: Builder, x: Term, y: Node | float) -> Node:
    if b.dtype.kind == "f":
        return b.compute(call(op, rounded(x, b.dtype), rounded(y, b.dtype)))
    if isinstance(y, Node):
        zero = checked(b, b.compute(call("eq", y, 0, dtype=y.dtype), BOOL), _BY_ZERO)
        return b.compute(call(op, x, call("or", y, zero)))
    if y == 0:
        raise Error(f"{b.origins[0]}: {_BY_ZERO}")
    return b.compute(call(op, x, y))


def _repeating_axes(x: Node) -> list[int]:
    return [axis for axis in x.through_views()[1].repeating_axes() if x.shape[axis] > 1]


@translates("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode")
def _quotient(b: Builder, x: Term, y: Node | float, rounding: str | None = None) -> Node:
    op = "floor_divide" if rounding == "floor" else "div"
    if b.dtype.kind != "f":
        return _divide(op, b, x, y)
    if isinstance(x, Node) and not isinstance(y, Node) and (repeating := _repeating_axes(x)):
        for axis in repeating:  # as in the gradient of a mean: each value is divided once
            x = b.narrow(x, axis, 0, 1)
        return b.broadcast(_quotient(b, x, y, rounding), b.shape)
    if rounding == "trunc" and b.dtype.is_half and is_scalar(y):
        # Only a quotient by a scalar is truncated before it is rounded.
        return b.compute(call("trunc", call(op, as_half(x, b.dtype), y), dtype=FLOAT))
    quotient = scaled_by(op, x, y, b.dtype)
    return b.compute(call("trunc", quotient) if rounding == "trunc" else quotient)


translates("fmod.Tensor fmod.Scalar")(partial(_divide, "fmod"))
translates("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")(partial(_divide, "remainder"))
