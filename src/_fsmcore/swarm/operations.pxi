# Operations that the application applies to members: spawning, state changes, removal and sending messages.


cdef inline list begin_swarm_call(SwarmManager manager):
    """Begin a call into the swarms. Return the outer call's errors, to pass to `end_swarm_call`."""
    cdef list outer_errors = manager.errors
    manager.errors, manager.interrupted = None, False
    manager.epoch += 1
    manager.world.nesting_depth += 1
    manager.world.transition_count += 1
    return outer_errors


cdef list end_swarm_call(SwarmManager manager, list outer_errors):
    """Deliver the messages sent during the call, unless an outer call will. Return the call's errors."""
    try:
        if manager.outbox.count and not manager.flushing and not manager.active_worker_count:
            flush_outbox(manager)
        for swarm in manager.swarms if has_event_listener and not manager.active_worker_count else ():
            flush_swarm_counters(<SwarmData>swarm)
    finally:
        manager.world.nesting_depth -= 1
        errors, manager.errors, manager.interrupted = manager.errors, outer_errors, False
    return errors


cdef int report_swarm_errors(WorldData world, list errors) except -1:
    for machine, error in errors or ():
        report_frame_error(world, error, machine)
    return 0


cdef inline int submit_external_request(
    SwarmData swarm, Py_ssize_t row, RequestType request_type, SwarmNode* target
) except -1:
    """Submit a request for `row`, and return whether it has any effect."""
    cdef WorkerContext* worker = find_worker_in_python(swarm, row) if swarm.active_worker_count else NULL
    if worker != NULL:
        record_effect(worker, row, request_type, target)
        return True
    worker = acquire_worker(swarm)
    set_current_row(worker, row)
    fire_earlier_timers(worker, swarm.manager.event_time, swarm.manager.event_order, 0)
    cdef bint has_effect = not worker.removed and (
        request_type != REQUEST_CHANGE_IF_INACTIVE or not is_in_subtree(worker.active_node, target)
    )
    if has_effect:
        submit_member_request(worker, request_type, target)
    release_worker(swarm, worker)
    return has_effect


cdef int run_single_request(
    SwarmData swarm, Py_ssize_t row, RequestType request_type, SwarmNode* target
) except -1:
    outer_errors = begin_swarm_call(swarm.manager)
    try:
        submit_external_request(swarm, row, request_type, target)
    finally:
        errors = end_swarm_call(swarm.manager, outer_errors)
    return raise_first_error(errors)


cdef inline PyObject* find_member_prefetched(
    SwarmManager manager, IdArray ids, Py_ssize_t index, Py_ssize_t* row
) noexcept:
    """Call `find_member` for `ids.items[index]`, and prefetch for the ids that follow."""
    if index + 2 * ROW_PREFETCH_DISTANCE < ids.count:
        prefetch_member(
            manager, ids.items[index + 2 * ROW_PREFETCH_DISTANCE], ids.items[index + ROW_PREFETCH_DISTANCE]
        )
    return find_member(manager, ids.items[index], row)


cdef list run_bulk_request(
    SwarmManager manager, IdArray ids, RequestType request_type, object ref, Py_ssize_t* count
):
    """Run a request for each member in `ids`, and replace its id with -1. Return the errors."""
    cdef Py_ssize_t index, row
    cdef PyObject* swarm
    cdef Vector targets = Vector(NULL, 0, 0)
    outer_errors = begin_swarm_call(manager)
    try:
        resolve_swarm_targets(manager, ids, ref, &targets)
        for index in range(ids.count):
            swarm = NULL if manager.interrupted else find_member_prefetched(manager, ids, index, &row)
            if swarm != NULL and (<SwarmData>swarm).index < targets.count:
                ids.items[index] = -1
                target = (<SwarmNode**>targets.items)[(<SwarmData>swarm).index]
                count[0] += submit_external_request(<SwarmData>swarm, row, request_type, target)
    finally:
        free_vector(&targets)
        errors = end_swarm_call(manager, outer_errors)
    return errors


cdef int resolve_swarm_targets(SwarmManager manager, IdArray ids, object ref, Vector* targets) except -1:
    """Resolve `ref` in each swarm that contains one of `ids`, so that an error precedes any state change."""
    cdef SwarmData swarm
    cdef SwarmNode** target
    cdef Py_ssize_t index
    for swarm in manager.swarms:
        target = <SwarmNode**>append_item(targets, sizeof(SwarmNode*))
        target[0] = NULL
        for index in range(0 if ref is None else ids.count):
            if find_member_row(swarm, ids.items[index]) >= 0:
                target[0] = resolve_swarm_node(swarm.plan, ref, NULL)
                break
    return 0


