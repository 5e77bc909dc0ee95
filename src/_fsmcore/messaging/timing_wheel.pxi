# The queue's hierarchical timing wheel. A bucket is sorted only when it becomes due.
#
# Time is divided into ticks of about 2 ms, treated as base-64 numbers. A message is stored at the level of
# the highest digit in which its tick differs from `current_tick`, and cascades down as `current_tick`
# approaches. Scheduling and cancelling are therefore O(1) for any distribution of delays.


@cython.linetrace(False)
cdef inline WheelBucket* get_wheel_bucket(MessageQueue queue, int location) noexcept:
    return (
        &queue.wheel[location]
        if location < QUEUE_LOCATION_FRONT
        else &queue.special_buckets[location - QUEUE_LOCATION_FRONT]
    )


cdef inline int compute_queue_location(MessageQueue queue, Message msg) noexcept:
    cdef int64_t tick = msg.due_time >> WHEEL_TICK_BITS
    if msg.flags & MESSAGE_POLL:
        return QUEUE_LOCATION_NEXT_FRAME
    if queue.wheel == NULL or tick <= queue.current_tick:
        return QUEUE_LOCATION_FRONT
    cdef int level = find_highest_set_bit(tick ^ queue.current_tick) // 6
    return level * 64 + ((tick >> (6 * level)) & 63)


cdef bint resize_wheel_bucket(WheelBucket* bucket, size_t capacity) noexcept:
    cdef void* items = (
        PyMem_Realloc(bucket.items, capacity * sizeof(PyObject*)) if capacity < 1UL << 31 else NULL
    )
    if items != NULL:
        bucket.items, bucket.capacity = <PyObject**>items, capacity
    return items != NULL


cdef inline bint ensure_bucket_capacity(WheelBucket* bucket) noexcept:
    return bucket.count < bucket.capacity or resize_wheel_bucket(bucket, <size_t>bucket.capacity * 2 or 4)


cdef inline bint insert_into_wheel_bucket(MessageQueue queue, Message msg, int location) noexcept:
    """Append `msg` to the bucket at `location`. Return False if allocation fails."""
    cdef WheelBucket* bucket = get_wheel_bucket(queue, location)
    if not ensure_bucket_capacity(bucket):
        return False
    if unlikely(queue.cached_earliest != NULL):
        invalidate_cached_earliest(queue, msg)
    if location < QUEUE_LOCATION_FRONT:
        queue.occupied_bucket_masks[location >> 6] |= get_bit_mask(location)
    if bucket.count == 0 or msg.due_time < bucket.earliest_due_time:
        bucket.earliest_due_time = msg.due_time
    bucket.items[bucket.count] = <PyObject*>msg
    msg.queue_location, msg.bucket_position = location, bucket.count
    bucket.count += 1
    return True


cdef void remove_from_wheel_bucket(MessageQueue queue, Message msg) noexcept:
    cdef WheelBucket* bucket = get_wheel_bucket(queue, msg.queue_location)
    bucket.count -= 1
    if bucket.count > MESSAGE_PREFETCH_DISTANCE:  # Successive removals swap in elements from the end.
        prefetch(&(<Message>bucket.items[bucket.count - MESSAGE_PREFETCH_DISTANCE]).bucket_position)
    bucket.items[msg.bucket_position] = bucket.items[bucket.count]
    (<Message>bucket.items[msg.bucket_position]).bucket_position = msg.bucket_position
    if bucket.count == 0 and msg.queue_location < QUEUE_LOCATION_FRONT:
        queue.occupied_bucket_masks[msg.queue_location >> 6] &= ~get_bit_mask(msg.queue_location)
    shrink_wheel_bucket(bucket)
    msg.queue_location = QUEUE_LOCATION_READY


cdef inline void shrink_wheel_bucket(WheelBucket* bucket) noexcept:
    if bucket.capacity > 64 and bucket.count < bucket.capacity // 4:
        resize_wheel_bucket(bucket, max(64, bucket.count * 2))


