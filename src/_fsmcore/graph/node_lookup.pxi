# Resolving a state reference to a node, where one class or name may occur at several nodes.


cdef inline list find_candidate_nodes(CompiledGraph compiled_graph, object ref):
    """Return every node that the instance, class, name or path `ref` may refer to, or None."""
    cdef list nodes = compiled_graph.state_index.find_all(ref)
    if nodes is not None or not isinstance(ref, str):
        return nodes
    cdef Node node = compiled_graph.nodes_by_path.get(ref) or compiled_graph.nodes_by_path.get(
        str.removeprefix(ref, "/")
    )
    return None if node is None else node.singleton_list if compiled_graph.frozen else [node]


cdef inline list find_relative_nodes(CompiledGraph compiled_graph, object ref, Node origin):
    """Return the candidate nodes for `ref`. A path may be relative to an included graph around `origin`."""
    cdef Node node
    if origin is not None and type(ref) is str and "/" in <str>ref:
        while origin is not None:
            node = compiled_graph.nodes_by_path.get(f"{origin.path}/{ref}") if origin.included else None
            if node is not None and node.name != ref:
                return [node]
            origin = origin.parent
    return find_candidate_nodes(compiled_graph, ref)


cdef inline Node find_node(CompiledGraph compiled_graph, object ref, Node origin):
    cdef list nodes = find_relative_nodes(compiled_graph, ref, origin)
    if nodes is None:
        return None
    if len(nodes) == 1:
        return <Node>get_list_item(<PyObject*>nodes, 0)
    return disambiguate_node(compiled_graph, ref, nodes, origin)


cdef Node disambiguate_node(CompiledGraph compiled_graph, object ref, list nodes, Node origin):
    cdef Node node
    if isinstance(ref, type):
        if not compiled_graph.state_index.has_instances:
            return find_nearest_node(nodes, origin, ref)
        node = compiled_graph.state_index.value_by_class.get(ref)
        if node is not None:  # An instance of the class is a candidate only if it has the same name.
            nodes = [
                candidate
                for candidate in nodes
                if (<Node>candidate).is_class_declared or (<Node>candidate).name == node.name
            ]
        elif not any([(<Node>candidate).is_ambiguous for candidate in nodes]):
            return None  # The class has several instances, each with a distinct name.
    elif type(ref) is str and (origin is None or origin.depth == 0) and ref in compiled_graph.nodes_by_path:
        return compiled_graph.nodes_by_path[ref]
    return find_nearest_node(nodes, origin, ref)


cdef int sort_state_index(StateIndex state_index) except -1:
    """Sort each node list in document order, for `find_nearest_node` and `find_matching_activation`."""
    for _, nodes in state_index.values_by_identity.entries.values():
        (<list>nodes).sort(key=get_node_index)
    state_index.enum_lookup_cache = None
    return 0


cdef Py_ssize_t bisect_nodes(list nodes, int index) noexcept:
    """Return the position of the first of the sorted `nodes` whose index is at least `index`."""
    cdef Py_ssize_t middle, low = 0, high = get_list_size(<PyObject*>nodes)
    while low < high:
        middle = (low + high) >> 1
        if (<Node>get_list_item(<PyObject*>nodes, middle)).index < index:
            low = middle + 1
        else:
            high = middle
    return low


cdef Node find_nearest_node(list nodes, Node origin, object ref):
    """Return the shallowest of the `nodes` that share the most ancestors with `origin`.

    Raise `AmbiguousStateError` on a tie. In a frozen graph, `nodes` must be in document order.
    """
    cdef Node node, best = None
    cdef int score, best_score = 0, tie_count = 0
    cdef Py_ssize_t index, low = 0, high = len(nodes)
    node = origin if high > 8 and origin is not None and origin.compiled_graph.frozen else None
    while node is not None:  # The result is in the smallest subtree around `origin` that has a candidate.
        low, high = bisect_nodes(nodes, node.index), bisect_nodes(nodes, node.last_descendant_index + 1)
        if high - low > origin.depth or any(
            [not is_inclusion_ancestor(nodes[i], origin) for i in range(low, high)]
        ):
            break
        node = node.parent
    for index in range(low, high):
        node = <Node>get_list_item(<PyObject*>nodes, index)
        score = (
            0
            if origin is None or origin.depth == 0
            else get_common_ancestor_depth(node, origin) * 1024 - node.depth
        )
        if origin is not None and is_inclusion_ancestor(node, origin):
            score -= 1024  # An included graph's own states take priority over the state that includes it.
        if best is None or score > best_score:
            best, best_score, tie_count = node, score, 0
        else:
            tie_count += score == best_score
    if tie_count:
        raise AmbiguousStateError(
            f"In graph {best.compiled_graph.name!r}: {get_state_name(ref)!r} could be any of "
            f"{format_name_list([node.path for node in nodes])}. Specify the state by its path."
        )
    return best


cdef inline bint is_inclusion_ancestor(Node node, Node origin) except -1:
    return node.included and node.contains(origin)


cdef int get_common_ancestor_depth(Node first_node, Node second_node) noexcept:
    """Return the depth of the lowest common ancestor of two nodes. A node counts as its own ancestor."""
    cdef PyObject* left = <PyObject*>first_node
    cdef PyObject* right = <PyObject*>second_node
    while left != right:
        if (<Node>left).depth >= (<Node>right).depth:
            left = <PyObject*>(<Node>left).parent
        else:
            right = <PyObject*>(<Node>right).parent
    return (<Node>left).depth


cdef str get_display_path(Node node):
    """Return the name of `node` for error messages, or its path if the name is ambiguous."""
    node = get_effective_target(node)
    return node.path if node.is_ambiguous else node.name
