# The checksum is a hash of a capture that is independent of addresses, the hash seed and byte order.
#
# The hashes of unordered items are summed. A test checks that the checksum covers every field of a snapshot.

cdef extern from *:
    """
    static CYTHON_INLINE uint64_t fsm_little_word(const unsigned char *p) {
        uint64_t word = 0;
    #if PY_BIG_ENDIAN
        for (int i = 7; i >= 0; i--) word = word << 8 | p[i];
    #else
        memcpy(&word, p, 8);
    #endif
        return word;
    }
    """
    uint64_t load_little_endian_word "fsm_little_word" (const unsigned char* bytes) noexcept
    bint PyUnicode_IS_ASCII(object text) noexcept


cdef inline uint64_t mix_word(uint64_t hash, uint64_t word) noexcept:
    """Mix `word` into `hash`. Only `word` is multiplied first, so the operands cannot commute or cancel."""
    hash += word * 0x9E3779B97F4A7C15ULL + 0x632BE59BD9B4E019ULL
    hash = (hash ^ (hash >> 32)) * 0xBF58476D1CE4E5B9ULL
    return hash ^ (hash >> 29)


cdef inline uint64_t absorb_word(uint64_t hash, const unsigned char* start) noexcept:
    """Mix the 8 bytes at `start` into `hash`, faster than `mix_word`. Finish the result with `mix_word`."""
    hash += load_little_endian_word(start) * 0x9E3779B97F4A7C15ULL
    return (hash << 29 | hash >> 35) * 0xBF58476D1CE4E5B9ULL


cdef inline uint64_t mix_float(uint64_t hash, double number) noexcept:
    cdef uint64_t bits = 0x7FF8000000000000ULL  # a canonical NaN, since its bits depend on the processor
    if number == number:
        memcpy(&bits, &number, 8)
    return mix_word(hash, bits)


cdef inline uint64_t mix_bytes(uint64_t hash, const unsigned char* start, Py_ssize_t size) noexcept:
    cdef const unsigned char* end = start + size
    cdef uint64_t hash2 = 1, hash3 = 2, hash4 = 3, tail = size
    if size >= 32:
        while end - start >= 32:  # The processor runs the four independent chains in parallel.
            hash, hash2 = absorb_word(hash, start), absorb_word(hash2, start + 8)
            hash3, hash4 = absorb_word(hash3, start + 16), absorb_word(hash4, start + 24)
            start += 32
        hash = mix_word(mix_word(mix_word(hash, hash2), hash3), hash4)
    while end - start >= 8:
        hash, start = mix_word(hash, load_little_endian_word(start)), start + 8
    while start < end:
        tail, start = tail << 8 | start[0], start + 1
    return mix_word(hash + size, tail)


cdef uint64_t mix_buffer(uint64_t hash, object buffer) except? 0:
    cdef Py_buffer view
    PyObject_GetBuffer(buffer, &view, PyBUF_SIMPLE)
    hash = mix_bytes(hash, <const unsigned char*>view.buf, view.len)
    PyBuffer_Release(&view)
    return hash


cdef inline uint64_t mix_string(uint64_t hash, str text) except? 0:
    if PyUnicode_IS_ASCII(text):
        return mix_bytes(hash, <const unsigned char*>PyUnicode_DATA(text), PyUnicode_GET_LENGTH(text))
    return mix_buffer(hash, text.encode("utf-8", "surrogatepass"))


@cython.final
cdef class Hasher(StateTableBuilder):
    """The state of one hashing pass over a capture."""

    cdef dict object_hashes  # id -> the hash of a visited object, or `~depth` while it is being hashed
    cdef bint has_cycle  # if true, the hashes depend on where the pass entered each reference cycle
    cdef uint64_t* state_hashes  # by state table index; 0 if not computed, and 1 while being computed
    cdef Py_ssize_t state_hash_capacity
    cdef PyObject* last_config_key[4]  # the machine configuration that `last_supplied_hash` is cached for
    cdef uint64_t last_supplied_hash

    def __dealloc__(self):
        PyMem_Free(self.state_hashes)


