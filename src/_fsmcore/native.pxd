cdef class NativeBase:
    pass


cdef class NativeState(NativeBase):
    cdef int c_update(self, object owner, double dt) except -1
    cdef int c_fixed_update(self, object owner, double dt) except -1
