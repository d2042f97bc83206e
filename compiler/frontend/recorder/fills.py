"""Writes of one value to many places, where that value has a gradient.

Torch's gradient would list the places, whose number depends on data. That of a `where` does not.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .formulas import has_gradient
from .recording import Recording


def filled_at_mask(x: Tensor, items: Sequence[Any], value: Any, accumulate: bool = False) -> Tensor | None:
    """`x` after `x[items] = value`, or None if that is no such write."""
    mask, *rest = items or [None]
    if not has_gradient(value) or not isinstance(mask, Tensor) or mask.dtype != torch.bool:
        return None
    after = x.dim() - mask.dim()
    is_whole = all(item is ... or (isinstance(item, slice) and item == slice(None)) for item in rest)
    is_shared = value.dim() <= after + 1 and value.shape[: max(0, value.dim() - after)].numel() == 1
    if not (is_whole and is_shared and mask.dim() and mask.shape == x.shape[: mask.dim()]):
        return None
    return torch.where(mask.reshape(*mask.shape, *[1] * after), x + value if accumulate else value, x)


def index_put(_: Recording, function: Callable[..., Any], x: Tensor, *args: Any, **kwargs: Any) -> Any:
    is_plain = len(args) >= 2 and kwargs.keys() <= {"accumulate"}
    filled = filled_at_mask(x, *args, **kwargs) if is_plain else None
    return function(x, *args, **kwargs) if filled is None else _as_result(function, x, filled)


def index_fill(_: Recording, function: Callable[..., Any], x: Tensor, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 3 or not has_gradient(args[2]) or args[2].dim():
        return function(x, *args, **kwargs)
    hits = torch.zeros_like(x, dtype=torch.bool).index_fill(*args[:2], True)
    return _as_result(function, x, torch.where(hits, args[2], x))


def _as_result(function: Callable[..., Any], x: Tensor, new: Tensor) -> Tensor:
    return x.copy_(new) if function.__name__.partition(".")[0].endswith("_") else new.to(x.dtype)
