cdef class RuntimeContext:
    # The base time for delays: the due time of the current message, or otherwise the end of the frame.
    cdef Clock clock
    cdef int64_t visible_time  # The time that user code sees. It never decreases or exceeds `frame_end`.
    cdef int64_t frame_start, frame_end  # The bounds of the latest frame.
    cdef int64_t fixed_step_end  # The end time of the current fixed step.
    cdef uint64_t seed
    cdef bint in_run_until  # Whether `run_world_until` is executing.
    cdef MessageQueue queue  # In free-threaded builds, also the lock of this context and its machines.
    cdef EntityTable entity_table  # None, like `schedule`, in the context of a standalone machine.
    cdef UpdateSchedule schedule
    cdef Py_ssize_t nesting_depth  # The number of frames, transitions and deliveries in progress.
    cdef uint64_t transition_count  # Transitions begun, so that a save can detect a concurrent transition.
    # The value of `graph_replacement_count` that this context's machines have been migrated to.
    cdef uint64_t applied_replacement_count
    cdef bint in_frame
    cdef int64_t frame_count
    cdef object dt  # The `dt` of the latest frame, as a Python float.
    # The last `dt` passed to an interval update. It is cached because most in one frame are equal.
    cdef object cached_interval_dt
    cdef int64_t cached_interval_ns
    cdef uint64_t interval_phase_counter  # The number of interval phases assigned, in units of 1/64.
    cdef list deferred_errors
    # Tasks that raised an exception which an awaiting coroutine may still catch.
    cdef list unhandled_failed_tasks
    cdef list machines_to_restart  # Loaded machines whose `run` coroutine has not been restarted yet.
    cdef object snapshot_classes  # A weak map from (path, name) to the classes in this context's snapshots.
    cdef list observers
    cdef object error_handler
    cdef object undelivered_handler
    cdef object __weakref__
