# The exit and entry sets of a transition, by the SCXML algorithm. No machine or hook is involved.
#
# A transition exits every active descendant of its domain. `history` maps a node to the leaves that were
# last active below it, or is None.


cdef list resolve_target_nodes(Node target, dict history):
    """Return `[target]`, or the nodes that a history target resolves to, in document order."""
    if not target.history:
        return target.singleton_list
    cdef PyObject* leaves = NULL if history is None else PyDict_GetItem(history, target.parent)
    if leaves == NULL:
        return get_default_history_targets(target, history)
    if target.deep:
        return <list>leaves
    if target.parent.parallel:
        return target.parent.children
    return get_ancestor(target.depth, <Node>get_list_item(leaves, 0)).singleton_list


cdef list get_default_history_targets(Node target, dict history):
    """Return the nodes that the history node `target` resolves to when no history has been recorded."""
    cdef Node parent = target.parent, initial = parent.initial
    if target.initial is not None:
        return target.initial.singleton_list
    if parent.parallel:
        return parent.children
    if initial.history and initial.parent is parent:
        return [parent.children[0] if initial.initial is None else initial.initial]
    return resolve_target_nodes(initial, history)


cdef inline Node get_transition_domain(
    Edge edge, Node target, dict history, IsActivePredicate is_active, object configuration
):
    """Return the transition domain of `edge`, or of `change_state` if `edge` is None.

    `is_active(configuration, node)` must return whether `node` is active.
    """
    cdef PyObject* first = <PyObject*>target
    cdef PyObject* last = first
    cdef PyObject* domain
    if edge is not None and unlikely(edge.xstate):
        return get_xstate_domain(edge, target, history)
    if target.history:
        targets = resolve_target_nodes(target, history)
        first, last = (
            get_list_item(<PyObject*>targets, 0),
            get_list_item(<PyObject*>targets, len(targets) - 1),
        )
    cdef bint is_internal = edge is None or (
        not edge.reenter and contains_node_range(edge.source, <Node>first, <Node>last)
    )
    if is_internal:
        domain = <PyObject*>(<Node>first).parent
    else:
        domain = <PyObject*>edge.source if edge.from_any else <PyObject*>edge.source.parent
    while (<Node>domain).parent is not None and (
        (<Node>domain).parallel
        or not contains_node_range(<Node>domain, <Node>first, <Node>last)
        or (is_internal and not is_active(configuration, <Node>domain))
    ):
        domain = <PyObject*>(<Node>domain).parent
    return <Node>domain


cdef inline bint contains_node_range(Node node, Node first, Node last) noexcept:
    return has_descendant(node, first) and has_descendant(node, last)


cdef inline list get_entry_nodes(Node domain, Node target, dict history):
    """Return the nodes entered from `domain` to `target`, in document order. Do not modify the list."""
    if unlikely(target.history):
        targets = resolve_target_nodes(target, history)
        if len(targets) == 1:
            target = <Node>get_list_item(<PyObject*>targets, 0)
    if target.history or get_list_item(<PyObject*>target.entry_plans, domain.depth) == <PyObject*>None:
        return compute_entry_nodes(domain, target, history)
    return <list>get_list_item(<PyObject*>target.entry_plans, domain.depth)


cdef list compute_entry_nodes(Node domain, Node target, dict history):
    """Compute the entry nodes, and cache them in `target.entry_plans` unless they depend on `history`."""
    cdef list nodes = complete_configuration(domain, resolve_target_nodes(target, history), history)
    cdef Node node
    cdef list nodes_with_target = [target, *nodes]  # Under XState's rules, the target may be the domain.
    if target.history or any(
        [node.initial is not None and node.initial.history for node in nodes_with_target]
    ):
        return nodes
    enable_deferred_refcount(nodes)
    with cython.critical_section(target):
        if target.entry_plans[domain.depth] is None:
            target.entry_plans[domain.depth] = nodes
    return nodes


cdef list complete_configuration(Node domain, list targets, dict history):
    """Return the legal configuration below `domain` that contains as many of `targets` as are compatible."""
    cdef list nodes = []
    collect_entry_nodes(domain, targets, history, nodes)
    return nodes


cdef int collect_entry_nodes(Node node, list targets, dict history, list nodes) except -1:
    """Append the descendants of `node` to enter to `nodes`: the paths to `targets`, or the initial states."""
    cdef Py_ssize_t low = 0, high
    cdef Node child
    if is_leaf(node):
        return 0
    while low < len(targets) and (<Node>targets[low]).index <= node.index:
        low += 1
    if not node.parallel:
        if low == len(targets) or not has_descendant(node, <Node>targets[low]):
            targets, low = resolve_target_nodes(node.initial, history), 0
        child = get_ancestor(node.depth + 1, <Node>targets[low])
        nodes.append(child)
        return collect_entry_nodes(child, targets, history, nodes)
    for child in node.children:
        high = low
        while high < len(targets) and (<Node>targets[high]).index <= child.last_descendant_index:
            high += 1
        nodes.append(child)
        collect_entry_nodes(child, targets[low:high], history, nodes)
        low = high
    return 0
