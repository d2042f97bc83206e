"""Cuts a layer whose weight would crowd the chip, when it is loaded or widened, into narrower layers."""

from dataclasses import replace

from ...tiles.numbers import ceil_div, round_up, with_item
from ..ir.graph import Graph, IsExclusive, Node, rewrite
from ..ir.ops import Concat, Constant, Gather, Matmul
from ..ir.recipe import computed
from ..settings import Settings

LARGEST_PIECE = 1 / 4  # of a chip, which also needs room for temporaries and for the weights that stay
_LARGEST_WIDENED = 1 / 16  # which is there twice while its layer fetches it


def cut_large_weights(graph: Graph, settings: Settings, with_tables: bool) -> Graph:
    share = _LARGEST_WIDENED if settings.integer_weights else LARGEST_PIECE
    room = int(share * settings.shards * settings.target.tiles * settings.target.tile_bytes)

    def rule(node: Node, _: IsExclusive) -> Node | None:
        if not isinstance(op := node.op, Matmul | Gather) or (isinstance(op, Gather) and not with_tables):
            return None
        port, columns = (1, int(op.packed)) if isinstance(op, Matmul) else (0, 1)
        weight, last = node.inputs[port], len(node.shape) - 1
        if weight.size_bytes <= room or (axis := _stored_axis(weight, columns)) is None:
            return None
        width = round_up(ceil_div(node.shape[last], ceil_div(weight.size_bytes, room)), settings.shards)
        parts = []
        for start in range(0, node.shape[last], width):
            size, inputs = min(width, node.shape[last] - start), list(node.inputs)
            piece = _piece(weight.root, axis, start, size)
            index = piece.index.permute((0, 1) if axis == columns else (1, 0))
            inputs[port] = piece.view(index.reshape((*weight.shape[:-2], *index.shape)), weight.origins)
            inputs[2:] = [vector.view(vector.index.slice(0, start, size)) for vector in inputs[2:]]
            parts.append(
                replace(node, inputs=tuple(inputs), shape=with_item(node.shape, last, size), label=None)
            )
        return replace(node, op=Concat(last), inputs=tuple(parts))

    return rewrite(graph, rule)


def _stored_axis(weight: Node, axis: int) -> int | None:
    """Where a weight is a matrix of the model, or its transpose: that one's axis for one of its last two."""
    root, index = weight.through_views()
    if not isinstance(root.op, Constant) or len(root.shape) != 2:
        return None
    for order in ((0, 1), (1, 0)) if weight.size == root.size else ():
        matrix = root.index.permute(order)
        if matrix.shape == weight.shape[-2:] and matrix.reshape(weight.shape) == index:
            return order[axis]
    return None


def _piece(whole: Node, axis: int, start: int, size: int) -> Node:
    assert isinstance(whole.op, Constant)
    recipe = computed("slice.Tensor", whole.op.recipe, axis, start, start + size, 1)
    shape = with_item(whole.shape, axis, size)
    return replace(whole, op=Constant(recipe, shape), shape=shape, label=None)
