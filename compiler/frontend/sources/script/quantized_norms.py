"""Quantized batch and layer norms. Both work on codes less their zero point, and fold the scale in."""

from math import prod

import numpy as np
import torch
from torch import Tensor

from ...calls.quantized import Codes, fma
from ...torch_private import is_fake, on_real_tensors
from .cpu_loops import in_blocks
from .quantized_math import Form, RefusalError, centred, f32

_LAYER_NORM_BLOCK = 32  # the codes in a vector
_INT32_SQUARES = 2**31 // 255**2  # how many squares of codes an int32 can sum


def batch_norm(
    out: Form,
    x: Codes,
    gain: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: float,
    *_: object,
) -> Tensor:
    if any(map(is_fake, (gain, bias, mean, variance))):
        raise RefusalError("Its weights and statistics must be constants. Dequantize the tensor for this op.")
    with on_real_tensors():
        g, b, m, v = (vector.detach().numpy() for vector in (gain, bias, mean, variance))
        inverse = f32(1) / np.sqrt(v + f32(epsilon))
        wide = (
            (inverse * g).astype(float) * (x.scale / out.scale),
            (b - m * inverse * g).astype(float) / out.scale,
        )
        factors, shifts = (torch.tensor(own).float().view(-1, *[1] * (len(x.shape) - 2)) for own in wide)
    return out.round_then_shift(fma(centred(x), factors, shifts))


def _over_root(dividend: float, x: Tensor, epsilon: float) -> Tensor:
    """`dividend / sqrt(x + epsilon)`. Torch takes it in float64, so each step's error is carried along."""
    rough = float(f32(epsilon))
    total = x + rough
    lost = x.clamp(max=rough) - (total - x.clamp(min=rough)) + (epsilon - rough)
    root = total.sqrt()
    quotient = torch.full_like(root, dividend) / root
    short = (fma(-root, root, total) + lost) / (2 * root)
    return quotient + (fma(-quotient, root, dividend) - quotient * short) / root


def layer_norm(
    out: Form,
    x: Codes,
    shape: list[int],
    gain: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
    *_: object,
) -> Tensor:
    axes, count, scale = [*range(len(x.shape) - len(shape), len(x.shape))], prod(shape), float(f32(x.scale))
    wide = x.values.to(torch.int if count <= _INT32_SQUARES else torch.long)
    mean, squares = (own.sum(axes, True, dtype=wide.dtype).float() / count for own in (wide, wide * wide))
    variance = fma(-mean, mean, squares).clamp(min=0) * scale * scale
    y = (centred(x) - (mean - x.zero_point)) * _over_root(scale, variance, epsilon)
    steps = fma(y, 1.0 if gain is None else gain, 0.0 if bias is None else bias) * out.inverse
    return in_blocks(
        _LAYER_NORM_BLOCK, axes, x.shape, lambda: out.round_then_shift(steps), lambda: out.as_fbgemm(steps)
    )
