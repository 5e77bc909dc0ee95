# Migrates a swarm to the graph that replaced its own. All members of one leaf migrate identically.


@cython.final
@cython.internal
cdef class LeafMigration:
    """The migration plan for the members of one leaf."""

    cdef object rows  # an array of the members' rows
    cdef Node source, target  # the leaf in the old graph, and in the new graph
    cdef list exited_nodes  # old nodes, innermost first
    cdef list path  # new nodes, outermost first
    cdef dict retained_nodes  # new node -> old node
    cdef list added_after_edges  # the `after` edges that the new graph adds to retained nodes


cdef int try_migrate_swarm(SwarmData swarm) except -1:
    """Migrate `swarm`. If the new graph is unsupported, report that once and keep the current graph."""
    cdef GraphMigration migration = get_graph_migration(swarm.plan.compiled_graph)
    cdef SwarmManager manager = swarm.manager
    cdef SwarmPlan plan
    if migration.new_graph is swarm.rejected_graph:
        return 0
    try:
        plan = SwarmPlan(migration.new_graph)
        if swarm.compile_hooks is not None:
            swarm.compile_hooks(plan)
    except GraphError as error:
        swarm.rejected_graph = migration.new_graph
        migration_error = GraphError(f"The swarm of {swarm.owner_name} keeps its previous graph. {error}")
        if migration.new_graph.graph._watched:  # a hot reload logs the error, and the application continues
            return getLogger("fsmcore").error("%s", migration_error) or 0
        return report_frame_error(manager.world, migration_error, None)
    outer = begin_swarm_call(manager)
    try:
        migrate_swarm(swarm, migration, plan)
    finally:
        errors = end_swarm_call(manager, outer)
    return report_swarm_errors(manager.world, errors)


cdef int migrate_swarm(SwarmData swarm, GraphMigration migration, SwarmPlan plan) except -1:
    cdef SwarmPlan old_plan = swarm.plan
    cdef dict requests = {}  # row -> requests of its exit hooks: (type, new node or None, message or None)
    cdef list leaf_migrations = []
    cdef LeafMigration leaf_migration
    for leaf in np.flatnonzero(np.bincount(swarm.arrays["state"][:swarm.row_limit] + 1)[1:]).tolist():
        leaf_migration = plan_leaf_migration(
            migration, old_plan.compiled_graph.nodes[old_plan.layout.leaves[<int>leaf].index]
        )
        leaf_migration.rows = np.flatnonzero(swarm.arrays["state"][:swarm.row_limit] == leaf)
        leaf_migrations.append(leaf_migration)
    cdef dict arrays = allocate_member_arrays(swarm.capacity, plan)
    for leaf_migration in leaf_migrations:
        exit_removed_member_states(swarm, migration, leaf_migration, requests)
    for leaf_migration in leaf_migrations:
        copy_retained_state(swarm, migration, leaf_migration, plan, arrays, requests)
    # The application may hold views of "ids" and "state".
    retained_names = swarm.arrays.keys() & {"ids", "state", "drawn"}
    swarm.arrays = arrays | {name: swarm.arrays[name] for name in retained_names}
    install_plan(swarm, plan)
    for leaf_migration in leaf_migrations:
        enter_added_member_states(swarm, leaf_migration, old_plan, requests)
    return 0


cdef LeafMigration plan_leaf_migration(GraphMigration migration, Node leaf):
    cdef LeafMigration leaf_migration = LeafMigration.__new__(LeafMigration)
    cdef list nodes = [get_ancestor(depth, leaf) for depth in range(leaf.depth, 0, -1)]
    cdef dict old_nodes = {map_node(migration, node): node for node in nodes}
    old_nodes.pop(None, None)
    leaf_migration.path = get_legal_configuration(migration.new_graph.root, list(old_nodes), None)
    leaf_migration.source, leaf_migration.target = leaf, leaf_migration.path[len(leaf_migration.path) - 1]
    leaf_migration.retained_nodes = {
        new_node: old_nodes[new_node]
        for new_node in leaf_migration.path
        if new_node in old_nodes and is_same_state(old_nodes[new_node], new_node)
    }
    leaf_migration.exited_nodes = [
        node for node in nodes if node not in leaf_migration.retained_nodes.values()
    ]
    return leaf_migration


