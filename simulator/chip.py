"""The chips of one replica, with a program loaded: the tiles' memories, and the engine's tasks for them."""

import mmap
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..tiles.check import check_inside_tiles
from ..tiles.errors import Error, TrapError
from ..tiles.layout import Layout
from ..tiles.numbers import Ints, round_up
from ..tiles.program import (
    Branch,
    Buffer,
    Compute,
    Exchange,
    HostCall,
    HostCopy,
    Leaf,
    Op,
    Program,
    Region,
    Step,
    VertexSet,
    executions,
    leaves,
    with_members,
)
from ..tiles.vertices import Contract, Gather, Lookup, Map, Pool, Reduce, Scan, Scatter, Sort, Unpool, Winners
from . import _engine
from .routes import Routes, fills, host_layout

_KERNELS: dict[type, type[_engine.Vertices]] = {
    Contract: _engine.ContractVertices,
    Map: _engine.MapVertices,
    Pool: _engine.PoolVertices,
    Reduce: _engine.ReduceVertices,
    Winners: _engine.WinnersVertices,
    Unpool: _engine.UnpoolVertices,
    Gather: _engine.GatherVertices,
    Scatter: _engine.ScatterVertices,
    Scan: _engine.ScanVertices,
    Sort: _engine.SortVertices,
}
_PAGE_BYTES = 4096
_STAGGER_BYTES = 5 * 64  # so that equal addresses on different tiles fall in different cache sets
_BATCH_TASKS = 2**16  # given to the engine at once, so that a long loop takes no more host memory

# Runs the user's function of that number on some arrays, and gives its results.
Host: TypeAlias = Callable[[int, list[NDArray[Any]]], Sequence[NDArray[Any]]]


class Chips:
    def __init__(self, program: Program) -> None:
        check_inside_tiles(program)
        self._program = program
        target = program.target
        self._tile_stride = round_up(target.tile_bytes, _PAGE_BYTES) + _STAGGER_BYTES
        self._memory = _map_lazily(program.chips * target.tiles * self._tile_stride)
        self._routes = Routes()
        self._lookups: dict[_engine.Task, tuple[Op, Lookup]] = {}
        own_steps = [step for op in program.ops for step, _ in leaves(op.steps)]
        owners = {step: op for op in with_members(program.ops) for step, _ in leaves(op.steps)}
        self._tasks = {step: self._tasks_of(owners[step], step) for step in own_steps}

    def sram(self, tile: int) -> NDArray[np.uint8]:
        """Tiles are numbered chip after chip."""
        start = tile * self._tile_stride
        return self._memory[start : start + self._program.target.tile_bytes]

    def run(self, ops: Sequence[Op], threads: int, seed: int, host: Host) -> None:
        """Run some of the program's ops. A later call may go on from where this one ends."""
        pending: list[tuple[_engine.Task, int]] = []
        steps = executions([step for op in ops for step in op.steps], self._side_taken)
        for number, (step, trip) in enumerate(steps, 1):
            pending += [(task, trip) for task in self._tasks[step]]
            if isinstance(step, Branch | HostCall) or len(pending) > _BATCH_TASKS:
                self._perform(pending, threads, hash((seed, number)) % 2**64)
                pending = []
            if isinstance(step, HostCall):
                results = host(step.function, [self.read(copy, threads) for copy in step.sends])
                for copy, array in zip(step.receives, results, strict=True):
                    self.write(copy, array, threads)
        self._perform(pending, threads, seed)

    def _perform(self, tasks: list[tuple[_engine.Task, int]], threads: int, seed: int) -> None:
        if trapped := _engine.run(tasks, threads, seed, self._program.rounds_stochastically):
            op, vertex = self._lookups[trapped]
            complaint = vertex.complaint.replace("{index}", str(trapped.culprit))
            raise TrapError(f"{op.origins[0] if op.origins else op.name}: {complaint}")

    def _side_taken(self, branch: Branch) -> Sequence[Step]:
        is_set = self._memory[self._pieces(branch.flag)[0, 0] - self._memory.ctypes.data]
        return branch.then if is_set else branch.otherwise

    def write(self, copy: HostCopy, array: NDArray[Any], threads: int) -> None:
        region = copy.region
        array = np.ascontiguousarray(array)
        if array.size != prod(copy.shape) or array.dtype != region.dtype:
            raise Error(f"{region.buffer.name} needs {region.dtype}{list(copy.shape)}, not {array.shape}.")
        route = self._routes.between(host_layout((array.size,)), region.layout, copy.index)
        ends = np.array([array.ctypes.data], np.int64), self._pieces(region)
        _engine.run(
            [(_engine.Move(route, fills(copy.index, region.dtype), array.itemsize, *ends), 0)], threads
        )

    def read(self, copy: HostCopy, threads: int) -> NDArray[Any]:
        region = copy.region
        array = np.empty(copy.shape, region.dtype)
        route = self._routes.between(region.layout, host_layout(copy.shape), copy.index)
        ends = self._pieces(region).ravel(), np.array([[array.ctypes.data]], np.int64)
        _engine.run(
            [(_engine.Move(route, fills(copy.index, region.dtype), array.itemsize, *ends), 0)], threads
        )
        return array

    def _addresses(self, buffer: Buffer, layout: Layout) -> Ints:
        """The host address of each piece, as `[way, block]`."""
        in_tile = self._program.address_by_tile(buffer)[layout.tiles] + layout.slots * buffer.piece_bytes
        tiles = buffer.chip * self._program.target.tiles + layout.tiles
        on_host = self._memory.ctypes.data + tiles * self._tile_stride + in_tile
        return np.ascontiguousarray(on_host.reshape(layout.ways, -1))

    def _pieces(self, region: Region) -> Ints:
        return self._addresses(region.buffer, region.layout)

    def _tasks_of(self, op: Op, step: Leaf) -> list[_engine.Task]:
        if isinstance(step, Compute):
            return [self._vertices(op, vertices) for vertices in step.sets]
        return self._moves(step) if isinstance(step, Exchange) else []

    def _moves(self, exchange: Exchange) -> list[_engine.Task]:
        return [
            _engine.Move(
                self._routes.of(transfer),
                fills(transfer.index, transfer.source.dtype, transfer.pads),
                transfer.source.dtype.itemsize,
                self._pieces(transfer.source).ravel(),
                self._pieces(transfer.destination),
            )
            for transfer in exchange.transfers
        ]

    def _vertices(self, op: Op, vertices: VertexSet) -> _engine.Task:
        layout, ports = vertices.layout, vertices.ports
        addresses = np.stack([self._addresses(port.buffer, layout).ravel() for port in ports], axis=1)
        strides = np.array([port.buffer.piece_bytes * port.slots_per_trip for port in ports], np.int64)
        task = _KERNELS[type(vertices.vertex)](vertices.vertex, addresses, strides, prod(layout.grid))
        if isinstance(vertices.vertex, Lookup):
            self._lookups[task] = op, vertices.vertex
        return task


def _map_lazily(size: int) -> NDArray[np.uint8]:
    """Pages cost nothing until they are touched, and a forked process gets its own."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0)
    try:
        return np.frombuffer(mmap.mmap(-1, size, flags=flags), np.uint8)
    except OSError as error:
        raise Error(
            f"The host cannot map {size:,} bytes for the tiles' memories ({error.strerror}). "
            "Use a smaller target, or tilesim.estimate, which needs none."
        ) from None
