"""Programs: the only thing that the machine runs.

A program is a series of stages, each on one chip. Each chip numbers its tiles from 0.
A program may have several entry points, which share its weights and states. The host runs one at a time.
Every replica, and every shard of a tensor-parallel group, runs the same program on chips of its own.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from ..numbers import Ints
from ..target import Target
from ..topology import Topology
from .steps import (
    Buffer,
    Compute,
    Exchange,
    HostCopy,
    Leaf,
    Link,
    Op,
    RemoteCopy,
    Transfer,
    buffers_of,
    leaves,
)
from .vertices import Custom


@dataclass(frozen=True, eq=False)
class ProgramStage:
    """One chip's turn at an iteration. Its parts happen in the order of the fields."""

    number: int
    chip: int
    links: tuple[Link, ...] = ()
    inputs: tuple[HostCopy, ...] = ()
    from_io_tiles: tuple[Op, ...] = ()
    work: tuple[Op, ...] = ()
    to_io_tiles: tuple[Op, ...] = ()
    outputs: tuple[HostCopy, ...] = ()
    period: int = 1  # it works after every so many iterations, as an optimizer does that accumulates
    wave: int = 0  # from 1 for an optimizer's stages. Those of a wave work at once, after all before them
    entry_point: str = ""
    runs: int = 1  # how often a call uses its entry point

    @property
    def ops(self) -> tuple[Op, ...]:
        """Those that need no other chip."""
        return (*self.from_io_tiles, *self.work, *self.to_io_tiles)

    def works_in(self, iteration: int) -> bool:
        return (iteration + 1) % self.period == 0

    def may_join(self, earlier: ProgramStage) -> bool:
        """Whether they can work at once, on one iteration."""
        turns = {(stage.wave, stage.period, stage.entry_point) for stage in (self, earlier)}
        if len(turns) > 1 or self.chip == earlier.chip:
            return False
        if self.wave:
            return True
        sent = {transfer.source.buffer for link in self.links for transfer in link.transfers}
        steps = (step for op in (*earlier.links, *earlier.ops) for step, _ in leaves(op.steps))
        return sent.isdisjoint(chain((copy.region.buffer for copy in earlier.inputs), *map(_written, steps)))

    def outputs_after(self, iteration: int) -> list[HostCopy]:
        return [copy for copy in self.outputs if (iteration + 1) % copy.period == 0]


@dataclass(frozen=True, eq=False)
class Program:
    """Each iteration of a call goes through the stages in turn."""

    target: Target
    weights: tuple[HostCopy, ...]  # copied when the program is loaded
    stages: tuple[ProgramStage, ...]
    addresses: Mapping[Buffer, Ints]  # for each of the buffer's tiles
    rounds_stochastically: bool = False  # to float16
    iterations: int = 1
    times_host_copies: bool = True  # False leaves them out, to benchmark the chip alone
    is_pipelined: bool = False  # the stages work at once, each on another iteration
    replicas: int = 1  # copies of all the chips, which take the micro-batches in turn
    shards: int = 1  # copies within a replica, which each hold a part of every layer
    joins_stages: bool = False  # those work at once that need nothing of each other, and not only a wave's

    @cached_property
    def ops(self) -> tuple[Op, ...]:
        return tuple(op for stage in self.stages for op in (*stage.links, *stage.ops))

    @property
    def inputs(self) -> list[HostCopy]:
        return [copy for stage in self.stages for copy in stage.inputs]

    @property
    def outputs(self) -> list[HostCopy]:
        return sorted((copy for stage in self.stages for copy in stage.outputs), key=lambda copy: copy.key)

    @property
    def pipeline(self) -> list[ProgramStage]:
        """The stages that work at once, each on another iteration."""
        return [stage for stage in self.stages if self.is_pipelined and not stage.wave]

    @cached_property
    def stage_groups(self) -> list[list[ProgramStage]]:
        """The other stages, in turn. Those of a group have a chip each, and need nothing of each other."""
        groups: list[list[ProgramStage]] = []
        for stage in self.stages[len(self.pipeline) :]:
            if groups and (stage.wave or self.joins_stages) and all(map(stage.may_join, groups[-1])):
                groups[-1].append(stage)
            else:
                groups.append([stage])
        return groups

    @property
    def pipeline_transfers(self) -> list[Transfer]:
        return [transfer for stage in self.pipeline for link in stage.links for transfer in link.transfers]

    @cached_property
    def remote_buffers(self) -> list[Buffer]:
        steps = (step for op in self.ops for step, _ in leaves(op.steps) if isinstance(step, RemoteCopy))
        used = (*(copy.region.buffer for copy in self.weights), *(b for s in steps for b in buffers_of(s)))
        return [buffer for buffer in dict.fromkeys(used) if buffer.is_remote]

    @property
    def kernel_names(self) -> list[str]:
        """Of the users' own vertices."""
        steps = (step for op in self.ops for step, _ in leaves(op.steps) if isinstance(step, Compute))
        return sorted(
            {own.vertex.name for step in steps for own in step.sets if isinstance(own.vertex, Custom)}
        )

    @cached_property
    def chips(self) -> int:
        """Of one shard of one replica."""
        return max(stage.chip for stage in self.stages) + 1

    @property
    def copies(self) -> int:
        """Of those chips: shard after shard, and then replica after replica."""
        return self.shards * self.replicas

    @property
    def topology(self) -> Topology:
        return Topology(self.target, self.chips, self.shards, self.replicas)

    @property
    def micro_batches(self) -> int:
        return self.iterations * self.replicas

    def with_runs(self, runs: Mapping[str, int]) -> Program:
        """By entry point."""
        return replace(self, stages=tuple(replace(own, runs=runs[own.entry_point]) for own in self.stages))

    def buffers_by_chip(self, buffers: Iterable[Buffer]) -> list[list[Buffer]]:
        groups: list[list[Buffer]] = [[] for _ in range(self.chips)]
        for buffer in buffers:
            groups[buffer.chip].append(buffer)
        return groups

    def address_by_tile(self, buffer: Buffer) -> Ints:
        """A buffer's address on every tile of its chip, or -1 where it has none."""
        addresses = np.full(self.target.tiles, -1, np.int64)
        addresses[buffer.tile_index] = self.addresses[buffer]
        return addresses


def _written(step: Leaf) -> list[Buffer]:
    """At most."""
    match step:
        case Compute():
            return [vertices.output.buffer for vertices in step.sets]
        case Exchange() | RemoteCopy():
            return [transfer.destination.buffer for transfer in step.transfers]
    return buffers_of(step)
