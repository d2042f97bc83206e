"""The tiles' memories, as one array on the host, and those off the chips as another."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ..tiles.numbers import Ints, round_up
from ..tiles.program.layout import Layout
from ..tiles.program.program import Program
from ..tiles.program.steps import Buffer, Region
from .pages import SparePages, map_lazily

_PAGE_BYTES = 4096
_STAGGER_BYTES = 5 * 64  # so that equal addresses on different tiles fall in different cache sets


class Memory:
    """The first `held_bytes` of every tile, chip after chip."""

    def __init__(
        self, program: Program, held_bytes: int, is_dense: bool, spare: SparePages | None = None
    ) -> None:
        """Memory that is mostly in use gets huge pages, which the host looks up faster."""
        self.held_bytes = held_bytes
        self._stride = stride = round_up(held_bytes, _PAGE_BYTES) + _STAGGER_BYTES
        size = program.chips * program.target.tiles * stride
        taken = spare.take(size) if spare and is_dense else None
        self._bytes = map_lazily(size, is_dense) if taken is None else taken
        firsts = self._bytes.ctypes.data + stride * np.arange(len(self._bytes) // stride)
        self._firsts = firsts = firsts.reshape(program.chips, -1)
        self._starts = lru_cache(16)(lambda buffer: firsts[buffer.chip] + program.address_by_tile(buffer))
        self.tiles = self._bytes.reshape(-1, stride)[:, :held_bytes]
        ends = np.cumsum([0, *(buffer.tile_bytes for buffer in program.remote_buffers)])
        self._remote_starts = dict(zip(program.remote_buffers, ends, strict=False))
        self.remote = map_lazily(int(ends[-1]) + 1)
        # Multicast blocks that have been sent and not yet received. They never outgrow their receivers.
        self.in_flight = map_lazily(program.target.tiles * stride, is_dense)

    def of_chip(self, chip: int, offset: int = 0) -> tuple[int, int]:
        """The host address of a place on its first tile, and how far apart its tiles are."""
        return int(self._firsts[chip, 0]) + offset, self._stride

    def addresses(self, buffer: Buffer, layout: Layout) -> Ints:
        """The host address of each piece, as `[shard, block]`."""
        if buffer.is_remote:
            return np.array([[self.remote.ctypes.data + self._remote_starts[buffer]]], np.int64)
        on_host = self._starts(buffer).take(layout.tiles)
        if layout.slot_count > 1:
            on_host += layout.slots * buffer.piece_bytes
        return np.ascontiguousarray(on_host.reshape(layout.shards, -1))

    def pieces(self, region: Region) -> Ints:
        return self.addresses(region.buffer, region.layout)

    def at(self, address: int, size: int) -> NDArray[np.uint8]:
        """A view of some bytes of a tile, by their host address."""
        return self._bytes[address - self._bytes.ctypes.data :][:size]

    def first_bytes(self, region: Region) -> NDArray[np.uint8]:
        """Of each piece."""
        return self._bytes[self.pieces(region) - self._bytes.ctypes.data]
