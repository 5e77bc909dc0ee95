# Resolving a state reference (an instance, a class or a name) to a state instance and its node.

cdef object history_class = History


cdef int declare_machine_state(Machine machine, object ref, str name) except -1:
    """Declare the state class or instance `ref` in `machine`. On a name conflict, the earlier state wins."""
    cdef StateIndex state_index = None if machine.extension is None else machine.extension.state_index
    if state_index is None or state_index.is_shared:
        state_index = (
            create_state_index([], [])
            if state_index is None
            else create_state_index(state_index.declared_states, state_index.aliases)
        )
        set_state_index(machine, state_index)
    state_index.add_state(ref, ref, name)
    state_index.declared_states.append(ref)
    state_index.aliases.append(name)
    return 0


cdef int declare_machine_states(Machine machine, list refs, list names) except -1:
    """Declare `refs` under `names`. Machines whose first declarations are the same share one StateIndex."""
    if has_added_states(machine) or not refs:
        for ref, name in zip(refs, names):
            declare_machine_state(machine, ref, name)
        return 0
    return set_state_index(machine, get_shared_state_index(refs, names))


cdef StateIndex get_shared_state_index(list refs, list names):
    cdef HookCache hooks = get_class_hooks(refs[0] if isinstance(refs[0], type) else type(refs[0]))
    cdef StateIndex state_index
    with cython.critical_section(hooks):
        recent_indexes = hooks.recent_state_indexes or ()
    for reference in recent_indexes:
        state_index = reference()
        if state_index is not None and state_index.aliases == names:
            if all([ref is declared for ref, declared in zip(refs, state_index.declared_states)]):
                return state_index
    state_index = create_state_index(refs, names)
    state_index.is_shared = True
    enable_deferred_refcount(state_index)
    recent_indexes = (PyWeakref_NewRef(state_index, None), *recent_indexes[:CONFIG_TEMPLATE_COUNT - 1])
    with cython.critical_section(hooks):
        hooks.recent_state_indexes = recent_indexes
    return state_index


cdef StateIndex create_state_index(list refs, list names):
    cdef StateIndex state_index = StateIndex()
    state_index.declared_states, state_index.aliases = refs[:], names[:]
    for ref, name in zip(refs, names):
        state_index.add_state(ref, ref, name)
    return state_index


cdef int declare_new_states(Machine machine, tuple refs) except -1:
    """Declare those of `refs` that are new. On a name conflict, raise `ValueError` and declare none."""
    cdef dict refs_by_name = {}
    for ref in refs:
        check_state_ref(ref)
        if is_state_name(ref) and not has_type(ref, state_base_class):
            raise TypeError(f"add_state takes state classes and instances, not the bare name {ref!r}.")
        name = get_state_name(ref)
        if (
            refs_by_name.setdefault(
                name, ref if find_added_state(machine, name) is None else find_added_state(machine, name)
            )
            is not ref
        ):
            raise ValueError(f"Two states are named {name!r}. Give one of them another `name`.")
    names = [name for name in refs_by_name if find_added_state(machine, name) is None]
    return declare_machine_states(machine, [refs_by_name[name] for name in names], names)


cdef inline object find_added_state(Machine machine, object ref):
    return machine.extension.state_index.find_first(ref) if has_added_states(machine) else None


cdef object find_declared_state(Machine machine, object ref):
    """Return the class or instance declared for `ref`, by `add_state` or else by the graph, or None."""
    declared = find_added_state(machine, ref)
    if machine.node is None or (declared is not None and (declared is ref or not isinstance(ref, type))):
        return declared
    cdef Node node = find_node(machine.node.compiled_graph, ref, get_hook_node(machine))
    if node is None:
        return None if machine.node.compiled_graph.state_index.is_ambiguous_class(ref) else declared
    if node.is_class_declared:
        return node.declared if declared is None else declared
    return None if is_ambiguous_class(machine, ref, node) else node.declared


cdef bint is_ambiguous_class(Machine machine, object cls, Node node) except -1:
    """Return whether `add_state` declared instances of `cls` other than the one at `node`."""
    if not has_added_states(machine) or node.is_class_declared or not isinstance(cls, type):
        return False
    declared = machine.extension.state_index.find_first(cls)
    return machine.extension.state_index.is_ambiguous_class(cls) or (
        declared is not None and declared is not node.declared
    )


cdef object find_state_by_name(Machine machine, object name):
    declared = find_declared_state(machine, name)
    if declared is not None:
        return declared
    known_names = [] if machine.node is None else list(machine.node.compiled_graph.state_index.values_by_name)
    if has_added_states(machine):
        known_names += machine.extension.state_index.values_by_name
    if is_foreign_enum_member(machine, name):
        raise UnknownStateError(f"There is no state {name!r}. That name belongs to a member of another Enum.")
    if machine.node is not None and "/" in name_to_string(name):
        known_names = list(machine.node.compiled_graph.nodes_by_path)
    name_text = name_to_string(name)
    raise UnknownStateError(
        f"There is no state named {name_text!r}. {format_name_suggestion(name_text, known_names)} "
        "A name must be declared, with add_state or in the graph."
    )


