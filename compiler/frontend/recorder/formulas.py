"""Gives autograd a formula for work that it cannot see, such as a loop."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import torch
from torch import Tensor

from ....tiles.errors import Error
from ..frames import current_line
from ..torch_private import is_functorch_wrapped, without_autograd

TensorLists: TypeAlias = tuple[list[Tensor], list[Tensor]]
# From whether a gradient may follow, and the operands, to the results and what the gradient needs.
Forward: TypeAlias = Callable[..., tuple[Sequence[Tensor], Sequence[Tensor]]]
# From what was saved, and the results' gradients, to those of the operands.
Backward: TypeAlias = Callable[[Sequence[Tensor], Sequence[Tensor]], Sequence[Tensor | None]]


def has_gradient(*values: Any) -> bool:
    return torch.is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in values)


def with_gradient(forward: Forward, backward: Backward, *operands: Tensor) -> Sequence[Tensor]:
    """The operands are fakes, and include all that the results depend on and that may have a gradient."""
    if has_gradient(*operands) and not any(map(is_functorch_wrapped, operands)):  # the recorder refuses those
        return _Formula.apply(forward, backward, *operands)  # type: ignore[no-untyped-call, no-any-return]
    with torch.no_grad():
        return forward(False, *operands)[0]


class _Formula(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, forward: Forward, backward: Backward, *operands: Tensor) -> tuple[Tensor, ...]:
        with without_autograd():
            results, saved = forward(True, *operands)
            # A copy costs nothing on the tiles, and leaves the model free to change the original.
            context.save_for_backward(*(x.clone() for x in saved))
        context.formula = backward
        return tuple(results)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *context.formula(context.saved_tensors, gradients)

    @staticmethod
    def jvp(*_: Any) -> NoReturn:
        raise Error(f"{current_line()} has no forward-mode derivative on the tiles. Use torch.autograd.grad.")
