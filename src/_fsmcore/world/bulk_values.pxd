@cython.final
cdef class BulkValues:
    cdef Py_ssize_t count
    cdef ArrayItemType item_type
    cdef double* numbers  # NULL if the values are stored in `objects`
    cdef int64_t* integers  # the exact values of `numbers`; invalid if `item_type` is ITEM_FLOAT
    cdef list objects


@cython.final
cdef class BulkSendRequest:
    cdef object kind, data
    cdef double delay
    cdef BulkValues payloads, delays  # per-receiver values, which override `data` and `delay` unless None
