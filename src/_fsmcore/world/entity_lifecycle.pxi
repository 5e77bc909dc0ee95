# Adds machines to a world, and removes them.


cdef int add_machine_to_world(WorldData world, Machine machine, object id) except -1:
    cdef int64_t entity_id = -1 if id is None else check_entity_id(id)
    migrate_if_not_running(machine)
    if has_outdated_graph(machine):
        world.applied_replacement_count = 0
    if machine.flags & MACHINE_RUNNING:
        with GcDisableGuard():
            assign_slot_and_id(world, machine, entity_id)
        if unlikely(has_event_listener):
            event_listener.on_machine_added(machine)
    else:
        state, node = resolve_initial_state(machine, None)  # may raise or run user code
        assign_slot_and_id(world, machine, entity_id)
        if has_controller(machine) and not machine.flags & MACHINE_RUNNING:
            machine.extension.controller.start_machine(machine)
        else:
            run_or_defer_operation(machine, start_operation, state, node)
    share_machine_config(machine, False)
    return 0


cdef int assign_slot_and_id(WorldData world, Machine machine, int64_t entity_id) except -1:
    """Assign `machine` a slot and the id `entity_id`, or the next automatic id if `entity_id` is -1."""
    if machine._slot >= 0:
        world_description = "this world" if machine.context is world else "another world"
        status_description = "is still exiting from" if machine.flags & MACHINE_REMOVED else "is already in"
        raise ValueError(
            f"The {describe_machine(machine)} {status_description} {world_description}. "
            "It can be added once it has been removed."
        )
    if world.swarm_registry is not None:  # a spawn or a load in another thread may be assigning ids
        check_owner_thread(world)
    if entity_id < 0:
        if world.entity_table.next_id > <unsigned long long>INT64_MAX:
            raise ValueError("No automatic id is left, because the id 2**63 - 1 was assigned. Pass an id.")
        entity_id = world.entity_table.next_id
    elif lookup_machine_by_id(world, entity_id) is not None:
        raise ValueError(
            f"The id {entity_id} is taken by {describe_machine(lookup_machine_by_id(world, entity_id))}."
        )
    elif world.swarm_registry is not None and world.swarm_registry.has_member(entity_id):
        raise ValueError(f"The id {entity_id} is taken by a swarm's member.")
    check_lock_is_free(machine)
    cdef int64_t clock_offset = world.clock.now - (
        0 if machine.context is None else machine.context.clock.now
    )
    if clock_offset and machine.flags & MACHINE_RUNNING:
        ensure_local_clock(machine)
    cdef RuntimeContext old_context = machine.context
    world.schedule.reserve_slots(len(world.entity_table.machines) + 1)
    machine._slot = world.entity_table.add_machine(machine, entity_id)
    machine.context, machine._id = world, entity_id
    machine.flags = machine.flags & ~MACHINE_REMOVED | MACHINE_IN_WORLD
    if machine.flags & (MACHINE_RUNNING | MACHINE_LOCAL_CLOCK):
        transfer_timers_to_world(machine, old_context, clock_offset)
    if world.orphan_mailboxes:
        adopt_orphan_messages(machine, world.orphan_mailboxes.pop(entity_id, None))
    if world.in_frame:
        world.added_this_frame.append(machine)
    else:
        add_to_schedule(machine)
    return 0


cdef list list_machine_messages(Machine machine, RuntimeContext old_context):
    """Return the pending messages and timers of `machine` in `old_context`, in send order."""
    # it never scheduled any, or it has stopped
    if old_context is None or old_context.entity_table is not None:
        return []
    # During a transition, an activation with timers may be in none of the machine's lists, so scan the queue.
    cdef Message msg
    cdef set messages = {
        msg for msg in old_context.queue.list_messages() if msg.queue == <PyObject*>old_context.queue
    }
    # The message being delivered is in none of the queue's lists, so scan the mailboxes too.
    for activation in [machine, *get_all_activations(machine)]:
        messages.update(list_mailbox_messages(activation))
    return sorted(messages, key=get_sequence_number)


