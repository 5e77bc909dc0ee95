# Members' timers. Each uses a slot in its row, and the row's coarse deadline determines when it is checked.


cdef inline int64_t compute_member_due_time(
    WorkerContext* worker, double seconds, double* carry, uint32_t* flags
) noexcept nogil:
    """Return the due time for a delay of `seconds`, by the rules of the world's queue, and set `flags`.

    On input, `flags[0]` is `EVENT_SHORT_DELAY` if the delay may be treated as short, and otherwise 0.
    """
    if seconds_to_ns(seconds) >= MIN_SAME_FRAME_DELAY_NS:
        flags[0] = 0
    elif flags[0] and worker.frameless:
        seconds, flags[0] = MIN_SAME_FRAME_DELAY_NS / 1e9, EVENT_CLAMPED
    elif flags[0] and worker.in_frame:
        flags[0] |= EVENT_NEXT_FRAME
    cdef int64_t due = compute_due_time(&worker.clock, seconds, carry)
    if due > worker.pass_limit or worker.frameless or flags[0]:
        flags[0] |= 1
    elif worker.chain_length < worker.max_chain_length:
        flags[0] = worker.chain_length + 1
    else:
        flags[0] = EVENT_NEXT_FRAME | 1
    return due


cdef inline void start_member_timer(
    WorkerContext* worker, int slot, double seconds, uint32_t short_flag
) noexcept nogil:
    cdef SwarmLayout* layout = worker.layout
    cdef size_t row = worker.row, index = row * layout.slot_count + slot
    cdef double carry
    cdef uint32_t flags = short_flag
    cdef int64_t due = compute_member_due_time(worker, seconds, &carry, &flags)
    layout.timers[index] = MemberTimer(
        <float>carry, <uint32_t>worker.sent_count[0] + worker.self_message_count, flags
    )
    if unlikely(flags & EVENT_NEXT_FRAME):
        layout.due[index], layout.has_deferred_timers[row // BLOCK_ROWS] = due + DISABLED_TIMER_OFFSET, True
        return
    layout.due[index] = due
    lower_deadline(layout, row, due)
    worker.earliest_due = branchless_min(worker.earliest_due, due)
    if worker.time_ordered and due <= worker.pass_limit:
        (<QueueEntry*>push_item(worker, &worker.new_due_timers, sizeof(QueueEntry)))[0] = QueueEntry(
            due, worker.row, NULL
        )


cdef inline void cancel_member_timer(WorkerContext* worker, int slot) noexcept nogil:
    worker.layout.due[worker.row * worker.layout.slot_count + slot] = INFINITE_TIME_NS


cdef void schedule_member_retry(WorkerContext* worker, int64_t open_time) noexcept nogil:
    """Schedule a retry by `open_time`. All blocked edges share one timer, which each state entry cancels."""
    cdef SwarmLayout* layout = worker.layout
    cdef size_t index = worker.row * layout.slot_count + layout.retry_slot
    cdef uint32_t short_flag = EVENT_SHORT_DELAY * layout.has_short_constraints
    cdef bint is_later = (
        layout.due[index] % DISABLED_TIMER_OFFSET > open_time
        and not layout.timers[index].flags & EVENT_CLAMPED
    )
    if layout.due[index] == INFINITE_TIME_NS or is_later:
        start_member_timer(worker, layout.retry_slot, (open_time - worker.clock.now) / 1e9, short_flag)


cdef void enable_deferred_timers(SwarmData swarm) noexcept:
    """Enable the timers that were deferred to the frame that is starting."""
    cdef SwarmLayout* layout = &swarm.layout
    cdef Py_ssize_t block, index
    for block in range(get_block_count(swarm)):
        if not layout.has_deferred_timers[block]:
            continue
        layout.has_deferred_timers[block] = False
        for index in range(
            block * BLOCK_ROWS * layout.slot_count, (block + 1) * BLOCK_ROWS * layout.slot_count
        ):
            if (
                DISABLED_TIMER_OFFSET <= layout.due[index] < INFINITE_TIME_NS
                and layout.timers[index].flags & EVENT_NEXT_FRAME
            ):
                layout.timers[index].flags &= ~EVENT_NEXT_FRAME
                layout.due[index] -= DISABLED_TIMER_OFFSET
                lower_deadline(layout, index // layout.slot_count, layout.due[index])
                swarm.earliest_due = min(swarm.earliest_due, layout.due[index])


cdef int64_t find_next_timer_due(SwarmData swarm) noexcept:
    """Return the earliest due time of the swarm's timers, or `INFINITE_TIME_NS`."""
    cdef SwarmLayout* layout = &swarm.layout
    cdef Py_ssize_t block, index
    cdef int64_t due, earliest = INFINITE_TIME_NS
    cdef int32_t row_list[BLOCK_ROWS + 8]
    for block in range(get_block_count(swarm)):
        while layout.block_due[block] < min(earliest, DISABLED_TIMER_OFFSET):
            for index in range(collect_due_rows(layout, block, layout.block_due[block], row_list)):
                due = get_earliest_due(layout, row_list[index])
                lower_deadline(layout, row_list[index], due)
                earliest = due if due < min(earliest, DISABLED_TIMER_OFFSET) else earliest
        if layout.has_deferred_timers[block]:
            for index in range(
                block * BLOCK_ROWS * layout.slot_count, (block + 1) * BLOCK_ROWS * layout.slot_count
            ):
                if layout.due[index] != INFINITE_TIME_NS and layout.timers[index].flags & EVENT_NEXT_FRAME:
                    earliest = min(earliest, layout.due[index] - DISABLED_TIMER_OFFSET)
    return earliest


cdef Py_ssize_t count_member_timers(SwarmData swarm) noexcept:
    """Return the number of pending `after` timers."""
    cdef SwarmLayout* layout = &swarm.layout
    cdef Py_ssize_t index, count = 0
    for index in range(swarm.row_limit * layout.slot_count):
        if layout.due[index] != INFINITE_TIME_NS and not layout.timers[index].flags & EVENT_OVERDUE:
            count += index % layout.slot_count != layout.retry_slot
    return count