cdef bint is_foreign_enum_member(Machine machine, object ref) except -1:
    """Return whether the unresolved Enum member `ref` has the name of a state declared with another Enum."""
    if not has_type(ref, enum_base_class):
        return False
    if (
        machine.node is not None
        and machine.node.compiled_graph.state_index.find_by_enum_member(ref) is not None
    ):
        return True
    return has_added_states(machine) and machine.extension.state_index.find_by_enum_member(ref) is not None


cdef object get_state_instance(Machine machine, object declared, Node node):
    """Return the machine's instance of the class or instance `declared`. `node` is its node, or None."""
    cdef bint is_class = isinstance(declared, type)
    cdef HookCache hooks = get_class_hooks(declared) if is_class else get_node_hooks(node, declared)
    if hooks.is_shared and is_class:
        return services.get(declared) if hooks.shared_instance is None else hooks.shared_instance
    key = None if hooks.is_shared else get_unshared_key(declared, node)
    if key is None:
        return declared
    cdef MachineExtension extension = get_writable_extension(machine)
    state = None if extension.unshared_states is None else extension.unshared_states.get(key)
    if state is None:
        state = create_unshared_state(declared)
        extension.unshared_states = extension.unshared_states or {}
        state = extension.unshared_states.setdefault(key, state)
    return state


cdef inline object get_unshared_key(object declared, Node node):
    """Return the key of `declared` in `unshared_states`, or None if the instance is used without a copy."""
    if node is not None and node.declared is declared and (node.is_ambiguous or not node.is_class_declared):
        return node
    return declared if isinstance(declared, type) else None


cdef inline object get_key_declaration(object key):
    return (<Node>key).declared if type(key) is Node else key


cdef object create_unshared_state(object declared):
    check_stack()
    if not isinstance(declared, type):
        return copy_prototype(declared, is_runtime_object)
    state = services._create_unshared_state(declared)
    if not has_type(state, state_base_class):
        raise TypeError(
            f"The factory registered for {declared.__name__} returned {state!r}; expected a State."
        )
    return state


def is_runtime_object(obj):
    """Return whether `obj` is a world, a machine or an entity."""
    return isinstance(obj, (RuntimeContext, Machine)) or isinstance(getattr(obj, "fsm", None), Machine)


cdef object resolve_state_slow_path(Machine machine, object ref):
    if find_current_hook_cache(<object>Py_TYPE(ref)) != NULL:
        return ref
    declared = find_added_state(machine, ref) if machine.node is None else None
    if declared is not None:
        return get_state_instance(machine, declared, None)
    if isinstance(ref, type):
        declared = find_declared_state(machine, ref)
    elif is_state_name(ref):
        declared = find_state_by_name(machine, ref)
    else:
        check_state_ref(ref)
        return ref
    if declared is None:
        return get_state_instance(machine, ref, None)
    cdef Node node = None
    if machine.node is not None and find_added_state(machine, ref) is None:
        node = find_node(machine.node.compiled_graph, ref, get_hook_node(machine))
    return get_state_instance(machine, declared, node)


cdef Node resolve_node(Machine machine, object ref):
    """Return the node for `ref`. The machine must have a graph."""
    cdef Node node = None
    if not has_added_states(machine) or find_added_state(machine, ref) is None:
        node = find_node(machine.node.compiled_graph, ref, get_hook_node(machine))
    if node is not None and not is_ambiguous_class(machine, ref, node):
        return node
    if not has_type(ref, history_class):
        return resolve_instance_node(machine, resolve_state_slow_path(machine, ref))
    state, fallback = ref.state, ref.default
    check_state_ref(state)
    if fallback is not None:
        check_state_ref(fallback)
    node = resolve_node(machine, state)
    if not node.records_history:
        raise GraphError(
            f"Graph {node.compiled_graph.name!r} records no history for {get_state_name(ref.state)!r}. "
            f"Declare an edge to it, as in allow(source, {ref!r})."
        )
    cdef Node default = None
    if fallback is not None:
        default = find_node(node.compiled_graph, fallback, node) or resolve_node(machine, fallback)
    if default is not None and not has_descendant(node, default):
        raise GraphError(f"The default of {ref!r} must be inside {node.name!r}, and {default.name!r} is not.")
    return node.create_history_node(ref.deep, default)


cdef Node resolve_instance_node(Machine machine, object state):
    cdef CompiledGraph compiled_graph = machine.node.compiled_graph
    cdef Node node = find_node(compiled_graph, state, get_hook_node(machine))
    if node is not None:
        return node
    key = find_instance_key(machine, state)
    if type(key) is Node:
        return key
    if has_added_states(machine) and matches_declaration(
        machine, state, find_added_state(machine, get_state_name(state))
    ):
        name_only_nodes = [
            node
            for node in compiled_graph.state_index.values_by_name.get(get_state_name(state), ())
            if node.is_name_only
        ]
        if name_only_nodes:
            return find_nearest_node(name_only_nodes, get_hook_node(machine), state)
    cls = type(state) if key is None else key
    if cls in compiled_graph.state_index.value_by_class:
        return find_node(compiled_graph, cls, get_hook_node(machine))
    if compiled_graph.strict:
        name = get_state_name(state)
        qualifier = "this instance of " * (name in compiled_graph.state_index.values_by_name)
        raise UndeclaredStateError(
            f"Graph {compiled_graph.name!r} does not declare {qualifier}{name!r}. "
            "Add it to the graph, or build the graph with strict=False."
        )
    return compiled_graph.undeclared_node


