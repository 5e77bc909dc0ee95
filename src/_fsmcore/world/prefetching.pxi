# Software prefetching for loops over machines. Each pointer from a scattered machine is a dependent cache
# miss, so an object is prefetched several iterations after the object that points to it.

cdef enum:
    MACHINE_PREFETCH_DISTANCE = 6  # loop iterations needed to hide the latency of one cache miss
    MACHINE_PREFETCH_THRESHOLD = 16384  # the machine count above which loops prefetch
    RECEIVER_PREFETCH_THRESHOLD = 2048  # lower for message dispatch, because messages also occupy the cache
    PREFETCH_GROUP_SIZE = 4


# The scheduled slots that are being prefetched ahead of the update loop, in two stages.
cdef struct PrefetchPipeline:
    Py_ssize_t near_slots[PREFETCH_GROUP_SIZE]
    Py_ssize_t far_slots[PREFETCH_GROUP_SIZE]
    Py_ssize_t end_slot  # where the search for the next `far_slots` starts
    Py_ssize_t next_advance_slot


cdef inline void prefetch_machines_by_id(
    EntityTable entity_table, int64_t* ids, Py_ssize_t remaining_count, bint whole_machine
) noexcept:
    """Prefetch the machines that follow `ids[0]` in an array of `remaining_count` ids.

    `whole_machine` is false if the caller only reads each machine's state.
    """
    # An iteration that only reads the state is shorter, so it needs twice the distance.
    cdef int distance = MACHINE_PREFETCH_DISTANCE if whole_machine else 2 * MACHINE_PREFETCH_DISTANCE
    if entity_table.count <= MACHINE_PREFETCH_THRESHOLD or remaining_count <= 5 * distance:
        return
    if entity_table.id_table.displaced_count:
        prefetch(get_ring_cell(&entity_table.id_table, ids[5 * distance]))
        prefetch_slot(entity_table, get_ring_cell(&entity_table.id_table, ids[4 * distance])[0] - 1)
    if entity_table.id_table.overflow_count * 4 > entity_table.count:
        prefetch(
            &entity_table.id_table.overflow.items[
                get_overflow_hash_index(&entity_table.id_table, ids[5 * distance])
            ]
        )
        prefetch_slot(
            entity_table,
            entity_table.id_table.overflow.items[
                get_overflow_hash_index(&entity_table.id_table, ids[4 * distance])
            ]
            - 1,
        )
    prefetch_slot(entity_table, ids[4 * distance])
    cdef PyObject* machine = find_borrowed_machine(entity_table, ids[3 * distance])
    if machine != NULL:
        prefetch_machine(machine, whole_machine)


cdef inline void prefetch_bulk_targets(
    EntityTable entity_table, int64_t* ids, Py_ssize_t remaining_count
) noexcept:
    """Prefetch the machines that follow `ids[0]`, and the objects that a bulk operation on them accesses."""
    if entity_table.count <= MACHINE_PREFETCH_THRESHOLD or remaining_count <= 2 * MACHINE_PREFETCH_DISTANCE:
        return
    prefetch_machines_by_id(entity_table, ids, remaining_count, True)
    cdef PyObject* machine = find_borrowed_machine(entity_table, ids[2 * MACHINE_PREFETCH_DISTANCE])
    if machine != NULL:
        prefetch_machine_references(<Machine>machine)
    machine = find_borrowed_machine(entity_table, ids[MACHINE_PREFETCH_DISTANCE])
    if machine != NULL:
        prefetch_indirect_references(<Machine>machine)


cdef inline void prefetch_slot(EntityTable entity_table, int64_t slot) noexcept:
    if 0 <= slot < entity_table.id_table.size:
        prefetch(&entity_table.id_table.ids[slot])
        prefetch(get_list_items(<PyObject*>entity_table.machines) + slot)


cdef inline void prefetch_machine(PyObject* machine, bint whole_machine) noexcept:
    """Prefetch the part of `machine` that identifies its state, and the rest if `whole_machine` is true."""
    prefetch(machine)
    prefetch(<char*>machine + 64)
    if whole_machine:
        prefetch(<char*>machine + 120)


cdef inline void prefetch_owner(Machine machine) noexcept:
    """Prefetch the owner's header, and the words before it, where CPython keeps its attribute pointer.

    This and `guess_attributes_address` assume a layout that CPython does not guarantee, so the addresses are
    never dereferenced. Without them, a frame of 20,000 entities of which 5% update takes 1.17x as long on
    Python 3.11.
    """
    prefetch(<char*><void*>machine._owner - 32)
    prefetch(<char*><void*>machine._owner + 8)


cdef inline void prefetch_machine_references(Machine machine) noexcept:
    """Prefetch the objects that `machine` references directly."""
    prefetch_owner(machine)
    if machine.extension is not None:
        prefetch(<void*>machine.extension)
        prefetch(<char*><void*>machine.extension + 64)
    prefetch(<void*>machine.global_activation)
    if machine.first_message != NULL:
        prefetch_message(machine.first_message)


