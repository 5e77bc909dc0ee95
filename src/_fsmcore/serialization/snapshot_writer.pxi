# Conversion of a capture to plain records. docs/save-format.md describes the format.
#
# A pickle holds the same records, with live objects where a snapshot has tagged values and names.


@cython.final
cdef class SnapshotWriter(Encoder):
    """The state of one pass that writes a capture as records."""

    cdef dict batch_records  # (slot of the first member, batch group key) -> the group's record
    cdef dict pending_after_edges  # activation row index -> its `after` edges that have not fired
    cdef dict edge_records  # Edge -> its record


cdef dict export_capture(Capture capture, RuntimeContext context, bint is_pickling):
    cdef SnapshotWriter first_writer = create_writer(capture, is_pickling), writer = first_writer
    cdef dict saved
    sort_message_rows(capture)
    with ModificationGuard(context):
        try:
            saved = write_capture(first_writer)
            if first_writer.repeated_ids or has_visited_alias(first_writer):
                writer = create_writer(capture, is_pickling)
                writer.repeated_ids, writer.aliases, writer.tracks_aliases = (
                    first_writer.repeated_ids,
                    first_writer.aliases,
                    True,
                )
                saved = write_capture(writer)
        except UnserializableError as error:
            writer = create_writer(capture, is_pickling)
            writer.fallback_copier = create_snapshot_copier(writer, True)
            saved = {"copied": not_json(error.type_name)} | write_capture(writer)
            writer.fallback_copier = None
    if writer.named_classes:
        context.snapshot_classes = context.snapshot_classes or WeakValueDictionary()
        context.snapshot_classes.update(writer.named_classes)
    return saved


cdef SnapshotWriter create_writer(Capture capture, bint is_pickling):
    cdef SnapshotWriter writer = SnapshotWriter.__new__(SnapshotWriter)
    writer.capture, writer.is_pickling, writer.writes_match_hints, writer.edge_records = (
        capture,
        is_pickling,
        True,
        {},
    )
    return writer


cdef dict write_capture(SnapshotWriter writer):
    cdef Capture capture = writer.capture
    cdef list machines = [], messages = [], posted = []
    cdef dict attributes = {}
    cdef Py_ssize_t index, message_index = 0, entry_index = 0
    index_timers_and_batches(writer)
    for index in range(capture.machine_count):
        try:
            machines.append(write_machine(writer, &capture.machines[index]))
        except Exception as error:
            description = describe_machine(<Machine>capture.machines[index].machine)
            raise wrap_snapshot_error(error, f"Cannot save {description}")
    # Encoding a payload may add state table entries, and encoding a state's attributes may add message rows.
    while message_index < capture.message_count or entry_index < len(writer.state_table):
        while message_index < capture.message_count:
            (posted if capture.messages[message_index].location == CAPTURED_POSTED else messages).append(
                write_message(writer, message_index)
            )
            message_index += 1
        while entry_index < len(writer.state_table):
            if entry_index in writer.undeclared_states:
                attributes[entry_index] = encode_attributes(writer, writer.undeclared_states[entry_index])
            entry_index += 1
    cdef dict saved = {
        "format": SAVE_FORMAT_VERSION,
        "type": "machine" if capture.world is None else "world",
        "clock": write_clock(capture),
        "states": [dict(items) for items in writer.state_table],
        "machines": machines,
        "machine_count": len(machines),
        "messages": messages,
        "message_count": len(messages),
    }
    for table_index in attributes:
        saved["states"][table_index]["attributes"] = attributes[table_index]
    if capture.world is not None:
        saved |= write_entity_table(capture)
        saved |= {
            "time_scale": capture.time_scale,
            "fixed_dt": capture.fixed_step_seconds,
            "lag": capture.fixed_step_accumulator,
            "posted": posted,
        }
        saved["subscriptions"] = write_subscriptions(writer)
    if capture.swarms is not None:
        records = write_swarm_records(capture, True)
        saved["swarms"] = deepcopy(records) if writer.is_pickling else encode_value(writer, records)
    if writer.shared_records:
        saved["shared"] = writer.shared_records
    if writer.removed_machines:
        saved["removed"] = [
            known(str((<Machine>machine)._id), machine) for _, machine in writer.removed_machines.values()
        ]
    return saved


