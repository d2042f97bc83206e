# Gathers and scatters: the only vertices whose addresses depend on data, so they check each index.

cdef enum:
    ELSEWHERE = -1
    OUT_OF_RANGE = -2


cdef class Lookups(Vertices):
    cdef i64 outer
    cdef i64 rows
    cdef i64 picks
    cdef i64 inner
    cdef i64 row_bytes
    cdef i64 table_rows
    cdef i64 blocks
    cdef i64 index_count
    cdef bint wraps
    cdef bint has_long_indices

    def __cinit__(self, vertex, addresses, trip_strides, blocks):
        self.outer, self.rows, self.picks, self.inner = vertex.outer, vertex.rows, vertex.picks, vertex.inner
        self.row_bytes, self.table_rows = vertex.inner * vertex.dtype.itemsize, vertex.table_rows
        self.blocks, self.wraps, self.has_long_indices = blocks, vertex.wraps, vertex.index_type.itemsize == 8
        self.index_count = vertex.index_lists * vertex.picks

    cdef inline i64 own_row(self, const char *indices, i64 position, i64 unit) noexcept nogil:
        position %= self.index_count
        cdef i64 given = (<const i64 *>indices)[position] if self.has_long_indices else (<const int32_t *>indices)[position]
        cdef i64 row = given + self.table_rows if given < 0 and self.wraps else given
        if not 0 <= row < self.table_rows:
            self.has_trapped, self.bad_index = True, given
            return OUT_OF_RANGE
        row -= unit // self.blocks * self.rows
        return row if 0 <= row < self.rows else ELSEWHERE


cdef class GatherVertices(Lookups):
    cdef bytes blank
    cdef const char *blank_row

    def __cinit__(self, vertex, *rest):
        # Adding minus zero changes no float, not even minus zero.
        self.blank = encoded([-0.0], vertex.dtype).tobytes() * vertex.inner
        self.blank_row = self.blank

    cdef bint perform(self, i64 unit, i64 trip, Scratch *scratch) noexcept nogil:
        cdef const char *table = self.operand(unit, trip, 0)
        cdef const char *indices = self.operand(unit, trip, 1)
        cdef char *output = self.operand(unit, trip, 2)
        cdef const char *source
        cdef i64 position, row
        for position in range(self.outer * self.picks):
            row = self.own_row(indices, position, unit)
            if row == OUT_OF_RANGE:
                return False
            source = self.blank_row
            if row != ELSEWHERE:
                source = table + (position // self.picks * self.rows + row) * self.row_bytes
            copy_row(output + position * self.row_bytes, source, self.row_bytes, 1, 0, 0)
        return True


cdef class ScatterVertices(Lookups):
    cdef Format form
    cdef LaneOp combine
    cdef i64 all_picks

    def __cinit__(self, vertex, *rest):
        self.form, self.all_picks = format_of(vertex.dtype), vertex.all_picks
        if vertex.combine is not None:
            self.combine = lane_op(f"{vertex.combine}_{lane_kind(vertex.dtype)}")

    cdef bint perform(self, i64 unit, i64 trip, Scratch *scratch) noexcept nogil:
        if not reserve(&scratch.registers, 2 * REGISTER_BYTES):
            return False
        cdef const char *indices = self.operand(unit, trip, 0)
        cdef const char *updates = self.operand(unit, trip, 1)
        cdef char *table = self.operand(unit, trip, 2)
        cdef i64 outer, pick, row, position
        for outer in range(self.outer):
            for pick in range(min(self.picks, self.all_picks - trip * self.picks)):
                position = outer * self.picks + pick
                row = self.own_row(indices, position, unit)
                if row == OUT_OF_RANGE:
                    return False
                if row != ELSEWHERE:
                    self.update(table + (outer * self.rows + row) * self.row_bytes, updates + position * self.row_bytes, scratch)
        return True

    cdef inline void update(self, char *row, const char *new, Scratch *scratch) noexcept nogil:
        if self.combine == NULL:
            memmove(row, new, self.row_bytes)
            return
        cdef char *total = scratch.registers.data
        cdef const char *lanes
        cdef i64 first = 0, n, offset
        while first < self.inner:
            n, offset = min(STRIP, self.inner - first), first * self.form.itemsize
            lanes = as_lanes(&self.form, new + offset, total + REGISTER_BYTES, n)
            self.combine(total, as_lanes(&self.form, row + offset, total, n), lanes, lanes, n)
            put_lanes(&self.form, row + offset, total, n, scratch)
            first += n
