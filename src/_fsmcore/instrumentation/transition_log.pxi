# Logs each machine's recent transitions for the profiler, and detects oscillation between two states.

# One transition of one machine. `source`, `target` and `site` are borrowed from ProfileTotals.
cdef struct TransitionLogEntry:
    int64_t time  # the machine's time, in nanoseconds
    PyObject* source
    PyObject* target
    PyObject* site  # the hook that was running, or NULL
    PyObject* cause  # the name of the call that requested the transition, or the edge type
    PyObject* trigger  # the name of the message or condition, the seconds of an `after`, or None


cdef enum:
    INITIAL_LOG_CAPACITY = 8
    MAX_LOG_ENTRIES = 32
    MAX_TRANSITION_LOGS = 100_000
    MAX_OSCILLATING_LOGS = 20
    FLIP_WINDOW_NS = 250_000_000  # a transition reversed within this much machine time counts as a flip


@cython.final
@cython.no_gc
cdef class TransitionLog:
    """The latest transitions of one machine."""

    cdef object machine_ref  # a weak reference
    cdef TransitionLogEntry* entries  # a ring buffer after it grows to MAX_LOG_ENTRIES
    cdef readonly int64_t count, flips
    cdef readonly int64_t id
    cdef readonly str owner_type_name
    cdef readonly StateTotals last_flip_source, last_flip_target

    def __dealloc__(self):
        cdef int64_t index
        for index in range(min(self.count, <int64_t>MAX_LOG_ENTRIES)):
            release_log_entry(&self.entries[index])
        PyMem_Free(self.entries)

    cdef bint add_entry(
        self, Machine machine, StateTotals source, StateTotals target, cause, PyObject* site
    ) except -1:
        """Append a transition, and return whether it is a flip."""
        cdef Edge edge = <Edge>cause if type(cause) is Edge else None
        cause_name, trigger = (
            cause if edge is None else edge.edge_type,
            describe_transition_trigger(machine, edge),
        )
        cdef TransitionLogEntry entry = TransitionLogEntry(
            get_machine_time(machine),
            <PyObject*>source,
            <PyObject*>target,
            site,
            <PyObject*>cause_name,
            <PyObject*>trigger,
        )
        # A machine without a context has no clock, so every reversal would be within FLIP_WINDOW_NS.
        cdef bint is_flip = machine.context is not None and is_reverse_transition(self, &entry)
        if self.count >= MAX_LOG_ENTRIES:
            release_log_entry(get_log_entry(self, self.count))
        elif self.count == 0 or self.count == INITIAL_LOG_CAPACITY:
            grow_log(self, MAX_LOG_ENTRIES if self.count else INITIAL_LOG_CAPACITY)
        incref(entry.cause)
        incref(entry.trigger)
        get_log_entry(self, self.count)[0] = entry
        self.count += 1
        self.id = machine._id
        if is_flip:
            self.flips += 1
            self.last_flip_source, self.last_flip_target = source, target
        return is_flip

    cdef list get_entries(self):
        """Return (time, source, target, cause, trigger, site) for each stored transition, oldest first."""
        cdef int64_t index
        return [
            unpack_log_entry(get_log_entry(self, index))
            for index in range(max(self.count - MAX_LOG_ENTRIES, 0), self.count)
        ]


cdef inline TransitionLogEntry* get_log_entry(TransitionLog log, int64_t sequence_number) noexcept:
    return &log.entries[<uint64_t>sequence_number % MAX_LOG_ENTRIES]


cdef int grow_log(TransitionLog log, size_t capacity) except -1:
    cdef TransitionLogEntry* entries = <TransitionLogEntry*>PyMem_Realloc(
        log.entries, capacity * sizeof(TransitionLogEntry)
    )
    if entries == NULL:
        raise MemoryError()
    log.entries = entries
    return 0


cdef inline void release_log_entry(TransitionLogEntry* entry) noexcept:
    decref(entry.cause)
    decref(entry.trigger)


cdef tuple unpack_log_entry(TransitionLogEntry* entry):
    time, cause_name, trigger = entry.time, <object>entry.cause, <object>entry.trigger
    source, target = (<StateTotals>entry.source).name, (<StateTotals>entry.target).name
    site = None if entry.site == NULL else <object>entry.site
    return time, source, target, cause_name, trigger, site


cdef inline object describe_transition_trigger(Machine machine, Edge edge):
    if edge is not None and edge.is_when_edge:
        return get_function_label(edge.guard)
    if edge is not None and edge.edge_type == "after":
        return edge.seconds if edge.delay_function is None else get_function_label(edge.delay_function)
    if machine._message is not None and (edge is None or edge.edge_type == "on"):
        return format_message_kind(machine._message._kind)
    return None


