# Cuts a transfer into boxes: strided pieces that each go from one place on one tile to another.
#
# Start at a corner of a destination block, with a box as large as the block. Follow that corner
# through each view of the index map and into the source's layout. Wherever the box would cross a
# boundary (an axis wraps, padding begins, a block or a piece ends), shrink it. What is left is
# affine from end to end. Then do the same for the parts that were cut off.

cdef enum:
    # A box is a record of these fields, followed by its extent along each axis.
    SOURCE_PIECE = 0  # or -1 - n for the fill of level n, or PADDING
    SOURCE_OFFSET = 1
    DESTINATION_SHARD = 2
    DESTINATION_OFFSET = 3
    EXTENTS = 4

    PADDING = -1000
    MIN_UNITS = 32  # few blocks are cut into slabs, so that every thread has work


cdef struct Linear:
    # How a coordinate changes along the axes of a box. The smallest step comes first.
    int terms
    int axis[MAX_RANK]
    i64 step[MAX_RANK]


cdef struct Axis:
    Linear moves
    i64 size
    i64 dense  # its stride if the level were a dense array
    i64 stride  # in what lies beneath
    i64 lo
    i64 hi


cdef struct Level:
    int rank
    i64 offset
    Axis axes[MAX_RANK]


cdef struct Grid:
    i64 parts[MAX_RANK]
    i64 block[MAX_RANK]
    i64 step[MAX_RANK]
    i64 blocks
    i64 chunk
    Linear within  # the offset inside a block


cdef void set_linear(Linear *linear, steps):
    terms = sorted((abs(step), axis, step) for axis, step in enumerate(steps) if step)
    linear.terms = len(terms)
    for index, (_, axis, step) in enumerate(terms):
        linear.axis[<int>index], linear.step[<int>index] = axis, step


cdef void set_grid(Grid *grid, plan):
    for axis, (parts, block, step) in enumerate(zip(plan.parts, plan.block, plan.step)):
        grid.parts[<int>axis], grid.block[<int>axis], grid.step[<int>axis] = parts, block, step
    grid.blocks, grid.chunk = plan.blocks, plan.chunk
    set_linear(&grid.within, plan.strides)


cdef inline void confine(Linear *linear, i64 value, i64 lo, i64 hi, i64 *extent) noexcept nogil:
    """Shrink the box until a coordinate that is `value` at its corner stays in `[lo, hi)`."""
    cdef i64 room[2]
    cdef i64 step
    cdef int term, axis, side
    room[0], room[1] = hi - 1 - value, value - lo
    for term in range(linear.terms):
        axis, side = linear.axis[term], linear.step[term] < 0
        step = -linear.step[term] if side else linear.step[term]
        if (extent[axis] - 1) * step > room[side]:
            extent[axis] = room[side] // step + 1
        room[side] -= (extent[axis] - 1) * step


cdef inline i64 take_digit(i64 *rest, i64 place) noexcept nogil:
    """Gives the quotient, and leaves the remainder. Division is most of a walk's time, and often needless."""
    cdef i64 digit = 0 if rest[0] < place else rest[0] if place == 1 else rest[0] // place
    rest[0] -= digit * place
    return digit


