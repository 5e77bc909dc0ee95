# Run-to-completion: operations requested during a transition are queued, and run in order when it ends.


@cython.final
@cython.internal
@cython.freelist(8)
cdef class DeferredOperation:
    """An operation that was requested while the machine was in a transition."""

    cdef Operation operation
    cdef object operand
    cdef Node node
    cdef bint is_transition  # The operation runs with MACHINE_IN_TRANSITION set.
    cdef bint is_recheck  # The operation represents a bit of `pending_checks`, and is not in `operations`.
    cdef bint cancellable  # `operand` is a message that stays pending until the operation runs.
    cdef Message trigger_message
    cdef Py_ssize_t depth  # The length of the chain of operations that ends with this one.
    cdef int prior_level_count  # The predicted number of paused levels before this operation runs.


ctypedef int (*NoexceptOperation)(Machine machine, object operand, Node node) noexcept


cdef inline int call_without_propagating(
    Operation operation, Machine machine, object operand, Node node
) noexcept:
    """Call `operation`. On error, return -1 with the exception set, which avoids the cost of a `try`."""
    return (<NoexceptOperation>operation)(machine, operand, node)


cdef inline int run_or_defer_operation(
    Machine machine, Operation operation, object operand, Node node
) except -1:
    """Run `operation` as a transition, or defer it if the machine is already in one."""
    if machine.flags & MACHINE_IN_TRANSITION:
        return defer_operation(machine, operation, operand, node, True)
    if unlikely(get_dict_size(<PyObject*>stack_overflow_threads)):
        check_transition_overflow(machine)
    cdef RuntimeContext context = machine.context
    machine.flags |= MACHINE_IN_TRANSITION
    if context is not None:
        context.nesting_depth += 1
        context.transition_count += 1
    try:
        if call_without_propagating(operation, machine, operand, node) < 0:
            defer_current_error(machine)
        machine.flags &= ~MACHINE_IN_TRANSITION
        return drain_operation_queue(machine) if machine.flags & MACHINE_HAS_DEFERRED else 0
    finally:
        if context is not None:
            context.nesting_depth -= 1


cdef DeferredOperation create_deferred_operation(
    Machine machine, Operation operation, object operand, Node node, bint is_transition
):
    cdef DeferredOperation deferred = DeferredOperation.__new__(DeferredOperation)
    deferred.operation, deferred.operand, deferred.node = operation, operand, node
    deferred.is_transition, deferred.trigger_message = is_transition, machine._message
    return deferred


cdef int enqueue_operation(Machine machine, DeferredOperation deferred) except -1:
    cdef OperationQueue operation_queue = ensure_operation_queue(machine)
    deferred.depth = operation_queue.depth + 1
    operation_queue.operations.append(deferred)
    if deferred.operation in (
        change_operation,
        clear_and_change_operation,
        change_if_inactive_operation,
    ) or does_pop_restore_previous(machine, deferred):
        operation_queue.last_change_end = len(operation_queue.operations)
    return 0


cdef bint does_pop_restore_previous(Machine machine, DeferredOperation deferred) except -1:
    cdef list previous_stack = machine.extension.previous_stack
    return (
        deferred.operation == pop_operation
        and machine.extension.paused_level_count
        and previous_stack[len(previous_stack) - 2] is not None
    )


cdef int defer_operation(
    Machine machine, Operation operation, object operand, Node node, bint is_transition
) except -1:
    return enqueue_operation(
        machine, create_deferred_operation(machine, operation, operand, node, is_transition)
    )


cdef int defer_message(Machine machine, Operation operation, Message msg) except -1:
    """Defer `msg` until the transition ends. A direct message stays pending, so it can be cancelled."""
    cdef DeferredOperation deferred = create_deferred_operation(machine, operation, msg, None, False)
    if msg.role == ROLE_DIRECT_MESSAGE and not msg.flags & (MESSAGE_PENDING | MESSAGE_DELIVERING):
        msg.flags |= MESSAGE_PENDING
        deferred.cancellable = True
    return enqueue_operation(machine, deferred)


