# Installation of a capture into a world or a standalone machine. No user code may run in `swap_in_capture`.

cdef enum:
    MAX_CLOSE_PASSES = 100  # the limit on passes when `finally` blocks keep starting coroutines


cdef list list_replaced_machines(Capture capture):
    """Return the machines whose current state is discarded when `capture` is installed."""
    cdef list machines = (
        []
        if capture.world is None
        else [machine for machine in capture.world.entity_table.machines if machine is not None]
    )
    cdef Py_ssize_t index
    for index in range(capture.machine_count):
        if (<Machine>capture.machines[index].machine)._slot < 0:
            machines.append(<Machine>capture.machines[index].machine)
    return machines


cdef int check_machine_available(WorldData world, Machine machine) except -1:
    if machine.flags & MACHINE_EXECUTING_MASK or (machine._slot >= 0 and machine.context is not world):
        raise SnapshotError(f"the {describe_machine(machine)} is in use elsewhere. Pass a newly created one.")
    return 0


cdef int check_machines_available(Capture capture) except -1:
    cdef Py_ssize_t index
    for index in range(capture.machine_count):
        check_machine_available(capture.world, <Machine>capture.machines[index].machine)
    return check_not_dispatching(
        capture.world, <Machine>capture.machines[0].machine if capture.world is None else None, "restored"
    )


cdef list close_replaced_coroutines(Capture capture):
    """Close the coroutines that the restore discards, before anything is replaced. Return their errors."""
    cdef list errors = None, running_machines, script_tasks
    cdef Machine machine
    for _ in range(MAX_CLOSE_PASSES):
        # Check on every pass, because user code and possibly another thread have run since the last one.
        check_machines_available(capture)
        running_machines = [
            machine
            for machine in list_replaced_machines(capture)
            if machine.extension is not None and has_live_coroutine(machine)
        ]
        script_tasks = [] if capture.world is None else list(capture.world.script_tasks)
        if not running_machines and not script_tasks:
            return errors
        for machine in running_machines:
            try:
                run_or_defer_operation(machine, close_machine_coroutines, None, None)
            except BaseException as error:
                errors = append_deferred_error(errors, error, machine)
        for task in script_tasks:
            try:
                task.cancel()
            except BaseException as error:
                errors = append_deferred_error(errors, error, None)
    raise SnapshotError("Cannot restore: each coroutine that is closed starts another in its `finally`.")


cdef bint has_live_coroutine(Machine machine) except -1:
    for activation in get_all_activations(machine):
        if (
            get_activation_extension(machine, activation) is not None
            and get_activation_extension(machine, activation).task is not None
        ):
            return True
    return False


cdef int close_machine_coroutines(Machine machine, object unused, Node unused_node) except -1:
    for activation in get_all_activations(machine):
        if (
            get_activation_extension(machine, activation) is not None
            and get_activation_extension(machine, activation).task is not None
        ):
            close_activation_extension(machine, activation)
    if machine.flags & MACHINE_HAS_DEFERRED:
        # Discard the deferred operations, which would run hooks of the states that are being replaced.
        machine.extension.operation_queue.operations = []
    return 0


cdef int notify_restored(Capture capture, list errors) except -1:
    """Call the `restored` hooks, then raise the first exception of the whole restore."""
    cdef Machine machine
    cdef Py_ssize_t index
    share_restored_configs(capture)
    for index in range(capture.machine_count):
        machine = <Machine>capture.machines[index].machine
        try:
            if has_restored_hook(capture, &capture.machines[index]):
                run_or_defer_operation(machine, call_restored_hooks, None, None)
        except BaseException as error:
            errors = append_deferred_error(errors, error, machine)
            if should_abort_dispatch(error):
                return raise_first_error(errors)
    if capture.swarms is not None:
        for member, hook in get_swarm_codec().iter_restored_hooks(capture.world):
            try:
                hook()
            except BaseException as error:
                errors = append_deferred_error(errors, error, member)
                if should_abort_dispatch(error):
                    break
    return raise_first_error(errors)


