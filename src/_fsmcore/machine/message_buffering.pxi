# Input buffering: an unhandled message is stored for a limited time and dispatched again.

cdef enum:
    MAX_BUFFERED_MESSAGES = 1000


cdef inline bint has_buffered_messages(Machine machine) noexcept:
    return has_constraint_state(machine) and machine.extension.constraint_state.buffered_messages is not None


cdef int add_buffer_rule(Machine machine, object kind, int64_t duration_ns) except -1:
    cdef EdgeConstraintState constraint_state = ensure_constraint_state(machine)
    other_rules = [rule for rule in constraint_state.buffer_rules or () if not is_same_kind(rule[0], kind)]
    constraint_state.buffer_rules = [(kind, duration_ns), *other_rules]
    machine.flags |= MACHINE_NEEDS_RECHECKS
    return 0


cdef int64_t get_buffer_duration(Machine machine, object kind) except -1:
    """Return the nanoseconds for which the machine buffers an unhandled message of `kind`, or 0."""
    cdef Node node
    if has_constraint_state(machine) and machine.extension.constraint_state.buffer_rules is not None:
        for rule_kind, duration_ns in machine.extension.constraint_state.buffer_rules:
            if is_same_kind(kind, rule_kind):
                return duration_ns
    if machine.node is not None:
        for node, rule_kind, duration_ns in machine.node.compiled_graph.buffers:
            if is_same_kind(kind, rule_kind) and (node.parent is None or is_node_active(machine, node)):
                return duration_ns
    return 0


cdef int buffer_unhandled_message(Machine machine, Message msg) except -1:
    cdef int64_t duration_ns = get_buffer_duration(machine, msg._kind)
    if duration_ns == 0 or not machine.flags & MACHINE_RUNNING:
        return 0
    cdef BufferedMessage buffered = BufferedMessage.__new__(BufferedMessage)
    cdef EdgeConstraintState constraint_state = ensure_constraint_state(machine)
    # Restart the entry sequence, so that a save does not need to store stale sequence numbers.
    if constraint_state.buffered_messages is None and constraint_state.entry_count:
        constraint_state.entry_count = 0
        for activation in get_all_activations(machine):
            if has_activation_extension(machine, activation):
                get_activation_extension(machine, activation).entry_sequence = 0
    buffered.message, buffered.dispatched_sequence, buffered.timer_owner = (
        msg,
        constraint_state.entry_count,
        get_timer_owner_node(machine, msg),
    )
    buffered.expiry_time = (
        INFINITE_TIME_NS if duration_ns == INFINITE_TIME_NS else get_machine_time(machine) + duration_ns
    )
    if (
        constraint_state.buffered_messages is not None
        and len(constraint_state.buffered_messages) >= MAX_BUFFERED_MESSAGES
    ):
        drop_expired_messages(machine)
    constraint_state.buffered_messages = constraint_state.buffered_messages or []
    constraint_state.buffered_messages.append(buffered)
    constraint_state.skip_redispatch = False
    if machine.flags & MACHINE_SCHEDULED:
        bitset_add(&machine.context.schedule.update_slots, machine._slot)
    return (
        report_undelivered(
            machine.context, machine, (<BufferedMessage>constraint_state.buffered_messages.pop(0)).message
        )
        if len(constraint_state.buffered_messages) > MAX_BUFFERED_MESSAGES
        else 0
    )


cdef inline bint is_buffered_expired(Machine machine, BufferedMessage buffered) noexcept:
    """Return whether `buffered` has expired, or is a repetition of a cancelled repeating message."""
    return buffered.expiry_time <= get_machine_time(machine) + TIME_TOLERANCE_NS or (
        buffered.message.period != 0 and not buffered.message.flags & MESSAGE_PENDING
    )


