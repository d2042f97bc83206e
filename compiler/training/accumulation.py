"""Gradient accumulation. A step's first micro-batch overwrites what is there, so nothing clears it."""

from ...tiles.numbers import BOOL
from ..ir.expression import call
from ..ir.graph import Node
from ..ir.training import MICRO_BATCH, Training, weight_state
from .writer import Weight, Writer, minus, over, plus, weighted


class Accumulator:
    def __init__(self, writer: Writer, training: Training) -> None:
        self._writer, self._training = writer, training
        count = writer.state(MICRO_BATCH)
        self.is_first = writer.compute(call("eq", count, 0), BOOL)
        self._share = writer.compute(over(1, plus(count, 1)))
        self._rest = writer.compute(minus(1, self._share))
        writer.update(count, call("remainder", plus(count, 1), training.accumulation))

    def of(self, weight: Weight) -> Node:
        """The sum of its gradients so far, or their running mean."""
        writer, training, gradient = self._writer.at(weight.origin), self._training, weight.gradient
        name, dtype = weight_state(weight.name, "accumulator"), training.optimizer.accumulator_type
        state = writer.state(name, weight.state.shape, dtype, category="accumulator", like=weight.name)
        is_mean = training.averages and training.keeps_running_mean
        later = weighted((state, self._rest), (gradient, self._share)) if is_mean else plus(state, gradient)
        return writer.update(state, call("where", self.is_first, gradient, later))

    def total(self, name: str, scalar: Node) -> Node:
        state = self._writer.state(name, category="accumulator")
        return self._writer.update(state, call("where", self.is_first, scalar, plus(state, scalar)))
