"""Running sums, products and extremes."""

from dataclasses import replace
from functools import lru_cache, partial
from math import inf, prod
from typing import Any

from ...tiles.numbers import FLOAT, INT, DType, ceil_div
from ...tiles.program import vertices
from ...tiles.program.vertices import Combine, neutral
from ..ir.expression import Call, call
from ..ir.graph import Node
from ..ir.ops import Scan
from .builder import Builder
from .sweeps import Price, Pricer
from .table import translates


def scan(b: Builder, combine: Combine, x: Node, axis: int) -> Node:
    """A long axis is cut into runs. Each is scanned alone, and then joined with the total of those before."""
    if not x.shape or x.shape[axis] == 1:
        return x
    axis %= len(x.shape)
    outer, depth, inner = prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :])
    whole = vertices.Scan(outer, depth, inner, x.dtype, combine)
    run = _best_run(Pricer.of(b, x.size * _cut_type(whole).itemsize), whole)[1]
    runs, dtype = ceil_div(depth, run), x.dtype
    x = b.compute(x, _cut_type(whole)) if runs > 1 else x
    fill = neutral(combine, x.dtype)
    padded = x.index.reshape((outer, depth, inner)).pad(1, 0, runs * run - depth, fill)
    rows = b.view(x, padded.reshape((outer * runs, run, inner)))
    totals = b.reshape(b.node(Scan(combine), [rows], rows.shape, x.dtype), (outer, runs, run, inner))
    if runs > 1:
        ends = scan(b, combine, b.narrow(totals, 2, run - 1, 1), 1)
        before = b.view(ends, ends.index.pad(1, 1, -1, fill))
        totals = b.compute(call(combine, before, totals, dtype=x.dtype), dtype)
    return b.view(totals, totals.index.reshape(padded.shape).slice(1, 0, depth).reshape(x.shape))


def _cut_type(whole: vertices.Scan) -> DType:
    """A vertex rounds halves only as it stores them, so the totals that pass between runs are floats."""
    return FLOAT if whole.dtype.is_half and whole.combine in ("add", "mul") else whole.dtype


@lru_cache(maxsize=4096)
def _best_run(pricer: Pricer, whole: vertices.Scan) -> tuple[Price, int]:
    outer, depth, inner, dtype = whole.outer, whole.depth, whole.inner, _cut_type(whole)
    choices = [(pricer.sweep(whole), depth)]
    # The join fetches a total for each run. Halves are widened first, at about the same price.
    join = pricer.elementwise(whole.combine, outer * depth * inner, dtype) * (1 + (dtype != whole.dtype))
    for runs in pricer.run_counts(outer, depth):
        run, totals = ceil_div(depth, runs), ceil_div(outer * runs * inner, pricer.target.tiles)
        price = pricer.sweep(replace(whole, outer=outer * runs, depth=run, dtype=dtype))
        price += _best_run(pricer, replace(whole, depth=runs, dtype=dtype))[0]
        choices.append((price + pricer.fetch(totals * dtype.itemsize, inner * dtype.itemsize) + join, run))
    return min(choices, key=lambda choice: pricer.rank(choice[0]))


def _cumulative(combine: Combine, b: Builder, x: Node, dim: int, *_: Any) -> Node:
    return scan(b, combine, b.compute(x), dim)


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
    """Totals are kept relative to the running maximum, so that large inputs are rounded only once.

    Each round joins every total with the one that lies twice as far back as in the round before.
    """
    if not x.shape:
        return b.compute(x)
    most, distance = scan(b, "max", x, dim), 1

    def relative(y: Node) -> Call:
        return call("exp", call("where", call("eq", y, most, dtype=FLOAT), 0, call("sub", y, most)))

    def earlier(y: Node, fill: float) -> Node:
        return b.view(y, y.index.pad(dim % len(x.shape), distance, -distance, fill))

    totals = b.compute(relative(x), FLOAT)
    while distance < x.shape[dim]:
        totals = b.compute(call("fma", earlier(totals, 0), relative(earlier(most, -inf)), totals), FLOAT)
        distance *= 2
    return b.compute(call("add", most, call("log", totals), dtype=FLOAT))
