# Reductions and pooling: both combine rows of lanes.

cdef inline void square(float *to, const float *lanes, i64 n, Format *rounded_to) noexcept nogil:
    cdef uint16_t halves[STRIP]
    cdef i64 lane
    for lane in range(n):
        to[lane] = lanes[lane] * lanes[lane]
    if rounded_to != NULL:
        rounded_to.store(halves, to, to, to, n)
        rounded_to.load(to, halves, halves, halves, n)


cdef class Combining(Vertices):
    cdef Format source
    cdef Format result
    cdef LaneOp combine
    cdef bint squares
    cdef bint rounds_squares

    def __cinit__(self, vertex, *rest):
        self.source, self.result = format_of(vertex.dtype), format_of(getattr(vertex, "result", vertex.dtype))
        self.combine = lane_op(f"{vertex.combine}_{lane_kind(vertex.dtype)}")

    cdef inline void take(self, char *total, const char *memory, i64 n, bint is_first) noexcept nogil:
        """Combine `n` elements into the register `total`, using the register after it."""
        cdef const char *lanes = as_lanes(&self.source, memory, total + REGISTER_BYTES, n)
        if self.squares:
            square(<float *>(total + REGISTER_BYTES), <const float *>lanes, n, &self.source if self.rounds_squares else NULL)
            lanes = total + REGISTER_BYTES
        if is_first:
            memcpy(total, lanes, n * self.source.lane_size)
        else:
            self.combine(total, total, lanes, lanes, n)


cdef class ReduceVertices(Combining):
    cdef i64 outer
    cdef i64 depth
    cdef i64 inner
    cdef float factor

    def __cinit__(self, vertex, *rest):
        self.outer, self.depth, self.inner = vertex.outer, vertex.depth, vertex.inner
        self.squares, self.factor = vertex.squares, vertex.factor
        self.rounds_squares = vertex.rounds_squares and self.source.store != NULL

    cdef bint perform(self, i64 unit, i64 trip, Scratch *scratch) noexcept nogil:
        if not reserve(&scratch.registers, 2 * REGISTER_BYTES):
            return False
        cdef char *total = scratch.registers.data
        cdef const char *source = self.operand(unit, trip, 0)
        cdef char *output = self.operand(unit, trip, 1)
        cdef char *upper
        # Short rows are taken several at a time, which fills the lanes and keeps long sums accurate.
        cdef i64 together = min(self.depth, max(1, STRIP // self.inner))
        cdef i64 outer, first, n, row, rows, half, lane
        for outer in range(self.outer):
            first = 0
            while first < self.inner:
                n, row = min(STRIP, self.inner - first), 0
                while row < self.depth:
                    rows = min(together, self.depth - row)
                    self.take(
                        total, source + ((outer * self.depth + row) * self.inner + first) * self.source.itemsize,
                        rows * n, row == 0,
                    )
                    row += rows
                rows = together
                while rows > 1:
                    half = rows // 2
                    rows -= half
                    upper = total + rows * n * self.source.lane_size
                    self.combine(total, total, upper, upper, half * n)
                if self.factor != 1:
                    for lane in range(n):
                        (<float *>total)[lane] *= self.factor
                put_lanes(&self.result, output + (outer * self.inner + first) * self.result.itemsize, total, n, scratch)
                first += n
        return True


cdef class PoolVertices(Combining):
    cdef const i64[::1] starts
    cdef const i64[::1] taps
    cdef i64 channels

    def __cinit__(self, vertex, *rest):
        self.channels = vertex.channels
        self.starts, self.taps = _window_offsets(vertex, vertex.channels)

    cdef bint perform(self, i64 unit, i64 trip, Scratch *scratch) noexcept nogil:
        if not reserve(&scratch.registers, 2 * REGISTER_BYTES):
            return False
        cdef char *total = scratch.registers.data
        cdef const char *source = self.operand(unit, trip, 0)
        cdef char *output = self.operand(unit, trip, 1)
        cdef i64 position, first, n, tap, offset
        for position in range(self.starts.shape[0]):
            first = 0
            while first < self.channels:
                n = min(STRIP, self.channels - first)
                for tap in range(self.taps.shape[0]):
                    offset = self.starts[position] + self.taps[tap] + first
                    self.take(total, source + offset * self.source.itemsize, n, tap == 0)
                put_lanes(&self.result, output + (position * self.channels + first) * self.result.itemsize, total, n, scratch)
                first += n
        return True
