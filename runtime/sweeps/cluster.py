"""Runs points on a Dask cluster."""

import asyncio
import logging
import time
import warnings
from concurrent.futures import CancelledError, Future
from typing import Any

from ...compiler.digest import compiler_digest
from ...tiles.errors import Error
from .pools import Pool
from .worker import DiedBeforeError, Outcome, evaluate_once

_CONNECT_SECONDS = 10
_SECONDS_WITHOUT_WORKERS = 120


async def _outcome(task: Any) -> Outcome:
    """In place of Dask's own executor, which waits forever if a result is lost and its task then fails."""
    try:
        outcome: Outcome = await task
    except CancelledError:
        raise asyncio.CancelledError from None
    return outcome


class Cluster(Pool):
    def __init__(self, scheduler: Any) -> None:
        """From a scheduler's address, or a client that stays the caller's."""
        try:
            import distributed
        except ImportError:
            raise Error(
                'A sweep on a cluster needs Dask. Install it with: pip install ".[cluster]"'
            ) from None

        self.deaths = (DiedBeforeError, distributed.KilledWorker)
        self._owns_client = not isinstance(scheduler, distributed.Client)
        self._client: Any = scheduler
        if self._owns_client:
            try:
                self._client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError, TypeError) as error:
                raise Error(
                    f"Cannot reach a Dask scheduler at {scheduler}: {error}. "
                    "Give the address that `dask scheduler` prints, as in tcp://HOST:8786."
                ) from None
        self._graphs: dict[bytes, Any] = {}
        self._workers_seen = time.monotonic()

    def submit(self, graph: bytes, settings: bytes) -> "Future[Outcome]":
        self._require_scheduler()
        # A scheduler may also give up on the graph's own task, if that was on a worker that died.
        if graph not in self._graphs or self._graphs[graph].status == "error":
            # As a task it is sent once, and unlike scattered data it survives the worker that holds it.
            with warnings.catch_warnings(action="ignore"):
                self._graphs[graph] = self._client.submit(bytes, graph, pure=False)
        task = self._client.submit(
            evaluate_once, self._graphs[graph], settings, compiler_digest(), pure=False
        )
        return asyncio.run_coroutine_threadsafe(_outcome(task), self._client.loop.asyncio_loop)

    def check(self) -> None:
        self._require_scheduler()
        try:
            has_workers = bool(self._client.nthreads())
        except OSError:
            has_workers = False
        if has_workers:
            self._workers_seen = time.monotonic()
        elif time.monotonic() - self._workers_seen > _SECONDS_WITHOUT_WORKERS:
            raise Error(
                f"The cluster has had no workers for {_SECONDS_WITHOUT_WORKERS} seconds. "
                "Start some with `dask worker`, and run the sweep again."
            )

    def _require_scheduler(self) -> None:
        if self._client.status != "running":
            raise Error("The connection to the Dask scheduler is lost. Start it, and run the sweep again.")

    def close(self) -> None:
        from distributed.utils import silence_logging_cmgr

        if self._client.status == "running":
            self._client.cancel(list(self._graphs.values()))  # and with them, the points that wait
        if self._owns_client:
            # A client that is closed while it tries to reconnect logs a long traceback.
            with silence_logging_cmgr(logging.CRITICAL):
                self._client.close()
