"""Runs a call: every replica's chips follow the schedule, from the host's arrays to the host's arrays."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, TypeAlias

from numpy.typing import NDArray

from ..tiles.program.schedule import pipeline_steps
from ..tiles.program.steps import HostCopy, Program
from .chip import Chips, Host

# Gives an array for each of some inputs, for an iteration and a replica.
Feed: TypeAlias = Callable[[Sequence[HostCopy], int, int], Sequence[NDArray[Any]]]


@dataclass
class RngState:
    """Of random ops and stochastic rounding. Each iteration draws afresh."""

    seed: int
    iterations: int = 0

    def draw(self) -> int:
        self.iterations += 1
        return hash((self.seed, self.iterations)) % 2**64


class Machine:
    def __init__(self, program: Program) -> None:
        self._program = program
        self.replicas = [Chips(program) for _ in range(program.replicas)]

    def call(
        self, feed: Feed, host: Host, rng: RngState, threads: int, before: Callable[[int], None] | None = None
    ) -> dict[int, list[NDArray[Any]]]:
        """For each output's key, its copies in order. `before` is told of each iteration as it starts."""
        program, outputs = self._program, defaultdict(list)
        seeds = [rng.draw() for _ in range(program.micro_batches)]
        for step, (replica, chips) in product(pipeline_steps(program), enumerate(self.replicas)):
            for stage, iteration in step.working:
                if before and stage.number == replica == 0:
                    before(iteration)
                for copy, array in zip(stage.inputs, feed(stage.inputs, iteration, replica), strict=True):
                    chips.write(copy, array, threads)
                seed = seeds[iteration * program.replicas + replica]
                chips.run(stage.ops, threads, seed, host, stage.number)
                for copy in stage.outputs_after(iteration):
                    outputs[copy.key].append(chips.read(copy, threads))
            if links := [op for stage, _ in step.receiving for op in stage.links]:
                chips.run(links, threads, 0, host)
        return outputs
