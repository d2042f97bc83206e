"""The ops that run a whole layer of a transformer at once. Scripts in eval mode call them."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_KEY_PADDING = 1  # the type of a mask that has a row for each sample


def _attention(
    query: Tensor, key: Tensor, value: Tensor, width: int, heads: int, weights: Tensor, bias: Tensor,
    out_weights: Tensor, out_bias: Tensor, mask: Tensor | None, gives_shares: bool, averages: bool,
    mask_type: int | None,
) -> tuple[Tensor, Tensor | None]:  # fmt: skip
    projected = map(F.linear, (query, key, value), weights.chunk(3), bias.chunk(3))
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in projected)
    scores = (q * (width // heads) ** -0.5) @ k.transpose(2, 3)
    if mask is not None:
        # Unlike the layer in Python, the op hides a key wherever a float mask is not zero.
        hidden = mask[:, None, None] if mask_type == _KEY_PADDING and mask.dim() == 2 else mask
        scores = scores.masked_fill(hidden.bool(), -torch.inf)
    shares = scores.softmax(-1)
    result = F.linear((shares @ v).transpose(1, 2).flatten(2), out_weights, out_bias)
    return result, (shares.mean(1) if averages else shares) if gives_shares else None


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    projections, (uses_gelu, norms_first, epsilon), (mask, mask_type) = rest[:4], rest[4:7], rest[15:]
    first_norm, second_norm, widening, narrowing = zip(rest[7:15:2], rest[8:15:2], strict=True)

    def attend(x: Tensor) -> Tensor:
        arguments: list[Any] = [*projections, mask, False, False, mask_type]
        return _attention(x, x, x, width, heads, *arguments)[0]

    def feed(x: Tensor) -> Tensor:
        wide = F.linear(x, *widening)
        return F.linear(F.gelu(wide) if uses_gelu else F.relu(wide), *narrowing)

    for block, (gain, bias) in ((attend, first_norm), (feed, second_norm)):
        if norms_first:
            x = x + block(F.layer_norm(x, [width], gain, bias, epsilon))
        else:
            x = F.layer_norm(x + block(x), [width], gain, bias, epsilon)
    return x


FUSED_LAYERS: dict[str, Callable[..., Any]] = {
    "aten::_native_multi_head_attention": _attention,
    "aten::_transformer_encoder_layer_fwd": _encoder_layer,
}
