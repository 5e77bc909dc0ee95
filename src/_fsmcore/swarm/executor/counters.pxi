# Per-worker counters for a profiler or an inspector. `flush_swarm_counters` reports them after the work.

cdef enum:
    TRANSITION_EVENT_BASE = -1  # a transition's event code is this value minus the edge's address, if any


cdef inline void count_node_entries(WorkerContext* worker, SwarmNode* node, int count) noexcept nogil:
    worker.node_counters[node.index].population_delta += count


cdef inline void count_node_exit(WorkerContext* worker, SwarmNode* node, int64_t duration) noexcept nogil:
    cdef NodeCounters* counters = &worker.node_counters[node.index]
    if node.parent != NULL:
        counters.activation_count += 1
        counters.population_delta -= 1
        counters.total_duration += max(duration, 0)
        counters.max_duration = max(counters.max_duration, <double>duration)


cdef inline void count_kernel_calls(
    WorkerContext* worker, SwarmHook* hook, int64_t call_count, int64_t start_ticks
) noexcept nogil:
    cdef HookCounters* counters = &worker.hook_counters[hook.index]
    counters.call_count += call_count
    counters.timed_call_count += call_count
    counters.elapsed_ticks += max(read_timer_ticks() - start_ticks, 0)


cdef inline void count_member_transitions(
    WorkerContext* worker, SwarmNode* source, SwarmNode* target, SwarmEdge* edge, int count
) noexcept nogil:
    cdef int64_t event = TRANSITION_EVENT_BASE - (0 if edge == NULL else <int64_t><size_t>edge.graph_edge)
    count_events(worker, KindCode(source.index, 0 if target == NULL else target.index), event, count)


cdef void count_events(WorkerContext* worker, KindCode key, int64_t event, int64_t count) noexcept nogil:
    if 2 * worker.event_counters.count >= worker.event_counters.capacity and not grow_event_counters(
        &worker.event_counters
    ):
        worker.out_of_memory = worker.interrupted = True
        return
    cdef EventCounter* counter = find_event_counter(&worker.event_counters, key, event)
    worker.event_counters.count += counter.count == 0
    counter[0] = EventCounter(key, event, counter.count + count)


cdef inline EventCounter* find_event_counter(Vector* table, KindCode key, int64_t event) noexcept nogil:
    cdef EventCounter* cells = <EventCounter*>table.items
    cdef size_t index = mix_splitmix64(mix_splitmix64(key.key) + 8 * <uint64_t>key.family + event) & (
        table.capacity - 1
    )
    while cells[index].count and not (
        kind_codes_match(cells[index].key, key) and cells[index].event == event
    ):
        index = (index + 1) & (table.capacity - 1)
    return cells + index


cdef bint grow_event_counters(Vector* table) noexcept nogil:
    cdef Vector new_table = Vector(NULL, table.count, max(2 * table.capacity, 32))
    cdef EventCounter* old_cells = <EventCounter*>table.items
    cdef Py_ssize_t index
    new_table.items = <char*>PyMem_RawCalloc(new_table.capacity, sizeof(EventCounter))
    if new_table.items == NULL:
        return False
    for index in range(table.capacity):
        if old_cells[index].count:
            find_event_counter(&new_table, old_cells[index].key, old_cells[index].event)[0] = old_cells[index]
    PyMem_RawFree(old_cells)
    table[0] = new_table
    return True


cdef inline bint is_row_traced(WorkerContext* worker, size_t row, size_t span=1) noexcept nogil:
    """Return whether `row` has a tracer or, with `span=BLOCK_ROWS`, whether any row in its block has one.

    Traced rows are never batched.
    """
    cdef Py_ssize_t index
    for index in range(worker.traced_rows.count):
        if <size_t>(<int32_t*>worker.traced_rows.items)[index] // span == row // span:
            return True
    return False
