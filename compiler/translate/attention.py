"""Scaled dot-product attention."""

from dataclasses import replace
from math import inf, sqrt

import numpy as np

from ...tiles.numbers import BOOL, FLOAT, INT
from ..ir.expression import Term, call
from ..ir.graph import Node
from ..ir.ops import Matmul
from .builder import Builder
from .contractions import matmul
from .randoms import dropped, kept
from .table import translates


@translates("scaled_dot_product_attention")
def _attention(
    b: Builder, query: Node, key: Node, value: Node, mask: Node | None, dropout: float, is_causal: bool,
    scale: float | None, has_groups: bool,
) -> Node:  # fmt: skip
    last = len(key.shape) - 1
    # Torch never rounds the scores to half. Nor do we, unless the sums are halves themselves.
    wide = b.for_sums()
    keys = b.permute(key, (*range(last - 1), last, last - 1))
    scores = _product(wide, query, keys, has_groups, causal_rows=query.shape[-2] * is_causal)
    # Apart from the mask, so that it joins the product and a half is scaled before it is rounded.
    scores = wide.compute(call("mul", scores, 1 / sqrt(query.shape[-1]) if scale is None else scale))
    masked: Term = scores
    if mask is not None:
        masked = call("where", mask, masked, -inf) if mask.dtype == BOOL else call("add", masked, mask)
    if is_causal:
        rows, columns = (b.positions(scores.shape[-2:], axis) for axis in range(2))
        masked = call("where", b.compute(call("ge", rows, columns, dtype=INT), BOOL), masked, -inf)
    weights = _softmax(b, wide.compute(masked))
    if dropout:
        weights = b.compute(dropped(weights, kept(b, weights.shape, dropout), dropout))
    return _product(b, weights, value, has_groups)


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
    highest = call("max", b.reduce("max", x, axes), float(np.finfo(x.dtype).min))
    powers = b.compute(call("exp", call("sub", x, b.compute(highest, x.dtype)), dtype=FLOAT))
    scale = b.compute(call("reciprocal", call("max", b.reduce("add", powers, axes, FLOAT), 1)), FLOAT)
    return b.compute(call("mul", powers, scale, dtype=FLOAT))
