"""Decompositions of the rarer backward ops, for which torch has none."""

from collections.abc import Callable
from math import prod
from typing import Any

import torch
from torch import Tensor

from ..torch_private import OpOverload
from .rules import label_margins

aten = torch.ops.aten
_MEAN = 1


def _masked_scatter(gradient: Tensor, mask: Tensor, shape: list[int]) -> Tensor:
    """One more element takes what the mask does not hit."""
    hits, count = mask.expand_as(gradient).flatten(), prod(shape)
    places = (hits.cumsum(0, dtype=torch.int) - 1).where(hits, count)
    return gradient.new_zeros(count + 1).index_put((places,), gradient.flatten())[:count].view(shape)


def _per_sample(gradient: Tensor, x: Tensor, reduction: int) -> Tensor:
    """A margin loss is a mean over the classes."""
    return gradient.reshape(-1, 1).float() / (x.numel() if reduction == _MEAN else x.shape[1])


def _multi_margin(
    gradient: Tensor, x: Tensor, target: Tensor, power: int, margin: float, weights: Tensor | None = None,
    reduction: int = _MEAN,
) -> Tensor:  # fmt: skip
    x, target = torch.atleast_2d(x), target.reshape(-1, 1)
    is_target = torch.arange(x.shape[1]) == target
    excess = margin - x.gather(1, target) + x
    slopes = torch.where((excess > 0) & ~is_target, 2 * excess if power == 2 else 1.0, 0)
    scale = _per_sample(gradient, x, reduction) * (1 if weights is None else weights.flatten()[target])
    return slopes.where(~is_target, -slopes.sum(1, keepdim=True)) * scale


def _multilabel_margin(gradient: Tensor, x: Tensor, target: Tensor, reduction: int, _: Tensor) -> Tensor:
    x, target = torch.atleast_2d(x, target)
    labels, _, shortfalls = label_margins(x, target)
    pairs = (shortfalls > 0).float()
    return pairs.sum(1).scatter_add(1, labels, -pairs.sum(2)) * _per_sample(gradient, x, reduction)


def _weight_norm(
    gradient: Tensor, direction: Tensor, size: Tensor, norms: Tensor, axis: int
) -> tuple[Tensor, Tensor]:
    others = [other for other in range(direction.dim()) if other != axis]
    products = gradient * direction
    along = (products.sum(others, keepdim=True, dtype=norms.dtype) if others else products) / norms
    return (gradient - direction * (along / norms)) * (size / norms), along


GRADIENT_RULES: dict[OpOverload, Callable[..., Any]] = {
    aten.masked_scatter_backward.default: _masked_scatter,
    aten.multi_margin_loss_backward.default: _multi_margin,
    aten.multilabel_margin_loss_backward.default: _multilabel_margin,
    aten._weight_norm_interface_backward.default: _weight_norm,
}
