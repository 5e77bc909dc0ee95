# Calls a hook for all rows of a block that are in its state, then applies the resulting requests.

cdef enum:
    COST_SAMPLING_INTERVAL = 101  # kernel runs; a prime, so that every hook is eventually sampled
    SPARSE_ROW_LIMIT = 64  # up to this many members in a block, the list kernel is always used


cdef bint call_cheaper_kernel(
    WorkerContext* worker, Py_ssize_t block, SwarmHook* hook, int member_count
) noexcept nogil:
    """Call the mask kernel or the list kernel of `hook`, and return True if it was the mask kernel.

    Both are timed periodically, and give the same results. The mask kernel is faster for many members and
    cheap hooks.
    """
    cdef bint has_choice = hook.mask_kernel != NULL and member_count > SPARSE_ROW_LIMIT
    cdef bint is_masked = has_choice and hook.mask_cost * BLOCK_ROWS <= hook.list_cost * member_count
    prepare_hook_call(worker, hook, worker.layout.leaves[0])
    worker.row, worker.first_row, worker.kernel_run_count = (
        -1,
        block * BLOCK_ROWS,
        worker.kernel_run_count + has_choice,
    )
    cdef bint is_unmeasured = not hook.mask_cost or not hook.list_cost
    cdef bint is_sampled = has_choice and (
        is_unmeasured or worker.kernel_run_count % COST_SAMPLING_INTERVAL == 0
    )
    cdef int64_t start_ticks = read_timer_ticks() if is_sampled else 0
    if is_sampled:
        is_masked = not hook.mask_cost if is_unmeasured else mix_splitmix64(worker.kernel_run_count) & 1
    if is_masked:
        worker.row_count = BLOCK_ROWS
    elif member_count > DENSE_ROW_THRESHOLD:
        worker.row_count = list_dense_bits(worker.row_mask, worker.first_row, worker.row_list)
    else:
        worker.row_count = list_sparse_bits(worker.row_mask, BLOCK_WORDS, worker.first_row, worker.row_list)
    call_bulk_kernel(
        worker,
        hook,
        hook.mask_kernel if is_masked else hook.list_kernel,
        count_masked_rows(worker) if worker.profiling else 0,
    )
    if is_sampled and is_masked:
        hook.mask_cost = update_cost_estimate(hook.mask_cost, read_timer_ticks() - start_ticks)
    elif is_sampled:
        hook.list_cost = update_cost_estimate(
            hook.list_cost, (read_timer_ticks() - start_ticks) * BLOCK_ROWS // member_count
        )
    return is_masked


cdef inline int64_t update_cost_estimate(int64_t cost, int64_t sample) noexcept nogil:
    """Return `cost` updated with `sample`. A slow sample may have been preempted, so it has less weight."""
    sample = max(sample, 1)
    if cost == 0:
        return sample
    return (cost + sample) // 2 if sample < cost else (3 * cost + min(sample, 2 * cost)) // 4


cdef Py_ssize_t count_masked_rows(WorkerContext* worker) noexcept nogil:
    cdef Py_ssize_t word, count = 0
    for word in range(BLOCK_WORDS):
        count += count_set_bits(worker.row_mask[word])
    return count


cdef void run_kernel(WorkerContext* worker, Py_ssize_t block, SwarmHook* hook, EdgeSpan edges) noexcept nogil:
    """Call `hook` for the rows in `worker.row_mask`.

    If `edges` is not empty, `hook` is the first edge's condition, and hits continue with edge selection.
    """
    cdef bint is_masked = call_cheaper_kernel(worker, block, hook, hook.node.block_counts[block])
    if unlikely(worker.traced_rows.count) and edges.count:
        trace_false_conditions(worker, block, edges.items)
    if edges.count or hook.makes_requests or worker.effects.count:
        process_hits(worker, block, hook, edges, is_masked)


cdef void trace_false_conditions(WorkerContext* worker, Py_ssize_t block, SwarmEdge* edge) noexcept nogil:
    """Trace False for the traced rows in `worker.row_mask`. `apply_guard_result` then corrects the hits."""
    cdef Py_ssize_t index
    for index in range(worker.traced_rows.count):
        worker.row = (<int32_t*>worker.traced_rows.items)[index]
        if worker.row // BLOCK_ROWS == block and test_row_bit(worker.row_mask, worker.row):
            trace_guard_result(worker, edge, False)


