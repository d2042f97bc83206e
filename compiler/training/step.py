"""Turns gradients into a step: accumulation, loss scaling and clipping, and then the optimizer's rule."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf

from ...tiles.errors import Error
from ...tiles.numbers import BOOL
from ...tiles.origin import NO_LINE, Origin
from ..ir.expression import call
from ..ir.graph import Graph, IsExclusive, Node, Place, rewrite
from ..ir.names import tensor_names, tensor_to_anchor
from ..ir.ops import State
from ..ir.training import (
    FINAL_LOSS_SCALE,
    GRADIENT,
    LOSS_SCALE,
    MAX_GRAD_NORM,
    OPTIMIZER,
    UPDATED,
    Backward,
    ParameterGroup,
    Training,
)
from .accumulation import Accumulator, by_stage, contributions
from .loss_scaling import adjust_loss_scale, count_large, loss_scale
from .rules import RULES, Group, accumulate_in_velocities
from .writer import STEP_STAGE, Weight, Writer, over, plus, times


def add_updates(
    graph: Graph, backward: Backward, training: Training, anchors: Sequence[str], replicas: int
) -> Graph:
    """The anchored tensors take the gradients' place among the outputs."""
    name = training.optimizer.rule
    # Unless the step has to wait for more gradients, each weight is updated as soon as it has its own.
    waits = training.accumulation * replicas > 1 or len({node.place for node in graph.nodes}) > 1
    place = Place(STEP_STAGE, 0, training.accumulation, wave=1) if waits else graph.nodes[0].place
    step = Writer(Origin(f"{OPTIMIZER}:{name}", NO_LINE, "", role="update"), place)
    graph = _with_own_states(graph, backward, step, training.scales_automatically)
    results, gradients = graph.outputs[: -len(backward.weights)], graph.outputs[-len(backward.weights) :]
    tensors = tensor_names(graph)
    step.updates.update(graph.updates)
    weights = _weights(graph, dict(zip(backward.weights, gradients, strict=True)), training, step)
    _add_step(step, weights, training, backward, replicas)

    tensors |= {GRADIENT + name: x for name, x in zip(backward.weights, gradients, strict=True)}
    tensors |= {UPDATED + weight.name: step.updates[weight.state] for weight in weights}
    tensors[FINAL_LOSS_SCALE] = step.in_stage(graph.nodes[0].place).compute(
        loss_scale(step, training.scales_automatically)
    )
    outputs = *results, *(tensor_to_anchor(tensors, name) for name in anchors)
    updates = tuple((state, value) for state, value in step.updates.items() if value is not state)
    return graph.with_ends(graph.nodes, outputs, updates)


def _with_own_states(graph: Graph, backward: Backward, step: Writer, is_automatic: bool) -> Graph:
    """The backward pass gets its seed, and the trained tensors count as weights."""
    trained = set(backward.weights)
    seeded = (n.place for n in graph.nodes for x in n.inputs if getattr(x.op, "name", "") == LOSS_SCALE)
    seeding = step.in_stage(min(seeded, default=graph.nodes[0].place))

    def rule(node: Node, _: IsExclusive) -> Node | None:
        if not isinstance(op := node.op, State):
            return None
        if op.name == LOSS_SCALE:
            step.states[LOSS_SCALE] = replace(node, op=replace(op, category="optimizer_state"))
            return seeding.compute(loss_scale(step, is_automatic))
        return (
            replace(node, op=State(op.name, "weight", laid_out_like=op.name)) if op.name in trained else None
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
            reader, value = first_readers.get(state, gradient), step.updates[state]
            weights.append(
                Weight(name, number, position, reader.origins[0], state, value, gradient, reader.place.chip)
            )
    if not weights:
        raise Error(
            "The loss depends on none of the optimizer's parameters. Give the optimizer model.parameters(), "
            "and let some of them require a gradient."
        )
    return weights


def _add_step(
    step: Writer, weights: list[Weight], training: Training, backward: Backward, replicas: int
) -> None:
    optimizer, parts = training.optimizer, training.accumulation * replicas
    accumulator = Accumulator(step, training, replicas) if training.accumulation > 1 else None
    scale = loss_scale(step, training.scales_automatically)
    if training.scales_automatically:
        large = step.all_reduce(count_large(step, weights, accumulator), replicas)
        adjust_loss_scale(
            step, large, parts * sum(weight.state.size for weight in weights), backward.loss_type
        )
        step = replace(step, is_finite=step.compute(call("lt", large, inf), BOOL))

    combined = {n for n, group in enumerate(optimizer.groups) if _needs_no_accumulators(group, training)}
    combined -= {w.group for w in weights if not accumulator or _is_from_other_stages(w)}
    weights = [w if w.group in combined else _with_total(step, w, accumulator, replicas) for w in weights]
    mean = 1 / parts if training.averages else 1
    factor = step.compute(over(1 if accumulator and accumulator.is_mean else mean, scale))
    if optimizer.clips:
        squares = step.total_of([step.at(w).total(w.gradient, squares=True) for w in weights])
        norm, limit = times(call("sqrt", squares), factor), step.state(MAX_GRAD_NORM)
        factor = step.compute(times(factor, call("min", over(limit, norm), 1)))

    for number in dict.fromkeys(weight.group for weight in weights):
        own = [weight for weight in weights if weight.group == number]
        if accumulator and number in combined:
            for place in dict.fromkeys(w.gradient.place for w in own):
                writer, is_first, *_ = accumulator.counter(place)
                there = [w for w in own if w.gradient.place == place]
                group = Group(writer, optimizer, number, there, over(mean, scale))
                accumulate_in_velocities(group, step, is_first, replicas)
        else:
            RULES[optimizer.rule](Group(step, optimizer, number, own, factor))


def _with_total(step: Writer, weight: Weight, accumulator: Accumulator | None, replicas: int) -> Weight:
    """Its gradient over all micro-batches, replicas and chips."""
    parts = accumulator.of(weight) if accumulator else list(by_stage(step, weight.gradient).values())
    writer, (first, *others) = step.at(weight), parts
    total = writer.compute(plus(first, *others), first.dtype) if others else first
    return replace(weight, gradient=writer.all_reduce(total, replicas))


def _is_from_other_stages(weight: Weight) -> bool:
    return len(contributions(weight.gradient)) > 1 or weight.gradient.place.chip != weight.chip


def _needs_no_accumulators(group: ParameterGroup, training: Training) -> bool:
    """The velocity can take each micro-batch's share, unless the step needs the gradient by itself."""
    needs_gradient = group.is_nesterov or training.optimizer.clips or training.scales_automatically
    return training.optimizer.combines and group.has_momentum and not needs_gradient
