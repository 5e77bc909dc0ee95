# A profile's running totals. They are keyed by name, so that they keep no application objects alive.

cdef enum:
    TOTALS_CACHE_SIZE = 256


# Caches the StateTotals of a state class or its shared instance, because name lookup is slow.
cdef struct StateTotalsCacheEntry:
    uint64_t serial
    PyObject* state  # never dereferenced
    PyObject* state_totals


cdef extern from "Python.h":
    PyObject* PyFunction_GET_CODE(object function)
    PyObject* PyObject_GetAttr(object owner, object name) noexcept
    bint PyCode_Check(object candidate)
    bint PyType_Check(object candidate)

cdef enum:
    MAX_STAT_NAMES = 20_000
    MAX_CALL_SITES = 100_000
    MAX_TRANSITION_PAIRS = 200_000
    MAX_UNWRAP_DEPTH = 16

cdef str OVERFLOW_NAME = "(other)"
cdef object partial_type = partial


@cython.final
@cython.no_gc
cdef class CallTotals:
    """The totals for one function called as one hook of one state. Times are in ticks."""

    cdef readonly int64_t calls, total, own_ticks, max_ticks
    cdef readonly uint32_t index
    cdef object code
    cdef PyObject* next_site  # the site of the same state and hook that last followed this one; borrowed
    cdef readonly str state, hook
    cdef readonly object function, file, line


# `dwell` and `longest` are the total and maximum time in the state, in nanoseconds of machine time.
cdef struct StateCounts:
    int64_t visits, present, peak
    double dwell, longest


cdef inline void add_state_exits(
    StateCounts* counts, int64_t exit_count, double time_in_state, double max_time_in_state
) noexcept:
    counts.visits += exit_count
    counts.dwell += time_in_state
    counts.longest = max(counts.longest, max_time_in_state)


@cython.final
@cython.no_gc
cdef class StateTotals:
    """The activation counts and outgoing transitions of all states that have one name."""

    cdef readonly str name
    cdef list last_sites  # the most recently called site for each HookType
    cdef dict sites_by_function  # (hook, code address) or a `get_reload_stable_key` result -> CallTotals
    cdef readonly dict transitions_by_target  # target name or None -> TransitionTotals
    cdef PyObject* last_target  # the StateTotals of the last transition's target; borrowed
    cdef PyObject* last_transition  # the TransitionTotals for `last_target`; borrowed
    cdef readonly StateCounts counts
    cdef readonly int64_t population  # the value of `counts.present` at the last sample
    cdef bint is_listed  # whether this is in `PopulationTracker.populated_states`
    cdef PyObject* cached_counter  # this state's MachineCounter in the scope `cached_scope_id`; borrowed
    cdef int64_t cached_scope_id

    def __cinit__(self, str name):
        self.name, self.last_sites = name, [None] * len(HOOK_TYPE_NAMES)
        self.sites_by_function, self.transitions_by_target = {}, {}


@cython.final
@cython.no_gc
cdef class TransitionTotals:
    """The transitions from one state to another."""

    cdef readonly int64_t count, flips


@cython.final
@cython.no_gc
cdef class MessageTotals:
    """The delivery counts for one message kind."""

    cdef readonly str kind
    cdef readonly int64_t sent, handled, unhandled, undelivered


