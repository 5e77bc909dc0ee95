# Tasks: coroutines that are scheduled in game time.
#
# Each wait is a queued message, so it is suspended, rescheduled and cancelled like any other timer.

cdef extern from "Python.h":
    int PyIter_Send(object iterator, object value, PyObject** result) noexcept
    bint PyCoro_CheckExact(object obj) noexcept

cdef enum:
    MAX_REJECTED_AWAITS = 100

cdef tuple FINAL_TASK_STATUS_NAMES = ("returned", "raised", "cancelled")

cdef str SUPPORTED_AWAITABLES_HINT = (
    "There is no event loop here. Await fsmcore.sleep(seconds), next_frame(), until(predicate), "
    "receive(kind), wait_for(future), a Task or another coroutine instead."
)


@cython.final
@cython.trashcan(True)
cdef class Task:
    """The handle of a script started by `world.start`. Another coroutine may await it."""

    def __cinit__(self):
        self.wakeup_message = create_internal_message(ROLE_TASK_WAKEUP, None)

    def __init__(self):
        raise TypeError("A Task is created by world.start(coroutine).")

    @property
    def done(self):
        """Whether the script has returned, raised an exception or been cancelled."""
        return self.status >= TASK_RETURNED

    def result(self):
        """Return the script's return value, or raise its exception."""
        if self.status == TASK_RETURNED:
            return self.result_or_error
        if self.status == TASK_RAISED:
            self.is_error_retrieved = True
            raise self.result_or_error
        if self.status == TASK_CANCELLED:
            raise TaskCancelledError("The task was cancelled, so it has no result.")
        raise UsageError("The task is still running. Check `task.done` first, or await it.")

    def cancel(self):
        """Close the script, running its `finally` blocks. Return False if it has already finished."""
        if self.context is None:
            return False
        with cython.critical_section(self.context.queue):
            if self.status == TASK_EXECUTING:
                self.status = TASK_CANCEL_REQUESTED
                return True
            if self.status != TASK_WAITING:
                return False
            close_task(self)
            return True

    def __await__(self):
        cdef WaitRequest wait = create_wait_request(WAIT_JOIN_TASK, 0, self)
        wait.is_suspended = self.status >= TASK_RETURNED  # A finished task returns without suspending.
        return wait

    def __reduce__(self):
        if self.status < TASK_RETURNED:
            raise SnapshotError(f"{self!r} cannot be saved, as no running coroutine can. Cancel it first.")
        return (
            new_object,
            (Task,),
            (FINAL_TASK_STATUS_NAMES[self.status - TASK_RETURNED], self.result_or_error),
        )

    def __setstate__(self, saved):
        if self.context is None:
            self.status, self.result_or_error = (
                <TaskStatus><int>(TASK_RETURNED + FINAL_TASK_STATUS_NAMES.index(saved[0])),
                saved[1],
            )

    def __repr__(self):
        if self.status < TASK_RETURNED:
            return f"<Task {get_coroutine_name(self.coroutine)} running>"
        return f"<Task {FINAL_TASK_STATUS_NAMES[self.status - TASK_RETURNED]}>"

    @classmethod
    def __class_getitem__(cls, result):
        return GenericAlias(cls, result)


set_public_name(Task, b"fsmcore.Task")


cdef str get_coroutine_name(object coroutine):
    return getattr(coroutine, "__qualname__", type(coroutine).__name__)


cdef int check_coroutine(object coroutine, str label) except -1:
    if not PyCoro_CheckExact(coroutine) and not isinstance(coroutine, Coroutine):
        raise TypeError(f"{label} must be a coroutine, from calling an `async def`, not {coroutine!r}.")
    return 0


cdef int finish_task(Task task, TaskStatus status, object result_or_error) except -1:
    task.status, task.result_or_error = status, result_or_error
    cancel_message(task.wakeup_message)
    task.wakeup_message._data = None  # Breaks the reference cycle with the task.
    if task.world_tasks is not None:
        task.world_tasks.pop(task, None)
    if (
        task.wait_request is not None
        and task.wait_request.wait_type >= WAIT_POLL_TASK
        and (<Task>task.wait_request.target).waiters
    ):
        (<Task>task.wait_request.target).waiters.pop(task, None)
    task.wait_request = task.coroutine = task.world_tasks = None
    for waiter in list(task.waiters) if task.waiters else ():
        wake_joining_task(<Task>waiter, task)
    return 0


cdef int wake_joining_task(Task waiter, Task finished_task) except -1:
    """Schedule `waiter` to resume at the current time. A paused waiter resumes when its state does."""
    cdef Message wakeup = waiter.wakeup_message
    if (
        wakeup.queue != <PyObject*>finished_task.context.queue
        or wakeup.queue_location == QUEUE_LOCATION_SUSPENDED
        or not is_join_complete(wakeup)
    ):
        return 0
    return schedule_immediate_wakeup(finished_task.context, wakeup)


