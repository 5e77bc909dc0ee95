# Groups rows that take the same transition, in the cases where deferring the transition is unobservable.
#
# `add_to_transition_batch` prefetches the row's columns, so they are in the cache when `execute_batch` runs.


cdef inline TransitionBatch* find_transition_batch(
    WorkerContext* worker,
    SwarmNode* source,
    RequestType request_type,
    void* operand,
    EffectLevel max_effect_level,
) noexcept nogil:
    """Return the batch for a request from the leaf `source`, or NULL if it must run unbatched."""
    cdef uint64_t hash_value = (<uint64_t><size_t>operand + source.index) * 0x9E3779B97F4A7C15ULL
    cdef uint8_t cell = hash_value >> 56
    cdef TransitionBatch* batch
    while worker.batch_table[cell]:
        batch = &worker.batches[worker.batch_table[cell] - 1]
        if batch.operand == operand and batch.source == source:
            return batch if batch.effect_level <= max_effect_level else NULL
        cell += 1
    batch = (
        NULL
        if max_effect_level == EFFECTS_NO_BATCHING
        else create_transition_batch(worker, source, request_type, operand, cell)
    )
    return batch if batch != NULL and batch.effect_level <= max_effect_level else NULL


cdef inline TransitionBatch* find_edge_batch(
    WorkerContext* worker, SwarmNode* source, SwarmEdge* edge, EffectLevel max_effect_level
) noexcept nogil:
    """Return the batch for `edge`, or NULL. A `Choice` or `Best` edge has no target, and is never batched."""
    return find_transition_batch(worker, source, REQUEST_TAKE_EDGE, edge, max_effect_level)


cdef inline TransitionBatch* find_request_batch(
    WorkerContext* worker, SwarmNode* source, SwarmHook* hook, int32_t request, EffectLevel max_effect_level
) noexcept nogil:
    """Return the batch for `request`, the code of the last request of `hook`, or NULL."""
    cdef SwarmNode* target = (
        NULL if request == REMOVE_REQUEST_CODE else get_resolved_symbol(worker, request - 2, hook.node).target
    )
    if request == REMOVE_REQUEST_CODE or target != NULL:
        return find_transition_batch(
            worker, source, REQUEST_REMOVE if target == NULL else REQUEST_CHANGE, target, max_effect_level
        )
    return NULL


cdef TransitionBatch* create_transition_batch(
    WorkerContext* worker, SwarmNode* source, RequestType request_type, void* operand, uint8_t cell
) noexcept nogil:
    """Create a batch, or return NULL if there is no capacity or the transition is not cached yet.

    The first member that takes the transition unbatched fills the cache.
    """
    cdef SwarmLayout* layout = worker.layout
    cdef SwarmEdge* edge = <SwarmEdge*>operand if request_type == REQUEST_TAKE_EDGE else NULL
    cdef int32_t transition = -1
    cdef bint is_internal = edge != NULL and (source.terminal or is_internal_transition(source, edge))
    if request_type == REQUEST_CHANGE:
        transition = layout.transition_cache[source.index * layout.node_count + (<SwarmNode*>operand).index]
    elif edge != NULL and not is_internal:
        transition = edge.transition_cache[source.index - edge.source.index]
    if worker.batches == NULL:
        worker.batches = <TransitionBatch*>PyMem_RawMalloc(MAX_BATCHES * sizeof(TransitionBatch))
    if transition == 0 or worker.batch_count == MAX_BATCHES or worker.batches == NULL:
        return NULL
    cdef TransitionBatch* batch = &worker.batches[worker.batch_count]
    batch.source, batch.operand, batch.count, batch.pending_bit = (
        source,
        operand,
        0,
        <uint64_t>1 << worker.batch_count,
    )
    batch.leaf, batch.domain_depth = (
        NULL if transition < 0 else &layout.nodes[transition >> 8],
        -1 if transition < 0 else transition & 255,
    )
    batch.edge, batch.effect_level, batch.prefetch_columns[0].column = edge, EFFECTS_OWN_ROW, NULL
    worker.batch_count += 1
    batch.has_timers = False
    worker.batch_table[cell] = worker.batch_count
    if is_internal or layout.retry_slot >= 0:
        batch.effect_level = EFFECTS_ARBITRARY
    else:
        analyze_effects(layout, batch)
    return batch