@cython.final
cdef class ProfileTotals:
    """All totals of one profile. After a size limit is reached, new names share the `OVERFLOW_NAME` entry."""

    cdef readonly dict states_by_name
    cdef dict callers_by_name  # name -> StateTotals, for functions that belong to no state
    cdef readonly list sites
    cdef readonly CallTotals gc_site  # `sites[0]`, which records garbage collections
    cdef object step_class  # the class of the states whose `run` is recorded as their `function`
    cdef readonly dict messages_by_kind  # kind name -> MessageTotals
    cdef readonly StateTotals null_state  # the source of a machine's start, and the target of its stop
    cdef StateTotals any_state, overflow_state
    cdef Py_ssize_t transition_pair_count
    cdef readonly int64_t merged_count  # records merged into `OVERFLOW_NAME` because of a size limit
    cdef MessageTotals last_message_totals
    cdef StateTotalsCacheEntry class_cache[TOTALS_CACHE_SIZE]
    cdef PyObject* name_cache[TOTALS_CACHE_SIZE]  # borrowed StateTotals, indexed by name address

    def __cinit__(self, step_class):
        self.step_class, self.gc_site = step_class, CallTotals.__new__(CallTotals)
        self.gc_site.state, self.gc_site.hook = "(garbage)", "collection"
        self.null_state, self.any_state = StateTotals(None), StateTotals("ANY")
        self.overflow_state = StateTotals(OVERFLOW_NAME)
        self.states_by_name, self.callers_by_name = {OVERFLOW_NAME: self.overflow_state}, {}
        self.sites, self.messages_by_kind = [self.gc_site], {}

    cdef StateTotals get_state_totals(self, object state):
        return self.null_state if state is None else <StateTotals>lookup_state_totals(self, state)

    cdef CallTotals get_call_totals(self, object state, HookType hook, object function):
        cdef PyObject* state_totals
        if state is not None:
            state_totals = lookup_state_totals(self, state)
        elif HOOK_GUARD <= hook <= HOOK_HOLD:
            state_totals = <PyObject*>self.any_state
        elif hook >= HOOK_BULK_CHANGE_STATES:
            state_totals = get_or_create_totals(
                self, self.callers_by_name, "Swarm" if hook == HOOK_BULK_SPAWN else "World"
            )
        else:
            state_totals = get_or_create_totals(self, self.callers_by_name, get_function_label(function))
        if hook == HOOK_RUN and type(state) is self.step_class:
            return lookup_call_site(self, <StateTotals>state_totals, None, hook, state.function)
        return lookup_call_site(self, <StateTotals>state_totals, state, hook, function)

    cdef TransitionTotals get_transition_totals(self, StateTotals source, StateTotals target):
        if source.last_target == <PyObject*>target:
            return <TransitionTotals>source.last_transition
        transition_totals = source.transitions_by_target.get(target.name)
        if transition_totals is None and self.transition_pair_count >= MAX_TRANSITION_PAIRS:
            self.merged_count += 1
            return self.overflow_state.transitions_by_target.setdefault(
                OVERFLOW_NAME, TransitionTotals.__new__(TransitionTotals)
            )
        if transition_totals is None:
            self.transition_pair_count += 1
            transition_totals = source.transitions_by_target.setdefault(
                target.name, TransitionTotals.__new__(TransitionTotals)
            )
        source.last_target, source.last_transition = <PyObject*>target, <PyObject*>transition_totals
        return <TransitionTotals>transition_totals

    cdef MessageTotals get_message_totals(self, object kind):
        if self.last_message_totals is not None and self.last_message_totals.kind is kind:
            return self.last_message_totals
        name = format_message_kind(kind)
        cdef MessageTotals message_totals = <MessageTotals>self.messages_by_kind.get(name)
        if message_totals is not None:
            self.last_message_totals = message_totals
            return message_totals
        if len(self.messages_by_kind) >= MAX_STAT_NAMES:
            self.merged_count += 1
            name = OVERFLOW_NAME
        message_totals = MessageTotals.__new__(MessageTotals)
        message_totals.kind = name
        return <MessageTotals>self.messages_by_kind.setdefault(name, message_totals)


# ProfileTotals never drops a StateTotals, so the next three functions return borrowed references.

cdef inline PyObject* lookup_state_totals(ProfileTotals totals, object state) except NULL:
    cdef bint is_class = PyType_Check(state)
    cdef PyObject* cls = <PyObject*>state if is_class else <PyObject*>Py_TYPE(state)
    cdef PyObject* hooks = find_current_hook_cache(<object>cls)
    if hooks == NULL:
        hooks = find_hook_cache(<object>cls)
    if hooks == NULL or not (is_class or (<HookCache>hooks).sealed_instance is state):
        return lookup_totals_by_name(totals, state)
    cdef uint64_t serial_number = (<HookCache>hooks).serial_number
    cdef StateTotalsCacheEntry* cache_entry = &totals.class_cache[
        (2 * serial_number + is_class) % TOTALS_CACHE_SIZE
    ]
    if cache_entry.serial != serial_number or cache_entry.state != <PyObject*>state:
        cache_entry[0] = StateTotalsCacheEntry(
            serial_number, <PyObject*>state, lookup_totals_by_name(totals, state)
        )
    return cache_entry.state_totals