cdef int predict_paused_level_count(Machine machine) except -1:
    """Return the number of levels that will be paused after the deferred operations have run."""
    cdef int level_count = 0 if machine.extension is None else machine.extension.paused_level_count
    if (
        machine.flags & (MACHINE_IN_TRANSITION | MACHINE_HAS_DEFERRED)
        != MACHINE_IN_TRANSITION | MACHINE_HAS_DEFERRED
    ):
        return level_count
    cdef OperationQueue operation_queue = machine.extension.operation_queue
    cdef Py_ssize_t first = operation_queue.executed_count
    cdef DeferredOperation deferred
    if (
        first < operation_queue.predicted_count
        and (<DeferredOperation>operation_queue.operations[first]).prior_level_count == level_count
    ):
        first, level_count = operation_queue.predicted_count, operation_queue.predicted_level_count
    for deferred in operation_queue.operations[first:]:
        deferred.prior_level_count = level_count
        level_count = max(
            0, level_count + (deferred.operation == push_operation) - (deferred.operation == pop_operation)
        )
        if deferred.operation == stop_operation or deferred.operation == clear_and_change_operation:
            level_count = 0
    operation_queue.predicted_count, operation_queue.predicted_level_count = (
        len(operation_queue.operations),
        level_count,
    )
    return level_count


cdef bint can_revert(Machine machine, Node origin) except -1:
    """Return whether `previous` will be set after the current transition and the deferred operations."""
    cdef SubActivation leaf = None if origin is None else find_reverting_leaf(machine, origin)
    if (
        machine._previous if leaf is None else leaf.previous_state
    ) is not None or machine.flags & MACHINE_EXITING:
        return machine.flags & MACHINE_RUNNING != 0
    if (
        machine.flags & (MACHINE_IN_TRANSITION | MACHINE_HAS_DEFERRED)
        != MACHINE_IN_TRANSITION | MACHINE_HAS_DEFERRED
    ):
        return False
    return (
        machine.extension.operation_queue.last_change_end > machine.extension.operation_queue.executed_count
    )


cdef int check_transition_overflow(Machine machine) except -1:
    """Raise `RecursionError` if a transition on this thread has overflowed the stack and is still unwinding.

    Such a transition still runs its remaining hooks. If they could recurse too, it would never finish.
    """
    if not machine.flags & MACHINE_REMOVED and PyThread_get_thread_ident() in stack_overflow_threads.values():
        raise RecursionError("Recursive transitions overflowed the call stack.")
    return 0


cdef int drain_operation_queue(Machine machine) except -1:
    """Run the deferred operations, unless an outer call is doing so. Then raise the first deferred error."""
    cdef OperationQueue operation_queue = machine.extension.operation_queue
    if operation_queue.is_dispatching:
        drain_always_edges(machine, operation_queue)
    cdef list errors = operation_queue.deferred_errors
    operation_queue.deferred_errors = None
    if errors is not None:
        stack_overflow_threads.pop(id(machine), None)
    if machine.flags & MACHINE_DRAINING:
        return raise_first_error(errors)
    cdef list state_trace = None
    cdef DeferredOperation deferred
    cdef Py_ssize_t checked_error_count = 0, overflow_count = 0, run_count = 0, remaining
    cdef Py_ssize_t max_run_count = len(operation_queue.operations) + MAX_DEFERRED_OPERATIONS
    cdef Py_ssize_t max_depth = MAX_OPERATION_DEPTH
    cdef bint interrupted = False
    if machine.flags & MACHINE_IN_WORLD:
        max_run_count += 16 * machine.context.entity_table.count
    if has_controller(machine):  # Procedure steps that finish immediately must not count as a loop.
        max_run_count += machine.extension.step_count
        max_depth += machine.extension.step_count
    machine.flags |= MACHINE_DRAINING
    try:
        while operation_queue.pending_checks or operation_queue.executed_count < len(
            operation_queue.operations
        ):
            while errors is not None and checked_error_count < len(errors):
                overflow_count += is_recursion_or_loop_error(errors[checked_error_count][1])
                interrupted |= should_abort_dispatch(errors[checked_error_count][1]) or overflow_count > 1
                checked_error_count += 1
            if interrupted:
                break
            deferred = get_next_operation(machine, operation_queue)
            if len(operation_queue.operations) > max_run_count:
                max_run_count = min(max_run_count, run_count + LOOP_TRACE_LENGTH)
            remaining = min(max_depth + 1 - deferred.depth, max_run_count - run_count)
            if remaining <= 0:
                errors = append_deferred_error(
                    errors,
                    create_loop_error(
                        describe_machine(machine), state_trace or [], deferred.depth > max_depth
                    ),
                    machine,
                )
                break
            if not deferred.is_recheck:
                operation_queue.operations[operation_queue.executed_count] = None
                operation_queue.executed_count += 1
            run_count, operation_queue.depth = run_count + 1, deferred.depth
            operation_queue.is_dispatching = (
                deferred.operation == dispatch_buffered_messages or type(deferred.operand) is Message
            )
            if call_without_propagating(run_deferred_operation, machine, deferred, None) < 0:
                errors = append_deferred_error(errors, fetch_exception(), machine)
            if remaining <= LOOP_TRACE_LENGTH:
                state_trace = state_trace or []
                state_trace.append(get_current_state(machine))
    finally:
        machine.extension.operation_queue = None
        machine.flags &= ~(MACHINE_DRAINING | MACHINE_HAS_DEFERRED)
    if operation_queue.executed_count < len(operation_queue.operations):
        errors = drop_deferred_operations(
            machine, operation_queue.operations[operation_queue.executed_count :], errors
        )
    return raise_first_error(errors)


