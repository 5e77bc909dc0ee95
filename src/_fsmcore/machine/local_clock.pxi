# Per-machine time scaling and freezing (hit-stop).


cdef inline int64_t to_local_time(LocalClock local_clock, int64_t context_time) noexcept:
    if local_clock.rate == 1:
        return local_clock.base_local_time + context_time - local_clock.base_context_time
    cdef double elapsed = floor((context_time - local_clock.base_context_time) * local_clock.rate + 0.5)
    return local_clock.base_local_time + <int64_t>max(min(elapsed, 2e18 - local_clock.base_local_time), -1e18)


cdef LocalClock ensure_local_clock(Machine machine):
    """Return the machine's LocalClock, creating it and a context with a queue if necessary."""
    cdef LocalClock local_clock
    if not machine.flags & MACHINE_LOCAL_CLOCK:
        local_clock, _extension, _context = (
            LocalClock.__new__(LocalClock),
            get_writable_extension(machine),
            ensure_context_with_queue(machine),
        )
        local_clock.scale = local_clock.rate = 1
        local_clock.rate_change_frame_end = local_clock.frozen_from = local_clock.frozen_until = -1
        if not machine.flags & MACHINE_LOCAL_CLOCK:  # Allocation can run a finalizer.
            machine.extension.local_clock = local_clock
            machine.flags |= MACHINE_LOCAL_CLOCK
    return machine.extension.local_clock


cdef int set_clock_rate(Machine machine, double scale, bint frozen) except -1:
    """Set the scale and frozen state of the machine's clock, and reschedule its pending timers."""
    cdef LocalClock local_clock = ensure_local_clock(machine)
    cdef RuntimeContext context = machine.context
    set_machine_timers_running(machine, False)
    local_clock.accrued_dt_fraction, local_clock.rate_change_frame_end = (
        get_accrued_dt_fraction(local_clock, context, context.clock.now),
        context.frame_end,
    )
    local_clock.base_local_time, local_clock.base_context_time = get_machine_time(machine), context.clock.now
    local_clock.scale, local_clock.rate = scale, 0 if frozen else scale
    machine.flags = (
        machine.flags | MACHINE_FROZEN | MACHINE_DEFERS_MESSAGES
        if frozen
        else machine.flags & ~MACHINE_FROZEN
    )
    set_machine_timers_running(machine, True)
    if machine.flags & MACHINE_SCHEDULED:
        bitset_add(&context.schedule.local_clock_slots, machine._slot)
        bitset_add(&context.schedule.update_slots, machine._slot)
        bitset_add(&context.schedule.fixed_update_slots, machine._slot)
    return 0


cdef int set_machine_timers_running(Machine machine, bint running) except -1:
    """Suspend or resume the timers of every state that is not paused, and of those about to be entered."""
    set_state_timers_running(machine, machine, running)
    for sub_activation in machine.extension.active if machine.flags & MACHINE_NESTED else ():
        set_state_timers_running(machine, <Activation>sub_activation, running)
    if machine.global_activation is not None:
        set_state_timers_running(machine, machine.global_activation, running)
    for sub_activation in machine.extension.entering or ():
        set_state_timers_running(machine, <Activation>sub_activation, running)
    return 0


cdef inline int set_state_timers_running(Machine machine, Activation activation, bint running) except -1:
    if not has_timers(activation) or (activation is not machine and (<SubActivation>activation).paused):
        return 0
    return resume_timers(machine, activation, 0) if running else suspend_timers(machine, activation)


cdef double get_accrued_dt_fraction(LocalClock local_clock, RuntimeContext context, int64_t time) noexcept:
    """Return the fraction of the frame's `dt` that `local_clock` has accrued by the context time `time`."""
    cdef int64_t start = context.frame_start, end = context.frame_end
    cdef bint has_rate_changed = local_clock.rate_change_frame_end == end
    if start == end:
        return local_clock.rate
    cdef int64_t start_time = (
        min(max(local_clock.base_context_time, start), end) if has_rate_changed else start
    )
    cdef int64_t duration = min(max(time, start_time), end) - start_time
    # The two times differ only by rounding error.
    if duration <= TIME_TOLERANCE_NS and duration < end - start:
        duration = 0
    return (local_clock.accrued_dt_fraction if has_rate_changed else 0) + local_clock.rate * (
        <double>duration / (end - start)
    )


cdef object get_local_dt(Machine machine, HookType hook, object dt):
    """Scale the `dt` of a frame or fixed step to the machine's clock. Return None if it was frozen for it."""
    cdef LocalClock local_clock = machine.extension.local_clock
    cdef RuntimeContext context = machine.context
    cdef double factor = local_clock.scale
    if machine.flags & MACHINE_FROZEN:
        return None
    if hook == HOOK_FIXED_UPDATE:
        if (
            local_clock.frozen_from + TIME_TOLERANCE_NS
            < context.fixed_step_end
            <= local_clock.frozen_until + TIME_TOLERANCE_NS
        ):
            return None
    else:
        factor = get_accrued_dt_fraction(local_clock, context, context.frame_end)
        if factor == 0 and local_clock.scale != 0 and local_clock.frozen_until > context.frame_start:
            return None
    return dt if factor == 1 else <double>dt * factor


