# Finds the clusters of tiles that a transfer connects, by union-find.

cdef inline i64 root_of(i64[::1] parents, i64 tile) noexcept nogil:
    while parents[tile] != tile:
        parents[tile] = parents[parents[tile]]
        tile = parents[tile]
    return tile


cdef inline void unite(i64[::1] parents, i64 one, i64 other) noexcept nogil:
    one, other = root_of(parents, one), root_of(parents, other)
    parents[max(one, other)] = min(one, other)


def connected(Route route, const i64[::1] sources, const i64[:, ::1] destinations, clusters):
    """Each tile's cluster, named by its first tile, once every block's senders and receivers are in one."""
    result = np.array(clusters, np.int64)
    cdef i64[::1] parents = result
    cdef i64 unit, count, index, piece, block, tile
    cdef Scratch scratch
    memset(&scratch, 0, sizeof(scratch))
    try:
        for unit in range(route.units):
            PyErr_CheckSignals()
            count, block = route.walk(unit, 0, &scratch), unit // route.slabs
            if count < 0:
                raise MemoryError
            for index in range(destinations.shape[0]):
                unite(parents, destinations[0, block], destinations[index, block])
            for index in range(count):
                piece = (<i64 *>scratch.boxes.data)[index * (EXTENTS + route.rank) + SOURCE_PIECE]
                if piece >= 0:
                    unite(parents, destinations[0, block], sources[piece])
    finally:
        release(&scratch)
    for tile in range(parents.shape[0]):
        parents[tile] = root_of(parents, tile)
    return result
