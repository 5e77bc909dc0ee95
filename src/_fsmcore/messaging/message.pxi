# The `Message` class, and the creation and cancellation of messages.


@cython.final
@cython.freelist(64)
@cython.trashcan(True)
cdef class Message:
    """A message, which is also the handle for cancelling its delivery.

    It supports pattern matching as `case Message(kind, data)`. Construct one directly only to test an
    `on_message` hook. `Message[Hit]` is the type of a message whose `data` is a `Hit`.
    """

    __match_args__ = ("kind", "data")

    def __init__(self, kind, data=None, *, sender=None):
        check_message_uninitialized(self)
        cdef Message validated = create_message(kind, data, NO_ENTITY_ID, NO_ENTITY_ID)
        self.sender_id, self.receiver_id = (
            NO_ENTITY_ID if sender is None else get_sender_id(sender),
            NO_ENTITY_ID,
        )
        self._kind, self._data = validated._kind, validated._data

    @property
    def kind(self):
        """The message kind: a string, int, Enum member or class."""
        return self._kind

    @property
    def data(self):
        """The payload. It is None after the message is cancelled."""
        with cython.critical_section(self):
            return self._data

    @property
    def sender(self):
        """The id of the sender, or None."""
        return None if self.sender_id == NO_ENTITY_ID else self.sender_id

    @property
    def receiver(self):
        """The id of the receiver. None for a publication, or outside a world."""
        return None if self.receiver_id == NO_ENTITY_ID else self.receiver_id

    @property
    def time(self):
        """The game time at which the message is or was due, in seconds."""
        return self.due_time / 1e9

    @property
    def handled(self):
        """Whether a state, an edge or a listener handled the message."""
        return self.flags & MESSAGE_HANDLED != 0

    @property
    def pending(self):
        """Whether the message awaits delivery. A repeating message is pending until it is cancelled."""
        return self.flags & MESSAGE_PENDING != 0

    def cancel(self):
        """Cancel the delivery. Return False if the message was not pending."""
        cdef PyObject* queue
        while True:
            queue = self.queue
            with cython.critical_section(self if queue == NULL else get_queue_lock(<MessageQueue>queue)):
                # The queue changes if the machine is added to a world while this thread waits for the lock.
                if self.queue == queue:
                    return cancel_message(self)

    @classmethod
    def __class_getitem__(cls, data):
        return GenericAlias(cls, data)

    def __reduce__(self):
        # The pending flag is restored by the world's pickle, which may load before or after this one.
        fields = (self._kind, self.data, self.sender_id, self.receiver_id, self.due_time, self.handled)
        return new_object, (Message,), fields

    def __setstate__(self, fields):
        check_message_uninitialized(self)
        kind, data, sender, receiver, due_time, handled = fields
        if self.queue == NULL:
            self.sender_id, self.receiver_id, self.due_time = sender, receiver, due_time
        self._kind, self._data = kind, data
        self.flags |= MESSAGE_HANDLED if handled else 0
        gc_track_message(self)

    def __repr__(self):
        parts = [self._kind.__name__ if isinstance(self._kind, type) else repr(self._kind)]
        if self._data is not None:
            parts.append(f"data={self.data!r}")
        if self.sender_id != NO_ENTITY_ID:
            parts.append(f"from {self.sender_id}")
        if self.receiver_id != NO_ENTITY_ID:
            parts.append(f"to {self.receiver_id}")
        parts.append(f"{'due ' if self.flags & MESSAGE_PENDING else ''}at {self.time:g}s")
        if self.period:
            parts.append(f"every {self.period:g}s")
        if self.flags & MESSAGE_HANDLED:
            parts.append("handled")
        return f"<Message {' '.join(parts)}>"


set_public_name(Message, b"fsmcore.Message")


cdef int check_message_uninitialized(Message msg) except -1:
    if msg._kind is not None:
        raise TypeError("A Message cannot be changed after it is created. Send a new one.")
    return 0


cdef int64_t get_sender_id(object sender) except -1:
    id = sender if PyIndex_Check(sender) else getattr(getattr(sender, "fsm", sender), "id", None)
    if type(id) is bool or not PyIndex_Check(id):
        raise TypeError(f"A sender is an id or an entity, not {sender!r}.")
    if not 0 <= id <= INT64_MAX:
        raise ValueError(f"An id is from 0 to 2**63 - 1, not {id!r}.")
    return id


cdef void gc_track_message(Message msg) noexcept:
    """Re-enable GC tracking of `msg` after its payload changes. `schedule_message` may have disabled it."""
    if not PyObject_GC_IsTracked(msg):
        PyObject_GC_Track(<void*>msg)


cdef int unpack_event_object(Message msg) except -1:
    """If the kind of `msg` is an instance of a user class, make that class the kind and it the data."""
    event = msg._kind
    if not PyType_HasFeature(Py_TYPE(event), Py_TPFLAGS_HEAPTYPE):
        if type(event).__module__ in ("builtins", "numpy", "fsmcore"):
            msg._kind = check_message_kind(event)
            return 0
    if msg._data is not None:
        raise TypeError(f"An event is its own data, so `data` must be None for a {type(event).__name__}.")
    msg._kind, msg._data = type(event), event
    return 0


cdef bint cancel_message(Message msg) noexcept:
    if not msg.flags & MESSAGE_PENDING:
        return False
    cdef Message strong_ref = msg  # Unscheduling may release the only other reference.
    unschedule_message(strong_ref)
    if not strong_ref.flags & MESSAGE_DELIVERING:
        clear_payload(strong_ref)
    return True


cdef inline void unschedule_message(Message msg) noexcept:
    """Remove `msg` from its queue and mailbox, but keep its payload. The caller must own a reference."""
    msg.flags &= ~MESSAGE_PENDING
    unlink_from_mailbox(msg)
    if msg.queue != NULL:
        (<MessageQueue>msg.queue).remove_message(msg)


cdef inline void begin_repetition(Message msg) noexcept:
    """Mark a repeating message as in delivery, so that its payload is retained until `end_repetition`."""
    msg.flags = msg.flags & ~MESSAGE_HANDLED | MESSAGE_DELIVERING


cdef inline bint end_repetition(Message msg) noexcept:
    """Finish one delivery of a repeating message, and return whether it is still pending."""
    msg.flags &= ~MESSAGE_DELIVERING
    if not msg.flags & MESSAGE_PENDING:
        clear_payload(msg)
    return msg.flags & MESSAGE_PENDING


cdef void clear_payload(Message msg) noexcept:
    _payload = msg._data  # Defers the payload's finalizer until the lock is released.
    with cython.critical_section(msg):
        msg._data = None


cdef inline Message create_message(object kind, object data, int64_t sender, int64_t receiver):
    cdef Message msg = Message.__new__(Message)
    msg._kind = kind
    msg._data = data
    msg.sender_id, msg.receiver_id = sender, receiver
    if type(kind) is not str and not is_message_kind(kind):
        unpack_event_object(msg)
    return msg


cdef inline Message create_internal_message(MessageRole role, object data):
    """Create a message that is internal to the core and never passed to user code."""
    cdef Message msg = create_message("", data, NO_ENTITY_ID, NO_ENTITY_ID)
    msg.role = role
    return msg
