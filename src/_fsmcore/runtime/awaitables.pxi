# The awaitables for a state's `run` and for scripts.

cdef extern from "Python.h":
    const int PYGEN_NEXT
    const int PYGEN_RETURN
    bint Py_IsInitialized() noexcept
    int PyErr_WarnFormat(PyObject* category, Py_ssize_t stack_level, const char* format, ...) except -1
    PyObject* PyExc_RuntimeWarning

ctypedef int (*NoexceptWaitPredicate)(WaitRequest wait) noexcept

# Incremented when a coroutine is closed. Older wait requests then do not warn, because the closed coroutine
# may have been about to await them.
cdef uint64_t coroutine_close_count = 0
# The last awaited result of `next_frame`, whose reuse saves an allocation in each iteration of a loop.
cdef WaitRequest cached_frame_wait = None


@cython.final
@cython.freelist(16)
cdef class WaitRequest:
    """An awaitable for use in a state's `run` or in a script."""

    def __dealloc__(self):
        if self.is_unawaited and self.close_count == coroutine_close_count and Py_IsInitialized():
            PyErr_WarnFormat(
                PyExc_RuntimeWarning,
                1,
                "fsmcore.%s() was never awaited, so nothing waited. Put `await` before it.",
                get_wait_function_name(self.wait_type),
            )

    def close(self):
        """Discard the awaitable without awaiting it, and without a RuntimeWarning."""
        self.is_unawaited = False

    def __await__(self):
        global cached_frame_wait
        self.is_unawaited = False
        if self.wait_type == WAIT_NEXT_FRAME:
            if not FREE_THREADED:
                cached_frame_wait = self
            return NEXT_FRAME_ITERATOR if AWAIT_USES_AM_SEND else yield_once(NEXT_FRAME_REQUEST)
        if self.wait_type == WAIT_RECEIVE:
            return create_wait_iterator(self) if AWAIT_USES_AM_SEND else yield_once(self)
        return create_wait_request(self.wait_type, self.delay, self.target) if self.is_suspended else self

    def __iter__(self):
        return self

    def __next__(self):
        if not self.is_suspended:
            self.is_suspended, self.is_unawaited = True, False
            return self
        value = None
        if self.wait_type >= WAIT_PREDICATE:
            try:
                if not consume_poll_result(self):
                    return self
                value = None if self.wait_type == WAIT_PREDICATE else self.target.result()
            except StopIteration as error:  # Propagating it would signal that the await completed.
                raise RuntimeError("What a coroutine was waiting for raised StopIteration.") from error
        self.is_suspended = False
        if value is None:
            raise StopIteration
        raise StopIteration(value)

    def __repr__(self):
        return "<an fsmcore wait, which works only in a state's `run` or under world.start>"


@cython.final
@cython.internal
@cython.freelist(8)
@cython.no_gc  # It releases `wait_request` on suspension, so it cannot be part of a cycle.
cdef class WaitIterator:
    """An iterator that yields a `WaitRequest` once, then returns the value that resumes the coroutine."""

    cdef WaitRequest wait_request  # None after it has been yielded.

    def __await__(self):
        return self

    def __iter__(self):
        return self

    def __next__(self):
        return self.send(None)

    def send(self, value):
        cdef PyObject* result
        cdef int status = send_to_wait_iterator(self, value, &result)
        value = <object>result
        decref(result)
        if status == PYGEN_RETURN:
            raise StopIteration(value)
        return value


cdef int send_to_wait_iterator(WaitIterator iterator, object value, PyObject** result) noexcept:
    cdef bint is_shared = iterator is NEXT_FRAME_ITERATOR
    cdef bint is_resumed = value is not None if is_shared else iterator.wait_request is None
    result[0] = <PyObject*>value if is_resumed else <PyObject*>iterator.wait_request
    incref(result[0])
    if not is_shared:
        iterator.wait_request = None
    return PYGEN_RETURN if is_resumed else PYGEN_NEXT


set_am_send_slot(WaitIterator, <void*>send_to_wait_iterator)


cdef inline WaitIterator create_wait_iterator(WaitRequest wait):
    cdef WaitIterator iterator = WaitIterator.__new__(WaitIterator)
    iterator.wait_request = wait
    return iterator


