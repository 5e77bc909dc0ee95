# In a nested graph, message dispatch and `always` edge selection bubble from each leaf to the first handler.

cdef enum:
    MAX_NESTING_DEPTH = 64


@cython.final
@cython.internal
@cython.freelist(8)
@cython.no_gc  # An instance lives only for one dispatch.
cdef class DispatchResult:
    """The edges and exceptions collected by one dispatch. A single edge, the usual case, needs no list."""

    cdef PyObject* message
    cdef SubActivation source_activation
    cdef Edge edge
    cdef list selected_edges  # (activation, edge) tuples, if more than one edge is selected.
    cdef list deferred_errors


cdef inline bint dispatch_nested(Machine machine, Message msg) except -1:
    """Bubble `msg` from each leaf, then take the selected edges together. Return whether it was handled."""
    cdef DispatchResult result = DispatchResult.__new__(DispatchResult)
    result.message = <PyObject*>msg
    cdef int handled = call_without_propagating(bubble_and_take_edges, machine, result, None)
    if handled < 0:
        result.deferred_errors = append_deferred_error(result.deferred_errors, fetch_exception(), machine)
    if result.deferred_errors is not None:
        raise_first_error(result.deferred_errors)
    return handled or machine.flags & MACHINE_STATE_CHANGED


cdef int bubble_and_take_edges(Machine machine, object operand, Node no_node) except -1:
    cdef DispatchResult result = <DispatchResult>operand
    if not bubble_message(machine, <Message>result.message, result) and result.edge is None:
        return False
    if result.message != <PyObject*>None:
        (<Message>result.message).flags |= MESSAGE_HANDLED
    if result.edge is not None:
        take_selected_edges(machine, result)
    return True


cdef inline bint bubble_message(Machine machine, Message msg, DispatchResult result) except -1:
    """Bubble `msg` from each leaf, collect edges in `result`, and return whether a hook handled it.

    An exception from `on_message` stops bubbling only from that leaf. One from a guard stops the dispatch.
    """
    # Leaves are in document order, so a visited ancestor is always the last one visited at its depth.
    cdef PyObject* visited[MAX_NESTING_DEPTH + 1]
    cdef int initialized_count = 0, handler_leaf_index = 0
    cdef Py_ssize_t index = 0
    cdef list active = machine.extension.active
    cdef bint handled = False
    cdef PyObject* current  # Borrowed: `active` references each leaf and all its ancestors.
    cdef PyObject* leaf
    cdef SubActivation sub_activation
    cdef Edge edge
    cdef Py_ssize_t end = len(active)
    cdef int last_node_index = INT_MAX
    cdef Node timer_owner = get_timer_owner_node(machine, msg)
    if timer_owner is not None:  # Visit only the leaves below the owner or its nearest active ancestor.
        index = find_active_ancestor(active, timer_owner)
        last_node_index = INT_MAX if index < 0 else (<Activation>active[index]).node.last_descendant_index
        index, end = max(index, 0), end if index < 0 else bisect_activations(active, last_node_index + 1)
    while index < end:
        current = get_list_item(<PyObject*>active, index)
        index += 1
        leaf = <PyObject*>(<SubActivation>current).node
        if not is_leaf(<Node>leaf) or not is_activation_active(machine, <SubActivation>current):
            continue
        while initialized_count <= (<Node>leaf).depth:
            visited[initialized_count] = NULL
            initialized_count += 1
        edge = None
        while current != <PyObject*>None and visited[(<SubActivation>current).node.depth] != current:
            visited[(<SubActivation>current).node.depth] = current
            if can_skip_activation(<SubActivation>current, msg):
                current = <PyObject*>(<SubActivation>current).parent
                continue
            sub_activation = <SubActivation>current
            if sub_activation.node.included_any_node is not None and has_included_any_edges(
                machine, sub_activation.node
            ):
                edge = select_node_edge(machine, sub_activation.node.included_any_node, msg)
            if edge is None and is_activation_active(machine, sub_activation):
                edge = select_node_edge(machine, sub_activation.node, msg)
            if edge is not None:
                break
            if not is_activation_active(machine, sub_activation):  # A guard changed the state.
                break
            if msg is not None and (
                sub_activation.activation_extension is not None or has_message_hook(sub_activation)
            ):
                machine.flags &= ~MACHINE_STATE_CHANGED
                try:
                    if call_message_hook(machine, sub_activation, msg):
                        handled, handler_leaf_index = True, (<Node>leaf).index
                        break
                except BaseException as error:
                    if should_abort_dispatch(error):
                        raise
                    result.deferred_errors = append_deferred_error(result.deferred_errors, error, machine)
                    handled |= machine.flags & MACHINE_STATE_CHANGED != 0
                    break
            if msg is not None and should_stop_bubbling(
                sub_activation.node, handler_leaf_index, last_node_index
            ):
                break
            current = <PyObject*>sub_activation.parent
        if current == <PyObject*>None and not (<Node>leaf).terminal and has_edges(machine.node, msg):
            edge = select_node_edge(machine, machine.node, msg)
        if edge is None:
            if msg is None and (<Node>leaf).in_region and are_ancestors_visited(active, index - 1, visited):
                index = bisect_activations(active, (<Node>leaf).next_always_index)
            continue
        handler_leaf_index = (<Node>leaf).index
        if result.edge is None:
            result.source_activation = <SubActivation>current
            result.edge = edge
        else:
            result.selected_edges = result.selected_edges or [(result.source_activation, result.edge)]
            result.selected_edges.append((<object>current, edge))
    return handled


