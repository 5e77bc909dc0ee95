# Updates a machine in a frame or a fixed step: evaluates its conditions, then calls its states' update hooks.

ctypedef int (*NoexceptNativeUpdate)(NativeState state, HookType hook, PyObject* owner, double dt) noexcept


cdef int update_scheduled_machines(RuntimeContext world, HookType hook, object dt) except -1:
    """Update each scheduled machine in slot order, and unschedule those that need no further updates."""
    return (
        run_update_loop(world, HOOK_UPDATE, dt)
        if hook == HOOK_UPDATE
        else run_update_loop(world, HOOK_FIXED_UPDATE, dt)
    )


cdef inline int run_update_loop(RuntimeContext world, HookType hook, object dt) except -1:
    cdef Bitset* scheduled_slots = (
        &world.schedule.update_slots if hook == HOOK_UPDATE else &world.schedule.fixed_update_slots
    )
    cdef Py_ssize_t slot = bitset_find_next(scheduled_slots, 0)
    if slot < 0:
        return 0
    cdef list machines = world.entity_table.machines
    cdef Machine machine
    # These are cached between machines, so that worlds in other threads do not contend for their refcounts.
    cdef HookCache hooks = None
    state = None
    cdef PrefetchPipeline pipeline
    cdef Py_ssize_t next_prefetch_slot = (
        0 if world.entity_table.count > MACHINE_PREFETCH_THRESHOLD else PY_SSIZE_T_MAX
    )
    memset(&pipeline, 0, sizeof(PrefetchPipeline))
    while slot >= 0:
        if unlikely(slot >= next_prefetch_slot):
            next_prefetch_slot = advance_prefetch_pipeline(<PyObject*>machines, scheduled_slots, &pipeline)
        machine = <Machine>get_list_item(<PyObject*>machines, slot)
        if machine.extension is not None or machine.flags & (
            MACHINE_NEEDS_POLLING | MACHINE_IN_TRANSITION | MACHINE_NESTED | MACHINE_IN_HOOK
        ):
            prefetch_following_slots(<PyObject*>machines, scheduled_slots, slot)
            update_and_reschedule(world, machine, scheduled_slots, slot, hook, dt)
        elif unlikely(machine.state is not state):
            state, hooks = machine.state, machine.hooks
            # releasing the previous state may have run a finalizer
            slot = bitset_find_next(scheduled_slots, slot)
            continue
        else:
            if unlikely(state is None or hooks.functions[hook] == NULL):
                bitset_discard(scheduled_slots, slot)
            elif call_update_hook(machine, machine, state, hooks, hook, dt) < 0:
                report_frame_error(world, fetch_exception(), machine)
            if unlikely(machine.global_activation is not None):  # the hook may have set a global state
                update_global_state(world, machine, hook, dt)
        slot = bitset_find_next(scheduled_slots, slot + 1)
    return 0


cdef inline int update_and_reschedule(
    RuntimeContext world, Machine machine, Bitset* scheduled_slots, Py_ssize_t slot, HookType hook, object dt
) except -1:
    cdef bint needs_update = True
    # clear first, so that a state entered during the update can set it again
    bitset_discard(scheduled_slots, slot)
    try:
        needs_update = machine.flags & MACHINE_IN_TRANSITION or update_machine(world, machine, hook, dt)
    finally:
        if needs_update and machine._slot == slot and machine.context is world:
            bitset_add(scheduled_slots, slot)
    return 0


cdef inline int call_native_update(NativeState state, HookType hook, PyObject* owner, double dt) except -1:
    return (
        state.c_update(<object>owner, dt) if hook == HOOK_UPDATE else state.c_fixed_update(<object>owner, dt)
    )


cdef inline int call_update_hook(
    Machine machine, Activation activation, object state, HookCache hooks, HookType hook, object dt
) noexcept:
    if not hooks.native_mask & (1 << hook) or unlikely(is_profiling_calls):
        return call_state_hook(machine, activation, state, hook, hooks.functions[hook], <PyObject*>dt)
    cdef int outer_scope = set_hook_scope(machine, get_hook_scope(machine, activation))
    cdef double seconds = PyFloat_AS_DOUBLE(dt)
    cdef int result = (<NoexceptNativeUpdate>call_native_update)(
        <NativeState>state, hook, <PyObject*>machine._owner, seconds
    )
    restore_hook_scope(machine, outer_scope)
    return handle_hook_error(machine, state, hook) if result == -1 else 0


