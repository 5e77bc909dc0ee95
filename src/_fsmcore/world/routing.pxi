# Routes a world's messages to one receiver, or to all subscribers.


@cython.final
cdef class Subscription:
    """One listener's subscription to one message kind."""


@cython.final
cdef class Topic:
    """The subscriptions to one message kind."""


cdef int send_delayed_message(WorldData world, Message msg, double delay) except -1:
    cdef Mailbox mailbox = None
    if msg.role != ROLE_PUBLICATION:
        mailbox = lookup_machine_by_id(world, msg.receiver_id)
        if mailbox is None and world.swarm_registry is not None:
            world.swarm_registry.check_message_payload(msg)
        if mailbox is None:
            mailbox = get_or_create_mailbox(world, msg.receiver_id)
    return schedule_after_delay(world, msg, delay, 1, mailbox)


cdef Mailbox get_or_create_mailbox(WorldData world, int64_t id):
    cdef Mailbox mailbox = lookup_machine_by_id(world, id)
    if mailbox is None:
        prune_orphan_mailboxes(world)
        mailbox = world.orphan_mailboxes.setdefault(id, Mailbox.__new__(Mailbox))
    return mailbox


cdef int prune_orphan_mailboxes(WorldData world) except -1:
    if len(world.orphan_mailboxes) > 2 * world.queue.size + 16:
        world.orphan_mailboxes = {
            id: mailbox
            for id, mailbox in world.orphan_mailboxes.items()
            if (<Mailbox>mailbox).first_message != NULL
        }
    return 0


cdef int publish_to_subscribers(WorldData world, Message msg) except -1:
    cdef Topic topic = world.topics.get(msg._kind)
    cdef list errors = None
    cdef Subscription subscription
    cdef bint is_non_enum_kind = not has_type(msg._kind, enum_base_class)
    if topic is None:
        return 0
    if topic.subscription_snapshot is None:
        topic.subscription_snapshot = tuple(topic.subscriptions.values())
    cdef tuple subscriptions = topic.subscription_snapshot
    world.nesting_depth += 1
    try:
        for subscription in subscriptions:
            listener = subscription.listener
            try:
                if listener is not None and (
                    is_non_enum_kind or matches_any_kind(msg._kind, subscription.kinds)
                ):
                    deliver_to_subscriber(world, listener, msg)
            except BaseException as error:
                errors = append_deferred_error(
                    errors, error, listener if isinstance(listener, Machine) else None
                )
                errors = truncate_unhandled_errors(world, errors)
                if should_abort_dispatch(error):
                    break
    finally:
        world.nesting_depth -= 1
    return raise_first_error(errors)


cdef int deliver_to_subscriber(WorldData world, object listener, Message msg) except -1:
    if isinstance(listener, Machine):
        return deliver_to_machine(<Machine>listener, msg, None)
    cdef PyObject* argument = <PyObject*>msg
    cdef PyObject* none_pointer = <PyObject*>None
    cdef PyObject* result = invoke_hook(
        <PyObject*>world, none_pointer, none_pointer, HOOK_LISTENER, <PyObject*>listener, &argument, 1
    )
    cdef bint is_handled = result == Py_True
    error = fetch_exception() if result == NULL else None
    if unlikely(has_event_listener):
        event_listener.on_message_event(
            world, None, msg, MESSAGE_EVENT_DELIVERED if is_handled else MESSAGE_EVENT_IGNORED
        )
    if error is not None:
        add_error_context(
            error, None, f"the listener {getattr(listener, '__qualname__', type(listener).__name__)}"
        )
        return propagate_error(restore_exception(error))
    if is_handled:
        msg.flags |= MESSAGE_HANDLED
    decref(result)
    return 0


cdef object get_subscriber_key(object listener):
    """Return the dict key for `listener`. Bound methods are recreated on access, so they use equality."""
    return id(listener) if isinstance(listener, Machine) or type(listener).__hash__ is None else listener


cdef int add_subscription(WorldData world, object listener, object kind) except -1:
    cdef Subscription subscription = Subscription.__new__(Subscription)
    subscription.listener, subscription.kinds = listener, []
    key = get_subscriber_key(listener)
    cdef Topic topic = world.topics.get(kind)
    if topic is None:
        topic = Topic.__new__(Topic)
        topic.subscriptions = {key: subscription}
        topic = world.topics.setdefault(kind, topic)
    subscription = topic.subscriptions.setdefault(key, subscription)
    if not any([type(subscribed_kind) is type(kind) for subscribed_kind in subscription.kinds]):
        subscription.kinds.append(kind)
    topic.subscription_snapshot = None
    if isinstance(listener, Machine):
        if get_writable_extension(listener).subscribed_kinds is None:
            get_writable_extension(listener).subscribed_kinds = {}
        get_writable_extension(listener).subscribed_kinds[kind] = None
    return 0


cdef bint remove_subscription(
    WorldData world, object listener, object kind, bint include_equal_kinds
) except -1:
    cdef Topic topic = world.topics.get(kind)
    if topic is None:
        return False
    cdef Subscription subscription = topic.subscriptions.get(get_subscriber_key(listener))
    if subscription is None or not (include_equal_kinds or matches_any_kind(kind, subscription.kinds)):
        return False
    subscription.kinds = [
        subscribed_kind
        for subscribed_kind in subscription.kinds
        if not include_equal_kinds and are_from_different_enums(kind, subscribed_kind)
    ]
    if subscription.kinds:
        return True
    topic.subscriptions.pop(get_subscriber_key(listener), None)
    subscription.listener = topic.subscription_snapshot = None
    if not topic.subscriptions:
        world.topics.pop(kind, None)
    if isinstance(listener, Machine):
        get_writable_extension(listener).subscribed_kinds.pop(kind, None)
    return True


cdef inline int route_message(WorldData world, Message msg, double delay) except -1:
    """Deliver or publish `msg` now, or schedule it if `delay` is positive."""
    if unlikely(has_event_listener):
        event_listener.on_message_event(world, None, msg, MESSAGE_EVENT_SENT)
    if delay > 0:
        return send_delayed_message(world, msg, delay)
    msg.due_time = world.visible_time
    if msg.role == ROLE_PUBLICATION:
        return publish_to_subscribers(world, msg)
    cdef Machine machine = lookup_machine_by_id(world, msg.receiver_id)
    return (
        deliver_to_swarm_or_report(world, msg) if machine is None else deliver_to_machine(machine, msg, None)
    )


cdef int deliver_to_swarm_or_report(WorldData world, Message msg) except -1:
    """Deliver `msg`, whose receiver is not a machine, to a swarm member, or report it as undelivered."""
    return (
        0
        if world.swarm_registry is not None and world.swarm_registry.deliver_message(msg)
        else report_undelivered(world, None, msg)
    )
