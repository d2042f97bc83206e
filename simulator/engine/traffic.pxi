# Reads the same boxes that `Move` moves, in order to count them.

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
    cdef i64[::1] last_sent_to = np.full(tiles, -1, np.int64)
    cdef i64[::1] wanted_block = np.full(tiles, -1, np.int64)
    cdef i64[::1] receiver_shard = np.zeros(tiles, np.int64)
    cdef i64 tally[COUNTERS]
    cdef i64 copies = destinations.shape[0] if route.pieces == 1 else 1
    cdef i64 unit, count, index, block, shard, sender, size, started, piece, tile = 0
    cdef i64 *box
    cdef i64 last_box[EXTENTS]
    cdef bint has_last = False
    cdef bint is_new
    cdef Runs runs, last_runs
    cdef Scratch scratch
    memset(&scratch, 0, sizeof(scratch))
    try:
        for unit in range(route.units):
            PyErr_CheckSignals()
            count, block = route.walk(unit, 0, &scratch), unit // route.slabs
            if count < 0:
                raise MemoryError
            if route.pieces == 1:
                for shard in range(copies):
                    tile = destinations[shard, block]
                    wanted_block[tile], receiver_shard[tile] = block, shard
            memset(tally, 0, sizeof(tally))
            has_last &= unit % route.slabs > 0
            for index in range(count):
                box = <i64 *>scratch.boxes.data + index * (EXTENTS + route.rank)
                if fills.skips(box[SOURCE_PIECE]):
                    continue
                find_runs(route, box, &runs)
                size, shard = runs.total * runs.length * itemsize, box[DESTINATION_SHARD]
                started = 0 if has_last and continues(last_box, &last_runs, box, &runs) else runs.total
                has_last, last_runs = True, runs
                memcpy(last_box, box, sizeof(last_box))
                if route.pieces > 1:
                    tile = destinations[shard, block]
                sender = sources[box[SOURCE_PIECE]] if box[SOURCE_PIECE] >= 0 else -1
                if sender < 0 or (copies == 1 and sender == tile):
                    tally[COPIED_BYTES] += size
                    tally[COPIED_RUNS] += started
                else:
                    piece = shard * route.destination.blocks + block
                    is_new, last_sent_to[sender] = last_sent_to[sender] != piece, piece
                    tally[RECEIVED_BYTES] += size
                    tally[RECEIVED_RUNS] += started
                    tally[RECEIVED_MESSAGES] += is_new
                    counts[SENT_BYTES, sender] += size
                    counts[SENT_RUNS, sender] += started
                    counts[SENT_MESSAGES, sender] += is_new
                    if wanted_block[sender] == block:
                        # The sender is among the receivers, and copies its own part instead.
                        counts[RECEIVED_BYTES, sender] -= size
                        counts[RECEIVED_RUNS, sender] -= started
                        counts[SHARED_BYTES, sender] -= size * shares_bus[receiver_shard[sender], block]
                        counts[COPIED_BYTES, sender] += size
                        counts[COPIED_RUNS, sender] += started
                if route.pieces > 1:
                    credit(counts, tile, tally, False)
                    memset(tally, 0, sizeof(tally))
            if route.pieces == 1:
                for shard in range(copies):
                    credit(counts, destinations[shard, block], tally, shares_bus[shard, block])
    finally:
        release(&scratch)
    return result


cdef inline bint continues(i64 *last_box, Runs *last, i64 *box, Runs *runs) noexcept nogil:
    """A box ends with its slab, or where an axis of a view wraps, even if its runs go on in the next."""
    cdef int loop
    if (
        box[SOURCE_PIECE] != last_box[SOURCE_PIECE]
        or box[DESTINATION_SHARD] != last_box[DESTINATION_SHARD]
        or box[DESTINATION_OFFSET] != last_box[DESTINATION_OFFSET] + last.length
        or (box[SOURCE_PIECE] >= 0 and box[SOURCE_OFFSET] != last_box[SOURCE_OFFSET] + last.length)
        or runs.loops != last.loops
    ):
        return False
    for loop in range(runs.loops):
        if runs.count[loop] != last.count[loop] or runs.destination_step[loop] != last.destination_step[loop]:
            return False
    return True


cdef inline void credit(i64[:, ::1] counts, i64 tile, i64 *tally, bint shares_bus) noexcept nogil:
    cdef int counter
    for counter in range(COUNTERS):
        counts[counter, tile] += tally[counter]
    counts[SHARED_BYTES, tile] += tally[RECEIVED_BYTES] * shares_bus
