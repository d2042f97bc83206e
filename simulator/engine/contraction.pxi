# Convolutions and matrix products. Every method of the chip gives the same sums, so one kernel serves.

cdef extern from "engine/contraction.h" nogil:
    ctypedef struct Contraction:
        const i64 *starts
        const i64 *taps
        i64 positions, tap_count, groups, inputs, outputs
    void contract(const Contraction *c, const float *x, const float *w, float *y, int accumulate)


cdef class ContractVertices(Vertices):
    cdef Contraction shape
    cdef const i64[::1] starts
    cdef const i64[::1] taps
    cdef bint accumulates
    cdef bint is_half
    cdef i64 activations
    cdef i64 weights

    def __cinit__(self, vertex, *rest):
        self.starts, self.taps = _window_offsets(vertex, vertex.groups * vertex.inputs)
        self.shape.starts, self.shape.positions = &self.starts[0], len(self.starts)
        self.shape.taps, self.shape.tap_count = &self.taps[0], len(self.taps)
        self.shape.groups, self.shape.inputs, self.shape.outputs = vertex.groups, vertex.inputs, vertex.outputs
        self.accumulates, self.is_half = vertex.accumulates, vertex.dtype.itemsize == 2
        self.activations, self.weights = [size // vertex.dtype.itemsize for size in vertex.operand_bytes[:2]]

    cdef bint perform(self, i64 unit, i64 trip, Scratch *scratch) noexcept nogil:
        cdef float *x = <float *>self.operand(unit, trip, 0)
        cdef float *w = <float *>self.operand(unit, trip, 1)
        cdef float *wide
        if self.is_half:
            if not reserve(&scratch.registers, (self.activations + self.weights) * 4):
                return False
            wide = <float *>scratch.registers.data
            widen_halves(wide, <uint16_t *>x, self.activations)
            widen_halves(wide + self.activations, <uint16_t *>w, self.weights)
            x, w = wide, wide + self.activations
        contract(&self.shape, x, w, <float *>self.operand(unit, trip, 2), self.accumulates and trip > 0)
        return True