cdef void process_hits(
    WorkerContext* worker, Py_ssize_t block, SwarmHook* hook, EdgeSpan edges, bint is_masked
) noexcept nogil:
    cdef int32_t* hit_indices = worker.hit_indices
    cdef Py_ssize_t index, first = 0
    cdef Py_ssize_t count = list_sparse_bits(worker.hit_mask, (worker.row_count + 63) // 64, 0, hit_indices)
    cdef int32_t row, start = block * BLOCK_ROWS
    cdef TransitionBatch* batch = NULL
    cdef ClockSnapshot now = capture_clock(worker)
    if count and hook.node.leaf_index >= 0 and not hook.makes_requests and not worker.effects.count:
        batch = find_edge_batch(worker, hook.node, edges.items, worker.max_effect_level)
    for index in range(count if batch != NULL else 0):
        row = start + hit_indices[index] if is_masked else worker.row_list[hit_indices[index]]
        clear_row_bit(worker.row_mask, row)
        add_to_transition_batch(worker, batch, row, &now)
    for index in range(count if batch == NULL else 0):
        row = start + hit_indices[index] if is_masked else worker.row_list[hit_indices[index]]
        first = process_hit(
            worker,
            hook,
            edges,
            row,
            first,
            worker.outcomes[hit_indices[index]] if hook.makes_requests else OUTCOME_TRUE,
        )
    worker.effects.count = 0
    if hook.node.leaf_index < 0:  # the hooks of the node's children have not run yet
        execute_pending_batches(worker)


cdef inline Py_ssize_t process_hit(
    WorkerContext* worker, SwarmHook* hook, EdgeSpan edges, size_t row, Py_ssize_t first, int32_t outcome
) noexcept nogil:
    """Apply a kernel's result for `row`, whose effects start at index `first`. Return their end index."""
    worker.row = row
    cdef Py_ssize_t end = find_row_effects_end(worker, first)
    cdef int guard_result = outcome
    cdef SwarmEdge* edge
    clear_row_bit(worker.row_mask, row)
    if worker.max_effect_level and try_batch_hit(worker, hook, edges, first, end, outcome):
        return end
    # An observer removed the member. Its messages to other entities are still sent.
    if unlikely(worker.layout.state[row] < 0):
        worker.active_node, worker.removed = NULL, True
    else:
        set_current_row(worker, row)
    if end > first or outcome != OUTCOME_TRUE:
        guard_result = apply_effects(worker, hook, first, end, outcome)
    if (
        edges.count
        and worker.active_node != NULL
        and (worker.unchanged_depth != DEPTH_UNCHANGED or is_in_phase_mask(worker, hook.node, row))
    ):
        edge = apply_guard_result(worker, edges.items, guard_result)
        if edge == NULL:
            edge = select_member_edge(worker, EdgeSpan(edges.items + 1, edges.count - 1), NULL)
        take_edge_if_unchanged(worker, edge)
    return end


cdef inline bint try_batch_hit(
    WorkerContext* worker, SwarmHook* hook, EdgeSpan edges, Py_ssize_t first, Py_ssize_t end, int32_t outcome
) noexcept nogil:
    """Process a hit and return True if it only sends messages to other entities or joins a batch."""
    cdef bint is_leaf = hook.node.leaf_index >= 0
    if not edges.count and not outcome >> OUTCOME_REQUEST_SHIFT:
        return try_send_to_others(worker, first, end)
    cdef SwarmNode* node = hook.node if is_leaf else worker.layout.leaves[worker.layout.state[worker.row]]
    cdef EffectLevel max_effect_level = worker.max_effect_level if is_leaf else EFFECTS_OWN_ROW
    cdef TransitionBatch* batch = NULL
    if not edges.count:
        batch = find_request_batch(worker, node, hook, outcome >> OUTCOME_REQUEST_SHIFT, max_effect_level)
    elif outcome == OUTCOME_TRUE:
        batch = find_edge_batch(worker, node, edges.items, max_effect_level)
    if batch == NULL or not try_send_to_others(worker, first, end):
        return False
    while not is_leaf and node != NULL and node.depth > batch.domain_depth:
        if node.set_index >= 0:
            clear_row_bit(get_phase_mask(worker, node), worker.row)
        node = node.parent
    cdef ClockSnapshot now = capture_clock(worker)
    add_to_transition_batch(worker, batch, worker.row, &now)
    return True
