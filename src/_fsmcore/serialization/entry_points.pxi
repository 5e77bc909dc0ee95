# Entry points for snapshots, pickle and deepcopy. Saving converts a capture to records; loading reverses it.


cdef int prepare_to_save(WorldData world, Machine machine) except -1:
    check_not_dispatching(world, machine, "saved")
    return migrate_before_saving(world, machine)


def snapshot_world(WorldData world not None, bint skip_tasks):
    return export_world(world, CAPTURE_ALLOW_RESTARTS | CAPTURE_ALLOW_TASKS * skip_tasks, False)


cdef dict export_world(WorldData world, int capture_flags, bint is_pickling):
    with ExclusiveAccess(world):
        prepare_to_save(world, None)
        with GcDisableGuard():
            return export_capture(capture_unchanged_world(world, capture_flags, False), world, is_pickling)


def snapshot_machine(Machine machine not None):
    check_standalone(machine)
    prepare_to_save(None, machine)
    with GcDisableGuard():
        return export_machine(machine, False)


cdef dict export_machine(Machine machine, bint is_pickling):
    check_not_dispatching(None, machine, "saved")
    cdef RuntimeContext context = (
        RuntimeContext.__new__(RuntimeContext)
        if machine.flags & MACHINE_IN_WORLD
        else ensure_context_with_queue(machine)
    )
    return export_capture(capture_machine(machine, context), context, is_pickling)


def restore_world(WorldData world not None, object snapshot, object entities, object types):
    check_not_dispatching(world, None, "restored")
    with ExclusiveAccess(world), GcDisableGuard():
        restore_from_reader(read_world(world, snapshot, entities, types, False))


def restore_machine(Machine machine not None, object snapshot, object types):
    check_standalone(machine)
    check_not_dispatching(None, machine, "restored")
    with GcDisableGuard():
        restore_from_reader(read_standalone_machine(machine, snapshot, types, False))


cdef int check_standalone(Machine machine) except -1:
    if machine._slot >= 0:
        raise SnapshotError("This machine is part of a world. Use world.snapshot() and world.restore().")
    return 0


cdef int restore_from_reader(SnapshotReader reader) except -1:
    cdef Capture capture = reader.capture
    cdef list errors = close_replaced_coroutines(capture), deferred_releases
    cdef Machine machine
    for state, attributes, preserved in reader.attribute_updates:
        restore_attributes(state, attributes, preserved)
    check_machines_available(capture)
    for machine, _ in reader.removed_machines:
        check_machine_available(capture.world, machine)
    deferred_releases = install_capture(capture, reader.entity_table, None)
    for machine, id in reader.removed_machines:
        reset_machine(machine, deferred_releases)
        mark_machine_removed(machine, capture.world, id)
    return notify_restored(capture, start_added_features(reader, errors))


cdef list start_added_features(SnapshotReader reader, list errors):
    """Start the intervals and dynamic timers added since the save. Return `errors`, with any new ones."""
    cdef ParsedMachine parsed_machine
    cdef ParsedActivation parsed_activation
    cdef Machine machine
    for parsed_machine in reader.parsed_machines.values():
        machine = parsed_machine.target_machine
        machine.initial = parsed_machine.model_machine.initial
        for cls, name in parsed_machine.added_states or ():
            declare_machine_state(machine, cls, name)
        try:
            if may_need_interval(reader.capture, &reader.capture.machines[parsed_machine.row_index]):
                run_or_defer_operation(machine, start_intervals, None, None)
        except BaseException as error:
            errors = append_deferred_error(errors, error, machine)
    for parsed_activation in reader.timed_activations:
        try:
            if parsed_activation.unclaimed_after_edges:
                run_or_defer_operation(
                    parsed_activation.parsed_machine.target_machine,
                    start_new_dynamic_timers,
                    parsed_activation,
                    <Node>parsed_activation.row.node,
                )
        except BaseException as error:
            errors = append_deferred_error(errors, error, parsed_activation.parsed_machine.target_machine)
    return errors


cdef bint may_need_interval(Capture capture, MachineRow* row) except -1:
    cdef ActivationRow* activation_row
    cdef HookCache hooks
    cdef Py_ssize_t index
    for index in range(count_activation_rows(row)):
        activation_row = &capture.activations[row.first_activation + index]
        hooks = get_state_hooks(<object>activation_row.state)
        if hooks.functions[HOOK_UPDATE] != NULL and hooks.instance_without_interval != activation_row.state:
            return True
    return False


