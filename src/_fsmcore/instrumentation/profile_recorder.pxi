# Records one profile: filters events by its target, and adds them to the totals, timeline and logs.

# On free-threaded builds, every access to a recorder holds a critical section on this object.
cdef object recorder_lock = []

cdef extern from "Python.h":
    uint64_t PyThreadState_GetID(PyThreadState* thread) noexcept

cdef enum:
    MAX_IDLE_THREADS = 64
    TIMING_SAMPLE_INTERVAL = 17  # in transitions; a prime, to avoid aliasing with periodic behavior
    MAX_BULK_LOG_ENTRIES = 256  # per bulk call, because the log lookup dominates the cost of recording
    CALIBRATION_TRIALS = 20
    CALLS_PER_TRIAL = 200

cdef double SECONDS_PER_TICK = measure_seconds_per_tick()

# Samples are clamped to this, because a longer one was interrupted by garbage collection or preemption.
cdef int64_t MAX_TIMING_SAMPLE_TICKS = <int64_t>(50e-6 / SECONDS_PER_TICK)


@cython.final
cdef class ProfileTarget:
    """The world or machine being profiled, stored as a weak reference and an address for fast comparison."""

    cdef PyObject* address  # never dereferenced; NULL after the target is deallocated
    cdef object weak_ref
    cdef bint is_machine

    def __cinit__(self, target):
        if not isinstance(target, (Machine, WorldData)):
            raise TypeError(f"The target must be a World, a StateMachine or an entity, not {target!r}.")
        self.address, self.is_machine = <PyObject*>target, isinstance(target, Machine)
        self.weak_ref = PyWeakref_NewRef(target, self._on_collected)

    def _on_collected(self, weak_ref):
        self.address = NULL


