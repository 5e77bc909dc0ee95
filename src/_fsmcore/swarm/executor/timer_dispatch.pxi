# Fires members' timers during a dispatch pass of the world's queue.
#
# A swarm whose members cannot affect other entities between updates is order-independent. Its timers fire
# block by block, as late as possible: when a message arrives for a member, or before user code runs.


cdef inline int find_earliest_slot(SwarmLayout* layout, size_t row) noexcept nogil:
    cdef int64_t* due = layout.due + row * layout.slot_count
    cdef int slot, earliest_slot = 0
    for slot in range(1, layout.slot_count):
        earliest_slot = slot if due[slot] < due[earliest_slot] else earliest_slot
    return earliest_slot


cdef inline void fire_member_timers(
    WorkerContext* worker, int64_t time, int64_t sequence, int flags
) noexcept nogil:
    """Fire the current member's timers that precede the event at `time` with `sequence` and `flags`."""
    cdef int64_t* due = worker.layout.due + worker.row * worker.layout.slot_count
    cdef int slot
    while worker.layout.slot_count:
        slot = find_earliest_slot(worker.layout, worker.row)
        if due[slot] > time or worker.interrupted:
            return
        if due[slot] == time and not is_timer_before_message(worker, slot, sequence, flags):
            return
        fire_member_timer(worker, slot)


cdef inline void fire_earlier_timers(
    WorkerContext* worker, int64_t time, int64_t sequence, int flags
) noexcept nogil:
    """During a dispatch pass, call `fire_member_timers` for the current event, then restore the clock."""
    cdef ClockSnapshot now
    if worker.pass_limit >= 0 and get_earliest_due(worker.layout, worker.row) <= time:
        now = capture_clock(worker)
        fire_member_timers(worker, time, sequence, flags)
        restore_clock(worker, &now)


cdef inline bint is_timer_before_message(
    WorkerContext* worker, int slot, int64_t sequence, int flags
) noexcept nogil:
    """Return whether the timer in `slot` precedes a message with the same due time.

    A `sequence` of -1 is ordered after every timer.
    """
    if sequence < 0:
        return True
    if flags & EVENT_ORDERED_BY_TIME:
        return (
            slot == worker.layout.retry_slot
            or get_slot_edge(worker.active_node, slot).source.entry_times[worker.row] <= sequence
        )
    return (
        <int32_t>(
            <uint32_t>sequence - worker.layout.timers[worker.row * worker.layout.slot_count + slot].sequence
        )
        >= 0
    )


cdef inline Clock compute_event_clock(
    int64_t due, double carry, uint32_t flags, int64_t pass_start
) noexcept nogil:
    """Return the clock for an event, which is its due time.

    A short delay is deferred by design, so its clock is `pass_start` and the lateness is not carried over.
    """
    return Clock(pass_start, 0) if flags & EVENT_SHORT_DELAY and due < pass_start else Clock(due, carry)


cdef inline ClockSnapshot expire_member_timer(WorkerContext* worker, size_t index) noexcept nogil:
    cdef MemberTimer timer = worker.layout.timers[index]
    cdef int64_t due = worker.layout.due[index]
    cdef int64_t visible_time = min(max(due, worker.pass_start), worker.pass_end)
    worker.layout.due[index] = INFINITE_TIME_NS
    cdef Clock clock = compute_event_clock(due, timer.carry, timer.flags, worker.pass_start)
    return ClockSnapshot(clock, visible_time, timer.flags & EVENT_CHAIN_MASK, worker.self_message_count)


cdef inline void fire_member_timer(WorkerContext* worker, int slot) noexcept nogil:
    cdef ClockSnapshot snapshot = expire_member_timer(worker, worker.row * worker.layout.slot_count + slot)
    restore_clock(worker, &snapshot)
    if slot == worker.layout.retry_slot:
        worker.pending_checks |= CHECK_OVERDUE_EDGES | CHECK_ALWAYS_EDGES * worker.layout.has_always
        drain_member_requests(worker)
    else:
        try_member_after_edges(worker, get_slot_edge(worker.active_node, slot))
    worker.event_count += 1
    if unlikely(worker.event_count % 65536 == 0) and worker.frameless:
        check_worker_signals(worker)


cdef inline void try_member_after_edges(WorkerContext* worker, SwarmEdge* edge) noexcept nogil:
    worker.always_tried = False
    try_member_edges(worker, EdgeSpan(edge, edge.candidate_count))
    if unlikely(edge.xstate) and worker.layout.has_always and not worker.always_tried:
        worker.pending_checks |= CHECK_ALWAYS_EDGES
        drain_member_requests(worker)


