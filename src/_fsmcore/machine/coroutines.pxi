# Starting, resuming and closing the coroutine that a state's `run` returns.

ctypedef int (*NoexceptRunFunction)(Machine machine, Activation activation, Task task, object value) noexcept


cdef int start_run(Machine machine, Activation activation) except -1:
    ensure_activation_extension(machine, activation).task = Task.__new__(Task)
    resume_run(machine, activation, None)
    return 0


cdef void resume_run(Machine machine, Activation activation, object value) noexcept:
    """Advance `run` to its next await, creating the coroutine if necessary. Call it only in a transition."""
    resume_task(machine, activation, get_activation_extension(machine, activation).task, value)


cdef inline void resume_task(Machine machine, Activation activation, Task task, object value) noexcept:
    if unlikely((<NoexceptRunFunction>advance_run)(machine, activation, task, value) < 0):
        error = fetch_exception()
        clear_activation_task(machine, activation)
        defer_hook_error(machine, activation, HOOK_RUN, error)


cdef void clear_activation_task(Machine machine, Activation activation) noexcept:
    cdef ActivationExtension activation_extension = get_activation_extension(machine, activation)
    activation_extension.task = None


cdef inline int advance_run(Machine machine, Activation activation, Task task, object value) except -1:
    cdef bint has_returned
    cdef int outer_scope = set_hook_scope(machine, get_hook_scope(machine, activation))
    try:
        if unlikely(task.coroutine is None):
            create_run_coroutine(machine, activation, task)
        state_identity = (
            get_state_identity(activation.node, activation.state)
            if unlikely(has_event_listener)
            else <PyObject*>None
        )
        has_returned = advance_task(task, value, <PyObject*>machine.context, machine, state_identity)
    finally:
        restore_hook_scope(machine, outer_scope)
    if has_returned:
        clear_activation_task(machine, activation)
        return schedule_done_edges(machine, activation)
    if can_reuse_poll_timer(machine, task):
        return reschedule_poll(
            <RuntimeContext><PyObject*>machine.context, <Message><PyObject*>task.wakeup_message
        )
    return begin_run_wait(machine, activation, task)


cdef int create_run_coroutine(Machine machine, Activation activation, Task task) except -1:
    coroutine = activation.state.run(machine._owner)
    check_coroutine(coroutine, "The result of `run`")
    task.coroutine = coroutine
    ensure_context_with_queue(machine)
    return 0


cdef int begin_run_wait(Machine machine, Activation activation, Task task) except -1:
    if prepare_wakeup_message(task):
        start_timer(machine, activation, task.wakeup_message, task.wait_request.delay)
    if (
        has_buffered_messages(machine)
        and task.wait_request is not None
        and task.wait_request.wait_type == WAIT_RECEIVE
    ):
        request_recheck(machine, CHECK_BUFFERED_MESSAGES)
    return 0


cdef inline bint can_reuse_poll_timer(Machine machine, Task task) noexcept:
    """Return whether `task`, resumed by a poll timer, needs another poll, so the timer can stay queued."""
    if (
        task.wakeup_message.flags != MESSAGE_PENDING | MESSAGE_DELIVERING | MESSAGE_POLL
        or machine.flags & MACHINE_LOCAL_CLOCK
        or task.wait_request is None
    ):
        return False
    return task.wait_request.wait_type != WAIT_SLEEP and task.wait_request.wait_type != WAIT_RECEIVE


cdef inline int reschedule_poll(RuntimeContext context, Message poll_timer) except -1:
    poll_timer.flags, poll_timer.sequence_number, poll_timer.carry_ns = (
        MESSAGE_PENDING | MESSAGE_POLL,
        context.queue.next_sequence_number,
        context.clock.carry_ns,
    )
    context.queue.next_sequence_number += 1
    return queue_postpone_message(<MessageQueue><PyObject*>context.queue, poll_timer, context.clock.now)


cdef inline int process_run_poll(RuntimeContext context, Machine machine, Message poll_timer) except -1:
    """Resume a polled coroutine. `poll_timer` stays pending meanwhile, because most tasks poll again."""
    poll_timer.flags |= MESSAGE_DELIVERING
    cdef int result = call_without_propagating(run_or_defer_poll, machine, poll_timer, None)
    if poll_timer.flags & MESSAGE_DELIVERING:
        unschedule_message(poll_timer)
        end_repetition(poll_timer)
    return 0 if result >= 0 else report_frame_error(context, fetch_exception(), machine)


cdef int run_or_defer_poll(Machine machine, object poll_timer, Node no_node) except -1:
    return run_or_defer_operation(machine, resume_polled_run, poll_timer, None)


cdef inline int resume_polled_run(Machine machine, object poll_timer, Node no_node) except -1:
    """Resume the task of `poll_timer`. A pending timer implies an active state and a suspended task."""
    cdef Task task = <Task>(<Message>poll_timer)._data
    resume_task(machine, <Activation>(<Message>poll_timer).mailbox, task, get_frame_dt(machine))
    return 0


cdef void close_activation_extension(Machine machine, Activation activation) noexcept:
    cdef Task task = get_activation_extension(machine, activation).task
    if activation is machine:
        machine.extension.activation_extension = None
    else:
        (<SubActivation>activation).activation_extension = None
    if task is None:
        return
    outer_scope = set_hook_scope(machine, get_hook_scope(machine, activation))
    try:
        close_task(task)
    except BaseException as error:
        defer_hook_error(machine, activation, HOOK_RUN, error)
    restore_hook_scope(machine, outer_scope)


cdef inline int resume_run_with_message(Machine machine, object activation, Node no_node) except -1:
    """Resume the `run` of `activation` with the current message."""
    cdef ActivationExtension activation_extension = get_activation_extension(machine, <Activation>activation)
    if (
        is_activation_active(machine, <Activation>activation)
        and activation_extension is not None
        and activation_extension.task is not None
    ):
        if activation_extension.task.status == TASK_WAITING:
            resume_run(machine, <Activation>activation, machine._message)
    return 0


cdef inline object get_frame_dt(Machine machine):
    return (
        get_local_dt(machine, HOOK_UPDATE, machine.context.dt) or 0.0
        if machine.flags & MACHINE_LOCAL_CLOCK
        else machine.context.dt
    )


cdef int start_loaded_runs(Machine machine, object unused, Node no_node) except -1:
    """Start each `run` coroutine that loading a save left unstarted."""
    cdef ActivationExtension activation_extension
    for activation in get_updated_activations(machine):
        activation_extension = get_activation_extension(machine, activation)
        if (
            activation_extension is not None
            and activation_extension.task is not None
            and activation_extension.task.coroutine is None
        ):
            resume_run(machine, activation, None)
    return 0


cdef bint try_deliver_to_run(Machine machine, Activation activation, Message msg) except -1:
    cdef ActivationExtension activation_extension = get_activation_extension(machine, activation)
    if activation_extension.task is None:
        return False
    if activation_extension.task.coroutine is None:
        run_or_defer_operation(machine, start_loaded_runs, None, None)
        if machine.flags & MACHINE_STATE_CHANGED or activation_extension.task is None:
            return machine.flags & MACHINE_STATE_CHANGED
    task = activation_extension.task
    if not is_awaiting_message(task, msg):
        return False
    msg.flags |= MESSAGE_HANDLED
    run_or_defer_operation(machine, resume_run_with_message, activation, None)
    return True