cdef inline int move_to_wheel_bucket(MessageQueue queue, Message msg, int location) except -1:
    if not ensure_bucket_capacity(get_wheel_bucket(queue, location)):
        raise_memory_error()
    if msg.queue_location == QUEUE_LOCATION_READY:
        incref(<PyObject*>msg)
    else:
        remove_from_wheel_bucket(queue, msg)
    insert_into_wheel_bucket(queue, msg, location)
    return 0


cdef int build_timing_wheel(MessageQueue queue) except -1:
    cdef Py_ssize_t index
    cdef Message msg
    queue.wheel = <WheelBucket*>PyMem_Calloc(QUEUE_LOCATION_FRONT, sizeof(WheelBucket))
    if queue.wheel == NULL:
        raise_memory_error()
    for index in reversed(range(<Py_ssize_t>queue.special_buckets[0].count)):
        msg = <Message>queue.special_buckets[0].items[index]
        queue.postpone_message(msg, msg.due_time)
    return 0


cdef inline uint64_t get_due_bucket_mask(
    MessageQueue queue, int level, int64_t old_tick, int64_t new_tick, bint* is_last_level
) noexcept:
    """Return the mask of the occupied buckets at `level` that are due by `new_tick`.

    Set `is_last_level` if no higher level changes between `old_tick` and `new_tick`.
    """
    cdef int shift = 6 * level
    is_last_level[0] = old_tick >> (shift + 6) == new_tick >> (shift + 6)
    if is_last_level[0]:
        return queue.occupied_bucket_masks[level] & ((get_bit_mask(new_tick >> shift) << 1) - 1)
    return queue.occupied_bucket_masks[level]


cdef Py_ssize_t get_max_due_count(MessageQueue queue, int64_t tick) noexcept:
    """Return an upper bound on the number of messages that are due by `tick`."""
    cdef Py_ssize_t count = queue.special_buckets[0].count + queue.special_buckets[1].count
    cdef bint is_last_level = queue.wheel == NULL
    cdef int level = 0
    cdef uint64_t due_mask
    while not is_last_level:
        due_mask = get_due_bucket_mask(queue, level, queue.current_tick, tick, &is_last_level)
        while due_mask:
            count += queue.wheel[level * 64 + find_lowest_set_bit(due_mask)].count
            due_mask &= due_mask - 1
        level += 1
    return count


cdef void drain_wheel_bucket(MessageQueue queue, int location) noexcept:
    """Move a bucket's due messages to `ready_entries` in sorted order, and cascade the others down."""
    cdef WheelBucket* bucket = get_wheel_bucket(queue, location)
    cdef Py_ssize_t index, count = bucket.count, due_count = 0
    cdef QueueEntry* entries = queue.ready_entries + queue.ready_count
    cdef PyObject* msg
    cdef bint is_sorted = True
    bucket.count = 0
    if location < QUEUE_LOCATION_FRONT:
        queue.occupied_bucket_masks[location >> 6] &= ~get_bit_mask(location)
    for index in range(count):
        if index + 2 * MESSAGE_PREFETCH_DISTANCE < count:
            prefetch_message(bucket.items[index + 2 * MESSAGE_PREFETCH_DISTANCE])
        msg = bucket.items[index]
        if is_message_due(queue, <Message>msg):
            entries[due_count] = create_queue_entry(<Message>msg)
            (<Message>msg).queue_location, (<Message>msg).bucket_position = QUEUE_LOCATION_READY, 1
            is_sorted &= due_count == 0 or entry_precedes(&entries[due_count - 1], &entries[due_count])
            due_count += 1
        elif not insert_into_wheel_bucket(queue, <Message>msg, compute_queue_location(queue, <Message>msg)):
            # Allocation failed. Reinsert the message here, so that it is delivered late instead of lost.
            insert_into_wheel_bucket(queue, <Message>msg, location)
    if not is_sorted:
        sort_queue_entries(entries, due_count, queue.ready_entries + queue.ready_capacity)
    queue.ready_count += due_count
    shrink_wheel_bucket(bucket)