cdef bint has_restored_hook(Capture capture, MachineRow* row) except -1:
    cdef Py_ssize_t index
    for index in range(row.first_activation, row.first_activation + count_activation_rows(row)):
        if get_state_hooks(<object>capture.activations[index].state).functions[HOOK_RESTORED] != NULL:
            return True
    return False


cdef int call_restored_hooks(Machine machine, object unused, Node unused_node) except -1:
    for activation in [get_global_activation(machine), *get_active_activations(machine)]:
        if activation is not None and call_hook(machine, <Activation>activation, HOOK_RESTORED, NULL) < 0:
            defer_current_error(machine)
    return 0


cdef EntityTable build_entity_table(Capture capture):
    """Build the entity table of `capture`. Call it before installing, so a MemoryError changes nothing."""
    cdef EntityTable entity_table = EntityTable.__new__(EntityTable)
    cdef Py_ssize_t index
    entity_table.extend_slots(capture.slot_capacity)
    for index in range(capture.machine_count):
        entity_table.assign_slot(
            <object>capture.machines[index].machine, capture.machines[index].id, capture.machines[index].slot
        )
    for slot in capture.freed_slots:
        entity_table.quarantine_slot(slot)
    entity_table.next_id = capture.next_id
    return entity_table


cdef list install_capture(Capture capture, EntityTable entity_table, dict payloads):
    """Install `capture`. The garbage collector must be disabled.

    `payloads` overrides the data of message rows, by row index. Return the replaced objects, which the caller
    must keep alive until it has finished, because their finalizers may run arbitrary code.
    """
    cdef list deferred_releases = []
    swap_in_capture(capture, entity_table, payloads, deferred_releases)
    if capture.world is not None:
        restore_subscriptions(capture, capture.world, deferred_releases)
    return deferred_releases


cdef void share_restored_configs(Capture capture) noexcept:
    """Share one MachineConfig between identically configured machines. This must be a load's last step."""
    cdef Py_ssize_t index
    for index in range(capture.machine_count if capture.world is not None else 0):
        share_machine_config(<Machine>capture.machines[index].machine, True)


cdef int swap_in_capture(
    Capture capture, EntityTable entity_table, dict payloads, list deferred_releases
) except -1:
    cdef WorldData world = capture.world
    cdef RuntimeContext context = world
    cdef Py_ssize_t index
    cdef Machine machine
    cdef list replaced_machines = list_replaced_machines(capture), activations = []
    if world is not None:
        clear_message_queue(world, deferred_releases)
    for machine in replaced_machines:
        reset_machine(machine, deferred_releases)
    if has_event_listener:
        for index in range(capture.machine_count):
            event_listener.on_state_rebuild(<Machine>capture.machines[index].machine, True)
        event_listener.on_state_rebuild(world, True)
    if world is None:
        context = ensure_context_with_queue(<Machine>capture.machines[0].machine)
    else:
        deferred_releases.append(
            (world.entity_table, world.schedule, world.posted_messages.copy(), world.unhandled_failed_tasks)
        )
        world.entity_table, world.schedule, world.orphan_mailboxes = (
            entity_table,
            UpdateSchedule.__new__(UpdateSchedule),
            {},
        )
        (
            world.time_scale_factor,
            world.fixed_step_seconds,
            world.fixed_step_accumulator,
            world.unhandled_failed_tasks,
        ) = capture.time_scale, capture.fixed_step_seconds, capture.fixed_step_accumulator, None
        world.posted_messages.clear()
    set_context_time(context, capture.clock)
    context.frame_count, context.interval_phase_counter, context.seed, context.machines_to_restart = (
        capture.frame_count,
        capture.interval_phase_counter,
        capture.seed,
        None,
    )
    context.frame_start = context.frame_end = capture.clock.now
    for index in range(capture.machine_count):
        restore_machine_row(capture, &capture.machines[index], context, activations)
    if world is not None:
        for machine in replaced_machines:
            if machine.flags & MACHINE_REMOVED:
                track_removed_machine(world, machine)
        rebuild_update_schedule(world)
        restore_batch_times(capture, world)
    for index in range(capture.message_count):
        restore_payload(
            &capture.messages[index], payloads.get(index, MISSING) if payloads else MISSING, deferred_releases
        )
        restore_message(capture, &capture.messages[index], context, activations)
    context.queue.next_sequence_number = capture.next_sequence
    for index in range(capture.machine_count):
        if capture.machines[index].extension != NULL:
            for msg in (<CapturedExtension>capture.machines[index].extension).deferred_messages or ():
                defer_until_unfrozen(<Machine>capture.machines[index].machine, msg)
    # This is last because it runs Python code, during which another thread may use the ordinary entities.
    if world is not None and world.swarm_registry is not None:
        get_swarm_codec().restore_swarms(world, capture.swarms)
    return 0


