"""Small builders of steps, shared by the lowerings."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

from ...tiles.layout import Layout
from ...tiles.numbers import Ints, Shape
from ...tiles.program import Compute, Exchange, Op, Port, Repeat, Step, Transfer, VertexSet
from ...tiles.vertices import Vertex
from .storage import Home, Site


@dataclass(frozen=True)
class Lowered:
    steps: list[Step]
    home: Home  # of the result
    macs: int = 0
    plan: dict[str, Any] = field(default_factory=dict)

    def as_op(self, site: Site, kind: str) -> Op:
        return Op(site.name, kind, site.origins, tuple(self.steps), self.macs, self.plan)


def exchange(transfers: Iterable[Transfer]) -> list[Step]:
    transfers = tuple(transfers)
    return [Exchange(transfers)] if transfers else []


def repeated(trips: int, transfers: Sequence[Transfer], work: Sequence[Step]) -> list[Step]:
    """The transfers that stay the same, and then a loop of the others and the work."""
    once, moving = (exchange(t for t in transfers if bool(t.shift) == moves) for moves in (False, True))
    return [*once, Repeat(trips, (*moving, *work))]


def compute(vertex: Vertex, layout: Layout, inputs: Iterable[Port], output: Port) -> Compute:
    return Compute((VertexSet(vertex, layout, tuple(inputs), output),))


def tile_grid(tiles: Ints, parts: Shape) -> Ints:
    """The first tiles as a grid with one way."""
    return tiles[: prod(parts)].reshape(1, *parts)
