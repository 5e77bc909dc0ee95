# Construction of a save's state table, and of references to the library objects found in user data.

cdef struct StateTableCacheEntry:
    PyObject* state
    size_t scope_key
    Py_ssize_t table_index


class UnserializableError(SnapshotError):
    """The error raised when user data contains an object that has no tagged encoding."""

    def __init__(self, obj):
        self.type_name = type(obj).__name__
        super().__init__(
            f"format 2 cannot write this {self.type_name}. Use plain values, Enums and dataclasses"
        )


cdef class StateTableBuilder(ObjectTraversal):
    """A traversal that assigns state table indices and reference keys to the objects it visits."""

    cdef bint is_pickling
    cdef bint writes_match_hints  # whether entries include hints to match procedure steps after code changes
    cdef list state_table  # the entries, each a tuple of (key, value) items
    cdef dict table_indices  # lookup key -> index in `state_table`
    cdef dict undeclared_states  # table index -> instance, for the states that are saved by their attributes
    cdef dict named_classes  # (path, name) -> class, to detect two classes that a load could not distinguish
    cdef dict supplied_entries  # id(machine) -> id(instance passed to the machine) -> its entry
    cdef dict fingerprints  # id(instance) -> its fingerprint, the cache of `get_fingerprints`
    cdef dict removed_machines  # id(machine) -> (index in the save's "removed" list, machine)
    cdef StateTableCacheEntry index_cache[POINTER_CACHE_SIZE]  # recent machine-independent table indices

    def __cinit__(self):
        self.state_table, self.table_indices, self.undeclared_states, self.named_classes = [], {}, {}, {}
        self.supplied_entries, self.fingerprints, self.removed_machines = {}, {}, {}


cdef inline Py_ssize_t intern_state(
    StateTableBuilder builder, Machine machine, object state, Node node
) except -1:
    """Return the table index of the instance `state` of `machine`. `node` is None if it is unknown."""
    cdef size_t scope_key = <size_t><PyObject*>(
        node if node is not None or machine.node is None else machine.node.compiled_graph
    )
    if state is machine.initial and (machine.extension is None or machine.extension.declared_states is None):
        scope_key += 1  # The low bit marks the state as the first supplied instance with its name.
    cdef StateTableCacheEntry* cache_entry = &builder.index_cache[
        get_cache_index(<size_t><PyObject*>state + 3 * scope_key)
    ]
    if cache_entry.state == <PyObject*>state and cache_entry.scope_key == scope_key:
        return cache_entry.table_index
    cdef bint is_cacheable
    key = find_instance_key(machine, state)
    cdef Py_ssize_t table_index = (
        intern_state_key(builder, machine, key)
        if type(key) is Node
        else intern_declared_state(
            builder, machine, state if key is None else key, node, is_unshared_class(key)
        )
    )
    if key is not None:
        is_cacheable = is_shared_instance(state)
    else:
        is_cacheable = (node is not None and node.declared is state) or scope_key & 1 != 0
    if is_cacheable:
        cache_entry[0] = StateTableCacheEntry(<PyObject*>state, scope_key, table_index)
    return table_index


cdef inline Py_ssize_t intern_state_key(StateTableBuilder builder, Machine machine, object key) except -1:
    return intern_declared_state(
        builder, machine, get_key_declaration(key), key if type(key) is Node else None, is_unshared_class(key)
    )


cdef inline bint is_unshared_class(object key) except -1:
    """Return whether `key` is an unshared state class, of which each machine has its own instance."""
    return isinstance(key, type) and not get_class_hooks(key).is_shared


cdef Py_ssize_t intern_global_state(StateTableBuilder builder, Machine machine, object ref) except -1:
    """Return the table index of the global state `ref` of a non-running machine. `ref` may be unresolved."""
    if is_state_instance(ref):
        return intern_state(builder, machine, ref, None)
    declared = find_declared_state(machine, ref)
    if declared is None and not isinstance(ref, type):
        resolve_state(machine, ref)  # This raises the error for an unknown state name.
    return intern_declared_state(builder, machine, ref if declared is None else declared, None)


cdef Py_ssize_t intern_declared_state(
    StateTableBuilder builder, Machine machine, declared, Node node, bint is_unshared=False
) except -1:
    """Return the table index of the class or instance `declared`. `machine` is None if it has no machine."""
    cdef Node declaring_node = node
    if machine is not None and machine.node is not None and not is_declared(node):
        declaring_node = machine.node.compiled_graph.state_index.find_first(declared)
    # An ambiguous node has its own instance, distinct from the machine's instance of the same class.
    if (
        declaring_node is not None
        and declaring_node.declared is declared
        and not (is_unshared and declaring_node.is_ambiguous)
    ):
        table_index = builder.table_indices.get(declaring_node)
        if table_index is None:
            table_index = builder.table_indices[declaring_node] = intern_table_entry(
                builder, (("graph", declaring_node.path),), None
            )
        return table_index
    cdef tuple node_items = (
        () if node is None or get_disambiguating_node(node) is None else (("node", node.path),)
    )
    cdef bint is_supplied = (
        not builder.is_pickling
        and machine is not None
        and is_state_instance(declared)
        and is_supplied_instance(machine, declared)
    )
    if is_supplied:
        return intern_table_entry(
            builder, get_supplied_entries(builder, machine)[id(declared)] + node_items, None
        )
    key = (id(declared), node_items) if node_items else id(declared)
    table_index = builder.table_indices.get(key)
    if table_index is not None:
        return table_index
    if builder.is_pickling:
        return intern_table_entry(builder, (("object", declared), *node_items), key)
    if isinstance(declared, type):
        return intern_table_entry(builder, (*build_class_entry(builder, "class", declared), *node_items), key)
    return intern_undeclared_state(builder, declared, node_items, key)


