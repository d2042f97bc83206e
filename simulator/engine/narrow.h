/* Conversions between float32 and bfloat16 or float8. They round to nearest, ties to even, as torch's do. */
#pragma once
#include <math.h>

#include "activations.h"
#include "half.h"

INLINE float bfloat_to_float(uint16_t bits) { return ((FloatBits){.bits = (uint32_t)bits << 16}).value; }

INLINE uint16_t float_to_bfloat(float value) {
    uint32_t bits = ((FloatBits){.value = value}).bits;
    return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static void narrow_to_bfloats_stochastically(uint16_t *to, const float *from, int64_t n, uint64_t *state) {
    for (int64_t i = 0; i < n; i++) {
        uint32_t bits = ((FloatBits){.value = from[i]}).bits, noise = next_random(state) >> 48;
        to[i] = isfinite(from[i]) ? (bits + noise) >> 16 : float_to_bfloat(from[i]);
    }
}

/* The codes are those without the sign. An "fnuz" format has its only NaN where minus zero would be. */
typedef struct {
    int mantissa_bits, bias;
    uint32_t largest, overflow, nan;
} Float8;

#define E4M3FNUZ (Float8){3, 8, 0x7f, 0x80, 0x80}
#define E5M2FNUZ (Float8){2, 16, 0x7f, 0x80, 0x80}
#define E4M3FN (Float8){3, 7, 0x7e, 0x7e, 0x7f}
#define E5M2 (Float8){2, 15, 0x7b, 0x7c, 0x7f}

INLINE float float8_to_float(uint8_t code, Float8 form) {
    uint32_t size = code & 0x7f;
    FloatBits normal = {.bits = (size << (23 - form.mantissa_bits)) + ((uint32_t)(127 - form.bias) << 23)};
    float value = size >> form.mantissa_bits ? normal.value : size * power_of_two(1 - form.bias - form.mantissa_bits);
    value = size <= form.largest ? value : size == form.overflow ? INFINITY : NAN;
    return code == form.nan ? NAN : code & 0x80 ? -value : value;
}

INLINE uint8_t float_to_float8(float value, Float8 form) {
    const int dropped = 23 - form.mantissa_bits;
    uint32_t bits = ((FloatBits){.value = fabsf(value)}).bits, sign = signbit(value) ? 0x80 : 0;
    uint32_t size = (bits - ((uint32_t)(127 - form.bias) << 23) + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
    if (fabsf(value) < power_of_two(1 - form.bias))
        size = rintf(fabsf(value) * power_of_two(form.bias + form.mantissa_bits - 1));
    size = value != value ? form.nan : size > form.largest ? form.overflow : size;
    return !size && form.nan == 0x80 ? 0 : sign | size;
}
