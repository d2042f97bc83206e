"""Turns a program's steps into the engine's tasks, with the host's address of every piece."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import pairwise
from math import prod

import numpy as np

from ..tiles.numbers import Ints
from ..tiles.program.program import Program
from ..tiles.program.steps import (
    Branch,
    Compute,
    Exchange,
    Leaf,
    Op,
    Region,
    RemoteCopy,
    Repeat,
    Step,
    Transfer,
    VertexSet,
    leaves,
    with_members,
)
from ..tiles.program.vertices import (
    Contract,
    Custom,
    Gather,
    Lookup,
    Map,
    MaxPoolIndices,
    Pool,
    Reduce,
    Scan,
    Scatter,
    Sort,
    Unpool,
)
from . import _engine
from .clusters import Clusters
from .custom import built_in
from .memory import Memory
from .routes import Routes, fills

_KERNELS: dict[type, type[_engine.Vertices]] = {
    Contract: _engine.ContractVertices,
    Map: _engine.MapVertices,
    Pool: _engine.PoolVertices,
    Reduce: _engine.ReduceVertices,
    MaxPoolIndices: _engine.MaxPoolIndicesVertices,
    Unpool: _engine.UnpoolVertices,
    Gather: _engine.GatherVertices,
    Scatter: _engine.ScatterVertices,
    Scan: _engine.ScanVertices,
    Sort: _engine.SortVertices,
}
_ROUTE_CACHE_BYTES = 2**28  # of host memory for the rows of routes; beyond that they are walked each time


class Tasks:
    def __init__(self, program: Program, memory: Memory, routes: Routes) -> None:
        self._memory, self._routes, self._tiles = memory, routes, program.target.tiles
        allowance = np.array([_ROUTE_CACHE_BYTES // program.copies], np.int64)
        self._route_cache = cache(partial(_engine.RouteCache, allowance=allowance))
        self._in_flight: dict[Transfer, Ints] = {}  # the address of each block of a late multicast
        self.lookups: dict[_engine.Task, tuple[Op, Lookup]] = {}  # the tasks that may trap
        self.remote_copy = cache(self._remote_copy)
        self.of_step: dict[Leaf, list[_engine.Task]] = {}
        self.custom: dict[Leaf, list[tuple[Op, VertexSet]]] = {}  # which the engine cannot run
        owners = {step: op for op in with_members(program.ops) for step, _ in leaves(op.steps)}
        clusters, may_reorder = Clusters(self._tiles, routes), _has_each_step_once(program)
        for steps in (own for op in program.ops for own in _sequences(op.steps)):
            late = dict(_late_multicasts(steps) if may_reorder else ())
            for step in steps:
                if isinstance(step, Compute):
                    self.of_step[step] = [self._vertices(owners[step], own, late) for own in built_in(step)]
                    if others := [own for own in step.sets if isinstance(own.vertex, Custom)]:
                        self.custom[step] = [(owners[step], own) for own in others]
                elif isinstance(step, Exchange):
                    self._put_in_flight([own for own in step.transfers if own in late])
                    self.of_step[step] = [self._move(transfer) for transfer in step.transfers]
                elif not isinstance(step, Repeat):
                    self.of_step[step] = []
            for run in clusters.runs(steps, late) if may_reorder else ():
                tasks = [task for step in run.steps for task in self.of_step[step]]
                for task, (order, starts) in zip(tasks, clusters.orders(run), strict=True):
                    task.set_clusters(order, starts, follows=task is not tasks[0])

    def _remote_copy(self, step: RemoteCopy, trip: int) -> list[_engine.Task]:
        return [self._move(transfer, trip) for transfer in step.transfers]

    def _put_in_flight(self, transfers: Sequence[Transfer]) -> None:
        """Those of one exchange, side by side."""
        address = self._memory.in_flight.ctypes.data
        for transfer in transfers:
            size, blocks = transfer.destination.buffer.piece_bytes, prod(transfer.destination.layout.grid)
            self._in_flight[transfer] = address + size * np.arange(blocks)[None]
            address += size * blocks

    def _move(self, transfer: Transfer, remote_slot: int = 0) -> _engine.Task:
        def pieces(end: Region) -> Ints:
            return self._memory.pieces(end) + end.buffer.is_remote * remote_slot * end.buffer.piece_bytes

        route = self._routes.of(transfer)
        return _engine.Move(
            route,
            fills(transfer.index, transfer.source.dtype, transfer.pads),
            transfer.source.dtype.itemsize,
            pieces(transfer.source).ravel(),
            self._in_flight[transfer] if transfer in self._in_flight else pieces(transfer.destination),
            self._route_cache(route),
        )

    def _vertices(self, op: Op, vertices: VertexSet, late: dict[Transfer, VertexSet]) -> _engine.Task:
        layout, ports = vertices.layout, vertices.ports
        addresses = np.stack([self._memory.addresses(port.buffer, layout).ravel() for port in ports], axis=1)
        strides = np.array([port.buffer.piece_bytes * port.slots_per_trip for port in ports], np.int64)
        task = _KERNELS[type(vertices.vertex)](vertices.vertex, addresses, strides, prod(layout.grid))
        if isinstance(vertices.vertex, Lookup):
            self.lookups[task] = op, vertices.vertex
        blocks = [
            self._late_blocks(transfer, vertices) for transfer, reader in late.items() if reader is vertices
        ]
        return _engine.LateMulticast(task, np.stack(blocks, axis=1)) if blocks else task

    def _late_blocks(self, transfer: Transfer, vertices: VertexSet) -> Ints:
        region, by_tile = transfer.destination, np.zeros((self._tiles, 3), np.int64)
        pieces = self._memory.pieces(region)
        columns = np.broadcast_arrays(pieces, self._in_flight[transfer], region.buffer.piece_bytes)
        by_tile[region.layout.tiles.ravel()] = np.stack(columns, axis=-1).reshape(-1, 3)
        return by_tile[vertices.layout.tiles.ravel()]


def _has_each_step_once(program: Program) -> bool:
    """A reordered task depends on its neighbours. Only a file could use one in two places."""
    steps = [step for op in program.ops for step, _ in leaves(op.steps)]
    transfers = [own for step in steps if isinstance(step, Exchange | RemoteCopy) for own in step.transfers]
    return len({*steps, *transfers}) == len(steps) + len(transfers)


def _sequences(steps: Sequence[Step]) -> Iterator[Sequence[Step]]:
    """These steps, and those of every body in them."""
    yield steps
    for step in steps:
        if isinstance(step, Repeat | Branch):
            for inner in [step.body] if isinstance(step, Repeat) else [step.then, step.otherwise]:
                yield from _sequences(inner)


def _late_multicasts(steps: Sequence[Step]) -> Iterator[tuple[Transfer, VertexSet]]:
    """Those that each tile can take in just before its vertex, with no other step able to tell."""
    for exchange, compute in pairwise(steps):
        if not (isinstance(exchange, Exchange) and isinstance(compute, Compute)):
            continue
        for transfer in exchange.transfers:
            buffer, layout = transfer.destination.buffer, transfer.destination.layout
            if layout.shards == 1 or layout.is_cut or buffer.slots > 1:
                continue
            users = [own for own in compute.sets if any(port.buffer is buffer for port in own.ports)]
            if len(users) == 1 and isinstance(users[0].vertex, Contract):
                is_whole = transfer.pads and all(view.fill is not None for view in transfer.index.views)
                is_only_one = sum(own.destination.buffer is buffer for own in exchange.transfers) == 1
                if is_whole and is_only_one and users[0].layout.tiles.size == layout.tiles.size:
                    yield transfer, users[0]
