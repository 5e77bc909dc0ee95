# Reading and validation of a whole save into a capture, without modifying the target world.


@cython.final
cdef class SnapshotReader(Decoder):
    """The state of reading one save into a capture, and the updates to apply when it is installed."""

    cdef list target_machines  # the machines to restore, in the order of the records
    cdef dict parsed_machines  # entity id -> ParsedMachine
    cdef list state_table  # the entries of the save's "states" list
    cdef list resolved_states  # by table index: the cached result, if it is the same for every machine
    cdef dict instance_matchers, fingerprints  # caches for matching instances that share a name
    cdef list timed_activations  # the ParsedActivations whose nodes have `after` edges
    cdef list encoded_attributes  # (state, its class or prototype or None, its encoded attributes)
    cdef list attribute_updates  # (state, its decoded attributes, other attribute names to preserve)
    cdef list payload_records  # (row index, record) for each message that has a payload
    cdef list saved_messages  # by index in the save; None for the timer of a removed edge
    cdef dict message_handles  # sequence number -> a pending message that user code may reference
    cdef set detached_ids  # the ids of the CAPTURED_DETACHED messages
    cdef int64_t next_sequence
    cdef list removed_machines  # (machine, id)
    cdef EntityTable entity_table

    def __cinit__(self):
        self.parsed_machines, self.instance_matchers, self.fingerprints, self.message_handles = {}, {}, {}, {}
        self.timed_activations, self.encoded_attributes, self.attribute_updates, self.payload_records = (
            [],
            [],
            [],
            [],
        )
        self.saved_messages, self.removed_machines, self.detached_ids = [], [], set()

    def __call__(self, reference_type, key):
        return (
            decode_shared(self, key)
            if reference_type == "shared"
            else self.resolve_reference(reference_type, key)
        )

    cdef object resolve_reference(self, str reference_type, object key):
        cdef Machine machine
        if reference_type == "entity" or reference_type == "machine":
            machine = get_parsed_machine(self, key).target_machine
            return machine if reference_type == "machine" else machine._owner
        if reference_type == "removed" or reference_type == "removed_machine":
            machine = self.removed_machines[
                parse_int(key, reference_type, 0, len(self.removed_machines) - 1)
            ][0]
            return machine._owner if reference_type == "removed" else machine
        if reference_type == "message":
            return get_saved_message(self, key)
        if reference_type == "state":
            return resolve_state_reference(self, key[0], key[1])
        if reference_type in ("swarm", "member", "member_machine") and self.capture.world is not None:
            key = decode_int(key) if reference_type == "swarm" else [decode_int(part) for part in key]
            return require_swarm_codec(self.capture.world).resolve_reference(
                self.capture.world, reference_type, key
            )
        if reference_type == "task":
            return create_cancelled_task()
        if reference_type == "world" and self.capture.world is not None:
            return self.capture.world
        raise SnapshotError(f"{'$' + reference_type!r} is not a tag that a value can have here")


cdef ParsedMachine get_parsed_machine(SnapshotReader reader, object id):
    cdef ParsedMachine parsed_machine = reader.parsed_machines.get(
        NO_ENTITY_ID if id is None else parse_int(id, "entity", 0, INT64_MAX)
    )
    if parsed_machine is None:
        raise SnapshotError(f"a value refers to entity {id!r}, which the save does not contain")
    return parsed_machine


cdef Message get_saved_message(SnapshotReader reader, object message_index):
    cdef Message msg = reader.saved_messages[
        parse_int(message_index, "message", 0, len(reader.saved_messages) - 1)
    ]
    if msg is None or msg.role > ROLE_TIMER:
        raise SnapshotError(f"message {message_index} is an internal timer, which cannot be referenced")
    return msg


cdef object resolve_state_reference(SnapshotReader reader, object id, object table_key):
    """Return the state of entity `id` at `table_key`: a table index, or in format 1 an entry's items."""
    cdef ParsedMachine parsed_machine = (
        reader.parsed_machines.get(NO_ENTITY_ID) if id is None else get_parsed_machine(reader, id)
    )
    if type(table_key) is not tuple:
        return read_state(reader, parsed_machine, parse_table_index(reader, table_key))
    return get_or_create_parsed_state(
        parsed_machine,
        read_table_entry(reader, parsed_machine, dict(table_key), -1),
        find_declaring_node(parsed_machine, dict(table_key)),
    )


cdef Task create_cancelled_task():
    cdef Task task = Task.__new__(Task)
    task.status = TASK_CANCELLED
    return task


