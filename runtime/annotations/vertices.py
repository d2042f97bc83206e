"""`vertex`: makes an op of a NumPy function over rows."""

import functools
import inspect
import operator
import warnings
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from ...compiler.frontend import (
    RENAMED,
    TILE_TYPES,
    RowKernel,
    callers_stack_level,
    current_line,
    current_recording,
    recorded_kernel,
    refuse_in_trace,
    with_gradient,
)
from ...compiler.frontend.torch_private import is_fake
from ...tiles.errors import Error, SettingError
from ...tiles.limits import MOST_ELEMENTS

_Cost = Callable[[int, int], float]
_EXAMPLE = "as in @tilesim.vertex(cycles=lambda rows, width: 100 + rows * width)"

_kernels: dict[str, RowKernel] = {}  # the last of each name, for programs from files
_redefined: set[str] = set()


def vertex(
    *misplaced: Any,
    cycles: _Cost | None = None,
    gradient: Callable[..., Any] | None = None,
    gradient_cycles: _Cost | None = None,
    result_width: int | Callable[[int], int] | None = None,
    result_dtype: torch.dtype | None = None,
    name: str | None = None,
) -> Callable[[Callable[..., Any]], Callable[..., Tensor]]:
    """Turns a NumPy function of `[rows, width]` arrays into an op on tensors. Each tile runs it on its rows.

    `cycles(rows, width)` is what that takes on one tile. The result is like the first input, unless
    `result_width` or `result_dtype` say otherwise. `gradient(result_gradient, *inputs)` is such a function
    too, and gives the gradient of each input.
    """
    source = current_line()
    if misplaced or not callable(cycles):
        raise SettingError(f"{source}: a vertex needs a cost function, {_EXAMPLE}.")
    if not all(own is None or callable(own) for own in (gradient, gradient_cycles)):
        raise SettingError(f"{source}: gradient and gradient_cycles must be functions.")
    if result_dtype not in (None, *TILE_TYPES):
        raise SettingError(
            f"{source}: result_dtype must be a torch type that tiles hold, not {result_dtype!r}."
        )

    def decorate(function: Callable[..., Any]) -> Callable[..., Tensor]:
        own = getattr(function, "__name__", type(function).__name__) if name is None else name
        if not (callable(function) and isinstance(own, str) and own and RENAMED not in own):
            raise SettingError(f"{source}: a vertex is a function, and its name is text without {RENAMED!r}.")
        kernel = RowKernel(own, function, cycles, _defined_at(function, source))
        backward = gradient and RowKernel(
            f"{own}.gradient", gradient, gradient_cycles or cycles, _defined_at(gradient, source), True
        )
        _redefined.update([own] * (own in _kernels))
        _kernels.update({each.name: each for each in (kernel, backward) if each})

        def call(*tensors: Tensor) -> Tensor:
            leading, operands = _as_rows(own, tensors)
            width = _result_width(own, result_width, operands[0].shape[1])
            result = _differentiable(kernel, backward, operands, width, result_dtype or operands[0].dtype)
            return result.reshape(*leading, width)

        @functools.wraps(function)
        def op(*tensors: Tensor, **named: Tensor) -> Tensor:
            if named:
                bound = inspect.signature(function).bind(*tensors, **named)
                if bound.kwargs:
                    raise Error(
                        f"{current_line()}: the vertex {own} cannot take {min(bound.kwargs)} by keyword."
                    )
                tensors = bound.args
            if torch.compiler.is_dynamo_compiling():  # it would turn the NumPy into torch ops
                return torch.compiler.disable(_outside_the_graph)(own, call, tensors)  # type: ignore[no-any-return]
            return call(*tensors)

        return op

    return decorate


def kernel_named(name: str) -> RowKernel:
    if name not in _kernels:
        raise Error(
            f"it uses the vertex {name!r}, of which a file holds only the name. Import the module that "
            "defines it with @tilesim.vertex, and load it again"
        )
    if name in _redefined:
        warnings.warn(
            f"Several vertices have been named {name}, and a file holds only the name. It gets the last one, "
            f"of {_kernels[name].source}.",
            stacklevel=callers_stack_level(),
        )
    return _kernels[name]


