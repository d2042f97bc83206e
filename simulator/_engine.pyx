"""The chip engine: moves bytes between tile memories, and runs vertices on them.

Python decides and this module loops. It trusts its arguments, which `tiles/checks/invariants.py` has checked.
"""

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
    HUGE_PAGE = 1 << 21
    MADV_POPULATE_WRITE = 23  # Linux before 5.14 refuses it, and then maps each page at its first use

RANK_LIMIT = MAX_RANK
MAP_NORESERVE = mman.MAP_NORESERVE  # differs among CPUs, and Python has it only from 3.13


def populate(uint8_t[::1] pages):
    """Maps in pages without changing them, from the last, as their user starts at the first."""
    cdef i64 start = len(pages) // HUGE_PAGE * HUGE_PAGE, end = len(pages)
    with nogil:
        while start >= 0 and mman.madvise(&pages[0] + start, end - start, MADV_POPULATE_WRITE) == 0:
            start, end = start - HUGE_PAGE, start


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
