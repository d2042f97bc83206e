"""Loops, branches and run-time slices for `forward`. They give the same values on the CPU."""

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...compiler.frontend import (
    Recording,
    Snapshot,
    branch,
    current_line,
    current_recording,
    loop,
    owner_of,
    refuse_in_trace,
)
from ...tiles.errors import Error, SettingValueError


def named(op: str) -> contextlib.AbstractContextManager[None]:
    """The name by which profiles and errors know the torch calls inside."""
    recording = current_recording()
    return recording.naming(f"poptorch::{op}") if recording else contextlib.nullcontext()


def for_loop(count: int, body: Callable[..., Any], inputs: list[Tensor]) -> list[Tensor]:
    """Call `body(*tensors)` `count` times, each time on its own last results. It is compiled once."""
    _require_list(inputs, "inputs")
    for index, x in enumerate(inputs):
        if not isinstance(x, Tensor):
            raise SettingValueError(
                f"{current_line()}: for_loop takes a list of tensors. "
                f"(Object contained in list at index {index} is not torch.tensor)"
            )
    if operator.index(count) < 0 or not inputs:
        raise SettingValueError(
            f"{current_line()}: for_loop needs a count of 0 or more, and at least one tensor."
        )
    if count and (recording := current_recording()):
        with named("for_loop"):
            return loop(recording, count, inputs, [], lambda xs, _: (_trip(recording, body, xs), []))
    carried = [x.clone() for x in inputs]
    for _ in range(count):
        carried = [x.clone() for x in _listed(body(*carried))]  # on the chip, no two share memory
    return carried


def _trip(recording: Recording, body: Callable[..., Any], carried: list[Tensor]) -> list[Tensor]:
    """A body must not hand a tensor to its next trip through a variable or an attribute."""
    before = Snapshot(body, owner_of(body)).tensors
    with recording.naming(""):
        results = _listed(body(*carried))
    for name, x in Snapshot(body, owner_of(body)).tensors.items():
        if before.get(name, x) is not x and recording.has_read(before[name]):
            raise Error(
                f"{current_line()}: the body reads {name} and assigns to it, but it is captured only once. "
                "Pass the tensor in, and return its new value."
            )
    return results


def cond(
    condition: Tensor,
    then_body: Callable[..., Any],
    then_inps: list[Tensor],
    else_body: Callable[..., Any],
    else_inps: list[Tensor],
) -> list[Tensor]:
    """Run one of two bodies, as a tensor with one element decides at run time."""
    _require_list(then_inps, "then_inps")
    _require_list(else_inps, "else_inps")

    def side(body: Callable[..., Any], inputs: list[Tensor]) -> Callable[[], list[Tensor]]:
        return lambda: _listed(body(*(x.clone() if isinstance(x, Tensor) else x for x in inputs)))

    then, otherwise = side(then_body, then_inps), side(else_body, else_inps)
    if isinstance(condition, Tensor) and (recording := current_recording()):
        with named("cond"):
            return list(branch(recording, condition, then, otherwise))
    if isinstance(condition, Tensor):
        refuse_in_trace("cond")
    return [x.clone() for x in (then() if condition else otherwise())]


def _require_list(value: Any, name: str) -> None:
    if not isinstance(value, list):
        raise SettingValueError(f"{current_line()}: {name} must be a list of tensors. (Object is not list)")


def _listed(result: Any) -> list[Tensor]:
    results = list(result) if isinstance(result, Sequence) else [result]
    if not all(isinstance(x, Tensor) for x in results):
        raise Error(f"{current_line()}: a body must give a tensor, or a list or tuple of tensors.")
    return results


def dynamic_slice(tensor: Tensor, dim: int, start: Tensor, size: int, step: int) -> Tensor:
    """`start : start + size : step` along `dim`, where `start` is read at run time."""
    with named("dynamic_slice"):
        return tensor.index_select(dim, _range(tensor, dim, start, size, step))


def dynamic_update(input: Tensor, src: Tensor, dim: int, start: Tensor, size: int) -> Tensor:
    """`input` with `src` in place of `start : start + size` along `dim`."""
    if input.dim() != src.dim():
        raise Error(
            f"{current_line()}: input and src tensors must have same dimensionality. "
            f"({input.dim()}) vs ({src.dim()})"
        )
    if input.dtype != src.dtype:
        raise Error(
            f"{current_line()}: input and src tensor must have same dtype. ({input.dtype} vs {src.dtype})"
        )
    with named("dynamic_update"):
        rows, shape = _range(input, dim, start, size, 1), list(input.shape)
        shape[dim] = size
        if any(given not in (1, wanted) for given, wanted in zip(src.shape, shape, strict=True)):
            raise Error(f"{current_line()}: src has the shape {list(src.shape)}, but the slice has {shape}.")
        return input.index_copy(dim, rows, src.expand(shape))


def _range(tensor: Tensor, dim: int, start: Tensor | int, size: int, step: int) -> Tensor:
    if not -tensor.dim() <= dim < tensor.dim():
        raise Error(f"{current_line()}: a tensor of the shape {list(tensor.shape)} has no axis {dim}.")
    if size == 0:
        raise Error(f"{current_line()}: The start and end of a slice must be different.")
    if size < 0 or step < 1:
        raise Error(
            f"{current_line()}: Taking a slice of a tensor with the end less than the start is not supported."
        )
    if isinstance(start, Tensor) and (start.numel() != 1 or start.is_floating_point()):
        raise Error(
            f"{current_line()}: the start of a slice is one integer, not {start.dtype}{list(start.shape)}."
        )
    offsets = torch.arange(0, size, step, device=tensor.device)
    return offsets + (start.reshape(()) if isinstance(start, Tensor) else start)