def checksum_world(WorldData world not None, bint skip_tasks):
    cdef Capture capture
    cdef Hasher hasher
    cdef uint64_t hash = 0
    with ExclusiveAccess(world), GcDisableGuard():
        capture = capture_unchanged_world(
            world, CAPTURE_ALLOW_RESTARTS | CAPTURE_ALLOW_TASKS * skip_tasks, False
        )
        with ModificationGuard(world):
            try:
                hasher = create_hasher(capture)
                hash = hash_capture(hasher)
                if hasher.has_cycle:
                    sort_message_rows(capture)
                    hash = hash_capture(create_hasher(capture))
            except UnserializableError as error:
                raise SnapshotError(*error.args) from None
    return hash


cdef Hasher create_hasher(Capture capture):
    cdef Hasher hasher = Hasher.__new__(Hasher)
    hasher.capture, hasher.object_hashes = capture, {}
    return hasher


cdef uint64_t hash_capture(Hasher hasher) except? 0:
    cdef Capture capture = hasher.capture
    cdef uint64_t total = 0, hash = SAVE_FORMAT_VERSION, posted_count = 0
    cdef Py_ssize_t index
    for index in range(capture.machine_count):
        total += mix_splitmix64(hash_machine(hasher, &capture.machines[index]))
    index = 0
    while index < capture.message_count:  # Hashing a payload may append rows.
        posted_count += capture.messages[index].location == CAPTURED_POSTED
        total += mix_splitmix64(hash_message_row(hasher, index, posted_count))
        index += 1
    for slot in capture.freed_slots:
        total += mix_splitmix64(mix_word(1, slot))
    for slot, state, node, last_call_time, last_due_time in capture.batch_times:
        hash = hash_state(hasher, capture.world.entity_table.machines[slot], state, node)
        total += mix_splitmix64(
            mix_word(mix_word(mix_word(hash, slot), <int64_t>last_call_time), <int64_t>last_due_time)
        )
    if capture.swarms is not None:
        total += hash_value(hasher, write_swarm_records(capture, False))
    for pairs in capture.topics:
        total += hash_topic(hasher, pairs)
    hash = mix_word(
        mix_word(
            mix_word(mix_word(mix_word(total, SAVE_FORMAT_VERSION), capture.clock.now), capture.frame_count),
            capture.interval_phase_counter,
        ),
        capture.seed,
    )
    hash = mix_float(
        mix_word(mix_word(mix_word(hash, capture.next_sequence), capture.next_id), capture.slot_capacity),
        capture.clock.carry_ns + 0.0,
    )
    return mix_splitmix64(
        mix_float(
            mix_float(mix_float(hash, capture.fixed_step_accumulator + 0.0), capture.time_scale + 0.0),
            capture.fixed_step_seconds or 0.0,
        )
    )


cdef uint64_t hash_topic(Hasher hasher, list pairs) except? 0:
    """Hash the machines subscribed to a topic. Callable listeners are skipped, as peers' may differ."""
    cdef uint64_t hash = 0, kind_hash = 0
    cdef Py_ssize_t index
    last_kind = MISSING
    for index in range(0, len(pairs), 2):
        if isinstance(pairs[index], Machine):
            if pairs[index + 1] is not last_kind:
                last_kind = pairs[index + 1]
                kind_hash = hash_value(hasher, last_kind)
            hash = mix_word(hash + kind_hash, (<Machine>pairs[index])._id)
    return hash and mix_splitmix64(hash)


# Machines


cdef inline uint64_t hash_state(Hasher hasher, Machine machine, object state, Node node) except? 0:
    return 0 if state is None else hash_table_entry(hasher, intern_state(hasher, machine, state, node))


cdef inline uint64_t hash_table_entry(Hasher hasher, Py_ssize_t table_index) except? 0:
    if table_index < hasher.state_hash_capacity and hasher.state_hashes[table_index] > 1:
        return hasher.state_hashes[table_index]
    return hash_new_table_entry(hasher, table_index)


