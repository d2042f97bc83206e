"""The chip engine: moves bytes between tile memories, and runs vertices on them.

Python decides and this module loops. It trusts its arguments, which `tiles/checks/invariants.py` has checked.
"""

import mmap
import threading

import numpy as np

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport PyObject
from libc.stdint cimport UINT16_MAX, int8_t, int32_t, int64_t as i64, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, malloc, qsort, realloc
from libc.string cimport memcpy, memmove, memset
from posix cimport mman

cdef enum:
    MAX_RANK = 16

RANK_LIMIT = MAX_RANK
MAP_NORESERVE = mman.MAP_NORESERVE  # differs among CPUs, and Python has it only from 3.13

include "engine/scheduler.pxi"
include "engine/route.pxi"
include "engine/route_cache.pxi"
include "engine/exchange.pxi"
include "engine/clusters.pxi"
include "engine/traffic.pxi"
include "engine/audit.pxi"
include "engine/vertex.pxi"
include "engine/elementwise.pxi"
include "engine/reduction.pxi"
include "engine/contraction.pxi"
include "engine/lookup.pxi"
include "engine/scan_sort.pxi"
include "engine/pool_indices.pxi"
include "engine/collective.pxi"


def populate(uint8_t[::1] pages, i64 size):
    """Touches the last `size` bytes without changing them. It goes backwards, as their user goes forwards.

    `madvise` would do that too, but holds a lock for which every other thread's allocations wait.
    """
    cdef i64 page = mmap.PAGESIZE, first = len(pages) - size, start = (len(pages) - 8) // page * page
    with nogil:
        while start >= first:
            atomic_add(<i64 *>&pages[start], 0)
            start -= page
