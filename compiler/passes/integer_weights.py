"""Stores the weights of layers as integers with scales. Each reader widens them on the tiles.

Values round to the nearest of 255 or 15 even steps around zero. With 8 bits a scale serves all that one
output sums over, and with 4 bits a group of those.
"""

from dataclasses import dataclass, replace
from functools import cache
from math import gcd, prod

from ...tiles.numbers import FLOAT, INT8, DType, Shape, with_item
from ...tiles.origin import Origins
from ..ir.expression import Term, call, elementwise
from ..ir.graph import Graph, IsExclusive, Node
from ..ir.names import is_inside, require_modules
from ..ir.ops import Constant, Conv, Gather, Matmul
from ..ir.recipe import Recipe, computed, converted, main_tensor
from ..settings import IntegerWeights
from .shared_weights import rewrite_with_weights

_GROUP = 64  # weights of 4 bits that share a scale
_LEAST_GROUP = 16  # below which the scales take about as much as 4 bits save
_SMALLEST_SCALE = 2.0**-24  # that float16 holds


@dataclass(frozen=True)
class _Quantized:
    """The axes are those before the sum, its groups, the halves of a group, their weights, and the rest."""

    codes: Node  # with two halves, a byte is the first one's code plus 16 times the second's
    scales: Node
    halves: int

    def widened(self, origins: Origins) -> Node:
        dtype, values = self.scales.dtype, call("cast", self.codes)
        if self.halves == 2:
            # In floats, since only those have vector instructions.
            factors = _constant(computed("tensor", (1, 1 / 16)), (1, 1, 2, 1, 1), dtype)
            shifted = call("round", call("mul", values, factors))
            values = call("fma", call("round", call("mul", shifted, 1 / 16)), -16, shifted)
        term: Term = call("mul", values, self.scales)
        return elementwise(term, dtype, origins)


def with_integer_weights(graph: Graph, asked: IntegerWeights, shards: int) -> Graph:
    require_modules(graph, asked.skipped, "setWeightType")
    outputs_first = cache(_outputs_first)

    @cache
    def quantized(weight: Node, sizes: Shape) -> _Quantized:
        outer, depth, inner = sizes
        # A group lies on one chip, however the layer is shared.
        group = gcd(depth // gcd(depth, shards), _GROUP) if asked.bits == 4 else 1
        if group < _LEAST_GROUP:
            return _quantized(weight, (outer, 1, 1, depth, inner))
        return _quantized(weight, (outer, depth // group, 2, group // 2, inner))

    def rule(node: Node, _: IsExclusive) -> Node | None:
        if not isinstance(op := node.op, Conv | Matmul | Gather):
            return None
        # Other lookups read masks and tables of angles, which rounding would ruin.
        if isinstance(op, Gather) and "embedding" not in node.origins[0].op:
            return None
        is_left = isinstance(op, Matmul) and not isinstance(node.inputs[1].root.op, Constant)
        port = int(not (is_left or isinstance(op, Gather)))
        weight, index = node.inputs[port].through_views()
        if not _is_float_weight(weight) or is_inside(node.origins[0].module, asked.skipped):
            return None
        if isinstance(op, Gather):
            is_whole = index == weight.index.reshape((1, weight.shape[0], weight.size // weight.shape[0]))
            return _gathered(node, quantized(weight, (*index.shape[1:], 1))) if is_whole else None
        operand = node.inputs[port]
        if isinstance(op, Conv) and op.transposed and weight.size == operand.size:
            weight, stored = outputs_first(weight, operand.shape, op.groups).through_views()
            index = index.then(stored)
        wide = quantized(weight, _around_sum(weight, node, port)).widened(node.origins[:1])
        wide = wide.view(index.then(wide.index.reshape(weight.shape)), operand.origins)
        return replace(node, inputs=with_item(node.inputs, port, wide))

    return rewrite_with_weights(graph, rule)


def _is_float_weight(x: Node) -> bool:
    """One that the model stores, and no matrix that its code builds, such as a Fourier transform's."""
    is_stored = isinstance(x.op, Constant) and main_tensor(x.op.recipe) is not None
    return is_stored and len(x.shape) > 1 and x.dtype.kind == "f" and not x.dtype.is_float8


def _outputs_first(weight: Node, shape: Shape, groups: int) -> Node:
    """A transposed convolution's weight, as a view of one that has a row for each output channel."""
    assert isinstance(weight.op, Constant)
    inputs, outputs, taps = shape[0] // groups, shape[1], prod(shape[2:])
    split = computed("reshape.default", weight.op.recipe, [groups, inputs, outputs, taps])
    sizes = groups * outputs, inputs * taps
    recipe = computed("reshape.default", computed("transpose.int", split, 1, 2), list(sizes))
    rows = _constant(recipe, sizes, weight.dtype)
    return rows.view(rows.index.reshape((groups, outputs, inputs, taps)).permute((0, 2, 1, 3)))


def _around_sum(weight: Node, layer: Node, port: int) -> Shape:
    """The sizes before the axes that a layer sums over, of those, and after them."""
    operand = layer.inputs[port]
    if not isinstance(layer.op, Matmul):
        return weight.shape[0], prod(weight.shape[1:]), 1
    columns_are_last = operand.through_views()[1].source_order()[-1] == len(operand.shape) - 1
    if (layer.op.packed and port == 1) == columns_are_last:
        return prod(weight.shape[:-2]), *weight.shape[-2:]
    return prod(weight.shape[:-1]), weight.shape[-1], 1


def _quantized(weight: Node, shape: Shape) -> _Quantized:
    assert isinstance(weight.op, Constant)
    halves = shape[2]
    top = 7 if halves == 2 else 127
    values = computed("reshape.default", converted(weight.op.recipe, FLOAT), list(shape))
    largest = computed("amax.default", computed("abs.default", values), [2, 3], True)
    scales = converted(
        computed("clamp.default", computed("div.Tensor", largest, top), _SMALLEST_SCALE), weight.dtype
    )
    codes = computed(
        "clamp.default", computed("round.default", computed("div.Tensor", values, scales)), -top, top
    )
    if halves == 2:
        first, second = (computed("slice.Tensor", codes, 2, half, half + 1) for half in range(2))
        codes = computed("add.Tensor", first, second, 16)
    return _Quantized(
        _constant(codes, with_item(shape, 2, 1), INT8),
        _constant(scales, (*shape[:2], 1, 1, shape[4]), weight.dtype),
        halves,
    )


def _gathered(lookup: Node, table: _Quantized) -> Node:
    """Only the rows that are asked for are widened."""

    def rows(x: Node) -> Node:
        flat = x.view(x.index.reshape((1, x.shape[0], x.size // x.shape[0])))
        shape = with_item(lookup.shape, 2, flat.shape[2])
        found = Node(lookup.op, (flat, lookup.inputs[1]), shape, x.dtype, lookup.origins)
        return found.view(found.index.reshape((shape[1], *x.shape[1:])))

    wide = replace(table, codes=rows(table.codes), scales=rows(table.scales)).widened(lookup.origins)
    return wide.view(wide.index.reshape(lookup.shape))


def _constant(recipe: Recipe, shape: Shape, dtype: DType) -> Node:
    return Node(Constant(recipe, shape), (), shape, dtype)
