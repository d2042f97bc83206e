"""Shards optimizer state, and weights, over the replicas.

A gradient's all-reduce becomes a reduce-scatter, each replica updates its part, and a weight is gathered:
after its update, or, if it is sharded itself, wherever it is read.
"""

from ...tiles.numbers import row_major
from ..ir import ops
from ..ir.graph import Graph, Node
from ..settings import Settings
from .rebuild import one_members_graph
from .rules import RESULT, Cut
from .spread import Spreader, is_optimizers


def shard_over_replicas(graph: Graph, settings: Settings) -> Graph:
    spreader, replicas = Spreader(graph), settings.batching.replicas
    unequal = _unequal(graph)

    def is_chosen(node: Node) -> bool:
        if isinstance(op := node.op, ops.State):
            is_alike = op.laid_out_like and node not in unequal
            return bool(is_alike) and settings.location(op.category).is_sharded(node.size)
        return isinstance(op, ops.Constant) and settings.location("weight").is_sharded(node.size)

    def allows(node: Node, cut: Cut) -> bool:
        if isinstance(node.op, ops.Source):
            return is_chosen(node)
        return bool(node.place.wave) and is_optimizers(node) and node not in unequal

    for node in filter(is_chosen, graph.nodes):
        axes = zip(node.shape, row_major(node.shape), strict=True)
        steps = [size // replicas * stride for size, stride in axes if size % replicas == 0]
        if steps and node not in spreader.cuts:
            spreader.cuts |= spreader.spread((node, RESULT, steps[0]), replicas, allows, lambda _: True)
    return one_members_graph(graph, spreader.cuts, "replicas", replicas)


def _unequal(graph: Graph) -> set[Node]:
    """What differs from replica to replica: all that a micro-batch touches, up to an all-reduce."""
    states = (state.op for state, new in graph.updates if not new.place.wave)
    names, found = {op.name for op in states if isinstance(op, ops.State)}, set[Node]()
    for node in graph.nodes:
        if isinstance(node.op, ops.State):
            differs = node.op.name in names
        elif isinstance(node.op, ops.Constant | ops.View) or node.place.wave:
            differs = node.op != ops.Collective("all-reduce", "replicas") and not found.isdisjoint(
                node.inputs
            )
        else:
            differs = not is_optimizers(node) or not found.isdisjoint(node.inputs)
        if differs:
            found.add(node)
    return found
