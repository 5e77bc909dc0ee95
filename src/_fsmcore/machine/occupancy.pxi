# Detecting a hook that assigns to a graph's state instance while another machine is in that instance.
#
# Machines are recorded as they enter, and checked only at an assignment, so exits and loads remove nothing.

cdef enum:
    MIN_CANDIDATE_CAPACITY = 16


@cython.final
@cython.internal
cdef class OccupancyTracker:
    """The machines that may be in one state instance that a graph declares."""

    cdef object state
    # Weak references to machines. If the list exceeds `capacity` before any hook assigns to the instance, it
    # becomes None to keep transitions fast. The first assignment then rebuilds it by scanning the heap.
    cdef list candidates
    cdef Py_ssize_t capacity
    cdef bint is_assigned
    cdef bint has_swarm  # A swarm uses the instance. Its members are not in `candidates`.
    cdef object __weakref__

    def check_assignment(self, str name):
        """Raise `SharedStateError` if a hook of the state is running and another machine is in the state."""
        cdef list occupants = [] if self.candidates is None else find_occupants(self)
        if len(occupants) == 1 and (<Machine>occupants[0]).flags & MACHINE_IN_HOOK and not self.has_swarm:
            self.is_assigned = True
            return
        occupants = None  # Drop the references, so that the garbage collector can free the machines.
        hook, owner = find_running_hook(self.state) or (None, None)
        if hook is None or hook == "update_batch":  # `update_batch` is a single call for all the machines.
            return
        self.is_assigned = True
        if has_other_occupant(self, owner):
            raise SharedStateError(
                f"{get_state_name(self.state)}.{hook} cannot change {name!r}: another machine is in the same "
                f"instance of {type(self.state).__name__}, which its graph declares. Keep the data on the "
                "owner, or set `shared = False` on the class to give each machine a copy. If the other "
                "machine is in a world that you no longer use, call `clear()` on that world."
            )


cdef int create_occupancy_trackers(CompiledGraph compiled_graph) except -1:
    cdef Node node
    cdef OccupancyTracker tracker
    for node in compiled_graph.nodes:
        if (
            is_declared(node)
            and not node.is_class_declared
            and not node.is_name_only
            and node.hooks.is_shared
        ):
            tracker = OccupancyTracker.__new__(OccupancyTracker)
            tracker.state, tracker.candidates, tracker.capacity = node.declared, [], MIN_CANDIDATE_CAPACITY
            node.occupancy_tracker = occupancy_trackers.setdefault(id(node.declared), tracker)
    compiled_graph.has_occupancy_trackers = True
    return 0


cdef int record_swarm_use(Node node) except -1:
    if node.occupancy_tracker is None:
        return 0
    (<OccupancyTracker>node.occupancy_tracker).has_swarm = True
    return install_assignment_guard(node.hooks)


cdef inline int record_occupant(Machine machine, Activation activation) except -1:
    """Add `machine` to the node's occupancy tracker. Call this wherever `activation.state` is assigned."""
    if activation.node is None or activation.node.occupancy_tracker is None:
        return 0
    if (<OccupancyTracker>activation.node.occupancy_tracker).candidates is None:
        return 0
    return add_occupant_candidate(<OccupancyTracker>activation.node.occupancy_tracker, machine)


cdef int add_occupant_candidate(OccupancyTracker tracker, Machine machine) except -1:
    reference = PyWeakref_NewRef(machine, None)
    with cython.critical_section(tracker):
        candidates = tracker.candidates
        if candidates is None or (candidates and candidates[len(candidates) - 1] is reference):
            return 0
        candidates.append(reference)
    if len(candidates) > 1:  # A graph that only one machine uses keeps unguarded attribute assignment.
        install_assignment_guard(get_state_hooks(tracker.state))
    if len(candidates) > tracker.capacity and tracker.is_assigned:
        set_occupant_candidates(
            tracker,
            [candidate() for candidate in candidates if candidate is not reference] + [machine],
            machine,
        )
    elif len(candidates) > tracker.capacity:
        tracker.candidates = None
    return 0


cdef int set_occupant_candidates(OccupancyTracker tracker, list machines, Machine entering) except -1:
    """Set the candidates to the occupants among `machines`, plus `entering`, which may be partly entered."""
    occupants = {
        id(machine): machine
        for machine in machines
        if machine is entering or is_occupant(machine, tracker.state)
    }
    cdef list candidates = [PyWeakref_NewRef(machine, None) for machine in occupants.values()]
    with cython.critical_section(tracker):
        tracker.candidates, tracker.capacity = candidates, max(MIN_CANDIDATE_CAPACITY, 2 * len(candidates))
    return 0


cdef bint is_occupant(Machine machine, object state) except -1:
    """Return whether `state` is active or paused in `machine`, which may be None."""
    if machine is None or machine.flags & MACHINE_PLACEHOLDER:
        return False
    return any([(<Activation>activation).state is state for activation in get_all_activations(machine)])


cdef list find_occupants(OccupancyTracker tracker):
    """Return up to two machines that are in the state, and drop the stale candidates that the scan finds."""
    cdef list occupants = [], candidates
    with cython.critical_section(tracker):
        candidates = tracker.candidates
        while candidates and len(occupants) < 2:
            machine = candidates.pop()()
            if (not occupants or machine is not occupants[0]) and is_occupant(machine, tracker.state):
                occupants.append(machine)
        for machine in reversed(occupants):
            candidates.append(PyWeakref_NewRef(machine, None))
    return occupants


cdef bint has_other_occupant(OccupancyTracker tracker, object owner) except -1:
    """Return whether a machine or swarm member other than that of `owner` is in the tracked state."""
    fsm = getattr(owner, "fsm", owner)
    world = (<Machine>fsm).context if isinstance(fsm, Machine) else getattr(fsm, "world", None)
    cdef EntityTable entity_table = (
        (<RuntimeContext>world).entity_table if isinstance(world, RuntimeContext) else None
    )
    if (
        tracker.has_swarm
        and entity_table is not None
        and world.count(tracker.state) > fsm.is_in(tracker.state)
    ):
        return True
    if tracker.candidates is None:
        machines = gc.get_referrers(tracker.state)
        machines = [
            get_activation_machine(referrer) for referrer in machines if isinstance(referrer, Activation)
        ]
        if entity_table is not None:  # `gc.get_referrers` omits the objects that `gc.freeze` has frozen.
            machines += entity_table.machines
        set_occupant_candidates(tracker, machines, None)
        machines = None
    # A discarded world stays in memory until the collector runs, and its machines must not count.
    for generation in range(4):
        other_occupants = list_other_occupants(tracker, owner)
        if (
            not other_occupants
            or generation == 3
            or any([is_updating(occupant) for occupant in other_occupants])
        ):
            return len(other_occupants) > 0
        other_occupants = None
        gc.collect(generation)


cdef list list_other_occupants(OccupancyTracker tracker, object owner):
    cdef list occupants = find_occupants(tracker)
    owner_machines = [machine for machine in occupants if (<Machine>machine)._owner is owner]
    return [machine for machine in occupants if not owner_machines or machine is not owner_machines[0]]


cdef inline bint is_updating(Machine machine) noexcept:
    return machine.context is not None and machine.context.nesting_depth > 0
