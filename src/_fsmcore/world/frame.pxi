# The phases of a frame, for a world and for a standalone machine.

cdef enum:
    MAX_FIXED_STEPS = 16  # per frame; multiplied by the time scale, rounded up

ctypedef int (*FrameBody)(RuntimeContext context, Machine machine, object dt) except -1
ctypedef int (*NoexceptFrameBody)(RuntimeContext context, Machine machine, object dt) noexcept


cdef int run_world_frame(WorldData world, object dt) except -1:
    cdef double seconds = parse_duration(dt, "dt") * world.time_scale_factor
    check_clock_limit(&world.clock, seconds)
    return run_frame_exclusively(world, execute_world_update, get_hook_dt(dt, seconds))


cdef int run_world_fixed_step(WorldData world, object dt) except -1:
    if world.fixed_step_seconds is not None:
        raise UsageError(
            "This world runs its own fixed steps inside update(dt). "
            "To run them from the engine instead, create it with World(fixed_dt=None)."
        )
    return run_frame_exclusively(
        world, execute_world_fixed_step, parse_duration(dt, "dt") * world.time_scale_factor
    )


cdef int run_world_until(WorldData world, object time) except -1:
    cdef double seconds = parse_seconds(time, "time")
    if seconds_to_ns(seconds) < world.visible_time - TIME_TOLERANCE_NS and not world.nesting_depth:
        raise ValueError(
            f"time={time!r} is before the current time, {world.visible_time / 1e9!r}; time cannot go back."
        )
    return run_frame_exclusively(world, execute_run_until, seconds)


cdef int run_standalone_frame(Machine machine, HookType hook, object dt) except -1:
    cdef double seconds = parse_duration(dt, "dt")
    if machine.flags & MACHINE_IN_WORLD:
        raise UsageError("A machine in a world cannot be updated directly. Call world.update(dt).")
    if machine.flags & MACHINE_EXECUTING_MASK:
        raise UsageError("A machine cannot be updated from its own hooks. Update it from the game loop.")
    cdef RuntimeContext context = ensure_context(machine)
    check_clock_limit(&context.clock, seconds)
    return execute_frame(
        context,
        execute_standalone_update if hook == HOOK_UPDATE else execute_standalone_step,
        machine,
        get_hook_dt(dt, seconds),
    )


cdef inline object get_hook_dt(object dt, double seconds):
    """Return the float `dt` argument for hooks.

    Free-threaded builds allocate a new float, because worlds that shared one would contend for its refcount.
    """
    if not FREE_THREADED and type(dt) is float and <double>dt == seconds:
        return dt
    return seconds


cdef inline int run_frame_exclusively(WorldData world, FrameBody body, object dt) except -1:
    acquire_world(world)
    try:
        return execute_frame(world, body, None, dt)
    finally:
        release_world(world)


cdef inline int execute_frame(RuntimeContext context, FrameBody body, Machine machine, object dt) except -1:
    """Run `body` as one frame, until it returns or is interrupted, then raise the first deferred error."""
    if machine is None and unlikely(
        (<WorldData>context).update_thread != <unsigned long>PyThread_get_thread_ident()
    ):
        record_update_thread(<WorldData>context)
    if unlikely(has_event_listener) and not context.nesting_depth:
        update_type = (
            "run"
            if body == execute_run_until
            else "step"
            if body == execute_world_fixed_step or body == execute_standalone_step
            else "frame"
        )
        if not event_listener.allows_update(context if machine is None else machine, update_type):
            return 0
    if context.nesting_depth:
        raise UsageError(
            "An update cannot start while a frame, hook or transition of the same world is running, in this "
            "thread or another. Update it only from the game loop; other threads may call world.post."
        )
    context.nesting_depth += 1
    context.in_frame = body != execute_run_until
    context.in_run_until, context.fixed_step_end = body == execute_run_until, INT64_MAX
    if unlikely(has_event_listener):
        event_listener.on_frame_begin(context)
    try:
        if unlikely(may_need_migration(context, machine)):
            migrate_outdated_machines(context, machine)
        if (<NoexceptFrameBody>body)(context, machine, dt) < 0:
            context.deferred_errors = append_deferred_error(context.deferred_errors, fetch_exception(), None)
        elif unlikely(context.unhandled_failed_tasks is not None):
            report_unhandled_task_errors(context)
    finally:
        context.nesting_depth -= 1
        context.in_frame = context.in_run_until = False
    if unlikely(has_event_listener):
        event_listener.on_frame_end(context)
    if has_swarms(context):
        (<WorldData>context).swarm_registry.end_frame()
    if context.schedule is not None and (<WorldData>context).added_this_frame:
        register_new_entities(<WorldData>context)
    if context.schedule is not None and (
        (<WorldData>context).recently_removed or (<WorldData>context).still_referenced
    ):
        free_removed_entities(<WorldData>context)
    if context.deferred_errors is None:
        return 0
    errors, context.deferred_errors = context.deferred_errors, None
    return raise_first_error(errors)


