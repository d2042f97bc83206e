"""The audit's memory. In place of values, each address holds the buffer and the iteration that wrote it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from ..tiles.errors import InvalidProgramError
from ..tiles.numbers import Ints
from ..tiles.program.layout import Layout
from ..tiles.program.program import Program
from ..tiles.program.steps import Buffer
from . import _engine

_NOBODY, _DEPENDS = -1, -2  # the second where the sides of a branch differ
_Side = TypeVar("_Side")


class Pieces(NamedTuple):
    buffer: Buffer
    numbers: Ints  # each is the index of its first edge


class Shadow:
    """Steps write whole pieces. So memory is cut at the edges of every piece, into cells that never split."""

    def __init__(self, program: Program) -> None:
        self._buffers = [*program.addresses, *program.remote_buffers]
        self._numbers = {buffer: number for number, buffer in enumerate(self._buffers)}
        self._loaded = {copy.region.buffer for copy in program.weights}
        self._pieces: dict[tuple[Buffer, Layout], Ints] = {}
        self._first_edges: dict[Buffer, int] = {}
        edges, count, target = [np.zeros(0, np.int64)], 0, program.target
        off_chip = program.chips * target.tiles * (target.tile_bytes + 1)
        for buffer in self._buffers:
            if buffer.is_remote:
                starts, off_chip = np.array([off_chip]), off_chip + buffer.tile_bytes
            else:
                tiles = buffer.chip * target.tiles + buffer.tiles
                starts = tiles * (target.tile_bytes + 1) + program.addresses[buffer]
            edges.append(np.add.outer(starts, np.arange(buffer.slots + 1) * buffer.piece_bytes).ravel())
            self._first_edges[buffer], count = count, count + edges[-1].size
        cells, self._edges = np.unique(np.concatenate(edges), return_inverse=True)
        self._writers = np.full(len(cells), _NOBODY, np.int64)

    def pieces(self, buffer: Buffer, layout: Layout, later_slots: int = 0) -> Pieces:
        if (buffer, layout) not in self._pieces:
            own = np.searchsorted(buffer.tiles, layout.tiles) * (buffer.slots + 1) + layout.slots
            self._pieces[buffer, layout] = self._first_edges[buffer] + own.ravel()
        return Pieces(buffer, self._pieces[buffer, layout] + later_slots)

    def write(self, written: Iterable[Pieces], iteration: int) -> None:
        for buffer, numbers in written:
            _engine.stamp(self._writers, self._edges, numbers, self._writer(buffer, iteration))

    def read(self, wanted: Iterable[Pieces], iteration: int) -> None:
        for buffer, numbers in wanted:
            found = _engine.other_writer(self._writers, self._edges, numbers, self._writer(buffer, iteration))
            if found is not None:
                raise InvalidProgramError(
                    f"A step reads bytes of {buffer.name} that {self._fate(buffer, found)}."
                )

    def either(self, first: _Side, second: _Side) -> Iterator[_Side]:
        """Gives the sides of a branch, each from the same start. Only what both leave can be read after."""
        start = self._writers.copy()
        yield first
        after_first, self._writers = self._writers, start
        yield second
        self._writers[self._writers != after_first] = _DEPENDS

    def _writer(self, buffer: Buffer, iteration: int) -> int:
        """Only what was loaded with the weights may pass from one iteration to another."""
        return self._numbers[buffer] + len(self._buffers) * iteration * (buffer not in self._loaded)

    def _fate(self, buffer: Buffer, writer: int) -> str:
        if writer < 0:
            return "were never written" if writer == _NOBODY else "one side of a branch does not leave there"
        other = self._buffers[writer % len(self._buffers)]
        return "belong to another iteration" if other is buffer else f"{other.name} wrote last"
