"""Finds the ops of one layer that can share their steps, as the sums of a norm and its small arithmetic can.

Each step costs every tile some control code, and a training step has thousands that do next to nothing.
"""

from collections.abc import Sequence

from ...tiles.program.vertices import Map, Reduce
from .plans import KernelPlan, OpPlan, Tensor

_SMALL_RESULT_BYTES = 256  # on a tile; so little that making it early does no harm
_FARTHEST_MOVE = 16  # runs; which keeps the search linear


def join_siblings(runs: Sequence[list[OpPlan]]) -> list[list[OpPlan]]:
    """An op moves up to the first run of its layer that is like it, past those that it does not need."""
    joined = list[list[OpPlan]]()
    for run in runs:
        if home := len(run) == 1 and _home(run[0], joined[-_FARTHEST_MOVE:]):
            home += run
        else:
            joined.append(run)
    return joined


def _home(op: OpPlan, runs: list[list[OpPlan]]) -> list[OpPlan] | None:
    if not isinstance(op, KernelPlan) or not (kind := _kind(op)):
        return None
    home, read, made = None, _read(op), _made(op)
    for run in reversed(runs):
        others = [other for other in run if isinstance(other, KernelPlan) and _layer(other) == _layer(op)]
        if len(others) < len(run) or any(
            read & _made(other) or made & (_read(other) | _fetched(other)) for other in others
        ):
            break
        if all(_kind(other) == kind for other in others):
            home = run
        # It may read a copy in the step that fetches it, but no sooner.
        if any(read & _fetched(other) for other in others):
            break
    return home


def _kind(op: KernelPlan) -> object:
    """Equal for ops whose steps can be joined one by one."""
    result = op.kernels[-1].result
    if isinstance(op.problem, Reduce) and len(op.kernels) > 1:
        return [kernel.layout.geometry for kernel in op.kernels]
    size = result.layout.chunk * result.layout.slot_count * result.dtype.itemsize
    return isinstance(op.problem, Map) and size <= _SMALL_RESULT_BYTES


def _layer(op: OpPlan) -> list[tuple[str, str, str]]:
    return [(origin.path, origin.source, origin.role) for origin in op.site.origins[:1]]


def _read(op: KernelPlan) -> set[Tensor]:
    return {move.source.tensor.owner for kernel in op.kernels for move in kernel.operands}


def _fetched(op: KernelPlan) -> set[Tensor]:
    return {move.destination.owner for kernel in op.kernels for move in kernel.operands if move.is_needed}


def _made(op: KernelPlan) -> set[Tensor]:
    return {kernel.result.owner for kernel in op.kernels}
