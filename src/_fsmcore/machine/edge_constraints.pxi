# Edge constraints (`not_before`, cooldowns and holds), and retrying a blocked edge when it becomes ready.


cdef int64_t get_edge_ready_time(Machine machine, Edge edge) except? -1:
    """Return the machine time at which `edge` becomes ready, or INFINITE_TIME_NS if no wait unblocks it."""
    cdef int64_t ready_time = -INFINITE_TIME_NS
    cdef Activation source
    if edge.is_pop and not get_paused_level_count(machine):
        return INFINITE_TIME_NS
    if edge.not_before > 0:
        source = find_node_activation(machine, edge.source)
        ready_time = (
            INFINITE_TIME_NS if source is None else source.entry_time + seconds_to_ns(edge.not_before)
        )
    if (
        edge.cooldown is not None
        and has_constraint_state(machine)
        and machine.extension.constraint_state.cooldown_end_times is not None
    ):
        ready_time = max(
            ready_time,
            <int64_t>machine.extension.constraint_state.cooldown_end_times.get(edge.cooldown, ready_time),
        )
    if machine.node.compiled_graph.has_holds and not edge.force:
        for outcome in get_edge_outcomes(edge):
            if not is_internal_edge(machine, <Edge>outcome):
                ready_time = max(ready_time, get_edge_hold_end_time(machine, <Edge>outcome))
    return ready_time


cdef int64_t get_edge_hold_end_time(Machine machine, Edge edge) except? -1:
    """Return the latest hold end time among the states that `edge` would exit."""
    cdef int64_t end_time = -INFINITE_TIME_NS
    cdef Activation activation
    if (
        not machine.flags & MACHINE_NESTED
        and not edge.is_stack_edge
        and not should_clear_stack(machine, edge)
    ):
        return get_hold_end_time(machine, machine)
    for activation in get_exited_activations(machine, edge):
        if is_activation_active(machine, activation):
            end_time = max(end_time, get_hold_end_time(machine, activation))
        elif (
            activation is not machine
            and get_hold_end_time(machine, activation)
            > (<SubActivation>activation).paused_at + TIME_TOLERANCE_NS
        ):
            return INFINITE_TIME_NS  # A paused state's time does not advance.
    return end_time


cdef list get_exited_activations(Machine machine, Edge edge):
    """Return the activations, active or paused, that `edge` would exit. The caller must not change them."""
    cdef list paused = machine.extension.stack if get_paused_level_count(machine) else []
    if edge.is_pop:
        return get_active_activations(machine) + (
            paused[find_level_start(paused, 1) :] if edge.clear_stack else []
        )
    if edge.is_stack_edge:
        return paused if edge.clear_stack else []
    if should_clear_stack(machine, edge) or not machine.flags & MACHINE_NESTED:
        return get_active_activations(machine) + (paused if should_clear_stack(machine, edge) else [])
    cdef list active = machine.extension.active
    cdef Node domain = get_transition_domain(
        edge, edge.target, machine.extension.history, has_node_activation, active
    )
    return active[
        bisect_activations(active, domain.index + 1) : bisect_activations(
            active, domain.last_descendant_index + 1
        )
    ]


cdef inline int64_t get_hold_end_time(Machine machine, Activation activation) noexcept:
    if activation.node.hold is None:
        return -INFINITE_TIME_NS
    if activation.node.has_hold_predicate:
        return (
            -INFINITE_TIME_NS
            if has_activation_extension(machine, activation)
            and get_activation_extension(machine, activation).is_hold_released
            else INFINITE_TIME_NS
        )
    return (
        INFINITE_TIME_NS
        if activation.node.hold_duration == INFINITE_TIME_NS
        else activation.entry_time + activation.node.hold_duration
    )


cdef inline bint is_frameless(Machine machine) noexcept:
    """Return whether the machine's world is in `run_until`, or has advanced only through `run_until`."""
    if not machine.flags & MACHINE_IN_WORLD:
        return False
    return machine.context.in_run_until or (
        machine.context.frame_count == 0 and machine.context.visible_time > 0 and not machine.context.in_frame
    )


