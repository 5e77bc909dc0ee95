# Calling user code for a machine's states, and handling its exceptions.

# id(machine) -> thread id, for transitions that have deferred a RecursionError from unbounded recursion.
cdef dict stack_overflow_threads = {}


cdef inline Message begin_message_scope(Machine machine, Message msg):
    """Set `fsm.message` to `msg`. Return the previous message, to pass to `end_message_scope`."""
    cdef Message outer_message = machine._message
    machine._message = msg
    machine.message_scope_depth += 1
    return outer_message


cdef inline void end_message_scope(Machine machine, Message outer_message) noexcept:
    machine.message_scope_depth -= 1
    if machine.message_scope_depth:
        machine._message = outer_message
    else:
        machine._message = None  # This holds even if deliveries on two threads ended out of order.


cdef inline int get_hook_scope(Machine machine, Activation activation) noexcept:
    return (
        0
        if activation is machine
        else GLOBAL_HOOK_SCOPE
        if activation.node is None
        else activation.node.index
    )


cdef inline int set_hook_scope(Machine machine, int hook_scope) noexcept:
    """Record `hook_scope` as the scope of the hook that is about to run.

    Return the value to pass to `restore_hook_scope`: 0 outside a hook, or else the previous scope plus 2.
    """
    cdef int outer_scope = 0
    if machine.flags & MACHINE_IN_HOOK:
        outer_scope = 2 + (
            GLOBAL_HOOK_SCOPE
            if machine.flags & MACHINE_IN_GLOBAL_HOOK
            else machine.extension.hook_scope
            if machine.flags & MACHINE_NESTED
            else 0
        )
        machine.flags &= ~MACHINE_IN_GLOBAL_HOOK
    machine.flags |= (
        MACHINE_IN_HOOK | MACHINE_IN_GLOBAL_HOOK if hook_scope == GLOBAL_HOOK_SCOPE else MACHINE_IN_HOOK
    )
    if machine.flags & MACHINE_NESTED:
        machine.extension.hook_scope = hook_scope
    return outer_scope


cdef inline void restore_hook_scope(Machine machine, int outer_scope) noexcept:
    if outer_scope == 0:
        machine.flags &= ~(MACHINE_IN_HOOK | MACHINE_IN_GLOBAL_HOOK)
    elif machine.flags & MACHINE_IN_HOOK:  # The flag is clear if hooks on two threads ended out of order.
        set_hook_scope(machine, outer_scope - 2)


cdef inline Node get_hook_node(Machine machine):
    """Return the node of the state whose hook is running in a nested graph, or None."""
    if (
        machine.flags & (MACHINE_NESTED | MACHINE_IN_HOOK) != MACHINE_NESTED | MACHINE_IN_HOOK
        or machine.extension.hook_scope <= 0
    ):
        return None
    return <Node>get_list_item(<PyObject*>machine.node.compiled_graph.nodes, machine.extension.hook_scope)


cdef inline int call_in_hook_scope(
    Machine machine,
    int hook_scope,
    Node node,
    object state,
    HookType hook,
    PyObject* function,
    PyObject** args,
    size_t arg_count,
) noexcept:
    """Call `function` in `hook_scope`. Return the result's truth value, or -1 with the exception set.

    Only message handlers, guards and conditions have a truth value. Other hooks return 0 on success.
    """
    cdef int outer_scope = set_hook_scope(machine, hook_scope), truth_value = 0
    cdef PyObject* state_identity = get_state_identity(node, state) if unlikely(is_profiling_calls) else NULL
    cdef PyObject* result = invoke_hook(
        <PyObject*>machine.context, <PyObject*>machine, state_identity, hook, function, args, arg_count
    )
    restore_hook_scope(machine, outer_scope)
    if result == NULL:
        return handle_hook_error(machine, state, hook)
    if hook == HOOK_ON_MESSAGE or hook == HOOK_GUARD or hook == HOOK_CONDITION or hook == HOOK_HANDLE_MESSAGE:
        truth_value = 1 if result == Py_True else is_truthy(result)
    decref(result)
    return truth_value if truth_value >= 0 else handle_hook_error(machine, state, hook)


cdef inline PyObject* get_state_identity(Node node, object state) noexcept:
    """Return the object that identifies a state to the event listener: `node` if ambiguous, else `state`."""
    return <PyObject*>node if node is not None and node.is_ambiguous else <PyObject*>state


