# Machine time and state timers. The rest of the core uses `get_machine_time` and `start_timer`.


cdef inline int64_t get_machine_time(Machine machine) noexcept:
    """Return the time on the machine's local clock if it has one, and otherwise on its context's clock."""
    if machine.context is None:
        return 0
    return (
        to_local_time(machine.extension.local_clock, machine.context.clock.now)
        if machine.flags & MACHINE_LOCAL_CLOCK
        else machine.context.clock.now
    )


cdef inline int64_t get_time_in_state(Machine machine, Activation activation) noexcept:
    """Return the nanoseconds since `activation` was entered, excluding the time that it was paused."""
    cdef bint paused = activation is not machine and (<SubActivation>activation).paused
    return max(
        ((<SubActivation>activation).paused_at if paused else get_machine_time(machine))
        - activation.entry_time,
        0,
    )


cdef inline int start_timer(Machine machine, Activation activation, Message msg, double seconds) except -1:
    """Schedule `msg` to expire after `seconds` of time in `activation`, which may be active or paused."""
    if is_queue_missing(machine):
        ensure_context_with_queue(machine)
    if machine.flags & MACHINE_LOCAL_CLOCK or (
        activation is not machine and (<SubActivation>activation).paused
    ):
        return start_timer_slow_path(machine, activation, msg, seconds)
    return schedule_after_delay(machine.context, msg, seconds, 1, activation)


cdef int start_timer_slow_path(Machine machine, Activation activation, Message msg, double seconds) except -1:
    cdef bint paused = activation is not machine and (<SubActivation>activation).paused
    if not paused and can_timer_expire(machine, msg, seconds):
        return schedule_after_delay(machine.context, msg, seconds, get_clock_rate(machine) or 1, activation)
    schedule_after_delay(machine.context, msg, seconds, 1, activation)
    msg.due_time += (
        (<SubActivation>activation).paused_at if paused else get_machine_time(machine)
    ) - machine.context.clock.now
    return machine.context.queue.suspend_message(msg)


cdef inline double get_clock_rate(Machine machine) noexcept:
    return machine.extension.local_clock.rate if machine.flags & MACHINE_LOCAL_CLOCK else 1


cdef inline bint can_timer_expire(Machine machine, Message timer, double seconds) noexcept:
    """Return whether `timer`, with a delay of `seconds`, can expire at the machine's current clock rate."""
    return (
        not machine.flags & MACHINE_FROZEN
        if timer.flags & MESSAGE_POLL
        else get_clock_rate(machine) > 0 and seconds <= get_clock_rate(machine) * 1e9
    )


cdef inline int reschedule_repeating_timer(
    Machine machine, Message msg, double seconds, bint in_current_pass
) except -1:
    """Schedule the next repetition of `msg`. Timers use the machine's clock; other messages, the world's."""
    if (
        msg.role >= ROLE_TIMER
        and msg.queue_location != QUEUE_LOCATION_SUSPENDED
        and not can_timer_expire(machine, msg, seconds)
    ):
        suspend_timer(machine, msg)
    if msg.queue_location == QUEUE_LOCATION_SUSPENDED:
        msg.due_time += seconds_to_ns_with_carry(seconds, &msg.carry_ns)
        return 0
    if msg.role >= ROLE_TIMER and machine.flags & MACHINE_LOCAL_CLOCK:
        seconds /= get_clock_rate(machine)
    cdef int64_t due_time = msg.due_time + seconds_to_ns_with_carry(seconds, &msg.carry_ns)
    return (
        (<MessageQueue>msg.queue).reschedule_message(msg, due_time)
        if in_current_pass
        else queue_postpone_message(<MessageQueue>msg.queue, msg, due_time)
    )


cdef int set_user_timer(Machine machine, Message msg, double seconds, object state) except -1:
    """Start a user timer owned by `state`, or by the state whose hook is running if `state` is None."""
    if not machine.flags & (MACHINE_RUNNING | MACHINE_STOPPED):
        raise UsageError("A timer needs an active state. Start the machine, or set it in `enter`.")
    cdef Activation activation = (
        get_default_timer_owner(machine) if state is None else resolve_activation(machine, state)
    )
    if not machine.flags & MACHINE_RUNNING:
        return 0
    if activation is machine.global_activation:
        activation = get_writable_global(machine)
    if (
        has_activation_extension(machine, activation)
        and get_activation_extension(machine, activation).task is not None
    ):
        record_run_timer(activation, get_activation_extension(machine, activation), msg)
    if unlikely(has_event_listener):
        event_listener.on_message_event(ensure_context_with_queue(machine), machine, msg, MESSAGE_EVENT_SENT)
    start_timer(machine, activation, msg, seconds)
    return cancel_message(msg) if state is None and machine.flags & MACHINE_EXITING else 0


