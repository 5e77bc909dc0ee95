# Matching the states and edges of an earlier graph to the current one, for old saves and `Graph.replace`.


cdef list find_best_matching_nodes(CompiledGraph compiled_graph, str path, dict excluded_paths):
    """Return the nodes whose paths share the longest suffix with `path`, omitting `excluded_paths`."""
    cdef list candidates = []
    for name in [path[offset:] for offset in range(len(path) + 1) if not offset or path[offset - 1] == "/"]:
        candidates += [
            node
            for node in compiled_graph.state_index.values_by_name.get(name, ())
            if (<Node>node).path not in excluded_paths
        ]
    scores = [get_common_suffix_length(path, (<Node>node).path) for node in candidates]
    best_score = max(scores, default=0)
    return [node for node, score in zip(candidates, scores) if score == best_score]


cdef int get_common_suffix_length(str path, str other_path) except -1:
    """Return the number of trailing components that `path` and `other_path` have in common."""
    matches = [
        component == other_component
        for component, other_component in zip(path.split("/")[::-1], other_path.split("/")[::-1])
    ]
    return [*matches, False].index(False)


cdef Node find_node_by_saved_path(CompiledGraph compiled_graph, object path):
    """Return the node at the saved `path`, or its unique best match. Otherwise raise `SnapshotError`."""
    if type(path) is not str:
        raise SnapshotError(f"a state's path must be a str, not {type(path).__name__}")
    if path in compiled_graph.nodes_by_path:
        return compiled_graph.nodes_by_path[path]
    nodes = find_best_matching_nodes(compiled_graph, path, {})
    if not nodes:
        raise SnapshotError(
            f"the state {path!r} is gone: graph {compiled_graph.name!r} no longer declares it."
        )
    if len(nodes) > 1:
        paths = format_name_list([node.path for node in nodes])
        raise SnapshotError(
            f"the state {path!r} is ambiguous: it matches {paths} in graph {compiled_graph.name!r}"
        )
    return nodes[0]


cdef tuple get_edge_signature(Edge edge):
    """Return (target names, delay, occurrence index), which identifies `edge` across versions of a graph.

    The delay is -1 for a delay function. The index counts earlier edges of equal type, targets and delay.
    """
    cdef Edge other
    cdef dict occurrence_by_key
    if edge.signature is None:
        occurrence_by_key = {}
        for other in [*edge.source.edges, edge]:  # An option of a choice is not in `source.edges`.
            key = other.edge_type, format_edge_targets(other), get_edge_delay(other)
            occurrence_by_key[key] = occurrence_by_key.get(key, -1) + 1
            other.signature = other.signature or (key[1], key[2], occurrence_by_key[key])
    return edge.signature


cdef object format_edge_targets(Edge edge):
    return ", ".join([(<Node>target).name for target in edge.targets]) or None


cdef inline int64_t get_edge_delay(Edge edge) noexcept:
    return seconds_to_ns(edge.seconds) if edge.delay_function is None else -1


cdef Edge find_best_matching_edge(list edges, tuple signature):
    """Return the best match for `signature` in `edges`, or None if none has the same targets or delay."""
    cdef Edge edge, best = None
    cdef int score, best_score = 0
    for edge in edges:
        targets, delay, occurrence = get_edge_signature(edge)
        score = 4 * (targets == signature[0]) + 2 * (delay == signature[1])
        if score and occurrence == signature[2]:
            score += 1
        if score == 7:
            return edge
        if score > best_score:
            best, best_score = edge, score
    return best


cdef list get_valid_history_leaves(Node node, list nodes):
    """Return the history leaves of `node` that restore as many of `nodes` as possible, or None if none."""
    nodes = [candidate for candidate in nodes if has_descendant(node, candidate)]
    if not nodes or not node.records_history:
        return None
    return [leaf for leaf in get_legal_configuration(node, nodes, None) if is_leaf(leaf)]


cdef list get_legal_configuration(Node node, list nodes, dict history):
    """Return a legal configuration below `node`, in document order, with as many of `nodes` as possible."""
    return complete_configuration(node, sorted(nodes, key=get_node_index), history)


def get_node_index(Node node not None):
    """Return the index of `node` in document order, for use as a sort key."""
    return node.index
