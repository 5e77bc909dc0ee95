# The per-id arguments of a bulk call: payloads and delays.


@cython.final
cdef class BulkValues:
    """A copy of a per-id argument, stored in `numbers` for a numeric array and otherwise in `objects`."""

    def __dealloc__(self):
        PyMem_Free(self.numbers)


@cython.final
cdef class BulkSendRequest:
    """The validated arguments of one `bulk_send_messages` call."""


cdef BulkValues read_bulk_values(object source, Py_ssize_t count, str parameter_name):
    """Validate and copy the iterable `source`, which must have `count` values."""
    cdef BulkValues values = BulkValues.__new__(BulkValues)
    if isinstance(source, (Mapping, Set)) or not is_value_collection(source):
        raise TypeError(
            f"{parameter_name} must be a sequence or array in the order of the ids, not {source!r}."
        )
    if not (PyObject_CheckBuffer(source) and read_numeric_buffer(values, source)):
        is_flat_array = getattr(source, "ndim", 0) == 1 and hasattr(source, "tolist")
        values.objects = list(islice(source.tolist() if is_flat_array else source, count + 1))
        values.count = len(values.objects)
    if values.count != count:
        actual_count = "more" if values.count > count else f"{values.count:,}"
        raise ValueError(
            f"{parameter_name} needs one value for each id, which is {count:,}, but has {actual_count}."
        )
    return values


cdef bint is_value_collection(object value) except -1:
    if isinstance(value, str) or getattr(value, "ndim", 1) == 0:
        return False
    return hasattr(value, "__iter__") or hasattr(value, "__len__")


cdef bint read_numeric_buffer(BulkValues values, object source) except -1:
    """Copy `source` into `values`. Return False unless it is a 1-D numeric array in native byte order."""
    cdef Py_buffer view
    PyObject_GetBuffer(source, &view, PyBUF_RECORDS_RO)
    try:
        values.item_type = get_array_item_type(&view)
        if values.item_type != ITEM_UNSUPPORTED:
            copy_numeric_buffer(values, &view)
        return values.item_type != ITEM_UNSUPPORTED
    finally:
        PyBuffer_Release(&view)


cdef int copy_numeric_buffer(BulkValues values, Py_buffer* view) except -1:
    cdef Py_ssize_t index, count = view.shape[0]
    cdef char* item_address
    cdef float float32_value
    cdef int64_t integer
    if count <= PY_SSIZE_T_MAX // 16:
        values.numbers = <double*>PyMem_Malloc(count * (8 if values.item_type == ITEM_FLOAT else 16))
    if values.numbers == NULL:
        raise_memory_error()
    values.count, values.integers = count, <int64_t*>(values.numbers + count)
    for index in range(count):
        item_address = <char*>view.buf + index * view.strides[0]
        if values.item_type != ITEM_FLOAT:
            values.integers[index] = integer = read_buffer_integer(
                item_address, view.itemsize, values.item_type == ITEM_SIGNED
            )
            values.numbers[index] = (
                <double>integer if values.item_type == ITEM_SIGNED else <double><uint64_t>integer
            )
        elif view.itemsize == 8:
            memcpy(&values.numbers[index], item_address, 8)
        else:
            memcpy(&float32_value, item_address, 4)
            values.numbers[index] = float32_value
    return 0


cdef inline object get_bulk_value(BulkValues values, Py_ssize_t index):
    """Return the value at `index`. An element of a numeric array becomes a built-in float, int or bool."""
    if values.numbers == NULL:
        return values.objects[index]
    if values.item_type == ITEM_FLOAT:
        return values.numbers[index]
    if values.item_type == ITEM_BOOLEAN:
        return values.integers[index] != 0
    if values.item_type == ITEM_SIGNED:
        return values.integers[index]
    return <uint64_t>values.integers[index]


cdef BulkValues read_bulk_delays(object source, Py_ssize_t count):
    """Validate `count` delays from `source`, and copy them into the result's `numbers`."""
    cdef BulkValues delays = read_bulk_values(source, count, "delay")
    cdef Py_ssize_t index
    if delays.numbers == NULL:
        delays.item_type, delays.numbers = ITEM_FLOAT, <double*>PyMem_Malloc(count * 8)
        if delays.numbers == NULL:
            raise_memory_error()
        for index in range(count):
            delays.numbers[index] = parse_seconds(delays.objects[index], "delay")
    for index in range(count):
        if not -1e9 <= delays.numbers[index] <= 1e9:
            parse_seconds(get_bulk_value(delays, index), f"delay[{index}]")  # raises for the invalid delay
    return delays
