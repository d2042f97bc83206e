# Scans and sorts of rows that lie whole on one tile.

cdef class ScanVertices(Combining):
    cdef i64 outer
    cdef i64 depth
    cdef i64 inner

    def __cinit__(self, vertex, *rest):
        self.outer, self.depth, self.inner = vertex.outer, vertex.depth, vertex.inner

    cdef bint perform(self, i64 unit, i64 trip, Scratch *scratch) noexcept nogil:
        if not reserve(&scratch.registers, 2 * REGISTER_BYTES):
            return False
        cdef char *total = scratch.registers.data
        cdef const char *source = self.operand(unit, trip, 0)
        cdef char *output = self.operand(unit, trip, 1)
        cdef i64 outer, first, n, row, offset
        for outer in range(self.outer):
            first = 0
            while first < self.inner:
                n = min(STRIP, self.inner - first)
                for row in range(self.depth):
                    offset = ((outer * self.depth + row) * self.inner + first) * self.source.itemsize
                    self.take(total, source + offset, n, row == 0)
                    put_lanes(&self.result, output + offset, total, n, scratch)
                first += n
        return True


cdef int compare_keys(const void *first, const void *second) noexcept nogil:
    cdef i64 a = (<const i64 *>first)[0], b = (<const i64 *>second)[0]
    return (a > b) - (a < b)


cdef class SortVertices(Vertices):
    cdef i64 outer
    cdef i64 depth

    def __cinit__(self, vertex, *rest):
        self.outer, self.depth = vertex.outer, vertex.depth

    cdef bint perform(self, i64 unit, i64 trip, Scratch *scratch) noexcept nogil:
        cdef i64 *keys = <i64 *>self.operand(unit, trip, 1)
        cdef i64 outer
        memmove(keys, self.operand(unit, trip, 0), self.outer * self.depth * 8)
        for outer in range(self.outer):
            qsort(keys + outer * self.depth, self.depth, 8, compare_keys)
        return True
