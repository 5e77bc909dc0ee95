# Selecting and taking edges of every type.


cdef inline Edge select_edge(Machine machine, list edges):
    """Return the first of `edges` that is unblocked and passes its guard, or None.

    For a choice, return the selected option. A choice with no selectable option is skipped.
    """
    cdef Edge edge, selected
    cdef Py_ssize_t index
    for index in range(len(edges)):
        edge = <Edge>get_list_item(<PyObject*>edges, index)
        if edge.guard is None and not edge.has_constraints and edge.options is None:
            return edge
        selected = edge
        if unlikely(edge.has_constraints) and check_edge_blocked(machine, edge):
            selected = find_blocking_outcome(machine, edge)
            if selected is None:
                continue
        if edge.guard is not None and not evaluate_guard(machine, edge):
            continue
        if unlikely(selected.options is not None):
            selected = select_option(machine, edge)
        if selected is not None:
            return selected
    return None


cdef inline bint evaluate_guard(Machine machine, Edge edge) except -1:
    machine.flags |= MACHINE_POLLED
    cdef bint passed
    if edge.is_when_edge:
        passed = propagate_error(
            call_edge_function(machine, edge, edge.source.index, HOOK_CONDITION, edge.guard)
        )
    else:
        passed = propagate_error(call_edge_function(machine, edge, edge.source.index, HOOK_GUARD, edge.guard))
    if unlikely(has_event_listener):
        event_listener.on_guard_result(machine, edge, passed)
    return passed


cdef Edge find_blocking_outcome(Machine machine, Edge edge):
    """Return the outcome of a blocked ANY `when` edge whose target is already active, or None.

    Such an outcome keeps its priority over the later edges, although taking it has no effect.
    """
    cdef Edge outcome
    for outcome in get_edge_outcomes(edge) if edge.from_any and edge.is_when_edge else ():
        if is_noop_edge(machine, outcome):
            return outcome
    return None


cdef inline bint is_noop_edge(Machine machine, Edge edge):
    """Return whether taking `edge` would have no effect."""
    return edge.is_polled and edge.target is not None and is_internal_edge(machine, edge)


cdef inline bint try_edges(Machine machine, list edges) except -1:
    """Select and take one of `edges`. Return whether an edge was taken or a guard changed the state."""
    cdef unsigned int outer_changed_flag = machine.flags & MACHINE_STATE_CHANGED
    machine.flags &= ~MACHINE_STATE_CHANGED
    try:
        edge = select_edge(machine, edges)
        if machine.flags & MACHINE_STATE_CHANGED or edge is None:
            return machine.flags & MACHINE_STATE_CHANGED
        if edge.is_message_edge:
            machine._message.flags |= MESSAGE_HANDLED
        run_or_defer_operation(machine, take_edge, edge, None)
        return True
    finally:
        machine.flags |= outer_changed_flag


cdef inline bint is_edge_applicable(Machine machine, Edge edge):
    return machine.flags & MACHINE_RUNNING and (
        not is_in_terminal_state(machine)
        if edge.source.parent is None
        else is_node_active(machine, edge.source)
    )


cdef inline bint is_internal_edge(Machine machine, Edge edge):
    """Return whether `edge` exits no state: it has no target, or is idempotent and already at its target."""
    if unlikely(edge.clear_stack) and not edge.is_push and get_paused_level_count(machine):
        return False
    if edge.target is None:
        return not edge.is_pop
    return edge.idempotent and (
        is_node_active(machine, get_effective_target(edge.target)) or is_paused_target(machine, edge)
    )


cdef bint is_paused_target(Machine machine, Edge edge):
    if (
        machine.extension is None
        or not machine.extension.paused_level_count
        or edge.source.parent is not None
    ):
        return False
    cdef Node target = get_effective_target(edge.target)
    for sub_activation in machine.extension.stack:
        if (<Activation>sub_activation).node is target:
            return True
    return False


cdef inline bint should_clear_stack(Machine machine, Edge edge) noexcept:
    """Return whether `edge` makes an ordinary transition that also exits the paused levels."""
    if not get_paused_level_count(machine) or edge.target is None or edge.is_push:
        return False
    return edge.clear_stack or edge.source.parent is None


cdef int take_edge(Machine machine, object operand, Node no_node) except -1:
    cdef Edge edge = <Edge>operand
    if not is_edge_applicable(machine, edge):
        return 0
    cdef bint is_internal = is_internal_edge(machine, edge)
    if unlikely(machine.flags & MACHINE_NEEDS_RECHECKS):
        record_edge_taken(machine, edge)
    if is_internal:
        return run_internal_action(machine, edge)
    if unlikely(edge.is_stack_edge):
        return take_stack_edge(machine, edge)
    cdef Node target = edge.target
    state = None if machine.flags & MACHINE_NESTED else get_node_state(machine, target)
    return execute_transition(machine, state, target, edge, should_clear_stack(machine, edge), edge)


