# The core's only EventListener. It forwards events to the enabled recorders and inspector listeners.


@cython.final
cdef class BroadcastListener(EventListener):
    """A singleton listener that is never deallocated, because the core holds a borrowed reference to it."""

    # These tuples are replaced on each change, so they are safe to iterate over.
    cdef tuple recorders
    cdef tuple inspector_listeners, pause_controllers

    cdef bint allows_update(self, world_or_machine, str update_type) except -1:
        cdef bint is_allowed = True
        with cython.critical_section(recorder_lock):
            controllers = self.pause_controllers
        for controller in controllers:
            is_allowed &= (<PauseController>controller).allows_update(world_or_machine, update_type)
        return is_allowed

    cdef void on_guard_result(self, machine, edge, bint guard_result) noexcept:
        cdef Py_ssize_t index
        cdef PyObject* listener
        with cython.critical_section(recorder_lock):
            index = len(self.inspector_listeners)
            # This runs for every condition, so the loop avoids reference counting.
            while 0 < index <= len(self.inspector_listeners):
                index -= 1
                listener = PyTuple_GET_ITEM(self.inspector_listeners, index)
                if (<InspectorListener>listener).machine is machine:
                    (<InspectorListener><object>listener).on_guard_result(edge, guard_result)

    cdef void on_call_begin(self, context, machine, state, HookType hook, function) noexcept:
        with cython.critical_section(recorder_lock):
            for recorder in self.recorders:
                (<Recorder>recorder).on_call_begin(context, machine, state, hook, function)

    cdef void on_call_end(self) noexcept:
        cdef int64_t now = read_timer_ticks()
        with cython.critical_section(recorder_lock):
            for recorder in self.recorders:
                (<Recorder>recorder).on_call_end(now)

    cdef void on_frame_begin(self, context) noexcept:
        with cython.critical_section(recorder_lock):
            for recorder in self.recorders:
                (<Recorder>recorder).on_frame_begin(<RuntimeContext>context)

    cdef void on_frame_end(self, context) noexcept:
        cdef int64_t now = read_timer_ticks()
        with cython.critical_section(recorder_lock):
            for recorder in self.recorders:
                (<Recorder>recorder).on_frame_end(<RuntimeContext>context, now)

    cdef void on_state_exit(self, machine, state, int64_t time_in_state) noexcept:
        with cython.critical_section(recorder_lock):
            for recorder in self.recorders:
                (<Recorder>recorder).on_state_exit(<Machine>machine, state, time_in_state)

    cdef void on_population_change(self, machine, node, state, int delta) noexcept:
        state_identity = <object>get_state_identity(<Node>node, state)
        with cython.critical_section(recorder_lock):
            for recorder in self.recorders:
                (<Recorder>recorder).on_population_change(<Machine>machine, state_identity, delta)

    cdef void on_machine_added(self, machine) noexcept:
        with cython.critical_section(recorder_lock):
            for recorder in self.recorders:
                (<Recorder>recorder).on_machine_added(<Machine>machine)

    cdef void on_state_rebuild(self, world_or_machine, bint finished) noexcept:
        with cython.critical_section(recorder_lock):
            for recorder in self.recorders:
                (<Recorder>recorder).on_state_rebuild(world_or_machine, finished)

    cdef void on_transition(self, machine, source, target, cause) noexcept:
        with cython.critical_section(recorder_lock):
            broadcast_transition(self, <Machine>machine, source, target, cause)

    cdef void on_message_event(self, context, machine, msg, MessageEvent event) noexcept:
        with cython.critical_section(recorder_lock):
            for recorder in self.recorders:
                (<Recorder>recorder).on_message_event(context, machine, <Message>msg, event, 1)
            for listener in self.inspector_listeners:
                (<InspectorListener>listener).on_message_event(context, machine, <Message>msg, event)

    cdef void on_bulk_calls(
        self, context, state, HookType hook, function, int64_t call_count, int64_t duration
    ) noexcept:
        with cython.critical_section(recorder_lock):
            for recorder in self.recorders:
                (<Recorder>recorder).on_bulk_calls(context, state, hook, function, call_count, duration)

    cdef void on_bulk_state_exits(
        self, context, state, int64_t exit_count, double time_in_state, double max_time_in_state
    ) noexcept:
        with cython.critical_section(recorder_lock):
            for recorder in self.recorders:
                (<Recorder>recorder).on_bulk_state_exits(
                    context, state, exit_count, time_in_state, max_time_in_state
                )

    cdef void on_bulk_population_change(self, context, state, int64_t delta) noexcept:
        with cython.critical_section(recorder_lock):
            for recorder in self.recorders:
                (<Recorder>recorder).on_bulk_population_change(<RuntimeContext>context, state, delta)

    cdef void on_bulk_message_events(self, context, msg, MessageEvent event, int64_t count) noexcept:
        with cython.critical_section(recorder_lock):
            for recorder in self.recorders:
                (<Recorder>recorder).on_message_event(context, None, <Message>msg, event, count)

    cdef void on_bulk_transitions(self, context, graph, source, target, edge, int64_t count) noexcept:
        with cython.critical_section(recorder_lock):
            for recorder in self.recorders:
                (<Recorder>recorder).on_bulk_transitions(context, source, target, count)
            for listener in self.inspector_listeners:
                if (<InspectorListener>listener).world == <PyObject*>context:
                    (<InspectorListener>listener).record_fired_edge(graph, source, target, edge)


