# Moves the bytes of a transfer.

cdef enum:
    PREFETCHED_ROWS = 64
    PREFETCHED_RUN_BYTES = 1024


cdef inline void copy_runs(
    char *to, const char *source, i64 size, i64 count, i64 to_step, i64 source_step, i64 word
) noexcept nogil:
    """Each run is one to two words long, so its first word and its last cover it."""
    cdef i64 run, last = size - word
    if last == 0:
        for run in range(count):
            memcpy(to + run * to_step, source + run * source_step, word)
    else:
        for run in range(count):
            memcpy(to + run * to_step, source + run * source_step, word)
            memcpy(to + run * to_step + last, source + run * source_step + last, word)


cdef inline void copy_row(
    char *to, const char *source, i64 size, i64 count, i64 to_step, i64 source_step
) noexcept nogil:
    # A constant word turns a copy into an instruction or two, where any other size takes a call.
    if size > 64:
        copy_runs(to, source, size, count, to_step, source_step, size)
    elif size >= 32:
        copy_runs(to, source, size, count, to_step, source_step, 32)
    elif size >= 16:
        copy_runs(to, source, size, count, to_step, source_step, 16)
    elif size >= 8:
        copy_runs(to, source, size, count, to_step, source_step, 8)
    elif size >= 4:
        copy_runs(to, source, size, count, to_step, source_step, 4)
    elif size >= 2:
        copy_runs(to, source, size, count, to_step, source_step, 2)
    else:
        copy_runs(to, source, size, count, to_step, source_step, size)


cdef inline void fill_row(
    char *to, const char *pattern, i64 itemsize, i64 length, i64 count, i64 to_step
) noexcept nogil:
    cdef i64 run
    for run in range(count):
        if pattern == NULL:
            memset(to + run * to_step, 0, length * itemsize)
        else:
            copy_row(to + run * to_step, pattern, itemsize, length, itemsize, 0)


@cython.final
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

    cdef inline i64 index(self, i64 source_piece) noexcept nogil:
        return self.padding if source_piece == PADDING else -1 - source_piece

    cdef inline bint skips(self, i64 source_piece) noexcept nogil:
        return source_piece < 0 and not self.is_written[self.index(source_piece)]


@cython.final
cdef class Move(Task):
    """One transfer. The addresses are the host's, of every piece at either end."""

    cdef Route route
    cdef Fills fills
    cdef RouteCache cache
    cdef i64 itemsize
    cdef const i64[::1] sources
    cdef const i64[:, ::1] destinations

    def __cinit__(self, Route route, Fills fills, itemsize, sources, destinations, RouteCache cache=None):
        self.route, self.fills, self.itemsize, self.cache = route, fills, itemsize, cache
        self.sources, self.destinations = sources, destinations
        self.units = route.units

    cdef void prepare(self, i64 unit, i64 trip, Scratch *scratch) noexcept nogil:
        cdef Walked *walked = self.walked(unit)
        cdef i64 block = unit // self.route.slabs, index, size
        cdef Row *row
        if walked == NULL:
            return
        if unit + 1 < self.units and self.walked(unit + 1) != NULL:
            prefetch(<char *>self.walked(unit + 1), PREFETCHED_RUN_BYTES)
        for index in range(min(walked.row_count, PREFETCHED_ROWS)):
            row = &walked.rows[index]
            if row.source_piece >= 0:
                size = min(row.length * self.itemsize, PREFETCHED_RUN_BYTES)
                prefetch(<char *>self.sources[row.source_piece] + row.source * self.itemsize, size)
                prefetch(<char *>self.destinations[row.destination_shard, block] + row.destination * self.itemsize, size)

    cdef bint perform(self, i64 unit, i64 trip, Scratch *scratch) noexcept nogil:
        cdef Walked *walked = self.walked(unit)
        cdef i64 block = unit // self.route.slabs, count, index
        cdef i64 *boxes
        if walked != NULL:
            self.move_rows(walked.rows, walked.row_count, block)
            if self.itemsize == 4:
                self.move_elements(walked, block, 4)
            elif self.itemsize == 2:
                self.move_elements(walked, block, 2)
            else:
                self.move_elements(walked, block, self.itemsize)
        else:
            count = self.route.walk(unit, trip, scratch)
            if count < 0:
                return False
            boxes = <i64 *>scratch.boxes.data
            for index in range(count):
                self.move_box(boxes + index * (EXTENTS + self.route.rank), block)
            if self.cache is not None:
                self.cache.keep(self.route, unit, boxes, count)
        if self.route.pieces == 1:
            self.multicast(block, unit % self.route.slabs)
        return True

    cdef inline Walked *walked(self, i64 unit) noexcept nogil:
        return NULL if self.cache is None else self.cache.walked(unit)

    cdef inline void move_rows(self, Row *rows, i64 count, i64 block) noexcept nogil:
        cdef i64 index
        cdef Row *row
        for index in range(count):
            row = &rows[index]
            self.move_row(
                row.source_piece, <char *>self.destinations[row.destination_shard, block], row.source,
                row.destination, row.length, row.count, row.source_step, row.destination_step,
            )

    cdef inline void move_elements(self, Walked *walked, i64 block, i64 size) noexcept nogil:
        cdef const i64 *sources = &self.sources[0]
        cdef const i64 *destinations = &self.destinations[0, block]
        cdef i64 blocks = self.destinations.shape[1]
        cdef Element element
        for element in walked.elements[: walked.element_count]:
            memcpy(
                <char *>destinations[element.destination_shard * blocks] + element.destination * size,
                <const char *>sources[element.source_piece] + element.source * size,
                size,
            )

    cdef inline void move_box(self, i64 *box, i64 block) noexcept nogil:
        cdef Runs runs
        cdef i64 counters[MAX_RANK]
        cdef i64 source = box[SOURCE_OFFSET], to = box[DESTINATION_OFFSET]
        cdef int loop
        if self.fills.skips(box[SOURCE_PIECE]):
            return
        find_runs(self.route, box, &runs)
        for loop in range(runs.loops):
            counters[loop] = 0
        while True:
            self.move_row(
                box[SOURCE_PIECE], <char *>self.destinations[box[DESTINATION_SHARD], block], source, to,
                runs.length, runs.count[0], runs.source_step[0], runs.destination_step[0],
            )
            if not next_row(&runs, counters, &source, &to):
                break

    cdef inline void move_row(
        self, i64 piece, char *destination, i64 source, i64 to, i64 length, i64 count, i64 source_step, i64 to_step
    ) noexcept nogil:
        cdef i64 size = self.itemsize, fill
        cdef const char *pattern = NULL
        if piece >= 0:
            copy_row(
                destination + to * size, <const char *>self.sources[piece] + source * size, length * size,
                count, to_step * size, source_step * size,
            )
        elif not self.fills.skips(piece):
            fill = self.fills.index(piece)
            if not self.fills.is_zero[fill]:
                pattern = <const char *>&self.fills.patterns[fill, 0]
            fill_row(destination + to * size, pattern, size, length, count, to_step * size)

    cdef inline void multicast(self, i64 block, i64 slab) noexcept nogil:
        """Every receiver gets the same bytes as the first."""
        cdef i64 slab_size = self.route.slab * self.route.destination_strides[0]
        cdef i64 first = slab * slab_size * self.itemsize
        cdef i64 size = min((slab + 1) * slab_size, self.route.block_size) * self.itemsize - first
        cdef const char *sent = <const char *>self.destinations[0, block] + first
        cdef i64 shard
        for shard in range(1, self.destinations.shape[0]):
            memcpy(<char *>self.destinations[shard, block] + first, sent, size)
