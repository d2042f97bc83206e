"""Turns gradients into a step: accumulation, loss scaling and clipping, and then the optimizer's rule."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import inf

import numpy as np

from ...tiles.errors import Error, SettingError
from ...tiles.numbers import BOOL, HALF
from ...tiles.origin import NO_LINE, Origin
from ..ir.expression import Term, call
from ..ir.graph import Graph, Node, rewrite
from ..ir.names import tensor_names, tensor_to_anchor
from ..ir.ops import State
from ..ir.training import (
    GRADIENT,
    LOSS_SCALE,
    LOSS_SCALE_FACTOR,
    MAX_GRAD_NORM,
    MICRO_BATCH,
    OPTIMIZER,
    UPDATED,
    Backward,
    Training,
    weight_state,
)
from .rules import RULES, Group, Weight, accumulate_in_velocities
from .writer import Writer, minus, over, plus, times, weighted

# Automatic loss scaling halves the scale if more than this share of the gradients is near overflow.
_NEAR_OVERFLOW, _MOST_NEAR_OVERFLOW = float(np.finfo(HALF).max) / 8, 1e-7
_LARGEST_SCALE, _LARGEST_HALF_SCALE = 2.0**24, 2.0**15


def add_updates(graph: Graph, backward: Backward, training: Training, anchors: Sequence[str]) -> Graph:
    """The anchored tensors take the gradients' place among the outputs."""
    name = training.optimizer.rule
    step = Writer(Origin(f"{OPTIMIZER}:{name}", NO_LINE, "", role="update"))
    graph = _with_own_states(graph, backward, step, training.scales_automatically)
    results, gradients = graph.outputs[: -len(backward.weights)], graph.outputs[-len(backward.weights) :]
    tensors = tensor_names(graph)
    step.updates.update(graph.updates)
    weights = _weights(graph, dict(zip(backward.weights, gradients, strict=True)), training, step)
    _add_step(step, weights, training, backward)

    tensors |= {GRADIENT + name: x for name, x in zip(backward.weights, gradients, strict=True)}
    tensors |= {UPDATED + weight.name: step.updates[weight.state] for weight in weights}
    outputs = *results, *(tensor_to_anchor(tensors, name) for name in anchors)
    updates = tuple((state, value) for state, value in step.updates.items() if value is not state)
    ends = [*graph.nodes, *(node for pair in updates for node in pair)]
    return Graph(_in_order(ends), outputs, updates, graph.checks).pruned()


def _in_order(ends: Iterable[Node]) -> tuple[Node, ...]:
    order: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in order:
            for operand in node.inputs:
                visit(operand)
            order[node] = None

    for node in ends:
        visit(node)
    return tuple(order)


def _loss_scale(writer: Writer, is_automatic: bool) -> Term:
    given = writer.state(LOSS_SCALE, initial=1)
    return times(given, writer.state(LOSS_SCALE_FACTOR, initial=1)) if is_automatic else given


def _with_own_states(graph: Graph, backward: Backward, step: Writer, is_automatic: bool) -> Graph:
    """The backward pass gets its seed, and the trained tensors count as weights."""
    writer, trained = step.at(replace(step.origin, role="backward")), set(backward.weights)

    def rule(node: Node, _: object) -> Node | None:
        if isinstance(node.op, State) and node.op.name == LOSS_SCALE:
            seed = writer.compute(_loss_scale(writer, is_automatic))
            # With its label it is not copied, and so stays the state that the update reads.
            step.states.update({LOSS_SCALE: replace(seed, label=node.label)} if not is_automatic else {})
            return seed if is_automatic else step.states[LOSS_SCALE]
        is_weight = isinstance(node.op, State) and node.op.name in trained
        return (
            replace(node, op=State(node.op.name, "weight", laid_out_like=node.op.name))
            if is_weight and isinstance(node.op, State)
            else None
        )

    return rewrite(graph, rule)


def _weights(graph: Graph, gradients: dict[str, Node], training: Training, step: Writer) -> list[Weight]:
    """Those that the optimizer has."""
    states = {state.op.name: state for state, _ in graph.updates if isinstance(state.op, State)}
    first_readers = {x: node for node in reversed(graph.nodes) for x in node.inputs}
    weights = []
    for number, group in enumerate(training.optimizer.groups):
        for position, name in ((n, name) for n, name in enumerate(group.names) if name in gradients):
            state, gradient = states[name], gradients[name]
            if state.dtype.kind != "f":
                raise Error(
                    f"{name} is complex, and the optimizers take real weights. Use torch.view_as_real."
                )
            if training.accumulation > 1 and step.updates[state] is not state:
                raise Error(
                    f"forward changes {name} in place, which cannot be combined with gradient accumulation. "
                    "Compute a changed copy, or use gradientAccumulation(1)."
                )
            reader = first_readers.get(state, gradient).origins[0]
            origin = replace(reader, op=step.origin.op, role="update")
            weights.append(Weight(name, number, position, origin, state, step.updates[state], gradient))
    if not weights:
        raise Error(
            "The loss depends on none of the optimizer's parameters. Give the optimizer model.parameters(), "
            "and let some of them require a gradient."
        )
    return weights