def require_loadable(name: str, kernel: RowKernel) -> None:
    if _kernels.get(name) is not kernel:
        raise Error(
            f"{kernel.source}: there are several vertices named {kernel.name}, and a file holds only names. "
            "Give each its own, with @tilesim.vertex(name=...)."
        )


def _outside_the_graph(name: str, call: Callable[..., Tensor], tensors: Sequence[Tensor]) -> Tensor:
    warnings.warn(
        f"Under torch.compile the vertex {name} runs on the CPU. For the tiles, use tilesim.inferenceModel.",
        stacklevel=callers_stack_level(),
    )
    return call(*tensors)


def _defined_at(function: Any, otherwise: str) -> str:
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else otherwise


def _as_rows(name: str, tensors: Sequence[Tensor]) -> tuple[torch.Size, list[Tensor]]:
    """All axes but the last broadcast together, and are the rows."""

    def error(wanted: str) -> Error:
        shapes = ", ".join(f"{x.dtype}{list(x.shape)}" for x in tensors)
        return Error(f"{current_line()}: the vertex {name} takes {wanted}, not {shapes}.")

    if not tensors or not all(isinstance(x, Tensor) for x in tensors):
        raise Error(
            f"{current_line()}: the vertex {name} takes only tensors, and at least one. Let its function "
            "close over other values."
        )
    if not all(x.dim() and x.shape[-1] and x.dtype in TILE_TYPES for x in tensors):
        raise error("rows of at least one element, of a type that tiles hold")
    try:
        leading = torch.broadcast_shapes(*(x.shape[:-1] for x in tensors))
    except RuntimeError:
        raise error("tensors whose axes before the last broadcast") from None
    return leading, [x.expand(*leading, -1).reshape(prod(leading), x.shape[-1]) for x in tensors]


def _result_width(name: str, asked: int | Callable[[int], int] | None, first: int) -> int:
    width = first if asked is None else asked(first) if callable(asked) else asked
    if not hasattr(width, "__index__") or not 1 <= width <= MOST_ELEMENTS:
        raise Error(
            f"{current_line()}: the result_width of the vertex {name} is {width!r}. "
            f"Give 1 or more, and at most {MOST_ELEMENTS:,}."
        )
    return operator.index(width)


def _differentiable(
    kernel: RowKernel, backward: RowKernel | None, operands: list[Tensor], width: int, dtype: torch.dtype
) -> Tensor:
    line = current_line()

    def forward(_: bool, *inputs: Tensor) -> tuple[list[Tensor], Sequence[Tensor]]:
        return [_run(kernel, inputs, width, dtype)], inputs

    def gradients(inputs: Sequence[Tensor], of_results: Sequence[Tensor]) -> list[Tensor | None]:
        if backward is None:
            hint = (
                "A gradient has none of its own"
                if kernel.is_gradient
                else "Give it gradient=, or detach its inputs"
            )
            raise Error(f"{line}: the vertex {kernel.name} has no gradient. {hint}.")
        widths = [x.shape[1] * x.is_floating_point() for x in inputs]
        widest = functools.reduce(torch.promote_types, (x.dtype for x in inputs if x.is_floating_point()))
        joined = _differentiable(backward, None, [*of_results, *inputs], sum(widths), widest)
        parts = zip(joined.split(widths, 1), inputs, strict=True)
        return [part.to(x.dtype) if x.is_floating_point() else None for part, x in parts]

    return with_gradient(forward, gradients, *operands)[0]


def _run(kernel: RowKernel, operands: Sequence[Tensor], width: int, dtype: torch.dtype) -> Tensor:
    if not len(operands[0]):
        return operands[0].new_empty((0, width), dtype=dtype)
    if recording := current_recording():
        return recorded_kernel(recording, kernel, operands, width, dtype)
    if any(x.is_meta for x in operands):
        return torch.empty(len(operands[0]), width, dtype=dtype, device="meta")
    refuse_in_trace(f"the vertex {kernel.name}")
    if torch.jit.is_tracing() or any(map(is_fake, operands)):  # type: ignore[attr-defined, no-untyped-call]
        raise Error(
            f"{current_line()}: the vertex {kernel.name} cannot be traced or exported. Use the eager model."
        )
    return kernel(operands, width, dtype)
