"""The only ways for a running program to reach the host: printing, and the user's own `CPU` functions."""

import typing
from collections.abc import Callable
from dataclasses import replace
from numbers import Number
from typing import Any

import torch
from torch import Tensor

from ...compiler.frontend import (
    TreeSpec,
    as_current,
    current_line,
    current_recording,
    flatten,
    on_host,
    refuse_in_trace,
    shown_to_host,
)
from ...compiler.frontend.torch_private import (
    TorchDispatchMode,
    is_fake,
    on_real_tensors,
    tree_leaves,
    tree_map_only,
)
from ...compiler.ir.printer import MOST_DIGITS, Printer
from ...tiles.errors import Error, SettingError
from .control import named

_FORMATS = typing.get_args(typing.get_type_hints(Printer)["float_format"])


def ipu_print_tensor(
    tensor: Tensor,
    title: str = "",
    print_gradient: bool = True,
    summarise_threshold: int = 1000,
    edge_items: int = 3,
    max_line_width: int = 80,
    digits: int = 4,
    float_format: Any = "auto",
    separator: str = ", ",
    open_bracket: str = "(",
    close_bracket: str = ")",
) -> Tensor:
    """Gives `tensor`. On the chip it also prints its values to stderr on every run, if the result is used."""
    sizes, marks = (
        (summarise_threshold, edge_items, max_line_width, digits),
        (separator, open_bracket, close_bracket),
    )
    if not isinstance(tensor, Tensor) or float_format not in _FORMATS:
        raise SettingError(
            f"{current_line()}: give a tensor, and a float_format out of {', '.join(_FORMATS)}."
        )
    if not all(type(size) is int and size >= 0 for size in sizes) or not all(
        type(mark) is str for mark in marks
    ):
        raise SettingError(
            f"{current_line()}: counts are ints of 0 or more, and separators and brackets are text."
        )
    if not (recording := current_recording()):
        refuse_in_trace("ipu_print_tensor")
        return tensor
    printer = Printer(str(title), *sizes[:-1], min(digits, MOST_DIGITS), float_format, *marks)
    of_gradient = replace(printer, title=f"{title}_gradient" if title else "gradient")
    with named("ipu_print_tensor"):
        return shown_to_host(recording, tensor, printer, of_gradient if print_gradient else None)


class CPU:
    """Runs a function on the host in mid-graph, on real values. Compiling calls it once on zeros."""

    def __init__(self, layer_to_call: Callable[..., Any], ID: str) -> None:
        if not callable(layer_to_call):
            raise SettingError(f"{current_line()}: CPU takes a function or a module, not {layer_to_call!r}.")
        self._function, self._name = layer_to_call, ID

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():  # it would trace the function onto the tiles
            return torch.compiler.disable(self.__call__)(*args, **kwargs)
        if not (recording := current_recording()):
            refuse_in_trace("CPU")
            return self._function(*args, **kwargs)
        call, sent = flatten((args, kwargs), "arguments")
        types, subject = (
            [x.dtype for x in sent.values()],
            f"{current_line()}: the CPU function {self._name!r}",
        )

        def run(tensors: list[Tensor]) -> tuple[TreeSpec, list[Tensor], dict[int, Tensor]]:
            """The result, its tensors, and the arguments that were changed in place."""
            with torch.inference_mode(False):  # so that they count their changes
                given = [x.to(dtype, copy=True) for x, dtype in zip(tensors, types, strict=True)]
            args, kwargs = call.fill(iter(given))
            with torch.no_grad():
                result, outputs = flatten(self._function(*args, **kwargs), "result")
            return result, list(outputs.values()), {n: x for n, x in enumerate(given) if x._version}

        with as_current(None), on_real_tensors(), _OnCopies(subject) as reads:
            try:
                result, likes, changed = run([torch.zeros(x.shape) for x in sent.values()])
            except Exception as error:
                error.add_note(f"{subject} was called on zeros, to learn its shapes.")
                raise
        recording.host_reads += [(x, subject) for x in reads.outer]
        expected, positions = _kinds(likes), list(changed)
        # A number would keep the value that it had on zeros.
        if not likes or any(isinstance(x, Number) for x in tree_leaves(result.fill(iter(likes)))):
            raise Error(f"{subject} must give at least one tensor, and no plain numbers.")

        def checked(*tensors: Tensor) -> list[Tensor]:
            spec, outputs, changes = run(list(tensors))
            if _kinds(outputs) != expected:
                raise Error(
                    f"{subject} gave {_kinds(outputs)}, but on zeros it gave {expected}. "
                    "Its shapes and types must not depend on values."
                )
            if spec != result or list(changes) != positions:
                raise Error(
                    f"{subject} gave other plain values, or changed other arguments, than on zeros. "
                    "Return all that depends on values in tensors."
                )
            return [*outputs, *changes.values()]

        with named("CPU"):
            operands = list(sent.values())
            received = on_host(recording, checked, operands, [*likes, *changed.values()])
            for position, new in zip(positions, received[len(likes) :], strict=True):
                operands[position].copy_(new)
            return result.fill(iter(received[: len(likes)]))


class _OnCopies(TorchDispatchMode):
    """Finds the tensors that a function reaches other than as arguments, and leaves them unchanged."""

    def __init__(self, subject: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._subject = subject
        self.outer: list[Tensor] = []
        self._copies: dict[int, Any] = {}  # a tensor that it has made stands for itself

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        own, keywords = tree_map_only(Tensor, self._copy, (args, kwargs or {}))
        result = func(*own, **keywords)
        self._copies |= {id(x): x for x in tree_leaves(result)}
        return result

    def _copy(self, x: Tensor) -> Any:
        if is_fake(x):
            raise Error(
                f"{self._subject} reads an outer tensor, whose value is on the tiles. Pass it as an argument."
            )
        if id(x) not in self._copies:
            self.outer.append(x)
            self._copies[id(x)] = torch.zeros_like(x, device="cpu") if x.is_meta else x.clone()
        return self._copies[id(x)]


def _kinds(tensors: list[Tensor]) -> str:
    return ", ".join(f"{x.dtype}{list(x.shape)}" for x in tensors)
