"""A quantized transposed convolution, as a plain one with a channel for each phase of the stride.

The compiler's own pass for this pads with zeros, where codes need their zero point.
"""

from dataclasses import replace
from math import prod

import torch
import torch.nn.functional as F
from torch import Tensor

from .....tiles.numbers import ceil_div
from ...calls.quantized import Codes
from .packed_weights import Layer
from .quantized_math import Form, RefusalError, conv


def _by_phase(layer: Layer) -> Layer:
    """Output `q * stride + r` takes the taps `r, r + stride, ...`. Taps that are added weigh nothing."""
    if isinstance(layer.scales, Tensor):
        raise RefusalError("Its weights have a scale for each channel. Quantize them per tensor.")
    zero_point = 0 if layer.zero_points is None else layer.zero_points[0].to(layer.weights.dtype)
    weights, rank, dilations = layer.weights.unflatten(0, (layer.groups, -1)), len(layer.stride), []
    for axis, (stride, dilation) in enumerate(zip(layer.stride, layer.dilation, strict=True)):
        weights = weights.movedim(3 + 2 * axis, -1)
        spacing = dilation if stride > 1 else 1
        reach = (weights.shape[-1] - 1) * spacing + 1
        spread = weights.new_zeros(*weights.shape[:-1], ceil_div(reach, stride) * stride) + zero_point
        spread[..., :reach:spacing] = weights
        weights = spread.unflatten(-1, (-1, stride)).flip(-2).movedim((-2, -1), (3 + 2 * axis, 4 + 2 * axis))
        dilations.append(dilation // spacing)
    taps = range(3, 3 + 2 * rank, 2)
    weights = weights.permute(0, 2, *(axis + 1 for axis in taps), 1, *taps).flatten(0, 1 + rank)
    zero_points = None if layer.zero_points is None else layer.zero_points[:1].expand(len(weights))
    bias = None if layer.bias is None else layer.bias[:, None].expand(-1, prod(layer.stride)).flatten()
    return Layer(weights, layer.scales, zero_points, bias, [1] * rank, [0] * rank, dilations, layer.groups)


def conv_transpose(out: Form, x: Codes, layer: Layer, *_: object) -> Tensor:
    plain, rank = _by_phase(layer), len(layer.stride)
    # Torch packs the weights of a 1d convolution as those of a 2d one with one row.
    sizes = [1, *out.shape[2:]][-rank:]
    values, amounts = x.values.reshape(*x.shape[:2], *[1, *x.shape[2:]][-rank:]), list[int]()
    for axis, (stride, crop) in enumerate(zip(layer.stride, layer.padding, strict=True)):
        margin = (plain.weights.shape[2 + axis] - 1) * plain.dilation[axis]
        end = ceil_div(crop + sizes[axis], stride)
        amounts = [margin - crop // stride, end - values.shape[2 + axis], *amounts]
    codes = conv(out, replace(x, values=F.pad(values, amounts, value=x.zero_point)), plain)
    pairs = [own for axis in range(2, 2 + rank) for own in (axis + rank, axis)]
    codes = codes.unflatten(1, (-1, *layer.stride)).permute(0, 1, *pairs)
    for axis, (stride, crop) in enumerate(zip(layer.stride, layer.padding, strict=True)):
        codes = torch.flatten(codes, 2 + axis, 3 + axis).narrow(2 + axis, crop % stride, sizes[axis])
    return codes.reshape(out.shape)
