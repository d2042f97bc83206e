"""Where points run on this machine: in worker processes, or in the caller's own."""

import abc
import os
import threading
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import loky

from ...compiler.digest import compiler_digest
from .worker import Outcome, evaluate, serve

_MOST_DEFAULT_WORKERS = 8  # each holds torch and a whole program
# By default, loky takes a large point after a small one for a leak, and warns.
_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "LOKY_MAX_MEMORY_LEAK_SIZE": "4e9"}


class Pool(abc.ABC):
    deaths: tuple[type[BaseException], ...] = ()  # what a future raises if its worker died

    @abc.abstractmethod
    def submit(self, graph: bytes, settings: bytes) -> "Future[Outcome]": ...

    def check(self) -> None:  # noqa: B027
        """Raises an Error if waiting for results is in vain."""

    def close(self) -> None:  # noqa: B027
        """Drops the points that are not done."""


class OwnProcess(Pool):
    def submit(self, graph: bytes, settings: bytes) -> "Future[Outcome]":
        future: Future[Outcome] = Future()
        future.set_result(evaluate(graph, settings, compiler_digest()))
        return future


class Processes(Pool):
    """loky starts workers without running the user's script again.

    A death breaks a whole executor, so each worker has its own, and takes only its one point with it.
    """

    deaths = (BrokenProcessPool,)

    def __init__(self, count: int | None) -> None:
        self._threads = ThreadPoolExecutor(count or min(loky.cpu_count(), _MOST_DEFAULT_WORKERS))
        self._executors: dict[int, loky.ProcessPoolExecutor] = {}  # by the thread that waits for it
        self._lock, self._is_closed = threading.Lock(), False

    def submit(self, graph: bytes, settings: bytes) -> "Future[Outcome]":
        return self._threads.submit(self._run, graph, settings)

    def _run(self, graph: bytes, settings: bytes) -> Outcome:
        thread = threading.get_ident()
        try:
            with self._lock:
                if self._is_closed:
                    raise CancelledError
                if thread not in self._executors:
                    self._executors[thread] = loky.ProcessPoolExecutor(
                        1, initializer=serve, initargs=(os.getpid(),), env=_ENVIRONMENT
                    )
                future: Future[Outcome] = self._executors[thread].submit(
                    evaluate, graph, settings, compiler_digest()
                )
            return future.result()
        except BrokenProcessPool:
            with self._lock:
                self._executors.pop(thread).shutdown(wait=False)
            raise

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._is_closed, executors = True, list(self._executors.values())
        for executor in executors:
            executor.shutdown(kill_workers=True)
        self._threads.shutdown()
