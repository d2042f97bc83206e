"""Sorting, and what is read from a sorted axis.

A value and its position are packed into one int64, so that one plain sort is stable and gives both.
"""

from functools import lru_cache
from math import nan, prod
from typing import Any, NamedTuple

from ...tiles.numbers import BOOL, FLOAT, INT, LONG, ceil_div, inverse_order, round_up, with_item
from ...tiles.program import vertices
from ..ir.expression import Term, call
from ..ir.graph import Node
from ..ir.ops import Sort
from .builder import Builder, require_float
from .lookups import Indices, gather
from .promotion import common_type
from .sweeps import Price, Pricer
from .table import translates

_WORD = 2**32
_LAST = 2**63 - 1


def sorted_positions(b: Builder, x: Node, axis: int, count: int, descending: bool = False) -> Node:
    """Where the first `count` elements of a stable sort along an axis come from."""
    order = [*(other for other in range(len(x.shape)) if other != axis), axis]
    length = x.shape[axis]
    rows = b.reshape(b.permute(x, order), (x.size // length, length))

    def by(word: Term, wanted: int) -> Node:
        word = call("xor", word, -_WORD) if descending else word
        keys = b.compute(call("add", word, b.positions(rows.shape, 1)), LONG)
        return b.compute(call("and", _smallest(b, keys, wanted), _WORD - 1), LONG)

    if x.dtype == LONG:
        # Two stable sorts: by the low word, and then by the high one.
        first = by(call("mul", call("sub", call("and", rows, _WORD - 1), _WORD // 2), _WORD), length)
        second = by(call("and", gather(b, rows, 1, Indices(first)), -_WORD), count)
        positions = gather(b, first, 1, Indices(second))
    else:
        positions = by(
            call("mul", call("order", rows, dtype=FLOAT) if x.dtype.kind == "f" else rows, _WORD), count
        )
    shape = with_item(x.shape, axis, count)
    return b.permute(b.reshape(positions, [shape[other] for other in order]), inverse_order(order))


class _Cut(NamedTuple):
    """How rows are cut into runs, which are sorted on tiles of their own."""

    price: Price  # of the whole sort
    runs: int
    run: int
    merges: bool  # or else it keeps the head of each run, and sorts those


def _smallest(b: Builder, keys: Node, count: int, in_order: int = 1) -> Node:
    """The first of each sorted row. Stretches of `in_order` keys are sorted already."""
    rows, length = keys.shape
    _, runs, run, merges = _best_cut(Pricer.of(b, keys.size * LONG.itemsize), rows, length, count, in_order)
    keys = _sorted_runs(b, b.view(keys, keys.index.pad(1, 0, runs * run - length, _LAST)), run, in_order)
    if not merges:
        heads = b.narrow(b.reshape(keys, (rows, runs, run)), 2, 0, count)
        return _smallest(b, b.reshape(heads, (rows, runs * count)), count, count)
    for level in range(runs.bit_length() - 1):
        keys = _merged(b, keys, 1 << level, run)
    return b.narrow(keys, 1, 0, count)


@lru_cache(maxsize=4096)
def _best_cut(pricer: Pricer, rows: int, length: int, count: int, in_order: int) -> _Cut:
    def sorting(runs: int, run: int, in_order: int) -> Price:
        return pricer.sweep(vertices.Sort(rows * runs, run, 1, LONG, in_order))

    cuts = []
    for levels in range(ceil_div(length, in_order).bit_length()):
        runs = 1 << levels
        run = round_up(ceil_div(length, runs), in_order)
        price = sorting(runs, run, in_order)
        if levels:
            # Each level has one round more than the one before, and all but the first start with a copy.
            price += sorting(runs // 2, 2 * run, run) * (levels * (levels + 1) // 2)
            share = ceil_div(rows * runs * run, pricer.target.tiles) * LONG.itemsize
            price += pricer.fetch(share, run * LONG.itemsize) * (levels - 1)
        cuts.append(_Cut(price, runs, run, merges=True))
    for run in (count << doublings for doublings in range(1, ((length - 1) // count).bit_length())):
        runs = ceil_div(length, run)
        rest = _best_cut(pricer, rows, runs * count, count, count).price
        cuts.append(_Cut(sorting(runs, run, in_order) + rest, runs, run, merges=False))
    return min(cuts, key=lambda cut: pricer.rank(cut.price))


def _sorted_runs(b: Builder, keys: Node, run: int, in_order: int) -> Node:
    rows = b.reshape(keys, (keys.size // run, run))
    return b.reshape(b.node(Sort(in_order), [rows], rows.shape, LONG), keys.shape)


def _merged(b: Builder, keys: Node, runs: int, run: int) -> Node:
    """Merges neighbouring stretches of so many runs, by a bitonic network whose elements are runs."""
    shape = keys.shape
    if runs > 1:
        pairs = keys.index.reshape((keys.size // (2 * runs * run), 2, runs, run))
        keys = b.concat([b.view(keys, pairs.slice(1, 0, 1)), b.view(keys, pairs.slice(1, 1, 1).flip(2))], 1)
    while runs:
        partners = b.permute(b.reshape(keys, (prod(shape) // (2 * runs * run), 2, runs, run)), (0, 2, 1, 3))
        keys, runs = b.permute(_sorted_runs(b, partners, 2 * run, run), (0, 2, 1, 3)), runs // 2
    return b.reshape(keys, shape)


def _ranked(b: Builder, x: Node, dim: int, first: int, count: int | None, descending: bool = False) -> Node:
    """The values, or the positions, of some neighbours in the sorted order."""
    x = x if x.shape else b.reshape(x, (1,))
    axis = dim % len(x.shape)
    count = count or x.shape[axis]
    positions = b.shared(
        lambda: b.narrow(sorted_positions(b, x, axis, first + count, descending), axis, first, count)
    )
    return b.reshape(positions if b.result else gather(b, x, axis, Indices(positions)))


translates("sort")(lambda b, x, dim, descending: _ranked(b, x, dim, 0, None, descending))
translates("sort.stable")(lambda b, x, _stable, dim, descending: _ranked(b, x, dim, 0, None, descending))
translates("topk")(lambda b, x, k, dim, largest, _sorted: _ranked(b, x, dim, 0, k, largest))
translates("kthvalue")(lambda b, x, k, dim, _keeps: _ranked(b, x, dim, k - 1, 1))


def _median(skips_nan: bool, b: Builder, x: Node, dim: int | None = None, *_: Any) -> Node:
    if not x.size:
        require_float(b.dtype)
        return b.full(nan)
    x, axis = (b.along(x, 0, 1), 0) if dim is None or not x.shape else (x, dim % len(x.shape))

    def position() -> Node:
        length = x.shape[axis]
        numbers = b.reduce("add", b.compute(call("eq", x, x, dtype=x.dtype), INT), (axis,))
        # NaNs sort last, so the first of them comes right after the numbers.
        rank: Term = call("where", call("lt", numbers, length, dtype=INT), numbers, (length - 1) // 2)
        if skips_nan:
            rank = call("mul", call("sub", numbers, 1), 0.5, dtype=FLOAT)  # the cast cuts off the half
        return gather(b, sorted_positions(b, x, axis, length), axis, Indices(b.compute(rank, INT)))

    found = b.shared(position)
    return b.reshape(found if b.result else gather(b, x, axis, Indices(found)))


translates("median median.dim")(lambda *args: _median(False, *args))
translates("nanmedian nanmedian.dim")(lambda *args: _median(True, *args))


@translates("searchsorted.Tensor searchsorted.Scalar")
def _search_sorted(
    b: Builder, edges: Node, values: Node | float, _narrow: bool, right: bool, side: str | None,
    sorter: Node | None,
) -> Node:  # fmt: skip
    """A binary search, with one gather for each halving."""
    axis, length = len(edges.shape) - 1, edges.shape[-1]
    edges = edges if sorter is None else gather(b, edges, axis, Indices(sorter))
    if not isinstance(values, Node):
        values = b.full(values, (), FLOAT if isinstance(values, float) else LONG)
    values = values if axis else b.along(values, 0, 1)
    dtype = FLOAT if "f" in (edges.dtype.kind, values.dtype.kind) else LONG
    dtype = common if (common := common_type(edges, values)).is_half else dtype
    passed = b.full(0, values.shape, INT)
    for bit in reversed(range(length.bit_length())):
        tried = call("add", passed, 1 << bit)
        edge = gather(b, edges, axis, Indices(b.compute(call("sub", call("min", tried, length), 1), INT)))
        stops = call("gt" if right or side == "right" else "ge", edge, values, dtype=dtype)
        stops = call("or", stops, call("gt", tried, length, dtype=INT), dtype=BOOL)
        passed = b.compute(call("where", stops, passed, tried), INT)
    return b.reshape(b.compute(passed))


@translates("bucketize.Tensor bucketize.Scalar")
def _bucketize(b: Builder, values: Node | float, edges: Node, narrow: bool, right: bool) -> Node:
    return _search_sorted(b, edges, values, narrow, right, None, None)
