# Reads the same boxes that `Move` moves, in order to count them and to check them.

cdef enum:
    # The rows of the result, in the order of the fields of `Traffic`.
    SENT_BYTES, SENT_RUNS, RECEIVED_BYTES, RECEIVED_RUNS, SHARED_BYTES, COPIED_BYTES, COPIED_RUNS
    RECEIVED_MESSAGES, SENT_MESSAGES
    COUNTERS


def count_traffic(
    Route route, Fills fills, i64 itemsize, const i64[::1] sources, const i64[:, ::1] destinations,
    const uint8_t[:, ::1] shares_bus, i64 tiles,
):
    """The bytes, runs and messages of each tile in a transfer's first trip. The arguments name tiles."""
    result = np.zeros((COUNTERS, tiles), np.int64)
    cdef i64[:, ::1] counts = result
    cdef i64[::1] last_heard_by = np.full(tiles, -1, np.int64)
    cdef i64[::1] listens_to = np.full(tiles, -1, np.int64)
    cdef i64[::1] listener_way = np.zeros(tiles, np.int64)
    cdef i64 heard[COUNTERS]
    cdef i64 copies = destinations.shape[0] if route.pieces == 1 else 1
    cdef i64 unit, count, index, block, way, sender, size, piece, tile = 0
    cdef i64 *box
    cdef bint is_new
    cdef Runs runs
    cdef Scratch scratch
    memset(&scratch, 0, sizeof(scratch))
    try:
        for unit in range(route.units):
            PyErr_CheckSignals()
            count, block = route.walk(unit, 0, &scratch), unit // route.slabs
            if count < 0:
                raise MemoryError
            if route.pieces == 1:
                for way in range(copies):
                    tile = destinations[way, block]
                    listens_to[tile], listener_way[tile] = block, way
            memset(heard, 0, sizeof(heard))
            for index in range(count):
                box = <i64 *>scratch.boxes.data + index * (EXTENTS + route.rank)
                if fills.skips(box[SOURCE_PIECE]):
                    continue
                find_runs(route, box, &runs)
                size, way = runs.total * runs.length * itemsize, box[DESTINATION_WAY]
                if route.pieces > 1:
                    tile = destinations[way, block]
                sender = sources[box[SOURCE_PIECE]] if box[SOURCE_PIECE] >= 0 else -1
                if sender < 0 or (copies == 1 and sender == tile):
                    heard[COPIED_BYTES] += size
                    heard[COPIED_RUNS] += runs.total
                else:
                    piece = way * route.destination.blocks + block
                    is_new, last_heard_by[sender] = last_heard_by[sender] != piece, piece
                    heard[RECEIVED_BYTES] += size
                    heard[RECEIVED_RUNS] += runs.total
                    heard[RECEIVED_MESSAGES] += is_new
                    counts[SENT_BYTES, sender] += size
                    counts[SENT_RUNS, sender] += runs.total
                    counts[SENT_MESSAGES, sender] += is_new
                    if listens_to[sender] == block:
                        # The sender is among the listeners, and copies its own part instead.
                        counts[RECEIVED_BYTES, sender] -= size
                        counts[RECEIVED_RUNS, sender] -= runs.total
                        counts[SHARED_BYTES, sender] -= size * shares_bus[listener_way[sender], block]
                        counts[COPIED_BYTES, sender] += size
                        counts[COPIED_RUNS, sender] += runs.total
                if route.pieces > 1:
                    credit(counts, tile, heard, False)
                    memset(heard, 0, sizeof(heard))
            if route.pieces == 1:
                for way in range(copies):
                    credit(counts, destinations[way, block], heard, shares_bus[way, block])
    finally:
        release(&scratch)
    return result


cdef inline void credit(i64[:, ::1] counts, i64 tile, i64 *heard, bint shares_bus) noexcept nogil:
    cdef int counter
    for counter in range(COUNTERS):
        counts[counter, tile] += heard[counter]
    counts[SHARED_BYTES, tile] += heard[RECEIVED_BYTES] * shares_bus


def audit(Route route, Fills fills, i64 trip, uint8_t[:, :, ::1] writes, uint8_t[::1] reads):
    """Count the writes to each destination element, and mark each source piece that is read.

    Gives False if any element lies outside its piece.
    """
    cdef i64 counters[MAX_RANK]
    cdef i64 unit, count, index, run, element, source, to, first, read
    cdef i64 *box
    cdef uint8_t *piece
    cdef Runs runs
    cdef Scratch scratch
    memset(&scratch, 0, sizeof(scratch))
    try:
        for unit in range(route.units):
            count = route.walk(unit, trip, &scratch)
            if count < 0:
                raise MemoryError
            for index in range(count):
                box = <i64 *>scratch.boxes.data + index * (EXTENTS + route.rank)
                if fills.skips(box[SOURCE_PIECE]):
                    continue
                if box[SOURCE_PIECE] >= reads.shape[0] or box[DESTINATION_WAY] >= writes.shape[0]:
                    return False
                if box[SOURCE_PIECE] >= 0:
                    reads[box[SOURCE_PIECE]] = True
                piece = &writes[box[DESTINATION_WAY], unit // route.slabs, 0]
                source, to = box[SOURCE_OFFSET], box[DESTINATION_OFFSET]
                find_runs(route, box, &runs)
                memset(counters, 0, sizeof(counters))
                while True:
                    for run in range(runs.count[0]):
                        first = to + run * runs.destination_step[0]
                        read = source + run * runs.source_step[0]
                        if not 0 <= first <= writes.shape[2] - runs.length:
                            return False
                        if box[SOURCE_PIECE] >= 0 and not 0 <= read <= route.source.chunk - runs.length:
                            return False
                        for element in range(first, first + runs.length):
                            piece[element] += piece[element] < 2
                    if not next_row(&runs, counters, &source, &to):
                        break
    finally:
        release(&scratch)
    return True
