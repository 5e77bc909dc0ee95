# Fuses the hooks of several leaves that compile to the same mask kernel, so that one kernel run serves all.
# Measured on 200,000 members in 30 states that share a condition (`test_many_states` in
# benchmarks/test_swarms.py): a frame takes 1.39 ms with fusion, and 1.89 ms with one run for each leaf.


cdef int link_fused_hooks(SwarmPlan plan) except -1:
    """Link the hooks of `plan` that can be fused.

    A condition qualifies only if it is evaluated for all its leaf's rows: it is first, with no `not_before`.
    """
    cdef dict first_indices = {}, last_indices = {}
    cdef Py_ssize_t index
    cdef SwarmHook* hook
    cdef SwarmEdge* edge
    for index in range(len(plan.hook_sites)):
        hook = &plan.hooks[index]
        hook.first_fused = hook.next_fused = NULL
        edge = hook.node.when_edges.items
        if hook.mask_kernel == NULL or hook.makes_requests or hook.node.leaf_index < 0:
            continue
        if hook.hook_type == HOOK_CONDITION and (hook != edge.guard or edge.not_before):
            continue
        key = (<size_t>hook.mask_kernel, hook.hook_type)
        if key in last_indices:
            plan.hooks[<Py_ssize_t>last_indices[key]].next_fused = hook
            hook.first_fused = &plan.hooks[<Py_ssize_t>first_indices[key]]
            hook.first_fused.first_fused = hook.first_fused
        first_indices.setdefault(key, index)
        last_indices[key] = index
    return 0


cdef inline bint can_run_fused(WorkerContext* worker, SwarmHook* hook) noexcept nogil:
    """Return whether `hook` can run fused. It cannot while profiling, which times each state separately."""
    return hook.first_fused != NULL and worker.max_effect_level and not worker.profiling


cdef void run_fused_kernel(WorkerContext* worker, Py_ssize_t block, SwarmHook* hook) noexcept nogil:
    """Run the kernel for a whole fused group if `hook` is its first hook, and otherwise do nothing.

    A condition's hits are stored after the phase masks, where `check_fused_conditions` reads them.
    """
    cdef SwarmHook* fused_hook = hook
    cdef uint64_t* phase_mask
    cdef int word, member_count = 0
    cdef Py_ssize_t index
    if hook.first_fused != hook:
        return
    memset(worker.row_mask, 0, BLOCK_WORDS * 8)
    while fused_hook != NULL:
        phase_mask, member_count = (
            get_phase_mask(worker, fused_hook.node),
            member_count + fused_hook.node.block_counts[block],
        )
        for word in range(BLOCK_WORDS if fused_hook.node.block_counts[block] else 0):
            worker.row_mask[word] |= phase_mask[word]
        fused_hook = fused_hook.next_fused
    cdef bint is_masked = call_cheaper_kernel(worker, block, hook, member_count)
    cdef uint64_t* fused_hits = (
        worker.phase_masks + (worker.layout.set_count + hook.node.set_index) * BLOCK_WORDS
    )
    if hook.hook_type == HOOK_CONDITION and is_masked:
        memcpy(fused_hits, worker.hit_mask, BLOCK_WORDS * 8)
    elif hook.hook_type == HOOK_CONDITION:
        memset(fused_hits, 0, BLOCK_WORDS * 8)
        for index in range(
            list_sparse_bits(worker.hit_mask, (worker.row_count + 63) // 64, 0, worker.hit_indices)
        ):
            word = worker.row_list[worker.hit_indices[index]] % BLOCK_ROWS
            fused_hits[word // 64] |= <uint64_t>1 << (word % 64)


cdef void check_fused_conditions(WorkerContext* worker, Py_ssize_t block, SwarmNode* node) noexcept nogil:
    cdef SwarmHook* hook = node.when_edges.items.guard
    cdef uint64_t* fused_hits = (
        worker.phase_masks + (worker.layout.set_count + hook.first_fused.node.set_index) * BLOCK_WORDS
    )
    cdef uint64_t* phase_mask = get_phase_mask(worker, node)
    cdef int word
    run_fused_kernel(worker, block, hook)
    if not node.block_counts[block]:
        return
    for word in range(BLOCK_WORDS):
        worker.row_mask[word], worker.hit_mask[word] = phase_mask[word], phase_mask[word] & fused_hits[word]
    worker.row_count = BLOCK_ROWS
    process_hits(worker, block, hook, node.when_edges, True)
    run_condition_kernels(worker, block, EdgeSpan(node.when_edges.items + 1, node.when_edges.count - 1))
