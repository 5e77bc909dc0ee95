# Checking that a strict graph has an edge for a `change_state` call.


cdef bint is_change_allowed(Machine machine, Node target) except -1:
    if machine.node is None or not machine.node.compiled_graph.strict:
        return True
    target = get_effective_target(target)
    if target in machine.node.compiled_graph.root.allowed_targets and not is_in_terminal_state(machine):
        return True
    if not machine.flags & MACHINE_NESTED:
        return machine.state is not None and target in machine.node.allowed_targets
    # The edge usually starts in the target's own region, so a scan of every region is the last resort.
    cdef SubActivation sub_activation = (
        find_region_leaf(machine.extension.active, target) if target.in_region else None
    )
    while sub_activation is not None:
        if has_edge_to(machine, sub_activation.node, target):
            return True
        sub_activation = sub_activation.parent
    for sub_activation in machine.extension.active:
        if has_edge_to(machine, sub_activation.node, target):
            return True
    return False


cdef inline bint has_edge_to(Machine machine, Node source, Node target) except -1:
    if target in source.allowed_targets:
        return True
    return (
        source.included_any_node is not None
        and target in source.included_any_node.allowed_targets
        and has_included_any_edges(machine, source)
    )


cdef inline bint is_in_terminal_state(Machine machine) noexcept:
    """Return whether the machine, which must have a graph, is in a top-level final state."""
    if machine.flags & MACHINE_NESTED:
        return len(machine.extension.active) and (<SubActivation>machine.extension.active[0]).node.terminal
    return machine.node.terminal


cdef inline bint has_included_any_edges(Machine machine, Node node) except -1:
    """Return whether the active `node` has the ANY edges of an included graph that has not completed."""
    return node.included_any_node is not None and not is_complete(machine, node)


cdef inline int check_change_allowed(Machine machine, Node target) except -1:
    if machine.node is None or is_change_allowed(machine, target):
        return 0
    raise TransitionError(format_missing_edge_error(machine, target, describe_machine(machine)))


cdef str format_missing_edge_error(Machine machine, Node target, str machine_description):
    cdef CompiledGraph compiled_graph = machine.node.compiled_graph
    cdef Node leaf = get_current_node(machine)
    source_path, target_path = (
        get_display_path(leaf) if is_declared(leaf) else get_state_name(get_current_state(machine)),
        get_display_path(target),
    )
    if is_in_terminal_state(machine):
        return (
            f"{source_path!r} is a final state of graph {compiled_graph.name!r} and takes no edges, "
            f"so {machine_description} cannot transition to {target_path!r}. "
            "To restart the machine, call stop() and then start()."
        )
    allowed_paths = [
        get_display_path(node)
        for node in compiled_graph.nodes
        if is_declared(node) and is_change_allowed(machine, node)
    ]
    return (
        f"Graph {compiled_graph.name!r} has no edge from {source_path!r} to {target_path!r}, "
        f"so {machine_description} remains in its current state. "
        f"Allowed targets: {format_name_list(allowed_paths) or 'none'}. "
        f"To permit this, add allow({source_path!r}, {target_path!r})."
    )
