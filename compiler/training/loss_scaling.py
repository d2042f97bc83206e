"""Loss scaling. The automatic kind halves the scale if half gradients near overflow, and else doubles it."""

from collections import defaultdict
from collections.abc import Sequence
from math import inf

from ...tiles.errors import SettingError
from ...tiles.numbers import FLOAT, HALF, DType
from ..ir.expression import Term, call
from ..ir.graph import Node, Place
from ..ir.training import LOSS_SCALE, LOSS_SCALE_FACTOR, OPTIMIZER
from .accumulation import Accumulator, contributions
from .writer import Weight, Writer, times

_LARGE, _MOST_LARGE_SHARE = HALF.largest / 8, 1e-7  # PopTorch's
_LARGEST_SCALE, _LARGEST_HALF_SCALE = 2.0**24, 2.0**15  # the seed has the loss's type


def loss_scale(writer: Writer, is_automatic: bool) -> Term:
    given = writer.state(LOSS_SCALE)
    return times(given, writer.state(LOSS_SCALE_FACTOR, initial=1)) if is_automatic else given


def count_large(step: Writer, weights: Sequence[Weight], accumulator: Accumulator | None) -> Node:
    """A step's half gradients that are near overflow. One that is not finite counts as infinitely many."""
    if not any(weight.gradient.dtype == HALF for weight in weights):
        raise SettingError(
            "Automatic loss scaling needs float16 gradients, and the model has none. Use model.half(), or "
            "leave out setAutomaticLossScaling."
        )
    counts: dict[Place, list[Node]] = defaultdict(list)
    for weight, gradient in ((w, part) for w in weights for part in contributions(w.gradient)):
        size, own, dtype = call("abs", gradient), step.in_stage(gradient.place).at(weight), gradient.dtype
        is_large: Term = call("gt", size, _LARGE, dtype=HALF) if dtype == HALF else 0
        counts[gradient.place].append(
            own.total(own.compute(call("where", call("lt", size, inf, dtype=dtype), is_large, inf), HALF))
        )
    totals = {place: step.in_stage(place).total_of(own) for place, own in counts.items()}
    name = f"{OPTIMIZER}large_gradients"
    return step.total_of([accumulator.total(name, x, at) if accumulator else x for at, x in totals.items()])


def adjust_loss_scale(step: Writer, large: Node, gradients: int, loss_type: DType) -> None:
    factor, largest = (
        step.states[LOSS_SCALE_FACTOR],
        _LARGEST_HALF_SCALE if loss_type == HALF else _LARGEST_SCALE,
    )
    may_grow = call("le", times(loss_scale(step, True), 2), largest, dtype=FLOAT)
    is_too_large = call("gt", large, _MOST_LARGE_SHARE * gradients, dtype=FLOAT)
    step.update(factor, times(factor, call("where", is_too_large, 0.5, call("where", may_grow, 2, 1))))
