"""Separates the tensors of a call's arguments, or of its result, from everything around them."""

from __future__ import annotations

import abc
import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from ....tiles.errors import Error
from ..frames import current_line
from ..torch_private import SUPPORTED_NODES, node_type
from .objects import Attribute, KeyPath, Members, attributes, is_plain, rebuilt, walk
from .quantized import Codes, as_codes, from_codes

_SEARCH_DEPTH = 2  # through how many objects that we cannot take apart to look for tensors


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
class TreeSpec:
    """A nested value without its tensors. Two are equal if one program serves both."""

    kind: type
    context: Any = None  # a plain value's fingerprint, or what rebuilds a container from its children
    children: tuple[TreeSpec, ...] | None = None
    template: Any = field(default=None, compare=False)  # a plain value, or an object to copy and fill in
    keys: tuple[Any, ...] = field(default=(), compare=False)  # of the children
    identity: int | None = field(default=None, compare=False)  # shared by parts of a result that are one

    def holds(self, kind: type) -> bool:
        return self.kind is kind or any(child.holds(kind) for child in self.children or ())

    def paths(self, name: str) -> list[str]:
        """Where each of its tensors is."""
        if self.kind is torch.Tensor:
            return [name]
        children = zip(self.keys, self.children or (), strict=True)
        return [path for key, child in children for path in child.paths(child_path(name, key))]

    def fill(self, tensors: Iterator[Any], value_at: Callable[[KeyPath], Any] = lambda place: place) -> Any:
        made: dict[int, Any] = {}

        def build(part: TreeSpec) -> Any:
            if part.kind is KeyPath:
                return value_at(part.template)
            if part.children is not None:
                value = part._container([build(child) for child in part.children])
            elif part.kind is torch.Tensor:
                value = next(tensors)
            else:
                value = copy.copy(part.template) if part.kind in (set, bytearray) else part.template
            return value if part.identity is None else made.setdefault(part.identity, value)

        return build(self)

    def _container(self, values: list[Any]) -> Any:
        if self.kind is Codes:
            return from_codes(Codes(values[0], *self.context))
        if isinstance(self.context, ICustomArgParser):
            return self.context.reconstruct(self.template, iter(values))
        if self.kind in SUPPORTED_NODES:
            return SUPPORTED_NODES[self.kind].unflatten_fn(values, copy.copy(self.context))
        if self.template is None:
            return rebuilt(self.kind, dict(zip(self.keys, values, strict=True)))
        return _with_items(self.template, self.keys, values)


def flatten(
    value: Any,
    name: str,
    places: Mapping[int, KeyPath] | None = None,
    is_models_own: Callable[[Any], bool] = lambda value: False,
) -> tuple[TreeSpec, dict[str, torch.Tensor]]:
    """The spec, and the tensors by a name that says where each was.

    For a result, `places` has the objects of the arguments, by identity. Each call must make its other
    objects anew, so even those without tensors are taken apart, unless they are the model's own.
    """
    tensors: dict[str, torch.Tensor] = {}
    seen: dict[int, Any] = {}  # holding the values keeps their ids from being reused
    entered: dict[int, str] = {}

    def visit(value: Any, path: str) -> TreeSpec:
        if isinstance(place := (places or {}).get(id(value), value), KeyPath):
            return TreeSpec(KeyPath, template=place)
        if id(value) in entered:
            if not _holds_data(value):
                return TreeSpec(type(value), template=value)
            raise Error(
                f"{path} leads back to {entered[id(value)]}, at {current_line()}. tilesim cannot rebuild an "
                "object that holds itself."
            )
        seen[id(value)], entered[id(value)] = value, path
        spec = take_apart(value, path)
        del entered[id(value)]
        return spec if places is None else dataclasses.replace(spec, identity=id(value))

    def take_apart(value: Any, path: str) -> TreeSpec:
        def container(context: Any, children: Mapping[Any, Any], template: Any = None) -> TreeSpec:
            paths = (child_path(path, key) for key in children)
            return TreeSpec(
                kind, context, tuple(map(visit, children.values(), paths)), template, tuple(children)
            )

        if isinstance(value, torch.Tensor) and value.is_quantized:
            value = as_codes(value, path)
        if isinstance(value, torch.Tensor):
            tensors[path if path not in tensors else f"{path}#{len(tensors)}"] = value
            return TreeSpec(torch.Tensor)
        kind = node_type(value)
        if kind is Codes:
            return container((value.scale, value.zero_point), {"codes": value.values})
        if type(value) in _parsers:
            return container(
                _parsers[type(value)], dict(enumerate(_parsers[type(value)].yieldTensors(value))), value
            )
        if kind in SUPPORTED_NODES:
            values, context = SUPPORTED_NODES[kind].flatten_fn(value)
            has_keys = isinstance(value, dict) and len(value) == len(values)
            return container(
                context, dict(zip(value, values, strict=True) if has_keys else enumerate(values))
            )
        if isinstance(value, dict | UserDict):
            return container(tuple(value), value, _with_items(value, tuple(value), [None] * len(value)))
        is_record = dataclasses.is_dataclass(value) or isinstance(value, SimpleNamespace)
        is_new = places is not None and not is_models_own(value)
        if is_plain(value) and (is_record or is_new or _holds_data(value)):
            return container(tuple(fields := attributes(value)), fields)
        if _holds_data(value):
            raise Error(
                f"{path or 'A value'} is a {kind.__name__}, whose data tilesim cannot reach, at "
                f"{current_line()}. Use torch tensors, alone or in tuples, lists, dicts or plain objects."
            )
        return TreeSpec(kind, _fingerprint(value), template=value)

    return visit(value, name), tensors


def child_path(path: str, key: Any) -> str:
    if isinstance(key, str | Attribute | KeyPath):
        return f"{path}.{key.name if isinstance(key, Attribute) else key}".removeprefix(".")
    return f"{path}[{key}]"


def _with_items(template: Any, keys: Sequence[Any], values: Sequence[Any]) -> Any:
    made = copy.copy(template)
    for key, value in zip(keys, values, strict=True):
        made[key] = value
    return made


def _fingerprint(root: Any) -> Any:
    """Equal for equal settings, and proof against later changes to the object."""
    first_places: dict[int, KeyPath] = {}

    def mark(place: KeyPath, value: Any, inside: Members | None) -> Any:
        if isinstance(value, float):
            return repr(value)  # tells -0.0 from 0.0, and NaN equals itself
        if inside is None:
            return value
        # An object without attributes may be a sentinel, which only its identity tells from another.
        is_sentinel = not inside and is_plain(value)
        return (id(value), value) if is_sentinel else first_places.setdefault(id(value), place)

    return [(place, type(value), mark(place, value, inside)) for place, value, inside in walk([root])]


def _holds_data(root: Any, depth: int = _SEARCH_DEPTH) -> bool:
    for _, value, inside in walk([root]):
        if isinstance(value, torch.Tensor | np.ndarray):
            return True
        if inside is None and depth and not isinstance(value, type | ModuleType):
            owner = value.__self__ if isinstance(value, MethodType) and is_plain(value.__self__) else value
            if _holds_data(attributes(owner), depth - 1):
                return True
    return False
