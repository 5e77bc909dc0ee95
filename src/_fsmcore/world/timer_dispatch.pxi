# Dispatches due messages and timers.

cdef enum:
    MAX_CHAINED_WAITS = 1000  # per frame; the rest of a chain is deferred to the next frame

ctypedef int (*NoexceptMessageProcessor)(
    RuntimeContext context, Machine machine, Activation activation, Message msg
) noexcept


cdef inline int advance_clock(
    RuntimeContext context, object dt, uint64_t first_new_sequence_number
) except -1:
    cdef Clock end = context.clock
    end.now += seconds_to_ns_with_carry(dt, &end.carry_ns)
    context.dt, context.frame_start, context.frame_end = dt, context.clock.now, end.now
    if context.queue.size == 0 and not has_swarms(context):
        set_context_time(context, end)
        return 0
    try:
        run_dispatch_pass(context, end, end.now, first_new_sequence_number, MAX_CHAINED_WAITS)
    finally:
        set_context_time(context, end)
    return 0


cdef int dispatch_until(WorldData world, Clock end) except -1:
    """Dispatch every message that is due by `end`.

    The duration of a dispatch pass adapts, so that its messages amortize the sort but still fit in the cache.
    """
    cdef int64_t pass_duration = 1 << 24, time_limit = world.clock.now
    cdef Py_ssize_t previous_count
    world.frame_start, world.frame_end = world.clock.now, end.now
    world.dispatched_count = 0
    while True:
        time_limit, previous_count = min(time_limit + pass_duration, end.now), world.dispatched_count
        run_dispatch_pass(world, end, time_limit, UINT64_MAX, UNLIMITED_CHAIN_LENGTH)
        if time_limit == end.now:
            break
        if world.dispatched_count - previous_count < 256:
            pass_duration *= 2
        elif world.dispatched_count - previous_count > 2048 and pass_duration > 1 << 21:
            pass_duration //= 2
    set_context_time(world, end)
    return 0


cdef int run_periodic_cleanup(WorldData world) except -1:
    """Run the cleanup that normally happens between frames, which `run_world_until` does not have."""
    PyErr_CheckSignals()
    world.entity_table.free_quarantined_slots()
    prune_orphan_mailboxes(world)
    return free_removed_entities(world)


cdef int run_dispatch_pass(
    RuntimeContext context,
    Clock end,
    int64_t time_limit,
    uint64_t first_new_sequence_number,
    uint32_t max_chain_length,
) except -1:
    """Dispatch each message that is due by `time_limit`, with the clock set to its due time."""
    cdef MessageQueue queue = context.queue
    cdef Message msg
    queue.begin_dispatch_pass(time_limit + TIME_TOLERANCE_NS, first_new_sequence_number, max_chain_length)
    cdef SwarmRegistry swarm_registry = None
    try:
        while True:
            msg = queue_pop_due_message(queue)
            if unlikely(has_swarms(context)):
                if swarm_registry is None:
                    swarm_registry = (<WorldData>context).swarm_registry
                    swarm_registry.begin_dispatch_pass(&end)
                if dispatch_earlier_swarm_events(swarm_registry, queue, msg):
                    continue
            if msg is None:
                return 0
            prefetch_due_receivers(context, queue)
            set_clock_to_due_time(context, msg, &end)
            if msg.role == ROLE_INTERVAL:
                dispatch_interval_message(context, queue, msg)
            else:
                dispatch_due_message(context, queue, msg)
            msg = None  # release it before the next pop: the payload's finalizer may cancel the next message
            if context.in_run_until:
                (<WorldData>context).dispatched_count += 1
                if (<WorldData>context).dispatched_count % 4096 == 0:
                    run_periodic_cleanup(<WorldData>context)
    finally:
        if swarm_registry is not None:
            swarm_registry.end_dispatch_pass()
        queue.end_dispatch_pass()


cdef bint dispatch_earlier_swarm_events(
    SwarmRegistry swarm_registry, MessageQueue queue, Message msg
) except -1:
    """Process swarm events that precede the just-popped `msg`, or that are due in this pass if it is None.

    Return whether there were any, in which case `msg` is back in the queue.
    """
    cdef QueueEntry bound = QueueEntry(queue.due_time_limit, UINT64_MAX, NULL)
    if msg is not None and not msg.flags & MESSAGE_POLL:
        bound = create_queue_entry(msg)
    if not swarm_registry.has_due_events(&bound):
        return False
    if msg is not None:  # requeue `msg`, because the swarm events may cancel it or send an earlier message
        incref(<PyObject*>msg)
        queue.chain_length -= queue.chain_length > 0
        push_late_entry(queue, msg)
    swarm_registry.process_due_events(&bound)
    return True


