# Processes events in time order: delayed messages, and the timers of time-ordered swarms.


cdef int enqueue_due_timers(SwarmData swarm, int64_t limit) except -1:
    """Append the timers due by `limit` to `ready_events`, and omit them from the coarse deadlines."""
    cdef SwarmLayout* layout = &swarm.layout
    cdef int32_t row_list[BLOCK_ROWS + 8]
    cdef Py_ssize_t block, index, slot
    cdef int64_t due
    for block in range(get_block_count(swarm) if swarm.earliest_due <= limit else 0):
        if layout.block_due[block] > limit:
            continue
        for index in range(collect_due_rows(layout, block, limit, row_list)):
            for slot in range(layout.slot_count):
                due = layout.due[row_list[index] * layout.slot_count + slot]
                if due <= limit:
                    entry = create_timer_entry(swarm, row_list[index], due)
                    (<QueueEntry*>append_item(&swarm.manager.ready_events, sizeof(QueueEntry)))[0] = entry
                else:
                    lower_deadline(layout, row_list[index], due)
    if swarm.earliest_due <= limit:
        swarm.earliest_due = get_min_block_due(swarm)
    return 0


cdef int enqueue_due_messages(SwarmManager manager, int64_t limit) except -1:
    while manager.deadline_heap.count and manager.deadline_heap.entries[0].due_time <= limit:
        (<QueueEntry*>append_item(&manager.ready_events, sizeof(QueueEntry)))[0] = (
            manager.deadline_heap.entries[0]
        )
        heap_pop(&manager.deadline_heap)
    while peek_due_bucket(manager, limit) != NULL:
        drain_message_bucket(manager, peek_due_bucket(manager, limit), limit)
    manager.drained_until = limit
    return 0


cdef int reserve_event_entries(Vector* entries, Py_ssize_t count) except -1:
    while entries.capacity <= count:
        if not grow_vector(entries, sizeof(QueueEntry)):
            raise_memory_error()
    return 0


