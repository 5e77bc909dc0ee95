# Deep copying of user data. Constants and library objects, such as machines and states, are not copied.


cdef class Copier(ObjectTraversal):
    """A deep copier with fast paths for the types of format 2. Other types use `copy.deepcopy`."""

    cdef dict memo  # in the format of the memo of `deepcopy`
    # True to check every mutable value for owner aliases; false to check only CATEGORY_OTHER values.
    cdef bint tracks_aliases

    def __cinit__(self):
        self.memo = {}

    cdef object substitute_object(self, object obj, ValueCategory category):
        """Return the substitute for a library object or an entity, or MISSING to copy `obj`."""
        return obj

    cdef object substitute_alias(self, tuple entry):
        """Return the substitute for an `entry` of `get_owner_aliases`, or MISSING to copy the object."""
        return MISSING


cdef inline object copy_value(Copier copier, object value):
    return value if is_small_constant(copier, value) else copy_with_memo(copier, value)


cdef object copy_with_memo(Copier copier, object value):
    copy = copier.memo.get(id(value), MISSING)
    if copy is not MISSING:
        return copy
    cdef TypeInfo type_info = get_type_info(copier, value)
    copy = find_substitute(
        copier, value, type_info.category, copier.tracks_aliases or type_info.category == CATEGORY_OTHER
    )
    if copy is not MISSING:
        return copy
    copier.visited_objects.append(value)
    increment_depth(copier)
    copy = copy_contents(copier, value, type_info)
    copier.depth -= 1
    return copier.memo.setdefault(id(value), copy)


cdef object find_substitute(Copier copier, object value, ValueCategory category, bint checks_aliases):
    if category > CATEGORY_OTHER or (can_be_entity(category) and find_attached_machine(value) is not None):
        return copier.substitute_object(value, category)
    if (
        checks_aliases
        and category >= CATEGORY_LIST
        and copier.capture is not None
        and id(value) in get_owner_aliases(copier)
    ):
        return copier.substitute_alias(copier.aliases[id(value)])
    return MISSING


cdef object copy_contents(Copier copier, object value, TypeInfo type_info):
    cdef ValueCategory category = type_info.category
    cdef list items
    if category == CATEGORY_LIST:
        items = copier.memo[id(value)] = []
        for item in <list>value:
            items.append(copy_value(copier, item))
        return items
    if category == CATEGORY_DICT:
        copy = copier.memo[id(value)] = {}
        for key, item in (<dict>value).items():
            (<dict>copy)[copy_value(copier, key)] = copy_value(copier, item)
        return copy
    if category == CATEGORY_SET or CATEGORY_TUPLE <= category <= CATEGORY_FROZEN_SET:
        items = [copy_value(copier, item) for item in value]
        if all([item_copy is original for item_copy, original in zip(items, value)]):
            return (<set>value).copy() if category == CATEGORY_SET else value
        return tuple.__new__(type(value), items) if category == CATEGORY_NAMED_TUPLE else type(value)(items)
    if (
        (category == CATEGORY_DATACLASS or category == CATEGORY_FROZEN_DATACLASS)
        and not has_custom_copy(type(value))
    ):
        copy = copier.memo[id(value)] = object.__new__(type(value))
        set_object_fields(copy, type_info, copy_fields(copier, get_object_fields(value, type_info)))
        return copy
    if category == CATEGORY_ARRAY and not value.dtype.hasobject:
        return value.copy("K")
    prefill_deepcopy_memo(copier, value)
    return deepcopy(value, copier.memo)


cdef bint has_custom_copy(object cls) except -1:
    if hasattr(cls, "__deepcopy__") or cls.__reduce__ is not object.__reduce__:
        return True
    return getattr(cls.__getstate__, "__module__", "dataclasses") != "dataclasses"


cdef dict copy_fields(Copier copier, dict fields):
    cdef dict copy = fields.copy()
    for name, value in fields.items():
        if not is_small_constant(copier, value):
            copy[name] = copy_with_memo(copier, value)
    return copy


cdef object copy_attributes(Copier copier, object state, object attributes):
    return copy_value(copier, attributes) if has_setstate(state) else copy_fields(copier, attributes)


cdef int prefill_deepcopy_memo(Copier copier, object obj) except -1:
    """Add substitutes to the memo for the objects reachable from `obj` that `deepcopy` must not copy."""
    cdef list reachable = [obj]
    cdef set seen = set()
    cdef ValueCategory category
    for referent in reachable:
        if is_primitive(referent) or id(referent) in seen or id(referent) in copier.memo:
            continue
        seen.add(id(referent))
        category = get_type_info(copier, referent).category
        copy = (
            MISSING
            if referent is obj
            else referent
            if category <= CATEGORY_OPAQUE_CONSTANT
            else find_substitute(copier, referent, category, True)
        )
        if copy is not MISSING:
            copier.memo[id(referent)] = copy
            # Keep the object alive, so that its id is not reused.
            copier.type_infos[id(referent), None] = referent
        elif category == CATEGORY_ARRAY and referent.dtype.hasobject:
            reachable.append(referent.tolist())
        else:
            reachable += get_referents(referent)
    return 0
