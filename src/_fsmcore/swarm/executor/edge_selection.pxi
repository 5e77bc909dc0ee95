# Selects and takes a member's edges, and bubbles a message up through its active states.

cdef enum:
    MAX_SELF_MESSAGE_DEPTH = 500  # nesting limit for messages that a member sends itself from `on_message`

# The sentinel that `select_member_edge` returns when a guard raised.
cdef SwarmEdge guard_error_edge


cdef inline SwarmEdge* select_member_edge(
    WorkerContext* worker, EdgeSpan edges, SwarmMessage* message
) noexcept nogil:
    """Return the first of `edges` that is unblocked, passes its guard and has a target, or NULL.

    If `message` is not NULL, only edges for its kind are considered.
    """
    cdef SwarmEdge* edge
    cdef SwarmEdge* selected
    cdef int index, guard_result
    for index in range(edges.count):
        edge = &edges.items[index]
        if message != NULL and not kind_codes_match(edge.kind, message.kind):
            continue
        if worker.active_node == NULL:  # a guard removed the member
            return NULL
        if unlikely(edge.not_before) and is_member_edge_blocked(worker, edge, message != NULL):
            continue
        guard_result = OUTCOME_TRUE if edge.guard == NULL else call_member_hook(worker, edge.guard)
        selected = apply_guard_result(worker, edge, guard_result)
        if selected != NULL:
            return selected
    return NULL


cdef inline SwarmEdge* apply_guard_result(
    WorkerContext* worker, SwarmEdge* edge, int guard_result
) noexcept nogil:
    if unlikely(is_row_traced(worker, worker.row)) and edge.guard != NULL:
        trace_guard_result(worker, edge, guard_result == OUTCOME_TRUE)
    if guard_result != OUTCOME_TRUE:
        return &guard_error_edge if guard_result == OUTCOME_ERROR else NULL
    return select_member_option(worker, edge) if unlikely(edge.options.count) else edge


cdef inline int64_t get_edge_open_time(WorkerContext* worker, SwarmEdge* edge) noexcept nogil:
    return (
        edge.source.entry_times[worker.row] + edge.not_before
        if is_in_subtree(worker.active_node, edge.source)
        else INFINITE_TIME_NS
    )


cdef bint is_member_edge_blocked(WorkerContext* worker, SwarmEdge* edge, bint is_message_edge) noexcept nogil:
    """Return whether `not_before` blocks `edge`. If so, schedule a retry, except for a message edge."""
    cdef int64_t open_time = get_edge_open_time(worker, edge)
    cdef Py_ssize_t index = worker.row * worker.layout.slot_count + edge.timer_slot
    if open_time <= worker.clock.now + TIME_TOLERANCE_NS:
        return False
    if is_message_edge or open_time == INFINITE_TIME_NS:
        return True
    if not edge.is_polled and worker.layout.due[index] == INFINITE_TIME_NS:
        mark_slot_overdue(worker, edge.timer_slot)
    schedule_member_retry(worker, open_time)
    return True


cdef void mark_slot_overdue(WorkerContext* worker, int slot) noexcept nogil:
    """Flag `slot` as overdue. Its due time then stores its order among the member's overdue edges."""
    cdef int64_t* due = worker.layout.due + worker.row * worker.layout.slot_count
    cdef MemberTimer* timers = worker.layout.timers + worker.row * worker.layout.slot_count
    cdef int64_t sequence = DISABLED_TIMER_OFFSET
    cdef int other_slot
    for other_slot in range(worker.layout.slot_count):
        if due[other_slot] != INFINITE_TIME_NS and timers[other_slot].flags & EVENT_OVERDUE:
            sequence = max(sequence, due[other_slot] + 1)
    due[slot], timers[slot].flags = sequence, EVENT_OVERDUE


cdef SwarmEdge* select_member_option(WorkerContext* worker, SwarmEdge* edge) noexcept nogil:
    """Return the option that a `Choice` or `Best` edge selects, NULL if none, or `&guard_error_edge`."""
    cdef Py_ssize_t first = worker.weights.count
    cdef SwarmEdge* option
    cdef int index
    cdef double total = 0
    for index in range(edge.options.count):
        option, worker.value = &edge.options.items[index], edge.options.items[index].constant_value
        if option.value_hook != NULL and (
            worker.active_node == NULL or call_member_hook(worker, option.value_hook) == OUTCOME_ERROR
        ):
            break
        total += worker.value if not worker.value < 0 else 0
        if total != total or (total == INFINITY and not edge.picks_best):
            record_weight_error(worker, option)
            break
        (<double*>push_item(worker, &worker.weights, sizeof(double)))[0] = worker.value
    cdef bint is_complete = worker.weights.count == first + edge.options.count
    worker.weights.count = first
    if not is_complete or total == 0:
        return NULL if is_complete else &guard_error_edge
    cdef double threshold = -1 if edge.picks_best else total * abi_draw_random(worker, worker.row)
    return &edge.options.items[
        select_weighted_index(<double*>worker.weights.items + first, edge.options.count, threshold)
    ]


