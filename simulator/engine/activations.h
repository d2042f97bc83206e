/* The functions that networks apply to whole tensors. Unlike libm's they have no branches, so loops over
   them use vectors. The polynomials are minimax fits, and each result is within 2 units in the last place. */
#pragma once
#include <math.h>
#include "half.h"

INLINE float power_of_two(int32_t exponent) { return ((FloatBits){.bits = (uint32_t)(exponent + 127) << 23}).value; }

INLINE float plain_exp(float x) {
    const float rounder = 0x1.8p23f; /* adding it leaves a whole number in the lowest bits */
    x = x < -104 ? -104 : x;
    x = x > 89 ? 89 : x;
    FloatBits shifted = {.value = x * 1.44269504f + rounder};
    int32_t doublings = (int32_t)(shifted.bits - 0x4b400000);
    float whole = shifted.value - rounder;
    float r = x - whole * 0.693359375f + whole * 2.12194440e-4f; /* ln 2 in two parts */
    float p = (((0.00139504862f * r + 0.00836888786f) * r + 0.0416662059f) * r + 0.166665189f) * r + 0.5f;
    /* In two steps, which reaches both subnormals and infinity. */
    return (p * r * r + r + 1) * power_of_two(doublings >> 1) * power_of_two(doublings - (doublings >> 1));
}

INLINE float plain_erf(float x) {
    float s = x * x, a = fabsf(x) > 4 ? 4 : fabsf(x);
    float p = ((7.88911954e-05f * s - 0.000802084128f) * s + 0.00518953534f) * s - 0.0268544446f;
    float near_zero = x + x * (((p * s + 0.112836002f) * s - 0.376126271f) * s + 0.128379166f);
    float q = ((0.000185574895f * a - 0.00293961575f) * a + 0.0218053512f) * a - 0.103037436f;
    float log_erfc = ((q * a - 0.638225602f) * a - 1.12704008f) * a - 0.000353708911f;
    float far = copysignf(1 - plain_exp(log_erfc), x);
    return a < 1 ? near_zero : far;
}

INLINE float plain_tanh(float x) {
    float s = x * x;
    float p = (((-0.00572081235f * s + 0.0206537986f) * s - 0.0537444289f) * s + 0.133315017f) * s - 0.333332843f;
    float near_zero = x + x * s * p, far = 1 - 2 / (plain_exp(2 * fabsf(x)) + 1);
    return copysignf(s < 0.39f ? near_zero : far, x);
}
