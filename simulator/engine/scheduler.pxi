# Shares the units of each task among host threads. Threads live for one run, so `fork` is safe.

cdef extern from "engine/threads.h" nogil:
    i64 atomic_add(i64 *counter, i64 amount)
    i64 atomic_get(i64 *counter)
    double seconds_now()
    int sched_yield()

cdef extern from "engine/cpu.h" nogil:
    void prefetch(const char *first, i64 size)

cdef extern from "engine/half.h" nogil:
    uint64_t next_random(uint64_t *state)

cdef extern from "engine/contraction.h" nogil:
    enum: OPERANDS
    ctypedef struct Ahead:
        const char *next[OPERANDS]
        const char *end[OPERANDS]
        int count

cdef enum:
    # A thread claims a share of the clusters that are left. Large claims are cheap, and small ones even out the end.
    CLAIMS_PER_THREAD = 3
    SMALLEST_SHARE = 128
    LARGEST_CLAIM = 64  # in units, as Ctrl-C waits for one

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
    cdef const i64[::1] order  # of the units, cluster after cluster
    cdef const i64[::1] cluster_starts  # of each cluster in that order, and the end
    cdef bint is_clustered  # or else each unit is a cluster
    cdef readonly bint follows

    def set_clusters(self, order, starts, follows):
        """A task that `follows` may start on a cluster of tiles as soon as the one before has done that cluster."""
        self.order, self.cluster_starts, self.is_clustered, self.follows = order, starts, True, follows

    @cython.final
    cdef inline i64 cluster_count(self) noexcept nogil:
        return self.cluster_starts.shape[0] - 1 if self.is_clustered else self.units

    @cython.final
    cdef inline i64 start_of(self, i64 cluster) noexcept nogil:
        return self.cluster_starts[cluster] if self.is_clustered else cluster

    @cython.final
    cdef inline i64 unit_at(self, i64 position) noexcept nogil:
        return self.order[position] if self.is_clustered else position

    cdef void prepare(self, i64 unit, i64 trip, Scratch *scratch) noexcept nogil:
        """Tiles lie far apart on the host, so its memory is asked for a unit's bytes while the one before runs."""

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


@cython.final
cdef class _Run:
    cdef Entry *entries
    cdef i64 count
    cdef i64 threads
    cdef i64 stopped
    cdef i64 failed
    cdef bint rounds_stochastically
    cdef uint64_t seed
    cdef uint64_t iteration_seed

    def __cinit__(self, list tasks, threads, seed, rounds_stochastically, iteration_seed):
        self.rounds_stochastically, self.seed, self.iteration_seed = rounds_stochastically, seed, iteration_seed
        self.count, self.threads = len(tasks), threads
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
        cdef i64 first = 0, end
        cdef double next_watch = seconds_now() + SIGNAL_SECONDS
        memset(&scratch, 0, sizeof(scratch))
        scratch.rounds_stochastically, scratch.iteration_seed = self.rounds_stochastically, self.iteration_seed
        try:
            with nogil:
                while first < self.count:
                    end = first + 1
                    while end < self.count and (<Task>self.entries[end].task).follows:
                        end += 1
                    self.share(first, end, &scratch, &next_watch if watches_signals else NULL)
                    first = end
        finally:
            release(&scratch)

    cdef int share(self, i64 first, i64 end, Scratch *scratch, double *next_watch) except -1 nogil:
        """Claims clusters of tiles, and takes each through some entries, until all are done."""
        cdef Entry *entry = &self.entries[first]
        cdef i64 clusters = (<Task>entry.task).cluster_count()
        cdef i64 left, batch, claimed, last, cluster, index
        while atomic_get(&entry.finished) < clusters and not atomic_get(&self.stopped):
            if next_watch != NULL and seconds_now() > next_watch[0]:
                next_watch[0] = seconds_now() + SIGNAL_SECONDS
                with gil:
                    PyErr_CheckSignals()
            left = clusters - atomic_get(&entry.claimed)
            if left <= 0:
                sched_yield()
                continue
            batch = max(left // (CLAIMS_PER_THREAD * self.threads), clusters // SMALLEST_SHARE)
            batch = min(batch, LARGEST_CLAIM * clusters // (<Task>entry.task).units) + 1
            claimed = atomic_add(&entry.claimed, batch)
            last = max(claimed, min(claimed + batch, clusters))
            if end == first + 1:
                self.perform(first, claimed, last, scratch)
            else:
                for cluster in range(claimed, last):
                    for index in range(first, end):
                        self.perform(index, cluster, cluster + 1, scratch)
            atomic_add(&entry.finished, last - claimed)
        return 0

    cdef inline void perform(self, i64 index, i64 first, i64 last, Scratch *scratch) noexcept nogil:
        """An entry's units on some clusters."""
        cdef PyObject *task = self.entries[index].task
        cdef i64 trip = self.entries[index].trip, position, unit
        cdef uint64_t seed = mixed(self.seed, index)
        for position in range((<Task>task).start_of(first), (<Task>task).start_of(last)):
            if atomic_get(&self.stopped):
                return
            if position + 1 < (<Task>task).units and not (<Task>task).follows:
                (<Task>task).prepare((<Task>task).unit_at(position + 1), trip, scratch)
            # Each unit has its own random sequence, so the thread that takes it makes no difference.
            unit = (<Task>task).unit_at(position)
            scratch.rng_state = mixed(seed, unit)
            if not (<Task>task).perform(unit, trip, scratch):
                atomic_add(&self.failed, 1)
                atomic_add(&self.stopped, 1)


def run(list tasks, int threads, seed=0, rounds_stochastically=False, iteration_seed=0):
    """Perform `(task, trip)` pairs in order, and give the task that trapped, if one did.

    Ctrl-C stops it between units of work.
    """
    cdef _Run job = _Run(tasks, threads, seed, rounds_stochastically, iteration_seed)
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
    trapped = [task for task, _ in tasks if task.has_trapped]
    if not trapped:
        raise MemoryError("the host has no memory left for the simulation")
    for task in trapped:
        task.has_trapped = False
    return trapped[0]