cdef void record_weight_error(WorkerContext* worker, SwarmEdge* option) noexcept with gil:
    cdef Edge edge = <Edge>option.graph_edge
    error = ValueError(
        f"The weight or score of {edge.target and edge.target.path!r}, on an edge from {edge.source.path!r} "
        f"of {describe_member(get_worker_swarm(worker), worker.row)}, is {worker.value!r}. "
        "A score must not be NaN, and the weights must have a finite sum."
    )
    record_member_error(worker, worker.row, error, NULL)


cdef inline void try_member_edges(WorkerContext* worker, EdgeSpan edges) noexcept nogil:
    """Select one of `edges` and take it, unless a guard changed the member's state."""
    cdef int outer_depth = worker.unchanged_depth
    worker.unchanged_depth = DEPTH_UNCHANGED
    take_edge_if_unchanged(worker, select_member_edge(worker, edges, NULL))
    worker.unchanged_depth = min(worker.unchanged_depth, outer_depth)


cdef inline void take_edge_if_unchanged(WorkerContext* worker, SwarmEdge* edge) noexcept nogil:
    if edge != NULL and edge != &guard_error_edge and worker.unchanged_depth == DEPTH_UNCHANGED:
        run_or_defer_request(worker, REQUEST_TAKE_EDGE, edge)


cdef inline bint is_internal_transition(SwarmNode* active_node, SwarmEdge* edge) noexcept nogil:
    return edge.target == NULL or (edge.idempotent and is_in_subtree(active_node, edge.target))


cdef inline bint is_member_edge_noop(WorkerContext* worker, SwarmEdge* edge) noexcept nogil:
    return edge.is_polled and edge.target != NULL and is_internal_transition(worker.active_node, edge)


cdef inline void take_member_edge(WorkerContext* worker, SwarmEdge* edge) noexcept nogil:
    cdef int32_t transition
    if not is_in_subtree(worker.active_node, edge.source) or worker.active_node.terminal:
        return
    if not is_internal_transition(worker.active_node, edge):
        transition = get_edge_transition(worker, edge)
        if transition:
            execute_member_transition(worker, transition, edge)
    elif not is_member_edge_noop(worker, edge):
        worker.pending_checks |= CHECK_ALWAYS_EDGES * worker.layout.has_always
        if edge.action != NULL:
            call_member_hook(worker, edge.action)


cdef inline bint is_subgraph_finished(SwarmNode* leaf, SwarmNode* node) noexcept nogil:
    """Return whether `leaf` is a final state of the root graph, or of the graph included at `node`."""
    return leaf.final and leaf.parent == node


cdef inline SwarmEdge* select_member_node_edge(
    WorkerContext* worker, SwarmNode* node, SwarmMessage* message
) noexcept nogil:
    """Select the edge of `node` for `message`, or an `always` edge if `message` is NULL."""
    cdef SwarmEdge* edge = select_member_edge(
        worker, node.always_edges if message == NULL else node.message_edges, message
    )
    if edge == NULL or edge == &guard_error_edge or worker.active_node == NULL:
        return edge
    return NULL if message == NULL and is_member_edge_noop(worker, edge) else edge


cdef inline bint bubble_member_event(WorkerContext* worker, SwarmMessage* message) noexcept nogil:
    """Bubble `message` (NULL for `always` edges) up from the leaf. Return whether a node handled it."""
    cdef SwarmNode* leaf = worker.active_node
    cdef SwarmNode* node = leaf
    cdef SwarmEdge* edge = NULL
    cdef int outcome
    while node.parent != NULL:
        if node.included_any_node != NULL and not is_subgraph_finished(worker.active_node, node):
            edge = select_member_node_edge(worker, node.included_any_node, message)
        if edge == NULL and worker.unchanged_depth >= node.depth:
            edge = select_member_node_edge(worker, node, message)
        if edge != NULL or worker.unchanged_depth < node.depth:
            break
        if message != NULL and node.hooks[HOOK_ON_MESSAGE] != NULL:
            outcome = call_member_hook(worker, node.hooks[HOOK_ON_MESSAGE])
            worker.always_tried = False
            if outcome or worker.unchanged_depth != DEPTH_UNCHANGED:
                return outcome == OUTCOME_TRUE
        node = node.parent
    if node.parent == NULL and not leaf.terminal:
        edge = select_member_node_edge(worker, node, message)
    if edge == NULL or edge == &guard_error_edge:
        return False
    if worker.unchanged_depth >= (node.depth if worker.layout.nested else DEPTH_UNCHANGED):
        run_or_defer_request(worker, REQUEST_TAKE_EDGE, edge)
    return True


