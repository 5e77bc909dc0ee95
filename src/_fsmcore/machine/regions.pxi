# Parallel regions, each of which has its own current leaf, previous state and timers.


cdef Py_ssize_t find_active_ancestor(list active, Node node) noexcept:
    """Return the index in `active` of `node` or of its nearest ancestor there. -1 if there is neither."""
    cdef PyObject* items = <PyObject*>active
    cdef PyObject* ancestor = <PyObject*>node
    cdef Py_ssize_t index
    while (<Node>ancestor).parent is not None:
        index = bisect_activations(active, (<Node>ancestor).index)
        if (
            index < get_list_size(items)
            and <PyObject*>(<Activation>get_list_item(items, index)).node == ancestor
        ):
            return index
        ancestor = <PyObject*>(<Node>ancestor).parent
    return -1


cdef SubActivation find_region_leaf(list active, Node node):
    """Return the first leaf at or below the nearest active ancestor of `node`, counting `node` itself.

    During a transition it is the deepest activation entered so far, or None if `active` is empty.
    """
    cdef PyObject* items = <PyObject*>active
    if get_list_size(items) == 0:
        return None
    cdef Py_ssize_t index = max(find_active_ancestor(active, node), 0)
    while index + 1 < get_list_size(items):
        if <PyObject*>(<SubActivation>get_list_item(items, index + 1)).parent != get_list_item(items, index):
            break
        index += 1
    return <SubActivation>get_list_item(items, index)


cdef SubActivation find_outside_regions(SubActivation sub_activation):
    """Return `sub_activation`, or its outermost parallel ancestor if it is in a region."""
    while sub_activation.node.in_region:
        sub_activation = sub_activation.parent
    return sub_activation


cdef inline Node get_hook_region_node(Machine machine):
    """Return the node of the state whose hook is running, if that is in a region."""
    cdef Node node = get_hook_node(machine)
    return node if node is not None and node.in_region else None


cdef inline Activation get_current_leaf(Machine machine):
    """Return the current leaf of the running hook's region, or else of the machine."""
    cdef Node node = get_hook_region_node(machine)
    return get_first_leaf(machine) if node is None else find_region_leaf(machine.extension.active, node)


cdef inline bint is_region_leaf(Node node) noexcept:
    return node is not None and node.in_region and is_leaf(node)


cdef SubActivation find_reverting_leaf(Machine machine, Node origin):
    """Return the leaf whose `previous` a `revert` from `origin` uses. None if it uses the machine's."""
    cdef SubActivation leaf = None
    if origin is not None and origin.in_region:
        leaf = find_region_leaf(machine.extension.active, origin)
    return leaf if leaf is not None and is_region_leaf(leaf.node) else None


cdef inline int set_region_previous(Machine machine, SubActivation entering, SubActivation exited) except -1:
    """Set the previous state of the leaf `entering`, which replaces the leaf `exited` (None if no leaf)."""
    if exited is None:
        entering.previous_state, entering.previous_node_index = machine._previous, machine.previous_node_index
    elif exited.node is entering.node:
        entering.previous_state, entering.previous_node_index = (
            exited.previous_state,
            exited.previous_node_index,
        )
    else:
        entering.previous_state, entering.previous_node_index = exited.state, exited.node.index
    return 0


cdef int derive_region_previous(Machine machine, SubActivation leaf) except -1:
    """Set the previous state of a leaf that a load or a graph migration adds.

    Use the machine's `previous`, unless that is the leaf itself or is in a sibling region.
    """
    cdef Node node = machine.node.compiled_graph.nodes[machine.previous_node_index]
    if get_ancestor(get_common_ancestor_depth(node, leaf.node), leaf.node).parallel or node is leaf.node:
        leaf.previous_state, leaf.previous_node_index = None, 0
        return 0
    return set_region_previous(machine, leaf, None)


cdef inline Node get_timer_owner_node(Machine machine, Message msg):
    """Return the node that owns the timer `msg`, if `msg` is being delivered and the node is in a region."""
    if msg is None or msg.role != ROLE_TIMER or not has_constraint_state(machine):
        return None
    cdef EdgeConstraintState constraint_state = machine.extension.constraint_state
    if constraint_state.current_buffered is not None and constraint_state.current_buffered.message is msg:
        return constraint_state.current_buffered.timer_owner
    return constraint_state.timer_owner if constraint_state.current_timer is msg else None
