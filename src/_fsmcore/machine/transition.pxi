# Transition execution, and the operations that start a machine, stop it and change its state.

cdef inline int execute_transition(
    Machine machine, object state, Node node, Edge edge, bint clear_stack, object cause
) except -1:
    """Transition the top stack level to `state` at `node`. With `clear_stack`, exit paused levels too."""
    clear_stack = clear_stack and machine.extension is not None and machine.extension.paused_level_count > 0
    if machine.flags & MACHINE_NESTED:
        return execute_plan(
            machine, create_transition_plan(machine, edge, node, state, clear_stack), clear_stack, cause
        )
    cdef HookCache hooks = get_node_hooks(node, state)
    cdef PyObject* source_node = <PyObject*>machine.node  # Borrowed: the compiled graph owns the node.
    source = machine.state
    machine.flags |= MACHINE_STATE_CHANGED
    if source is not None:
        exit_state(machine, machine)
        set_previous_state(machine, <Node>source_node, source, node, state)
    if clear_stack:
        exit_paused_states(machine, [create_sub_activation(machine, node, state, hooks)])
    if edge is not None and edge.action is not None:
        run_edge_action(machine, edge, 0, True)
    machine.state = state
    machine.hooks = hooks
    if node is not None:
        machine.node = node
    enter_state(machine, machine)
    return (
        notify_transition(machine, <Node>source_node, source, node, state, cause)
        if has_transition_listeners(machine)
        else 0
    )


cdef inline int set_previous_state(
    Machine machine, Node exited_node, object exited_state, Node node, object state
) except -1:
    """Set `previous` to `exited_state`, unless the transition re-enters that same state."""
    if exited_node is not node or (exited_state is not state and not is_declared(node)):
        machine._previous = exited_state
        machine.previous_node_index = 0 if exited_node is None else exited_node.index
    return 0


cdef int exit_top_level(Machine machine) except -1:
    if machine.flags & MACHINE_NESTED:
        record_history(machine, machine.extension.active, 0, len(machine.extension.active))
        return exit_nested_states(machine, 0, len(machine.extension.active), None)
    state = machine.state
    if state is not None:
        exit_state(machine, machine)
        set_previous_state(machine, machine.node, state, None, None)
    if machine.node is not None:
        machine.node = machine.node.compiled_graph.root
    return 0


cdef int start_operation(Machine machine, object state, Node node) except -1:
    """Enter the global state, then `state` or `node` if there is one."""
    if machine.flags & (MACHINE_RUNNING | MACHINE_REMOVED):
        return 0
    global_state = resolve_global_state(machine)
    machine._previous = None
    if machine.flags & MACHINE_NESTED:
        machine.extension.history = None
    check_entries(machine, node, state)
    machine.flags = machine.flags & ~MACHINE_STOPPED | MACHINE_RUNNING
    if global_state is not None:
        enter_global_state(machine, global_state)
    if state is not None or node is not None:
        execute_transition(machine, state, node, None, False, "start")
    return 0


cdef int stop_operation(Machine machine, object unused, Node no_node) except -1:
    source, source_node = get_current_state(machine), get_current_node(machine)
    if machine.flags & MACHINE_RUNNING:
        exit_top_level(machine)
        if machine.extension is not None:
            exit_paused_states(machine, None)
            exit_global_state(machine)
    machine.flags = machine.flags & ~MACHINE_RUNNING | MACHINE_STOPPED | MACHINE_STATE_CHANGED
    cancel_timers(machine)
    if machine.flags & MACHINE_DEFERS_MESSAGES:
        cancel_freeze(machine)
    if has_constraint_state(machine):
        reset_constraint_state(machine)
    if source is not None:
        notify_transition(machine, source_node, source, None, None, "stop")
    if machine.flags & MACHINE_REMOVED and machine._slot >= 0:
        release_machine_slot(machine)
    return 0


cdef inline int change_machine_state(
    Machine machine, object state, Node node, bint clear_stack, str cause
) except -1:
    if not machine.flags & MACHINE_RUNNING:
        return 0 if machine.flags & MACHINE_STOPPED else start_operation(machine, state, node)
    check_change_allowed(machine, node)
    return execute_transition(machine, state, node, None, clear_stack, cause)


cdef int change_operation(Machine machine, object state, Node node) except -1:
    return change_machine_state(machine, state, node, False, "change_state")


cdef int change_if_inactive_operation(Machine machine, object state, Node node) except -1:
    return 0 if is_target_active(machine, state, node) else change_operation(machine, state, node)


cdef int clear_and_change_operation(Machine machine, object state, Node node) except -1:
    return change_machine_state(machine, state, node, True, "change_state")


cdef int revert_operation(Machine machine, object unused, Node origin) except -1:
    """Change to the previous state of the region of `origin`, or of the machine if `origin` is None."""
    cdef SubActivation leaf = None if origin is None else find_reverting_leaf(machine, origin)
    cdef int index = machine.previous_node_index if leaf is None else leaf.previous_node_index
    state = machine._previous if leaf is None else leaf.previous_state
    if state is None or not machine.flags & MACHINE_RUNNING:
        return 0
    cdef Node node = None if machine.node is None else machine.node.compiled_graph.nodes[index]
    return change_machine_state(machine, state, node, False, "revert")


cdef int enter_global_state(Machine machine, object state) except -1:
    cdef SubActivation sub_activation = create_sub_activation(machine, None, state, get_state_hooks(state))
    machine.global_activation = sub_activation
    return enter_state(machine, sub_activation)


cdef int exit_global_state(Machine machine) except -1:
    if machine.global_activation is not None:
        exit_state(machine, get_writable_global(machine))
        machine.global_activation = None
        machine.flags &= ~MACHINE_IN_GLOBAL_HOOK
    return 0


cdef int set_global_operation(Machine machine, object state, Node no_node) except -1:
    exit_global_state(machine)
    prepare_config_update(machine).global_state = state
    if state is not None and machine.flags & MACHINE_RUNNING:
        enter_global_state(machine, state)
    return 0


cdef inline bint is_node_active(Machine machine, Node node):
    return find_node_activation(machine, node) is not None


cdef inline bint is_target_active(Machine machine, object state, Node node) except -1:
    """Return whether the resolved target, `state` at `node`, is already active."""
    if node is None:
        return machine.state is state
    cdef Activation activation = find_node_activation(machine, get_effective_target(node))
    if activation is None or activation.state is state or node.history:
        return activation is not None
    # A target given as the node's class also matches another instance that is active at that node.
    return is_declared(node) and state is get_node_state(machine, node)
