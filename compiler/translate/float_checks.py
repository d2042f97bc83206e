"""Stops the chip where an op's result has a worse kind of value than any of its operands."""

import math
from functools import partial, reduce
from typing import Any

from ...tiles.numbers import BOOL, FLOAT, INT
from ..ir.expression import Term, call
from ..ir.graph import Node
from .builder import Builder
from .lookups import checked
from .table import translates

WORST, CHECK = "tilesim::worst_float", "tilesim::check_floats"
FINITE, INFINITE, NAN = range(3)

_MESSAGE = (
    "a floating-point exception: an invalid operation, a division by zero or an overflow. "
    "Without Precision.enableFloatingPointExceptions, it gives NaN or an infinity."
)


def worst_of_numbers(value: Any) -> int:
    if isinstance(value, list | tuple):
        return max(map(worst_of_numbers, value), default=FINITE)
    if not isinstance(value, float) or math.isfinite(value):
        return FINITE
    return NAN if math.isnan(value) else INFINITE


@translates(WORST)
def _worst(b: Builder, x: Node) -> Node:
    # A maximum keeps a NaN.
    size = b.reshape(b.reduce("max", b.compute(call("abs", x), x.dtype), tuple(range(len(x.shape)))))
    is_nan, is_infinite = call("ne", size, size, dtype=FLOAT), call("eq", size, math.inf, dtype=FLOAT)
    return b.compute(call("where", is_nan, NAN, call("where", is_infinite, INFINITE, FINITE)))


@translates(CHECK)
def _check(b: Builder, worst_number: int, result: Node, *operands: Node) -> Node:
    terms: list[Term] = [*operands, worst_number]
    return checked(
        b, b.compute(call("gt", result, reduce(partial(call, "max"), terms), dtype=INT), BOOL), _MESSAGE
    )
