# Acquires and releases a swarm's workers, and collects their output: messages, removed rows and errors.


cdef inline WorkerContext* acquire_worker(SwarmData swarm) except NULL:
    cdef WorkerHandle outer_handle
    if swarm.checked_epoch != swarm.manager.epoch:
        recompile_if_stale(swarm, False)
    if swarm.active_worker_count == len(swarm.worker_handles):
        swarm.worker_handles.append(WorkerHandle())
    cdef WorkerHandle handle = <WorkerHandle>swarm.worker_handles[swarm.active_worker_count]
    prepare_worker(swarm, handle)
    # A nested worker shares the outer phase masks, so a member that it transitions leaves the running phase.
    if swarm.active_worker_count:
        outer_handle = <WorkerHandle>swarm.worker_handles[swarm.active_worker_count - 1]
        handle.worker.phase_masks, handle.worker.phase_block = (
            outer_handle.worker.phase_masks,
            outer_handle.worker.phase_block,
        )
    swarm.active_worker_count += 1
    swarm.manager.active_worker_count += 1
    return &handle.worker


cdef inline int prepare_worker(SwarmData swarm, WorkerHandle handle) except -1:
    cdef WorkerContext* worker = &handle.worker
    if handle.epoch != swarm.manager.epoch:
        sync_worker_with_world(swarm, handle, swarm.manager.world)
    worker.phase_masks, worker.phase_block = handle.phase_masks, -1
    worker.interrupted, worker.self_message_count = False, 0
    worker.chain_length = swarm.manager.world.queue.chain_length
    set_worker_clock(worker, swarm.manager.world.clock, swarm.manager.world.visible_time)
    return 0


cdef int sync_worker_with_world(SwarmData swarm, WorkerHandle handle, WorldData world) except -1:
    """Copy to the worker the settings that change only when user code runs."""
    cdef WorkerContext* worker = &handle.worker
    if handle.set_capacity <= swarm.layout.set_count:
        handle.phase_mask_array = np.zeros((2 * swarm.layout.set_count + 1) * BLOCK_WORDS, np.uint64)
        handle.phase_masks = <uint64_t*>get_array_address(handle.phase_mask_array)
        handle.set_capacity = swarm.layout.set_count + 1
    handle.swarm, handle.epoch = <PyObject*>swarm, swarm.manager.epoch
    worker.layout, worker.seed, worker.sent_count = (
        &swarm.layout,
        world.seed,
        &world.queue.next_sequence_number,
    )
    worker.columns, worker.ids = swarm.column_addresses, swarm.layout.id_table.ids
    worker.row, worker.earliest_due = -1, INFINITE_TIME_NS
    worker.in_frame, worker.frameless, worker.time_ordered = (
        world.in_frame,
        world.in_run_until,
        swarm.time_ordered,
    )
    worker.max_chain_length = world.queue.max_chain_length
    worker.pass_limit = world.queue.due_time_limit if worker.max_chain_length else -1
    worker.pass_start, worker.pass_end = swarm.manager.pass_start, swarm.manager.pass_end.now
    worker.has_listener, worker.profiling, worker.has_observers = (
        has_event_listener,
        is_profiling_calls,
        has_world_observers(world),
    )
    worker.hook_counters, worker.node_counters = swarm.plan.hook_counters, swarm.plan.node_counters
    collect_traced_rows(swarm, worker)
    worker.reports_transitions = has_event_listener or worker.has_observers
    # Batching would be observable if user code or a hook can read any member at any time.
    if worker.has_observers or swarm.reads_columns or swarm.compile_hooks is None:
        worker.max_effect_level = EFFECTS_NO_BATCHING
    else:
        # Effects that other entities can observe must stay in order.
        worker.max_effect_level = EFFECTS_OWN_ROW if swarm.has_cross_row_effects else EFFECTS_FINAL_REQUESTS
    clear_transition_batches(worker)
    return 0


cdef inline bint has_world_observers(WorldData world) except -1:
    if world.observers is not None and not any(world.observers):
        world.observers = None
    return world.observers is not None


cdef inline int release_worker(SwarmData swarm, WorkerContext* worker) except -1:
    swarm.active_worker_count -= 1
    swarm.manager.active_worker_count -= 1
    worker.row = -1
    collect_worker_output(swarm, worker)
    return free_removed_rows(swarm) if swarm.removed_rows.count and not swarm.active_worker_count else 0