cdef int drain_always_edges(Machine machine, OperationQueue operation_queue) except -1:
    """Take pending `always` edges before returning to a hook. The outer drain reports any infinite loop."""
    cdef int step_count = 0
    operation_queue.is_dispatching = False
    while (
        operation_queue.pending_checks & CHECK_ALWAYS_EDGES
        and operation_queue.deferred_errors is None
        and step_count < MAX_OPERATION_DEPTH
    ):
        operation_queue.pending_checks &= ~CHECK_ALWAYS_EDGES
        step_count += 1
        if call_without_propagating(try_always_edges, machine, None, None) < 0:
            defer_current_error(machine)
    operation_queue.is_dispatching = True
    return 0


cdef inline DeferredOperation get_next_operation(Machine machine, OperationQueue operation_queue):
    """Return the next operation to run.

    Rechecks of `always` and overdue edges come first. Buffered messages precede a deferred message, but
    follow any other deferred operation.
    """
    cdef DeferredOperation deferred = None
    cdef Operation operation = dispatch_buffered_messages
    cdef int next_check = operation_queue.pending_checks & -operation_queue.pending_checks
    if operation_queue.executed_count < len(operation_queue.operations):
        deferred = <DeferredOperation>operation_queue.operations[operation_queue.executed_count]
        if next_check == 0 or (
            next_check == CHECK_BUFFERED_MESSAGES and type(deferred.operand) is not Message
        ):
            return deferred
    if next_check != CHECK_BUFFERED_MESSAGES:
        operation = try_always_edges if next_check == CHECK_ALWAYS_EDGES else try_overdue_edges
    operation_queue.pending_checks &= ~next_check
    deferred = create_deferred_operation(machine, operation, None, None, False)
    deferred.is_recheck, deferred.depth = (
        True,
        1 if next_check == CHECK_BUFFERED_MESSAGES else operation_queue.depth + 1,
    )
    return deferred


cdef int run_deferred_operation(Machine machine, object operand, Node no_node) except -1:
    cdef DeferredOperation deferred = <DeferredOperation>operand
    if deferred.cancellable and not claim_pending_message(<Message>deferred.operand):
        return 0
    cdef Message outer_message = begin_message_scope(machine, deferred.trigger_message)
    try:
        if deferred.is_transition:
            return run_or_defer_operation(machine, deferred.operation, deferred.operand, deferred.node)
        return deferred.operation(machine, deferred.operand, deferred.node)
    finally:
        end_message_scope(machine, outer_message)


cdef inline bint claim_pending_message(Message msg) noexcept:
    """Clear the pending flag of `msg`, which is in no queue. Return False if it was cancelled."""
    cdef bint pending = msg.flags & MESSAGE_PENDING
    msg.flags &= ~MESSAGE_PENDING
    return pending


cdef object create_loop_error(str machine_description, list state_trace, bint is_depth_exceeded):
    names = [
        "no state" if state is None else get_state_name(state)
        for state in state_trace[max(len(state_trace) - LOOP_TRACE_LENGTH, 0) :]
    ]
    limit_description = (
        f"a chain of more than {MAX_OPERATION_DEPTH:,}"
        if is_depth_exceeded
        else f"more than {MAX_DEFERRED_OPERATIONS:,}"
    )
    period = 1
    while period < LOOP_TRACE_LENGTH // 2 and names[period:] != names[:len(names) - period]:
        period += 1
    return TransitionLoopError(
        f"The transitions of {machine_description} requested {limit_description} others, in the loop "
        f"{' -> '.join(names[:period + 1])}; the remaining requests were dropped. Make one of these states "
        "wait for an update or a timer before its next transition."
    )


cdef list drop_deferred_operations(Machine machine, list operations, list errors):
    """Discard `operations`, report their messages as undelivered, and complete a pending removal."""
    cdef DeferredOperation deferred
    if machine.flags & MACHINE_REMOVED and machine._slot >= 0:
        try:
            run_or_defer_operation(machine, stop_operation, None, None)
        except BaseException as error:
            errors = append_deferred_error(errors, error, machine)
    for deferred in operations:
        if deferred.cancellable and claim_pending_message(<Message>deferred.operand):
            try:
                report_undelivered(machine.context, machine, deferred.operand)
            except BaseException as error:
                errors = append_deferred_error(errors, error, machine)
    return errors