cdef int clear_message_queue(RuntimeContext context, list deferred_releases) except -1:
    cdef list messages = context.queue.list_messages()
    deferred_releases.append(messages)
    for msg in messages:
        deferred_releases.append((<Message>msg)._data)
        cancel_message(<Message>msg)
    context.queue.current_tick = 0
    return 0


cdef int reset_machine(Machine machine, list deferred_releases) except -1:
    """Stop `machine` and clear its run-time state, keeping only its configuration."""
    cdef MachineExtension extension = machine.extension
    if type(extension) is MachineConfig and extension.global_state is not extension.initial_global_state:
        deferred_releases.append(extension)
        prepare_config_update(machine).global_state = extension.initial_global_state
    if machine.context is not None and not machine.flags & MACHINE_IN_WORLD:
        clear_message_queue(machine.context, deferred_releases)
    deferred_releases.append(machine.state)
    deferred_releases.append(machine._previous)
    if machine.global_activation is not None:
        deferred_releases.append(machine.global_activation)
        machine.global_activation = None
    if extension is not None and type(extension) is not MachineConfig:
        for activation in get_all_activations(machine):
            deferred_releases.append(((<Activation>activation).state, activation))
            (<Activation>activation).state = None
        deferred_releases.append(
            (
                extension.activation_extension,
                extension.unshared_states,
                extension.global_state,
                extension.previous_stack,
            )
        )
        extension.activation_extension = extension.stack = None
        extension.history = extension.unshared_states = None
        extension.global_state, extension.random_counter = extension.initial_global_state, 0
        if machine.flags & MACHINE_LOCAL_CLOCK:
            deferred_releases.append(extension.local_clock)
            for msg in extension.local_clock.deferred_messages or ():
                claim_pending_message(msg)
        machine.flags &= ~MACHINE_LOCAL_CLOCK
        extension.local_clock = extension.previous_stack = None
        if extension.constraint_state is not None:
            deferred_releases.append(extension.constraint_state)
            buffer_rules, extension.constraint_state = (
                extension.constraint_state.buffer_rules,
                EdgeConstraintState.__new__(EdgeConstraintState),
            )
            extension.constraint_state.buffer_rules = buffer_rules
        extension.paused_level_count, extension.active = 0, [] if machine.flags & MACHINE_NESTED else None
    machine.state = machine._previous = None
    if machine.node is not None:
        machine.node = machine.node.compiled_graph.root
    if machine._slot >= 0:
        machine.flags, machine._slot = (
            machine.flags & (MACHINE_CONFIG_MASK | MACHINE_STILL_REFERENCED)
            | MACHINE_IN_WORLD
            | MACHINE_REMOVED
            | MACHINE_STOPPED,
            -1,
        )
    else:
        deferred_releases.append(machine.context)
        if machine.flags & MACHINE_IN_WORLD:
            convert_to_standalone(machine)
        machine.flags &= MACHINE_CONFIG_MASK
    return 0


