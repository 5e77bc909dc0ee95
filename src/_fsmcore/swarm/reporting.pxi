# Reports the workers' counters to the event listener.


cdef int allocate_worker_counters(WorkerContext* worker, SwarmPlan plan) except -1:
    """Give `worker` private counters, to use instead of the plan's while several threads run."""
    cdef WorkerHandle handle = <WorkerHandle>worker.handle
    handle.counter_arrays = [
        np.zeros(len(plan.hook_sites) * sizeof(HookCounters) + 8, np.uint8),
        np.zeros(plan.layout.node_count * sizeof(NodeCounters), np.uint8),
    ]
    worker.hook_counters = <HookCounters*>get_array_address(handle.counter_arrays[0])
    worker.node_counters = <NodeCounters*>get_array_address(handle.counter_arrays[1])
    return 0


cdef void merge_worker_counters(WorkerContext* worker, SwarmPlan plan, int thread_count) noexcept:
    """Add the counters of `worker` to the plan's. Times are divided by `thread_count`, as they overlap."""
    cdef Py_ssize_t index
    cdef HookCounters* hook_totals
    cdef NodeCounters* node_totals
    cdef NodeCounters worker_counters
    for index in range(len(plan.hook_sites)):
        hook_totals = &plan.hook_counters[index]
        hook_totals.call_count += worker.hook_counters[index].call_count
        hook_totals.timed_call_count += worker.hook_counters[index].timed_call_count
        hook_totals.elapsed_ticks += worker.hook_counters[index].elapsed_ticks // thread_count
    for index in range(plan.layout.node_count):
        node_totals, worker_counters = &plan.node_counters[index], worker.node_counters[index]
        node_totals.activation_count += worker_counters.activation_count
        node_totals.total_duration += worker_counters.total_duration
        node_totals.max_duration = max(node_totals.max_duration, worker_counters.max_duration)
        node_totals.population_delta += worker_counters.population_delta
    worker.hook_counters, worker.node_counters = plan.hook_counters, plan.node_counters


cdef int flush_swarm_counters(SwarmData swarm) except -1:
    """Report and reset the swarm's counters. Hook times are extrapolated from the sampled calls."""
    cdef SwarmPlan plan = swarm.plan
    cdef WorldData world = swarm.manager.world
    cdef Py_ssize_t index
    cdef HookCounters hook_counters
    cdef NodeCounters node_counters
    handles = swarm.worker_handles + [(<WorkerThread>thread).handle for thread in swarm.worker_threads]
    for index in range(len(plan.hook_sites)):
        hook_counters, plan.hook_counters[index] = plan.hook_counters[index], HookCounters(0, 0, 0)
        if hook_counters.call_count:
            total_ticks = <int64_t>(
                <double>hook_counters.elapsed_ticks
                * hook_counters.call_count
                / hook_counters.timed_call_count
            )
            state, function = (
                get_reported_state(plan, plan.hooks[index].node.index),
                plan.hook_sites[index][1],
            )
            event_listener.on_bulk_calls(
                world, state, plan.hooks[index].hook_type, function, hook_counters.call_count, total_ticks
            )
    for index in range(plan.layout.node_count):
        node_counters = plan.node_counters[index]
        if node_counters.population_delta:
            # The listener may read the population, so the delta is reset only after this call.
            event_listener.on_bulk_population_change(
                world, get_reported_state(plan, index), node_counters.population_delta
            )
        plan.node_counters[index] = NodeCounters(0, 0, 0, 0)
        if node_counters.activation_count:
            event_listener.on_bulk_state_exits(
                world,
                get_reported_state(plan, index),
                node_counters.activation_count,
                node_counters.total_duration,
                node_counters.max_duration,
            )
    for handle in handles:
        flush_event_counters(&(<WorkerHandle>handle).worker, plan, world)
    return 0


cdef int flush_event_counters(WorkerContext* worker, SwarmPlan plan, WorldData world) except -1:
    cdef Vector table = worker.event_counters
    cdef EventCounter counter
    cdef Py_ssize_t index
    worker.event_counters = Vector(NULL, 0, 0)
    try:
        for index in range(table.capacity):
            counter = (<EventCounter*>table.items)[index]
            if counter.count and counter.event <= TRANSITION_EVENT_BASE:
                edge = (
                    None
                    if counter.event == TRANSITION_EVENT_BASE
                    else <object><PyObject*><size_t>(TRANSITION_EVENT_BASE - counter.event)
                )
                source, target = (
                    get_reported_state(plan, counter.key.key),
                    get_reported_state(plan, counter.key.family),
                )
                event_listener.on_bulk_transitions(
                    world, plan.compiled_graph.graph, source, target, edge, counter.count
                )
            elif counter.count:  # the listener reads only the message's kind
                sample_message = create_message(decode_kind(counter.key), None, NO_ENTITY_ID, NO_ENTITY_ID)
                event_listener.on_bulk_message_events(
                    world, sample_message, <MessageEvent>counter.event, counter.count
                )
    finally:
        free_vector(&table)
    return 0


cdef inline object get_reported_state(SwarmPlan plan, Py_ssize_t index):
    return <object>get_state_identity(plan.compiled_graph.nodes[index], plan.instances[index])
