cdef enum:
    OTHER_WORLD_ENTITY_ID = -3


# The interface from a world to its swarms, which the `swarming` extension implements.
cdef class SwarmRegistry:
    cdef bint has_member(self, int64_t id) noexcept
    cdef bint has_any_members(self) noexcept
    cdef object get_member_view(self, int64_t id)
    cdef int64_t get_view_id(self, object target) except -2
    cdef Py_ssize_t select_members(self, object ref, list owners) except -1
    cdef int fill_state_mask(self, IdArray ids, object ref, char* mask) except -1
    cdef list list_populations(self)
    cdef int64_t get_next_due_time(self) noexcept
    cdef Py_ssize_t count_pending_messages(self) except -1

    cdef int check_message_payload(self, Message msg) except -1
    cdef bint deliver_message(self, Message msg) except -1
    cdef bint remove_member(self, int64_t id) except -1
    cdef list change_states(self, IdArray ids, object ref, Py_ssize_t* count)
    cdef list remove_many(self, IdArray ids, Py_ssize_t* count)
    cdef list send_many(self, IdArray ids, BulkSendRequest request)
    cdef int list_ids(self, IdArray ids) except -1

    cdef int begin_frame(self, bint has_dispatch_pass) except -1
    cdef int begin_dispatch_pass(self, Clock* end) except -1
    cdef bint has_due_events(self, QueueEntry* bound) noexcept
    cdef int process_due_events(self, QueueEntry* bound) except -1
    cdef void end_dispatch_pass(self) noexcept
    cdef bint has_fixed_updates(self) noexcept
    cdef int prepare_batches(self) except -1
    cdef int update_members(self, int hook, object dt) except -1
    cdef int run_batches(self, object dt) except -1
    cdef void end_frame(self) noexcept