@cython.final
cdef class Recorder:
    """A profile recorder for `target`, which is a world, a machine, or None for everything.

    `budget` is in seconds, and all other times are in ticks.

    The `run` of an instance of `step_class` is recorded as that instance's `function`.
    """

    cdef ProfileTarget target  # None to record everything
    cdef readonly bint is_active
    cdef CallStack last_stack
    cdef dict stacks  # thread id -> CallStack
    cdef readonly ProfileTotals totals
    cdef TraceBuffer trace
    cdef readonly Timeline timeline
    cdef readonly FrameGapTotals gaps
    cdef GcTotals gc_totals
    cdef int64_t gc_start_ticks
    cdef int gc_generation
    cdef readonly TransitionLogTable transition_logs
    cdef readonly PopulationTracker populations
    # After a world has run a frame, a standalone update counts as a frame only if its machine drives a world.
    cdef bint has_world_frame
    cdef readonly double seconds_per_tick
    cdef readonly int64_t origin_ticks
    cdef readonly int64_t frame_overhead_ticks  # ticks spent recording frames
    # The ticks spent recording a sample of the transitions, and the size of that sample.
    cdef readonly int64_t sampled_overhead_ticks, sampled_transition_count
    cdef readonly int64_t single_transition_count  # all transitions except those of swarm members
    cdef readonly int64_t untimed_call_count  # swarm hook calls that shared another call's timing
    cdef int sample_countdown
    cdef int64_t start_ticks, recorded_ticks

    def __cinit__(self, target, double budget, Py_ssize_t trace_capacity, step_class):
        self.seconds_per_tick, self.origin_ticks, self.stacks = SECONDS_PER_TICK, read_timer_ticks(), {}
        self.totals = ProfileTotals(step_class)
        self.trace = TraceBuffer(trace_capacity)
        self.transition_logs = TransitionLogTable()
        self.timeline = Timeline(<int64_t>min(budget / SECONDS_PER_TICK, 9e18))
        self.populations, self.gaps = PopulationTracker(self.totals), FrameGapTotals()
        if target is not None:
            self.target = ProfileTarget(target)
            self.populations.is_single_machine = self.target.is_machine
            self.populations.get_or_create_scope(target)

    cdef int start_recording(self) except -1:
        self.is_active, self.start_ticks, self.gc_start_ticks = True, read_timer_ticks(), 0
        return self.populations.invalidate_scopes()

    cdef int stop_recording(self) except -1:
        """Stop recording. Calls in progress are recorded as ending now; frames in progress are discarded."""
        cdef int64_t now = read_timer_ticks()
        cdef CallStack stack
        self.is_active = False
        self.recorded_ticks += get_elapsed_ticks(self.start_ticks, now)
        stacks, self.stacks, self.last_stack = self.stacks, {}, None
        for stack in stacks.values():
            while stack.depth:
                pop_call(self, stack, now)
        self.populations.invalidate_scopes()  # a state may have been renamed
        return self.populations.refresh_populations()

    # Event handlers. A name lookup in `totals` can run user code, so each does its lookups before its writes.

    cdef int on_call_begin(self, context, machine, state, HookType hook, function) except -1:
        site = (
            self.totals.get_call_totals(state, hook, function)
            if is_in_scope(self, context, machine)
            else None
        )
        cdef CallStack stack = get_call_stack(self)
        cdef CallSpan* span
        if self.is_active:
            span = push_call(stack, site, NO_ENTITY_ID if machine is None else (<Machine>machine)._id)
            if hook >= HOOK_BULK_CHANGE_STATES and site is not None and not stack.bulk_depth:
                stack.bulk_depth, stack.bulk_transition_count = stack.depth, 0
            span.start_ticks = read_timer_ticks()
        return 0

    cdef int on_call_end(self, int64_t now) except -1:
        cdef CallStack stack = get_call_stack(self)
        cdef bint ends_bulk_call = 0 < stack.depth == stack.bulk_depth
        if stack.depth:  # zero if the call began before recording started
            pop_call(self, stack, now)
        if ends_bulk_call:
            stack.bulk_depth = 0
        return 0

    cdef int on_gc_begin(self, int generation) except -1:
        cdef CallStack stack = get_call_stack(self)
        self.gc_start_ticks, self.gc_generation = read_timer_ticks(), generation
        if self.is_active and stack.is_recording():
            push_call(stack, self.totals.gc_site, generation).start_ticks = read_timer_ticks()
        return 0

    cdef int on_gc_end(self, int64_t now) except -1:
        cdef CallStack stack = get_call_stack(self)
        cdef int64_t previous_gc_ticks = self.totals.gc_site.own_ticks
        if get_current_site(stack) == <PyObject*>self.totals.gc_site:
            pop_call(self, stack, now)
            stack.exclude_gc_time(self.totals.gc_site.own_ticks - previous_gc_ticks)
        elif self.gc_start_ticks and stack.idle_since:
            duration = get_elapsed_ticks(self.gc_start_ticks, now)
            write_trace_event(
                self.trace,
                stack,
                self.totals.gc_site.index,
                self.gc_start_ticks,
                duration,
                self.gc_generation,
            )
        if self.gc_start_ticks:
            self.gc_totals = GcTotals(
                self.gc_totals.count + 1,
                self.gc_totals.total_ticks + get_elapsed_ticks(self.gc_start_ticks, now),
            )
        return 0

    cdef int on_frame_begin(self, RuntimeContext context) except -1:
        if not should_record_frames(self, context):
            return 0
        if self.target is None and context.entity_table is not None:
            self.populations.get_or_create_scope(context)
        cdef CallStack stack = get_call_stack(self)
        if not self.is_active:
            return 0
        if stack.context == NULL:
            stack.context, stack.has_world, stack.max_pending = <PyObject*>context, False, 0
            stack.frame_number, stack.frame_start = context.frame_count, read_timer_ticks()
            end_frame_gap(stack, self.gc_totals, stack.frame_start)
        stack.has_world |= context.entity_table is not None
        return 0

    cdef int on_frame_end(self, RuntimeContext context, int64_t now) except -1:
        cdef CallStack stack = get_call_stack(self)
        if should_record_frames(self, context):
            stack.max_pending = max(stack.max_pending, <int64_t>context.queue.pending_count)
        if stack.context == <PyObject*>context:
            stack.context = NULL
            finish_profiled_frame(self, stack, context, now)
            begin_frame_gap(stack, self.gc_totals, now)
            self.frame_overhead_ticks += get_elapsed_ticks(now, read_timer_ticks())
        return 0

    cdef int on_state_exit(self, Machine machine, state, int64_t time_in_state) except -1:
        if is_in_scope(self, machine.context, machine):
            add_state_exits(&self.totals.get_state_totals(state).counts, 1, time_in_state, time_in_state)
        return 0

    cdef int on_population_change(self, Machine machine, state, int delta) except -1:
        return (
            self.populations.record_machine_change(machine, state, delta)
            if is_in_scope(self, machine.context, machine)
            else 0
        )

    cdef int on_bulk_population_change(self, RuntimeContext context, state, int64_t delta) except -1:
        return (
            self.populations.record_swarm_change(context, state, delta)
            if is_in_scope(self, context, None)
            else 0
        )

    cdef int on_machine_added(self, Machine machine) except -1:
        return (
            self.populations.record_machine_added(machine)
            if is_in_scope(self, machine.context, machine)
            else 0
        )

    cdef int on_state_rebuild(self, world_or_machine, bint finished) except -1:
        if (
            self.populations.is_single_machine
            and isinstance(world_or_machine, RuntimeContext)
            and should_record_frames(self, <RuntimeContext>world_or_machine)
        ):
            world_or_machine = get_target_machine(self)
        return self.populations.record_state_rebuild(world_or_machine, finished)

    cdef int on_bulk_calls(
        self, context, state, HookType hook, function, int64_t call_count, int64_t duration
    ) except -1:
        """Record `call_count` hook calls as one span of `duration` ticks that ends now."""
        if not is_in_scope(self, context, None):
            return 0
        cdef CallTotals site = self.totals.get_call_totals(state, hook, function)
        cdef CallStack stack = get_call_stack(self)
        cdef int64_t now = read_timer_ticks()
        if self.is_active:
            push_call(stack, site, NO_ENTITY_ID).start_ticks = now - duration
            pop_call(self, stack, now)
            site.calls += call_count - 1
            self.untimed_call_count += call_count - 1
            stack.site_totals[site.index].call_count += (call_count - 1) * (stack.context != NULL)
        return 0

    cdef int on_bulk_state_exits(
        self, context, state, int64_t exit_count, double time_in_state, double max_time_in_state
    ) except -1:
        if is_in_scope(self, context, None):
            add_state_exits(
                &self.totals.get_state_totals(state).counts, exit_count, time_in_state, max_time_in_state
            )
        return 0

    cdef int on_bulk_transitions(self, context, source, target, int64_t count) except -1:
        cdef TransitionTotals transition_totals
        if is_in_scope(self, context, None):
            transition_totals = self.totals.get_transition_totals(
                self.totals.get_state_totals(source), self.totals.get_state_totals(target)
            )
            transition_totals.count += count
        return 0

    cdef int on_transition(self, Machine machine, source, target, cause) except -1:
        if not is_in_scope(self, machine.context, machine):
            return 0
        self.single_transition_count += 1
        if self.sample_countdown:
            self.sample_countdown -= 1
            return record_profiled_transition(self, machine, source, target, cause)
        self.sample_countdown = TIMING_SAMPLE_INTERVAL - 1
        cdef int64_t start_ticks = read_timer_ticks()
        record_profiled_transition(self, machine, source, target, cause)
        self.sampled_overhead_ticks += min(
            get_elapsed_ticks(start_ticks, read_timer_ticks()), MAX_TIMING_SAMPLE_TICKS
        )
        self.sampled_transition_count += 1
        return 0

    cdef int on_message_event(
        self, context, machine, Message msg, MessageEvent event, int64_t count
    ) except -1:
        if not is_in_scope(self, context, machine) and not (
            machine is None and is_addressed_to_target(self, context, msg)
        ):
            return 0
        cdef MessageTotals message_totals = self.totals.get_message_totals(msg._kind)
        if event == MESSAGE_EVENT_SENT:
            message_totals.sent += count
        elif event == MESSAGE_EVENT_UNDELIVERED:
            message_totals.undelivered += count
        elif event == MESSAGE_EVENT_DELIVERED or event == MESSAGE_EVENT_DELIVERED_LATE:
            message_totals.handled += count
            message_totals.unhandled -= event == MESSAGE_EVENT_DELIVERED_LATE and message_totals.unhandled > 0
        else:
            message_totals.unhandled += count
        return 0

    # Reading

    def read_synchronized(self, reader):
        """Return `reader(self)`, with the populations up to date."""
        with cython.critical_section(recorder_lock):
            if self.is_active:
                self.populations.invalidate_scopes()
                self.populations.refresh_populations()
            return reader(self)

    @property
    def duration(self):
        """The total recording time, in ticks."""
        return self.recorded_ticks + (
            get_elapsed_ticks(self.start_ticks, read_timer_ticks()) if self.is_active else 0
        )

    @property
    def overwritten_count(self):
        """The number of trace events that later events have overwritten."""
        return max(self.trace.write_count - self.trace.capacity, 0)

    def get_events(self):
        """Return (site or marker, thread id, start, duration, value) for each event in the trace buffer."""
        with cython.critical_section(recorder_lock):
            return self.trace.get_events(self.totals.sites)

    def get_transitions(self, Machine machine not None):
        """Return (time, source, target, cause, trigger, site) for each logged transition, oldest first."""
        cdef TransitionLog log
        with cython.critical_section(recorder_lock):
            log = self.transition_logs.find_log(machine)
            return [] if log is None else log.get_entries()


