# Routes members' messages. Immediate messages stay in `outbox` until the running workers finish, and delayed
# messages are stored in buckets.
#
# When a bucket expires, its messages move to `message_pool`. Each gets an entry in `ready_events` if it is
# due in this dispatch pass, and otherwise in `deadline_heap`.


cdef inline int route_swarm_message(SwarmManager manager, SwarmMessage* message) except -1:
    """Route a message from a worker's outbox. A message without flags is immediate."""
    cdef WorldData world = manager.world
    cdef Machine machine
    cdef Message msg
    if message.flags == 0 or message.flags == EVENT_UNDELIVERABLE:
        (<SwarmMessage*>append_item(&manager.outbox, sizeof(SwarmMessage)))[0] = message[0]
        return 0
    machine = lookup_machine_by_id(world, message.receiver) if world.entity_table.count else None
    if machine is None:
        return schedule_swarm_message(manager, message)
    msg = create_message_object(message)
    msg.flags |= MESSAGE_SHORT_DELAY if message.flags & EVENT_SHORT_DELAY else 0
    return world.queue.schedule_message(msg, msg.due_time, machine)


cdef inline int schedule_swarm_message(SwarmManager manager, SwarmMessage* message) except -1:
    """Store a delayed `message` with the world's next sequence number."""
    manager.world.queue.next_sequence_number += 1
    return store_delayed_message(manager, message, manager.world.queue.next_sequence_number - 1)


cdef inline int store_delayed_message(SwarmManager manager, SwarmMessage* message, uint64_t order) except -1:
    if message.flags & EVENT_NEXT_FRAME:
        entry = store_in_pool(manager, message, order)
        (<QueueEntry*>append_item(&manager.next_frame_messages, sizeof(QueueEntry)))[0] = entry
    elif message.due >> DEADLINE_TICK_BITS << DEADLINE_TICK_BITS > manager.drained_until:
        add_to_message_bucket(manager, message, order)
    else:
        heap_push(&manager.deadline_heap, store_in_pool(manager, message, order))
    return 0


cdef inline QueueEntry store_in_pool(SwarmManager manager, SwarmMessage* message, uint64_t order) except *:
    cdef Py_ssize_t index = manager.message_pool.count
    if manager.free_list.count:
        manager.free_list.count -= 1
        index = (<Py_ssize_t*>manager.free_list.items)[manager.free_list.count]
    else:
        append_item(&manager.message_pool, sizeof(SwarmMessage))
    (<SwarmMessage*>manager.message_pool.items)[index] = message[0]
    return QueueEntry(message.due, order, <PyObject*>index)


cdef int drain_message_bucket(SwarmManager manager, MessageBucket* bucket, int64_t limit) except -1:
    """Move the earliest bucket's messages to the pool. Those due by `limit` are added to `ready_events`."""
    cdef ScheduledMessage* scheduled = get_bucket_messages(bucket)
    cdef QueueEntry entry
    cdef int index
    for index in range(bucket.count):
        entry = store_in_pool(manager, &scheduled[index].message, scheduled[index].order)
        if entry.due_time <= limit:
            (<QueueEntry*>append_item(&manager.ready_events, sizeof(QueueEntry)))[0] = entry
        else:
            heap_push(&manager.deadline_heap, entry)
    free_first_bucket(manager)
    return 0


cdef inline SwarmMessage* get_pooled_message(SwarmManager manager, QueueEntry* entry) noexcept:
    return <SwarmMessage*>manager.message_pool.items + <Py_ssize_t>entry.message


cdef inline int remove_from_pool(SwarmManager manager, QueueEntry* entry, SwarmMessage* message) except -1:
    """Copy the pooled message of `entry` to `message`, and free its slot."""
    message[0] = get_pooled_message(manager, entry)[0]
    (<Py_ssize_t*>append_item(&manager.free_list, sizeof(Py_ssize_t)))[0] = <Py_ssize_t>entry.message
    if manager.free_list.count == manager.message_pool.count:
        manager.message_pool.count = manager.free_list.count = 0
    return 0


cdef int enable_deferred_messages(SwarmManager manager) except -1:
    cdef QueueEntry* entry
    while manager.next_frame_messages.count:
        entry = <QueueEntry*>manager.next_frame_messages.items + manager.next_frame_messages.count - 1
        heap_push(&manager.deadline_heap, entry[0])
        get_pooled_message(manager, entry)[0].flags &= ~EVENT_NEXT_FRAME
        manager.next_frame_messages.count -= 1
    return 0


