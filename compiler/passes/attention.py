"""Cuts attention into blocks that run one after another, where its scores would not fit at once.

Attention is any product whose rows pass only through elementwise ops and reductions along them, and
then into a second product. So it may have been one op, or written out.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod

from ...tiles.numbers import LONG, Shape, ceil_div, row_major, with_item
from ..ir.graph import Graph, IsExclusive, Node, rewrite
from ..ir.ops import Concat, Elementwise, Matmul, Reduce
from ..settings import Settings
from ..translate.attention import MOST_BLOCKS

_LIVE_SCORES = 3  # a product, its copy in rows, and the next step of the softmax
_MOST_LENGTHS = 8  # of causal blocks, since each needs exchange code of its own


@dataclass(frozen=True)
class _Attention:
    first: Node
    between: frozenset[Node]  # ops of which nothing else needs the result
    last: Node

    def scores_bytes(self) -> int:
        return self.first.size * max(node.dtype.itemsize for node in (self.first, *self.between))


def cut_attention(graph: Graph, settings: Settings) -> Graph:
    def room(node: Node) -> int:
        assert isinstance(node.op, Matmul)
        own = settings.for_planning(node.place.chip)
        return max(1, own.temp_limit(node.op.hints) * own.target.tiles // _LIVE_SCORES)

    def is_large_product(node: Node) -> bool:
        return _is_product(node) and node.size * LONG.itemsize > room(node)

    if not any(map(is_large_product, graph.nodes)):
        return graph
    graph = rewrite(graph, lambda node, _: _scores_first(node, room))
    readers, results = graph.readers(), {node.root for node in graph.results}
    found = (_attention_from(node, readers, results) for node in graph.nodes if is_large_product(node))
    by_last = {own.last: own for own in found if own and own.scores_bytes() > room(own.first)}
    # The rule gets each node with rewritten inputs, and notes which old one that is.
    olds, new = iter(graph.nodes), dict[Node, Node]()

    def rule(node: Node, _: IsExclusive) -> Node | None:
        old = next(olds)
        new.update(zip(old.inputs, node.inputs, strict=True))
        if (attention := by_last.get(old)) and (rows := _row_axes(attention)):
            return _Cutter(attention, rows, new).joined(
                ceil_div(attention.scores_bytes(), room(attention.first))
            )
        return None

    return rewrite(graph, rule)


def _is_product(node: Node) -> bool:
    return isinstance(node.op, Matmul) and node.op.packed and not node.op.epilogue.instructions


def _scores_first(node: Node, room: Callable[[Node], int]) -> Node | None:
    """`values @ scores.mT`, as attention between pixels is written, is `(scores @ values.mT).mT`."""

    def transposed(x: Node) -> Node:
        *batch, rows, columns = range(len(x.shape))
        return x.view(x.index.permute((*batch, columns, rows)), node.origins)

    if not _is_product(node):
        return None
    values, scores = node.inputs
    is_large = scores.size > values.size and scores.size_bytes > room(node)
    if not (is_large and isinstance(scores.root.op, Elementwise) and _is_reshape(transposed(scores))):
        return None
    shape = (*node.shape[:-2], node.shape[-1], node.shape[-2])
    return transposed(
        Node(node.op, (transposed(scores), transposed(values)), shape, node.dtype, node.origins)
    )


def _attention_from(first: Node, readers: dict[Node, list[Node]], results: set[Node]) -> _Attention | None:
    rows, columns = first.size // first.shape[-1], first.shape[-1]
    inside, lasts = [first], set[Node]()
    for node in inside:
        for reader in readers[node]:
            is_along_rows = isinstance(reader.op, Reduce) and reader.op.axes == (len(reader.shape) - 1,)
            if _is_product(reader) and reader.inputs[1].root is not node:
                lasts.add(reader)
            elif not (is_along_rows or isinstance(reader.op, Elementwise)):
                return None
            elif reader not in inside:
                inside.append(reader)
            shapes = [reader.shape, *(x.shape for x in reader.inputs if x.root is node)]
            keeps_rows = all(shape and prod(shape[:-1]) == rows for shape in shapes)
            if not keeps_rows or not all(_is_reshape(x) for x in reader.inputs if x.root is node):
                return None
        if node in results or node.place != first.place or node.shape[-1] not in (1, columns):
            return None
    if len(lasts) != 1 or not any(isinstance(node.op, Reduce) for node in inside):
        return None
    (last,) = lasts
    # Masks are made block by block too.
    for node in inside:
        for mask in node.inputs if node is not first else ():
            is_private = mask not in results and mask not in inside and set(readers[mask]) <= set(inside)
            is_direct = all(x is mask for reader in readers[mask] for x in reader.inputs if x.root is mask)
            if (
                isinstance(mask.op, Elementwise)
                and not mask.op.program.random_keys  # in blocks it would draw other numbers
                and mask.shape
                and is_private
                and is_direct
                and mask.place == first.place
            ):
                inside.append(mask)
    is_whole = last.place == first.place and last.inputs[0].shape[-1] == columns
    return _Attention(first, frozenset(inside[1:]), last) if is_whole else None


def _is_reshape(node: Node) -> bool:
    root, index = node.through_views()
    return node.size == root.size and index == root.index.reshape(node.shape)


def _row_axes(attention: _Attention) -> Shape | None:
    """Ops may number the rows by other axes, as with grouped heads. These are the finest, if any."""
    count = attention.first.size // attention.first.shape[-1]
    shapes = [node.shape[:-1] for node in (attention.first, *attention.between, attention.last)]
    steps = sorted(
        {1, count, *(step for shape in shapes if prod(shape) == count for step in row_major(shape))}
    )
    pairs = list(zip(steps[1:], steps, strict=False))
    return (
        None
        if any(large % small for large, small in pairs)
        else tuple(large // small for large, small in pairs[::-1])
    )


@dataclass(frozen=True)
class _Block:
    starts: Shape  # along each axis of the rows
    sizes: Shape
    columns: int


class _Cutter:
    """A `frame` is the shape in which some op has the rows. Its operands broadcast to that."""

    def __init__(self, attention: _Attention, rows: Shape, new: dict[Node, Node]) -> None:
        self._attention, self._rows, self._new = attention, rows, new
        assert isinstance(attention.first.op, Matmul)
        self._is_causal = attention.first.op.causal_rows == rows[-1]
        self._made: dict[tuple[Node, Shape, _Block], Node] = {}

    def joined(self, blocks: int) -> Node:
        """Samples and heads are cut before queries, which would all need the same keys."""
        rows, first, last = self._rows, self._attention.first, self._attention.last
        blocks, sizes = min(blocks, MOST_BLOCKS), list(rows)
        if self._is_causal:
            sizes[-1] = ceil_div(rows[-1], min(blocks, _MOST_LENGTHS))
        for axis, size in enumerate(rows):
            fitting = max(1, min(sizes[axis], prod(rows) // blocks // prod(with_item(sizes, axis, 1))))
            sizes[axis] = ceil_div(size, ceil_div(size, fitting))
        whole = self._along(len(rows) - 1, _Block((0,) * len(rows), rows, first.shape[-1]), tuple(sizes))
        return whole.view(whole.index.reshape(last.shape), last.origins)

    def _along(self, axis: int, block: _Block, sizes: Shape) -> Node:
        """The result for a block, from smaller ones along an axis and those before it."""
        last = self._attention.last
        if axis < 0:
            # Later keys are masked for all of these queries. A reduction needs two.
            seen = max(2, block.starts[-1] + block.sizes[-1]) if self._is_causal else block.columns
            return self._product(last, replace(block, columns=min(seen, block.columns)))
        parts = []
        for start in range(0, self._rows[axis], sizes[axis]):
            own = with_item(block.sizes, axis, min(sizes[axis], self._rows[axis] - start))
            parts.append(
                self._along(axis - 1, _Block(with_item(block.starts, axis, start), own, block.columns), sizes)
            )
        shape = (*block.sizes, last.shape[-1])
        return Node(Concat(axis), tuple(parts), shape, last.dtype, last.origins) if parts[1:] else parts[0]

    def _product(self, node: Node, block: _Block) -> Node:
        (x, weights), frame, is_first = node.inputs, node.shape[:-1], node is self._attention.first
        x = self._sliced(x, x.shape[:-1], frame, block) if is_first else self._operand(x, frame, block)
        weights = self._sliced(weights, (*weights.shape[:-2], 1), frame, block, kept=2)
        weights = weights.view(weights.index.slice(len(self._rows) + is_first, 0, block.columns))
        # As a batch of single rows, which the planner joins again wherever they share their weights.
        x = x.view(x.index.reshape((*x.shape[:-1], 1, x.shape[-1])))
        product = Node(node.op, (x, weights), (*block.sizes, 1, weights.shape[-1]), node.dtype, node.origins)
        return product.view(product.index.reshape((*block.sizes, weights.shape[-1])))

    def _operand(self, x: Node, frame: Shape, block: _Block) -> Node:
        node, attention = x.root, self._attention
        if node is not attention.first and node not in attention.between:
            if not x.shape:
                return self._new[x]
            part = self._sliced(x, x.shape[:-1], frame, block)
            return part.view(part.index.slice(len(self._rows), 0, min(block.columns, part.shape[-1])))
        frame = node.shape[:-1] if prod(node.shape[:-1]) == prod(frame) else frame
        key = node, frame, self._within(node.shape[:-1], frame, block)
        if key not in self._made:
            self._made[key] = self._product(node, block) if node is attention.first else self._remade(*key)
        return self._made[key]

    def _remade(self, node: Node, frame: Shape, block: _Block) -> Node:
        op = replace(node.op, axes=(len(self._rows),)) if isinstance(node.op, Reduce) else node.op
        inputs = tuple(self._operand(x, frame, block) for x in node.inputs)
        shape = (*block.sizes, min(block.columns, node.shape[-1]))
        return Node(op, inputs, shape, node.dtype, node.origins)

    def _sliced(self, old: Node, rows: Shape, frame: Shape, block: _Block, kept: int = 1) -> Node:
        """A block of a tensor from outside, which has those rows and then some axes that are kept."""
        x, own = self._new[old], self._within(rows, frame, block)
        index = x.index.reshape((*self._refined(rows, frame), *x.shape[-kept:]))
        for axis, (start, size) in enumerate(zip(own.starts, own.sizes, strict=True)):
            index = index.slice(axis, start, size)
        return x.view(index)

    def _within(self, rows: Shape, frame: Shape, block: _Block) -> _Block:
        """What a block needs of a broadcast."""
        sizes = self._refined(rows, frame)
        starts = tuple(start * (size > 1) for start, size in zip(block.starts, sizes, strict=True))
        return _Block(starts, tuple(map(min, block.sizes, sizes)), block.columns)

    def _refined(self, rows: Shape, frame: Shape) -> Shape:
        """In the finest axes, with one element along those that it lacks."""
        spans = [(step, step * size) for size, step in zip(rows[::-1], row_major(frame)[::-1], strict=False)]
        axes = zip(self._rows, row_major(self._rows), strict=True)
        return tuple(size if any(lo <= step < hi for lo, hi in spans) else 1 for size, step in axes)
