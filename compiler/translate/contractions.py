"""Convolutions and matrix products."""

from typing import Any

from ...tiles.errors import Error
from ...tiles.vertices import Window
from ..expression import Term, call
from ..graph import Node
from ..ops import Conv, Matmul, bias_epilogue
from .builder import Builder, per_axis, require_float
from .pools import sliding_padding
from .table import translates


def _of_one_type(b: Builder, *operands: Node | None) -> list[Node]:
    """Torch checks this only when it has values."""
    given = [operand for operand in operands if operand is not None]
    if len(dtypes := dict.fromkeys(operand.dtype.name for operand in given)) > 1:
        raise Error(
            f"{b.origins[0]} mixes {' and '.join(dtypes)}. Give the model and its inputs the same type, "
            "as with model.half() and x.half()."
        )
    require_float(b.dtype)
    return given


@translates("convolution")
def _convolution(
    b: Builder, x: Node, weights: Node, bias: Node | None, stride: list[int], padding: list[int],
    dilation: list[int], transposed: bool, _output_padding: list[int], groups: int,
) -> Node:  # fmt: skip
    operands = _of_one_type(b, x, weights, bias)
    rank = len(weights.shape) - 2
    window = Window(weights.shape[2:], per_axis(stride, rank), per_axis(dilation, rank))
    # A transposed convolution slides over its output, and its padding crops that.
    field, positions = (b.shape[2:], x.shape[2:]) if transposed else (x.shape[2:], b.shape[2:])
    op = Conv(
        epilogue=bias_epilogue(b.dtype, bias is not None),
        window=window,
        padding=sliding_padding(field, positions, window, per_axis(padding, rank)),
        groups=groups,
        transposed=transposed,
        hints=b.hints,
    )
    return b.node(op, operands)


@translates("linear")
def _linear(b: Builder, x: Node, weights: Node, bias: Node | None) -> Node:
    _of_one_type(b, x, weights, bias)
    if len(weights.shape) == 1:
        product = matmul(b, x, weights)
    else:
        vectors = [bias] if bias is not None and bias.shape == b.shape[-1:] else []
        op = Matmul(epilogue=bias_epilogue(b.dtype, bool(vectors)), hints=b.hints)
        product = b.node(op, [x, weights, *vectors])
        bias = None if vectors else bias
    return product if bias is None else b.compute(call("add", product, bias))


@translates("matmul mm bmm mv dot")
def matmul(b: Builder, x: Node, weights: Node) -> Node:
    _of_one_type(b, x, weights)
    shape = b.shape
    if len(weights.shape) == 1:
        weights, shape = b.reshape(weights, (weights.size, 1)), (*shape, 1)
    if len(x.shape) == 1:
        x, shape = b.reshape(x, (1, x.size)), (*shape[:-1], 1, shape[-1])
    op = Matmul(epilogue=bias_epilogue(b.dtype, False), packed=True, hints=b.hints)
    return b.reshape(b.node(op, [x, weights], shape))


@translates("addmm baddbmm")
def _add_product(b: Builder, addend: Node, x: Node, weights: Node, beta: Any, alpha: Any) -> Node:
    product: Term = matmul(b, x, weights)
    product = product if alpha == 1 else call("mul", product, alpha)
    if beta == 0:
        return b.compute(product)
    return b.compute(call("add", product, addend if beta == 1 else call("mul", addend, beta)))


@translates("tilesim::integer_conv")
def _integer_conv(
    b: Builder, x: Node, weights: Node, stride: list[int], dilation: list[int], groups: int
) -> Node:
    window = Window(weights.shape[2:], tuple(stride), tuple(dilation))
    padding = sliding_padding(x.shape[2:], b.shape[2:], window, (0,) * len(stride))
    op = Conv(
        epilogue=bias_epilogue(b.dtype, False), window=window, padding=padding, groups=groups, hints=b.hints
    )
    return b.node(op, [x, weights])


@translates("tilesim::integer_linear")
def _integer_linear(b: Builder, x: Node, weights: Node) -> Node:
    return b.node(Matmul(epilogue=bias_epilogue(b.dtype, False), hints=b.hints), [x, weights])
