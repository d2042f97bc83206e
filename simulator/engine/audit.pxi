# The loops of the audit. It reads the same boxes that `Move` moves.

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
                if box[SOURCE_PIECE] >= reads.shape[0] or box[DESTINATION_SHARD] >= writes.shape[0]:
                    return False
                if box[SOURCE_PIECE] >= 0:
                    reads[box[SOURCE_PIECE]] = True
                piece = &writes[box[DESTINATION_SHARD], unit // route.slabs, 0]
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


def stamp(i64[::1] writers, const i64[::1] edges, const i64[::1] pieces, i64 writer):
    """Piece `n` covers the cells from `edges[n]` up to `edges[n + 1]`."""
    cdef i64 index, cell
    for index in range(pieces.shape[0]):
        for cell in range(edges[pieces[index]], edges[pieces[index] + 1]):
            writers[cell] = writer


def other_writer(const i64[::1] writers, const i64[::1] edges, const i64[::1] pieces, i64 writer):
    """The first stamp on those pieces that is not `writer`, or None."""
    cdef i64 index, cell
    for index in range(pieces.shape[0]):
        for cell in range(edges[pieces[index]], edges[pieces[index] + 1]):
            if writers[cell] != writer:
                return writers[cell]
    return None
