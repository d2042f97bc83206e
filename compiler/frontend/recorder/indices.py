"""Computes the indices that are the same in every call, so that translation can do without a lookup."""

import numpy as np
import torch

from ....tiles.numbers import Ints
from ...ir.known import KnownIndices
from ...ir.ops import Aten
from ...translate import INDEX_ARGUMENTS
from ..torch_private import on_real_tensors
from .tape import Entry, Tape


def known_indices(tape: Tape, op: Aten, operands: tuple[Entry, ...]) -> KnownIndices | None:
    if (argument := INDEX_ARGUMENTS.get(op.name)) is None:
        return None
    given = op.bind(operands)[argument]
    entries = given if isinstance(given, list) else [given]
    if not all(x is None or (x.is_literal and x.dtype in (torch.int, torch.long)) for x in entries):
        return None
    try:
        return KnownIndices(argument, tuple(x and _without_repeats(tape.value(x)) for x in entries))
    except (RuntimeError, IndexError, ValueError):  # loading the weights will name the op that fails
        return None


def _without_repeats(tensor: torch.Tensor) -> Ints:
    with on_real_tensors():
        values = tensor.numpy()
    for axis, stride in enumerate(values.strides):
        first = values[(*[slice(None)] * axis, slice(1))]
        values = first if stride == 0 or (values == first).all() else values
    return values.astype(np.int64, order="C")