cdef int index_timers_and_batches(SnapshotWriter writer) except -1:
    cdef Capture capture = writer.capture
    cdef Py_ssize_t index
    writer.pending_after_edges, writer.batch_records = {}, {}
    for index in range(capture.message_count):
        if (<Message>capture.messages[index].message).role == ROLE_AFTER_EDGE:
            writer.pending_after_edges.setdefault(capture.messages[index].activation_index, []).append(
                <object>capture.messages[index].data
            )
    for slot, state, node, last_call_time, last_due_time in capture.batch_times:
        record = {"last_call": encode_int64(last_call_time), "last_due": encode_int64(last_due_time)}
        writer.batch_records[slot, get_batch_group_key(state, node)] = record
    return 0


cdef dict write_clock(Capture capture):
    cdef dict clock = {
        "now": encode_int64(capture.clock.now),
        "carry": capture.clock.carry_ns,
        "frame": encode_int64(capture.frame_count),
    }
    clock["paced"], clock["sent"] = capture.interval_phase_counter, encode_int64(capture.next_sequence)
    if capture.seed:
        clock["seed"] = encode_uint64(capture.seed)
    return clock


cdef dict write_entity_table(Capture capture):
    cdef list freed_ranges = [], free_slots = []
    cdef Py_ssize_t slot, end = -1
    for slot in sorted(capture.freed_slots):
        if slot == end:
            freed_ranges[len(freed_ranges) - 1][1] = slot + 1
        else:
            freed_ranges.append([slot, slot + 1])
        end = slot + 1
    if capture.slot_capacity - capture.machine_count > MAX_UNLISTED_SLOTS:
        free_slots = [
            slot for slot, machine in enumerate(capture.world.entity_table.machines) if machine is None
        ][MAX_UNLISTED_SLOTS:]
    next_id = encode_uint64(capture.next_id)
    return {
        "next_id": next_id,
        "capacity": capture.slot_capacity,
        "free_slots": free_slots,
        "freed_slots": freed_ranges,
    }


cdef list write_subscriptions(SnapshotWriter writer):
    """Return the subscription records. In a snapshot, a callable listener becomes a null placeholder."""
    cdef list records = [], pairs, listeners = None
    for pairs in writer.capture.topics:
        if not (writer.is_pickling or any([isinstance(listener, Machine) for listener in pairs[::2]])):
            continue
        last_kind = MISSING
        for listener, kind in zip(pairs[::2], pairs[1::2]):
            # The kinds of a topic compare equal, but may be members of different Enums.
            if type(kind) is not type(last_kind):
                last_kind, listeners = kind, []
                records.append({"kind": encode_value(writer, kind), "listeners": listeners})
            if isinstance(listener, Machine):
                listeners.append(encode_int64((<Machine>listener)._id))
            else:
                listeners.append(listener if writer.is_pickling else None)
    return records


# Machines


cdef dict write_machine(SnapshotWriter writer, MachineRow* row):
    cdef Machine machine = <Machine>row.machine
    cdef dict record = {} if writer.capture.world is None else {"id": encode_int64(row.id), "slot": row.slot}
    cdef Py_ssize_t offset
    if not row.flags & MACHINE_RUNNING:
        record["status"] = "stopped" if row.flags & MACHINE_STOPPED else "new"
    record["active"] = [write_activation(writer, row, offset) for offset in range(row.active_count)]
    if <object>row.previous_state is not None:
        record["previous"] = write_previous_state(
            writer, machine, <object>row.previous_state, row.previous_node_index
        )
    if row.random_counter:
        record["drawn"] = encode_int64(row.random_counter)
    if row.has_global:
        record["global"] = write_activation(writer, row, row.active_count + row.paused_count)
    elif <object>row.global_state is not None:
        if not writer.is_pickling:
            record["global"] = {"state": intern_global_state(writer, machine, <object>row.global_state)}
    elif machine.extension is not None and machine.extension.initial_global_state is not None:
        record["global"] = None
    if row.extension != NULL:
        write_extension(writer, row, <CapturedExtension>row.extension, record)
    if writer.is_pickling:
        record["setup"] = write_machine_config(writer, machine)
    elif row.extension != NULL or can_have_state_instances(machine):
        unshared_records = [
            {"state": intern_state_key(writer, machine, key), "attributes": encode_attributes(writer, state)}
            for key, state in list_unshared_states(machine)
        ]
        if unshared_records:
            record["own"] = unshared_records
        added = intern_added_states(writer, machine)
        if added:
            record["added"] = added
    return record


