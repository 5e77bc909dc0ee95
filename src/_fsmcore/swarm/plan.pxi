# Converts a graph to C tables, and lists the hooks that it calls.

cdef enum:
    MAX_SWARM_STATES = 4096


@cython.final
cdef class SwarmPlan:
    """The C tables for a graph. The constructor raises `GraphError` if swarms do not support the graph."""

    cdef SwarmLayout layout  # without the per-row arrays
    cdef CompiledGraph compiled_graph
    cdef list instances  # by node: the state instance
    cdef list hook_functions  # by node: the state's hooks when the plan was built
    cdef list proxy_machines  # by node: a cached result of `get_proxy_machine`
    cdef list allocations
    cdef SwarmHook* hooks
    cdef HookCounters* hook_counters
    cdef NodeCounters* node_counters
    cdef SwarmEdge* next_edge
    cdef SwarmNode* next_any_node
    cdef int max_depth
    cdef bint has_choices
    cdef list batch_nodes  # the nodes with `update_batch`
    cdef readonly tuple states
    # For each hook: (name, function, state or None, path, whether it always receives a message).
    cdef readonly list hook_sites

    def __init__(self, CompiledGraph compiled_graph not None):
        cdef Node node
        cdef Edge edge
        self.compiled_graph, self.allocations, self.hook_sites, self.batch_nodes = compiled_graph, [], [], []
        # Members never enter undeclared states.
        cdef list nodes = self.compiled_graph.nodes[:self.compiled_graph.undeclared_node.index]
        cdef SwarmLayout* layout = &self.layout
        if len(nodes) > MAX_SWARM_STATES:
            raise GraphError(
                f"A swarm's graph can have at most {MAX_SWARM_STATES:,} states, not {len(nodes):,}."
            )
        self.proxy_machines = [None] * len(nodes)
        self.instances = [None] + [get_node_state(get_proxy_machine(self, 0), node) for node in nodes[1:]]
        self.hook_functions = [None] + [
            get_state_hooks(state).owned_functions[:] for state in self.instances[1:]
        ]
        for node in nodes:
            check_swarm_node(node, self.instances[node.index])
            record_swarm_use(node)
        self.states = tuple([self.instances[node.index] for node in nodes if is_leaf(node)])
        edge_count = sum([1 + len(edge.options or ()) for node in nodes for edge in node.edges])
        layout.node_count, layout.nested = len(nodes), self.compiled_graph.nested
        layout.has_always, layout.has_short_constraints = (
            self.compiled_graph.has_always_edges,
            self.compiled_graph.has_short_constraints,
        )
        layout.stops_at_fixed_point = self.compiled_graph.stops_at_fixed_point
        layout.nodes = <SwarmNode*>allocate_plan_memory(self, 2 * len(nodes), sizeof(SwarmNode))
        layout.leaves = <SwarmNode**>allocate_plan_memory(self, len(nodes), sizeof(SwarmNode*))
        layout.transition_cache = <int32_t*>allocate_plan_memory(self, len(nodes) ** 2, sizeof(int32_t))
        self.hooks = <SwarmHook*>allocate_plan_memory(
            self, 7 * len(nodes) + 3 * edge_count, sizeof(SwarmHook)
        )
        self.next_edge = <SwarmEdge*>allocate_plan_memory(self, edge_count, sizeof(SwarmEdge))
        self.next_any_node = layout.nodes + len(nodes)
        cdef int leaf_count = 0
        for node in nodes:
            add_swarm_node(self, node, leaf_count)
            leaf_count += is_leaf(node)
        layout.retry_slot = layout.slot_count if self.compiled_graph.has_constraints else -1
        layout.slot_count += self.compiled_graph.has_constraints
        build_phase_lists(self)
        self.hook_counters = <HookCounters*>allocate_plan_memory(
            self, len(self.hook_sites), sizeof(HookCounters)
        )
        self.node_counters = <NodeCounters*>allocate_plan_memory(self, len(nodes), sizeof(NodeCounters))

    @property
    def graph(self):
        """The `Graph` that the plan was built from."""
        return self.compiled_graph.graph

    def check_target(self, Py_ssize_t hook_index, state):
        """Raise if `state`, which the hook at `hook_index` refers to, is not in the graph."""
        resolve_swarm_node(self, state, self.hooks[range(len(self.hook_sites))[hook_index]].node)

    cdef bint is_up_to_date(self) except -1:
        """Return False if a state was replaced, or its class patched, since the plan was built."""
        cdef Py_ssize_t index
        cdef Machine root_machine = get_proxy_machine(self, 0)
        for index in range(1, self.layout.node_count):
            state = get_node_state(root_machine, self.compiled_graph.nodes[index])
            if (
                state is not self.instances[index]
                or get_state_hooks(state).owned_functions != self.hook_functions[index]
            ):
                return False
        return True