cdef int build_ready_events(SwarmManager manager) except -1:
    cdef Vector* events = &manager.ready_events
    cdef SwarmData swarm
    for swarm in manager.swarms:
        swarm.time_ordered = (
            swarm.needs_time_ordering or swarm.reads_columns or has_world_observers(manager.world)
        )
        if swarm.time_ordered:
            enqueue_due_timers(swarm, manager.world.queue.due_time_limit)
    enqueue_due_messages(manager, manager.world.queue.due_time_limit)
    reserve_event_entries(events, events.count + events.count // 2)
    sort_queue_entries(<QueueEntry*>events.items, events.count, <QueueEntry*>events.items + events.count)
    return 0


cdef inline QueueEntry* peek_next_event(SwarmManager manager) noexcept:
    """Return the next timer or message entry, or NULL. A message may be due in a later dispatch pass."""
    cdef QueueEntry* entry = NULL
    if manager.next_ready_index < manager.ready_events.count:
        entry = <QueueEntry*>manager.ready_events.items + manager.next_ready_index
    if manager.late_timers.count and (entry == NULL or entry_precedes(manager.late_timers.entries, entry)):
        entry = manager.late_timers.entries
    if manager.deadline_heap.count and (
        entry == NULL or entry_precedes(manager.deadline_heap.entries, entry)
    ):
        entry = manager.deadline_heap.entries
    return entry


cdef inline QueueEntry pop_next_event(SwarmManager manager, QueueEntry* entry) noexcept:
    if entry == manager.late_timers.entries or entry == manager.deadline_heap.entries:
        return heap_pop(
            &manager.late_timers if entry == manager.late_timers.entries else &manager.deadline_heap
        )
    manager.next_ready_index += 1
    if manager.next_ready_index + 3 * ROW_PREFETCH_DISTANCE < manager.ready_events.count:
        prefetch_upcoming_events(manager, entry)
    return entry[0]


cdef inline void prefetch_upcoming_events(SwarmManager manager, QueueEntry* entry) noexcept:
    if is_timer_entry(entry + ROW_PREFETCH_DISTANCE):
        prefetch_row(
            get_entry_swarm(manager, entry + ROW_PREFETCH_DISTANCE).layout.timer_prefetch,
            <uint32_t>entry[ROW_PREFETCH_DISTANCE].sequence_number,
        )
    elif not is_timer_entry(entry + 2 * ROW_PREFETCH_DISTANCE):
        far_message, near_message = (
            get_pooled_message(manager, entry + 2 * ROW_PREFETCH_DISTANCE),
            get_pooled_message(manager, entry + ROW_PREFETCH_DISTANCE),
        )
        prefetch_member(manager, far_message.receiver, near_message.receiver)
    if not is_timer_entry(entry + 3 * ROW_PREFETCH_DISTANCE):
        prefetch(get_pooled_message(manager, entry + 3 * ROW_PREFETCH_DISTANCE))
        prefetch(&get_pooled_message(manager, entry + 3 * ROW_PREFETCH_DISTANCE).flags)


cdef inline bint is_timer_entry(QueueEntry* entry) noexcept:
    return entry.sequence_number >> 62


cdef inline int get_entry_swarm_index(QueueEntry* entry) noexcept:
    return entry.sequence_number >> 32 & 0xFFFFFF


cdef inline SwarmData get_entry_swarm(SwarmManager manager, QueueEntry* entry):
    return <SwarmData>manager.swarms[get_entry_swarm_index(entry)]


cdef void requeue_ready_events(SwarmManager manager) noexcept:
    """Requeue the events that an interrupt left unprocessed, for the next dispatch pass."""
    cdef QueueEntry entry
    while manager.late_timers.count or manager.next_ready_index < manager.ready_events.count:
        next_ready = <QueueEntry*>manager.ready_events.items + manager.next_ready_index
        entry = pop_next_event(
            manager, manager.late_timers.entries if manager.late_timers.count else next_ready
        )
        if is_timer_entry(&entry):
            requeue_member_timer(
                get_entry_swarm(manager, &entry), <uint32_t>entry.sequence_number, entry.due_time
            )
        else:
            heap_push(&manager.deadline_heap, entry)
    manager.ready_events.count = manager.next_ready_index = 0


cdef void requeue_member_timer(SwarmData swarm, size_t row, int64_t due) noexcept:
    lower_deadline(&swarm.layout, row, due)
    swarm.earliest_due = min(swarm.earliest_due, due)


cdef inline QueueEntry* peek_event_before(SwarmManager manager, QueueEntry* bound) noexcept:
    cdef QueueEntry* entry = peek_next_event(manager)
    return entry if entry != NULL and entry_precedes(entry, bound) else NULL


cdef inline int64_t get_inclusive_time_limit(QueueEntry* bound) noexcept:
    return bound.due_time if bound.sequence_number == UINT64_MAX else bound.due_time - 1


cdef int process_events_before(SwarmManager manager, QueueEntry* bound) except -1:
    """Process the events before `bound`.

    Stop early on an interrupt, on too many errors, or if a message is added to the world's dispatch pass.
    """
    cdef MessageQueue queue = manager.world.queue
    cdef Py_ssize_t late_count = queue.late_entries.count
    cdef QueueEntry* entry = peek_event_before(manager, bound)
    while entry != NULL:
        if is_timer_entry(entry):
            process_timer_events(manager, get_entry_swarm(manager, entry), entry.due_time)
        else:
            process_message_event(manager, pop_next_event(manager, entry))
        if manager.outbox.count:
            flush_outbox(manager)
        if (
            queue.late_entries.count != late_count
            or manager.interrupted
            or exceeds_error_limit(manager.errors)
        ):
            return 0
        if manager.world.in_run_until:
            PyErr_CheckSignals()
        entry = peek_event_before(manager, bound)
    return fire_unordered_timers(manager, get_inclusive_time_limit(bound))


cdef inline void begin_swarm_event(
    SwarmManager manager, int64_t due, double carry, uint32_t flags, int64_t order
) noexcept:
    cdef Clock clock = compute_event_clock(due, carry, flags, manager.pass_start)
    manager.world.clock, manager.event_time, manager.event_order = clock, due, order
    manager.world.visible_time = min(max(manager.world.visible_time, clock.now), manager.pass_end.now)
    manager.world.queue.chain_length = 0 if manager.world.in_run_until else flags & EVENT_CHAIN_MASK
    manager.world.dispatched_count += 1


cdef inline int process_message_event(SwarmManager manager, QueueEntry entry) except -1:
    cdef SwarmMessage message
    remove_from_pool(manager, &entry, &message)
    begin_swarm_event(manager, message.due, message.carry, message.flags, entry.sequence_number)
    return deliver_swarm_message(manager, &message)


cdef int process_timer_events(SwarmManager manager, SwarmData swarm, int64_t time) except -1:
    """Fire the timers of `swarm` that are due at `time`. Messages that they send are delivered afterwards."""
    cdef SwarmLayout* layout = &swarm.layout
    cdef WorkerContext* worker = acquire_worker(swarm)
    cdef QueueEntry* entry = peek_next_event(manager)
    cdef size_t row
    cdef int slot
    cdef TransitionBatch* batch
    cdef EffectLevel max_effect_level = (
        EFFECTS_FINAL_REQUESTS if worker.max_effect_level and layout.slot_count == 1 else EFFECTS_NO_BATCHING
    )
    # A pending batch whose rows send messages. It must execute before any later row, to keep their order.
    cdef TransitionBatch* sending_batch = NULL
    while (
        entry != NULL
        and entry.due_time == time
        and is_timer_entry(entry)
        and get_entry_swarm_index(entry) == swarm.index
    ):
        row = <uint32_t>pop_next_event(manager, entry).sequence_number
        slot = find_earliest_slot(layout, row)
        # Skip the entry if its timer was cancelled or its member removed.
        if layout.due[row * layout.slot_count + slot] <= time and layout.state[row] >= 0:
            timer = layout.timers[row * layout.slot_count + slot]
            begin_swarm_event(manager, time, timer.carry, timer.flags, -1)
            batch = find_timer_batch(worker, row, slot, max_effect_level)
            if sending_batch != NULL and sending_batch != batch and sending_batch.count:
                execute_batch(worker, sending_batch)
            if batch == NULL:
                set_current_row(worker, row)
                fire_member_timers(worker, time, -1, 0)
                if unlikely(worker.interrupted):
                    requeue_member_timer(swarm, row, get_earliest_due(layout, row))
            else:
                sending_batch = batch if batch.effect_level == EFFECTS_FINAL_REQUESTS else sending_batch
                add_timer_to_batch(worker, batch, row, slot)
        entry = NULL if worker.interrupted else peek_next_event(manager)
    execute_pending_batches(worker)
    return release_worker(swarm, worker)
