# Mapping a compiled graph to its replacement after `Graph.replace`. Machines migrate in their next frame.

# A world compares this counter at the start of each frame to detect new replacements.
cdef uint64_t graph_replacement_count = 0


@cython.final
cdef class GraphMigration:
    """The lazily computed mapping from the nodes and edges of `old_graph` to those of `new_graph`."""


def replace_compiled_graph(CompiledGraph old_graph not None, CompiledGraph new_graph not None):
    """Mark the frozen `old_graph` as replaced, so that its machines migrate to `new_graph`."""
    global graph_replacement_count
    with cython.critical_section(GraphMigration):
        get_latest_graph(old_graph).replacement = new_graph
        graph_replacement_count += 1


cdef CompiledGraph get_latest_graph(CompiledGraph compiled_graph):
    while compiled_graph.replacement is not None:
        compiled_graph = compiled_graph.replacement
    return compiled_graph


cdef GraphMigration get_graph_migration(CompiledGraph old_graph):
    cdef GraphMigration migration = old_graph.migration
    cdef CompiledGraph new_graph = get_latest_graph(old_graph)
    if migration is None or migration.new_graph is not new_graph:
        migration = GraphMigration.__new__(GraphMigration)
        migration.old_graph, migration.new_graph, migration.edge_maps = old_graph, new_graph, {}
        migration.node_map = {
            old_graph.root: None,
            old_graph.undeclared_node: None if new_graph.strict else new_graph.undeclared_node,
        }
        old_graph.migration = migration
    return migration


cdef Node map_node(GraphMigration migration, Node node):
    """Return the new graph's node at the same path as `node`, or its unique best match, or None."""
    cdef Node mapped_node
    if node.history:
        mapped_node = map_node(migration, node.parent)
        return (
            mapped_node.create_history_node(node.deep, None)
            if mapped_node is not None and mapped_node.records_history
            else mapped_node
        )
    if node not in migration.node_map:
        mapped_node = migration.new_graph.nodes_by_path.get(node.path)
        candidates = (
            find_best_matching_nodes(migration.new_graph, node.path, migration.old_graph.nodes_by_path)
            if mapped_node is None
            else [mapped_node]
        )
        migration.node_map[node] = candidates[0] if len(candidates) == 1 else None
    return migration.node_map[node]


cdef bint is_same_state(Node node, Node mapped_node) except -1:
    """Return whether an activation of `node` can continue at `mapped_node`. Classes are compared by name."""
    if mapped_node is None or node.declared is None or mapped_node.declared is None:
        return mapped_node is not None
    old_class, new_class = node.hooks.cls, mapped_node.hooks.cls
    return old_class is new_class or (old_class.__module__, old_class.__qualname__) == (
        new_class.__module__,
        new_class.__qualname__,
    )


cdef dict map_edges(GraphMigration migration, Node node, Node mapped_node):
    """Map each `after` and `done` edge of `node` to the edge of `mapped_node` that inherits its state."""
    cdef dict edge_map = migration.edge_maps.get((node, mapped_node))
    if edge_map is None:
        edge_map = {}
        match_edges(node.after_edges or [], mapped_node.after_edges or [], edge_map)
        match_edges(get_fallback_edges(node), get_fallback_edges(mapped_node), edge_map)
        match_edges(node.done_edges or [], mapped_node.done_edges or [], edge_map)
        migration.edge_maps[node, mapped_node] = edge_map
    return edge_map


cdef list get_fallback_edges(Node node):
    return [edge for edge in node.edges if (<Edge>edge).fallback]


cdef int match_edges(list old_edges, list new_edges, dict edge_map) except -1:
    """Add matches from `old_edges` to `new_edges` to `edge_map`. Identical signatures are matched first."""
    cdef dict unmatched_edges = {get_edge_signature(edge): edge for edge in new_edges}
    cdef list changed_edges = []
    for edge in old_edges:
        if get_edge_signature(edge) in unmatched_edges:
            edge_map[edge] = unmatched_edges.pop(get_edge_signature(edge))
        else:
            changed_edges.append(edge)
    for edge in changed_edges:
        mapped_edge = find_best_matching_edge(list(unmatched_edges.values()), get_edge_signature(edge))
        if mapped_edge is not None:
            edge_map[edge] = unmatched_edges.pop(get_edge_signature(mapped_edge))
    return 0


cdef dict migrate_history(GraphMigration migration, dict history):
    """Map `history` to the new graph. A removed leaf is replaced by its nearest remaining ancestor."""
    cdef dict migrated_history = {}
    cdef Node node, leaf
    for node, leaves in history.items() if history is not None else ():
        mapped_nodes = []
        for leaf in leaves:
            while leaf is not node and map_node(migration, leaf) is None:
                leaf = leaf.parent
            if map_node(migration, leaf) is not None:
                mapped_nodes.append(map_node(migration, leaf))
        node = map_node(migration, node)
        leaves = None if node is None else get_valid_history_leaves(node, mapped_nodes)
        if leaves:
            migrated_history[node] = leaves
    return migrated_history or None
