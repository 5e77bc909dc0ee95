cdef enum:
    WHEEL_LEVEL_COUNT = 7
    UNLIMITED_CHAIN_LENGTH = 0x7FFFFFFF

# The special values of `Message.queue_location`. Lower values are indices of timing wheel buckets.
cdef enum QueueLocation:
    QUEUE_LOCATION_FRONT = 448  # Due by the end of `current_tick`, or at any time if there is no wheel.
    QUEUE_LOCATION_NEXT_FRAME = 449
    QUEUE_LOCATION_SUSPENDED = 450
    QUEUE_LOCATION_READY = 451


cdef struct WheelBucket:
    PyObject** items
    uint32_t count
    uint32_t capacity
    int64_t earliest_due_time  # A lower bound on the due times in the bucket.


@cython.final
cdef class MessageQueue:
    cdef object lock  # The lock shared with another queue, or None if this queue is its own lock.
    cdef unsigned long last_locking_thread  # The last thread to request a standalone machine's lock.
    cdef uint64_t next_sequence_number
    cdef Py_ssize_t size
    cdef Py_ssize_t pending_count  # Excludes the internal messages that `counts_as_pending` rejects.
    cdef int64_t current_tick
    cdef int64_t due_time_limit
    cdef WheelBucket* wheel
    cdef uint64_t occupied_bucket_masks[WHEEL_LEVEL_COUNT]
    cdef WheelBucket special_buckets[3]
    cdef QueueEntry* ready_entries
    cdef Py_ssize_t ready_index, ready_count, ready_capacity
    cdef Heap late_entries  # Messages that became due after `ready_entries` was filled for this pass.
    cdef uint64_t pass_start_sequence  # Polls and short delays from this sequence number on skip the pass.
    # The length of the chain of messages, each scheduled by the last in this pass, up to the current one.
    cdef uint32_t chain_length
    cdef uint32_t max_chain_length  # 0 outside a pass, and UNLIMITED_CHAIN_LENGTH in a pass without a frame.
    cdef PyObject* cached_earliest  # The borrowed result of `peek_earliest_message`; NULL if invalidated.

    cdef int schedule_message(self, Message msg, int64_t due_time, Mailbox mailbox) except -1
    cdef int reschedule_message(self, Message msg, int64_t due_time) except -1
    cdef int postpone_message(self, Message msg, int64_t due_time) except -1
    cdef int suspend_message(self, Message msg) except -1
    cdef void remove_message(self, Message msg) noexcept
    cdef int begin_dispatch_pass(
        self, int64_t due_time_limit, uint64_t start_sequence, uint32_t max_chain_length
    ) except -1
    cdef Message pop_due_message(self)
    cdef int end_dispatch_pass(self) except -1
    cdef list list_messages(self)
    cdef Message peek_earliest_message(self)