cdef object find_instance_key(Machine machine, object state):
    """Return the class or `get_unshared_key` for which `state` was created, or None for other instances."""
    cdef HookCache hooks = get_state_hooks(state)
    if machine.extension is not None and machine.extension.unshared_states is not None:
        for key, instance in machine.extension.unshared_states.items():
            if instance is state:
                return key
    if hooks.shared_instance is state:
        return hooks.cls
    if hooks.sealed_instance is state:
        return hooks.sealed_service_key
    return service_key_by_instance_id.get(id(state)) if service_key_by_instance_id else None


cdef bint matches_declaration(Machine machine, object state, object declared) except -1:
    """Return whether `state` is `declared`, a copy of it, or an instance that represents that class."""
    if state is None or declared is None or state is declared:
        return state is declared
    if declared is type(state) and get_state_hooks(state).shared_instance is state:
        return True
    key = find_instance_key(machine, state)
    if declared is (type(state) if key is None else get_key_declaration(key)):
        return True
    return isinstance(declared, type) and get_class_hooks(declared).shared_instance is state


cdef list get_declared_instances(Machine machine):
    """Return the distinct state instances that were passed to the machine's constructor and `add_state`."""
    initial = None if is_prototype(machine, machine.initial) else machine.initial
    refs = (
        [initial]
        if machine.extension is None
        else [*(machine.extension.declared_states or ()), initial, machine.extension.initial_global_state]
    )
    return list({id(ref): ref for ref in refs if isinstance(ref, State)}.values())


cdef bint is_prototype(Machine machine, object ref) except -1:
    """Return whether `ref` is an unshared instance in the graph, of which each machine uses its own copy."""
    if machine.node is None or not has_type(ref, state_base_class) or get_state_hooks(ref).is_shared:
        return False
    return machine.node.compiled_graph.state_index.find_all(ref) is not None


cdef inline bint has_added_states(Machine machine) noexcept:
    return machine.extension is not None and machine.extension.state_index is not None


cdef inline bint has_unshared_states(Machine machine) noexcept:
    return machine.extension is not None and machine.extension.unshared_states is not None


cdef inline bint can_use_shared_instance(Machine machine, PyObject* hooks) noexcept:
    """Return whether a class resolves directly to the shared instance in `hooks`, which must be current."""
    if has_added_states(machine) and machine.extension.state_index.has_instances:
        return False
    return (<HookCache>hooks).is_shared and (<HookCache>hooks).shared_instance is not None


cdef inline object resolve_state(Machine machine, object ref):
    """Return the state instance that the instance, class or name `ref` resolves to in `machine`."""
    cdef PyObject* cls = <PyObject*>ref
    cdef PyObject* hooks = NULL
    if not isinstance(ref, type) and has_added_states(machine):
        cls = find_unique_indexed_value(<StateIndex><PyObject*>machine.extension.state_index, ref)
    if machine.node is None and cls != NULL and isinstance(<object>cls, type):
        hooks = find_current_hook_cache(<object>cls)
    if hooks != NULL and can_use_shared_instance(machine, hooks):
        return (<HookCache>hooks).shared_instance
    return resolve_state_slow_path(machine, ref)


cdef object resolve_global_state(Machine machine):
    return (
        None
        if machine.extension is None or machine.extension.global_state is None
        else resolve_state(machine, machine.extension.global_state)
    )


cdef inline object get_node_state(Machine machine, Node node):
    """Return the default instance that the machine enters at `node`, or None for a history node."""
    if node.is_class_declared:
        refresh_hook_cache(node.hooks)
        if can_use_shared_instance(machine, <PyObject*>node.hooks):
            return node.hooks.shared_instance
    return None if node.declared is None else get_node_state_slow_path(machine, node)


cdef object get_node_state_slow_path(Machine machine, Node node):
    """Return the instance for `node`, where `add_state` may override the node's class or bare name."""
    declared = (
        find_added_state(machine, node.declared if node.is_class_declared else node.name)
        if node.is_class_declared or node.is_name_only
        else None
    )
    return get_state_instance(machine, node.declared if declared is None else declared, node)


cdef inline object resolve_node_state(Machine machine, Node node, object ref):
    """Return the instance to enter at `node`, which `ref` resolved to."""
    if ref is None or ref is node.declared or node.history:
        return get_node_state(machine, node)
    if node.declared is None or has_type(ref, state_base_class) or find_added_state(machine, ref) is not None:
        return resolve_state_slow_path(machine, ref)
    return get_node_state(machine, node)
