# The threads that share a swarm's blocks. Each takes a contiguous range, so results merge in row order.

cdef enum:
    SPIN_COUNT = 20_000  # lock attempts before blocking, because a wakeup takes as long as many blocks
    JOB_TYPE_TIMERS = -1  # the other job types are HOOK_UPDATE and HOOK_FIXED_UPDATE


cdef struct Job:
    WorkerContext* worker
    int job_type
    Py_ssize_t first_block, end_block
    int64_t time_limit


@cython.final
@cython.internal
cdef class JobChannel:
    """Passes jobs to a worker thread. The thread that acquires `job_ready` executes the job."""

    cdef Job job
    cdef PyThread_type_lock job_ready, job_done
    cdef bint closed

    def __cinit__(self):
        self.job_ready, self.job_done = PyThread_allocate_lock(), PyThread_allocate_lock()
        if self.job_ready == NULL or self.job_done == NULL:
            raise_memory_error()
        PyThread_acquire_lock(self.job_ready, NOWAIT_LOCK)
        PyThread_acquire_lock(self.job_done, NOWAIT_LOCK)

    def __dealloc__(self):
        if self.job_ready != NULL:
            PyThread_free_lock(self.job_ready)
        if self.job_done != NULL:
            PyThread_free_lock(self.job_done)

    def run_worker_loop(self):
        with nogil:
            spin_then_acquire(self.job_ready)
            while not self.closed:
                execute_job(&self.job)
                PyThread_release_lock(self.job_done)
                spin_then_acquire(self.job_ready)


@cython.final
@cython.internal
@cython.no_gc_clear
cdef class WorkerThread:
    """A worker thread, which exits when this object is freed."""

    cdef JobChannel channel
    cdef WorkerHandle handle

    def __init__(self):
        channel, self.handle = JobChannel(), WorkerHandle()
        Thread(target=channel.run_worker_loop, name="fsmcore swarm", daemon=True).start()
        self.channel = channel

    def __dealloc__(self):
        if self.channel is not None:
            self.channel.closed = True
            PyThread_release_lock(self.channel.job_ready)


cdef void spin_then_acquire(PyThread_type_lock lock) noexcept nogil:
    cdef int _spin
    for _spin in range(SPIN_COUNT):
        if PyThread_acquire_lock(lock, NOWAIT_LOCK):
            return
    PyThread_acquire_lock(lock, WAIT_LOCK)


cdef void execute_job(Job* job) noexcept nogil:
    if job.job_type == JOB_TYPE_TIMERS:
        fire_block_timers(job.worker, job.first_block, job.end_block, job.time_limit)
    else:
        update_blocks(job.worker, job.first_block, job.end_block, job.job_type)


cdef int run_swarm_job(SwarmData swarm, int job_type, int64_t limit, object dt) except -1:
    """Run updates or timers, according to `job_type`, for all blocks of `swarm`."""
    cdef WorkerContext* worker = acquire_worker(swarm)
    cdef Py_ssize_t index, block_count = get_block_count(swarm)
    cdef Py_ssize_t job_count = min(swarm.thread_count, block_count // 2)
    cdef Job job = Job(worker, job_type, 0, block_count, limit)
    cdef WorkerThread thread
    worker.dt = dt
    if job_count < 2 or worker.max_effect_level == EFFECTS_NO_BATCHING:
        execute_job(&job)
        return release_worker(swarm, worker)
    try:
        while len(swarm.worker_threads) < job_count - 1:
            swarm.worker_threads.append(WorkerThread())
        for thread in swarm.worker_threads[:job_count - 1]:
            prepare_worker(swarm, thread.handle)
            if worker.profiling:
                allocate_worker_counters(&thread.handle.worker, swarm.plan)
        if worker.profiling:
            allocate_worker_counters(worker, swarm.plan)
    except BaseException:
        release_worker(swarm, worker)
        raise
    job.end_block = block_count // job_count
    for index, thread in enumerate(swarm.worker_threads[:job_count - 1], 1):
        thread.handle.worker.dt = worker.dt
        first_block, end_block = block_count * index // job_count, block_count * (index + 1) // job_count
        thread.channel.job = Job(&thread.handle.worker, job_type, first_block, end_block, limit)
        PyThread_release_lock(thread.channel.job_ready)
    with nogil:
        execute_job(&job)
    if worker.profiling:
        merge_worker_counters(worker, swarm.plan, job_count)
    for thread in swarm.worker_threads[:job_count - 1]:
        join_or_steal_job(thread.channel)
        if worker.profiling:
            merge_worker_counters(&thread.handle.worker, swarm.plan, job_count)
    try:
        collect_worker_output(swarm, worker)
        for thread in swarm.worker_threads[:job_count - 1]:
            collect_worker_output(swarm, &thread.handle.worker)
    finally:
        release_worker(swarm, worker)
    return 0


cdef void join_or_steal_job(JobChannel channel) noexcept:
    """Wait for the job of `channel`, or run it here if it has not started, as happens after a fork."""
    with nogil:
        if PyThread_acquire_lock(channel.job_ready, NOWAIT_LOCK):
            execute_job(&channel.job)
        else:
            spin_then_acquire(channel.job_done)
