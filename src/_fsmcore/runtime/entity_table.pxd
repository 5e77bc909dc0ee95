cdef enum:
    CONFIG_TEMPLATE_COUNT = 8


@cython.final
cdef class EntityTable:
    cdef list machines  # Indexed by slot, with None for an empty slot.
    cdef IdTable id_table
    cdef Py_ssize_t capacity
    cdef Py_ssize_t count
    cdef Py_ssize_t exiting_count  # The number of machines that have released their id but not their slot.
    cdef uint64_t next_id
    cdef Bitset free_slots
    cdef Bitset live_slots  # The slots that have an id in `id_table`.
    cdef Py_ssize_t lowest_free_slot  # A lower bound on the free slots.
    cdef list quarantined_slots  # Released slots that become reusable in the next frame.
    cdef uint64_t slot_reuse_count
    # The slots of recently added machines with distinct configurations, which new machines may share.
    cdef int32_t template_slots[CONFIG_TEMPLATE_COUNT]
    cdef int next_template_index

    cdef Py_ssize_t add_machine(self, object machine, int64_t id) except -1
    cdef int assign_slot(self, object machine, int64_t id, Py_ssize_t slot) except -1
    cdef int extend_slots(self, Py_ssize_t capacity) except -1
    cdef void release_id(self, Py_ssize_t slot) noexcept
    cdef int release_slot(self, Py_ssize_t slot) except -1
    cdef int quarantine_slot(self, Py_ssize_t slot) except -1
    cdef int free_quarantined_slots(self) except -1
