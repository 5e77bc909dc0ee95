# Transitions in a nested graph, where several states exit and enter together.

# An empty list with spare capacity. Reusing it saves two allocations per transition.
cdef list reusable_entry_list = None


@cython.final
@cython.internal
@cython.freelist(8)
@cython.no_gc  # An instance lives only for one transition.
cdef class TransitionPlan:
    """The exits and entries of one edge, or one `change_state` call, within a transition."""

    cdef Edge edge
    cdef Node target
    cdef object target_state  # The target's instance, if it has already been resolved.
    cdef Node domain  # Its active descendants are exited. None if there is no target.
    cdef Py_ssize_t exit_start, exit_end  # The slice of the active list to exit.
    # The first leaf exited and the first entered, for observers. The graph and the list of entries own the
    # references that these pointers borrow.
    cdef object exited_state
    cdef PyObject* exited_node
    cdef PyObject* entered_state
    cdef PyObject* entered_node


cdef bint has_node_activation(object sub_activations, Node node) noexcept:
    return find_sub_activation(<list>sub_activations, node) is not None


cdef inline TransitionPlan create_transition_plan(
    Machine machine, Edge edge, Node target, object state, bint from_root
):
    cdef TransitionPlan plan = TransitionPlan.__new__(TransitionPlan)
    plan.edge = edge
    plan.target = target
    plan.target_state = state
    plan.exited_node, plan.entered_state = <PyObject*>None, NULL
    if from_root:
        plan.domain = machine.node
    elif target is not None:
        plan.domain = get_transition_domain(
            edge, target, machine.extension.history, has_node_activation, machine.extension.active
        )
        if unlikely(is_leaf(plan.domain)):  # Under XState's rules, a history can resolve to the source.
            plan.domain = None
    return plan


cdef int execute_plan(Machine machine, TransitionPlan plan, bint clear_stack, object cause) except -1:
    cdef PyObject* plan_pointer = <PyObject*>plan
    return execute_plans(machine, &plan_pointer, &plan_pointer, 1, clear_stack, cause)


cdef int execute_plan_list(Machine machine, list plans, bint clear_stack) except -1:
    cdef list sorted_plans = sorted(plans, key=get_domain_index)
    cdef PyObject** items = PySequence_Fast_ITEMS(plans)
    return execute_plans(machine, items, PySequence_Fast_ITEMS(sorted_plans), len(plans), clear_stack, None)


cdef int get_domain_index(TransitionPlan plan) noexcept:
    return 0 if plan.domain is None else plan.domain.index


cdef inline int execute_plans(
    Machine machine,
    PyObject** plans,
    PyObject** sorted_plans,
    Py_ssize_t count,
    bint clear_stack,
    object cause,
) except -1:
    """Execute `plans` as one transition: all the exits, then the actions, then the entries.

    `sorted_plans` holds the same plans, in the document order of their domains.
    """
    global reusable_entry_list
    cdef list entries = [] if reusable_entry_list is None else reusable_entry_list
    cdef Py_ssize_t index
    cdef TransitionPlan plan
    if not FREE_THREADED:
        reusable_entry_list = None
    for index in range(count):
        if (<TransitionPlan>sorted_plans[index]).domain is not None:
            compute_exit_range(machine, <TransitionPlan>sorted_plans[index])
    if clear_stack:
        record_history(machine, machine.extension.stack, 0, len(machine.extension.stack))
    for index in range(count):
        if (<TransitionPlan>sorted_plans[index]).domain is not None:
            prepare_entries(machine, <TransitionPlan>sorted_plans[index], entries)
    for index in range(count - 1, -1, -1):
        exit_nested_states(
            machine,
            (<TransitionPlan>sorted_plans[index]).exit_start,
            (<TransitionPlan>sorted_plans[index]).exit_end,
            entries,
        )
    if clear_stack:
        exit_paused_states(machine, entries)
        for sub_activation in entries:
            if is_region_leaf((<SubActivation>sub_activation).node):  # The bottom level was exited last.
                set_region_previous(machine, sub_activation, None)
    for index in range(count):
        if (
            (<TransitionPlan>plans[index]).edge is not None
            and (<TransitionPlan>plans[index]).edge.action is not None
        ):
            run_plan_action(machine, <TransitionPlan>plans[index], entries)
    enter_nested_states(machine, entries)
    for index in range(count if has_transition_listeners(machine) else 0):
        plan = <TransitionPlan>plans[index]
        if plan.domain is not None:
            plan_cause = cause if plan.edge is None else plan.edge
            notify_transition(
                machine,
                <Node>plan.exited_node,
                plan.exited_state,
                <Node>plan.entered_node,
                <object>plan.entered_state,
                plan_cause,
            )
    if not FREE_THREADED:
        while entries:
            decref(pop_list_item(entries, len(entries) - 1))
        reusable_entry_list = entries
    return 0


