"""Functions for `forward` that steer the planner. Their values are the same on the CPU."""

import numbers
from typing import Any

import torch

from ...compiler.frontend import current_line, current_recording, refuse_in_trace
from ...compiler.frontend.torch_private import tree_leaves
from ...tiles.errors import Error, SettingError
from ...tiles.numbers import FLOAT
from ..options.enums import MatMulSerializationMode, OverlapMode

_SERIAL_AXES = {
    MatMulSerializationMode.InputChannels: "rows",
    MatMulSerializationMode.ReducingDim: "depth",
    MatMulSerializationMode.OutputChannels: "columns",
}


def set_available_memory(tensor: torch.Tensor, available_memory_proportion: float) -> torch.Tensor:
    """Set the memory proportion of the convolution or matrix product that gave `tensor`."""
    share = available_memory_proportion
    if not isinstance(tensor, torch.Tensor):
        raise Error(
            f"You may only set available memory for torch.tensor values, but {current_line()} passes "
            f"a {type(tensor).__name__}."
        )
    if not isinstance(share, numbers.Real) or not 0 <= float(share) <= 1:
        raise SettingError(f"{current_line()}: a memory proportion is a number from 0 to 1, not {share!r}.")
    if recording := current_recording():
        recording.hint(tensor, memory_proportion=float(share))
    return tensor


def serializedMatMul(
    lhs: torch.Tensor,
    rhs: torch.Tensor,
    mode: MatMulSerializationMode,
    factor: int = 0,
    keep_precision: bool = False,
) -> torch.Tensor:
    """`torch.matmul` as a loop of `factor` smaller products, which need less temporary memory.

    For `[m, n] x [n, p]`, InputChannels cuts m, ReducingDim n, and OutputChannels p.
    `keep_precision` adds the pieces of n in float32, whatever the partials type.
    """
    given = {"lhs": lhs, "rhs": rhs, "mode": mode, "factor": factor, "keep_precision": keep_precision}
    kinds = (torch.Tensor, torch.Tensor, MatMulSerializationMode, int, bool)
    for (name, value), kind in zip(given.items(), kinds, strict=True):
        if not isinstance(value, kind):
            raise SettingError(
                f"{current_line()}: {name} must be a {kind.__name__}, not {type(value).__name__}."
            )
    result = torch.matmul(lhs, rhs)
    recording, axis = current_recording(), _SERIAL_AXES.get(mode)
    if recording is None or axis is None or factor in (0, 1):
        return result
    rows, columns = lhs.shape[-2] if lhs.dim() > 1 else 1, rhs.shape[-1] if rhs.dim() > 1 else 1
    size = {"rows": rows, "depth": lhs.shape[-1], "columns": columns}[axis]
    if factor < 0 or size % factor:
        raise Error(
            f"{current_line()}: the factor {factor} does not divide {size}, the size that {mode.name} cuts."
        )
    recording.hint(
        result, serial=(axis, factor), partials=FLOAT if keep_precision and axis == "depth" else None
    )
    return result


def set_overlap_for_input(input_tensors: Any, mode: OverlapMode) -> Any:
    """Let the next iteration's values of these inputs arrive on the I/O tiles while this one computes."""
    return _overlapped(input_tensors, mode)


def set_overlap_for_output(output_tensors: Any, mode: OverlapMode) -> Any:
    """Let these outputs leave from the I/O tiles while the next iteration computes."""
    return _overlapped(output_tensors, mode)


def _overlapped(tensors: Any, mode: OverlapMode) -> Any:
    if not isinstance(mode, OverlapMode):
        raise SettingError(f"{current_line()}: the mode must be an OverlapMode, not {mode!r}.")
    if mode != OverlapMode.NoOverlap:
        refuse_in_trace("an overlap marker, unlike Options.enableOverlappedIO,")
        if recording := current_recording():
            marked = (x for x in tree_leaves(tensors) if isinstance(x, torch.Tensor))
            recording.overlapped |= {id(x): (x, current_line()) for x in marked}
    return tensors
