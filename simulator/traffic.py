"""Counts the bytes, runs and messages of transfers, once for each distinct one."""

import numpy as np
from numpy.typing import NDArray

from ..tiles.costs.exchange import Traffic, multicast
from ..tiles.layout import Layout
from ..tiles.program import Transfer
from ..tiles.target import Target
from . import _engine
from .routes import Routes, fills


class TrafficCounts:
    """Equal transfers get the very same Traffic."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._routes = Routes()
        self._known: dict[object, Traffic] = {}

    def on_chip(self, transfer: Transfer) -> Traffic:
        return self._traffic(transfer, 0)

    def between_chips(self, transfer: Transfer) -> Traffic:
        """For the sender's tiles, and then the receiver's."""
        return self._traffic(transfer, self._target.tiles)

    def _traffic(self, transfer: Transfer, first_receiver: int) -> Traffic:
        source, destination = transfer.source.layout, transfer.destination.layout
        dtype, tiles = transfer.source.dtype, first_receiver + self._target.tiles
        key = (source.key, destination.key, transfer.index, transfer.pads, dtype, first_receiver)
        if key not in self._known:
            counts = _engine.count_traffic(
                self._routes.of(transfer),
                fills(transfer.index, dtype, transfer.pads),
                dtype.itemsize,
                source.tiles.ravel(),
                np.ascontiguousarray(destination.tiles.reshape(destination.ways, -1) + first_receiver),
                self._shares_bus(destination),
                tiles,
            )
            held = np.bincount(source.tiles.ravel(), minlength=tiles) * source.chunk
            self._known[key] = multicast(Traffic(*counts), held * dtype.itemsize)
        return self._known[key]

    def _shares_bus(self, layout: Layout) -> NDArray[np.uint8]:
        """For each copy of each block, whether the other tiles on its bus want that block or none."""
        width = self._target.tiles_per_bus
        tiles = layout.tiles.reshape(layout.ways, -1)
        wanted = np.full((self._target.tiles // width + 1, width), -1)
        wanted[tiles // width, tiles % width] = np.arange(tiles.shape[1])
        is_multicast = layout.ways > 1 and not layout.is_cut
        agree = ((wanted == wanted.max(axis=1, keepdims=True)) | (wanted < 0)).all(axis=1) & is_multicast
        return np.ascontiguousarray(agree[tiles // width], np.uint8)
