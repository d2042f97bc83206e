"""Tensor parallelism: each layer's weights lie on a group of chips, in shards that the graph decides.

A layer is cut along its outputs if the ops after it can work on the parts, up to layers that sum over them.
Those give terms, which one all-reduce adds. Otherwise it is cut alone, and its result is gathered.
"""

from collections.abc import Iterator, Mapping

from ...tiles.errors import SettingError
from ...tiles.limits import MOST_CHIPS
from ...tiles.numbers import row_major
from ...tiles.origin import role_of
from ..ir import ops
from ..ir.graph import Graph, Node
from .rebuild import one_members_graph
from .rules import Cut, cut_of
from .spread import Spreader, has_weights, is_optimizers, is_weight


class GroupSizeError(SettingError):
    """The model cannot be shared among so many chips."""


def shard_layers(graph: Graph, shards: int) -> Graph:
    spreader = Spreader(graph)
    layers = [node for node in graph.nodes if has_weights(node) and role_of(node.origins) == "forward"]
    # A table follows a contraction that shares it. Alone, it is worth cutting if larger than what it gives.
    contractions = [node for node in layers if isinstance(node.op, ops.Contraction)]
    tables = [node for node in layers if isinstance(node.op, ops.Gather) and node.inputs[0].size > node.size]
    for layer in (*contractions, *tables):
        if layer not in spreader.cuts:
            spreader.cuts |= _with_readers(spreader, layer, shards) or _alone(spreader, layer, shards)
    if not spreader.cuts:  # then a smaller table is all that the group can share
        for layer in layers:
            if layer not in spreader.cuts:
                spreader.cuts |= _alone(spreader, layer, shards)
    if layers and not spreader.cuts:
        largest = max(layers, key=lambda layer: layer.inputs[_port(layer)].size)
        sizes = [size for size in range(2, MOST_CHIPS + 1) if _alone(spreader, largest, size)]
        shape = list(largest.inputs[_port(largest)].root.shape)
        raise _refusal(largest, f"its weight of the shape {shape}", shards, sizes)
    return one_members_graph(graph, spreader.cuts, "shards", shards)


def _port(layer: Node) -> int:
    """Of its weight."""
    return int(isinstance(layer.op, ops.Contraction) and is_weight(layer.inputs[1]))


def _allows(node: Node, cut: Cut) -> bool:
    """Terms are worth an all-reduce if they spare a weight, or are an optimizer's norm."""
    return not cut.is_partial or has_weights(node) or is_optimizers(node)


def _starts(layer: Node, shards: int) -> Iterator[tuple[tuple[Node, int, int], Cut]]:
    """Every cut of its weight, those with the longest runs first."""
    port = _port(layer)
    shape = layer.inputs[port].shape
    for size, stride in zip(shape, row_major(shape), strict=True):
        for run in range(size // shards, 0, -1) if size % shards == 0 else ():
            if size // shards % run == 0 and (cut := cut_of(layer, port, run * stride, shards)):
                yield (layer, port, run * stride), cut


def _through_readers(spreader: Spreader, layer: Node, shards: int) -> Mapping[Node, Cut]:
    found = (spreader.spread(start, shards, _allows) for start, cut in _starts(layer, shards) if cut.result)
    return next((own for own in found if layer.inputs[_port(layer)].root in own), {})


def _with_readers(spreader: Spreader, layer: Node, shards: int) -> Mapping[Node, Cut]:
    if isinstance(layer.op, ops.Gather):
        return {}
    if found := _through_readers(spreader, layer, shards):
        return found
    sizes = [n for n in range(2, MOST_CHIPS + 1) if _has_heads(_through_readers(spreader, layer, n))]
    if sizes:
        raise _refusal(layer, "its attention heads", shards, sizes)
    return {}


def _has_heads(cuts: Mapping[Node, Cut]) -> bool:
    """Whether some product of two computed values is cut along their batch."""
    return any(
        isinstance(node.op, ops.Matmul) and not has_weights(node) and all(cut.inputs[:2])
        for node, cut in cuts.items()
    )


def _alone(spreader: Spreader, layer: Node, shards: int) -> Mapping[Node, Cut]:
    """With its weight's gradient and optimizer. A table is best cut by rows, and the others by outputs."""
    weight = layer.inputs[_port(layer)].root

    def passes_on(node: Node) -> bool:
        is_like_weight = isinstance(node.op, ops.Elementwise | ops.Scatter) and node.size == weight.size
        is_free = isinstance(node.op, ops.Source | ops.View) or node.is_constant()
        return is_free or is_optimizers(node) or is_like_weight

    is_table = isinstance(layer.op, ops.Gather)
    starts = sorted(_starts(layer, shards), key=lambda pair: pair[1].is_partial != is_table)
    found = (spreader.spread(start, shards, _allows, passes_on) for start, _ in starts)
    return next((own for own in found if weight in own), {})


def _refusal(layer: Node, what: str, shards: int, sizes: list[int]) -> GroupSizeError:
    advice = (
        f"These sizes would work: {', '.join(map(str, sizes))}."
        if sizes
        else "No group size would, for a weight of that shape or one that is read through repeats "
        "or overlaps. Use setChips in place of a group."
    )
    return GroupSizeError(
        f"setTensorParallel({shards}): {layer.origins[0]} cannot share {what} evenly among {shards} chips. "
        + advice
    )