cdef PyObject* lookup_totals_by_name(ProfileTotals totals, object state) except NULL:
    name = get_state_label(state)
    cdef PyObject** cache_entry = &totals.name_cache[(<size_t><PyObject*>name >> 4) % TOTALS_CACHE_SIZE]
    if cache_entry[0] == NULL or (<StateTotals>cache_entry[0]).name is not name:
        cache_entry[0] = get_or_create_totals(totals, totals.states_by_name, name)
    return cache_entry[0]


cdef PyObject* get_or_create_totals(ProfileTotals totals, dict totals_by_name, str name) except NULL:
    state_totals = totals_by_name.get(name)
    if state_totals is None and len(totals_by_name) >= MAX_STAT_NAMES:
        totals.merged_count += 1
        state_totals = totals.overflow_state
    elif state_totals is None:
        state_totals = totals_by_name.setdefault(name, StateTotals(name))
    return <PyObject*>state_totals


cdef inline CallTotals lookup_call_site(
    ProfileTotals totals, StateTotals state_totals, object state, HookType hook, object function
):
    code = None if state_totals is totals.overflow_state else get_code_object(function)
    cdef PyObject* site = get_list_item(<PyObject*>state_totals.last_sites, hook)
    if site != <PyObject*>None and (<CallTotals>site).code is code:
        return <CallTotals>site
    return lookup_call_site_slow(totals, state_totals, state, hook, function, code)


cdef CallTotals lookup_call_site_slow(
    ProfileTotals totals, StateTotals state_totals, state, HookType hook, function, code
):
    """Find or create a call site. A state's method has one even if patched, and so has each edge function."""
    cdef CallTotals site, last_site = state_totals.last_sites[hook]
    if last_site is not None and state is not None and hook < STATE_HOOK_COUNT:
        last_site.code = code
        try_locate_source(last_site, state, function)
        return last_site
    if (
        last_site is not None
        and last_site.next_site != NULL
        and (<CallTotals>last_site.next_site).code is code
    ):
        site = <CallTotals>last_site.next_site  # conditions are evaluated in the same order each time
    else:
        site = state_totals.sites_by_function.get((hook, <size_t><PyObject*>code))
    if site is None:
        site = reuse_reloaded_site(state_totals, state, hook, function, code)
    if site is None:
        return add_call_site(totals, state_totals, state, hook, function, code)
    last_site.next_site, state_totals.last_sites[hook] = <PyObject*>site, site
    return site


cdef object get_reload_stable_key(HookType hook, object code):
    """Return a key for `code` that survives a module reload, or None for a lambda or a local function."""
    if type(code) is CodeType and "<" not in code.co_qualname:
        return hook, code.co_filename, code.co_qualname


cdef CallTotals reuse_reloaded_site(StateTotals state_totals, state, HookType hook, function, code):
    """Reassign to `function` the site of the function that it replaced in a reload. Return it, or None."""
    cdef CallTotals site = state_totals.sites_by_function.get(get_reload_stable_key(hook, code))
    if site is not None:
        state_totals.sites_by_function.pop((hook, <size_t><PyObject*>site.code), None)
        state_totals.sites_by_function[hook, <size_t><PyObject*>code], site.code = site, code
        try_locate_source(site, state, function)
    return site


cdef CallTotals add_call_site(
    ProfileTotals totals, StateTotals state_totals, state, HookType hook, function, code
):
    if state_totals is not totals.overflow_state and len(totals.sites) > MAX_CALL_SITES:
        totals.merged_count += 1
        state_totals, code = totals.overflow_state, None
        if state_totals.last_sites[hook] is not None:
            return <CallTotals>state_totals.last_sites[hook]
    cdef CallTotals site = CallTotals.__new__(CallTotals)
    site.state, site.hook, site.code = state_totals.name, HOOK_TYPE_NAMES[hook], code
    if state_totals is not totals.overflow_state:
        try_locate_source(site, state, function)
    site.index = len(totals.sites)
    totals.sites.append(site)
    state_totals.last_sites[hook] = state_totals.sites_by_function[hook, <size_t><PyObject*>code] = site
    if stable_key := get_reload_stable_key(hook, code):
        state_totals.sites_by_function[stable_key] = site
    return site


