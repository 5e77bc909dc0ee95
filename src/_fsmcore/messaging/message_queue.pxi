# The priority queue of delayed messages. Its buckets, ready entries and late entries own their references.

cdef extern from "Python.h":
    ctypedef int (*visitproc)(PyObject* item, void* argument) noexcept
    ctypedef int (*traverseproc)(PyObject* container, visitproc visitor, void* argument) noexcept
    ctypedef struct TraversableType "PyTypeObject":
        traverseproc tp_traverse
    int PyList_Append(PyObject* items, PyObject* item) noexcept
    Message steal_message_reference "(void*)" (PyObject* msg)

cdef enum:
    WHEEL_TICK_BITS = 21
    WHEEL_SIZE_THRESHOLD = 16  # Smaller queues allocate no wheel, which keeps standalone machines small.
    MESSAGE_PREFETCH_DISTANCE = 8
    MESSAGE_PREFETCH_THRESHOLD = 1024  # Fewer messages stay in the CPU cache without prefetching.


@cython.final
cdef class MessageQueue:
    """A queue of delayed messages, ordered by due time and then by sequence number."""

    def __dealloc__(self):
        cdef int location
        # Detach every message before releasing any, because a payload's finalizer may cancel another one.
        visit_queued_messages(self, detach_message_visitor, NULL)
        visit_queued_messages(self, decref_message_visitor, NULL)
        for location in range(0 if self.wheel else QUEUE_LOCATION_FRONT, QUEUE_LOCATION_READY):
            PyMem_Free(get_wheel_bucket(self, location).items)
        PyMem_Free(self.wheel)
        PyMem_Free(self.ready_entries)
        PyMem_Free(self.late_entries.entries)

    cdef int schedule_message(self, Message msg, int64_t due_time, Mailbox mailbox) except -1:
        if self.wheel == NULL and self.size >= WHEEL_SIZE_THRESHOLD:
            build_timing_wheel(self)
        msg.due_time, msg.sequence_number = due_time, self.next_sequence_number
        if is_due_in_current_pass(self, msg):
            push_late_entry(self, msg)
        elif not insert_into_wheel_bucket(self, msg, compute_queue_location(self, msg)):
            raise_memory_error()
        incref(<PyObject*>msg)
        msg.queue = <PyObject*>self
        msg.flags |= MESSAGE_PENDING
        self.next_sequence_number += 1
        self.size += 1
        self.pending_count += counts_as_pending(msg)
        if mailbox is not None:
            link_to_mailbox(msg, mailbox)
        if msg.role <= ROLE_TIMER and not (is_gc_container(msg._kind) or is_gc_container(msg._data)):
            PyObject_GC_UnTrack(<void*>msg)
        return 0

    cdef int reschedule_message(self, Message msg, int64_t due_time) except -1:
        """Change the due time of a pending or suspended message, and keep its sequence number."""
        msg.due_time = due_time
        if not is_due_in_current_pass(self, msg):
            return move_to_wheel_bucket(self, msg, compute_queue_location(self, msg))
        if msg.queue_location == QUEUE_LOCATION_READY:
            incref(<PyObject*>msg)
        else:
            remove_from_wheel_bucket(self, msg)
        return push_late_entry(self, msg)

    cdef int postpone_message(self, Message msg, int64_t due_time) except -1:
        return queue_postpone_message(self, msg, due_time)

    cdef int suspend_message(self, Message msg) except -1:
        return move_to_wheel_bucket(self, msg, QUEUE_LOCATION_SUSPENDED)

    cdef void remove_message(self, Message msg) noexcept:
        msg.queue = NULL
        if self.cached_earliest == <PyObject*>msg:
            self.cached_earliest = NULL
        self.size -= 1
        self.pending_count -= counts_as_pending(msg)
        if msg.queue_location != QUEUE_LOCATION_READY:
            remove_from_wheel_bucket(self, msg)
            decref(<PyObject*>msg)

    cdef int begin_dispatch_pass(
        self, int64_t due_time_limit, uint64_t start_sequence, uint32_t max_chain_length
    ) except -1:
        """Begin a dispatch pass: move the messages that are due by `due_time_limit` to `ready_entries`.

        A message scheduled during the pass is included if it is due, in chains of up to `max_chain_length`.
        Short delays and polls are included only if their sequence number is below `start_sequence`.
        """
        cdef int64_t previous_tick = self.current_tick
        cdef int level = 0
        cdef uint64_t due_mask
        cdef bint is_last_level = self.wheel == NULL
        reserve_ready_entries(self, get_max_due_count(self, due_time_limit >> WHEEL_TICK_BITS))
        self.due_time_limit, self.current_tick = due_time_limit, due_time_limit >> WHEEL_TICK_BITS
        self.pass_start_sequence = start_sequence
        self.chain_length, self.max_chain_length = 0, max_chain_length
        # After an interrupted `run_world_until`, `current_tick` decreases, so the front bucket may hold
        # messages that belong in the wheel again.
        if self.special_buckets[0].count and (
            self.special_buckets[0].earliest_due_time <= due_time_limit or self.current_tick < previous_tick
        ):
            drain_wheel_bucket(self, QUEUE_LOCATION_FRONT)
        while not is_last_level:
            due_mask = get_due_bucket_mask(self, level, previous_tick, self.current_tick, &is_last_level)
            while due_mask:
                drain_wheel_bucket(self, level * 64 + find_lowest_set_bit(due_mask))
                due_mask &= due_mask - 1
            level += 1
        if self.special_buckets[1].count and max_chain_length != UNLIMITED_CHAIN_LENGTH:
            drain_wheel_bucket(self, QUEUE_LOCATION_NEXT_FRAME)
        return 0

    cdef Message pop_due_message(self):
        return queue_pop_due_message(self)

    cdef int end_dispatch_pass(self) except -1:
        """End the dispatch pass, and requeue any messages that an interrupt left undelivered."""
        self.max_chain_length = 0
        cdef Message msg = self.pop_due_message()
        while msg is not None:
            self.postpone_message(msg, msg.due_time)
            msg = self.pop_due_message()
        self.ready_index = self.ready_count = 0
        if (
            self.ready_capacity + self.late_entries.capacity > 64
            and self.ready_capacity + self.late_entries.capacity > 8 * self.size
        ):
            PyMem_Free(self.ready_entries)
            PyMem_Free(self.late_entries.entries)
            self.ready_entries, self.ready_capacity, self.late_entries = NULL, 0, Heap(NULL, 0, 0)
        return 0

    cdef Message peek_earliest_message(self):
        """Return the message with the earliest due time, or None. Polls and intervals are excluded."""
        if self.cached_earliest == NULL:
            self.cached_earliest = find_earliest_message(self)
        return None if self.cached_earliest == NULL else <Message>self.cached_earliest

    cdef list list_messages(self):
        """Return all pending messages, unordered. During a pass, stale and duplicate entries may appear."""
        cdef list messages = []
        if visit_queued_messages(self, append_message_visitor, <void*>messages):
            raise_memory_error()
        return messages