cdef list send_to_members(SwarmManager manager, IdArray ids, BulkSendRequest request):
    """Send `request` to each member in `ids`, and replace its id with -1. Return the errors."""
    cdef Py_ssize_t index, row
    cdef BulkValues payloads = request.payloads
    cdef SwarmMessage message, message_template
    cdef PyObject* swarm
    cdef bint has_objects = payloads is not None and payloads.numbers == NULL, has_members = False
    for index in range(ids.count):
        if find_member(manager, ids.items[index], &row) != NULL:
            data = payloads.objects[index] if has_objects else request.data
            message_template, has_members = create_swarm_message(request.kind, data, NO_ENTITY_ID, 0), True
            if not has_objects:
                break
    if not has_members:
        return None
    if payloads is not None and not has_objects:
        message_template.payload_type = (
            PAYLOAD_FLOAT
            if payloads.item_type == ITEM_FLOAT
            else PAYLOAD_BOOL
            if payloads.item_type == ITEM_BOOLEAN
            else PAYLOAD_INT
        )
    outer_errors = begin_swarm_call(manager)
    try:
        for index in range(ids.count):
            swarm = NULL if manager.interrupted else find_member_prefetched(manager, ids, index, &row)
            if swarm == NULL:
                continue
            message = message_template
            message.receiver, ids.items[index] = ids.items[index], -1
            if has_objects:
                set_message_payload(&message, payloads.objects[index])
            elif payloads is not None:
                message.data = payloads.numbers[index]
            delay = request.delay if request.delays is None else request.delays.numbers[index]
            send_to_member(<SwarmData>swarm, row, &message, delay)
    finally:
        errors = end_swarm_call(manager, outer_errors)
    return errors


cdef inline int send_to_member(
    SwarmData swarm, Py_ssize_t row, SwarmMessage* message, double delay
) except -1:
    cdef SwarmManager manager = swarm.manager
    cdef uint32_t flags = EVENT_SHORT_DELAY
    cdef WorkerContext* worker
    if unlikely(is_profiling_calls):
        worker = acquire_worker(swarm)
        count_events(worker, message.kind, MESSAGE_EVENT_SENT, 1)
        release_worker(swarm, worker)
    if not delay > 0:
        message.due = manager.world.visible_time
        return deliver_to_row(swarm, row, message)
    worker = acquire_worker(swarm)
    message.due = compute_member_due_time(worker, delay, &message.carry, &flags)
    message.flags, message.sequence = flags, worker.sent_count[0]
    release_worker(swarm, worker)
    return schedule_swarm_message(manager, message)


cdef SwarmNode* check_spawn(SwarmData swarm, Py_ssize_t count, object ref) except NULL:
    """Raise unless `count` members can be spawned in the state `ref`. Return the state's node."""
    cdef WorldData world = swarm.manager.world
    cdef Py_ssize_t used_count = swarm.count + swarm.removed_rows.count + swarm.reserved_count
    cdef SwarmNode* target = &swarm.layout.nodes[swarm.plan.compiled_graph.root.initial.index]
    if ref is not None:
        target = resolve_swarm_node(swarm.plan, ref, NULL)
    if count > swarm.capacity - used_count:
        raise ValueError(
            f"The swarm of {swarm.owner_name} has capacity for {swarm.capacity - used_count:,} more members, "
            f"not {count:,}. Create it with a capacity above {swarm.capacity:,}."
        )
    if world.entity_table.next_id + count > <uint64_t>1 << 53:
        raise ValueError(
            f"A member's id must be below 2**53, but this world's next id is {world.entity_table.next_id}."
        )
    return target


cdef object spawn_members(SwarmData swarm, Py_ssize_t count, object ref, object fill):
    """Spawn `count` members and return their ids. `fill(rows)` writes their fields, and runs no user code."""
    cdef SwarmNode* target = check_spawn(swarm, count, ref)
    cdef int64_t first_id = swarm.manager.world.entity_table.next_id
    ids = np.arange(first_id, first_id + count, dtype=np.int64)
    outer_errors = begin_swarm_call(swarm.manager)
    try:
        if count:
            start_members(swarm, select_free_rows(swarm, count), first_id, target, fill)
    finally:
        errors = end_swarm_call(swarm.manager, outer_errors)
    raise_first_error(errors)
    return ids