cdef bint are_ancestors_visited(list active, Py_ssize_t index, PyObject** visited) noexcept:
    """Return whether `active[index]` and all its ancestors were visited, so only later nodes remain."""
    cdef PyObject* sub_activation = get_list_item(<PyObject*>active, index)
    while (
        sub_activation != <PyObject*>None
        and visited[(<SubActivation>sub_activation).node.depth] == sub_activation
    ):
        sub_activation = <PyObject*>(<SubActivation>sub_activation).parent
    return sub_activation == <PyObject*>None


cdef inline bint has_edges(Node node, Message msg) noexcept:
    return node.always_edges is not None if msg is None else node.message_edges is not None


cdef inline bint can_skip_activation(SubActivation sub_activation, Message msg) noexcept:
    """Return whether `sub_activation` has no edge, hook or coroutine that bubbling `msg` must visit."""
    if (
        has_edges(sub_activation.node, msg)
        or sub_activation.node.included_any_node is not None
        or sub_activation.state is None
        or sub_activation.paused
    ):
        return False
    if msg is None:
        return True
    if (
        sub_activation.activation_extension is not None
        or sub_activation.hooks.functions[HOOK_ON_MESSAGE] != NULL
        or sub_activation.node.parent.regions_first
    ):
        return False
    return get_type_version(<PyObject*>sub_activation.hooks.cls) == sub_activation.hooks.type_version


cdef inline bint has_message_hook(SubActivation sub_activation) noexcept:
    refresh_hook_cache(sub_activation.hooks)
    return sub_activation.state is not None and sub_activation.hooks.functions[HOOK_ON_MESSAGE] != NULL


cdef int take_selected_edges(Machine machine, DispatchResult result) except -1:
    """Take the selected edges whose source is still active. An edge from ANY has no source activation."""
    if result.selected_edges is not None:
        edges = [
            edge
            for sub_activation, edge in result.selected_edges
            if sub_activation is None or is_activation_active(machine, <SubActivation>sub_activation)
        ]
        return run_or_defer_operation(machine, take_edges, edges, None)
    if result.source_activation is not None and not is_activation_active(machine, result.source_activation):
        return 0
    # Drop the reference, so that the activation can be reused after its exit.
    result.source_activation = None
    return run_or_defer_operation(machine, take_edge, result.edge, None)


cdef inline Edge select_node_edge(Machine machine, Node node, Message msg):
    """Return the edge of `node` selected for `msg` (an `always` edge if `msg` is None), or None."""
    cdef list edges = node.always_edges if msg is None else get_message_edges(node, msg._kind)
    if edges is None:
        return None
    edge = select_edge(machine, edges)
    if msg is None and edge is not None and is_noop_edge(machine, edge):
        return None
    return edge


cdef int try_always_edges(Machine machine, object unused, Node no_node) except -1:
    machine.flags |= MACHINE_ALWAYS_TRIED
    if not machine.flags & MACHINE_RUNNING or is_in_terminal_state(machine):
        return 0
    if not machine.node.compiled_graph.stops_at_fixed_point:
        return take_always_edges(machine)
    initial_nodes = [(<Activation>activation).node for activation in get_active_activations(machine)]
    take_always_edges(machine)
    if machine.flags & MACHINE_HAS_DEFERRED and initial_nodes == [
        (<Activation>activation).node for activation in get_active_activations(machine)
    ]:
        machine.extension.operation_queue.pending_checks &= ~CHECK_ALWAYS_EDGES
    return 0


cdef inline int take_always_edges(Machine machine) except -1:
    if machine.flags & MACHINE_NESTED:
        return dispatch_nested(machine, None)
    if machine.node.always_edges is not None and try_edges(machine, machine.node.always_edges):
        return 0
    return machine.node.compiled_graph.root.always_edges is not None and try_edges(
        machine, machine.node.compiled_graph.root.always_edges
    )
