"""The order in which a program's stages work. Values and times both follow it.

Chips move together. In a pipeline step some stages each work on one iteration, and then the links
carry their results to the stages that come next.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from .steps import Program, ProgramStage


@dataclass(frozen=True)
class PipelineStep:
    working: list[tuple[ProgramStage, int]]  # each with its iteration
    receiving: list[tuple[ProgramStage, int]]


def pipeline_steps(program: Program) -> Iterator[PipelineStep]:
    """In a pipeline each stage is one iteration behind the one before. Otherwise one works at a time."""
    stages, iterations = program.stages, range(program.iterations)
    if program.is_pipelined:
        turns = (
            [(stage, step - stage.number) for stage in stages if step - stage.number in iterations]
            for step in range(len(iterations) + len(stages) - 1)
        )
    else:
        turns = (
            [(stage, iteration)] for iteration in iterations for stage in stages if stage.works_in(iteration)
        )
    for working in turns:
        following = ((stages[stage.number + 1], n) for stage, n in working if stage is not stages[-1])
        yield PipelineStep(working, [(stage, n) for stage, n in following if stage.works_in(n)])
