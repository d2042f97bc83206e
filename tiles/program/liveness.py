"""When each buffer of a program holds something that is still needed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..numbers import Ints
from .program import Program
from .steps import Branch, Buffer, Repeat, Step, buffers_of


@dataclass(frozen=True)
class Lifetime:
    """Inclusive. Moment 0 is the copy of the inputs; then each step has one, loop or no loop."""

    first: int
    last: int


def lifetimes(program: Program) -> dict[Buffer, Lifetime]:
    spans: dict[Buffer, Lifetime] = {}
    loops: list[Lifetime] = []
    moment = 0

    def use(buffers: Sequence[Buffer]) -> None:
        for buffer in (buffer for buffer in buffers if not buffer.is_remote):
            spans[buffer] = Lifetime(spans[buffer].first if buffer in spans else moment, moment)

    def visit(steps: Sequence[Step]) -> None:
        nonlocal moment
        for step in steps:
            if isinstance(step, Repeat):
                first = moment + 1
                visit(step.body)
                loops.append(Lifetime(first, moment))
            else:
                moment += 1
                use(buffers_of(step))
                if isinstance(step, Branch):
                    visit((*step.then, *step.otherwise))

    use([copy.region.buffer for copy in (*program.weights, *program.inputs)])
    for stages in (*([stage] for stage in program.pipeline), *program.stage_groups):
        for op in (op for stage in stages for op in (*stage.links, *stage.ops)):
            visit(op.steps)
        # These stages' links work at once, though some come after other stages here.
        use([t.source.buffer for s in stages if len(stages) > 1 for link in s.links for t in link.transfers])
    moment += 1
    use([copy.region.buffer for copy in program.outputs])

    # These hold one iteration's values while the chip works on another.
    waiting = {copy.region.buffer for copy in (*program.inputs, *program.outputs) if copy.overlaps}
    for transfer in program.pipeline_transfers:
        waiting |= {transfer.source.buffer, transfer.destination.buffer}

    around: list[list[int]] = [[] for _ in range(moment + 1)]  # the loops that each moment is in
    for number, loop in enumerate(loops):
        for own in around[loop.first : loop.last + 1]:
            own.append(number)
    for buffer, span in spans.items():
        first, last = (0, moment) if buffer.is_resident or buffer in waiting else (span.first, span.last)
        for loop in map(loops.__getitem__, sorted({*around[first], *around[last]})):
            # What enters or leaves a loop must survive all of its trips.
            if first < loop.first <= last or first <= loop.last < last:
                first, last = min(first, loop.first), max(last, loop.last)
        spans[buffer] = Lifetime(first, last)
    return spans


def live_bytes(spans: Mapping[Buffer, Lifetime], tiles: int) -> Ints:
    """As `[moment, tile]`, for some buffers of one chip."""
    changes = np.zeros((max((span.last for span in spans.values()), default=0) + 2, tiles), np.int64)
    for buffer, span in spans.items():
        changes[span.first, buffer.tile_index] += buffer.tile_bytes
        changes[span.last + 1, buffer.tile_index] -= buffer.tile_bytes
    return changes.cumsum(axis=0, out=changes)
