# Migrates machines to the graph that replaced theirs, and polls the file watcher.

cdef double FILE_POLL_INTERVAL_SECONDS = 0.1  # wall-clock time
cdef object file_watcher_callback = None
cdef double next_file_poll_time = 0


def set_file_watcher(function):
    """Set the callback that frames call periodically, or clear it with None. It may replace graphs."""
    global file_watcher_callback
    file_watcher_callback = function


cdef inline bint may_need_migration(RuntimeContext context, Machine standalone_machine) noexcept:
    return (
        context.applied_replacement_count != graph_replacement_count or file_watcher_callback is not None
    ) and (standalone_machine is None or standalone_machine.node is not None)


cdef inline bint has_outdated_graph(Machine machine) noexcept:
    return machine.node is not None and machine.node.compiled_graph.replacement is not None


cdef void migrate_outdated_machines(RuntimeContext context, Machine standalone_machine) noexcept:
    """Poll the file watcher, then migrate outdated machines. This runs at the start of a frame.

    `standalone_machine` is the only machine to migrate, or None for every machine in the world `context`.
    """
    global next_file_poll_time
    cdef uint64_t replacement_count
    cdef Machine machine
    try:
        if file_watcher_callback is not None and monotonic() >= next_file_poll_time:
            next_file_poll_time = monotonic() + FILE_POLL_INTERVAL_SECONDS
            file_watcher_callback()
        replacement_count = graph_replacement_count
        if context.applied_replacement_count == replacement_count:
            return
        context.applied_replacement_count = replacement_count
        if has_event_listener:
            event_listener.on_state_rebuild(
                context if standalone_machine is None else standalone_machine, False
            )
        for machine in (
            context.entity_table.machines[:] if standalone_machine is None else [standalone_machine]
        ):
            if machine is not None and machine.context is context and has_outdated_graph(machine):
                if machine.flags & MACHINE_EXECUTING_MASK:  # running in another thread, so retry next frame
                    context.applied_replacement_count = 0
                elif call_without_propagating(run_or_defer_migration, machine, None, None) < 0:
                    report_frame_error(context, fetch_exception(), machine)
        if has_event_listener:
            event_listener.on_state_rebuild(
                context if standalone_machine is None else standalone_machine, True
            )
    except BaseException as error:
        context.applied_replacement_count = 0
        context.deferred_errors = append_deferred_error(context.deferred_errors, error, None)


cdef int migrate_before_saving(WorldData world, Machine machine) except -1:
    """Migrate `machine`, or all of `world` if it is None, so that a save names no removed state."""
    if machine is None and world.applied_replacement_count != graph_replacement_count:
        migrate_outdated_machines(world, None)
    elif machine is not None and machine.flags & MACHINE_RUNNING and has_outdated_graph(machine):
        migrate_outdated_machines(ensure_context_with_queue(machine), machine)
    return 0 if machine is None else migrate_if_not_running(machine)


cdef int run_or_defer_migration(Machine machine, object unused, Node no_node) except -1:
    return run_or_defer_operation(machine, migrate_machine, None, None)


cdef inline int migrate_if_not_running(Machine machine) except -1:
    """Migrate `machine` immediately if it is not running, because it then has no hooks to call."""
    if unlikely(has_outdated_graph(machine)) and not machine.flags & (
        MACHINE_RUNNING | MACHINE_EXECUTING_MASK
    ):
        migrate_machine(machine, None, None)
    return 0


cdef Machine get_restore_template(Machine machine):
    """Return the machine to read a save against: `machine`, or a migrated template if it is outdated."""
    if not has_outdated_graph(machine):
        return machine
    cdef GraphMigration migration = get_graph_migration(machine.node.compiled_graph)
    cdef Machine template = Machine.__new__(Machine)
    template._owner, template.initial = machine._owner, map_initial_state(migration, machine.initial)
    template.flags = machine.flags & (MACHINE_RUNNING | MACHINE_STOPPED)
    if machine.extension is not None:
        template.extension = copy_config(machine.extension, MachineExtension.__new__(MachineExtension))
        template.extension.constraint_state = machine.extension.constraint_state
        template.extension.unshared_states = {
            key: unshared_state
            for key, unshared_state in (machine.extension.unshared_states or {}).items()
            if type(key) is not Node
        }
    bind_compiled_graph(template, migration.new_graph)
    return template


@cython.final
@cython.internal
cdef class StateMigration:
    """The migration plan for one state that will be active or paused in the new graph."""

    cdef Node node
    cdef object state
    cdef Activation retained_activation  # the activation carried over from the old graph, or None
    cdef SubActivation new_activation  # the retained or a new activation; set by `migrate_activations`
    cdef list added_after_edges
    cdef bint became_final  # final in the new graph, but not in the old graph