cdef int execute_world_update(RuntimeContext context, Machine _, object dt) except -1:
    cdef WorldData world = <WorldData>context
    cdef uint64_t first_new_sequence_number = world.queue.next_sequence_number
    cdef list batch_groups = None
    cdef double time_scale = world.time_scale_factor  # a change made by a hook applies from the next frame
    if world.swarm_registry is not None:
        world.swarm_registry.begin_frame(world.time_scale_factor != 0)
    if world.entity_table.quarantined_slots:
        world.entity_table.free_quarantined_slots()
    if world.orphan_mailboxes:
        prune_orphan_mailboxes(world)
    if world.time_scale_factor != 0 and world.machines_to_restart is not None:
        first_new_sequence_number = restart_loaded_coroutines(world)
    deliver_posted_messages(world)
    world.frame_count += 1
    if world.time_scale_factor == 0 and dt == 0:
        return 0
    refresh_patched_classes(world)
    advance_clock(world, dt, first_new_sequence_number)
    if world.fixed_step_seconds is not None:
        run_accumulated_fixed_steps(world, dt, time_scale)
    if world.schedule.batch_groups:
        batch_groups = prepare_batch_groups(world)
    if world.swarm_registry is not None:
        world.swarm_registry.prepare_batches()
    update_all_entities(world, HOOK_UPDATE, dt)
    if batch_groups is not None:
        run_batch_groups(world, batch_groups, dt)
    return 0 if world.swarm_registry is None else world.swarm_registry.run_batches(dt)


cdef inline int update_all_entities(WorldData world, HookType hook, object dt) except -1:
    update_scheduled_machines(world, hook, dt)
    return 0 if world.swarm_registry is None else world.swarm_registry.update_members(hook, dt)


cdef int execute_run_until(RuntimeContext context, Machine _, object time) except -1:
    cdef WorldData world = <WorldData>context
    cdef Clock end_clock = world.clock
    if seconds_to_ns(time) > end_clock.now:
        end_clock = Clock(seconds_to_ns(time), 0)
    try:
        if world.swarm_registry is not None:
            world.swarm_registry.begin_frame(True)
        run_periodic_cleanup(world)
        if world.machines_to_restart is not None:
            restart_loaded_coroutines(world)
        deliver_posted_messages(world)
        dispatch_until(world, end_clock)
    finally:
        if world.clock.now != world.visible_time:  # after an interrupt, stop at the time already reached
            set_context_time(world, Clock(world.visible_time, 0))
    return 0


cdef int execute_world_fixed_step(RuntimeContext context, Machine _, object dt) except -1:
    if (<WorldData>context).time_scale_factor == 0:
        return 0
    refresh_patched_classes(<WorldData>context)
    if has_swarms(context):
        (<WorldData>context).swarm_registry.begin_frame(False)
    return update_all_entities(<WorldData>context, HOOK_FIXED_UPDATE, dt)


cdef int execute_standalone_update(RuntimeContext context, Machine machine, object dt) except -1:
    advance_clock(
        context,
        dt,
        context.queue.next_sequence_number
        if context.machines_to_restart is None
        else restart_loaded_coroutines(context),
    )
    if machine.context is context:  # a timer's handler may have added the machine to a world
        update_machine(context, machine, HOOK_UPDATE, dt)
    return 0


