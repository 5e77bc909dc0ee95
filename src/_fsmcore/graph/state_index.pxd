@cython.final
cdef class StateIndex:
    cdef IdentityMap values_by_identity  # Instance, class, Enum member or name -> list of values.
    cdef dict values_by_name  # Name -> list of values, in declaration order.
    cdef dict value_by_class  # State declared as a class -> its first value.
    cdef dict enum_member_by_value_id  # id(value) -> the Enum member that names it.
    cdef IdentityMap enum_lookup_cache  # Enum member -> result of `find_by_enum_member`. Allocated lazily.
    cdef bint has_instances
    cdef list declared_states, aliases  # In a machine's index: the declarations and their names, in order.
    cdef bint is_shared  # Several machines may use this index, so it must not be modified.
    cdef object __weakref__

    cdef int add_state(self, declared, value, alias) except -1
    cpdef list find_all(self, ref)
    cdef list find_by_enum_member(self, member)
    cdef object find_first(self, ref)
    cdef bint is_ambiguous_class(self, object cls) except -1
