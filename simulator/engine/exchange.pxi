# Moves the bytes of a transfer.

cdef inline void copy_runs(
    char *to, const char *source, i64 size, i64 count, i64 to_step, i64 source_step
) noexcept nogil:
    cdef i64 run
    for run in range(count):
        memcpy(to + run * to_step, source + run * source_step, size)


cdef inline void copy_row(
    char *to, const char *source, i64 size, i64 count, i64 to_step, i64 source_step
) noexcept nogil:
    # A constant size turns the copy into one or two instructions.
    if size == 4:
        copy_runs(to, source, 4, count, to_step, source_step)
    elif size == 32:
        copy_runs(to, source, 32, count, to_step, source_step)
    elif size == 64:
        copy_runs(to, source, 64, count, to_step, source_step)
    elif size == 2:
        copy_runs(to, source, 2, count, to_step, source_step)
    elif size == 16:
        copy_runs(to, source, 16, count, to_step, source_step)
    else:
        copy_runs(to, source, size, count, to_step, source_step)


cdef inline void fill_row(
    char *to, const char *pattern, i64 itemsize, i64 length, i64 count, i64 to_step
) noexcept nogil:
    cdef i64 run
    for run in range(count):
        if pattern == NULL:
            memset(to + run * to_step, 0, length * itemsize)
        else:
            copy_row(to + run * to_step, pattern, itemsize, length, itemsize, 0)


cdef class Fills:
    """What a transfer writes where it has no source: for each view, then for the padding."""

    cdef const uint8_t[:, ::1] patterns
    cdef const uint8_t[::1] is_zero
    cdef const uint8_t[::1] is_written
    cdef i64 padding

    def __cinit__(self, patterns, is_written):
        self.patterns, self.is_written = patterns, is_written
        self.is_zero = (~patterns.any(axis=1)).view(np.uint8)
        self.padding = len(patterns) - 1

    cdef inline i64 index(self, i64 *box) noexcept nogil:
        return self.padding if box[SOURCE_PIECE] == PADDING else -1 - box[SOURCE_PIECE]

    cdef inline bint skips(self, i64 *box) noexcept nogil:
        return box[SOURCE_PIECE] < 0 and not self.is_written[self.index(box)]


cdef class Move(Task):
    """One transfer. The addresses are the host's, of every piece at either end."""

    cdef Route route
    cdef Fills fills
    cdef i64 itemsize
    cdef const i64[::1] sources
    cdef const i64[:, ::1] destinations

    def __cinit__(self, Route route, Fills fills, itemsize, sources, destinations):
        self.route, self.fills, self.itemsize = route, fills, itemsize
        self.sources, self.destinations = sources, destinations
        self.units = route.units

    cdef bint perform(self, i64 unit, i64 trip, Scratch *scratch) noexcept nogil:
        cdef i64 count = self.route.walk(unit, trip, scratch)
        cdef i64 *boxes = <i64 *>scratch.boxes.data
        cdef i64 block = unit // self.route.slabs, index
        for index in range(count):
            self.move(boxes + index * (EXTENTS + self.route.rank), block)
        if self.route.pieces == 1:
            self.multicast(block, unit % self.route.slabs)
        return count >= 0

    cdef inline void move(self, i64 *box, i64 block) noexcept nogil:
        cdef Runs runs
        cdef i64 counters[MAX_RANK]
        cdef i64 source = box[SOURCE_OFFSET], to = box[DESTINATION_OFFSET], size = self.itemsize
        cdef char *destination = <char *>self.destinations[box[DESTINATION_WAY], block]
        cdef const char *origin = NULL
        cdef int loop
        if self.fills.skips(box):
            return
        if box[SOURCE_PIECE] >= 0:
            origin = <const char *>self.sources[box[SOURCE_PIECE]]
        elif not self.fills.is_zero[self.fills.index(box)]:
            origin = <const char *>&self.fills.patterns[self.fills.index(box), 0]
        find_runs(self.route, box, &runs)
        for loop in range(runs.loops):
            counters[loop] = 0
        while True:
            if box[SOURCE_PIECE] >= 0:
                copy_row(
                    destination + to * size, origin + source * size, runs.length * size,
                    runs.count[0], runs.destination_step[0] * size, runs.source_step[0] * size,
                )
            else:
                fill_row(
                    destination + to * size, origin, size, runs.length,
                    runs.count[0], runs.destination_step[0] * size,
                )
            if not next_row(&runs, counters, &source, &to):
                break

    cdef inline void multicast(self, i64 block, i64 slab) noexcept nogil:
        """Every tile that listens hears the same bytes as the first."""
        cdef i64 slab_size = self.route.slab * self.route.destination_strides[0]
        cdef i64 first = slab * slab_size * self.itemsize
        cdef i64 size = min((slab + 1) * slab_size, self.route.block_size) * self.itemsize - first
        cdef const char *heard = <const char *>self.destinations[0, block] + first
        cdef i64 way
        for way in range(1, self.destinations.shape[0]):
            memcpy(<char *>self.destinations[way, block] + first, heard, size)
