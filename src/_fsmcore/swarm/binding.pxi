# Binds a plan and its kernels to a swarm, and keeps both up to date with the application's code.

cdef enum:
    COLUMN_PADDING = 320  # bytes between columns

cdef object column_buffers = WeakValueDictionary()  # the column memory of all swarms, by `id()`


cdef int recompile_if_stale(SwarmData swarm, bint full_check) except -1:
    """Refresh the captured values, and recompile the hooks if necessary.

    `full_check`, which is set before a frame, also detects patched classes.
    """
    swarm.checked_epoch = swarm.manager.epoch
    try:
        if full_check and swarm.count:
            swarm.public_swarm._schema.check_columns()
        if full_check and not swarm.plan.is_up_to_date():
            install_plan(swarm, SwarmPlan(swarm.plan.compiled_graph))
        elif swarm.captured_values is None:
            return 0
        elif not swarm.captured_values.refresh(full_check):
            # While a worker is active, the running hooks continue with their previous values.
            if not swarm.active_worker_count:
                bind_kernels(swarm, swarm.plan, swarm.compile_hooks(swarm.plan))
        elif swarm.array_version != swarm.captured_values.array_version:
            detect_column_aliasing(swarm)
    except GraphError as error:
        swarm.checked_epoch = 0
        error_message = f"The swarm of {swarm.owner_name} cannot run until this change is reverted. {error}"
        raise UsageError(error_message) from None
    return 0


cdef int install_plan(SwarmData swarm, SwarmPlan plan) except -1:
    """Make `plan` the swarm's plan. Any existing `swarm.arrays` must match its layout."""
    program = None if swarm.compile_hooks is None else swarm.compile_hooks(plan)
    cdef IdTable table = swarm.layout.id_table
    if swarm.plan is not None:
        # Flush even if the listener was just removed, because the counters use the old plan's indices.
        flush_swarm_counters(swarm)
    if has_event_listener and swarm.plan is not None:
        event_listener.on_state_rebuild(swarm.manager.world, False)
    swarm.layout, swarm.plan, swarm.batch_buffers = plan.layout, plan, {}
    swarm.layout.id_table = table
    if swarm.arrays is None:
        swarm.arrays = allocate_member_arrays(swarm.capacity, plan)
    rebuild_layout(swarm)
    return bind_kernels(swarm, plan, program)


cdef inline Py_ssize_t round_up_to_block(Py_ssize_t capacity) noexcept:
    return (capacity + BLOCK_ROWS - 1) // BLOCK_ROWS * BLOCK_ROWS


cdef dict allocate_columns(Py_ssize_t capacity, dict dtypes):
    """Allocate zeroed columns from one buffer, which the operating system can back with huge pages.

    Each column starts at a different cache line offset within a page, to avoid cache set conflicts.
    """
    cdef list sizes = [round_up_to_block(capacity) * np.dtype(dtype).itemsize for dtype in dtypes.values()]
    cdef dict columns = {}
    # `np.full` writes every page now, so that no page fault occurs during a frame.
    memory = np.full(sum(sizes) + COLUMN_PADDING * (len(sizes) + 1), 0, np.uint8)
    column_buffers[id(memory)], start = memory, -<Py_ssize_t>get_array_address(memory) & 63
    for (name, dtype), size in zip(dtypes.items(), sizes):
        columns[name] = np.ndarray(round_up_to_block(capacity), dtype, memory, start)
        start += size + COLUMN_PADDING
    return columns


cdef dict allocate_member_arrays(Py_ssize_t capacity, SwarmPlan plan):
    """Allocate the per-row arrays. "entered 0" is the leaf's entry time, and "entered N" that at depth N."""
    timer = np.dtype([("carry", np.float32), ("stamp", np.uint32), ("marks", np.uint32)])
    slots = (plan.layout.slot_count,)
    dtypes = {"ids": np.int64, "state": np.int16, "due": (np.int64, slots), "timers": (timer, slots)}
    dtypes |= {f"entered {depth}": np.int64 for depth in range(plan.max_depth)}
    arrays = allocate_columns(capacity, dtypes)
    arrays["ids"][:], arrays["state"][:], arrays["due"][:] = -1, -1, INFINITE_TIME_NS
    return arrays


cdef inline str get_entry_column_name(SwarmNode* node):
    return f"entered {node.depth if node.leaf_index < 0 else 0}"