cdef int migrate_machine(Machine machine, object unused, Node no_node) except -1:
    """Exit removed states, migrate retained states, and enter added states. Fallible planning runs first."""
    cdef GraphMigration migration = get_graph_migration(machine.node.compiled_graph)
    cdef dict history = (
        None if machine.extension is None else migrate_history(migration, machine.extension.history)
    )
    cdef list rekeyed_states = rekey_unshared_states(machine, migration)
    cdef list levels = [
        plan_state_migrations(machine, migration, activations, history)
        for activations in list_stack_levels(machine)
    ]
    cdef Node source_node = get_current_node(machine)
    cdef unsigned int state_changed_flag = machine.flags & MACHINE_STATE_CHANGED
    source = get_current_state(machine)
    machine.flags &= ~MACHINE_STATE_CHANGED
    exit_removed_states(
        machine,
        {
            (<StateMigration>state_migration).retained_activation
            for state_migrations in levels
            for state_migration in state_migrations
        },
    )
    migrate_graph_references(machine, migration, rekeyed_states)
    migrate_activations(machine, migration, levels)
    if machine.extension is not None and machine.extension.history is not None:
        machine.extension.history = history
    enter_added_states(machine, levels)
    state_changed_flag, machine.flags = (
        machine.flags & MACHINE_STATE_CHANGED,
        machine.flags | state_changed_flag,
    )
    return (
        notify_transition(
            machine, source_node, source, get_current_node(machine), get_current_state(machine), "replace"
        )
        if state_changed_flag
        else 0
    )


# Planning


cdef list list_stack_levels(Machine machine):
    """Return the activations of each stack level, from the bottom of the stack to the top."""
    cdef list levels = [
        [] for _ in range(0 if machine.extension is None else machine.extension.paused_level_count)
    ]
    for sub_activation in machine.extension.stack if levels else ():
        levels[(<SubActivation>sub_activation).stack_level].append(sub_activation)
    return [*levels, get_active_activations(machine)] if machine.flags & MACHINE_RUNNING else []


cdef list rekey_unshared_states(Machine machine, GraphMigration migration):
    """Add the new graph's keys for the unshared states of `machine`. Return [(state, old node, new node)]."""
    cdef list rekeyed_states = []
    cdef Node node, new_node
    for key, state in list(machine.extension.unshared_states.items()) if has_unshared_states(machine) else ():
        node = key if type(key) is Node else migration.old_graph.state_index.value_by_class.get(key)
        new_node = (
            None
            if node is None or node.compiled_graph is not migration.old_graph
            else map_node(migration, node)
        )
        if (
            new_node is not None
            and new_node.hooks.cls is node.hooks.cls
            and new_node.is_class_declared == node.is_class_declared
        ):
            if (
                machine.extension.unshared_states.setdefault(
                    get_unshared_key(new_node.declared, new_node), state
                )
                is state
            ):
                rekeyed_states.append((state, node, new_node))
    return rekeyed_states


cdef Node map_node_for_state(GraphMigration migration, Node node, object state):
    """Return `map_node(migration, node)`, or the new graph's node for a previously undeclared `state`."""
    cdef Node new_node = None
    if node is migration.old_graph.undeclared_node:
        new_node = migration.new_graph.state_index.find_first(
            state
        ) or migration.new_graph.state_index.value_by_class.get(type(state))
    return new_node or map_node(migration, node)


cdef object map_state_instance(Machine machine, Node node, Node new_node, object state):
    """Return the instance for `new_node`, or `state` if user code supplied it and it still matches."""
    if is_declared(node) and state is get_node_state(machine, node) or not is_same_state(node, new_node):
        return get_node_state(machine, new_node)
    return state


cdef list plan_state_migrations(Machine machine, GraphMigration migration, list activations, dict history):
    """Return a `StateMigration` for each state of one stack level in the new graph, in document order."""
    cdef dict activation_by_node = {}
    cdef list state_migrations = []
    cdef Activation activation
    cdef Node node
    cdef StateMigration state_migration
    for activation in activations:
        node = map_node_for_state(migration, activation.node, activation.state)
        if node is not None:
            activation_by_node.setdefault(node, activation)
    for node in get_legal_configuration(migration.new_graph.root, list(activation_by_node), history):
        state_migration, activation = StateMigration.__new__(StateMigration), activation_by_node.get(node)
        state_migration.node = node
        if activation is not None and is_same_state(activation.node, node):
            state_migration.retained_activation = activation
            state_migration.state = map_state_instance(machine, activation.node, node, activation.state)
        else:
            state_migration.state = get_node_state(machine, node)
        state_migrations.append(state_migration)
    return state_migrations


