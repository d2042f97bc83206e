"""Turns our dataclasses into JSON and back, guided and checked by their annotations.

Each object is an entry of one table, and refers to earlier entries by number, so sharing survives.
"""

import dataclasses
import types
import typing
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ...tiles import program, vertices
from ...tiles.index_map import IndexMap
from ...tiles.layout import Layout
from ...tiles.numbers import ELEMENT_TYPES
from ...tiles.origin import Origin
from ...tiles.target import Target
from ...tiles.vector_program import Instruction, VectorProgram
from ...tiles.view import View
from ..executable import Executable, Output, Split
from ..printer import Printer

# Nothing else is ever built from a file.
_CLASSES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(Executable, Output, Split, Printer, Origin, IndexMap, View, Layout, Instruction, VectorProgram),
        *(vertices.Window, vertices.Method, vertices.Contract, vertices.Pool, vertices.Reduce, vertices.Map),
        *(vertices.Winners, vertices.Unpool, vertices.Gather, vertices.Scatter, vertices.Scan, vertices.Sort),
        *(program.Buffer, program.Region, program.Transfer, program.Port, program.VertexSet, program.Compute),
        *(
            program.Exchange,
            program.Repeat,
            program.Branch,
            program.HostCall,
            program.HostCopy,
            program.Op,
            program.Program,
        ),
    )
}
_LARGEST_COUNT = 2**48
_PLAN = Mapping[str, Any]


@cache
def _annotations(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind)


class Encoder:
    def __init__(self) -> None:
        self.objects: list[list[Any]] = []
        self.arrays: list[NDArray[Any]] = []
        self._numbers: dict[int, int] = {}

    def array(self, array: NDArray[Any]) -> int:
        self.arrays.append(array)
        return len(self.arrays) - 1

    def encode(self, value: Any, hint: Any = None) -> Any:
        if hint == _PLAN:
            return dict(value)
        if isinstance(value, Target):
            return {**vars(value), "element_cycles": dict(value.element_cycles)}
        if dataclasses.is_dataclass(value):
            if id(value) not in self._numbers:
                kind: type = type(value)
                hints = _annotations(kind)
                fields = {name: self.encode(getattr(value, name), hints[name]) for name in hints}
                self._numbers[id(value)] = len(self.objects)
                self.objects.append([type(value).__name__, fields])
            return self._numbers[id(value)]
        if isinstance(value, np.ndarray):
            return self.array(value)
        if isinstance(value, np.dtype):
            return value.name
        if isinstance(value, Mapping):
            return [[self.encode(key), self.encode(item)] for key, item in value.items()]
        if isinstance(value, tuple | list):
            return [self.encode(item) for item in value]
        return value.item() if isinstance(value, np.generic) else value


class Decoder:
    def __init__(self, objects: list[Any], arrays: list[NDArray[Any]]) -> None:
        self._arrays, self._objects = arrays, list[Any]()
        for name, fields in objects:
            hints = _annotations(_CLASSES[name])
            # A field that a file lacks has its default, as for one chip.
            known = {key: self.decode(value, hints[key]) for key, value in fields.items()}
            self._objects.append(_CLASSES[name](**known))

    def decode(self, value: Any, hint: Any) -> Any:
        origin, args = typing.get_origin(hint), typing.get_args(hint)
        if origin in (types.UnionType, typing.Union):
            if value is None and type(None) in args:
                return None
            choices = tuple(arg for arg in args if arg is not type(None))
            return self.decode(value, choices[0]) if len(choices) == 1 else self._object(value, choices)
        if hint == _PLAN:
            return _checked(value, type(value) is dict, hint)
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
        if origin is np.dtype:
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
        found = self._objects[self.decode(number, int)]
        return _checked(found, type(found) in kinds, kinds)


def _checked(value: Any, holds: bool, hint: Any) -> Any:
    if not holds:
        raise ValueError(
            f"{type(value).__name__} {str(value)[:40]} where {getattr(hint, '__name__', hint)} belongs"
        )
    return value
