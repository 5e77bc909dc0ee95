# Shared logic of all traversals of user data: detection of constants, entities, states and messages.

cdef object state_class = State


cdef class ObjectTraversal:
    """One traversal of the payloads and attributes of a capture. Its lookup tables are built lazily."""

    cdef Capture capture
    cdef int depth
    cdef dict type_infos
    cdef object last_class
    cdef TypeInfo last_type_info
    cdef list visited_objects  # the mutable objects visited, kept alive so that their ids are not reused
    cdef dict machines_by_owner  # id(owner) -> its machine
    cdef dict aliases  # id(object) -> (machine, attribute path from the machine's owner, object)
    # id(instance) -> (machine, key), for each state instance that a machine or its graph provides.
    cdef dict state_providers
    cdef dict message_indices  # id(message) -> its row index

    def __cinit__(self):
        self.type_infos, self.visited_objects = {}, []


@cython.final
cdef class ModificationGuard:
    """A context manager around a traversal that may run user code.

    It prevents a frame from starting, and raises SnapshotError on exit if the context was modified.
    """

    cdef RuntimeContext context
    cdef tuple initial_counters

    def __init__(self, RuntimeContext context not None):
        self.context = context

    def __enter__(self):
        self.initial_counters = get_modification_counters(self.context)
        self.context.nesting_depth += 1

    def __exit__(self, error_type, error, traceback):
        self.context.nesting_depth -= 1
        if get_modification_counters(self.context) != self.initial_counters:
            raise SnapshotError(
                "The world changed while it was being saved. Other threads may call only world.post."
            )


cdef tuple get_modification_counters(RuntimeContext context):
    return (
        context.transition_count,
        context.queue.next_sequence_number,
        context.queue.size,
        context.entity_table and context.entity_table.count,
    )


cdef object wrap_payload_error(object error, Message msg):
    return wrap_snapshot_error(error, f"Cannot save the data of a message of kind {msg._kind!r}")


cdef object wrap_attribute_error(object error, object state):
    return wrap_snapshot_error(error, f"Cannot save the attributes of {get_state_name(state)!r}")


cdef inline TypeInfo get_type_info(ObjectTraversal traversal, object obj):
    return (
        traversal.last_type_info
        if type(obj) is traversal.last_class
        else get_class_type_info(traversal, type(obj))
    )


cdef TypeInfo get_class_type_info(ObjectTraversal traversal, object cls):
    cdef TypeInfo type_info = traversal.type_infos.get(id(cls))
    if type_info is None:
        type_info = traversal.type_infos[id(cls)] = load_type_info(cls)
        traversal.type_infos[type_info] = cls  # Keep the class alive, so that its id is not reused.
    traversal.last_class, traversal.last_type_info = cls, type_info
    return type_info


cdef inline int increment_depth(ObjectTraversal traversal) except -1:
    traversal.depth += 1
    if traversal.depth > MAX_VALUE_DEPTH:
        raise SnapshotError(f"the data is nested more than {MAX_VALUE_DEPTH} levels deep")
    return check_stack()


cdef inline bint is_small_constant(ObjectTraversal traversal, object value) except -1:
    cdef int budget = MAX_CONSTANT_SIZE
    return is_primitive(value) or is_constant_within_limit(traversal, value, &budget)


cdef bint is_constant_within_limit(ObjectTraversal traversal, object value, int* budget) except -1:
    budget[0] -= 1
    if budget[0] < 0:
        return False
    if is_primitive(value):
        return True
    cdef TypeInfo type_info = get_type_info(traversal, value)
    if type_info.category <= CATEGORY_OPAQUE_CONSTANT or type_info.category > CATEGORY_FROZEN_DATACLASS:
        return type_info.category <= CATEGORY_OPAQUE_CONSTANT
    if type_info.category != CATEGORY_FROZEN_DATACLASS:
        for item in value:
            if not is_constant_within_limit(traversal, item, budget):
                return False
        return True
    for name in type_info.slot_names:
        if not is_constant_within_limit(traversal, get_raw_attribute(value, name), budget):
            return False
    if type_info.has_dict:
        for item in (<dict>PyObject_GenericGetDict(value, NULL)).values():
            if not is_constant_within_limit(traversal, item, budget):
                return False
    return True


