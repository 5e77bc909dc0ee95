# The state stack: a push pauses the active states, and a pop resumes them.


cdef inline int get_paused_level_count(Machine machine) noexcept:
    return 0 if machine.extension is None else machine.extension.paused_level_count


cdef int push_operation(Machine machine, object state, Node node) except -1:
    if not machine.flags & MACHINE_RUNNING:
        return change_operation(machine, state, node)
    check_change_allowed(machine, node)
    return push_level(machine, state, node, None, "push_state")


cdef int pop_operation(Machine machine, object unused, Node no_node) except -1:
    return pop_levels(machine, 1, None, "pop_state") if get_paused_level_count(machine) else 0


cdef int take_stack_edge(Machine machine, Edge edge) except -1:
    """Take a `Push` or `Pop` edge, or one with `clear_stack` and no target."""
    cdef int level_count = get_paused_level_count(machine)
    if edge.is_push:
        return push_level(
            machine,
            None if machine.flags & MACHINE_NESTED else get_node_state(machine, edge.target),
            edge.target,
            edge,
            edge,
        )
    if edge.is_pop:
        return pop_levels(machine, level_count if edge.clear_stack else 1, edge, edge) if level_count else 0
    discard_paused_levels(machine, 0)
    if machine.flags & MACHINE_NEEDS_RECHECKS:  # The holds of the discarded states no longer block edges.
        request_recheck(machine, CHECK_OVERDUE_EDGES | CHECK_BUFFERED_MESSAGES)
    return run_internal_action(machine, edge)


cdef inline int push_level(Machine machine, object state, Node node, Edge edge, object cause) except -1:
    """Pause the active states, run the action of `edge` if there is one, and enter `node` or `state`."""
    cdef MachineExtension extension = get_writable_extension(machine)
    cdef bint clear_stack = edge is not None and edge.clear_stack
    if extension.paused_level_count >= MAX_STACK_LEVELS and not clear_stack:
        raise TransitionError(
            f"The stack of {describe_machine(machine)} has {MAX_STACK_LEVELS:,} paused levels, "
            "which is the limit. Match each push with a pop, or use change_state."
        )
    if extension.stack is None:
        extension.stack, extension.previous_stack = [], []
    source, source_node = get_current_state(machine), get_current_node(machine)
    check_entries(machine, node, state)
    if clear_stack:
        discard_paused_levels(machine, 0)
    extension.previous_stack.append(machine._previous)
    extension.previous_stack.append(machine.previous_node_index)
    extension.paused_level_count += 1
    pause_top_level(machine)
    cdef TransitionPlan plan
    if machine.flags & MACHINE_NESTED:
        plan = create_transition_plan(machine, edge, node, state, True)
        plan.exited_state, plan.exited_node = source, <PyObject*>source_node
        return execute_plan(machine, plan, False, cause)
    execute_transition(machine, state, node, edge, False, None)
    return notify_transition(
        machine, source_node, source, get_current_node(machine), get_current_state(machine), cause
    )


cdef inline int pop_levels(Machine machine, int count, Edge edge, object cause) except -1:
    """Exit the top `count` levels, run the action of `edge` if there is one, and resume the next level."""
    cdef MachineExtension extension = machine.extension
    source, source_node = get_current_state(machine), get_current_node(machine)
    machine.flags |= MACHINE_STATE_CHANGED
    extension.paused_level_count -= count
    exit_top_level(machine)
    if count > 1:
        discard_paused_levels(machine, extension.paused_level_count + 1)
    machine.previous_node_index = extension.previous_stack.pop()
    machine._previous = extension.previous_stack.pop()
    if edge is not None and edge.action is not None:
        run_edge_action(machine, edge, edge.source.index, True)
    cdef Py_ssize_t level_start = find_level_start(extension.stack, extension.paused_level_count)
    while level_start < len(extension.stack):
        resume_activation(machine, pop_list_item(extension.stack, level_start))
    # Move the action's timers to the state that contains all the resumed regions.
    if machine.flags & MACHINE_NESTED and has_timers(machine):
        move_timers(machine, find_outside_regions(get_first_leaf(machine)))
    return notify_transition(
        machine, source_node, source, get_current_node(machine), get_current_state(machine), cause
    )


cdef inline Py_ssize_t find_level_start(list stack, int level) noexcept:
    """Return the index in `stack` of the first state that is paused at `level` or above."""
    cdef Py_ssize_t index = len(stack)
    while index and (<SubActivation>get_list_item(<PyObject*>stack, index - 1)).stack_level >= level:
        index -= 1
    return index


cdef int discard_paused_levels(Machine machine, int first_level) except -1:
    """Exit the states paused at `first_level` and above. Nothing replaces them, so `previous` is kept."""
    cdef MachineExtension extension = machine.extension
    if extension is None or not extension.stack:
        return 0
    cdef Py_ssize_t level_start = find_level_start(extension.stack, first_level)
    if machine.flags & MACHINE_NESTED:
        record_history(machine, extension.stack, level_start, len(extension.stack))
    while len(extension.stack) > level_start:
        exit_state(machine, extension.stack[len(extension.stack) - 1])
        extension.stack.pop()
    extension.paused_level_count = min(extension.paused_level_count, first_level)
    del extension.previous_stack[2 * first_level:]
    return 0