cdef int write_extension(
    SnapshotWriter writer, MachineRow* row, CapturedExtension captured_extension, dict record
) except -1:
    cdef Machine machine = <Machine>row.machine
    cdef Py_ssize_t offset
    if captured_extension.paused_level_count:
        record["levels"] = captured_extension.paused_level_count
        record["stack"] = [
            write_activation(writer, row, row.active_count + offset) for offset in range(row.paused_count)
        ]
        record["earlier"] = [
            write_previous_state(writer, machine, state, index)
            for state, index in zip(
                captured_extension.previous_stack[::2], captured_extension.previous_stack[1::2]
            )
        ]
    if captured_extension.history:
        record["history"] = describe_history(captured_extension.history)
    if captured_extension.local_clock is not None:
        record["own_time"] = write_local_clock(writer, row, captured_extension)
    if captured_extension.cooldown_end_times:
        record["cooldowns"] = describe_cooldowns(captured_extension.cooldown_end_times)
    if captured_extension.buffer_rules:
        record["buffers"] = [
            {"kind": encode_value(writer, kind), "span": encode_optional_time(duration)}
            for kind, duration in captured_extension.buffer_rules
        ]
    if captured_extension.buffered_messages is not None:
        record["arrivals"] = encode_int64(captured_extension.entry_count)
        record["kept"] = [
            write_buffered_message(writer, entry) for entry in captured_extension.buffered_messages
        ]
    if captured_extension.unshared_states and writer.is_pickling:
        record["own"] = [
            {"state": intern_state_key(writer, machine, key), "object": state}
            for key, state in captured_extension.unshared_states.items()
        ]
    if has_controller(machine):
        record["procedure"] = write_procedure(
            captured_extension, machine.extension.declared_states, machine.extension.step_count
        )
    return 0


cdef dict write_buffered_message(SnapshotWriter writer, tuple entry):
    msg, expiry_time, dispatched_sequence, timer_owner = entry
    record = {
        "message": get_saved_message_index(writer, msg),
        "expires": encode_optional_time(expiry_time),
        "heard": encode_int64(dispatched_sequence),
    }
    return record if timer_owner is None else record | {"timer_owner": (<Node>timer_owner).path}


cdef dict write_procedure(CapturedExtension captured_extension, list steps, int step_count):
    """Return a procedure's record. "nth" counts the earlier steps with the same state as the current one."""
    cdef int index = captured_extension.step_index
    occurrence = 0 if index == step_count else sum([step is steps[index] for step in steps[:index]])
    return {"index": index, "nth": occurrence, "finished": captured_extension.is_finished}


cdef dict write_local_clock(SnapshotWriter writer, MachineRow* row, CapturedExtension captured_extension):
    cdef LocalClock local_clock = captured_extension.local_clock
    return {
        "scale": local_clock.scale,
        "base": encode_int64(local_clock.base_local_time),
        "since": encode_int64(local_clock.base_context_time),
        "frozen": row.flags & MACHINE_FROZEN != 0,
        "frozen_from": encode_int64(local_clock.frozen_from),
        "frozen_until": encode_int64(local_clock.frozen_until),
        "mail": [get_saved_message_index(writer, msg) for msg in captured_extension.deferred_messages or ()],
    }


cdef dict write_machine_config(SnapshotWriter writer, Machine machine):
    """Return the constructor configuration of `machine`, which a pickle includes and a snapshot omits."""
    cdef dict config = {
        "machine": machine,
        "owner": machine._owner,
        "initial": write_state_ref(writer, machine, machine.initial),
    }
    if machine.node is not None:
        config["graph"] = machine.node.compiled_graph.graph
    if machine.extension is not None:
        config["global"] = write_state_ref(writer, machine, machine.extension.global_state)
        config["first_global"] = write_state_ref(writer, machine, machine.extension.initial_global_state)
        config["added"] = [
            [get_state_name(ref), write_state_ref(writer, machine, ref)]
            for ref in machine.extension.declared_states or ()
        ]
        config["observers"] = machine.extension.observers and tuple(machine.extension.observers)
        config["steps"] = machine.extension.step_count if has_controller(machine) else 0
    return config


cdef object write_state_ref(SnapshotWriter writer, Machine machine, object ref):
    """Return `[table_index]` for a state instance, which a graph may own. Return any other `ref` as is."""
    return [intern_declared_state(writer, machine, ref, None)] if is_state_instance(ref) else ref


cdef object write_previous_state(SnapshotWriter writer, Machine machine, object state, int index):
    return None if state is None else intern_state(writer, machine, state, get_node_by_index(machine, index))


