# Machine configuration, and resolution of the initial state.


cdef int configure_machine(
    Machine machine, object owner, object initial, object global_state, object graph
) except -1:
    cdef CompiledGraph compiled_graph = None
    cdef MachineExtension extension
    if machine._owner is not None or machine.flags:
        raise UsageError("A StateMachine can be initialized only once. Create a new one.")
    check_unsubscripted(owner)
    if is_state_class(owner):
        name = owner.__name__
        raise TypeError(f"The owner comes first: StateMachine(owner, {name}), or initial={name}.")
    if initial is not None and not (graph is not None and isinstance(initial, History)):
        check_state_ref(initial)
    if global_state is not None:
        check_state_ref(global_state)
    if graph is not None:
        if not hasattr(graph, "_compile"):
            raise TypeError(f"graph must be a Graph, not {graph!r}.")
        compiled_graph = <CompiledGraph?>graph._compile()
        bind_compiled_graph(machine, compiled_graph)
    if global_state is not None:
        extension = prepare_config_update(machine)
        extension.global_state = extension.initial_global_state = global_state
    machine._owner, machine.initial = machine if owner is None else owner, initial
    if lookup_class_attribute(Py_TYPE(owner), "_pass_to_states") != NULL:
        machine.flags |= MACHINE_OWNER_INTERCEPTS
    return 0


cdef int bind_compiled_graph(Machine machine, CompiledGraph compiled_graph) except -1:
    """Bind `machine`, which must have no active state, to `compiled_graph`."""
    if not compiled_graph.has_occupancy_trackers:
        create_occupancy_trackers(compiled_graph)
    if compiled_graph.nested or machine.flags & MACHINE_NESTED:
        get_writable_extension(machine).active = [] if compiled_graph.nested else None
    machine.node = compiled_graph.root
    machine.flags = (
        machine.flags & ~(MACHINE_NESTED | MACHINE_NEEDS_POLLING)
        | MACHINE_NESTED * compiled_graph.nested
        | MACHINE_NEEDS_POLLING * compiled_graph.needs_polling
    )
    if compiled_graph.has_constraints or compiled_graph.has_always_edges or compiled_graph.buffers:
        machine.flags |= MACHINE_NEEDS_RECHECKS
    return 0


cdef tuple resolve_initial_state(Machine machine, object ref):
    """Return the (state, node) to start in: `ref`, else `machine.initial`, else the graph's initial state."""
    cdef Node node
    if ref is None:
        ref = machine.initial
    resolve_global_state(machine)
    if machine.node is None:
        return None if ref is None else resolve_state(machine, ref), None
    node = machine.node.compiled_graph.root.initial if ref is None else resolve_node(machine, ref)
    state = resolve_node_state(machine, node, ref)
    check_entries(machine, node, state)
    return state, node


cdef int start_machine(Machine machine, object ref) except -1:
    state, node = resolve_initial_state(machine, ref)
    return run_or_defer_operation(machine, start_operation, state, node)
