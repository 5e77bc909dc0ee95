# Reading of a save's messages, and linking of each to its machine and activation.


cdef int index_message_handles(SnapshotReader reader, RuntimeContext context) except -1:
    """Index the pending messages that user code references, so that those handles survive the restore."""
    cdef list pending = context.queue.list_messages()
    cdef Py_ssize_t index
    for index in range(len(pending)):
        # The queue and this list account for two references.
        if (
            get_refcount(get_list_item(<PyObject*>pending, index)) > 2
            and (<Message>pending[index]).role <= ROLE_TIMER
        ):
            reader.message_handles[(<Message>pending[index]).sequence_number] = pending[index]
    return 0


cdef Message find_existing_handle(SnapshotReader reader, Message msg, object record):
    """Return the referenced pending message that matches the saved `msg`, or `msg` if there is none.

    Sequence numbers are reused after a restore, so the other fields and a primitive payload must match too.
    """
    cdef Message existing = reader.message_handles.get(msg.sequence_number)
    if existing is None or get_message_signature(existing) != get_message_signature(msg):
        return msg
    data = record.get("data")
    return (
        msg
        if is_primitive(data) and not (is_primitive(existing._data) and existing._data == data)
        else existing
    )


cdef tuple get_message_signature(Message msg):
    return msg.role, type(msg._kind), msg._kind, msg.sender_id, msg.receiver_id, msg.period or msg.due_time


cdef Message read_message(SnapshotReader reader, dict record, bint is_posted):
    """Read `record` into a row, and return its message. Return None if its `after` edge was removed."""
    cdef Capture capture = reader.capture
    cdef MessageRole role = read_role(record)
    cdef CapturedLocation location = (
        CAPTURED_POSTED
        if is_posted
        else CAPTURED_DETACHED
        if read_optional_field(record, "loose", bool)
        else CAPTURED_QUEUED
    )
    if is_posted and (role != ROLE_DIRECT_MESSAGE or "period" in record):
        raise SnapshotError("a posted message must have the role 'mail' and no 'period'")
    if role == ROLE_TASK_WAKEUP or (
        role > ROLE_TIMER if location == CAPTURED_DETACHED else capture.world is None and role < ROLE_TIMER
    ):
        raise SnapshotError(f"{record['role']!r} is not a role that a message can have here")
    cdef int64_t receiver_id = NO_ENTITY_ID
    if role != ROLE_PUBLICATION and (
        "receiver" in record if location == CAPTURED_DETACHED else capture.world is not None
    ):
        receiver_id = read_int_field(record, "receiver", 0, INT64_MAX)
    cdef ParsedMachine parsed_machine = None
    cdef ParsedActivation parsed_activation = None
    if role >= ROLE_TIMER and location == CAPTURED_QUEUED:
        parsed_machine = reader.parsed_machines.get(receiver_id)
        parsed_activation = read_timer_activation(parsed_machine, record, role)
    cdef Message msg = (
        read_message_contents(reader, record)
        if role <= ROLE_TIMER
        else read_internal_timer(parsed_machine, parsed_activation, role, record)
    )
    cdef uint64_t sequence_number = read_sequence(reader, record) if location == CAPTURED_QUEUED else 0
    if msg is None:
        return None
    msg.role, msg.due_time, msg.receiver_id = role, read_timestamp_field(record, "due"), receiver_id
    msg.sender_id = read_int_field(record, "sender", 0, INT64_MAX) if "sender" in record else NO_ENTITY_ID
    if role == ROLE_INTERVAL or "period" in record:
        if role != ROLE_DIRECT_MESSAGE and role != ROLE_TIMER and role != ROLE_INTERVAL:
            raise SnapshotError(f"a message with the role {record['role']!r} cannot repeat")
        msg.period = read_float_field(record, "period", 5e-324 if role == ROLE_INTERVAL else 0.001, 1e9)
    due_time = msg.due_time
    if location == CAPTURED_QUEUED:
        msg.sequence_number = sequence_number
        if reader.message_handles:
            msg = find_existing_handle(reader, msg, record)
        if ROLE_TIMER <= role < ROLE_UNFREEZE and (
            read_optional_field(record, "suspended", bool)
            or (parsed_activation and parsed_activation.row.is_paused)
        ):
            location = CAPTURED_SUSPENDED
    elif location == CAPTURED_DETACHED:
        reader.detached_ids.add(id(msg))
    cdef MessageRow* row = add_message_row(capture, msg, location)
    row.due_time, row.carry_ns = due_time, read_carry_ns(record) if "carry" in record else 0
    row.flags = 0
    for key, flag in MESSAGE_FLAG_KEYS:
        if key in record and read_field(record, key, bool):
            row.flags |= <int>flag
    if parsed_machine is not None:
        row.machine_index, row.activation_index = (
            parsed_machine.row_index,
            -1 if parsed_activation is None else parsed_activation.row_index,
        )
    if role <= ROLE_TIMER and not reader.is_pickle:
        reader.payload_records.append((capture.message_count - 1, record))
    return msg


cdef MessageRole read_role(object record) except *:
    name = read_field(record, "role", str)
    if name not in ROLE_NAMES:
        raise SnapshotError(f"{name!r} is not a role that a message can have here")
    return <MessageRole><int>ROLE_NAMES.index(name)


cdef uint64_t read_sequence(SnapshotReader reader, object record) except? 0:
    cdef int64_t minimum = reader.next_sequence, maximum = <int64_t>reader.capture.next_sequence - 1
    cdef int64_t sequence_number = (
        read_int_field(record, "order", minimum, maximum) if "order" in record else minimum
    )
    if sequence_number > maximum:
        raise SnapshotError("the clock's 'sent' must be greater than the 'order' of every message")
    reader.next_sequence = sequence_number + 1
    return sequence_number


