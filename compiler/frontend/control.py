"""Loops, branches and host calls during capture: a body runs once, and a marker op ties up its ends."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.library import custom_op
from torch.utils._pytree import tree_map

from ...tiles.errors import Error
from ...tiles.limits import MOST_NESTED_TRIPS, MOST_TRIPS
from .frames import current_line
from .recording import Recording
from .structure import flatten

# From the carried values and the slices, to the new carried values and what is to be stacked.
LoopBody: TypeAlias = Callable[[list[Tensor], list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]


def _marker(function: Callable[..., Any]) -> Callable[..., Any]:
    """The body only gives shapes. Torch must never take its results for constants."""

    def without_values(*args: Any) -> Any:
        return tree_map(lambda x: torch.empty(x.shape, dtype=x.dtype, device=x.device), function(*args))

    name, tags = f"tilesim::{function.__name__.strip('_')}", [torch.Tag.nondeterministic_seeded]
    op = custom_op(name, function, mutates_args=(), tags=tags)
    op.register_fake(without_values)
    return op


def _dense(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [x.clone(memory_format=torch.contiguous_format) for x in tensors]


@_marker
def _parameter(like: Tensor, index: int) -> Tensor:
    return _dense([like])[0]


@_marker
def _loop(
    number: int,
    trips: int,
    first: list[Tensor],
    sequences: list[Tensor],
    new: list[Tensor],
    outputs: list[Tensor],
) -> list[Tensor]:
    return _dense([*new, *(x.expand(trips, *x.shape) for x in outputs)])


@_marker
def _branch(number: int, flag: Tensor, then: list[Tensor], otherwise: list[Tensor]) -> list[Tensor]:
    return _dense([torch.where(flag, *pair) for pair in zip(then, otherwise, strict=True)])


@_marker
def _host_call(function: int, sent: list[Tensor], likes: list[Tensor]) -> list[Tensor]:
    return _dense(likes)


@_marker
def _print(function: int, x: Tensor) -> Tensor:
    return _dense([x])[0]


def loop(
    recording: Recording, trips: int, first: Sequence[Tensor], sequences: Sequence[Tensor], body: LoopBody
) -> list[Tensor]:
    """The last carried values, and then the stacked ones."""
    if trips > MOST_TRIPS:
        raise Error(f"{current_line()}: a loop has at most {MOST_TRIPS:,} trips, not {trips:,}.")
    if (nested := trips * recording.body_runs) > MOST_NESTED_TRIPS:
        raise Error(
            f"{current_line()}: nested loops have at most {MOST_NESTED_TRIPS:,} trips in all, not {nested:,}."
        )
    _require_elements([*first, *sequences])
    number, likes = recording.new_body_number(), [*first, *(x.new_empty(x.shape[1:]) for x in sequences)]
    with recording.inside(number, 0, len(likes), trips=trips):
        given = [_parameter(like, index) for index, like in enumerate(likes)]
        new, outputs = body(given[: len(first)], given[len(first) :])
        _require_alike(new, first, "the loop's body gives", "it takes")
        new, outputs = _dense(new), _dense(outputs)
    return list(_loop(number, trips, list(first), list(sequences), new, outputs))


def branch(recording: Recording, flag: Tensor, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    if flag.numel() != 1:
        raise Error(f"{current_line()}: a condition has one element, not the shape {list(flag.shape)}.")
    number, skeletons, sides = recording.new_body_number(), [], []
    for side, body in enumerate((then, otherwise)):
        with recording.inside(number, side, 1):
            skeleton, tensors = flatten(body(), "result")
            skeletons.append(skeleton)
            sides.append(_dense(list(tensors.values())))
    _require_alike(sides[0], sides[1], "one branch gives", "the other gives")
    if skeletons[0] != skeletons[1] or not sides[0]:
        raise Error(f"{current_line()}: both branches must give tensors, in the same structure.")
    _require_elements(sides[0])
    return skeletons[0].fill(iter(_branch(number, flag.reshape(()).bool(), *sides)))


def on_host(
    recording: Recording,
    function: Callable[..., Sequence[Tensor]],
    sent: Sequence[Tensor],
    likes: Sequence[Tensor],
) -> list[Tensor]:
    """`function` is given the values of `sent` on every run, and gives tensors such as `likes`."""
    _require_elements([*sent, *likes])
    fresh = [torch.empty(x.shape, dtype=x.dtype) for x in likes]
    return list(_host_call(recording.enter_host_function(function), list(sent), fresh))


def shown_to_host(recording: Recording, function: Callable[..., Sequence[Tensor]], x: Tensor) -> Tensor:
    return _print(recording.enter_host_function(function), x) if x.numel() else x


def _require_alike(ours: Sequence[Tensor], theirs: Sequence[Tensor], our_name: str, their_name: str) -> None:
    left, right = (
        ", ".join(f"{x.dtype}{list(x.shape)}" for x in side) or "nothing" for side in (ours, theirs)
    )
    if left != right:
        raise Error(
            f"{current_line()}: {our_name} {left}, but {their_name} {right}. "
            "The number of tensors, their shapes and their types must agree."
        )


def _require_elements(tensors: Sequence[Tensor]) -> None:
    if not all(x.numel() for x in tensors):
        raise Error(f"{current_line()}: loops, branches and host calls cannot take or give empty tensors.")
