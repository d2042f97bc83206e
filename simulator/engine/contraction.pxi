# Convolutions and matrix products. Every method of the chip gives the same sums, so one kernel serves.

cdef extern from "engine/contraction.h" nogil:
    ctypedef struct Contraction:
        const i64 *starts
        const i64 *taps
        i64 positions, tap_count, groups, inputs, outputs, depth
    void contract(const Contraction *c, const float *x, const float *w, float *y, int accumulate)


cdef class ContractVertices(Vertices):
    cdef Contraction shape
    cdef const i64[::1] starts
    cdef const i64[::1] taps
    cdef bint accumulates
    cdef bint is_half
    cdef i64 activations
    cdef i64 weights
    cdef i64 half_sums  # how many, if the partial sums are halves
    cdef i64 pass_inputs

    def __cinit__(self, vertex, *rest):
        self.starts, self.taps = _window_offsets(vertex, vertex.groups * vertex.inputs)
        self.shape.starts, self.shape.positions = &self.starts[0], len(self.starts)
        self.shape.taps, self.shape.tap_count = &self.taps[0], len(self.taps)
        self.shape.groups, self.shape.inputs, self.shape.outputs = vertex.groups, vertex.inputs, vertex.outputs
        self.shape.depth = vertex.inputs
        self.accumulates, self.is_half = vertex.accumulates, vertex.dtype.itemsize == 2
        self.activations, self.weights = [size // vertex.dtype.itemsize for size in vertex.operand_bytes[:2]]
        self.half_sums = vertex.operand_bytes[2] // 2 if vertex.partials.itemsize == 2 else 0
        self.pass_inputs = vertex.inputs if vertex.method.name == "hmac" else vertex.method.inputs

    cdef bint perform(self, i64 unit, i64 trip, Scratch *scratch) noexcept nogil:
        cdef float *x = <float *>self.operand(unit, trip, 0)
        cdef float *w = <float *>self.operand(unit, trip, 1)
        cdef char *y = self.operand(unit, trip, 2)
        cdef bint accumulate = self.accumulates and trip > 0
        cdef float *wide
        if self.is_half:
            if not reserve(&scratch.registers, (self.activations + self.weights + self.half_sums) * 4):
                return False
            wide = <float *>scratch.registers.data
            widen_halves(wide, <uint16_t *>x, self.activations)
            widen_halves(wide + self.activations, <uint16_t *>w, self.weights)
            x, w = wide, wide + self.activations
        if self.half_sums:
            self.pass_by_pass(x, w, w + self.weights, <uint16_t *>y, accumulate, scratch)
        else:
            contract(&self.shape, x, w, <float *>y, accumulate)
        return True

    cdef void pass_by_pass(
        self, float *x, float *w, float *sums, uint16_t *y, bint accumulate, Scratch *scratch
    ) noexcept nogil:
        """One pass takes one tap and one group of inputs in float, and stores its sums as halves."""
        cdef Contraction one = self.shape
        cdef i64 tap, first, tap_weights = one.groups * one.inputs * one.outputs
        one.tap_count = 1
        for tap in range(self.shape.tap_count):
            one.taps, first = self.shape.taps + tap, 0
            while first < one.inputs:
                one.depth = min(self.pass_inputs, one.inputs - first)
                if accumulate:
                    widen_halves(sums, y, self.half_sums)
                contract(&one, x + first, w + tap * tap_weights + first * one.outputs, sums, accumulate)
                round_to_halves(y, sums, self.half_sums, scratch)
                first, accumulate = first + one.depth, True