cdef inline int call_state_hook(
    Machine machine,
    Activation activation,
    object state,
    HookType hook,
    PyObject* function,
    PyObject* argument,
) noexcept:
    """Call a hook of `state`. The caller must own a reference to `state`, because the hook may exit it."""
    cdef PyObject* args[3]
    args[0], args[1], args[2] = <PyObject*>state, <PyObject*>machine._owner, argument
    cdef int arg_count = 2 + (argument != NULL)
    return call_in_hook_scope(
        machine,
        get_hook_scope(machine, activation),
        <Node><PyObject*>activation.node,
        state,
        hook,
        function,
        args,
        arg_count,
    )


cdef inline int call_hook(Machine machine, Activation activation, HookType hook, PyObject* argument) noexcept:
    """Call a hook of an active state, if it has that hook."""
    if activation.state is None or activation.hooks.functions[hook] == NULL:
        return 0
    state = activation.state
    return call_state_hook(machine, activation, state, hook, activation.hooks.functions[hook], argument)


cdef inline int call_edge_function(
    Machine machine, Edge edge, int hook_scope, HookType hook, object function
) noexcept:
    """Call a guard or an action with the owner and the message, or a condition with the owner alone."""
    cdef PyObject* args[2]
    cdef Message msg = machine._message
    cdef Node source = edge.source
    cdef int arg_count = 1 if hook == HOOK_CONDITION else 2
    args[0], args[1] = <PyObject*>machine._owner, <PyObject*>msg
    return call_in_hook_scope(
        machine, hook_scope, source, source.declared, hook, <PyObject*>function, args, arg_count
    )


cdef object call_owner_function(Machine machine, Node node, HookType hook, object function):
    """Call `function(owner)` and return its result: a delay, a weight or the value of a hold predicate."""
    cdef PyObject* owner = <PyObject*>machine._owner
    cdef int outer_scope = set_hook_scope(machine, node.index)
    cdef PyObject* result = invoke_hook(
        <PyObject*>machine.context,
        <PyObject*>machine,
        get_state_identity(node, node.declared),
        hook,
        <PyObject*>function,
        &owner,
        1,
    )
    restore_hook_scope(machine, outer_scope)
    if result == NULL:
        propagate_error(handle_hook_error(machine, node.declared, hook))
    value = <object>result
    decref(result)
    return value


cdef int handle_hook_error(Machine machine, object state, HookType hook) noexcept:
    """Add the hook's name to the current exception. Return -1, or 0 if the controller handled it."""
    error = fetch_exception()
    try:
        add_error_context(error, machine, f"{format_hook_name(state, hook)} of {describe_machine(machine)}")
    # This is usually a stack overflow; an outer hook will add its context.
    except BaseException as secondary_error:
        if is_interrupt(secondary_error):
            secondary_error.__context__, error = error, secondary_error
    if has_controller(machine) and hook < STATE_HOOK_COUNT and not is_interrupt(error):
        if hook == HOOK_ENTER:
            machine.flags |= MACHINE_ENTER_FAILED
        try:
            if machine.extension.controller.handle_error(machine, error):
                return 0
        except BaseException as secondary_error:
            error = secondary_error
    return restore_exception(error)


cdef str format_hook_name(object state, HookType hook):
    if hook < STATE_HOOK_COUNT:
        return f"{get_state_name(state)}.{HOOK_TYPE_NAMES[hook]}"
    return f"the {HOOK_TYPE_NAMES[hook]}" + ("" if state is None else f" at {get_state_name(state)}")


cdef void defer_current_error(Machine machine) noexcept:
    """Clear the current exception and store it until the transition ends."""
    error = fetch_exception()
    cdef OperationQueue operation_queue = ensure_operation_queue(machine)
    operation_queue.deferred_errors = append_deferred_error(operation_queue.deferred_errors, error, machine)
    if isinstance(error, RecursionError):
        error._transitions = getattr(error, "_transitions", 0) + 1
        if error._transitions > 3:  # The recursion spans several transitions, not just one hook.
            stack_overflow_threads[id(machine)] = PyThread_get_thread_ident()


cdef void defer_hook_error(Machine machine, Activation activation, HookType hook, object error) noexcept:
    """Handle `error` as if `hook` of `activation` had raised it during a transition."""
    restore_exception(error)
    if handle_hook_error(machine, activation.state, hook) < 0:
        defer_current_error(machine)
