# Implements `explain` for a member. Its edges are those of an ordinary machine in the same states.


cdef object explain_member(MemberData member, SwarmNode* active_node, str heading, object evaluate_edge):
    cdef SwarmData swarm = member.swarm
    if active_node.depth == 0:
        return Explanation(heading)
    cdef Machine machine = get_proxy_machine(swarm.plan, active_node.index)
    cdef int64_t now = swarm.manager.world.clock.now
    cdef dict remaining_times = get_edge_remaining_times(member, active_node)
    cdef list diagnostics = []
    cdef Edge edge
    if active_node.terminal:
        return explain_machine(machine, heading, evaluate_edge)
    for diagnostic in collect_edge_diagnostics(machine):
        edge, blocked_seconds = diagnostic.edge, 0.0
        if edge.not_before:
            entry_time = active_node.path[edge.source.depth].entry_times[member.row]
            blocked_seconds = get_seconds_until(entry_time + seconds_to_ns(edge.not_before), now)
        diagnostics.append(
            diagnostic._replace(
                not_before_remaining=blocked_seconds, seconds_until_due=remaining_times.get(edge)
            )
        )
    return swarm.plan.compiled_graph.graph._explain(heading, diagnostics, 0.0, evaluate_edge)


cdef dict get_edge_remaining_times(MemberData member, SwarmNode* active_node):
    """Return a dict from each edge that has a running timer to the seconds until it is tried."""
    cdef SwarmLayout* layout = &member.swarm.layout
    cdef dict remaining_times = {}
    cdef int slot
    cdef size_t index
    cdef Edge edge
    for slot in range(active_node.end_slot):
        index = member.row * layout.slot_count + slot
        if layout.due[index] != INFINITE_TIME_NS:
            edge = <Edge>get_slot_edge(active_node, slot).graph_edge
            seconds_left = get_seconds_until(
                layout.due[index] % DISABLED_TIMER_OFFSET, member.swarm.manager.world.clock.now
            )
            for candidate in edge.candidates or edge.singleton_list:
                remaining_times[candidate] = (
                    0.0 if layout.timers[index].flags & EVENT_OVERDUE else seconds_left
                )
    return remaining_times


cdef list list_member_timers(MemberData member, SwarmNode* active_node):
    cdef Edge edge
    return [
        TimerInfo("after", edge.trigger, edge.source.path, seconds_left, None, False)
        for edge, seconds_left in sorted(
            get_edge_remaining_times(member, active_node).items(), key=itemgetter(1)
        )
        if edge.edge_type == "after" and edge is (edge.candidates or edge.singleton_list)[0]
    ]


def evaluate_member_edge(MemberData member not None, Edge edge not None, bint use_weights):
    """Evaluate the guard of `edge`, or its weights, in Python. The member's random stream is restored."""
    cdef SwarmData swarm = member.swarm
    cdef uint64_t random_count = (
        0 if swarm.layout.random_counts == NULL else swarm.layout.random_counts[member.row]
    )
    view = create_member_view(create_member_machine(swarm, member.row))
    msg = create_message(edge.trigger, 0.0, NO_ENTITY_ID, member._id) if edge.is_message_edge else None
    try:
        with np.errstate(all="ignore"):
            if use_weights:
                values = [(<Edge>option).weight for option in edge.options]
                return any([(value(view) if callable(value) else value) > 0 for value in values])
            return bool(edge.guard(view) if edge.is_when_edge else edge.guard(view, msg))
    finally:
        if swarm.layout.random_counts != NULL:
            swarm.layout.random_counts[member.row] = random_count