cdef void* allocate_plan_memory(SwarmPlan plan, Py_ssize_t count, size_t size) except? NULL:
    """Allocate `count` zeroed items of `size` bytes, which live as long as `plan`."""
    plan.allocations.append(np.zeros(count * size // 8 + 1, np.int64))
    return get_array_address(plan.allocations[len(plan.allocations) - 1])


cdef Machine get_proxy_machine(SwarmPlan plan, int index):
    """Return an ordinary machine in which the node `index` and its ancestors are active. It runs no hooks."""
    cdef Machine machine = plan.proxy_machines[index]
    cdef Node node = plan.compiled_graph.nodes[index]
    cdef SubActivation sub_activation, parent = None
    if machine is not None:
        return machine
    machine = StateMachine(graph=plan.compiled_graph.graph)
    bind_compiled_graph(machine, plan.compiled_graph)  # the `Graph` may have a newer compiled graph
    machine.flags |= MACHINE_RUNNING | MACHINE_PLACEHOLDER
    if index and not machine.flags & MACHINE_NESTED:
        machine.node, machine.state, machine.hooks = (
            node,
            plan.instances[index],
            get_state_hooks(plan.instances[index]),
        )
    for depth in range(1, node.depth + 1) if machine.flags & MACHINE_NESTED else ():
        ancestor = get_ancestor(depth, node)
        sub_activation = create_sub_activation(
            machine, ancestor, plan.instances[ancestor.index], get_state_hooks(plan.instances[ancestor.index])
        )
        sub_activation.parent, parent = parent, sub_activation
        machine.extension.active.append(sub_activation)
    plan.proxy_machines[index] = machine
    return machine


cdef object create_unsupported_error(Node node, str feature, str workaround):
    location = (
        "Graph" if node.parent is None else f"{node.path!r} of graph"
    ) + f" {node.compiled_graph.name!r}"
    return GraphError(
        f"{location} has {feature}, which a swarm does not support. {workaround}, or use ordinary entities."
    )


cdef int check_swarm_node(Node node, object state) except -1:
    cdef Edge edge
    if node.parallel:
        raise create_unsupported_error(node, "parallel regions", "Store the other regions' state in fields")
    if node.hold is not None:
        raise create_unsupported_error(node, "a hold", "Give its edges not_before or a guard")
    if node.buffers:
        raise create_unsupported_error(node, "a buffer", "Record the message in a field")
    for target in [node.initial, *[target for edge in node.edges for target in edge.targets]]:
        if target is not None and (<Node>target).history:
            raise create_unsupported_error(
                node, "a History target", "Record the last child in a field, and select it with guards"
            )
    for edge in node.edges:
        if any([(<Edge>option).stack_operation for option in edge.options or [edge]]):
            raise create_unsupported_error(
                node, "a Push or Pop target", "Keep the interrupted state in a field"
            )
        if edge.cooldown is not None:
            raise create_unsupported_error(
                node, "an edge with a cooldown", "Keep the time in a field, and test it in a guard"
            )
    if state is None:
        return 0
    cdef HookCache hooks = get_state_hooks(state)
    if hooks.functions[HOOK_RUN] != NULL:
        raise create_unsupported_error(
            node,
            f"`run`{format_source_location(hooks.owned_functions[HOOK_RUN])}",
            "Convert its steps to states with `after` edges",
        )
    if state.interval and hooks.defined_mask & ((1 << HOOK_UPDATE) | (1 << HOOK_UPDATE_BATCH)):
        raise create_unsupported_error(
            node, "an `interval`", "Use the action of an `after` edge from the state to itself"
        )
    if not hooks.is_shared:
        raise create_unsupported_error(node, "`shared = False`", "Keep its data in fields of the entity")
    if hooks.native_mask:
        raise create_unsupported_error(
            node, "the C methods of a NativeState", "Write the hook in Python, to be compiled"
        )
    return 0


cdef str format_source_location(object function):
    code = getattr(function, "__code__", None)
    return "" if code is None else f" ({code.co_filename}, line {code.co_firstlineno})"


cdef int add_swarm_node(SwarmPlan plan, Node node, int leaf_index) except -1:
    cdef SwarmNode* swarm_node = &plan.layout.nodes[node.index]
    cdef int hook_type
    swarm_node.index, swarm_node.last_descendant, swarm_node.depth = (
        node.index,
        node.last_descendant_index,
        node.depth,
    )
    swarm_node.final, swarm_node.terminal, swarm_node.set_index, swarm_node.leaf_index = (
        node.final,
        node.terminal,
        -1,
        -1,
    )
    swarm_node.path = <SwarmNode**>allocate_plan_memory(plan, node.depth + 1, sizeof(SwarmNode*))
    swarm_node.path[node.depth] = swarm_node
    plan.max_depth = max(plan.max_depth, node.depth)
    if is_leaf(node):
        swarm_node.leaf_index, plan.layout.leaves[leaf_index] = leaf_index, swarm_node
    if node.parent is not None:
        swarm_node.parent = &plan.layout.nodes[node.parent.index]
        swarm_node.first_slot = swarm_node.end_slot = swarm_node.parent.end_slot
        memcpy(swarm_node.path, swarm_node.parent.path, node.depth * sizeof(SwarmNode*))
        for hook_type in range(HOOK_ON_MESSAGE + 1):
            swarm_node.hooks[hook_type] = add_swarm_hook(
                plan, swarm_node, hook_type, plan.hook_functions[node.index][hook_type], True
            )
        swarm_node.entry_action = add_swarm_hook(plan, swarm_node, HOOK_ACTION, node.entry, False)
        swarm_node.exit_action = add_swarm_hook(plan, swarm_node, HOOK_ACTION, node.exit, False)
        if plan.hook_functions[node.index][HOOK_UPDATE_BATCH] is not None:
            plan.batch_nodes.append(node)
    add_swarm_edges(plan, swarm_node, swarm_node, node)
    if node.included_any_node is not None:
        swarm_node.included_any_node, plan.next_any_node = plan.next_any_node, plan.next_any_node + 1
        add_swarm_edges(plan, swarm_node, swarm_node.included_any_node, node.included_any_node)
    plan.layout.slot_count = max(plan.layout.slot_count, swarm_node.end_slot)
    return 0


cdef SwarmHook* add_swarm_hook(
    SwarmPlan plan, SwarmNode* swarm_node, int hook_type, object function, bint has_message
) except? NULL:
    if function is None:
        return NULL
    cdef SwarmHook* hook = &plan.hooks[len(plan.hook_sites)]
    cdef Node node = plan.compiled_graph.nodes[swarm_node.index]
    hook.hook_type, hook.node, hook.index = hook_type, swarm_node, len(plan.hook_sites)
    state = plan.instances[swarm_node.index] if hook_type < STATE_HOOK_COUNT else None
    plan.hook_sites.append((HOOK_TYPE_NAMES[hook_type], function, state, node.path, has_message))
    return hook


cdef int add_swarm_edges(SwarmPlan plan, SwarmNode* source, SwarmNode* edge_owner, Node node) except -1:
    """Add the edges of `node` to `edge_owner`. Timer slots are assigned in the order that timers start."""
    cdef list after_edges = [
        candidate for edge in node.after_edges or () for candidate in (<Edge>edge).candidates
    ]
    after_edges = [edge for edge in after_edges if (<Edge>edge).delay_function is None] + [
        edge for edge in after_edges if (<Edge>edge).delay_function is not None
    ]
    message_edges = (
        []
        if node.message_edges is None
        else [edge for edges in node.message_edges.values_by_equality.values() for edge in edges]
    )
    edge_owner.after_edges, edge_owner.done_edges = (
        create_edge_span(plan, source, after_edges),
        create_edge_span(plan, source, node.done_edges),
    )
    edge_owner.when_edges, edge_owner.always_edges = (
        create_edge_span(plan, source, node.when_edges),
        create_edge_span(plan, source, node.always_edges),
    )
    edge_owner.message_edges = create_edge_span(plan, source, message_edges)
    return 0


cdef EdgeSpan create_edge_span(
    SwarmPlan plan, SwarmNode* source, list edges, SwarmEdge* choice=NULL
) except *:
    cdef EdgeSpan span = EdgeSpan(plan.next_edge, len(edges or ()))
    cdef SwarmEdge* swarm_edge = span.items
    cdef Edge edge
    plan.next_edge += span.count
    for edge in edges or ():
        swarm_edge.graph_edge, swarm_edge.source, swarm_edge.timer_slot, swarm_edge.picks_best = (
            <PyObject*>edge,
            source,
            -1,
            edge.best,
        )
        swarm_edge.is_polled, swarm_edge.idempotent, swarm_edge.is_after = (
            edge.is_polled,
            edge.idempotent,
            edge.edge_type == "after",
        )
        swarm_edge.xstate, swarm_edge.candidate_count = (
            edge.xstate,
            len(edge.candidates or edge.singleton_list),
        )
        swarm_edge.not_before = seconds_to_ns(edge.not_before)
        if edge.target is not None:
            swarm_edge.target = &plan.layout.nodes[edge.target.index]
            swarm_edge.transition_cache = <int32_t*>allocate_plan_memory(
                plan, source.last_descendant - source.index + 1, sizeof(int32_t)
            )
        if choice != NULL:
            swarm_edge.action, swarm_edge.constant_value = (
                choice.action,
                0 if callable(edge.weight) else edge.weight,
            )
            swarm_edge.value_hook = add_swarm_hook(
                plan, source, HOOK_WEIGHT, edge.weight if callable(edge.weight) else None, False
            )
        else:
            init_swarm_edge(plan, swarm_edge, edge)
        swarm_edge += 1
    return span


cdef int init_swarm_edge(SwarmPlan plan, SwarmEdge* swarm_edge, Edge edge) except -1:
    cdef SwarmNode* source = swarm_edge.source
    swarm_edge.guard = add_swarm_hook(
        plan, source, HOOK_CONDITION if edge.is_when_edge else HOOK_GUARD, edge.guard, edge.is_message_edge
    )
    swarm_edge.action = add_swarm_hook(plan, source, HOOK_ACTION, edge.action, edge.is_message_edge)
    swarm_edge.value_hook, swarm_edge.constant_value = (
        add_swarm_hook(plan, source, HOOK_DELAY, edge.delay_function, False),
        edge.seconds,
    )
    if edge.is_message_edge:
        swarm_edge.kind = encode_kind(edge.trigger)
    if swarm_edge.is_after or (edge.edge_type == "done" and edge.not_before > 0):
        swarm_edge.timer_slot = source.end_slot
        source.end_slot += 1
    plan.has_choices |= edge.options is not None and not edge.best
    swarm_edge.options = create_edge_span(plan, source, edge.options, swarm_edge)
    return 0


cdef int build_phase_lists(SwarmPlan plan) except -1:
    """Build `phase_nodes`, with leaves last, and assign the member sets.

    A node gets a set if it has per-frame work, or is a final state that disables its parent's ANY conditions.
    """
    cdef SwarmLayout* layout = &plan.layout
    cdef SwarmNode* swarm_node
    cdef int phase
    cdef int counts[3]
    cdef bint has_work[3]
    for phase in range(3):
        layout.phase_nodes[phase], counts[phase] = (
            <SwarmNode**>allocate_plan_memory(plan, layout.node_count + 1, sizeof(SwarmNode*)),
            0,
        )
    for node in sorted(plan.compiled_graph.nodes[:layout.node_count], key=get_leaf_sort_key):
        swarm_node = &layout.nodes[(<Node>node).index]
        has_work[0] = swarm_node.when_edges.count or has_wildcard_conditions(swarm_node)
        has_work[1], has_work[2] = (
            swarm_node.hooks[HOOK_UPDATE] != NULL,
            swarm_node.hooks[HOOK_FIXED_UPDATE] != NULL,
        )
        for phase in range(3):
            if has_work[phase]:
                layout.phase_nodes[phase][counts[phase]] = swarm_node
                counts[phase] += 1
        if has_work[0] or has_work[1] or has_work[2] or node in plan.batch_nodes or (
            swarm_node.final and has_wildcard_conditions(swarm_node.parent)
        ):
            swarm_node.set_index = layout.set_count
            layout.set_count += 1
    return 0


def get_leaf_sort_key(Node node):
    return is_leaf(node)


cdef inline bint has_wildcard_conditions(SwarmNode* node) noexcept nogil:
    return (
        node.when_edges.count
        if node.parent == NULL
        else node.included_any_node != NULL and node.included_any_node.when_edges.count
    )