cdef dict write_activation(SnapshotWriter writer, MachineRow* machine_row, Py_ssize_t offset):
    cdef ActivationRow* row = &writer.capture.activations[machine_row.first_activation + offset]
    cdef Machine fsm = <Machine>machine_row.machine
    cdef Node node = <Node>row.node
    cdef dict record = {
        "state": intern_state(writer, fsm, <object>row.state, node),
        "entered": encode_int64(row.entry_time),
    }
    if row.is_paused:
        record["level"], record["paused"] = row.stack_level, encode_int64(row.pause_time)
    if row.previous_state != NULL:
        record["previous"] = write_previous_state(
            writer, fsm, <object>row.previous_state, row.previous_node_index
        )
    if node is not None and node.after_edges is not None:
        pending_edges = writer.pending_after_edges.get(machine_row.first_activation + offset, ())
        fired_edges = [write_edge(writer, edge) for edge in node.after_edges if edge not in pending_edges]
        if fired_edges:
            record["spent"] = fired_edges
    if writer.batch_records and not row.is_paused:
        batch = writer.batch_records.pop(
            (machine_row.slot, get_batch_group_key(<object>row.state, get_disambiguating_node(node))), None
        )
        if batch is not None:
            record["batch"] = batch
    if row.needs_restart:
        record["restart"] = True
    if row.has_interval:
        record["updated"], record["update_due"] = encode_int64(row.last_update_time), row.is_update_due != 0
    if row.pending_done_count:
        record["done"] = row.pending_done_count
    if row.is_hold_released:
        record["released"] = True
    if row.entry_sequence:
        record["arrival"] = encode_int64(row.entry_sequence)
    if row.overdue_edges != NULL:
        record["overdue"] = [describe_typed_edge(edge) for edge in <tuple>row.overdue_edges]
    if row.batch_ages != NULL:
        record["batch_ages"] = [encode_int64(age) for age in <tuple>row.batch_ages]
    return record


cdef dict write_edge(SnapshotWriter writer, Edge edge):
    if edge not in writer.edge_records:
        writer.edge_records[edge] = describe_edge(edge)
    return (<dict>writer.edge_records[edge]).copy()


# Messages


cdef dict write_message(SnapshotWriter writer, Py_ssize_t index):
    cdef Capture capture = writer.capture
    cdef MessageRow row = capture.messages[index]  # a copy, since encoding the payload may move the rows
    cdef Message msg = <Message>row.message
    cdef dict record = {"role": ROLE_NAMES[msg.role], "due": encode_int64(row.due_time)}
    cdef int64_t receiver_id = (
        msg.receiver_id if row.machine_index < 0 else capture.machines[row.machine_index].id
    )
    if row.location == CAPTURED_DETACHED:
        record["loose"] = True
    elif row.location != CAPTURED_POSTED and row.sequence_number != get_implicit_sequence(capture, index):
        record["order"] = encode_int64(row.sequence_number)
    if receiver_id != NO_ENTITY_ID:
        record["receiver"] = encode_int64(receiver_id)
    if row.activation_index >= 0:
        record["activation"] = row.activation_index - capture.machines[row.machine_index].first_activation
    if msg.sender_id != NO_ENTITY_ID:
        record["sender"] = encode_int64(msg.sender_id)
    if msg.period:
        record["period"] = msg.period
    if row.carry_ns:
        record["carry"] = row.carry_ns
    for key, flag in MESSAGE_FLAG_KEYS if row.flags else ():
        if row.flags & <int>flag:
            record[key] = True
    if row.location == CAPTURED_SUSPENDED:
        record["suspended"] = True
    if msg.role == ROLE_EDGE_RETRY:
        record["opens"] = encode_int64(
            (<CapturedExtension>capture.machines[row.machine_index].extension).retry_time
        )
    elif msg.role == ROLE_AFTER_EDGE:
        record["edge"] = write_edge(writer, <Edge>row.data)
    elif msg.role <= ROLE_TIMER and writer.is_pickling:
        record["object"] = msg
    elif msg.role <= ROLE_TIMER:
        try:
            record["kind"] = encode_value(writer, msg._kind)
            if msg._data is not None:
                record["data"] = encode_value(writer, msg._data)
        except Exception as error:
            raise wrap_payload_error(error, msg)
    return record


cdef inline Py_ssize_t get_saved_message_index(SnapshotWriter writer, Message msg) except? -1:
    return get_or_add_message_row(writer, msg) - writer.capture.posted_count


cdef inline uint64_t get_implicit_sequence(Capture capture, Py_ssize_t index) noexcept:
    """Return the sequence number implied when a record omits "order": the previous queued one plus 1."""
    return (
        capture.messages[index - 1].sequence_number + 1
        if index and capture.messages[index - 1].location != CAPTURED_POSTED
        else 0
    )