cdef inline int collect_worker_output(SwarmData swarm, WorkerContext* worker) except -1:
    cdef SwarmManager manager = swarm.manager
    cdef Py_ssize_t index, count
    cdef QueueEntry entry
    swarm.earliest_due, worker.earliest_due = min(swarm.earliest_due, worker.earliest_due), INFINITE_TIME_NS
    count, worker.removed_rows.count = worker.removed_rows.count, 0
    for index in range(count):
        (<int32_t*>append_item(&swarm.removed_rows, sizeof(int32_t)))[0] = (
            <int32_t*>worker.removed_rows.items
        )[index]
    swarm.count -= count
    count, worker.new_due_timers.count = worker.new_due_timers.count, 0
    for index in range(count):
        entry = (<QueueEntry*>worker.new_due_timers.items)[index]
        heap_push(&manager.late_timers, create_timer_entry(swarm, entry.sequence_number, entry.due_time))
    count, worker.outbox.count = worker.outbox.count, 0
    for index in range(count):
        route_swarm_message(manager, <SwarmMessage*>worker.outbox.items + index)
    if unlikely(worker.has_errors or worker.out_of_memory):
        collect_worker_errors(swarm, worker)
    return 0


cdef int collect_worker_errors(SwarmData swarm, WorkerContext* worker) except -1:
    cdef WorkerHandle handle = <WorkerHandle>worker.handle
    cdef SwarmManager manager = swarm.manager
    if handle.errors:  # the order must not depend on batching or threads
        handle.errors.sort(key=get_error_row)
    if worker.out_of_memory:
        handle.errors = append_deferred_error(
            handle.errors, MemoryError("A swarm's requests do not fit in memory."), None
        )
    if handle.errors:
        manager.errors = manager.errors or []
        manager.errors.extend(handle.errors)
        manager.errors = truncate_unhandled_errors(manager.world, manager.errors)
    manager.interrupted |= worker.interrupted
    handle.errors, worker.has_errors, worker.out_of_memory = None, False, False
    return 0


cdef inline QueueEntry create_timer_entry(SwarmData swarm, uint64_t row, int64_t due) noexcept:
    """Return a timer's queue entry, which sorts after the messages with the same due time.

    Delivering a message first fires any timers of its receiver that should precede it.
    """
    return QueueEntry(due, <uint64_t>1 << 62 | <uint64_t>swarm.index << 32 | row, NULL)


cdef int free_removed_rows(SwarmData swarm) except -1:
    """Free the rows of removed members, and report their pending messages as undelivered."""
    cdef WorldData world = swarm.manager.world
    cdef int32_t* removed_rows = <int32_t*>swarm.removed_rows.items
    cdef Py_ssize_t index, count = swarm.removed_rows.count
    cdef IdTable* table = &swarm.layout.id_table
    cdef dict mailboxes = None
    swarm.removed_rows.count = 0
    for index in range(count):
        if index + 2 * ROW_PREFETCH_DISTANCE < count:
            prefetch(&table.ids[removed_rows[index + 2 * ROW_PREFETCH_DISTANCE]])
        if table.displaced_count and index + ROW_PREFETCH_DISTANCE < count:
            prefetch(get_ring_cell(table, table.ids[removed_rows[index + ROW_PREFETCH_DISTANCE]]))
        if world.orphan_mailboxes and table.ids[removed_rows[index]] in world.orphan_mailboxes:
            mailboxes = mailboxes or {}
            mailboxes[table.ids[removed_rows[index]]] = world.orphan_mailboxes.pop(
                table.ids[removed_rows[index]]
            )
        id_table_remove(table, removed_rows[index])
        bitset_add(&swarm.free_rows, removed_rows[index])
        swarm.lowest_free_row = min(swarm.lowest_free_row, removed_rows[index])
    while (
        swarm.row_limit
        and table.ids[swarm.row_limit - 1] < 0
        and bitset_contains(&swarm.free_rows, swarm.row_limit - 1)
    ):
        swarm.row_limit -= 1
        bitset_discard(&swarm.free_rows, swarm.row_limit)
    for id in sorted(mailboxes) if mailboxes else ():
        for msg in cancel_direct_messages(mailboxes[id], True) or ():
            report_undelivered_message(swarm.manager, msg)
    return 0


cdef WorkerContext* find_worker_in_python(SwarmData swarm, int64_t row) noexcept:
    """Return the worker that is running Python code for `row`, or NULL. It applies requests on return."""
    cdef int depth
    for depth in range(swarm.active_worker_count):
        if (<WorkerHandle>swarm.worker_handles[depth]).worker.python_row == row:
            return &(<WorkerHandle>swarm.worker_handles[depth]).worker
    return NULL
