# Calls a hook for a member. The hook's requests are recorded as effects, and applied when it returns.

cdef enum:
    OUTCOME_ERROR = -1
    HOOK_SAMPLING_INTERVAL = 17  # a profiler times one in this many single-row calls


cdef inline void prepare_hook_call(
    WorkerContext* worker, SwarmHook* hook, SwarmNode* active_node
) noexcept nogil:
    """Set the fields of `worker` that `hook` reads. If no state is active, `time_in` evaluates to 0."""
    worker.hook, worker.entry_times = hook, active_node.entry_times
    worker.time_in_reference = worker.clock.now if active_node.parent != NULL else 0


cdef inline int32_t call_row_kernel(WorkerContext* worker, SwarmHook* hook) noexcept nogil:
    prepare_hook_call(worker, hook, worker.active_node)
    return (
        call_sampled_kernel(worker, hook)
        if unlikely(worker.profiling)
        else hook.row_kernel(worker, worker.row)
    )


cdef inline int call_member_hook(WorkerContext* worker, SwarmHook* hook) noexcept nogil:
    """Call `hook` for the current member, and return its truth value or `OUTCOME_ERROR`.

    A numeric result is stored in `worker.value`.
    """
    cdef Py_ssize_t first = worker.effects.count
    cdef int32_t outcome = call_row_kernel(worker, hook)
    if worker.effects.count == first and not outcome >> OUTCOME_REQUEST_SHIFT:
        return outcome
    cdef double value = worker.value
    outcome = apply_effects(worker, hook, first, worker.effects.count, outcome)
    worker.effects.count, worker.value = first, value
    return outcome


cdef inline void call_bulk_kernel(
    WorkerContext* worker, SwarmHook* hook, BulkKernel kernel, Py_ssize_t row_count
) noexcept nogil:
    cdef int64_t start_ticks = read_timer_ticks() if unlikely(worker.profiling) else 0
    kernel(worker)
    if unlikely(worker.profiling):
        count_kernel_calls(worker, hook, row_count, start_ticks)


cdef int32_t call_sampled_kernel(WorkerContext* worker, SwarmHook* hook) noexcept nogil:
    cdef HookCounters* counters = &worker.hook_counters[hook.index]
    if counters.call_count % HOOK_SAMPLING_INTERVAL and counters.timed_call_count:
        counters.call_count += 1
        return hook.row_kernel(worker, worker.row)
    cdef int64_t start_ticks = read_timer_ticks()
    cdef int32_t outcome = hook.row_kernel(worker, worker.row)
    count_kernel_calls(worker, hook, 1, start_ticks)
    return outcome


cdef inline MemberRequest* record_effect(
    WorkerContext* worker, int64_t row, RequestType request_type, void* operand
) noexcept nogil:
    cdef MemberRequest* effect = <MemberRequest*>push_item(worker, &worker.effects, sizeof(MemberRequest))
    effect.request_type, effect.row, effect.operand = request_type, row, operand
    return effect


# Functions that compiled hooks call


cdef void abi_request_change(
    WorkerContext* worker, int64_t row, int64_t symbol, int64_t key, int64_t family
) noexcept nogil:
    """Record a state change to `symbol`. -1 requests removal; with -2, `key` and `family` name the state."""
    cdef SwarmNode* target = (
        NULL if symbol == -1 else get_symbol_target(worker, row, symbol, KindCode(key, family), worker.hook)
    )
    if symbol == -1 or target != NULL:
        record_effect(worker, row, REQUEST_REMOVE if target == NULL else REQUEST_CHANGE, target)


cdef void abi_send_message(
    WorkerContext* worker,
    int64_t row,
    int64_t receiver,
    int64_t key,
    int64_t family,
    double data,
    int64_t payload_type,
    double delay,
) noexcept nogil:
    cdef MemberRequest* effect = record_effect(worker, row, REQUEST_SEND, NULL)
    effect.message = SwarmMessage(
        KindCode(key, family), worker.ids[row], data, receiver, 0, 0, 0, payload_type, 0
    )
    effect.delay = delay


cdef void abi_report_error(WorkerContext* worker, int64_t row, int64_t code, void* details) noexcept with gil:
    worker.hook.set_error(code, details)
    record_member_error(worker, row, fetch_exception(), worker.hook)
    record_effect(worker, row, REQUEST_HOOK_FAILED, NULL)


cdef double abi_draw_random(WorkerContext* worker, int64_t row) noexcept nogil:
    return draw_member_random(worker.layout, worker.seed, row)


cdef inline double draw_member_random(SwarmLayout* layout, uint64_t seed, int64_t row) noexcept nogil:
    layout.random_counts[row] += 1
    return get_random_value(seed, layout.id_table.ids[row], layout.random_counts[row] - 1)


