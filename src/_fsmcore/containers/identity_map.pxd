cdef struct IdentityMapCell:
    PyObject* key
    PyObject* value


@cython.final
cdef class IdentityMap:
    cdef IdentityMapCell* cells  # The keys and values are borrowed from `entries`.
    cdef size_t mask
    cdef dict entries  # id(key) -> (key, value)
    cdef dict values_by_equality

    cdef int put(self, object key, object value) except -1
