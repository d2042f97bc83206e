"""Binds a call's arguments, and says which calls one program serves."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from ..compiler.frontend.structure import Skeleton, flatten
from ..tiles.errors import Error


@dataclass(frozen=True)
class Arguments:
    skeleton: Skeleton  # fills to `(args, kwargs)`
    tensors: dict[str, torch.Tensor]

    @property
    def signature(self) -> tuple[Any, ...]:
        return self.skeleton, [(x.shape, x.dtype) for x in self.tensors.values()]

    @property
    def samples(self) -> int:
        """The first axis of the first tensor is taken for the batch."""
        return next((x.shape[0] for x in self.tensors.values() if x.dim()), 1)


def bind(model: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    """Passing a parameter by position or by keyword is the same call."""
    names: list[str] = []
    try:
        signature = inspect.signature(model.forward if isinstance(model, torch.nn.Module) else model)
    except (TypeError, ValueError):  # torch's built-in functions have none
        pass
    else:
        bound = signature.bind(*args, **kwargs)
        args, kwargs = bound.args, bound.kwargs
        positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        names = [name for name, parameter in signature.parameters.items() if parameter.kind in positional]

    labels = [*names[: len(args)], *(f"args[{n}]" for n in range(len(args) - len(names))), *kwargs]
    parts = [flatten(value, label) for value, label in zip((*args, *kwargs.values()), labels, strict=True)]
    skeletons = tuple(skeleton for skeleton, _ in parts)
    groups = (
        Skeleton(tuple, None, skeletons[: len(args)]),
        Skeleton(dict, list(kwargs), skeletons[len(args) :]),
    )
    tensors = {name: tensor for _, found in parts for name, tensor in found.items()}
    for name, tensor in tensors.items():
        if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
            raise Error(f"{name} is a sparse, nested or quantized tensor. Pass a dense one.")
    return Arguments(Skeleton(tuple, None, groups), tensors)
