/* The multiply-accumulate kernel. It is compiled twice: for AVX2, and for any CPU. */
#pragma once
#include "cpu.h"

typedef struct {
    const int64_t *starts; /* of each position's window in the activations */
    const int64_t *taps;   /* of each tap, from there */
    int64_t positions, tap_count, groups, inputs, outputs;
    int64_t depth; /* how many of the inputs to take */
} Contraction;

/* The next tile's activations and weights. The host's memory fetches them while the products go on. */
enum { FACTORS = 2, AHEAD_STEP = 32 };
typedef struct {
    const char *next[FACTORS], *end[FACTORS];
    int count;
} Ahead;

typedef float Vector __attribute__((vector_size(32), aligned(4)));
typedef float Quad __attribute__((vector_size(16), aligned(4)));
typedef float Pair __attribute__((vector_size(8), aligned(4)));

enum { LANES = 8, MAX_ROWS = 6, MAX_VECTORS = 2 };

/* The loops over a tile of the result that stays in registers: `rows` positions by `vectors`.
   `Sum` is Vector, or something narrower for the last few channels. */
#define DEFINE_TILE(name, Sum, width) \
    INLINE void name(const Contraction *c, const float *x, const float *w, float *y, const int64_t *starts, \
                     const int rows, const int vectors, int accumulate, Ahead *ahead) { \
        const int64_t inputs = c->inputs, outputs = c->outputs, y_row = c->groups * outputs; \
        Sum sums[MAX_ROWS][MAX_VECTORS]; \
        for (int r = 0; r < rows; r++) \
            for (int v = 0; v < vectors; v++) \
                sums[r][v] = accumulate ? *(Sum *)(y + r * y_row + v * width) : (Sum){0}; \
        for (int64_t tap = 0; tap < c->tap_count; tap++) { \
            const float *weights = w + tap * inputs * y_row, *from[MAX_ROWS]; \
            for (int r = 0; r < rows; r++) from[r] = x + starts[r] + c->taps[tap]; \
            const int block = ahead->count - 1, step = block < 0 ? 0 : AHEAD_STEP; \
            const char *next = block < 0 ? (const char *)x : ahead->next[block]; \
            for (int64_t i = 0; i < c->depth; i++, weights += outputs, next += step) { \
                __builtin_prefetch(next, 1); \
                for (int r = 0; r < rows; r++) \
                    for (int v = 0; v < vectors; v++) \
                        sums[r][v] += from[r][i] * *(const Sum *)(weights + v * width); \
            } \
            if (block >= 0) ahead->count -= (ahead->next[block] = next) >= ahead->end[block]; \
        } \
        for (int r = 0; r < rows; r++) \
            for (int v = 0; v < vectors; v++) *(Sum *)(y + r * y_row + v * width) = sums[r][v]; \
    } \
    INLINE void name##s(const Contraction *c, const float *x, const float *w, float *y, \
                        const int vectors, int accumulate, Ahead *ahead) { \
        for (int64_t p = 0, rows; p < c->positions; p += rows) { \
            int64_t left = c->positions - p; \
            rows = left <= MAX_ROWS ? left : left < 2 * MAX_ROWS ? (left + 1) / 2 : MAX_ROWS; \
            float *to = y + p * c->groups * c->outputs; \
            switch (rows) { /* a constant count lets the compiler unroll */ \
                case 6: name(c, x, w, to, c->starts + p, 6, vectors, accumulate, ahead); break; \
                case 5: name(c, x, w, to, c->starts + p, 5, vectors, accumulate, ahead); break; \
                case 4: name(c, x, w, to, c->starts + p, 4, vectors, accumulate, ahead); break; \
                case 3: name(c, x, w, to, c->starts + p, 3, vectors, accumulate, ahead); break; \
                case 2: name(c, x, w, to, c->starts + p, 2, vectors, accumulate, ahead); break; \
                default: name(c, x, w, to, c->starts + p, 1, vectors, accumulate, ahead); \
            } \
        } \
    }
