# Exceptions from hooks: adding context notes, deferring them until an operation completes, and raising one.
#
# Deferred errors are stored as a list of `(machine, exception)`, or None if there are none.

cdef extern from "Python.h":
    void* PyEval_GetFrame()
    int PyException_SetTraceback(PyObject* error, PyObject* traceback)
    PyObject* PyException_GetTraceback(PyObject* error)


cdef enum:
    # `truncate_deferred_errors` retains at least this many errors, and at most twice as many.
    RETAINED_ERROR_COUNT = 100


class OmittedExceptions(FsmError):
    """A placeholder for `args[0]` deferred errors that were discarded to free their tracebacks."""

    def __str__(self):
        return f"{self.args[0]:,} more exceptions were discarded. Set on_error to receive each one."


class ErrorContextNote(str):
    """The note that fsmcore adds to an exception. `other_errors` passes its sibling errors to outer calls."""

    location = "fsmcore: multiple errors occurred"
    machine = None
    call_depth = 0
    other_errors = ()


# Pickle a note as a plain string, so that an exception can be sent to another process.
copyreg.pickle(ErrorContextNote, lambda note: (str, (str(note),)))


cdef object fetch_exception():
    """Clear the pending exception and return it."""
    cdef PyObject* error_type
    cdef PyObject* value
    cdef PyObject* traceback
    PyErr_Fetch(&error_type, &value, &traceback)
    PyErr_NormalizeException(&error_type, &value, &traceback)
    if traceback != NULL:
        PyException_SetTraceback(value, traceback)
    error = <object>value
    Py_XDECREF(error_type)
    Py_XDECREF(value)
    Py_XDECREF(traceback)
    return error


cdef int restore_exception(object error) noexcept:
    """Set `error` as the pending exception and return -1. Unlike `raise`, this preserves `__context__`."""
    Py_XINCREF(<PyObject*>error)
    Py_XINCREF(<PyObject*>Py_TYPE(error))
    PyErr_Restore(<PyObject*>Py_TYPE(error), <PyObject*>error, PyException_GetTraceback(<PyObject*>error))
    return -1


cdef bint is_interrupt(object error) noexcept:
    return isinstance(error, (KeyboardInterrupt, SystemExit))


cdef bint is_recursion_or_loop_error(object error) noexcept:
    return isinstance(error, (RecursionError, TransitionLoopError))


cdef bint should_abort_dispatch(object error) except -1:
    """Return whether `error` must abort a loop over receivers or deferred operations.

    A recursion or loop error in one receiver does not affect the others. If it has already propagated
    through such a loop, however, the loops are nested, and continuing at every level takes exponential time.
    """
    if not is_recursion_or_loop_error(error):
        return is_interrupt(error)
    is_nested = hasattr(error, "_raised_in_dispatch_loop")
    error._raised_in_dispatch_loop = True
    return is_nested


cdef object find_error_note(object error):
    try:
        for note in getattr(error, "__notes__", ()):
            if type(note) is ErrorContextNote:
                return note
    except Exception:
        pass
    return None


cdef Py_ssize_t count_deferred_errors(list errors) except -1:
    return sum([error.args[0] if type(error) is OmittedExceptions else 1 for _, error in errors])


cdef int write_error_note(
    object error, str location, object machine, Py_ssize_t depth, list other_errors
) except -1:
    text = location
    if other_errors:
        count = count_deferred_errors(other_errors)
        text += f"; {count} other exception{' was' if count == 1 else 's were'} raised too"
    note = ErrorContextNote(text)
    note.location, note.machine, note.call_depth, note.other_errors = location, machine, depth, other_errors
    old_note = find_error_note(error)
    if old_note is not None:
        error.__notes__.remove(old_note)
    error.add_note(note)
    return 0


cdef Py_ssize_t get_call_depth() except -1:
    cdef Py_ssize_t depth = 0
    # There is no Python frame when an embedding C application calls the core directly.
    frame = None if PyEval_GetFrame() == NULL else <object>PyEval_GetFrame()
    while frame is not None:
        depth, frame = depth + 1, frame.f_back
    return depth


cdef void add_error_context(object error, object machine, str location) noexcept:
    """Add a note to `error` that names `location`, unless a more deeply nested hook already added one."""
    try:
        note = find_error_note(error)
        if note is not None and isinstance(error, RecursionError):
            return  # Computing the call depth at every level of the recursion would take quadratic time.
        depth = get_call_depth()
        if note is not None and note.call_depth > depth:
            note.call_depth = depth
        else:
            write_error_note(error, f"fsmcore: raised by {location}", machine, depth, None)
    except BaseException:
        pass  # A failure to add the note must not mask the original exception.


cdef list append_deferred_error(list errors, object error, object machine):
    """Append `error` and the `other_errors` of its note to `errors`, which may be None. Return the list."""
    if errors is None:
        errors = []
    note = find_error_note(error)
    errors.append((machine if note is None or note.machine is None else note.machine, error))
    if note is not None and note.other_errors:
        errors.extend(note.other_errors)
        attach_other_errors(error, None, [])
    return errors


cdef bint exceeds_error_limit(list errors) noexcept:
    return errors is not None and len(errors) > 2 * RETAINED_ERROR_COUNT


cdef list truncate_deferred_errors(list errors):
    """If `errors` exceeds the limit, return its first entries, the first interrupt and an omitted count."""
    if not exceeds_error_limit(errors):
        return errors
    cdef list excess_errors = errors[RETAINED_ERROR_COUNT:]
    cdef list interrupts = [entry for entry in excess_errors if is_interrupt(entry[1])][:1]
    omitted = OmittedExceptions(count_deferred_errors(excess_errors) - len(interrupts))
    return [*errors[:RETAINED_ERROR_COUNT], *interrupts, (excess_errors[0][0], omitted)]


cdef void attach_other_errors(object error, object machine, list other_errors) noexcept:
    try:
        note = find_error_note(error) or ErrorContextNote
        write_error_note(
            error,
            note.location,
            machine if note.machine is None else note.machine,
            note.call_depth,
            other_errors,
        )
    except BaseException:
        pass


cdef int raise_first_error(list errors) except -1:
    """Raise the first interrupt in `errors`, or else the first exception if any, with the rest attached."""
    cdef Py_ssize_t index, first_index = 0
    if not errors:
        return 0
    for index in range(len(errors)):
        if is_interrupt(errors[index][1]):
            first_index = index
            break
    machine, error = errors.pop(first_index)
    if errors:
        attach_other_errors(error, machine, errors)
    return propagate_error(restore_exception(error))