cdef int take_edges(Machine machine, object operand, Node no_node) except -1:
    """Take the edges that one message, or one evaluation of the `always` edges, selected in several regions.

    Only the first stack edge among them is taken, after the other edges.
    """
    cdef Edge edge, stack_edge = None
    cdef TransitionPlan plan
    cdef list candidates = [], plans = []
    cdef bint clear_stack = False
    for edge in <list>operand:
        if not is_edge_applicable(machine, edge):
            continue
        if is_internal_edge(machine, edge):
            candidates.append(create_transition_plan(machine, edge, None, None, False))
        elif edge.is_stack_edge:  # A pop exits every region, so it conflicts with every transition.
            candidates.append(create_transition_plan(machine, edge, None, None, edge.is_pop))
        else:
            candidates.append(
                create_transition_plan(machine, edge, edge.target, None, should_clear_stack(machine, edge))
            )
    for plan in remove_conflicting_plans(candidates):
        if plan.edge.is_stack_edge and not is_internal_edge(machine, plan.edge):
            stack_edge = stack_edge or plan.edge
            continue
        plans.append(plan)
        clear_stack |= plan.target is not None and should_clear_stack(machine, plan.edge)
        if machine.flags & MACHINE_NEEDS_RECHECKS:
            record_edge_taken(machine, plan.edge)
    execute_plan_list(machine, plans, clear_stack)
    return 0 if stack_edge is None else take_edge(machine, stack_edge, None)


cdef inline int record_edge_taken(Machine machine, Edge edge) except -1:
    if is_noop_edge(machine, edge):
        return 0
    if edge.cooldown is not None:
        start_cooldown(machine, edge.cooldown)
    return request_recheck(machine, CHECK_ALWAYS_EDGES)


cdef int run_internal_action(Machine machine, Edge edge) except -1:
    """Run the action of an edge that exits no state, unless it is a polled edge whose target is active."""
    if edge.action is None or (edge.is_polled and edge.idempotent):
        return 0
    return run_edge_action(
        machine,
        edge,
        (edge.source if edge.target is None else get_effective_target(edge.target)).index,
        False,
    )


cdef int run_edge_action(Machine machine, Edge edge, int hook_scope, bint between_states) except -1:
    machine.flags |= MACHINE_IN_ACTION * between_states
    if call_edge_function(machine, edge, hook_scope, HOOK_ACTION, edge.action) < 0:
        defer_current_error(machine)
    machine.flags &= ~MACHINE_IN_ACTION
    return 0


cdef int schedule_done_edges(Machine machine, Activation activation) except -1:
    """Defer the evaluation of the `done` edges of `activation` until the current transition ends."""
    if not has_controller(machine) and (
        activation.node is None
        or (activation.node.done_edges is None and not activation.node.compiled_graph.stops_at_fixed_point)
    ):
        return 0
    cdef ActivationExtension activation_extension = ensure_activation_extension(machine, activation)
    activation_extension.pending_done_count += 1
    return defer_operation(machine, try_done_edges, activation_extension, activation.node, False)


cdef int try_done_edges(Machine machine, object activation_extension, Node node) except -1:
    """Take a `done` edge of the state that owns `activation_extension`, if that state is still active.

    In XState a completion is a message: `always` edges are evaluated after it, and a later activation of
    the same state may handle it.
    """
    cdef Activation activation = find_node_activation(machine, node)
    cdef list edges = None if node is None else node.done_edges
    if node is not None and node.compiled_graph.stops_at_fixed_point:
        request_recheck(machine, CHECK_ALWAYS_EDGES)
    if activation is None or not (<ActivationExtension>activation_extension).pending_done_count:
        return 0
    if get_activation_extension(machine, activation) is not activation_extension and not (
        edges and (<Edge>edges[0]).xstate
    ):
        return 0
    (<ActivationExtension>activation_extension).pending_done_count -= 1
    if has_controller(machine):
        return machine.extension.controller.on_run_returned(machine)
    return edges is not None and try_edges(machine, edges)


cdef bint check_conditions(RuntimeContext context, Machine machine) except -1:
    """Evaluate `when` edges from the outermost state inward, ANY first. Return whether any was unblocked.

    States entered by these edges are checked in the next update.
    """
    cdef list active = machine.extension.active if machine.flags & MACHINE_NESTED else None
    cdef Node outermost = (<SubActivation>active[0]).node if active else machine.node
    cdef Node root = outermost.compiled_graph.root
    cdef SubActivation sub_activation
    if not machine.flags & MACHINE_RUNNING or outermost.terminal:
        return False
    machine.flags &= ~(MACHINE_STATE_CHANGED | MACHINE_POLLED)
    if root.when_edges is not None:
        check_node_conditions(context, machine, root)
    if active is None:
        if not machine.flags & MACHINE_STATE_CHANGED and outermost.when_edges is not None:
            check_node_conditions(context, machine, outermost)
        return machine.flags & MACHINE_POLLED
    for sub_activation in active:
        if sub_activation.node.when_edges is not None and is_activation_active(machine, sub_activation):
            check_node_conditions(context, machine, sub_activation.node)
        if (
            sub_activation.node.included_any_node is not None
            and sub_activation.node.included_any_node.when_edges is not None
        ):
            if is_activation_active(machine, sub_activation) and has_included_any_edges(
                machine, sub_activation.node
            ):
                check_node_conditions(context, machine, sub_activation.node.included_any_node)
    return machine.flags & MACHINE_POLLED


cdef int check_node_conditions(RuntimeContext context, Machine machine, Node node) except -1:
    if (
        not machine.flags & MACHINE_FROZEN
        and call_without_propagating(try_when_edges, machine, None, node) < 0
    ):
        report_frame_error(context, fetch_exception(), machine)
    return 0


cdef int try_when_edges(Machine machine, object unused, Node node) except -1:
    return try_edges(machine, node.when_edges)
