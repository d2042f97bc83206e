"""The host's pages behind the tiles' memories."""

import mmap
import threading
from contextlib import suppress
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..tiles.errors import Error
from ..tiles.numbers import round_up
from ._engine import MAP_NORESERVE, touch

_CHUNK_BYTES = 2**24  # touched at once. Fewer are not worth a thread
_MOST_SPARE_BYTES = 2**30  # so that a model that turns out not to fit costs the host little
_ROOM_BYTES = 2**30  # for all but the weights; it costs nothing unless it is used


def map_lazily(size: int, with_huge_pages: bool = False) -> NDArray[np.uint8]:
    """Pages cost nothing until they are touched, and a forked process gets its own."""
    try:
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE)
    except OSError as error:
        raise Error(
            f"The host cannot map {size:,} bytes for the chips' memories ({error.strerror}). "
            "Use a smaller target, or tilesim.estimate, which needs none."
        ) from None
    with suppress(AttributeError, OSError):  # not every kernel has them
        if with_huge_pages:
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)


class SparePages:
    """For a program that is being compiled, and will take at least `size` bytes.

    A host may take longer to clear pages than the compile takes, so meanwhile a thread touches them.
    """

    def __init__(self, size: int) -> None:
        self._size, self._is_over = size, False
        self._bytes: NDArray[np.uint8] | None = None

    def __enter__(self) -> Self:
        if _CHUNK_BYTES < self._size <= _MOST_SPARE_BYTES:
            with suppress(Error):  # the program's own memory is smaller, and may still be had
                self._bytes = map_lazily(int(round_up(self._size + _ROOM_BYTES, _CHUNK_BYTES)), True)
                threading.Thread(target=self._touch, args=(self._bytes[-self._size :],)).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bytes, self._is_over = None, True

    def take(self, size: int) -> NDArray[np.uint8] | None:
        """Once, if they are enough and none that are touched would go unused."""
        pages, self._bytes = self._bytes, None
        return pages[-size:] if pages is not None and self._size <= size <= len(pages) else None

    def _touch(self, pages: NDArray[np.uint8]) -> None:
        """From the end, as the weights are loaded from the start."""
        for end in range(len(pages), _CHUNK_BYTES, -_CHUNK_BYTES):
            if not self._is_over:
                touch(pages[end - _CHUNK_BYTES : end])