cdef inline bint update_machine(RuntimeContext context, Machine machine, HookType hook, object dt) except -1:
    """Update `machine`, and return whether the states that it updated need an update in every frame."""
    cdef bint needs_update = False
    cdef list activations
    cdef SubActivation sub_activation
    if machine.flags & MACHINE_FROZEN:
        return False
    if hook == HOOK_UPDATE and machine.flags & MACHINE_NEEDS_RECHECKS:
        needs_update = recheck_holds_and_buffer(context, machine)
    if (
        hook == HOOK_UPDATE
        and machine.flags & (MACHINE_NEEDS_POLLING | MACHINE_FROZEN) == MACHINE_NEEDS_POLLING
    ):
        needs_update |= check_conditions(context, machine)
    if machine.flags & MACHINE_NESTED:
        activations = machine.extension.active
        for sub_activation in activations:
            needs_update |= update_activation(context, machine, sub_activation, hook, dt)
    else:
        needs_update |= update_activation(context, machine, machine, hook, dt)
    if machine.global_activation is not None:
        needs_update |= update_global_state(context, machine, hook, dt)
    return needs_update


cdef bint recheck_holds_and_buffer(RuntimeContext context, Machine machine) except -1:
    """Evaluate holds and retry buffered messages. Return whether either needs a check in the next frame."""
    cdef bint is_held = (
        machine.flags & MACHINE_NEEDS_POLLING
        and machine.node.compiled_graph.has_holds
        and evaluate_active_holds(context, machine)
    )
    if (
        has_buffered_messages(machine)
        and call_without_propagating(run_recheck, machine, CHECK_BUFFERED_MESSAGES, None) < 0
    ):
        report_frame_error(context, fetch_exception(), machine)
    return is_held or has_buffered_messages(machine)


cdef bint update_global_state(RuntimeContext context, Machine machine, HookType hook, object dt) except -1:
    cdef SubActivation global_activation = machine.global_activation
    return global_activation is not None and update_activation(context, machine, global_activation, hook, dt)


cdef inline bint update_activation(
    RuntimeContext context, Machine machine, Activation activation, HookType hook, object dt
) except -1:
    if (
        machine.context is not context
        or machine.flags & (MACHINE_IN_WORLD | MACHINE_SCHEDULED) == MACHINE_IN_WORLD
    ):
        return False  # an earlier hook in this update added it to a world, which updates it from next frame
    if context.schedule is None and activation.state is not None:
        check_standalone_state(context, machine, activation, hook)
    if (
        not is_activation_active(machine, activation)
        or activation.hooks.functions[hook] == NULL
        or machine.flags & MACHINE_FROZEN
    ):
        return False
    cdef PyObject* extension = (
        borrow_activation_extension(machine, activation) if hook == HOOK_UPDATE else NULL
    )
    if extension != NULL and (<ActivationExtension>extension).interval_timer is not None:
        if (<ActivationExtension>extension).is_update_due:
            call_update_and_report(
                context,
                machine,
                activation,
                HOOK_UPDATE,
                consume_interval_dt(context, machine, <ActivationExtension>extension),
            )
        return False
    if machine.flags & MACHINE_LOCAL_CLOCK:
        dt = get_local_dt(machine, hook, dt)
    if dt is not None:
        call_update_and_report(context, machine, activation, hook, dt)
    return True


cdef inline int call_update_and_report(
    RuntimeContext context, Machine machine, Activation activation, HookType hook, object dt
) except -1:
    state = activation.state
    if call_update_hook(machine, activation, state, <HookCache><PyObject*>activation.hooks, hook, dt) < 0:
        report_frame_error(context, fetch_exception(), machine)
    return 0


cdef int check_standalone_state(
    RuntimeContext context, Machine machine, Activation activation, HookType hook
) except -1:
    if hook == HOOK_UPDATE and activation.hooks.functions[HOOK_UPDATE_BATCH] != NULL:
        message_suffix = "has update_batch, which only a world calls. Add the machine to a World."
        report_frame_error(
            context, NotInWorldError(f"{get_state_name(activation.state)} {message_suffix}"), machine
        )
    if activation.state is not None:
        refresh_hook_cache(activation.hooks)  # a world does this once per frame for each state class
    return 0
