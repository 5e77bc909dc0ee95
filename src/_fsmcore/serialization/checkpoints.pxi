# A checkpoint is a capture that references the live objects, plus copies of the mutable user data.


@cython.final
cdef class CheckpointCopier(Copier):
    """A copier of user data into a checkpoint."""

    cdef list state_attributes  # a flat list: [state, attributes, state, attributes, ...]
    cdef list mutable_payload_rows  # the indices of the message rows whose data is a copy
    cdef list undeclared_states  # the visited state instances that no machine or graph declares
    cdef set undeclared_ids  # the ids of `undeclared_states`
    cdef PyObject* last_state_index
    # Recently visited states that are shared or declared by a graph, so their attributes are not saved.
    cdef PyObject* shared_state_cache[POINTER_CACHE_SIZE]

    cdef object substitute_object(self, object obj, ValueCategory category):
        if category == CATEGORY_MESSAGE:
            get_or_add_message_row(self, obj)
        elif (
            category == CATEGORY_STATE
            and not is_shared_instance(obj)
            and id(obj) not in get_state_providers(self)
        ):
            record_undeclared_state(self, obj)
        return obj

    cdef object substitute_alias(self, tuple entry):
        return Reference("alias", IdentityKey(entry))


@cython.final
cdef class RollbackCopier(Copier):
    """A copier of user data out of a checkpoint, which leaves the checkpoint reusable."""

    cdef object substitute_object(self, object obj, ValueCategory category):
        if category != CATEGORY_REFERENCE or type(obj.key) is not IdentityKey:
            return obj
        machine, path, part = (<IdentityKey>obj.key).value
        return resolve_alias_path(self, machine, path, part)


@cython.final
cdef class IdentityKey:
    """A wrapper that makes any value hashable, by the identity of the wrapper."""

    cdef object value

    def __init__(self, value):
        self.value = value


def create_checkpoint(WorldData world not None):
    cdef Capture capture
    cdef CheckpointCopier copier
    with ExclusiveAccess(world), GcDisableGuard():
        capture = capture_unchanged_world(world, 0, True)
        with ModificationGuard(world):
            copier = copy_checkpoint_data(capture, False)
            if has_visited_alias(copier):
                copier = copy_checkpoint_data(capture, True)
        return capture, copier.mutable_payload_rows, copier.state_attributes


cdef CheckpointCopier copy_checkpoint_data(Capture capture, bint tracks_aliases):
    cdef CheckpointCopier copier = CheckpointCopier.__new__(CheckpointCopier)
    cdef Py_ssize_t index, message_index = 0, undeclared_index = 0
    copier.capture, copier.tracks_aliases = capture, tracks_aliases
    copier.state_attributes, copier.mutable_payload_rows, copier.undeclared_states, copier.undeclared_ids = (
        [],
        [],
        [],
        set(),
    )
    for index in range(capture.machine_count):
        store_machine_states(copier, &capture.machines[index])
    # Copying a payload may add undeclared states, and copying a state's attributes may add message rows.
    while message_index < capture.message_count or undeclared_index < len(copier.undeclared_states):
        while message_index < capture.message_count:
            if has_payload(&capture.messages[message_index]):
                store_payload(copier, message_index)
            message_index += 1
        while undeclared_index < len(copier.undeclared_states):
            store_state_attributes(copier, copier.undeclared_states[undeclared_index])
            undeclared_index += 1
    return copier


cdef inline int store_payload(CheckpointCopier copier, Py_ssize_t index) except -1:
    cdef Capture capture = copier.capture
    data = (<Message>capture.messages[index].message)._data
    if not is_small_constant(copier, data):
        try:
            data = copy_with_memo(copier, data)
        except Exception as error:
            raise wrap_payload_error(error, <Message>capture.messages[index].message)
        copier.mutable_payload_rows.append(index)
    cdef PyObject* retained_data = retain_object(capture, data)
    capture.messages[index].data = retained_data
    return 0


cdef inline int store_machine_states(CheckpointCopier copier, MachineRow* row) except -1:
    cdef Machine machine = <Machine>row.machine
    cdef ActivationRow* activation_row
    cdef Py_ssize_t index
    for index in range(count_activation_rows(row)):
        activation_row = &copier.capture.activations[row.first_activation + index]
        record_if_undeclared(copier, machine, <object>activation_row.state, <Node>activation_row.node)
        if activation_row.previous_state != NULL and <object>activation_row.previous_state is not None:
            record_if_undeclared(
                copier,
                machine,
                <object>activation_row.previous_state,
                get_node_by_index(machine, activation_row.previous_node_index),
            )
    if <object>row.previous_state is not None:
        record_if_undeclared(
            copier, machine, <object>row.previous_state, get_node_by_index(machine, row.previous_node_index)
        )
    if can_have_state_instances(machine):
        store_if_unshared(copier, machine.initial)
        store_if_unshared(
            copier, None if machine.extension is None else machine.extension.initial_global_state
        )
    if <object>row.state_index is not None and row.state_index != copier.last_state_index:
        copier.last_state_index = row.state_index
        (<StateIndex>row.state_index).is_shared = True  # A later `add_state` then copies the index first.
        for state in (<StateIndex>row.state_index).declared_states:
            store_if_unshared(copier, state)
    if (
        <object>row.global_state is not None
        and not row.has_global
        and is_state_instance(<object>row.global_state)
    ):
        record_if_undeclared(copier, machine, <object>row.global_state, None)
    return (
        0
        if row.extension == NULL
        else store_extension_states(copier, machine, <CapturedExtension>row.extension)
    )


