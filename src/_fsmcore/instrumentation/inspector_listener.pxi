# Collects events for a connected inspector. It performs no timing.

cdef enum:
    MAX_FIRED_EDGES = 4096
    ADDRESS_CACHE_SIZE = 61


@cython.final
cdef class InspectorListener:
    """A listener that records one world's fired edges and one entity's trace, for one inspector client."""

    cdef PyObject* world  # a world or a `StandaloneRegistry`; never dereferenced
    cdef bint is_standalone
    cdef set fired_edges  # edges, or (graph, source, target) for a `change_state`
    cdef size_t fired_cache[ADDRESS_CACHE_SIZE]  # a direct-mapped cache of keys already in `fired_edges`
    cdef Machine machine
    cdef object entity_trace
    cdef dict entry_times  # when the machine entered each active path, as of its last transition

    def __cinit__(self):
        self.fired_edges = set()

    def track_entity(self, world, Machine machine, entity_trace):
        """Record the edges fired in `world`, and trace `machine`, unless it is None, in `entity_trace`."""
        if self.world != <PyObject*>world:
            self.drain_fired_edges()
        entry_times = None if machine is None else get_entry_times(machine)
        with cython.critical_section(recorder_lock):
            self.world, self.is_standalone = <PyObject*>world, type(world) is StandaloneRegistry
            self.machine, self.entity_trace, self.entry_times = machine, entity_trace, entry_times

    def drain_fired_edges(self):
        """Return and clear the set of edges that have fired since the last call."""
        with cython.critical_section(recorder_lock):
            fired_edges, self.fired_edges = self.fired_edges, set()
            memset(self.fired_cache, 0, sizeof(self.fired_cache))
            return fired_edges

    cdef int on_transition(self, Machine machine, source, target, cause) except -1:
        if machine.node is not None and (
            <PyObject*>machine.context == self.world
            if machine.flags & MACHINE_IN_WORLD
            else self.is_standalone
        ):
            self.record_fired_edge(machine.node.compiled_graph.graph, source, target, cause)
        if machine is not self.machine:
            return 0
        cdef Activation activation
        entity_trace, previous_entry_times, self.entry_times = (
            self.entity_trace,
            self.entry_times,
            get_entry_times(machine),
        )
        kind = None if machine._message is None else format_message_kind(machine._message._kind)
        entity_trace.transitions.append(
            (
                get_context_seconds(machine.context),
                get_optional_state_label(source),
                get_optional_state_label(target),
                cause,
                kind,
            )
        )
        is_pop = (<Edge>cause).is_pop if type(cause) is Edge else cause == "pop_state"
        for activation in get_active_activations(machine):
            is_target = get_state_identity(activation.node, activation.state) == <PyObject*>target
            # This is not sufficient alone, because the clock may not have advanced since an earlier entry.
            is_recent = activation.entry_time == get_machine_time(machine) or is_pop
            if is_recent and (
                is_target
                or previous_entry_times.get(get_activation_path(activation)) != activation.entry_time
            ):
                entity_trace.entered_paths.add(get_activation_path(activation))
        return 0

    cdef inline int record_fired_edge(self, graph, source, target, cause) except -1:
        cdef size_t key = 3 * <size_t><PyObject*>source + 7 * <size_t><PyObject*>target
        if type(cause) is Edge:
            if should_record_edge(self, <size_t><PyObject*>cause):
                self.fired_edges.add(cause)
        elif (
            source is not None
            and target is not None
            and should_record_edge(self, key + <size_t><PyObject*>graph)
        ):
            self.fired_edges.add((graph, get_state_label(source), get_state_label(target)))
        return 0

    cdef inline int on_message_event(self, context, machine, Message msg, MessageEvent event) except -1:
        if machine is self.machine and machine is not None:
            if event == MESSAGE_EVENT_IGNORED:
                self.entity_trace.record_unhandled(
                    get_context_seconds(<RuntimeContext>context), format_message_kind(msg._kind)
                )
            elif event == MESSAGE_EVENT_DELIVERED_LATE:
                self.entity_trace.record_late_handling(format_message_kind(msg._kind))
        return 0

    cdef int on_guard_result(self, edge, bint guard_result) except -1:
        self.entity_trace.guard_results[edge] = guard_result, get_context_seconds(self.machine.context)
        return 0


cdef dict get_entry_times(Machine machine):
    return {
        get_activation_path(activation): (<Activation>activation).entry_time
        for activation in get_active_activations(machine)
    }


cdef inline bint should_record_edge(InspectorListener listener, size_t key) noexcept:
    if listener.fired_cache[key % ADDRESS_CACHE_SIZE] == key:
        return False
    listener.fired_cache[key % ADDRESS_CACHE_SIZE] = key
    return len(listener.fired_edges) < MAX_FIRED_EDGES


cdef double get_context_seconds(RuntimeContext context) noexcept:
    return 0 if context is None else context.visible_time / 1e9


cdef object get_optional_state_label(object state):
    return None if state is None else get_state_label(state)
