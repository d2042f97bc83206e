"""The order in which a program's stages work. Values and times both follow it.

Chips move together. In a pipeline step the links bring some stages their operands, and then each of those
works on one iteration. A pipeline that trains drains before every update, and fills again after it.
"""

from collections.abc import Iterator
from typing import TypeAlias

from .program import Program, ProgramStage

PipelineStep: TypeAlias = list[tuple[ProgramStage, int]]  # each stage with its iteration


def pipeline_steps(program: Program) -> Iterator[PipelineStep]:
    return (step for iteration in range(program.iterations) for step in steps_from(program, iteration))


def steps_from(program: Program, iteration: int) -> Iterator[PipelineStep]:
    """From the start of an iteration to that of the next. Each stage of a pipeline lags the one before."""
    pipeline, last = program.pipeline, program.stages[-1]
    if pipeline:
        length = last.period if last.wave else program.iterations
        first = iteration - iteration % length
        between_drains = range(first, first + length)
        for beat in range(iteration, iteration + (len(pipeline) if iteration == between_drains[-1] else 1)):
            yield [
                (stage, beat - stage.number) for stage in pipeline if beat - stage.number in between_drains
            ]
    for stages in program.stage_groups:
        if stages[0].works_in(iteration):
            yield [(stage, iteration) for stage in stages]