cdef int run_plan_action(Machine machine, TransitionPlan plan, list entries) except -1:
    """Run the action of `plan.edge`, and move the timers that it sets to the edge's target."""
    if plan.domain is None:
        return run_internal_action(machine, plan.edge)
    run_edge_action(machine, plan.edge, plan.edge.source.index, True)
    if has_timers(machine):
        machine.extension.entering = entries
        move_timers(
            machine,
            find_sub_activation(entries, get_effective_target(plan.target))
            or find_sub_activation(entries, <Node>plan.entered_node),
        )
    return 0


cdef inline int compute_exit_range(Machine machine, TransitionPlan plan) except -1:
    cdef PyObject* active = <PyObject*>machine.extension.active
    cdef PyObject* sub_activation
    cdef bint records_history = False
    plan.exit_start = plan.exit_end = bisect_activations(<list>active, plan.domain.index + 1)
    while plan.exit_end < get_list_size(active):
        sub_activation = get_list_item(active, plan.exit_end)
        if (<Activation>sub_activation).node.index > plan.domain.last_descendant_index:
            break
        if plan.exited_state is None and is_leaf((<Activation>sub_activation).node):
            plan.exited_state, plan.exited_node = (
                (<Activation>sub_activation).state,
                <PyObject*>(<Activation>sub_activation).node,
            )
        records_history |= (<Activation>sub_activation).node.records_history
        plan.exit_end += 1
    return (
        record_history(machine, machine.extension.active, plan.exit_start, plan.exit_end)
        if records_history
        else 0
    )


cdef inline int prepare_entries(Machine machine, TransitionPlan plan, list entries) except -1:
    """Append the activations to enter to `entries`. This precedes the exits, so an error changes no state."""
    cdef SubActivation sub_activation, parent = None
    if plan.exit_start:  # In the active list, the domain immediately precedes the exit range.
        parent = <SubActivation>get_list_item(<PyObject*>machine.extension.active, plan.exit_start - 1)
    cdef list nodes = get_entry_nodes(plan.domain, plan.target, machine.extension.history)
    cdef Py_ssize_t index
    cdef Node node
    for index in range(len(nodes)):
        node = <Node>get_list_item(<PyObject*>nodes, index)
        while parent is not None and parent.node is not node.parent:
            parent = parent.parent
        state = (
            plan.target_state
            if node is plan.target and plan.target_state is not None
            else get_node_state(machine, node)
        )
        sub_activation = create_sub_activation(machine, node, state, get_node_hooks(node, state))
        sub_activation.parent = parent
        if is_region_leaf(node):
            set_region_previous(machine, sub_activation, find_replaced_leaf(machine, plan, node))
        if plan.entered_state == NULL and is_leaf(node):
            plan.entered_state, plan.entered_node = <PyObject*>state, <PyObject*>node
        append_list_item(entries, sub_activation)
        parent = sub_activation
    return 0


cdef inline SubActivation find_replaced_leaf(Machine machine, TransitionPlan plan, Node node):
    if plan.exit_end == plan.exit_start + 1:
        return <SubActivation>get_list_item(<PyObject*>machine.extension.active, plan.exit_start)
    return find_region_leaf(machine.extension.active, node)


cdef int check_entries(Machine machine, Node target, object state) except -1:
    """Instantiate the states from the root to `target`, so that an error is raised before any state exits."""
    return (
        prepare_entries(machine, create_transition_plan(machine, None, target, state, True), [])
        if machine.flags & MACHINE_NESTED
        else 0
    )


cdef inline list get_writable_active_list(Machine machine):
    """Return the active list for modification, copied first if an update or dispatch is iterating over it."""
    if get_refcount(<PyObject*>machine.extension.active) > 1:
        machine.extension.active = machine.extension.active[:]
    return machine.extension.active


cdef inline int exit_sub_activation(Machine machine, PyObject* sub_activation, list entries) except -1:
    """Exit a nested or paused state. `entries` holds the activations to be entered next, or is None."""
    if (<Activation>sub_activation).node is not None and not is_leaf((<Activation>sub_activation).node):
        return exit_state(machine, <Activation>sub_activation)
    exited_state, node = (<Activation>sub_activation).state, (<Activation>sub_activation).node
    exit_state(machine, <Activation>sub_activation)
    cdef SubActivation next_activation = None
    if entries and machine.flags & MACHINE_NESTED:
        next_activation = find_sub_activation(entries, node)
    elif entries:
        next_activation = <SubActivation>entries[0]
    if next_activation is None:
        return set_previous_state(machine, node, exited_state, None, None)
    return set_previous_state(machine, node, exited_state, next_activation.node, next_activation.state)


