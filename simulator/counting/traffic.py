"""Counts the bytes, runs and messages of transfers, once for each distinct one."""

import numpy as np

from ...tiles.costs.exchange import Traffic, multicast, shares_bus, transfer_code_key
from ...tiles.program.steps import Transfer
from ...tiles.target import Target
from .. import _engine
from ..routes import Routes, fills


class TrafficCounts:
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
        key = transfer_code_key(transfer), first_receiver
        if key not in self._known:
            counts = _engine.count_traffic(
                self._routes.of(transfer),
                fills(transfer.index, dtype, transfer.pads),
                dtype.itemsize,
                source.tiles.ravel(),
                np.ascontiguousarray(destination.tiles.reshape(destination.shards, -1) + first_receiver),
                shares_bus(self._target, destination),
                tiles,
            )
            held = np.bincount(source.tiles.ravel(), minlength=tiles) * source.chunk
            self._known[key] = multicast(Traffic(*counts), held * dtype.itemsize)
        return self._known[key]
