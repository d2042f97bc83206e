/* Division, remainders and integer powers, as torch rounds them. No argument makes them trap. */
#pragma once
#include <math.h>
#include <stdint.h>

/* Towards zero. The compiler guards against a divisor of zero, but padding lanes may still hold one. */
static inline int64_t quotient(int64_t a, int64_t b) {
    return b == 0 ? 0 : b == -1 ? (int64_t)-(uint64_t)a : a / b;
}

static inline int64_t residue(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }

static inline int64_t is_rounded_up(int64_t a, int64_t b) { return residue(a, b) != 0 && (a < 0) != (b < 0); }

static inline int64_t common_divisor(int64_t a, int64_t b) {
    while (b) {
        int64_t rest = residue(a, b);
        a = b, b = rest;
    }
    return a < 0 ? (int64_t)-(uint64_t)a : a;
}

static inline int64_t integer_power(int64_t base, int64_t exponent) {
    if (exponent < 0) return base != 1 && base != -1 ? 0 : exponent & 1 ? base : 1;
    uint64_t result = 1;
    for (uint64_t square = base; exponent; exponent >>= 1, square *= square)
        if (exponent & 1) result *= square;
    return (int64_t)result;
}

/* With the sign of the divisor. */
static inline float float_remainder(float a, float b) {
    float rest = fmodf(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/* By way of the exact remainder, as a / b may round up to a whole number. */
static inline float float_floor_divide(float a, float b) {
    if (b == 0) return a / b;
    float rest = fmodf(a, b), whole = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    return whole == 0 ? copysignf(0, a / b) : floorf(whole) + (whole - floorf(whole) > 0.5f);
}