cdef int flush_outbox(SwarmManager manager) except -1:
    """Deliver the outbox, including replies. After an interrupt, the rest remains for the next call."""
    cdef Py_ssize_t index = 0, end = manager.outbox.count, generation_count = 0
    cdef Py_ssize_t max_message_count = 16 * end + MAX_DEFERRED_OPERATIONS
    cdef SwarmMessage* messages
    cdef SwarmMessage message
    for swarm in manager.swarms:
        max_message_count += 16 * (<SwarmData>swarm).count
    manager.flushing = True
    try:
        while index < manager.outbox.count and not manager.interrupted:
            messages = <SwarmMessage*>manager.outbox.items
            if index == end:
                end, generation_count = manager.outbox.count, generation_count + 1
                if generation_count > MAX_OPERATION_DEPTH or end > max_message_count:
                    record_message_loop_error(manager, messages + index, end - index)
            if index + 2 * ROW_PREFETCH_DISTANCE < end:
                prefetch_member(
                    manager,
                    messages[index + 2 * ROW_PREFETCH_DISTANCE].receiver,
                    messages[index + ROW_PREFETCH_DISTANCE].receiver,
                )
            message = messages[index]
            index += 1
            deliver_swarm_message(manager, &message)
    finally:
        manager.flushing = False
        manager.outbox.count -= index
        if manager.outbox.count:
            messages = <SwarmMessage*>manager.outbox.items
            memmove(messages, messages + index, manager.outbox.count * sizeof(SwarmMessage))
    return 0


cdef int record_message_loop_error(SwarmManager manager, SwarmMessage* messages, Py_ssize_t count) except -1:
    cdef Py_ssize_t index
    error = TransitionLoopError(
        "Members reply to or forward each other's messages in an endless loop. The last message was "
        f"{decode_kind(messages.kind)!r} from {messages.sender} to {messages.receiver}; the rest were not "
        "delivered. Add a delay to one of the messages."
    )
    if messages.flags != EVENT_UNDELIVERABLE:
        manager.errors = append_deferred_error(manager.errors, error, None)
    for index in range(count):
        messages[index].flags = EVENT_UNDELIVERABLE
    return 0


cdef inline int deliver_swarm_message(SwarmManager manager, SwarmMessage* message) except -1:
    """Deliver a due `message` to a member or to an ordinary entity."""
    cdef Py_ssize_t row
    cdef bint is_undeliverable = message.flags == EVENT_UNDELIVERABLE
    cdef PyObject* swarm = NULL if is_undeliverable else find_member(manager, message.receiver, &row)
    if swarm != NULL and (
        (<SwarmData>swarm).checked_epoch == manager.epoch or try_recompile(<SwarmData>swarm)
    ):
        return deliver_to_row(<SwarmData>swarm, row, message)
    return deliver_to_non_member(manager, message)


cdef bint try_recompile(SwarmData swarm) except -1:
    try:
        recompile_if_stale(swarm, False)
    except UsageError as error:  # the hooks no longer compile
        swarm.manager.errors = append_deferred_error(swarm.manager.errors, error, None)
        return False
    return True


cdef int deliver_to_non_member(SwarmManager manager, SwarmMessage* message) except -1:
    cdef Machine machine = (
        None
        if message.flags == EVENT_UNDELIVERABLE
        else lookup_machine_by_id(manager.world, message.receiver)
    )
    if machine is None and not has_event_listener and manager.world.undelivered_handler is None:
        return 0
    if manager.world.queue.max_chain_length:
        fire_unordered_timers(manager, manager.event_time - 1)
    cdef Message msg = create_message_object(message)
    if machine is None:
        return report_undelivered_message(manager, msg)
    try:
        deliver_to_machine(machine, msg, None)
    except BaseException as error:
        record_manager_error(manager, error, machine)
    manager.epoch += 1
    return 0


cdef inline int deliver_to_row(SwarmData swarm, Py_ssize_t row, SwarmMessage* message) except -1:
    """Deliver `message` to `row`, and return whether it was handled. A deferred dispatch returns False."""
    cdef WorkerContext* worker = find_worker_in_python(swarm, row) if swarm.active_worker_count else NULL
    cdef bint handled = False
    if worker != NULL:
        record_effect(worker, row, REQUEST_DISPATCH, NULL)[0].message = message[0]
        return False
    worker = acquire_worker(swarm)
    set_current_row(worker, row)
    fire_earlier_timers(
        worker,
        swarm.manager.event_time,
        message.sequence if message.flags else swarm.manager.event_order,
        message.flags,
    )
    if worker.removed:
        mark_undeliverable(worker, message)
    else:
        handled = dispatch_member_message(worker, message)
    release_worker(swarm, worker)
    return handled


cdef int report_undelivered_message(SwarmManager manager, Message msg) except -1:
    try:
        report_undelivered(manager.world, None, msg)
    except BaseException as error:
        record_manager_error(manager, error, None)
    manager.epoch += 1
    return 0


cdef int record_manager_error(SwarmManager manager, object error, object machine) except -1:
    manager.errors = append_deferred_error(manager.errors, error, machine)
    manager.interrupted |= should_abort_dispatch(error)
    return 0