cdef void analyze_effects(SwarmLayout* layout, TransitionBatch* batch) noexcept nogil:
    """Compute the effect level and the prefetch columns of `batch`."""
    cdef SwarmNode* node = batch.source
    cdef SwarmNode* leaf = batch.leaf
    cdef int depth, index
    cdef bint has_timers = False
    add_prefetch_column(batch, layout.state, sizeof(int16_t))
    while node != NULL and node.depth > batch.domain_depth:
        add_hook_effects(batch, node.exit_action)
        add_hook_effects(batch, node.hooks[HOOK_EXIT])
        if node.end_slot > node.first_slot:
            add_prefetch_column(batch, layout.due, layout.slot_count * sizeof(int64_t))
        node = node.parent
    add_hook_effects(batch, NULL if batch.edge == NULL else batch.edge.action)
    if leaf == NULL:
        return
    for depth in range(leaf.depth + 1):
        node = leaf.path[depth]
        if node.always_edges.count or (
            node.included_any_node != NULL and node.included_any_node.always_edges.count
        ):
            batch.effect_level = EFFECTS_ARBITRARY
        if depth <= batch.domain_depth:
            continue
        add_prefetch_column(batch, node.entry_times, sizeof(int64_t))
        has_timers |= node.after_edges.count > 0
        add_hook_effects(
            batch, node.hooks[HOOK_ENTER], node == leaf and node.entry_action == NULL and not has_timers
        )
        add_hook_effects(batch, node.entry_action)
        for index in range(node.after_edges.count):
            add_hook_effects(batch, node.after_edges.items[index].value_hook)
            add_prefetch_column(batch, layout.due, layout.slot_count * sizeof(int64_t))
            add_prefetch_column(batch, layout.timers, layout.slot_count * sizeof(MemberTimer))
    batch.has_timers = has_timers
    if leaf.final and (leaf.parent.done_edges.count or layout.stops_at_fixed_point):
        batch.effect_level = EFFECTS_ARBITRARY


cdef void add_hook_effects(TransitionBatch* batch, SwarmHook* hook, bint is_last=False) noexcept nogil:
    if hook == NULL:
        return
    if hook.makes_requests or hook.uses_arrays:
        batch.effect_level = (
            EFFECTS_FINAL_REQUESTS
            if is_last and not hook.uses_arrays and batch.effect_level == EFFECTS_OWN_ROW
            else EFFECTS_ARBITRARY
        )
    cdef PrefetchColumn* entry = hook.prefetch_columns
    while entry.column != NULL:
        add_prefetch_column(batch, entry.column, entry.row_size)
        entry += 1


cdef void add_prefetch_column(TransitionBatch* batch, void* column, size_t row_size) noexcept nogil:
    cdef PrefetchColumn* entry = batch.prefetch_columns
    while entry.column != NULL and entry.column != column:
        entry += 1
    if entry.column == NULL and entry < batch.prefetch_columns + MAX_PREFETCH_COLUMNS:
        entry[0], entry[1] = PrefetchColumn(<char*>column, row_size), PrefetchColumn(NULL, 0)


cdef inline void add_to_transition_batch(
    WorkerContext* worker, TransitionBatch* batch, int32_t row, ClockSnapshot* snapshot
) noexcept nogil:
    prefetch_row(batch.prefetch_columns, row)
    if batch.has_timers:
        prefetch(get_coarse_deadline(worker.layout, row))
    add_without_prefetch(worker, batch, row, snapshot)


cdef inline void add_without_prefetch(
    WorkerContext* worker, TransitionBatch* batch, int32_t row, ClockSnapshot* snapshot
) noexcept nogil:
    """Add `row` to `batch`. Use this for consecutive rows, which the hardware prefetches."""
    batch.rows[batch.count], batch.clocks[batch.count] = row, snapshot[0]
    batch.count += 1
    worker.pending_batches |= batch.pending_bit
    if batch.count == BATCH_CAPACITY:
        execute_batch(worker, batch)


cdef inline void execute_pending_batches(WorkerContext* worker) noexcept nogil:
    while worker.pending_batches:
        execute_batch(worker, &worker.batches[find_lowest_set_bit(worker.pending_batches)])
    if worker.batch_count == MAX_BATCHES:
        clear_transition_batches(worker)


cdef inline void clear_transition_batches(WorkerContext* worker) noexcept nogil:
    if worker.batch_count:
        worker.batch_count = 0
        memset(worker.batch_table, 0, sizeof(worker.batch_table))
