"""Linear maps along one axis that the shapes alone decide, as words for translations."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...tiles.numbers import FLOAT, Ints, with_item
from ..ir.graph import Node
from .builder import Builder
from .picks import picked
from .series import dot_products

Floats: TypeAlias = NDArray[np.float64]


@dataclass(frozen=True)
class Blend:
    """Each output has a row of taps. Spare taps come last, and their source is one past the inputs."""

    inputs: int
    sources: Ints
    weights: Floats

    def transposed(self) -> "Blend":
        """The map that carries a gradient back."""
        outputs, taps = np.nonzero(self.sources < self.inputs)
        order = np.argsort(self.sources[outputs, taps], kind="stable")
        outputs, taps = outputs[order], taps[order]
        rows = self.sources[outputs, taps]
        columns = np.arange(len(rows)) - np.searchsorted(rows, rows)
        shape = (self.inputs, int(columns.max()) + 1)
        sources, weights = np.full(shape, len(self.sources)), np.ones(shape)
        sources[rows, columns], weights[rows, columns] = outputs, self.weights[outputs, taps]
        return Blend(len(self.sources), sources, weights)

    def applied(self, b: Builder, x: Node, axis: int) -> Node:
        (count, depth), rank, is_spare = self.sources.shape, len(x.shape), self.sources == self.inputs
        if is_spare.any():
            # Spare taps read a zero. A weight of zero would turn an infinity into NaN.
            x = b.view(x, x.index.pad(axis, 0, 1))
        values, shares = picked(b, x, axis, self.sources.ravel()), np.where(is_spare, 1.0, self.weights)
        if depth == 1 and (shares == 1).all():
            return values
        by_output = values.index.windows(axis, count, depth, depth, 1)
        by_output = by_output.permute((*range(axis + 1), *range(axis + 2, rank + 1), axis + 1))
        weights = b.reshape(b.table(shares, FLOAT), (*with_item((1,) * rank, axis, count), depth))
        return dot_products(b, b.view(values, by_output), weights, FLOAT)


def spanned(starts: Ints, ends: Ints, spare: int) -> Ints:
    """A row for each range, all filled up to one length."""
    sources: Ints = starts[:, None] + np.arange(max((ends - starts).max(), 1))
    return np.where(sources < ends[:, None], sources, spare)


def blended(b: Builder, x: Node, blends: list[Blend]) -> Node:
    """One blend after another, along the last axes."""
    for axis, blend in reversed(list(enumerate(blends, len(x.shape) - len(blends)))):
        x = blend.applied(b, x, axis)
    return b.compute(x)