cdef double abi_get_time_in_state(
    WorkerContext* worker, int64_t row, int64_t symbol, int64_t key, int64_t family
) noexcept nogil:
    """Return the seconds for which a state has been active, or -1 if it is inactive."""
    cdef SwarmNode* active_node = (
        worker.active_node if row == worker.row else worker.layout.leaves[worker.layout.state[row]]
    )
    cdef int depth = get_symbol_match_depth(worker, row, active_node, symbol, KindCode(key, family))
    return -1 if depth < 0 else max(worker.clock.now - active_node.path[depth].entry_times[row], 0) / 1e9


cdef dict describe_abi():
    cdef WorkerContext worker
    cdef SwarmMessage message
    cdef char* start = <char*>&worker
    return {
        "columns": <char*>&worker.columns - start,
        "ids": <char*>&worker.ids - start,
        "entry_times": <char*>&worker.entry_times - start,
        "time_in_reference": <char*>&worker.time_in_reference - start,
        "visible_time": <char*>&worker.visible_time - start,
        "dt": <char*>&worker.dt - start,
        "message": <char*>&worker.message - start,
        "value": <char*>&worker.value - start,
        "first_row": <char*>&worker.first_row - start,
        "row_count": <char*>&worker.row_count - start,
        "row_mask": <char*>&worker.row_mask - start,
        "row_list": <char*>&worker.row_list - start,
        "hit_mask": <char*>&worker.hit_mask - start,
        "outcomes": <char*>&worker.outcomes - start,
        "values": <char*>&worker.values - start,
        "key": <char*>&message.kind.key - <char*>&message,
        "family": <char*>&message.kind.family - <char*>&message,
        "sender": <char*>&message.sender - <char*>&message,
        "data": <char*>&message.data - <char*>&message,
        "request_change": <size_t>abi_request_change,
        "send_message": <size_t>abi_send_message,
        "record_error": <size_t>abi_report_error,
        "draw_random": <size_t>abi_draw_random,
        "get_time_in": <size_t>abi_get_time_in_state,
    }


# For the compiler: field offsets in `WorkerContext` and `SwarmMessage`, and the `abi_*` function addresses.
ABI = describe_abi()


# Kernels that call uncompiled Python hooks


cdef int32_t call_python_hook(WorkerContext* worker, int64_t row) noexcept with gil:
    cdef SwarmData swarm = get_worker_swarm(worker)
    cdef SwarmHook* hook = worker.hook
    _, function, state, _, _ = swarm.plan.hook_sites[hook.index]
    args = [create_member_view(create_member_machine(swarm, row))]
    worker.python_row = row
    swarm.manager.epoch += 1
    try:
        if hook.hook_type == HOOK_UPDATE or hook.hook_type == HOOK_FIXED_UPDATE:
            args.append(worker.dt)
        elif (
            hook.hook_type == HOOK_ON_MESSAGE or hook.hook_type == HOOK_GUARD or hook.hook_type == HOOK_ACTION
        ):
            args.append(None if worker.message == NULL else create_hook_message(worker.message))
        with np.errstate(all="ignore"):
            result = invoke_callback(function, tuple(args if state is None else [state, *args]))
        if hook.hook_type == HOOK_DELAY or hook.hook_type == HOOK_WEIGHT:
            worker.value = result
        return (
            hook.hook_type == HOOK_ON_MESSAGE
            or hook.hook_type == HOOK_GUARD
            or hook.hook_type == HOOK_CONDITION
        ) and bool(result)
    except BaseException as error:
        record_member_error(worker, row, error, hook)
        record_effect(worker, row, REQUEST_HOOK_FAILED, NULL)
        return 0
    finally:
        worker.python_row = -1


cdef object create_hook_message(SwarmMessage* message):
    return SimpleNamespace(kind=decode_kind(message.kind), data=message.data, sender=message.sender)


cdef void call_python_hook_on_rows(WorkerContext* worker) noexcept nogil:
    cdef Py_ssize_t index, effect_count
    memset(worker.hit_mask, 0, BLOCK_WORDS * 8)
    for index in range(worker.row_count):
        if worker.interrupted or not is_in_phase_mask(worker, worker.hook.node, worker.row_list[index]):
            continue
        effect_count = worker.effects.count
        worker.outcomes[index] = call_python_hook(worker, worker.row_list[index])
        if worker.outcomes[index] or worker.effects.count > effect_count:
            worker.hit_mask[index // 64] |= <uint64_t>1 << (index % 64)


cdef inline uint64_t* get_phase_mask(WorkerContext* worker, SwarmNode* node) noexcept nogil:
    """Return the mask of the current block's rows that have been in `node` since the phase began."""
    return worker.phase_masks + node.set_index * BLOCK_WORDS


cdef inline bint is_in_phase_mask(WorkerContext* worker, SwarmNode* node, size_t row) noexcept nogil:
    return test_row_bit(get_phase_mask(worker, node), row)


cdef inline bint test_row_bit(uint64_t* words, size_t row) noexcept nogil:
    return (words[row % BLOCK_ROWS // 64] >> (row % 64)) & 1


cdef inline void clear_row_bit(uint64_t* words, size_t row) noexcept nogil:
    """Clear the bit of `row` in the one-block mask `words`."""
    words[row % BLOCK_ROWS // 64] &= ~(<uint64_t>1 << (row % 64))
