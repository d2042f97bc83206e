"""Distances between all pairs of rows."""

from math import isinf
from typing import Any

from ...tiles.numbers import FLOAT, INT
from ...tiles.program.vertices import Combine
from ..ir.expression import call
from ..ir.graph import Node
from ..ir.recipe import computed
from .builder import Builder
from .lookups import Indices, gather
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
