"""Gives each planned tensor a buffer, and so turns moves into transfers and kernels into vertices."""

from collections.abc import Iterable

import numpy as np

from ...tiles.numbers import Ints
from ...tiles.program.steps import Buffer, Compute, Exchange, HostCopy, Port, Region, Transfer, VertexSet
from ..planning.plans import HostMove, Kernel, Move, Tensor


class Buffers:
    def __init__(self) -> None:
        self._regions: dict[Tensor, Region] = {}
        self._tiles: dict[object, Ints] = {}  # of each distinct layout
        # The members of a parallel MultiConv share these with the whole, and reports match them by identity.
        self._vertices: dict[Kernel, VertexSet] = {}

    def region(self, tensor: Tensor) -> Region:
        if tensor not in self._regions:
            buffer = self.region(tensor.alias_of).buffer if tensor.alias_of else self._buffer(tensor)
            self._regions[tensor] = Region(buffer, tensor.layout, tensor.dtype)
        return self._regions[tensor]

    def _buffer(self, tensor: Tensor) -> Buffer:
        layout = tensor.layout
        if (tiles := self._tiles.get(layout.key)) is None:
            tiles = self._tiles[layout.key] = np.flatnonzero(np.bincount(layout.tiles.ravel()))
        sizes = tensor.dtype.itemsize, layout.chunk, max(tensor.trips, layout.slot_count)
        return Buffer(
            tensor.name, tensor.category, tiles, *sizes, tensor.origins, tensor.chip, tensor.is_remote
        )

    def port(self, tensor: Tensor, slots_per_trip: int = 0) -> Port:
        return Port(self.region(tensor).buffer, slots_per_trip)

    def host_copy(self, move: HostMove) -> HostCopy:
        region = self.region(move.tensor)
        return HostCopy(
            move.key, move.shape, region, move.index, overlaps=move.overlaps, shardings=move.shardings
        )

    def exchange(self, moves: Iterable[Move]) -> list[Exchange]:
        """None, if every value is where it is wanted."""
        transfers = tuple(self.transfer(move) for move in moves if move.is_needed)
        return [Exchange(transfers)] if transfers else []

    def compute(self, kernels: Iterable[Kernel | None]) -> list[Compute]:
        return together(self._vertex_set(kernel) for kernel in kernels if kernel)

    def _vertex_set(self, kernel: Kernel) -> VertexSet:
        # An operand that stays where it is stored has each trip's block in a slot of its own.
        inputs = tuple(
            self.port(move.destination, int(move.serial_axis is not None and not move.is_needed))
            for move in kernel.operands
        )
        output = self.port(kernel.result, int(kernel.result.trips > 1))
        return self._vertices.setdefault(kernel, VertexSet(kernel.vertex, kernel.layout, inputs, output))

    def transfer(self, move: Move) -> Transfer:
        source, destination = self.region(move.source.tensor), self.region(move.destination)
        shift = None if move.serial_axis is None else destination.layout.trip_shift(move.serial_axis)
        return Transfer(source, destination, move.source.index, shift, move.pads)


def together(sets: Iterable[VertexSet]) -> list[Compute]:
    sets = tuple(sets)
    return [Compute(sets)] if sets else []
