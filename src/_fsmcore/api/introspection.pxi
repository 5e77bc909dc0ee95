# Read-only queries about a machine's pending timers and outgoing edges.


cdef list get_timer_infos(Machine machine):
    """Return a `TimerInfo` for each timer of `machine`, ordered by remaining time, with paused ones last."""
    cdef list entries = []
    cdef Message timer
    for activation, timer in get_pending_timers(machine):
        timer_type, trigger = "timer", timer._kind
        if timer.role == ROLE_AFTER_EDGE:
            timer_type, trigger = "after", (<Edge>timer._data).trigger
        elif timer.role == ROLE_TASK_WAKEUP and is_task_sleeping(<Task>timer._data):
            timer_type, trigger = "sleep", (<Task>timer._data).wait_request.delay
        elif timer.role != ROLE_TIMER:
            continue
        remaining = get_remaining_time(machine, activation, timer) / 1e9
        paused = activation is not machine and (<SubActivation>activation).paused
        info = TimerInfo(
            timer_type, trigger, get_activation_path(activation), remaining, timer.period or None, paused
        )
        entries.append((paused, remaining, timer.sequence_number, info))
    return [entry[3] for entry in sorted(entries)]


cdef inline bint is_task_sleeping(Task task) noexcept:
    return task is not None and task.wait_request is not None and task.wait_request.wait_type == WAIT_SLEEP


cdef list get_pending_timers(Machine machine):
    """Return `(activation, message)` for each timer of the states of `machine`, including internal ones."""
    activations = [
        machine,
        *[activation for activation in get_all_activations(machine) if activation is not machine],
    ]
    if machine.extension is not None and machine.extension.entering is not None:
        activations += [
            activation for activation in machine.extension.entering if activation not in activations
        ]
    return [
        (activation, msg)
        for activation in activations
        for msg in list_mailbox_messages(<Activation>activation)
        if (<Message>msg).role >= ROLE_TIMER
    ]


cdef object get_activation_path(Activation activation):
    if activation.state is None:
        return None
    return (
        activation.node.path
        if activation.node is not None and is_declared(activation.node)
        else get_state_name(activation.state)
    )


cdef int64_t get_remaining_time(Machine machine, Activation activation, Message timer) noexcept:
    """Return the nanoseconds until `timer` expires, measured on the local clock of `machine`."""
    cdef int64_t due_time = timer.due_time
    if timer.queue_location != QUEUE_LOCATION_SUSPENDED and machine.flags & MACHINE_LOCAL_CLOCK:
        due_time = to_local_time(machine.extension.local_clock, due_time)
    return max(due_time - get_activation_time(machine, activation), 0)


cdef inline int64_t get_activation_time(Machine machine, Activation activation) noexcept:
    return (
        (<SubActivation>activation).paused_at
        if activation is not machine and (<SubActivation>activation).paused
        else get_machine_time(machine)
    )


cdef list get_outgoing_edges(Machine machine):
    """Return the edges of the active states in dispatch order: children first, and `ANY` edges last."""
    cdef list edges = []
    cdef Node node
    if machine.node is None or not machine.flags & MACHINE_RUNNING or is_in_terminal_state(machine):
        return edges
    nodes = [(<Activation>activation).node for activation in get_active_activations(machine)]
    for _, _, node in sorted(
        [(node.last_descendant_index, -node.depth, node) for node in nodes if is_declared(node)]
    ):
        if has_included_any_edges(machine, node):
            edges += [edge for edge in node.edges if (<Edge>edge).from_any]
        edges += [edge for edge in node.edges if not (<Edge>edge).from_any]
    return edges + machine.node.compiled_graph.root.edges


cdef bint can_take_message(Machine machine, Message msg) except -1:
    cdef Edge edge
    for edge in [] if machine.flags & MACHINE_FROZEN else get_outgoing_edges(machine):
        if not edge.is_message_edge or not is_same_kind(msg._kind, edge.trigger):
            continue
        if (
            edge.has_constraints
            and get_edge_ready_time(machine, edge) > get_machine_time(machine) + TIME_TOLERANCE_NS
        ):
            continue
        if edge.guard is not None and not dry_run_edge(machine, msg, edge, False):
            continue
        if edge.options is None or dry_run_edge(machine, msg, edge, True):
            return True
    return False


