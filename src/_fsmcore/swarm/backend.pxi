# `SwarmBackend`, which implements the public `Swarm`.

cdef enum:
    MAX_SWARM_CAPACITY = 1 << 30


def get_class_version(cls):
    """Return a number that changes whenever `cls` or a base is modified, or 0 if CPython assigns none."""
    if not isinstance(cls, type):
        raise TypeError(f"Expected a class, not {cls!r}.")
    lookup_class_attribute(<PyTypeObject*>cls, "__init__")  # a lookup assigns the version tag
    return get_type_version(<PyObject*>cls)


@cython.final
cdef class SwarmBackend(SwarmData):
    """A swarm's members. `compile_hooks(plan)` returns a program; if it is None, the hooks run in Python."""

    def __init__(
        self,
        swarm,
        WorldData world not None,
        graph,
        dict dtypes,
        Py_ssize_t capacity,
        int threads,
        compile_hooks,
    ):
        if not 0 < capacity <= MAX_SWARM_CAPACITY:
            raise ValueError(f"capacity must be from 1 to 2**30, not {capacity:,}.")
        self.public_swarm, self.capacity = swarm, capacity
        self.thread_count, self.compile_hooks = threads, compile_hooks
        self.worker_handles, self.worker_threads, self.tracers = [], [], []
        self.columns = allocate_columns(capacity, dtypes)
        self.address_array = np.array(
            [<size_t>get_array_address(column) for column in self.columns.values()], np.uintp
        )
        self.column_addresses = <char**>get_array_address(self.address_array)
        bitset_reserve(&self.free_rows, capacity)
        self.manager = (
            WorldSwarmRegistry(world) if world.swarm_registry is None else <SwarmManager>world.swarm_registry
        )
        install_plan(self, SwarmPlan(graph._compile()))

    def attach_to_world(self, view_class):
        """Register the swarm with its world. Members are exposed as instances of `view_class`."""
        cdef WorldData world = self.manager.world
        self.view_class, self.owner_name = view_class, view_class.__name__
        with cython.critical_section(world.queue):
            check_owner_thread(world)
            if world.swarm_registry is None:
                world.swarm_registry = self.manager
            self.manager = <SwarmManager>world.swarm_registry
            self.index = len(self.manager.swarms)
            self.manager.swarms.append(self)

    @property
    def states(self):
        """The leaf states, in declared order."""
        return self.plan.states

    def check_spawn(self, Py_ssize_t count, state):
        """Raise the error, if any, that `spawn` would raise for `count` and `state`."""
        with cython.critical_section(self.manager.world.queue):
            check_spawn(self, count, state)

    def spawn(self, Py_ssize_t count, state, fill):
        """Add `count` members and return their ids. `fill(rows)` writes their fields."""
        with cython.critical_section(self.manager.world.queue):
            acquire_world(self.manager.world)
            bulk_call = notify_bulk_call_begin(self.manager.world, HOOK_BULK_SPAWN)
            try:
                return spawn_members(self, count, state, fill)
            finally:
                notify_bulk_call_end(bulk_call)
                release_world(self.manager.world)

    def find_rows(self, ids, missing):
        """Return the rows of `ids`. A non-member id maps to `missing`, or raises if `missing` is None."""
        cdef int64_t substitute = -1 if missing is None else missing
        cdef int64_t combined = 0  # the bitwise OR of the rows, which is negative if any id is missing
        cdef IdArray id_array = read_ids(self.manager.world, ids, True)
        row_indices = np.empty(id_array.count, np.int64)
        cdef int64_t* items = <int64_t*>get_array_address(row_indices)
        cdef Py_ssize_t index
        with cython.critical_section(self.manager.world.queue):
            for index in range(id_array.count):
                items[index] = find_member_row(self, id_array.items[index])
                combined |= items[index]
        if combined < 0 and missing is None:
            index = np.argmax(row_indices < 0)
            raise UnknownEntityError(
                f"The id {id_array.items[index]} is not a living member of the swarm of {self.owner_name}. "
                "Pass missing=-1 to get -1 for such ids."
            )
        if combined < 0 and substitute != -1:
            row_indices[row_indices < 0] = substitute
        return row_indices

    def get_state_mask(self, state):
        """Return, for each row, whether its member is in `state`."""
        with cython.critical_section(self.manager.world.queue):
            acquire_world(self.manager.world)
            try:
                return self.build_mask(state)
            finally:
                release_world(self.manager.world)

    cdef object build_mask(self, object state):
        compute_match_depth(self.plan, 0, state, NULL)  # raises for an unknown name
        mask = np.zeros(self.capacity, np.bool_)
        cdef uint8_t* items = <uint8_t*>get_array_address(mask)
        cdef int16_t* states = self.layout.state
        cdef int16_t low, high
        cdef Py_ssize_t row, row_limit = self.row_limit
        boundaries = np.flatnonzero(np.diff([False, *match_leaves(self, state), False])).tolist()
        for low, high in zip(boundaries[::2], boundaries[1::2]):  # each range of consecutive matching leaves
            for row in range(row_limit):
                items[row] |= (states[row] >= low) & (states[row] < high)
        return mask
