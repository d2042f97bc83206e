"""Binds a call's arguments, and says which calls one program serves."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from inspect import Parameter
from typing import Any

import torch

from ....tiles.errors import Error, SettingError
from .structure import TreeSpec, flatten

_ANY_CALL = inspect.signature(lambda *args, **kwargs: None)
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True)
class Arguments:
    """By parameter, so that position, keyword and default make the same call."""

    spec: TreeSpec  # of a dict from each parameter's name to its value
    tensors: dict[str, torch.Tensor]
    parameters: inspect.Signature
    positional: int  # how many were passed by position
    keywords: tuple[str, ...]
    values: dict[str, Any] = field(default_factory=dict, compare=False)  # the caller's own, by parameter
    defaults: frozenset[str] = frozenset()  # the tensors that the caller did not pass, which hold no batch

    @property
    def signature(self) -> tuple[Any, ...]:
        """Strides decide whether a reshape is a view, and so what an in-place op changes."""
        return self.spec, [(x.shape, x.dtype, x.is_contiguous() or x.stride()) for x in self.tensors.values()]

    @property
    def samples(self) -> int:
        """The first axis of the first tensor is taken for the batch."""
        return next((x.shape[0] for x in self.batched.values() if x.dim()), 1)

    @property
    def batched(self) -> dict[str, torch.Tensor]:
        return {name: x for name, x in self.tensors.items() if name not in self.defaults}

    def fill(self, tensors: Iterable[torch.Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The call with other tensors."""
        return self.as_call(self.spec.fill(iter(tensors)))

    def as_call(self, values: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """In the form that the user gave the call, which hooks and decorators see."""
        args, kwargs = list[Any](), dict[str, Any]()
        for name, parameter in self.parameters.parameters.items():
            if parameter.kind == Parameter.VAR_POSITIONAL:
                args += values[name]
            elif parameter.kind == Parameter.VAR_KEYWORD:
                kwargs |= values[name]
            elif parameter.kind in _POSITIONAL and len(args) < self.positional:
                args.append(values[name])
            elif name in self.keywords:
                kwargs[name] = values[name]
        return tuple(args), kwargs

    def map(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Arguments:
        return replace(self, tensors={name: change(x) for name, x in self.tensors.items()}, values={})

    def cloned(self) -> Arguments:
        """For a call that may change its inputs."""
        return self.map(lambda x: x.detach().clone())

    def map_batched(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Arguments:
        changed = {name: change(x) for name, x in self.batched.items()}
        return replace(self, tensors=self.tensors | changed, values={})

    def repeated(self, count: int) -> Arguments:
        """A call whose `count` micro-batches all equal this one."""
        return self.map_batched(lambda x: x.repeat(count, *[1] * (x.dim() - 1))) if count > 1 else self

    def micro_batch(self, index: int, count: int) -> Arguments:
        """Views of one of `count` equal, consecutive parts of every tensor that the caller passed."""
        if count == 1:
            return self
        for name, x in self.batched.items():
            if not x.dim() or len(x) % count:
                raise SettingError(
                    f"Invalid batch dimension: {name} has the shape {list(x.shape)}, but {count} "
                    f"micro-batches (device iterations times replicas times accumulation) need a first axis "
                    f"that is a multiple of {count}."
                )
        return self.map_batched(lambda x: x.detach().narrow(0, len(x) // count * index, len(x) // count))


def parameters_of(model: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(model.forward if isinstance(model, torch.nn.Module) else model)
    except (TypeError, ValueError):  # torch's built-in functions have none
        return _ANY_CALL


def bind(model: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    """Raises TypeError, as the call itself would, if the arguments do not suit the parameters."""
    parameters = parameters_of(model)
    bound = parameters.bind(*args, **kwargs)
    given, keywords = set(bound.arguments), list(kwargs)
    bound.apply_defaults()
    defaults = set[str]()
    for name in [name for name in bound.arguments if name not in given]:
        try:
            held = flatten(bound.arguments[name], name)[1]
            keywords += [name] if held else []
            defaults.update(held)
        except Error:  # a default that we cannot take apart is left to the model
            del bound.arguments[name]

    spec, tensors = flatten(dict(bound.arguments), "")
    for name, tensor in tensors.items():
        if tensor.layout != torch.strided or tensor.is_nested:
            raise Error(f"{name} is a sparse or nested tensor. Pass a dense one.")
    values = dict(bound.arguments)
    return Arguments(spec, tensors, parameters, len(args), tuple(keywords), values, frozenset(defaults))
