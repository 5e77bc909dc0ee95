# Sorting of the queue entries that become due in the same dispatch pass.


cdef void sort_queue_entries(QueueEntry* entries, Py_ssize_t count, QueueEntry* scratch) noexcept:
    """Merge-sort `entries`, in linear time if already sorted. `scratch` must hold `count // 2` entries."""
    cdef Py_ssize_t index, hole, half = count // 2
    cdef QueueEntry entry
    if count <= 32:
        for index in range(1, count):
            entry, hole = entries[index], index
            while hole and entry_precedes(&entry, &entries[hole - 1]):
                entries[hole] = entries[hole - 1]
                hole -= 1
            entries[hole] = entry
        return
    sort_queue_entries(entries, half, scratch)
    sort_queue_entries(entries + half, count - half, scratch)
    if not entry_precedes(&entries[half], &entries[half - 1]):
        return
    while entry_precedes(&entries[0], &entries[half]):  # Skip the prefix that is already in its final order.
        entries, half, count = entries + 1, half - 1, count - 1
    memcpy(scratch, entries, half * sizeof(QueueEntry))
    cdef QueueEntry* left = scratch
    cdef QueueEntry* right = entries + half
    cdef QueueEntry* output = entries
    cdef bint from_right
    while left < scratch + half and right < entries + count:
        from_right = entry_precedes(right, left)
        output[0] = (right if from_right else left)[0]
        output, right, left = output + 1, right + from_right, left + (1 - from_right)
    memcpy(output, left, (scratch + half - left) * sizeof(QueueEntry))
