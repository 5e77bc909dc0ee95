# Slot allocation and id lookup for the machines of a world.


@cython.final
cdef class EntityTable:
    """The machines of a world, indexed by slot and by id. This layer treats them as opaque objects."""

    def __cinit__(self):
        self.machines, self.quarantined_slots = [], []

    def __dealloc__(self):
        PyMem_Free(self.id_table.ids)
        id_table_free_cells(&self.id_table)
        bitset_free(&self.free_slots)
        bitset_free(&self.live_slots)

    cdef Py_ssize_t add_machine(self, object machine, int64_t id) except -1:
        """Store `machine` in the lowest free slot, and return that slot. `id` must not be in use."""
        cdef Py_ssize_t slot = bitset_find_next(&self.free_slots, self.lowest_free_slot)
        if slot < 0:
            slot = len(self.machines)
            self.extend_slots(slot + 1)
        else:
            self.slot_reuse_count += 1
        self.assign_slot(machine, id, slot)
        self.lowest_free_slot = slot + 1
        return slot

    cdef int assign_slot(self, object machine, int64_t id, Py_ssize_t slot) except -1:
        id_table_insert(&self.id_table, id, slot)
        self.machines[slot] = machine
        bitset_discard(&self.free_slots, slot)
        bitset_add(&self.live_slots, slot)
        self.count += 1
        self.next_id = max(self.next_id, <uint64_t>id + 1)
        return 0

    cdef int extend_slots(self, Py_ssize_t capacity) except -1:
        """Append free slots until the table has `capacity` slots."""
        cdef void* ids
        cdef Py_ssize_t slot
        if capacity >= INT32_MAX:
            raise ValueError("A world holds fewer than 2**31 entities.")
        if capacity > self.capacity:
            ids = PyMem_Realloc(self.id_table.ids, (capacity + capacity // 2 + 8) * sizeof(int64_t))
            if ids == NULL:
                raise_memory_error()
            self.id_table.ids, self.capacity = <int64_t*>ids, capacity + capacity // 2 + 8
        bitset_reserve(&self.free_slots, capacity)
        bitset_reserve(&self.live_slots, capacity)
        for slot in range(len(self.machines), capacity):
            self.id_table.ids[slot] = -1
            self.machines.append(None)
            self.id_table.size += 1
            bitset_add(&self.free_slots, slot)
        return 0

    cdef void release_id(self, Py_ssize_t slot) noexcept:
        """Remove the id of the machine in `slot`. The slot stays occupied until `release_slot`."""
        id_table_remove(&self.id_table, slot)
        bitset_discard(&self.live_slots, slot)
        self.count -= 1
        self.exiting_count += 1

    cdef int release_slot(self, Py_ssize_t slot) except -1:
        self.exiting_count -= 1
        self.quarantine_slot(slot)
        self.machines[slot] = None
        return 0

    cdef int quarantine_slot(self, Py_ssize_t slot) except -1:
        """Prevent reuse of the empty `slot` until the next frame."""
        bitset_discard(&self.free_slots, slot)
        self.quarantined_slots.append(slot)
        return 0

    cdef int free_quarantined_slots(self) except -1:
        cdef Py_ssize_t slot
        for slot in self.quarantined_slots:
            bitset_add(&self.free_slots, slot)
            self.lowest_free_slot = min(self.lowest_free_slot, slot)
        del self.quarantined_slots[:]
        return 0


cdef inline Py_ssize_t find_slot_by_id(EntityTable table, int64_t id) noexcept:
    """Return the slot of `id`, or -1 if it is absent."""
    return id_table_find(&table.id_table, id)


cdef inline PyObject* find_borrowed_machine(EntityTable table, int64_t id) noexcept:
    """Return a borrowed reference to the machine with `id`, or NULL if it is absent."""
    cdef Py_ssize_t slot = find_slot_by_id(table, id)
    return NULL if slot < 0 else get_list_item(<PyObject*>table.machines, slot)
