@cython.final
cdef class GcDisableGuard:
    cdef bint was_enabled