cdef object get_local_dt_since(Machine machine, int64_t start_time):
    """Return the machine's `dt` for a batch last called at the context time `start_time`. None if frozen."""
    cdef LocalClock local_clock = machine.extension.local_clock
    cdef int64_t elapsed = machine.context.clock.now - start_time
    elapsed -= max(local_clock.frozen_until - max(local_clock.frozen_from, start_time), 0)
    return None if machine.flags & MACHINE_FROZEN or elapsed <= 0 else elapsed / 1e9 * local_clock.scale


cdef inline bint is_clock_rate_stable(Machine machine) noexcept:
    """Return whether the clock rate has been 1 for 10 seconds, which exceeds any likely batch interval."""
    return (
        machine.extension.local_clock.rate == 1
        and machine.context.clock.now - machine.extension.local_clock.base_context_time > 10_000_000_000
    )


cdef int freeze_machine(Machine machine, double seconds) except -1:
    if not machine.flags & (MACHINE_RUNNING | MACHINE_STOPPED):
        raise UsageError("Only a running machine can be frozen. Start it first.")
    if not machine.flags & MACHINE_RUNNING or seconds == 0:
        return 0
    cdef Message timer = create_internal_message(ROLE_UNFREEZE, machine)
    cdef LocalClock local_clock = ensure_local_clock(machine)
    schedule_after_delay(machine.context, timer, seconds, 1, None)
    if machine.flags & MACHINE_FROZEN and timer.due_time <= local_clock.frozen_until:
        return cancel_message(timer)
    local_clock.unfreeze_timer, timer = timer, local_clock.unfreeze_timer
    local_clock.frozen_until = local_clock.unfreeze_timer.due_time
    if timer is not None:
        cancel_message(timer)
    if not machine.flags & MACHINE_FROZEN:
        local_clock.frozen_from = machine.context.clock.now
        set_clock_rate(machine, local_clock.scale, True)
    return 0


cdef int defer_until_unfrozen(Machine machine, Message msg) except -1:
    """Defer `msg` until the freeze ends. A direct message stays pending, so it can be cancelled."""
    cdef LocalClock local_clock = machine.extension.local_clock
    if local_clock.deferred_messages is None:
        local_clock.deferred_messages = deque()
    local_clock.deferred_messages.append(msg)
    if msg.role == ROLE_DIRECT_MESSAGE and not msg.period:
        msg.flags |= MESSAGE_PENDING
    return 0


cdef int unfreeze_machine(Machine machine) except -1:
    """End the freeze, and deliver the deferred messages until one of them freezes the machine again."""
    cdef LocalClock local_clock = machine.extension.local_clock
    cdef Py_ssize_t remaining_count = len(local_clock.deferred_messages or ())
    cdef Message msg
    local_clock.unfreeze_timer = None
    set_clock_rate(machine, local_clock.scale, False)
    try:
        # Buffered messages go first, because they are older than the deferred ones.
        if (
            has_buffered_messages(machine)
            and call_without_propagating(run_recheck, machine, CHECK_BUFFERED_MESSAGES, None) < 0
        ):
            report_frame_error(machine.context, fetch_exception(), machine)
        while local_clock.deferred_messages and not machine.flags & MACHINE_FROZEN:
            remaining_count -= 1
            if remaining_count < 0:  # Stop deferring, so that an infinite message loop raises RecursionError.
                machine.flags &= ~MACHINE_DEFERS_MESSAGES
            msg = local_clock.deferred_messages.popleft()
            if call_without_propagating(deliver_deferred_message, machine, msg, None) < 0:
                report_frame_error(machine.context, fetch_exception(), machine)
            msg = None  # The payload's finalizer may freeze the machine again.
    finally:
        # After an interrupt, the remaining messages are delivered in the next frame.
        if not machine.flags & MACHINE_FROZEN and local_clock.deferred_messages:
            local_clock.unfreeze_timer = create_internal_message(ROLE_UNFREEZE, machine)
            schedule_after_delay(machine.context, local_clock.unfreeze_timer, 0, 1, None)
        elif not machine.flags & MACHINE_FROZEN:
            machine.flags &= ~MACHINE_DEFERS_MESSAGES
    return 0


cdef int deliver_deferred_message(Machine machine, object operand, Node no_node) except -1:
    cdef Message msg = <Message>operand
    if not msg.period:
        return (
            receive_deferred_message(machine, msg)
            if msg.role != ROLE_DIRECT_MESSAGE or claim_pending_message(msg)
            else 0
        )
    if not msg.flags & MESSAGE_PENDING:
        return 0
    begin_repetition(msg)
    try:
        return receive_deferred_message(machine, msg)
    finally:
        end_repetition(msg)


cdef int cancel_freeze(Machine machine) except -1:
    """End the freeze of a stopped machine, and report its deferred messages as undelivered."""
    cdef LocalClock local_clock = machine.extension.local_clock
    cdef Message msg
    if local_clock.unfreeze_timer is not None:
        cancel_message(local_clock.unfreeze_timer)
    local_clock.unfreeze_timer, local_clock.frozen_until = (
        None,
        min(local_clock.frozen_until, machine.context.clock.now),
    )
    set_clock_rate(machine, local_clock.scale, False)
    machine.flags &= ~MACHINE_DEFERS_MESSAGES
    while local_clock.deferred_messages:
        msg = local_clock.deferred_messages.popleft()
        try:
            if msg.role == ROLE_DIRECT_MESSAGE and (
                msg.flags & MESSAGE_PENDING if msg.period else claim_pending_message(msg)
            ):
                report_undelivered(machine.context, machine, msg)
        except BaseException as error:
            restore_exception(error)
            defer_current_error(machine)
    return 0
