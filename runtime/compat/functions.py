"""PopTorch's small functions for `forward`."""

from contextlib import nullcontext
from typing import Any

import torch

from ...compiler.frontend import ICustomArgParser as ICustomArgParser
from ...compiler.frontend import current_line, current_recording
from ...compiler.frontend import registerCustomArgParser as registerCustomArgParser
from ...tiles.errors import Error
from ..annotations import control
from ..annotations.scopes import pop_name_scope, push_name_scope

_library = torch.library.Library("poptorch", "FRAGMENT")
_library.define("push_name_scope(str name) -> ()")
_library.define("pop_name_scope() -> ()")
_library.impl("push_name_scope", push_name_scope, "CompositeImplicitAutograd")
_library.impl("pop_name_scope", pop_name_scope, "CompositeImplicitAutograd")


def nop(tensor: torch.Tensor) -> torch.Tensor:
    """An identity that no pass removes or fuses across. It costs a copy."""
    if not (recording := current_recording()):
        return tensor
    copied = tensor.clone()
    recording.hint(copied, is_kept=True)
    return copied


def dynamic_slice(tensor: torch.Tensor, dim: int, start: torch.Tensor, size: int, step: int) -> torch.Tensor:
    """With the real chip's rule on sizes, which `tilesim.dynamic_slice` does not have."""
    result = control.dynamic_slice(tensor, dim, start, size, step)
    if current_recording() and tensor.shape[dim] % size:
        raise Error(
            f"{current_line()}: The size of the slice ({size}) must be a factor of the slicing dimension "
            f"({tensor.shape[dim]})."
        )
    return result


class Attribute(nullcontext[None]):
    """Attributes for the ops of PopTorch's back end, which is not ours."""

    def __init__(self, **attributes: Any) -> None:
        super().__init__()


class RecoverableError(Error):
    """For `except` clauses. A simulated chip has no faults to recover from."""

    recovery_action = ""


class UnrecoverableError(Error):
    """For `except` clauses."""


def unwrapModelIfNecessary(model: Any) -> None:
    """PopTorch changes the class of a model that it trains. Here a wrapped model can be copied as it is."""


def rewrapModelIfNecessary(model: Any) -> None:
    """See `unwrapModelIfNecessary`."""
