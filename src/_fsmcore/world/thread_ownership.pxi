# Tracks which thread owns a world during an operation that must not interleave with another thread's.
#
# Python code or NumPy can switch threads in the middle of a frame, a save, a load or a call on a swarm, even
# inside a critical section. These operations acquire the world, and other threads get a UsageError until it
# is released. Calls on ordinary entities do not acquire it, because they are already reentrant.


cdef inline bint is_owned_by_other_thread(WorldData world) noexcept:
    return world.owner_depth != 0 and world.owner_thread != <unsigned long>PyThread_get_thread_ident()


cdef inline int check_owner_thread(WorldData world) except -1:
    if unlikely(is_owned_by_other_thread(world)):
        raise UsageError(
            "Another thread is updating, saving or loading this world, or using its swarms. "
            "Use a world from one thread at a time; other threads may call world.post."
        )
    return 0


cdef inline int acquire_world(WorldData world) except -1:
    """Raise UsageError if another thread has acquired `world`. One thread may acquire it recursively."""
    check_owner_thread(world)
    if not world.owner_depth:
        world.owner_thread = PyThread_get_thread_ident()
    world.owner_depth += 1
    return 0


cdef inline void release_world(WorldData world) noexcept:
    world.owner_depth -= 1