cdef uint64_t hash_new_table_entry(Hasher hasher, Py_ssize_t table_index) except? 0:
    cdef Py_ssize_t old_capacity = hasher.state_hash_capacity
    cdef uint64_t hash = 0
    if table_index >= old_capacity:
        hasher.state_hashes = <uint64_t*>grow_row_array(
            hasher.state_hashes, &hasher.state_hash_capacity, table_index + 16, 8
        )
        memset(hasher.state_hashes + old_capacity, 0, (hasher.state_hash_capacity - old_capacity) * 8)
    if hasher.state_hashes[table_index]:
        hasher.has_cycle = True
        return 1
    hasher.state_hashes[table_index] = 1
    cdef tuple entry = hasher.state_table[table_index]
    for key, value in entry:
        # Hash "made" and "same" entries identically, since traversal order decides which entry is "made".
        if key == "made":
            hash += hash_undeclared_state(hasher, table_index)
        elif key == "same":
            hash += hash_undeclared_state(hasher, value)
        elif key != "name" or entry[0][0] != "made":
            hash += mix_splitmix64(mix_string(hash_value(hasher, value), key))
    hasher.state_hashes[table_index] = hash | 2
    return hash | 2


cdef uint64_t hash_undeclared_state(Hasher hasher, Py_ssize_t table_index) except? 0:
    state = hasher.undeclared_states[table_index]
    if id(state) not in hasher.object_hashes:
        hasher.object_hashes[id(state)] = ~hasher.depth
        increment_depth(hasher)
        hasher.object_hashes[id(state)] = mix_string(
            hash_attributes(hasher, state), get_type_info(hasher, state).class_path
        )
        hasher.depth -= 1
    return get_memoized_hash(hasher, state)


cdef uint64_t hash_attributes(Hasher hasher, object state) except? 0:
    try:
        attributes = borrow_state_attributes(hasher, state)
        return hash_value(hasher, attributes) if has_setstate(state) else hash_fields(hasher, attributes)
    except Exception as error:
        raise wrap_attribute_error(error, state)


cdef inline uint64_t hash_machine(Hasher hasher, MachineRow* row) except? 0:
    cdef Machine machine = <Machine>row.machine
    cdef uint64_t hash = mix_word(mix_word(row.id, <uint64_t>row.slot << 32 | row.flags), row.random_counter)
    cdef ActivationRow* activation_row
    cdef Py_ssize_t index
    for index in range(count_activation_rows(row)):
        activation_row = &hasher.capture.activations[row.first_activation + index]
        hash = mix_word(
            hash + hash_state(hasher, machine, <object>activation_row.state, <Node>activation_row.node),
            activation_row.entry_time,
        )
        if activation_row.is_paused or has_extension_data(activation_row):
            hash = mix_activation_extension(hash, activation_row)
        if activation_row.previous_state != NULL:
            node = get_node_by_index(machine, activation_row.previous_node_index)
            hash = mix_word(hash, hash_state(hasher, machine, <object>activation_row.previous_state, node))
    hash = mix_word(hash, row.active_count)
    if <object>row.previous_state is not None:
        hash += hash_state(
            hasher, machine, <object>row.previous_state, get_node_by_index(machine, row.previous_node_index)
        )
    if <object>row.global_state is not None and not row.has_global:
        hash = mix_word(
            hash, hash_table_entry(hasher, intern_global_state(hasher, machine, <object>row.global_state))
        )
    if row.extension != NULL:
        hash += hash_extension(hasher, machine, <CapturedExtension>row.extension)
        if (<CapturedExtension>row.extension).unshared_states is not None:
            for key, state in (<CapturedExtension>row.extension).unshared_states.items():
                hash += hash_unshared_state(hasher, machine, key, state)
    return hash + hash_supplied_states(hasher, machine, row) if can_have_state_instances(machine) else hash