# Exiting the old graph


cdef int exit_removed_states(Machine machine, set retained_activations) except -1:
    cdef Activation activation
    for activation in [
        *(() if machine.extension is None else machine.extension.stack or ()),
        *get_active_activations(machine),
    ][::-1]:
        if activation in retained_activations:
            continue
        machine.flags |= MACHINE_STATE_CHANGED * is_activation_active(machine, activation)
        exit_state(machine, activation)
        if activation is not machine:
            (
                machine.extension.stack
                if (<SubActivation>activation).paused
                else get_writable_active_list(machine)
            ).remove(activation)
    return 0


cdef int migrate_graph_references(Machine machine, GraphMigration migration, list rekeyed_states) except -1:
    """Migrate every reference from `machine` to the old graph, except those in its activations."""
    cdef MachineExtension extension = machine.extension
    cdef Node node
    cdef BufferedMessage buffered_message
    machine.initial = map_initial_state(migration, machine.initial)
    machine._previous, machine.previous_node_index = map_previous_state(
        machine, migration, machine._previous, machine.previous_node_index
    )
    if extension is None:
        return 0
    for stack_index in range(0, 2 * extension.paused_level_count, 2):
        state, node_index = extension.previous_stack[stack_index], extension.previous_stack[stack_index + 1]
        extension.previous_stack[stack_index : stack_index + 2] = map_previous_state(
            machine, migration, state, node_index
        )
    if extension.operation_queue is not None:
        migrate_queued_operations(machine, migration, extension.operation_queue)
    if has_constraint_state(machine):
        extension.constraint_state.first_overdue_index = 0
        for buffered_message in extension.constraint_state.buffered_messages or ():
            buffered_message.timer_owner = find_surviving_ancestor(migration, buffered_message.timer_owner)
    if has_constraint_state(machine) and extension.constraint_state.cooldown_end_times:
        new_cooldowns = migration.new_graph.cooldowns
        extension.constraint_state.cooldown_end_times = {
            new_cooldowns[(<Cooldown>cooldown).name]: end_time
            for cooldown, end_time in extension.constraint_state.cooldown_end_times.items()
            if (<Cooldown>cooldown).name in new_cooldowns
        }
    for state, node, new_node in rekeyed_states:
        if get_unshared_key(node.declared, node) is not get_unshared_key((<Node>new_node).declared, new_node):
            extension.unshared_states.pop(get_unshared_key(node.declared, node), None)
        if not node.is_class_declared:
            apply_prototype_changes(state, node.declared, (<Node>new_node).declared)
    return 0


cdef Node find_surviving_ancestor(GraphMigration migration, Node node):
    """Return the new graph's node for `node`, or for its nearest ancestor that has one, or None."""
    while node is not None and map_node(migration, node) is None:
        node = node.parent
    return None if node is None else map_node(migration, node)


cdef object map_initial_state(GraphMigration migration, object initial):
    cdef Node node = (
        migration.old_graph.state_index.find_first(initial) if has_type(initial, state_base_class) else None
    )
    return (
        initial if node is None or map_node(migration, node) is None else map_node(migration, node).declared
    )


cdef tuple map_previous_state(Machine machine, GraphMigration migration, object state, int node_index):
    cdef Node node = migration.old_graph.nodes[node_index]
    cdef Node new_node = None if state is None else map_node_for_state(migration, node, state)
    return (
        (None, 0)
        if new_node is None
        else (map_state_instance(machine, node, new_node, state), new_node.index)
    )


cdef int migrate_queued_operations(
    Machine machine, GraphMigration migration, OperationQueue operation_queue
) except -1:
    """Retarget the operations that `exit` hooks queued. One whose target was removed becomes a no-op."""
    cdef DeferredOperation deferred_operation
    cdef Node new_node
    for deferred_operation in operation_queue.operations[operation_queue.executed_count:]:
        if deferred_operation.node is None:
            continue
        new_node = map_node_for_state(migration, deferred_operation.node, deferred_operation.operand)
        if deferred_operation.operation == revert_operation:  # its node only selects the region
            new_node = find_surviving_ancestor(migration, deferred_operation.node)
        elif new_node is None:
            deferred_operation.operation = run_noop_operation
        else:
            deferred_operation.operand = map_state_instance(
                machine, deferred_operation.node, new_node, deferred_operation.operand
            )
        deferred_operation.node = new_node
    return 0


