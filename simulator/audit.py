"""The thorough check: no step reads a byte that was never written, or writes one twice.

Exchanges never depend on data, so one dry run vouches for every call.
"""

from math import prod

import numpy as np
from numpy.typing import NDArray

from ..tiles.errors import InvalidProgramError
from ..tiles.index_map import IndexMap
from ..tiles.layout import Layout
from ..tiles.numbers import DType
from ..tiles.program import Branch, Buffer, Compute, Exchange, HostCall, Program, Region, Transfer, executions
from . import _engine
from .routes import Routes, fills, host_layout


def audit(program: Program) -> None:
    shadow = _Shadow(program)
    for copy in (*program.weights, *program.inputs):
        shadow.copy_in(copy.region, copy.index, copy.shape)
    for op in program.ops:
        for step, trip in executions(op.steps, lambda branch: (*branch.then, *branch.otherwise)):
            match step:
                case Exchange():
                    shadow.exchange(step, trip)
                case Compute():
                    shadow.compute(step, trip)
                case Branch():
                    shadow.read_all(step.flag)
                case HostCall():
                    for copy in step.sends:
                        shadow.copy_out(copy.region, copy.index)
                    for copy in step.receives:
                        shadow.copy_in(copy.region, copy.index, copy.shape)
    for copy in program.outputs:
        shadow.copy_out(copy.region, copy.index)


class _Shadow:
    """Which pieces have been written. Every step must write whole pieces, each element once."""

    def __init__(self, program: Program) -> None:
        tiles = program.target.tiles
        self._written = {buffer: np.zeros((tiles, buffer.slots), bool) for buffer in program.addresses}
        self._routes = Routes()

    def copy_in(self, region: Region, index: IndexMap, shape: tuple[int, ...]) -> None:
        host, writes = host_layout((prod(shape),)), _counters(region.layout)
        route = self._routes.between(host, region.layout, index)
        _trace(route, index, region.dtype, True, 0, writes, host)
        self._write(region, writes)

    def copy_out(self, region: Region, index: IndexMap) -> None:
        host = host_layout(index.shape)
        route, writes = self._routes.between(region.layout, host, index), _counters(host)
        self._read(region, _trace(route, index, region.dtype, True, 0, writes, region.layout))
        _require_once(writes, "an output")

    def exchange(self, step: Exchange, trip: int) -> None:
        by_destination: dict[Region, list[Transfer]] = {}
        for transfer in step.transfers:
            by_destination.setdefault(transfer.destination, []).append(transfer)
        written = [region.buffer for region in by_destination]
        if len(set(written)) < len(written) or set(written) & {t.source.buffer for t in step.transfers}:
            raise InvalidProgramError("An exchange writes a buffer twice, or one that it also reads.")
        for destination, transfers in by_destination.items():
            writes = _counters(destination.layout)
            for t in transfers:
                route, source = self._routes.of(t), t.source
                self._read(source, _trace(route, t.index, source.dtype, t.pads, trip, writes, source.layout))
            self._write(destination, writes)

    def compute(self, step: Compute, trip: int) -> None:
        for vertices in step.sets:
            tiles, slots, output = vertices.layout.tiles, vertices.layout.slots, vertices.output
            for port in vertices.inputs:
                self._require_written(port.buffer, tiles, slots + trip * port.slots_per_trip)
            if np.bincount((tiles * output.buffer.slots + slots).ravel()).max() > 1:
                raise InvalidProgramError(f"Two vertices write the same piece of {output.buffer.name}.")
            self._written[output.buffer][tiles, slots + trip * output.slots_per_trip] = True

    def read_all(self, region: Region) -> None:
        self._require_written(region.buffer, region.layout.tiles, region.layout.slots)

    def _read(self, region: Region, pieces: NDArray[np.bool_]) -> None:
        self._require_written(region.buffer, region.layout.tiles[pieces], region.layout.slots[pieces])

    def _require_written(self, buffer: Buffer, tiles: NDArray[np.int64], slots: NDArray[np.int64]) -> None:
        if not self._written[buffer][tiles, slots].all():
            raise InvalidProgramError(f"A step reads bytes of {buffer.name} that were never written.")

    def _write(self, region: Region, writes: NDArray[np.uint8]) -> None:
        _require_once(writes, region.buffer.name)
        self._written[region.buffer][region.layout.tiles, region.layout.slots] = True


def _counters(layout: Layout) -> NDArray[np.uint8]:
    return np.zeros((layout.ways if layout.is_cut else 1, prod(layout.grid), layout.chunk), np.uint8)


def _trace(
    route: _engine.Route,
    index: IndexMap,
    dtype: DType,
    pads: bool,
    trip: int,
    writes: NDArray[np.uint8],
    source: Layout,
) -> NDArray[np.bool_]:
    """Count a transfer's writes, and give the pieces of the source that it reads."""
    reads = np.zeros(source.tiles.size, np.uint8)
    if not _engine.audit(route, fills(index, dtype, pads), trip, writes, reads):
        raise InvalidProgramError(f"A transfer of {index} reaches outside a piece.")
    return reads.reshape(source.tiles.shape).astype(bool)


def _require_once(writes: NDArray[np.uint8], name: str) -> None:
    if writes.max() > 1:
        raise InvalidProgramError(f"A step writes bytes of {name} twice.")
    if writes.min() < 1:
        raise InvalidProgramError(f"A step leaves bytes of {name} that were never written.")