cdef uint64_t mix_activation_extension(uint64_t hash, ActivationRow* activation_row) except? 0:
    hash = mix_word(
        mix_word(mix_word(hash, activation_row.pause_time), activation_row.last_update_time),
        activation_row.entry_sequence,
    )
    hash = mix_word(hash, <uint64_t>activation_row.stack_level << 32 | activation_row.pending_done_count)
    cdef int bits = (
        activation_row.is_paused
        | activation_row.has_interval << 1
        | activation_row.is_update_due << 2
        | activation_row.is_hold_released << 3
    )
    hash = mix_word(hash, bits | activation_row.needs_restart << 4)
    for edge in () if activation_row.overdue_edges == NULL else <tuple>activation_row.overdue_edges:
        hash = mix_word(hash, (<Node>activation_row.node).edges.index(edge))
    for age in () if activation_row.batch_ages == NULL else <tuple>activation_row.batch_ages:
        hash = mix_word(hash + 1, <int64_t>age)
    return hash


cdef uint64_t hash_unshared_state(Hasher hasher, Machine machine, object key, object state) except? 0:
    return mix_splitmix64(
        mix_word(
            hash_table_entry(hasher, intern_state_key(hasher, machine, key)), hash_attributes(hasher, state)
        )
    )


cdef uint64_t hash_supplied_states(Hasher hasher, Machine machine, MachineRow* row) except? 0:
    """Hash the states that were passed to the constructor of `machine` and to `add_state`."""
    cdef PyObject* config_key[4]
    cdef uint64_t total = 0
    if <object>row.state_index is None and not is_unshared_instance(machine.initial):
        if machine.extension is None or not is_unshared_instance(machine.extension.initial_global_state):
            return 0
    config_key[0], config_key[1] = row.state_index, <PyObject*>machine.initial
    config_key[2] = NULL if machine.extension is None else <PyObject*>machine.extension.initial_global_state
    config_key[3] = NULL if machine.node is None else <PyObject*>machine.node.compiled_graph
    if memcmp(config_key, hasher.last_config_key, sizeof(config_key)) or has_controller(machine):
        for state in get_declared_instances(machine):
            if not get_state_hooks(state).is_shared:
                total += hash_unshared_state(hasher, machine, state, state)
        for table_index in intern_added_states(hasher, machine):
            total += mix_splitmix64(hash_table_entry(hasher, table_index))
        if has_controller(machine):
            return total
        hasher.last_config_key, hasher.last_supplied_hash = config_key, total
    return hasher.last_supplied_hash


cdef uint64_t hash_extension(Hasher hasher, Machine machine, CapturedExtension captured_extension) except? 0:
    """Hash `captured_extension`. An empty one hashes to 0, because it is equivalent to having none."""
    cdef uint64_t total = 0, hash
    cdef LocalClock local_clock = captured_extension.local_clock
    cdef Py_ssize_t index
    for index in range(captured_extension.paused_level_count):
        node = get_node_by_index(machine, captured_extension.previous_stack[2 * index + 1])
        total = mix_word(
            total, hash_state(hasher, machine, captured_extension.previous_stack[2 * index], node)
        )
    if captured_extension.history:
        for node, leaves in captured_extension.history.items():
            hash = mix_string(1, (<Node>node).path)
            for leaf in <list>leaves:
                hash = mix_string(hash, (<Node>leaf).path)
            total += mix_splitmix64(hash)
    if captured_extension.cooldown_end_times:
        for cooldown, end_time in captured_extension.cooldown_end_times.items():
            total += mix_splitmix64(mix_word(mix_string(2, (<Cooldown>cooldown).name), <int64_t>end_time))
    if has_controller(machine):
        total = mix_word(total, 2 * captured_extension.step_index + captured_extension.is_finished)
    if local_clock is not None:
        total = mix_word(
            mix_word(mix_float(total, local_clock.scale + 0.0), local_clock.base_local_time),
            local_clock.base_context_time,
        )
        total = mix_word(mix_word(total, local_clock.frozen_from), local_clock.frozen_until)
        for msg in captured_extension.deferred_messages or ():
            total = mix_word(total, hash_message_handle(hasher, msg))
    for kind, duration in captured_extension.buffer_rules or ():
        total = mix_word(total + hash_value(hasher, kind), <int64_t>duration)
    for msg, expiry_time, dispatched_sequence, timer_owner in captured_extension.buffered_messages or ():
        if timer_owner is not None:
            total = mix_string(total, (<Node>timer_owner).path)
        total = mix_word(total + hash_message_handle(hasher, msg), <int64_t>expiry_time)
        total = mix_word(mix_word(total, <int64_t>dispatched_sequence), captured_extension.entry_count)
    return mix_word(total, captured_extension.retry_time) if captured_extension.retry_time else total


