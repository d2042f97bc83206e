"""Views that read the same bytes as other values. Bytes are little-endian."""

from math import prod
from typing import Any

from ...tiles.numbers import BOOL, INT, INT8, INT16, LONG, UINT8, DType
from ...tiles.program.vector_program import Instruction, VectorProgram
from ..ir.expression import call
from ..ir.graph import Node
from ..ir.ops import Elementwise
from .builder import Builder, UnsupportedError
from .table import translates

_INTEGERS = {dtype.itemsize: dtype for dtype in (INT8, INT16, INT, LONG)}


def _bitcast(b: Builder, x: Node, dtype: DType) -> Node:
    if x.dtype.kind != "f" and dtype.kind != "f":
        return b.compute(x, dtype)  # integers wrap
    program = VectorProgram((x.dtype,), (Instruction("bitcast", dtype, (0,)),))
    return x if x.dtype == dtype else b.node(Elementwise(program), [x], x.shape, dtype)


@translates("_neg_view")
def _negated(b: Builder, x: Node) -> Node:
    return b.compute(call("neg", x))


@translates("view.dtype")
def _view_as_type(b: Builder, x: Node, wanted: Any) -> Node:
    old, new = x.dtype.itemsize, b.dtype.itemsize
    if str(wanted) != f"torch.{b.dtype.name}" or x.size * old != prod(b.shape) * new:
        raise UnsupportedError("of or as a type that the tiles compute in another")
    if old == new:
        return _bitcast(b, x, b.dtype)
    integers, pieces = _bitcast(b, x, _INTEGERS[old]), max(old, new) // min(old, new)
    shifts = call("mul", b.positions((pieces,), 0), 8 * min(old, new))
    if new < old:
        parts = call("shift_right", b.reshape(integers, (*x.shape, 1)), shifts, dtype=LONG)
        whole = b.compute(parts, UINT8 if b.dtype == BOOL else _INTEGERS[new])
    else:
        unsigned = call("and", b.reshape(integers, (*b.shape, pieces)), 256**old - 1)
        parts = call("shift_left", unsigned, shifts)
        whole = b.compute(b.reduce("add", b.compute(parts, LONG), (len(b.shape),)), _INTEGERS[new])
    return _bitcast(b, b.reshape(whole), b.dtype)
