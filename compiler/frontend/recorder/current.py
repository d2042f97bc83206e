"""Tells the scopes and markers in a model's code whether that is being captured."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING

import torch

from ....tiles.errors import Error
from ..frames import callers_stack_level, current_line
from ..torch_private import mark_constant_for_dynamo

if TYPE_CHECKING:
    from .recording import Recording

_current: ContextVar[Recording | None] = ContextVar("recording", default=None)
_is_tracing = ContextVar("is_tracing", default=False)


def current_recording() -> Recording | None:
    """None unless a model's forward is being captured."""
    if torch.compiler.is_dynamo_compiling():
        _warn_of_dynamo()
        return None
    return _current.get()


@contextlib.contextmanager
def as_current(recording: Recording | None) -> Iterator[None]:
    token = _current.set(recording)
    try:
        yield
    finally:
        _current.reset(token)


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """While a model that cannot run on fake tensors is traced on real ones."""
    token = _is_tracing.set(True)
    try:
        yield
    finally:
        _is_tracing.reset(token)


def refuse_in_trace(name: str) -> None:
    """For what a trace would silently lose."""
    if not torch.compiler.is_dynamo_compiling() and _is_tracing.get():
        raise Error(
            f"{current_line()}: {name} cannot be used in a model that holds scripts or quantized "
            "layers, since such a model is traced. Use the eager float layers."
        )


def _warn_of_dynamo() -> None:
    warnings.warn(
        "tilesim's scopes and markers have no effect in code that torch.compile traces. "
        "Use tilesim.inferenceModel for them.",
        stacklevel=callers_stack_level(),
    )


mark_constant_for_dynamo(_warn_of_dynamo)  # so that Dynamo calls it, and does not trace it
