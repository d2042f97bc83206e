"""The order in which a program's stages work. Values and times both follow it.

Chips move together. In a pipeline step some stages each work on one iteration, and then the links
carry their results to the stages that come next.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from .program import FROM_IO_TILES, LINK, TO_IO_TILES, HostCopy, Op, Program


@dataclass(frozen=True, eq=False)
class Stage:
    """Its parts are in the order in which they happen."""

    number: int
    chip: int
    links: list[Op] = field(default_factory=list)  # from other chips
    inputs: list[HostCopy] = field(default_factory=list)
    from_io_tiles: list[Op] = field(default_factory=list)
    work: list[Op] = field(default_factory=list)
    to_io_tiles: list[Op] = field(default_factory=list)
    outputs: list[HostCopy] = field(default_factory=list)

    @property
    def ops(self) -> list[Op]:
        """Those that need no other chip."""
        return [*self.from_io_tiles, *self.work, *self.to_io_tiles]

    def outputs_after(self, iteration: int) -> list[HostCopy]:
        return [copy for copy in self.outputs if (iteration + 1) % copy.period == 0]


@dataclass(frozen=True)
class PipelineStep:
    working: list[tuple[Stage, int]]  # each with its iteration
    receiving: list[tuple[Stage, int]]


def stages_of(program: Program) -> list[Stage]:
    stages = [Stage(*numbered) for numbered in enumerate(program.stage_chips)]
    for op in program.ops:
        stage = stages[op.stage]
        parts = {LINK: stage.links, FROM_IO_TILES: stage.from_io_tiles, TO_IO_TILES: stage.to_io_tiles}
        parts.get(op.kind, stage.work).append(op)
    for copy in program.inputs:
        stages[copy.stage].inputs.append(copy)
    for copy in program.outputs:
        stages[copy.stage].outputs.append(copy)
    return stages


def pipeline_steps(program: Program, stages: list[Stage]) -> Iterator[PipelineStep]:
    """In a pipeline each stage is one iteration behind the one before. Otherwise one works at a time."""
    iterations = range(program.iterations)
    if program.is_pipelined:
        turns = (
            [(stage, step - stage.number) for stage in stages if step - stage.number in iterations]
            for step in range(len(iterations) + len(stages) - 1)
        )
    else:
        turns = ([(stage, iteration)] for iteration in iterations for stage in stages)
    for working in turns:
        yield PipelineStep(working, [(stages[s.number + 1], n) for s, n in working if s is not stages[-1]])