cdef void fire_block_timers(
    WorkerContext* worker, Py_ssize_t first_block, Py_ssize_t end_block, int64_t limit
) noexcept nogil:
    """Fire the timers due by `limit`: each row's first in a batch if possible, then the rest per row."""
    process_due_rows(worker, first_block, end_block, limit, worker.max_effect_level)
    execute_pending_batches(worker)
    process_due_rows(worker, first_block, end_block, limit, EFFECTS_NO_BATCHING)


cdef void process_due_rows(
    WorkerContext* worker,
    Py_ssize_t first_block,
    Py_ssize_t end_block,
    int64_t limit,
    EffectLevel max_effect_level,
) noexcept nogil:
    cdef SwarmLayout* layout = worker.layout
    cdef int32_t* due_rows = worker.row_list
    cdef Py_ssize_t block, index, count = 0
    cdef size_t prefetched_row, slot_count = layout.slot_count
    for block in range(first_block, end_block):
        if layout.block_due[block] <= limit:
            count += collect_due_rows(layout, block, limit, due_rows + count)
        if count < MIN_DUE_ROW_COUNT and block + 1 < end_block:
            continue
        for index in range(-3 * ROW_PREFETCH_DISTANCE, count):
            if index + 3 * ROW_PREFETCH_DISTANCE < count:
                prefetched_row = due_rows[index + 3 * ROW_PREFETCH_DISTANCE]
                prefetch(&layout.state[prefetched_row])
                prefetch(&layout.due[prefetched_row * slot_count])
                prefetch(&layout.timers[prefetched_row * slot_count])
                prefetch(&layout.timers[prefetched_row * slot_count].flags)
            if index >= 0:
                process_due_row(worker, due_rows[index], limit, max_effect_level)
        count = 0


cdef inline void process_due_row(
    WorkerContext* worker, size_t row, int64_t limit, EffectLevel max_effect_level
) noexcept nogil:
    cdef SwarmLayout* layout = worker.layout
    cdef TransitionBatch* batch
    cdef int slot = find_earliest_slot(layout, row)
    if (
        layout.due[row * layout.slot_count + slot] <= limit
        and layout.state[row] >= 0
        and not worker.interrupted
    ):
        batch = find_timer_batch(worker, row, slot, max_effect_level)
        if batch != NULL:
            add_timer_to_batch(worker, batch, row, slot)
            if layout.slot_count == 1:
                return
        # Without frames, a long timer chain runs in the unbatched pass, where it can be interrupted.
        elif max_effect_level == EFFECTS_NO_BATCHING or not worker.frameless:
            set_current_row(worker, row)
            fire_member_timers(worker, limit, -1, 0)
    lower_deadline(layout, row, get_earliest_due(layout, row))


cdef inline TransitionBatch* find_timer_batch(
    WorkerContext* worker, size_t row, int slot, EffectLevel max_effect_level
) noexcept nogil:
    if worker.layout.retry_slot >= 0 or unlikely(is_row_traced(worker, row)):
        return NULL
    cdef SwarmNode* leaf = worker.layout.leaves[worker.layout.state[row]]
    cdef SwarmEdge* edge = get_slot_edge(leaf, slot)
    return find_edge_batch(worker, leaf, edge, max_effect_level) if edge.guard == NULL else NULL


cdef inline void add_timer_to_batch(
    WorkerContext* worker, TransitionBatch* batch, size_t row, int slot
) noexcept nogil:
    cdef ClockSnapshot snapshot = expire_member_timer(worker, row * worker.layout.slot_count + slot)
    add_to_transition_batch(worker, batch, row, &snapshot)


cdef int fire_unordered_timers(SwarmManager manager, int64_t limit) except -1:
    cdef SwarmData swarm
    for swarm in manager.swarms:
        if not swarm.time_ordered and swarm.earliest_due <= limit and not swarm.active_worker_count:
            run_swarm_job(swarm, JOB_TYPE_TIMERS, limit, 0.0)
            swarm.earliest_due = get_min_block_due(swarm)
    return 0


cdef int64_t get_min_block_due(SwarmData swarm) noexcept:
    cdef int64_t earliest = INFINITE_TIME_NS
    cdef Py_ssize_t block
    for block in range(get_block_count(swarm)):
        earliest = min(earliest, swarm.layout.block_due[block])
    return earliest
