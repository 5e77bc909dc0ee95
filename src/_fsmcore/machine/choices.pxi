# `Choice` and `Best`: edges that select their target when they are taken.

cdef enum:
    INLINE_OPTION_CAPACITY = 16  # The weights of up to this many options are stored on the C stack.


cdef Edge select_option(Machine machine, Edge edge):
    """Return the selected option of `edge`, or None if no weight or score is above 0."""
    cdef int index, count = len(edge.options)
    cdef double total = 0
    cdef double inline_values[INLINE_OPTION_CAPACITY]
    cdef double* values = inline_values
    cdef PyObject* options = <PyObject*>edge.options
    cdef bytearray heap_buffer
    if count > INLINE_OPTION_CAPACITY:
        heap_buffer = bytearray(count * sizeof(double))
        values = <double*><char*>heap_buffer
    for index in range(count):
        values[index] = evaluate_option_weight(machine, edge, <Edge>get_list_item(options, index))
        total += max(values[index], 0)
    if total == INFINITY and not edge.best:
        raise ValueError(
            f"The weights of the Choice at {get_display_path(edge.source)!r} add up to infinity."
        )
    if total == 0:
        return None
    return <Edge>get_list_item(
        options, select_weighted_index(values, count, -1 if edge.best else total * generate_random(machine))
    )


cdef inline double evaluate_option_weight(Machine machine, Edge edge, Edge option) except? -1:
    if option.is_pop and not get_paused_level_count(machine):
        return 0
    if type(option.weight) is float:
        return option.weight
    machine.flags |= MACHINE_POLLED
    value = call_owner_function(machine, edge.source, HOOK_WEIGHT, option.weight)
    cdef bint is_number = type(value) is float or type(value) is int or hasattr(type(value), "__float__")
    cdef double number = value if is_number else 0
    if is_number and number == number:
        return number
    target = (
        ("Pop()" if option.is_pop else "None") if option.target is None else get_display_path(option.target)
    )
    raise (ValueError if is_number else TypeError)(
        f"The {'score' if edge.best else 'weight'} of {target!r}, on an edge from "
        f"{get_display_path(edge.source)!r} of {describe_machine(machine)}, must be a number, not {value!r}."
    )
