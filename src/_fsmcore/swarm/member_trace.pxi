# Records the events of one member while an inspector has it selected.


@cython.final
cdef class MemberTracer:
    """Records a member's events in an `EntityTrace`, for as long as the tracer is referenced."""

    cdef int64_t id
    cdef object trace, format_kind
    cdef object __weakref__

    def __cinit__(self, MemberData member not None, trace, format_kind):
        self.id, self.trace, self.format_kind = member._id, trace, format_kind
        live_tracers = [reference for reference in member.swarm.tracers if reference() is not None]
        member.swarm.tracers = [*live_tracers, weak_reference(self)]


cdef int collect_traced_rows(SwarmData swarm, WorkerContext* worker) except -1:
    cdef MemberTracer tracer
    worker.traced_rows.count = 0
    for reference in swarm.tracers if has_event_listener else ():
        tracer = reference()
        if tracer is not None and find_member_row(swarm, tracer.id) >= 0:
            (<int32_t*>append_item(&worker.traced_rows, sizeof(int32_t)))[0] = find_member_row(
                swarm, tracer.id
            )
    return 0


cdef list get_current_tracers(WorkerContext* worker):
    """Return the tracers of the current member."""
    tracers = [reference() for reference in get_worker_swarm(worker).tracers]
    return [
        tracer
        for tracer in tracers
        if tracer is not None and (<MemberTracer>tracer).id == worker.ids[worker.row]
    ]


cdef void trace_transition(
    WorkerContext* worker, SwarmNode* source, SwarmNode* target, int domain_depth, SwarmEdge* edge
) noexcept with gil:
    cdef list nodes = get_worker_swarm(worker).plan.compiled_graph.nodes
    cdef MemberTracer tracer
    cdef int depth
    cause = "stop" if target == NULL else "change_state" if edge == NULL else <object>edge.graph_edge
    source_path, target_path = (
        (<Node>nodes[source.index]).path,
        None if target == NULL else nodes[target.index].path,
    )
    for tracer in get_current_tracers(worker):
        kind = None if worker.message == NULL else tracer.format_kind(decode_kind(worker.message.kind))
        tracer.trace.transitions.append((worker.visible_time / 1e9, source_path, target_path, cause, kind))
        for depth in range(domain_depth + 1, 0 if target == NULL else target.depth + 1):
            tracer.trace.entered_paths.add(nodes[target.path[depth].index].path)


cdef void trace_guard_result(WorkerContext* worker, SwarmEdge* edge, bint passed) noexcept with gil:
    for tracer in get_current_tracers(worker):
        (<MemberTracer>tracer).trace.guard_results[<object>edge.graph_edge] = (
            passed,
            worker.visible_time / 1e9,
        )


cdef void trace_unhandled_message(WorkerContext* worker, SwarmMessage* message) noexcept with gil:
    cdef MemberTracer tracer
    for tracer in get_current_tracers(worker):
        tracer.trace.record_unhandled(
            worker.visible_time / 1e9, tracer.format_kind(decode_kind(message.kind))
        )
