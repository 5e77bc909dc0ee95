# Tracks the number of machines in each state, for the profiler.
#
# A world or standalone machine is counted in full when first seen, then updated incrementally, so that no
# peak is missed. It is recounted after an operation that changes states without transitions, such as a load.

cdef enum:
    MAX_POPULATION_SAMPLES = 512
    MAX_STATES_PER_SAMPLE = 32
    SAMPLED_STATES_PER_FRAME = 64  # limits the average number of states that sampling reads per frame
    PREFETCH_STAGE_DISTANCE = 4  # slots between consecutive prefetch stages


@cython.final
@cython.internal
@cython.no_gc
cdef class MachineCounter:
    cdef int64_t machine_count


@cython.final
@cython.internal
cdef class PopulationScope:
    """The per-state machine counts of one world, or of one machine that is counted separately."""

    cdef PopulationTracker tracker
    cdef PyObject* address  # never dereferenced; NULL after the world or machine is deallocated
    cdef object weak_ref
    cdef int64_t scope_id  # assigned sequentially from 1
    cdef dict counters  # StateTotals -> MachineCounter
    cdef bint is_suspended  # true during a state rebuild, whose events are ignored

    def _on_collected(self, weak_ref):
        with cython.critical_section(recorder_lock):
            remove_scope(self.tracker, self)


