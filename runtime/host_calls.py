"""The only ways for a running program to reach the host: printing, and the user's own `CPU` functions."""

import typing
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from ..compiler.frontend.control import on_host, shown_to_host
from ..compiler.frontend.frames import current_line
from ..compiler.frontend.recording import current_recording, paused, refuse_in_trace
from ..compiler.frontend.structure import flatten
from ..tiles.errors import Error, SettingError
from .control import named
from .printer import MOST_DIGITS, Printer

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
    with named("ipu_print_tensor"):
        return shown_to_host(
            recording,
            Printer(str(title), *sizes[:-1], min(digits, MOST_DIGITS), float_format, *marks),
            tensor,
        )


class CPU:
    """Runs a function on the host in mid-graph, on real values. Compiling calls it once on zeros."""

    def __init__(self, layer_to_call: Callable[..., Any], ID: str) -> None:
        if not callable(layer_to_call):
            raise SettingError(f"{current_line()}: CPU takes a function or a module, not {layer_to_call!r}.")
        self._function, self._name = layer_to_call, ID

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not (recording := current_recording()):
            refuse_in_trace("CPU")
            return self._function(*args, **kwargs)
        call, sent = flatten((args, kwargs), "arguments")
        types, line = [x.dtype for x in sent.values()], current_line()

        def run(*tensors: Tensor) -> Any:
            args, kwargs = call.fill(x.to(dtype) for x, dtype in zip(tensors, types, strict=True))
            with torch.no_grad():
                return flatten(self._function(*args, **kwargs), "result")

        with paused(), torch._C.DisableTorchFunction(), _disable_current_modes():
            result, likes = run(*(torch.zeros(x.shape) for x in sent.values()))
        expected = _kinds(likes)
        if not likes:
            raise Error(f"{line}: the CPU function {self._name!r} must give at least one tensor.")

        def checked(*tensors: Tensor) -> list[Tensor]:
            results = run(*tensors)[1]
            if _kinds(results) != expected:
                raise Error(
                    f"{line}: the CPU function {self._name!r} gave {_kinds(results)}, but on zeros it gave "
                    f"{expected}. Its shapes and types must not depend on values."
                )
            return list(results.values())

        with named("CPU"):
            return result.fill(iter(on_host(recording, checked, list(sent.values()), list(likes.values()))))


def _kinds(tensors: dict[str, Tensor]) -> str:
    return ", ".join(f"{x.dtype}{list(x.shape)}" for x in tensors.values())