cdef void try_locate_source(CallTotals site, object state, object function) noexcept:
    try:
        locate_source(site, state, function)
    except BaseException as error:
        ignore_error(error)


cdef void ignore_error(object error) noexcept:
    """Discard an `error` raised by user code in a name lookup, but signal a KeyboardInterrupt again."""
    if isinstance(error, KeyboardInterrupt):
        PyErr_SetInterrupt()


cdef str get_raw_class_name(object cls):
    return str.__str__(type.__dict__["__name__"].__get__(cls))


cdef inline str get_state_label(object state):
    """Return the name of `state`. Instances can be renamed, so this runs per hook call and avoids `try`."""
    if PyType_Check(state):
        return get_state_label_slow(state, 0)
    if type(state) is Node:
        return (<Node>state).path
    cdef PyObject* name_pointer = PyObject_GetAttr(state, "name")
    if name_pointer == NULL:
        return get_state_label_slow(state, -1)
    name = <object>name_pointer
    decref(name_pointer)
    return <str>name if type(name) is str else get_state_label_slow(state, 0)


cdef str get_state_label_slow(object state, int status):
    try:
        propagate_error(status)
        return get_state_name(state)
    except BaseException as error:
        ignore_error(error)
        return get_raw_class_name(state if PyType_Check(state) else type(state))


cpdef str format_message_kind(object kind):
    """Return the display name of the message kind `kind`."""
    if type(kind) is str:
        return <str>kind
    try:
        if isinstance(kind, Enum) and not isinstance(kind, str):  # members of two Enums may share a name
            return f"{get_raw_class_name(type(kind))}.{name_to_string(kind)}"
        return name_to_string(kind.__name__ if PyType_Check(kind) else kind)
    except BaseException as error:
        ignore_error(error)
        return get_raw_class_name(type(kind))


cdef str get_function_label(object function):
    code = get_code_object(function)
    if code is not None and not is_wrapper(function):
        return code.co_qualname
    try:
        return name_to_string(getattr(function, "__qualname__", None) or get_raw_class_name(type(function)))
    except BaseException as error:
        ignore_error(error)
        return get_raw_class_name(type(function))


cdef inline bint is_wrapper(object function) except -1:
    return is_python_function(<PyObject*>function) and "__wrapped__" in function.__dict__


cdef inline object get_code_object(object function):
    """Return the code object of a callable or a coroutine, or None."""
    if is_python_function(<PyObject*>function):
        return <object>PyFunction_GET_CODE(function)
    return get_wrapped_code(function)


cdef object get_wrapped_code(object function):
    if PyMethod_Check(function):
        return get_code_object(<object>PyMethod_GET_FUNCTION(function))
    if type(function) is partial_type:
        return get_code_object(function.func)
    cdef PyObject* call_method = lookup_class_attribute(Py_TYPE(function), "__call__")
    if call_method != NULL and is_python_function(call_method):
        return get_code_object(<object>call_method)
    attribute_name = "cr_code" if call_method == NULL else "__code__"
    if lookup_class_attribute(Py_TYPE(function), attribute_name) == NULL:
        return None
    code = getattr(function, attribute_name, None)
    return code if PyCode_Check(code) else None


cdef int locate_source(CallTotals site, object state, object function) except -1:
    """Set the source location of `site`, unwrapping decorators. Fall back to the state's module file."""
    for _ in range(MAX_UNWRAP_DEPTH):
        if not is_wrapper(function):
            break
        function = function.__wrapped__
    code = get_code_object(function)
    if code is not None:
        site.function, site.file, site.line = code.co_qualname, code.co_filename, code.co_firstlineno
    elif state is not None:
        cls = state if PyType_Check(state) else type(state)
        site.file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return 0
