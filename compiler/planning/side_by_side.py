"""Lets ops share their steps: the elementwise ones after a parallel MultiConv, and siblings in training."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...tiles.origin import merge_origins
from ...tiles.program.vertices import Map
from ..settings import Settings
from .moves import price_side_by_side
from .plans import Kernel, KernelPlan, MultiConvPlan, OpPlan, SideBySidePlan, Tensor
from .siblings import join_siblings


def side_by_side(settings: Settings, work: Sequence[OpPlan]) -> Iterator[tuple[OpPlan, Sequence[OpPlan]]]:
    """Each op, with those that it stands for."""
    for run in join_siblings(_runs(work)) if settings.training else _runs(work):
        if len(run) == 1:
            yield run[0], run
            continue
        site = replace(run[0].site, origins=merge_origins(*(op.site.origins for op in run)))
        stages = list(zip(*(op.kernels for op in run if isinstance(op, KernelPlan)), strict=True))
        if len(stages) > 1:
            # Reductions take their inputs in turn, so that only one needs room for a copy.
            stages[:1] = [(kernel,) for kernel in stages[0]]
        cycles = sum(price_side_by_side(settings.target, kernels) for kernels in stages)
        yield SideBySidePlan(site, (), cycles, tuple(stages), run[0]), run


def _runs(work: Sequence[OpPlan]) -> list[list[OpPlan]]:
    """Neighbours that each read what a group left on some of the tiles, and not each other's results."""
    runs, grouped, open_run = list[list[OpPlan]](), set[Tensor](), list[Kernel]()
    for op in work:
        kernel = _map_kernel(op)
        if kernel is None or grouped.isdisjoint(_read(kernel)):
            is_parallel = isinstance(op, MultiConvPlan) and op.back_off is not None
            grouped |= {result.tensor for result in op.results if is_parallel}
            runs.append([op])
            open_run = []
        elif open_run and all(_are_independent(kernel, other) for other in open_run):
            runs[-1].append(op)
            open_run.append(kernel)
        else:
            runs.append([op])
            open_run = [kernel]
    return runs


def _map_kernel(op: OpPlan) -> Kernel | None:
    return op.kernels[0] if isinstance(op, KernelPlan) and isinstance(op.problem, Map) else None


def _read(kernel: Kernel) -> set[Tensor]:
    return {move.source.tensor.owner for move in kernel.operands}


def _are_independent(first: Kernel, second: Kernel) -> bool:
    return first.result.owner not in _read(second) and second.result.owner not in _read(first)
