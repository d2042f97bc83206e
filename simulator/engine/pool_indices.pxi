# The indices of max pooling, and its gradient. Fewer than three axes are filled up with axes of one pixel.

cdef class PlacedVertices(Vertices):
    cdef Format source
    cdef i64 batch
    cdef i64 channels
    cdef i64 field[3]
    cdef i64 positions[3]
    cdef i64 stride[3]
    cdef const i64[:, ::1] corners  # for each unit, its first pixel, which may be in the padding

    def __cinit__(self, vertex, *rest):
        stride, lacking = getattr(vertex, "scale", vertex.window.stride), (1,) * (3 - len(vertex.field))
        self.source, self.batch, self.channels = format_of(vertex.dtype), vertex.batch, vertex.channels
        self.field, self.positions, self.stride = lacking + vertex.field, lacking + vertex.positions, lacking + stride
        places = np.stack(np.unravel_index(np.arange(self.units), vertex.grid)[1:len(vertex.grid) - 1], axis=1)
        corners = places * np.multiply(vertex.positions, stride) - vertex.before
        self.corners = np.ascontiguousarray(np.pad(corners, ((0, 0), (len(lacking), 0))), np.int64)


cdef inline void split_index(i64 flat, const i64 *shape, i64 *place) noexcept nogil:
    place[0], place[1], place[2] = flat // (shape[1] * shape[2]) % shape[0], flat // shape[2] % shape[1], flat % shape[2]


cdef class MaxPoolIndicesVertices(PlacedVertices):
    cdef const i64[::1] starts
    cdef const i64[::1] taps
    cdef i64 size[3]
    cdef i64 dilation[3]

    def __cinit__(self, vertex, *rest):
        lacking = (1,) * (3 - len(vertex.field))
        self.starts, self.taps = _window_offsets(vertex, vertex.channels)
        self.size, self.dilation = lacking + vertex.window.size, lacking + vertex.window.dilation

    cdef inline i64 pixel(self, i64 unit, i64 position, i64 tap) noexcept nogil:
        """Its number, or -1 in the padding."""
        cdef i64 window[3]
        cdef i64 within[3]
        cdef i64 axis, at, flat = 0
        split_index(position, self.positions, window)
        split_index(tap, self.size, within)
        for axis in range(3):
            at = self.corners[unit, axis] + window[axis] * self.stride[axis] + within[axis] * self.dilation[axis]
            if not 0 <= at < self.field[axis]:
                return -1
            flat = flat * self.field[axis] + at
        return flat

    cdef bint perform(self, i64 unit, i64 trip, Scratch *scratch) noexcept nogil:
        if not reserve(&scratch.registers, 2 * 8 * self.channels):
            return False
        cdef char *best = scratch.registers.data
        cdef const char *source = self.operand(unit, trip, 0)
        cdef i64 *indices = <i64 *>self.operand(unit, trip, 1)
        cdef const char *lanes
        cdef i64 position, tap, pixel, channel, size = self.source.lane_size
        cdef bint is_first, wins
        for position in range(self.starts.shape[0]):
            is_first = True
            for tap in range(self.taps.shape[0]):
                pixel = self.pixel(unit, position, tap)
                if pixel < 0:
                    continue
                lanes = source + (self.starts[position] + self.taps[tap]) * self.source.itemsize
                lanes = as_lanes(&self.source, lanes, best + 8 * self.channels, self.channels)
                for channel in range(self.channels):
                    if size == 4:
                        wins = beats((<const float *>lanes)[channel], (<float *>best)[channel])
                    else:
                        wins = (<const i64 *>lanes)[channel] > (<i64 *>best)[channel]
                    if is_first or wins:
                        memcpy(best + channel * size, lanes + channel * size, size)
                        indices[position * self.channels + channel] = pixel
                is_first = False
        return True


cdef inline bint beats(float value, float best) noexcept nogil:
    return value > best or value != value


cdef class UnpoolVertices(PlacedVertices):
    cdef i64 values
    cdef i64 sums

    def __cinit__(self, vertex, *rest):
        self.values, self.sums = [size // vertex.dtype.itemsize for size in vertex.operand_bytes[::2]]

    cdef bint perform(self, i64 unit, i64 trip, Scratch *scratch) noexcept nogil:
        if not reserve(&scratch.registers, 4 * (self.sums + self.values)):
            return False
        cdef float *sums = <float *>scratch.registers.data
        cdef const float *values = <const float *>as_lanes(
            &self.source, self.operand(unit, trip, 0), <char *>(sums + self.sums), self.values
        )
        cdef const i64 *indices = <const i64 *>self.operand(unit, trip, 1)
        cdef i64 place[3]
        cdef i64 index, axis, at, width, flat
        memset(sums, 0, 4 * self.sums)
        for index in range(self.values):
            split_index(indices[index], self.field, place)
            flat = index // (self.values // self.batch)
            for axis in range(3):
                at, width = place[axis] - self.corners[unit, axis], self.positions[axis] * self.stride[axis]
                if not 0 <= at < width:
                    break  # the pixel is a neighbour's
                flat = flat * width + at
            else:
                sums[flat * self.channels + index % self.channels] += values[index]
        put_lanes(&self.source, self.operand(unit, trip, 2), <const char *>sums, self.sums, scratch)
        return True
