# A world's data, and the lookup of its machines by entity or id.


cdef class WorldData(RuntimeContext):
    """The data of a `World`."""

    def __cinit__(self):
        ensure_context_queue(self)
        self.entity_table = EntityTable.__new__(EntityTable)
        self.schedule = UpdateSchedule.__new__(UpdateSchedule)
        self.orphan_mailboxes, self.topics, self.script_tasks = {}, {}, {}
        self.posted_messages, self.added_this_frame, self.time_scale_factor = deque(), [], 1.0
        self.recently_removed, self.still_referenced = [], deque()


updated_worlds = {}


cdef int record_update_thread(WorldData world) except -1:
    """Record that the current thread, which is not `world.update_thread`, is updating `world`."""
    if world.update_thread:
        world.update_thread = 1
        return 0
    key = <size_t><PyObject*>world
    updated_worlds[key] = PyWeakref_NewRef(world, partial(updated_worlds.pop, key))
    world.update_thread, world.first_frame = PyThread_get_thread_ident(), world.frame_count
    return 0


cdef Machine find_entity_machine(object entity):
    """Return `entity` if it is a machine, its `fsm` attribute if that is a machine, and otherwise None."""
    if isinstance(entity, Machine):
        return <Machine>entity
    machine = getattr(entity, "fsm", None)
    if isinstance(machine, Machine):
        return <Machine>machine
    return None


cdef inline Machine get_machine_unless_id(object target):
    if PyIndex_Check(target):
        return None
    return find_entity_machine(target)


cdef object parse_id_integer(object id, bint accepts_entity):
    if type(id) is int:
        return id
    if getattr(id, "ndim", 0):
        raise TypeError("Expected an id, not an array. Pass ids as one flat array, as from np.flatnonzero.")
    if type(id) is bool or not PyIndex_Check(id):
        raise TypeError(f"Expected an id (an int){' or an entity' * accepts_entity}, not {id!r}.")
    return PyNumber_Index(id)


cdef int64_t check_entity_id(object id) except -1:
    cdef int64_t value = get_exact_int_id(parse_id_integer(id, False))
    if value < 0:
        raise ValueError(f"An id is from 0 to 2**63 - 1, not {id!r}.")
    return value


cdef int64_t resolve_entity_id_slow(WorldData world, object target) except -1:
    cdef Machine machine = get_machine_unless_id(target)
    if machine is None:
        return check_entity_id(parse_id_or_view(world, target))
    if not machine.flags & MACHINE_IN_WORLD:
        raise NotInWorldError(
            f"This {type(machine._owner).__name__} has no id yet. Call world.add on it first."
        )
    if machine.context is not world:
        raise ValueError(f"The {describe_machine(machine)} belongs to another world. Use that world instead.")
    return machine._id


cdef Machine find_world_machine(WorldData world, object target):
    """Return the machine in `world` for the entity or id `target`, or None."""
    cdef Machine machine = get_machine_unless_id(target)
    cdef int64_t id
    if machine is None:
        id = get_exact_int_id(parse_id_or_view(world, target))
        if id >= 0:
            return lookup_machine_by_id(world, id)
    elif machine.context is world and not machine.flags & MACHINE_REMOVED:
        return machine
    return None


cdef object parse_id_or_view(WorldData world, object target):
    """Return the id for `target`, which is an integer or a view of a swarm member."""
    cdef int64_t id = (
        -1
        if world.swarm_registry is None or PyIndex_Check(target)
        else world.swarm_registry.get_view_id(target)
    )
    if id == OTHER_WORLD_ENTITY_ID:
        member = getattr(target, "fsm", target)
        raise ValueError(f"{member!r} belongs to another world. Use that world instead.")
    return parse_id_integer(target, True) if id < 0 else id


cdef inline int64_t get_swarm_member_id(WorldData world, object target) except -2:
    """Return the id to look up in the swarms for `target`, or -1 if it cannot be a swarm member."""
    if world.swarm_registry is None or get_machine_unless_id(target) is not None:
        return -1
    return max(get_exact_int_id(parse_id_or_view(world, target)), -1)


cdef inline Machine lookup_machine_by_id(WorldData world, int64_t id):
    cdef PyObject* machine = find_borrowed_machine(<EntityTable><PyObject*>world.entity_table, id)
    if machine == NULL:
        return None
    return <Machine>machine


cdef inline int64_t get_exact_int_id(object target) noexcept:
    """Return the value of `target` if it is an exact int and a valid id, and otherwise a negative value."""
    cdef int overflow
    if type(target) is not int:
        return -1
    return (
        get_compact_int_value(target)
        if is_compact_int(target)
        else PyLong_AsLongLongAndOverflow(target, &overflow)
    )


cdef inline int64_t resolve_entity_id(WorldData world, object target) except -1:
    """Return the id of a sender or receiver `target`, which is an entity or an id."""
    cdef int64_t id = get_exact_int_id(target)
    return id if id >= 0 else resolve_entity_id_slow(world, target)


cdef inline bint has_swarms(RuntimeContext context) noexcept:
    return context.schedule is not None and (<WorldData>context).swarm_registry is not None
