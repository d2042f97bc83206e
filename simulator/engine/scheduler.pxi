# Shares the units of each task among host threads. Threads live for one run, so `fork` is safe.

cdef extern from "engine/threads.h" nogil:
    i64 atomic_add(i64 *counter, i64 amount)
    i64 atomic_get(i64 *counter)
    double seconds_now()
    int sched_yield()
    void prefetch "__builtin_prefetch" (const void *address)

cdef extern from "engine/half.h" nogil:
    uint64_t next_random(uint64_t *state)

cdef extern from "engine/contraction.h" nogil:
    enum: FACTORS
    ctypedef struct Ahead:
        const char *next[FACTORS]
        const char *end[FACTORS]
        int count

cdef enum:
    CLAIMS_PER_TASK = 64  # few enough to be cheap, enough to even out the threads

cdef double SIGNAL_SECONDS = 0.05


cdef struct Growing:
    char *data
    i64 capacity


cdef inline bint reserve(Growing *array, i64 size) noexcept nogil:
    cdef char *larger
    if size > array.capacity:
        larger = <char *>realloc(array.data, 2 * size)
        if larger == NULL:
            return False
        array.data, array.capacity = larger, 2 * size
    return True


cdef struct Scratch:
    # One thread's working space. It stands for registers: nothing in it outlives a unit of work.
    Growing boxes
    Growing pending
    Growing registers
    bint rounds_stochastically  # to halves
    uint64_t rng_state
    uint64_t iteration_seed  # for random numbers that have a key
    Ahead ahead


cdef void release(Scratch *scratch) noexcept nogil:
    free(scratch.boxes.data)
    free(scratch.pending.data)
    free(scratch.registers.data)


cdef class Task:
    """Units of work that write to different places, so that any thread may take any of them."""

    cdef i64 units
    cdef public bint has_trapped
    cdef public i64 bad_index  # at which it trapped

    cdef bint perform(self, i64 unit, i64 trip, Scratch *scratch) noexcept nogil:
        """False if it trapped, or the host ran out of memory."""
        return True


cdef inline uint64_t mixed(uint64_t state, i64 value) noexcept nogil:
    state = next_random(&state) ^ <uint64_t>value
    return next_random(&state)


cdef struct Entry:
    PyObject *task
    i64 trip
    i64 claimed
    i64 finished
    char own_cache_line[32]


cdef class _Run:
    cdef Entry *entries
    cdef i64 count
    cdef i64 stopped
    cdef i64 failed
    cdef bint rounds_stochastically
    cdef uint64_t seed
    cdef uint64_t iteration_seed

    def __cinit__(self, list tasks, seed, rounds_stochastically, iteration_seed):
        self.rounds_stochastically, self.seed, self.iteration_seed = rounds_stochastically, seed, iteration_seed
        self.count = len(tasks)
        self.entries = <Entry *>calloc(self.count + 1, sizeof(Entry))
        if self.entries == NULL:
            raise MemoryError
        for index, (task, trip) in enumerate(tasks):
            self.entries[<i64>index].task = <PyObject *><Task?>task
            self.entries[<i64>index].trip = trip

    def __dealloc__(self):
        free(self.entries)

    def work(self, bint watches_signals):
        cdef Scratch scratch
        cdef i64 index
        cdef double next_watch = seconds_now() + SIGNAL_SECONDS
        memset(&scratch, 0, sizeof(scratch))
        scratch.rounds_stochastically, scratch.iteration_seed = self.rounds_stochastically, self.iteration_seed
        try:
            with nogil:
                for index in range(self.count):
                    self.share(&self.entries[index], &scratch, &next_watch if watches_signals else NULL)
        finally:
            release(&scratch)

    cdef int share(self, Entry *entry, Scratch *scratch, double *next_watch) except -1 nogil:
        cdef i64 units = (<Task>entry.task).units
        cdef i64 batch = units // CLAIMS_PER_TASK + 1
        cdef i64 first, last, unit
        while atomic_get(&entry.finished) < units and not atomic_get(&self.stopped):
            if next_watch != NULL and seconds_now() > next_watch[0]:
                next_watch[0] = seconds_now() + SIGNAL_SECONDS
                with gil:
                    PyErr_CheckSignals()
            if atomic_get(&entry.claimed) >= units:
                sched_yield()
                continue
            first = atomic_add(&entry.claimed, batch)
            last = max(first, min(first + batch, units))
            for unit in range(first, last):
                # Each unit has its own random sequence, so the thread that takes it makes no difference.
                scratch.rng_state = mixed(mixed(self.seed, entry - self.entries), unit)
                if not (<Task>entry.task).perform(unit, entry.trip, scratch):
                    atomic_add(&self.failed, 1)
                    atomic_add(&self.stopped, 1)
            atomic_add(&entry.finished, last - first)
        return 0


def run(list tasks, int threads, seed=0, rounds_stochastically=False, iteration_seed=0):
    """Perform `(task, trip)` pairs in order, and give the task that trapped, if one did.

    Ctrl-C stops it between units of work.
    """
    cdef _Run job = _Run(tasks, seed, rounds_stochastically, iteration_seed)
    helpers = []
    try:
        for _ in range(threads - 1):
            # The helper holds the tasks, in case a second Ctrl-C cuts the wait for it short.
            helper = threading.Thread(target=lambda _tasks: job.work(False), args=(tasks,))
            helper.start()
            helpers.append(helper)
        job.work(True)
    finally:
        atomic_add(&job.stopped, 1)
        for helper in helpers:
            helper.join()
    if not job.failed:
        return None
    for task, _ in tasks:
        if task.has_trapped:
            task.has_trapped = False
            return task
    raise MemoryError("the host has no memory left for the simulation")