cdef int mark_machine_removed(Machine machine, WorldData world, int64_t id) except -1:
    machine.context, machine._id = world, id
    machine.flags |= MACHINE_IN_WORLD | MACHINE_REMOVED | MACHINE_STOPPED
    return 0


# Machines


cdef int restore_machine_row(
    Capture capture, MachineRow* row, RuntimeContext context, list activations
) except -1:
    cdef Machine machine = <Machine>row.machine
    cdef Py_ssize_t index
    machine.flags = machine.flags & (MACHINE_CONFIG_MASK | MACHINE_STILL_REFERENCED) | row.flags
    if capture.world is not None:
        machine.context, machine._id, machine._slot = context, row.id, row.slot
        machine.flags |= MACHINE_IN_WORLD | MACHINE_SCHEDULED
    if row.compiled_graph != NULL and row.compiled_graph != <PyObject*>machine.node.compiled_graph:
        bind_compiled_graph(machine, <CompiledGraph>row.compiled_graph)
    if machine.node is not None and machine.node.compiled_graph.replacement is not None:
        context.applied_replacement_count = 0
    machine._previous, machine.previous_node_index = <object>row.previous_state, row.previous_node_index
    if row.extension != NULL:
        restore_extension(machine, <CapturedExtension>row.extension)
    elif has_constraint_state(machine):
        machine.extension.constraint_state.buffer_rules = None
    if row.random_counter:
        get_writable_extension(machine).random_counter = row.random_counter
    if <object>row.global_state is not (
        None if machine.extension is None else machine.extension.global_state
    ):
        prepare_config_update(machine).global_state = <object>row.global_state
    for index in range(count_activation_rows(row)):
        activation = restore_activation(
            machine,
            &capture.activations[row.first_activation + index],
            index >= row.active_count + row.paused_count,
            context,
        )
        record_occupant(machine, activation)
        activations.append(activation)
    return 0


cdef Activation restore_activation(
    Machine machine, ActivationRow* row, bint is_global, RuntimeContext context
):
    cdef ActivationExtension activation_extension = build_activation_extension(machine, row, context)
    cdef SubActivation sub_activation, parent
    cdef list level
    state = <object>row.state
    if not (is_global or row.is_paused or machine.flags & MACHINE_NESTED):
        machine.state, machine.hooks, machine.node, machine.entry_time = (
            state,
            get_state_hooks(state),
            <Node>row.node,
            row.entry_time,
        )
        if activation_extension is not None:
            get_writable_extension(machine).activation_extension = activation_extension
        return machine
    sub_activation = create_sub_activation(machine, <Node>row.node, state, get_state_hooks(state))
    sub_activation.entry_time, sub_activation.activation_extension = row.entry_time, activation_extension
    sub_activation.paused, sub_activation.stack_level, sub_activation.paused_at = (
        row.is_paused,
        row.stack_level,
        row.pause_time,
    )
    if is_global:
        machine.global_activation = sub_activation
        return sub_activation
    if row.previous_state != NULL:
        sub_activation.previous_state, sub_activation.previous_node_index = (
            <object>row.previous_state,
            row.previous_node_index,
        )
    elif is_region_leaf(sub_activation.node):
        derive_region_previous(machine, sub_activation)
    level = machine.extension.stack if row.is_paused else machine.extension.active
    if machine.flags & MACHINE_NESTED and level:
        parent = level[len(level) - 1]
        while parent is not None and parent.node is not sub_activation.node.parent:
            parent = parent.parent
        sub_activation.parent = parent
    level.append(sub_activation)
    return sub_activation