cdef inline int64_t resolve_edge_ready_time(Machine machine, Edge edge) except? -1:
    """Return `get_edge_ready_time` for an edge that is due.

    `World.run_until` runs no updates in which to evaluate hold predicates, so they are evaluated here.
    """
    cdef int64_t ready_time = get_edge_ready_time(machine, edge)
    if ready_time == INFINITE_TIME_NS and is_frameless(machine) and evaluate_blocking_holds(machine, edge):
        return get_edge_ready_time(machine, edge)
    return ready_time


cdef bint evaluate_blocking_holds(Machine machine, Edge edge) except -1:
    """Evaluate each unreleased hold predicate that blocks `edge`. Return whether any hold was released."""
    cdef Activation activation
    cdef bint released = False
    cdef list outcomes = [] if edge.force else get_edge_outcomes(edge)
    for activation in {
        activation: None
        for outcome in outcomes
        if not is_internal_edge(machine, outcome)
        for activation in get_exited_activations(machine, outcome)
    }:
        if is_activation_active(machine, activation) and activation.node.has_hold_predicate:
            released |= evaluate_hold(machine.context, machine, activation)
    if released:  # The same hold may have blocked other edges and buffered messages.
        schedule_edge_retry(machine, get_machine_time(machine))
    return released


cdef bint check_edge_blocked(Machine machine, Edge edge) except -1:
    """Return whether `edge` is blocked. If so, schedule a retry, unless its message will be discarded."""
    cdef int64_t ready_time = resolve_edge_ready_time(machine, edge)
    if ready_time <= get_machine_time(machine) + TIME_TOLERANCE_NS:
        return False
    if edge.is_message_edge:
        if not has_buffered_messages(machine) and get_buffer_duration(machine, machine._message._kind) == 0:
            return True
    elif not edge.is_polled:
        add_overdue_edge(machine, edge)
    schedule_edge_retry(machine, ready_time)
    return True


cdef int add_overdue_edge(Machine machine, Edge edge) except -1:
    cdef Activation activation = find_node_activation(machine, edge.source)
    if activation is None:
        return 0
    cdef ActivationExtension activation_extension = ensure_activation_extension(machine, activation)
    activation_extension.overdue_edges = activation_extension.overdue_edges or []
    # A state may complete many times while the edge is blocked.
    if edge not in activation_extension.overdue_edges:
        activation_extension.overdue_edges.append(edge)
    cdef EdgeConstraintState constraint_state = ensure_constraint_state(machine)
    constraint_state.has_overdue = True
    constraint_state.first_overdue_index = min(constraint_state.first_overdue_index, edge.source.index)
    return 0


cdef int schedule_edge_retry(Machine machine, int64_t ready_time) except -1:
    """Schedule the machine's single retry timer to expire no later than `ready_time`.

    Each transition cancels the timer and requests a recheck, which schedules it again if necessary.
    """
    if ready_time == INFINITE_TIME_NS:
        return 0
    cdef EdgeConstraintState constraint_state = ensure_constraint_state(machine)
    cdef Message retry_timer = constraint_state.retry_timer
    if (
        retry_timer is not None
        and retry_timer.flags & MESSAGE_PENDING
        and constraint_state.retry_time <= ready_time
    ):
        return 0
    cdef Activation leaf = get_first_leaf(machine)
    if retry_timer is not None:
        cancel_message(retry_timer)
    if leaf is None:
        return 0
    cdef int64_t delay_ns = ready_time - get_machine_time(machine)
    constraint_state.retry_timer, constraint_state.retry_time = (
        create_internal_message(ROLE_EDGE_RETRY, None),
        ready_time,
    )
    # The remainder of a longer delay expires on time. Only a sub-millisecond constraint could loop forever.
    if delay_ns < MIN_SAME_FRAME_DELAY_NS and leaf.node.compiled_graph.has_short_constraints:
        if ensure_context_with_queue(machine).in_run_until:
            delay_ns = MIN_SAME_FRAME_DELAY_NS
        else:
            constraint_state.retry_timer.flags |= MESSAGE_SHORT_DELAY
    return start_timer(machine, leaf, constraint_state.retry_timer, delay_ns / 1e9)