cdef inline int exit_nested_states(Machine machine, Py_ssize_t low, Py_ssize_t high, list entries) except -1:
    cdef Py_ssize_t position
    for position in range(high - 1, low - 1, -1):
        machine.flags |= MACHINE_STATE_CHANGED
        exit_sub_activation(machine, get_list_item(<PyObject*>machine.extension.active, position), entries)
        release_sub_activation(pop_list_item(get_writable_active_list(machine), position))
    return 0


cdef inline int enter_nested_states(Machine machine, list entries) except -1:
    cdef Py_ssize_t index, position = 0
    cdef SubActivation sub_activation
    for index in range(len(entries)):
        sub_activation = <SubActivation>get_list_item(<PyObject*>entries, index)
        machine.flags |= MACHINE_STATE_CHANGED
        if position < len(machine.extension.active):
            position = bisect_activations(machine.extension.active, sub_activation.node.index)
        if position == len(machine.extension.active):
            append_list_item(get_writable_active_list(machine), sub_activation)
        else:
            get_writable_active_list(machine).insert(position, sub_activation)
        position += 1
        enter_state(machine, sub_activation)
        if sub_activation.node.final:
            complete_ancestors(machine, sub_activation.parent)
    if machine.extension.entering is not None:
        machine.extension.entering = None
    if entries and has_timers(machine):  # A finalizer set these timers between the exits and the entries.
        move_timers(machine, get_first_leaf(machine))
    return 0


cdef int complete_ancestors(Machine machine, SubActivation sub_activation) except -1:
    while sub_activation is not None and is_complete(machine, sub_activation.node):
        schedule_done_edges(machine, sub_activation)
        sub_activation = (
            sub_activation.parent
            if sub_activation.parent is not None and sub_activation.parent.node.parallel
            else None
        )
    return 0


cdef list remove_conflicting_plans(list plans):
    """Return `plans` without conflicts. Of two that overlap, keep the deeper source, or else the first."""
    cdef list accepted_plans = [], preempted_plans
    cdef TransitionPlan plan, other_plan
    cdef int max_exit_index = -1  # No accepted plan exits a node with a higher index.
    for plan in plans:
        preempted_plans = []
        for other_plan in (
            accepted_plans if plan.domain is not None and plan.domain.index <= max_exit_index else ()
        ):
            if not do_subtrees_overlap(plan.domain, other_plan.domain):
                continue
            if not has_descendant(other_plan.edge.source, plan.edge.source):
                break
            preempted_plans.append(other_plan)
        else:
            for other_plan in preempted_plans:
                accepted_plans.remove(other_plan)
            accepted_plans.append(plan)
            max_exit_index = (
                max_exit_index
                if plan.domain is None
                else max(max_exit_index, plan.domain.last_descendant_index)
            )
    return accepted_plans


cdef inline bint do_subtrees_overlap(Node first_root, Node second_root) noexcept:
    return (
        first_root is not None
        and second_root is not None
        and first_root.index <= second_root.last_descendant_index
        and second_root.index <= first_root.last_descendant_index
    )


cdef int record_history(Machine machine, list sub_activations, Py_ssize_t low, Py_ssize_t high) except -1:
    """Record the history of `sub_activations[low:high]` before they exit. A lower stack level overrides."""
    cdef Py_ssize_t position, descendant_position
    cdef Node node, leaf
    cdef list leaves
    cdef PyObject* items = <PyObject*>sub_activations
    for position in range(high - 1, low - 1, -1):
        if not (<SubActivation>get_list_item(items, position)).node.records_history:
            continue
        node, leaves, descendant_position = (
            (<SubActivation>get_list_item(items, position)).node,
            None,
            position + 1,
        )
        while descendant_position < high and has_descendant(
            node, (<SubActivation>get_list_item(items, descendant_position)).node
        ):
            leaf = (<SubActivation>get_list_item(items, descendant_position)).node
            if is_leaf(leaf) and leaves is None:
                leaves = leaf.singleton_list  # Most histories have one leaf, so this avoids an allocation.
            elif is_leaf(leaf):
                leaves = leaves[:] if len(leaves) == 1 else leaves
                leaves.append(leaf)
            descendant_position += 1
        if machine.extension.history is None:
            machine.extension.history = {}
        machine.extension.history[node] = leaves or []
    return 0


cdef bint is_complete(Machine machine, Node node) except -1:
    """Return whether every region of `node` is in a final child. A region not yet entered is incomplete."""
    if find_sub_activation(machine.extension.active, node) is None:
        return False
    if is_leaf(node):
        return node.final
    if node.parallel:
        for child in reversed(node.children):
            if not is_complete(machine, child):
                return False
        return True
    cdef Py_ssize_t position = bisect_activations(machine.extension.active, node.index + 1)
    cdef Node child_node = (
        (<SubActivation>machine.extension.active[position]).node
        if position < len(machine.extension.active)
        else None
    )
    return child_node is not None and child_node.parent is node and child_node.final
