"""The chip engine: moves bytes between tile memories, and runs vertices on them.

Python decides and this module loops. It trusts its arguments, which `tiles/checks/invariants.py` has checked.
"""

import mmap
import threading

import numpy as np

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport PyObject
from libc.stdint cimport INT32_MAX, UINT16_MAX, int32_t, int64_t as i64, uint8_t, uint16_t, uint32_t, uint64_t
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


def touch(uint8_t[::1] pages):
    """Has the host map some whole pages in, without changing them under another thread's writes.

    `madvise` would do that too, but holds a lock for which every other thread's allocations wait.
    """
    cdef i64 page, size = mmap.PAGESIZE
    with nogil:
        for page in range(pages.shape[0] // size):
            atomic_add(<i64 *>&pages[page * size], 0)
