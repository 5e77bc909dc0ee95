# The runtime context of a machine. A world is a context, and each standalone machine has a private one.


cdef class RuntimeContext:
    """A clock, a message queue and the deferred errors of the current frame."""

    def __cinit__(self):
        self.queue = EMPTY_QUEUE
        self.dt = self.cached_interval_dt = 0.0


# The shared placeholder for contexts that have not allocated a queue. It must stay empty.
cdef MessageQueue EMPTY_QUEUE = MessageQueue.__new__(MessageQueue)


cdef inline RuntimeContext create_clock_only_context():
    """Create a standalone machine's context. Only free-threaded builds allocate its queue, as the lock."""
    cdef RuntimeContext context = RuntimeContext.__new__(RuntimeContext)
    if FREE_THREADED:
        context.queue = MessageQueue.__new__(MessageQueue)
    else:
        PyObject_GC_UnTrack(<void*>context)  # Between frames it references nothing that can form a cycle.
    return context


cdef int ensure_context_queue(RuntimeContext context) except -1:
    queue = MessageQueue.__new__(MessageQueue)
    if context.queue is EMPTY_QUEUE:  # Checked after the allocation, which can run a finalizer that sets it.
        context.queue = queue
    if not PyObject_GC_IsTracked(context):
        PyObject_GC_Track(<void*>context)
    return 0


cdef inline int schedule_after_delay(
    RuntimeContext context, Message msg, double seconds, double rate, Mailbox mailbox
) except -1:
    """Schedule `msg` after `seconds` on a clock that runs at `rate` times the speed of `context.clock`."""
    if (
        unlikely(seconds_to_ns(seconds) < MIN_SAME_FRAME_DELAY_NS)
        and not msg.flags & MESSAGE_POLL
        and msg.role != ROLE_EDGE_RETRY
    ):
        if context.in_run_until:
            seconds = MIN_SAME_FRAME_DELAY_NS / 1e9
        else:
            msg.flags |= MESSAGE_SHORT_DELAY
    if rate != 1:
        seconds /= rate
    return context.queue.schedule_message(
        msg, compute_due_time(&context.clock, seconds, &msg.carry_ns), mailbox
    )


cdef inline void set_context_time(RuntimeContext context, Clock clock) noexcept:
    context.clock, context.visible_time = clock, clock.now


cdef uint64_t parse_seed(object seed) except? 0:
    if not PyIndex_Check(seed):
        raise TypeError(f"seed must be an int, not {seed!r}.")
    return PyNumber_Index(seed) & <object>UINT64_MAX


cdef list truncate_unhandled_errors(RuntimeContext context, list errors):
    """Truncate `errors`, unless an `on_error` handler is set, which must receive every exception."""
    return truncate_deferred_errors(errors) if context.error_handler is None else errors


cdef int report_frame_error(RuntimeContext context, object error, object machine) except -1:
    """Pass `error` to `on_error`, or defer it to the end of the frame. Raise an interrupt immediately."""
    cdef list errors = append_deferred_error(None, error, machine)
    if is_interrupt(error):
        return raise_first_error(errors)
    if context.error_handler is None:
        context.deferred_errors = context.deferred_errors or []
        context.deferred_errors.extend(errors)
        context.deferred_errors = truncate_deferred_errors(context.deferred_errors)
        return 0
    for machine, error in errors:
        try:
            invoke_callback(context.error_handler, (machine, error))
        except BaseException as handler_error:
            if is_interrupt(handler_error):
                raise
            context.deferred_errors = truncate_deferred_errors(
                append_deferred_error(context.deferred_errors, handler_error, machine)
            )
    return 0


cdef int report_undelivered(RuntimeContext context, object machine, Message msg) except -1:
    if has_event_listener:
        event_listener.on_message_event(context, machine, msg, MESSAGE_EVENT_UNDELIVERED)
    if context is not None and context.undelivered_handler is not None:
        invoke_callback(context.undelivered_handler, (msg,))
    return 0


cdef double check_repeat_period(double delay) except -1:
    if delay < 0.001:
        raise ValueError(f"A message repeats every 0.001 s at the most, not every {delay!r} s.")
    return delay
