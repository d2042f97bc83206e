"""Distances between all pairs of rows, and their gradients."""

from math import isinf
from typing import Any

import numpy as np

from ...tiles.numbers import FLOAT, INT
from ...tiles.program.vertices import Combine
from ..ir.expression import Term, call
from ..ir.graph import Node
from ..ir.recipe import computed
from .builder import Builder
from .lookups import Indices, gather
from .picks import picked
from .reductions import norm_root, norm_term
from .series import series, with_axis
from .table import translates


@translates("_cdist_forward")
def _between(b: Builder, x: Node, y: Node, order: float, *_: Any) -> Node:
    if not x.size:
        return b.full(0)
    pairs = [with_axis(b, x, -1), with_axis(b, y, -2)]
    combine: Combine = "max" if isinf(order) else "add"
    total = series(b, lambda *rows: norm_term(call("sub", *rows), order), pairs, FLOAT, combine)
    return b.compute(norm_root(total, order))


@translates("_pdist_forward")
def _within(b: Builder, x: Node, order: float) -> Node:
    count = x.shape[0]
    pairs = computed("triu_indices.default", count, count, 1)
    rows, columns = (computed("select.int", pairs, 0, side) for side in (0, 1))
    above_diagonal = b.constant(computed("add.Tensor", columns, rows, count), b.shape, INT)
    if not x.size:
        return b.full(0)
    return gather(b, b.along(_between(b, x, x, order), 0, 1), 0, Indices(above_diagonal))


@translates("_cdist_backward")
def _between_gradient(b: Builder, gradient: Node, x: Node, y: Node, order: float, distances: Node) -> Node:
    """That of `x`. Torch gets the other by swapping the two."""
    if order == 0 or not gradient.size:
        return b.full(0)

    def term(own: Node, other: Node, share: Node, distance: Node) -> Term:
        gap = call("sub", own, other)
        size = call("abs", gap)
        if isinf(order):
            slope = call("eq", size, distance, dtype=own.dtype)
        else:
            slope = call("div", size, distance)
            slope = slope if order == 2 else call("pow", slope, order - 1)
        signed = call("copysign", 1 if order == 1 else slope, gap)
        return call("where", call("eq", gap, 0, dtype=FLOAT), 0, call("mul", signed, share))

    rank = len(y.shape)
    others = with_axis(b, b.permute(y, (*range(rank - 2), rank - 1, rank - 2)), -2)
    operands = [b.reshape(x, (*x.shape, 1)), others, with_axis(b, gradient, -1), with_axis(b, distances, -1)]
    return b.reshape(b.compute(series(b, term, operands, FLOAT)))


@translates("_pdist_backward")
def _within_gradient(b: Builder, gradient: Node, x: Node, order: float, distances: Node) -> Node:
    if not gradient.size:
        return b.full(0)
    count = x.shape[0]
    places, (rows, columns) = np.zeros((count, count), np.int64), np.triu_indices(count, 1)
    places[rows, columns] = places[columns, rows] = np.arange(gradient.size)  # the diagonal has no gaps
    shares, distances = (
        b.reshape(picked(b, pairs, 0, places.ravel()), places.shape) for pairs in (gradient, distances)
    )
    return _between_gradient(b, shares, x, x, order, distances)
