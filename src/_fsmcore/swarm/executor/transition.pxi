# Executes one member's transition: state exits, the edge's action, and state entries.


cdef inline void set_current_row(WorkerContext* worker, int64_t row) noexcept nogil:
    worker.row, worker.active_node, worker.unchanged_depth = (
        row,
        worker.layout.leaves[worker.layout.state[row]],
        DEPTH_UNCHANGED,
    )
    worker.removed = worker.limit_exceeded = False


cdef inline void execute_member_transition(
    WorkerContext* worker, int32_t transition, SwarmEdge* edge
) noexcept nogil:
    """Execute the encoded `transition` for the current member. `edge` is NULL for `change_state`."""
    cdef SwarmNode* source = worker.active_node
    cdef SwarmNode* leaf = &worker.layout.nodes[transition >> 8]
    cdef int depth, domain_depth = transition & 255
    worker.unchanged_depth = min(worker.unchanged_depth, domain_depth)
    while worker.active_node.depth > domain_depth:
        exit_member_state(worker, worker.active_node)
    if edge != NULL and edge.action != NULL:
        call_member_hook(worker, edge.action)
    if not worker.removed:
        worker.layout.state[worker.row] = leaf.leaf_index
    for depth in range(domain_depth + 1, leaf.depth + 1):
        enter_member_state(worker, leaf.path[depth])
    if unlikely(leaf.final) and (leaf.parent.done_edges.count or worker.layout.stops_at_fixed_point):
        defer_member_request(worker, REQUEST_TRY_DONE, leaf.parent)
    if unlikely(worker.reports_transitions):
        report_member_transition(worker, source, leaf, domain_depth, edge)


cdef inline void enter_member_state(WorkerContext* worker, SwarmNode* node) noexcept nogil:
    cdef SwarmEdge* edge = node.after_edges.items
    cdef SwarmEdge* end = edge + node.after_edges.count
    worker.active_node, node.entry_times[worker.row] = node, worker.clock.now
    update_node_membership(worker.row, node, 1)
    if unlikely(worker.profiling):
        count_node_entries(worker, node, 1)
    while edge < end and edge.value_hook == NULL:
        start_member_after_timer(worker, edge)
        edge += edge.candidate_count
    if node.hooks[HOOK_ENTER] != NULL:
        call_member_hook(worker, node.hooks[HOOK_ENTER])
    if unlikely(node.entry_action != NULL):
        call_member_hook(worker, node.entry_action)
    while edge < end:
        start_member_after_timer(worker, edge)
        edge += edge.candidate_count
    if unlikely(worker.layout.retry_slot >= 0):
        cancel_member_timer(worker, worker.layout.retry_slot)
        worker.pending_checks |= CHECK_OVERDUE_EDGES
    worker.pending_checks |= CHECK_ALWAYS_EDGES * worker.layout.has_always


cdef inline void start_member_after_timer(WorkerContext* worker, SwarmEdge* edge) noexcept nogil:
    worker.value = edge.constant_value
    if edge.value_hook == NULL or call_member_hook(worker, edge.value_hook) != OUTCOME_ERROR:
        start_validated_timer(worker, edge, worker.value)


cdef inline void start_validated_timer(WorkerContext* worker, SwarmEdge* edge, double seconds) noexcept nogil:
    if 0 <= seconds <= 1e9:
        start_member_timer(worker, edge.timer_slot, seconds, EVENT_SHORT_DELAY)
    else:
        record_delay_error(worker, edge.value_hook, seconds)


cdef void record_delay_error(WorkerContext* worker, SwarmHook* hook, double seconds) noexcept with gil:
    try:
        parse_duration(seconds, "The delay of `after`")
    except ValueError as error:
        record_member_error(worker, worker.row, error, hook)


cdef inline void exit_member_state(WorkerContext* worker, SwarmNode* node) noexcept nogil:
    cdef size_t row = worker.row
    cdef int slot
    if unlikely(node.exit_action != NULL):
        call_member_hook(worker, node.exit_action)
    if node.hooks[HOOK_EXIT] != NULL:
        call_member_hook(worker, node.hooks[HOOK_EXIT])
    update_node_membership(row, node, -1)
    if node.set_index >= 0 and worker.phase_block == <int64_t>(row // BLOCK_ROWS):
        clear_row_bit(get_phase_mask(worker, node), row)
    for slot in range(node.first_slot, node.end_slot):
        cancel_member_timer(worker, slot)
    if unlikely(node.done_edges.count) and not node.done_edges.items.xstate:
        cancel_done_requests(worker, node)
    if unlikely(worker.profiling):
        count_node_exit(worker, node, worker.clock.now - node.entry_times[row])
    worker.active_node = node.parent


cdef void cancel_done_requests(WorkerContext* worker, SwarmNode* node) noexcept nogil:
    cdef MemberRequest* requests = <MemberRequest*>worker.requests.items
    cdef Py_ssize_t index
    for index in range(worker.next_request, worker.requests.count):
        if requests[index].request_type == REQUEST_TRY_DONE and requests[index].operand == node:
            requests[index].operand = NULL


cdef void stop_member(WorkerContext* worker) noexcept nogil:
    cdef SwarmNode* source = worker.active_node
    worker.unchanged_depth = -1
    while worker.active_node != NULL:
        exit_member_state(worker, worker.active_node)
    if worker.layout.retry_slot >= 0:
        cancel_member_timer(worker, worker.layout.retry_slot)
    (<int32_t*>push_item(worker, &worker.removed_rows, sizeof(int32_t)))[0] = worker.row
    if unlikely(worker.reports_transitions):
        report_member_transition(worker, source, NULL, -1, NULL)


cdef void report_member_transition(
    WorkerContext* worker, SwarmNode* source, SwarmNode* target, int domain_depth, SwarmEdge* edge
) noexcept nogil:
    cdef Py_ssize_t first = worker.effects.count
    if worker.has_listener:
        count_member_transitions(worker, source, target, edge, 1)
    if is_row_traced(worker, worker.row):
        trace_transition(worker, source, target, domain_depth, edge)
    if worker.has_observers:
        notify_observers_with_gil(worker, source.index, 0 if target == NULL else target.index)
        apply_effects(worker, NULL, first, worker.effects.count, 0)
        worker.effects.count = first


cdef void notify_observers_with_gil(WorkerContext* worker, int source, int target) noexcept with gil:
    notify_member_observers(
        worker,
        get_worker_swarm(worker).plan.instances[source],
        get_worker_swarm(worker).plan.instances[target],
    )


cdef void notify_member_observers(WorkerContext* worker, object source, object target) noexcept:
    cdef SwarmData swarm = get_worker_swarm(worker)
    args = (create_member_machine(swarm, worker.row), source, target)
    worker.python_row, worker.hook = worker.row, NULL
    swarm.manager.epoch += 1
    for cell in (swarm.manager.world.observers or [])[:]:
        for callback in <list>cell:
            try:
                invoke_callback(callback, args)
            except BaseException as error:
                add_error_context(error, args[0], f"the observer of {describe_member(swarm, worker.row)}")
                record_member_error(worker, worker.row, error, NULL)
    worker.python_row = -1
