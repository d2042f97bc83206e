/* Arithmetic on strips of lanes. A lane is a float for any float type, and else an int64. */
#pragma once
#include <math.h>
#include "activations.h"
#include "division.h"
#include "half.h"
#include "narrow.h"
#include "special.h"

#define STRIP 256 /* lanes in a register */

typedef void (*LaneOp)(void *to, const void *first, const void *second, const void *third, int64_t n);
typedef struct { const char *name; LaneOp kernels[INSTRUCTION_SETS]; } NamedOp;

#define WRAP(operator) (int64_t)((uint64_t)a operator (uint64_t)b)

/* name, lanes of the first argument, of the others, of the result, and the result itself.
   A NaN in any argument of max, min and clamp gives NaN, as in torch. fmax and fmin give the other. */
#define LANE_OPS(X) \
    X(add_f, float, float, float, a + b) \
    X(sub_f, float, float, float, a - b) \
    X(mul_f, float, float, float, a * b) \
    X(fma_f, float, float, float, fmaf(a, b, c)) \
    X(div_f, float, float, float, a / b) \
    X(pow_f, float, float, float, powf(a, b)) \
    X(max_f, float, float, float, (a > b) | (a != a) ? a : b) \
    X(min_f, float, float, float, (a < b) | (a != a) ? a : b) \
    X(fmax_f, float, float, float, (a > b) | (b != b) ? a : b) \
    X(fmin_f, float, float, float, (a < b) | (b != b) ? a : b) \
    X(clamp_f, float, float, float, clamp(a, b, c)) \
    X(saturate_f, float, float, float, clamp(a * b, -c, c)) \
    X(relu_f, float, float, float, a < 0 ? 0 : a) \
    X(neg_f, float, float, float, -a) \
    X(abs_f, float, float, float, fabsf(a)) \
    X(floor_f, float, float, float, floorf(a)) \
    X(ceil_f, float, float, float, ceilf(a)) \
    X(round_f, float, float, float, rintf(a)) \
    X(trunc_f, float, float, float, truncf(a)) \
    X(exp_f, float, float, float, plain_exp(a)) \
    X(expm1_f, float, float, float, expm1f(a)) \
    X(log_f, float, float, float, logf(a)) \
    X(log1p_f, float, float, float, log1pf(a)) \
    X(tanh_f, float, float, float, plain_tanh(a)) \
    X(sigmoid_f, float, float, float, 1 / (1 + plain_exp(-a))) \
    X(silu_f, float, float, float, a / (1 + plain_exp(-a))) \
    X(erf_f, float, float, float, plain_erf(a)) \
    X(gelu_f, float, float, float, 0.5f * a * (1 + plain_erf(a * 0.70710678f))) \
    X(gelu_tanh_f, float, float, float, 0.5f * a * (1 + plain_tanh(0.79788456f * (a + 0.044715f * a * a * a)))) \
    X(reciprocal_f, float, float, float, 1 / a) \
    X(sqrt_f, float, float, float, sqrtf(a)) \
    X(rsqrt_f, float, float, float, 1 / sqrtf(a)) \
    X(sin_f, float, float, float, sinf(a)) \
    X(cos_f, float, float, float, cosf(a)) \
    X(exp2_f, float, float, float, exp2f(a)) \
    X(log2_f, float, float, float, log2f(a)) \
    X(log10_f, float, float, float, log10f(a)) \
    X(tan_f, float, float, float, tanf(a)) \
    X(asin_f, float, float, float, asinf(a)) \
    X(acos_f, float, float, float, acosf(a)) \
    X(atan_f, float, float, float, atanf(a)) \
    X(sinh_f, float, float, float, sinhf(a)) \
    X(cosh_f, float, float, float, coshf(a)) \
    X(asinh_f, float, float, float, asinhf(a)) \
    X(acosh_f, float, float, float, acoshf(a)) \
    X(atanh_f, float, float, float, atanhf(a)) \
    X(erfc_f, float, float, float, erfcf(a)) \
    X(atan2_f, float, float, float, atan2f(a, b)) \
    X(hypot_f, float, float, float, hypotf(a, b)) \
    X(copysign_f, float, float, float, copysignf(a, b)) \
    X(nextafter_f, float, float, float, nextafterf(a, b)) \
    X(fmod_f, float, float, float, fmodf(a, b)) \
    X(remainder_f, float, float, float, float_remainder(a, b)) \
    X(floor_divide_f, float, float, float, float_floor_divide(a, b)) \
    X(logb_f, float, float, float, logbf(a)) \
    X(ldexp_f, float, float, float, ldexpf(a, (int)fmaxf(fminf(b, 512), -512))) \
    X(lgamma_f, float, float, float, log_gamma(a)) \
    X(digamma_f, float, float, float, digamma(a)) \
    X(erfcx_f, float, float, float, scaled_erfc(a)) \
    X(erfinv_f, float, float, float, inverse_erf(a)) \
    X(ndtri_f, float, float, float, -M_SQRT2 * inverse_erfc(2. * a)) \
    X(i0e_f, float, float, float, scaled_bessel_i(0, a)) \
    X(i1e_f, float, float, float, scaled_bessel_i(1, a)) \
    X(k0e_f, float, float, float, scaled_bessel_k(0, a)) \
    X(k1e_f, float, float, float, scaled_bessel_k(1, a)) \
    X(j0_f, float, float, float, j0(a)) \
    X(j1_f, float, float, float, j1(a)) \
    X(y0_f, float, float, float, y0(a)) \
    X(y1_f, float, float, float, y1(a)) \
    X(zeta_f, float, float, float, hurwitz_zeta(a, b)) \
    X(igamma_f, float, float, float, incomplete_gamma(a, b, 0)) \
    X(igammac_f, float, float, float, incomplete_gamma(a, b, 1)) \
    X(where_f, int64_t, float, float, a ? b : c) \
    X(add_i, int64_t, int64_t, int64_t, WRAP(+)) \
    X(sub_i, int64_t, int64_t, int64_t, WRAP(-)) \
    X(mul_i, int64_t, int64_t, int64_t, WRAP(*)) \
    X(div_i, int64_t, int64_t, int64_t, quotient(a, b)) \
    X(floor_divide_i, int64_t, int64_t, int64_t, quotient(a, b) - is_rounded_up(a, b)) \
    X(fmod_i, int64_t, int64_t, int64_t, residue(a, b)) \
    X(remainder_i, int64_t, int64_t, int64_t, residue(a, b) + is_rounded_up(a, b) * b) \
    X(pow_i, int64_t, int64_t, int64_t, integer_power(a, b)) \
    X(gcd_i, int64_t, int64_t, int64_t, common_divisor(a, b)) \
    X(shift_left_i, int64_t, int64_t, int64_t, (uint64_t)b < 64 ? (int64_t)((uint64_t)a << b) : 0) \
    X(shift_right_i, int64_t, int64_t, int64_t, a >> ((uint64_t)b < 64 ? b : 63)) \
    X(max_i, int64_t, int64_t, int64_t, a > b ? a : b) \
    X(min_i, int64_t, int64_t, int64_t, a < b ? a : b) \
    X(clamp_i, int64_t, int64_t, int64_t, (a > b ? a : b) < c ? (a > b ? a : b) : c) \
    X(relu_i, int64_t, int64_t, int64_t, a < 0 ? 0 : a) \
    X(neg_i, int64_t, int64_t, int64_t, (int64_t)-(uint64_t)a) \
    X(abs_i, int64_t, int64_t, int64_t, a < 0 ? (int64_t)-(uint64_t)a : a) \
    X(and_i, int64_t, int64_t, int64_t, a & b) \
    X(or_i, int64_t, int64_t, int64_t, a | b) \
    X(xor_i, int64_t, int64_t, int64_t, a ^ b) \
    X(where_i, int64_t, int64_t, int64_t, a ? b : c) \
    COMPARISONS(X, _f, float) \
    COMPARISONS(X, _i, int64_t) \
    X(order_f, float, float, int64_t, sort_key(a)) \
    X(f_to_f, float, float, float, a) \
    X(f_to_i, float, float, int64_t, fabsf(a) < 0x1p63f ? (int64_t)a : INT64_MIN) \
    X(f_to_bool, float, float, int64_t, a != 0) \
    X(i_to_f, int64_t, int64_t, float, (float)a) \
    X(int8_to_f, int8_t, int8_t, float, a) \
    X(uint8_to_f, uint8_t, uint8_t, float, a) \
    X(i_to_i, int64_t, int64_t, int64_t, a) \
    X(i_to_bool, int64_t, int64_t, int64_t, a != 0) \
    X(load_bool, uint8_t, uint8_t, int64_t, a != 0) \
    X(store_bool, int64_t, int64_t, uint8_t, a != 0) \
    X(load_bfloat16, uint16_t, uint16_t, float, bfloat_to_float(a)) \
    X(store_bfloat16, float, float, uint16_t, float_to_bfloat(a)) \
    FLOAT8_TYPE(X, e4m3fnuz, E4M3FNUZ) \
    FLOAT8_TYPE(X, e5m2fnuz, E5M2FNUZ) \
    FLOAT8_TYPE(X, e4m3fn, E4M3FN) \
    FLOAT8_TYPE(X, e5m2, E5M2) \
    INTEGER_TYPE(X, uint8) \
    INTEGER_TYPE(X, int8) \
    INTEGER_TYPE(X, int16) \
    INTEGER_TYPE(X, int32)

