"""Runs a call: every replica's chips follow the schedule, from the host's arrays to the host's arrays."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..tiles.program.program import Program
from ..tiles.program.schedule import pipeline_steps
from ..tiles.program.steps import Collective, HostCall, HostCopy, Op, Sharding
from ..tiles.topology import Among
from .chip import Chips, Host, Seeds
from .collectives import Fragments
from .custom import Kernels
from .pages import SparePages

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
    """The shards of a replica get the same inputs and draw the same numbers. The first gives the outputs."""

    def __init__(self, program: Program, kernels: Kernels, spare: SparePages | None = None) -> None:
        self._program = program
        self.copies = [Chips(program, kernels, spare) for _ in range(program.copies)]
        self._fragments = cache(partial(Fragments, program))

    def call(
        self,
        feed: Feed,
        host: Host,
        rng: RngState,
        threads: int,
        before: Callable[[int], None] | None = None,
        entry_point: str = "",
    ) -> dict[int, list[NDArray[Any]]]:
        """For each output's key, its copies in order. `before` is told of each iteration as it starts."""
        program, replicas = self._program, range(self._program.replicas)
        outputs: dict[int, list[NDArray[Any]]] = defaultdict(list)
        seeds = [[rng.draw() for _ in replicas] for _ in range(program.iterations)]
        for step in (own for own in pipeline_steps(program) if own[0][0].entry_point == entry_point):
            if links := [op for stage, _ in step for op in stage.links]:
                self.run(links, threads, [0] * len(replicas), host)
            for stage, iteration in step:
                if before and stage.number == 0:
                    before(iteration)
                for replica in replicas:
                    for copy, array in zip(stage.inputs, feed(stage.inputs, iteration, replica), strict=True):
                        self.write(copy, array, replica, threads)
                # An update rounds alike in all replicas, so that their weights stay equal.
                own = seeds[iteration][:1] * len(replicas) if stage.wave else seeds[iteration]
                self.run(stage.ops, threads, own, host, stage.number, iteration)
                for copy in stage.outputs_after(iteration):
                    outputs[copy.key] += [self.read(copy, replica, threads) for replica in replicas]
        return outputs

    def run(
        self,
        ops: Sequence[Op],
        threads: int,
        seeds: Sequence[int],
        host: Host,
        stage: int = 0,
        iteration: int = 0,
    ) -> None:
        """With a seed for each replica. Between collectives, each copy runs by itself."""
        runs = groupby((step for op in ops for step in op.steps), lambda step: isinstance(step, Collective))
        for number, steps in enumerate(list(own) for _, own in runs):
            if collectives := [step for step in steps if isinstance(step, Collective)]:
                for step in collectives:
                    for group in self._groups(step.among):
                        self._fragments(step).perform([chips.memory for chips in group], threads)
                continue
            for seed, shards in zip(seeds, self._groups("shards"), strict=True):
                own = Seeds((seed + stage + (number << 32)) % 2**64, seed)
                for chips, its_host in zip(shards, _answering_once(host, len(shards)), strict=True):
                    chips.run(steps, threads, own, its_host, iteration)

    def _groups(self, among: Among) -> list[list[Chips]]:
        shards = self._program.shards
        if among == "replicas":
            return [self.copies[shard::shards] for shard in range(shards)]
        return [self.copies[first : first + shards] for first in range(0, len(self.copies), shards)]

    def write(self, copy: HostCopy, whole: NDArray[Any], replica: int, threads: int) -> None:
        """Each shard gets its part."""
        for shard in range(self._program.shards):
            array, ranks = whole, {"shards": shard, "replicas": replica}
            for sharding in copy.shardings:
                members = self._program.topology.members(sharding.among)
                array = array.reshape(-1, members, sharding.step)[:, ranks[sharding.among]]
            self.copies[replica * self._program.shards + shard].write(copy, array, threads)

    def read(self, copy: HostCopy, replica: int, threads: int) -> NDArray[Any]:
        """Joins the parts of all who hold one."""

        def joined(shardings: Sequence[Sharding], shards: int, replicas: int) -> NDArray[Any]:
            if not shardings:
                return self.copies[replicas * self._program.shards + shards].read(copy, threads)
            (own, *rest), ranks = shardings, {"shards": shards, "replicas": replicas}
            members = range(self._program.topology.members(own.among))
            parts = [joined(rest, **{**ranks, own.among: n}).reshape(-1, own.step) for n in members]
            return np.stack(parts, axis=1).reshape(own.whole)

        return joined(copy.shardings, 0, replica)


def _answering_once(host: Host, shards: int) -> Iterator[Host]:
    """For each shard of a group. The user's function runs for the first, and all get its results."""
    answers: list[Sequence[NDArray[Any]]] = []

    def first(call: HostCall, arrays: list[NDArray[Any]]) -> Sequence[NDArray[Any]]:
        answers.append(host(call, arrays))
        return answers[-1]

    yield first if shards > 1 else host
    for _ in range(shards - 1):
        yield partial(lambda own, *_: next(own), iter(answers))
