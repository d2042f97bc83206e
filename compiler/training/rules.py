"""The optimizers' update rules. Scalars are combined first, so that each state takes one short pass."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from ...tiles.numbers import FLOAT, DType
from ..ir.expression import Term, call
from ..ir.graph import Node
from ..ir.ops import Constant
from ..ir.recipe import computed
from ..ir.training import STEPS, VELOCITY_SCALE, Optimizer, ParameterGroup, group_state, weight_state
from .writer import Weight, Writer, as_found_later, minus, over, plus, times, weighted


@dataclass(frozen=True)
class Group:
    """Indexing it gives a hyperparameter."""

    writer: Writer
    optimizer: Optimizer
    number: int
    weights: list[Weight]
    unscaling: Term  # gives the true gradient from a weight's

    @property
    def options(self) -> ParameterGroup:
        return self.optimizer.groups[self.number]

    def __getitem__(self, name: str) -> Node:
        return self.writer.state(group_state(self.number, name))

    @cached_property
    def factor(self) -> Node:
        return self.writer.compute(times(self.unscaling, self["direction"]))

    @cached_property
    def decay(self) -> Node:
        """What is left of a weight that decays by itself."""
        return self.writer.compute(minus(1, times(self["lr"], self["weight_decay"])))

    def gradient(self, weight: Weight) -> Term:
        """With the decay, unless that is decoupled."""
        decay = [] if self.options.decouples_decay else [(weight.value, self["weight_decay"])]
        return weighted((weight.gradient, self.factor), *decay)

    def state(self, weight: Weight, name: str, dtype: DType, initial: float = 0) -> Node:
        return self.writer.state(
            weight_state(weight.name, name), weight.state.shape, dtype, initial, like=weight.name
        )

    def average(self, weight: Weight, state: Node, rate: str, new: Term) -> Node:
        return self.update(weight, state, weighted((state, self[rate]), (new, self[f"1 - {rate}"])))

    def mean_square(self, weight: Weight, state: Node, rate: str, gradient: Term) -> Term:
        """To divide by. A half may round it to 0, but it is no less than this step's share."""
        square = times(gradient, gradient)
        mean = self.average(weight, state, rate, square)
        return call("max", mean, times(square, self[f"1 - {rate}"])) if state.dtype.is_half else mean

    def update(self, weight: Weight, state: Node, term: Term) -> Node:
        return self.writer.at(weight).update(state, term)

    def count_step(self) -> Node:
        """Weights without a gradient take none."""
        shape, trained = (len(self.options.names),), {weight.position for weight in self.weights}
        marks = computed("tensor", tuple(float(n in trained) for n in range(shape[0])))
        steps = self.writer.state(group_state(self.number, STEPS), shape)
        return self.writer.update(steps, plus(steps, Node(Constant(marks, shape), (), shape, FLOAT)))


def _velocity_factors(group: Group, step: Writer) -> tuple[Node, Node, Node]:
    """Of the old velocity, the gradient and the weight. The stored scale is 0 until the first step."""
    compute, stored, wanted = group.writer.compute, group[VELOCITY_SCALE], group["velocity_scaling"]
    has_started = call("ne", stored, 0, dtype=FLOAT)
    share: Term = group["1 - dampening"]
    share = times(
        wanted, share if group.optimizer.dampens_first_step else call("where", has_started, share, 1)
    )
    step.update(stored, times(wanted, 1))
    return (
        compute(call("where", has_started, times(group["momentum"], over(wanted, stored)), 0)),
        compute(times(share, group.factor)),
        compute(times(share, group["weight_decay"])),
    )


def _velocity(group: Group, weight: Weight) -> Node:
    dtype = weight.state.dtype if group.optimizer.combines else group.optimizer.first_type
    return group.state(weight, "momentum_buffer", dtype)


def _sgd(group: Group) -> None:
    compute, options = group.writer.compute, group.options
    by_gradient = compute(times(group["lr"], group.factor, -1))
    if not options.has_momentum:
        for w in group.weights:
            group.update(w, w.state, weighted((w.value, group.decay), (w.gradient, by_gradient)))
        return
    factors = _velocity_factors(group, group.writer)
    rate = over(times(group["lr"], -1), group["velocity_scaling"])
    by_velocity = compute(times(rate, group["momentum"]) if options.is_nesterov else rate)
    for w in group.weights:
        old = _velocity(group, w)
        velocity = group.update(w, old, weighted(*zip((old, w.gradient, w.value), factors, strict=True)))
        rest = weighted((w.value, group.decay), (w.gradient, by_gradient)) if options.is_nesterov else w.value
        group.update(w, w.state, call("fma", velocity, by_velocity, rest))


