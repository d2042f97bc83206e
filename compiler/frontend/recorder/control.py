"""Loops, branches and host calls during capture. A body runs once, in a scope of its own."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ....tiles.errors import Error
from ....tiles.limits import MOST_NESTED_TRIPS, MOST_TRIPS
from ....tiles.numbers import FOREIGN, Shape, row_major
from ...ir.ops import Branch, HostCall, Loop, Member, Operation, Parameter, Print
from ..calls.structure import flatten
from ..dtypes import TILE_TYPES
from ..frames import current_line
from .formulas import with_gradient
from .recording import Recording
from .tape import Body, Entry, Level

# From the carried values and the slices, to the new carried values and what is to be stacked.
LoopBody: TypeAlias = Callable[[list[Tensor], list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]
_Host: TypeAlias = Callable[..., Sequence[Tensor]]
_Form: TypeAlias = tuple[Shape, torch.dtype]


def _form(x: Tensor) -> _Form:
    return tuple(x.shape), x.dtype


def tensor_of(recording: Recording, op: Operation, inputs: Sequence[Entry], form: _Form) -> Tensor:
    x = recording.memory.fake(form[0], row_major(form[0]), form[1])
    recording.memory.allocate(x, recording.tape.add(op, inputs, *form))
    return x


def _results(
    recording: Recording, op: Operation, inputs: Sequence[Entry], forms: Sequence[_Form], *bodies: Body
) -> list[Tensor]:
    recording.hide_gradients(
        "for_loop" if isinstance(op, Loop) else "cond" if isinstance(op, Branch) else "CPU"
    )
    entry = recording.tape.add(op, inputs)
    entry.bodies = bodies
    return [tensor_of(recording, Member(index), [entry], form) for index, form in enumerate(forms)]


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
    read = recording.memory.read
    inputs = [read(x) for x in (*first, *sequences)]
    forms = [*map(_form, first), *((tuple(x.shape[1:]), x.dtype) for x in sequences)]
    with recording.inside(Level(recording.new_body_number(), 0, len(forms)), trips):
        given = [tensor_of(recording, Parameter(index), [], form) for index, form in enumerate(forms)]
        carried = [read(x) for x in given[: len(first)]]
        new, outputs = body(given[: len(first)], given[len(first) :])
        _require_alike(new, first, "the loop's body gives", "it takes")
        updates = list(zip(carried, map(read, new), strict=True))
        captured = Body(recording.tape.scope, [read(x) for x in outputs], updates)
    results = [*map(_form, first), *(((trips, *x.shape), x.dtype) for x in outputs)]
    return _results(recording, Loop((), trips, len(first), len(sequences)), inputs, results, captured)


def branch(recording: Recording, flag: Tensor, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    if flag.numel() != 1:
        raise Error(f"{current_line()}: a condition has one element, not the shape {list(flag.shape)}.")
    read = recording.memory.read
    condition = read(flag.reshape(()).bool())
    number, specs, sides, bodies = recording.new_body_number(), [], [], []
    for side, body in enumerate((then, otherwise)):
        with recording.inside(Level(number, side, 1)), recording.naming(""):
            spec, tensors = flatten(body(), "result")
            specs.append(spec)
            sides.append(list(tensors.values()))
            bodies.append(Body(recording.tape.scope, [read(x) for x in tensors.values()]))
    _require_alike(sides[0], sides[1], "one branch gives", "the other gives")
    if specs[0] != specs[1] or not sides[0]:
        raise Error(f"{current_line()}: both branches must give tensors, in the same structure.")
    _require_elements(sides[0])
    results = _results(recording, Branch(()), [condition], [_form(x) for x in sides[0]], *bodies)
    return specs[0].fill(iter(results))


def on_host(
    recording: Recording,
    function: _Host,
    sent: Sequence[Tensor],
    likes: Sequence[Tensor],
) -> list[Tensor]:
    """`function` is given the values of `sent` on every run, and gives tensors such as `likes`."""
    _require_elements([*sent, *likes])
    results = tuple((tuple(x.shape), TILE_TYPES.get(x.dtype, FOREIGN)) for x in likes)
    op = HostCall(_entered(recording, function), results)
    return _results(recording, op, [recording.memory.read(x) for x in sent], [_form(x) for x in likes])


def shown_to_host(recording: Recording, x: Tensor, viewer: _Host, of_gradient: _Host | None) -> Tensor:
    """A copy of `x`. Its gradient passes unchanged, and may be shown too."""

    def shown(function: _Host, x: Tensor) -> Tensor:
        op, operand = Print(_entered(recording, function)), recording.memory.read(x)
        return tensor_of(recording, op, [operand], _form(x))

    def backward(_: Sequence[Tensor], gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        return [shown_to_host(recording, gradients[0], of_gradient, None)] if of_gradient else gradients

    if not x.numel():
        return x
    return with_gradient(lambda _, x: ([shown(viewer, x)], []), backward, recording.memory.twin(x))[0]


def _entered(recording: Recording, function: _Host) -> int:
    recording.host_functions.append(function)
    return len(recording.host_functions) - 1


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