cdef inline int start_cooldown(Machine machine, Cooldown cooldown) except -1:
    cdef EdgeConstraintState constraint_state = ensure_constraint_state(machine)
    if constraint_state.cooldown_end_times is None:
        constraint_state.cooldown_end_times = {}
    constraint_state.cooldown_end_times[cooldown] = (
        INFINITE_TIME_NS
        if cooldown.duration == INFINITE_TIME_NS
        else get_machine_time(machine) + cooldown.duration
    )
    return 0


cdef inline int record_state_entry(Machine machine, Activation activation) except -1:
    """Request the rechecks that entering or resuming `activation` requires, since it may unblock edges."""
    # The recheck schedules a new retry for any edge that is still blocked.
    if has_constraint_state(machine) and machine.extension.constraint_state.retry_timer is not None:
        cancel_message(machine.extension.constraint_state.retry_timer)
        machine.extension.constraint_state.retry_timer = None
    if has_buffered_messages(machine):
        machine.extension.constraint_state.entry_count += 1
        ensure_activation_extension(
            machine, activation
        ).entry_sequence = machine.extension.constraint_state.entry_count
    return request_recheck(machine, CHECK_ALWAYS_EDGES | CHECK_OVERDUE_EDGES | CHECK_BUFFERED_MESSAGES)


cdef inline int request_recheck(Machine machine, int checks) except -1:
    """Queue the PendingCheck bits of `checks` that apply to the machine, for `drain_operation_queue`."""
    if (
        checks & CHECK_OVERDUE_EDGES
        and machine.flags & (MACHINE_NEEDS_POLLING | MACHINE_SCHEDULED)
        == MACHINE_NEEDS_POLLING | MACHINE_SCHEDULED
    ):
        # A machine leaves the update set while all its `when` edges are blocked.
        bitset_add(&machine.context.schedule.update_slots, machine._slot)
    if machine.node is None or not machine.node.compiled_graph.has_always_edges:
        checks &= ~CHECK_ALWAYS_EDGES
    if not has_constraint_state(machine) or not machine.extension.constraint_state.has_overdue:
        checks &= ~CHECK_OVERDUE_EDGES
    if not has_buffered_messages(machine):
        checks &= ~CHECK_BUFFERED_MESSAGES
    elif checks & CHECK_BUFFERED_MESSAGES:
        machine.extension.constraint_state.skip_redispatch = False
    if checks:
        operation_queue = ensure_operation_queue(machine)
        operation_queue.pending_checks |= checks
    return 0


cdef int run_recheck(Machine machine, object operand, Node no_node) except -1:
    """Run the PendingCheck bits of `operand` now, or after the current transition.

    CHECK_OVERDUE_EDGES implies CHECK_ALWAYS_EDGES, because blocked `always` edges are not recorded.
    """
    cdef int checks = operand
    if (
        checks == CHECK_BUFFERED_MESSAGES
        and has_buffered_messages(machine)
        and machine.extension.constraint_state.skip_redispatch
    ):
        return drop_expired_messages(machine)
    request_recheck(machine, checks | CHECK_ALWAYS_EDGES if checks & CHECK_OVERDUE_EDGES else checks)
    return (
        drain_operation_queue(machine)
        if machine.flags & (MACHINE_HAS_DEFERRED | MACHINE_IN_TRANSITION) == MACHINE_HAS_DEFERRED
        else 0
    )


cdef int try_overdue_edges(Machine machine, object unused, Node no_node) except -1:
    cdef Edge edge = pop_ready_overdue_edge(machine)
    if edge is None:
        return 0
    request_recheck(machine, CHECK_OVERDUE_EDGES)
    return try_edges(machine, edge.singleton_list)


