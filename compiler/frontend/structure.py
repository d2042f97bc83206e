"""Separates the tensors of a call's arguments, or of its result, from everything around them."""

from __future__ import annotations

import abc
import copy
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree

from ...tiles.errors import Error
from .quantized import Codes, as_codes, from_codes

_SEARCH_DEPTH = 4  # how far to look for tensors inside an object that we cannot take apart


class ICustomArgParser(abc.ABC):
    """Takes apart, and puts together again, a container of tensors of the user's own."""

    @abc.abstractmethod
    def yieldTensors(self, struct: Any) -> Iterable[torch.Tensor]:
        """Its tensors, always in the same order."""

    @abc.abstractmethod
    def reconstruct(self, original_structure: Any, tensor_iterator: Iterator[torch.Tensor]) -> Any:
        """A new container like the original, with the next tensors of the iterator."""


_parsers: dict[type, ICustomArgParser] = {}


def registerCustomArgParser(arg_data_type: type, arg_parser: ICustomArgParser) -> None:
    if not isinstance(arg_parser, ICustomArgParser):
        raise Error(f"The parser of {arg_data_type.__name__} must inherit from ICustomArgParser.")
    _parsers[arg_data_type] = arg_parser


@dataclass(frozen=True)
class Skeleton:
    """A nested value without its tensors. Two are equal if one program serves both."""

    kind: type
    context: Any = None  # a plain value's fingerprint, or what rebuilds a container from its children
    children: tuple[Skeleton, ...] | None = None
    template: Any = field(default=None, compare=False)  # a plain value, or an object to copy and fill in
    keys: tuple[Any, ...] = field(default=(), compare=False)  # of the children

    def holds(self, kind: type) -> bool:
        return self.kind is kind or any(child.holds(kind) for child in self.children or ())

    def fill(self, tensors: Iterator[Any]) -> Any:
        if self.children is None:
            return next(tensors) if self.kind is torch.Tensor else self.template
        values = [child.fill(tensors) for child in self.children]
        if self.kind is Codes:
            return from_codes(Codes(values[0], *self.context))
        if isinstance(self.context, ICustomArgParser):
            return self.context.reconstruct(self.template, iter(values))
        if self.template is None:
            return _pytree.SUPPORTED_NODES[self.kind].unflatten_fn(values, copy.copy(self.context))
        return _with_fields(self.template, self.context, values)


def flatten(value: Any, name: str) -> tuple[Skeleton, dict[str, torch.Tensor]]:
    """The skeleton, and the tensors by a name that says where each was."""
    tensors: dict[str, torch.Tensor] = {}

    def visit(value: Any, path: str) -> Skeleton:
        def container(context: Any, children: Mapping[Any, Any], template: Any = None) -> Skeleton:
            paths = (child_path(path, key) for key in children)
            return Skeleton(
                kind, context, tuple(map(visit, children.values(), paths)), template, tuple(children)
            )

        if isinstance(value, torch.Tensor) and value.is_quantized:
            value = as_codes(value, path)
        if isinstance(value, torch.Tensor):
            tensors[path if path not in tensors else f"{path}#{len(tensors)}"] = value
            return Skeleton(torch.Tensor)
        kind = _pytree._get_node_type(value)
        if kind is Codes:
            return container((value.scale, value.zero_point), {"codes": value.values})
        if type(value) in _parsers:
            return container(
                _parsers[type(value)], dict(enumerate(_parsers[type(value)].yieldTensors(value))), value
            )
        if kind in _pytree.SUPPORTED_NODES:
            values, context = _pytree.SUPPORTED_NODES[kind].flatten_fn(value)
            has_keys = isinstance(value, dict) and len(value) == len(values)
            return container(
                context, dict(zip(value, values, strict=True) if has_keys else enumerate(values))
            )
        if (fields := _fields(value)) is not None:
            return container(tuple(fields), fields, _with_fields(value, tuple(fields), [None] * len(fields)))
        if _holds_data(value, _SEARCH_DEPTH):
            raise Error(
                f"{path or 'A value'} is a {kind.__name__}, whose data tilesim cannot reach. "
                "Use torch tensors, alone or in tuples, lists, dicts or dataclasses."
            )
        return Skeleton(kind, _fingerprint(value, _SEARCH_DEPTH), template=value)

    return visit(value, name), tensors


def child_path(path: str, key: Any) -> str:
    return f"{path}.{key}".removeprefix(".") if isinstance(key, str) else f"{path}[{key}]"


def _fields(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, MutableMapping):
        return dict(value)
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {item.name: getattr(value, item.name) for item in dataclasses.fields(value)}
    return None


def _with_fields(template: Any, keys: Sequence[Any], values: Sequence[Any]) -> Any:
    made = copy.copy(template)
    for key, value in zip(keys, values, strict=True):
        if isinstance(made, MutableMapping):
            made[key] = value
        else:
            object.__setattr__(made, key, value)
    return made


def _fingerprint(value: Any, depth: int) -> Any:
    """Equal for equal settings, and proof against later changes to the object."""
    if isinstance(value, float):
        return repr(value)  # tells -0.0 from 0.0, and NaN equals itself
    if isinstance(value, set | bytearray):
        return copy.copy(value)
    if depth and isinstance(value, list | tuple):
        return [_fingerprint(item, depth - 1) for item in value]
    if depth and isinstance(value, dict):
        return {key: _fingerprint(item, depth - 1) for key, item in value.items()}
    if (
        depth
        and getattr(value, "__dict__", None)
        and not callable(value)
        and not isinstance(value, Enum | ModuleType)
    ):
        return _fingerprint(vars(value), depth)
    return value


def _holds_data(value: Any, depth: int) -> bool:
    if isinstance(value, torch.Tensor | np.ndarray):
        return True
    if depth == 0 or isinstance(value, type):
        return False
    if isinstance(value, list | tuple | set):
        return any(_holds_data(item, depth - 1) for item in value)
    inside = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return any(_holds_data(item, depth - 1) for item in inside.values())
