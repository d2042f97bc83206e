"""Locks that survive `fork`. A child has only the thread that forked, so the others must not be mid-work."""

import contextlib
import os
import threading
from collections import Counter
from collections.abc import Iterator


class _Gate:
    """A fork waits for the threads that are inside, and keeps others out meanwhile."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._depths = Counter[int]()  # by thread
        self._waiting_forks = 0

    def enter(self) -> None:
        thread = threading.get_ident()
        with self._changed:
            self._changed.wait_for(lambda: thread in self._depths or not self._waiting_forks)
            self._depths[thread] += 1

    def leave(self) -> None:
        with self._changed:
            self._depths -= Counter([threading.get_ident()])
            self._changed.notify_all()

    def close(self) -> None:
        self._changed.acquire()
        self._waiting_forks += 1
        try:
            # A thread that forks from inside cannot wait: the others may be waiting for its locks.
            self._changed.wait_for(lambda: threading.get_ident() in self._depths or not self._depths)
        finally:
            self._waiting_forks -= 1

    def open(self) -> None:
        self._changed.notify_all()
        self._changed.release()

    def open_in_child(self) -> None:
        thread = threading.get_ident()
        self._changed, self._waiting_forks = threading.Condition(), 0
        self._depths = +Counter({thread: self._depths[thread]})


_gate = _Gate()
os.register_at_fork(before=_gate.close, after_in_parent=_gate.open, after_in_child=_gate.open_in_child)


@contextlib.contextmanager
def holding_off_forks() -> Iterator[None]:
    _gate.enter()
    try:
        yield
    finally:
        _gate.leave()


class Lock:
    """A re-entrant lock that no other thread holds when the process forks."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        _gate.enter()
        try:
            self._lock.acquire()
        except BaseException:  # Ctrl-C
            _gate.leave()
            raise

    def __exit__(self, *_: object) -> None:
        self._lock.release()
        _gate.leave()
