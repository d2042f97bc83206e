"""The thorough check: each step reads what was written for it, and writes each of its bytes once.

It follows the schedule without values, and notes who last wrote each address. It knows nothing of
lifetimes, so it holds the allocator to account. Exchanges never depend on data, so it vouches for every call.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from math import prod
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..tiles.errors import InvalidProgramError
from ..tiles.program.index_map import IndexMap
from ..tiles.program.layout import Layout
from ..tiles.program.program import Program
from ..tiles.program.schedule import pipeline_steps
from ..tiles.program.steps import (
    Branch,
    Collective,
    Compute,
    Exchange,
    HostCall,
    HostCopy,
    Op,
    Region,
    RemoteCopy,
    Repeat,
    Step,
    Transfer,
)
from ..tiles.program.vertices import Contract, Scatter
from . import _engine
from .routes import Routes, fills, host_layout
from .shadow import Pieces, Shadow

_Mask: TypeAlias = NDArray[np.bool_]  # of a layout's pieces
_Access: TypeAlias = tuple[list[Pieces], list[Pieces]]  # what a step reads, and what it writes


def audit(program: Program) -> None:
    _Audit(program).call()


class _Audit:
    def __init__(self, program: Program) -> None:
        self._program, self._shadow, self._routes = program, Shadow(program), Routes()
        self._walked: dict[object, list[_Mask]] = {}

    def call(self) -> None:
        """An overlapped input may land as soon as it is asked for, and an output leave at the last moment."""
        program, shadow = self._program, self._shadow
        # By then every stage has worked beside every other, and later iterations are the same.
        enough = len(program.pipeline) + 1 if program.pipeline else 2
        period = min(program.stages[-1].period, enough)
        iterations = min(program.iterations // program.stages[-1].period, max(2, enough // period)) * period
        self._copy_in((*program.weights, *_overlapped(program.inputs, True)), 0)
        stages = tuple(replace(stage, period=min(stage.period, period)) for stage in program.stages)
        for step in pipeline_steps(replace(program, stages=stages, iterations=iterations)):
            links = [(link.steps[0], n) for stage, n in step for link in stage.links]
            self._at_once([(self._exchange(link, 0), n) for link, n in links])
            for stage, iteration in step:
                self._copy_in(_overlapped(stage.inputs, False), iteration)
                self._run(_steps(stage.from_io_tiles), iteration)
                if iteration + 1 < iterations:
                    self._copy_in(_overlapped(stage.inputs, True), iteration + 1)
                self._run(_steps(stage.work), iteration)
                if iteration:
                    self._copy_out(_overlapped(stage.outputs, True), iteration - 1)
                self._run(_steps(stage.to_io_tiles), iteration)
                self._copy_out(_overlapped(stage.outputs, False), iteration)
        self._copy_out(_overlapped(program.outputs, True), iterations - 1)
        # The next call does not load them again.
        shadow.read([shadow.pieces(copy.region.buffer, copy.region.layout) for copy in program.weights], 0)

    def _run(self, steps: Sequence[Step], iteration: int, trip: int = 0) -> None:
        shadow = self._shadow
        for step in steps:
            match step:
                case Exchange() | RemoteCopy():
                    self._at_once([(self._exchange(step, trip), iteration)])
                case Collective():
                    self._at_once([(self._collective(step), iteration)])
                case Compute():
                    self._at_once([(self._compute(step, trip), iteration)])
                case Repeat():
                    for inner_trip in step.trips_in(iteration):
                        self._run(step.body, iteration, inner_trip)
                case Branch():
                    shadow.read([shadow.pieces(step.flag.buffer, step.flag.layout)], iteration)
                    for side in shadow.either(step.then, step.otherwise):
                        self._run(side, iteration, trip)
                case HostCall():
                    self._copy_out(step.sends, iteration)
                    self._copy_in(step.receives, iteration)

    def _at_once(self, accesses: Sequence[tuple[_Access, int]]) -> None:
        """The parts of a step have no order, so what it reads must hold from its start to its end."""
        for (reads, _), iteration in accesses:
            self._shadow.read(reads, iteration)
        for (_, writes), iteration in accesses:
            self._shadow.write(writes, iteration)
        for (reads, _), iteration in accesses:
            self._shadow.read(reads, iteration)

    def _compute(self, step: Compute, trip: int) -> _Access:
        reads, writes = list[Pieces](), list[Pieces]()
        for vertices in step.sets:
            vertex, layout = vertices.vertex, vertices.layout
            *inputs, output = (
                self._shadow.pieces(port.buffer, layout, trip * port.slots_per_trip)
                for port in vertices.ports
            )
            if not trip and np.bincount(output.numbers - output.numbers.min()).max() > 1:
                raise InvalidProgramError(f"Two vertices write the same piece of {output.buffer.name}.")
            updates = isinstance(vertex, Scatter) or (
                isinstance(vertex, Contract) and vertex.accumulates and trip
            )
            reads += [*inputs, output] if updates else inputs
            writes.append(output)
        return reads, writes

    def _collective(self, step: Collective) -> _Access:
        wholes, part, landing = (
            [self._shadow.pieces(region.buffer, region.layout) for region in regions if region]
            for regions in (step.wholes, [step.part], [step.landing])
        )
        return (part, wholes) if step.kind == "all-gather" else (wholes, [*part, *landing])

    def _exchange(self, step: Exchange | RemoteCopy, trip: int) -> _Access:
        by_destination: dict[Region, list[Transfer]] = {}
        for transfer in step.transfers:
            by_destination.setdefault(transfer.destination, []).append(transfer)
        written = [region.buffer for region in by_destination]
        if len(set(written)) < len(written) or set(written) & {t.source.buffer for t in step.transfers}:
            raise InvalidProgramError("An exchange writes a buffer twice, or one that it also reads.")
        reads = []
        for region, transfers in by_destination.items():
            parts = [(t.source.layout, self._routes.of(t), t.index, t.pads) for t in transfers]
            own_trip = trip if any(t.shift for t in transfers) else 0
            masks = self._walk(parts, region, region.layout, own_trip)
            reads += [self._some(t.source, mask, trip) for t, mask in zip(transfers, masks, strict=True)]
        return reads, [self._some(region, slice(None), trip) for region in by_destination]

    def _copy_in(self, copies: Iterable[HostCopy], iteration: int) -> None:
        for copy in copies:
            region, host = copy.region, host_layout((prod(copy.shape),))
            route = self._routes.between(host, region.layout, copy.index)
            self._walk([(host, route, copy.index, True)], region, region.layout, 0)
            self._shadow.write([self._shadow.pieces(region.buffer, region.layout)], iteration)

    def _copy_out(self, copies: Iterable[HostCopy], iteration: int) -> None:
        for copy in copies:
            region, host = copy.region, host_layout(copy.index.shape)
            route = self._routes.between(region.layout, host, copy.index)
            (mask,) = self._walk([(region.layout, route, copy.index, True)], region, host, 0)
            self._shadow.read([self._some(region, mask)], iteration)

    def _some(self, region: Region, mask: _Mask | slice, trip: int = 0) -> Pieces:
        pieces = self._shadow.pieces(region.buffer, region.layout, trip * region.buffer.is_remote)
        return Pieces(region.buffer, pieces.numbers[mask])

    def _walk(
        self,
        parts: Sequence[tuple[Layout, _engine.Route, IndexMap, bool]],
        region: Region,
        to: Layout,
        trip: int,
    ) -> list[_Mask]:
        """Together the parts must write each element of `to` once. Gives the pieces that each reads."""
        key = trip, *((route, pads) for _, route, _, pads in parts)
        if key not in self._walked:
            writes = np.zeros((to.shards if to.is_cut else 1, prod(to.grid), to.chunk), np.uint8)
            masks = [np.zeros(source.tiles.size, bool) for source, *_ in parts]
            for (_, route, index, pads), mask in zip(parts, masks, strict=True):
                if not _engine.audit(
                    route, fills(index, region.dtype, pads), trip, writes, mask.view(np.uint8)
                ):
                    raise InvalidProgramError(f"A transfer of {index} reaches outside a piece.")
            if writes.max() > 1:
                raise InvalidProgramError(f"A step writes bytes of {region.buffer.name} twice.")
            if writes.min() < 1:
                raise InvalidProgramError(
                    f"A step leaves bytes of {region.buffer.name} that were never written."
                )
            self._walked[key] = masks
        return self._walked[key]


def _steps(ops: Iterable[Op]) -> list[Step]:
    return list(chain.from_iterable(op.steps for op in ops))


def _overlapped(copies: Iterable[HostCopy], overlaps: bool) -> list[HostCopy]:
    return [copy for copy in copies if copy.overlaps == overlaps]
