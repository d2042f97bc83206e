"""The host's pages behind the tiles' memories.

A host may take longer to clear them than a compile takes, so another thread asks for them early.
"""

import mmap
import threading
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from ..tiles.errors import Error
from ..tiles.numbers import round_up
from ._engine import MAP_NORESERVE, populate

_BYTES_WORTH_A_THREAD = 2**24
_MOST_GUESSED_BYTES = 2**30  # so that a model that turns out not to fit costs the host little
_ROOM_BYTES = 2**30  # for all but the weights; it costs nothing unless it is used
_HUGE_PAGE_BYTES = 2**21


class Pages:
    """They cost nothing until they are touched, and a forked process gets its own."""

    def __init__(self, size: int, are_huge: bool = False) -> None:
        """Huge pages suit memory that is mostly in use, as the host looks them up faster."""
        try:
            pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE)
        except OSError as error:
            raise Error(
                f"The host cannot map {size:,} bytes for the chips' memories ({error.strerror}). "
                "Use a smaller target, or tilesim.estimate, which needs none."
            ) from None
        with suppress(AttributeError, OSError):  # not every kernel has them
            if are_huge:
                pages.madvise(mmap.MADV_HUGEPAGE)
        self.bytes: NDArray[np.uint8] = np.frombuffer(pages, np.uint8)
        self._populated = 0
        self._thread: threading.Thread | None = None

    @staticmethod
    def for_weights(size: int) -> "Pages | None":
        """For a program that is not compiled yet, but will take at least so many bytes."""
        if not _BYTES_WORTH_A_THREAD < size <= _MOST_GUESSED_BYTES:
            return None
        with suppress(Error):  # the program's own memory is smaller, and may still be had
            pages = Pages(int(round_up(size + _ROOM_BYTES, _HUGE_PAGE_BYTES)), are_huge=True)
            pages.last(size)
            return pages
        return None

    def suit(self, size: int) -> bool:
        """Whether they are enough, and none that are populated would go unused."""
        return self._populated <= size <= len(self.bytes)

    def last(self, size: int) -> NDArray[np.uint8]:
        """So many bytes. They can be used at once, while a thread populates them from the end."""
        if size > _BYTES_WORTH_A_THREAD:
            self._thread = threading.Thread(target=_populate_after, args=(self._thread, self.bytes, size))
            self._thread.start()
        self._populated = size
        return self.bytes[-size:]


def _populate_after(earlier: threading.Thread | None, pages: NDArray[np.uint8], size: int) -> None:
    if earlier:
        earlier.join()
    populate(pages, size)
