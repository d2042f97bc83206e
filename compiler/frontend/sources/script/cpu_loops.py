"""The order in which torch's x86 kernels walk through memory, where that decides how they round."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from math import prod

import torch
import torch.nn.functional as F
from torch import Tensor

from .....tiles.numbers import inverse_order

# Torch uses its AVX2 kernels for these loops on CPUs with AVX-512 too.
_CODES_IN_BLOCK = 64
_FLOATS_IN_VECTOR = 8
_SUMS_AT_ONCE = 4


def in_blocks(
    block: int,
    axes: Sequence[int],
    shape: Sequence[int],
    body: Callable[[], Tensor],
    tail: Callable[[], Tensor],
) -> Tensor:
    """`body` for the whole blocks of a loop over some axes, and `tail` for the elements that are left."""
    length = prod(shape[axis] for axis in axes)
    whole = length - length % block
    if whole in (0, length):
        return body() if whole else tail()
    # Both cost the tiles less than cutting the tensor in two and joining it again.
    others = [axis for axis in range(len(shape)) if axis not in axes]
    is_body = (torch.arange(length) < whole).view(*(shape[axis] for axis in axes), *(1 for _ in others))
    return torch.where(is_body.permute(inverse_order([*axes, *others])), body(), tail())


def elementwise(
    shape: Sequence[int], result_strides: Sequence[int], operands: Sequence[Tensor],
    body: Callable[[], Tensor], tail: Callable[[], Tensor],
) -> Tensor:  # fmt: skip
    """A loop over codes, which takes vectors only from rows that lie side by side in every operand."""
    strides = [x.expand(shape).stride() for x in operands]
    row, *_ = _merged(sorted(range(len(shape)), key=result_strides.__getitem__), shape, strides) or [[]]
    if not row or sorted(own[row[-1]] for own in strides) not in ([0], [1], [0, 1], [1, 1]):
        return tail()
    return in_blocks(_CODES_IN_BLOCK, row, shape, body, tail)


def _merged(axes: Iterable[int], shape: Sequence[int], strides: Sequence[Sequence[int]]) -> list[list[int]]:
    """Groups the axes that one loop can walk. Loops go from the innermost, a loop's axes the other way."""
    loops: list[list[int]] = []
    for axis in (axis for axis in axes if shape[axis] > 1):
        if loops and all(own[axis] == own[loops[-1][0]] * shape[loops[-1][0]] for own in strides):
            loops[-1].insert(0, axis)
        else:
            loops.append([axis])
    return loops


def float_sum(x: Tensor, strides: Sequence[int], axes: Sequence[int]) -> Tensor:
    """The flattened sums of a tensor with these strides, with every addition as in `torch.sum`."""
    kept = [axis for axis in range(x.dim()) if axis not in axes]
    inner, *outer = _merged(sorted(axes, key=lambda axis: strides[axis]), x.shape, [strides])
    beside = next(iter(outer or _merged(reversed(kept), x.shape, [strides])), [])
    outer_axes = [axis for loop in reversed(outer) for axis in loop]
    order = [*inner, *outer_axes, *kept]
    x = x.permute([*order, *(axis for axis in axes if axis not in order)])
    length, repeats, width = (
        prod(x.shape[order.index(a)] for a in own) for own in (inner, outer_axes, beside)
    )
    # The last axis is that of the kernel's second loop.
    x = x.reshape(length, repeats, -1).transpose(1, 2) if outer else x
    x = x.reshape(length, -1, width)
    step, next_step = strides[inner[-1]], strides[beside[-1]] if beside else x.numel()
    if step == 1 and length >= _FLOATS_IN_VECTOR:
        sums = _interleaved(x, _FLOATS_IN_VECTOR, _row_sum, rest_first=True)
    elif step < next_step:
        sums = _row_sum(x)
    else:
        lanes = _FLOATS_IN_VECTOR if next_step == 1 and width >= _FLOATS_IN_VECTOR else 1
        sums = in_blocks(_SUMS_AT_ONCE * lanes, [1], x.shape[1:], lambda: _cascade(x), lambda: _row_sum(x))
    return _in_turn(sums.reshape(-1, repeats).unbind(1))


def _in_turn(terms: Iterable[Tensor]) -> Tensor:
    return reduce(torch.add, terms)


def _cascade(x: Tensor) -> Tensor:
    """Sums the first axis in runs, then the sums of those in runs, and so on."""
    run = 1 << max(4, (len(x) - 1).bit_length() // 4)
    for _ in range(3):
        if len(x) > run:
            padded = F.pad(x, [0, 0] * (x.dim() - 1) + [0, -len(x) % run])
            x = _in_turn(padded.unflatten(0, (-1, run)).unbind(1))
    return _in_turn(x.unbind())


def _row_sum(x: Tensor) -> Tensor:
    return _interleaved(x, _SUMS_AT_ONCE, _cascade, rest_first=False)


def _interleaved(x: Tensor, ways: int, total: Callable[[Tensor], Tensor], rest_first: bool) -> Tensor:
    """Deals the first axis out to several sums. What is left over comes before the first, or after it."""
    whole = len(x) - len(x) % ways
    sums = total(x[:whole].unflatten(0, (-1, ways))).unbind() if whole else ()
    at = 0 if rest_first else 1
    return _in_turn([*sums[:at], *(x[n] for n in range(whole, len(x))), *sums[at:]])
