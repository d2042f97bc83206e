"""Batch-norm folding: its scale goes into the weights before it, and its shift into their bias."""

from dataclasses import replace

from ...tiles.numbers import FLOAT, with_item
from ...tiles.origin import merge_origins
from ..ir.expression import call, elementwise
from ..ir.graph import Graph, IsExclusive, Node, rewrite
from ..ir.ops import BatchNorm, Constant, Conv, Matmul, bias_epilogue
from ..ir.recipe import Recipe, computed, converted


def fold_batch_norm(graph: Graph) -> Graph:
    uses = graph.use_counts()

    def can_fold(layer: Node) -> bool:
        is_linear = isinstance(layer.op, Matmul) and not layer.op.packed and len(layer.shape) == 2
        if not (is_linear or isinstance(layer.op, Conv)):
            return False
        # Folding into weights that another layer shares would put them on the chip twice.
        return uses[layer.inputs[1]] == 1 and all(isinstance(x.op, Constant) for x in layer.inputs[1:])

    def rule(node: Node, is_exclusive: IsExclusive) -> Node | None:
        if not isinstance(node.op, BatchNorm):
            return None
        x, scale, shift = node.inputs
        if is_exclusive(x) and can_fold(x):
            return _folded(x, node)
        along_channels = scale.index.reshape(with_item((1,) * len(x.shape), 1, scale.size))
        scaled = call("mul", x, scale.view(along_channels))
        return elementwise(
            call("add", scaled, shift.view(along_channels), dtype=FLOAT), x.dtype, node.origins
        )

    return rewrite(graph, rule)


def _folded(layer: Node, norm: Node) -> Node:
    assert isinstance(layer.op, Conv | Matmul)
    x, weights, *bias = layer.inputs
    scale, shift = map(_recipe, norm.inputs[1:])
    channels, origins = norm.shape[1], merge_origins(layer.origins, norm.origins)

    by_channel, scale_shape = [channels, -1], [channels, 1]
    if isinstance(layer.op, Conv) and layer.op.transposed:
        groups = layer.op.groups
        by_channel, scale_shape = [groups, x.shape[1] // groups, channels // groups, -1], [groups, 1, -1, 1]
    rows = computed("reshape.default", _recipe(weights), by_channel)
    scaled = computed("mul.Tensor", rows, computed("reshape.default", scale, scale_shape))
    scaled = computed("reshape.default", scaled, list(weights.shape))
    if bias:
        shift = computed("add.Tensor", computed("mul.Tensor", _recipe(bias[0]), scale), shift)

    inputs = (
        x,
        Node(Constant(scaled, weights.shape), (), weights.shape, layer.dtype, origins),
        Node(Constant(shift, (channels,)), (), (channels,), layer.dtype, origins),
    )
    op = replace(layer.op, epilogue=bias_epilogue(layer.dtype, True))
    return replace(layer, op=op, inputs=inputs, origins=origins)


def _recipe(constant: Node) -> Recipe:
    assert isinstance(constant.op, Constant)
    return converted(constant.op.recipe, FLOAT)
