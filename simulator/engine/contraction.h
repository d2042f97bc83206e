/* The multiply-accumulate kernel, for each instruction set. */
#pragma once
#include "cpu.h"

typedef struct {
    const int64_t *starts; /* of each position's window in the activations */
    const int64_t *taps;   /* of each tap, from there */
    int64_t positions, tap_count, groups, inputs, outputs;
    int64_t depth; /* how many of the inputs to take */
} Contraction;

/* The next tile's operands. The host's memory fetches them while the products go on. */
enum { OPERANDS = 3 };
typedef struct {
    const char *next[OPERANDS], *end[OPERANDS];
    int count;
} Ahead;

typedef void (*Contract)(const Contraction *c, const float *x, const float *w, float *y, int accumulate, Ahead *ahead);
typedef float Floats4 __attribute__((vector_size(16), aligned(4)));
typedef float Floats8 __attribute__((vector_size(32), aligned(4)));
typedef float Floats16 __attribute__((vector_size(64), aligned(4)));

enum { MOST_ROWS = 8, CHAINS = 4 }; /* a sum waits for its last term, so several must grow at once */

/* Each set says how to load and store the first `n` lanes of a vector, and how many rows of two vectors its registers hold. */
INLINE Floats4 load_portable(const float *from, int n) {
    return n == 4 ? *(const Floats4 *)from : (Floats4){from[0], n > 1 ? from[1] : 0, n > 2 ? from[2] : 0};
}
INLINE void store_portable(float *to, Floats4 lanes, int n) { memcpy(to, &lanes, n * sizeof(float)); }
#define SET(name) name##_portable
#define TARGET
#define Vector Floats4
#define WIDE_ROWS (IS_X86 ? 6 : MOST_ROWS)
#ifdef __ARM_NEON
#include <arm_neon.h>
#define MULTIPLY_ADD(a, b, sum) vfmaq_f32(sum, a, b)
#else
#define MULTIPLY_ADD(a, b, sum) ((a) * (b) + (sum))
#endif
#include "contraction_loops.h"

#if IS_X86
FOR_AVX2 INLINE __m256i first_lanes(int n) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(n), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
FOR_AVX2 INLINE Floats8 load_avx2(const float *from, int n) {
    return __builtin_constant_p(n) && n == 8 ? _mm256_loadu_ps(from) : _mm256_maskload_ps(from, first_lanes(n));
}
FOR_AVX2 INLINE void store_avx2(float *to, Floats8 lanes, int n) {
    if (n == 8) *(Floats8 *)to = lanes;
    else _mm256_maskstore_ps(to, first_lanes(n), lanes);
}
#define SET(name) name##_avx2
#define TARGET FOR_AVX2
#define Vector Floats8
#define WIDE_ROWS 6
#define MULTIPLY_ADD _mm256_fmadd_ps
#include "contraction_loops.h"

FOR_AVX512 INLINE Floats16 load_avx512(const float *from, int n) { return _mm512_maskz_loadu_ps((1 << n) - 1, from); }
FOR_AVX512 INLINE void store_avx512(float *to, Floats16 lanes, int n) { _mm512_mask_storeu_ps(to, (1 << n) - 1, lanes); }
#define SET(name) name##_avx512
#define TARGET FOR_AVX512
#define Vector Floats16
#define WIDE_ROWS MOST_ROWS
#define MULTIPLY_ADD _mm512_fmadd_ps
#include "contraction_loops.h"
#endif

/* Wider vectors than the work can fill are slower, as more of their loads span two cache lines. */
static Contract kernel_for(int64_t lanes) {
#if IS_X86
    if (instruction_set >= AVX2) return instruction_set == AVX512 && lanes > 8 ? contract_avx512 : contract_avx2;
#endif
    return contract_portable;
}
