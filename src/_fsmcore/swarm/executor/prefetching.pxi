# Prefetches the columns of a row that a transition or a message will access.
#
# Each column is on a separate cache line. Too many prefetches cost as much as the misses that they avoid.

cdef enum:
    CACHE_RESIDENT_ROWS = 4096  # a swarm with at most this many rows is assumed to be in the cache


cdef inline void prefetch_row(PrefetchColumn* entry, size_t row) noexcept nogil:
    while entry.column != NULL:
        prefetch(entry.column + row * entry.row_size)
        entry += 1


cdef inline void prefetch_member(SwarmManager manager, int64_t far_id, int64_t near_id) noexcept:
    """Prefetch the id table cell of `far_id`, and the row of `near_id`, which is needed sooner.

    Both ids are assumed to belong to the swarm in which the last lookup succeeded.
    """
    cdef PyObject* swarm = get_list_item(<PyObject*>manager.swarms, manager.last_swarm_index)
    cdef IdTable* table = &(<SwarmData>swarm).layout.id_table
    cdef int64_t row = near_id - table.base_id
    if (<SwarmData>swarm).row_limit <= CACHE_RESIDENT_ROWS:
        return
    if table.displaced_count * 2 > (<SwarmData>swarm).count:
        prefetch(get_ring_cell(table, far_id))
        row = get_ring_cell(table, near_id)[0] - 1
    if <uint64_t>row < <uint64_t>table.size:
        prefetch_row((<SwarmData>swarm).layout.message_prefetch, row)
        if table.displaced_count:
            prefetch(&table.ids[row])


cdef list build_prefetch_lists(SwarmData swarm, list kernels):
    """Build the prefetch lists for hooks, messages and timers. Return the arrays that own them."""
    cdef SwarmLayout* layout = &swarm.layout
    cdef SwarmPlan plan = swarm.plan
    cdef list buffers = [], message_fields = [], timer_fields = []
    cdef SwarmHook* hook
    cdef int index
    cdef bint messages_cause_transitions = any(
        [layout.nodes[index].message_edges.count for index in range(layout.node_count)]
    )
    for index in range(len(plan.hook_sites)):
        hook, fields = &plan.hooks[index], kernels[index].fields if kernels else []
        hook.prefetch_columns = create_prefetch_list(swarm, [], fields, buffers)
        messages_cause_transitions |= hook.hook_type == HOOK_ON_MESSAGE and hook.makes_requests
        message_fields += (
            fields
            if hook.hook_type == HOOK_ON_MESSAGE
            or hook.hook_type == HOOK_GUARD
            or hook.hook_type == HOOK_DELAY
            else []
        )
        timer_fields += (
            [] if is_per_frame_hook(hook.hook_type) or hook.hook_type == HOOK_ON_MESSAGE else fields
        )
    transition_arrays = ["state", "due", "entered 0", "timers"]
    layout.message_prefetch = create_prefetch_list(
        swarm,
        transition_arrays if messages_cause_transitions else transition_arrays[:2],
        message_fields,
        buffers,
    )
    layout.timer_prefetch = create_prefetch_list(swarm, ["ids", *transition_arrays], timer_fields, buffers)
    return buffers


cdef inline bint is_per_frame_hook(int hook_type) noexcept:
    return hook_type == HOOK_UPDATE or hook_type == HOOK_FIXED_UPDATE or hook_type == HOOK_CONDITION


cdef PrefetchColumn* create_prefetch_list(
    SwarmData swarm, list array_names, list field_names, list buffers
) except NULL:
    columns = [swarm.arrays[name] for name in dict.fromkeys(array_names)]
    columns += [swarm.columns[name] for name in dict.fromkeys(field_names)]
    entries = [(<size_t>get_array_address(array), array.strides[0]) for array in columns if array.size]
    entries = entries[:MAX_PREFETCH_COLUMNS]
    buffers.append(np.array([*entries, (0, 0)], np.uintp))
    return <PrefetchColumn*>get_array_address(buffers[len(buffers) - 1])
