# Reading of one machine's record into a capture, resolving its states against the current application.

cdef dict STATUS_FLAGS = {"new": 0, "running": MACHINE_RUNNING, "stopped": MACHINE_STOPPED}


@cython.final
cdef class ParsedActivation:
    """The validated record of an activation."""

    cdef ActivationRow row
    cdef ParsedMachine parsed_machine
    cdef Py_ssize_t row_index  # the index of its row in the capture
    cdef list unclaimed_after_edges  # its `after` edges that no saved timer has matched yet
    cdef bint has_interval_timer  # whether its interval timer has been read


@cython.final
cdef class ParsedMachine:
    """The validated record of a machine."""

    # The record is resolved against `model_machine`, which `get_restore_template` returns.
    cdef Machine target_machine, model_machine
    cdef Py_ssize_t row_index  # the index of its row in the capture
    cdef unsigned int flags
    cdef list activations  # its ParsedActivations in saved order, which timer records index
    cdef CapturedExtension extension
    cdef dict supplied_states  # name -> the state instances that were passed to the machine
    cdef list added_states  # (class, name)
    cdef bint has_unfreeze_timer, has_retry_timer  # whether each of these timers has been read


cdef inline CapturedExtension ensure_captured_extension(ParsedMachine parsed_machine):
    if parsed_machine.extension is None:
        parsed_machine.extension = CapturedExtension.__new__(CapturedExtension)
    return parsed_machine.extension


cdef int init_unpickled_machine(SnapshotReader reader, ParsedMachine parsed_machine, object record) except -1:
    """Configure an unpickled machine from the "setup" field of `record`, as its constructor would."""
    cdef Machine machine = parsed_machine.model_machine
    config = read_field(record, "setup", dict)
    configure_machine(machine, read_field(config, "owner", object), None, None, config.get("graph"))
    machine.initial = read_state_ref(reader, parsed_machine, read_field(config, "initial", object))
    if "added" in config:
        prepare_config_update(machine).global_state = read_state_ref(
            reader, parsed_machine, read_field(config, "global", object)
        )
        prepare_config_update(machine).initial_global_state = read_state_ref(
            reader, parsed_machine, read_field(config, "first_global", object)
        )
        observers = check_observer_cells(read_field(config, "observers", object))
        if observers is not None:
            get_writable_extension(machine).observers = observers
        for name, ref in read_field(config, "added", list):
            ref = read_state_ref(reader, parsed_machine, ref)
            check_state_ref(ref)
            # Use the saved name, because the state's attributes may not be unpickled yet.
            declare_machine_state(machine, ref, name)
        if "procedure" in record:
            attach_procedure_controller(
                machine, read_int_field(config, "steps", 0, len(machine.extension.declared_states or ()))
            )
    return 0


cdef object read_state_ref(SnapshotReader reader, ParsedMachine parsed_machine, object ref):
    if type(ref) is not list:
        return ref
    declared = read_declared_state(reader, parsed_machine, parse_table_index(reader, ref[0]))
    return (
        get_state_instance(parsed_machine.model_machine, declared, None)
        if isinstance(declared, type)
        else declared
    )


