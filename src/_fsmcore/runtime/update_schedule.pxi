# Tracks which machines of a world need `update`, `fixed_update` or `update_batch` calls in each frame.


@cython.final
cdef class BatchGroup:
    """The set of entities in one state that defines `update_batch`."""

    def __dealloc__(self):
        bitset_free(&self.member_slots)
        bitset_free(&self.frame_start_slots)
        bitset_free(&self.batch_slots)


@cython.final
cdef class UpdateSchedule:
    """The slots that need updates, the population of each state class, and the batch groups of a world."""

    def __cinit__(self):
        self.batch_groups = {}
        rehash_class_counts(&self.class_counts)

    def __dealloc__(self):
        bitset_free(&self.update_slots)
        bitset_free(&self.fixed_update_slots)
        bitset_free(&self.local_clock_slots)
        PyMem_Free(self.class_counts.cells)

    cdef int reserve_slots(self, Py_ssize_t slot_count) except -1:
        bitset_reserve(&self.update_slots, slot_count)
        bitset_reserve(&self.local_clock_slots, slot_count)
        return bitset_reserve(&self.fixed_update_slots, slot_count)

    cdef ClassCount* add_class_count(self, HookCache hooks) except NULL:
        if self.class_counts.used_count * 2 > self.class_counts.mask:
            rehash_class_counts(&self.class_counts)
        cdef ClassCount* count = find_class_count(&self.class_counts, hooks.serial_number)
        count.serial_number, count.hooks = hooks.serial_number, <PyObject*>hooks
        self.class_counts.used_count += 1
        return count

    cdef bint have_frame_hooks_changed(self) except -1:
        """Return whether a class in use gained or lost a per-frame hook, which invalidates the schedule."""
        cdef size_t index = 0, occupied_count = 0
        cdef unsigned int old_signature
        cdef bint has_changed = False
        cdef HookCache hooks
        while index <= self.class_counts.mask:
            if self.class_counts.cells[index].population:
                hooks, old_signature = (
                    <HookCache>self.class_counts.cells[index].hooks,
                    self.class_counts.cells[index].frame_hook_signature,
                )
                refresh_hook_cache(hooks)
                has_changed |= hooks.frame_hook_signature != old_signature
                occupied_count += 1
            index += 1
        if self.class_counts.mask > 64 and occupied_count * 32 < self.class_counts.mask:
            rehash_class_counts(&self.class_counts)
        return has_changed

    cdef Py_ssize_t count_machines_in_class(self, HookCache base) noexcept:
        """Return the number of machines in `base.cls` or a subclass, or -1 if that requires a full scan."""
        cdef Py_ssize_t total = 0
        cdef size_t index
        cdef ClassCount* count
        if base.shared_instance is not None and not PyType_IsSubtype(type(base.shared_instance), base.cls):
            return -1
        for index in range(self.class_counts.mask + 1):
            count = &self.class_counts.cells[index]
            if count.population and PyType_IsSubtype((<HookCache>count.hooks).cls, base.cls):
                if count.sub_activation_count:
                    return -1
                total += count.population
        return total

    cdef int add_to_batch_group(self, object state, object node, Py_ssize_t slot, int64_t now) except -1:
        cdef BatchGroup group = find_batch_group(self, state, node)
        if group is None:
            group = BatchGroup.__new__(BatchGroup)
            group.state, group.node, group.base_slot = state, node, slot & ~4095
            group = self.batch_groups.setdefault(get_batch_group_key(state, node), group)
        if slot < group.base_slot:
            lower_group_base_slot(
                group, max(0, min(slot, group.base_slot - group.member_slots.word_count * 64)) & ~4095
            )
        slot -= group.base_slot
        bitset_reserve(&group.member_slots, slot + 1)
        if group.count == 0:
            group.last_call_time = group.last_due_time = now
        group.count += not bitset_contains(&group.member_slots, slot)
        bitset_add(&group.member_slots, slot)
        return 0

    cdef int remove_from_batch_group(self, object state, object node, Py_ssize_t slot) except -1:
        cdef BatchGroup group = find_batch_group(self, state, node)
        if (
            group is not None
            and slot >= group.base_slot
            and bitset_contains(&group.member_slots, slot - group.base_slot)
        ):
            bitset_discard(&group.member_slots, slot - group.base_slot)
            group.count -= 1
        return 0


cdef int lower_group_base_slot(BatchGroup group, Py_ssize_t base) except -1:
    bitset_shift(&group.frame_start_slots, group.base_slot - base)
    bitset_shift(&group.batch_slots, group.base_slot - base)
    bitset_shift(&group.member_slots, group.base_slot - base)
    group.base_slot = base
    return 0


cdef inline object get_batch_group_key(object state, object node):
    return id(state) if node is None else (id(state), node)


cdef inline BatchGroup find_batch_group(UpdateSchedule schedule, object state, object node):
    if (
        schedule.last_batch_group is None
        or schedule.last_batch_group.state is not state
        or schedule.last_batch_group.node is not node
    ):
        schedule.last_batch_group = schedule.batch_groups.get(get_batch_group_key(state, node))
    return schedule.last_batch_group


cdef int rehash_class_counts(ClassCountTable* table) except -1:
    """Resize `table` to fit its entries, dropping those whose population is 0."""
    cdef ClassCount* old_cells = table.cells
    cdef size_t index, used_count = 0, size = 16, old_size = table.mask + 1 if old_cells else 0
    for index in range(old_size):
        used_count += old_cells[index].population != 0
    while size < used_count * 4:
        size *= 2
    cdef ClassCount* counts = <ClassCount*>PyMem_Calloc(size, sizeof(ClassCount))
    if counts == NULL:
        raise_memory_error()
    table.cells, table.mask, table.used_count = counts, size - 1, used_count
    for index in range(old_size):
        if old_cells[index].population:
            find_class_count(table, old_cells[index].serial_number)[0] = old_cells[index]
    PyMem_Free(old_cells)
    return 0


cdef inline Py_ssize_t get_first_group_slot(BatchGroup group) noexcept:
    return group.base_slot + bitset_find_next(&group.member_slots, 0) if group.count else -1


cdef inline ClassCount* find_class_count(ClassCountTable* counts, uint64_t serial_number) noexcept:
    """Return the cell with `serial_number`, or the empty cell in which to insert it."""
    cdef size_t index = serial_number & counts.mask
    while counts.cells[index].serial_number != serial_number and counts.cells[index].serial_number != 0:
        index = (index + 1) & counts.mask
    return &counts.cells[index]
