# The single entry point for calls into user code, and the listener interface that profilers implement.


cdef class EventListener:
    """The base class for receivers of core events. The `context` and `machine` arguments may be None."""

    cdef bint allows_update(self, world_or_machine, str update_type) except -1:
        return True

    cdef void on_guard_result(self, machine, edge, bint passed) noexcept:
        pass

    cdef void on_call_begin(self, context, machine, state, HookType hook, function) noexcept:
        pass

    cdef void on_call_end(self) noexcept:
        pass

    cdef void on_frame_begin(self, context) noexcept:
        pass

    cdef void on_frame_end(self, context) noexcept:
        pass

    cdef void on_state_exit(self, machine, state, int64_t time_in_state) noexcept:
        pass

    cdef void on_population_change(self, machine, node, state, int delta) noexcept:
        pass

    cdef void on_machine_added(self, machine) noexcept:
        pass

    cdef void on_state_rebuild(self, world_or_machine, bint finished) noexcept:
        pass

    cdef void on_transition(self, machine, source, target, cause) noexcept:
        pass

    cdef void on_message_event(self, context, machine, msg, MessageEvent event) noexcept:
        pass

    cdef void on_bulk_calls(
        self, context, state, HookType hook, function, int64_t call_count, int64_t elapsed_ticks
    ) noexcept:
        pass

    cdef void on_bulk_state_exits(
        self, context, state, int64_t exit_count, double time_in_state, double max_time_in_state
    ) noexcept:
        pass

    cdef void on_bulk_population_change(self, context, state, int64_t delta) noexcept:
        pass

    cdef void on_bulk_message_events(self, context, msg, MessageEvent event, int64_t count) noexcept:
        pass

    cdef void on_bulk_transitions(self, context, graph, source, target, edge, int64_t count) noexcept:
        pass


has_event_listener = is_profiling_calls = False
event_listener = EventListener()


cdef void set_event_listener(EventListener listener, bint profile_calls) noexcept:
    """Install `listener`, or disable events if it is None. Callers borrow it, so it must outlive its use."""
    global event_listener, has_event_listener, is_profiling_calls
    if listener is not None:
        event_listener = listener
    has_event_listener, is_profiling_calls = listener is not None, listener is not None and profile_calls


cdef PyObject* notify_call_begin(
    object context, object machine, object state, HookType hook, object function
) noexcept:
    """Report the start of a call. Return the listener for `notify_call_end`, as it may be replaced first."""
    cdef PyObject* listener = <PyObject*>event_listener
    incref(listener)
    (<EventListener>listener).on_call_begin(context, machine, state, hook, function)
    return listener


cdef PyObject* notify_bulk_call_begin(object world, int hook) noexcept:
    """Report the start of a bulk call. Return the listener for `notify_bulk_call_end`, or NULL if none."""
    return notify_call_begin(world, None, None, hook, None) if unlikely(is_profiling_calls) else NULL


cdef void notify_bulk_call_end(PyObject* listener) noexcept:
    if listener != NULL:
        notify_call_end(listener)


cdef void notify_call_end(PyObject* listener) noexcept:
    cdef PyObject* error_type
    cdef PyObject* value
    cdef PyObject* traceback
    PyErr_Fetch(&error_type, &value, &traceback)
    (<EventListener>listener).on_call_end()
    decref(listener)
    PyErr_Restore(error_type, value, traceback)


cdef inline PyObject* invoke_hook(
    PyObject* context, PyObject* machine, PyObject* state,  # Used only by the event listener.
    HookType hook, PyObject* function, PyObject** args, size_t argument_count,
) noexcept:
    """Call `function` with `args`. Return a new reference, or NULL with an exception set."""
    cdef PyObject* result = NULL
    cdef PyObject* listener = NULL
    if unlikely(check_stack_noexcept() < 0):
        return NULL
    if is_python_function(function) and not unlikely(is_profiling_calls):
        # The new frame holds a reference to `function`.
        result = call_function(function, args, argument_count)
    elif not Py_EnterRecursiveCall(" in a state machine's hook"):
        incref(function)
        if is_profiling_calls:
            listener = notify_call_begin(
                <object>context, <object>machine, <object>state, hook, <object>function
            )
        result = PyObject_Vectorcall(function, args, argument_count, NULL)
        if listener != NULL:
            notify_call_end(listener)
        decref(function)
        Py_LeaveRecursiveCall()
    if result != <PyObject*>None and result != NULL and unlikely(is_coroutine_or_generator(result)):
        return reject_coroutine_result(result)
    return result


cdef PyObject* reject_coroutine_result(PyObject* result) noexcept:
    """Release `result`, a coroutine or generator returned by a synchronous hook, and set a TypeError."""
    coroutine = <object>result
    decref(result)
    try:
        check_synchronous_result(coroutine)
    except BaseException as error:
        restore_exception(error)
    return NULL


cdef object check_synchronous_result(object result):
    """Return `result`. Raise TypeError if it is a coroutine or generator, as from a wrapped `async def`."""
    if not is_coroutine_or_generator(<PyObject*>result):
        return result
    if isinstance(result, Coroutine) and not getattr(result, "cr_suspended", True):
        result.close()  # Suppresses the "never awaited" RuntimeWarning.
    raise TypeError(
        f"A plain function was expected, but this one returned {result!r}, whose body would never run. "
        "Do the waiting in `async def run(self, owner)`, or give it to world.start(...)."
    )


cdef inline object invoke_callback(object function, tuple args):
    """Call a user callback that is not a hook. The call is not profiled."""
    check_stack()
    return check_synchronous_result(function(*args))
