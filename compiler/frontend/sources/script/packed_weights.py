"""Reads the weights that torch's quantized layers keep in packed objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...calls.quantized import CODE_TYPES, Codes, as_codes
from ...torch_private import has_method, is_fake


@dataclass(frozen=True)
class Layer:
    """The contents of torch's packed parameters. The weights are codes, or halves with a scale of 1."""

    weights: Tensor
    scales: Tensor | float
    zero_points: Tensor | None
    bias: Tensor | None
    stride: Sequence[int] = ()
    padding: Sequence[int] = ()
    dilation: Sequence[int] = ()
    groups: int = 1


@dataclass(frozen=True)
class Packed:
    """Weights that the model packs as it runs."""

    layer: Layer
    blank: torch.ScriptObject


def has_one_scale(x: Tensor) -> bool:
    return x.dtype in CODE_TYPES and x.qscheme() == torch.per_tensor_affine


def unpacked(packed: Any) -> Layer:
    if isinstance(packed, Packed):
        return packed.layer
    weights, bias = (
        packed.unpack() if has_method(packed, "unpack") else torch.ops.quantized.linear_unpack(packed)
    )
    if weights.dim() == 2:
        return layer_of(weights, bias)
    return layer_of(weights, bias, packed.stride(), packed.padding(), packed.dilation(), packed.groups())


def layer_of(weights: Tensor | Codes, bias: Tensor | None, *window: Any) -> Layer:
    scales: Tensor | float
    if isinstance(weights, Tensor) and not weights.is_quantized:
        return Layer(weights.half(), 1.0, None, bias)
    if isinstance(weights, Codes) or has_one_scale(weights):
        codes = weights if isinstance(weights, Codes) else as_codes(weights, "weights")
        values, scales, zero_points = codes.values, codes.scale, torch.full(codes.shape[:1], codes.zero_point)
    else:
        values, scales = weights.int_repr(), weights.q_per_channel_scales().float()
        zero_points = weights.q_per_channel_zero_points()
    values = values if is_fake(values) else values.contiguous()
    return Layer(values, scales, zero_points.int() if zero_points.any() else None, bias, *window)