cdef object select_free_rows(SwarmData swarm, Py_ssize_t count):
    """Return `count` free rows: a slice if possible, which is faster to fill, else an array of the lowest."""
    cdef Py_ssize_t index, row = bitset_find_next(&swarm.free_rows, swarm.lowest_free_row)
    cdef Py_ssize_t next_unused = swarm.row_limit
    swarm.lowest_free_row = next_unused if row < 0 else row
    if row < 0:
        return slice(next_unused, next_unused + count)
    index = -1 if count < 64 else find_free_row_range(swarm, row, count)
    if index >= 0:
        return slice(index, index + count)
    selected_rows = np.empty(count, np.intp)
    cdef Py_ssize_t* items = <Py_ssize_t*>get_array_address(selected_rows)
    for index in range(count):
        items[index] = next_unused if row < 0 else row
        next_unused, row = (
            next_unused + (row < 0),
            -1 if row < 0 else bitset_find_next(&swarm.free_rows, row + 1),
        )
    return slice(items[0], items[0] + count) if items[count - 1] - items[0] == count - 1 else selected_rows


cdef Py_ssize_t find_free_row_range(SwarmData swarm, Py_ssize_t start, Py_ssize_t count) noexcept:
    """Return the start of `count` (64 or more) consecutive free rows.

    Return -1 if using them would leave the swarm more than half empty.
    """
    cdef Py_ssize_t word = start // 64, last_start = min(2 * (swarm.count + count), swarm.capacity) - count
    cdef uint64_t occupied_bits
    while word * 64 < swarm.row_limit and start <= last_start:
        occupied_bits = ~swarm.free_rows.words[word] & UINT64_MAX >> max(word * 64 + 64 - swarm.row_limit, 0)
        if occupied_bits and word * 64 + find_lowest_set_bit(occupied_bits) - start >= count:
            break
        start, word = (
            word * 64 + find_highest_set_bit(occupied_bits) + 1 if occupied_bits else start,
            word + 1,
        )
    return start if start <= last_start else -1


cdef int start_members(
    SwarmData swarm, object selected_rows, int64_t first_id, SwarmNode* target, object fill
) except -1:
    cdef SwarmLayout* layout = &swarm.layout
    cdef bint is_contiguous = type(selected_rows) is slice
    cdef Py_ssize_t* row_list = NULL if is_contiguous else <Py_ssize_t*>get_array_address(selected_rows)
    cdef Py_ssize_t lowest = selected_rows.start if is_contiguous else row_list[0]
    cdef Py_ssize_t index, row, count = selected_rows.stop - lowest if is_contiguous else len(selected_rows)
    cdef Py_ssize_t highest = lowest + count - 1 if is_contiguous else row_list[count - 1]
    cdef WorkerContext* worker = acquire_worker(swarm)
    cdef ClockSnapshot now = capture_clock(worker)
    cdef TransitionBatch* batch = NULL
    try:
        if swarm.row_limit == 0:
            layout.id_table.base_id = first_id
        if not is_contiguous or first_id - layout.id_table.base_id != lowest:
            id_table_reserve(&layout.id_table, count + swarm.reserved_count)
        fill(selected_rows)
        if layout.random_counts != NULL:
            swarm.arrays["drawn"][selected_rows] = 0
        for index in range(count if lowest < swarm.row_limit else 0):
            bitset_discard(&swarm.free_rows, lowest + index if is_contiguous else row_list[index])
        swarm.row_limit = max(swarm.row_limit, highest + 1)
        swarm.manager.world.entity_table.next_id += count
        swarm.reserved_count += count  # an observer may spawn more members during this loop
        swarm.has_new_members |= worker.in_frame
        for index in range(count):
            row = lowest + index if is_contiguous else row_list[index]
            id_table_insert(&layout.id_table, first_id + index, row)
            swarm.count, swarm.reserved_count = swarm.count + 1, swarm.reserved_count - 1
            if worker.in_frame:
                layout.spawned_bits[row // 64] |= <uint64_t>1 << (row % 64)
            if batch == NULL:
                batch = find_transition_batch(
                    worker, layout.nodes, REQUEST_CHANGE, target, worker.max_effect_level
                )
            if batch == NULL:
                start_member(worker, row, target)
                continue
            update_node_membership(row, layout.nodes, 1)
            if is_contiguous:
                add_without_prefetch(worker, batch, row, &now)
            else:
                add_to_transition_batch(worker, batch, row, &now)
    finally:
        execute_pending_batches(worker)
        release_worker(swarm, worker)
    return 0