cdef ParsedMachine read_machine(SnapshotReader reader, Machine machine, dict record):
    cdef Capture capture = reader.capture
    cdef ParsedMachine parsed_machine = ParsedMachine.__new__(ParsedMachine)
    cdef MachineRow* row = add_machine_row(capture, machine)
    parsed_machine.target_machine, machine = machine, get_restore_template(machine)
    parsed_machine.model_machine, parsed_machine.row_index = machine, capture.machine_count - 1
    row.compiled_graph = (
        NULL
        if machine is parsed_machine.target_machine
        else retain_object(capture, machine.node.compiled_graph)
    )
    row.id = NO_ENTITY_ID if capture.world is None else read_int_field(record, "id", 0, INT64_MAX)
    if reader.is_pickle:
        init_unpickled_machine(reader, parsed_machine, record)
    status = STATUS_FLAGS.get(read_field(record, "status", str)) if "status" in record else MACHINE_RUNNING
    if status is None:
        raise SnapshotError(f"'status' must be one of {list(STATUS_FLAGS)}")
    parsed_machine.flags = status
    if "own_time" in record:
        read_local_clock(parsed_machine, read_field(record, "own_time", dict))
    if "own" in record:
        read_unshared_states(reader, parsed_machine, read_field(record, "own", list))
    parsed_machine.activations = [
        read_activation(reader, parsed_machine, item, True) for item in read_field(record, "active", list)
    ]
    row.active_count = append_stack_level(reader, parsed_machine, parsed_machine.activations, -1)
    previous, row.previous_node_index = read_previous_state(reader, parsed_machine, record.get("previous"))
    row.previous_state = retain_object(capture, previous)
    if "stack" in record or "levels" in record:
        row.paused_count = read_stack(reader, parsed_machine, record)
    if (parsed_machine.activations or "levels" in record) and not parsed_machine.flags & MACHINE_RUNNING:
        raise SnapshotError("a machine that is not running has no active states")
    if "global" in record or machine.extension is not None:
        read_global_state(reader, parsed_machine, row, record)
    if "cooldowns" in record and machine.node is not None:
        ensure_captured_extension(parsed_machine).cooldown_end_times = match_cooldowns(
            machine.node.compiled_graph, read_field(record, "cooldowns", dict)
        )
    if "buffers" in record:
        ensure_captured_extension(parsed_machine).buffer_rules = [
            (decode_kind(reader, item), max(read_optional_time(item, "span"), 0))
            for item in read_field(record, "buffers", list)
        ]
    # The save has no buffer rules, so keep any that the constructor has added since.
    elif has_constraint_state(machine) and not machine.flags & (MACHINE_RUNNING | MACHINE_STOPPED):
        ensure_captured_extension(
            parsed_machine
        ).buffer_rules = machine.extension.constraint_state.buffer_rules
    if "drawn" in record:
        row.random_counter = read_int_field(record, "drawn", 0, INT64_MAX)
    if "history" in record:
        ensure_captured_extension(parsed_machine).history = match_history(
            require_compiled_graph(machine, "history"), read_field(record, "history", dict)
        )
    if "added" in record:
        parsed_machine.added_states = read_added_states(
            reader, parsed_machine, read_field(record, "added", list)
        )
    if has_controller(machine) or "procedure" in record:
        read_procedure(reader, parsed_machine, row, read_field(record, "procedure", dict))
    row.flags = parsed_machine.flags
    return parsed_machine


cdef tuple read_previous_state(SnapshotReader reader, ParsedMachine parsed_machine, object encoded):
    """Return the previous state at the state table index `encoded`, and the index of its node."""
    if encoded is None:
        return None, 0
    cdef Py_ssize_t table_index = parse_table_index(reader, encoded)
    state = read_state(reader, parsed_machine, table_index)
    if parsed_machine.model_machine.node is None:
        return state, 0
    return state, read_node(reader, parsed_machine, table_index, state, True).index


cdef int read_local_clock(ParsedMachine parsed_machine, dict record) except -1:
    cdef LocalClock local_clock = LocalClock.__new__(LocalClock)
    local_clock.scale = read_float_field(record, "scale", 0, 1e6)
    local_clock.base_local_time, local_clock.base_context_time = (
        read_timestamp_field(record, "base"),
        read_timestamp_field(record, "since"),
    )
    local_clock.frozen_from, local_clock.frozen_until = (
        read_timestamp_field(record, "frozen_from"),
        read_timestamp_field(record, "frozen_until"),
    )
    local_clock.rate = 0 if read_field(record, "frozen", bool) else local_clock.scale
    ensure_captured_extension(parsed_machine).local_clock = local_clock
    parsed_machine.flags |= MACHINE_LOCAL_CLOCK | (MACHINE_FROZEN if record["frozen"] else 0)
    if read_field(record, "mail", list) or record["frozen"]:
        parsed_machine.flags |= MACHINE_DEFERS_MESSAGES
    return 0


