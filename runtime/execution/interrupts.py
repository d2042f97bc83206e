"""Holds Ctrl-C back until a training step is whole."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def deferred_interrupts() -> Iterator[Callable[[], None]]:
    """Gives the function to call where an interrupt may strike. A second one strikes at once."""
    handler, pending = signal.getsignal(signal.SIGINT), list[Any]()
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield lambda: None
        return

    def deliver() -> None:
        if pending:
            handler(*pending.pop())

    def defer(*arguments: Any) -> None:
        if pending:
            deliver()
        else:
            pending.append(arguments)

    signal.signal(signal.SIGINT, defer)
    try:
        yield deliver
    finally:
        signal.signal(signal.SIGINT, handler)
        deliver()
