# A binary min-heap of queue entries, ordered by due time and then by sequence number.

from cpython.mem cimport PyMem_Realloc
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from _fsmcore.platform.capi cimport raise_memory_error


cdef struct QueueEntry:
    int64_t due_time
    uint64_t sequence_number
    PyObject* message


cdef struct Heap:
    QueueEntry* entries
    Py_ssize_t count, capacity


cdef inline bint entry_precedes(QueueEntry* a, QueueEntry* b) noexcept:
    return (a.due_time < b.due_time) | ((a.due_time == b.due_time) & (a.sequence_number < b.sequence_number))


cdef inline int heap_push(Heap* heap, QueueEntry entry) except -1:
    cdef Py_ssize_t hole = heap.count
    cdef void* entries
    if hole == heap.capacity:
        entries = PyMem_Realloc(heap.entries, (2 * hole + 4) * sizeof(QueueEntry))
        if entries == NULL:
            raise_memory_error()
        heap.entries, heap.capacity = <QueueEntry*>entries, 2 * hole + 4
    heap.count += 1
    heap_sift_up(heap, hole, entry)
    return 0


cdef inline void heap_sift_up(Heap* heap, Py_ssize_t hole, QueueEntry entry) noexcept:
    while hole and entry_precedes(&entry, &heap.entries[(hole - 1) >> 1]):
        heap.entries[hole] = heap.entries[(hole - 1) >> 1]
        hole = (hole - 1) >> 1
    heap.entries[hole] = entry


cdef inline QueueEntry heap_pop(Heap* heap) noexcept:
    """Remove and return the minimum. Sifting the hole down to a leaf first avoids unpredictable branches."""
    cdef QueueEntry first = heap.entries[0]
    cdef Py_ssize_t hole = 0, child = 1
    heap.count -= 1
    while child < heap.count:
        child += (child + 1 < heap.count) & entry_precedes(&heap.entries[child + 1], &heap.entries[child])
        heap.entries[hole] = heap.entries[child]
        hole, child = child, 2 * child + 1
    if hole < heap.count:
        heap_sift_up(heap, hole, heap.entries[heap.count])
    return first
