"""Rewrites that leave one kind of convolution for the planner."""

from dataclasses import replace
from math import prod

from ...tiles.numbers import ceil_div, with_item
from ...tiles.program.index_map import IndexMap
from ...tiles.program.vertices import Window
from ..ir.graph import Graph, IsExclusive, Node, rewrite
from ..ir.ops import Conv


def conv1d_as_conv2d(graph: Graph) -> Graph:
    """A sequence is an image with one row."""

    def with_row(shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:2], 1, shape[2])

    def rule(node: Node, _: IsExclusive) -> Node | None:
        op = node.op
        if not isinstance(op, Conv) or len(op.window.size) != 1:
            return None
        window = Window((1, *op.window.size), (1, *op.window.stride), (1, *op.window.dilation))
        images = [x.view(x.index.reshape(with_row(x.shape)), node.origins[:1]) for x in node.inputs[:2]]
        op = replace(op, window=window, padding=((0, 0), *op.padding))
        conv = Node(op, (*images, *node.inputs[2:]), with_row(node.shape), node.dtype, node.origins)
        return conv.view(conv.index.reshape(node.shape), node.origins[:1])

    return rewrite(graph, rule)


def transposed_as_conv(graph: Graph) -> Graph:
    """A transposed convolution of stride s is a plain one with s times the channels, interleaved.

    Output `q * s + r` takes only the taps `r, r + s, ...`, so each phase `r` is a channel with a
    short, flipped kernel. No product with an inserted zero is computed.
    """

    def rule(node: Node, _: IsExclusive) -> Node | None:
        return _as_phases(node, node.op) if isinstance(node.op, Conv) and node.op.transposed else None

    return rewrite(graph, rule)


def _as_phases(node: Node, op: Conv) -> Node:
    x, weights, *vectors = node.inputs
    rank, strides, origins = len(op.window.size), op.window.stride, node.origins[:1]
    # Phases that no tap reaches are zero, unless an epilogue changes that.
    counts = strides if op.epilogue.instructions else tuple(map(min, strides, op.window.reach((1,) * rank)))
    phases, channels = prod(counts), node.shape[1]
    kernel, dilation = _phase_kernel(weights.index, op, counts)
    window = Window(kernel.shape[2:], (1,) * rank, dilation)
    margins = [reach - 1 for reach in window.reach((1,) * rank)]

    # Compute just the positions `q` that the output, after cropping, has a part of.
    firsts = [before // stride for (before, _), stride in zip(op.padding, strides, strict=True)]
    positions, padding = [], []
    for axis, (first, margin) in enumerate(zip(firsts, margins, strict=True)):
        end = ceil_div(op.padding[axis][0] + node.shape[2 + axis], strides[axis])
        positions.append(end - first)
        padding.append((margin - first, end - x.shape[2 + axis]))

    by_phase = IndexMap.identity((1, op.groups, channels // op.groups)).broadcast(
        (phases, op.groups, channels // op.groups)
    )
    by_phase = by_phase.permute((1, 0, 2)).reshape((phases * channels,))
    conv = Node(
        replace(
            op,
            window=window,
            padding=tuple(padding),
            transposed=False,
            useful_macs=x.size * weights.size // x.shape[1],
        ),
        (x, weights.view(kernel, origins), *(vector.view(by_phase) for vector in vectors)),
        (node.shape[0], phases * channels, *positions),
        node.dtype,
        node.origins,
    )

    split = conv.index.reshape((node.shape[0], op.groups, *counts, channels // op.groups, *positions))
    for axis, (count, stride) in enumerate(zip(counts, strides, strict=True)):
        split = split.pad(2 + axis, 0, stride - count)
    pairs = [index for axis in range(rank) for index in (3 + rank + axis, 2 + axis)]
    lengths = [count * stride for count, stride in zip(positions, strides, strict=True)]
    image = split.permute((0, 1, 2 + rank, *pairs)).reshape((*node.shape[:2], *lengths))
    for axis, (before, _) in enumerate(op.padding):
        image = image.slice(2 + axis, before % strides[axis], node.shape[2 + axis])
    return conv.view(image, origins)


def _phase_kernel(index: IndexMap, op: Conv, counts: tuple[int, ...]) -> tuple[IndexMap, tuple[int, ...]]:
    """The weights as `[groups * phases * outputs, inputs, *taps]`, and their dilation."""
    inputs, outputs = index.shape[0] // op.groups, index.shape[1]
    rank, dilations = len(op.window.size), []
    index = index.reshape((op.groups, inputs, outputs, *op.window.size))
    for axis, (stride, dilation) in enumerate(zip(op.window.stride, op.window.dilation, strict=True)):
        at, size = 3 + 2 * axis, op.window.size[axis]
        if stride > 1 and dilation > 1:
            shape, size = index.shape, (size - 1) * dilation + 1
            spaced = index.windows(at, shape[at], 1, 1, 1).pad(at + 1, 0, dilation - 1)
            index, dilation = spaced.reshape(with_item(shape, at, shape[at] * dilation)).slice(at, 0, size), 1
        taps = ceil_div(size, stride)
        index = index.pad(at, 0, taps * stride - size).windows(at, taps, counts[axis], stride, 1).flip(at)
        dilations.append(dilation)
    tap_axes = range(3, 3 + 2 * rank, 2)
    index = index.permute((0, *(axis + 1 for axis in tap_axes), 2, 1, *tap_axes))
    return index.reshape((prod(index.shape[: rank + 2]), inputs, *index.shape[-rank:])), tuple(dilations)
