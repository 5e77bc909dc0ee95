# The per-class cache of a state's hooks. It is stored in the class's `__dict__`, and freed with the class.

HOOK_TYPE_NAMES = (
    *HOOK_NAMES, "guard", "condition", "action", "delay", "weight", "hold",
    "handle_message", "observer", "listener", "script",
    "change_states", "send_many", "remove_many", "is_in", "spawn",
)
cdef str HOOK_CACHE_ATTRIBUTE = "_fsmcore_hooks"
# Borrowed references, indexed by type version tag. Tags are never reused, so one comparison validates a hit.
cdef PyObject* hook_caches_by_version[HOOK_CACHE_TABLE_SIZE]
cdef list DEFAULT_HOOK_FUNCTIONS = [vars(State)[name] for name in HOOK_NAMES]
cdef object hook_cache_serial_counter = count_from(1)


@cython.final
cdef class HookCache:
    """The resolved hooks of one state class, as functions whose first argument is the state."""

    def __dealloc__(self):
        evict_hook_cache(self)

    def __reduce__(self):
        return cached_hooks, (self.cls,)


def cached_hooks(cls):
    """Return the existing cache of `cls`, or None. Used to unpickle a class that was pickled by value."""
    return None if not isinstance(cls, type) or find_hook_cache(cls) == NULL else <object>find_hook_cache(cls)


@cython.final
@cython.internal
cdef class DynamicHookCaller:
    """A wrapper that calls a hook through `getattr`, for mocks, static methods and other non-methods."""

    cdef str name

    def __init__(self, name):
        self.name = name

    def __call__(self, state, *args):
        return getattr(state, self.name)(*args)


cdef void evict_hook_cache(HookCache hooks) noexcept:
    if hook_caches_by_version[hooks.type_version % HOOK_CACHE_TABLE_SIZE] == <PyObject*>hooks:
        hook_caches_by_version[hooks.type_version % HOOK_CACHE_TABLE_SIZE] = NULL


cdef HookCache load_hook_cache(object cls):
    cdef PyObject* existing_cache = find_hook_cache(cls)
    cdef HookCache hooks = create_hook_cache(cls) if existing_cache == NULL else <HookCache>existing_cache
    refresh_hook_cache(hooks)
    if not FREE_THREADED:
        hook_caches_by_version[hooks.type_version % HOOK_CACHE_TABLE_SIZE] = <PyObject*>hooks
    return hooks


cdef HookCache create_hook_cache(object cls):
    check_state_ref(cls)
    cdef HookCache hooks = HookCache.__new__(HookCache)
    hooks.cls, hooks.type_version, hooks.retired_objects = cls, UINT_MAX, []
    hooks.class_attributes, hooks.owned_functions = [None] * STATE_HOOK_COUNT, [None] * STATE_HOOK_COUNT
    enable_deferred_refcount(hooks)
    with cython.critical_section(hook_cache_serial_counter):
        if find_hook_cache(cls) == NULL:
            hooks.serial_number = next(hook_cache_serial_counter)
            # Write to the class dict directly, because extension types reject `setattr`.
            (<dict>get_class_dict(cls))[HOOK_CACHE_ATTRIBUTE] = hooks
            PyType_Modified(<PyTypeObject*>cls)
        return <HookCache>(<dict>get_class_dict(cls))[HOOK_CACHE_ATTRIBUTE]


cdef object get_raw_class_attribute(object cls, str name):
    cdef PyObject* attribute = lookup_class_attribute(<PyTypeObject*>cls, name)
    return None if attribute == NULL else <object>attribute


cdef bint overrides_c_method(object cls, HookType hook) except -1:
    cdef int index = hook - HOOK_UPDATE
    cdef void** vtable = <void**>PyCapsule_GetPointer(get_raw_class_attribute(cls, "__pyx_vtable__"), NULL)
    cdef void** base_vtable = <void**>PyCapsule_GetPointer(
        get_raw_class_attribute(NativeState, "__pyx_vtable__"), NULL
    )
    return vtable[index] != base_vtable[index]


