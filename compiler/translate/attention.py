"""Scaled dot-product attention and its gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from math import inf, prod, sqrt
from typing import Any

import numpy as np

from ...tiles.numbers import BOOL, FLOAT, INT, ceil_div
from ..ir.expression import Term, call
from ..ir.graph import Node
from ..ir.ops import Matmul
from .builder import Builder
from .contractions import matmul
from .randoms import dropped, kept
from .table import translates

MOST_BLOCKS = 256  # each is a part of the program
_LIVE_SCORES = 5  # the weights and their gradient, each with a transposed copy, and one on its way
_KEPT_SCORES = "attention weights that wait for the backward pass"


@dataclass(frozen=True)
class _Attention:
    """All of it, or one block."""

    query: Node
    key: Node
    value: Node
    mask: Node | None
    dropout: float
    is_causal: bool
    scale: float | None
    has_groups: bool = False
    first_row: int = 0
    gradient: Node | None = None  # of its result

    @property
    def factor(self) -> float:
        return 1 / sqrt(self.query.shape[-1]) if self.scale is None else self.scale

    @property
    def scores(self) -> int:
        return prod(self.query.shape[:-1]) * self.key.shape[-2]

    def part(self, b: Builder, axis: int, start: int, count: int) -> _Attention:
        """The axis counts from the end: -2 is that of the queries."""

        def cut(x: Any) -> Any:
            has_axis = x is not None and len(x.shape) >= -axis and x.shape[axis] > 1
            return b.narrow(x, len(x.shape) + axis, start, count) if has_axis else x

        own = replace(self, query=cut(self.query), mask=cut(self.mask), gradient=cut(self.gradient))
        if axis == -2:
            return replace(own, first_row=start)
        return replace(own, key=cut(self.key), value=cut(self.value))


@dataclass(frozen=True)
class _Weights:
    plain: Node
    is_kept: Node | None
    after_dropout: Node


@translates("scaled_dot_product_attention")
def _attention(b: Builder, *args: Any) -> Node:
    def block(own: _Attention) -> list[Node]:
        weights = b.common[own, b.random_key] = _weights(b, own)
        return [_product(b, weights.after_dropout, own.value, own.has_groups)]

    whole = _Attention(*args)
    # The backward pass draws the mask again, in the same blocks. Other attention is cut by a later pass.
    if whole.dropout and b.random_key and not whole.has_groups:
        return _in_blocks(b, whole, block)[0]
    return block(whole)[0]


@translates("tilesim::attention_backward")
def _gradients(b: Builder, gradient: Node, *args: Any) -> Node:
    """Of the queries, the keys, the values and the scores."""
    *forward, random_key = args
    b, whole = replace(b, random_key=random_key), _Attention(*forward)

    def make() -> list[Node]:
        weights, own = _kept_weights(b, whole, random_key), replace(whole, gradient=gradient)
        if weights:
            return _block_gradients(b, own, weights)
        return _in_blocks(b, own, lambda part: _block_gradients(b, part, _weights(b, part)))

    return b.shared(make)[b.result]


def _room(b: Builder) -> int:
    """For how many scores."""
    size = b.settings.temp_limit(b.hints) * b.settings.target.tiles
    return max(1, size // (_LIVE_SCORES * b.for_sums().dtype.itemsize))


def _kept_weights(b: Builder, whole: _Attention, random_key: int) -> _Weights | None:
    """Those of the forward pass, while all that are kept take no more room than one block."""
    weights: _Weights | None = b.common.get((whole, random_key))
    if weights is None or weights.plain.size + b.common.get(_KEPT_SCORES, 0) > _room(b):
        return None
    if weights.plain.origins[0].role == "forward":
        b.common[_KEPT_SCORES] = b.common.get(_KEPT_SCORES, 0) + weights.plain.size
    return weights


def _in_blocks(b: Builder, whole: _Attention, run: Callable[[_Attention], list[Node]]) -> list[Node]:
    """Samples and heads are cut before queries, which all need the same keys."""
    room = max(_room(b), 2 * ceil_div(whole.scores, MOST_BLOCKS))

    def along(axis: int, own: _Attention) -> list[Node]:
        if own.scores <= room or axis == -1:
            return run(own)
        size = own.query.shape[axis]
        each = ceil_div(size, ceil_div(size, max(1, size * room // own.scores)))
        parts = [along(axis + 1, own.part(b, axis, at, min(each, size - at))) for at in range(0, size, each)]
        # Every block of queries adds to the gradients of the same keys and values.
        return [
            _total(b, results)
            if axis == -2 and n in (1, 2)
            else b.concat(results, len(own.query.shape) + axis)
            for n, results in enumerate(zip(*parts, strict=True))
        ]

    return along(-len(whole.query.shape), whole)


def _total(b: Builder, parts: Sequence[Node]) -> Node:
    return b.compute(reduce(lambda total, part: b.compute(call("add", total, part), FLOAT), parts))


def _weights(b: Builder, own: _Attention) -> _Weights:
    # Torch never rounds the scores to half. Nor do we, unless the sums are halves themselves.
    wide, causal_rows = b.for_sums(), own.query.shape[-2] * (own.is_causal and not own.first_row)
    scores = _product(wide, own.query, _transposed(b, own.key), own.has_groups, causal_rows)
    # Apart from the mask, so that it joins the product and a half is scaled before it is rounded.
    scores = wide.compute(call("mul", scores, own.factor))
    masked: Term = scores
    if (mask := own.mask) is not None:
        masked = call("where", mask, masked, -inf) if mask.dtype == BOOL else call("add", masked, mask)
    if own.is_causal:
        rows, columns = (b.positions(scores.shape[-2:], axis) for axis in range(2))
        rows = b.compute(call("add", rows, own.first_row), INT) if own.first_row else rows
        masked = call("where", b.compute(call("ge", rows, columns, dtype=INT), BOOL), masked, -inf)
    weights = _softmax(b, wide.compute(masked))
    if not own.dropout:
        return _Weights(weights, None, weights)
    is_kept = kept(b, weights.shape, own.dropout)
    return _Weights(weights, is_kept, b.compute(dropped(weights, is_kept, own.dropout)))


def _block_gradients(b: Builder, own: _Attention, weights: _Weights) -> list[Node]:
    assert own.gradient is not None
    times = partial(_product, b, has_groups=False)
    wide = b.for_sums()  # as for the scores, since these are subtracted from each other
    of_weights: Term = _product(wide, own.gradient, _transposed(b, own.value), False)
    if weights.is_kept:
        of_weights = dropped(of_weights, weights.is_kept, own.dropout)
    products = wide.compute(call("mul", of_weights, weights.plain, dtype=FLOAT))
    # Rounded weights do not quite add up to one, which would swamp the gradient of a row with a clear winner.
    sums, totals = (b.reduce("add", x, (len(x.shape) - 1,), FLOAT) for x in (products, weights.plain))
    sums = b.compute(call("div", sums, call("max", totals, 0.5)), FLOAT)
    of_scores = b.compute(call("sub", products, call("mul", weights.plain, sums), dtype=FLOAT))
    return [
        b.compute(call("mul", times(of_scores, own.key), own.factor)),
        b.compute(call("mul", times(_transposed(b, of_scores), own.query), own.factor)),
        times(_transposed(b, weights.after_dropout), own.gradient),
        of_scores,
    ]


def _transposed(b: Builder, x: Node) -> Node:
    *batch, rows, columns = range(len(x.shape))
    return b.permute(x, (*batch, columns, rows))


def _product(b: Builder, x: Node, shared: Node, has_groups: bool, causal_rows: int = 0) -> Node:
    """The heads of a group join the rows, so that their keys or values are not copied."""
    rows = x.shape[-3:-1] if has_groups else x.shape[-2:-1]
    if has_groups:
        x = b.reshape(
            x, (*x.shape[:-3], shared.shape[-3], rows[0] * rows[1] // shared.shape[-3], x.shape[-1])
        )
    batch, columns = np.broadcast_shapes(x.shape[:-2], shared.shape[:-2]), shared.shape[-1]
    product = matmul(replace(b, shape=(*batch, x.shape[-2], columns)), x, shared)
    if isinstance(product.op, Matmul):
        product = replace(product, op=replace(product.op, causal_rows=causal_rows))
    return b.reshape(product, (*batch[: len(batch) - has_groups], *rows, columns))


def _softmax(b: Builder, x: Node) -> Node:
    """A row that is masked as a whole gives zeros, as in torch."""
    axes = (len(x.shape) - 1,)
    highest = call("max", b.reduce("max", x, axes), -x.dtype.largest)
    powers = b.compute(call("exp", call("sub", x, b.compute(highest, x.dtype)), dtype=FLOAT))
    scale = b.compute(call("reciprocal", call("max", b.reduce("add", powers, axes, FLOAT), 1)), FLOAT)
    return b.compute(call("mul", powers, scale, dtype=FLOAT))
