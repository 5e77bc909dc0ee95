# Validation and comparison of message kinds. A kind is a string, an int, an Enum member or a class.

cdef object enum_metaclass = EnumType


cdef bint is_message_kind(object kind) except -1:
    return isinstance(kind, (str, int, type)) or PyObject_TypeCheck(type(kind), <PyTypeObject*>enum_metaclass)


cdef object check_message_kind(object kind):
    """Return `kind`, converted to an int if it only has `__index__`. Raise TypeError if it is invalid."""
    if is_message_kind(kind):
        return kind
    if PyIndex_Check(kind):
        return PyNumber_Index(kind)
    raise TypeError(f"A message kind is a string, int, Enum member or class, not {kind!r}.")


cdef inline bint is_same_kind(object first, object second) except -1:
    """Compare two kinds by equality, except that members of different Enums never match."""
    return first is second or (not are_from_different_enums(first, second) and first == second)


cdef bint matches_any_kind(object kind, object kinds) except -1:
    for candidate in kinds:
        if is_same_kind(kind, candidate):
            return True
    return False
