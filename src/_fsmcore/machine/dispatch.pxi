# Message dispatch within one machine: the owner first, then outward from each leaf, then the global state.


cdef int deliver_to_machine(Machine machine, object msg, Node no_node) except -1:
    """Deliver `msg`, or defer it during a transition or a freeze. Return whether it was handled."""
    if unlikely(machine.flags & MACHINE_DEFERS_MESSAGES):
        return defer_until_unfrozen(machine, <Message>msg)
    return receive_message(machine, <Message>msg, machine.flags & MACHINE_OWNER_INTERCEPTS)


cdef int deliver_region_timer(Machine machine, Message timer, Node owner) except -1:
    """Deliver `timer`, which belongs to the state at `owner`, without dispatching it to sibling regions."""
    cdef EdgeConstraintState constraint_state = ensure_constraint_state(machine)
    constraint_state.current_timer, constraint_state.timer_owner = timer, owner
    try:
        return deliver_to_machine(machine, timer, None)
    finally:
        constraint_state.current_timer = constraint_state.timer_owner = None


cdef int receive_deferred_message(Machine machine, Message msg) except -1:
    return receive_message(machine, msg, machine.flags & MACHINE_OWNER_INTERCEPTS)


cdef int deliver_to_states(Machine machine, object msg, Node no_node) except -1:
    """Deliver `msg` to the states, bypassing the owner's `handle_message`. Return whether it was handled."""
    if machine._message is msg:
        machine.flags |= MACHINE_DISPATCHED
    elif machine.flags & MACHINE_DEFERS_MESSAGES:
        return defer_until_unfrozen(machine, <Message>msg)
    return receive_message(machine, <Message>msg, False)


cdef inline int receive_message(Machine machine, Message msg, bint through_owner) except -1:
    if machine.flags & MACHINE_IN_TRANSITION:
        return defer_message(
            machine,
            deliver_to_machine
            if through_owner or not machine.flags & MACHINE_OWNER_INTERCEPTS
            else deliver_to_states,
            msg,
        )
    if not machine.flags & MACHINE_RUNNING:
        return 0 if msg.role == ROLE_PUBLICATION else report_undelivered(machine.context, machine, msg)
    cdef RuntimeContext context = machine.context
    cdef Message outer_message = begin_message_scope(machine, msg)
    cdef unsigned int changed_flag = machine.flags & MACHINE_STATE_CHANGED
    cdef bint handled = False
    machine.flags &= ~(MACHINE_STATE_CHANGED | MACHINE_ALWAYS_TRIED)
    if context is not None:
        context.nesting_depth += 1
    try:
        if unlikely(machine.flags & MACHINE_NEEDS_RECHECKS) and outer_message is not msg:
            handled = dispatch_and_recheck(machine, through_owner)
        else:
            handled = (
                dispatch_through_owner(machine, msg) if through_owner else dispatch_message(machine, msg)
            )
    finally:
        handled = handled or machine.flags & MACHINE_STATE_CHANGED
        if handled:
            msg.flags |= MESSAGE_HANDLED
        end_message_scope(machine, outer_message)
        machine.flags |= changed_flag
        if context is not None:
            context.nesting_depth -= 1
        if unlikely(has_event_listener) and outer_message is not msg:
            event_listener.on_message_event(
                context, machine, msg, MESSAGE_EVENT_DELIVERED if handled else MESSAGE_EVENT_IGNORED
            )
    return handled


cdef bint dispatch_and_recheck(Machine machine, bint through_owner) except -1:
    """Dispatch the current message, then evaluate the `always` edges. Return whether it was handled."""
    cdef int handled = call_without_propagating(dispatch_or_buffer, machine, through_owner, None)
    if handled < 0:
        defer_current_error(machine)
    cdef unsigned int changed_flag = machine.flags & MACHINE_STATE_CHANGED
    cdef int checks = 0 if machine.flags & MACHINE_ALWAYS_TRIED else CHECK_ALWAYS_EDGES
    if (
        is_frameless(machine)
        and has_constraint_state(machine)
        and machine.node is not None
        and machine.node.compiled_graph.has_hold_predicates
    ):
        # The message may have changed the result of a hold predicate.
        checks |= CHECK_OVERDUE_EDGES | CHECK_BUFFERED_MESSAGES
    try:
        run_recheck(machine, checks, None)
    finally:
        # A state change by an `always` edge does not count as handling the message.
        machine.flags = machine.flags & ~MACHINE_STATE_CHANGED | changed_flag
    return handled > 0


