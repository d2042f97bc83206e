"""Finds the runs of steps in which tiles talk only within small clusters, as those that add up one block do.

No cluster can tell how far another has come. So the host takes each through all steps of the run, while its
bytes are in the cache.
"""

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..tiles.costs.exchange import transfer_code_key
from ..tiles.numbers import Ints
from ..tiles.program.steps import Compute, Exchange, Step, Transfer
from . import _engine
from .custom import built_in
from .routes import Routes

_LARGEST_SHARE = 1 / 8  # of the senders in one cluster, so that the host's threads can share the work


class ClusteredRun(NamedTuple):
    steps: list[Compute | Exchange]
    clusters: Ints  # of each tile, named by its first tile


class Clusters:
    def __init__(self, tiles: int, routes: Routes) -> None:
        self._routes, self._apart = routes, np.arange(tiles)  # each tile a cluster
        # Layers repeat, so both of these are worked out once.
        self._connections: dict[object, Ints] = {}
        self._orders: dict[object, list[tuple[Ints, Ints]]] = {}

    def runs(self, steps: Sequence[Step], late: Container[Transfer]) -> Iterator[ClusteredRun]:
        """Each starts with a compute step. An exchange with a `late` multicast is in none."""
        run = ClusteredRun([], self._apart)
        for step in (*steps, None):
            if isinstance(step, Compute):
                run.steps.append(step)
                continue
            if run.steps and isinstance(step, Exchange) and (longer := self._extended(run, step, late)):
                run = longer
                continue
            if len(run.steps) > 1:
                yield run
            run = ClusteredRun([], self._apart)

    def orders(self, run: ClusteredRun) -> list[tuple[Ints, Ints]]:
        """For each of the engine's tasks: its units, cluster after cluster, and where each cluster starts."""
        by_unit = [run.clusters[tiles] for step in run.steps for tiles in self._tiles_by_unit(step)]
        if (key := tuple(own.tobytes() for own in by_unit)) not in self._orders:
            counts = np.array([np.bincount(own, minlength=len(run.clusters)) for own in by_unit], ndmin=2)
            ends = counts[:, counts.any(axis=0)].cumsum(axis=1)
            self._orders[key] = [
                (np.argsort(own, kind="stable"), np.append(0, end))
                for own, end in zip(by_unit, ends, strict=False)
            ]
        return self._orders[key]

    def _tiles_by_unit(self, step: Compute | Exchange) -> list[Ints]:
        """For each of its tasks, a tile that each unit writes to."""
        if isinstance(step, Compute):
            return [own.layout.tiles.ravel() for own in built_in(step)]
        return [own.destination.layout.tiles[0].repeat(self._routes.of(own).slabs) for own in step.transfers]

    def _extended(
        self, run: ClusteredRun, exchange: Exchange, late: Container[Transfer]
    ) -> ClusteredRun | None:
        """None, if the exchange connects too much, or other tiles in each trip of a loop."""
        if any(transfer.shift or transfer in late for transfer in exchange.transfers):
            return None
        clusters = run.clusters
        for transfer in exchange.transfers:
            source, destination = transfer.source.layout, transfer.destination.layout
            if (key := (clusters.tobytes(), transfer_code_key(transfer))) not in self._connections:
                receivers = np.ascontiguousarray(destination.tiles.reshape(destination.shards, -1))
                route = self._routes.of(transfer)
                self._connections[key] = _engine.connected(route, source.tiles.ravel(), receivers, clusters)
            clusters = self._connections[key]
            senders = np.bincount(clusters[source.tiles.ravel()])
            if senders.max() > _LARGEST_SHARE * senders.sum():
                return None
        return ClusteredRun([*run.steps, exchange], clusters)
