"""Functions for `forward` that steer training. Their values are the same on the CPU."""

from typing import Any

import torch
from torch.overrides import handle_torch_function, has_torch_function

from ...compiler.frontend import current_line, current_recording
from ...compiler.frontend.torch_private import tree_leaves
from ...tiles.errors import SettingError, SettingValueError


def identity_loss(x: torch.Tensor, reduction: str) -> torch.Tensor:
    """Marks the loss, from which the backward pass starts. The reduction is "sum", "mean" or "none"."""
    if reduction not in ("sum", "mean", "none"):
        raise SettingError(
            f"{current_line()}: Unsupported reduction type! The reduction must be 'sum', 'mean' or 'none', "
            f"not {reduction!r}."
        )
    if not isinstance(x, torch.Tensor):
        raise SettingValueError(f"{current_line()}: identity_loss takes a tensor, not {type(x).__name__}.")
    loss = x.sum() if reduction == "sum" else x.mean() if reduction == "mean" else x
    if (recording := current_recording()) and recording.autograd:
        recording.autograd.note_loss(loss, recording.line())
    return loss if recording else marked_loss(loss)


def marked_loss(x: torch.Tensor) -> torch.Tensor:
    """Does nothing, but a function mode sees it. That is how `verify` finds the loss on the CPU."""
    marked: torch.Tensor = handle_torch_function(marked_loss, (x,), x) if has_torch_function((x,)) else x
    return marked


def recomputationCheckpoint(*tensors: Any) -> Any:
    """Under recomputation these are kept, and what lies between two checkpoints is computed again."""
    if (recording := current_recording()) and recording.autograd:
        for x in tree_leaves(tensors):
            if not isinstance(x, torch.Tensor):
                raise SettingValueError(
                    f"{current_line()}: All inputs must be tensors, not {type(x).__name__}."
                )
            recording.autograd.checkpoints.append(recording.memory.read(x))
    return tensors[0] if len(tensors) == 1 else tensors
