# Keeps what the first walk of a route has found, as a walk costs more than small copies do.

cdef enum:
    LONGEST_SPELLED_OUT = 8  # elements of a row. Up to so many, a loop over them takes longer to start than to run


cdef struct Row:
    # Some runs at equal steps. Offsets, lengths and steps count elements.
    int32_t source_piece, destination_shard
    int32_t source, destination
    int32_t length, count
    int32_t source_step, destination_step


cdef struct Element:
    uint16_t source_piece, destination_shard
    uint16_t source, destination


cdef struct Walked:
    # One unit of a route. Its rows, and then its elements, follow in the same allocation.
    Row *rows
    Element *elements
    i64 row_count, element_count


@cython.final
cdef class RouteCache:
    """Transfers with one route share this, and may be at the same unit at once."""

    cdef i64[::1] visits  # of each unit. The first keeps it
    cdef i64 *addresses  # of each unit's `Walked`, or 0
    cdef i64[::1] allowance  # its one element is the bytes that all routes may still take
    cdef i64 units

    def __cinit__(self, Route route, allowance):
        self.visits, self.allowance = np.zeros(route.units, np.int64), allowance
        self.addresses = <i64 *>calloc(route.units, sizeof(i64))
        if self.addresses == NULL:
            raise MemoryError
        self.units = route.units

    def __dealloc__(self):
        for unit in range(self.units):
            free(self.walked(unit))
        free(self.addresses)

    cdef inline Walked *walked(self, i64 unit) noexcept nogil:
        return <Walked *>atomic_get(&self.addresses[unit])

    cdef void keep(self, Route route, i64 unit, i64 *boxes, i64 count) noexcept nogil:
        cdef Walked counted = Walked(NULL, NULL, 0, 0)
        cdef Walked *walked
        cdef i64 size
        if route.shifts or max(route.source.chunk, route.destination.chunk) > INT32_MAX:
            return
        if atomic_add(&self.visits[unit], 1):
            return
        list_boxes(route, boxes, count, &counted)
        size = sizeof(Walked) + counted.row_count * sizeof(Row) + counted.element_count * sizeof(Element)
        if atomic_add(&self.allowance[0], -size) < size:
            atomic_add(&self.allowance[0], size)
            return
        walked = <Walked *>malloc(size)
        if walked != NULL:
            walked[0] = Walked(<Row *>(walked + 1), <Element *>(<Row *>(walked + 1) + counted.row_count), 0, 0)
            list_boxes(route, boxes, count, walked)
            atomic_add(&self.addresses[unit], <i64>walked)


cdef void list_boxes(Route route, i64 *boxes, i64 count, Walked *walked) noexcept nogil:
    """Adds their rows and elements to `walked`. If that has no room yet, they are only counted."""
    cdef Runs runs
    cdef i64 counters[MAX_RANK]
    cdef i64 index, piece, shard, source, to, run, lane
    cdef i64 *box
    cdef bint is_short
    cdef bint is_narrow = max(route.source.chunk, route.destination.chunk) <= UINT16_MAX
    for index in range(count):
        box = boxes + index * (EXTENTS + route.rank)
        piece, shard, source, to = box[SOURCE_PIECE], box[DESTINATION_SHARD], box[SOURCE_OFFSET], box[DESTINATION_OFFSET]
        find_runs(route, box, &runs)
        put_longest_loop_first(&runs)
        is_short = runs.length * runs.count[0] <= LONGEST_SPELLED_OUT and runs.length <= 2
        is_short &= is_narrow and piece >= 0 and max(piece, shard) <= UINT16_MAX
        if walked.rows == NULL:
            walked.element_count += runs.total * runs.length if is_short else 0
            walked.row_count += 0 if is_short else runs.total // runs.count[0]
            continue
        memset(counters, 0, runs.loops * sizeof(i64))
        while True:
            if is_short:
                for run in range(runs.count[0]):
                    for lane in range(runs.length):
                        walked.elements[walked.element_count] = Element(
                            piece, shard, source + run * runs.source_step[0] + lane, to + run * runs.destination_step[0] + lane
                        )
                        walked.element_count += 1
            else:
                walked.rows[walked.row_count] = Row(
                    piece, shard, source, to, runs.length, runs.count[0], runs.source_step[0], runs.destination_step[0]
                )
                walked.row_count += 1
            if not next_row(&runs, counters, &source, &to):
                break


cdef inline void put_longest_loop_first(Runs *runs) noexcept nogil:
    cdef int loop
    for loop in range(1, runs.loops):
        if runs.count[loop] > runs.count[0]:
            runs.count[0], runs.count[loop] = runs.count[loop], runs.count[0]
            runs.source_step[0], runs.source_step[loop] = runs.source_step[loop], runs.source_step[0]
            runs.destination_step[0], runs.destination_step[loop] = runs.destination_step[loop], runs.destination_step[0]
