"""Element types, and the integer arithmetic of shapes."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = np.dtype[Any]
Ints: TypeAlias = NDArray[np.int64]

# One number, or an array with one number for each plan that a search is comparing.
Count: TypeAlias = Any

FLOAT: DType = np.dtype("float32")
HALF: DType = np.dtype("float16")
LONG: DType = np.dtype("int64")
INT: DType = np.dtype("int32")
BOOL: DType = np.dtype("bool")

_NAMES = ("float32", "float16", "int64", "int32", "int16", "int8", "uint8", "bool")
ELEMENT_TYPES: dict[str, DType] = {name: np.dtype(name) for name in _NAMES}


def ceil_div(count: Count, divisor: Count) -> Count:
    return -(-count // divisor)


def round_up(count: Count, multiple: Count) -> Count:
    return ceil_div(count, multiple) * multiple


def row_major(shape: Sequence[int]) -> Shape:
    """The strides of a dense array whose last axis varies fastest."""
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def digits(index: int, shape: Sequence[int]) -> Shape:
    """A flat index, or a step between two, as a signed amount along each axis."""
    sign, rest = (-1 if index < 0 else 1), abs(index)
    amounts = []
    for stride in row_major(shape):
        amount, rest = divmod(rest, stride)
        amounts.append(sign * amount)
    return tuple(amounts)


def dot(left: Sequence[int], right: Sequence[int]) -> int:
    return sum(a * b for a, b in zip(left, right, strict=True))


def with_item(values: Sequence[Any], index: int, value: Any) -> tuple[Any, ...]:
    changed = list(values)
    changed[index] = value
    return tuple(changed)


def inverse_order(order: Sequence[int]) -> Shape:
    """The permutation that undoes `order`."""
    return tuple(sorted(range(len(order)), key=order.__getitem__))
