# The result of `world.checkpoint`. It is defined in the core so that applications can always import the type.


@cython.final
cdef class Checkpoint:
    """An in-memory copy of a world's state, which `world.rollback` can restore any number of times."""

    cdef object contents
    cdef int64_t frame_count, timestamp

    def __init__(self):
        raise TypeError("A Checkpoint is created by world.checkpoint().")

    @property
    def frame(self):
        """The value of `world.frame` when the checkpoint was created."""
        return self.frame_count

    @property
    def time(self):
        """The value of `world.time` when the checkpoint was created."""
        return self.timestamp / 1e9

    def __reduce__(self):
        raise TypeError("A Checkpoint references live objects, and cannot be pickled. Use world.snapshot().")

    def __deepcopy__(self, memo):
        return self

    def __repr__(self):
        return f"<Checkpoint at {self.time:g}s, frame {self.frame_count:,}>"


set_public_name(Checkpoint, b"fsmcore.Checkpoint")
