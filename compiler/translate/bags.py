"""Joins the rows of embedding bags, as words for translations."""

from math import inf

import numpy as np

from ...tiles.numbers import BOOL, FLOAT, INT, LONG
from ...tiles.program.vertices import Combine, neutral
from ..ir.expression import Term, call
from ..ir.graph import Node
from .builder import Builder
from .lookups import Indices, scatter
from .scans import scan

SUM, MEAN, MAX = range(3)


def bagged(
    b: Builder, rows: Node, indices: Node, offsets: Node, mode: int, has_last_offset: bool, padding: int
) -> Node:
    """`rows` has one for each index. Those of the index `padding` count for nothing."""
    if offsets in b.known and indices.size:
        ends = np.append(b.known[offsets], np.full(1 - has_last_offset, indices.size))
        if np.array_equal(ends * b.shape[0], np.arange(b.shape[0] + 1) * indices.size):
            return _equal_bags(b, rows, indices, mode, padding)
    return _any_bags(b, rows, indices, offsets, mode, padding)


def _equal_bags(b: Builder, rows: Node, indices: Node, mode: int, padding: int) -> Node:
    """These are an axis to reduce."""
    (bags, width), combine = b.shape, _combine(mode)
    size = indices.size // bags
    rows = b.reshape(rows, (bags, size, width))
    if padding < 0:
        return b.reshape(
            b.mean(rows, (1,), b.dtype) if mode == MEAN else b.reduce(combine, rows, (1,), b.dtype)
        )
    is_kept = b.compute(call("ne", b.reshape(indices, (bags, size, 1)), padding, dtype=LONG), BOOL)
    rows = b.compute(call("where", is_kept, rows, -inf if mode == MAX else 0), rows.dtype)
    totals = b.reduce(combine, rows, (1,), FLOAT if mode == MEAN else b.dtype)
    if mode != SUM:
        totals = _finished(b, totals, b.reduce("add", is_kept, (1,), FLOAT), mode)
    return b.reshape(totals)


def owners_of(b: Builder, indices: Node, offsets: Node, bags: int, padding: int) -> Indices:
    """The bag of each index, in a column."""
    count = indices.size
    starts = scatter(
        b, b.full(0, (count + 1,), INT), 0, Indices(offsets), b.full(1, offsets.shape, INT), "add"
    )
    bag = call("sub", b.narrow(scan(b, "add", starts, 0), 0, 0, count), 1)
    # One more bag takes the padding, and whatever lies past the last offset.
    kept = call("where", call("eq", indices, padding, dtype=LONG), bags, bag)
    return Indices(b.along(b.compute(kept, INT), 0, 2), False, "the offsets must start at 0.")


def bag_sizes(b: Builder, owners: Indices, bags: int) -> Node:
    ones = b.full(1, owners.values.shape, FLOAT)
    return b.narrow(scatter(b, b.full(0, (bags + 1, 1), FLOAT), 0, owners, ones, "add"), 0, 0, bags)


def _any_bags(b: Builder, rows: Node, indices: Node, offsets: Node, mode: int, padding: int) -> Node:
    (bags, width), combine = b.shape, _combine(mode)
    owners = owners_of(b, indices, offsets, bags, padding)
    totals = scatter(b, b.full(neutral(combine, FLOAT), (bags + 1, width), FLOAT), 0, owners, rows, combine)
    totals = b.narrow(totals, 0, 0, bags)
    if mode == SUM:
        return b.compute(totals)
    return _finished(b, totals, bag_sizes(b, owners, bags), mode)


def _combine(mode: int) -> Combine:
    return "max" if mode == MAX else "add"


def _finished(b: Builder, totals: Node, sizes: Node, mode: int) -> Node:
    """The mean and the maximum of an empty bag are zero."""
    value: Term = totals if mode == MAX else call("div", totals, sizes)
    return b.compute(call("where", sizes, value, 0, dtype=FLOAT))