cdef object borrow_state_attributes(ObjectTraversal traversal, object state):
    """Return the result of `get_state_attributes`, possibly without copying. Callers must not mutate it."""
    if get_type_info(traversal, state).is_dict_only:
        return strip_orig_class(PyObject_GenericGetDict(state, NULL))
    return (
        get_state_attributes(state) if has_setstate(state) else strip_orig_class(get_state_attributes(state))
    )


cdef inline bint has_setstate(object state) except -1:
    """Return whether `state` defines `__setstate__`, in which case its saved attributes may be any value."""
    return lookup_class_attribute(Py_TYPE(state), "__setstate__") != NULL


# Entities and their attributes


cdef Machine find_machine_by_owner(ObjectTraversal traversal, object obj):
    """Return the machine whose owner is `obj`, or None."""
    cdef Machine machine = find_attached_machine(obj)
    cdef Py_ssize_t index
    if machine is not None:
        return machine
    if traversal.machines_by_owner is None:  # An owner need not have an `fsm` attribute.
        traversal.machines_by_owner = {}
        for index in range(traversal.capture.machine_count):
            machine = <Machine>traversal.capture.machines[index].machine
            traversal.machines_by_owner[id(machine._owner)] = machine
    return traversal.machines_by_owner.get(id(obj))


cdef Machine find_attached_machine(object obj):
    """Return `obj.fsm` if it is a machine that `obj` owns, or None. `__getattr__` is not called."""
    machine = get_raw_attribute(obj, "fsm")
    return machine if isinstance(machine, Machine) and (<Machine>machine)._owner is obj else None


cdef inline bint can_be_entity(ValueCategory category) noexcept:
    return category == CATEGORY_DATACLASS or category == CATEGORY_OTHER


cdef dict get_owner_aliases(ObjectTraversal traversal):
    """Return the owners, and the mutable objects within three attribute accesses of an owner, by id."""
    if traversal.aliases is not None:
        return traversal.aliases
    cdef list level = [], next_level
    cdef Py_ssize_t index
    cdef TypeInfo type_info
    cdef Machine machine
    cdef dict aliases = {}
    for index in range(traversal.capture.machine_count):
        machine = <Machine>traversal.capture.machines[index].machine
        aliases[id(machine._owner)] = (machine, (), machine._owner)
        level.append((machine, (), machine._owner))
    for _ in range(3):
        next_level = []
        for machine, path, parent in level:
            for name, attribute in list(get_object_fields(parent, get_type_info(traversal, parent)).items()):
                if is_primitive(attribute) or type(name) is not str or id(attribute) in aliases:
                    continue
                type_info = get_type_info(traversal, attribute)
                if CATEGORY_LIST <= type_info.category <= CATEGORY_OTHER and not (
                    can_be_entity(type_info.category) and find_attached_machine(attribute) is not None
                ):
                    entry = aliases[id(attribute)] = (machine, (*path, name), attribute)
                    if can_be_entity(type_info.category):
                        next_level.append(entry)
        level = next_level
    traversal.aliases = aliases
    return aliases


cdef bint has_visited_alias(ObjectTraversal traversal) except -1:
    """Return whether the finished `traversal` visited an owner alias as ordinary data.

    An object with only one reference besides `visited_objects` cannot be an alias, so it is not looked up.
    """
    cdef Py_ssize_t index
    for index in range(len(traversal.visited_objects)):
        if get_refcount(get_list_item(<PyObject*>traversal.visited_objects, index)) > 2:
            if id(traversal.visited_objects[index]) in get_owner_aliases(traversal):
                return True
    return False


cdef object resolve_alias_path(ObjectTraversal traversal, Machine machine, object path, object fallback):
    """Return the object at `path` from the owner of `machine`, or `fallback` if it is missing or retyped."""
    target = machine._owner
    for name in path:
        target = get_object_fields(target, get_type_info(traversal, target)).get(name)
    return target if type(target) is type(fallback) else fallback


# States


