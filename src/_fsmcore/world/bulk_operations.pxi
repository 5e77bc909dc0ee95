# Bulk operations on many entities. An exception for one entity does not stop the operation for the others.

# Applies an operation to the entity `id`, which is at `index` in the bulk call's id array.
ctypedef int (*EntityOperation)(WorldData world, int64_t id, object operand, Py_ssize_t index) except -1
ctypedef int (*NoexceptEntityOperation)(
    WorldData world, int64_t id, object operand, Py_ssize_t index
) noexcept


@cython.final
@cython.internal
cdef class StateQuery:
    """A test of whether a machine is in the state `state_ref`, which caches its last result."""

    cdef object state_ref
    cdef bint is_by_name
    # The result for the last cacheable machine, which is valid for others with the same state and node.
    cdef object cached_state
    cdef Node cached_node
    cdef bint cached_result


cdef inline int64_t get_id_and_prefetch(WorldData world, IdArray ids, Py_ssize_t index) noexcept:
    """Return `ids[index]`, and prefetch the machines of the ids that follow it."""
    prefetch_bulk_targets(<EntityTable><PyObject*>world.entity_table, ids.items + index, ids.count - index)
    return ids.items[index]


cdef inline Py_ssize_t apply_to_entities(
    WorldData world, IdArray ids, EntityOperation operation, operand, list errors
) except -1:
    """Call `operation` for each id in `ids`, and return the sum of its results.

    Negative ids are skipped: they mark swarm members, which are already processed. `errors` holds the
    deferred errors from those members, or is None. The first error is raised after the loop.
    """
    cdef Py_ssize_t index, total = 0
    cdef int result
    for _, error in errors or ():
        if is_interrupt(error):
            return raise_first_error(errors)
    for index in range(ids.count):
        if ids.items[index] < 0:
            continue
        result = (<NoexceptEntityOperation>operation)(
            world, get_id_and_prefetch(world, ids, index), operand, index
        )
        if result >= 0:
            total += result
            continue
        error = fetch_exception()
        errors = truncate_unhandled_errors(
            world, append_deferred_error(errors, error, lookup_machine_by_id(world, ids.items[index]))
        )
        if should_abort_dispatch(error):
            break
    raise_first_error(errors)
    return total


cdef Py_ssize_t bulk_change_states(WorldData world, object ids, object ref) except -1:
    check_state_ref(ref.state if isinstance(ref, History) else ref)
    cdef IdArray id_array = read_ids(world, ids, False)
    cdef Machine machine
    cdef Py_ssize_t index
    for index in range(id_array.count if isinstance(ref, (str, Enum)) else 0):
        machine = lookup_machine_by_id(world, get_id_and_prefetch(world, id_array, index))
        if (
            machine is not None
            and machine.flags & MACHINE_RUNNING
            and find_declared_state(machine, ref) is None
        ):
            resolve_state(machine, ref)  # raises for an unknown name, before any machine changes state
    cdef Py_ssize_t count = 0
    errors = (
        None if world.swarm_registry is None else world.swarm_registry.change_states(id_array, ref, &count)
    )
    return count + apply_to_entities(world, id_array, change_entity_state, ref, errors)


cdef int change_entity_state(WorldData world, int64_t id, object ref, Py_ssize_t _) except -1:
    cdef Machine machine = lookup_machine_by_id(world, id)
    if machine is None or not machine.flags & MACHINE_RUNNING:
        return 0
    cdef Node node = None if machine.node is None else resolve_node(machine, ref)
    state = resolve_state(machine, ref) if node is None else resolve_node_state(machine, node, ref)
    if not machine.flags & MACHINE_IN_TRANSITION and is_target_active(machine, state, node):
        return 0
    run_or_defer_operation(machine, change_if_inactive_operation, state, node)
    return 1


cdef int bulk_send_messages(WorldData world, ids, kind, data, payloads, delay) except -1:
    cdef Message template = create_message(kind, data, NO_ENTITY_ID, NO_ENTITY_ID)
    cdef BulkSendRequest request = BulkSendRequest.__new__(BulkSendRequest)
    cdef IdArray id_array = read_ids(world, ids, False)
    request.kind, request.data = template._kind, template._data
    if payloads is not None and request.data is not None:
        conflicting_argument = "an event, which is its own data" if data is None else "data"
        raise TypeError(
            f"`each` gives every receiver its own data, so it cannot be sent with {conflicting_argument}."
        )
    if payloads is not None:
        request.payloads = read_bulk_values(payloads, id_array.count, "each")
    if type(delay) is not float and is_value_collection(delay):
        request.delays = read_bulk_delays(delay, id_array.count)
    else:
        request.delay = parse_seconds(delay, "delay")
    errors = None if world.swarm_registry is None else world.swarm_registry.send_many(id_array, request)
    apply_to_entities(world, id_array, send_to_entity, request, errors)
    return 0