cdef int exit_removed_member_states(
    SwarmData swarm, GraphMigration migration, LeafMigration leaf_migration, dict requests
) except -1:
    cdef WorkerContext* worker = acquire_worker(swarm)
    cdef MemberRequest* request
    cdef Node node
    cdef Py_ssize_t index
    try:
        for row in leaf_migration.rows.tolist() if leaf_migration.exited_nodes else ():
            set_current_row(worker, row)
            worker.in_transition = True
            for node in leaf_migration.exited_nodes:
                worker.active_node = &swarm.layout.nodes[node.index]
                exit_member_state(worker, worker.active_node)
            for index in range(worker.requests.count):
                request = <MemberRequest*>worker.requests.items + index
                node = None
                if (
                    request.request_type == REQUEST_CHANGE
                    or request.request_type == REQUEST_CHANGE_IF_INACTIVE
                ):
                    node = map_node(migration, migration.old_graph.nodes[(<SwarmNode*>request.operand).index])
                if (
                    node is not None
                    or request.request_type == REQUEST_REMOVE
                    or request.request_type == REQUEST_DISPATCH
                ):
                    message = (
                        (<char*>&request.message)[:sizeof(SwarmMessage)]
                        if request.request_type == REQUEST_DISPATCH
                        else None
                    )
                    requests.setdefault(row, []).append((request.request_type, node, message))
            worker.in_transition, worker.requests.count = False, 0
    finally:
        release_worker(swarm, worker)
    return 0


cdef int copy_retained_state(
    SwarmData swarm,
    GraphMigration migration,
    LeafMigration leaf_migration,
    SwarmPlan plan,
    dict arrays,
    dict requests,
) except -1:
    """Copy the entry times of the retained states, and the timers of their edges, into `arrays`."""
    cdef Node old_node, new_node
    cdef SwarmNode* old_swarm_node
    cdef SwarmNode* new_swarm_node
    member_rows, old_arrays = leaf_migration.rows, swarm.arrays
    old_arrays["state"][member_rows] = plan.layout.nodes[leaf_migration.target.index].leaf_index
    leaf_migration.added_after_edges = []
    for new_node, old_node in leaf_migration.retained_nodes.items():
        old_swarm_node, new_swarm_node = (
            &swarm.layout.nodes[old_node.index],
            &plan.layout.nodes[new_node.index],
        )
        arrays[get_entry_column_name(new_swarm_node)][member_rows] = old_arrays[
            get_entry_column_name(old_swarm_node)
        ][member_rows]
        edge_map, new_slots = map_edges(migration, old_node, new_node), get_timer_slots(new_swarm_node)
        leaf_migration.added_after_edges += [
            edge for edge in new_node.after_edges or () if edge not in edge_map.values()
        ]
        for edge, slot in get_timer_slots(old_swarm_node).items():
            if edge_map.get(edge) in new_slots:
                for name in ("due", "timers"):
                    arrays[name][member_rows, new_slots[edge_map[edge]]] = old_arrays[name][member_rows, slot]
            elif edge in edge_map:  # a `done` edge that no longer has `not_before`
                for row in member_rows[old_arrays["due"][member_rows, slot] != INFINITE_TIME_NS].tolist():
                    requests.setdefault(row, []).append((REQUEST_TRY_DONE, new_node, None))
    return 0


cdef dict get_timer_slots(SwarmNode* node):
    """Return a dict from each edge of `node` that has a timer to its slot."""
    cdef int slot
    return {
        <object>get_slot_edge(node, slot).graph_edge: slot
        for slot in range(node.first_slot, node.end_slot)
    }


