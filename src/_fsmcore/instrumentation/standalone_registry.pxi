# Tracks standalone machines for a connected inspector, which presents each thread's machines as one world.


@cython.final
@cython.internal
cdef class StandaloneEntry:
    cdef PyObject* address  # never dereferenced; NULL after the machine is deallocated
    cdef object weak_ref
    cdef int64_t machine_id
    cdef Py_ssize_t index  # in `StandaloneRegistry.entries`
    cdef int64_t last_step  # the last single step that the machine ran, up to `StandaloneRegistry.step_count`
    cdef bint has_frames  # false if the machine has only run fixed steps

    def _on_collected(self, weak_ref):
        self.address = NULL


@cython.final
cdef class StandaloneRegistry:
    """One thread's standalone machines, each registered on its first update or transition, and pausable."""

    cdef uint64_t thread_id
    cdef list entries  # in registration order, which usually matches update order
    cdef dict entries_by_address
    cdef Py_ssize_t cursor, prune_threshold
    cdef readonly int64_t registered_count
    cdef int64_t step_count, pause_step
    cdef bint is_paused
    cdef public bint poll_requested  # whether this thread's next update must call `poll_callback`
    cdef object __weakref__

    def __cinit__(self):
        self.entries, self.entries_by_address, self.prune_threshold = [], {}, 1024

    cdef inline StandaloneEntry get_or_create_entry(self, Machine machine):
        if (
            self.cursor < len(self.entries)
            and (<StandaloneEntry>self.entries[self.cursor]).address == <PyObject*>machine
        ):
            self.cursor += 1
            return <StandaloneEntry>self.entries[self.cursor - 1]
        cdef StandaloneEntry entry = self.entries_by_address.get(<size_t><PyObject*>machine)
        if entry is None or entry.address == NULL:
            if len(self.entries) >= self.prune_threshold:
                self.prune_entries()
            self.poll_requested |= not self.registered_count
            entry = StandaloneEntry.__new__(StandaloneEntry)
            entry.address, entry.weak_ref = <PyObject*>machine, PyWeakref_NewRef(machine, entry._on_collected)
            entry.machine_id, entry.index = self.registered_count, len(self.entries)
            self.registered_count += 1
            self.entries.append(entry)
            self.entries_by_address[<size_t><PyObject*>machine] = entry
        self.cursor = entry.index + 1
        return entry

    cdef int prune_entries(self) except -1:
        cdef StandaloneEntry entry
        self.entries = [entry for entry in self.entries if entry.address != NULL]
        self.entries_by_address = {<size_t>entry.address: entry for entry in self.entries}
        self.prune_threshold = 2 * len(self.entries) + 1024
        for index, entry in enumerate(self.entries):
            entry.index = index
        return 0

    cdef inline bint allows_update(self, StandaloneEntry entry, str update_type) noexcept:
        entry.has_frames |= update_type == "frame"
        if not self.is_paused:
            return True
        entry.last_step = max(entry.last_step, self.pause_step)
        if entry.last_step == self.step_count:
            return False
        entry.last_step += update_type == "frame" or not entry.has_frames
        return True

    def set_paused(self, bint paused, int64_t extra_steps):
        """Pause or resume the machines. While paused, each may run `extra_steps` more frames."""
        if not extra_steps or not self.is_paused:
            self.pause_step = self.step_count
        self.is_paused, self.step_count = paused, self.step_count + extra_steps

    cdef list list_machines(self):
        machines = [(<StandaloneEntry>entry).weak_ref() for entry in self.entries]
        return [
            machine
            for machine in machines
            if machine is not None and not (<Machine>machine).flags & MACHINE_IN_WORLD
        ]

    def get_machine_id(self, Machine machine not None):
        """Return the id that this registry assigned to `machine`, which has no entity id."""
        return self.get_or_create_entry(machine).machine_id

    def get(self, int64_t machine_id):
        """Return the standalone machine with `machine_id`, or None."""
        cdef Py_ssize_t index = bisect_left(self.entries, machine_id, key=get_entry_id)
        cdef Machine machine = None
        if index < len(self.entries) and get_entry_id(self.entries[index]) == machine_id:
            machine = (<StandaloneEntry>self.entries[index]).weak_ref()
        return None if machine is None or machine.flags & MACHINE_IN_WORLD else machine

    def __contains__(self, machine_id):
        return self.get(machine_id) is not None


def get_entry_id(StandaloneEntry entry not None):
    """Return the `machine_id` of `entry`, as the key for binary search."""
    return entry.machine_id


@cython.final
cdef class PauseController:
    """A filter that calls `update_filter(world, update_type)` to decide whether each world update may run.

    `update_type` is "frame", "step" or "run". If a thread's `StandaloneRegistry` has `poll_requested` set,
    the next update in that thread first calls `poll_callback(registry)`. `target_ref` is a weak reference to
    the only world or machine to control, or None to control all of them.
    """

    cdef object update_filter, poll_callback
    cdef object target_ref
    cdef dict registries  # thread id -> StandaloneRegistry
    cdef StandaloneRegistry last_registry

    def __cinit__(self, update_filter, poll_callback, target_ref):
        self.update_filter, self.poll_callback = update_filter, poll_callback
        self.target_ref, self.registries = target_ref, {}

    cdef inline bint is_in_scope(self, object world_or_machine) except -1:
        return self.target_ref is None or self.target_ref() is world_or_machine

    cdef inline StandaloneRegistry get_thread_registry(self):
        cdef uint64_t thread_id = PyThreadState_GetID(PyThreadState_Get())
        cdef StandaloneRegistry registry = self.last_registry
        if registry is not None and registry.thread_id == thread_id:
            return registry
        if thread_id not in self.registries:
            if len(self.registries) >= MAX_IDLE_THREADS:  # drop empty ones, whose threads may have exited
                self.registries = {
                    other_thread_id: other_registry
                    for other_thread_id, other_registry in self.registries.items()
                    if (<StandaloneRegistry>other_registry).list_machines()
                }
            self.registries[thread_id] = registry = StandaloneRegistry()
            registry.thread_id, registry.poll_requested = thread_id, True
        self.last_registry = self.registries[thread_id]
        return self.last_registry

    cdef bint allows_update(self, object world_or_machine, str update_type) except -1:
        cdef StandaloneRegistry registry
        cdef StandaloneEntry entry = None
        cdef bint is_world = isinstance(world_or_machine, RuntimeContext)
        cdef bint is_controlled = self.is_in_scope(world_or_machine)
        with cython.critical_section(recorder_lock):
            registry = self.get_thread_registry()
            if is_controlled and not is_world:
                entry = registry.get_or_create_entry(<Machine>world_or_machine)
        if registry.poll_requested:
            registry.poll_requested = False
            self.poll_callback(registry)
        if entry is not None:
            return registry.allows_update(entry, update_type)
        return not is_controlled or self.update_filter(world_or_machine, update_type)