cdef int run_noop_operation(Machine machine, object unused, Node no_node) except -1:
    return 0


cdef int migrate_activations(Machine machine, GraphMigration migration, list levels) except -1:
    """Bind `machine` to the new graph, and give each state a `SubActivation`. No state is left attached."""
    cdef StateMigration state_migration
    cdef SubActivation sub_activation
    cdef dict sub_activations
    cdef list top_level = levels[len(levels) - 1] if levels else []
    for state_migration in top_level:
        if state_migration.retained_activation is not None:
            state_migration.retained_activation = extract_activation(
                machine, state_migration.retained_activation
            )
    bind_compiled_graph(machine, migration.new_graph)
    for state_migrations in levels:
        sub_activations = {}
        for state_migration in state_migrations:
            had_previous = state_migration.retained_activation is not None and is_region_leaf(
                state_migration.retained_activation.node
            )
            if state_migration.retained_activation is not None:
                migrate_activation(
                    machine, migration, state_migration, <SubActivation>state_migration.retained_activation
                )
                sub_activation = <SubActivation>state_migration.retained_activation
            else:
                sub_activation = create_sub_activation(
                    machine,
                    state_migration.node,
                    state_migration.state,
                    get_node_hooks(state_migration.node, state_migration.state),
                )
            if not is_region_leaf(state_migration.node):
                sub_activation.previous_state = None
            elif had_previous and sub_activation.previous_state is not None:
                previous = map_previous_state(
                    machine, migration, sub_activation.previous_state, sub_activation.previous_node_index
                )
                sub_activation.previous_state, sub_activation.previous_node_index = previous
            elif not had_previous:
                derive_region_previous(machine, sub_activation)
            sub_activation.parent = sub_activations.get(state_migration.node.parent)
            state_migration.new_activation = sub_activations[state_migration.node] = sub_activation
    if has_unshared_states(machine):
        for key in list(machine.extension.unshared_states):
            if type(key) is Node and (<Node>key).compiled_graph is not migration.new_graph:
                del machine.extension.unshared_states[key]
    return 0


cdef SubActivation extract_activation(Machine machine, Activation activation):
    """Detach `activation` from `machine` and from the update schedule, without calling a hook."""
    if machine.flags & MACHINE_SCHEDULED:
        if activation.hooks.functions[HOOK_UPDATE_BATCH] != NULL:
            save_batch_ages(machine, activation)
        unregister_activation(machine, activation)
    if activation is not machine:
        return <SubActivation>activation
    cdef SubActivation sub_activation = create_sub_activation(
        machine, machine.node, machine.state, machine.hooks
    )
    sub_activation.entry_time = machine.entry_time
    sub_activation.activation_extension = get_activation_extension(machine, machine)
    machine.state = None
    if sub_activation.activation_extension is not None:
        machine.extension.activation_extension = None
    move_timers(machine, sub_activation)
    return sub_activation


cdef int migrate_activation(
    Machine machine, GraphMigration migration, StateMigration state_migration, SubActivation sub_activation
) except -1:
    cdef dict edge_map = map_edges(migration, sub_activation.node, state_migration.node)
    cdef Message timer
    for timer in list_mailbox_messages(sub_activation):
        if timer.role == ROLE_AFTER_EDGE and timer._data in edge_map:
            timer._data = edge_map[timer._data]
        elif timer.role == ROLE_AFTER_EDGE or timer.role == ROLE_EDGE_RETRY:
            cancel_message(timer)
    if sub_activation.activation_extension is not None and sub_activation.activation_extension.overdue_edges:
        sub_activation.activation_extension.overdue_edges = [
            edge_map[edge] for edge in sub_activation.activation_extension.overdue_edges if edge in edge_map
        ]
    state_migration.added_after_edges = [
        edge for edge in state_migration.node.after_edges or () if edge not in edge_map.values()
    ]
    state_migration.became_final = state_migration.node.final and not sub_activation.node.final
    sub_activation.node, sub_activation.state, sub_activation.hooks = (
        state_migration.node,
        state_migration.state,
        get_node_hooks(state_migration.node, state_migration.state),
    )
    return record_occupant(machine, sub_activation)


# Entering the new graph


