# States that are updated every `interval` seconds. A repeating timer marks them as due.

cdef double GOLDEN_RATIO = 0.6180339887498949


cdef double get_state_interval(object state) except -1:
    interval = state.interval
    return 0.0 if interval is None else parse_duration(interval, "A state's interval")


cdef double allocate_interval_phase(
    Machine machine, RuntimeContext context, Activation activation, double interval
) noexcept:
    """Return the fraction of `interval` that a state waits before its first update.

    Multiples of the golden ratio are evenly distributed for any number of states. In a large population, up
    to 64 consecutive machines share a phase for memory locality, but too few to unbalance the frames.
    """
    cdef double phase = (context.interval_phase_counter >> 6) * GOLDEN_RATIO, group_size = 1
    if machine.flags & MACHINE_SCHEDULED:
        group_size = (
            find_class_count(&context.schedule.class_counts, activation.hooks.serial_number).population - 1024
        ) / (interval * 2000)
    context.interval_phase_counter = (
        context.interval_phase_counter + <int>(64 / min(max(group_size, 1.0), 64.0))
    ) & 0xFFFFFFFFU
    return 1 - phase + floor(phase)


cdef void start_interval_timer(Machine machine, Activation activation) noexcept:
    """Start the repeating timer of `activation`, if its state has an `interval`."""
    cdef ActivationExtension activation_extension
    cdef RuntimeContext context
    cdef double interval, first_delay
    try:
        interval = get_state_interval(activation.state)
        if interval == 0:
            # A sealed instance cannot be assigned an interval later.
            if activation.hooks.sealed_instance is activation.state:
                activation.hooks.instance_without_interval = <PyObject*>activation.state
            return
        if activation is machine.global_activation:
            activation = get_writable_global(machine)
        activation_extension = ensure_activation_extension(machine, activation)
        activation_extension.interval_timer = create_internal_message(ROLE_INTERVAL, None)
        # Read the context after allocating, because a finalizer may have added the machine to a world.
        context = ensure_context_with_queue(machine)
        activation_extension.interval_timer.period, activation_extension.last_update_time = (
            interval,
            get_machine_time(machine),
        )
        first_delay = interval * allocate_interval_phase(machine, context, activation, interval)
        start_timer(machine, activation, activation_extension.interval_timer, first_delay)
        # A short first delay cannot cause an infinite loop, so the timer may expire in this frame.
        activation_extension.interval_timer.flags &= ~MESSAGE_SHORT_DELAY
    except BaseException as error:
        defer_hook_error(machine, activation, HOOK_UPDATE, error)


cdef int start_intervals(Machine machine, object unused, Node no_node) except -1:
    cdef Activation activation
    for activation in get_updated_activations(machine):
        if activation.hooks.functions[HOOK_UPDATE] != NULL and (
            get_activation_extension(machine, activation) is None
            or get_activation_extension(machine, activation).interval_timer is None
        ):
            start_interval_timer(machine, activation)
    return 0


cdef inline int process_interval_timer(
    RuntimeContext context, Machine machine, Activation activation, Message msg
) except -1:
    """Mark `activation` as due for this frame's update. Skip the other periods that a long frame spans."""
    cdef PyObject* activation_extension = borrow_activation_extension(machine, activation)
    cdef double overdue_seconds = (
        (context.frame_end + TIME_TOLERANCE_NS - msg.due_time) * 1e-9 * get_clock_rate(machine)
    )
    cdef double period_count = 1 if overdue_seconds < msg.period else floor(overdue_seconds / msg.period) + 1
    if activation_extension != NULL:
        (<ActivationExtension>activation_extension).is_update_due = True
    if machine.flags & MACHINE_SCHEDULED:
        bitset_add(&context.schedule.update_slots, machine._slot)
    return reschedule_repeating_timer(machine, msg, period_count * msg.period, False)


cdef inline object consume_interval_dt(
    RuntimeContext context, Machine machine, ActivationExtension activation_extension
):
    """Clear `is_update_due`, and return the seconds since the last update as its `dt`."""
    cdef int64_t now = get_machine_time(machine)
    cdef int64_t elapsed = max(now - activation_extension.last_update_time, 0)
    activation_extension.is_update_due, activation_extension.last_update_time = False, now
    if elapsed != context.cached_interval_ns:
        context.cached_interval_dt = elapsed / 1e9
        context.cached_interval_ns = elapsed
    return context.cached_interval_dt
