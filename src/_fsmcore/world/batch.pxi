# The `update_batch` hook: one call for all entities that are in a state.


@cython.final
cdef class Batch:
    """The entities passed to one `update_batch` call, in slot order. `len(batch)` is their count."""

    def __init__(self):
        raise TypeError("A Batch cannot be constructed: it is made by the world and passed to update_batch.")

    @property
    def world(self):
        """The `World` that contains the entities."""
        return self.world_data

    @property
    def ids(self):
        """The entity ids, as an immutable int64 buffer. `np.asarray` does not copy it."""
        return memoryview(get_batch_column(self, True))

    @property
    def slots(self):
        """The entity slots, as an immutable int64 buffer, for indexing the application's own arrays."""
        return memoryview(get_batch_column(self, False))

    @property
    def owners(self):
        """The entities, as a sequence that is valid only during the `update_batch` call."""
        cdef BatchOwnerSequence owners = BatchOwnerSequence.__new__(BatchOwnerSequence)
        owners.batch = self
        return owners

    def __len__(self):
        return self.count

    def __repr__(self):
        return f"<Batch of {len(self):,}>"

    @classmethod
    def __class_getitem__(cls, owner):
        return GenericAlias(cls, owner)


@cython.final
@cython.internal
cdef class BatchOwnerSequence:
    """A sequence of the owners in a `Batch`, which looks up each owner on access."""

    cdef Batch batch

    def __len__(self):
        return len(self.batch)

    def __getitem__(self, index):
        if isinstance(index, slice):
            return [get_batch_owner(self, owner_index) for owner_index in range(len(self))[index]]
        return get_batch_owner(self, PyNumber_AsSsize_t(index, IndexError))

    def __iter__(self):
        return iter([get_batch_owner(self, index) for index in range(<Py_ssize_t>len(self))])

    def index(self, owner):
        """Return the index of `owner` in the batch."""
        return list(self).index(owner)

    def count(self, owner):
        """Return the number of occurrences of `owner` in the batch."""
        return list(self).count(owner)


set_public_name(Batch, b"fsmcore.Batch")
Sequence.register(BatchOwnerSequence)


cdef object get_batch_owner(BatchOwnerSequence owners, Py_ssize_t index):
    cdef Batch batch = owners.batch
    if batch is None or (batch.group is None and batch.swarm is None):
        raise UsageError("batch.owners is valid only during update_batch. Copy it with list(batch.owners).")
    if not -batch.count <= index < batch.count:
        raise IndexError(f"Index {index} is out of range for a batch of {batch.count} owners.")
    cdef IdArray slots = get_batch_column(batch, False)
    index += batch.count if index < 0 else 0
    if batch.swarm is not None:
        return batch.swarm._get_member_view(slots.items[index], batch._ids.items[index])
    with cython.critical_section(batch.world_data.queue):
        return get_batch_machine(batch.world_data, slots.items[index])._owner


cdef Machine get_batch_machine(WorldData world, Py_ssize_t slot):
    machine = world.entity_table.machines[slot]
    return world.schedule.removed_during_batch[slot][0] if machine is None else machine


cdef IdArray get_batch_column(Batch batch, bint use_ids):
    if batch.world_data is None:
        raise UsageError("This Batch is uninitialized: it must be made by the world for update_batch.")
    with cython.critical_section(batch.world_data.queue):
        if use_ids and batch._ids is None:
            batch._ids = batch.group.cached_ids = fill_batch_column(
                batch, <PyObject*>batch.group.cached_ids, True
            )
        elif not use_ids and batch._slots is None:
            batch._slots = batch.group.cached_slots = fill_batch_column(
                batch, <PyObject*>batch.group.cached_slots, False
            )
        return batch._ids if use_ids else batch._slots


cdef list prepare_batch_groups(WorldData world):
    """Snapshot each batch group's members before the updates run, and return the groups in call order."""
    cdef BatchGroup group
    cdef list sort_entries = []
    cdef Py_ssize_t first_slot
    for key, group in list(world.schedule.batch_groups.items()):
        if group.count == 0:
            del world.schedule.batch_groups[key]
            world.schedule.last_batch_group = None
            continue
        bitset_reserve(&group.frame_start_slots, group.member_slots.word_count * 64)
        snapshot_group_members(group)
        first_slot = get_first_group_slot(group)
        sort_entries.append(
            (
                get_batch_group_priority(world.entity_table.machines[first_slot], group),
                first_slot,
                len(sort_entries),
                group,
            )
        )
    sort_entries.sort()
    return [entry[3] for entry in sort_entries]


