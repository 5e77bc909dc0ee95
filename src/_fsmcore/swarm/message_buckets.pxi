# Stores delayed messages in buckets by due tick, so that they are written and read sequentially.

cdef enum:
    MAX_BUCKET_MESSAGES = 64


cdef inline ScheduledMessage* get_bucket_messages(MessageBucket* bucket) noexcept:
    return <ScheduledMessage*>(bucket + 1)


cdef inline int add_to_message_bucket(SwarmManager manager, SwarmMessage* message, uint64_t order) except -1:
    cdef int64_t tick = message.due >> DEADLINE_TICK_BITS
    if manager.bucket_heap.count >= manager.tick_mask:
        grow_open_bucket_table(manager)
    cdef MessageBucket* bucket = manager.open_buckets[tick & manager.tick_mask]
    if bucket == NULL or bucket.tick != tick:
        bucket = create_message_bucket(manager, tick, order, 1)
    elif bucket.count == bucket.capacity:
        bucket = create_message_bucket(manager, tick, order, min(2 * bucket.capacity, MAX_BUCKET_MESSAGES))
    get_bucket_messages(bucket)[bucket.count] = ScheduledMessage(message[0], order)
    bucket.count += 1
    manager.bucketed_count += 1
    return 0


cdef int grow_open_bucket_table(SwarmManager manager) except -1:
    """Replace `open_buckets` with a larger, empty table. Existing buckets receive no more messages."""
    cdef MessageBucket** new_table = <MessageBucket**>PyMem_RawCalloc(
        4 * manager.tick_mask + 4, sizeof(MessageBucket*)
    )
    if new_table == NULL:
        raise_memory_error()
    PyMem_RawFree(manager.open_buckets)
    manager.open_buckets, manager.tick_mask = new_table, 4 * manager.tick_mask + 3
    return 0


cdef MessageBucket* create_message_bucket(
    SwarmManager manager, int64_t tick, uint64_t order, int32_t capacity
) except NULL:
    cdef MessageBucket* bucket = <MessageBucket*>PyMem_RawMalloc(
        sizeof(MessageBucket) + capacity * sizeof(ScheduledMessage)
    )
    if bucket == NULL:
        raise_memory_error()
    bucket[0] = MessageBucket(tick, 0, capacity)
    try:
        heap_push(&manager.bucket_heap, QueueEntry(tick << DEADLINE_TICK_BITS, order, <PyObject*>bucket))
    except MemoryError:
        PyMem_RawFree(bucket)
        raise
    manager.open_buckets[tick & manager.tick_mask] = bucket
    return bucket


cdef inline MessageBucket* peek_due_bucket(SwarmManager manager, int64_t limit) noexcept:
    """Return the earliest bucket if its tick starts by `limit`, and otherwise NULL."""
    if manager.bucket_heap.count and manager.bucket_heap.entries[0].due_time <= limit:
        return <MessageBucket*>manager.bucket_heap.entries[0].message
    return NULL


cdef void free_first_bucket(SwarmManager manager) noexcept:
    cdef MessageBucket* bucket = <MessageBucket*>heap_pop(&manager.bucket_heap).message
    if manager.open_buckets[bucket.tick & manager.tick_mask] == bucket:
        manager.open_buckets[bucket.tick & manager.tick_mask] = NULL
    manager.bucketed_count -= bucket.count
    PyMem_RawFree(bucket)


cdef void free_message_buckets(SwarmManager manager) noexcept:
    while manager.bucket_heap.count:
        free_first_bucket(manager)
    manager.drained_until = 0
