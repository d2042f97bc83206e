# Runs a vector program, one strip of lanes at a time.

cdef struct Register:
    Format form
    const char *constant  # a scalar, in every lane
    LaneOp op
    int args[3]
    bint rounds
    bint is_random
    i64 random_key
    bint is_bitcast
    int rank  # of a broadcast input, and else 0
    i64 sizes[MAX_RANK]
    i64 strides[MAX_RANK]


cdef void gather(Register *operand, const char *memory, i64 first, i64 n, char *to) noexcept nogil:
    """Elements `first` to `first + n` of a broadcast. Past the block's end it starts again."""
    cdef i64 counters[MAX_RANK]
    cdef int last = operand.rank - 1, axis
    cdef i64 size = operand.form.itemsize, offset = 0, length, rows
    cdef int moved
    for axis in range(last, -1, -1):
        counters[axis] = first
        first = take_digit(&counters[axis], operand.sizes[axis])
        offset += counters[axis] * operand.strides[axis]
    while n:
        moved, length, rows = last, min(n, operand.sizes[last] - counters[last]), 1
        if not operand.strides[last]:
            copy_row(to, memory + offset * size, size, length, size, 0)
        else:
            if last and length == operand.sizes[last]:  # a whole row, which the axis before repeats
                moved, rows = last - 1, min(n // length, operand.sizes[last - 1] - counters[last - 1])
            copy_row(to, memory + offset * size, length * size, rows, length * size, 0)
        to, n = to + rows * length * size, n - rows * length
        length = length if moved == last else rows
        for axis in range(moved, -1, -1):
            counters[axis] += length
            offset += length * operand.strides[axis]
            if counters[axis] < operand.sizes[axis]:
                break
            offset -= counters[axis] * operand.strides[axis]
            counters[axis], length = 0, 1


cdef void draw(char *lanes, i64 n, bint is_float, uint64_t *rng_state) noexcept nogil:
    """Uniform: floats from 0 up to 1, or integers of 63 bits."""
    cdef i64 index
    for index in range(n):
        if is_float:
            (<float *>lanes)[index] = <float>(next_random(rng_state) >> 40) / 16777216
        else:
            (<uint64_t *>lanes)[index] = next_random(rng_state) >> 1


cdef void set_broadcast(Register *operand, block, own_block):
    axes, stride = [], 1
    for size, own in zip(reversed(block), reversed(own_block)):
        step = stride if own > 1 else 0
        if axes and (axes[0][1] == 0) == (step == 0):
            axes[0][0] *= size
        elif size > 1:
            axes.insert(0, [size, step])
        stride *= own
    axes = axes or [[1, 0]]
    if len(axes) > MAX_RANK:
        raise ValueError(f"a broadcast has more than {MAX_RANK} axes")
    operand.rank = len(axes)
    for axis, (size, step) in enumerate(axes):
        operand.sizes[<int>axis], operand.strides[<int>axis] = size, step


cdef str lane_op_name(instruction, dtypes):
    kind = lane_kind(dtypes[instruction.args[len(instruction.args) - 1]])
    if instruction.op != "cast":
        return f"{instruction.op}_{kind}"
    return f"{kind}_to_{'bool' if instruction.dtype.kind == 'b' else lane_kind(instruction.dtype)}"


cdef class MapVertices(Vertices):
    cdef Register *registers
    cdef int inputs
    cdef int count
    cdef i64 chunk
    cdef i64 blocks
    cdef i64 pieces
    cdef list constants

    def __cinit__(self, vertex, addresses, trip_strides, blocks):
        cdef Register *register
        dtypes = vertex.program.dtypes
        self.inputs, self.count, self.constants = len(vertex.program.inputs), len(dtypes), []
        self.chunk, self.blocks = vertex.chunk, blocks
        self.registers = <Register *>calloc(self.count, sizeof(Register))
        if self.registers == NULL:
            raise MemoryError
        for index, dtype in enumerate(dtypes):
            self.registers[<int>index].form = format_of(dtype)
        for index, own_block in enumerate(vertex.broadcasts):
            if own_block is not None:
                set_broadcast(&self.registers[<int>index], vertex.block, own_block)
        for index, instruction in enumerate(vertex.program.instructions, self.inputs):
            register = &self.registers[<int>index]
            if instruction.op == "scalar":
                lane = np.float32 if instruction.dtype.kind == "f" else np.int64
                with np.errstate(over="ignore"):
                    lanes = np.full(STRIP, instruction.value, lane)
                self.constants.append(lanes)
                register.constant = <const char *><size_t>lanes.ctypes.data
            elif instruction.op == "random":
                register.is_random, register.random_key = True, int(instruction.value) % 2**63
            elif instruction.op == "bitcast":
                register.is_bitcast, register.args[0] = True, instruction.args[0]
            else:
                register.op = lane_op(lane_op_name(instruction, dtypes))
                register.rounds = instruction.rounds and register.form.store != NULL and index < self.count - 1
                padded = (*instruction.args, instruction.args[0], instruction.args[0])
                register.args[0], register.args[1], register.args[2] = padded[:3]

    def __dealloc__(self):
        free(self.registers)

    cdef bint perform(self, i64 unit, i64 trip, Scratch *scratch) noexcept nogil:
        if not reserve(&scratch.registers, (self.count + 1) * (REGISTER_BYTES + 8)):
            return False
        cdef char *narrow = scratch.registers.data + self.count * REGISTER_BYTES
        cdef const char **values = <const char **>(narrow + REGISTER_BYTES)
        cdef char *output = self.operand(unit, trip, self.inputs)
        cdef char *lanes
        cdef char *memory
        cdef Register *register
        cdef i64 first = 0, n
        cdef int index, source
        cdef uint64_t keyed
        while first < self.chunk:
            n = min(STRIP, self.chunk - first)
            for index in range(self.count):
                register, lanes = &self.registers[index], scratch.registers.data + index * REGISTER_BYTES
                if register.constant != NULL:
                    values[index] = register.constant
                elif register.is_random:
                    keyed = mixed(mixed(mixed(scratch.iteration_seed, register.random_key), unit), first)
                    draw(lanes, n, register.form.lane_size == 4, &keyed if register.random_key else &scratch.rng_state)
                    values[index] = lanes
                elif register.is_bitcast:
                    source = register.args[0]
                    if source < self.inputs and not self.registers[source].rank:
                        # From memory, since widening a half would change the bits of some NaNs.
                        memory = self.operand(unit, trip, source) + first * register.form.itemsize
                    else:
                        memory = lanes if register.form.load == NULL else narrow
                        put_lanes(&self.registers[source].form, memory, values[source], n, scratch)
                    values[index] = as_lanes(&register.form, memory, lanes, n)
                elif register.rank:
                    memory = lanes if register.form.load == NULL else narrow
                    gather(register, self.operand(unit, trip, index), unit // self.blocks * self.chunk + first, n, memory)
                    values[index] = as_lanes(&register.form, memory, lanes, n)
                elif index < self.inputs:
                    memory = self.operand(unit, trip, index) + first * register.form.itemsize
                    values[index] = as_lanes(&register.form, memory, lanes, n)
                else:
                    register.op(lanes, values[register.args[0]], values[register.args[1]], values[register.args[2]], n)
                    values[index] = lanes
                    if register.rounds:
                        # Round as a store would, so that fusing ops changes no result.
                        put_lanes(&register.form, narrow, lanes, n, scratch)
                        as_lanes(&register.form, narrow, lanes, n)
            put_lanes(&register.form, output + first * register.form.itemsize, values[self.count - 1], n, scratch)
            first += n
        return True
