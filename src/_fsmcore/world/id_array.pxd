# The element type of a one-dimensional array in native byte order.
cdef enum ArrayItemType:
    ITEM_UNSUPPORTED
    ITEM_SIGNED
    ITEM_UNSIGNED
    ITEM_BOOLEAN
    ITEM_FLOAT


@cython.final
cdef class IdArray:
    cdef int64_t* items
    cdef Py_ssize_t count, capacity
    cdef Py_ssize_t batch_version  # for a batch column: the group's `batch_version` when it was filled

    cdef int reserve(self, Py_ssize_t count) except -1
