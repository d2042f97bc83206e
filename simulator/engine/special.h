/* Special functions that the C library lacks. They work in double, so that a float result is rounded once. */
#pragma once
#include <math.h>

#define ROOT_PI 1.7724538509055160
#define NEGLIGIBLE 1e-13 /* a term's share of a sum, below which a series ends */

/* Plain lgamma writes a global, which threads would share. */
static double log_gamma(double x) {
    int sign;
    return lgamma_r(x, &sign);
}

static double digamma(double x) {
    if (x == 0) return copysign(INFINITY, -x);
    if (x < 0) return x == floor(x) ? NAN : digamma(1 - x) - M_PI / tan(M_PI * (x - floor(x)));
    double sum = 0;
    for (; x < 12; x++) sum -= 1 / x;
    double r = 1 / (x * x);
    return sum + log(x) - 0.5 / x - r * (1. / 12 - r * (1. / 120 - r * (1. / 252 - r / 240)));
}

/* exp(x * x) * erfc(x) */
static double scaled_erfc(double x) {
    if (x < 25) return exp(x * x) * erfc(x);
    double r = 0.5 / (x * x);
    return (1 - r * (1 - 3 * r * (1 - 5 * r))) / (x * ROOT_PI);
}

/* Newton's method on log(erfc(x)), which is concave, so it descends to the root from above. */
static double inverse_erfc(double p) {
    if (p > 1) return p > 2 ? NAN : -inverse_erfc(2 - p);
    double x = sqrt(-log(p));
    for (int step = 0; step < 6 && isfinite(x); step++) x += log(erfc(x) / p) * scaled_erfc(x) * ROOT_PI / 2;
    return x;
}

static double inverse_erf(double y) {
    return fabs(y) < 1e-4 ? y * ROOT_PI / 2 : copysign(inverse_erfc(1 - fabs(y)), y);
}

/* exp(-|x|) * I(x), of order 0 or 1: by its power series, or far out by its asymptotic one. */
static double scaled_bessel_i(int order, double x) {
    double size = fabs(x), term, sum;
    if (size < 30) {
        sum = term = exp(-size) * (order ? size / 2 : 1);
        for (int k = 1; term > sum * NEGLIGIBLE; k++) sum += term *= size * size / (4 * k * (k + order));
    } else {
        sum = term = 1 / sqrt(2 * M_PI * size);
        for (int k = 1; k < 8; k++) sum += term *= ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k * size);
    }
    return order ? copysign(sum, x) : sum;
}

/* exp(x) * K(x), as the integral of exp(x - x cosh t) cosh(order t), by the trapezoid rule. */
static double scaled_bessel_k(int order, double x) {
    if (!(x > 0) || isinf(x)) return x == 0 ? INFINITY : x > 0 ? 0 : NAN;
    double step = fmin(0.25, 0.5 / sqrt(x)), sum = 0.5, term = 1;
    for (int k = 1; term > sum * NEGLIGIBLE; k++)
        sum += term = exp(-2 * x * pow(sinh(k * step / 2), 2)) * cosh(order * k * step);
    return sum * step;
}

/* The sum of (q + k) ** -s over k >= 0: some terms, and then the Euler-Maclaurin formula. */
static double hurwitz_zeta(double s, double q) {
    static const double weights[] = {1. / 12, -1. / 720, 1. / 30240, -1. / 1209600, 1. / 47900160};
    if (s <= 1) return s == 1 ? INFINITY : NAN;
    if (q <= 0 && q == floor(q)) return INFINITY;
    if (q <= 0 && s != floor(s)) return NAN;
    double sum = 0;
    for (int k = 0; k < 10 || q < 10; k++, q++) sum += pow(q, -s);
    double term = pow(q, -s);
    if (term == 0 && isinf(s + q)) return sum;
    sum += term * (q / (s - 1) + 0.5);
    term *= s / q;
    for (int k = 0; k < 5; k++) {
        sum += weights[k] * term;
        term *= (s + 2 * k + 1) * (s + 2 * k + 2) / (q * q);
    }
    return sum;
}

/* The share of the gamma integral of `a` that lies below `x`, or above it. */
static double incomplete_gamma(double a, double x, int is_upper) {
    if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || isinf(a)))) return NAN;
    if (a == 0 || isinf(x)) return !is_upper;
    if (x == 0 || isinf(a)) return is_upper;
    /* Both expansions take about sqrt(a) steps. Far out, the cube root of x is as good as normal. */
    if (a > 1e6) return erfc((is_upper ? 1 : -1) * (cbrt(x / a) - 1 + 1 / (9 * a)) * sqrt(4.5 * a)) / 2;
    double scale = exp(a * log(x) - x - log_gamma(a));
    if (x < a + 1) {
        double term = 1 / a, sum = term;
        for (int k = 1; term > sum * NEGLIGIBLE; k++) sum += term *= x / (a + k);
        return is_upper ? 1 - scale * sum : scale * sum;
    }
    double tail = 0; /* Legendre's continued fraction, from its far end */
    for (int k = 60 + 4 * (int)sqrt(a); k > 0; k--) tail = k * (a - k) / (x + 2 * k + 1 - a + tail);
    double upper = scale / (x + 1 - a + tail);
    return is_upper ? upper : 1 - upper;
}