cdef inline int pause_top_level(Machine machine) except -1:
    cdef Py_ssize_t level_start = len(machine.extension.stack)
    if not machine.flags & MACHINE_NESTED:
        return 0 if machine.state is None else pause_activation(machine, machine, level_start)
    while machine.extension.active:
        pause_activation(machine, machine.extension.active[len(machine.extension.active) - 1], level_start)
        get_writable_active_list(machine).pop()
    return 0


cdef int pause_activation(Machine machine, Activation activation, Py_ssize_t stack_index) except -1:
    """Pause an active state, and insert it at `stack_index`, below the others of its level."""
    cdef MachineExtension extension = machine.extension
    cdef SubActivation sub_activation = (
        create_sub_activation(machine, machine.node, machine.state, machine.hooks)
        if activation is machine
        else <SubActivation>activation
    )
    refresh_hook_cache(activation.hooks)
    if call_hook(machine, activation, HOOK_PAUSE, NULL) < 0:
        defer_current_error(machine)
    if unlikely(is_profiling_calls):
        event_listener.on_population_change(machine, activation.node, activation.state, -1)
    if machine.flags & MACHINE_SCHEDULED:
        if activation.hooks.functions[HOOK_UPDATE_BATCH] != NULL:
            save_batch_ages(machine, activation)
        unregister_activation(machine, activation)
    suspend_timers(machine, activation)
    if activation is machine:
        sub_activation.entry_time, sub_activation.activation_extension = (
            machine.entry_time,
            extension.activation_extension,
        )
        machine.state = extension.activation_extension = None
        move_timers(machine, sub_activation)
    sub_activation.paused, sub_activation.stack_level, sub_activation.paused_at = (
        True,
        extension.paused_level_count - 1,
        get_machine_time(machine),
    )
    if stack_index == len(extension.stack):
        extension.stack.append(sub_activation)
    else:
        extension.stack.insert(stack_index, sub_activation)
    return 0


cdef int resume_activation(Machine machine, PyObject* popped) except -1:
    """Resume the paused activation `popped`. This steals the reference that the stack owned."""
    cdef SubActivation sub_activation = <SubActivation>popped
    cdef ActivationExtension activation_extension = sub_activation.activation_extension
    cdef int64_t pause_duration = get_machine_time(machine) - sub_activation.paused_at
    sub_activation.paused = False
    sub_activation.entry_time += pause_duration
    resume_timers(machine, sub_activation, pause_duration)
    cdef Activation activation = restore_activation(machine, sub_activation)
    sub_activation = None
    release_sub_activation(popped)
    if activation_extension is not None:
        activation_extension.last_update_time += pause_duration
        if activation_extension.overdue_edges:
            machine.extension.constraint_state.first_overdue_index = 0
    if unlikely(is_profiling_calls):
        event_listener.on_population_change(machine, activation.node, activation.state, 1)
    refresh_hook_cache(activation.hooks)
    if machine.flags & MACHINE_SCHEDULED:
        register_activation(machine, activation)
        if activation_extension is not None and activation_extension.batch_ages is not None:
            restore_batch_ages(machine, activation, activation_extension)
    if activation_extension is not None:
        activation_extension.batch_ages = None
    if machine.flags & MACHINE_NEEDS_RECHECKS:
        record_state_entry(machine, activation)
    if call_hook(machine, activation, HOOK_RESUME, NULL) < 0:
        defer_current_error(machine)
    if activation_extension is not None and activation_extension.pending_done_count:
        for _ in range(activation_extension.pending_done_count):
            defer_operation(machine, try_done_edges, activation_extension, activation.node, False)
    elif (
        activation_extension is not None
        and activation_extension.task is not None
        and activation_extension.task.coroutine is None
    ):
        resume_run(machine, activation, None)  # The state was paused in a loaded save, so `run` starts now.
    return 0


cdef inline Activation restore_activation(Machine machine, SubActivation sub_activation):
    """Activate `sub_activation` and return it. A flat machine takes its fields and is returned instead."""
    if machine.flags & MACHINE_NESTED:
        get_writable_active_list(machine).append(sub_activation)
        return sub_activation
    machine.state, machine.hooks, machine.node, machine.entry_time = (
        sub_activation.state,
        sub_activation.hooks,
        sub_activation.node,
        sub_activation.entry_time,
    )
    if sub_activation.activation_extension is not None:
        get_writable_extension(machine).activation_extension = sub_activation.activation_extension
    sub_activation.state = None
    move_timers(sub_activation, machine)
    return machine


cdef int exit_paused_states(Machine machine, list entries) except -1:
    """Exit all paused states. `entries` holds the activations to be entered next, or is None."""
    while machine.extension.stack:
        exit_sub_activation(
            machine,
            get_list_item(<PyObject*>machine.extension.stack, len(machine.extension.stack) - 1),
            entries,
        )
        machine.extension.stack.pop()
    if machine.extension.paused_level_count:
        machine.extension.paused_level_count, machine.extension.previous_stack = 0, []
    return 0