cdef int read_unshared_states(SnapshotReader reader, ParsedMachine parsed_machine, list records) except -1:
    """Find or create the unshared states. Their attributes are decoded later, once all referents exist."""
    cdef CapturedExtension captured_extension
    cdef Py_ssize_t table_index
    for record in records:
        table_index = parse_table_index(reader, read_field(record, "state", object))
        declared = read_declared_state(reader, parsed_machine, table_index)
        if get_class_hooks(declared if isinstance(declared, type) else type(declared)).is_shared:
            raise SnapshotError(f"{get_state_name(declared)!r} has attributes saved, but is now shared")
        if reader.is_pickle:
            captured_extension = ensure_captured_extension(parsed_machine)
            captured_extension.unshared_states = captured_extension.unshared_states or {}
            key = get_unshared_key(
                declared, find_declaring_node(parsed_machine, reader.state_table[table_index])
            )
            get_state_hooks(
                captured_extension.unshared_states.setdefault(key, read_field(record, "object", object))
            )
        else:
            attributes = read_field(record, "attributes", object)
            reader.encoded_attributes.append(
                (read_state(reader, parsed_machine, table_index), declared, attributes)
            )
    return 0


cdef list read_added_states(SnapshotReader reader, ParsedMachine parsed_machine, list table_indices):
    cdef Machine machine = parsed_machine.model_machine
    cdef list added = []
    cdef Py_ssize_t table_index
    for encoded in table_indices:
        table_index = parse_table_index(reader, encoded)
        entry = reader.state_table[table_index]
        name = (read_optional_field(entry, "graph", str) or "").rpartition("/")[2] or read_field(
            entry, "name", str
        )
        if (
            machine.extension is not None
            and machine.extension.state_index is not None
            and name in machine.extension.state_index.values_by_name
        ):
            continue
        try:
            added.append((read_declared_state(reader, parsed_machine, table_index), name))
        except SnapshotError:
            pass  # The state was declared but not in use, so the application may have removed it.
    return added


cdef int read_procedure(
    SnapshotReader reader, ParsedMachine parsed_machine, MachineRow* row, dict record
) except -1:
    """Restore the step index of a procedure, allowing for steps added or reordered since the save."""
    cdef Machine machine = parsed_machine.model_machine
    cdef CapturedExtension captured_extension = ensure_captured_extension(parsed_machine)
    if not has_controller(machine):
        raise SnapshotError("the machine was saved from a Procedure, but the target is not a Procedure")
    cdef int candidate_index, step_count = machine.extension.step_count
    cdef list matching_indices = []
    occurrence, index = (
        read_int_field(record, "nth", 0, INT64_MAX),
        min(read_int_field(record, "index", 0, INT64_MAX), step_count),
    )
    if row.active_count or row.paused_count:
        state = <object>reader.capture.activations[
            row.first_activation + (row.active_count if row.paused_count else 0)
        ].state
        # The unshared instances are not installed on the machine yet, so search the parsed ones first.
        keys = [
            key for key, instance in (captured_extension.unshared_states or {}).items() if instance is state
        ]
        step = keys[0] if keys else find_instance_key(machine, state)
        matching_indices = [
            candidate_index
            for candidate_index in range(step_count)
            if is_matching_step(machine.extension.declared_states[candidate_index], state, step)
        ]
    captured_extension.is_finished = read_field(record, "finished", bool)
    captured_extension.step_index = (
        step_count
        if captured_extension.is_finished
        else matching_indices[occurrence]
        if occurrence < len(matching_indices)
        else index
    )
    return 0


cdef bint is_matching_step(object step, object state, object key) except -1:
    if step is state or step is (type(state) if key is None else key):
        return True
    return isinstance(step, type) and get_class_hooks(step).shared_instance is state


# Activations


cdef ParsedActivation create_parsed_activation(
    SnapshotReader reader, ParsedMachine parsed_machine, object state, Node node
):
    cdef ParsedActivation parsed_activation = ParsedActivation.__new__(ParsedActivation)
    parsed_activation.parsed_machine = parsed_machine
    parsed_activation.row.state, parsed_activation.row.node = (
        retain_object(reader.capture, state),
        retain_object(reader.capture, node),
    )
    if node is not None and node.after_edges is not None:
        parsed_activation.unclaimed_after_edges = node.after_edges[:]
        reader.timed_activations.append(parsed_activation)
    return parsed_activation


