"""The words in which a training step is written: states, scalars, and arithmetic in float32."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from ...tiles.numbers import FLOAT, DType, Shape
from ...tiles.origin import Origin
from ...tiles.program.steps import Category
from ..ir.expression import Call, Term, call, elementwise
from ..ir.graph import FIRST_PLACE, Node, Place
from ..ir.ops import Collective, Concat, Operation, Reduce, State
from ..ir.recipe import filled

STEP_STAGE = 2**20  # after all others, until the stages get their numbers


@dataclass(frozen=True)
class Weight:
    name: str
    group: int
    position: int  # in its group
    origin: Origin  # of its first reader
    state: Node
    value: Node  # after the forward pass, which may have changed it
    gradient: Node
    chip: int  # which updates it

    def own(self, vector: Node) -> Node:
        """Its element of a vector for the whole group."""
        return vector.view(vector.index.slice(0, self.position, 1).reshape(()))


@dataclass(frozen=True)
class Writer:
    """Its copies for other origins share the states."""

    origin: Origin
    place: Place = FIRST_PLACE
    is_finite: Node | None = None  # if this is false, `update` leaves a state as it is
    states: dict[str, Node] = field(default_factory=dict)
    updates: dict[Node, Node] = field(default_factory=dict)

    def at(self, weight: Weight) -> Writer:
        """For one weight's ops. In a step of its own, each chip has a stage for them after the shared one."""
        origin, place = replace(weight.origin, op=self.origin.op, role=self.origin.role), self.place
        own = place._replace(stage=STEP_STAGE + 1, chip=weight.chip)
        return replace(self, origin=origin, place=own if place.wave else place)

    def in_stage(self, place: Place) -> Writer:
        """For what each micro-batch does there."""
        return replace(self, origin=replace(self.origin, role="backward"), place=place, is_finite=None)

    def node(self, op: Operation, inputs: Sequence[Node], shape: Shape, dtype: DType = FLOAT) -> Node:
        return Node(op, tuple(inputs), shape, dtype, (self.origin,), place=self.place)

    def all_reduce(self, x: Node, replicas: int) -> Node:
        return self.node(Collective("all-reduce", "replicas"), [x], x.shape, x.dtype) if replicas > 1 else x

    def state(
        self, name: str, shape: Shape = (), dtype: DType = FLOAT, initial: float = 0,
        category: Category = "optimizer_state", like: str | None = None,
    ) -> Node:  # fmt: skip
        """A hyperparameter is a state that only the host changes."""
        op = State(name, category, filled(shape, initial, dtype), like)
        return self.states.setdefault(name, Node(op, (), shape, dtype))

    def compute(self, term: Term, dtype: DType = FLOAT, shape: Shape | None = None) -> Node:
        """A half is rounded once, at the end."""
        term = replace(term, dtype=term.dtype or FLOAT) if isinstance(term, Call) else term
        node = elementwise(term, dtype, (self.origin,), shape)
        return node if node is term else replace(node, place=self.place)

    def update(self, state: Node, term: Term) -> Node:
        if self.is_finite:
            term = call("where", self.is_finite, term, self.updates.get(state, state))
        self.updates[state] = self.compute(term, state.dtype, state.shape)
        return self.updates[state]

    def total(self, x: Node, squares: bool = False) -> Node:
        """Of all elements."""
        if axes := tuple(axis for axis, size in enumerate(x.shape) if size > 1):
            x = self.node(Reduce("add", axes, squares), [x], (1,) * len(x.shape))
        else:
            x = self.compute(times(x, x) if squares else x)
        return x.view(x.index.reshape(()))

    def total_of(self, scalars: Sequence[Node]) -> Node:
        if len(scalars) == 1:
            return scalars[0]
        parts = tuple(x.view(x.index.reshape((1,))) for x in scalars)
        return self.total(self.node(Concat(0), parts, (len(parts),)))


def as_found_later(state: Node, place: Place) -> Node:
    """A state as the stages up to that one leave it, on that one's chip."""
    return replace(state, place=place)


def _chained(op: str) -> Callable[..., Term]:
    return lambda *terms: reduce(lambda left, right: call(op, left, right), terms)


times, over, plus, minus = map(_chained, ("mul", "div", "add", "sub"))


def weighted(*pairs: tuple[Term, Term]) -> Term:
    """A sum of products, with one instruction for each."""
    return reduce(lambda total, pair: call("fma", *pair, total), pairs[1:], times(*pairs[0]))
