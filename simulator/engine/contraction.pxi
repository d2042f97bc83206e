# Convolutions and matrix products. Every method of the chip gives the same sums, so one kernel serves.

cdef extern from "engine/contraction.h" nogil:
    enum: MOST_ROWS
    ctypedef struct Contraction:
        const i64 *starts
        const i64 *taps
        i64 positions, tap_count, groups, inputs, outputs, depth
    ctypedef void (*Contract)(const Contraction *, const float *, const float *, float *, int, Ahead *) noexcept nogil
    Contract kernel_for(i64 lanes)


cdef enum:
    EXACT_DEPTH = 512  # so many products of 8-bit codes add up exactly in a float


cdef class ContractVertices(Vertices):
    cdef Contraction shape
    cdef const i64[::1] starts
    cdef const i64[::1] taps
    cdef bint accumulates
    cdef LaneOp widen_codes
    cdef LaneOp widen_weights
    cdef bint is_float
    cdef float scale
    cdef Format form
    cdef Format sums_form
    cdef i64 itemsize
    cdef i64 activations
    cdef i64 weights
    cdef i64 narrow_sums  # how many, unless the partial sums are floats
    cdef i64 pass_inputs
    cdef Contract multiply

    def __cinit__(self, vertex, *rest):
        self.starts, self.taps = _window_offsets(vertex, vertex.groups * vertex.inputs)
        self.shape.starts, self.shape.positions = &self.starts[0], len(self.starts)
        self.shape.taps, self.shape.tap_count = &self.taps[0], len(self.taps)
        self.shape.groups, self.shape.inputs, self.shape.outputs = vertex.groups, vertex.inputs, vertex.outputs
        self.shape.depth = vertex.inputs
        self.multiply = kernel_for(vertex.outputs if vertex.outputs > 1 else vertex.groups * vertex.inputs)
        self.accumulates, self.itemsize = vertex.accumulates, vertex.dtype.itemsize
        self.activations, self.weights = self.operand_bytes[0] // self.itemsize, self.operand_bytes[1] // self.itemsize
        self.is_float, self.scale = vertex.dtype.kind == "f", 2.0**vertex.exponent
        self.form, self.sums_form = format_of(vertex.dtype), format_of(vertex.partials)
        if vertex.partials.name != "float32":
            self.narrow_sums = vertex.operand_bytes[2] // vertex.partials.itemsize
        self.pass_inputs = vertex.inputs if vertex.method.name == "hmac" else vertex.method.inputs
        if not self.is_float:
            self.pass_inputs = EXACT_DEPTH
            self.widen_codes = lane_op("int8_to_f" if vertex.dtype.kind == "i" else "uint8_to_f")
            self.widen_weights = lane_op("int8_to_f")

    cdef bint perform(self, i64 unit, i64 trip, Scratch *scratch) noexcept nogil:
        cdef float *x = <float *>self.operand(unit, trip, 0)
        cdef float *w = <float *>self.operand(unit, trip, 1)
        cdef char *y = self.operand(unit, trip, 2)
        cdef bint accumulate = self.accumulates and trip > 0
        cdef float *wide
        cdef i64 index
        if self.itemsize < 4:
            if not reserve(&scratch.registers, (self.activations + self.weights + self.narrow_sums) * 4):
                return False
            wide = <float *>scratch.registers.data
            if self.is_float:
                as_lanes(&self.form, <char *>x, <char *>wide, self.activations)
                as_lanes(&self.form, <char *>w, <char *>(wide + self.activations), self.weights)
                for index in range(self.activations if self.scale != 1 else 0):
                    wide[index] *= self.scale
            else:
                self.widen_codes(wide, x, x, x, self.activations)
                self.widen_weights(wide + self.activations, w, w, w, self.weights)
            x, w = wide, wide + self.activations
        if self.narrow_sums:
            self.pass_by_pass(x, w, w + self.weights, y, accumulate, scratch)
        else:
            self.multiply(&self.shape, x, w, <float *>y, accumulate, &scratch.ahead)
        return True

    cdef void prepare(self, i64 unit, i64 trip, Scratch *scratch) noexcept nogil:
        """Many products leave time to fetch the next operands bit by bit."""
        cdef int port
        if self.shape.outputs == 1 or self.shape.positions <= MOST_ROWS:
            Vertices.prepare(self, unit, trip, scratch)
            return
        scratch.ahead.count = OPERANDS
        for port in range(OPERANDS):
            scratch.ahead.next[OPERANDS - 1 - port] = self.operand(unit, trip, port)
            scratch.ahead.end[OPERANDS - 1 - port] = self.operand(unit, trip, port) + self.operand_bytes[port]

    cdef void pass_by_pass(
        self, float *x, float *w, float *sums, char *y, bint accumulate, Scratch *scratch
    ) noexcept nogil:
        """One pass takes one tap and one group of inputs in float, and stores its sums as halves or integers."""
        cdef Contraction one = self.shape
        cdef i64 tap, first, index, tap_weights = one.groups * one.inputs * one.outputs
        cdef bint is_half = self.is_float
        one.tap_count = 1
        if not accumulate:
            memset(y, 0, self.narrow_sums * (2 if is_half else 4))
        for tap in range(self.shape.tap_count):
            one.taps, first = self.shape.taps + tap, 0
            while first < one.inputs:
                one.depth = min(self.pass_inputs, one.inputs - first)
                if is_half:
                    as_lanes(&self.sums_form, y, <char *>sums, self.narrow_sums)
                self.multiply(&one, x + first, w + tap * tap_weights + first * one.outputs, sums, is_half, &scratch.ahead)
                if is_half:
                    put_lanes(&self.sums_form, y, <char *>sums, self.narrow_sums, scratch)
                else:
                    for index in range(self.narrow_sums):
                        (<uint32_t *>y)[index] += <uint32_t><int32_t>sums[index]
                first += one.depth
