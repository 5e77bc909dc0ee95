# A capture is the complete state of a world or a standalone machine, as arrays of rows. Every save starts
# from a capture, and every load ends by installing one. Capturing runs no user code and copies no user data.

cdef enum:
    LOCAL_CLOCK_FLAGS = MACHINE_LOCAL_CLOCK | MACHINE_FROZEN | MACHINE_DEFERS_MESSAGES
    POINTER_CACHE_SIZE = 256  # the number of entries in each cache that `get_cache_index` indexes

# The coroutines that may be running during a capture.
cdef enum CaptureFlag:
    CAPTURE_ALLOW_RESTARTS = 1
    CAPTURE_ALLOW_TASKS = 2

cdef enum CapturedLocation:
    CAPTURED_POSTED
    CAPTURED_QUEUED
    CAPTURED_SUSPENDED
    CAPTURED_NEW_TIMER  # for an `after` edge added since the save; it runs unless its state is paused
    CAPTURED_DETACHED  # in no queue: deferred by its machine, or finished but referenced by user data


# Rows borrow their references from `Capture.retained_objects`, which the garbage collector can traverse.
cdef struct MachineRow:
    PyObject* machine
    # `Graph.replace` may supersede this graph before a rollback. NULL keeps the machine's current graph.
    PyObject* compiled_graph
    PyObject* previous_state
    PyObject* global_state
    PyObject* state_index  # the index of the states passed to `add_state`
    PyObject* extension  # a CapturedExtension, or NULL if the machine needs none
    int64_t id
    uint64_t random_counter
    Py_ssize_t first_activation  # its activation rows are contiguous: active, then paused, then global
    int32_t active_count, paused_count
    int32_t slot, previous_node_index
    uint32_t flags
    bint has_global


# An activation, with the fields of its ActivationExtension.
cdef struct ActivationRow:
    PyObject* state
    PyObject* node
    PyObject* overdue_edges  # NULL, like `batch_ages`, if there are none
    PyObject* batch_ages
    PyObject* previous_state  # set for a region's leaf; NULL for any other state, or if the save lacks it
    int64_t entry_time, pause_time, last_update_time, entry_sequence
    int32_t stack_level, pending_done_count, previous_node_index
    uint8_t is_paused, has_interval, is_update_due, is_hold_released, needs_restart


# The mutable fields of a message.
cdef struct MessageRow:
    PyObject* message
    PyObject* data  # NULL to use the message's own payload: in a pickle, or a capture that is written at once
    int64_t due_time
    uint64_t sequence_number
    double carry_ns
    Py_ssize_t machine_index, activation_index  # the rows of its machine and activation, or -1
    uint8_t flags, location


@cython.final
cdef class CapturedExtension:
    """The captured fields that few machines have, stored separately to keep `MachineRow` small."""

    cdef int paused_level_count
    cdef list previous_stack
    cdef dict history, unshared_states
    cdef int step_index
    cdef bint is_finished
    cdef LocalClock local_clock
    cdef list deferred_messages  # the messages deferred until the machine is unfrozen
    cdef dict cooldown_end_times
    cdef list buffer_rules
    cdef list buffered_messages  # (message, expiry_time, dispatched_sequence, timer_owner)
    cdef int64_t entry_count, retry_time


@cython.final
cdef class Capture:
    """The state of a world or a standalone machine at one point in time."""

    cdef WorldData world  # None for a standalone machine
    cdef list retained_objects
    cdef PyObject* retained_cache[POINTER_CACHE_SIZE]  # recent entries of `retained_objects`
    cdef MachineRow* machines
    cdef ActivationRow* activations
    cdef MessageRow* messages
    cdef Py_ssize_t machine_count, activation_count, message_count
    cdef Py_ssize_t machine_capacity, activation_capacity, message_capacity
    cdef Py_ssize_t posted_count
    cdef dict detached_ids  # id(message) -> None, for each message with a CAPTURED_DETACHED row
    cdef int capture_flags
    cdef Clock clock
    cdef int64_t frame_count
    cdef uint64_t interval_phase_counter, seed, next_sequence, next_id
    cdef Py_ssize_t slot_capacity
    cdef list freed_slots
    cdef object fixed_step_seconds
    cdef double fixed_step_accumulator, time_scale
    cdef list batch_times  # (slot of the first member, state, node, last_call_time, last_due_time)
    cdef list topics  # for each topic, a flat list: [listener, kind, listener, kind, ...]
    cdef object swarms  # a `swarm_codec.SwarmCapture`, or None
    cdef bint has_listeners  # true to subscribe the callables in `topics`; false if they are placeholders

    def __cinit__(self):
        self.retained_objects, self.detached_ids, self.batch_times, self.topics = [], {}, [], []

    def __dealloc__(self):
        PyMem_Free(self.machines)
        PyMem_Free(self.activations)
        PyMem_Free(self.messages)


