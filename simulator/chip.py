"""One copy of a program's chips, with a program loaded. They run its steps, and take and give host copies."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from ..tiles.checks.invariants import check_inside_tiles, data_bytes_by_tile
from ..tiles.errors import Error, InvalidProgramError, TrapError
from ..tiles.program.program import Program
from ..tiles.program.steps import Branch, HostCall, HostCopy, RemoteCopy, Step, executions
from ..tiles.support.garbage import without_collections
from . import _engine
from .custom import Kernels, run_custom
from .memory import Memory
from .pages import SparePages
from .routes import Routes, fills, host_layout
from .tasks import Tasks

_BATCH_TASKS = 2**16  # given to the engine at once, so that a long loop takes no more host memory
_BYTES_WORTH_A_THREAD = 2**16  # starting a thread takes longer than copying fewer

# Runs the user's function on some arrays, and gives its results.
Host: TypeAlias = Callable[[HostCall, list[NDArray[Any]]], Sequence[NDArray[Any]]]


class Seeds(NamedTuple):
    own: int  # of the steps that run together
    iteration: int  # for the random numbers that are drawn again


class Chips:
    def __init__(
        self, program: Program, kernels: Kernels | None = None, spare: SparePages | None = None
    ) -> None:
        check_inside_tiles(program)
        self._program, self._routes, self._kernels = program, Routes(), kernels
        # The addresses above the program's last buffer are left out, until someone asks to see a tile.
        used = data_bytes_by_tile(program)
        self._use(Memory(program, int(used.max()), bool(2 * used.mean() > used.max()), spare))

    @without_collections()
    def _use(self, memory: Memory) -> None:
        self.memory, self._tasks = memory, Tasks(self._program, memory, self._routes)

    def sram(self, tile: int) -> NDArray[np.uint8]:
        """Tiles are numbered chip after chip."""
        if self.memory.held_bytes < self._program.target.tile_bytes:
            whole = Memory(self._program, self._program.target.tile_bytes, is_dense=False)
            for old, new, used in zip(
                self.memory.tiles, whole.tiles, data_bytes_by_tile(self._program), strict=True
            ):
                new[:used] = old[:used]
            whole.remote = self.memory.remote
            self._use(whole)
        return cast(NDArray[np.uint8], self.memory.tiles[tile])

    def run(self, steps: Sequence[Step], threads: int, seeds: Seeds, host: Host, iteration: int = 0) -> None:
        """Run some steps that need no other copy. A later call may go on from where this one ends."""
        seed, iteration_seed = seeds
        pending: list[tuple[_engine.Task, int]] = []
        for number, (step, trip) in enumerate(executions(steps, self._side_taken, iteration), 1):
            is_remote = isinstance(step, RemoteCopy)
            tasks = self._tasks.remote_copy(step, trip) if is_remote else self._tasks.of_step[step]
            pending += [(task, trip) for task in tasks]
            custom = self._tasks.custom.get(step, ())
            if isinstance(step, Branch | HostCall) or custom or len(pending) > _BATCH_TASKS:
                self._perform(pending, threads, hash((seed, number)) % 2**64, iteration_seed)
                pending = []
            for op, vertices in custom:
                assert self._kernels
                run_custom(self.memory, op, vertices, self._kernels)
            if isinstance(step, HostCall):
                results = host(step, [self.read(copy, threads) for copy in step.sends])
                for copy, array in zip(step.receives, results, strict=True):
                    self.write(copy, array, threads)
        self._perform(pending, threads, seed, iteration_seed)

    def _perform(
        self, tasks: list[tuple[_engine.Task, int]], threads: int, seed: int, iteration_seed: int
    ) -> None:
        if trapped := _engine.run(tasks, threads, seed, self._program.rounds_stochastically, iteration_seed):
            op, vertex = self._tasks.lookups[trapped]
            message = vertex.message.replace("{index}", str(trapped.bad_index))
            raise TrapError(f"{op.origins[0] if op.origins else op.name}: {message}")

    def _side_taken(self, branch: Branch) -> Sequence[Step]:
        flags = self.memory.first_bytes(branch.flag)
        if flags.any() != flags.all():
            raise InvalidProgramError(f"The tiles disagree about {branch.flag.buffer.name} at a branch.")
        return branch.then if flags.all() else branch.otherwise

    def write(self, copy: HostCopy, array: NDArray[Any], threads: int) -> None:
        region = copy.region
        array = np.ascontiguousarray(array)
        if array.size != prod(copy.shape) or array.dtype != region.dtype.storage:
            raise Error(f"{region.buffer.name} needs {region.dtype}{list(copy.shape)}, not {array.shape}.")
        route = self._routes.between(host_layout((array.size,)), region.layout, copy.index)
        ends = np.array([array.ctypes.data], np.int64), self.memory.pieces(region)
        _move(copy, route, ends, array, threads)

    def read(self, copy: HostCopy, threads: int) -> NDArray[Any]:
        region = copy.region
        array = np.empty(copy.shape, region.dtype.storage)
        route = self._routes.between(region.layout, host_layout(copy.shape), copy.index)
        ends = self.memory.pieces(region).ravel(), np.array([[array.ctypes.data]], np.int64)
        _move(copy, route, ends, array, threads)
        return array


def _move(
    copy: HostCopy,
    route: _engine.Route,
    ends: tuple[NDArray[Any], NDArray[Any]],
    array: NDArray[Any],
    threads: int,
) -> None:
    move = _engine.Move(route, fills(copy.index, copy.region.dtype), array.itemsize, *ends)
    _engine.run([(move, 0)], min(threads, 1 + array.nbytes // _BYTES_WORTH_A_THREAD))
