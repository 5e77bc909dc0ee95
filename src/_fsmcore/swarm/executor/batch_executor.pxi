# Executes a `TransitionBatch`. The steps are those of `execute_member_transition`, and each step runs for
# all rows before the next step starts.


# A hook's result for each row of a batch.
cdef struct BatchResults:
    uint64_t hit_mask
    int32_t outcomes[BATCH_CAPACITY]
    double values[BATCH_CAPACITY]


cdef void execute_batch(WorkerContext* worker, TransitionBatch* batch) noexcept nogil:
    cdef ClockSnapshot now = capture_clock(worker)
    cdef SwarmNode* node = batch.source
    cdef SwarmNode* leaf = batch.leaf
    cdef int16_t* states = worker.layout.state
    cdef int16_t leaf_index = -1 if leaf == NULL else leaf.leaf_index
    cdef int index, depth
    while node != NULL and node.depth > batch.domain_depth:
        exit_batch_state(worker, batch, node)
        node = node.parent
    worker.active_node = node
    call_effect_free_hook(worker, batch, NULL if batch.edge == NULL else batch.edge.action)
    for index in range(batch.count):
        states[batch.rows[index]] = leaf_index
    if unlikely(worker.has_listener):
        count_member_transitions(worker, batch.source, leaf, batch.edge, batch.count)
    for index in range(batch.count if leaf == NULL else 0):
        (<int32_t*>push_item(worker, &worker.removed_rows, sizeof(int32_t)))[0] = batch.rows[index]
    for depth in range(batch.domain_depth + 1, 0 if leaf == NULL else leaf.depth + 1):
        enter_batch_state(worker, batch, leaf.path[depth])
    batch.count, worker.pending_batches = 0, worker.pending_batches & ~batch.pending_bit
    restore_clock(worker, &now)


cdef inline void exit_batch_state(
    WorkerContext* worker, TransitionBatch* batch, SwarmNode* node
) noexcept nogil:
    cdef int64_t* due = worker.layout.due
    cdef size_t slot_count = worker.layout.slot_count
    cdef int index, slot
    worker.active_node = node
    call_effect_free_hook(worker, batch, node.exit_action)
    call_effect_free_hook(worker, batch, node.hooks[HOOK_EXIT])
    update_batch_membership(batch, node, -1)
    for slot in range(node.first_slot, node.end_slot):
        for index in range(batch.count):
            due[batch.rows[index] * slot_count + slot] = INFINITE_TIME_NS
    for index in range(batch.count if unlikely(worker.profiling) else 0):
        count_node_exit(worker, node, batch.clocks[index].clock.now - node.entry_times[batch.rows[index]])


