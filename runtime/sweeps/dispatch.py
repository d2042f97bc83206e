"""Hands points to a pool, and records each as soon as it is done."""

import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from ...compiler.frontend import failing_line
from ...tiles.errors import Error
from .graphs import AnyGraphs
from .grid import Point
from .pools import Pool
from .worker import Outcome, failure

_CHECK_SECONDS = 1.0
_DIED = "Its worker process died, also when the point ran alone. It may need more memory than the host has."


class Dispatcher:
    def __init__(self, graphs: AnyGraphs, pool: Pool, record: Callable[[Point, Outcome], None]) -> None:
        self._graphs, self._pool, self._record = graphs, pool, record
        self._lock, self._is_stopped = threading.Lock(), False
        self._running = 0
        self._ended: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()
        self._orphans: list[tuple[Point, bytes]] = []  # points whose worker died, with their graphs

    def run(self, points: Sequence[Point]) -> None:
        variants: dict[object, list[Point]] = {}
        for point in points:
            variants.setdefault(self._graphs.variant(point), []).append(point)
        try:
            for variant, own in variants.items():
                self._start_variant(variant, own)
            self._wait()
            # A neighbour may have been the cause, by taking the memory or the worker.
            for point, graph in self._orphans:
                self._start(point, graph, is_last_try=True)
                self._wait()
        finally:
            with self._lock:
                self._is_stopped = True

    def _start_variant(self, variant: Any, points: list[Point]) -> None:
        try:
            graph = self._graphs.packed_graph(variant)
        except Exception as error:  # the model's own code may object, in any way, to another type or batch
            line = None if isinstance(error, Error) else failing_line(error)
            text = failure(error)["error"]
            for point in points:
                self._finish(point, {"error": f"{line}: {text}" if line else text})
            return
        for point in points:
            self._start(point, graph, is_last_try=False)

    def _start(self, point: Point, graph: bytes, is_last_try: bool) -> None:
        try:
            settings = self._graphs.packed_settings(point)
        except Error as error:
            self._finish(point, failure(error))
            return
        self._running += 1
        self._pool.submit(graph, settings).add_done_callback(partial(self._done, point, graph, is_last_try))

    def _done(self, point: Point, graph: bytes, is_last_try: bool, future: "Future[Outcome]") -> None:
        """In the pool's thread, so that a result is on disk even while the caller captures the next graph."""
        try:
            if future.cancelled():
                raise Error("The cluster dropped the sweep's points. Check its scheduler, and run it again.")
            error = future.exception()
            if not isinstance(error, self._pool.deaths):
                self._finish(point, failure(error) if error else future.result())
            elif is_last_try:
                self._finish(point, {"error": _DIED})
            else:
                self._orphans.append((point, graph))
        except Exception as fault:
            self._ended.put(fault)
        else:
            self._ended.put(None)

    def _finish(self, point: Point, outcome: Outcome) -> None:
        with self._lock:
            if not self._is_stopped:
                self._record(point, outcome)

    def _wait(self) -> None:
        while self._running:
            try:
                fault = self._ended.get(timeout=_CHECK_SECONDS)
            except queue.Empty:
                self._pool.check()
                continue
            if fault:
                raise fault
            self._running -= 1