cdef int record_run_timer(
    Activation activation, ActivationExtension activation_extension, Message msg
) except -1:
    """Flag a timer that `run` sets. After a restart, cancel the oldest inherited timer that it duplicates."""
    cdef Message timer, oldest = None
    if activation_extension.task.status != TASK_EXECUTING:
        return 0
    msg.flags |= (
        MESSAGE_BEFORE_FIRST_AWAIT
        if activation_extension.task.wait_request is None
        else MESSAGE_AFTER_FIRST_AWAIT
    )
    if not activation_extension.has_inherited_timers or msg.flags & MESSAGE_BEFORE_FIRST_AWAIT:
        return 0
    cdef list inherited = [
        timer for timer in list_mailbox_messages(activation) if timer.flags & MESSAGE_FROM_PREVIOUS_RUN
    ]
    activation_extension.has_inherited_timers = len(inherited) > 0
    for timer in inherited:
        if timer.period == msg.period and is_same_kind(timer._kind, msg._kind):
            oldest = timer if oldest is None or timer.sequence_number < oldest.sequence_number else oldest
    return 0 if oldest is None else cancel_message(oldest)


cdef inline Activation get_default_timer_owner(Machine machine):
    """Return the activation whose hook is running if it is active, or else the current leaf of its region."""
    # The machine owns an action's timers until the edge's target is entered.
    if machine.extension is None or machine.flags & MACHINE_IN_ACTION:
        return machine
    cdef Activation activation = None
    cdef Node node = get_hook_node(machine)
    if node is not None:
        activation = find_sub_activation(machine.extension.active, node)
    elif machine.flags & MACHINE_IN_GLOBAL_HOOK:
        activation = machine.global_activation
    if activation is None or activation.state is None:
        activation = get_current_leaf(machine)
    return machine if activation is None or activation.state is None else activation


cdef int start_after_timers(Machine machine, Activation activation) except -1:
    cdef PyObject* edges = <PyObject*>activation.node.after_edges
    cdef Py_ssize_t index
    for index in range(get_list_size(edges)):
        edge = <Edge>get_list_item(edges, index)
        if edge.delay_function is None:
            start_timer(machine, activation, create_internal_message(ROLE_AFTER_EDGE, edge), edge.seconds)
    return 0


cdef int start_dynamic_after_timers(Machine machine, Activation activation, list edges) except -1:
    """Start the timers of those `after` edges in `edges` whose delay is a function."""
    cdef Edge edge
    for edge in edges:
        try:
            if edge.delay_function is not None:
                delay = call_owner_function(machine, activation.node, HOOK_DELAY, edge.delay_function)
                start_timer(
                    machine,
                    activation,
                    create_internal_message(ROLE_AFTER_EDGE, edge),
                    parse_duration(delay, "The delay of `after`"),
                )
        except BaseException as error:
            defer_hook_error(machine, activation, HOOK_DELAY, error)
    return 0


# The `due_time` of a running timer is in context time. That of a suspended timer is in machine time.


cdef int suspend_timer(Machine machine, Message timer) except -1:
    if machine.flags & MACHINE_LOCAL_CLOCK:
        timer.due_time = to_local_time(machine.extension.local_clock, timer.due_time)
    return machine.context.queue.suspend_message(timer)


cdef int suspend_timers(Machine machine, Activation activation) except -1:
    cdef PyObject* timer = get_next_timer(activation, NULL)
    while timer != NULL:
        if (<Message>timer).queue_location != QUEUE_LOCATION_SUSPENDED:
            suspend_timer(machine, <Message>timer)
        timer = get_next_timer(activation, timer)
    return 0


cdef int resume_timers(Machine machine, Activation activation, int64_t offset_ns) except -1:
    cdef PyObject* timer = get_next_timer(activation, NULL)
    while timer != NULL:
        if (<Message>timer).queue_location == QUEUE_LOCATION_SUSPENDED:
            (<Message>timer).due_time += offset_ns
            resume_timer(machine, <Message>timer)
        timer = get_next_timer(activation, timer)
    return 0


cdef int resume_timer(Machine machine, Message timer) except -1:
    cdef int64_t remaining_ns = timer.due_time - get_machine_time(machine)
    if not can_timer_expire(machine, timer, remaining_ns / 1e9):
        if remaining_ns > TIME_TOLERANCE_NS or machine.flags & MACHINE_FROZEN:
            return 0
        remaining_ns = 0  # The timer was already due when the clock stopped.
    elif timer.flags & MESSAGE_POLL:
        if is_join_complete(timer):
            return schedule_immediate_wakeup(machine.context, timer)
        remaining_ns = 0
    elif get_clock_rate(machine) != 1:
        remaining_ns = <int64_t>floor(max(remaining_ns / get_clock_rate(machine), -1e18) + 0.5)
    return machine.context.queue.reschedule_message(timer, max(machine.context.clock.now + remaining_ns, 0))