cdef inline bint is_state_instance(object ref) noexcept:
    if ref is None or isinstance(ref, type):
        return False
    return PyObject_TypeCheck(ref, <PyTypeObject*>state_class)


cdef inline bint is_unshared_instance(object ref) except -1:
    return is_state_instance(ref) and not get_state_hooks(ref).is_shared


cdef dict get_state_providers(ObjectTraversal traversal):
    if traversal.state_providers is not None:
        return traversal.state_providers
    cdef dict states = {}
    cdef set visited_graphs = set()
    cdef Py_ssize_t index
    cdef Machine machine
    cdef Node node
    for index in range(traversal.capture.machine_count):
        machine = <Machine>traversal.capture.machines[index].machine
        if machine.node is not None and machine.node.compiled_graph not in visited_graphs:
            visited_graphs.add(machine.node.compiled_graph)
            for node in machine.node.compiled_graph.nodes:
                if is_declared(node) and not node.is_class_declared:
                    states[id(node.declared)] = (machine, node)
        for key, state in list_machine_states(machine):
            if not is_shared_instance(state):
                states.setdefault(id(state), (machine, key))
    traversal.state_providers = states
    return states


cdef list list_machine_states(Machine machine):
    """Return `(key, instance)` for each state that `machine` instantiated or was passed as an instance."""
    cdef list unshared_states = (
        []
        if machine.extension is None or machine.extension.unshared_states is None
        else list(machine.extension.unshared_states.items())
    )
    return (
        unshared_states + [(state, state) for state in get_declared_instances(machine)]
        if can_have_state_instances(machine)
        else unshared_states
    )


cdef inline bint can_have_state_instances(Machine machine) noexcept:
    if machine.extension is not None and (
        machine.extension.declared_states is not None
        or is_state_instance(machine.extension.initial_global_state)
    ):
        return True
    return is_state_instance(machine.initial)


cdef list list_unshared_states(Machine machine):
    """Return the entries of `list_machine_states` whose attributes are saved."""
    return [
        (key, state)
        for key, state in list_machine_states(machine)
        if key is not state or not get_state_hooks(state).is_shared
    ]


cdef inline bint is_shared_instance(object state) except -1:
    """Return whether `state` is the shared or sealed instance of its class."""
    cdef HookCache hooks = get_state_hooks(state)
    return hooks.shared_instance is state or hooks.sealed_instance is state


cdef bint is_supplied_instance(Machine machine, object state) except -1:
    """Return whether `state` is in `get_declared_instances(machine)`."""
    if state is machine.initial or machine.extension is None:
        return state is machine.initial
    if state is machine.extension.initial_global_state or machine.extension.state_index is None:
        return state is machine.extension.initial_global_state
    return machine.extension.state_index.find_all(state) is not None


# Messages


cdef Py_ssize_t get_or_add_message_row(ObjectTraversal traversal, Message msg) except -2:
    """Return the row index of `msg`, which user data references, or -1 if it is pending outside the capture.

    A message that is no longer pending, or that belongs to a restarted `run`, gets a new detached row.
    """
    cdef Capture capture = traversal.capture
    cdef Py_ssize_t index
    if traversal.message_indices is None:
        traversal.message_indices = {
            id(<object>capture.messages[index].message): index for index in range(capture.message_count)
        }
    if id(msg) not in traversal.message_indices and (
        not msg.flags & MESSAGE_PENDING or is_restarted_run_timer(capture, msg)
    ):
        traversal.message_indices[id(msg)] = capture.message_count
        capture_detached_message(capture, msg)
    return traversal.message_indices.get(id(msg), -1)


cdef bint is_restarted_run_timer(Capture capture, Message msg) except -1:
    """Return whether `msg` is a timer of a `run` coroutine in `capture` that restarts on load."""
    if msg.role != ROLE_TIMER or msg.mailbox == NULL or not is_coroutine_message(msg):
        return False
    return is_captured(capture, get_activation_machine(<Activation>msg.mailbox))


cdef inline bint is_captured(Capture capture, Machine machine) noexcept:
    return (
        <PyObject*>machine == capture.machines[0].machine
        if capture.world is None
        else machine.context is capture.world and machine._slot >= 0
    )
