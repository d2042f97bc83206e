"""Markers that put parts of a model into blocks. On the CPU they do nothing."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, overload

import torch

from ...compiler.frontend import (
    Opening,
    callers_stack_level,
    current_line,
    current_recording,
    is_container,
    opening_of,
    refuse_in_trace,
)
from ...compiler.ir.hints import NO_BLOCK, Mark
from ...tiles.errors import Error, SettingError
from ..options.strategies import checked_chip, checked_name

_Module = TypeVar("_Module", bound=torch.nn.Module)
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def _opening(user_id: str | None, ipu_id: int | None) -> Opening:
    name = None if user_id is None else checked_name(user_id)
    chip = None if ipu_id is None else checked_chip(ipu_id)
    return Opening(name, chip, "" if torch.compiler.is_dynamo_compiling() else current_line())


class Block:
    """The ops in this scope run on the chip `ipu_id`. Blocks with the same `user_id` are one."""

    def __init__(self, user_id: str | None = None, ipu_id: int | None = None) -> None:
        self._opening = _opening(user_id, ipu_id)

    @staticmethod
    def start(user_id: str | None = None, ipu_id: int | None = None) -> None:
        """Open a block that lasts until the next one."""
        Block(user_id, ipu_id).__enter__()

    @staticmethod
    def useAutoId() -> None:
        """Name the blocks that have no `user_id` from "0" again."""
        if recording := current_recording():
            recording.anonymous_blocks = 0

    def __enter__(self) -> None:
        refuse_in_trace("Block")
        self._opening()

    def __exit__(self, *_: object) -> None:
        if recording := current_recording():
            recording.block = Mark(NO_BLOCK, None, self._opening.source)


def BlockFunction(
    user_id: str | None = None, ipu_id: int | None = None
) -> Callable[[Callable[_Parameters, _Result]], Callable[_Parameters, _Result]]:
    """A decorator that runs a function in a `Block`."""
    block = Block(user_id, ipu_id)

    def decorate(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
        @functools.wraps(function)
        def in_block(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
            with block:
                return function(*args, **kwargs)

        return in_block

    return decorate


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


@overload
def BeginBlock(
    layer_to_call: _Module, user_id: str | int | None = None, ipu_id: int | None = None
) -> _Module: ...
@overload
def BeginBlock(
    layer_to_call: Callable[..., Any], user_id: str | int | None = None, ipu_id: int | None = None
) -> torch.nn.Module: ...
def BeginBlock(
    layer_to_call: Callable[..., Any], user_id: str | int | None = None, ipu_id: int | None = None
) -> torch.nn.Module:
    """Mark a module in place, and return it. From its call until the next block, ops run on `ipu_id`."""
    if isinstance(layer_to_call, type) or not callable(layer_to_call):
        raise SettingError(
            f"{current_line()}: BeginBlock takes a module or a function, not {layer_to_call!r}."
        )
    module = layer_to_call if isinstance(layer_to_call, torch.nn.Module) else _Function(layer_to_call)
    if opening := opening_of(module):
        raise Error(
            f"{current_line()}: the module has already been assigned to a block, at {opening.source}. "
            "Clear that with removeBlocks first."
        )
    if is_container(module):
        raise SettingError(
            f"{current_line()}: a {type(module).__name__} is never called, so its block would never begin. "
            "Mark the first layer in it."
        )
    if isinstance(user_id, int) and ipu_id is None:
        warnings.warn(
            f"BeginBlock takes {user_id} as the block's name. Give a chip as ipu_id=.",
            stacklevel=callers_stack_level(),
        )
    name = str(user_id) if isinstance(user_id, int) else user_id
    # Scripts refuse `register_forward_pre_hook`. Their ops are found by their module's path instead.
    torch.nn.Module.register_forward_pre_hook(module, _opening(name, ipu_id), prepend=True)
    return module


def removeBlocks(module: torch.nn.Module) -> None:
    """Clear the marks of `BeginBlock` from a module and all modules in it."""
    for inner in module.modules():
        for key in [key for key, hook in inner._forward_pre_hooks.items() if isinstance(hook, Opening)]:
            del inner._forward_pre_hooks[key]
