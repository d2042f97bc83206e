"""Gives an op's results as fake tensors. A model's layers repeat, so each question is put to torch once."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..torch_private import OpOverload, suggest_memory_format
from .memory import FakeMemory

aten = torch.ops.aten


def _normalised(x: torch.Tensor, *_: Any) -> tuple[torch.Tensor, ...]:
    return torch.empty_like(x, memory_format=suggest_memory_format(x)), x.new_empty(0), x.new_empty(0)


def _with_statistics(x: torch.Tensor, weight: Any, _bias: Any, *rest: Any) -> tuple[torch.Tensor, ...]:
    """Torch's CPU kernel gives them the type of the weight, or of the running ones."""
    running, is_training = [y for y in rest if isinstance(y, torch.Tensor)], rest[-3]
    like = next(y for y in (weight, *running, x) if y is not None)
    statistics = (like.new_empty(x.shape[1] if is_training else 0) for _ in range(2))
    return _normalised(x)[0], *statistics, *map(torch.empty_like, running)


def _batch_norm_gradients(
    gradient: torch.Tensor, x: torch.Tensor, weight: Any, *rest: Any
) -> tuple[Any, ...]:
    like = x if weight is None else weight
    results = _normalised(x)[0], like.new_empty(x.shape[1]), like.new_empty(x.shape[1])
    return tuple(y if is_wanted else None for y, is_wanted in zip(results, rest[-1], strict=True))


# To learn the shapes of these, torch would run dozens of other ops.
_SHORTCUTS: dict[OpOverload, Callable[..., Any]] = {
    aten._native_batch_norm_legit_no_training.default: _normalised,
    aten._native_batch_norm_legit_functional.default: _with_statistics,
    aten.native_batch_norm_backward.default: _batch_norm_gradients,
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