cdef inline PyObject* retain_object(Capture capture, object obj) except NULL:
    if obj is not None:
        capture.retained_objects.append(obj)
    return <PyObject*>obj


cdef inline PyObject* retain_cached_object(Capture capture, object obj) except NULL:
    """Retain `obj` unless it was retained recently. Use this for objects that many rows share."""
    cdef size_t cache_index = get_cache_index(<size_t><PyObject*>obj)
    if capture.retained_cache[cache_index] != <PyObject*>obj:
        capture.retained_cache[cache_index] = retain_object(capture, obj)
    return <PyObject*>obj


cdef inline size_t get_cache_index(size_t address) noexcept:
    return (<uint64_t>address * 0x9E3779B97F4A7C15ULL) >> 56


cdef void* grow_row_array(
    void* rows, Py_ssize_t* capacity, Py_ssize_t min_capacity, size_t row_size
) except NULL:
    cdef Py_ssize_t new_capacity = max(2 * capacity[0], min_capacity, 4)
    rows = PyMem_Realloc(rows, new_capacity * row_size)
    if rows == NULL:
        raise_memory_error()
    capacity[0] = new_capacity
    return rows


# Adding a row may reallocate its array, which invalidates pointers to the other rows of that type.


cdef inline MachineRow* add_machine_row(Capture capture, Machine machine) except NULL:
    if capture.machine_count == capture.machine_capacity:
        capture.machines = <MachineRow*>grow_row_array(
            capture.machines, &capture.machine_capacity, 0, sizeof(MachineRow)
        )
    cdef MachineRow* row = &capture.machines[capture.machine_count]
    row.machine, row.first_activation = retain_object(capture, machine), capture.activation_count
    row.extension = row.compiled_graph = NULL
    row.global_state = row.state_index = <PyObject*>None
    row.random_counter = row.active_count = row.paused_count = row.has_global = 0
    capture.machine_count += 1
    return row


cdef inline ActivationRow* add_activation_row(Capture capture) except NULL:
    if capture.activation_count == capture.activation_capacity:
        capture.activations = <ActivationRow*>grow_row_array(
            capture.activations, &capture.activation_capacity, 0, sizeof(ActivationRow)
        )
    capture.activation_count += 1
    return &capture.activations[capture.activation_count - 1]


cdef inline MessageRow* add_message_row(Capture capture, Message msg, CapturedLocation location) except NULL:
    if capture.message_count == capture.message_capacity:
        capture.messages = <MessageRow*>grow_row_array(
            capture.messages, &capture.message_capacity, 0, sizeof(MessageRow)
        )
    cdef MessageRow* row = &capture.messages[capture.message_count]
    row.message, row.data, row.location = retain_object(capture, msg), NULL, location
    row.due_time, row.carry_ns, row.flags = (
        msg.due_time,
        msg.carry_ns,
        msg.flags & (MESSAGE_HANDLED | MESSAGE_SHORT_DELAY),
    )
    row.sequence_number = (
        msg.sequence_number
        if CAPTURED_QUEUED <= location <= CAPTURED_NEW_TIMER
        else <uint64_t>capture.message_count
    )
    row.machine_index = row.activation_index = -1
    if msg.role > ROLE_TIMER:
        row.data = retain_cached_object(capture, msg._data)
    capture.message_count += 1
    return row


cdef inline Py_ssize_t count_activation_rows(MachineRow* row) noexcept:
    return row.active_count + row.paused_count + row.has_global


cdef inline Node get_node_by_index(Machine machine, int index):
    return None if machine.node is None else <Node>machine.node.compiled_graph.nodes[index]