#define COMPARISONS(X, suffix, lane) \
    X(eq##suffix, lane, lane, int64_t, a == b) \
    X(ne##suffix, lane, lane, int64_t, a != b) \
    X(lt##suffix, lane, lane, int64_t, a < b) \
    X(le##suffix, lane, lane, int64_t, a <= b) \
    X(gt##suffix, lane, lane, int64_t, a > b) \
    X(ge##suffix, lane, lane, int64_t, a >= b)

#define FLOAT8_TYPE(X, name, form) \
    X(load_float8_##name, uint8_t, uint8_t, float, float8_to_float(a, form)) \
    X(store_float8_##name, float, float, uint8_t, float_to_float8(a, form))

#define INTEGER_TYPE(X, type) \
    X(load_##type, type##_t, type##_t, int64_t, a) \
    X(store_##type, int64_t, int64_t, type##_t, (type##_t)a)

INLINE float clamp(float value, float lo, float hi) {
    float bounded = value < lo ? lo : value;
    bounded = bounded > hi ? hi : bounded;
    return __builtin_isunordered(lo, hi) ? NAN : bounded;
}

/* NaN comes last, and both zeros are one. */
INLINE int64_t sort_key(float value) {
    int64_t size = ((FloatBits){.value = value}).bits & 0x7fffffff;
    return value != value ? 0x7fffffff : value < 0 ? -size : size;
}

/* Callers repeat the first argument in place of any that an op lacks.
   The result may take an argument's place, but never overlaps part of one. */
#define DEFINE_LOOP(name, First, Other, Result, expression) \
    static void name(void *to, const void *first, const void *second, const void *third, int64_t n) { \
        INDEPENDENT for (int64_t i = 0; i < n; i++) { \
            First a = ((const First *)first)[i]; \
            Other b = ((const Other *)second)[i], c = ((const Other *)third)[i]; \
            (void)b, (void)c; \
            ((Result *)to)[i] = (expression); \
        } \
    }
#if IS_X86
#define DEFINE_OP(name, ...) \
    DEFINE_LOOP(portable_##name, __VA_ARGS__) \
    FOR_AVX2 DEFINE_LOOP(avx2_##name, __VA_ARGS__) \
    FOR_AVX512 DEFINE_LOOP(avx512_##name, __VA_ARGS__)
#define NAME_OP(name, ...) {#name, {portable_##name, avx2_##name, avx512_##name}},
#else
#define DEFINE_OP(name, ...) DEFINE_LOOP(portable_##name, __VA_ARGS__)
#define NAME_OP(name, ...) {#name, {portable_##name}},
#endif
LANE_OPS(DEFINE_OP)

static void load_float16(void *to, const void *from, const void *b, const void *c, int64_t n) {
    widen_halves(to, from, n);
}

static void store_float16(void *to, const void *from, const void *b, const void *c, int64_t n) {
    narrow_to_halves(to, from, n);
}

static const NamedOp lane_ops[] = {
    LANE_OPS(NAME_OP)
    {"load_float16", {load_float16, load_float16, load_float16}},
    {"store_float16", {store_float16, store_float16, store_float16}},
    {NULL},
};
