@cython.final
cdef class Batch:
    cdef WorldData world_data
    cdef BatchGroup group  # None after `update_batch` returns, and for a swarm's batch
    cdef readonly object swarm
    """The `Swarm` whose rows `slots` indexes, or None for a batch of ordinary entities."""
    cdef Py_ssize_t count
    cdef IdArray _ids, _slots  # filled on first access, because most applications use only one of them