cdef int dispatch_or_buffer(Machine machine, object through_owner, Node no_node) except -1:
    cdef Message msg = machine._message
    if (
        dispatch_through_owner(machine, msg) if through_owner is True else dispatch_message(machine, msg)
    ) or machine.flags & MACHINE_STATE_CHANGED:
        msg.flags |= MESSAGE_HANDLED
        return True
    buffer_unhandled_message(machine, msg)
    return False


cdef bint dispatch_through_owner(Machine machine, Message msg) except -1:
    """Pass `msg` to the owner's `handle_message`, if it is overridden, and then to the states."""
    cdef PyTypeObject* cls = Py_TYPE(machine._owner)
    cdef PyObject* handler = lookup_class_attribute(cls, "handle_message")
    cdef PyObject* args[2]
    if handler == NULL or handler == lookup_class_attribute(cls, "_pass_to_states"):
        return dispatch_message(machine, msg)
    args[0], args[1] = <PyObject*>machine._owner, <PyObject*>msg
    cdef bint is_method = is_python_function(handler)
    function = <object>handler if is_method else machine._owner.handle_message
    cdef unsigned int outer_dispatched_flag = machine.flags & MACHINE_DISPATCHED
    machine.flags &= ~MACHINE_DISPATCHED
    cdef PyObject** first_arg = &args[0 if is_method else 1]
    try:
        handled = call_in_hook_scope(
            machine, 0, None, None, HOOK_HANDLE_MESSAGE, <PyObject*>function, first_arg, 1 + is_method
        )
        machine.flags &= ~MACHINE_ALWAYS_TRIED
        if propagate_error(handled):
            return True
        return not machine.flags & (MACHINE_DISPATCHED | MACHINE_STATE_CHANGED) and dispatch_message(
            machine, msg
        )
    finally:
        machine.flags = machine.flags & ~MACHINE_DISPATCHED | outer_dispatched_flag


cdef inline bint dispatch_message(Machine machine, Message msg) except -1:
    cdef Node node = machine.node
    if machine.flags & MACHINE_NESTED:
        if dispatch_nested(machine, msg):
            return True
    elif node is not None and node.message_edges is not None and try_message_edges(machine, node, msg):
        return True
    elif call_message_hook(machine, machine, msg):
        return True
    elif node is not None and node.compiled_graph.root.message_edges is not None and not node.terminal:
        if try_message_edges(machine, node.compiled_graph.root, msg):
            return True
    if machine.global_activation is None:
        return False
    cdef SubActivation global_activation = machine.global_activation
    return call_message_hook(machine, global_activation, msg)


cdef inline bint try_message_edges(Machine machine, Node node, Message msg) except -1:
    """Take the edge of `node` that applies to `msg` in a flat machine. Return whether `msg` was handled."""
    cdef list edges = get_message_edges(node, msg._kind)
    return edges is not None and try_edges(machine, edges)


cdef inline bint call_message_hook(Machine machine, Activation activation, Message msg) except -1:
    """Pass `msg` to one state: to its `run` if that awaits the message, and otherwise to `on_message`."""
    if activation.state is None:
        return False
    if has_activation_extension(machine, activation) and try_deliver_to_run(machine, activation, msg):
        return True
    refresh_hook_cache(activation.hooks)
    if activation.hooks.functions[HOOK_ON_MESSAGE] == NULL or (
        unlikely(machine.flags & MACHINE_NEEDS_RECHECKS) and has_received_buffered(machine, activation, msg)
    ):
        return machine.flags & MACHINE_STATE_CHANGED
    cdef int handled = call_hook(machine, activation, HOOK_ON_MESSAGE, <PyObject*>msg)
    machine.flags &= ~MACHINE_ALWAYS_TRIED
    return propagate_error(handled) or machine.flags & MACHINE_STATE_CHANGED
