/* Arithmetic on strips of lanes. A lane is a float for either float type, and else an int64. */
#pragma once
#include <math.h>
#include "half.h"

#define STRIP 256 /* lanes in a register */

typedef void (*LaneOp)(void *to, const void *first, const void *second, const void *third, int64_t n);
typedef struct { const char *name; LaneOp op; } NamedOp;

#define WRAP(operator) (int64_t)((uint64_t)a operator (uint64_t)b)

/* name, lanes of the first argument, of the others, of the result, and the result itself.
   A NaN in any argument of max, min and clamp gives NaN, as in torch. */
#define LANE_OPS(X) \
    X(add_f, float, float, float, a + b) \
    X(sub_f, float, float, float, a - b) \
    X(mul_f, float, float, float, a * b) \
    X(fma_f, float, float, float, fmaf(a, b, c)) \
    X(div_f, float, float, float, a / b) \
    X(pow_f, float, float, float, powf(a, b)) \
    X(max_f, float, float, float, (a > b) | (a != a) ? a : b) \
    X(min_f, float, float, float, (a < b) | (a != a) ? a : b) \
    X(clamp_f, float, float, float, clamp(a, b, c)) \
    X(relu_f, float, float, float, a < 0 ? 0 : a) \
    X(neg_f, float, float, float, -a) \
    X(abs_f, float, float, float, fabsf(a)) \
    X(floor_f, float, float, float, floorf(a)) \
    X(ceil_f, float, float, float, ceilf(a)) \
    X(round_f, float, float, float, rintf(a)) \
    X(trunc_f, float, float, float, truncf(a)) \
    X(exp_f, float, float, float, expf(a)) \
    X(expm1_f, float, float, float, expm1f(a)) \
    X(log_f, float, float, float, logf(a)) \
    X(log1p_f, float, float, float, log1pf(a)) \
    X(tanh_f, float, float, float, tanhf(a)) \
    X(sigmoid_f, float, float, float, 1 / (1 + expf(-a))) \
    X(silu_f, float, float, float, a / (1 + expf(-a))) \
    X(erf_f, float, float, float, erff(a)) \
    X(gelu_f, float, float, float, 0.5f * a * (1 + erff(a * 0.70710678f))) \
    X(gelu_tanh_f, float, float, float, 0.5f * a * (1 + tanhf(0.79788456f * (a + 0.044715f * a * a * a)))) \
    X(reciprocal_f, float, float, float, 1 / a) \
    X(sqrt_f, float, float, float, sqrtf(a)) \
    X(rsqrt_f, float, float, float, 1 / sqrtf(a)) \
    X(sin_f, float, float, float, sinf(a)) \
    X(cos_f, float, float, float, cosf(a)) \
    X(where_f, int64_t, float, float, a ? b : c) \
    X(add_i, int64_t, int64_t, int64_t, WRAP(+)) \
    X(sub_i, int64_t, int64_t, int64_t, WRAP(-)) \
    X(mul_i, int64_t, int64_t, int64_t, WRAP(*)) \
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
    X(i_to_i, int64_t, int64_t, int64_t, a) \
    X(i_to_bool, int64_t, int64_t, int64_t, a != 0) \
    X(load_bool, uint8_t, uint8_t, int64_t, a != 0) \
    X(store_bool, int64_t, int64_t, uint8_t, a != 0) \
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

#define INTEGER_TYPE(X, type) \
    X(load_##type, type##_t, type##_t, int64_t, a) \
    X(store_##type, int64_t, int64_t, type##_t, (type##_t)a)

INLINE float clamp(float value, float lo, float hi) {
    value = (value > lo) | (value != value) ? value : lo;
    return (value < hi) | (value != value) ? value : hi;
}

/* NaN comes last, and both zeros are one. */
INLINE int64_t sort_key(float value) {
    int64_t size = ((FloatBits){.value = value}).bits & 0x7fffffff;
    return value != value ? 0x7fffffff : value < 0 ? -size : size;
}

/* Callers repeat the first argument in place of any that an op lacks. */
#define DEFINE_OP(name, First, Other, Result, expression) \
    static void lane_##name(void *to, const void *first, const void *second, const void *third, int64_t n) { \
        for (int64_t i = 0; i < n; i++) { \
            First a = ((const First *)first)[i]; \
            Other b = ((const Other *)second)[i], c = ((const Other *)third)[i]; \
            (void)b, (void)c; \
            ((Result *)to)[i] = (expression); \
        } \
    }
LANE_OPS(DEFINE_OP)

static void load_float16(void *to, const void *from, const void *b, const void *c, int64_t n) {
    widen_halves(to, from, n);
}

static void store_float16(void *to, const void *from, const void *b, const void *c, int64_t n) {
    narrow_to_halves(to, from, n);
}

#define NAME_OP(name, ...) {#name, lane_##name},
static const NamedOp lane_ops[] = {
    LANE_OPS(NAME_OP) {"load_float16", load_float16}, {"store_float16", store_float16}, {NULL, NULL}
};
