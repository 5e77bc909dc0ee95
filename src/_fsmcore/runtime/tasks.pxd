cdef enum WaitType:
    WAIT_SLEEP
    WAIT_NEXT_FRAME
    WAIT_RECEIVE
    # The following types are polled once per frame.
    WAIT_PREDICATE
    WAIT_FUTURE
    WAIT_POLL_TASK
    WAIT_JOIN_TASK  # A directly awaited Task, which also wakes its waiters as soon as it finishes.

cdef enum TaskStatus:
    TASK_WAITING
    TASK_EXECUTING
    TASK_CANCEL_REQUESTED  # Cancelled while executing. It is closed at its next await.
    TASK_RETURNED
    TASK_RAISED
    TASK_CANCELLED


@cython.final
cdef class WaitRequest:
    cdef WaitType wait_type
    cdef double delay  # In seconds, or -1 for no timeout.
    cdef object target
    cdef bint is_suspended
    cdef bint is_unawaited  # User code created it, and has neither awaited nor closed it.
    cdef uint64_t close_count  # The value of `coroutine_close_count` at creation.
    cdef object poll_result  # True or an exception, from `poll_wait_request` until `consume_poll_result`.


@cython.final
cdef class Task:
    cdef object coroutine  # None before a state's `run` is called, and after the task finishes.
    cdef TaskStatus status
    cdef WaitRequest wait_request
    cdef Message wakeup_message
    cdef object result_or_error
    cdef RuntimeContext context  # The world, if the task is a script.
    cdef dict world_tasks  # The world's set of running scripts, if the task is a script.
    cdef dict waiters  # The tasks that await this one, as an ordered set.
    cdef bint is_error_retrieved  # Whether `result()` has raised the task's exception.
