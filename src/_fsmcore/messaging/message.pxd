cdef enum:
    NO_ENTITY_ID = -1

# The purpose of a message. From ROLE_TIMER on, a message is owned by an active state and cancelled on exit.
cdef enum MessageRole:
    ROLE_DIRECT_MESSAGE
    ROLE_PUBLICATION
    ROLE_TIMER
    ROLE_AFTER_EDGE  # Triggers the Edge in `_data`.
    ROLE_INTERVAL  # A state's `interval` has elapsed.
    ROLE_TASK_WAKEUP  # Resumes the Task in `_data`.
    ROLE_EDGE_RETRY  # The constraint that blocked an edge has expired.
    ROLE_UNFREEZE  # Unfreezes the Machine in `_data`. It is not linked to a mailbox.

cdef enum MessageFlag:
    MESSAGE_PENDING = 1
    MESSAGE_HANDLED = 2
    MESSAGE_DELIVERING = 4  # Delivery is in progress, so cancellation must not clear the payload yet.
    MESSAGE_POLL = 8  # Due in the next frame, after all other messages.
    # A timer that its state's `run` set before its first await, and therefore sets again when restarted.
    MESSAGE_BEFORE_FIRST_AWAIT = 16
    MESSAGE_SHORT_DELAY = 32  # The delay was less than MIN_SAME_FRAME_DELAY_NS.
    MESSAGE_AFTER_FIRST_AWAIT = 64  # A timer that its state's `run` set after its first await.
    MESSAGE_FROM_PREVIOUS_RUN = 128  # A MESSAGE_AFTER_FIRST_AWAIT timer set before a load restarted `run`.


@cython.final
cdef class Message:
    cdef object _kind
    cdef object _data
    cdef int64_t due_time
    cdef uint64_t sequence_number
    # The index in its bucket. At QUEUE_LOCATION_READY, its chain length instead, or 0 once it is popped.
    cdef uint32_t bucket_position
    cdef uint16_t queue_location  # The index of a wheel bucket, or a QueueLocation.
    cdef uint8_t role
    cdef uint8_t flags
    # These references are borrowed, so that a message with an atomic payload needs no GC tracking.
    cdef PyObject* queue
    cdef PyObject* mailbox
    cdef PyObject* previous_in_mailbox
    cdef PyObject* next_in_mailbox
    cdef int64_t sender_id
    cdef int64_t receiver_id
    cdef double period  # The repeat period in seconds, or 0 for a one-shot message.
    cdef double carry_ns


cdef class Mailbox:
    cdef PyObject* first_message  # The head of a circular doubly linked list, in which timers come first.
