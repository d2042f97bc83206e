"""Reads and writes what Python objects hold, whatever their class."""

import contextlib
import copyreg
import logging
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from types import SimpleNamespace
from typing import Any, TypeAlias

import torch

_COLLECTIONS = (list, tuple, deque, set, frozenset, bytearray)


@dataclass(frozen=True)
class Attribute:
    """The key of an attribute, as opposed to that of an item."""

    name: str


Members: TypeAlias = dict[Any, Any]  # by index, key or Attribute


@dataclass(frozen=True)
class KeyPath:
    """The way to a value from a call's arguments. The first key is a parameter's name."""

    keys: tuple[Any, ...]

    def __str__(self) -> str:
        steps = (f".{key.name}" if isinstance(key, Attribute) else f"[{key!r}]" for key in self.keys[1:])
        return f"{self.keys[0]}{''.join(steps)}"


def is_plain(value: Any) -> bool:
    """Whether an object is nothing but its class and its attributes, so that these can rebuild it."""
    if isinstance(value, torch.nn.Module | Enum | logging.Logger):
        return False
    if not hasattr(type(value), "__slots__") and not type(value).__dictoffset__:
        return False
    # A class written in C has a `__new__` of its own, and state that attributes do not show.
    return all(
        base in (object, SimpleNamespace)
        or "__new__" not in vars(base)
        or isinstance(vars(base)["__new__"], staticmethod)
        for base in type(value).__mro__
    )


def attributes(value: Any) -> dict[str, Any]:
    found = dict(vars(value)) if type(value).__dictoffset__ else {}
    for name in copyreg._slotnames(type(value)):  # type: ignore[attr-defined]
        with contextlib.suppress(AttributeError):
            found[name] = object.__getattribute__(value, name)
    return found


def rebuilt(kind: type, values: Mapping[str, Any]) -> Any:
    """A plain object, made without running any code of its class."""
    made: Any = (SimpleNamespace if issubclass(kind, SimpleNamespace) else object).__new__(kind)
    _set_attributes(made, values)
    return made


def members(value: Any) -> Members | None:
    """The items and attributes of a container or a plain object, and None for anything else."""
    if isinstance(value, dict):
        items = dict(value)
    elif isinstance(value, _COLLECTIONS):
        items = dict(enumerate(value))
    elif is_plain(value):
        items = {}
    else:
        return None
    return items | {Attribute(name): item for name, item in attributes(value).items()}


def set_members(value: Any, new: Members) -> None:
    items = {key: item for key, item in new.items() if not isinstance(key, Attribute)}
    if isinstance(value, dict):
        value.clear()
        for key, item in items.items():
            value[key] = item
    elif isinstance(value, list | deque | set | bytearray):
        value.clear()
        (value.update if isinstance(value, set) else value.extend)(items.values())
    _set_attributes(value, {key.name: item for key, item in new.items() if isinstance(key, Attribute)})


def _set_attributes(value: Any, new: Mapping[str, Any]) -> None:
    slots = copyreg._slotnames(type(value))  # type: ignore[attr-defined]
    for name in attributes(value).keys() - new.keys():
        object.__delattr__(value, name)
    for name, item in new.items():
        if name in slots:
            object.__setattr__(value, name, item)
        else:
            vars(value)[name] = item


def walk(root: Any) -> Iterator[tuple[KeyPath, Any, Members | None]]:
    """Every value under the root, with its members. One met again is given again, but not entered."""
    entered, pending = {id(root)}, deque([(KeyPath(()), members(root) or {})])
    while pending:
        parent, held = pending.popleft()
        for key, value in held.items():
            place, inside = KeyPath((*parent.keys, key)), members(value)
            yield place, value, inside
            if inside and id(value) not in entered:
                entered.add(id(value))
                pending.append((place, inside))
