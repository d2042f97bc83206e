/* Conversions between float16 and float32. Both paths round to nearest, ties to even. */
#pragma once
#include "cpu.h"

typedef union { float value; uint32_t bits; } FloatBits;

INLINE float half_to_float(uint16_t half) {
    uint32_t magnitude = half & 0x7fff;
    FloatBits result = {.bits = magnitude << 13};
    if (magnitude >= 0x7c00) result.bits |= 0x7f800000;
    else result.value *= 0x1p112f; /* rebiases the exponent, subnormals too */
    result.bits |= (uint32_t)(half & 0x8000) << 16;
    return result.value;
}

INLINE uint16_t float_to_half(float value) {
    FloatBits given = {.value = value};
    uint16_t sign = given.bits >> 16 & 0x8000;
    given.bits &= 0x7fffffff;
    if (given.bits >= 0x47800000) return sign | (given.bits > 0x7f800000 ? 0x7e00 : 0x7c00);
    if (given.bits < 0x38800000) {
        given.value += 0.5f; /* leaves the subnormal's bits, rounded, at the bottom */
        return sign | (given.bits - 0x3f000000);
    }
    return sign | (given.bits - 0x38000000 + 0xfff + (given.bits >> 13 & 1)) >> 13;
}

#if IS_X86
FOR_AVX2 static int64_t widen_halves_avx2(float *to, const uint16_t *from, int64_t n) {
    int64_t i = 0;
    for (; i + 8 <= n; i += 8)
        _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(from + i))));
    return i;
}

FOR_AVX2 static int64_t narrow_to_halves_avx2(uint16_t *to, const float *from, int64_t n) {
    int64_t i = 0;
    for (; i + 8 <= n; i += 8)
        _mm_storeu_si128((__m128i *)(to + i), _mm256_cvtps_ph(_mm256_loadu_ps(from + i), 0));
    return i;
}
#endif

static void widen_halves(float *to, const uint16_t *from, int64_t n) {
    int64_t i = 0;
#if IS_X86
    if (instruction_set >= AVX2) i = widen_halves_avx2(to, from, n);
#endif
    for (; i < n; i++) to[i] = half_to_float(from[i]);
}

static void narrow_to_halves(uint16_t *to, const float *from, int64_t n) {
    int64_t i = 0;
#if IS_X86
    if (instruction_set >= AVX2) i = narrow_to_halves_avx2(to, from, n);
#endif
    for (; i < n; i++) to[i] = float_to_half(from[i]);
}

/* The next number of a SplitMix64 sequence. */
INLINE uint64_t next_random(uint64_t *state) {
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

/* Rounds away from zero with a probability equal to the fraction that is cut off, so without bias. */
static void narrow_stochastically(uint16_t *to, const float *from, int64_t n, uint64_t *state) {
    for (int64_t i = 0; i < n; i++) {
        FloatBits given = {.value = from[i]};
        uint32_t magnitude = given.bits & 0x7fffffff, noise = next_random(state) >> 32;
        if (magnitude < 0x38800000) {
            double steps = (given.value < 0 ? -given.value : given.value) * 0x1p24 + noise * 0x1p-32;
            to[i] = (given.bits >> 16 & 0x8000) | (uint16_t)steps;
            continue;
        }
        if (magnitude < 0x47800000) given.bits = (given.bits + (noise & 0x1fff)) & ~0x1fffu;
        to[i] = float_to_half(given.value);
    }
}