def accumulate_in_velocities(group: Group, step: Writer, is_first: Node, replicas: int) -> None:
    """SGD without accumulators. The group writes for each micro-batch, and `step` for each step.

    The replicas add up their velocities, so each takes only its share of what they have in common.
    """
    kept, by_gradient, by_weight = _velocity_factors(group, step)
    if replicas > 1:
        kept, by_weight = (group.writer.compute(over(x, replicas)) for x in (kept, by_weight))
    kept = group.writer.compute(call("where", is_first, kept, 1))
    by_weight = group.writer.compute(call("where", is_first, by_weight, 0))
    by_velocity = step.compute(over(times(group["lr"], -1), group["velocity_scaling"]))
    for w in group.weights:
        old = _velocity(group, w)
        term = weighted((old, kept), (w.gradient, by_gradient), (w.value, by_weight))
        group.writer.at(w).update(old, term)
        found = as_found_later(old, group.writer.place)
        velocity = step.updates[found] = step.at(w).all_reduce(found, replicas)
        step.at(w).update(w.state, call("fma", velocity, by_velocity, w.value))


def _adam_directions(group: Group, rate: Term) -> list[Term]:
    """Times `rate`. The bias corrections go into that, and into epsilon."""
    optimizer, steps = group.optimizer, group.count_step()
    first, second = (
        times(call("expm1", times(steps, group[f"log {beta}"])), -1) if optimizer.corrects_bias else 1.0
        for beta in ("beta1", "beta2")
    )
    root = call("sqrt", second)
    rates = group.writer.compute(times(over(root, first), rate, call("min", steps, 1)))
    floors = group.writer.compute(times(root, group["eps"]), shape=steps.shape)
    directions = []
    for w in group.weights:
        gradient = group.gradient(w)
        mean = group.average(w, group.state(w, "exp_avg", optimizer.first_type), "beta1", gradient)
        square = group.mean_square(w, group.state(w, "exp_avg_sq", optimizer.second_type), "beta2", gradient)
        directions.append(times(over(mean, plus(call("sqrt", square), w.own(floors))), w.own(rates)))
    return directions


def _adam(group: Group) -> None:
    for w, change in zip(group.weights, _adam_directions(group, times(group["lr"], -1)), strict=True):
        decays = group.options.decouples_decay
        group.update(
            w, w.state, call("fma", w.value, group.decay, change) if decays else plus(w.value, change)
        )


def _lamb(group: Group) -> None:
    for w, term in zip(group.weights, _adam_directions(group, 1), strict=True):
        writer = group.writer.at(w)
        direction = writer.compute(call("fma", w.value, group["weight_decay"], term))
        size, length = (call("sqrt", writer.total(x, squares=True)) for x in (w.value, direction))
        size = call("min", size, group["max_weight_norm"])
        trust = call("where", call("gt", call("min", size, length), 0, dtype=FLOAT), over(size, length), 1)
        writer.update(w.state, call("fma", direction, writer.compute(times(trust, group["lr"], -1)), w.value))


def _rmsprop(group: Group) -> None:
    optimizer, options = group.optimizer, group.options
    is_tf, lr = optimizer.is_tf_variant, group["lr"]
    group.count_step()
    for w in group.weights:
        gradient, old = group.gradient(w), group.state(w, "square_avg", optimizer.second_type, float(is_tf))
        spread = group.mean_square(w, old, "alpha", gradient)
        if options.is_centered:
            mean = group.average(w, group.state(w, "grad_avg", optimizer.first_type), "alpha", gradient)
            spread = minus(spread, times(mean, mean))
        root = call("sqrt", plus(spread, group["eps"])) if is_tf else plus(call("sqrt", spread), group["eps"])
        change = times(over(gradient, root), lr) if is_tf else over(gradient, root)
        if options.has_momentum:
            old = group.state(w, "momentum_buffer", optimizer.first_type)
            change = group.update(w, old, call("fma", old, group["momentum"], change))
        group.update(w, w.state, minus(w.value, change if is_tf else times(change, lr)))


RULES: dict[str, Callable[[Group], None]] = {"sgd": _sgd, "adam": _adam, "lamb": _lamb, "rmsprop": _rmsprop}