cdef inline bint is_reverse_transition(TransitionLog log, TransitionLogEntry* entry) noexcept:
    """Return whether `entry` reverses the last transition into its source, ignoring other regions."""
    cdef TransitionLogEntry* earlier_entry
    cdef int64_t offset
    if entry.source == entry.target or (<StateTotals>entry.source).name is None:
        return False
    if (<StateTotals>entry.target).name is None:
        return False
    for offset in range(1, min(log.count, <int64_t>MAX_LOG_ENTRIES) + 1):
        earlier_entry = get_log_entry(log, log.count - offset)
        if not 0 <= entry.time - earlier_entry.time < FLIP_WINDOW_NS:
            break
        if earlier_entry.target == entry.source:
            return earlier_entry.source == entry.target
    return False


@cython.final
cdef class TransitionLogTable:
    """The transition logs of live machines, indexed by machine address."""

    cdef list logs
    cdef list retired_logs  # the logs with the most flips among deallocated machines
    cdef IdentityMap table  # machine -> log; the cells are written directly, so it owns no references
    cdef Py_ssize_t used_cell_count, prune_countdown
    cdef readonly int64_t missed_count

    def __cinit__(self):
        self.logs, self.retired_logs, self.table = [], [], IdentityMap()
        self.prune_logs()

    cdef TransitionLog find_log(self, Machine machine):
        cdef PyObject* log = find_identity_cell(self.table, <PyObject*>machine).value
        if log == NULL:
            return None
        prefetch(get_log_entry(<TransitionLog>log, (<TransitionLog>log).count))
        # The log may belong to a deallocated machine that had the same address.
        return <TransitionLog>log if (<TransitionLog>log).machine_ref() is machine else None

    cdef TransitionLog create_log(self, Machine machine):
        """Create a log for `machine`, or return None if `MAX_TRANSITION_LOGS` is reached."""
        self.prune_countdown -= 1
        if self.prune_countdown < 0:
            self.prune_logs()
        if (
            self.used_cell_count >= MAX_TRANSITION_LOGS
            and find_identity_cell(self.table, <PyObject*>machine).key == NULL
        ):
            self.missed_count += 1
            return None
        cdef TransitionLog log = TransitionLog.__new__(TransitionLog)
        log.machine_ref, log.owner_type_name = (
            PyWeakref_NewRef(machine, None),
            format_message_kind(type(machine._owner)),
        )
        self.logs.append(log)
        index_log(self, machine, log)
        return log

    cdef int prune_logs(self) except -1:
        """Drop the logs of deallocated machines, and size the table for insertions until the next call."""
        cdef list live_logs = [], dead_logs = []
        cdef size_t cell_count = 1
        for log in self.logs:
            (dead_logs if (<TransitionLog>log).machine_ref() is None else live_logs).append(log)
        self.retired_logs = select_oscillating_logs(self.retired_logs + dead_logs)
        cdef Py_ssize_t prune_countdown = len(live_logs) + 1024
        while cell_count < 3 * <size_t>prune_countdown:
            cell_count *= 2
        cdef IdentityMapCell* cells = <IdentityMapCell*>PyMem_Calloc(cell_count, sizeof(IdentityMapCell))
        if cells == NULL:
            raise MemoryError()
        PyMem_Free(self.table.cells)
        self.table.cells, self.table.mask = cells, cell_count - 1
        self.logs, self.used_cell_count, self.prune_countdown = live_logs, 0, prune_countdown
        for log in live_logs:
            index_log(self, (<TransitionLog>log).machine_ref(), <TransitionLog>log)
        return 0

    def get_oscillating_logs(self):
        """Return the logs with the most flips, including those of deallocated machines."""
        return select_oscillating_logs(self.retired_logs + self.logs)


cdef void index_log(TransitionLogTable log_table, object machine, TransitionLog log) noexcept:
    cdef IdentityMapCell* cell = find_identity_cell(log_table.table, <PyObject*>machine)
    log_table.used_cell_count += cell.key == NULL
    cell[0] = IdentityMapCell(<PyObject*>machine, <PyObject*>log)


cdef list select_oscillating_logs(list logs):
    oscillating_logs = [log for log in logs if (<TransitionLog>log).flips]
    return sorted(oscillating_logs, key=attrgetter("flips"), reverse=True)[:MAX_OSCILLATING_LOGS]
