"""The words in which a training step is written: states, scalars, and arithmetic in float32."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from ...tiles.numbers import FLOAT, DType, Shape
from ...tiles.origin import Origin, Role
from ...tiles.program.steps import Category
from ..ir.expression import Call, Term, call, elementwise
from ..ir.graph import Node
from ..ir.ops import Concat, Reduce, State
from ..ir.recipe import filled


@dataclass(frozen=True)
class Weight:
    name: str
    group: int
    position: int  # in its group
    origin: Origin  # of its first reader
    state: Node
    value: Node  # after the forward pass, which may have changed it
    gradient: Node

    def own(self, vector: Node) -> Node:
        """Its element of a vector for the whole group."""
        return vector.view(vector.index.slice(0, self.position, 1).reshape(()))


@dataclass(frozen=True)
class Writer:
    """Its copies for other origins share the states."""

    origin: Origin
    is_finite: Node | None = None  # if this is false, `update` leaves a state as it is
    states: dict[str, Node] = field(default_factory=dict)
    updates: dict[Node, Node] = field(default_factory=dict)

    def at(self, origin: Origin) -> Writer:
        """For one weight's ops."""
        return replace(self, origin=replace(origin, op=self.origin.op, role=self.origin.role))

    def in_role(self, role: Role) -> Writer:
        return replace(self, origin=replace(self.origin, role=role))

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
        return elementwise(term, dtype, (self.origin,), shape)

    def update(self, state: Node, term: Term) -> Node:
        if self.is_finite:
            term = call("where", self.is_finite, term, self.updates.get(state, state))
        self.updates[state] = self.compute(term, state.dtype, state.shape)
        return self.updates[state]

    def total(self, x: Node, squares: bool = False) -> Node:
        """Of all elements."""
        if axes := tuple(axis for axis, size in enumerate(x.shape) if size > 1):
            x = Node(Reduce("add", axes, squares), (x,), (1,) * len(x.shape), FLOAT, (self.origin,))
        else:
            x = self.compute(times(x, x) if squares else x)
        return x.view(x.index.reshape(()))

    def total_of(self, scalars: Sequence[Node]) -> Node:
        parts = tuple(x.view(x.index.reshape((1,))) for x in scalars)
        return self.total(Node(Concat(0), parts, (len(parts),), FLOAT, (self.origin,)))


def _chained(op: str) -> Callable[..., Term]:
    return lambda *terms: reduce(lambda left, right: call(op, left, right), terms)


times, over, plus, minus = map(_chained, ("mul", "div", "add", "sub"))


def weighted(*pairs: tuple[Term, Term]) -> Term:
    """A sum of products, with one instruction for each."""
    return reduce(lambda total, pair: call("fma", *pair, total), pairs[1:], times(*pairs[0]))
