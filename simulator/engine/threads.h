/* The few atomic operations that the scheduler needs. */
#include <sched.h>
#include <stdint.h>
#include <time.h>

static inline int64_t atomic_add(int64_t *counter, int64_t amount) {
    return __atomic_fetch_add(counter, amount, __ATOMIC_ACQ_REL);
}

static inline int64_t atomic_get(int64_t *counter) {
    return __atomic_load_n(counter, __ATOMIC_ACQUIRE);
}

static inline double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}
