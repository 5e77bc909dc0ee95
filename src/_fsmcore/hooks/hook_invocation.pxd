cdef enum MessageEvent:
    MESSAGE_EVENT_SENT
    MESSAGE_EVENT_DELIVERED
    MESSAGE_EVENT_IGNORED  # Delivered, but not handled.
    MESSAGE_EVENT_UNDELIVERED
    MESSAGE_EVENT_DELIVERED_LATE  # Handled after being buffered.


cdef class EventListener:
    # Returns whether an update of type "frame", "step" or "run" may begin in a world or standalone machine.
    cdef bint allows_update(self, world_or_machine, str update_type) except -1
    cdef void on_guard_result(self, machine, edge, bint passed) noexcept
    cdef void on_call_begin(self, context, machine, state, HookType hook, function) noexcept
    cdef void on_call_end(self) noexcept
    cdef void on_frame_begin(self, context) noexcept
    cdef void on_frame_end(self, context) noexcept
    cdef void on_state_exit(self, machine, state, int64_t time_in_state) noexcept
    # `delta` is 1 after a state is entered or resumed, and -1 before it is exited or paused.
    cdef void on_population_change(self, machine, node, state, int delta) noexcept
    cdef void on_machine_added(self, machine) noexcept  # An already running machine was added to a world.
    # Called before and after a restore or a graph migration rebuilds the states of a world or machine.
    cdef void on_state_rebuild(self, world_or_machine, bint finished) noexcept
    cdef void on_transition(self, machine, source, target, cause) noexcept
    cdef void on_message_event(self, context, machine, msg, MessageEvent event) noexcept
    # Swarms report aggregated events.
    cdef void on_bulk_calls(
        self, context, state, HookType hook, function, int64_t call_count, int64_t elapsed_ticks
    ) noexcept
    cdef void on_bulk_state_exits(
        self, context, state, int64_t exit_count, double time_in_state, double max_time_in_state
    ) noexcept
    cdef void on_bulk_population_change(self, context, state, int64_t delta) noexcept
    cdef void on_bulk_message_events(self, context, msg, MessageEvent event, int64_t count) noexcept
    cdef void on_bulk_transitions(self, context, graph, source, target, edge, int64_t count) noexcept


cdef bint has_event_listener
cdef bint is_profiling_calls  # Whether the listener also receives every call, state entry and state exit.
cdef EventListener event_listener