cdef int send_to_entity(WorldData world, int64_t id, object operand, Py_ssize_t index) except -1:
    cdef BulkSendRequest request = <BulkSendRequest>operand
    data = request.data if request.payloads is None else get_bulk_value(request.payloads, index)
    cdef double delay = request.delay if request.delays is None else request.delays.numbers[index]
    return route_message(world, create_message(request.kind, data, NO_ENTITY_ID, id), delay)


cdef StateQuery create_state_query(object ref):
    cdef StateQuery query = StateQuery.__new__(StateQuery)
    query.state_ref, query.is_by_name = ref, is_state_name(ref)
    return query


cdef inline bint evaluate_state_query(StateQuery query, Machine machine) except -1:
    """Evaluate `query` as `is_in` does, but return False for a name that `machine` does not declare."""
    cdef bint is_cacheable = (
        not machine.flags & MACHINE_NESTED
        and not has_added_states(machine)
        and not has_unshared_states(machine)
    )
    if is_cacheable and machine.state is query.cached_state and machine.node is query.cached_node:
        return query.cached_result
    ref = query.state_ref
    cdef bint is_match = not query.is_by_name or is_state_name_known(machine, ref)
    is_match = (
        is_match
        and find_matching_activation(
            machine, resolve_state_pattern(machine, ref) if query.is_by_name else ref
        )
        is not None
    )
    if is_cacheable:
        query.cached_state, query.cached_node = machine.state, machine.node
        query.cached_result = is_match
    return is_match


cdef object compute_state_mask(WorldData world, object ids, object ref):
    """Return a boolean buffer that is true for each id in `ids` whose entity exists and is in state `ref`."""
    check_state_ref(ref)
    cdef IdArray id_array = read_ids(world, ids, True)
    cdef bytearray mask = bytearray(id_array.count)
    cdef char* mask_bytes = mask
    cdef StateQuery query = create_state_query(ref)
    cdef Py_ssize_t index
    for index in range(id_array.count):
        prefetch_machines_by_id(world.entity_table, id_array.items + index, id_array.count - index, False)
        machine = lookup_machine_by_id(world, id_array.items[index])
        mask_bytes[index] = machine is not None and evaluate_state_query(query, machine)
    if world.swarm_registry is not None:
        world.swarm_registry.fill_state_mask(id_array, ref, mask_bytes)
    return memoryview(mask).cast("?")


cdef Py_ssize_t select_entities(WorldData world, object ref, list owners) except -1:
    """Count the entities in the state `ref`, and append them to `owners` unless it is None."""
    cdef Py_ssize_t count = select_machines(world, ref, owners)
    return count if world.swarm_registry is None else count + world.swarm_registry.select_members(ref, owners)


cdef Py_ssize_t select_machines(WorldData world, object ref, list owners) except -1:
    cdef Py_ssize_t count = 0
    cdef Machine machine
    cdef list machines = world.entity_table.machines
    check_state_ref(ref)
    if (
        owners is None
        and isinstance(ref, type)
        and not world.entity_table.exiting_count
        and not world.added_this_frame
    ):
        count = world.schedule.count_machines_in_class(get_class_hooks(ref))
        if count >= 0:
            return count
        count = 0
    cdef StateQuery query = create_state_query(ref)
    for slot_value in machines:
        machine = <Machine>slot_value
        if (
            machine is not None
            and not machine.flags & MACHINE_REMOVED
            and evaluate_state_query(query, machine)
        ):
            count += 1
            if owners is not None:
                owners.append(machine._owner)
    return count


cdef int remove_all_entities(WorldData world) except -1:
    cdef IdArray ids = IdArray.__new__(IdArray)
    cdef Py_ssize_t slot
    if world.swarm_registry is not None:  # fail before any entity is removed
        check_owner_thread(world)
    ids.reserve(world.entity_table.count)
    for slot in range(len(world.entity_table.machines)):
        if world.entity_table.id_table.ids[slot] >= 0:
            ids.items[ids.count] = world.entity_table.id_table.ids[slot]
            ids.count += 1
    try:
        apply_to_entities(world, ids, remove_entity_by_id, None, None)
    finally:
        if world.swarm_registry is not None:
            ids.count = 0
            world.swarm_registry.list_ids(ids)
            remove_entities_by_id(world, ids)
    return 0


cdef Py_ssize_t bulk_remove_entities(WorldData world, object ids) except -1:
    return remove_entities_by_id(world, read_ids(world, ids, False))


cdef Py_ssize_t remove_entities_by_id(WorldData world, IdArray ids) except -1:
    cdef Py_ssize_t count = 0
    errors = None if world.swarm_registry is None else world.swarm_registry.remove_many(ids, &count)
    return count + apply_to_entities(world, ids, remove_entity_by_id, None, errors)


cdef int remove_entity_by_id(WorldData world, int64_t id, object unused, Py_ssize_t _) except -1:
    cdef Machine machine = lookup_machine_by_id(world, id)
    if machine is None:
        return 0
    remove_machine_from_world(world, machine)
    return 1