@cython.final
cdef class Route:
    """The geometry of a transfer. It knows pieces and offsets, but no tiles and no addresses."""

    cdef Level *levels  # the views, then the source's shape
    cdef int views
    cdef int rank
    cdef Grid source
    cdef Grid destination
    cdef i64 source_strides[MAX_RANK]
    cdef i64 destination_strides[MAX_RANK]
    cdef i64 shift[MAX_RANK]
    cdef i64 block_size
    cdef i64 pieces  # into which a destination block is cut
    cdef readonly i64 slabs
    cdef i64 slab
    cdef i64 units
    cdef bint shifts

    def __cinit__(self, plan):
        cdef Level *level
        cdef Axis *axis
        self.views, self.rank = len(plan.levels) - 1, len(plan.destination.block)
        self.levels = <Level *>calloc(self.views + 1, sizeof(Level))
        if self.levels == NULL:
            raise MemoryError
        for index, given in enumerate(plan.levels):
            level = &self.levels[<int>index]
            level.rank, level.offset = len(given.axes), given.offset
            for position, (size, dense, stride, (lo, hi), moves) in enumerate(given.axes):
                axis = &level.axes[<int>position]
                axis.size, axis.dense, axis.stride, axis.lo, axis.hi = size, dense, stride, lo, hi
                set_linear(&axis.moves, moves)
        set_grid(&self.source, plan.source)
        set_grid(&self.destination, plan.destination)
        self.block_size = 1
        for index in range(self.rank):
            self.source_strides[<int>index] = plan.source.strides[index]
            self.destination_strides[<int>index] = plan.destination.strides[index]
            self.shift[<int>index] = plan.shift[index]
            self.block_size *= self.destination.block[<int>index]
        self.shifts = any(plan.shift)
        self.pieces = (self.block_size - 1) // self.destination.chunk + 1
        self.slabs = min(self.destination.block[0], (MIN_UNITS - 1) // self.destination.blocks + 1)
        self.slab = (self.destination.block[0] - 1) // self.slabs + 1
        self.slabs = (self.destination.block[0] - 1) // self.slab + 1
        self.units = self.destination.blocks * self.slabs

    def __dealloc__(self):
        free(self.levels)

    cdef i64 walk(self, i64 unit, i64 trip, Scratch *scratch) noexcept nogil:
        """List the boxes of one slab of one block in `scratch.boxes`. Gives their number, or -1."""
        cdef i64 origin[MAX_RANK]
        cdef i64 todo[2 * MAX_RANK]  # a corner, then extents
        cdef i64 *box
        cdef i64 *rest
        cdef int rank = self.rank, axis
        cdef i64 width = EXTENTS + rank, count = 0, pending = 0, block = unit // self.slabs
        for axis in range(rank - 1, -1, -1):
            origin[axis] = block % self.destination.parts[axis] * self.destination.step[axis]
            origin[axis] += trip * self.shift[axis]
            block //= self.destination.parts[axis]
            todo[axis], todo[rank + axis] = 0, self.destination.block[axis]
        todo[0] = unit % self.slabs * self.slab
        todo[rank] = min(self.slab, todo[rank] - todo[0])
        while True:
            if not reserve(&scratch.boxes, (count + 2) * width * 8):
                return -1
            if not reserve(&scratch.pending, (pending + rank) * rank * 16):
                return -1
            box = <i64 *>scratch.boxes.data + count * width
            count += 1
            for axis in range(rank):
                box[EXTENTS + axis] = todo[rank + axis]
            self.follow(origin, todo, box)
            for axis in range(rank):
                if box[EXTENTS + axis] < todo[rank + axis]:
                    rest = <i64 *>scratch.pending.data + pending * 2 * rank
                    pending += 1
                    memcpy(rest, todo, rank * 16)
                    rest[axis] += box[EXTENTS + axis]
                    rest[rank + axis] -= box[EXTENTS + axis]
                    todo[rank + axis] = box[EXTENTS + axis]
            if pending == 0:
                break
            pending -= 1
            memcpy(todo, <i64 *>scratch.pending.data + pending * 2 * rank, rank * 16)
        if unit % self.slabs == self.slabs - 1 and self.block_size % self.destination.chunk:
            self.pad_last_piece(<i64 *>scratch.boxes.data + count * width)
            count += 1
        return count

    cdef void pad_last_piece(self, i64 *box) noexcept nogil:
        cdef int axis
        box[SOURCE_PIECE], box[SOURCE_OFFSET], box[DESTINATION_SHARD] = PADDING, 0, self.pieces - 1
        box[DESTINATION_OFFSET] = self.block_size % self.destination.chunk
        for axis in range(self.rank):
            box[EXTENTS + axis] = 1
        box[EXTENTS + self.rank - 1] = self.destination.chunk - box[DESTINATION_OFFSET]

    cdef void follow(self, i64 *origin, i64 *corner, i64 *box) noexcept nogil:
        """Find where a corner comes from, and shrink its box to what comes from there too."""
        cdef i64 *extent = box + EXTENTS
        cdef Level *level
        cdef Axis *axis
        cdef i64 flat = 0, beneath, value, part, block = 0, first
        cdef int index, view
        cdef bint is_fill = False
        for index in range(self.rank):
            flat += corner[index] * self.destination_strides[index]
        box[DESTINATION_SHARD] = take_digit(&flat, self.destination.chunk)
        box[DESTINATION_OFFSET] = flat
        box[SOURCE_OFFSET] = 0
        confine(&self.destination.within, box[DESTINATION_OFFSET], 0, self.destination.chunk, extent)
        for index in range(self.rank):
            if origin[index] + corner[index] >= self.levels[0].axes[index].size:
                box[SOURCE_PIECE] = PADDING
                return

        for view in range(self.views):
            level = &self.levels[view]
            beneath = level.offset
            for index in range(level.rank):
                axis = &level.axes[index]
                if view == 0:
                    value = origin[index] + corner[index]
                else:
                    value = take_digit(&flat, axis.dense)
                if value < axis.lo:
                    confine(&axis.moves, value, 0, axis.lo, extent)
                    is_fill = True
                elif value >= axis.hi:
                    confine(&axis.moves, value, axis.hi, axis.size, extent)
                    is_fill = True
                else:
                    confine(&axis.moves, value, axis.lo, axis.hi, extent)
                beneath += value * axis.stride
            if is_fill:
                box[SOURCE_PIECE] = -1 - view
                return
            flat = beneath

        level = &self.levels[self.views]
        beneath = 0
        for index in range(level.rank):
            axis = &level.axes[index]
            first = value = take_digit(&flat, axis.dense)
            part = take_digit(&first, self.source.block[index])
            first = part * self.source.block[index]
            confine(&axis.moves, value, first, min(first + self.source.block[index], axis.size), extent)
            block = block * self.source.parts[index] + part
            beneath += (value - first) * axis.stride
        box[SOURCE_PIECE] = take_digit(&beneath, self.source.chunk) * self.source.blocks + block
        box[SOURCE_OFFSET] = beneath
        confine(&self.source.within, box[SOURCE_OFFSET], 0, self.source.chunk, extent)


cdef struct Runs:
    # A box as nested loops around one contiguous run. The innermost loop comes first.
    int loops
    i64 length
    i64 total
    i64 count[MAX_RANK]
    i64 source_step[MAX_RANK]
    i64 destination_step[MAX_RANK]


cdef inline void find_runs(Route route, i64 *box, Runs *runs) noexcept nogil:
    cdef int axis
    cdef i64 extent, source, destination
    runs.loops, runs.length, runs.total = 0, 1, 1
    for axis in range(route.rank - 1, -1, -1):
        extent, destination = box[EXTENTS + axis], route.destination_strides[axis]
        source = route.source_strides[axis] if box[SOURCE_PIECE] >= 0 else destination
        if extent == 1:
            continue
        if runs.loops == 0 and source == runs.length and destination == runs.length:
            runs.length *= extent
        else:
            runs.count[runs.loops] = extent
            runs.source_step[runs.loops], runs.destination_step[runs.loops] = source, destination
            runs.loops += 1
            runs.total *= extent
    if runs.loops == 0:
        runs.loops, runs.count[0], runs.source_step[0], runs.destination_step[0] = 1, 1, 0, 0


cdef inline bint next_row(Runs *runs, i64 *counters, i64 *source, i64 *destination) noexcept nogil:
    """Advance all loops but the innermost. False when they are done."""
    cdef int loop
    for loop in range(1, runs.loops):
        counters[loop] += 1
        source[0] += runs.source_step[loop]
        destination[0] += runs.destination_step[loop]
        if counters[loop] < runs.count[loop]:
            return True
        counters[loop] = 0
        source[0] -= runs.source_step[loop] * runs.count[loop]
        destination[0] -= runs.destination_step[loop] * runs.count[loop]
    return False
