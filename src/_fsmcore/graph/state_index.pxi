# Lookup of declared states by instance, class or name.


@cython.final
cdef class StateIndex:
    """A multimap from state references to nodes or declarations. A class key also maps to its instances."""

    def __cinit__(self):
        self.values_by_identity, self.values_by_name, self.value_by_class, self.enum_member_by_value_id = (
            IdentityMap(),
            {},
            {},
            {},
        )

    cdef int add_state(self, declared, value, alias) except -1:
        """Index `value` by the state class or instance `declared` and its name, which `alias` overrides."""
        cdef list values = get_by_identity(self.values_by_identity, declared)
        if value is declared and values is not None:
            if not isinstance(declared, type) or declared in self.value_by_class:
                return 0
        name = get_state_name(declared if alias is None else alias)
        self.enum_lookup_cache = None
        if isinstance(declared, type):
            self.value_by_class.setdefault(declared, value)
        else:
            self.has_instances = True
            append_to_multimap(self.values_by_identity, type(declared), value)
        append_to_multimap(self.values_by_identity, declared, value)
        if name not in self.values_by_name:
            self.values_by_name[name] = []
            self.values_by_identity.put(name, self.values_by_name[name])
        self.values_by_name[name].append(value)
        member = alias if isinstance(alias, Enum) else getattr(declared, "name", None)
        if isinstance(member, Enum):
            self.enum_member_by_value_id[id(value)] = member
            append_to_multimap(self.values_by_identity, member, value)
        return 0

    cpdef list find_all(self, ref):
        """Return all values indexed by `ref`, or None. The caller must not modify the list."""
        cdef list values = <list>get_by_identity(self.values_by_identity, ref)
        if values is not None:
            return values
        if has_type(ref, enum_base_class):
            return self.find_by_enum_member(ref) or None
        return self.values_by_name.get(ref) if isinstance(ref, str) else None

    cdef list find_by_enum_member(self, member):
        """Return the values indexed by the name or string value of `member`, or None if there are none.

        Values that a member of another Enum names are omitted, so the list may be empty.
        """
        with cython.critical_section(self):
            values = (
                None if self.enum_lookup_cache is None else get_by_identity(self.enum_lookup_cache, member)
            )
        if values is not None:
            return <list>values
        for text in (member, member._name_, member._value_):
            if isinstance(text, str) and name_to_string(text) in self.values_by_name:
                values = self.values_by_name[name_to_string(text)]
                values = [
                    value
                    for value in values
                    if not are_from_different_enums(member, self.enum_member_by_value_id.get(id(value)))
                ]
                if values:
                    with cython.critical_section(self):
                        self.enum_lookup_cache = self.enum_lookup_cache or IdentityMap()
                        self.enum_lookup_cache.put(member, values)
                    break
        return values

    cdef object find_first(self, ref):
        """Return the first value for `ref`, or None. A class resolves to an instance only if it is unique."""
        cdef list values = self.find_all(ref)
        if values is None:
            return None
        return self.value_by_class.get(ref) if len(values) > 1 and isinstance(ref, type) else values[0]

    cdef bint is_ambiguous_class(self, object cls) except -1:
        """Return whether `cls` is unresolvable because more than one of its instances is declared."""
        return get_by_identity(self.values_by_identity, cls) is not None and self.find_first(cls) is None


cdef inline PyObject* find_unique_indexed_value(StateIndex state_index, object ref) noexcept:
    """Return the unique value for `ref` as a borrowed reference, or NULL if `find_all` is needed."""
    cdef PyObject* values = find_identity_cell(
        <IdentityMap><PyObject*>state_index.values_by_identity, <PyObject*>ref
    ).value
    if values == NULL and state_index.enum_lookup_cache is not None and not FREE_THREADED:
        values = find_identity_cell(
            <IdentityMap><PyObject*>state_index.enum_lookup_cache, <PyObject*>ref
        ).value
    return get_list_item(values, 0) if values != NULL and get_list_size(values) == 1 else NULL


cdef int append_to_multimap(IdentityMap table, object key, object value) except -1:
    if get_by_identity(table, key) is None:
        table.put(key, [])
    (<list>get_by_identity(table, key)).append(value)
    return 0
