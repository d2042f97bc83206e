"""Torch's rules for the type that an op computes in, and for which operands it rounds to that type first."""

from typing import TypeVar

from ...tiles.numbers import BOOL, FLOAT, LONG, DType, nearest, promoted
from ..ir.expression import Call, Term, call
from ..ir.graph import Node

_Term = TypeVar("_Term", bound=Term)


def common_type(x: Node, y: Node | float) -> DType:
    """Floats beat integers, and within a kind a tensor with axes beats a scalar."""
    sides = [side for side in (x, y) if isinstance(side, Node)]
    best = [side for side in sides if side.dtype.kind == "f"] or [
        side for side in sides if side.dtype != BOOL
    ]
    if isinstance(y, float) and x.dtype.kind != "f":
        return FLOAT
    best = [side for side in best if side.shape] or best
    return promoted(*(side.dtype for side in best)) if best else LONG


def rounded(operand: _Term, dtype: DType) -> _Term | float:
    """A number as a tensor of that type would hold it. `elementwise` converts tensors, but no numbers."""
    if not dtype.is_half or isinstance(operand, Node | Call):
        return operand
    return nearest(operand, dtype)


def is_scalar(operand: Term) -> bool:
    return operand.size == 1 if isinstance(operand, Node) else not isinstance(operand, Call)


def scaled_by(op: str, x: Term, y: Term, dtype: DType) -> Call:
    """For products and quotients, which alone read a scalar unrounded, and only as their second operand."""
    if dtype.is_half and isinstance(y, Node) and is_scalar(y) and y.dtype != dtype:
        return call(op, as_half(x, dtype), y, dtype=FLOAT)
    return call(op, rounded(x, dtype), y)


def as_half(operand: Term, half: DType) -> Term:
    """Rounded, also if the call around it computes in float."""
    if isinstance(operand, Node) and operand.dtype != half:
        return call("cast", operand, dtype=half)
    return rounded(operand, half)
