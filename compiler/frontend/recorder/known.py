"""Values that depend on neither inputs nor weights. Python may read these, and shapes follow them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..torch_private import (
    OpOverload,
    on_real_tensors,
    tree_map_only,
)
from .errors import data_dependence_error

if TYPE_CHECKING:
    from .dispatch import DispatchMode

aten = torch.ops.aten


def known_value(dispatcher: DispatchMode, x: Tensor) -> Tensor:
    if not (entry := dispatcher.memory.read(x)).is_known:
        raise data_dependence_error(dispatcher.line())
    return dispatcher.tape.value(entry)


def on_known_values(
    dispatcher: DispatchMode, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """For an op that gives a number, or whose result's shape depends on data."""
    if op is aten.index.Tensor:
        return dispatcher.run(op, [args[0], without_masks(dispatcher, args[1])], kwargs)
    if op is aten.masked_select.default:
        with dispatcher:
            x, mask = (x.flatten() for x in torch.broadcast_tensors(*args))
            return x[mask]
    args, kwargs = tree_map_only(Tensor, partial(known_value, dispatcher), (args, kwargs))
    with on_real_tensors():
        result = op(*args, **kwargs)
    return tree_map_only(Tensor, dispatcher.memory.literal, result)


def writes_at_known_masks(dispatcher: DispatchMode, indices: Sequence[Any], values: Tensor) -> bool:
    """One value for all hits of one mask is a `where`, for any mask."""
    masks = [index for index in indices if _is_mask(index)]
    is_where = sum(index is not None for index in indices) == 1 and values.numel() == 1
    return bool(masks) and not is_where and not any(map(dispatcher.memory.is_unknown, masks))


def without_masks(dispatcher: DispatchMode, indices: Sequence[Any]) -> list[Tensor | None]:
    with dispatcher:
        return [i for index in indices for i in (index.nonzero().unbind(1) if _is_mask(index) else [index])]


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)