cdef void snapshot_group_members(BatchGroup group) noexcept:
    # `member_slots` never shrinks, so any words of `frame_start_slots` beyond its length are already zero.
    memcpy(group.frame_start_slots.words, group.member_slots.words, group.member_slots.word_count * 8)
    memcpy(
        group.frame_start_slots.summary, group.member_slots.summary, (group.member_slots.word_count >> 6) * 8
    )


cdef int get_batch_group_priority(Machine machine, BatchGroup group) except -1:
    """Return the sort key of `group`. Graph states sort in document order, and global states sort last."""
    cdef Activation activation
    for activation in get_active_activations(machine):
        if activation.state is group.state and get_disambiguating_node(activation.node) is group.node:
            return 0 if activation.node is None else activation.node.index
    return INT_MAX


cdef int run_batch_groups(WorldData world, list groups, object dt) except -1:
    cdef BatchGroup group
    for group in groups:
        try:
            run_batch_group(world, group, dt)
        except Exception as error:  # raised by reading the state's `interval`
            add_error_context(error, None, f"{get_state_name(group.state)}.update_batch")
            report_frame_error(world, error, None)
    return 0


cdef int run_batch_group(WorldData world, BatchGroup group, object dt) except -1:
    cdef int64_t now = world.clock.now, interval = seconds_to_ns(get_state_interval(group.state))
    cdef int64_t last_call_time = -1
    if interval:
        if now + TIME_TOLERANCE_NS < group.last_due_time + interval:
            return 0
        dt, last_call_time = (now - group.last_call_time) / 1e9, group.last_call_time
        group.last_due_time += (now + TIME_TOLERANCE_NS - group.last_due_time) // interval * interval
    group.last_call_time = now
    cdef dict slots_by_local_dt = split_batch_by_local_dt(world, group, dt, last_call_time)
    call_group_batch_hook(world, group, dt)
    for dt, slots in slots_by_local_dt.items() if slots_by_local_dt else ():
        bitset_clear(&group.frame_start_slots)
        for slot in slots:
            if (
                bitset_contains(&group.member_slots, slot - group.base_slot)
                and not get_batch_machine(world, slot).flags & MACHINE_FROZEN
            ):
                bitset_add(&group.frame_start_slots, slot - group.base_slot)
        call_group_batch_hook(world, group, dt)
    return 0


cdef dict split_batch_by_local_dt(WorldData world, BatchGroup group, object dt, int64_t last_call_time):
    """Remove the machines whose local `dt` differs from `dt` from the group's `frame_start_slots`.

    Return their slots grouped by local `dt`, or None if there are none. `last_call_time` is the time of the
    previous call for a state with an `interval`, and otherwise -1.
    """
    cdef Bitset* local_clock_slots = &world.schedule.local_clock_slots
    cdef Py_ssize_t slot = bitset_find_next(local_clock_slots, group.base_slot)
    cdef dict slots_by_local_dt = None
    cdef Machine machine
    while slot >= 0:
        if bitset_contains(&group.frame_start_slots, slot - group.base_slot):
            machine = world.entity_table.machines[slot]
            local_dt = (
                get_local_dt(machine, HOOK_UPDATE, dt)
                if last_call_time < 0
                else get_local_dt_since(machine, last_call_time)
            )
            if local_dt != dt:
                bitset_discard(&group.frame_start_slots, slot - group.base_slot)
            if local_dt != dt and local_dt is not None:
                slots_by_local_dt = slots_by_local_dt or {}
                slots_by_local_dt.setdefault(local_dt, []).append(slot)
            if local_dt == dt and is_clock_rate_stable(machine):
                bitset_discard(local_clock_slots, slot)
        slot = bitset_find_next(local_clock_slots, slot + 1)
    return slots_by_local_dt


cdef int call_group_batch_hook(WorldData world, BatchGroup group, object dt) except -1:
    cdef Batch batch = Batch.__new__(Batch)
    batch.world_data, batch.group, batch.count = world, group, compute_batch_slots(world, group)
    world.schedule.removed_during_batch = {}
    return call_update_batch(world, group.state, <Node>group.node, batch, dt)


