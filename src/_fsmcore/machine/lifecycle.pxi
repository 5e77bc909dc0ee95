# State entry and exit. An exception from a hook does not interrupt either: it is deferred.


cdef inline int enter_state(Machine machine, Activation activation) except -1:
    """Enter the state that the caller has just assigned to `activation.state`."""
    # Borrowing is safe here and in `exit_state`, because no other code can exit the state in a transition.
    cdef PyObject* state = <PyObject*>activation.state
    activation.entry_time = get_machine_time(machine)
    if unlikely(is_profiling_calls):
        event_listener.on_population_change(machine, activation.node, <object>state, 1)
    if machine.flags & MACHINE_SCHEDULED:
        register_activation(machine, activation)
    record_occupant(machine, activation)
    if activation.node is not None and activation.node.after_edges is not None:
        start_after_timers(machine, activation)
    if (
        activation.hooks.functions[HOOK_UPDATE] != NULL
        and activation.hooks.instance_without_interval != state
    ):
        start_interval_timer(machine, activation)
    if activation.hooks.functions[HOOK_ENTER] != NULL:
        if (
            call_state_hook(
                machine, activation, <object>state, HOOK_ENTER, activation.hooks.functions[HOOK_ENTER], NULL
            )
            < 0
        ):
            defer_current_error(machine)
    if activation.node is not None and unlikely(activation.node.entry is not None):
        run_state_action(machine, activation, activation.node.entry)
    if activation.node is not None and activation.node.has_dynamic_delays:
        start_dynamic_after_timers(machine, activation, activation.node.after_edges)
    if unlikely(machine.flags & (MACHINE_NEEDS_RECHECKS | MACHINE_ENTER_FAILED)):
        if machine.flags & MACHINE_NEEDS_RECHECKS:
            record_state_entry(machine, activation)
        if machine.flags & MACHINE_ENTER_FAILED:
            machine.flags &= ~MACHINE_ENTER_FAILED
            return 0
    if activation.hooks.functions[HOOK_RUN] != NULL:
        start_run(machine, activation)
    return 0


cdef inline int exit_state(Machine machine, Activation activation) except -1:
    cdef PyObject* state = <PyObject*>activation.state
    refresh_hook_cache(activation.hooks)
    if has_activation_extension(machine, activation):
        machine.flags |= MACHINE_EXITING
        close_activation_extension(machine, activation)
        machine.flags &= ~MACHINE_EXITING
    if activation.node is not None and unlikely(activation.node.exit is not None):
        machine.flags |= MACHINE_EXITING
        run_state_action(machine, activation, activation.node.exit)
        machine.flags &= ~MACHINE_EXITING
    if activation.hooks.functions[HOOK_EXIT] != NULL:
        machine.flags |= MACHINE_EXITING
        if (
            call_state_hook(
                machine, activation, <object>state, HOOK_EXIT, activation.hooks.functions[HOOK_EXIT], NULL
            )
            < 0
        ):
            defer_current_error(machine)
        machine.flags &= ~MACHINE_EXITING
    if unlikely(is_profiling_calls):
        notify_state_exit(machine, activation)
    if machine.flags & MACHINE_SCHEDULED and is_activation_active(machine, activation):
        unregister_activation(machine, activation)
    activation.state = None
    cancel_timers(activation)
    return 0


cdef inline PyObject* get_activation_identity(Activation activation) noexcept:
    """Return `get_state_identity` for `activation`, without changing any reference count."""
    return (
        <PyObject*>activation.node
        if activation.node is not None and activation.node.is_ambiguous
        else <PyObject*>activation.state
    )


cdef void notify_state_exit(Machine machine, Activation activation) noexcept:
    event_listener.on_state_exit(
        machine, <object>get_activation_identity(activation), get_time_in_state(machine, activation)
    )
    if is_activation_active(machine, activation):
        event_listener.on_population_change(machine, activation.node, activation.state, -1)


cdef void run_state_action(Machine machine, Activation activation, object action) noexcept:
    cdef PyObject* args[2]
    msg, state = machine._message, activation.state
    args[0], args[1] = <PyObject*>machine._owner, <PyObject*>msg
    if (
        call_in_hook_scope(
            machine,
            get_hook_scope(machine, activation),
            activation.node,
            state,
            HOOK_ACTION,
            <PyObject*>action,
            args,
            2,
        )
        < 0
    ):
        defer_current_error(machine)
    refresh_hook_cache(activation.hooks)
