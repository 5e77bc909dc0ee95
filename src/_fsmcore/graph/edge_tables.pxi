# The per-node edge tables that machines use at run time. `CompiledGraph.freeze` builds them.


cdef int build_node_tables(Node node) except -1:
    cdef CompiledGraph compiled_graph = node.compiled_graph
    cdef Edge edge
    cdef Node target
    node.singleton_list, node.entry_plans = [node], [None] * (node.depth + 1)
    node.terminal = node.final and node.depth == 1
    node.in_region = node.parent is not None and (node.parent.parallel or node.parent.in_region)
    compiled_graph.has_regions |= node.in_region
    for target in [node.initial, *[target for edge in node.edges for target in edge.targets]]:
        if target is not None and target.history:
            target.parent.records_history = True
    if node.children and is_non_strict_node(node):  # `change_state` can target its history without an edge.
        node.records_history = True
    edges = [] if node.terminal else node.edges
    build_edge_tables(node, [edge for edge in edges if not (edge.from_any and node.included)])
    if node.included:
        node.included_any_node = Node(compiled_graph, node, "ANY")
        build_edge_tables(node.included_any_node, [edge for edge in edges if edge.from_any])
        if node.is_non_strict:
            node.included_any_node.allowed_targets.update(
                compiled_graph.nodes[node.index + 1 : node.last_descendant_index + 1]
            )
    node.needs_polling = node.has_hold_predicate or node.when_edges is not None
    node.needs_polling |= (
        node.depth > 1 and node.parent.included and node.parent.included_any_node.when_edges is not None
    )
    node.needs_polling |= compiled_graph.root.when_edges is not None and not node.terminal
    compiled_graph.nested |= node.depth > 1
    compiled_graph.needs_polling |= node.needs_polling
    compiled_graph.has_short_constraints |= 0 < node.hold_duration < MIN_SAME_FRAME_DELAY_NS
    compiled_graph.buffers[:0] = [
        (node, kind, parse_duration_ns(seconds, "seconds")) for kind, seconds in node.buffers
    ]
    return 0


cdef int link_always_nodes(CompiledGraph compiled_graph) except -1:
    cdef int next_index = len(compiled_graph.nodes)
    cdef Node node
    for node in reversed(compiled_graph.nodes):
        node.next_always_index = next_index
        if node.always_edges is not None or (
            node.included_any_node is not None and node.included_any_node.always_edges is not None
        ):
            next_index = node.index
    return 0


cdef bint is_non_strict_node(Node node) noexcept:
    return (
        not node.compiled_graph.strict
        or node.is_non_strict
        or (node.parent is not None and is_non_strict_node(node.parent))
    )


cdef int build_edge_tables(Node node, list edges) except -1:
    cdef CompiledGraph compiled_graph = node.compiled_graph
    cdef Edge edge
    node.allowed_targets = {get_effective_target(target) for edge in edges for target in edge.targets}
    for edge in edges:
        edge.has_constraints = edge.not_before > 0 or edge.cooldown is not None or edge.is_pop
        edge.has_constraints |= compiled_graph.has_holds and not edge.force and may_exit_states(edge)
        compiled_graph.has_constraints |= edge.has_constraints
        compiled_graph.has_short_constraints |= 0 < seconds_to_ns(edge.not_before) < MIN_SAME_FRAME_DELAY_NS
        compiled_graph.has_short_constraints |= (
            edge.cooldown is not None and edge.cooldown.duration < MIN_SAME_FRAME_DELAY_NS
        )
        compiled_graph.has_always_edges |= edge.edge_type == "always"
        node.has_dynamic_delays |= edge.delay_function is not None
        if edge.cooldown is not None and edge.cooldown.name is None:
            assign_cooldown_name(compiled_graph, edge)
        if edge.is_message_edge:
            node.message_edges = node.message_edges or IdentityMap()
            node.message_edges.values_by_equality.setdefault(edge.trigger, []).append(edge)
    for equal_kind_edges in (
        node.message_edges.values_by_equality.values() if node.message_edges is not None else ()
    ):
        for edge in equal_kind_edges:
            if get_by_identity(node.message_edges, edge.trigger) is None:
                node.message_edges.put(edge.trigger, filter_edges_by_kind(equal_kind_edges, edge.trigger))
    node.after_edges, node.when_edges = group_after_edges(edges), filter_edges_by_type(edges, "when")
    node.done_edges, node.always_edges = (
        filter_edges_by_type(edges, "done"),
        filter_edges_by_type(edges, "always"),
    )
    return 0


cdef bint may_exit_states(Edge edge) except -1:
    return any(
        [
            (<Edge>outcome).target is not None or (<Edge>outcome).is_stack_edge
            for outcome in get_edge_outcomes(edge)
        ]
    )


cdef list filter_edges_by_type(list edges, str edge_type):
    return [edge for edge in edges if (<Edge>edge).edge_type == edge_type] or None


cdef list group_after_edges(list edges):
    """Return the `after` edges that own a timer, or None. Add each fallback to its owner's `candidates`."""
    cdef list timer_edges = []
    cdef Edge edge
    for edge in filter_edges_by_type(edges, "after") or ():
        if not edge.fallback:
            edge.candidates = []
            timer_edges.append(edge)
        (<Edge>timer_edges[len(timer_edges) - 1]).candidates.append(edge)
    return timer_edges or None


cdef int assign_cooldown_name(CompiledGraph compiled_graph, Edge edge) except -1:
    """Name the cooldown by its trigger and targets, so the name survives adding sources or other edges."""
    trigger = get_state_name(edge.trigger) if isinstance(edge.trigger, type) else name_to_string(edge.trigger)
    targets = ", ".join([(<Node>target).path for target in edge.targets]) or edge.source.path
    name = (
        f"{edge.edge_type} {trigger} to {targets}"
        if edge.is_message_edge
        else f"{edge.edge_type} to {targets}"
    )
    if name in compiled_graph.cooldowns:
        name = f"{name} from {edge.source.path}"
    while name in compiled_graph.cooldowns:
        name += "'"
    edge.cooldown.name, compiled_graph.cooldowns[name] = name, edge.cooldown
    return 0


cdef int share_graph_tables(CompiledGraph compiled_graph) except -1:
    """Enable deferred reference counting for the states and callables that the interpreter is passed."""
    cdef Node node
    cdef Edge edge
    for node in compiled_graph.nodes + [
        node.included_any_node for node in compiled_graph.nodes if node.included_any_node is not None
    ]:
        enable_deferred_refcount(node.declared)
        enable_deferred_refcount(node.hold)
        for edge in [
            edge_or_option for edge in node.edges for edge_or_option in (edge, *(edge.options or ()))
        ]:
            for function in (edge.guard, edge.action, edge.delay_function, edge.weight):
                enable_deferred_refcount(function)
    return 0


cdef inline list get_message_edges(Node node, object kind):
    """Return the `on` edges of `node` for the message `kind`, or None."""
    if node.message_edges is None:
        return None
    cdef PyObject* identical_kind_edges = find_identity_cell(
        <IdentityMap><PyObject*>node.message_edges, <PyObject*>kind
    ).value
    if identical_kind_edges != NULL:
        return <list>identical_kind_edges
    cdef list equal_kind_edges = <list>node.message_edges.values_by_equality.get(kind)
    return (
        equal_kind_edges
        if equal_kind_edges is None or not has_type(kind, enum_base_class)
        else filter_edges_by_kind(equal_kind_edges, kind)
    )


cdef list filter_edges_by_kind(list edges, object kind):
    return [edge for edge in edges if not are_from_different_enums(kind, (<Edge>edge).trigger)] or None