cdef void broadcast_transition(
    BroadcastListener broadcaster, Machine machine, source, target, cause
) noexcept:
    cdef StandaloneRegistry registry
    for recorder in broadcaster.recorders:
        (<Recorder>recorder).on_transition(machine, source, target, cause)
    for listener in broadcaster.inspector_listeners:
        (<InspectorListener>listener).on_transition(machine, source, target, cause)
    if not machine.flags & MACHINE_IN_WORLD:
        for controller in broadcaster.pause_controllers:
            if (<PauseController>controller).is_in_scope(machine):
                registry = (<PauseController>controller).get_thread_registry()
                registry.get_or_create_entry(machine)
                for listener in broadcaster.inspector_listeners:
                    # Request a poll, because the inspector may need to pause at this transition.
                    registry.poll_requested |= (<InspectorListener>listener).machine is machine


cdef BroadcastListener broadcast_listener = BroadcastListener()
broadcast_listener.recorders = ()
broadcast_listener.inspector_listeners = broadcast_listener.pause_controllers = ()
cdef list connected_recorders = []


def connect_recorder(Recorder recorder not None):
    """Start `recorder`. Return False if it is already active."""
    with cython.critical_section(recorder_lock):
        if recorder.is_active:
            return False
        recorder.start_recording()
        connected_recorders.append(recorder)
        update_listener_registration()
        return True


def disconnect_recorder(Recorder recorder not None):
    """Stop `recorder` if it is active."""
    with cython.critical_section(recorder_lock):
        if recorder in connected_recorders:
            connected_recorders.remove(recorder)
            update_listener_registration()
            recorder.stop_recording()


def set_listener_enabled(listener, bint enabled):
    """Enable or disable an `InspectorListener` or a `PauseController`."""
    with cython.critical_section(recorder_lock):
        other_listeners = [
            candidate
            for candidate in broadcast_listener.inspector_listeners + broadcast_listener.pause_controllers
            if candidate is not listener
        ]
        listeners = other_listeners + [listener] * enabled
        broadcast_listener.inspector_listeners = tuple(
            [candidate for candidate in listeners if type(candidate) is InspectorListener]
        )
        broadcast_listener.pause_controllers = tuple(
            [candidate for candidate in listeners if type(candidate) is PauseController]
        )
        update_listener_registration()


def on_gc_event(phase, gc_info):
    """Forward a garbage collection event to the recorders. This is in `gc.callbacks` while any is active."""
    cdef int64_t now = read_timer_ticks()
    with cython.critical_section(recorder_lock):
        for recorder in broadcast_listener.recorders:
            if phase == "start":
                (<Recorder>recorder).on_gc_begin(gc_info["generation"])
            else:
                (<Recorder>recorder).on_gc_end(now)


cdef int update_listener_registration() except -1:
    broadcast_listener.recorders = tuple(connected_recorders)
    has_inspector = broadcast_listener.inspector_listeners or broadcast_listener.pause_controllers
    set_event_listener(
        broadcast_listener if connected_recorders or has_inspector else None, len(connected_recorders) > 0
    )
    if connected_recorders and on_gc_event not in gc.callbacks:
        gc.callbacks.append(on_gc_event)
    elif not connected_recorders and on_gc_event in gc.callbacks:
        gc.callbacks.remove(on_gc_event)
    return 0
