# Registering a machine's active states in its world's update schedule.


cdef inline int register_activation(Machine machine, Activation activation) except -1:
    """Count `activation` in the world's schedule, and register the machine for its per-frame hooks."""
    cdef ClassCount* class_count = find_class_count(
        &machine.context.schedule.class_counts, activation.hooks.serial_number
    )
    if class_count.serial_number == 0:
        class_count = machine.context.schedule.add_class_count(activation.hooks)
    if class_count.population == 0:
        class_count.frame_hook_signature = activation.hooks.frame_hook_signature
    class_count.population += 1
    class_count.sub_activation_count += activation is not machine
    if class_count.frame_hook_signature & (1 << HOOK_UPDATE) or (
        activation.node is not None and activation.node.needs_polling
    ):
        bitset_add(&machine.context.schedule.update_slots, machine._slot)
    if class_count.frame_hook_signature & (1 << HOOK_FIXED_UPDATE):
        bitset_add(&machine.context.schedule.fixed_update_slots, machine._slot)
    if class_count.frame_hook_signature & (1 << HOOK_UPDATE_BATCH):
        machine.context.schedule.add_to_batch_group(
            activation.state,
            get_disambiguating_node(activation.node),
            machine._slot,
            machine.context.clock.now,
        )
    return 0


cdef inline int unregister_activation(Machine machine, Activation activation) except -1:
    cdef ClassCount* class_count = find_class_count(
        &machine.context.schedule.class_counts, activation.hooks.serial_number
    )
    if class_count.population:
        class_count.population -= 1
        class_count.sub_activation_count -= activation is not machine
    return (
        remove_from_batch_group(machine, activation)
        if class_count.frame_hook_signature & (1 << HOOK_UPDATE_BATCH)
        else 0
    )


cdef int remove_from_batch_group(Machine machine, Activation activation) except -1:
    cdef Activation other
    if machine.global_activation is not None:
        for other in get_updated_activations(machine):  # The global state may also be the current state.
            if (
                other is not activation
                and other.state is activation.state
                and is_activation_active(machine, other)
            ):
                if get_disambiguating_node(other.node) is get_disambiguating_node(activation.node):
                    return 0
    return machine.context.schedule.remove_from_batch_group(
        activation.state, get_disambiguating_node(activation.node), machine._slot
    )


cdef int save_batch_ages(Machine machine, Activation activation) except -1:
    """Store the batch timing of a state being paused, so its interval continues if it resumes alone."""
    cdef BatchGroup group = find_batch_group(
        machine.context.schedule, activation.state, get_disambiguating_node(activation.node)
    )
    if group is not None:
        ensure_activation_extension(machine, activation).batch_ages = (
            machine.context.clock.now - group.last_call_time,
            machine.context.clock.now - group.last_due_time,
        )
    return 0


cdef int restore_batch_ages(
    Machine machine, Activation activation, ActivationExtension activation_extension
) except -1:
    cdef BatchGroup group = find_batch_group(
        machine.context.schedule, activation.state, get_disambiguating_node(activation.node)
    )
    if group is not None and group.count == 1:
        group.last_call_time = machine.context.clock.now - <int64_t>activation_extension.batch_ages[0]
        group.last_due_time = machine.context.clock.now - <int64_t>activation_extension.batch_ages[1]
    return 0


cdef int add_to_schedule(Machine machine) except -1:
    """Add `machine` and its active states to its world's update schedule."""
    cdef list activations = get_updated_activations(machine)
    machine.flags |= MACHINE_SCHEDULED
    if has_buffered_messages(machine):
        bitset_add(&machine.context.schedule.update_slots, machine._slot)
    if machine.flags & MACHINE_LOCAL_CLOCK:
        bitset_add(&machine.context.schedule.local_clock_slots, machine._slot)
    for activation in activations:
        if is_activation_active(machine, activation):
            register_activation(machine, activation)
    return 0


cdef int release_machine_slot(Machine machine) except -1:
    """Release the entity slot of a removed machine whose states have exited."""
    cdef RuntimeContext context = machine.context
    cdef Py_ssize_t slot = machine._slot
    machine.flags &= ~MACHINE_SCHEDULED
    machine._slot = -1
    bitset_discard(&context.schedule.update_slots, slot)
    bitset_discard(&context.schedule.fixed_update_slots, slot)
    bitset_discard(&context.schedule.local_clock_slots, slot)
    if context.schedule.removed_during_batch is not None:
        context.schedule.removed_during_batch[slot] = (machine, machine._id)
    return context.entity_table.release_slot(slot)
