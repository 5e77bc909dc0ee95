# Finds the rows whose timers may be due. Each row has a one-byte coarse deadline, and each block has a lower
# bound on its due times.
#
# A coarse deadline is the tick of the row's earliest timer, relative to its block's base tick. It may expire
# early, if the timer was cancelled or is due later in that tick. A block's deadlines are rebuilt about once
# a second.

cdef enum:
    MAX_COARSE_DEADLINE = 255  # also represents any later tick
    STRIPE_LENGTH = BLOCK_ROWS // 8


cdef inline uint8_t* get_coarse_deadline(SwarmLayout* layout, size_t row) noexcept nogil:
    """Return the address of the coarse deadline of `row`.

    A block's deadlines are stored in eight stripes, so that a vectorized comparison yields bits in row order.
    """
    return (
        layout.coarse_deadlines
        + (row & ~<size_t>(BLOCK_ROWS - 1))
        + row % 8 * STRIPE_LENGTH
        + row % BLOCK_ROWS // 8
    )


cdef inline int64_t branchless_min(int64_t left, int64_t right) noexcept nogil:
    """Return the minimum without a branch. `min` before a store compiles to an unpredictable branch."""
    return right + ((left - right) & ((left - right) >> 63))


cdef inline int64_t get_earliest_due(SwarmLayout* layout, size_t row) noexcept nogil:
    cdef int64_t earliest = INFINITE_TIME_NS
    cdef size_t index, slot_count = layout.slot_count
    if slot_count == 1:
        return layout.due[row]
    for index in range(row * slot_count, (row + 1) * slot_count):
        earliest = min(earliest, layout.due[index])
    return earliest


cdef inline void lower_deadline(SwarmLayout* layout, size_t row, int64_t due) noexcept nogil:
    """Ensure that the timers of `row` are checked no later than `due`."""
    cdef int64_t* bound = layout.block_due + row // BLOCK_ROWS
    cdef int64_t tick = max((due >> DEADLINE_TICK_BITS) - layout.base_ticks[row // BLOCK_ROWS], 0)
    cdef uint8_t* deadline = get_coarse_deadline(layout, row)
    bound[0] = branchless_min(bound[0], due)
    deadline[0] = branchless_min(deadline[0], tick)


cdef inline int64_t compute_base_tick(Py_ssize_t block, int64_t time) noexcept nogil:
    """Return the base tick of `block` at `time`. Blocks are staggered, so no frame rebuilds them all."""
    return (time >> DEADLINE_TICK_BITS) - ((time >> DEADLINE_TICK_BITS) + 97 * block) % MAX_COARSE_DEADLINE


cdef int64_t rebuild_deadlines(SwarmLayout* layout, size_t block, int64_t base_tick) noexcept nogil:
    """Recompute the coarse deadlines of `block` from `base_tick`, and return its earliest due time."""
    cdef uint8_t* deadlines = layout.coarse_deadlines + block * BLOCK_ROWS
    cdef int64_t* due = layout.due + block * BLOCK_ROWS
    cdef int64_t time, earliest = INFINITE_TIME_NS
    cdef Py_ssize_t column, stripe, row = block * BLOCK_ROWS
    cdef bint is_single = layout.slot_count == 1
    layout.base_ticks[block] = base_tick
    for column in range(STRIPE_LENGTH):
        for stripe in range(8):
            time = (
                due[8 * column + stripe] if is_single else get_earliest_due(layout, row + 8 * column + stripe)
            )
            deadlines[stripe * STRIPE_LENGTH + column] = min(
                max((time >> DEADLINE_TICK_BITS) - base_tick, 0), MAX_COARSE_DEADLINE
            )
            earliest = min(earliest, time)
    return earliest


cdef Py_ssize_t collect_due_rows(
    SwarmLayout* layout, size_t block, int64_t limit, int32_t* due_rows
) noexcept nogil:
    """Write to `rows` the rows of `block` that may have a timer due by `limit`, and return their count.

    Their coarse deadlines are cleared, so the caller must call `lower_deadline` for each.
    """
    cdef int64_t base_tick = compute_base_tick(block, limit)
    if base_tick != layout.base_ticks[block]:
        layout.block_due[block] = rebuild_deadlines(layout, block, base_tick)
        if layout.block_due[block] > limit:
            return 0
    cdef uint64_t words[BLOCK_WORDS]
    cdef uint8_t* deadlines = layout.coarse_deadlines + block * BLOCK_ROWS
    cdef uint8_t now = (limit >> DEADLINE_TICK_BITS) - base_tick
    cdef uint8_t min_ticks_left = MAX_COARSE_DEADLINE - 1 - now
    cdef uint8_t deadline, bits, ticks_left
    cdef Py_ssize_t column, stripe
    for column in range(STRIPE_LENGTH):
        bits = 0
        for stripe in range(8):
            deadline = deadlines[(7 - stripe) * STRIPE_LENGTH + column]
            bits = bits + bits + (deadline <= now)
            ticks_left = deadline - now - 1  # expired deadlines wrap around to the largest values
            min_ticks_left = ticks_left if ticks_left < min_ticks_left else min_ticks_left
        (<uint8_t*>words)[column] = bits
    layout.block_due[block] = (base_tick + now + 1 + min_ticks_left) << DEADLINE_TICK_BITS
    cdef Py_ssize_t index, count = list_sparse_bits(words, BLOCK_WORDS, block * BLOCK_ROWS, due_rows)
    for index in range(count):
        get_coarse_deadline(layout, due_rows[index])[0] = MAX_COARSE_DEADLINE
    return count