cdef inline bint has_payload(MessageRow* row) noexcept:
    return (<Message>row.message).role <= ROLE_TIMER


cdef inline int get_location_rank(const MessageRow* row) noexcept nogil:
    return (
        row.location
        if row.location == CAPTURED_POSTED or row.location == CAPTURED_DETACHED
        else CAPTURED_QUEUED
    )


cdef int compare_message_rows(const void* left, const void* right) noexcept nogil:
    cdef const MessageRow* left_row = <const MessageRow*>left
    cdef const MessageRow* right_row = <const MessageRow*>right
    return get_location_rank(left_row) - get_location_rank(right_row) or (
        left_row.sequence_number > right_row.sequence_number
    ) - (left_row.sequence_number < right_row.sequence_number)


cdef void sort_message_rows(Capture capture) noexcept:
    """Sort the message rows: posted messages, then queued ones by sequence number, then detached ones."""
    if capture.message_count:
        qsort(capture.messages, capture.message_count, sizeof(MessageRow), compare_message_rows)


# Capturing


cdef int check_not_dispatching(WorldData world, Machine machine, str verb) except -1:
    cdef RuntimeContext context = (
        world if machine is None else None if machine.flags & MACHINE_IN_WORLD else machine.context
    )
    cdef bint is_dispatching = context is not None and context.nesting_depth
    # `nesting_depth` does not count a machine that joined the context from one of its own hooks.
    for candidate in world.entity_table.machines if machine is None else [machine]:
        is_dispatching |= candidate is not None and (<Machine>candidate).flags & MACHINE_EXECUTING_MASK != 0
    if is_dispatching:
        raise SnapshotError(
            f"Nothing can be {verb} inside a frame, hook or transition, where the state is inconsistent. "
            "Set a flag there, and do it from the game loop once `update` has returned."
        )
    return 0


cdef Capture capture_world(WorldData world, int capture_flags, bint copy_arrays):
    """Capture `world`. Unless `copy_arrays` is true, the swarm arrays are views of live storage."""
    check_not_dispatching(world, None, "saved")
    if world.script_tasks and not capture_flags & CAPTURE_ALLOW_TASKS:
        advice = ", or omit it with snapshot(skip_tasks=True)" if capture_flags else ""
        raise SnapshotError(
            f"{next(iter(world.script_tasks))!r} cannot be saved, as no running coroutine can. "
            f"Let it finish or cancel it{advice}."
        )
    cdef Capture capture = create_capture(world, capture_flags, world.entity_table.count)
    cdef BatchGroup group
    capture.world, capture.next_id, capture.slot_capacity = (
        world,
        world.entity_table.next_id,
        len(world.entity_table.machines),
    )
    capture.freed_slots, capture.fixed_step_seconds, capture.fixed_step_accumulator, capture.time_scale = (
        world.entity_table.quarantined_slots[:],
        world.fixed_step_seconds,
        world.fixed_step_accumulator,
        world.time_scale_factor,
    )
    for machine in world.entity_table.machines:
        if machine is not None:
            capture_machine_row(capture, <Machine>machine)
    for mailbox in world.orphan_mailboxes.values():
        capture_mailbox(capture, <Mailbox>mailbox, -1, -1)
    if capture.message_count - len(capture.detached_ids) < world.queue.size:
        for msg in world.queue.list_messages():
            if (<Message>msg).role == ROLE_PUBLICATION:
                add_message_row(capture, <Message>msg, CAPTURED_QUEUED)
    for msg in world.posted_messages.copy() if world.posted_messages else ():
        add_message_row(capture, <Message>msg, CAPTURED_POSTED)
        capture.posted_count += 1
    for group in world.schedule.batch_groups.values():
        if group.count:
            capture.batch_times.append(
                (
                    get_first_group_slot(group),
                    group.state,
                    group.node,
                    group.last_call_time,
                    group.last_due_time,
                )
            )
    capture.topics = list_subscriptions(world)
    if world.swarm_registry is not None:
        capture.swarms = get_swarm_codec().capture_swarms(world, copy_arrays)
    return capture


cdef Capture capture_machine(Machine machine, RuntimeContext context):
    cdef Capture capture = create_capture(context, CAPTURE_ALLOW_RESTARTS, 1)
    capture_machine_row(capture, machine)
    return capture