cdef bint dispatch_member_message(WorkerContext* worker, SwarmMessage* message) noexcept nogil:
    """Dispatch `message` to the current member, and return whether it was handled."""
    cdef SwarmMessage* outer_message = worker.message
    cdef int outer_depth = worker.unchanged_depth
    if worker.message_depth and (
        worker.message_depth == MAX_SELF_MESSAGE_DEPTH or get_free_stack_bytes() == 0
    ):
        record_nesting_error(worker)
        return False
    worker.message, worker.unchanged_depth, worker.always_tried = message, DEPTH_UNCHANGED, False
    worker.message_depth += 1
    cdef bint handled = bubble_member_event(worker, message) or worker.unchanged_depth != DEPTH_UNCHANGED
    if worker.layout.has_always and not worker.always_tried:
        worker.pending_checks |= CHECK_ALWAYS_EDGES
        drain_member_requests(worker)
    worker.message_depth -= 1
    worker.message, worker.unchanged_depth = outer_message, min(outer_depth, worker.unchanged_depth)
    if unlikely(worker.profiling):
        count_events(worker, message.kind, MESSAGE_EVENT_DELIVERED if handled else MESSAGE_EVENT_IGNORED, 1)
    if not handled and is_row_traced(worker, worker.row):
        trace_unhandled_message(worker, message)
    return handled


cdef void record_nesting_error(WorkerContext* worker) noexcept with gil:
    member_name = describe_member(get_worker_swarm(worker), worker.row)
    error = RecursionError(
        f"The messages that {member_name} sends to itself are nested {worker.message_depth} deep. "
        "Add a delay."
    )
    record_member_error(worker, worker.row, error, NULL)
    worker.limit_exceeded = True


cdef void try_member_always_edges(WorkerContext* worker) noexcept nogil:
    cdef int outer_depth = worker.unchanged_depth
    cdef SwarmNode* previous_node = worker.active_node
    worker.always_tried, worker.unchanged_depth = True, DEPTH_UNCHANGED
    if worker.active_node != NULL and not worker.active_node.terminal:
        bubble_member_event(worker, NULL)
    if worker.layout.stops_at_fixed_point and worker.active_node == previous_node:
        worker.pending_checks &= ~CHECK_ALWAYS_EDGES
    worker.unchanged_depth = min(worker.unchanged_depth, outer_depth)


cdef void try_member_overdue_edges(WorkerContext* worker) noexcept nogil:
    """Try one overdue edge that is no longer blocked: the outermost state's, and of those the oldest."""
    cdef int64_t* due = worker.layout.due + worker.row * worker.layout.slot_count
    cdef MemberTimer* timers = worker.layout.timers + worker.row * worker.layout.slot_count
    cdef SwarmEdge* oldest_edge = NULL
    cdef SwarmEdge* edge
    cdef int depth, slot
    for depth in range(1, 1 if worker.active_node == NULL else worker.active_node.depth + 1):
        for slot in range(worker.active_node.path[depth].first_slot, worker.active_node.path[depth].end_slot):
            if due[slot] == INFINITE_TIME_NS or not timers[slot].flags & EVENT_OVERDUE:
                continue
            edge = get_slot_edge(worker.active_node, slot)
            if get_edge_open_time(worker, edge) > worker.clock.now + TIME_TOLERANCE_NS:
                schedule_member_retry(worker, get_edge_open_time(worker, edge))
            elif oldest_edge == NULL or due[slot] < due[oldest_edge.timer_slot]:
                oldest_edge = edge
        if oldest_edge != NULL:
            due[oldest_edge.timer_slot] = INFINITE_TIME_NS
            worker.pending_checks |= CHECK_OVERDUE_EDGES
            try_member_edges(worker, EdgeSpan(oldest_edge, 1))
            return


cdef inline SwarmEdge* get_slot_edge(SwarmNode* node, int slot) noexcept nogil:
    """Return the edge whose timer uses `slot` while `node` is active."""
    while slot < node.first_slot:
        node = node.parent
    # A node's `done` edges directly follow its `after` edges in memory.
    cdef SwarmEdge* edge = node.after_edges.items + (slot - node.first_slot)
    while edge.timer_slot != slot:
        edge += 1
    return edge