cdef inline bint has_extension_data(ActivationRow* row) noexcept:
    return (
        row.has_interval
        or row.pending_done_count
        or row.is_hold_released
        or row.needs_restart
        or row.entry_sequence
        or row.overdue_edges != NULL
        or row.batch_ages != NULL
    )


cdef ActivationExtension build_activation_extension(
    Machine machine, ActivationRow* row, RuntimeContext context
):
    if not has_extension_data(row):
        return None
    cdef ActivationExtension activation_extension = ActivationExtension.__new__(ActivationExtension)
    (
        activation_extension.last_update_time,
        activation_extension.is_update_due,
        activation_extension.pending_done_count,
    ) = (
        row.last_update_time,
        row.is_update_due,
        row.pending_done_count,
    )
    activation_extension.is_hold_released, activation_extension.entry_sequence = (
        row.is_hold_released,
        row.entry_sequence,
    )
    if row.batch_ages != NULL:
        activation_extension.batch_ages = <tuple>row.batch_ages
    if row.overdue_edges != NULL:
        activation_extension.overdue_edges = list(<tuple>row.overdue_edges)
        ensure_constraint_state(machine).has_overdue = True
    if row.needs_restart:
        activation_extension.task, activation_extension.has_inherited_timers = Task.__new__(Task), True
        context.machines_to_restart = context.machines_to_restart or []
        if (
            not context.machines_to_restart
            or context.machines_to_restart[len(context.machines_to_restart) - 1] is not machine
        ):
            context.machines_to_restart.append(machine)
    return activation_extension


cdef EdgeConstraintState ensure_constraint_state(Machine machine):
    if not has_constraint_state(machine):
        get_writable_extension(machine).constraint_state = EdgeConstraintState.__new__(EdgeConstraintState)
    machine.flags |= MACHINE_NEEDS_RECHECKS
    return machine.extension.constraint_state


cdef int restore_extension(Machine machine, CapturedExtension captured_extension) except -1:
    """Restore `captured_extension` on `machine`, copying its containers so that the capture is reusable."""
    cdef MachineExtension extension = get_writable_extension(machine)
    cdef EdgeConstraintState constraint_state
    cdef BufferedMessage buffered
    if captured_extension.paused_level_count:
        extension.paused_level_count, extension.stack, extension.previous_stack = (
            captured_extension.paused_level_count,
            [],
            captured_extension.previous_stack[:],
        )
    extension.history = captured_extension.history and captured_extension.history.copy()
    extension.unshared_states = (
        captured_extension.unshared_states and captured_extension.unshared_states.copy()
    )
    if extension.controller is not None:
        extension.step_index, extension.finished = (
            captured_extension.step_index,
            captured_extension.is_finished,
        )
    if captured_extension.local_clock is not None:
        extension.local_clock = copy_local_clock(captured_extension.local_clock)
    if extension.constraint_state is None and not (
        captured_extension.cooldown_end_times
        or captured_extension.buffer_rules
        or captured_extension.buffered_messages
        or captured_extension.retry_time
    ):
        return 0
    constraint_state = ensure_constraint_state(machine)
    constraint_state.cooldown_end_times, constraint_state.buffer_rules = (
        captured_extension.cooldown_end_times and captured_extension.cooldown_end_times.copy(),
        captured_extension.buffer_rules,
    )
    constraint_state.entry_count, constraint_state.retry_time = (
        captured_extension.entry_count,
        captured_extension.retry_time,
    )
    if captured_extension.buffered_messages:
        constraint_state.buffered_messages = []
        for entry in captured_extension.buffered_messages:
            buffered = BufferedMessage.__new__(BufferedMessage)
            buffered.message, buffered.expiry_time, buffered.dispatched_sequence, buffered.timer_owner = entry
            constraint_state.buffered_messages.append(buffered)
    return 0