cdef Py_ssize_t intern_table_entry(StateTableBuilder builder, tuple entry, object key) except -1:
    table_index = builder.table_indices.setdefault(entry if key is None else key, len(builder.state_table))
    if table_index == len(builder.state_table):
        builder.state_table.append(entry)
    return table_index


cdef tuple build_class_entry(StateTableBuilder builder, str entry_type, object cls):
    path, name = get_class_type_info(builder, cls).class_path, get_state_name(cls)
    if builder.named_classes.setdefault((path, name), cls) is not cls:
        raise SnapshotError(f"two state classes are both {path}. Give each its own `name`.")
    return (entry_type, path), ("name", name)


cdef Py_ssize_t intern_undeclared_state(
    StateTableBuilder builder, object state, tuple node_items, object key
) except -1:
    """Return the table index of `state`. Its first entry is "made"; those for other nodes are "same"."""
    first_index = builder.table_indices.setdefault((id(state),), len(builder.state_table))
    if first_index != len(builder.state_table):
        return intern_table_entry(builder, (("same", first_index), *node_items), key)
    if not is_instantiable(type(state)):
        raise SnapshotError(
            f"the state {get_state_name(state)!r} belongs to a graph or a procedure that is not this "
            "machine's, so a load could not resolve it. Pass it to add_state."
        )
    builder.undeclared_states[first_index] = state
    return intern_table_entry(builder, (*build_class_entry(builder, "made", type(state)), *node_items), key)


cdef dict get_supplied_entries(StateTableBuilder builder, Machine machine):
    """Return the table entries of the instances passed to `machine`, by id. Several may share a name."""
    cdef dict entries = builder.supplied_entries.get(id(machine))
    cdef list instances
    if entries is not None:
        return entries
    entries = builder.supplied_entries[id(machine)] = {}
    for name, instances in group_supplied_states(machine).items():
        hints = None
        if builder.writes_match_hints and has_controller(machine):
            hints = build_match_hints(get_fingerprints(instances, builder.fingerprints))
        for occurrence, state in enumerate(instances):
            entries[id(state)] = (
                ("instance", name),
                ("nth", occurrence),
                *(() if hints is None else hints[occurrence]),
            )
    return entries


cdef list intern_added_states(StateTableBuilder builder, Machine machine):
    """Return the table indices of the classes passed to `add_state`. A procedure's steps are excluded."""
    if machine.extension is None or machine.extension.declared_states is None or has_controller(machine):
        return []
    return [
        intern_declared_state(builder, machine, cls, None)
        for cls in machine.extension.declared_states
        if isinstance(cls, type)
    ]


cdef dict group_supplied_states(Machine machine):
    cdef dict states_by_name = {}
    for state in get_declared_instances(machine):
        states_by_name.setdefault(get_state_name(state), []).append(state)
    return states_by_name


# References


cdef tuple build_reference(StateTableBuilder builder, object obj, ValueCategory category):
    """Return `(reference_type, key)` for `obj`, or None if it cannot be referenced from this capture."""
    cdef Capture capture = builder.capture
    cdef Py_ssize_t row_index
    if category == CATEGORY_WORLD:
        return ("world", None) if obj is capture.world else None
    if category == CATEGORY_MESSAGE:
        row_index = get_or_add_message_row(builder, obj)
        return None if row_index < 0 else ("message", row_index - capture.posted_count)
    if category == CATEGORY_TASK:
        is_skipped = capture.world is not None and obj in capture.world.script_tasks
        return ("task", None) if is_skipped or (<Task>obj).status == TASK_CANCELLED else None
    if category == CATEGORY_STATE:
        return "state", build_state_reference(builder, obj)
    if category == CATEGORY_SWARM and capture.swarms is not None:
        return get_swarm_codec().swarming.get_reference_key(capture.world, obj)
    if category == CATEGORY_REFERENCE or category == CATEGORY_SWARM:
        return None
    cdef Machine machine = obj if category == CATEGORY_MACHINE else find_machine_by_owner(builder, obj)
    if machine is None:
        return None
    if is_captured(capture, machine):
        return "machine" if machine is obj else "entity", encode_entity_id(capture, machine)
    if capture.world is None or machine.context is not capture.world:
        return None
    removed_index = builder.removed_machines.setdefault(
        id(machine), (len(builder.removed_machines), machine)
    )[0]
    return "removed_machine" if machine is obj else "removed", removed_index


cdef inline object encode_entity_id(Capture capture, Machine machine):
    return None if capture.world is None else encode_int64(machine._id)


cdef tuple build_state_reference(StateTableBuilder builder, object state):
    """Return the entity id of the machine that provides `state`, or None, and the state's table index."""
    cdef HookCache hooks = get_state_hooks(state)
    if is_shared_instance(state):
        cls = hooks.cls if hooks.shared_instance is state else hooks.sealed_service_key
        return None, intern_declared_state(builder, None, cls, None)
    if id(state) not in get_state_providers(builder):
        return None, intern_declared_state(builder, None, state, None)
    machine, key = builder.state_providers[id(state)]
    return encode_entity_id(builder.capture, machine), intern_state_key(builder, machine, key)