cdef ParsedActivation read_activation(
    SnapshotReader reader, ParsedMachine parsed_machine, object record, bint in_graph
):
    cdef Py_ssize_t table_index = parse_table_index(reader, read_field(record, "state", object))
    cdef Node node = None
    state = read_state(reader, parsed_machine, table_index)
    if in_graph and parsed_machine.model_machine.node is not None:
        node = read_node(reader, parsed_machine, table_index, state, False)
    cdef ParsedActivation parsed_activation = create_parsed_activation(reader, parsed_machine, state, node)
    cdef ActivationRow* row = &parsed_activation.row
    row.entry_time = read_timestamp_field(record, "entered")
    if len(<dict>record) == 2:
        return parsed_activation
    if "previous" in record and is_region_leaf(node):
        read_region_previous(reader, parsed_machine, record["previous"], row)
    for edge in read_optional_field(record, "spent", list) or ():
        claim_after_edge(parsed_activation.unclaimed_after_edges, edge)
    if "batch" in record:
        times = (
            read_timestamp_field(record["batch"], "last_call"),
            read_timestamp_field(record["batch"], "last_due"),
        )
        reader.capture.batch_times.append((None, state, get_disambiguating_node(node), *times))
    row.is_hold_released = read_optional_field(record, "released", bool) is True
    row.needs_restart = (
        read_optional_field(record, "restart", bool) is True
        and get_state_hooks(state).functions[HOOK_RUN] != NULL
    )
    if "arrival" in record:
        row.entry_sequence = read_int_field(record, "arrival", 0, INT64_MAX // 2)
    if "overdue" in record and node is not None:
        row.overdue_edges = retain_object(
            reader.capture, match_overdue_edges(node, read_field(record, "overdue", list))
        )
    if "done" in record:
        row.pending_done_count = read_int_field(record, "done", 1, 1_000_000)
    if "batch_ages" in record:
        ages = tuple([parse_timestamp(age, "batch_ages") for age in check_list(record["batch_ages"], 2)])
        row.batch_ages = retain_object(reader.capture, ages)
    if "updated" in record:
        row.has_interval, row.last_update_time = True, read_timestamp_field(record, "updated")
        row.is_update_due = read_field(record, "update_due", bool)
    return parsed_activation


cdef int read_region_previous(
    SnapshotReader reader, ParsedMachine parsed_machine, object encoded, ActivationRow* row
) except -1:
    if encoded is not None:
        parse_table_index(reader, encoded)  # An invalid index means a corrupt save, and must raise.
    try:
        previous, row.previous_node_index = read_previous_state(reader, parsed_machine, encoded)
    except SnapshotError:  # The graph no longer has the previous state.
        previous = None
    row.previous_state = retain_object(reader.capture, previous)
    return 0


cdef ParsedActivation create_added_activation(
    SnapshotReader reader, ParsedMachine parsed_machine, object declared, Node node
):
    """Return an activation for a state that was added since the save and must now be active."""
    cdef ParsedActivation parsed_activation = create_parsed_activation(
        reader, parsed_machine, get_or_create_parsed_state(parsed_machine, declared, node), node
    )
    cdef int64_t now = reader.capture.clock.now
    parsed_activation.row.entry_time = (
        to_local_time(parsed_machine.extension.local_clock, now)
        if parsed_machine.flags & MACHINE_LOCAL_CLOCK
        else now
    )
    parsed_activation.row.pause_time = parsed_activation.row.entry_time
    parsed_activation.row.needs_restart = (
        get_state_hooks(<object>parsed_activation.row.state).functions[HOOK_RUN] != NULL
    )
    return parsed_activation


cdef int append_parsed_activation(
    SnapshotReader reader, ParsedActivation parsed_activation, int stack_level
) except -1:
    """Append the row of `parsed_activation`. `stack_level` is -1 unless the activation is paused."""
    if stack_level >= 0:
        parsed_activation.row.is_paused, parsed_activation.row.stack_level = True, stack_level
    parsed_activation.row_index = reader.capture.activation_count
    add_activation_row(reader.capture)[0] = parsed_activation.row
    return 0


cdef int append_stack_level(
    SnapshotReader reader, ParsedMachine parsed_machine, list parsed_activations, int stack_level
) except -1:
    """Append one stack level in graph order, with any states the graph now requires. Return the row count."""
    cdef Machine machine = parsed_machine.model_machine
    cdef ParsedActivation parsed_activation
    if machine.node is not None and not parsed_activations and parsed_machine.flags & MACHINE_RUNNING:
        raise SnapshotError(
            f"no state is active, which graph {machine.node.compiled_graph.name!r} does not allow"
        )
    if not machine.flags & MACHINE_NESTED:
        if len(parsed_activations) > 1:
            raise SnapshotError("several states are active at once, and this machine has no nested graph")
        for parsed_activation in parsed_activations:
            append_parsed_activation(reader, parsed_activation, stack_level)
        return len(parsed_activations)
    cdef dict activations_by_node = {
        <Node>parsed_activation.row.node: parsed_activation for parsed_activation in parsed_activations
    }
    cdef list nodes = find_valid_configuration(machine.node.compiled_graph, list(activations_by_node))
    cdef dict level = {node: activations_by_node.get(node) for node in nodes}
    for parsed_activation in parsed_activations:
        if level.get(<Node>parsed_activation.row.node) is not parsed_activation:
            name = get_state_name(<object>parsed_activation.row.state)
            raise SnapshotError(f"{name!r} cannot be active together with the other saved states")
    for node, parsed_activation in level.items():
        append_parsed_activation(
            reader,
            parsed_activation or create_added_activation(reader, parsed_machine, (<Node>node).declared, node),
            stack_level,
        )
    return len(level)


cdef int read_stack(SnapshotReader reader, ParsedMachine parsed_machine, dict record) except -1:
    """Read the paused stack levels, and return the number of paused activations."""
    cdef CapturedExtension captured_extension = ensure_captured_extension(parsed_machine)
    cdef ParsedActivation parsed_activation
    cdef dict levels = {}
    captured_extension.paused_level_count = read_int_field(record, "levels", 1, MAX_STACK_LEVELS)
    for activation_record in read_field(record, "stack", list):
        parsed_activation = read_activation(reader, parsed_machine, activation_record, True)
        parsed_activation.row.pause_time = read_timestamp_field(activation_record, "paused")
        levels.setdefault(
            read_int_field(activation_record, "level", 0, captured_extension.paused_level_count - 1), []
        ).append(parsed_activation)
        parsed_machine.activations.append(parsed_activation)
    previous_indices = read_field(record, "earlier", list)
    if len(previous_indices) != captured_extension.paused_level_count:
        raise SnapshotError("'earlier' must have one entry for each stack level")
    captured_extension.previous_stack = [
        item
        for table_index in previous_indices
        for item in read_previous_state(reader, parsed_machine, table_index)
    ]
    return sum(
        [
            append_stack_level(reader, parsed_machine, levels.get(stack_level, []), stack_level)
            for stack_level in range(captured_extension.paused_level_count)
        ]
    )


cdef int read_global_state(
    SnapshotReader reader, ParsedMachine parsed_machine, MachineRow* row, dict record
) except -1:
    cdef Machine machine = parsed_machine.model_machine
    cdef ParsedActivation parsed_activation = None
    ref = None
    if read_optional_field(record, "global", dict) is not None:
        ref = read_declared_state(
            reader, parsed_machine, parse_table_index(reader, read_field(record["global"], "state", object))
        )
        if parsed_machine.flags & MACHINE_RUNNING:
            parsed_activation = read_activation(reader, parsed_machine, record["global"], False)
            parsed_machine.activations.append(parsed_activation)
    elif "global" not in record:
        ref = machine.extension.global_state if reader.is_pickle else machine.extension.initial_global_state
        # The global state was added since the save.
        if ref is not None and parsed_machine.flags & MACHINE_RUNNING:
            declared = find_declared_state(machine, ref)
            parsed_activation = create_added_activation(
                reader, parsed_machine, ref if declared is None else declared, None
            )
    row.global_state, row.has_global = retain_object(reader.capture, ref), parsed_activation is not None
    return 0 if parsed_activation is None else append_parsed_activation(reader, parsed_activation, -1)
