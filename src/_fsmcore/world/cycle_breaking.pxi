# Frees removed entities without the garbage collector, by breaking the entity-machine reference cycle.

cdef enum:
    MAX_REFCOUNT_CHECKS_PER_FRAME = 256


cdef int track_removed_machine(WorldData world, Machine machine) except -1:
    # Without this, the weak references allocated by a bulk removal would trigger many collections.
    cdef bint was_gc_enabled = not FREE_THREADED and PyGC_Disable()
    try:
        world.recently_removed.append(PyWeakref_NewRef(machine, None))
    except MemoryError:
        pass  # Removal frees memory, so it must not fail. The garbage collector will free this machine.
    if was_gc_enabled:
        PyGC_Enable()
    return 0


cdef int free_removed_entities(WorldData world) except -1:
    """Free the unreferenced machines in `recently_removed`, and recheck some of `still_referenced`."""
    cdef list removed = world.recently_removed
    cdef Machine machine
    for _ in range(min(len(world.still_referenced), <Py_ssize_t>MAX_REFCOUNT_CHECKS_PER_FRAME)):
        weak_ref = world.still_referenced.popleft()
        machine = weak_ref()
        if machine is not None:
            machine.flags &= ~MACHINE_STILL_REFERENCED
            break_cycle_or_requeue(world, machine, weak_ref)
    world.recently_removed = []
    for weak_ref in removed:
        machine = weak_ref()
        if machine is not None:
            break_cycle_or_requeue(world, machine, weak_ref)
    return 0


cdef inline int break_cycle_or_requeue(WorldData world, Machine machine, object weak_ref) except -1:
    if not machine.flags & MACHINE_REMOVED or machine.flags & MACHINE_STILL_REFERENCED:
        return 0
    if is_unreachable_cycle(machine):
        # Run the finalizer while the owner is intact, as the garbage collector would.
        PyObject_CallFinalizer(<PyObject*>machine._owner)
        if is_unreachable_cycle(machine):
            machine._owner = None
            return 0
    machine.flags |= MACHINE_STILL_REFERENCED
    world.still_referenced.append(weak_ref)
    return 0


cdef inline bint is_unreachable_cycle(Machine machine) except -1:
    """Return whether `machine` and its owner are referenced only by each other and by the caller."""
    cdef PyObject* owner = <PyObject*>machine._owner
    if get_refcount(<PyObject*>machine) != 2 or (owner != <PyObject*>machine and get_refcount(owner) != 1):
        return False
    if owner == <PyObject*>machine:
        return True
    cdef PyObject* attribute = lookup_class_attribute(Py_TYPE(<object>owner), "fsm")
    if attribute != NULL and type(<object>attribute) not in (MemberDescriptorType, NoneType):
        return False  # a property could store the machine outside the owner
    try:
        return object.__getattribute__(<object>owner, "fsm") is machine
    except (AttributeError, TypeError):
        return False
