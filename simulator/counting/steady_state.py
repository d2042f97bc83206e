"""Finds the iterations of a call that only repeat earlier ones, so that timing need not walk them."""

from collections.abc import Iterator
from math import lcm
from typing import NamedTuple

from ...tiles.numbers import ceil_div
from ...tiles.program.program import Program

STEADY_ITERATIONS = 4  # are walked to settle, again to measure, and again before the next change


class Sample(NamedTuple):
    """Starts the iterations that stand for those that are skipped."""


class Skip(NamedTuple):
    """Ends the latest sample. What it took is taken so many times more."""

    repeats: int


def condensed(program: Program) -> Iterator[int | Sample | Skip]:
    """Iterations differ only near the multiples of some period: a stage's, an output's, or the call's."""
    periods = {stage.period for stage in program.stages} | {copy.period for copy in program.outputs}
    lag = max(1, len(program.pipeline))

    def around_changes(span: range, periods: list[int]) -> Iterator[int | Sample | Skip]:
        if not periods:
            yield from span
            return
        (*shorter, period), done = periods, span.start
        for multiple in range(span.start - span.start % period, span.stop, period):
            steady = range(max(done, multiple + lag), min(span.stop, multiple + period - 1))
            if steady:
                yield from range(done, steady.start)
                yield from repeating(steady, shorter)
                done = steady.stop
        yield from range(done, span.stop)

    def repeating(span: range, periods: list[int]) -> Iterator[int | Sample | Skip]:
        length = lcm(*periods) * ceil_div(STEADY_ITERATIONS, lcm(*periods))
        repeats = len(span) // length - 3
        if repeats > 0:
            yield from around_changes(span[:length], periods)
            yield Sample()
            yield from around_changes(span[length : 2 * length], periods)
            yield Skip(repeats)
        yield from around_changes(span[(2 + repeats) * length :] if repeats > 0 else span, periods)

    return around_changes(range(program.iterations), sorted((periods | {program.iterations}) - {1}))
