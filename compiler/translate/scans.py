"""Running sums, products and extremes."""

from functools import partial
from math import prod
from typing import Any

from ...tiles.numbers import FLOAT, HALF, INT, ceil_div
from ...tiles.program.vertices import Combine, neutral
from ..ir.expression import call
from ..ir.graph import Node
from ..ir.ops import Scan
from .builder import Builder
from .table import translates

_LONGEST_RUN = 256  # elements that one tile scans in a row


def scan(b: Builder, combine: Combine, x: Node, axis: int) -> Node:
    """A long axis is cut into runs. Each is scanned alone, and then joined with the total of those before."""
    if not x.shape or x.shape[axis] == 1:
        return x
    axis %= len(x.shape)
    outer, depth, inner = prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :])
    runs, fill = ceil_div(depth, _LONGEST_RUN), neutral(combine, x.dtype)
    run = ceil_div(depth, runs)
    padded = x.index.reshape((outer, depth, inner)).pad(1, 0, runs * run - depth, fill)
    rows = b.view(x, padded.reshape((outer * runs, run, inner)))
    totals = b.reshape(b.node(Scan(combine), [rows], rows.shape, x.dtype), (outer, runs, run, inner))
    if runs > 1:
        ends = scan(b, combine, b.narrow(totals, 2, run - 1, 1), 1)
        totals = b.compute(call(combine, b.view(ends, ends.index.pad(1, 1, -1, fill)), totals), x.dtype)
    return b.view(totals, totals.index.reshape(padded.shape).slice(1, 0, depth).reshape(x.shape))


def _cumulative(combine: Combine, b: Builder, x: Node, dim: int, *_: Any) -> Node:
    x = b.compute(x)
    is_cut_half = x.dtype == HALF and x.shape and x.shape[dim] > _LONGEST_RUN
    return b.compute(scan(b, combine, b.compute(x, FLOAT) if is_cut_half else x, dim))


def _running_extreme(combine: Combine, b: Builder, x: Node, dim: int) -> Node:
    extremes = b.shared(lambda: scan(b, combine, x, dim))
    if not b.result or not x.shape:
        return b.full(0) if b.result else extremes
    is_record = call("or", call("eq", x, extremes, dtype=x.dtype), call("ne", x, x, dtype=x.dtype))
    records = b.compute(call("where", is_record, b.positions(x.shape, dim), 0), INT)
    return b.compute(scan(b, "max", records, dim))


translates("cumsum")(partial(_cumulative, "add"))
translates("cumprod")(partial(_cumulative, "mul"))
translates("cummax")(partial(_running_extreme, "max"))
translates("cummin")(partial(_running_extreme, "min"))


@translates("logcumsumexp")
def _log_cumsum_exp(b: Builder, x: Node, dim: int) -> Node:
    """Each round joins every total with the one that lies twice as far back as in the round before."""
    distance = 1
    while x.shape and distance < x.shape[dim]:
        earlier = b.view(x, x.index.pad(dim % len(x.shape), distance, -distance, float("-inf")))
        high, low = call("max", x, earlier), call("min", x, earlier)
        gap = call("where", call("eq", high, low, dtype=FLOAT), 0, call("sub", low, high))
        x, distance = b.compute(call("add", high, call("log1p", call("exp", gap))), FLOAT), 2 * distance
    return b.compute(x)