cdef inline object get_queue_lock(MessageQueue queue):
    return queue if queue.lock is None else queue.lock


def get_sequence_number(Message msg not None):
    """Return the sequence number of `msg`, which orders messages by when they were scheduled."""
    return msg.sequence_number


cdef inline bint is_gc_container(object obj) noexcept:
    return PyType_HasFeature(Py_TYPE(obj), Py_TPFLAGS_HAVE_GC)


cdef inline bint is_per_frame_message(Message msg) noexcept:
    return msg.role == ROLE_INTERVAL or msg.flags & MESSAGE_POLL


cdef inline bint counts_as_pending(Message msg) noexcept:
    return msg.role < ROLE_EDGE_RETRY and not is_per_frame_message(msg)


cdef inline void prefetch_message(PyObject* msg) noexcept:
    prefetch(msg)
    prefetch(<char*>msg + 48)
    prefetch(<char*>msg + 112)


cdef inline void prefetch_bucket_position(Message msg) noexcept:
    """Prefetch the bucket element that cancelling `msg` overwrites."""
    if msg.queue != NULL and msg.queue_location != QUEUE_LOCATION_READY:
        prefetch(get_wheel_bucket(<MessageQueue>msg.queue, msg.queue_location).items + msg.bucket_position)


cdef inline void prefetch_mailbox_links(Message msg) noexcept:
    prefetch(<void*>msg._data)
    if msg.mailbox != NULL and not is_per_frame_message(msg):  # Delivery does not unlink per-frame messages.
        prefetch(msg.mailbox)
        prefetch(&(<Message>msg.previous_in_mailbox).next_in_mailbox)
        prefetch(&(<Message>msg.next_in_mailbox).previous_in_mailbox)