DEFINE_TILE(vector_tile, Vector, LANES)
DEFINE_TILE(quad_tile, Quad, 4)
DEFINE_TILE(pair_tile, Pair, 2)
DEFINE_TILE(scalar_tile, float, 1)

/* One output in a group: its weights are contiguous, so the inputs fill the lanes. */
INLINE void dot_products(const Contraction *c, const float *x, const float *w, float *y, int accumulate) {
    for (int64_t p = 0; p < c->positions; p++, y += c->groups) {
        Vector sums = {0};
        float rest = accumulate ? *y : 0;
        for (int64_t tap = 0; tap < c->tap_count; tap++) {
            const float *from = x + c->starts[p] + c->taps[tap], *weights = w + tap * c->groups * c->inputs;
            int64_t i = 0;
            for (; i + LANES <= c->depth; i += LANES) sums += *(const Vector *)(from + i) * *(const Vector *)(weights + i);
            for (; i < c->depth; i++) rest += from[i] * weights[i];
        }
        *y = ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7])) + rest;
    }
}

/* One channel in each group: the groups themselves fill the lanes. */
INLINE void depthwise(const Contraction *c, const float *restrict x, const float *restrict w,
                      float *restrict y, int accumulate) {
    const int64_t groups = c->groups;
    for (int64_t p = 0; p < c->positions; p++, y += groups) {
        const float *from = x + c->starts[p];
        int64_t g = 0;
        for (; g + LANES <= groups; g += LANES) {
            Vector sum = accumulate ? *(Vector *)(y + g) : (Vector){0};
            for (int64_t tap = 0; tap < c->tap_count; tap++)
                sum += *(const Vector *)(from + c->taps[tap] + g) * *(const Vector *)(w + tap * groups + g);
            *(Vector *)(y + g) = sum;
        }
        for (; g < groups; g++) {
            float sum = accumulate ? y[g] : 0;
            for (int64_t tap = 0; tap < c->tap_count; tap++) sum += from[c->taps[tap] + g] * w[tap * groups + g];
            y[g] = sum;
        }
    }
}

INLINE void contract_any(const Contraction *c, const float *x, const float *w, float *y, int accumulate, Ahead *ahead) {
    if (c->inputs == 1 && c->outputs == 1) {
        depthwise(c, x, w, y, accumulate);
        return;
    }
    for (int64_t g = 0; g < c->groups; g++, x += c->inputs, w += c->inputs * c->outputs, y += c->outputs) {
        if (c->outputs == 1 && c->depth >= 2 * LANES) {
            dot_products(c, x, w, y, accumulate);
            continue;
        }
        int64_t o = 0;
        for (; o + 2 * LANES <= c->outputs; o += 2 * LANES) vector_tiles(c, x, w + o, y + o, 2, accumulate, ahead);
        for (; o + LANES <= c->outputs; o += LANES) vector_tiles(c, x, w + o, y + o, 1, accumulate, ahead);
        for (; o + 4 <= c->outputs; o += 4) quad_tiles(c, x, w + o, y + o, 1, accumulate, ahead);
        for (; o + 2 <= c->outputs; o += 2) pair_tiles(c, x, w + o, y + o, 1, accumulate, ahead);
        for (; o < c->outputs; o++) scalar_tiles(c, x, w + o, y + o, 1, accumulate, ahead);
    }
}

#if HAS_AVX2_KERNELS
AVX2 static void contract_avx2(const Contraction *c, const float *x, const float *w, float *y, int accumulate, Ahead *ahead) {
    contract_any(c, x, w, y, accumulate, ahead);
}
#endif

static void contract(const Contraction *c, const float *x, const float *w, float *y, int accumulate, Ahead *ahead) {
#if HAS_AVX2_KERNELS
    if (use_avx2) {
        contract_avx2(c, x, w, y, accumulate, ahead);
        return;
    }
#endif
    contract_any(c, x, w, y, accumulate, ahead);
}
