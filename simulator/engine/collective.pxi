# The hops of a collective: runs of bytes go from each tile to its like, or are added on one tile.

cdef enum:
    ADDED_AT_ONCE = 256


cdef class RunTransfer(Task):
    """`runs` has a tile, two addresses on it and a count. Each end is tile 0's address and the tiles' stride."""

    cdef const i64[:, ::1] runs
    cdef i64 source, source_stride, destination, destination_stride, itemsize
    cdef bint adds, is_float
    cdef Format form

    def __init__(self, runs, source, destination, dtype, adds):
        self.runs, self.units, self.adds = runs, len(runs), adds
        self.source, self.source_stride = source
        self.destination, self.destination_stride = destination
        self.itemsize, self.is_float = dtype.itemsize, dtype.kind == "f"
        self.form = format_of(dtype)

    cdef bint perform(self, i64 unit, i64 trip, Scratch *scratch) noexcept nogil:
        cdef i64 tile = self.runs[unit, 0], count = self.runs[unit, 3], n
        cdef char *source = <char *>(self.source + tile * self.source_stride + self.runs[unit, 1])
        cdef char *to = <char *>(self.destination + tile * self.destination_stride + self.runs[unit, 2])
        if not self.adds:
            memcpy(to, source, count * self.itemsize)
        elif self.itemsize == 2:
            add_halves(&self.form, <uint16_t *>to, <uint16_t *>source, count)
        elif self.is_float:
            for n in range(count):
                (<float *>to)[n] += (<float *>source)[n]
        else:
            for n in range(count):
                (<uint32_t *>to)[n] += (<uint32_t *>source)[n]
        return True


cdef void add_halves(Format *form, uint16_t *to, const uint16_t *source, i64 count) noexcept nogil:
    cdef float sums[ADDED_AT_ONCE]
    cdef float terms[ADDED_AT_ONCE]
    cdef i64 some, n
    while count:
        some = min(count, ADDED_AT_ONCE)
        form.load(sums, to, to, to, some)
        form.load(terms, source, source, source, some)
        for n in range(some):
            sums[n] += terms[n]
        form.store(to, sums, sums, sums, some)
        to, source, count = to + some, source + some, count - some
