# Lookup by identity, because states may override `__eq__` and hashing an Enum member runs Python code.


@cython.final
cdef class IdentityMap:
    """A hash map keyed by identity, with a fallback dict for keys that match only by equality."""

    def __cinit__(self):
        self.entries, self.values_by_equality = {}, {}
        resize_identity_map(self, 4)

    def __dealloc__(self):
        PyMem_Free(self.cells)

    cdef int put(self, object key, object value) except -1:
        _replaced = self.entries.get(id(key))  # Keeps the old value alive until its cell is overwritten.
        self.entries[id(key)] = (key, value)
        if <size_t>len(self.entries) * 2 > self.mask + 1:
            return resize_identity_map(self, (self.mask + 1) * 2)
        find_identity_cell(self, <PyObject*>key)[0] = IdentityMapCell(<PyObject*>key, <PyObject*>value)
        return 0


cdef int resize_identity_map(IdentityMap table, size_t size) except -1:
    cdef IdentityMapCell* cells = <IdentityMapCell*>PyMem_Calloc(size, sizeof(IdentityMapCell))
    if cells == NULL:
        raise_memory_error()
    PyMem_Free(table.cells)
    table.cells, table.mask = cells, size - 1
    for key, value in table.entries.values():
        find_identity_cell(table, <PyObject*>key)[0] = IdentityMapCell(<PyObject*>key, <PyObject*>value)
    return 0


cdef inline IdentityMapCell* find_identity_cell(IdentityMap table, PyObject* key) noexcept:
    cdef size_t index = ((<uint64_t><size_t>key * 0x9E3779B97F4A7C15ULL) >> 32) & table.mask
    while table.cells[index].key != key and table.cells[index].key != NULL:
        index = (index + 1) & table.mask
    return &table.cells[index]


cdef inline object get_by_identity(IdentityMap table, object key):
    cdef PyObject* value = find_identity_cell(table, <PyObject*>key).value
    return None if value == NULL else <object>value