cdef SnapshotReader read_world(WorldData world, object saved, object entities, object types, bint is_pickle):
    cdef SnapshotReader reader
    cdef Capture capture
    if entities is not None and not isinstance(entities, Mapping):
        raise TypeError(f"entities must be a mapping from id to entity, not a {type(entities).__name__}.")
    types = check_types(types)
    try:
        saved = upgrade_save_format(saved, "world", is_pickle)
        reader = create_reader(saved, is_pickle)
        capture = reader.capture
        capture.world = world
        find_target_machines(reader, saved, entities)
        read_machines_and_messages(reader, world, saved, types)
        read_entity_table(reader, saved)
        if "swarms" in saved:
            read_swarms(capture, decode_value(reader, saved["swarms"]))
        read_subscriptions(reader, read_field(saved, "subscriptions", list))
        capture.time_scale, capture.fixed_step_accumulator = (
            read_float_field(saved, "time_scale", 0, 1e9),
            read_float_field(saved, "lag", -1e18, 1e18),
        )
        if read_field(saved, "fixed_dt", object) is not None:
            capture.fixed_step_seconds = read_float_field(saved, "fixed_dt", 1e-9, 1e9)
        reader.memo = None  # The memo references the reader, so this breaks a cycle.
        return reader
    except Exception as error:
        raise wrap_snapshot_error(error, "Cannot load the world")


cdef SnapshotReader read_standalone_machine(Machine machine, object saved, object types, bint is_pickle):
    cdef SnapshotReader reader
    types = check_types(types)
    try:
        saved = upgrade_save_format(saved, "machine", is_pickle)
        reader = create_reader(saved, is_pickle)
        if len(saved["machines"]) != 1:
            raise SnapshotError("'machines' must have exactly one entry")
        reader.target_machines = [machine]
        read_machines_and_messages(
            reader, None if machine.flags & MACHINE_IN_WORLD else machine.context, saved, types
        )
        reader.memo = None
        return reader
    except Exception as error:
        raise wrap_snapshot_error(error, "Cannot load the machine")