cdef bint is_join_complete(Message wakeup) noexcept:
    """Return whether `wakeup` belongs to a coroutine that directly awaits a task which has finished."""
    cdef WaitRequest wait = (
        (<Task>wakeup._data).wait_request
        if wakeup.role == ROLE_TASK_WAKEUP and wakeup._data is not None
        else None
    )
    return (
        wait is not None and wait.wait_type == WAIT_JOIN_TASK and (<Task>wait.target).status >= TASK_RETURNED
    )


cdef int schedule_immediate_wakeup(RuntimeContext context, Message wakeup) except -1:
    context.queue.remove_message(wakeup)
    wakeup.flags, wakeup.carry_ns = 0, context.clock.carry_ns
    return context.queue.schedule_message(wakeup, context.clock.now, None)


cdef int report_unhandled_task_errors(RuntimeContext context) except -1:
    """Report the unretrieved exceptions of the failed tasks that have no waiters left."""
    cdef Task task
    tasks, context.unhandled_failed_tasks = context.unhandled_failed_tasks, None
    for task in tasks:
        if not task.is_error_retrieved and task.waiters:
            context.unhandled_failed_tasks = context.unhandled_failed_tasks or []
            context.unhandled_failed_tasks.append(task)
        elif not task.is_error_retrieved:
            report_frame_error(context, task.result_or_error, None)
    return 0


cdef inline int advance_task(
    Task task, object value, PyObject* context, object machine, PyObject* state
) except -1:
    """Run `task` to its next await, sending `value` (a message or `dt`). Return 1 if the task returned."""
    # Borrowing is safe because an executing task releases neither its coroutine nor its wait request.
    cdef PyObject* coroutine = <PyObject*>task.coroutine
    cdef PyObject* wait = <PyObject*>task.wait_request
    cdef WaitType wait_type = WAIT_SLEEP if task.wait_request is None else task.wait_request.wait_type
    cdef PyObject* sent_value = (
        <PyObject*>value if wait_type == WAIT_RECEIVE or wait_type == WAIT_NEXT_FRAME else <PyObject*>None
    )
    cdef PyObject* result = wait
    cdef PyObject* listener = NULL
    cdef int status = PYGEN_NEXT
    if task.wakeup_message.flags & (MESSAGE_PENDING | MESSAGE_DELIVERING) == MESSAGE_PENDING:
        cancel_message(task.wakeup_message)
    check_stack()
    task.status = TASK_EXECUTING
    if unlikely(has_event_listener):
        hook = HOOK_SCRIPT if machine is None else HOOK_RUN
        listener = notify_call_begin(<object>context, machine, <object>state, hook, <object>coroutine)
    if wait_type < WAIT_PREDICATE or poll_wait_request(<WaitRequest>wait):
        status = PyIter_Send(<object>coroutine, <object>sent_value, &result)
    else:
        incref(result)
    if listener != NULL:
        notify_call_end(listener)
    if status == PYGEN_NEXT and result == wait != <PyObject*>None:
        decref(result)
    elif handle_coroutine_result(task, machine, status, result):
        return 1
    if task.status == TASK_EXECUTING:
        task.status = TASK_WAITING
    return 0


cdef bint handle_coroutine_result(Task task, object machine, int status, PyObject* result) except -1:
    """Process the `status` and `result` of `PyIter_Send`, stealing `result`. Return True on completion."""
    if status != PYGEN_NEXT and status != PYGEN_RETURN:
        return fail_task(task, fetch_exception())
    yielded = <object>result
    decref(result)
    if status == PYGEN_RETURN:
        finish_task(task, TASK_RETURNED, yielded)
        return 1
    if unlikely(not is_supported_await(machine, yielded)):
        yielded = reject_unsupported_awaits(task, machine, yielded)
        if yielded is None:
            return 1
    task.wait_request = <WaitRequest>yielded
    if task.wait_request.wait_type >= WAIT_POLL_TASK:
        awaited_task = <Task>task.wait_request.target
        awaited_task.waiters = awaited_task.waiters or {}
        awaited_task.waiters[task] = None
    return 0


cdef inline bint is_supported_await(object machine, object yielded) noexcept:
    return type(yielded) is WaitRequest and (
        machine is not None or (<WaitRequest>yielded).wait_type != WAIT_RECEIVE
    )