cdef int enter_added_states(Machine machine, list levels) except -1:
    cdef StateMigration state_migration
    if not levels:
        return 0
    cdef list top_level = levels[len(levels) - 1]
    cdef list retained_activations = [
        state_migration.new_activation
        for state_migration in top_level
        if state_migration.retained_activation is not None
    ]
    if len(levels) > 1:
        enter_added_paused_states(machine, levels[:len(levels) - 1], retained_activations)
    for sub_activation in retained_activations:
        reattach_activation(machine, sub_activation)
    enter_added_level_states(machine, top_level)
    for state_migrations in levels:
        for state_migration in state_migrations:
            if state_migration.retained_activation is not None:
                resume_migrated_state(
                    machine,
                    machine
                    if state_migrations is top_level and not machine.flags & MACHINE_NESTED
                    else state_migration.new_activation,
                    state_migration,
                )
    start_intervals(machine, None, None)
    if machine.flags & MACHINE_FROZEN:  # defer the recheck until the freeze ends
        return (
            schedule_edge_retry(machine, get_machine_time(machine))
            if machine.flags & MACHINE_NEEDS_RECHECKS
            else 0
        )
    return request_recheck(machine, CHECK_ALWAYS_EDGES | CHECK_OVERDUE_EDGES | CHECK_BUFFERED_MESSAGES)


cdef int enter_added_level_states(Machine machine, list state_migrations) except -1:
    cdef list sub_activations = [
        (<StateMigration>state_migration).new_activation
        for state_migration in state_migrations
        if (<StateMigration>state_migration).retained_activation is None
    ]
    if machine.flags & MACHINE_NESTED:
        return enter_nested_states(machine, sub_activations)
    for sub_activation in sub_activations:
        execute_transition(
            machine, (<Activation>sub_activation).state, (<Activation>sub_activation).node, None, False, None
        )
    return 0


cdef int enter_added_paused_states(Machine machine, list levels, list top_activations) except -1:
    """Enter and immediately pause the added states of the paused `levels`.

    The timers of `top_activations`, which belong to the top stack level, are suspended meanwhile.
    """
    cdef MachineExtension extension = machine.extension
    cdef unsigned int state_changed_flag = machine.flags & MACHINE_STATE_CHANGED
    if any(
        [
            (<StateMigration>state_migration).retained_activation is None
            for state_migrations in levels
            for state_migration in state_migrations
        ]
    ):
        for sub_activation in top_activations:
            suspend_timers(machine, sub_activation)
        for level_index, state_migrations in enumerate(levels):
            enter_added_level_states(machine, state_migrations)
            extension.paused_level_count = level_index + 1
            pause_top_level(machine)
            extension.paused_level_count = len(levels)
        for sub_activation in top_activations:
            resume_timers(machine, sub_activation, 0)
    extension.stack = sorted(extension.stack, key=get_stack_sort_key)
    machine.flags = machine.flags & ~MACHINE_STATE_CHANGED | state_changed_flag
    return 0


def get_stack_sort_key(SubActivation sub_activation not None):
    """Return the sort key of a paused activation in the stack: its level, then its document order."""
    return sub_activation.stack_level, sub_activation.node.index


cdef int reattach_activation(Machine machine, SubActivation sub_activation) except -1:
    cdef ActivationExtension activation_extension = sub_activation.activation_extension
    cdef Activation activation = restore_activation(machine, sub_activation)
    if machine.flags & MACHINE_SCHEDULED:
        register_activation(machine, activation)
        if activation_extension is not None and activation_extension.batch_ages is not None:
            restore_batch_ages(machine, activation, activation_extension)
    if activation_extension is not None:
        activation_extension.batch_ages = None
    return 0


cdef int resume_migrated_state(
    Machine machine, Activation activation, StateMigration state_migration
) except -1:
    """Start the timers that a retained state has gained. A new `after` edge counts from the entry time."""
    cdef Edge edge
    cdef ActivationExtension activation_extension = get_activation_extension(machine, activation)
    for edge in state_migration.added_after_edges:
        if edge.delay_function is None:
            start_timer(
                machine,
                activation,
                create_internal_message(ROLE_AFTER_EDGE, edge),
                max(edge.seconds - get_time_in_state(machine, activation) / 1e9, 0),
            )
    start_dynamic_after_timers(machine, activation, state_migration.added_after_edges)
    if (
        activation_extension is not None
        and activation_extension.interval_timer is not None
        and activation_extension.interval_timer.period != activation.state.interval
    ):
        cancel_message(activation_extension.interval_timer)
        activation_extension.interval_timer = None
        start_interval_timer(machine, activation)
    if (
        state_migration.became_final
        and activation is not machine
        and is_activation_active(machine, activation)
    ):
        complete_ancestors(machine, state_migration.new_activation.parent)
    return 0
