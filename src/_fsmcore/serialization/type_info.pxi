# Classification of user data by type, shared by copying, hashing and encoding.

cdef extern from "Python.h":
    object PyObject_GenericGetDict(object obj, void* context)
    PyObject* generic_getattr_or_null "PyObject_GenericGetAttr" (object obj, object name) noexcept
    int PyObject_GenericSetAttr(object obj, object name, object value) except -1

cdef enum:
    MAX_VALUE_DEPTH = 200  # the nesting limit for user data; `json` can still write and read this depth
    MAX_CONSTANT_SIZE = 64  # immutable values with at most this many parts are written inline, not shared

cdef enum ValueCategory:
    # Immutable values.
    CATEGORY_BYTES
    CATEGORY_ENUM_MEMBER
    CATEGORY_CLASS
    CATEGORY_NUMPY_SCALAR
    CATEGORY_OPAQUE_CONSTANT  # a constant that format 2 cannot encode
    # Immutable containers, whose contents may be mutable.
    CATEGORY_TUPLE
    CATEGORY_NAMED_TUPLE
    CATEGORY_FROZEN_SET
    CATEGORY_FROZEN_DATACLASS
    # Mutable values, which may be aliases of an owner's attributes.
    CATEGORY_LIST
    CATEGORY_SET
    CATEGORY_DICT
    CATEGORY_MAPPING  # a subclass of dict from `collections`
    CATEGORY_BYTE_ARRAY
    CATEGORY_ARRAY
    CATEGORY_DATACLASS
    CATEGORY_OTHER
    # Library objects, which are saved by reference.
    CATEGORY_WORLD
    CATEGORY_MACHINE
    CATEGORY_STATE
    CATEGORY_MESSAGE
    CATEGORY_TASK
    CATEGORY_SWARM  # a swarm, a member view, or a member's machine
    CATEGORY_REFERENCE


@cython.final
cdef class TypeInfo:
    """The cached properties of a class that traversals need."""

    cdef ValueCategory category
    cdef unsigned int version_tag
    cdef tuple slot_names
    cdef bint has_dict
    cdef bint is_dict_only  # it has a `__dict__`, and no slots, `__getstate__` or `__setstate__`
    cdef bint compares_by_identity  # it does not override `__eq__`
    cdef str class_path


cdef dict CATEGORIES_BY_TYPE = {
    bytes: CATEGORY_BYTES,
    tuple: CATEGORY_TUPLE,
    frozenset: CATEGORY_FROZEN_SET,
    list: CATEGORY_LIST,
    set: CATEGORY_SET,
    dict: CATEGORY_DICT,
    OrderedDict: CATEGORY_MAPPING,
    Counter: CATEGORY_MAPPING,
    defaultdict: CATEGORY_MAPPING,
    Message: CATEGORY_MESSAGE,
    Task: CATEGORY_TASK,
    Reference: CATEGORY_REFERENCE,
    bytearray: CATEGORY_BYTE_ARRAY,
} | dict.fromkeys(
    (object, complex, range, FunctionType, BuiltinFunctionType, ModuleType), CATEGORY_OPAQUE_CONSTANT
)
cdef object type_info_cache = WeakKeyDictionary()


cdef TypeInfo load_type_info(object cls):
    hashable = type(cls).__hash__ is not None  # A metaclass can make a class unhashable.
    cdef TypeInfo type_info = type_info_cache.get(cls) if hashable else None
    if (
        type_info is not None
        and type_info.version_tag
        and type_info.version_tag == get_type_version(<PyObject*>cls)
    ):
        return type_info
    type_info = TypeInfo.__new__(TypeInfo)
    type_info.category, type_info.class_path = (
        classify_type(cls) if hashable else CATEGORY_OTHER,
        get_class_path(cls),
    )
    type_info.slot_names, type_info.has_dict = get_slot_names(cls), cls.__dictoffset__ != 0
    type_info.compares_by_identity = cls.__eq__ is object.__eq__
    type_info.is_dict_only = (
        type_info.has_dict and not type_info.slot_names and not hasattr(cls, "__setstate__")
    )
    type_info.is_dict_only &= cls.__getstate__ is object.__getstate__
    type_info.version_tag = get_type_version(<PyObject*>cls)
    if hashable:
        type_info_cache[cls] = type_info
    return type_info


cdef ValueCategory classify_type(object cls) except *:
    if cls in CATEGORIES_BY_TYPE:
        return CATEGORIES_BY_TYPE[cls]
    for base, category in (
        (type, CATEGORY_CLASS),
        (Enum, CATEGORY_ENUM_MEMBER),
        (WorldData, CATEGORY_WORLD),
        (Machine, CATEGORY_MACHINE),
        (State, CATEGORY_STATE),
    ):
        if issubclass(cls, base):
            return category
    if is_swarm_type(cls):
        return CATEGORY_SWARM
    if is_named_tuple(cls):
        return CATEGORY_NAMED_TUPLE
    if is_plain_dataclass(cls):
        frozen = cls.__dataclass_params__.frozen and not issubclass(cls, Entity)
        return CATEGORY_FROZEN_DATACLASS if frozen else CATEGORY_DATACLASS
    numpy = sys.modules.get("numpy")
    if numpy is not None and cls is numpy.ndarray:
        return CATEGORY_ARRAY
    if numpy is not None and cls.__module__ == "numpy" and issubclass(cls, numpy.generic):
        # A `numpy.void` scalar is a mutable view of its array.
        return CATEGORY_OTHER if cls is numpy.void else CATEGORY_NUMPY_SCALAR
    return CATEGORY_OTHER


cdef inline bint is_primitive(object value) noexcept:
    cdef PyTypeObject* cls = Py_TYPE(value)
    return (
        value is None or cls == <PyTypeObject*>int or cls == <PyTypeObject*>float
        or cls == <PyTypeObject*>str or cls == <PyTypeObject*>bool
    )


cdef dict get_object_fields(object obj, TypeInfo type_info):
    """Return the attributes of `obj` without running user code. Callers must not mutate the result."""
    if not type_info.slot_names:
        return PyObject_GenericGetDict(obj, NULL) if type_info.has_dict else {}
    cdef dict fields = dict(PyObject_GenericGetDict(obj, NULL)) if type_info.has_dict else {}
    for name in type_info.slot_names:
        value = get_raw_attribute(obj, name)
        if value is not MISSING:
            fields[name] = value
    return fields


cdef inline dict strip_orig_class(dict fields):
    """Return `fields` without `__orig_class__`, which `typing` sets on an instance such as `Bag[int]()`."""
    if "__orig_class__" not in fields:
        return fields
    return {name: value for name, value in fields.items() if name != "__orig_class__"}


cdef inline object get_raw_attribute(object obj, object name):
    cdef PyObject* value = generic_getattr_or_null(obj, name)
    if value == NULL:
        PyErr_Clear()  # The attribute is not set.
        return MISSING
    found = <object>value
    decref(value)
    return found


cdef int set_object_fields(object obj, TypeInfo type_info, dict fields) except -1:
    """Set `fields` on the uninitialized `obj`, bypassing `frozen=True` and properties."""
    for name, value in fields.items():
        if name in type_info.slot_names:
            PyObject_GenericSetAttr(obj, name, value)
        elif type_info.has_dict:
            (<dict>PyObject_GenericGetDict(obj, NULL))[name] = value
    return 0