cdef object reject_unsupported_awaits(Task task, object machine, object yielded):
    """Throw TypeError into the coroutine until it yields a supported request. Return it, or None on exit."""
    coroutine = task.coroutine
    for _ in range(MAX_REJECTED_AWAITS):
        try:
            yielded = coroutine.throw(create_await_error(yielded))
        except StopIteration as stop_iteration:
            finish_task(task, TASK_RETURNED, stop_iteration.value)
            return None
        except BaseException as error:
            fail_task(task, error)
        if is_supported_await(machine, yielded):
            return yielded
    fail_task(task, create_await_error(yielded))  # The coroutine keeps catching the error and retrying.


cdef object create_await_error(object yielded):
    if type(yielded) is WaitRequest:
        return TypeError(
            "A script has no mailbox, so it cannot await receive(). Do that in a state's `run`, or "
            "subscribe a function and await until(...)."
        )
    return TypeError(
        f"A coroutine awaited something of asyncio's or another library's. {SUPPORTED_AWAITABLES_HINT}"
    )


cdef int fail_task(Task task, object error) except -1:
    if type(error) is RuntimeError and error.args == ("no running event loop",):
        cause, error = error, create_await_error(None)
        error.__cause__ = cause
    finish_task(task, TASK_RAISED, error)
    return propagate_error(restore_exception(error))


cdef bint prepare_wakeup_message(Task task) except -1:
    """Prepare the message that resumes `task` after `wait_request.delay`. Return False if none is needed."""
    cdef WaitRequest wait = task.wait_request
    if wait is None:
        return False
    if task.wakeup_message.flags & MESSAGE_PENDING:  # It is the poll that is currently being delivered.
        unschedule_message(task.wakeup_message)
    task.wakeup_message.flags = (
        0 if wait.wait_type == WAIT_SLEEP or wait.wait_type == WAIT_RECEIVE else MESSAGE_POLL
    )
    if wait.delay >= 0:
        task.wakeup_message._data = task
    return wait.delay >= 0


cdef int close_task(Task task) except -1:
    """Cancel `task`, which must not be executing, and run its `finally` blocks."""
    if task.status >= TASK_RETURNED:
        return 0
    check_stack()  # Check before the task releases the coroutine, whose finalizer can recurse.
    coroutine = task.coroutine
    finish_task(task, TASK_CANCELLED, None)
    # A coroutine that is running at this point is already being closed by the garbage collector.
    if coroutine is not None and not getattr(coroutine, "cr_running", False):
        close_coroutine(coroutine)
    return 0


cdef int close_coroutine(object coroutine) except -1:
    global coroutine_close_count
    cdef int ignored_close_count = 0
    coroutine_close_count += 1
    # Each further `close` unwinds one `finally` block that awaits.
    while ignored_close_count < MAX_REJECTED_AWAITS:
        try:
            coroutine.close()
            break
        except RuntimeError as error:
            if error.args != ("coroutine ignored GeneratorExit",):
                raise
            ignored_close_count += 1
    if ignored_close_count:
        raise UsageError(
            f"{get_coroutine_name(coroutine)} awaited while it was being closed, and was aborted there. "
            "A `finally` block cannot await: pass the asynchronous part to world.start(...)."
        )
    return 0


cdef bint is_awaiting_message(Task task, Message msg) except -1:
    if (
        task.status != TASK_WAITING
        or task.wait_request is None
        or task.wait_request.wait_type != WAIT_RECEIVE
    ):
        return False
    return not task.wait_request.target or matches_any_kind(msg._kind, task.wait_request.target)


cdef int resume_script(Task task) except -1:
    cdef RuntimeContext context = task.context
    coroutine = task.coroutine
    context.nesting_depth += 1
    try:
        if not advance_task(task, context.dt, <PyObject*>context, None, <PyObject*>None):
            if task.status == TASK_CANCEL_REQUESTED:
                close_task(task)
            elif prepare_wakeup_message(task):
                schedule_after_delay(context, task.wakeup_message, task.wait_request.delay, 1, None)
    except BaseException as error:
        add_error_context(error, None, f"the script {get_coroutine_name(coroutine)}")
        if error is not task.result_or_error or not task.waiters or is_interrupt(error):
            raise
        context.unhandled_failed_tasks = context.unhandled_failed_tasks or []
        context.unhandled_failed_tasks.append(task)
    finally:
        context.nesting_depth -= 1
    # `run_world_until` has no end of frame at which to report these errors. Tasks that still have waiters
    # stay in the list, so it is scanned only when its length is a power of two.
    if (
        unlikely(task.status == TASK_RAISED)
        and context.in_run_until
        and exceeds_error_limit(context.unhandled_failed_tasks)
    ):
        if len(context.unhandled_failed_tasks) & (len(context.unhandled_failed_tasks) - 1) == 0:
            report_unhandled_task_errors(context)
    return 0