cdef inline void prefetch_ready_messages(MessageQueue queue) noexcept:
    if queue.ready_index + 2 * MESSAGE_PREFETCH_DISTANCE < queue.ready_count > MESSAGE_PREFETCH_THRESHOLD:
        prefetch_message(queue.ready_entries[queue.ready_index + 2 * MESSAGE_PREFETCH_DISTANCE].message)
    if queue.ready_index + MESSAGE_PREFETCH_DISTANCE < queue.ready_count:
        prefetch_mailbox_links(
            <Message>queue.ready_entries[queue.ready_index + MESSAGE_PREFETCH_DISTANCE].message
        )


# Dispatching due messages


cdef inline Message queue_pop_due_message(MessageQueue queue):
    """Pop the next due message, or return None. The message keeps its MESSAGE_PENDING flag."""
    cdef QueueEntry entry
    while True:
        if queue.late_entries.count and (
            queue.ready_index == queue.ready_count
            or entry_precedes(queue.late_entries.entries, &queue.ready_entries[queue.ready_index])
        ):
            entry = heap_pop(&queue.late_entries)
            if queue.late_entries.count:
                prefetch_message(queue.late_entries.entries[0].message)
        elif queue.ready_index == queue.ready_count:
            return None
        else:
            entry = queue.ready_entries[queue.ready_index]
            queue.ready_index += 1
            if queue.size > MESSAGE_PREFETCH_THRESHOLD:
                prefetch_ready_messages(queue)
        if is_queue_entry_valid(queue, &entry):
            queue.chain_length = (
                0
                if queue.max_chain_length == UNLIMITED_CHAIN_LENGTH
                else (<Message>entry.message).bucket_position
            )
            (<Message>entry.message).bucket_position, queue.cached_earliest = 0, NULL
            return steal_message_reference(entry.message)
        decref(entry.message)


cdef inline int queue_postpone_message(MessageQueue queue, Message msg, int64_t due_time) except -1:
    """Change the due time of `msg`, like `reschedule_message`, but exclude it from the current pass."""
    msg.due_time = due_time
    return move_to_wheel_bucket(queue, msg, compute_queue_location(queue, msg))


cdef inline bint is_message_due(MessageQueue queue, Message msg) noexcept:
    if msg.flags & MESSAGE_POLL and queue.max_chain_length == UNLIMITED_CHAIN_LENGTH:
        return False
    return msg.due_time <= queue.due_time_limit and (
        not msg.flags & (MESSAGE_SHORT_DELAY | MESSAGE_POLL)
        or msg.sequence_number < queue.pass_start_sequence
    )


cdef inline bint is_due_in_current_pass(MessageQueue queue, Message msg) noexcept:
    return queue.chain_length < queue.max_chain_length and is_message_due(queue, msg)


cdef inline QueueEntry create_queue_entry(Message msg) noexcept:
    """Create the entry for `msg`. Polls get the maximum due time, so that they sort last."""
    return QueueEntry(
        INT64_MAX if msg.flags & MESSAGE_POLL else msg.due_time, msg.sequence_number, <PyObject*>msg
    )


cdef inline bint is_queue_entry_valid(MessageQueue queue, QueueEntry* entry) noexcept:
    """Return False if the message was cancelled, rescheduled or popped after `entry` was created."""
    cdef QueueEntry current_entry = create_queue_entry(<Message>entry.message)
    if (
        (<Message>entry.message).queue != <PyObject*>queue
        or (<Message>entry.message).queue_location != QUEUE_LOCATION_READY
    ):
        return False
    return (
        current_entry.due_time == entry.due_time
        and current_entry.sequence_number == entry.sequence_number
        and (<Message>entry.message).bucket_position != 0
    )


cdef inline int push_late_entry(MessageQueue queue, Message msg) except -1:
    msg.queue_location, msg.bucket_position, queue.cached_earliest = (
        QUEUE_LOCATION_READY,
        queue.chain_length + 1,
        NULL,
    )
    return heap_push(&queue.late_entries, create_queue_entry(msg))


