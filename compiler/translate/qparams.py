"""The scale and the zero point for a range, as torch's C++ chooses them.

Torch divides in float64, and one bit there can move the zero point, and with it every code. The tiles get
the same from float32 and the remainders that `fma` gives exactly.
"""

from math import inf

from ...tiles.numbers import FLOAT, nearest
from ..ir.expression import Call, Term, call
from ..ir.graph import Node
from .builder import Builder
from .table import translates

SMALLEST_SCALE = nearest(6.1e-5, FLOAT)
SCALE_OF_ZEROS = 0.1
_FRACTION_BITS = 52  # of a float64


def _less(x: Term, y: Term) -> Call:
    return call("lt", x, y, dtype=FLOAT)


def _remainder(dividend: Term, quotient: Term, divisor: Term) -> Call:
    return call("fma", call("neg", quotient), divisor, dividend)


def _step(below: Term, above: Term, steps: int) -> Call:
    """(below + above) / steps, rounded once."""
    span = call("add", below, above)
    lost = call("sub", call("min", below, above), call("sub", span, call("max", below, above)))
    rough = call("div", span, steps)
    return call("add", rough, call("div", call("add", _remainder(span, rough, steps), lost), steps))


def _binade(x: Term) -> Call:
    return call("ldexp", 1, call("floor", call("log2", x)))


def _lean_in_float64(below: Term, above: Term, steps: int, scale: Term, tie: Term) -> Call:
    """Has the sign of `below / scale - tie`, for a scale that is still a float64."""
    rest = call("sub", steps, tie)
    product = call("mul", above, tie)
    exact = call("add", call("neg", _remainder(product, below, rest)), _remainder(product, above, tie))
    # On the tie itself, as for a range like [-1, 1], the rounding of the scale decides, if it shows.
    span = call("div", call("add", below, above), _binade(scale))
    dropped = call("fmod", call("mul", span, 2.0**_FRACTION_BITS), steps)
    dropped = call("where", _less(steps / 2, dropped), call("sub", dropped, steps), dropped)
    shows = _less(call("mul", span, _binade(tie)), call("mul", call("abs", dropped), call("mul", tie, 2)))
    return call("where", call("ne", exact, 0, dtype=FLOAT), exact, call("where", shows, dropped, 0))


@translates("tilesim::choose_qparams")
def _choose_qparams(b: Builder, low: Node, high: Node, first: int, last: int, in_float64: bool) -> Node:
    below, above, steps = call("max", call("neg", low), 0), call("max", high, 0), last - first
    step = b.shared(lambda: b.compute(_step(below, above, steps)))
    is_zero = call("eq", call("reciprocal", step), inf, dtype=FLOAT)
    wanted = call("where", is_zero, SCALE_OF_ZEROS, step)
    scale = call("max", wanted, SMALLEST_SCALE)
    if b.result == 0:
        return b.compute(scale)

    # The range grows with the scale. The zero point is counted from one of its ends.
    growth = call("div", scale, wanted)
    below, above = call("mul", below, growth), call("mul", above, growth)
    distance: Term = below
    end: Term = first
    if not in_float64:
        from_first = _less(call("div", call("sub", below, above), scale), abs(last) - abs(first))
        distance = call("where", from_first, below, call("neg", above))
        end = call("where", from_first, first, last)
    tie = call("add", call("floor", call("div", distance, scale)), 0.5)
    lean = _remainder(distance, tie, scale)
    if in_float64:
        is_replaced = call("ne", scale, step, dtype=FLOAT)
        lean = call("where", is_replaced, lean, _lean_in_float64(below, above, steps, scale, tie))
    nudge = call("mul", call("sub", _less(0, lean), _less(lean, 0)), 0.25)
    return b.compute(call("clamp", call("round", call("add", call("add", end, tie), nudge)), first, last))