cdef Capture create_capture(RuntimeContext context, int capture_flags, Py_ssize_t machine_count):
    cdef Capture capture = Capture.__new__(Capture)
    capture.clock, capture.frame_count, capture.interval_phase_counter, capture.seed = (
        context.clock,
        context.frame_count,
        context.interval_phase_counter,
        context.seed,
    )
    capture.next_sequence, capture.capture_flags = context.queue.next_sequence_number, capture_flags
    capture.machines = <MachineRow*>grow_row_array(
        NULL, &capture.machine_capacity, machine_count, sizeof(MachineRow)
    )
    capture.activations = <ActivationRow*>grow_row_array(
        NULL, &capture.activation_capacity, machine_count, sizeof(ActivationRow)
    )
    capture.messages = <MessageRow*>grow_row_array(
        NULL, &capture.message_capacity, context.queue.size, sizeof(MessageRow)
    )
    return capture


cdef list list_subscriptions(WorldData world):
    cdef list topics = [], pairs
    for topic in world.topics.values():
        pairs = []
        for subscription in (<Topic>topic).subscriptions.values():
            for kind in (<Subscription>subscription).kinds:
                pairs.append((<Subscription>subscription).listener)
                pairs.append(kind)
        topics.append(pairs)
    return topics


cdef inline int capture_machine_row(Capture capture, Machine machine) except -1:
    cdef MachineRow* row = add_machine_row(capture, machine)
    cdef MachineExtension extension = machine.extension
    row.id, row.slot, row.flags = (
        machine._id,
        machine._slot,
        machine.flags & (MACHINE_RUNNING | MACHINE_STOPPED | LOCAL_CLOCK_FLAGS),
    )
    row.previous_state, row.previous_node_index = (
        retain_cached_object(capture, machine._previous),
        machine.previous_node_index,
    )
    if machine.node is not None:
        row.compiled_graph = retain_cached_object(capture, machine.node.compiled_graph)
    if machine.flags & MACHINE_NESTED:
        row.active_count = len(extension.active)
        for sub_activation in extension.active:
            capture_activation(
                capture,
                machine,
                <Activation>sub_activation,
                (<SubActivation>sub_activation).activation_extension,
            )
    elif machine.state is not None:
        row.active_count = 1
        capture_activation(
            capture, machine, machine, None if extension is None else extension.activation_extension
        )
    if machine.first_message != NULL:
        capture_mailbox(
            capture, machine, capture.machine_count - 1, -1 if machine.state is None else row.first_activation
        )
    return 0 if extension is None else capture_extension(capture, machine, row)


cdef int capture_extension(Capture capture, Machine machine, MachineRow* row) except -1:
    cdef MachineExtension extension = machine.extension
    cdef SubActivation global_activation = machine.global_activation
    if extension.paused_level_count:
        row.paused_count = len(extension.stack)
        for sub_activation in extension.stack:
            capture_activation(
                capture,
                machine,
                <Activation>sub_activation,
                (<SubActivation>sub_activation).activation_extension,
            )
    if global_activation is not None:
        row.has_global = True
        capture_activation(capture, machine, global_activation, global_activation.activation_extension)
    row.global_state, row.random_counter = (
        retain_cached_object(capture, extension.global_state),
        extension.random_counter,
    )
    row.state_index = retain_cached_object(capture, extension.state_index)
    if not (
        extension.paused_level_count
        or extension.history
        or extension.unshared_states
        or machine.flags & MACHINE_LOCAL_CLOCK
        or extension.controller is not None
        or (
            extension.constraint_state is not None
            and has_constraints_to_save(machine, extension.constraint_state)
        )
    ):
        return 0
    cdef CapturedExtension captured_extension = CapturedExtension.__new__(CapturedExtension)
    row.extension = retain_object(capture, captured_extension)
    if extension.paused_level_count:
        captured_extension.paused_level_count, captured_extension.previous_stack = (
            extension.paused_level_count,
            extension.previous_stack[:],
        )
    captured_extension.history = extension.history.copy() if extension.history else None
    captured_extension.unshared_states = (
        extension.unshared_states.copy() if extension.unshared_states else None
    )
    if extension.controller is not None:
        captured_extension.step_index, captured_extension.is_finished = (
            extension.step_index,
            extension.finished,
        )
    if machine.flags & MACHINE_LOCAL_CLOCK:
        capture_local_clock(capture, extension.local_clock, captured_extension)
    return (
        0
        if extension.constraint_state is None
        else capture_edge_constraints(capture, machine, extension.constraint_state, captured_extension)
    )


