# Records that describe a graph's nodes and edges, and their lookup in a graph that may have changed.
# The matching rules are in graph/graph_matching.pxi.


cdef list find_valid_configuration(CompiledGraph compiled_graph, list nodes):
    """Return the active `nodes` of one stack level in the current graph's order, with any new required nodes.

    A node that can no longer be active together with the others is omitted.
    """
    return (
        get_legal_configuration(compiled_graph.root, nodes, None)
        if compiled_graph.nested and nodes
        else nodes[:1]
    )


cdef dict describe_edge(Edge edge):
    """Return the record of `edge`. A choice lists all its targets, and a delay function is written as -1."""
    targets, delay, occurrence = get_edge_signature(edge)
    cdef dict record = {"target": targets, "delay": encode_int64(delay)}
    if occurrence:
        record["nth"] = occurrence
    return record


cdef tuple read_edge_signature(object record):
    occurrence = read_int_field(record, "nth", 0, INT64_MAX) if "nth" in record else 0
    return read_optional_field(record, "target", str), read_timestamp_field(record, "delay"), occurrence


cdef Edge claim_after_edge(list unclaimed, object record):
    """Remove and return the `after` edge in `unclaimed` that best matches `record`. Return None if none does.

    The edges that remain after all pending and fired timers are matched were added since the save.
    """
    cdef Edge best_match = find_best_matching_edge(unclaimed or [], read_edge_signature(record))
    if best_match is not None:
        unclaimed.remove(best_match)
    return best_match


cdef dict describe_typed_edge(Edge edge):
    return describe_edge(edge) | {"sort": edge.edge_type}


cdef tuple match_overdue_edges(Node node, list records):
    cdef Edge edge
    cdef list candidates, matches = []
    for record in records:
        candidates = [edge for edge in node.edges if edge.edge_type == read_field(record, "sort", str)]
        edge = find_best_matching_edge(
            [edge for edge in candidates if edge.has_constraints] or candidates, read_edge_signature(record)
        )
        if edge is not None and edge.edge_type in ("after", "done") and edge not in matches:
            matches.append(edge)
    return tuple(matches)


cdef dict describe_history(dict history):
    return {node.path: [(<Node>leaf).path for leaf in leaves] for node, leaves in history.items()}


cdef dict match_history(CompiledGraph compiled_graph, dict record):
    """Return the saved history `record`, with its leaves adapted to be valid in `compiled_graph`."""
    cdef dict history = {}
    cdef Node node
    for path in record:
        node = compiled_graph.find_saved_node(path)
        leaves = get_valid_history_leaves(
            node, [compiled_graph.find_saved_node(leaf_path) for leaf_path in read_field(record, path, list)]
        )
        if leaves:
            history[node] = leaves
    return history


cdef dict describe_cooldowns(dict end_times):
    return dict(
        sorted(
            [
                ((<Cooldown>cooldown).name, encode_optional_time(end_time))
                for cooldown, end_time in end_times.items()
            ]
        )
    )


cdef dict match_cooldowns(CompiledGraph compiled_graph, dict record):
    """Return the saved cooldown end times, omitting cooldowns that `compiled_graph` no longer has."""
    return {
        compiled_graph.cooldowns[name]: read_optional_time(record, name)
        for name in record
        if name in compiled_graph.cooldowns
    }