cdef int resolve_hook(HookCache hooks, HookType hook, object attribute) except -1:
    name = HOOK_TYPE_NAMES[hook]
    cdef bint is_native = False
    function = attribute
    if attribute is DEFAULT_HOOK_FUNCTIONS[hook]:
        function = None
    elif attribute is get_raw_class_attribute(NativeState, name) and issubclass(hooks.cls, NativeState):
        is_native = overrides_c_method(hooks.cls, hook)
        function = attribute if is_native else None
    elif attribute is not None and not PyType_HasFeature(Py_TYPE(attribute), Py_TPFLAGS_METHOD_DESCRIPTOR):
        function = DynamicHookCaller(name)
    hooks.retired_objects.append((hooks.class_attributes[hook], hooks.owned_functions[hook]))
    hooks.class_attributes[hook], hooks.owned_functions[hook] = attribute, function
    hooks.functions[hook] = NULL if function is None else <PyObject*>function
    hooks.defined_mask = hooks.defined_mask & ~(1 << hook) | (function is not None) << hook
    hooks.native_mask = hooks.native_mask & ~(1 << hook) | is_native << hook
    return 0


cdef void rebuild_hook_cache(HookCache hooks) noexcept:
    cdef int hook
    with cython.critical_section(hooks):
        for hook in range(STATE_HOOK_COUNT):
            attribute = get_raw_class_attribute(hooks.cls, HOOK_TYPE_NAMES[hook])
            if attribute is not hooks.class_attributes[hook]:
                resolve_hook(hooks, hook, attribute)
        if (hooks.frame_hook_signature ^ hooks.defined_mask) & PER_FRAME_HOOK_MASK:
            hooks.frame_hook_signature = (
                (hooks.frame_hook_signature >> STATE_HOOK_COUNT) + 1
            ) << STATE_HOOK_COUNT | hooks.defined_mask & PER_FRAME_HOOK_MASK
        shared = get_raw_class_attribute(hooks.cls, "shared")
        hooks.is_shared = (
            shared is not False and shared is not None and (type(shared) is not int or shared != 0)
        )
        hooks.instance_without_interval = NULL
        evict_hook_cache(hooks)
        # CPython stops tagging a class that is modified very often. Its cache is then rebuilt on every use.
        hooks.type_version = get_type_version(<PyObject*>hooks.cls) or UINT_MAX
    release_retired_objects(hooks)


cdef void release_retired_objects(HookCache hooks) noexcept:
    """Release replaced hooks and instances. Free-threaded builds retain them for concurrent readers."""
    if not FREE_THREADED and hooks.retired_objects:
        hooks.retired_objects = []


cdef inline void refresh_hook_cache(HookCache hooks) noexcept:
    """Rebuild `hooks` if its class has been modified."""
    if unlikely(get_type_version(<PyObject*>hooks.cls) != hooks.type_version):
        rebuild_hook_cache(hooks)


cdef inline PyObject* find_hook_cache(object cls) noexcept:
    """Return a borrowed reference to the cache of `cls`, or NULL if `cls` has not been used as a state."""
    cdef PyObject* hooks = lookup_class_attribute(<PyTypeObject*>cls, HOOK_CACHE_ATTRIBUTE)
    if hooks != NULL and type(<object>hooks) is HookCache and (<HookCache>hooks).cls is cls:
        return hooks
    return NULL


cdef inline PyObject* find_current_hook_cache(object cls) noexcept:
    """Return a borrowed reference to the up-to-date cache of `cls`, or NULL if `load_hook_cache` must run."""
    cdef unsigned int version = get_type_version(<PyObject*>cls)
    cdef PyObject* hooks = (
        find_hook_cache(cls) if FREE_THREADED else hook_caches_by_version[version % HOOK_CACHE_TABLE_SIZE]
    )
    return hooks if hooks != NULL and (<HookCache>hooks).type_version == version else NULL


cdef inline HookCache get_class_hooks(object cls):
    cdef PyObject* hooks = find_current_hook_cache(cls)
    if hooks == NULL:
        return load_hook_cache(cls)
    return <HookCache>hooks


cdef inline HookCache get_state_hooks(object state):
    return get_class_hooks(<object>Py_TYPE(state))
