# Runs requests for the current member: immediately, or in order after its running transition.


cdef inline void run_or_defer_request(
    WorkerContext* worker, RequestType request_type, void* operand
) noexcept nogil:
    cdef int32_t transition
    if worker.in_transition:
        defer_member_request(worker, request_type, operand)
        return
    if worker.active_node == NULL:
        return
    worker.in_transition = True
    if request_type == REQUEST_TAKE_EDGE:
        take_member_edge(worker, <SwarmEdge*>operand)
    elif request_type == REQUEST_REMOVE:
        stop_member(worker)
    elif request_type != REQUEST_CHANGE_IF_INACTIVE or not is_in_subtree(
        worker.active_node, <SwarmNode*>operand
    ):
        transition = get_change_transition(worker, <SwarmNode*>operand)
        if transition:
            execute_member_transition(worker, transition, NULL)
    worker.in_transition = False
    if worker.pending_checks or worker.requests.count:
        drain_member_requests(worker)


cdef void defer_member_request(WorkerContext* worker, RequestType request_type, void* operand) noexcept nogil:
    """Queue a request. For `REQUEST_DISPATCH`, `operand` points to the message."""
    cdef MemberRequest* request = <MemberRequest*>push_item(worker, &worker.requests, sizeof(MemberRequest))
    cdef SwarmMessage* message = (
        <SwarmMessage*>operand if request_type == REQUEST_DISPATCH else worker.message
    )
    request.request_type, request.operand, request.depth, request.has_message = (
        request_type,
        operand,
        worker.request_depth + 1,
        message != NULL,
    )
    if message != NULL:
        request.message = message[0]


cdef int apply_effects(
    WorkerContext* worker, SwarmHook* hook, Py_ssize_t first, Py_ssize_t end, int32_t outcome
) noexcept nogil:
    """Apply the effects `[first, end)` of `hook`, then the request encoded in `outcome`.

    Return the hook's truth value, or `OUTCOME_ERROR` if it raised.
    """
    cdef MemberRequest effect
    cdef Py_ssize_t index
    cdef int guard_result = outcome & OUTCOME_TRUE, request_code = outcome >> OUTCOME_REQUEST_SHIFT
    cdef SwarmNode* target
    for index in range(first, end):
        effect = (<MemberRequest*>worker.effects.items)[index]
        if effect.request_type == REQUEST_HOOK_FAILED:
            guard_result = OUTCOME_ERROR
        elif effect.request_type == REQUEST_SEND:
            send_from_member(worker, &effect.message, effect.delay)
        elif effect.request_type == REQUEST_DISPATCH:
            dispatch_or_defer(worker, &effect.message)
        else:
            submit_member_request(worker, effect.request_type, <SwarmNode*>effect.operand)
    if request_code == REMOVE_REQUEST_CODE:
        submit_member_request(worker, REQUEST_REMOVE, NULL)
    elif request_code:
        target = get_symbol_target(worker, worker.row, request_code - 2, KindCode(0, 0), hook)
        if target != NULL:
            submit_member_request(worker, REQUEST_CHANGE, target)
    return guard_result


cdef void submit_member_request(
    WorkerContext* worker, RequestType request_type, SwarmNode* target
) noexcept nogil:
    """Submit a state change or a removal. A removal invalidates the id at once, before the states exit."""
    if request_type == REQUEST_REMOVE:
        if worker.removed:
            return
        worker.removed, worker.layout.state[worker.row] = True, -1
    run_or_defer_request(worker, request_type, target)


cdef void send_from_member(WorkerContext* worker, SwarmMessage* message, double delay) noexcept nogil:
    cdef bint is_to_self = message.receiver == worker.ids[worker.row]
    cdef uint32_t flags = EVENT_SHORT_DELAY
    if unlikely(worker.profiling):
        count_events(worker, message.kind, MESSAGE_EVENT_SENT, 1)
    if is_to_self and not delay > 0:
        message.due = worker.visible_time
        dispatch_or_defer(worker, message)
        return
    cdef SwarmMessage* outgoing = <SwarmMessage*>push_item(worker, &worker.outbox, sizeof(SwarmMessage))
    outgoing[0] = message[0]
    outgoing.due = worker.visible_time
    if delay > 0:
        outgoing.due = compute_member_due_time(worker, delay, &outgoing.carry, &flags)
        outgoing.flags = flags if is_to_self else flags | EVENT_ORDERED_BY_TIME
        outgoing.sequence = (
            worker.sent_count[0] + worker.self_message_count if is_to_self else worker.clock.now
        )
        worker.self_message_count += is_to_self


cdef void dispatch_or_defer(WorkerContext* worker, SwarmMessage* message) noexcept nogil:
    if worker.removed or worker.limit_exceeded:
        mark_undeliverable(worker, message)
    elif worker.in_transition:
        defer_member_request(worker, REQUEST_DISPATCH, message)
    else:
        dispatch_member_message(worker, message)