@cython.final
cdef class PopulationTracker:
    """The state populations of all worlds and machines that a profile has seen, over its whole duration."""

    cdef ProfileTotals totals
    cdef bint is_single_machine
    cdef dict scopes  # by address
    cdef PopulationScope last_scope
    cdef int64_t scope_count
    cdef dict stale_scopes  # an ordered set of the scopes to recount before the next event
    cdef dict deferred_scopes  # an ordered set of the scopes to recount at the end of the frame
    cdef list populated_states  # the StateTotals that have had a nonzero population since the last sample
    cdef readonly list samples  # (frame number, ticks, {state name: machine count})
    cdef int64_t sample_interval  # the minimum number of frames between samples
    cdef int64_t next_sample_frame

    def __cinit__(self, ProfileTotals totals not None):
        self.totals, self.populated_states = totals, []
        self.scopes, self.stale_scopes, self.deferred_scopes = {}, {}, {}
        self.reset_samples()

    cdef int reset_samples(self) except -1:
        self.samples, self.sample_interval, self.next_sample_frame = [], 1, 0
        return 0

    cdef inline PopulationScope get_or_create_scope(self, object world_or_machine):
        if self.last_scope is not None and self.last_scope.address == <PyObject*>world_or_machine:
            return self.last_scope
        cdef PopulationScope scope = self.scopes.get(<size_t><PyObject*>world_or_machine)
        if scope is None:
            scope = PopulationScope.__new__(PopulationScope)
            self.scope_count += 1
            scope.tracker, scope.address, scope.scope_id = self, <PyObject*>world_or_machine, self.scope_count
            scope.counters, scope.weak_ref = {}, PyWeakref_NewRef(world_or_machine, scope._on_collected)
            self.scopes[<size_t>scope.address], self.stale_scopes[scope] = scope, None
        self.last_scope = scope
        return scope

    cdef int record_machine_change(self, Machine machine, object state, int delta) except -1:
        """Record that `machine` has just entered `state` (`delta` is 1) or is about to exit it (-1)."""
        cdef PopulationScope scope = self.get_or_create_scope(
            machine.context if machine.flags & MACHINE_IN_WORLD and not self.is_single_machine else machine
        )
        if self.stale_scopes and self.recount_stale_scopes(scope) and delta > 0:
            return 0
        return (
            0
            if scope.is_suspended
            else adjust_population(self, scope, self.totals.get_state_totals(state), delta)
        )

    cdef int record_swarm_change(self, RuntimeContext world, object state, int64_t delta) except -1:
        cdef PopulationScope scope = self.get_or_create_scope(world)
        self.recount_stale_scopes(scope)
        return (
            0
            if scope.is_suspended
            else adjust_population(self, scope, self.totals.get_state_totals(state), delta)
        )

    cdef int record_machine_added(self, Machine machine) except -1:
        """Move the counts of a running standalone `machine` to the world that it was added to."""
        if self.is_single_machine:
            return 0
        remove_scope(self, self.scopes.get(<size_t><PyObject*>machine))
        cdef PopulationScope scope = self.get_or_create_scope(machine.context)
        return (
            0
            if self.recount_stale_scopes(scope) or scope.is_suspended
            else count_machine_states(self, scope, machine)
        )

    cdef int record_state_rebuild(self, object world_or_machine, bint finished) except -1:
        cdef PopulationScope scope = self.scopes.get(<size_t><PyObject*>world_or_machine)
        if scope is not None:
            scope.is_suspended = not finished
            (self.stale_scopes if finished else self.deferred_scopes)[scope] = None
        return 0

    cdef bint recount_stale_scopes(self, PopulationScope scope) except -1:
        """Recount all stale scopes, and return whether `scope` was one of them."""
        if not self.stale_scopes:
            return False
        stale_scopes, self.stale_scopes = self.stale_scopes, {}
        for stale_scope in stale_scopes:
            clear_scope_counts(<PopulationScope>stale_scope)
        for stale_scope in stale_scopes:
            recount_scope(self, <PopulationScope>stale_scope)
        return scope in stale_scopes

    cdef int invalidate_scopes(self) except -1:
        self.stale_scopes.update(dict.fromkeys(self.scopes.copy().values()))
        return 0

    cdef int refresh_populations(self) except -1:
        """Update the `population` of each `StateTotals`."""
        cdef StateTotals state_totals
        if self.deferred_scopes:
            self.stale_scopes, self.deferred_scopes = self.stale_scopes | self.deferred_scopes, {}
        self.recount_stale_scopes(None)
        if not self.scopes:  # every scope was deallocated, and the last counts are more useful than zeros
            return 0
        for state_totals in self.populated_states:
            state_totals.population, state_totals.is_listed = (
                state_totals.counts.present,
                state_totals.counts.present != 0,
            )
        self.populated_states = [
            state_totals for state_totals in self.populated_states if state_totals.is_listed
        ]
        return 0

    cdef int end_frame(self, int64_t frame_number, int64_t now) except -1:
        if frame_number < self.next_sample_frame:
            return self.refresh_populations() if self.deferred_scopes else 0
        self.next_sample_frame = frame_number + max(
            self.sample_interval, len(self.populated_states) // SAMPLED_STATES_PER_FRAME
        )
        self.refresh_populations()
        populations = [
            ((<StateTotals>state_totals).name, (<StateTotals>state_totals).population)
            for state_totals in self.populated_states
        ]
        populations.sort(key=itemgetter(1), reverse=True)
        self.samples.append((frame_number, now, dict(populations[:MAX_STATES_PER_SAMPLE])))
        if len(self.samples) > MAX_POPULATION_SAMPLES:
            self.samples = self.samples[::2]
            self.sample_interval = max(
                2 * self.sample_interval, frame_number // (MAX_POPULATION_SAMPLES // 2)
            )
        return 0


cdef inline int adjust_population(
    PopulationTracker tracker, PopulationScope scope, StateTotals state_totals, int64_t delta
) except -1:
    if state_totals.cached_scope_id != scope.scope_id:
        counter = scope.counters.get(state_totals)
        if counter is None:
            counter = scope.counters.setdefault(state_totals, MachineCounter.__new__(MachineCounter))
        state_totals.cached_counter, state_totals.cached_scope_id = <PyObject*>counter, scope.scope_id
    if scope.address == NULL:  # a name lookup or an allocation deallocated the world or machine
        return 0
    # A negative count means that the state was renamed after it was entered, so schedule a recount.
    if (<MachineCounter>state_totals.cached_counter).machine_count + delta < 0:
        tracker.deferred_scopes[scope] = None
        return 0
    (<MachineCounter>state_totals.cached_counter).machine_count += delta
    state_totals.counts.present += delta
    state_totals.counts.peak = max(state_totals.counts.peak, state_totals.counts.present)
    if not state_totals.is_listed:
        state_totals.is_listed = True
        tracker.populated_states.append(state_totals)
    return 0


cdef int clear_scope_counts(PopulationScope scope) except -1:
    for state_totals, counter in scope.counters.items():
        (<StateTotals>state_totals).counts.present -= (<MachineCounter>counter).machine_count
        (<MachineCounter>counter).machine_count = 0
    return 0