cdef inline int capture_activation(
    Capture capture, Machine machine, Activation activation, ActivationExtension activation_extension
) except -1:
    cdef ActivationRow* row = add_activation_row(capture)
    memset(row, 0, sizeof(ActivationRow))
    row.state, row.node, row.entry_time = (
        retain_cached_object(capture, activation.state),
        retain_cached_object(capture, activation.node),
        activation.entry_time,
    )
    if activation_extension is not None:
        capture_activation_extension(capture, machine, activation_extension, row)
    if activation is machine:
        return 0
    if is_region_leaf(activation.node):
        row.previous_state = retain_cached_object(capture, (<SubActivation>activation).previous_state)
        row.previous_node_index = (
            0 if <object>row.previous_state is None else (<SubActivation>activation).previous_node_index
        )
    if (<SubActivation>activation).paused:
        row.is_paused, row.stack_level = True, (<SubActivation>activation).stack_level
        row.pause_time = (<SubActivation>activation).paused_at
    return (
        0
        if activation.first_message == NULL
        else capture_mailbox(capture, activation, capture.machine_count - 1, capture.activation_count - 1)
    )


cdef int capture_activation_extension(
    Capture capture, Machine machine, ActivationExtension activation_extension, ActivationRow* row
) except -1:
    if activation_extension.task is not None:
        check_restartable(capture, machine, <object>row.state)
        row.needs_restart = True
    if activation_extension.interval_timer is not None:
        row.has_interval, row.last_update_time, row.is_update_due = (
            True,
            activation_extension.last_update_time,
            activation_extension.is_update_due,
        )
    row.pending_done_count, row.is_hold_released = (
        activation_extension.pending_done_count,
        activation_extension.is_hold_released,
    )
    if activation_extension.entry_sequence and has_buffered_messages(machine):
        row.entry_sequence = activation_extension.entry_sequence
    if activation_extension.overdue_edges:
        row.overdue_edges = retain_object(capture, tuple(activation_extension.overdue_edges))
    if activation_extension.batch_ages is not None:
        row.batch_ages = retain_object(capture, activation_extension.batch_ages)
    return 0


cdef int check_restartable(Capture capture, Machine machine, object state) except -1:
    if not capture.capture_flags & CAPTURE_ALLOW_RESTARTS:
        advice = "Restarting it would desynchronize peers, so wait with timers or `after` edges instead."
    elif not state.restart_on_load:
        advice = "Set `restart_on_load = True` on the state to restart it on load, or save at another time."
    else:
        return 0
    raise SnapshotError(
        f"Cannot save {describe_machine(machine)}: {get_state_name(state)}.run is still running, "
        f"and a coroutine cannot be saved. {advice}"
    )


cdef inline int capture_mailbox(
    Capture capture, Mailbox mailbox, Py_ssize_t machine_index, Py_ssize_t activation_index
) except -1:
    cdef PyObject* cursor = mailbox.first_message
    cdef MessageRow* row
    while cursor != NULL:
        if not is_coroutine_message(<Message>cursor):
            row = add_message_row(
                capture,
                <Message>cursor,
                CAPTURED_SUSPENDED
                if (<Message>cursor).queue_location == QUEUE_LOCATION_SUSPENDED
                else CAPTURED_QUEUED,
            )
            if (<Message>cursor).role >= ROLE_TIMER:
                row.machine_index, row.activation_index = machine_index, activation_index
            if (
                (<Message>cursor).flags & (MESSAGE_AFTER_FIRST_AWAIT | MESSAGE_FROM_PREVIOUS_RUN)
                and activation_index >= 0
                and capture.activations[activation_index].needs_restart
            ):
                row.flags |= MESSAGE_FROM_PREVIOUS_RUN
        cursor = (<Message>cursor).next_in_mailbox
        if cursor == mailbox.first_message:
            break
    return 0