cdef void drain_member_requests(WorkerContext* worker) noexcept nogil:
    """Process `always` edges, overdue edges and then deferred requests, unless an outer call is draining."""
    cdef int node_trace[LOOP_TRACE_LENGTH]
    cdef MemberRequest request
    cdef SwarmMessage* outer_message = worker.message
    cdef Py_ssize_t step_count = 0
    cdef int check
    if worker.dispatching:
        drain_member_always_edges(worker)
    if worker.draining:
        return
    worker.draining = True
    while (
        worker.pending_checks or worker.next_request < worker.requests.count
    ) and not worker.limit_exceeded:
        check = worker.pending_checks & -worker.pending_checks
        if not check:
            request = (<MemberRequest*>worker.requests.items)[worker.next_request]
        worker.request_depth = worker.request_depth + 1 if check else request.depth
        if worker.request_depth > MAX_OPERATION_DEPTH or worker.requests.count > MAX_DEFERRED_OPERATIONS:
            record_member_loop_error(worker, node_trace, step_count)
            break
        worker.pending_checks &= ~check
        worker.next_request += not check
        if check == CHECK_ALWAYS_EDGES:
            try_member_always_edges(worker)
        elif check:
            try_member_overdue_edges(worker)
        else:
            worker.message = &request.message if request.has_message else NULL
            process_member_request(worker, &request)
            worker.message = outer_message
        node_trace[step_count % LOOP_TRACE_LENGTH] = (
            0 if worker.active_node == NULL else worker.active_node.index
        )
        step_count += 1
    if worker.limit_exceeded:
        drop_member_requests(worker)
    (
        worker.draining,
        worker.pending_checks,
        worker.request_depth,
        worker.next_request,
        worker.requests.count,
    ) = (
        False,
        0,
        0,
        0,
        0,
    )


cdef void drain_member_always_edges(WorkerContext* worker) noexcept nogil:
    """Take `always` edges before a message's hook continues, even though an outer call is draining."""
    cdef int step_count = 0
    worker.dispatching = False
    while worker.pending_checks & CHECK_ALWAYS_EDGES and step_count < MAX_OPERATION_DEPTH:
        worker.pending_checks &= ~CHECK_ALWAYS_EDGES
        step_count += 1
        try_member_always_edges(worker)
    worker.dispatching = True


cdef inline void process_member_request(WorkerContext* worker, MemberRequest* request) noexcept nogil:
    if request.request_type == REQUEST_DISPATCH and worker.active_node == NULL:
        mark_undeliverable(worker, &request.message)
    elif request.request_type == REQUEST_DISPATCH:
        worker.dispatching = True
        dispatch_member_message(worker, &request.message)
        worker.dispatching = False
    elif request.request_type != REQUEST_TRY_DONE:
        run_or_defer_request(worker, request.request_type, request.operand)
    elif request.operand != NULL:
        worker.pending_checks |= CHECK_ALWAYS_EDGES * worker.layout.stops_at_fixed_point
        if worker.active_node != NULL and is_in_subtree(worker.active_node, <SwarmNode*>request.operand):
            try_member_edges(worker, (<SwarmNode*>request.operand).done_edges)


cdef void mark_undeliverable(WorkerContext* worker, SwarmMessage* message) noexcept nogil:
    message.flags = EVENT_UNDELIVERABLE
    (<SwarmMessage*>push_item(worker, &worker.outbox, sizeof(SwarmMessage)))[0] = message[0]


cdef void drop_member_requests(WorkerContext* worker) noexcept nogil:
    """Discard the remaining requests. A removal still completes, and messages are reported as undelivered."""
    cdef Py_ssize_t index
    if worker.removed:
        run_or_defer_request(worker, REQUEST_REMOVE, NULL)
    for index in range(worker.next_request, worker.requests.count):
        if (<MemberRequest*>worker.requests.items)[index].request_type == REQUEST_DISPATCH:
            mark_undeliverable(worker, &(<MemberRequest*>worker.requests.items)[index].message)


cdef void record_member_loop_error(
    WorkerContext* worker, int* node_trace, Py_ssize_t step_count
) noexcept with gil:
    cdef SwarmData swarm = get_worker_swarm(worker)
    worker.limit_exceeded = True
    states = [
        swarm.plan.instances[node_trace[step % LOOP_TRACE_LENGTH]]
        for step in range(max(step_count - LOOP_TRACE_LENGTH, 0), step_count)
    ]
    error = create_loop_error(
        describe_member(swarm, worker.row), states, worker.request_depth > MAX_OPERATION_DEPTH
    )
    record_member_error(worker, worker.row, error, NULL)
    check_worker_signals(worker)


cdef void check_worker_signals(WorkerContext* worker) noexcept with gil:
    if worker.pending_batches:  # a signal handler must not observe members in mid-transition
        return
    try:
        PyErr_CheckSignals()
    except BaseException as error:
        record_member_error(worker, worker.row, error, NULL)


cdef inline void start_member(WorkerContext* worker, int64_t row, SwarmNode* target) noexcept nogil:
    worker.row, worker.active_node, worker.unchanged_depth = row, worker.layout.nodes, DEPTH_UNCHANGED
    worker.removed = worker.limit_exceeded = False
    update_node_membership(row, worker.active_node, 1)
    run_or_defer_request(worker, REQUEST_CHANGE, target)
