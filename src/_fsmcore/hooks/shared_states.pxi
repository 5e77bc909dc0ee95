# The shared instance of each state class. `services` creates it, and the class's HookCache stores it.

# Maps `id(instance)` to the service key, for shared instances whose type differs from their key.
cdef dict service_key_by_instance_id = {}


class ProcessServices(Services):
    """The process-wide registry. It stores each shared state in its class's hook cache for fast lookup."""

    @cython.binding(True)
    def get(self, key, /):
        """Return the instance for `key`, creating it on first use. State classes need no registration."""
        service = get_class_hooks(key).shared_instance if is_state_class(key) else self._instances.get(key)
        if service is not None:
            return service
        check_stack()  # Factories and constructors are user code, and may recurse.
        return self._get_or_create_locked(key)

    @cython.binding(True)
    def _get_stored_instance(self, key):
        if not is_state_class(key):
            return Services._get_stored_instance(self, key)
        instance = get_class_hooks(key).shared_instance
        return MISSING if instance is None else instance

    @cython.binding(True)
    def _store_instance(self, key, service):
        if is_state_class(key):
            set_shared_instance(key, None if service is MISSING else service)
        else:
            Services._store_instance(self, key, service)

    @cython.binding(True)
    def _prepare_instance(self, key, service):
        if is_state_class(key) and isinstance(service, State) and service.shared:
            seal_shared_state(service, key)


services = ProcessServices()


cdef int set_shared_instance(object cls, object instance) except -1:
    """Set the instance that the state class `cls` resolves to, or clear it if `instance` is None."""
    cdef HookCache hooks = get_class_hooks(cls)
    if instance is not None and not isinstance(instance, State):
        raise TypeError(f"{cls.__name__} is a state class, so its service must be a State, not {instance!r}.")
    enable_deferred_refcount(instance)
    service_key_by_instance_id.pop(id(hooks.shared_instance), None)
    if instance is not None and type(instance) is not cls:
        service_key_by_instance_id[id(instance)] = cls
    hooks.retired_objects.append(hooks.shared_instance)
    hooks.shared_instance, hooks.instance_without_interval = instance, NULL
    release_retired_objects(hooks)
    return 0


cdef int seal_shared_state(object state, object key) except -1:
    """Make `state` the read-only shared instance of `key`. Only then does its class pay for the guard."""
    cdef HookCache hooks = get_class_hooks(type(state))
    hooks.sealed_instance, hooks.sealed_service_key, hooks.instance_without_interval = state, key, NULL
    return install_assignment_guard(hooks)


cdef int install_assignment_guard(HookCache hooks) except -1:
    """Install the attribute assignment check on `hooks.cls`, unless it is already installed."""
    cdef bint was_guarded = hooks.has_assignment_guard
    hooks.has_assignment_guard = True
    if not was_guarded and not PyType_HasFeature(<PyTypeObject*>hooks.cls, Py_TPFLAGS_IMMUTABLETYPE):
        guard_shared_instances(hooks.cls, get_shared_state_key, shared_state)
    return 0


def get_shared_state_key(state):
    """Return the class whose shared instance is `state`, or None."""
    cdef PyObject* hooks = find_hook_cache(type(state))
    return (
        (<HookCache>hooks).sealed_service_key
        if hooks != NULL and (<HookCache>hooks).sealed_instance is state
        else None
    )


@stable_pickle_name
@cython.binding(True)
def shared_state(cls):
    """Return the shared instance of `cls`. Pickles of shared states refer to this function by name."""
    return services.get(cls)