# Messages


cdef inline uint64_t hash_message_row(Hasher hasher, Py_ssize_t index, uint64_t posted_count) except? 0:
    cdef Capture capture = hasher.capture
    cdef MessageRow* row = &capture.messages[index]
    cdef Message msg = <Message>row.message
    cdef uint64_t hash = mix_word(row.due_time, msg.role | row.flags << 8 | row.location << 16)
    hash = mix_word(
        hash,
        posted_count
        if row.location == CAPTURED_POSTED
        else 0
        if row.location == CAPTURED_DETACHED
        else row.sequence_number,
    )
    hash = mix_word(
        hash, msg.receiver_id if row.machine_index < 0 else capture.machines[row.machine_index].id
    )
    hash = mix_float(mix_word(hash, msg.sender_id), row.carry_ns + 0.0)
    if msg.period:
        hash = mix_float(hash, msg.period)
    if row.activation_index >= 0:
        hash = mix_word(hash, row.activation_index - capture.machines[row.machine_index].first_activation)
    if msg.role == ROLE_AFTER_EDGE:
        return mix_word(hash, (<Edge>row.data).source.after_edges.index(<object>row.data))
    return mix_word(hash, hash_message_contents(hasher, msg)) if msg.role <= ROLE_TIMER else hash


cdef inline uint64_t hash_message_contents(Hasher hasher, Message msg) except? 0:
    try:
        return mix_word(hash_value(hasher, msg._kind), hash_value(hasher, msg._data))
    except Exception as error:
        raise wrap_payload_error(error, msg)


cdef uint64_t hash_message_handle(Hasher hasher, Message msg) except? 0:
    """Hash a reference to `msg`: by its sequence number if it is queued, and otherwise by its contents."""
    if msg.queue != NULL:
        return mix_word(3, msg.sequence_number)
    if id(msg) not in hasher.object_hashes:
        hasher.object_hashes[id(msg)] = ~hasher.depth
        increment_depth(hasher)
        hasher.object_hashes[id(msg)] = mix_word(
            mix_word(hash_message_contents(hasher, msg), msg.due_time), msg.sender_id
        )
        hasher.depth -= 1
    return get_memoized_hash(hasher, msg)


# User data


cdef uint64_t get_memoized_hash(Hasher hasher, object obj) except? 0:
    """Return the memoized hash of `obj`. If `obj` is still being hashed, hash the depth difference."""
    hash = hasher.object_hashes[id(obj)]
    if hash >= 0:
        return hash
    hasher.has_cycle = True
    return mix_word(7, hasher.depth - ~<int>hash)


cdef inline uint64_t hash_value(Hasher hasher, object value) except? 0:
    cdef int overflow = 0
    cdef int64_t number
    cdef PyTypeObject* cls = Py_TYPE(value)
    if cls == <PyTypeObject*>str:
        return mix_string(1, <str>value)
    if cls == <PyTypeObject*>float:
        return mix_float(0x5BD1E995C6A4A793ULL, PyFloat_AS_DOUBLE(value))
    if cls == <PyTypeObject*>int:
        number = PyLong_AsLongLongAndOverflow(value, &overflow)
        return mix_string(2, hex(value)) if overflow else mix_word(0xD6E8FEB86659FD93ULL, number)
    return 3 if value is None else 4 if value is False else 5 if value is True else hash_object(hasher, value)