cdef int drop_expired_messages(Machine machine) except -1:
    cdef EdgeConstraintState constraint_state = machine.extension.constraint_state
    cdef bint has_expired = False
    if constraint_state.buffered_messages is None:
        return 0
    for candidate in constraint_state.buffered_messages:
        has_expired |= is_buffered_expired(machine, <BufferedMessage>candidate)
    if has_expired:
        constraint_state.buffered_messages = [
            buffered
            for buffered in constraint_state.buffered_messages
            if not is_buffered_expired(machine, buffered)
        ] or None
    return 0


cdef int dispatch_buffered_messages(Machine machine, object unused, Node no_node) except -1:
    """Redispatch the buffered messages, oldest first. Stop when one queues an operation or a recheck."""
    cdef EdgeConstraintState constraint_state = machine.extension.constraint_state
    cdef BufferedMessage buffered
    cdef unsigned int polled_flag = machine.flags & MACHINE_POLLED
    drop_expired_messages(machine)
    machine.flags &= ~MACHINE_POLLED
    try:
        for buffered in (
            constraint_state.buffered_messages[:] if constraint_state.buffered_messages is not None else ()
        ):
            if machine.flags & (
                MACHINE_RUNNING | MACHINE_FROZEN
            ) != MACHINE_RUNNING or not has_buffered_messages(machine):
                return 0
            if not is_buffered_expired(machine, buffered) and redispatch_message(
                machine, constraint_state, buffered
            ):
                request_recheck(machine, CHECK_ALWAYS_EDGES)
                if (
                    machine.extension.operation_queue.pending_checks
                    or machine.extension.operation_queue.executed_count
                    < len(machine.extension.operation_queue.operations)
                ):
                    return request_recheck(machine, CHECK_BUFFERED_MESSAGES)
        constraint_state.skip_redispatch = not machine.flags & MACHINE_POLLED
    finally:
        machine.flags |= polled_flag
    return 0


cdef bint redispatch_message(
    Machine machine, EdgeConstraintState constraint_state, BufferedMessage buffered
) except -1:
    """Redispatch `buffered` and return whether it was handled. Remove it if so, or if a hook raises."""
    cdef Message msg = buffered.message, outer_message = begin_message_scope(machine, msg)
    cdef int64_t entry_count = constraint_state.entry_count
    cdef unsigned int changed_flag = machine.flags & MACHINE_STATE_CHANGED
    cdef bint is_consumed = True, was_delivering = msg.flags & MESSAGE_DELIVERING
    machine.flags &= ~MACHINE_STATE_CHANGED
    constraint_state.current_buffered = buffered
    msg.flags |= MESSAGE_DELIVERING
    try:
        is_consumed = dispatch_message(machine, msg) or machine.flags & MACHINE_STATE_CHANGED
        if is_consumed:
            msg.flags |= MESSAGE_HANDLED
            if unlikely(has_event_listener):
                event_listener.on_message_event(machine.context, machine, msg, MESSAGE_EVENT_DELIVERED_LATE)
    finally:
        constraint_state.current_buffered, buffered.dispatched_sequence = None, entry_count
        if not was_delivering:
            msg.flags &= ~MESSAGE_DELIVERING
        if (
            is_consumed
            and constraint_state.buffered_messages is not None
            and buffered in constraint_state.buffered_messages
        ):
            constraint_state.buffered_messages.remove(buffered)
            constraint_state.buffered_messages = constraint_state.buffered_messages or None
        end_message_scope(machine, outer_message)
        machine.flags |= changed_flag
    return is_consumed


cdef inline bint has_received_buffered(Machine machine, Activation activation, Message msg) noexcept:
    """Return whether `msg` is being redispatched and `on_message` of `activation` has already received it."""
    if (
        not has_constraint_state(machine)
        or machine.extension.constraint_state.current_buffered is None
        or machine.extension.constraint_state.current_buffered.message is not msg
    ):
        return False
    return (
        not has_activation_extension(machine, activation)
        or get_activation_extension(machine, activation).entry_sequence
        <= machine.extension.constraint_state.current_buffered.dispatched_sequence
    )