cdef int reserve_ready_entries(MessageQueue queue, Py_ssize_t count) except -1:
    if count <= queue.ready_capacity:
        return 0
    # The extra half is scratch space for `sort_queue_entries`.
    cdef QueueEntry* ready = <QueueEntry*>PyMem_Malloc((count + count // 2) * sizeof(QueueEntry))
    if ready == NULL:
        raise_memory_error()
    PyMem_Free(queue.ready_entries)
    queue.ready_entries, queue.ready_capacity = ready, count
    return 0


# Finding the earliest message


cdef void invalidate_cached_earliest(MessageQueue queue, Message inserted) noexcept:
    if (
        queue.cached_earliest == <PyObject*>inserted
        or inserted.due_time < (<Message>queue.cached_earliest).due_time
    ):
        queue.cached_earliest = NULL


cdef inline PyObject* select_earlier_message(PyObject* earliest, PyObject* msg) noexcept:
    if is_per_frame_message(<Message>msg) or (
        earliest != NULL and (<Message>earliest).due_time <= (<Message>msg).due_time
    ):
        return earliest
    return msg


cdef PyObject* find_earliest_message(MessageQueue queue) noexcept:
    """Search the ready entries, the late entries and the front bucket, then the wheel's buckets in order."""
    cdef PyObject* earliest = NULL
    cdef Py_ssize_t index
    cdef int location
    for index in range(queue.ready_index, queue.ready_count):
        if is_queue_entry_valid(queue, &queue.ready_entries[index]) and not is_per_frame_message(
            <Message>queue.ready_entries[index].message
        ):
            earliest = queue.ready_entries[index].message
            break
    for index in range(queue.late_entries.count):
        if is_queue_entry_valid(queue, &queue.late_entries.entries[index]):
            earliest = select_earlier_message(earliest, queue.late_entries.entries[index].message)
    for index in range(queue.special_buckets[0].count):
        earliest = select_earlier_message(earliest, queue.special_buckets[0].items[index])
    for location in range(QUEUE_LOCATION_FRONT if queue.wheel != NULL else 0):
        if earliest != NULL:
            break
        earliest = find_bucket_earliest(&queue.wheel[location])
    return earliest


cdef inline PyObject* find_bucket_earliest(WheelBucket* bucket) noexcept:
    """Return the earliest message in `bucket`, and move it to index 0 so that a repeated search is O(1)."""
    cdef PyObject* earliest = NULL
    cdef Py_ssize_t index
    for index in range(bucket.count):
        earliest = select_earlier_message(earliest, bucket.items[index])
        if earliest != NULL and (<Message>earliest).due_time == bucket.earliest_due_time:
            break
    if earliest != NULL:
        index = (<Message>earliest).bucket_position
        bucket.items[index], bucket.items[0] = bucket.items[0], earliest
        (<Message>bucket.items[index]).bucket_position = index
        (<Message>earliest).bucket_position, bucket.earliest_due_time = 0, (<Message>earliest).due_time
    return earliest


# Reference ownership and GC traversal


@cython.linetrace(False)
cdef int visit_queued_messages(MessageQueue queue, visitproc visitor, void* argument) noexcept:
    cdef int location, status
    cdef Py_ssize_t index
    cdef WheelBucket* bucket
    for location in range(0 if queue.wheel else QUEUE_LOCATION_FRONT, QUEUE_LOCATION_READY):
        bucket = get_wheel_bucket(queue, location)
        for index in range(bucket.count):
            status = visitor(bucket.items[index], argument)
            if status:
                return status
    for index in range(queue.ready_index, queue.ready_count):
        status = visitor(queue.ready_entries[index].message, argument)
        if status:
            return status
    for index in range(queue.late_entries.count):
        status = visitor(queue.late_entries.entries[index].message, argument)
        if status:
            return status
    return 0


cdef int detach_message_visitor(PyObject* msg, void* _) noexcept:
    unlink_from_mailbox(<Message>msg)
    (<Message>msg).queue = NULL
    (<Message>msg).flags &= ~MESSAGE_PENDING
    return 0


cdef int decref_message_visitor(PyObject* msg, void* _) noexcept:
    decref(msg)
    return 0


cdef int append_message_visitor(PyObject* msg, void* items) noexcept:
    return PyList_Append(<PyObject*>items, msg)


cdef traverseproc default_queue_traverse = (<TraversableType*><PyObject*>MessageQueue).tp_traverse


@cython.linetrace(False)  # Also set on its callees: a trace function must not run during GC traversal.
cdef int traverse_queue(PyObject* queue, visitproc visitor, void* argument) noexcept:
    return default_queue_traverse(queue, visitor, argument) or visit_queued_messages(
        <MessageQueue>queue, visitor, argument
    )


# Cython's `tp_traverse` visits only object fields, so a reference cycle through a payload would leak.
(<TraversableType*><PyObject*>MessageQueue).tp_traverse = traverse_queue
