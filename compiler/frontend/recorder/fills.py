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
    given = [
        (n, item) for n, item in enumerate(items) if not (isinstance(item, slice) and item == slice(None))
    ]
    if not has_gradient(value) or not given or any(item is not ... for _, item in given[1:]):
        return None
    first, mask = given[0]
    if not isinstance(mask, Tensor) or mask.dtype != torch.bool or not mask.dim():
        return None
    after = x.dim() - first - mask.dim()
    is_shared = value.dim() <= after or (value.dim() == after + 1 and len(value) == 1)
    if not is_shared or mask.shape != x.shape[first : first + mask.dim()]:
        return None
    return torch.where(mask.reshape(*mask.shape, *[1] * after), x + value if accumulate else value, x)


def index_put(_: Recording, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    is_plain = len(args) >= 3 and kwargs.keys() <= {"accumulate"}
    filled = filled_at_mask(*args, **kwargs) if is_plain else None
    return function(*args, **kwargs) if filled is None else _as_result(function, args[0], filled)


def index_fill(_: Recording, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if len(args) != 4 or not has_gradient(args[3]) or args[3].dim():
        return function(*args, **kwargs)
    x, axis, places, value = args
    hits = torch.zeros_like(x, dtype=torch.bool).index_fill(axis, places, True)
    return _as_result(function, x, torch.where(hits, value, x))


def _as_result(function: Callable[..., Any], x: Tensor, new: Tensor) -> Tensor:
    return x.copy_(new) if function.__name__.partition(".")[0].endswith("_") else new.to(x.dtype)
