"""Standard output and error, for which a full disk or a closed pipe is no crash."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from .ending import FAILED


class _Outlet(io.FileIO):
    """Keeps a fault to itself, since each library that prints would deal with it in its own way."""

    fault: OSError | None = None

    def write(self, data: Any) -> int:
        if self.fault is None:
            try:
                return super().write(data)
            except OSError as error:
                self.fault = error
        return len(data)


def _reopened(stream: TextIO | None) -> tuple[TextIO, _Outlet]:
    if not isinstance(stream, io.TextIOWrapper):  # the process started with it closed
        outlet = _Outlet(os.devnull, "w")
        return io.TextIOWrapper(outlet, "utf-8", "backslashreplace"), outlet
    outlet = _Outlet(stream.fileno(), "w", closefd=False)
    text = io.TextIOWrapper(
        io.BufferedWriter(outlet),
        stream.encoding,
        errors="backslashreplace",  # names may have letters that the terminal lacks
        line_buffering=stream.line_buffering or stream.write_through,
    )
    return text, outlet


@contextmanager
def checked_streams() -> Iterator[None]:
    """Lost output makes the process fail at its end, unless the reader just stopped, as `head` does."""
    streams = {"standard output": _reopened(sys.stdout), "standard error": _reopened(sys.stderr)}
    sys.stdout, sys.stderr = (text for text, _ in streams.values())
    try:
        yield
    finally:
        for name, (text, outlet) in streams.items():
            text.flush()
            if outlet.fault and not isinstance(outlet.fault, BrokenPipeError):
                advice = "Make room, or send it elsewhere."
                print(f"Error: Cannot write to {name}: {outlet.fault.strerror}. {advice}", file=sys.stderr)
                sys.exit(FAILED)
