"""Element types, and the integer arithmetic of shapes."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Shape: TypeAlias = tuple[int, ...]
Ints: TypeAlias = NDArray[np.int64]

# One number, or an array with one number for each plan that a search is comparing.
Count: TypeAlias = Any


class DType:
    """An element type of the tiles. There is one object for each."""

    __slots__ = ("itemsize", "kind", "largest", "mantissa_bits", "name", "storage")

    def __init__(self, name: str, bits_as: str = "", mantissa_bits: int = 0, largest: float = 0) -> None:
        """The host keeps a float that NumPy lacks as the integers `bits_as`."""
        self.name, self.storage = name, np.dtype(bits_as or name)
        self.kind, self.itemsize = "f" if mantissa_bits else self.storage.kind, self.storage.itemsize
        self.mantissa_bits, self.largest = mantissa_bits, largest

    @property
    def is_half(self) -> bool:
        """Whether it is float16 or bfloat16. Torch computes with either in float32, and rounds once."""
        return self.kind == "f" and self.itemsize == 2

    @property
    def is_float8(self) -> bool:
        return self.kind == "f" and self.itemsize == 1

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"dtype({self.name!r})"  # stored digests hold this text

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)


FLOAT = DType("float32", "", 23, float(np.finfo(np.float32).max))
HALF = DType("float16", "", 10, 65504)
BFLOAT = DType("bfloat16", "int16", 7, 255 * 2.0**120)
LONG, INT, INT16, INT8, UINT8, BOOL = map(DType, ("int64", "int32", "int16", "int8", "uint8", "bool"))
# The matrix unit takes the first two. The others are those of GPUs, and can only be stored and converted.
E4M3 = DType("float8_e4m3fnuz", "uint8", 3, 240)
E5M2 = DType("float8_e5m2fnuz", "uint8", 2, 57344)
_FLOAT8 = E4M3, E5M2, DType("float8_e4m3fn", "uint8", 3, 448), DType("float8_e5m2", "uint8", 2, 57344)

ELEMENT_TYPES = {
    own.name: own for own in (FLOAT, HALF, LONG, INT, INT16, INT8, UINT8, BOOL, BFLOAT, *_FLOAT8)
}


def _named(name: str) -> DType:
    return _ALL_TYPES[name]


# The graph has these only until a pass splits complex tensors, and translation refuses the rest.
COMPLEX, FOREIGN = DType("complex64"), DType("object")
_ALL_TYPES = ELEMENT_TYPES | {own.name: own for own in (COMPLEX, FOREIGN)}


def promoted(*dtypes: DType) -> DType:
    """The narrowest type that holds all of some floats, or all of some integers."""
    if dtypes[0].kind == "f":
        return dtypes[0] if len(set(dtypes)) == 1 else FLOAT
    return ELEMENT_TYPES[np.result_type(*(dtype.storage for dtype in dtypes)).name]


def nearest(value: float, dtype: DType) -> float:
    """A number as float32, float16 or bfloat16 holds it."""
    with np.errstate(over="ignore"):
        single = np.float32(value)
        if dtype != BFLOAT or np.isnan(single):
            return float(single.astype(HALF.storage) if dtype == HALF else single)
    bits = int(single.view(np.uint32))
    return float(np.uint32((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32))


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


def pareto_front(first: ArrayLike, second: ArrayLike, *tie_breaks: ArrayLike) -> list[int]:
    """The indices of the points whose second cost is below that of all with a lower first, lowest first."""
    order = np.lexsort(np.array([first, second, *tie_breaks])[::-1])
    least = np.minimum.accumulate(np.asarray(second)[order])
    return list(order[np.diff(least, prepend=np.inf) < 0].tolist())
