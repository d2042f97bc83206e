"""Finds the user's line among frames that are mostly torch's and our own."""

import contextlib
import functools
import os
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType

import torch

_PACKAGE = Path(__file__).parents[2]
_LIBRARY = (
    os.path.dirname(torch.__file__) + os.sep,
    *(str(_PACKAGE / layer) + os.sep for layer in ("compiler", "runtime")),
    contextlib.__file__,
    functools.__file__,
    "<eval_with_key>",
    "<frozen ",
)
_BUILT_IN_MODELS = str(_PACKAGE / "runtime" / "models") + os.sep


def is_users(filename: str) -> bool:
    return not filename.startswith(_LIBRARY) or filename.startswith(_BUILT_IN_MODELS)


def _first_of_user(frames: Iterable[tuple[FrameType, int]]) -> str | None:
    places = ((frame.f_code.co_filename, line) for frame, line in frames)
    return next((f"{filename}:{line}" for filename, line in places if is_users(filename)), None)


def current_line() -> str:
    """The innermost line of the user's. For a model made only of torch's layers, that is the call."""
    return _first_of_user(traceback.walk_stack(sys._getframe(1))) or "<unknown>:0"


def failing_line(error: BaseException) -> str:
    return _first_of_user(reversed(list(traceback.walk_tb(error.__traceback__)))) or current_line()


def callers_stack_level() -> int:
    """The `stacklevel` that makes the caller's warning point at the user's line."""
    frames = traceback.walk_stack(sys._getframe(1))
    return next((n for n, (frame, _) in enumerate(frames, 1) if is_users(frame.f_code.co_filename)), 1)
