"""Refuses a model that is too large, while it is captured and before the work on it starts."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch

from ....tiles.errors import Error
from ....tiles.limits import MOST_ELEMENTS, MOST_OPS
from ....tiles.numbers import ceil_div


def require_few_elements(subject: str, shape: Sequence[int]) -> None:
    if prod(shape) > MOST_ELEMENTS:
        raise Error(
            f"{subject} has the shape {list(shape)}, and the limit for one tensor is {MOST_ELEMENTS:,} "
            "elements. Use a smaller batch, or work on it in parts."
        )


def too_many_ops(line: str) -> Error:
    return Error(
        f"{line} takes the model past the limit of {MOST_OPS:,} ops. A Python loop is captured once for each "
        "trip: use tilesim.for_loop, or work on whole tensors."
    )


def pieces(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> int:
    """How many tensors a call cuts its argument into, or 1. Each counts as an op."""
    if name not in ("unbind", "split", "chunk", "tensor_split") or not args:
        return 1
    x, *rest = [*args, *(value for key, value in kwargs.items() if key != "dim")]
    amount = 1 if name == "unbind" or not rest else rest.pop(0)
    axis = kwargs.get("dim", rest[0] if rest else 0)
    if isinstance(amount, list | tuple):
        return len(amount)
    is_plain = isinstance(x, torch.Tensor) and isinstance(amount, int) and isinstance(axis, int)
    if not is_plain or amount < 1 or not -x.dim() <= axis < x.dim():
        return 1  # torch says what is wrong
    if name == "tensor_split":
        return int(amount)
    return int(min(amount, x.shape[axis]) if name == "chunk" else ceil_div(x.shape[axis], amount))
