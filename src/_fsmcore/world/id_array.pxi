# Arrays of entity ids, exchanged with user code through the buffer protocol.


@cython.final
cdef class IdArray:
    """A read-only buffer of int64."""

    def __dealloc__(self):
        PyMem_Free(self.items)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.items, self.count * 8, True, flags)
        if flags & PyBUF_FORMAT:
            view.format = b"l" if sizeof(long) == 8 else b"q"  # the format code that NumPy uses for int64
            view.itemsize = 8
            if view.shape != NULL:
                view.shape = &self.count

    cdef int reserve(self, Py_ssize_t count) except -1:
        if self.capacity // 4 <= count <= self.capacity and self.items != NULL:
            return 0
        if count > PY_SSIZE_T_MAX // 16:
            raise_memory_error()
        cdef Py_ssize_t new_capacity = count + count // 2 + 8
        cdef void* items = PyMem_Realloc(self.items, new_capacity * 8)
        if items == NULL:
            raise_memory_error()
        self.items, self.capacity = <int64_t*>items, new_capacity
        return 0


cdef IdArray read_ids(WorldData world, object ids, bint allow_no_entity):
    """Validate and copy `ids`: an iterable of ids or entities, or an integer array.

    The id -1, which means no entity, is accepted only if `allow_no_entity` is true.
    """
    cdef IdArray id_array = IdArray.__new__(IdArray)
    cdef int64_t id
    if PyObject_CheckBuffer(ids) and read_id_buffer(id_array, ids, allow_no_entity):
        return id_array
    for target in ids:
        id = (
            -1
            if allow_no_entity and PyIndex_Check(target) and target == -1
            else resolve_entity_id(world, target)
        )
        if id_array.count == id_array.capacity:
            PyErr_CheckSignals()
            id_array.reserve(id_array.count + 1)
        id_array.items[id_array.count] = id
        id_array.count += 1
    return id_array


cdef bint read_id_buffer(IdArray id_array, object ids, bint allow_no_entity) except -1:
    """Copy `ids` into `id_array`. Return False unless it is a 1-D integer array in native byte order."""
    cdef Py_buffer view
    cdef Py_ssize_t index
    cdef int64_t id
    PyObject_GetBuffer(ids, &view, PyBUF_RECORDS_RO)
    try:
        if (<bytes>view.format).endswith(b"?"):
            raise TypeError("Expected ids, not a boolean mask. Select them first, as in ids[mask].")
        item_type = get_array_item_type(&view)
        if item_type != ITEM_SIGNED and item_type != ITEM_UNSIGNED:
            return False
        id_array.reserve(view.shape[0])
        for index in range(view.shape[0]):
            id = read_buffer_integer(
                <char*>view.buf + index * view.strides[0], view.itemsize, item_type == ITEM_SIGNED
            )
            if id < 0 and not (allow_no_entity and id == -1 and item_type == ITEM_SIGNED):
                check_entity_id(id if item_type == ITEM_SIGNED else <object><uint64_t>id)
            id_array.items[index] = id
        id_array.count = view.shape[0]
        return True
    finally:
        PyBuffer_Release(&view)


cdef ArrayItemType get_array_item_type(Py_buffer* view) except *:
    format_code = (<bytes>view.format).lstrip(b"@=")
    if view.ndim != 1 or view.strides == NULL or len(format_code) != 1:
        return ITEM_UNSUPPORTED
    if format_code in b"bhilqnBHILQN":
        return ITEM_SIGNED if format_code.islower() else ITEM_UNSIGNED
    return ITEM_FLOAT if format_code in b"fd" else ITEM_BOOLEAN if format_code == b"?" else ITEM_UNSUPPORTED


cdef inline int64_t read_buffer_integer(char* address, Py_ssize_t item_size, bint is_signed) noexcept:
    cdef int64_t int64_value
    cdef int32_t int32_value
    cdef int16_t int16_value
    # Use memcpy, because a field of a record array may be unaligned.
    if item_size == 8:
        memcpy(&int64_value, address, 8)
        return int64_value
    if item_size == 4:
        memcpy(&int32_value, address, 4)
        return <int64_t>int32_value if is_signed else <int64_t><uint32_t>int32_value
    if item_size == 2:
        memcpy(&int16_value, address, 2)
        return <int64_t>int16_value if is_signed else <int64_t><uint16_t>int16_value
    return <int8_t>address[0] if is_signed else <int64_t><uint8_t>address[0]