cdef inline void update_batch_membership(TransitionBatch* batch, SwarmNode* node, int delta) noexcept nogil:
    """Apply `update_node_membership` to every row of `batch`.

    A block's count is written once for each run of its rows, because per-row writes would stall each other.
    """
    cdef uint64_t* member_bits = node.member_bits
    cdef size_t row, block = <uint32_t>batch.rows[0] // BLOCK_ROWS
    cdef int index, run_start = 0, count = batch.count
    for index in range(count):
        row = <uint32_t>batch.rows[index]
        if member_bits != NULL:
            member_bits[row // 64] ^= <uint64_t>1 << (row % 64)
        if unlikely(row // BLOCK_ROWS != block):
            node.block_counts[block] += delta * (index - run_start)
            block, run_start = row // BLOCK_ROWS, index
    node.block_counts[block] += delta * (count - run_start)


cdef inline void enter_batch_state(
    WorkerContext* worker, TransitionBatch* batch, SwarmNode* node
) noexcept nogil:
    cdef int64_t* entry_times = node.entry_times
    cdef SwarmEdge* edge = node.after_edges.items
    cdef int index
    worker.active_node = node
    for index in range(batch.count):
        entry_times[batch.rows[index]] = batch.clocks[index].clock.now
    update_batch_membership(batch, node, 1)
    if unlikely(worker.profiling):
        count_node_entries(worker, node, batch.count)
    if batch.effect_level == EFFECTS_FINAL_REQUESTS and node == batch.leaf:
        call_final_enter_hook(worker, batch, node.hooks[HOOK_ENTER])
        return
    call_effect_free_hook(worker, batch, node.hooks[HOOK_ENTER])
    call_effect_free_hook(worker, batch, node.entry_action)
    while edge < node.after_edges.items + node.after_edges.count:
        start_batch_after_timers(worker, batch, edge)
        edge += edge.candidate_count


cdef void start_batch_after_timers(
    WorkerContext* worker, TransitionBatch* batch, SwarmEdge* edge
) noexcept nogil:
    cdef BatchResults results
    cdef Py_ssize_t first = worker.effects.count
    cdef uint32_t self_message_count = worker.self_message_count
    cdef int index
    results.hit_mask = 0
    if edge.value_hook != NULL:
        call_hook_on_batch(worker, batch, edge.value_hook, &results)
    for index in range(batch.count):
        if not (results.hit_mask >> index) & 1:  # a hit means that the delay hook raised
            select_batch_row(worker, batch, index)
            worker.self_message_count = batch.clocks[index].self_message_count
            start_validated_timer(
                worker, edge, edge.constant_value if edge.value_hook == NULL else results.values[index]
            )
    worker.self_message_count, worker.effects.count = self_message_count, first


cdef void call_final_enter_hook(
    WorkerContext* worker, TransitionBatch* batch, SwarmHook* hook
) noexcept nogil:
    """Call the leaf's `enter` hook, then apply its requests: in other batches if possible, else per row."""
    cdef BatchResults results
    cdef Py_ssize_t start = worker.effects.count, first = start, end
    cdef TransitionBatch* next_batch
    cdef int index, request
    call_hook_on_batch(worker, batch, hook, &results)
    while results.hit_mask:
        index, results.hit_mask = (
            find_lowest_set_bit(results.hit_mask),
            results.hit_mask & (results.hit_mask - 1),
        )
        select_batch_row(worker, batch, index)
        end, request = find_row_effects_end(worker, first), results.outcomes[index] >> OUTCOME_REQUEST_SHIFT
        next_batch = (
            find_request_batch(worker, batch.leaf, hook, request, EFFECTS_OWN_ROW) if request else NULL
        )
        if (next_batch != NULL or not request) and try_send_to_others(worker, first, end):
            if next_batch != NULL:
                # Earlier rows may have sent messages to themselves since the snapshot.
                batch.clocks[index].self_message_count = worker.self_message_count
                add_to_transition_batch(worker, next_batch, worker.row, &batch.clocks[index])
        else:
            set_current_row(worker, worker.row)
            worker.in_transition = True
            apply_effects(worker, hook, first, end, results.outcomes[index])
            worker.in_transition = False
            drain_member_requests(worker)
        first = end
    worker.effects.count = start


cdef inline Py_ssize_t find_row_effects_end(WorkerContext* worker, Py_ssize_t first) noexcept nogil:
    """Return the end index of the current row's effects, which start at `first` in `worker.effects`."""
    while first < worker.effects.count and (<MemberRequest*>worker.effects.items)[first].row == worker.row:
        first += 1
    return first


cdef inline bint try_send_to_others(WorkerContext* worker, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    """Apply the effects `[first, end)` and return True if all are messages to other entities.

    Such messages do not change their sender. Otherwise apply nothing and return False.
    """
    cdef MemberRequest* effects = <MemberRequest*>worker.effects.items
    cdef Py_ssize_t index
    for index in range(first, end):
        if (
            effects[index].request_type != REQUEST_SEND
            or effects[index].message.receiver == effects[index].message.sender
        ):
            return False
    for index in range(first, end):
        send_from_member(worker, &effects[index].message, effects[index].delay)
    return True


cdef inline void select_batch_row(WorkerContext* worker, TransitionBatch* batch, int index) noexcept nogil:
    worker.row = batch.rows[index]
    restore_clock(worker, &batch.clocks[index])


cdef inline void call_effect_free_hook(
    WorkerContext* worker, TransitionBatch* batch, SwarmHook* hook
) noexcept nogil:
    """Call `hook`, if not NULL, on `batch`. Its only effects are errors, which are already recorded."""
    cdef BatchResults results
    cdef Py_ssize_t first = worker.effects.count
    if hook != NULL:
        call_hook_on_batch(worker, batch, hook, &results)
        worker.effects.count = first


cdef void call_hook_on_batch(
    WorkerContext* worker, TransitionBatch* batch, SwarmHook* hook, BatchResults* results
) noexcept nogil:
    cdef int32_t* row_list = worker.row_list
    cdef int32_t* outcomes = worker.outcomes
    cdef uint64_t* hit_mask = worker.hit_mask
    cdef Py_ssize_t index, effect_count
    if hook.list_kernel != NULL:
        prepare_hook_call(worker, hook, worker.active_node)
        worker.row_list, worker.row_count = batch.rows, batch.count
        worker.hit_mask, worker.outcomes, worker.values = &results.hit_mask, results.outcomes, results.values
        call_bulk_kernel(worker, hook, hook.list_kernel, batch.count)
        worker.row_list, worker.outcomes, worker.hit_mask, worker.values = row_list, outcomes, hit_mask, NULL
        return
    results.hit_mask = 0
    for index in range(batch.count):
        select_batch_row(worker, batch, index)
        effect_count = worker.effects.count
        results.outcomes[index] = call_row_kernel(worker, hook)
        results.values[index] = worker.value
        results.hit_mask |= (
            <uint64_t>(results.outcomes[index] != 0 or worker.effects.count > effect_count) << index
        )