cdef int enter_added_member_states(
    SwarmData swarm, LeafMigration leaf_migration, SwarmPlan old_plan, dict requests
) except -1:
    cdef WorkerContext* worker = acquire_worker(swarm)
    cdef SwarmNode* nodes = swarm.layout.nodes
    cdef SwarmNode* leaf = &nodes[leaf_migration.target.index]
    cdef list entered_indices = [
        (<Node>node).index for node in leaf_migration.path if node not in leaf_migration.retained_nodes
    ]
    cdef list added_slots = [
        get_timer_slots(&nodes[(<Edge>edge).source.index])[edge] for edge in leaf_migration.added_after_edges
    ]
    cdef bint changes_state = len(entered_indices) or len(leaf_migration.exited_nodes)
    cdef Node old_leaf = leaf_migration.retained_nodes.get(leaf_migration.target)
    cdef bint becomes_final = leaf.final and not (old_leaf is not None and old_leaf.final)
    cdef int index
    try:
        for row in leaf_migration.rows.tolist():
            # Skip a member that an observer has removed or moved to another state.
            if swarm.layout.state[<Py_ssize_t>row] != leaf.leaf_index:
                continue
            set_current_row(worker, row)
            worker.in_transition = True
            for request in requests.get(row, ()):
                resubmit_request(worker, request)
            for index in entered_indices:
                # `rebuild_layout` already added the row
                update_node_membership(worker.row, &nodes[index], -1)
                enter_member_state(worker, &nodes[index])
            worker.active_node = leaf
            for slot in added_slots:
                start_added_after_timer(worker, get_slot_edge(leaf, slot))
            if becomes_final and (leaf.parent.done_edges.count or worker.layout.stops_at_fixed_point):
                defer_member_request(worker, REQUEST_TRY_DONE, leaf.parent)
            if changes_state and worker.has_observers:
                notify_member_migration(
                    worker, old_plan.instances[leaf_migration.source.index], swarm.plan.instances[leaf.index]
                )
            worker.in_transition = False
            worker.pending_checks |= CHECK_OVERDUE_EDGES | CHECK_ALWAYS_EDGES * worker.layout.has_always
            drain_member_requests(worker)
    finally:
        release_worker(swarm, worker)
    if changes_state and has_event_listener:
        source, target = (
            get_reported_state(old_plan, leaf_migration.source.index),
            get_reported_state(swarm.plan, leaf.index),
        )
        graph = swarm.plan.compiled_graph.graph
        event_listener.on_bulk_transitions(
            swarm.manager.world, graph, source, target, None, len(leaf_migration.rows)
        )
    return 0


cdef int resubmit_request(WorkerContext* worker, tuple request) except -1:
    cdef RequestType request_type = request[0]
    cdef SwarmMessage message
    if request_type == REQUEST_DISPATCH:
        memcpy(&message, <char*><bytes>request[2], sizeof(SwarmMessage))
        defer_member_request(worker, REQUEST_DISPATCH, &message)
    else:
        submit_member_request(
            worker,
            request_type,
            NULL if request_type == REQUEST_REMOVE else &worker.layout.nodes[(<Node>request[1]).index],
        )
    return 0


cdef void start_added_after_timer(WorkerContext* worker, SwarmEdge* edge) noexcept:
    """Start the timer of a new `after` edge. A constant delay counts from the state's entry time."""
    if edge.value_hook != NULL:
        start_member_after_timer(worker, edge)
    else:
        age = (worker.clock.now - edge.source.entry_times[worker.row]) / 1e9
        start_member_timer(worker, edge.timer_slot, max(edge.constant_value - age, 0), EVENT_SHORT_DELAY)


cdef void notify_member_migration(WorkerContext* worker, object source, object target) noexcept:
    cdef Py_ssize_t first = worker.effects.count
    notify_member_observers(worker, source, target)
    apply_effects(worker, NULL, first, worker.effects.count, 0)
    worker.effects.count = first