cdef inline bint poll_wait_request(WaitRequest wait) noexcept:
    """Return whether `wait` completed or raised, and store the outcome in `wait.poll_result`.

    Polling here is cheaper than resuming the coroutine to poll.
    """
    cdef int status = (<NoexceptWaitPredicate>is_wait_complete)(wait)
    if status:
        wait.poll_result = True if status > 0 else fetch_exception()
    return status != 0


cdef bint consume_poll_result(WaitRequest wait) except -1:
    result, wait.poll_result = wait.poll_result, None
    if result is None:
        return is_wait_complete(wait)
    return result is True or propagate_error(restore_exception(result))


cdef inline bint is_wait_complete(WaitRequest wait) except -1:
    if wait.wait_type == WAIT_PREDICATE:
        result = wait.target()
        return result is not False and check_synchronous_result(result)
    return wait.target.done if wait.wait_type >= WAIT_POLL_TASK else wait.target.done()


cdef inline WaitRequest create_wait_request(WaitType wait_type, double delay, object target):
    cdef WaitRequest wait = WaitRequest.__new__(WaitRequest)
    wait.wait_type, wait.delay, wait.target = wait_type, delay, target
    return wait


cdef inline WaitRequest mark_unawaited(WaitRequest wait):
    """Make a wait that is returned to user code warn if it is discarded without `await`."""
    wait.is_unawaited, wait.close_count = True, coroutine_close_count
    return wait


cdef const char* get_wait_function_name(WaitType wait_type) noexcept:
    if wait_type == WAIT_SLEEP:
        return "sleep"
    if wait_type == WAIT_NEXT_FRAME:
        return "next_frame"
    if wait_type == WAIT_RECEIVE:
        return "receive"
    if wait_type == WAIT_PREDICATE:
        return "until"
    return "wait_for"


def sleep(seconds):
    """Wait for `seconds` of game time. A sleep shorter than 1 ms ends in a later frame."""
    return mark_unawaited(
        create_wait_request(WAIT_SLEEP, max(0.0, parse_seconds(seconds, "The time to sleep")), None)
    )


cdef WaitRequest NEXT_FRAME_REQUEST = create_wait_request(WAIT_NEXT_FRAME, 0, None)
# One stateless iterator serves all awaits: the first step sends None, and the resuming step sends `dt`.
cdef WaitIterator NEXT_FRAME_ITERATOR = create_wait_iterator(NEXT_FRAME_REQUEST)


def next_frame():
    """Wait for the next frame, and return its `dt`."""
    global cached_frame_wait
    if FREE_THREADED or cached_frame_wait is None or get_refcount(<PyObject*>cached_frame_wait) > 1:
        return mark_unawaited(create_wait_request(WAIT_NEXT_FRAME, 0, None))
    cdef WaitRequest wait = cached_frame_wait
    cached_frame_wait, wait.is_suspended = None, False
    return mark_unawaited(wait)


def until(predicate):
    """Wait until `predicate()` is true. It is evaluated once per frame, starting with the next frame."""
    check_callback(predicate, "The predicate of `until`, as in until(lambda: ...),", ())
    return mark_unawaited(create_wait_request(WAIT_PREDICATE, 0, predicate))


def wait_for(future):
    """Wait for a thread pool or asyncio `future`, and return its result or raise its exception."""
    if isinstance(future, Task):
        return mark_unawaited(create_wait_request(WAIT_POLL_TASK, 0, future))
    if not (callable(getattr(future, "done", None)) and callable(getattr(future, "result", None))):
        raise TypeError(f"wait_for needs a future, as from pool.submit or create_task, not {future!r}.")
    return mark_unawaited(create_wait_request(WAIT_FUTURE, 0, future))


def receive(*kinds, timeout=None):
    """Wait for and return a message of one of `kinds` (any kind by default), or None after `timeout`."""
    cdef double delay = -1 if timeout is None else max(0.0, parse_seconds(timeout, "timeout"))
    return mark_unawaited(
        create_wait_request(WAIT_RECEIVE, delay, tuple([check_message_kind(kind) for kind in kinds]))
    )
