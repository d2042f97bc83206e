"""Turns our dataclasses into JSON and back, guided and checked by their annotations.

Each object is an entry of one table, and refers to other entries by number, so sharing survives.
"""

import dataclasses
import types
import typing
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ...compiler.ir.recipe import Recipe
from ...tiles.numbers import ELEMENT_TYPES, DType
from ...tiles.target import Target
from .recipes import decode_recipes, encode_recipes
from .records import RECORDS

_LARGEST_COUNT = 2**48
_NESTING = ("Op", "Link", "Repeat", "Branch")
_MOST_USES = 64  # of those, for each object in the file
_PLAN, _RECIPES = Mapping[str, Any], tuple[Recipe, ...]


@cache
def _annotations(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind)


class Encoder:
    def __init__(self) -> None:
        self.objects: list[list[Any]] = []
        self.arrays: list[NDArray[Any]] = []
        self._numbers: dict[int, int] = {}
        self._names = {record.kind: name for name, record in RECORDS.items()}

    def array(self, array: NDArray[Any]) -> int:
        self.arrays.append(array)
        return len(self.arrays) - 1

    def encode(self, value: Any, hint: Any = None) -> Any:
        if hint == _PLAN:
            return dict(value)
        if hint == _RECIPES | None and value is not None:
            return encode_recipes(value)
        if isinstance(value, Target):
            return {**vars(value), "element_cycles": dict(value.element_cycles)}
        if dataclasses.is_dataclass(value):
            if id(value) not in self._numbers:
                name = self._names[type(value)]
                hints, attributes = _annotations(RECORDS[name].kind), RECORDS[name].attributes
                fields = {
                    key: self.encode(getattr(value, own), hints[own]) for key, own in attributes.items()
                }
                self._numbers[id(value)] = len(self.objects)
                self.objects.append([name, fields])
            return self._numbers[id(value)]
        if isinstance(value, np.ndarray):
            return self.array(value)
        if isinstance(value, DType):
            return value.name
        if isinstance(value, Mapping):
            return [[self.encode(key), self.encode(item)] for key, item in value.items()]
        if isinstance(value, tuple | list):
            return [self.encode(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value


class Decoder:
    def __init__(self, objects: list[Any], arrays: list[NDArray[Any]]) -> None:
        self._arrays, self._entries = arrays, objects
        self._objects: list[Any] = [None] * len(objects)
        # Parts that hold the same part twice, level after level, would take forever to walk.
        self._walked = 0
        self._walks: dict[int, int] = {}

    def decode(self, value: Any, hint: Any) -> Any:
        origin, args = typing.get_origin(hint), typing.get_args(hint)
        if origin in (types.UnionType, typing.Union):
            if value is None and type(None) in args:
                return None
            choices = tuple(arg for arg in args if arg is not type(None))
            return self.decode(value, choices[0]) if len(choices) == 1 else self._object(value, choices)
        if hint == _PLAN:
            return _checked(value, type(value) is dict, hint)
        if hint == _RECIPES:
            return decode_recipes(value)
        if hint is Target:
            return Target.load().replace(**value)
        if dataclasses.is_dataclass(hint):
            return self._object(value, (hint,))
        if origin is tuple:
            hints = [args[0]] * len(_checked(value, type(value) is list, hint)) if args[-1] is ... else args
            return tuple(self.decode(*pair) for pair in zip(value, hints, strict=True))
        if origin is Mapping:
            return {self.decode(key, args[0]): self.decode(item, args[1]) for key, item in value}
        if origin is Literal:
            return _checked(value, value in args, hint)
        if hint is DType:
            return ELEMENT_TYPES[value]
        if hint is float:
            return _checked(value, type(value) in (int, float, bool), hint)
        if hint in (int, Any):  # in a program, a Count is always one number
            return _checked(value, type(value) is int and abs(value) <= _LARGEST_COUNT, int)
        if hint in (str, bool):
            return _checked(value, type(value) is hint, hint)
        table = self._arrays[self.decode(value, int)]
        return _checked(table, table.dtype == np.int64, "a table of integers")

    def _object(self, number: Any, kinds: tuple[Any, ...]) -> Any:
        name, fields = self._entries[self.decode(number, int)]
        kind, attributes = RECORDS[name].kind, RECORDS[name].attributes
        _checked(name, kind in kinds, kinds)
        if self._objects[number] is None:
            before = self._walked
            # A field that a file lacks has its default.
            hints, values = _annotations(kind), {attributes[key]: value for key, value in fields.items()}
            self._objects[number] = kind(**{own: self.decode(values[own], hints[own]) for own in values})
            self._walked += name in _NESTING
            self._walks[number] = self._walked - before
        else:
            self._walked += self._walks[number]
        if self._walked > _MOST_USES * len(self._entries):
            raise ValueError("its loops, branches and ops repeat each other too often")
        return self._objects[number]


def _checked(value: Any, holds: bool, hint: Any) -> Any:
    if not holds:
        raise ValueError(
            f"{type(value).__name__} {str(value)[:40]} where {getattr(hint, '__name__', hint)} belongs"
        )
    return value
