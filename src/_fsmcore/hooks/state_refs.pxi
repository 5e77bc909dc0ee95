# State references: a state can be specified as an instance, a class or a name.

cdef object enum_base_class = Enum
cdef object state_base_class = State


cdef inline bint has_type(object obj, object cls) noexcept:
    return PyObject_TypeCheck(obj, <PyTypeObject*>cls)


cdef inline bint is_state_name(object ref) noexcept:
    return isinstance(ref, str) or has_type(ref, enum_base_class)


cdef inline bint are_from_different_enums(object first, object second) noexcept:
    """Return whether the arguments are members of different Enums. Such members never match."""
    return (
        type(first) is not type(second)
        and has_type(first, enum_base_class)
        and has_type(second, enum_base_class)
    )


cdef inline bint is_state_class(object ref) noexcept:
    return isinstance(ref, type) and PyType_IsSubtype(ref, state_base_class)


cpdef bint is_state_ref(object ref) noexcept:
    """Return whether `ref` is a state instance, a state class or a state name."""
    return is_state_class(ref) or has_type(ref, state_base_class) or is_state_name(ref)


cpdef int check_unsubscripted(object ref) except -1:
    """Raise TypeError if `ref` is a subscripted state class, such as `Chase[int]`."""
    origin = getattr(type(ref), "__mro_entries__", None) and getattr(ref, "__origin__", None)
    if is_state_class(origin):
        raise TypeError(f"Give the state as {origin.__name__}, without the type arguments of {ref!r}.")
    return 0


cpdef int check_state_ref(object ref) except -1:
    """Raise TypeError unless `ref` is a state instance, a state class or a state name."""
    if is_state_ref(ref):
        return 0
    check_unsubscripted(ref)
    if isinstance(ref, type):
        raise TypeError(f"{ref.__name__} is not a state class. A state is derived from fsmcore.State.")
    raise TypeError(f"A state is a State instance, a State class or a name, not {ref!r}.")