cdef int execute_standalone_step(RuntimeContext context, Machine machine, object dt) except -1:
    update_machine(context, machine, HOOK_FIXED_UPDATE, dt)
    return 0


cdef uint64_t restart_loaded_coroutines(RuntimeContext context) except? 0:
    """Start the restored coroutines as if before the frame. Return the queue's next sequence number."""
    context.machines_to_restart.reverse()
    while context.machines_to_restart:
        machine = context.machines_to_restart.pop()
        try:
            if (<Machine>machine).context is context:
                run_or_defer_operation(machine, start_loaded_runs, None, None)
        except BaseException as error:
            report_frame_error(context, error, machine)
    context.machines_to_restart = None
    return context.queue.next_sequence_number


cdef int deliver_posted_messages(WorldData world) except -1:
    for _ in range(len(world.posted_messages)):
        try:
            route_message(world, world.posted_messages.popleft(), 0)
        except BaseException as error:
            report_frame_error(world, error, None)
    return 0


cdef int run_accumulated_fixed_steps(WorldData world, double dt, double time_scale) except -1:
    step_seconds = world.fixed_step_seconds
    cdef double step_ns = <double>step_seconds * 1e9
    world.fixed_step_accumulator += dt * 1e9
    cdef double due_step_count = floor(
        (world.fixed_step_accumulator + min(<double>TIME_TOLERANCE_NS, step_ns / 2)) / step_ns
    )
    if due_step_count < 1:
        return 0
    world.fixed_step_accumulator -= due_step_count * step_ns
    cdef int64_t index, step_count = <int64_t>min(due_step_count, MAX_FIXED_STEPS * max(ceil(time_scale), 1))
    for index in range(step_count):
        world.fixed_step_end = world.frame_end - <int64_t>(
            world.fixed_step_accumulator + (step_count - 1 - index) * step_ns
        )
        if bitset_find_next(&world.schedule.fixed_update_slots, 0) < 0:
            if world.swarm_registry is None or not world.swarm_registry.has_fixed_updates():
                break
        update_all_entities(world, HOOK_FIXED_UPDATE, step_seconds)
        if index % 1024 == 1023:
            PyErr_CheckSignals()
    return 0


cdef int register_new_entities(WorldData world) except -1:
    cdef Machine machine
    added_machines, world.added_this_frame = world.added_this_frame, []
    for machine in added_machines:
        if machine.context is world and machine._slot >= 0 and not machine.flags & MACHINE_SCHEDULED:
            add_to_schedule(machine)
    return 0


cdef int refresh_patched_classes(WorldData world) except -1:
    """Rebuild the update schedule and start interval timers if a state class's frame hooks were patched."""
    cdef Machine machine
    if not world.schedule.have_frame_hooks_changed():
        return 0
    rebuild_update_schedule(world)
    for machine in world.entity_table.machines[:]:
        try:
            if machine is not None and machine.flags & MACHINE_SCHEDULED:
                run_or_defer_operation(machine, start_intervals, None, None)
        except BaseException as error:
            report_frame_error(world, error, machine)
    return 0


cdef int rebuild_update_schedule(WorldData world) except -1:
    """Replace `world.schedule` with a new schedule of the machines that have `MACHINE_SCHEDULED` set."""
    cdef UpdateSchedule old_schedule = world.schedule, schedule = UpdateSchedule.__new__(UpdateSchedule)
    cdef BatchGroup group, old_group
    schedule.reserve_slots(len(world.entity_table.machines))
    world.schedule = schedule
    for machine in world.entity_table.machines:
        if machine is not None and (<Machine>machine).flags & MACHINE_SCHEDULED:
            add_to_schedule(machine)
    for key, group in schedule.batch_groups.items():
        old_group = old_schedule.batch_groups.get(key)
        if old_group is not None and old_group.count:
            group.last_call_time, group.last_due_time = old_group.last_call_time, old_group.last_due_time
    return 0
