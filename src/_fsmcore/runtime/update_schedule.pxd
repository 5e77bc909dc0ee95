# The number of active states of one class in a world.
cdef struct ClassCount:
    uint64_t serial_number
    PyObject* hooks  # Borrowed from the active states, so valid only while `population` is nonzero.
    Py_ssize_t population
    Py_ssize_t sub_activation_count  # The part of `population` that is nested or global states.
    unsigned int frame_hook_signature  # The class's signature when its states were registered.


cdef struct ClassCountTable:
    ClassCount* cells  # Hashed by `serial_number`, with linear probing.
    size_t mask
    size_t used_count


@cython.final
cdef class BatchGroup:
    cdef object state
    cdef object node  # Set only if the state appears at several nodes of its graph.
    cdef Py_ssize_t base_slot  # The bitsets are relative to this slot, which keeps them small for high slots.
    cdef Bitset member_slots
    cdef Py_ssize_t count
    cdef Bitset frame_start_slots  # The members at the start of the frame's update phase.
    cdef Bitset batch_slots  # The members of the latest batch.
    cdef Py_ssize_t batch_version  # Incremented whenever `batch_slots` changes.
    cdef uint64_t last_slot_reuse_count
    cdef object cached_ids, cached_slots
    cdef int64_t last_call_time, last_due_time  # Used only if the state has an `interval`.


@cython.final
cdef class UpdateSchedule:
    cdef Bitset update_slots  # Machines that may need `update`. An update with no work clears its bit.
    cdef Bitset fixed_update_slots  # Machines that may need `fixed_update`.
    cdef Bitset local_clock_slots  # Machines that may be frozen or have their own `time_scale`.
    cdef ClassCountTable class_counts
    cdef dict batch_groups  # Maps the result of `get_batch_group_key` to a BatchGroup.
    cdef BatchGroup last_batch_group
    # Maps a slot to (machine, former id) for the machines removed during an `update_batch` call.
    cdef dict removed_during_batch

    cdef int reserve_slots(self, Py_ssize_t slot_count) except -1
    cdef ClassCount* add_class_count(self, HookCache hooks) except NULL
    cdef bint have_frame_hooks_changed(self) except -1
    cdef Py_ssize_t count_machines_in_class(self, HookCache base) noexcept
    cdef int add_to_batch_group(self, object state, object node, Py_ssize_t slot, int64_t now) except -1
    cdef int remove_from_batch_group(self, object state, object node, Py_ssize_t slot) except -1
