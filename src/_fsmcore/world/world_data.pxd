cdef class WorldData(RuntimeContext):
    cdef dict orphan_mailboxes  # id -> Mailbox, for messages to an id that no machine has
    cdef SwarmRegistry swarm_registry  # None until the first swarm is created
    cdef dict topics  # kind -> Topic
    cdef object posted_messages  # a deque, which other threads append to
    cdef dict script_tasks  # live tasks, as an ordered set
    cdef list recently_removed  # weak references to the machines removed since the last frame
    cdef object still_referenced  # a deque of weak references to removed machines that user code references
    cdef list added_this_frame  # machines to add to the schedule when the frame ends
    cdef object fixed_step_seconds  # `fixed_dt`, or None
    cdef double fixed_step_accumulator  # nanoseconds not yet consumed by fixed steps
    cdef double time_scale_factor
    cdef unsigned long update_thread  # the updating thread's id; 0 before any update, 1 if there are several
    cdef unsigned long owner_thread  # the id of the thread that acquired the world, if `owner_depth` is not 0
    cdef Py_ssize_t owner_depth
    cdef int64_t first_frame  # `frame_count` at the first update; a copy inherits its original's count
    cdef Py_ssize_t dispatched_count  # messages dispatched by the current `run_world_until` call


cdef dict updated_worlds  # address -> weak reference, so that the inspector can find idle worlds
