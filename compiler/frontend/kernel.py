"""A user's NumPy function over rows, and their cost function, with checks on all that either gives."""

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...tiles.errors import Error
from ...tiles.limits import MOST_VERTEX_CYCLES
from .dtypes import type_name
from .frames import failing_line

RENAMED = "#"  # before the number that tells apart the kernels of one model that have one name
_IN_NUMPY = (torch.float16, torch.float32, torch.float64)  # a kernel gets other floats as float32


@dataclass(frozen=True, eq=False)
class RowKernel:
    name: str
    function: Callable[..., Any]
    cost: Callable[[int, int], Any]
    source: str  # the line that defines it
    is_gradient: bool = False  # then it gives an array for each input after the first

    def cycles(self, rows: int, width: int) -> int:
        subject = f"the cost function of the vertex {self.name}, for rows={rows} and width={width},"
        cycles = self._called(subject, self.cost, rows, width)
        if not (isinstance(cycles, numbers.Real) and not cycles < 0 and cycles <= MOST_VERTEX_CYCLES):
            raise Error(
                f"{self.source}: {subject} gave {cycles!r}. Give a number from 0 to {MOST_VERTEX_CYCLES:.0e}."
            )
        return math.ceil(float(cycles))

    def __call__(self, operands: Sequence[Tensor], width: int, dtype: torch.dtype) -> Tensor:
        """The function gets copies. The gradients of several inputs come side by side."""
        widened = (x.float() if x.is_floating_point() and x.dtype not in _IN_NUMPY else x for x in operands)
        arrays = [x.numpy(force=True).copy() for x in widened]
        result = self._called(f"the vertex {self.name}", self.function, *arrays)
        if not self.is_gradient:
            return self._checked(result, (len(arrays[0]), width), dtype)
        results, inputs = result if isinstance(result, tuple | list) else [result], operands[1:]
        if len(results) != len(inputs):
            raise Error(
                f"{self.source}: the vertex {self.name} must give one array, or None, for each of its "
                f"{len(inputs)} inputs, but it gave {len(results)}."
            )
        parts = [
            torch.zeros(x.shape, dtype=dtype) if own is None else self._checked(own, tuple(x.shape), dtype)
            for own, x in zip(results, inputs, strict=True)
            if x.is_floating_point()
        ]
        return torch.cat(parts, 1)

    def _called(self, subject: str, function: Callable[..., Any], *args: Any) -> Any:
        try:
            return function(*args)
        except Exception as error:
            raise Error(f"{failing_line(error) or self.source}: {subject} raised {error!r}.") from error

    def _checked(self, result: Any, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        subject = f"{self.source}: the vertex {self.name} gave"
        if not isinstance(result, np.ndarray):
            raise Error(
                f"{subject} {type(result).__name__}. Return a NumPy array of the shape {list(shape)}."
            )
        if result.shape != shape:
            hint = "" if self.is_gradient else " It keeps its rows, and for another width give result_width."
            raise Error(f"{subject} the shape {list(result.shape)}, where {list(shape)} was expected.{hint}")
        if result.dtype.kind not in (
            "biuf" if dtype.is_floating_point else "b" if dtype == torch.bool else "biu"
        ):
            raise Error(
                f"{subject} {result.dtype}, for a result of {type_name(dtype)}. Cast it or give result_dtype."
            )
        return torch.from_numpy(result.astype(np.float64) if result.itemsize > 8 else result.copy()).to(dtype)