cdef int transfer_timers_to_world(
    Machine machine, RuntimeContext old_context, int64_t clock_offset
) except -1:
    """Move the timers of `machine` to its new world's queue, and keep its local clock continuous.

    `clock_offset` is the world's time minus the time of `old_context`, in nanoseconds.
    """
    cdef Message msg
    cdef bint is_suspended
    cdef list messages = list_machine_messages(machine, old_context)
    cdef LocalClock local_clock
    if machine.flags & MACHINE_LOCAL_CLOCK:
        local_clock = machine.extension.local_clock
        local_clock.base_context_time, local_clock.rate_change_frame_end = (
            local_clock.base_context_time + clock_offset,
            -1,
        )
        local_clock.frozen_from, local_clock.frozen_until = (
            local_clock.frozen_from + clock_offset,
            local_clock.frozen_until + clock_offset,
        )
    for msg in messages:
        is_suspended = msg.queue_location == QUEUE_LOCATION_SUSPENDED
        old_context.queue.remove_message(msg)
        msg.receiver_id = machine._id
        machine.context.queue.schedule_message(
            msg, msg.due_time if is_suspended else msg.due_time + clock_offset, None
        )
        if is_suspended:
            machine.context.queue.suspend_message(msg)
    if old_context is not None and old_context.machines_to_restart:
        machine.context.machines_to_restart = machine.context.machines_to_restart or []
        machine.context.machines_to_restart.append(machine)
    return 0


cdef int adopt_orphan_messages(Machine machine, Mailbox orphan_mailbox) except -1:
    cdef Message msg
    while orphan_mailbox is not None and orphan_mailbox.first_message != NULL:
        msg = <Message>orphan_mailbox.first_message
        unlink_from_mailbox(msg)
        link_to_mailbox(msg, machine)
    return 0


cdef int remove_machine_from_world(WorldData world, Machine machine) except -1:
    """Remove `machine`. Its id is released now; its exit and slot release wait for any running transition."""
    cdef list undelivered_messages = None
    machine.flags |= MACHINE_REMOVED
    world.entity_table.release_id(machine._slot)
    try:
        track_removed_machine(world, machine)
        if machine.extension is not None and machine.extension.subscribed_kinds:
            for kind in list(machine.extension.subscribed_kinds):
                remove_subscription(world, machine, kind, True)
        undelivered_messages = cancel_direct_messages(
            machine, has_event_listener or world.undelivered_handler is not None
        )
    finally:
        if undelivered_messages is None:
            run_or_defer_operation(machine, stop_operation, None, None)
    return (
        0
        if undelivered_messages is None
        else stop_and_report_undelivered(world, machine, undelivered_messages)
    )


cdef list cancel_direct_messages(Mailbox mailbox, bint should_report):
    """Cancel the direct messages in `mailbox`. Return those to report as undelivered, or None."""
    cdef list undelivered_messages = None
    cdef Message msg
    while (
        mailbox.first_message != NULL
        and (<Message>(<Message>mailbox.first_message).previous_in_mailbox).role == ROLE_DIRECT_MESSAGE
    ):
        msg = <Message>(<Message>mailbox.first_message).previous_in_mailbox
        if should_report and not msg.flags & MESSAGE_DELIVERING:
            unschedule_message(msg)
            undelivered_messages = undelivered_messages or []
            undelivered_messages.append(msg)
        else:
            cancel_message(msg)  # does not allocate
    return undelivered_messages and undelivered_messages[::-1]


cdef int stop_and_report_undelivered(WorldData world, Machine machine, list undelivered_messages) except -1:
    cdef list errors = None
    try:
        run_or_defer_operation(machine, stop_operation, None, None)
    except BaseException as error:
        errors = append_deferred_error(errors, error, machine)
    for msg in undelivered_messages:
        try:
            report_undelivered(world, machine, msg)
        except BaseException as error:
            errors = truncate_unhandled_errors(world, append_deferred_error(errors, error, None))
        if world.undelivered_handler is None:
            clear_payload(msg)
    return raise_first_error(errors)


cdef int convert_to_standalone(Machine machine) except -1:
    """Make a removed machine standalone. It retains its lock, because other threads may be waiting on it."""
    cdef RuntimeContext context = RuntimeContext.__new__(RuntimeContext)
    ensure_context_queue(context)
    # The allocations above may have run a finalizer that added or started the machine.
    if machine._slot >= 0 or not machine.flags & MACHINE_IN_WORLD:
        return 0
    if FREE_THREADED:
        context.queue.lock = machine.context.queue
    if machine.flags & MACHINE_LOCAL_CLOCK:
        machine.extension.local_clock.base_local_time = get_machine_time(machine)
        machine.extension.local_clock.base_context_time = 0
        machine.extension.local_clock.rate_change_frame_end = -1
        machine.extension.local_clock.frozen_from = machine.extension.local_clock.frozen_until = -1
    machine.flags &= ~(MACHINE_IN_WORLD | MACHINE_REMOVED)
    machine.context, machine._id = context, NO_ENTITY_ID
    return 0
