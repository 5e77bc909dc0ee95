# The XState rules that differ from SCXML. They apply to edges loaded from XState's format.


cdef Node get_xstate_domain(Edge edge, Node target, dict history):
    """Return the domain of `edge` by XState's rules.

    Without `reenter`, a target within the source does not exit it. A parallel state can be a domain.
    """
    cdef list targets = resolve_target_nodes(target, history)
    if target.history and target.parent.parallel and target.initial is None:
        if history is None or target.parent not in history:
            targets = target.parent.singleton_list
    cdef Node domain = edge.source, first = targets[0], last = targets[len(targets) - 1]
    if edge.from_any or (
        not edge.reenter and domain.index <= first.index and last.index <= domain.last_descendant_index
    ):
        return domain
    domain = domain.parent
    while not contains_node_range(domain, first, last):
        domain = domain.parent
    return domain


cdef bint may_keep_configuration(Edge edge) except -1:
    """Return whether taking `edge` can count as a transition and yet leave the same states active."""
    cdef Edge outcome
    cdef Node target
    for outcome in get_edge_outcomes(edge):
        if outcome.target is None:
            return True
        target = get_effective_target(outcome.target)
        if not outcome.idempotent and get_common_ancestor_depth(target, edge.source) == min(
            target.depth, edge.source.depth
        ):
            return True
    return False


cdef bint should_stop_at_fixed_point(CompiledGraph compiled_graph) except -1:
    """Return whether evaluation of `always` edges stops once the configuration is unchanged, as in XState."""
    edges = [
        edge
        for node in compiled_graph.nodes
        for edge in (<Node>node).edges
        if (<Edge>edge).edge_type == "always"
    ]
    if not any([(<Edge>edge).xstate for edge in edges]):
        return False
    return not any([may_keep_configuration(edge) for edge in edges if not (<Edge>edge).xstate])


cdef inline bint should_stop_bubbling(Node region, int handler_leaf_index, int last_node_index) noexcept:
    """Return whether a message must not bubble from `region` to its parent, as another region has priority.

    That is the case if a region has handled the message, or a later one still may. `handler_leaf_index` is
    the last leaf from which it was handled. No node after `last_node_index` receives it.
    """
    if not region.parent.regions_first:
        return False
    return (
        region.last_descendant_index < min(region.parent.last_descendant_index, last_node_index)
        or handler_leaf_index > region.parent.index
    )