cdef int remove_scope(PopulationTracker tracker, PopulationScope scope) except -1:
    if scope is not None and scope.address != NULL:
        clear_scope_counts(scope)
        tracker.scopes.pop(<size_t>scope.address, None)
        tracker.stale_scopes.pop(scope, None)
        tracker.deferred_scopes.pop(scope, None)
        scope.address, scope.weak_ref = NULL, None
    return 0


cdef int recount_scope(PopulationTracker tracker, PopulationScope scope) except -1:
    world_or_machine = None if scope.address == NULL else scope.weak_ref()
    scope.is_suspended = False
    if isinstance(world_or_machine, RuntimeContext):
        return count_world_states(tracker, scope, <WorldData>world_or_machine)
    if world_or_machine is None or (
        (<Machine>world_or_machine).flags & MACHINE_IN_WORLD and not tracker.is_single_machine
    ):
        return remove_scope(tracker, scope)
    with cython.critical_section(get_machine_lock(<Machine>world_or_machine)):
        return count_machine_states(tracker, scope, <Machine>world_or_machine)


cdef int count_world_states(PopulationTracker tracker, PopulationScope scope, WorldData world) except -1:
    cdef Py_ssize_t slot
    with cython.critical_section(world.queue):
        machines = world.entity_table.machines
        for slot, machine in enumerate(machines):
            prefetch_machines(<PyObject*>machines, slot)
            if machine is not None:
                count_machine_states(tracker, scope, <Machine>machine)
        for state, count in () if world.swarm_registry is None else world.swarm_registry.list_populations():
            add_state_count(tracker, scope, state if count > 0 else None, count)
    return 0


cdef inline int count_machine_states(
    PopulationTracker tracker, PopulationScope scope, Machine machine
) except -1:
    cdef SubActivation sub_activation
    if machine.flags & MACHINE_NESTED:
        for sub_activation in machine.extension.active:
            if sub_activation.state is not None and not sub_activation.paused:
                add_state_count(
                    tracker,
                    scope,
                    <object>get_state_identity(sub_activation.node, sub_activation.state),
                    1,
                )
    elif machine.state is not None:
        add_state_count(tracker, scope, <object>get_state_identity(machine.node, machine.state), 1)
    return (
        0
        if machine.global_activation is None
        else add_state_count(tracker, scope, machine.global_activation.state, 1)
    )


cdef inline int add_state_count(
    PopulationTracker tracker, PopulationScope scope, object state, int64_t count
) except -1:
    return (
        0
        if state is None
        else adjust_population(tracker, scope, tracker.totals.get_state_totals(state), count)
    )


cdef inline void prefetch_machines(PyObject* machines, Py_ssize_t slot) noexcept:
    """Prefetch the machines after `slot`, one pointer level per stage, because counting is memory-bound."""
    if slot + 4 * PREFETCH_STAGE_DISTANCE >= get_list_size(machines):
        return
    prefetch(get_list_item(machines, slot + 4 * PREFETCH_STAGE_DISTANCE))
    prefetch(get_slot_extension(machines, slot + 3 * PREFETCH_STAGE_DISTANCE))
    cdef PyObject* extension = get_slot_extension(machines, slot + 2 * PREFETCH_STAGE_DISTANCE)
    if extension != <PyObject*>None:
        prefetch(<PyObject*>(<MachineExtension>extension).active)
        prefetch(
            <PyObject*>(
                <Machine>get_list_item(machines, slot + 2 * PREFETCH_STAGE_DISTANCE)
            ).global_activation
        )
    extension = get_slot_extension(machines, slot + PREFETCH_STAGE_DISTANCE)
    if extension != <PyObject*>None and (<MachineExtension>extension).active is not None:
        for index in range(get_list_size(<PyObject*>(<MachineExtension>extension).active)):
            prefetch(get_list_item(<PyObject*>(<MachineExtension>extension).active, index))


cdef inline PyObject* get_slot_extension(PyObject* machines, Py_ssize_t slot) noexcept:
    cdef PyObject* machine = get_list_item(machines, slot)
    return machine if machine == <PyObject*>None else <PyObject*>(<Machine>machine).extension
