# The observers of a machine or a world.
#
# Each callback is stored in a cell, a one-item list that its remover function clears. A running transition
# therefore sees the removal, and the remover can be pickled and copied with the world.


cdef list create_observer_cell(object callback):
    check_callback(callback, "An observer", ("fsm", "source", "target"))
    return [callback]


cdef object create_observer_remover(list cell):
    return partial(list.clear, cell)


cdef list append_observer_cell(list cells, list cell):
    """Append `cell` and return the list. Compaction creates a new list, because `cells` may be in use."""
    if cells is None:
        return [cell]
    cells.append(cell)
    cdef Py_ssize_t count = len(cells)
    cdef list nonempty_cells = cells if count & (count - 1) else filter_nonempty_cells(cells)
    return nonempty_cells if 2 * len(nonempty_cells) <= count else cells


cdef list filter_nonempty_cells(list cells):
    return [cell for cell in cells or () if cell] or None


cdef list check_observer_cells(object cells):
    """Validate unpickled `cells`, and return them as a list or None."""
    if cells is not None and not (type(cells) is tuple and all([type(cell) is list for cell in cells])):
        raise TypeError("The pickled observers are corrupt: expected a tuple of lists, or None.")
    return None if cells is None else list(cells)


cdef bint call_observers(Machine machine, list cells, object source, object target) except -1:
    """Call the observer in each of `cells`. Return whether any cell is empty."""
    cdef PyObject* args[3]
    cdef list owned_cells = cells
    cdef Py_ssize_t index
    cdef bint has_empty_cell = False
    args[0], args[1], args[2] = <PyObject*>machine, <PyObject*>source, <PyObject*>target
    # Observers added during this loop are first called for the next transition.
    for index in range(len(owned_cells)):
        cell = owned_cells[index]
        for callback in <list>cell:
            if call_in_hook_scope(machine, 0, None, None, HOOK_OBSERVER, <PyObject*>callback, args, 3) < 0:
                defer_current_error(machine)
        has_empty_cell |= not <list>cell
    return has_empty_cell


cdef inline bint has_transition_listeners(Machine machine) noexcept:
    """Return whether `notify_transition` has an observer, a controller or an event listener to call."""
    if has_event_listener or (machine.context is not None and machine.context.observers is not None):
        return True
    return machine.extension is not None and (
        machine.extension.observers is not None or machine.extension.controller is not None
    )


cdef int notify_transition(
    Machine machine, Node source_node, source, Node target_node, target, cause
) except -1:
    """Report a transition. `cause` is its edge or the method's name, or None to suppress the report."""
    if cause is None:
        return 0
    if has_controller(machine):
        machine.extension.controller.on_state_changed(machine)
    cdef PyObject* source_identity
    cdef PyObject* target_identity
    if unlikely(has_event_listener):
        source_identity, target_identity = (
            get_state_identity(source_node, source),
            get_state_identity(target_node, target),
        )
        event_listener.on_transition(machine, <object>source_identity, <object>target_identity, cause)
    if machine.extension is not None and machine.extension.observers is not None:
        if call_observers(machine, machine.extension.observers, source, target):
            machine.extension.observers = filter_nonempty_cells(machine.extension.observers)
    if machine.context is not None and machine.context.observers is not None:
        if call_observers(machine, machine.context.observers, source, target):
            machine.context.observers = filter_nonempty_cells(machine.context.observers)
    return 0