cdef int restore_batch_times(Capture capture, WorldData world) except -1:
    cdef BatchGroup group
    for _, state, node, last_call_time, last_due_time in capture.batch_times:
        group = world.schedule.batch_groups.get(get_batch_group_key(state, node))
        if group is not None:
            group.last_call_time, group.last_due_time = last_call_time, last_due_time
    return 0


# Messages


cdef inline int restore_payload(MessageRow* row, object payload_copy, list deferred_releases) except -1:
    cdef Message msg = <Message>row.message
    if row.data != NULL:
        if msg._data is not None:
            deferred_releases.append(msg._data)
        msg._data = <object>row.data if payload_copy is MISSING else payload_copy
        gc_track_message(msg)
    return 0


cdef int restore_message(
    Capture capture, MessageRow* row, RuntimeContext context, list activations
) except -1:
    cdef Message msg = <Message>row.message
    cdef Machine machine = (
        None if row.machine_index < 0 else <Machine>capture.machines[row.machine_index].machine
    )
    cdef Mailbox mailbox = machine if row.activation_index < 0 else <Mailbox>activations[row.activation_index]
    msg.due_time, msg.carry_ns, msg.flags = row.due_time, row.carry_ns, row.flags
    if row.location == CAPTURED_POSTED:
        capture.world.posted_messages.append(msg)
    if row.location == CAPTURED_POSTED or row.location == CAPTURED_DETACHED:
        return 0
    if msg.role == ROLE_DIRECT_MESSAGE:
        mailbox = get_or_create_mailbox(capture.world, msg.receiver_id)
    elif msg.role == ROLE_INTERVAL:
        get_activation_extension(machine, <Activation>mailbox).interval_timer = msg
    elif msg.role == ROLE_EDGE_RETRY:
        ensure_constraint_state(machine).retry_timer = msg
    elif msg.role == ROLE_UNFREEZE:
        machine.extension.local_clock.unfreeze_timer, mailbox = msg, None
    context.queue.next_sequence_number = row.sequence_number
    context.queue.schedule_message(msg, row.due_time, mailbox)
    if row.location != CAPTURED_QUEUED:
        context.queue.suspend_message(msg)
    if row.location == CAPTURED_NEW_TIMER and not capture.activations[row.activation_index].is_paused:
        resume_timer(machine, msg)
    return 0


cdef int restore_subscriptions(Capture capture, WorldData world, list deferred_releases) except -1:
    """Restore the subscriptions. Current callable listeners fill the saved placeholders; the rest go last."""
    cdef list current_topics = list_subscriptions(world), pairs, unassigned
    cdef dict callables = {}  # kind -> [(listener, kind as subscribed)], in reverse subscription order
    if are_topics_identical(current_topics, capture.topics):
        return 0
    deferred_releases.append(world.topics)
    world.topics = {}
    for pairs in current_topics:
        unassigned = callables[pairs[1]] = []
        for listener, kind in zip(pairs[::2], pairs[1::2]):
            if isinstance(listener, Machine):
                get_writable_extension(listener).subscribed_kinds = None
            else:
                unassigned.append((listener, kind))
        unassigned.reverse()
    for pairs in capture.topics:
        for listener, kind in zip(pairs[::2], pairs[1::2]):
            if isinstance(listener, Machine) or capture.has_listeners:
                add_subscription(world, listener, kind)
            elif callables.get(kind):
                listener, kind = callables[kind].pop()
                add_subscription(world, listener, kind)
    for unassigned in callables.values():
        for listener, kind in reversed(unassigned):
            add_subscription(world, listener, kind)
    return 0


cdef bint are_topics_identical(list left_topics, list right_topics) except -1:
    cdef list left_pairs, right_pairs
    cdef Py_ssize_t index
    if len(left_topics) != len(right_topics):
        return False
    for left_pairs, right_pairs in zip(left_topics, right_topics):
        if len(left_pairs) != len(right_pairs):
            return False
        for index in range(len(left_pairs)):
            if left_pairs[index] is not right_pairs[index]:
                return False
    return True