cdef int rebuild_layout(SwarmData swarm) except -1:
    """Point `swarm.layout` at `swarm.arrays`, and recompute all derived data."""
    cdef SwarmLayout* layout = &swarm.layout
    cdef Py_ssize_t index, row, block_count = round_up_to_block(swarm.capacity) // BLOCK_ROWS
    cdef SwarmNode* node
    layout.id_table.ids, layout.id_table.size = (
        <int64_t*>get_array_address(swarm.arrays["ids"]),
        swarm.capacity,
    )
    layout.state = <int16_t*>get_array_address(swarm.arrays["state"])
    layout.due = <int64_t*>get_array_address(swarm.arrays["due"])
    layout.timers = <MemberTimer*>get_array_address(swarm.arrays["timers"])
    layout.random_counts = (
        <uint64_t*>get_array_address(swarm.arrays["drawn"]) if "drawn" in swarm.arrays else NULL
    )
    swarm.derived_arrays = derived = [
        np.full(block_count * BLOCK_ROWS, MAX_COARSE_DEADLINE, np.uint8),
        np.array(
            [compute_base_tick(index, swarm.manager.world.clock.now) for index in range(block_count)],
            np.int64,
        ),
        np.full(block_count, INFINITE_TIME_NS, np.int64),
        np.ones(block_count, np.uint8),
        np.zeros(block_count * BLOCK_WORDS, np.uint64),
        np.zeros((layout.node_count, block_count), np.uint16),
    ]
    layout.coarse_deadlines = <uint8_t*>get_array_address(derived[0])
    layout.base_ticks = <int64_t*>get_array_address(derived[1])
    layout.block_due = <int64_t*>get_array_address(derived[2])
    layout.has_deferred_timers = <uint8_t*>get_array_address(derived[3])
    layout.spawned_bits = <uint64_t*>get_array_address(derived[4])
    # The sets are padded, like the columns, to avoid cache set conflicts.
    swarm.member_sets = np.zeros((layout.set_count, (block_count + 1) * BLOCK_WORDS + 8), np.uint64)
    cdef uint16_t* counts = <uint16_t*>get_array_address(derived[5])
    for index in range(layout.node_count):
        node = &layout.nodes[index]
        node.entry_times = <int64_t*>get_array_address(swarm.arrays[get_entry_column_name(node)])
        node.block_counts = counts + index * block_count
        node.member_bits = (
            NULL if node.set_index < 0 else <uint64_t*>get_array_address(swarm.member_sets[node.set_index])
        )
    for row in range(swarm.row_limit):
        node = NULL if layout.state[row] < 0 else layout.leaves[layout.state[row]]
        while node != NULL:
            update_node_membership(row, node, 1)
            node = node.parent
        lower_deadline(layout, row, get_earliest_due(layout, row))
    swarm.earliest_due = get_min_block_due(swarm)
    return 0


cdef int ensure_random_counts(SwarmData swarm) except -1:
    if swarm.layout.random_counts == NULL:
        swarm.arrays["drawn"] = np.zeros(round_up_to_block(swarm.capacity), np.uint64)
        swarm.layout.random_counts = <uint64_t*>get_array_address(swarm.arrays["drawn"])
    return 0


cdef int bind_kernels(SwarmData swarm, SwarmPlan plan, object program) except -1:
    """Bind the kernels of `program` to the hooks of `plan`. If `program` is None, the hooks call Python."""
    cdef SwarmHook* hook
    cdef Py_ssize_t index
    kernels = [] if program is None else program.get_kernels(plan)
    cdef list symbols = [] if program is None else program.symbols[:]
    resolved_symbols = np.zeros(
        (len(symbols) * plan.layout.node_count + 1) * sizeof(ResolvedSymbol), np.uint8
    )
    if program is None or program.uses_random or plan.has_choices:
        ensure_random_counts(swarm)
    for index in range(len(plan.hook_sites)):
        hook = &plan.hooks[index]
        hook.row_kernel, hook.list_kernel = call_python_hook, call_python_hook_on_rows
        hook.mask_kernel, hook.makes_requests = NULL, True
        if program is not None:
            kernel = kernels[index]
            hook.row_kernel = <RowKernel><size_t>kernel.row_kernel
            hook.list_kernel = <BulkKernel><size_t>kernel.list_kernel
            hook.mask_kernel = <BulkKernel><size_t>kernel.mask_kernel
            hook.set_error = <ErrorSetter><size_t>kernel.set_error
            hook.makes_requests, hook.uses_arrays = kernel.makes_requests, kernel.uses_arrays
    swarm.layout.resolved_symbols = <ResolvedSymbol*>get_array_address(resolved_symbols)
    swarm.binding_buffers = [resolved_symbols, build_prefetch_lists(swarm, kernels)]
    link_fused_hooks(plan)
    swarm.manager.epoch += 1  # makes the workers clear their transition batches
    swarm.program, swarm.symbols = program, symbols
    swarm.captured_values = None if program is None else program.captured_values
    swarm.needs_time_ordering = program is None or program.needs_time_ordering
    swarm.has_cross_row_effects = program is None or program.has_cross_row_effects
    return 0 if program is None else detect_column_aliasing(swarm)


cdef int detect_column_aliasing(SwarmData swarm) except -1:
    """Detect captured arrays that alias a column. Hooks that can read other rows must run in order."""
    cdef SwarmData other_swarm
    cdef list columns = []
    for other_swarm in [*swarm.manager.swarms, swarm]:  # `swarm` may not be registered yet
        columns += [*other_swarm.columns.values(), *other_swarm.arrays.values()]
    swarm.array_version = swarm.captured_values.array_version
    swarm.reads_columns, swarm.foreign_array_name = False, None
    for captured in swarm.captured_values.arrays:
        if may_overlap_any(captured.value, columns):
            swarm.reads_columns = True
        elif may_overlap_any(captured.value, [reference() for reference in column_buffers.valuerefs()]):
            swarm.foreign_array_name = captured.name
    return 0


cdef bint may_overlap_any(object array, list others) except -1:
    return any([other is not None and np.may_share_memory(array, other) for other in others])


cdef int raise_foreign_array_error(SwarmData swarm) except -1:
    raise UsageError(
        f"A hook of the swarm of {swarm.owner_name} reads {swarm.foreign_array_name}, which is a column of "
        "another world's swarm. A copy of a world shares its states, so assign them the columns of the "
        "world that you are about to update."
    )