cdef uint64_t hash_object(Hasher hasher, object value) except? 0:
    cdef TypeInfo type_info = get_type_info(hasher, value)
    if type_info.category <= CATEGORY_OPAQUE_CONSTANT:
        return mix_word(hash_constant(hasher, value, type_info), type_info.category)
    if type_info.category >= CATEGORY_DATACLASS:
        reference = build_reference(hasher, value, type_info.category)
        if reference is not None:
            return hash_reference(hasher, value, reference[0], reference[1])
        if type_info.category > CATEGORY_DATACLASS:
            raise UnserializableError(value)
    if type_info.category < CATEGORY_LIST and is_small_constant(hasher, value):
        return hash_contents(hasher, value, type_info)
    if id(value) not in hasher.object_hashes:
        hasher.object_hashes[id(value)] = ~hasher.depth
        hasher.visited_objects.append(value)
        hasher.object_hashes[id(value)] = hash_contents(hasher, value, type_info)
    return get_memoized_hash(hasher, value)


cdef uint64_t hash_constant(Hasher hasher, object value, TypeInfo type_info) except? 0:
    if type_info.category == CATEGORY_BYTES:
        return mix_buffer(0, value)
    if type_info.category == CATEGORY_CLASS:
        return mix_string(0, get_class_type_info(hasher, value).class_path)
    if type_info.category == CATEGORY_ENUM_MEMBER:
        return mix_string(hash_value(hasher, get_enum_member_key(value)), type_info.class_path)
    if type_info.category == CATEGORY_NUMPY_SCALAR:
        return hash_array(hasher, value)
    raise UnserializableError(value)


cdef uint64_t hash_array(Hasher hasher, object array) except? 0:
    if array.dtype.hasobject:
        raise UnserializableError(array)
    layout, contents = canonicalize_array(array)
    return mix_buffer(mix_string(0, layout), contents)


cdef uint64_t hash_reference(Hasher hasher, object obj, str reference_type, object key) except? 0:
    cdef uint64_t hash = mix_string(6, reference_type)
    if reference_type == "message":
        return mix_word(hash, hash_message_handle(hasher, obj))
    if reference_type == "state":
        return mix_word(hash + hash_value(hasher, key[0]), hash_table_entry(hasher, key[1]))
    if reference_type.startswith("removed"):
        return mix_word(hash, find_entity_machine(obj)._id)
    return mix_word(hash, hash_value(hasher, key))


cdef uint64_t hash_contents(Hasher hasher, object value, TypeInfo type_info) except? 0:
    cdef ValueCategory category = type_info.category
    cdef uint64_t hash = 0
    increment_depth(hasher)
    if category == CATEGORY_DATACLASS or category == CATEGORY_FROZEN_DATACLASS:
        if type_info.has_dict:
            fields = <dict>PyObject_GenericGetDict(value, NULL)
            hash = hash_fields(hasher, strip_orig_class(fields) if category == CATEGORY_DATACLASS else fields)
        for name in type_info.slot_names:
            item = get_raw_attribute(value, name)
            hash += 0 if item is MISSING else hash_field(hasher, name, item)
    elif category == CATEGORY_SET or category == CATEGORY_FROZEN_SET:
        for item in value:
            hash += mix_splitmix64(hash_value(hasher, item))
    elif category == CATEGORY_DICT or category == CATEGORY_MAPPING:
        hash = mix_string(0, get_mapping_tag(value)) if category == CATEGORY_MAPPING else 0
        for key, item in value.items():
            hash = mix_word(mix_word(hash, hash_value(hasher, key)), hash_value(hasher, item))
    elif category == CATEGORY_BYTE_ARRAY:
        hash = mix_buffer(0, value)
    elif category == CATEGORY_ARRAY:
        hash = hash_array(hasher, value)
    else:
        for item in value:
            hash = mix_word(hash, hash_value(hasher, item))
    hasher.depth -= 1
    return mix_string(hash, type_info.class_path)


cdef uint64_t hash_fields(Hasher hasher, dict fields) except? 0:
    cdef uint64_t total = 0
    for name, value in fields.items():
        total += hash_field(hasher, name, value)
    return total


cdef inline uint64_t hash_field(Hasher hasher, object name, object value) except? 0:
    return mix_splitmix64(mix_word(hash_value(hasher, name), hash_value(hasher, value)))
