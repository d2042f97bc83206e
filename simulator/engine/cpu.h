/* Kernels are compiled once for each instruction set, and the host's CPU chooses among them at run time. */
#pragma once
#include <stdint.h>
#include <string.h>

/* The portable kernels use what every CPU of the host's kind has: SSE2 on x86, and NEON on Arm. */
enum { PORTABLE, AVX2, AVX512, INSTRUCTION_SETS };

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#define IS_X86 1
#define FOR_AVX2 __attribute__((target("avx2,fma,f16c")))
#define FOR_AVX512 __attribute__((target("avx2,fma,f16c,avx512f,avx512vl,avx512bw,avx512dq")))
#define CPU_HAS __builtin_cpu_supports
static int best_instruction_set(void) {
    if (!CPU_HAS("avx2") || !CPU_HAS("fma")) return PORTABLE;
    return CPU_HAS("avx512vl") && CPU_HAS("avx512bw") && CPU_HAS("avx512dq") ? AVX512 : AVX2;
}
#else
#define IS_X86 0
static int best_instruction_set(void) { return PORTABLE; }
#endif

static int instruction_set;

#define INLINE static inline __attribute__((always_inline))

/* Tells the compiler that no trip of a loop reads what another one writes. */
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

enum { CACHE_LINE = 64 };

/* Asks the host's memory for some bytes before they are needed. */
INLINE void prefetch(const char *first, int64_t size) {
    for (const char *line = first - (uintptr_t)first % CACHE_LINE; line < first + size; line += CACHE_LINE)
        __builtin_prefetch(line);
}
