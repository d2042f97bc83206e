# What all vertices share: their operands' addresses, and arithmetic on strips of lanes.

cdef extern from "engine/lanes.h" nogil:
    enum: STRIP
    ctypedef void (*LaneOp)(void *to, const void *a, const void *b, const void *c, i64 n) noexcept nogil
    ctypedef struct NamedOp:
        const char *name
        LaneOp *kernels
    const NamedOp *lane_ops
    int instruction_set
    int best_instruction_set()
    void narrow_stochastically(uint16_t *to, const float *source, i64 n, uint64_t *state)
    void narrow_to_bfloats_stochastically(uint16_t *to, const float *source, i64 n, uint64_t *state)

cdef enum:
    REGISTER_BYTES = STRIP * 8
    PREFETCHED_BYTES = 8192  # of an operand. After so many, the host's CPU has noticed the stream by itself

instruction_set = best_instruction_set()
KERNEL_SETS = ("portable", "avx2", "avx512")[: instruction_set + 1]  # that this CPU can run, the fastest last


def use_kernels(str name):
    """For tests. It holds from the next load on."""
    global instruction_set
    instruction_set = KERNEL_SETS.index(name)


cdef LaneOp lane_op(str name) except NULL:
    cdef int index = 0
    while lane_ops[index].name != NULL:
        if lane_ops[index].name.decode() == name:
            return lane_ops[index].kernels[instruction_set]
        index += 1
    raise KeyError(f"the engine has no op {name}")


cdef str lane_kind(dtype):
    return "f" if dtype.kind == "f" else "i"


cdef struct Format:
    # How an element type becomes lanes and back. NULL where the two are the same.
    LaneOp load
    LaneOp store
    i64 itemsize
    i64 lane_size
    bint is_half
    bint is_bfloat


cdef Format format_of(dtype) except *:
    cdef Format result
    result.itemsize, result.lane_size = dtype.itemsize, 4 if dtype.kind == "f" else 8
    result.is_half, result.is_bfloat = dtype.name == "float16", dtype.name == "bfloat16"
    result.load = result.store = NULL
    if result.itemsize != result.lane_size:
        result.load, result.store = lane_op(f"load_{dtype.name}"), lane_op(f"store_{dtype.name}")
    return result


cdef inline const char *as_lanes(Format *form, const char *memory, char *register, i64 n) noexcept nogil:
    if form.load == NULL:
        return memory
    form.load(register, memory, memory, memory, n)
    return register


def encoded(values, dtype):
    """The bytes of some numbers in an element type."""
    with np.errstate(over="ignore"):
        if dtype.kind != "f" or dtype.storage.kind == "f":
            return np.array(values, dtype.storage).view(np.uint8)
        lanes = np.array(values, np.float32)
    result = np.empty(len(lanes) * dtype.itemsize, np.uint8)
    cdef const void *source = <const void *><size_t>lanes.ctypes.data
    format_of(dtype).store(<void *><size_t>result.ctypes.data, source, source, source, len(lanes))
    return result


cdef inline void put_lanes(Format *form, char *memory, const char *lanes, i64 n, Scratch *scratch) noexcept nogil:
    if scratch.rounds_stochastically and form.is_half:
        narrow_stochastically(<uint16_t *>memory, <const float *>lanes, n, &scratch.rng_state)
    elif scratch.rounds_stochastically and form.is_bfloat:
        narrow_to_bfloats_stochastically(<uint16_t *>memory, <const float *>lanes, n, &scratch.rng_state)
    elif form.store != NULL:
        form.store(memory, lanes, lanes, lanes, n)
    elif memory != lanes:
        memcpy(memory, lanes, n * form.itemsize)


cdef class Vertices(Task):
    """One vertex on many tiles. `addresses[unit]` has the host address of each of its operands."""

    cdef const i64[:, ::1] addresses
    cdef const i64[::1] trip_strides
    cdef const i64[::1] operand_bytes

    def __cinit__(self, vertex, addresses, trip_strides, *rest):
        self.addresses, self.trip_strides, self.units = addresses, trip_strides, len(addresses)
        self.operand_bytes = np.array(vertex.operand_bytes, np.int64)

    cdef inline char *operand(self, i64 unit, i64 trip, i64 index) noexcept nogil:
        return <char *>self.addresses[unit, index] + trip * self.trip_strides[index]

    cdef void prepare(self, i64 unit, i64 trip, Scratch *scratch) noexcept nogil:
        cdef i64 index
        for index in range(self.addresses.shape[1]):
            prefetch(self.operand(unit, trip, index), min(self.operand_bytes[index], PREFETCHED_BYTES))


cdef class LateMulticast(Task):
    """Vertices whose tiles take in their multicast operands at the last moment.

    The bytes go to the same addresses as in the exchange, but are then still in the host's cache.
    """

    cdef Vertices vertices
    cdef const i64[:, :, ::1] blocks  # for each unit and operand: its address, that of the bytes in flight, and the size

    def __cinit__(self, Vertices vertices, blocks):
        self.vertices, self.blocks, self.units = vertices, blocks, vertices.units

    cdef void prepare(self, i64 unit, i64 trip, Scratch *scratch) noexcept nogil:
        self.vertices.prepare(unit, trip, scratch)

    cdef bint perform(self, i64 unit, i64 trip, Scratch *scratch) noexcept nogil:
        cdef const i64 *block
        cdef i64 operand
        for operand in range(self.blocks.shape[1]):
            block = &self.blocks[unit, operand, 0]
            memcpy(<char *>block[0], <const char *>block[1], block[2])
        return self.vertices.perform(unit, trip, scratch)


def _offsets(counts, strides):
    """The offset of every point of a grid, in row-major order."""
    offsets = np.zeros((), np.int64)
    for count, stride in zip(counts, strides):
        offsets = np.add.outer(offsets, np.arange(count, dtype=np.int64) * stride)
    return offsets.ravel()


def _window_offsets(vertex, i64 channels):
    """Where each position of a window starts in the input block, and where each tap is from there."""
    window, strides = vertex.window, [channels]
    for reach in reversed(window.reach(vertex.positions)):
        strides.insert(0, strides[0] * reach)
    slides = [stride * step for stride, step in zip(strides, (1, *window.stride))]
    gaps = [stride * step for stride, step in zip(strides[1:], window.dilation)]
    return _offsets((vertex.batch, *vertex.positions), slides), _offsets(window.size, gaps)
