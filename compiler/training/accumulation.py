"""Gradient accumulation. A step's first micro-batch overwrites what is there, so nothing clears it."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

from ...tiles.numbers import BOOL
from ..ir.expression import call
from ..ir.graph import Node, Place
from ..ir.ops import Aten
from ..ir.training import MICRO_BATCH, Training, weight_state
from .writer import Weight, Writer, as_found_later, minus, over, plus, times, weighted


class Counter(NamedTuple):
    """Each stage of a pipeline is at another micro-batch."""

    writer: Writer
    is_first: Node
    share: Node  # of this micro-batch in a running mean
    rest: Node


def contributions(gradient: Node) -> list[Node]:
    """From each stage that uses the weight, in order. A sum here would keep the earlier ones waiting."""
    terms = _terms(gradient)
    if all((x.shape, x.dtype) == (gradient.shape, gradient.dtype) for x in terms):
        parts = [part for x in terms for part in contributions(x)]
        if any(part.place != gradient.place for part in parts):
            return sorted(parts, key=lambda part: part.place)
    return [gradient]


def _terms(node: Node) -> tuple[Node, ...]:
    """Of a sum. Autograd may then copy it, to give it the weight's strides."""
    match node.op:
        case Aten(name="add.Tensor", args=(_, _, 1)) if len(node.inputs) == 2:
            return node.inputs
        case Aten(name="copy.default" | "clone.default" | "detach.default"):
            return node.inputs[-1:]
    return ()


def by_stage(step: Writer, gradient: Node) -> dict[Place, Node]:
    sums: dict[Place, Node] = {}
    for part in contributions(gradient):
        known = sums.get(part.place)
        sums[part.place] = step.in_stage(part.place).compute(plus(known, part), part.dtype) if known else part
    return sums


class Accumulator:
    def __init__(self, step: Writer, training: Training, replicas: int) -> None:
        self._step, self._training, self._replicas = step, training, replicas
        self.counter = cache(self._counter)
        self.is_mean = training.averages and training.keeps_running_mean  # over the replicas too

    def _counter(self, place: Place) -> Counter:
        writer = self._step.in_stage(place)
        count = writer.state(MICRO_BATCH + f":{place.stage}" * bool(place.stage))
        share = writer.compute(over(1, plus(count, 1)))
        writer.update(count, call("remainder", plus(count, 1), self._training.accumulation))
        return Counter(
            writer, writer.compute(call("eq", count, 0), BOOL), share, writer.compute(minus(1, share))
        )

    def of(self, weight: Weight) -> list[Node]:
        """The sums of its gradients, or their running means.

        The stages of a chip share a sum. They cannot share a mean, which each would weigh by its own count.
        """
        states: dict[object, Node] = {}
        for place, gradient in by_stage(self._step, weight.gradient).items():
            counter, key = self.counter(place), place if self.is_mean else place.chip
            writer = counter.writer.at(weight)
            if key in states:
                state = as_found_later(states[key], place)
                writer.update(state, plus(state, gradient))
                continue
            name = weight_state(weight.name, "accumulator" + f" {len(states) + 1}" * bool(states))
            dtype = self._training.optimizer.accumulator_type
            state = writer.state(name, weight.state.shape, dtype, category="accumulator", like=weight.name)
            term = times(gradient, 1 / self._replicas) if self.is_mean and self._replicas > 1 else gradient
            mean = weighted((state, counter.rest), (term, counter.share))
            writer.update(
                state, call("where", counter.is_first, term, mean if self.is_mean else plus(state, term))
            )
            states[key] = replace(state, place=place)
        return [as_found_later(state, state.place) for state in states.values()]

    def total(self, name: str, scalar: Node, place: Place) -> Node:
        writer, is_first, *_ = self.counter(place)
        state = writer.state(name + f":{place.stage}" * bool(place.stage), category="accumulator")
        writer.update(state, call("where", is_first, scalar, plus(state, scalar)))
        return as_found_later(state, place)
