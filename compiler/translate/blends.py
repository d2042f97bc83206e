"""Linear maps along one axis that the shapes alone decide, as words for translations."""

from dataclasses import dataclass
from typing import TypeAlias

from ...tiles.numbers import FLOAT, INT, with_item
from ..ir.graph import Node
from ..ir.recipe import computed
from .builder import Builder
from .lookups import Indices, gather
from .series import dot_products

Taps: TypeAlias = list[tuple[int, float]]  # the inputs of one output, with their weights


def picked(b: Builder, x: Node, axis: int, sources: list[int]) -> Node:
    """The elements at some known places along an axis. If each simply repeats, that is a view."""
    size = x.shape[axis]
    repeats = len(sources) // size
    if sources == [n for n in range(size) for _ in range(repeats)]:
        repeated = x.index.windows(axis, size, repeats, 1, 0)
        return b.view(x, repeated.reshape(with_item(x.shape, axis, len(sources))))
    indices = b.constant(computed("tensor", sources), (len(sources),), INT)
    return gather(b, x, axis, Indices(b.along(indices, axis, len(x.shape))))


@dataclass(frozen=True)
class Blend:
    inputs: int
    outputs: list[Taps]

    def transposed(self) -> "Blend":
        """The map that carries a gradient back."""
        outputs: list[Taps] = [[] for _ in range(self.inputs)]
        for output, taps in enumerate(self.outputs):
            for source, weight in taps:
                outputs[source].append((output, weight))
        return Blend(len(self.outputs), outputs)

    def applied(self, b: Builder, x: Node, axis: int) -> Node:
        count, depth, rank = len(self.outputs), max(map(len, self.outputs)), len(x.shape)
        if any(len(taps) < depth for taps in self.outputs):
            # Spare taps read a zero. A weight of zero would turn an infinity into NaN.
            x = b.view(x, x.index.pad(axis, 0, 1))
        taps = [tap for own in self.outputs for tap in own + [(self.inputs, 1.0)] * (depth - len(own))]
        values = picked(b, x, axis, [source for source, _ in taps])
        if depth == 1 and all(weight == 1 for _, weight in taps):
            return values
        by_output = values.index.windows(axis, count, depth, depth, 1)
        by_output = by_output.permute((*range(axis + 1), *range(axis + 2, rank + 1), axis + 1))
        weights = b.constant(computed("tensor", [float(weight) for _, weight in taps]), (len(taps),), FLOAT)
        weights = b.reshape(weights, (*with_item((1,) * rank, axis, count), depth))
        return dot_products(b, b.view(values, by_output), weights, FLOAT)


def blended(b: Builder, x: Node, blends: list[Blend]) -> Node:
    """One blend after another, along the last axes."""
    for axis, blend in reversed(list(enumerate(blends, len(x.shape) - len(blends)))):
        x = blend.applied(b, x, axis)
    return b.compute(x)
