# Caches the results of edges and state changes. The core's planner runs once per case, on a proxy machine.
#
# A transition is encoded as the target leaf's node index times 256, plus the domain's depth. 0 is uncached.


cdef int32_t plan_member_transition(SwarmPlan plan, int active_index, Edge edge, Node target) except -1:
    cdef Machine machine = get_proxy_machine(plan, active_index)
    cdef Node domain = plan.compiled_graph.root
    if active_index and plan.compiled_graph.nested:
        domain = get_transition_domain(edge, target, None, has_node_activation, machine.extension.active)
    cdef list entries = get_entry_nodes(domain, target, None)
    return (<Node>entries[len(entries) - 1]).index * 256 + domain.depth


cdef inline int32_t get_edge_transition(WorkerContext* worker, SwarmEdge* edge) noexcept nogil:
    cdef int32_t* transition = &edge.transition_cache[worker.active_node.index - edge.source.index]
    if unlikely(transition[0] == 0):
        transition[0] = compute_transition(worker, edge, edge.target)
    return transition[0]


cdef inline int32_t get_change_transition(WorkerContext* worker, SwarmNode* target) noexcept nogil:
    """Return the transition for `change_state`. If the graph forbids it, record the error and return 0."""
    cdef int32_t* transition = &worker.layout.transition_cache[
        worker.active_node.index * worker.layout.node_count + target.index
    ]
    if unlikely(transition[0] == 0):
        transition[0] = compute_transition(worker, NULL, target)
    return transition[0]


cdef int32_t compute_transition(WorkerContext* worker, SwarmEdge* edge, SwarmNode* target) noexcept with gil:
    cdef SwarmPlan plan = get_worker_swarm(worker).plan
    cdef Node node = plan.compiled_graph.nodes[target.index]
    try:
        if edge != NULL:
            return plan_member_transition(plan, worker.active_node.index, <Edge>edge.graph_edge, node)
        if worker.active_node.index and not is_change_allowed(
            get_proxy_machine(plan, worker.active_node.index), node
        ):
            member_name = describe_member(get_worker_swarm(worker), worker.row)
            raise TransitionError(
                format_missing_edge_error(
                    get_proxy_machine(plan, worker.active_node.index), node, member_name
                )
            )
        return plan_member_transition(plan, worker.active_node.index, None, node)
    except BaseException as error:
        record_member_error(worker, worker.row, error, NULL)
        return 0


cdef SwarmNode* resolve_swarm_node(SwarmPlan plan, object ref, SwarmNode* origin) except NULL:
    """Resolve `ref` relative to the hooks of `origin`, or as an external caller if `origin` is NULL."""
    cdef Node node = None
    if origin != NULL and plan.compiled_graph.nested:
        node = find_node(plan.compiled_graph, ref, plan.compiled_graph.nodes[origin.index])
    if node is None:
        node = resolve_node(get_proxy_machine(plan, 0), ref)
    if not is_declared(node) or (isinstance(ref, State) and ref is not plan.instances[node.index]):
        raise UndeclaredStateError(
            f"{ref!r} is not declared in graph {plan.compiled_graph.name!r}, and a swarm's members can enter "
            "only declared states. Declare it, and store per-member data in fields."
        )
    return &plan.layout.nodes[node.index]


cdef int compute_match_depth(SwarmPlan plan, int active_index, object ref, SwarmNode* origin) except -2:
    """Return the depth of the outermost active state that matches `ref`, as in `is_in`, or -1."""
    cdef Machine machine = get_proxy_machine(plan, active_index)
    pattern = None
    if origin != NULL and plan.compiled_graph.nested and isinstance(ref, str):
        pattern = find_relative_nodes(plan.compiled_graph, ref, plan.compiled_graph.nodes[origin.index])
    cdef Activation activation = find_matching_activation(
        machine, pattern or resolve_state_pattern(machine, ref)
    )
    return -1 if activation is None else activation.node.depth


cdef list match_leaves(SwarmData swarm, object ref):
    """Return, for each leaf, whether its members are in the state `ref`. An unknown name matches no leaf."""
    cdef SwarmPlan plan = swarm.plan
    cdef bint is_known = not is_state_name(ref) or is_state_name_known(get_proxy_machine(plan, 0), ref)
    return [
        is_known and compute_match_depth(plan, swarm.layout.leaves[leaf].index, ref, NULL) >= 0
        for leaf in range(<int>len(plan.states))
    ]


cdef inline ResolvedSymbol* get_resolved_symbol(
    WorkerContext* worker, int64_t symbol, SwarmNode* origin
) noexcept nogil:
    return &worker.layout.resolved_symbols[symbol * worker.layout.node_count + origin.index]


cdef inline SwarmNode* get_symbol_target(
    WorkerContext* worker, int64_t row, int64_t symbol, KindCode kind, SwarmHook* hook
) noexcept nogil:
    """Return the target of a compiled hook's `change_state`. On failure, record the error and return NULL."""
    if symbol >= 0 and get_resolved_symbol(worker, symbol, hook.node).target != NULL:
        return get_resolved_symbol(worker, symbol, hook.node).target
    return resolve_symbol_target(worker, row, symbol, kind, hook)


cdef SwarmNode* resolve_symbol_target(
    WorkerContext* worker, int64_t row, int64_t symbol, KindCode kind, SwarmHook* hook
) noexcept with gil:
    cdef SwarmData swarm = get_worker_swarm(worker)
    cdef SwarmNode* target
    try:
        target = resolve_swarm_node(
            swarm.plan, decode_kind(kind) if symbol < 0 else swarm.symbols[symbol], hook.node
        )
    except BaseException as error:
        record_member_error(worker, row, error, hook)
        return NULL
    if symbol >= 0:
        get_resolved_symbol(worker, symbol, hook.node).target = target
    return target


cdef inline int get_symbol_match_depth(
    WorkerContext* worker, int64_t row, SwarmNode* active_node, int64_t symbol, KindCode kind
) noexcept nogil:
    """Return the depth of the active state that matches a compiled hook's `is_in` argument, or -1."""
    cdef int8_t* depths = (
        NULL if symbol < 0 else get_resolved_symbol(worker, symbol, worker.hook.node).match_depths
    )
    if depths != NULL and depths[active_node.index]:
        return depths[active_node.index] - 2
    return resolve_symbol_match(worker, row, active_node, symbol, kind)


cdef int resolve_symbol_match(
    WorkerContext* worker, int64_t row, SwarmNode* active_node, int64_t symbol, KindCode kind
) noexcept with gil:
    cdef SwarmData swarm = get_worker_swarm(worker)
    cdef ResolvedSymbol* resolved
    cdef int depth
    try:
        ref = decode_kind(kind) if symbol < 0 else swarm.symbols[symbol]
        depth = compute_match_depth(swarm.plan, active_node.index, ref, worker.hook.node)
        if symbol >= 0:
            with cython.critical_section(swarm.plan):
                resolved = get_resolved_symbol(worker, symbol, worker.hook.node)
                if resolved.match_depths == NULL:
                    resolved.match_depths = <int8_t*>allocate_plan_memory(
                        swarm.plan, worker.layout.node_count, 1
                    )
            resolved.match_depths[active_node.index] = depth + 2
        return depth
    except BaseException as error:
        record_member_error(worker, row, error, worker.hook)
        return -1
