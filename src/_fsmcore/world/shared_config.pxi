# The machines of a world share equal MachineConfig objects, and the activation of a global state that they
# entered at the same time. Both are copied on write.


cdef void share_machine_config(Machine machine, bint is_loaded) noexcept:
    """Make a newly added or loaded `machine` share the config of a recent machine with an equal config."""
    if machine.extension is None or machine._slot < 0 or machine.flags & MACHINE_EXECUTING_MASK:
        return
    mark_global_shareable(machine, is_loaded)
    if type(machine.extension) is not MachineConfig and not has_shared_global(machine):
        return
    cdef EntityTable entity_table = machine.context.entity_table
    cdef int index
    cdef Machine peer
    for index in range(CONFIG_TEMPLATE_COUNT):
        peer = <Machine>entity_table.machines[entity_table.template_slots[index]]
        if (
            peer is not None
            and peer is not machine
            and peer.extension is not None
            and has_same_config(machine, peer)
        ):
            if not reuse_peer_config(machine, peer):
                entity_table.template_slots[index] = machine._slot
            return
    entity_table.template_slots[entity_table.next_template_index] = machine._slot
    entity_table.next_template_index = (entity_table.next_template_index + 1) % CONFIG_TEMPLATE_COUNT


cdef void mark_global_shareable(Machine machine, bint is_loaded) noexcept:
    """Detach the global activation from `machine` unless it has timers, an extension or a running call."""
    if machine.global_activation is not None and (
        is_loaded or get_refcount(<PyObject*>machine.global_activation) == 1
    ):
        if (
            machine.global_activation.first_message == NULL
            and machine.global_activation.activation_extension is None
        ):
            machine.global_activation.machine = None


cdef inline bint has_same_config(Machine machine, Machine peer) noexcept:
    if (
        machine.extension.global_state is not peer.extension.global_state
        or machine.extension.declared_states is not peer.extension.declared_states
    ):
        return False
    return (
        machine.extension.initial_global_state is peer.extension.initial_global_state
        and type(machine.extension) is type(peer.extension)
    )


cdef bint reuse_peer_config(Machine machine, Machine peer) noexcept:
    """Share the config and global activation of `peer`. Return False if the activation is incompatible."""
    if type(machine.extension) is MachineConfig:
        machine.extension = peer.extension
    if not has_shared_global(machine):
        return True
    if (
        not has_shared_global(peer)
        or machine.global_activation.entry_time != peer.global_activation.entry_time
    ):
        return False
    if (
        machine.global_activation.state is peer.global_activation.state
        and machine.global_activation.hooks is peer.global_activation.hooks
    ):
        machine.global_activation = peer.global_activation
    return machine.global_activation is peer.global_activation