cdef inline bint is_for_swarm_member(RuntimeContext context, Message msg) noexcept:
    return has_swarms(context) and (<WorldData>context).swarm_registry.has_member(msg.receiver_id)


cdef inline void set_clock_to_due_time(RuntimeContext context, Message msg, Clock* end) noexcept:
    """Set the clock to the due time of `msg`, so that delays started by its handler count from that time.

    A short delay is deliberately delivered late, so it uses the current time and accumulates no backlog.
    """
    if msg.flags & MESSAGE_POLL:
        context.clock = end[0]
    elif msg.flags & MESSAGE_SHORT_DELAY and msg.due_time < context.visible_time:
        context.clock = Clock(context.visible_time, 0)
    else:
        context.clock = Clock(msg.due_time, msg.carry_ns)
    context.visible_time = min(max(context.visible_time, context.clock.now), end.now)


cdef inline int dispatch_interval_message(
    RuntimeContext context, MessageQueue queue, Message timer
) except -1:
    """Process an interval timer. This runs no user code, so borrowed references are safe."""
    cdef PyObject* machine = timer.mailbox
    if type(<object>machine) is SubActivation:
        machine = <PyObject*>(<SubActivation>machine).machine
    if unlikely((<Machine>machine).flags & MACHINE_IN_TRANSITION):  # the transition is in another thread
        return queue.postpone_message(timer, timer.due_time)
    return process_interval_timer(context, <Machine>machine, <Activation>timer.mailbox, timer)


cdef inline int dispatch_due_message(RuntimeContext context, MessageQueue queue, Message msg) except -1:
    cdef Activation activation = None
    cdef Machine machine = None
    if msg.role == ROLE_UNFREEZE:
        machine = <Machine>msg._data
    elif msg.mailbox != NULL and type(<object>msg.mailbox) is not Mailbox:
        activation = <Activation>msg.mailbox
        machine = get_activation_machine(activation)
    if machine is not None and machine.flags & MACHINE_IN_TRANSITION:  # the transition is in another thread
        return queue.postpone_message(msg, msg.due_time)
    if msg.flags & MESSAGE_POLL and machine is not None:
        return process_run_poll(context, machine, msg)
    cdef bint is_repeating = msg.period != 0 and (machine is not None or is_for_swarm_member(context, msg))
    if is_repeating:
        begin_repetition(msg)
    else:
        unschedule_message(msg)
    error = None
    if (<NoexceptMessageProcessor>process_due_message)(context, machine, activation, msg) < 0:
        error = fetch_exception()
    if is_repeating and end_repetition(msg):
        reschedule_repeating_timer(machine, msg, msg.period, True)
    return 0 if error is None else report_frame_error(context, error, machine)


cdef int process_due_message(
    RuntimeContext context, Machine machine, Activation activation, Message msg
) except -1:
    if (
        msg.role == ROLE_TIMER
        and activation is not None
        and activation.node is not None
        and activation.node.in_region
    ):
        return deliver_region_timer(machine, msg, activation.node)
    if msg.role == ROLE_DIRECT_MESSAGE or msg.role == ROLE_TIMER:
        return (
            deliver_to_swarm_or_report(<WorldData>context, msg)
            if machine is None
            else deliver_to_machine(machine, msg, None)
        )
    if msg.role == ROLE_PUBLICATION:
        return publish_to_subscribers(<WorldData>context, msg)
    if msg.role == ROLE_AFTER_EDGE:
        return process_after_edge(machine, <Edge>msg._data)
    if msg.role == ROLE_EDGE_RETRY:
        return run_recheck(machine, CHECK_OVERDUE_EDGES | CHECK_BUFFERED_MESSAGES, None)
    if msg.role == ROLE_UNFREEZE:
        return unfreeze_machine(machine)
    if machine is not None:
        return run_or_defer_operation(machine, resume_run_with_message, activation, None)
    cdef Task task = <Task>msg._data
    return resume_script(task)


cdef inline int process_after_edge(Machine machine, Edge edge) except -1:
    """Try an expired `after` edge. XState treats the expiry as a message, so `always` edges follow it.

    They are checked even if no `after` edge is taken.
    """
    cdef bint is_message = edge.xstate
    return try_edges(machine, edge.candidates) or (
        is_message and run_recheck(machine, CHECK_ALWAYS_EDGES, None)
    )
