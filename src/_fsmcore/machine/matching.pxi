# Finding the active states that a reference matches.


cdef object resolve_state_pattern(Machine machine, object ref):
    """Return the `matches_state_pattern` pattern for `ref`: a class, an instance, or the nodes of a name."""
    if isinstance(ref, type):
        check_state_ref(ref)
        return ref
    if not is_state_name(ref) or find_added_state(machine, ref) is not None:
        return resolve_state_slow_path(machine, ref)
    cdef list nodes = (
        None
        if machine.node is None
        else find_relative_nodes(machine.node.compiled_graph, ref, get_hook_node(machine))
    )
    if nodes is not None:
        return nodes
    return [] if is_foreign_enum_member(machine, ref) else resolve_state_slow_path(machine, ref)


cdef bint is_state_name_known(Machine machine, object name) except -1:
    return find_added_state(machine, name) is not None or (
        machine.node is not None and find_candidate_nodes(machine.node.compiled_graph, name) is not None
    )


cdef inline bint matches_state_pattern(Machine machine, Activation activation, object pattern) except -1:
    """Return whether `activation` matches `pattern` as in `is_in`, where a class matches its subclasses."""
    if activation.state is None:
        return False
    if type(pattern) is not list:
        return (isinstance(pattern, type) and has_type(activation.state, pattern)) or matches_declaration(
            machine, activation.state, pattern
        )
    for node in <list>pattern:
        if node is activation.node or (
            activation.node is None and matches_declaration(machine, activation.state, (<Node>node).declared)
        ):
            return True
    return False


cdef Activation find_matching_activation(Machine machine, object pattern):
    """Return the outermost activation in the top stack level that matches `pattern`, or None."""
    if not machine.flags & MACHINE_NESTED:
        if matches_state_pattern(machine, machine, pattern):
            return machine
        return None
    if type(pattern) is list:
        for node in <list>pattern:
            sub_activation = find_sub_activation(machine.extension.active, <Node>node)
            if sub_activation is not None and (<Activation>sub_activation).state is not None:
                return <Activation>sub_activation
        return None
    for sub_activation in machine.extension.active:
        if matches_state_pattern(machine, <Activation>sub_activation, pattern):
            return <Activation>sub_activation
    return None


cdef Activation resolve_activation(Machine machine, object ref):
    """Return the active, global or paused activation of `ref`. If ambiguous, use the nearest to the hook."""
    cdef Node origin = get_hook_node(machine)
    cdef Activation activation = (
        None if origin is None else find_sub_activation(machine.extension.active, origin)
    )
    if activation is not None and activation.state is ref:
        return activation
    pattern = resolve_state_pattern(machine, ref)
    activation = find_matching_activation(machine, pattern)
    if activation is not None and machine.flags & MACHINE_NESTED and activation.node.is_ambiguous:
        nodes = [
            (<Activation>sub_activation).node
            for sub_activation in machine.extension.active
            if matches_state_pattern(machine, sub_activation, pattern)
        ]
        return find_sub_activation(machine.extension.active, find_nearest_node(nodes, origin, ref))
    if activation is not None:
        return activation
    if machine.extension is not None:
        for activation in [machine.global_activation, *reversed(machine.extension.stack or [])]:
            if activation is not None and matches_state_pattern(machine, activation, pattern):
                return activation
    raise ValueError(
        f"{get_state_name(ref)!r} is not active in {describe_machine(machine)}. Check with is_in first."
    )