cdef bint dry_run_edge(Machine machine, Message msg, Edge edge, bint check_weights) except -1:
    """Evaluate the guard of `edge`, or if `check_weights` is set, whether any option has a positive weight.

    The machine's random counter is restored afterwards, so that the evaluation does not affect its stream.
    """
    cdef uint64_t random_counter = 0 if machine.extension is None else machine.extension.random_counter
    cdef RuntimeContext context = ensure_context(machine)
    cdef Message outer_message = begin_message_scope(machine, msg)
    cdef HookType hook = HOOK_CONDITION if edge.is_when_edge else HOOK_GUARD
    context.nesting_depth += 1
    try:
        if check_weights:
            return any([evaluate_option_weight(machine, edge, option) > 0 for option in edge.options])
        return propagate_error(call_edge_function(machine, edge, edge.source.index, hook, edge.guard))
    finally:
        context.nesting_depth -= 1
        end_message_scope(machine, outer_message)
        if machine.extension is not None and machine.extension.random_counter != random_counter:
            machine.extension.random_counter = random_counter


cdef list collect_edge_diagnostics(Machine machine):
    """Return an `EdgeRuntimeInfo` for each outgoing edge of the active states."""
    cdef list edge_infos = []
    cdef dict remaining_by_edge = {}
    cdef Edge edge
    cdef Activation source
    cdef int64_t now = get_machine_time(machine), not_before_time, cooldown_end_time
    for activation, timer in get_pending_timers(machine):
        if (<Message>timer).role == ROLE_AFTER_EDGE and is_activation_active(machine, activation):
            for edge in (<Edge>(<Message>timer)._data).candidates:
                remaining_by_edge[edge] = get_remaining_time(machine, activation, timer) / 1e9
    for edge in get_outgoing_edges(machine):
        source, cooldown_end_time = find_node_activation(machine, edge.source), now
        not_before_time = now if source is None else source.entry_time + seconds_to_ns(edge.not_before)
        if (
            has_constraint_state(machine)
            and machine.extension.constraint_state.cooldown_end_times is not None
        ):
            cooldown_end_time = machine.extension.constraint_state.cooldown_end_times.get(edge.cooldown, now)
        extension = None if source is None else get_activation_extension(machine, source)
        overdue = extension is not None and edge in ((<ActivationExtension>extension).overdue_edges or ())
        constraints = (
            get_seconds_until(not_before_time, now),
            get_seconds_until(cooldown_end_time, now),
            get_blocking_holds(machine, edge),
        )
        seconds_until_due = 0.0 if overdue else remaining_by_edge.get(edge)
        edge_infos.append(
            EdgeRuntimeInfo(
                edge,
                *constraints,
                is_noop_edge(machine, edge),
                seconds_until_due,
                get_paused_level_count(machine),
            )
        )
    return edge_infos


cdef double get_seconds_until(int64_t time, int64_t now) noexcept:
    return (
        INFINITY if time == INFINITE_TIME_NS else 0 if time <= now + TIME_TOLERANCE_NS else (time - now) / 1e9
    )


cdef list get_blocking_holds(Machine machine, Edge edge):
    """Return `(node, remaining seconds, is paused)` for each state whose hold blocks `edge`."""
    cdef dict holds = {}
    cdef Activation activation
    cdef double remaining
    for outcome in (
        get_edge_outcomes(edge) if machine.node.compiled_graph.has_holds and not edge.force else ()
    ):
        for activation in (
            [] if is_internal_edge(machine, outcome) else get_exited_activations(machine, outcome)
        ):
            remaining = get_seconds_until(
                get_hold_end_time(machine, activation), get_activation_time(machine, activation)
            )
            if remaining:
                holds[activation] = (
                    activation.node,
                    remaining,
                    not is_activation_active(machine, activation),
                )
    return list(holds.values())


cdef object explain_machine(Machine machine, str heading, object evaluate_edge):
    """Build the `Explanation`. `evaluate_edge(edge, check_weights)` returns a bool, or None if unknown."""
    if machine.node is None:
        return Explanation(heading, "It has no graph, so only its hooks change its state.")
    if machine.flags & MACHINE_RUNNING and is_in_terminal_state(machine):
        return Explanation(heading, "A final state at the top level takes no edges.")
    cdef double freeze_seconds = 0
    if machine.flags & MACHINE_FROZEN:
        freeze_seconds = max(machine.extension.local_clock.frozen_until - machine.context.clock.now, 1) / 1e9
    return machine.node.compiled_graph.graph._explain(
        heading, collect_edge_diagnostics(machine), freeze_seconds, evaluate_edge
    )


def evaluate_edge_for_explain(Machine machine not None, Edge edge not None, bint check_weights):
    msg = create_message(edge.trigger, None, NO_ENTITY_ID, machine._id) if edge.is_message_edge else None
    return dry_run_edge(machine, msg, edge, check_weights)