def _add_step(step: Writer, weights: list[Weight], training: Training, backward: Backward) -> None:
    optimizer, parts = training.optimizer, training.accumulation
    each_time = step.at(replace(step.origin, role="backward")) if parts > 1 else step
    accumulator = _Accumulator(each_time, training) if parts > 1 else None
    scale = _loss_scale(step, training.scales_automatically)
    if training.scales_automatically:
        large = _count_large(each_time, weights)
        large = (
            accumulator.added(
                each_time, each_time.state("optimizer:large_gradients", category="accumulator"), large, False
            )
            if accumulator
            else large
        )
        _adjust_loss_scale(step, large, parts * sum(weight.state.size for weight in weights), backward)
        step = replace(step, is_finite=step.compute(call("lt", large, inf), BOOL))

    # The velocity takes each micro-batch's share, unless the step needs the gradient by itself.
    is_combined = optimizer.combines and not (optimizer.clips or training.scales_automatically)
    combined = {
        n
        for n, own in enumerate(optimizer.groups)
        if is_combined and accumulator and own.has_momentum and not own.is_nesterov
    }
    if accumulator:
        weights = [w if w.group in combined else replace(w, gradient=accumulator.of(w)) for w in weights]
    is_sum = parts > 1 and training.averages and not training.keeps_running_mean
    factor = step.compute(over(1 / parts if is_sum else 1, scale))
    if optimizer.clips:
        squares = step.total_of([step.at(w.origin).total(w.gradient, squares=True) for w in weights])
        norm, limit = times(call("sqrt", squares), factor), step.state(MAX_GRAD_NORM)
        factor = step.compute(times(factor, call("min", over(limit, norm), 1)))

    for number in dict.fromkeys(weight.group for weight in weights):
        own = [weight for weight in weights if weight.group == number]
        if accumulator and number in combined:
            share = over(1 / parts if training.averages else 1, scale)
            accumulate_in_velocities(
                Group(each_time, optimizer, number, own, share), step, accumulator.is_first
            )
        else:
            RULES[optimizer.rule](Group(step, optimizer, number, own, factor))


class _Accumulator:
    """A step's first micro-batch overwrites what is there, so nothing has to clear it."""

    def __init__(self, writer: Writer, training: Training) -> None:
        self._writer, self._training = writer, training
        count = writer.state(MICRO_BATCH)
        self.is_first = writer.compute(call("eq", count, 0), BOOL)
        self._share = writer.compute(over(1, plus(count, 1)))
        self._rest = writer.compute(minus(1, self._share))
        writer.update(count, call("remainder", plus(count, 1), training.accumulation))

    def of(self, weight: Weight) -> Node:
        writer, training = self._writer.at(replace(weight.origin, role="backward")), self._training
        name, dtype = weight_state(weight.name, "accumulator"), training.optimizer.accumulator_type
        state = writer.state(name, weight.state.shape, dtype, category="accumulator", like=weight.name)
        return self.added(writer, state, weight.gradient, training.averages and training.keeps_running_mean)

    def added(self, writer: Writer, state: Node, x: Node, averages: bool) -> Node:
        later = weighted((state, self._rest), (x, self._share)) if averages else plus(state, x)
        return writer.update(state, call("where", self.is_first, x, later))


def _count_large(writer: Writer, weights: Sequence[Weight]) -> Node:
    """The half gradients that are near overflow. One that has overflowed counts as infinitely many."""
    counts = []
    for weight in (weight for weight in weights if weight.gradient.dtype == HALF):
        size, own = call("abs", weight.gradient), writer.at(replace(weight.origin, role=writer.origin.role))
        marks = call(
            "where", call("lt", size, inf, dtype=HALF), call("gt", size, _NEAR_OVERFLOW, dtype=HALF), inf
        )
        counts.append(own.total(own.compute(marks, HALF)))
    if not counts:
        raise SettingError(
            "Automatic loss scaling needs float16 gradients, and the model has none. Use model.half(), or "
            "leave out setAutomaticLossScaling."
        )
    return writer.total_of(counts)


def _adjust_loss_scale(step: Writer, large: Node, gradients: int, backward: Backward) -> None:
    factor, largest = (
        step.states[LOSS_SCALE_FACTOR],
        _LARGEST_HALF_SCALE if backward.loss_type == HALF else _LARGEST_SCALE,
    )
    may_grow = call("le", times(_loss_scale(step, True), 2), largest, dtype=factor.dtype)
    is_too_large = call("gt", large, _MOST_NEAR_OVERFLOW * gradients, dtype=factor.dtype)
    step.update(factor, times(factor, call("where", is_too_large, 0.5, call("where", may_grow, 2, 1))))
