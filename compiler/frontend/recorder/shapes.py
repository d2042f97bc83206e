"""Gives an op's results as fake tensors. A model's layers repeat, so each question is put to torch once."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..torch_private import OpOverload, suggest_memory_format
from .memory import FakeMemory

aten = torch.ops.aten


def _normalised(x: torch.Tensor, *_: Any) -> tuple[torch.Tensor, ...]:
    return torch.empty_like(x, memory_format=suggest_memory_format(x)), x.new_empty(0), x.new_empty(0)


# To learn the shapes of these, torch would run dozens of other ops.
_SHORTCUTS: dict[OpOverload, Callable[..., Any]] = {
    aten._native_batch_norm_legit_no_training.default: _normalised
}


class Shapes:
    def __init__(self, memory: FakeMemory) -> None:
        self._memory = memory
        self._known: dict[Any, Any] = {}

    def of(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Each result is new, and is all of its storage."""
        key = op, _key(args), _key(list(kwargs.items())), torch.get_default_dtype()
        if key not in self._known:
            self._known[key] = _SHORTCUTS.get(op, op)(*args, **kwargs)
        return self._fresh(self._known[key])

    def _fresh(self, like: Any) -> Any:
        if isinstance(like, list | tuple):
            return (list if isinstance(like, list) else tuple)(map(self._fresh, like))
        if not isinstance(like, torch.Tensor):
            return like
        if like.layout != torch.strided:
            return like.clone()
        return self._memory.fake(like.shape, like.stride(), like.dtype)


def _key(arg: Any) -> Any:
    if isinstance(arg, list | tuple):
        return tuple(map(_key, arg))
    if isinstance(arg, torch.Tensor):
        return (arg.shape, arg.stride(), arg.dtype) if arg.layout == torch.strided else id(arg)
    return type(arg), arg
