/* Chooses kernels for the host's CPU at run time. */
#pragma once
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#define HAS_AVX2_KERNELS 1
#define AVX2 __attribute__((target("avx2,fma,f16c")))
#define AVX2_UNFUSED __attribute__((target("avx2"))) /* rounds as the portable code does */
static int cpu_has_avx2(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
#else
#define HAS_AVX2_KERNELS 0
#define AVX2_UNFUSED
static int cpu_has_avx2(void) { return 0; }
#endif

#define INLINE static inline __attribute__((always_inline))

/* Tells the compiler that no trip of a loop reads what another one writes. */
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

static int use_avx2;