cdef ParsedActivation read_timer_activation(ParsedMachine parsed_machine, object record, MessageRole role):
    """Return the activation that owns the timer `record`, or None if the machine itself owns it."""
    if parsed_machine is None or not parsed_machine.flags & MACHINE_RUNNING:
        raise SnapshotError("the timer belongs to a machine that is not running")
    activation_index = read_optional_field(record, "activation", object)
    if role == ROLE_UNFREEZE or (activation_index is None and role == ROLE_TIMER):
        return None
    return parsed_machine.activations[
        parse_int(activation_index, "activation", 0, len(parsed_machine.activations) - 1)
    ]


cdef Message read_message_contents(SnapshotReader reader, object record):
    if not reader.is_pickle:
        return create_message(decode_kind(reader, record), None, NO_ENTITY_ID, NO_ENTITY_ID)
    msg = read_field(record, "object", object)
    if type(msg) is not Message or (<Message>msg).queue != NULL or id(msg) in reader.capture.detached_ids:
        raise SnapshotError("'object' is not a Message, or is already pending elsewhere")
    reader.capture.detached_ids[id(msg)] = None
    return msg


cdef Message read_internal_timer(
    ParsedMachine parsed_machine, ParsedActivation parsed_activation, MessageRole role, object record
):
    if role == ROLE_AFTER_EDGE:
        edge = claim_after_edge(parsed_activation.unclaimed_after_edges, read_field(record, "edge", dict))
        return None if edge is None else create_internal_message(ROLE_AFTER_EDGE, edge)
    if role == ROLE_INTERVAL:
        if not parsed_activation.row.has_interval or parsed_activation.has_interval_timer:
            raise SnapshotError("a 'tick' message is a duplicate, or its activation has no 'updated' time")
        parsed_activation.has_interval_timer = True
    elif role == ROLE_EDGE_RETRY:
        if parsed_machine.has_retry_timer:
            raise SnapshotError("duplicate message with the role 'retry'; expected at most 1 per machine")
        parsed_machine.has_retry_timer = True
        ensure_captured_extension(parsed_machine).retry_time = read_timestamp_field(record, "opens")
    else:
        if not parsed_machine.flags & MACHINE_LOCAL_CLOCK or parsed_machine.has_unfreeze_timer:
            raise SnapshotError("a 'thaw' message is a duplicate, or its machine has no 'own_time'")
        parsed_machine.has_unfreeze_timer = True
    return create_internal_message(role, parsed_machine.target_machine if role == ROLE_UNFREEZE else None)


cdef int read_deferred_messages(SnapshotReader reader, ParsedMachine parsed_machine, dict record) except -1:
    """Read the messages that a machine has deferred until it is unfrozen, and its buffered messages."""
    cdef CapturedExtension captured_extension
    if parsed_machine.flags & MACHINE_DEFERS_MESSAGES:
        if not parsed_machine.has_unfreeze_timer:
            raise SnapshotError("the machine is frozen, but has no message with the role 'thaw'")
        parsed_machine.extension.deferred_messages = [
            read_deferred_message(reader, message_index) for message_index in record["own_time"]["mail"]
        ]
    if "kept" in record:
        captured_extension = ensure_captured_extension(parsed_machine)
        captured_extension.entry_count = read_int_field(record, "arrivals", 0, INFINITE_TIME_NS)
        captured_extension.buffered_messages = []
        for entry in read_field(record, "kept", list):
            msg = read_deferred_message(reader, read_field(entry, "message", object))
            timer_owner = find_timer_owner(
                parsed_machine.model_machine, read_optional_field(entry, "timer_owner", str)
            )
            captured_extension.buffered_messages.append(
                (
                    msg,
                    read_optional_time(entry, "expires"),
                    read_int_field(entry, "heard", 0, INFINITE_TIME_NS),
                    timer_owner,
                )
            )
    return 0


cdef Node find_timer_owner(Machine machine, str path):
    """Return the node at `path`, or at the longest prefix of it that the graph still has, or None."""
    while path and machine.node is not None:
        try:
            return machine.node.compiled_graph.find_saved_node(path)
        except SnapshotError:
            path = path.rpartition("/")[0]
    return None


cdef Message read_deferred_message(SnapshotReader reader, object message_index):
    cdef Message msg = get_saved_message(reader, message_index)
    if not msg.period and id(msg) not in reader.detached_ids:
        raise SnapshotError(f"deferred message {message_index} must have 'loose' or 'period'")
    return msg


cdef int add_new_after_timers(SnapshotReader reader) except -1:
    """Add timers for the `after` edges added since the save.

    Edges with a delay function are left to `start_new_dynamic_timers`, which runs after the installation.
    """
    cdef Capture capture = reader.capture
    cdef ParsedActivation parsed_activation
    cdef Message msg
    cdef MessageRow* row
    cdef Edge edge
    for parsed_activation in reader.timed_activations:
        for edge in parsed_activation.unclaimed_after_edges:
            if edge.delay_function is None:
                msg = create_internal_message(ROLE_AFTER_EDGE, edge)
                msg.due_time, msg.sequence_number = (
                    parsed_activation.row.entry_time + seconds_to_ns(edge.seconds),
                    capture.next_sequence,
                )
                capture.next_sequence += 1
                row = add_message_row(capture, msg, CAPTURED_NEW_TIMER)
                row.machine_index, row.activation_index = (
                    parsed_activation.parsed_machine.row_index,
                    parsed_activation.row_index,
                )
    return 0