cdef int call_update_batch(WorldData world, object state, Node node, Batch batch, object dt) except -1:
    """Call the `update_batch` hook of `state`. The caller must hold exactly one reference to `batch`."""
    cdef HookCache hooks = get_state_hooks(state)
    cdef PyObject* args[3]
    cdef PyObject* result
    cdef PyObject* state_identity = get_state_identity(node, state)
    args[0], args[1], args[2] = <PyObject*>state, <PyObject*>batch, <PyObject*>dt
    try:
        if hooks.functions[HOOK_UPDATE_BATCH] != NULL and batch.count:
            result = invoke_hook(
                <PyObject*>world,
                <PyObject*>None,
                state_identity,
                HOOK_UPDATE_BATCH,
                hooks.functions[HOOK_UPDATE_BATCH],
                args,
                3,
            )
            propagate_error(-(result == NULL))
            decref(result)
    except BaseException as error:
        add_error_context(error, None, f"{get_state_name(state)}.update_batch")
        finalize_batch(batch, True)
        return report_frame_error(world, error, None)
    return finalize_batch(batch, get_refcount(<PyObject*>batch) > 1)


cdef int finalize_batch(Batch batch, bint is_retained) except -1:
    try:
        if is_retained:  # user code may read the columns later, after the group's members have changed
            get_batch_column(batch, True)
            get_batch_column(batch, False)
    except BaseException:
        batch.count, batch._ids, batch._slots = 0, IdArray.__new__(IdArray), IdArray.__new__(IdArray)
        raise
    finally:
        batch.group = batch.world_data.schedule.removed_during_batch = None
    return 0


cdef Py_ssize_t compute_batch_slots(WorldData world, BatchGroup group) except -1:
    """Set `group.batch_slots` to the snapshotted members that are still members, and return their count."""
    cdef Py_ssize_t word_index, count = 0
    cdef uint64_t bits, changed_bits = 0
    bitset_reserve(&group.batch_slots, group.frame_start_slots.word_count * 64)
    for word_index in range(min(group.frame_start_slots.word_count, group.member_slots.word_count)):
        bits = group.frame_start_slots.words[word_index] & group.member_slots.words[word_index]
        changed_bits |= bits ^ group.batch_slots.words[word_index]
        group.batch_slots.words[word_index] = bits
        count += 64 if bits == UINT64_MAX else count_set_bits(bits) if bits else 0
    if changed_bits or group.last_slot_reuse_count != world.entity_table.slot_reuse_count:
        group.batch_version += 1
        group.last_slot_reuse_count = world.entity_table.slot_reuse_count
    return count


cdef IdArray fill_batch_column(Batch batch, PyObject* cached_column, bint use_ids):
    """Return an array of the ids in `batch` if `use_ids` is true, and otherwise of its slots.

    Return `cached_column` if it is up to date. Otherwise overwrite it if nothing else references it.
    """
    cdef BatchGroup group = batch.group
    if <object>cached_column is not None and (<IdArray>cached_column).batch_version == group.batch_version:
        return <IdArray>cached_column
    cdef bint is_reusable = <object>cached_column is not None and get_refcount(cached_column) == 1
    cdef IdArray column = <IdArray>cached_column if is_reusable else IdArray.__new__(IdArray)
    column.reserve(batch.count)
    cdef int64_t* id_by_slot = batch.world_data.entity_table.id_table.ids
    cdef int64_t* output = column.items
    cdef int64_t slot, offset
    cdef uint64_t bits
    cdef Py_ssize_t word_index = bitset_find_next_word(&group.frame_start_slots, 0)
    while word_index >= 0:
        bits, slot = group.batch_slots.words[word_index], group.base_slot + word_index * 64
        if bits == UINT64_MAX and use_ids:
            memcpy(output, id_by_slot + slot, 64 * 8)
            output += 64
        elif bits == UINT64_MAX:
            for offset in range(64):
                output[offset] = slot + offset
            output += 64
        else:
            while bits:
                offset = slot + find_lowest_set_bit(bits)
                output[0] = id_by_slot[offset] if use_ids else offset
                output, bits = output + 1, bits & (bits - 1)
        word_index = bitset_find_next_word(&group.frame_start_slots, word_index + 1)
    column.count, column.batch_version = batch.count, group.batch_version
    if use_ids and (
        batch.world_data.schedule.removed_during_batch or batch.world_data.entity_table.exiting_count
    ):
        restore_removed_ids(batch, column)
    return column


cdef int restore_removed_ids(Batch batch, IdArray ids) except -1:
    """Restore in `ids` the ids of entities that were removed earlier in this `update_batch` call."""
    cdef IdArray slots = get_batch_column(batch, False)
    cdef Py_ssize_t index
    for index in range(ids.count):
        if ids.items[index] < 0:
            removed_entry = (batch.world_data.schedule.removed_during_batch or {}).get(slots.items[index])
            ids.items[index] = (
                removed_entry[1]
                if removed_entry
                else get_batch_machine(batch.world_data, slots.items[index])._id
            )
    return 0
