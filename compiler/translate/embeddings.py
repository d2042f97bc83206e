"""The gradients of embeddings, and bags of embeddings with theirs."""

from dataclasses import replace
from typing import Any

from ...tiles.numbers import BOOL, FLOAT, INT, LONG, DType, Shape
from ..ir.expression import call
from ..ir.graph import Node
from .bags import MAX, MEAN, SUM, bag_sizes, bagged, owners_of
from .builder import Builder, UnsupportedError
from .lookups import Indices, gather, scatter
from .picks import written
from .series import dot_products
from .table import translates


def _zeros(b: Builder, shape: Shape, dtype: DType) -> Node:
    """As padding, which each tile fills for itself. A broadcast would be sent."""
    zero = b.full(0, (1, 1), dtype)
    return b.view(zero, zero.index.pad(0, 0, shape[0] - 1).pad(1, 0, shape[1] - 1))


def _summed_rows(b: Builder, indices: Node, rows: Node) -> Node:
    """A table of zeros, with each row added at its index."""
    count, picks, known = b.shape[0], Indices(b.along(indices, 0, 2)), b.known.get(indices)
    is_inside = known is not None and known.min() >= 0 and known.max() < count
    if is_inside and (
        table := written(b, _zeros(b, b.shape, b.dtype), 0, b.known[indices].ravel(), rows, "add")
    ):
        return table
    if not b.dtype.is_half or 2 * indices.size > count:
        return b.compute(scatter(b, _zeros(b, b.shape, FLOAT), 0, picks, rows, "add"))
    # Sums need float32, but most of the table stays zero. So the last of equal indices collects them first.
    last = scatter(b, _zeros(b, (count, 1), INT), 0, picks, b.positions(rows.shape, 0), "max")
    sums = scatter(b, _zeros(b, rows.shape, FLOAT), 0, Indices(gather(b, last, 0, picks)), rows, "add")
    return scatter(b, _zeros(b, b.shape, b.dtype), 0, picks, sums)


@translates("embedding_dense_backward", indices=1)
def _embedding_gradient(
    b: Builder, gradient: Node, indices: Node, count: int, padding: int, by_frequency: bool
) -> Node:
    if not indices.size:
        return b.full(0)
    rows, picks = b.reshape(gradient, (indices.size, b.shape[1])), b.along(indices, 0, 2)
    if by_frequency:
        uses = scatter(b, _zeros(b, (count, 1), FLOAT), 0, Indices(picks), b.full(1, picks.shape), "add")
        rows = b.compute(call("div", rows, gather(b, uses, 0, Indices(picks)), dtype=FLOAT))
    if padding >= 0:
        rows = b.compute(call("where", b.compute(call("eq", picks, padding, dtype=LONG), BOOL), 0, rows))
    return _summed_rows(b, indices, rows)


@translates("_embedding_bag _embedding_bag_forward_only", indices=2)
def _bag(
    b: Builder, table: Node, indices: Node, offsets: Node, _scales: bool, mode: int, _sparse: bool,
    weights: Node | None, has_last_offset: bool, padding: int,
) -> Node:  # fmt: skip
    """The gradients find the second and third results for themselves. The last has the maxima's rows."""
    if b.result and (b.result, mode) != (3, MAX):
        raise UnsupportedError("the results that only torch's own gradient needs")
    own = replace(b, shape=(offsets.size - has_last_offset, table.shape[1]), dtype=table.dtype)

    def make() -> tuple[Node, Node]:
        rows = gather(own, table, 0, Indices(b.along(indices, 0, 2)))
        rows = rows if weights is None else b.compute(call("mul", rows, b.along(weights, 0, 2)), FLOAT)
        return rows, bagged(own, rows, indices, offsets, mode, has_last_offset, padding)

    rows, joined = b.shared(make)
    if not b.result or not indices.size:
        return b.full(0) if b.result else joined
    owners, count = owners_of(b, indices, offsets, b.shape[0], padding), indices.size
    is_maximum = call("eq", rows, _of_owners(b, joined, owners), dtype=rows.dtype)
    places = b.compute(call("where", is_maximum, b.positions(rows.shape, 0), count - 1), INT)
    first = scatter(b, b.full(count - 1, (b.shape[0] + 1, b.shape[1]), INT), 0, owners, places, "min")
    picks = Indices(b.along(b.narrow(first, 0, 0, b.shape[0]), 0, 1))
    return b.reshape(b.compute(gather(b, indices, 0, picks)))


@translates("tilesim::bag_sums", indices=1)
def _bag_sums(b: Builder, rows: Node, offsets: Node, has_last_offset: bool) -> Node:
    if not rows.size:
        return b.full(0)
    return bagged(b, rows, b.full(0, rows.shape[:1], INT), offsets, SUM, has_last_offset, -1)


def _of_owners(b: Builder, x: Node, owners: Indices) -> Node:
    """For each index, its bag's row. That of the spare bag is zero."""
    return gather(b, b.view(x, x.index.pad(0, 0, 1)), 0, owners)


@translates("_embedding_bag_backward")
def _bag_gradient(
    b: Builder, gradient: Node, indices: Node, offsets: Node, _owners: Any, _sizes: Any, maxima: Node,
    count: int, by_frequency: bool, mode: int, _sparse: bool, weights: Node | None, padding: int,
) -> Node:  # fmt: skip
    if not indices.size or not gradient.size:
        return b.full(0)
    bags = gradient.shape[0]
    owners = owners_of(b, indices, offsets, bags, padding)
    if mode == MAX:
        shares = b.compute(call("where", bag_sizes(b, owners, bags), gradient, 0))
        return b.compute(scatter(b, _zeros(b, b.shape, FLOAT), 0, Indices(maxima), shares, "add"))
    if mode == MEAN:
        gradient = b.compute(call("div", gradient, call("max", bag_sizes(b, owners, bags), 1), dtype=FLOAT))
    rows = _of_owners(b, gradient, owners)
    rows = rows if weights is None else b.compute(call("mul", rows, b.along(weights, 0, 2)))
    return _embedding_gradient(b, rows, indices, count, -1, by_frequency)


@translates("_embedding_bag_per_sample_weights_backward")
def _bag_weights_gradient(
    b: Builder,
    gradient: Node,
    table: Node,
    indices: Node,
    offsets: Node,
    _owners: Any,
    _mode: int,
    padding: int,
) -> Node:
    if not gradient.size:
        return b.full(0)
    shares = _of_owners(b, gradient, owners_of(b, indices, offsets, gradient.shape[0], padding))
    return b.compute(dot_products(b, shares, gather(b, table, 0, Indices(b.along(indices, 0, 2))), FLOAT))
