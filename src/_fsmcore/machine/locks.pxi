# In free-threaded builds, each public call holds a critical section on the queue of the machine's context.


cdef inline object get_machine_lock(Machine machine):
    """Return the object whose critical section protects `machine`. With the GIL, the section is a no-op."""
    if not FREE_THREADED:
        return machine
    if machine.flags & MACHINE_IN_WORLD:
        # Another thread may have removed the machine from its world since the flag was read.
        return get_queue_lock(machine.context.queue)
    return get_standalone_lock(machine)


cdef object get_standalone_lock(Machine machine):
    """Return the lock of a standalone machine.

    Adding a machine to a world changes its lock, so both operations hold a critical section on `machine`.
    """
    with cython.critical_section(machine):
        ensure_context_with_queue(machine).queue.last_locking_thread = PyThread_get_thread_ident()
        return get_queue_lock(machine.context.queue)


cdef int check_lock_is_free(Machine machine) except -1:
    """Raise `UsageError` if another thread holds or awaits the lock of the standalone `machine`."""
    if (
        not FREE_THREADED
        or machine.context is None
        or machine.flags & MACHINE_IN_WORLD
        or machine.context.queue.lock is not None
    ):
        return 0
    cdef unsigned long thread_id = PyThread_get_thread_ident()
    if (
        get_refcount(<PyObject*>machine.context.queue) > 1
        and machine.context.queue.last_locking_thread != thread_id
    ):
        raise UsageError("Another thread is using this machine, so it cannot be added to a world now.")
    return 0
