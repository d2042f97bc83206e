"""Convolutions and their gradients, which are convolutions too."""

from dataclasses import replace
from math import prod
from typing import Any

from ...tiles.numbers import FLOAT, Shape
from ...tiles.program.vertices import Window
from ..ir.expression import call
from ..ir.graph import Node
from ..ir.ops import Conv, ConvPass, bias_epilogue
from .builder import Builder, per_axis
from .contractions import of_one_type
from .series import dot_products, with_axis
from .table import translates
from .windows import Sliding, sliding_padding, spaced, window_of


def _convolve(
    b: Builder, x: Node, weights: Node, bias: Node | None, window: Window, before: Shape, groups: int,
    transposed: bool, conv_pass: ConvPass = "forward",
) -> Node:  # fmt: skip
    operands = of_one_type(b, x, weights, bias)
    if not x.size or b.dtype.kind != "f":
        sums = _by_vectors(b, x, weights, window, before, groups, transposed) if x.size else b.full(0)
        return sums if bias is None else b.compute(call("add", sums, b.along(bias, 1, len(b.shape))))
    # A transposed convolution slides over its output, and its padding crops that.
    field, positions = (b.shape[2:], x.shape[2:]) if transposed else (x.shape[2:], b.shape[2:])
    op = Conv(
        epilogue=bias_epilogue(b.dtype, bias is not None),
        window=window,
        padding=sliding_padding(field, positions, window, before),
        groups=groups,
        transposed=transposed,
        conv_pass=conv_pass,
        hints=b.hints,
    )
    return b.node(op, operands)


def _swapped(b: Builder, x: Node, groups: int) -> Node:
    """`[groups * m, n, ...]` as `[groups * n, m, ...]`."""
    rows, columns, *field = x.shape
    split = x.index.reshape((groups, rows // groups, columns, prod(field))).permute((0, 2, 1, 3))
    return b.view(x, split.reshape((groups * columns, rows // groups, *field)))


def _by_vectors(
    b: Builder, x: Node, weights: Node, window: Window, before: Shape, groups: int, transposed: bool
) -> Node:
    """The matrix unit takes no wide integers, so each product is a vector instruction."""
    rank = len(window.size)
    if transposed:
        weights = _swapped(b, weights, groups)
        for axis, stride in enumerate(window.stride, 2):
            x, weights = b.view(x, spaced(x.index, axis, stride)), b.view(weights, weights.index.flip(axis))
        before = tuple(
            reach - 1 - lead for reach, lead in zip(window.reach((1,) * rank), before, strict=True)
        )
        window = replace(window, stride=(1,) * rank)
    columns = Sliding(window, x.shape[2:], b.shape[2:], before).columns(b, x)
    batch, inputs, positions = x.shape[0], weights.shape[1], prod(b.shape[2:])
    columns = b.permute(b.reshape(columns, (batch, groups, inputs, positions, window.taps)), (0, 1, 3, 2, 4))
    columns = b.reshape(columns, (batch, groups, 1, positions, inputs * window.taps))
    kernels = b.reshape(weights, (groups, b.shape[1] // groups, inputs * window.taps))
    return b.reshape(dot_products(b, columns, with_axis(b, kernels, 2), b.dtype))


@translates("convolution")
def _convolution(
    b: Builder, x: Node, weights: Node, bias: Node | None, stride: list[int], padding: list[int],
    dilation: list[int], transposed: bool, _output_padding: list[int], groups: int,
) -> Node:  # fmt: skip
    rank = len(weights.shape) - 2
    window = window_of(rank, weights.shape[2:], stride, dilation)
    return _convolve(b, x, weights, bias, window, per_axis(padding, rank), groups, transposed)


@translates("convolution_backward")
def _gradients(
    b: Builder, gradient: Node, x: Node, weights: Node, _sizes: Any, stride: list[int], padding: list[int],
    dilation: list[int], transposed: bool, _output_padding: list[int], groups: int, _wanted: list[bool],
) -> Node:  # fmt: skip
    """Those of the input, the weights and the bias."""
    rank = len(weights.shape) - 2
    window, before = window_of(rank, weights.shape[2:], stride, dilation), per_axis(padding, rank)
    if not gradient.size:
        return b.full(0)
    if b.result == 0:
        return _convolve(b, gradient, weights, None, window, before, groups, not transposed, "input gradient")
    if b.result == 2:
        return b.reshape(b.compute(b.reduce("add", gradient, (0, *range(2, 2 + rank)), FLOAT)))
    # One image slides over the other. The sums run over the batch, which takes the place of the channels.
    image, kernel = (gradient, x) if transposed else (x, gradient)
    (batch, channels), field = image.shape[:2], image.shape[2:]
    split = image.index.reshape((batch, groups, channels // groups, prod(field))).permute((2, 1, 0, 3))
    image = b.view(image, split.reshape((channels // groups, groups * batch, *field)))
    sliding = Window(kernel.shape[2:], window.dilation, window.stride)
    swapped = replace(b, shape=(b.shape[1], b.shape[0], *b.shape[2:]))
    kernel = _swapped(b, kernel, 1)
    return _swapped(
        b, _convolve(swapped, image, kernel, None, sliding, before, groups, False, "weight gradient"), 1
    )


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