def measure_call_overhead(state, function):
    """Measure the recording overhead of one hook call, in seconds."""
    cdef Recorder recorder = Recorder(None, 1, CALLS_PER_TRIAL, None)
    cdef int64_t start_ticks
    cdef list trial_durations = []
    recorder.start_recording()
    for _trial in range(CALIBRATION_TRIALS):
        start_ticks = read_timer_ticks()
        for _call in range(CALLS_PER_TRIAL):
            recorder.on_call_begin(None, None, state, HOOK_UPDATE, function)
            recorder.on_call_end(read_timer_ticks())
        trial_durations.append(get_elapsed_ticks(start_ticks, read_timer_ticks()))
    return sorted(trial_durations)[CALIBRATION_TRIALS // 2] * SECONDS_PER_TICK / CALLS_PER_TRIAL


cdef inline bint is_in_scope(Recorder recorder, object context, object machine) noexcept:
    if recorder.target is None:
        return True
    return recorder.target.address == <PyObject*>context or recorder.target.address == <PyObject*>machine


cdef Machine get_target_machine(Recorder recorder):
    return <Machine>recorder.target.weak_ref() if recorder.target.is_machine else None


cdef bint should_record_frames(Recorder recorder, RuntimeContext context) except -1:
    if is_in_scope(recorder, context, None):
        return True
    cdef Machine machine = get_target_machine(recorder)
    return machine is not None and machine.context is context


cdef bint is_addressed_to_target(Recorder recorder, object context, Message msg) except -1:
    cdef Machine machine = get_target_machine(recorder)
    return (
        machine is not None
        and machine.flags & MACHINE_IN_WORLD
        and machine.context is context
        and machine._id == msg.receiver_id
    )


cdef inline CallStack get_call_stack(Recorder recorder):
    cdef uint64_t thread_id = PyThreadState_GetID(PyThreadState_Get())
    if recorder.last_stack is not None and recorder.last_stack.thread_id == thread_id:
        return recorder.last_stack
    return switch_call_stack(recorder, thread_id)


cdef CallStack switch_call_stack(Recorder recorder, uint64_t thread_id):
    cdef CallStack stack = <CallStack>recorder.stacks.get(thread_id)
    if stack is None:
        if len(recorder.stacks) >= MAX_IDLE_THREADS:  # drop idle stacks, whose threads may have exited
            for other_thread_id, stack in recorder.stacks.copy().items():
                if not stack.depth and stack.context == NULL:
                    recorder.stacks.pop(other_thread_id, None)
        stack = CallStack.__new__(CallStack)
        stack.thread_id = thread_id
        recorder.stacks[thread_id] = stack
    recorder.last_stack = stack
    return stack


cdef inline void pop_call(Recorder recorder, CallStack stack, int64_t now) noexcept:
    stack.depth -= 1
    cdef CallSpan* span = &stack.spans[stack.depth]
    cdef int64_t duration = get_elapsed_ticks(span.start_ticks, now)
    if span.site != NULL:
        accumulate_call(stack, span, max(duration - span.gc_ticks, 0))
        write_trace_event(
            recorder.trace, stack, (<CallTotals>span.site).index, span.start_ticks, duration, span.entity_id
        )
    elif stack.depth:
        stack.spans[stack.depth - 1].child_ticks += span.child_ticks


cdef int record_profiled_transition(Recorder recorder, Machine machine, source, target, cause) except -1:
    cdef StateTotals source_totals = recorder.totals.get_state_totals(source)
    cdef StateTotals target_totals = recorder.totals.get_state_totals(target)
    cdef TransitionTotals transition_totals = recorder.totals.get_transition_totals(
        source_totals, target_totals
    )
    cdef CallStack stack = get_call_stack(recorder)
    transition_totals.count += 1
    stack.bulk_transition_count += 1
    if stack.bulk_depth and stack.bulk_transition_count > MAX_BULK_LOG_ENTRIES:
        recorder.transition_logs.missed_count += 1
        return 0
    cdef TransitionLog log = recorder.transition_logs.find_log(machine)
    if log is None:
        log = recorder.transition_logs.create_log(machine)
    if log is not None and log.add_entry(
        machine, source_totals, target_totals, cause, get_requesting_site(stack)
    ):
        transition_totals.flips += 1
    return 0


cdef int finish_profiled_frame(
    Recorder recorder, CallStack stack, RuntimeContext context, int64_t now
) except -1:
    cdef int64_t duration = get_elapsed_ticks(stack.frame_start, now)
    cdef bint is_fixed_step = context.entity_table is not None and context.frame_count == stack.frame_number
    cdef bint is_driver = stack.driver_context == <PyObject*>context
    if is_fixed_step or (recorder.has_world_frame and not stack.has_world and not is_driver):
        write_trace_event(recorder.trace, stack, MARKER_UPDATE, stack.frame_start, duration, 0)
        if is_fixed_step or stack.fixed_step_ticks:
            stack.fixed_step_ticks += duration
        else:
            stack.clear_frame()
        # A standalone update outside a fixed step is application work, so it counts as part of the gap.
        stack.gap_ticks += 0 if is_fixed_step or stack.fixed_step_ticks else duration
        return 0
    stack.driver_frame_count = is_driver * stack.driver_frame_count + 1
    if context.entity_table is None or not recorder.has_world_frame:
        stack.driver_context = <PyObject*>context
    if (
        stack.has_world
        and not recorder.has_world_frame
        and stack.driver_frame_count <= recorder.timeline.count
    ):
        recorder.timeline, recorder.gaps = Timeline(recorder.timeline.budget), FrameGapTotals()
        recorder.populations.reset_samples()
    recorder.has_world_frame |= stack.has_world
    cdef Timeline timeline = recorder.timeline
    cdef int64_t frame_number = timeline.count + 1
    write_trace_event(recorder.trace, stack, MARKER_FRAME, stack.frame_start, duration, frame_number)
    cdef int64_t scope_id = 0
    if context.entity_table is not None and recorder.target is None:
        scope_id = recorder.populations.get_or_create_scope(context).scope_id
    write_trace_event(recorder.trace, stack, MARKER_PENDING, now, scope_id, stack.max_pending)
    if context.entity_table is not None:
        write_trace_event(recorder.trace, stack, MARKER_ENTITIES, now, scope_id, context.entity_table.count)
    timeline.add_frame(duration + stack.fixed_step_ticks, stack.max_pending, stack)
    if stack.idle_since and frame_number > 1:
        recorder.gaps.add_gap(stack, frame_number, duration + stack.fixed_step_ticks)
    stack.gap_ticks = stack.gap_gc_count = stack.gap_gc_ticks = 0
    stack.clear_frame()
    return recorder.populations.end_frame(frame_number, now)
