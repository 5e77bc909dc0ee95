# A map from ids to slots. An id equal to `base_id + slot` needs no cell; any other costs about 12 bytes.
#
# Ids are mostly allocated sequentially and removed oldest first. `ring` is therefore indexed directly by an
# id's low bits, with no probing and few cache misses. Only ids that collide there go in the `overflow` table.

from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset

from _fsmcore.platform.capi cimport raise_memory_error


cdef struct IdCellArray:
    int32_t* items  # Each is `slot + 1`, or 0 for an empty cell.
    size_t mask


cdef struct IdTable:
    int64_t* ids  # Indexed by slot, with -1 for an unused slot. The table's owner allocates this array.
    Py_ssize_t size  # The number of slots.
    int64_t base_id
    IdCellArray ring, overflow
    Py_ssize_t displaced_count  # The number of ids in `ring` or `overflow`.
    Py_ssize_t overflow_count  # The number of ids in `overflow`.


cdef inline int32_t* get_ring_cell(IdTable* table, int64_t id) noexcept nogil:
    return table.ring.items + (id & table.ring.mask)


cdef inline size_t get_overflow_hash_index(IdTable* table, int64_t id) noexcept nogil:
    cdef uint64_t mixed = <uint64_t>id * 0x9E3779B97F4A7C15ULL
    return (((mixed ^ (mixed >> 32)) * 0x9E3779B97F4A7C15ULL) >> 32) & table.overflow.mask


cdef inline size_t find_overflow_cell(IdTable* table, int64_t id, int32_t content) noexcept nogil:
    """Return the index of the first overflow cell that equals `content`, probing from the hash of `id`."""
    cdef size_t index = get_overflow_hash_index(table, id)
    while table.overflow.items[index] != content:
        index = (index + 1) & table.overflow.mask
    return index


cdef inline Py_ssize_t id_table_find(IdTable* table, int64_t id) noexcept nogil:
    """Return the slot of `id`, which must not be negative, or -1 if it is absent."""
    if <uint64_t>(id - table.base_id) < <uint64_t>table.size and table.ids[id - table.base_id] == id:
        return id - table.base_id
    if not table.displaced_count:
        return -1
    cdef Py_ssize_t slot = get_ring_cell(table, id)[0] - 1
    if slot >= 0 and table.ids[slot] == id:
        return slot
    if not table.overflow_count:
        return -1
    cdef size_t index = get_overflow_hash_index(table, id)
    while table.overflow.items[index] and table.ids[table.overflow.items[index] - 1] != id:
        index = (index + 1) & table.overflow.mask
    return table.overflow.items[index] - 1


cdef inline int id_table_reserve(IdTable* table, Py_ssize_t extra_count) except -1:
    """Reserve capacity so that the next `extra_count` insertions cannot fail."""
    if <size_t>(table.displaced_count + extra_count) * 2 > table.ring.mask:
        grow_id_cells(table, &table.ring, table.displaced_count + extra_count)
    if <size_t>(table.overflow_count + extra_count) * 2 > table.overflow.mask:
        grow_id_cells(table, &table.overflow, table.overflow_count + extra_count)
    return 0


cdef inline int grow_id_cells(IdTable* table, IdCellArray* cells, size_t count) except -1:
    cdef IdCellArray old = cells[0]
    cdef size_t index, size = 16
    cdef int32_t content
    while size <= 2 * count:
        size *= 2
    cdef int32_t* items = <int32_t*>PyMem_Calloc(size, sizeof(int32_t))
    if items == NULL:
        raise_memory_error()
    cells[0] = IdCellArray(items, size - 1)
    for index in range(old.mask + 1 if old.items else 0):
        content = old.items[index]
        if content and cells == &table.ring:  # Ids that did not collide cannot collide in a larger ring.
            get_ring_cell(table, table.ids[content - 1])[0] = content
        elif content:
            items[find_overflow_cell(table, table.ids[content - 1], 0)] = content
    PyMem_Free(old.items)
    return 0


cdef inline int id_table_insert(IdTable* table, int64_t id, Py_ssize_t slot) except -1:
    """Map `id`, which must not be in the table, to `slot`."""
    cdef int32_t* cell
    if id - table.base_id != slot:
        id_table_reserve(table, 1)
        cell = get_ring_cell(table, id)
        if cell[0]:
            cell = table.overflow.items + find_overflow_cell(table, id, 0)
            table.overflow_count += 1
        cell[0] = slot + 1
        table.displaced_count += 1
    table.ids[slot] = id
    return 0


cdef inline void id_table_remove(IdTable* table, Py_ssize_t slot) noexcept:
    cdef int64_t id = table.ids[slot]
    if id - table.base_id != slot:
        table.displaced_count -= 1
        if get_ring_cell(table, id)[0] == slot + 1:
            get_ring_cell(table, id)[0] = 0
        else:
            delete_overflow_cell(table, find_overflow_cell(table, id, slot + 1))
            table.overflow_count -= 1
    table.ids[slot] = -1


cdef inline void delete_overflow_cell(IdTable* table, size_t hole) noexcept:
    """Clear the cell at index `hole` by backward-shift deletion, which leaves no tombstone."""
    cdef int32_t* cells = table.overflow.items
    cdef size_t hash_index, mask = table.overflow.mask, index = (hole + 1) & mask
    while cells[index]:
        hash_index = get_overflow_hash_index(table, table.ids[cells[index] - 1])
        if (index - hash_index) & mask >= (index - hole) & mask:
            cells[hole], hole = cells[index], index
        index = (index + 1) & mask
    cells[hole] = 0


cdef inline void id_table_clear_cells(IdTable* table) noexcept:
    """Clear `ring` and `overflow`. The caller must then reinsert every id."""
    if table.displaced_count:
        memset(table.ring.items, 0, (table.ring.mask + 1) * sizeof(int32_t))
    if table.overflow_count:
        memset(table.overflow.items, 0, (table.overflow.mask + 1) * sizeof(int32_t))
    table.displaced_count = table.overflow_count = 0


cdef inline void id_table_free_cells(IdTable* table) noexcept:
    PyMem_Free(table.ring.items)
    PyMem_Free(table.overflow.items)
