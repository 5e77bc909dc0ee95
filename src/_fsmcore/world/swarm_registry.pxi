# The interface from a world to its swarms. The `swarming` extension implements it, and loads on first use.


cdef class SwarmRegistry:
    """The swarms of one world."""

    cdef bint has_member(self, int64_t id) noexcept:
        """Return whether `id` belongs to a swarm member."""

    cdef bint has_any_members(self) noexcept:
        """Return whether any swarm has a live member."""

    cdef object get_member_view(self, int64_t id):
        """Return a view of the member `id`, or None."""

    cdef int64_t get_view_id(self, object target) except -2:
        """Return the id of `target`, a member view or its machine.

        Return `OTHER_WORLD_ENTITY_ID` for a view from another world, and -1 for any other object.
        """

    cdef Py_ssize_t select_members(self, object ref, list owners) except -1:
        """Count the members in the state `ref`, and append their views to `owners` unless it is None."""

    cdef int fill_state_mask(self, IdArray ids, object ref, char* mask) except -1:
        """Set the element of `mask` for each member in `ids` to whether it is in the state `ref`."""

    cdef list list_populations(self):
        """Return a (state, member count) pair for each state of each swarm."""

    cdef int64_t get_next_due_time(self) noexcept:
        """Return the earliest due time of a timer or message, or `NEVER`."""

    cdef Py_ssize_t count_pending_messages(self) except -1:
        """Return the number of pending timers and messages."""

    cdef int check_message_payload(self, Message msg) except -1:
        """Raise if `msg` is addressed to a member and its data is not a number."""

    cdef bint deliver_message(self, Message msg) except -1:
        """Deliver `msg` to a member. Return False if the receiver is not a member."""

    cdef bint remove_member(self, int64_t id) except -1:
        """Remove the member `id`. Return False if there is no such member."""

    cdef list change_states(self, IdArray ids, object ref, Py_ssize_t* count):
        """Change the members in `ids` to `ref`, make their ids negative, and return the deferred errors."""

    cdef list remove_many(self, IdArray ids, Py_ssize_t* count):
        """Remove the members in `ids`, make their ids negative, and return the deferred errors."""

    cdef list send_many(self, IdArray ids, BulkSendRequest request):
        """Send `request` to the members in `ids`, make their ids negative, and return the deferred errors."""

    cdef int list_ids(self, IdArray ids) except -1:
        """Append the ids of all members to `ids`."""

    cdef int begin_frame(self, bint has_dispatch_pass) except -1:
        """Apply changes made by user code. If `has_dispatch_pass`, enable events deferred to this frame."""

    cdef int begin_dispatch_pass(self, Clock* end) except -1:
        """Start a dispatch pass. The world's queue has already collected its due messages."""

    cdef bint has_due_events(self, QueueEntry* bound) noexcept:
        """Return whether a swarm event precedes `bound`.

        A sequence number of UINT64_MAX in `bound` includes every event that is due by its time.
        """

    cdef int process_due_events(self, QueueEntry* bound) except -1:
        """Process some of the swarm events that precede `bound`."""

    cdef void end_dispatch_pass(self) noexcept:
        pass

    cdef bint has_fixed_updates(self) noexcept:
        pass

    cdef int prepare_batches(self) except -1:
        """Snapshot the members of each batch before the updates run."""

    cdef int update_members(self, int hook, object dt) except -1:
        pass

    cdef int run_batches(self, object dt) except -1:
        pass

    cdef void end_frame(self) noexcept:
        pass