cdef int start_new_dynamic_timers(Machine machine, object argument, Node node) except -1:
    """Start the `after` edges with a delay function that were added to a state since the save."""
    cdef ParsedActivation parsed_activation = argument
    cdef Activation activation = (
        None if parsed_activation.row.is_paused else find_node_activation(machine, node)
    )
    for sub_activation in (machine.extension.stack or ()) if parsed_activation.row.is_paused else ():
        if (
            (<SubActivation>sub_activation).stack_level == parsed_activation.row.stack_level
            and (<SubActivation>sub_activation).node is node
        ):
            activation = sub_activation
    return (
        0
        if activation is None or activation.state is None
        else start_dynamic_after_timers(machine, activation, parsed_activation.unclaimed_after_edges)
    )


# Pickles. A world's pickle contains the full state of its machines, because in a reference cycle a machine
# may be unpickled either before or after its world.


cdef tuple build_reduce_value(object obj, dict saved):
    saved["attributes"] = dict(getattr(obj, "__dict__", ())) | get_slot_values(obj)
    return new_object, (type(obj),), saved


cdef dict get_slot_values(object obj):
    state = object.__getstate__(obj) if hasattr(obj, "__slots__") else None
    return state[1] if isinstance(state, tuple) else {}


def reduce_world(WorldData world not None):
    saved = export_world(world, CAPTURE_ALLOW_RESTARTS, True)
    saved["observers"] = world.observers and tuple(world.observers)
    saved["on_error"], saved["on_undelivered"] = world.error_handler, world.undelivered_handler
    if world.swarm_registry is None:
        return build_reduce_value(world, saved)
    return (
        world_with_swarms,
        (type(world), get_swarm_codec().get_constructor_args(world)),
        build_reduce_value(world, saved)[2],
    )


def reduce_machine(Machine machine not None):
    if machine._slot >= 0 and not hasattr(machine, "__dict__") and not hasattr(machine, "__slots__"):
        return new_object, (type(machine),), machine.context  # The state only makes pickle include the world.
    if machine._slot < 0:
        prepare_to_save(None, machine)
    with GcDisableGuard():
        saved = {} if machine._slot >= 0 else export_machine(machine, True)
    if machine.flags & MACHINE_IN_WORLD:
        saved["world"], saved["id"] = machine.context, machine._id
    return build_reduce_value(machine, saved)


def load_world(WorldData world not None, object saved):
    cdef SnapshotReader reader
    if (
        world.nesting_depth
        or world.frame_count
        or world.entity_table.machines
        or world.queue.size
        or world.script_tasks
    ):
        raise SnapshotError("Only a new world can be unpickled into. Use world.restore for a snapshot.")
    try:
        attributes = read_field(saved, "attributes", dict)
        observers = check_observer_cells(read_field(saved, "observers", object))
        handlers = read_field(saved, "on_error", object), read_field(saved, "on_undelivered", object)
    except Exception as error:
        raise wrap_snapshot_error(error, "Cannot load the world")
    with ExclusiveAccess(world), GcDisableGuard():
        reader = read_world(world, saved, None, None, True)
        install_capture(reader.capture, reader.entity_table, None)
        share_restored_configs(reader.capture)
    world.observers = observers
    world.error_handler, world.undelivered_handler = handlers
    set_instance_attributes(world, attributes)


def load_machine(Machine machine not None, object saved):
    if isinstance(saved, WorldData):
        return
    try:
        attributes, world = read_field(saved, "attributes", dict), saved.get("world")
        id = NO_ENTITY_ID if world is None else read_int_field(saved, "id", 0, INT64_MAX)
    except Exception as error:
        raise wrap_snapshot_error(error, "Cannot load the machine")
    if "machines" in saved or "format" in saved or not isinstance(world, WorldData):
        with GcDisableGuard():
            install_capture(read_standalone_machine(machine, saved, None, True).capture, None, None)
        if isinstance(world, WorldData) and machine.flags & MACHINE_STOPPED:
            mark_machine_removed(machine, world, id)
    set_instance_attributes(machine, attributes)


cdef int set_instance_attributes(object obj, dict attributes) except -1:
    try:
        for name, value in attributes.items():
            setattr(obj, name, value)
    except Exception as error:
        raise wrap_snapshot_error(error, f"Cannot load the attributes of a {type(obj).__name__}")
    return 0