cdef SnapshotReader create_reader(object saved, bint is_pickle):
    cdef SnapshotReader reader = SnapshotReader.__new__(SnapshotReader)
    cdef Capture capture = Capture.__new__(Capture)
    clock = read_field(saved, "clock", dict)
    capture.clock.now, capture.clock.carry_ns = (
        read_int_field(clock, "now", 0, 1_000_000_000_000_001_000),
        read_carry_ns(clock),
    )
    capture.frame_count, capture.interval_phase_counter = (
        read_int_field(clock, "frame", 0, INT64_MAX // 2),
        read_int_field(clock, "paced", 0, 0xFFFFFFFFU),
    )
    capture.next_sequence, capture.has_listeners = read_int_field(clock, "sent", 0, INT64_MAX // 2), is_pickle
    capture.seed = read_uint_field(clock, "seed", UINT64_MAX) if "seed" in clock else 0
    for section in ("machine", "message"):
        if read_int_field(saved, f"{section}_count", 0, INT64_MAX) != len(
            read_field(saved, f"{section}s", list)
        ):
            raise SnapshotError(f"the length of '{section}s' does not match '{section}_count'")
    reader.capture, reader.is_pickle = capture, is_pickle
    reader.state_table = [check_record(entry) for entry in read_field(saved, "states", list)]
    reader.resolved_states = [None] * len(reader.state_table)
    reader.shared_records = (read_optional_field(saved, "shared", list) or [])[:]
    reader.shared_values, reader.shared_hash_costs = (
        [MISSING] * len(reader.shared_records),
        [1.0] * len(reader.shared_records),
    )
    if "copied" in saved:
        if not isinstance(saved["copied"], NonJsonMarker):
            raise SnapshotError("the save had objects that are not JSON, and they were lost in writing it")
        reader.memo = {Reference: reader}
    return reader


cdef double read_carry_ns(object record) except? -1:
    return read_float_field(record, "carry", -0.5, 0.5)


# Target machines


cdef int find_target_machines(SnapshotReader reader, object saved, object entities) except -1:
    cdef WorldData world = reader.capture.world
    cdef list records = saved["machines"], removed = read_optional_field(saved, "removed", list) or []
    cdef Machine machine
    reader.target_machines = [
        find_target_machine(world, record, entities, reader.is_pickle) for record in records
    ]
    if removed or (entities is not None and len(entities) > len(records)):
        live_ids = {read_int_field(record, "id", 0, INT64_MAX) for record in records}
        find_removed_machines(reader, removed, entities or {}, live_ids)
        expected_ids = live_ids | {id for _, id in reader.removed_machines}
        for entity_id in entities or ():
            if entity_id not in expected_ids:
                raise SnapshotError(
                    f"the save has no entity {entity_id!r}. Add new entities after restoring."
                )
    machines = reader.target_machines + [machine for machine, _ in reader.removed_machines]
    if (
        (reader.is_pickle or entities is not None)
        and len({id(machine) for machine in machines}) < len(machines)
    ):
        raise SnapshotError("one entity is given for two ids")
    for machine in machines:
        check_machine_available(world, machine)
    return 0


cdef Machine find_target_machine(WorldData world, object record, object entities, bint is_pickle):
    cdef int64_t id = read_int_field(record, "id", 0, INT64_MAX)
    cdef Machine machine
    if is_pickle:
        machine = find_entity_machine(read_field(read_field(record, "setup", dict), "machine", object))
    else:
        machine = (
            lookup_machine_by_id(world, id) if entities is None else find_entity_machine(entities.get(id))
        )
    if machine is not None:
        return machine
    if entities is not None and str(id) in entities:
        raise SnapshotError(
            f"`entities` has the key {str(id)!r}, and ids are ints. JSON makes a dict's keys strings: pass "
            "{int(id): entity for id, entity in entities.items()}."
        )
    reason = "the world has no such entity" if entities is None else "`entities` has no entity for it"
    raise SnapshotError(f"the save has entity {id}, and {reason}. Pass entities={{id: entity}} for every id.")


cdef int find_removed_machines(SnapshotReader reader, list names, object entities, set live_ids) except -1:
    """Find a machine for each removed entity that the saved data refers to.

    Use the entity in `entities`, or else the one that this world had, or else a new blank entity.
    """
    cdef WorldData world = reader.capture.world
    cdef Machine machine
    cdef dict removed_by_id = {}
    cdef set assigned_machine_ids = {id(machine) for machine in reader.target_machines}
    cdef set used_entity_ids = set(live_ids)
    for reference in [*world.still_referenced, *world.recently_removed] if names else ():
        machine = reference()
        if machine is not None and machine.flags & MACHINE_REMOVED:
            removed_by_id[machine._id] = machine
    for name in names:
        if not isinstance(name, str) or len(name) > 19 or not name.isdecimal():
            raise SnapshotError("'removed' must contain entity ids, as strings")
        entity_id = parse_int(int(name), "removed", 0, INT64_MAX)
        machine = None if entity_id in used_entity_ids else find_entity_machine(entities.get(entity_id))
        used_entity_ids.add(entity_id)
        if machine is None:
            machine = (
                find_entity_machine(get_name_target(name))
                or removed_by_id.get(entity_id)
                or lookup_machine_by_id(world, entity_id)
            )
            if (
                machine is None
                or machine.context is not world
                or machine._owner is None
                or id(machine) in assigned_machine_ids
            ):
                machine = Entity().fsm
        assigned_machine_ids.add(id(machine))
        reader.removed_machines.append((machine, entity_id))
    return 0


cdef int read_machines_and_messages(
    SnapshotReader reader, RuntimeContext context, object saved, list types
) except -1:
    cdef Capture capture = reader.capture
    cdef Py_ssize_t index = 0
    cdef list records = saved["machines"][:]
    cdef ParsedMachine parsed_machine
    cdef str section = "machines"
    named_classes = {} if context is None or context.snapshot_classes is None else context.snapshot_classes
    reader.class_finder = ClassFinder(
        partial(collect_state_classes, reader.target_machines), named_classes, types
    )
    if context is not None and not reader.is_pickle:
        index_message_handles(reader, context)
    try:
        for index in range(len(reader.target_machines)):
            parsed_machine = read_machine(reader, reader.target_machines[index], check_record(records[index]))
            if (
                reader.parsed_machines.setdefault(capture.machines[index].id, parsed_machine)
                is not parsed_machine
            ):
                raise SnapshotError(f"the id {capture.machines[index].id} is used twice")
        section, records = "posted", [] if capture.world is None else read_field(saved, "posted", list)[:]
        for index in range(len(records)):
            read_message(reader, check_record(records[index]), True)
        section, records = "messages", saved["messages"][:]
        for index in range(len(records)):
            reader.saved_messages.append(read_message(reader, check_record(records[index]), False))
        section, records = "machines", saved["machines"][:]
        for index, parsed_machine in enumerate(reader.parsed_machines.values()):
            read_deferred_messages(reader, parsed_machine, check_record(records[index]))
    except Exception as error:
        raise wrap_snapshot_error(error, f"in {section}[{index}]")
    add_new_after_timers(reader)
    if not reader.is_pickle:
        read_user_data(reader)
    for parsed_machine in reader.parsed_machines.values():
        if parsed_machine.extension is not None:
            capture.machines[parsed_machine.row_index].extension = retain_object(
                capture, parsed_machine.extension
            )
    return 0


cdef int read_user_data(SnapshotReader reader) except -1:
    """Decode payloads and state attributes into new objects, so that the snapshot can be restored again."""
    cdef Capture capture = reader.capture
    cdef Py_ssize_t index
    # Decode in the order written, so that no value is nested deeper than it was when encoded.
    for index in range(len(reader.shared_values)):
        decode_shared(reader, index)
    for index, record in reader.payload_records:
        try:
            capture.messages[index].data = retain_object(capture, decode_value(reader, record.get("data")))
        except Exception as error:
            kind = (<Message>capture.messages[index].message)._kind
            raise wrap_snapshot_error(error, f"in the data of a message of kind {kind!r}")
    for state, declared, encoded in reader.encoded_attributes:  # Decoding may append to this list.
        try:
            attributes = decode_value(reader, encoded)
            reader.attribute_updates.append(
                (state, attributes, prepare_attribute_restore(state, declared, attributes))
            )
        except Exception as error:
            raise wrap_snapshot_error(error, f"in the attributes of a {type(state).__name__}")
    return 0


cdef int read_entity_table(SnapshotReader reader, object saved) except -1:
    """Read the entity table.

    Empty slots beyond MAX_UNLISTED_SLOTS must be listed, so a small save cannot force a huge allocation.
    """
    cdef Capture capture = reader.capture
    cdef list free_slots = read_field(saved, "free_slots", list)
    cdef Py_ssize_t index, slot, start, stop
    capture.slot_capacity = read_int_field(
        saved, "capacity", capture.machine_count, capture.machine_count + len(free_slots) + MAX_UNLISTED_SLOTS
    )
    capture.next_id, capture.freed_slots = read_uint_field(saved, "next_id", <uint64_t>INT64_MAX + 1), []
    if not max(reader.parsed_machines, default=-1) < <object>capture.next_id:
        raise SnapshotError("'next_id' must be above every id")
    cdef bytearray reserved = bytearray(capture.slot_capacity)
    for index in range(capture.machine_count):
        capture.machines[index].slot = reserve_saved_slot(
            reserved, read_int_field(saved["machines"][index], "slot", 0, capture.slot_capacity - 1)
        )
    reserved_or_free = bytearray(reserved) if free_slots else None
    for free_slot in free_slots:
        reserve_saved_slot(reserved_or_free, parse_int(free_slot, "free_slots", 0, capture.slot_capacity - 1))
    for slot_range in read_field(saved, "freed_slots", list):
        start = parse_int(check_list(slot_range, 2)[0], "freed_slots", 0, capture.slot_capacity - 1)
        stop = parse_int(slot_range[1], "freed_slots", start + 1, capture.slot_capacity)
        capture.freed_slots += [reserve_saved_slot(reserved, slot) for slot in range(start, stop)]
    reader.entity_table = build_entity_table(capture)
    return 0


cdef Py_ssize_t reserve_saved_slot(bytearray reserved, Py_ssize_t slot) except -1:
    if reserved[slot]:
        raise SnapshotError(f"slot {slot} is used twice")
    reserved[slot] = 1
    return slot


cdef int read_subscriptions(SnapshotReader reader, list records) except -1:
    cdef list pairs
    for record in records:
        kind, pairs = decode_kind(reader, record), []
        hash(kind)
        for listener in read_field(record, "listeners", list):
            if callable(listener) if reader.is_pickle else listener is None:
                pairs += (listener, kind)
            elif type(decode_int(listener)) is int and decode_int(listener) in reader.parsed_machines:
                pairs += ((<ParsedMachine>reader.parsed_machines[decode_int(listener)]).target_machine, kind)
            else:
                raise SnapshotError("in subscriptions: a listener is not one of the entities")
        reader.capture.topics.append(pairs)
    return 0
