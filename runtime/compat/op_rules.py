"""Calls that PopTorch accepts, but that torch refuses or gives a shape that depends on data."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ...compiler.frontend import current_recording

_LAYERS = (
    functional.linear,
    torch.conv1d,
    torch.conv2d,
    torch.conv3d,
    torch.conv_transpose1d,
    torch.conv_transpose2d,
    torch.conv_transpose3d,
)
_FLOATS = {torch.float16, torch.float32}


class PopTorchOpRules(TorchFunctionMode):
    """Open around a compile. It changes only the calls that are captured."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _LAYERS and current_recording() and not torch.is_autocast_enabled("cpu"):
            return _in_type_of_input(func, *args, **kwargs)
        if func in (torch.bincount, Tensor.bincount) and current_recording():
            return _bincount(*args, **kwargs)
        return func(*args, **kwargs)


def _in_type_of_input(layer: Callable[..., Tensor], input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    def cast(x: Any) -> Any:
        return x.to(input.dtype) if isinstance(x, Tensor) and {x.dtype, input.dtype} == _FLOATS else x

    return layer(input, *map(cast, args), **{name: cast(x) for name, x in kwargs.items()})


def _bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """`minlength` is also the greatest length, so larger values are not counted."""
    if minlength <= 0 or input.dim() != 1 or input.is_floating_point():
        return torch.bincount(input, weights, minlength)
    amounts = torch.ones_like(input, dtype=torch.int64) if weights is None else weights.float()
    bins = input.long().clamp(max=minlength)
    return amounts.new_zeros(minlength + 1).index_add(0, bins, amounts)[:minlength]
