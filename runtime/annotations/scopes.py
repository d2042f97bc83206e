"""Scopes that a model opens in `forward`. On the CPU they do nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from ...compiler.frontend import TILE_TYPES, current_line, current_recording
from ...compiler.ir.hints import Group
from ...tiles.errors import Error, SettingError, SettingValueError
from ..options.enums import MultiConvPlanType


def is_proportion(value: Any) -> bool:
    return isinstance(value, float) and 0 <= value <= 1


class MultiConv:
    """The convolutions in this scope become one op. By default they run side by side, on tiles of their own.

    The first three setters take one value for all of them, or a list with one for each in turn.
    """

    def __init__(self) -> None:
        # Dynamo cannot trace a walk of the stack.
        self._group = Group(source="" if torch.compiler.is_dynamo_compiling() else current_line())
        self._per_convolution: dict[str, tuple[str, list[Any]]] = {}  # by hint: the setter, and the values

    def availableMemoryProportions(self, value: float | Sequence[float]) -> MultiConv:
        """The share of a tile that a convolution may use for temporaries."""
        error = SettingError(f"Invalid available memory proportion {value!r}: give floats from 0.0 to 1.0.")
        self._per_convolution["memory_proportion"] = (
            "availableMemoryProportions",
            _each(value, is_proportion, error),
        )
        return self

    def partialsTypes(self, value: torch.dtype | Sequence[torch.dtype]) -> MultiConv:
        """The type in which a float16 convolution accumulates."""
        error = SettingValueError(f"Invalid partials types {value!r}: give torch.float or torch.half.")
        dtypes = _each(value, lambda item: item is torch.float or item is torch.half, error)
        self._per_convolution["partials"] = "partialsTypes", [TILE_TYPES[dtype] for dtype in dtypes]
        return self

    def enableConvDithering(self, value: bool | Sequence[bool]) -> MultiConv:
        """Start from a tile that the shape picks, and not from tile 0, to even out the tiles' memory."""
        error = SettingValueError(f"enableConvDithering: value must be bool or list of bools, not {value!r}.")
        self._per_convolution["dithers"] = (
            "enableConvDithering",
            _each(value, lambda v: isinstance(v, bool), error),
        )
        return self

    def planType(self, value: MultiConvPlanType | None) -> MultiConv:
        if value is not None and not isinstance(value, MultiConvPlanType):
            raise SettingError(f"Invalid plan type {value!r}: give MultiConvPlanType.Parallel or .Serial.")
        self._group = replace(self._group, is_parallel=value != MultiConvPlanType.Serial)
        return self

    def perConvReservedTiles(self, value: int) -> MultiConv:
        """How many tiles the planner keeps free for each convolution that it has yet to place."""
        if type(value) is not int or value < 0:
            raise SettingError(f"perConvReservedTiles takes an int of 0 or more, not {value!r}.")
        self._group = replace(self._group, reserved_tiles=value)
        return self

    def cycleBackOff(self, value: float) -> MultiConv:
        """The share by which the largest convolution may slow down to free tiles, for each other one."""
        if not isinstance(value, float) or not 0 <= value < float("inf"):
            raise SettingError(f"cycleBackOff takes a float of 0.0 or more, not {value!r}.")
        self._group = replace(self._group, back_offs=(value,))
        return self

    def __enter__(self) -> None:
        if recording := current_recording():
            if recording.convolutions is not None:
                raise Error(
                    f"Nested poptorch.MultiConv is not supported, and {current_line()} is inside one."
                )
            recording.convolutions = []

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if not (recording := current_recording()):
            return
        calls, recording.convolutions = recording.convolutions, None
        if failure is not None:
            return
        if not calls:
            raise Error(
                f"Unexpected end_multi_conv: the MultiConv at {current_line()} holds no convolution. "
                "Transposed ones do not count."
            )
        for setter, values in self._per_convolution.values():
            if len(values) not in (1, len(calls)):
                raise Error(
                    f"The number of {setter} ({len(values)}) does not match the number of input sets: the "
                    f"MultiConv at {current_line()} holds {len(calls)} convolutions. "
                    "Give one value, or one for each."
                )
        group = replace(self._group)  # each entry of the scope is a group of its own
        for position, call in enumerate(calls):
            own = {
                hint: values[position % len(values)] for hint, (_, values) in self._per_convolution.items()
            }
            if call.hints.memory_proportion is not None:  # set_available_memory is the more specific
                own.pop("memory_proportion", None)
            call.hints = replace(call.hints, group=group, position=position, **own)


def _each(value: Any, is_valid: Callable[[Any], bool], error: Error) -> list[Any]:
    values = list(value) if isinstance(value, list | tuple) else [value]
    if not values or not all(map(is_valid, values)):
        raise error
    return values


def push_name_scope(name: str) -> None:
    if recording := current_recording():
        recording.push_name_scope(name)


def pop_name_scope() -> None:
    if recording := current_recording():
        recording.pop_name_scope()


class NameScope:
    """Puts a name before those of the ops in it, in profiles. Scopes nest."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise SettingError(f"NameScope takes a string, not {name!r}.")
        self._name = name

    def __enter__(self) -> None:
        push_name_scope(self._name)

    def __exit__(self, *_: object) -> None:
        pop_name_scope()