cdef inline void prefetch_indirect_references(Machine machine) noexcept:
    """Prefetch the objects that the owner, extension and first message of `machine` reference."""
    if machine.first_message != NULL:
        prefetch((<Message>machine.first_message).previous_in_mailbox)
        prefetch_bucket_position(<Message>machine.first_message)
    prefetch_hook_data(machine)


cdef inline void prefetch_hook_data(Machine machine) noexcept:
    prefetch(guess_attributes_address(<PyObject*>machine._owner))
    if machine.extension is not None:
        prefetch(
            <char*><void*>machine.extension.active
            if machine.flags & MACHINE_NESTED
            else <char*><void*>machine.extension.activation_extension + 32
        )


cdef inline void prefetch_due_receivers(RuntimeContext context, MessageQueue queue) noexcept:
    """Prefetch the receivers of the next ready messages. The queue prefetches the messages themselves."""
    if (
        queue.ready_index + 7 >= queue.ready_count
        or context.entity_table is None
        or context.entity_table.count <= RECEIVER_PREFETCH_THRESHOLD
    ):
        return
    cdef QueueEntry* next_entries = queue.ready_entries + queue.ready_index
    if (<Message>next_entries[7].message).mailbox != NULL:
        prefetch_machine((<Message>next_entries[7].message).mailbox, True)
    # The receivers of poll messages are consecutive, so the hardware prefetcher covers them.
    if (<Message>next_entries[4].message).flags & MESSAGE_POLL:
        return
    cdef PyObject* mailbox = (<Message>next_entries[4].message).mailbox
    if (<Message>next_entries[4].message).role == ROLE_INTERVAL:
        if is_machine_mailbox(mailbox):
            prefetch(<char*><void*>(<Machine>mailbox).extension + 16)
        mailbox = (<Message>next_entries[1].message).mailbox
        if is_machine_mailbox(mailbox) and (<Machine>mailbox).extension is not None:
            prefetch(<char*><void*>(<Machine>mailbox).extension.activation_extension + 48)
        return
    if mailbox != NULL and type(<object>mailbox) is SubActivation:
        prefetch_machine(<PyObject*>(<SubActivation>mailbox).machine, True)
    elif is_machine_mailbox(mailbox):
        prefetch_machine_references(<Machine>mailbox)
    mailbox = (<Message>next_entries[1].message).mailbox
    if is_machine_mailbox(mailbox):
        prefetch_hook_data(<Machine>mailbox)


cdef inline bint is_machine_mailbox(PyObject* mailbox) noexcept:
    return (
        mailbox != NULL
        and type(<object>mailbox) is not SubActivation
        and type(<object>mailbox) is not Mailbox
    )


cdef inline void prefetch_following_slots(
    PyObject* machines, Bitset* scheduled_slots, Py_ssize_t slot
) noexcept:
    """Prefetch the extensions and owners of the machines after `slot`, whose updates come next."""
    if slot + 4 < get_list_size(machines) and bitset_contains(scheduled_slots, slot + 4):
        prefetch(<char*><void*>(<Machine>get_list_item(machines, slot + 4)).extension + 16)
        prefetch_owner(<Machine>get_list_item(machines, slot + 4))
    if slot + 2 < get_list_size(machines) and bitset_contains(scheduled_slots, slot + 2):
        prefetch_hook_data(<Machine>get_list_item(machines, slot + 2))


cdef Py_ssize_t advance_prefetch_pipeline(
    PyObject* machines, Bitset* scheduled_slots, PrefetchPipeline* pipeline
) noexcept:
    """Advance `pipeline` by one stage, and return the slot at which to call this function again."""
    cdef int index
    cdef Py_ssize_t slot = pipeline.end_slot
    cdef PyObject* machine
    for index in range(PREFETCH_GROUP_SIZE):
        machine = get_list_item(machines, pipeline.near_slots[index])
        if machine != <PyObject*>None:
            prefetch_hook_data(<Machine>machine)
        pipeline.near_slots[index] = pipeline.far_slots[index]
        machine = get_list_item(machines, pipeline.near_slots[index])
        if machine != <PyObject*>None:
            prefetch_machine_references(<Machine>machine)
    cdef Py_ssize_t next_call_slot = pipeline.next_advance_slot
    pipeline.next_advance_slot = pipeline.near_slots[0]
    for index in range(PREFETCH_GROUP_SIZE):
        slot = bitset_find_next(scheduled_slots, slot)
        if slot < 0:
            return PY_SSIZE_T_MAX
        prefetch_machine(get_list_item(machines, slot), True)
        pipeline.far_slots[index] = slot
        slot += 1
    pipeline.end_slot = slot
    cdef PyObject* last_machine = get_list_item(machines, slot - 1)
    cdef size_t address_range = <size_t>last_machine - <size_t>get_list_item(machines, pipeline.far_slots[0])
    if address_range > PREFETCH_GROUP_SIZE * 256:
        return next_call_slot
    # The machines are adjacent in memory, so the hardware prefetcher covers the slots that follow.
    pipeline.end_slot += 4 * PREFETCH_GROUP_SIZE
    return pipeline.far_slots[0]
