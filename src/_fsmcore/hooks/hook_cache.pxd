# One of the HOOK_ values below. It is an int because Cython cannot index an array with a named enum.
ctypedef int HookType

# The types of user code that the core calls. The first STATE_HOOK_COUNT values are methods of a state.
cdef enum:
    HOOK_ENTER
    HOOK_EXIT
    HOOK_UPDATE
    HOOK_FIXED_UPDATE
    HOOK_ON_MESSAGE
    HOOK_PAUSE
    HOOK_RESUME
    HOOK_RUN
    HOOK_UPDATE_BATCH
    HOOK_RESTORED
    HOOK_GUARD
    HOOK_CONDITION
    HOOK_ACTION
    HOOK_DELAY
    HOOK_WEIGHT
    HOOK_HOLD
    HOOK_HANDLE_MESSAGE
    HOOK_OBSERVER
    HOOK_LISTENER
    HOOK_SCRIPT
    # Bulk API calls, which are reported to the event listener in the same way as hooks.
    HOOK_BULK_CHANGE_STATES
    HOOK_BULK_SEND
    HOOK_BULK_REMOVE
    HOOK_BULK_IS_IN
    HOOK_BULK_SPAWN

cdef enum:
    STATE_HOOK_COUNT = 10
    HOOK_CACHE_TABLE_SIZE = 1024
    # The hooks that determine a machine's entries in its world's update schedule.
    PER_FRAME_HOOK_MASK = (1 << HOOK_UPDATE) | (1 << HOOK_FIXED_UPDATE) | (1 << HOOK_UPDATE_BATCH)


@cython.final
cdef class HookCache:
    cdef object cls
    cdef unsigned int type_version
    cdef unsigned int defined_mask  # One bit per hook that the class defines.
    cdef unsigned int native_mask  # The defined hooks that are C methods of a NativeState.
    # The low bits are `defined_mask & PER_FRAME_HOOK_MASK`. The high bits count the changes to that value.
    cdef unsigned int frame_hook_signature
    cdef bint is_shared
    cdef uint64_t serial_number
    cdef object shared_instance  # None until first use.
    cdef PyObject* instance_without_interval  # Known to have no `interval`. Compared, but never dereferenced.
    cdef PyObject* functions[STATE_HOOK_COUNT]  # Borrowed from `owned_functions`; NULL for an undefined hook.
    cdef list class_attributes  # The raw class attributes that `functions` was resolved from.
    cdef list owned_functions
    cdef object sealed_instance  # The instance that rejects attribute assignment.
    cdef object sealed_service_key  # The service key of `sealed_instance`, whose type may be a subclass.
    cdef bint has_assignment_guard
    cdef list retired_objects
    cdef tuple recent_state_indexes  # Weak references to recent StateIndexes whose first state is this class.


cdef tuple HOOK_TYPE_NAMES

# Borrowed references, indexed by type version tag. Tags are never reused, so one comparison validates a hit.
cdef PyObject* hook_caches_by_version[HOOK_CACHE_TABLE_SIZE]
