"""Quantized activations, which all dequantize, compute in floats, and quantize again."""

from collections.abc import Callable
from dataclasses import replace

import torch.nn.functional as F
from torch import Tensor

from ...calls.quantized import Codes
from .cpu_loops import elementwise
from .quantized_math import Form, dequantize, dequantize_vector


def _through_floats(out: Form, x: Codes, function: Callable[[Tensor], Tensor]) -> Tensor:
    return elementwise(
        out.shape,
        out.strides,
        [x.values],
        lambda: out.round_then_shift(function(dequantize_vector(x)) * out.inverse),
        lambda: out.as_fbgemm(function(dequantize(x)) * out.inverse),
    )


def leaky_relu(out: Form, x: Codes, slope: float, *_: object) -> Tensor:
    """Torch first copies the codes to the result's layout, so its loop knows no other."""
    if x.values.stride() != out.strides:
        x = replace(x, values=x.values.new_empty_strided(out.shape, out.strides).copy_(x.values))
    return _through_floats(out, x, lambda y: F.leaky_relu(y, slope))


def hardswish(out: Form, x: Codes, *_: object) -> Tensor:
    return _through_floats(out, x, lambda y: y * F.relu6(y + 3) / 6)


def hardsigmoid(out: Form, x: Codes) -> Tensor:
    return _through_floats(out, x, lambda y: F.relu6(y + 3) / 6)


def tanh(out: Form, x: Codes) -> Tensor:
    return _through_floats(out, x, Tensor.tanh)


def sigmoid(out: Form, x: Codes, *_: object) -> Tensor:
    """Its vector loop dequantizes as the scalar one does, and inverts the scale in float64."""
    y = dequantize(x).sigmoid()
    return elementwise(
        out.shape,
        out.strides,
        [x.values],
        lambda: out.round_then_shift(y * (1 / out.scale)),
        lambda: out.as_fbgemm(y * out.inverse),
    )