cdef int store_extension_states(
    CheckpointCopier copier, Machine machine, CapturedExtension captured_extension
) except -1:
    if captured_extension.unshared_states is not None:
        for state in captured_extension.unshared_states.values():
            store_state_attributes(copier, state)
    if captured_extension.paused_level_count:
        for state in captured_extension.previous_stack[::2]:
            if state is not None:
                record_if_undeclared(copier, machine, state, None)
    return 0


cdef inline int store_if_unshared(CheckpointCopier copier, object ref) except -1:
    return store_state_attributes(copier, ref) if is_unshared_instance(ref) else 0


cdef inline int record_if_undeclared(
    CheckpointCopier copier, Machine machine, object state, Node node
) except -1:
    cdef size_t cache_index = get_cache_index(<size_t><PyObject*>state)
    if copier.shared_state_cache[cache_index] == <PyObject*>state:
        return 0
    if (node is not None and node.declared is state) or is_shared_instance(state):
        copier.shared_state_cache[cache_index] = <PyObject*>state
        return 0
    if is_supplied_instance(machine, state) or find_instance_key(machine, state) is not None:
        return 0
    if machine.node is not None and machine.node.compiled_graph.state_index.find_all(state) is not None:
        return 0
    return record_undeclared_state(copier, state)


cdef int record_undeclared_state(CheckpointCopier copier, object state) except -1:
    if id(state) not in copier.undeclared_ids:
        copier.undeclared_ids.add(id(state))
        copier.undeclared_states.append(state)
    return 0


cdef int store_state_attributes(CheckpointCopier copier, object state) except -1:
    try:
        attributes = copy_attributes(copier, state, borrow_state_attributes(copier, state))
    except Exception as error:
        raise wrap_attribute_error(error, state)
    copier.state_attributes.append(state)
    copier.state_attributes.append(attributes)
    return 0


def rollback_world(WorldData world not None, tuple checkpoint not None):
    with ExclusiveAccess(world):
        install_checkpoint(world, checkpoint)


cdef int install_checkpoint(WorldData world, tuple checkpoint) except -1:
    cdef Capture capture = checkpoint[0]
    cdef list mutable_payload_rows = checkpoint[1], state_attributes = checkpoint[2]
    cdef list states = state_attributes[::2], attributes, errors
    cdef RollbackCopier copier = RollbackCopier.__new__(RollbackCopier)
    cdef Py_ssize_t index
    if capture.world is not world:
        raise SnapshotError("This checkpoint is another world's. Use a snapshot to copy between worlds.")
    check_not_dispatching(world, None, "restored")
    with GcDisableGuard():
        try:
            check_machines_available(capture)
            if capture.swarms is not None:
                get_swarm_codec().check_graphs_unchanged(world, capture.swarms)
            payloads = {
                index: copy_value(copier, <object>capture.messages[index].data)
                for index in mutable_payload_rows
            }
            attributes = [
                copy_attributes(copier, state, saved)
                for state, saved in zip(states, state_attributes[1::2])
            ]
        except Exception as error:
            raise wrap_snapshot_error(error, "Cannot roll back")
        entity_table, errors = build_entity_table(capture), close_replaced_coroutines(capture)
        old_attributes = [
            swap_state_attributes(copier, state, saved) for state, saved in zip(states, attributes)
        ]
        check_machines_available(capture)
        deferred_releases = install_capture(capture, entity_table, payloads)
        deferred_releases.append(old_attributes)
        for index in range(capture.machine_count):
            restore_state_index(
                <Machine>capture.machines[index].machine,
                <StateIndex>capture.machines[index].state_index,
                deferred_releases,
            )
    return notify_restored(capture, errors)


cdef object swap_state_attributes(ObjectTraversal traversal, object state, object attributes):
    """Replace the attributes of `state`. Return the old ones, or None if it has slots or custom pickling."""
    if not get_type_info(traversal, state).is_dict_only:
        return restore_attributes(state, attributes, ())
    cdef dict instance_dict = PyObject_GenericGetDict(state, NULL), old_attributes = instance_dict.copy()
    instance_dict.clear()
    instance_dict.update(attributes)
    return old_attributes


cdef inline int restore_state_index(
    Machine machine, StateIndex state_index, list deferred_releases
) except -1:
    """Restore the `state_index` of `machine`, which undoes any `add_state` call since the checkpoint."""
    if state_index is not (None if machine.extension is None else machine.extension.state_index):
        deferred_releases.append(None if machine.extension is None else machine.extension.state_index)
        set_state_index(machine, state_index)
    return 0
