"""Cuts a layer whose weight would crowd the chip, when it is loaded or widened, into narrower layers."""

from dataclasses import replace
from itertools import permutations
from math import gcd, prod

from ...tiles.numbers import Shape, ceil_div, round_up, with_item
from ..ir.graph import Graph, IsExclusive, Node, rewrite
from ..ir.ops import Concat, Constant, Gather, Matmul
from ..ir.recipe import computed
from ..settings import Settings

LARGEST_PIECE = 1 / 4  # of a chip, which also needs room for temporaries and for the weights that stay
_LARGEST_WIDENED = 1 / 16  # which is there twice while its layer fetches it
_MOST_AXES = 4  # all of whose orders are tried


def cut_large_weights(graph: Graph, settings: Settings, with_tables: bool) -> Graph:
    share = _LARGEST_WIDENED if settings.integer_weights else LARGEST_PIECE
    room = int(share * settings.shards * settings.target.tiles * settings.target.tile_bytes)

    def pieces(node: Node, port: int, columns: int) -> list[Node]:
        """`columns` is the weight's axis that gives the result's last one."""
        weight, last = node.inputs[port], len(node.shape) - 1
        if weight.size_bytes <= room or not (found := _stored_axis(weight, columns)):
            return [node]
        order, axis = found
        count = weight.root.shape[axis]
        step = node.shape[last] // count  # more than 1 where experts lie side by side
        grain = settings.shards // gcd(settings.shards, step)
        width, parts = round_up(ceil_div(count, ceil_div(weight.size_bytes, room)), grain), []
        for start in range(0, count, width):
            size, inputs = min(width, count - start), list(node.inputs)
            piece = _piece(weight.root, axis, start, size)
            index = piece.index.permute(order).reshape(with_item(weight.shape, columns, size * step))
            inputs[port] = piece.view(index, weight.origins)
            inputs[2:] = [x.view(x.index.slice(0, start * step, size * step)) for x in inputs[2:]]
            shape = with_item(node.shape, last, size * step)
            part = replace(node, inputs=tuple(inputs), shape=shape, label=None)
            parts += pieces(part, port, columns) if size == 1 else [part]
        return parts

    def rule(node: Node, _: IsExclusive) -> Node | None:
        if not isinstance(op := node.op, Matmul | Gather) or (isinstance(op, Gather) and not with_tables):
            return None
        port = int(isinstance(op, Matmul))
        is_last = isinstance(op, Gather) or op.packed
        parts = pieces(node, port, len(node.inputs[port].shape) - (1 if is_last else 2))
        return replace(node, op=Concat(len(node.shape) - 1), inputs=tuple(parts)) if parts[1:] else None

    return rewrite(graph, rule)


def _stored_axis(weight: Node, columns: int) -> tuple[Shape, int] | None:
    """Where a weight is a stored tensor with its axes in some order: that, and the first of `columns`."""
    root, index = weight.through_views()
    if not isinstance(root.op, Constant) or len(root.shape) > _MOST_AXES or weight.size != root.size:
        return None
    for order in permutations(range(len(root.shape))):
        permuted = root.index.permute(order)
        for at, size in enumerate(permuted.shape):
            starts = prod(permuted.shape[:at]) == prod(weight.shape[:columns])
            divides = size > 1 and weight.shape[columns] % size == 0
            if starts and divides and permuted.reshape(weight.shape) == index:
                return order, order[at]
    return None


def _piece(whole: Node, axis: int, start: int, size: int) -> Node:
    assert isinstance(whole.op, Constant)
    recipe = computed("slice.Tensor", whole.op.recipe, axis, start, start + size, 1)
    shape = with_item(whole.shape, axis, size)
    return replace(whole, op=Constant(recipe, shape), shape=shape, label=None)
