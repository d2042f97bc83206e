"""Which line an option comes from: one of a file of options, or else the user's Python."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ...compiler.frontend import current_line

_in_file: ContextVar[str | None] = ContextVar("line of a file of options", default=None)


def source_line() -> str:
    return _in_file.get() or current_line()


@contextmanager
def from_line(line: str) -> Iterator[None]:
    token = _in_file.set(line)
    try:
        yield
    finally:
        _in_file.reset(token)