cdef inline bint is_coroutine_message(Message msg) except -1:
    """Return whether `msg`, which is in a mailbox, belongs to a coroutine that restarts on load."""
    if not msg.flags & MESSAGE_BEFORE_FIRST_AWAIT:
        return msg.role == ROLE_TASK_WAKEUP
    cdef ActivationExtension activation_extension = get_activation_extension(
        get_activation_machine(<Activation>msg.mailbox), <Activation>msg.mailbox
    )
    return activation_extension is not None and activation_extension.task is not None


cdef LocalClock copy_local_clock(LocalClock local_clock):
    """Return a copy of `local_clock` as it is between frames, without its timer and deferred messages."""
    cdef LocalClock copy = LocalClock.__new__(LocalClock)
    copy.scale, copy.rate, copy.base_local_time, copy.base_context_time = (
        local_clock.scale,
        local_clock.rate,
        local_clock.base_local_time,
        local_clock.base_context_time,
    )
    copy.frozen_from, copy.frozen_until, copy.rate_change_frame_end = (
        local_clock.frozen_from,
        local_clock.frozen_until,
        -1,
    )
    return copy


cdef int capture_local_clock(
    Capture capture, LocalClock local_clock, CapturedExtension captured_extension
) except -1:
    cdef MessageRow* row
    captured_extension.local_clock = copy_local_clock(local_clock)
    if local_clock.unfreeze_timer is not None:
        row = add_message_row(capture, local_clock.unfreeze_timer, CAPTURED_QUEUED)
        row.machine_index = capture.machine_count - 1
    if local_clock.deferred_messages:
        captured_extension.deferred_messages = [
            msg
            for msg in local_clock.deferred_messages
            if capture_deferred_message(capture, msg, (<Message>msg).role == ROLE_DIRECT_MESSAGE)
        ] or None
    return 0


cdef bint capture_deferred_message(Capture capture, Message msg, bint cancellable) except -1:
    """Capture a deferred or buffered `msg`. Return False if it is cancelled or belongs to a coroutine.

    A repeating message is also in the queue, so it already has a row.
    """
    if (cancellable or msg.period) and not msg.flags & MESSAGE_PENDING:
        return False
    if msg.period:
        return not is_coroutine_message(msg)
    capture_detached_message(capture, msg)
    return True


cdef int capture_detached_message(Capture capture, Message msg) except -1:
    if id(msg) not in capture.detached_ids:
        capture.detached_ids[id(msg)] = None
        add_message_row(capture, msg, CAPTURED_DETACHED)
    return 0


cdef inline bint has_constraints_to_save(Machine machine, EdgeConstraintState constraint_state) except -1:
    if (
        constraint_state.buffer_rules is not None
        or constraint_state.buffered_messages is not None
        or constraint_state.retry_timer is not None
    ):
        return True
    if constraint_state.cooldown_end_times is not None:
        for end_time in constraint_state.cooldown_end_times.values():
            if <int64_t>end_time > get_machine_time(machine):
                return True
    return False


cdef int capture_edge_constraints(
    Capture capture,
    Machine machine,
    EdgeConstraintState constraint_state,
    CapturedExtension captured_extension,
) except -1:
    cdef BufferedMessage buffered
    cdef int64_t now = get_machine_time(machine)
    # This list is never mutated, so it needs no copy.
    captured_extension.buffer_rules = constraint_state.buffer_rules
    if constraint_state.cooldown_end_times:
        for cooldown, end_time in constraint_state.cooldown_end_times.items():
            if <int64_t>end_time > now:
                if captured_extension.cooldown_end_times is None:
                    captured_extension.cooldown_end_times = {}
                captured_extension.cooldown_end_times[cooldown] = end_time
    if constraint_state.retry_timer is not None and constraint_state.retry_timer.flags & MESSAGE_PENDING:
        captured_extension.retry_time = constraint_state.retry_time
    if constraint_state.buffered_messages is not None:
        captured_extension.entry_count = constraint_state.entry_count
        captured_extension.buffered_messages = [
            (buffered.message, buffered.expiry_time, buffered.dispatched_sequence, buffered.timer_owner)
            for buffered in constraint_state.buffered_messages
            if capture_deferred_message(capture, buffered.message, False)
        ]
    return 0
