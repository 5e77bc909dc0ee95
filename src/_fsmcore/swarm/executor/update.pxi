# Updates a block of rows: evaluates all of its conditions, then runs all of its update hooks.


cdef void update_blocks(
    WorkerContext* worker, Py_ssize_t first_block, Py_ssize_t end_block, int hook_type
) noexcept nogil:
    """Update the blocks `[first_block, end_block)`.

    If no hook has cross-row effects, evaluate block N's conditions before block N-1's updates, to hide the
    prefetch latency of block N's transition batches.
    """
    cdef EffectLevel effect_limit = worker.max_effect_level
    cdef Py_ssize_t block, lag = (
        hook_type == HOOK_UPDATE and effect_limit == EFFECTS_FINAL_REQUESTS and not worker.traced_rows.count
    )
    for block in range(first_block, end_block + lag):
        worker.self_message_count = 0
        worker.max_effect_level = (
            EFFECTS_NO_BATCHING if is_row_traced(worker, block * BLOCK_ROWS, BLOCK_ROWS) else effect_limit
        )
        if hook_type == HOOK_UPDATE and block < end_block and not worker.interrupted:
            run_condition_phase(worker, block)
        if hook_type == HOOK_UPDATE and not lag:
            execute_pending_batches(worker)
        if block - lag >= first_block and not worker.interrupted:
            run_update_phase(worker, block - lag, hook_type)
        if lag:
            execute_pending_batches(worker)
    worker.max_effect_level = effect_limit
    execute_pending_batches(worker)


cdef void run_condition_phase(WorkerContext* worker, Py_ssize_t block) noexcept nogil:
    cdef SwarmNode** nodes = worker.layout.phase_nodes[0]
    if begin_phase(worker, block, nodes):
        while nodes[0] != NULL and not worker.interrupted:
            if nodes[0].when_edges.count and can_run_fused(worker, nodes[0].when_edges.items.guard):
                check_fused_conditions(worker, block, nodes[0])
            elif nodes[0].block_counts[block]:
                check_member_conditions(worker, block, nodes[0])
            nodes += 1
    worker.phase_block = -1


cdef void run_update_phase(WorkerContext* worker, Py_ssize_t block, int hook_type) noexcept nogil:
    """Run the `hook_type` hooks for `block`. The transitions that they request may remain in batches."""
    cdef SwarmNode** nodes = worker.layout.phase_nodes[1 if hook_type == HOOK_UPDATE else 2]
    if begin_phase(worker, block, nodes):
        while nodes[0] != NULL and not worker.interrupted:
            if can_run_fused(worker, nodes[0].hooks[hook_type]):
                run_fused_kernel(worker, block, nodes[0].hooks[hook_type])
            elif nodes[0].block_counts[block]:
                memcpy(worker.row_mask, get_phase_mask(worker, nodes[0]), BLOCK_WORDS * 8)
                run_kernel(worker, block, nodes[0].hooks[hook_type], EdgeSpan(NULL, 0))
            nodes += 1
    worker.phase_block = -1


cdef bint begin_phase(WorkerContext* worker, Py_ssize_t block, SwarmNode** nodes) noexcept nogil:
    """Capture the phase masks of `nodes` for `block`, and return whether any of the nodes has members.

    A state that is entered after this call does not run until the next phase.
    """
    cdef uint64_t* spawned_bits = worker.layout.spawned_bits + block * BLOCK_WORDS
    cdef uint64_t* member_bits
    cdef uint64_t* phase_mask
    cdef bint has_members = False
    cdef int word
    worker.phase_block = block
    while nodes[0] != NULL:
        member_bits, phase_mask = nodes[0].member_bits + block * BLOCK_WORDS, get_phase_mask(worker, nodes[0])
        has_members |= nodes[0].block_counts[block] > 0
        for word in range(BLOCK_WORDS):
            phase_mask[word] = member_bits[word] & ~spawned_bits[word]
        for word in range(BLOCK_WORDS, 2 * BLOCK_WORDS, 8):  # the next block's words
            prefetch(member_bits + word)
        nodes += 1
    return has_members


cdef void check_member_conditions(WorkerContext* worker, Py_ssize_t block, SwarmNode* node) noexcept nogil:
    """Evaluate the `when` edges of `node`, then the ANY `when` edges of the graph that it includes."""
    if node.parent != NULL and node.when_edges.count:
        memcpy(worker.row_mask, get_phase_mask(worker, node), BLOCK_WORDS * 8)
        run_condition_kernels(worker, block, node.when_edges)
    if has_wildcard_conditions(node):
        memcpy(worker.row_mask, get_phase_mask(worker, node), BLOCK_WORDS * 8)
        exclude_finished_rows(worker, block, node)
        run_condition_kernels(
            worker, block, node.when_edges if node.parent == NULL else node.included_any_node.when_edges
        )


cdef void exclude_finished_rows(WorkerContext* worker, Py_ssize_t block, SwarmNode* node) noexcept nogil:
    cdef SwarmLayout* layout = worker.layout
    cdef int word, index = node.index + 1
    while index < layout.node_count and index <= node.last_descendant:
        for word in range(BLOCK_WORDS if layout.nodes[index].final else 0):
            worker.row_mask[word] &= ~layout.nodes[index].member_bits[block * BLOCK_WORDS + word]
        index = layout.nodes[index].last_descendant + 1


cdef void run_condition_kernels(WorkerContext* worker, Py_ssize_t block, EdgeSpan edges) noexcept nogil:
    """Try each of `edges` in order, for the rows in `worker.row_mask` that took no earlier edge."""
    cdef uint64_t blocked_mask[BLOCK_WORDS]
    cdef int word
    while edges.count and not worker.interrupted:
        if edges.items.not_before:
            exclude_blocked_rows(worker, block, edges.items, blocked_mask)
        run_kernel(worker, block, edges.items.guard, edges)
        for word in range(BLOCK_WORDS if edges.items.not_before else 0):
            worker.row_mask[word] |= blocked_mask[word]
        edges = EdgeSpan(edges.items + 1, edges.count - 1)


cdef void exclude_blocked_rows(
    WorkerContext* worker, Py_ssize_t block, SwarmEdge* edge, uint64_t* blocked_mask
) noexcept nogil:
    cdef int64_t latest_entry_time = worker.clock.now + TIME_TOLERANCE_NS - edge.not_before
    # Without `always` edges or short constraints, a retry would have no effect.
    cdef bint needs_retry = worker.layout.has_always or worker.layout.has_short_constraints
    cdef int64_t* entry_times = edge.source.entry_times + block * BLOCK_ROWS
    cdef uint64_t remaining_bits
    cdef int word
    for word in range(BLOCK_WORDS):
        remaining_bits, blocked_mask[word] = worker.row_mask[word], 0
        while remaining_bits:
            blocked_mask[word] |= (remaining_bits & -remaining_bits) * (
                entry_times[word * 64 + find_lowest_set_bit(remaining_bits)] > latest_entry_time
            )
            remaining_bits &= remaining_bits - 1
        worker.row_mask[word] &= ~blocked_mask[word]
        remaining_bits = blocked_mask[word] if needs_retry else 0
        while remaining_bits:
            worker.row = block * BLOCK_ROWS + word * 64 + find_lowest_set_bit(remaining_bits)
            schedule_member_retry(worker, edge.source.entry_times[worker.row] + edge.not_before)
            remaining_bits &= remaining_bits - 1
