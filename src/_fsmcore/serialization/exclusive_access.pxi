# Exclusion of other threads from a world while it is saved or loaded.


@cython.final
cdef class ExclusiveAccess:
    """A context manager that acquires a world, or raises SnapshotError if another thread owns it."""

    cdef WorldData world

    def __init__(self, WorldData world not None):
        self.world = world

    def __enter__(self):
        if is_owned_by_other_thread(self.world):
            raise SnapshotError(
                "A world cannot be saved or restored while another thread is inside a frame, a save, a load "
                "or a call on its swarms. Do it on the thread that updates the world, between frames."
            )
        acquire_world(self.world)

    def __exit__(self, error_type, error, traceback):
        release_world(self.world)


cdef Capture capture_unchanged_world(WorldData world, int capture_flags, bint copy_arrays):
    """Capture `world`, and raise SnapshotError if it changed meanwhile.

    Capturing swarms runs Python code, during which another thread may modify the ordinary entities.
    """
    initial_counters = get_modification_counters(world)
    cdef Capture capture = capture_world(world, capture_flags, copy_arrays)
    if get_modification_counters(world) != initial_counters:
        raise SnapshotError("Another thread changed the world during the save. It may call only world.post.")
    return capture