cdef Edge pop_ready_overdue_edge(Machine machine):
    """Remove and return the first overdue edge that is ready, outermost state first, or return None."""
    cdef EdgeConstraintState constraint_state = machine.extension.constraint_state
    cdef list active = get_active_activations(machine)
    cdef Py_ssize_t index, start = (
        bisect_activations(active, constraint_state.first_overdue_index)
        if machine.flags & MACHINE_NESTED
        else 0
    )
    cdef ActivationExtension activation_extension
    cdef Edge edge
    cdef int64_t ready_time
    cdef bint found = False
    for index in range(start, len(active)):
        activation_extension = get_activation_extension(machine, active[index])
        for edge in (
            activation_extension.overdue_edges[:]
            if activation_extension is not None and activation_extension.overdue_edges
            else ()
        ):
            if not found:
                found, constraint_state.first_overdue_index = True, edge.source.index
            ready_time = resolve_edge_ready_time(machine, edge)
            if ready_time <= get_machine_time(machine) + TIME_TOLERANCE_NS:
                activation_extension.overdue_edges.remove(edge)
                return edge
            schedule_edge_retry(machine, ready_time)
    # Paused states may have overdue edges too.
    constraint_state.has_overdue = found or machine.extension.paused_level_count > 0
    return None


cdef bint evaluate_active_holds(RuntimeContext context, Machine machine) except -1:
    """Evaluate the unreleased hold predicates of the active states. Return whether any hold remains."""
    cdef Activation activation
    cdef bint is_held = False, released = False
    cdef list active = machine.extension.active if machine.flags & MACHINE_NESTED else None
    cdef Py_ssize_t index
    for index in range(1 if active is None else len(active)):
        activation = <Activation>(
            <PyObject*>machine if active is None else get_list_item(<PyObject*>active, index)
        )
        if not is_activation_active(machine, activation) or not activation.node.has_hold_predicate:
            continue
        activation_extension = ensure_activation_extension(machine, activation)
        released |= evaluate_hold(context, machine, activation)
        is_held |= not activation_extension.is_hold_released
    if (
        released
        and call_without_propagating(
            run_recheck, machine, CHECK_OVERDUE_EDGES | CHECK_BUFFERED_MESSAGES, None
        )
        < 0
    ):
        report_frame_error(context, fetch_exception(), machine)
    return is_held


cdef inline bint evaluate_hold(RuntimeContext context, Machine machine, Activation activation) except -1:
    """Evaluate the hold predicate of `activation`, unless released. Return whether this call released it."""
    cdef ActivationExtension activation_extension = ensure_activation_extension(machine, activation)
    if activation_extension.is_hold_released:
        return False
    if call_without_propagating(call_hold_predicate, machine, activation_extension, activation.node) < 0:
        report_frame_error(context, fetch_exception(), machine)
    return activation_extension.is_hold_released


cdef int call_hold_predicate(Machine machine, object activation_extension, Node node) except -1:
    if call_owner_function(machine, node, HOOK_HOLD, node.hold):
        (<ActivationExtension>activation_extension).is_hold_released = True
    return 0


cdef int reset_constraint_state(Machine machine) except -1:
    """Clear a stopped machine's cooldowns and retry timer. Report its buffered messages as undelivered."""
    cdef EdgeConstraintState constraint_state = machine.extension.constraint_state
    drop_expired_messages(machine)
    buffered_messages, constraint_state.buffered_messages = constraint_state.buffered_messages, None
    # The message being redispatched has been delivered.
    if constraint_state.current_buffered is not None and buffered_messages:
        buffered_messages = [
            buffered for buffered in buffered_messages if buffered is not constraint_state.current_buffered
        ]
    constraint_state.cooldown_end_times = constraint_state.retry_timer = None
    for buffered in buffered_messages or ():
        try:
            report_undelivered(machine.context, machine, (<BufferedMessage>buffered).message)
        except BaseException as error:
            restore_exception(error)
            defer_current_error(machine)
    return 0
