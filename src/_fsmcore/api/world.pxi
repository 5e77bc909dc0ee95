# `World`: the public interface to the clock, the message queue and the entity registry.


cdef class World(WorldData):
    """A clock, a message queue and an entity registry. Call `update(dt)` once per frame.

    Worlds are independent of each other.

    `fixed_dt` is the duration of a physics step in seconds, or None if the engine calls `fixed_update`.
    `on_error(fsm, exc)` receives each exception that occurs in a frame, which is then not raised.
    `on_undelivered(msg)` receives each message whose receiver is removed, stopped or unknown.
    `seed` seeds the `random` stream of every machine in the world.
    """

    def __init__(self, *, fixed_dt=1.0 / 60, on_error=None, on_undelivered=None, seed=0):
        if fixed_dt is not None and parse_seconds(fixed_dt, "fixed_dt") < 1e-9:
            raise ValueError(f"fixed_dt must be a positive number of seconds, or None, not {fixed_dt!r}.")
        self.on_error, self.on_undelivered, self.seed = on_error, on_undelivered, parse_seed(seed)
        self.fixed_step_seconds = None if fixed_dt is None else float(fixed_dt)

    def __repr__(self):
        try:
            pending = f"{self.pending:,} pending"
        except UsageError:
            pending = "in use by another thread"
        return (
            f"<{type(self).__name__} at {self.time:g}s, frame {self.frame_count:,}: "
            f"{len(self):,} {'entity' if len(self) == 1 else 'entities'}, {pending}>"
        )

    # Entities

    def add(self, entity, id=None):
        """Register an entity or a `StateMachine`, start it unless it is running, and return it.

        `id` must be from 0 to 2**63 - 1. An automatic id is greater than every earlier id, so none is reused.
        """
        cdef Machine machine = find_entity_machine(entity)
        if machine is None:
            raise TypeError(
                f"{entity!r} is not an entity. Give it an `fsm` attribute that is a StateMachine, or derive "
                "it from Entity and call super().__init__(), which a dataclass does in __post_init__."
            )
        owner = machine._owner
        if (
            entity is not machine
            and entity is not owner
            and type(owner) is type(entity)
            and find_entity_machine(owner) is machine
        ):
            raise ValueError(
                f"This {type(entity).__name__} has the `fsm` of another, as a shallow copy does. "
                "Use copy.deepcopy, or give it a StateMachine of its own."
            )
        with cython.critical_section(self.queue, machine):
            add_machine_to_world(self, machine, id)
        return entity

    def remove(self, entity_or_id):
        """Stop an entity, cancel its timers and subscriptions, and remove it from the world.

        Its pending messages are passed to `on_undelivered`. Return False if it is not in the world.
        """
        with cython.critical_section(self.queue):
            machine = find_world_machine(self, entity_or_id)
            if machine is None:
                id = get_swarm_member_id(self, entity_or_id)
                return id >= 0 and self.swarm_registry.remove_member(id)
            remove_machine_from_world(self, machine)
            return True

    def remove_many(self, ids):
        """Remove the entities in `ids` in order, skipping absent ones. Return the number removed."""
        with cython.critical_section(self.queue):
            listener = notify_bulk_call_begin(self, HOOK_BULK_REMOVE)
            try:
                return bulk_remove_entities(self, ids)
            finally:
                notify_bulk_call_end(listener)

    def clear(self):
        """Remove every entity in slot order, and then every swarm member."""
        with cython.critical_section(self.queue):
            remove_all_entities(self)

    def get(self, id, /):
        """Return the entity with `id`, or None. `id` may be None, so `get(msg.sender)` is always valid."""
        return find_entity(self, id) if id is not None else None

    def __getitem__(self, id):
        entity = find_entity(self, id)
        if entity is None:
            raise UnknownEntityError(
                f"No entity has the id {id!r}. Use world.get(id) if it may have been removed."
            )
        return entity

    def __contains__(self, entity_or_id):
        try:
            with cython.critical_section(self.queue):
                return contains_entity(self, entity_or_id)
        except TypeError:  # The argument is neither an entity nor an id.
            return False

    def __len__(self):
        return self.entity_table.count

    def __bool__(self):
        with cython.critical_section(self.queue):
            return self.entity_table.count > 0 or (
                self.swarm_registry is not None and self.swarm_registry.has_any_members()
            )

    def __iter__(self):
        cdef EntityIterator entities = EntityIterator.__new__(EntityIterator)
        entities.world, entities.end_slot = self, len(self.entity_table.machines)
        return entities

    @property
    def capacity(self):
        """The length that arrays indexed by slot must have. It exceeds every slot, and never decreases."""
        return len(self.entity_table.machines)

    def count(self, state):
        """Return the number of entities in `state`, as determined by `StateMachine.is_in`."""
        with cython.critical_section(self.queue):
            return select_entities(self, state, None)

    def in_state(self, state):
        """Return a list of the entities in `state`, in slot order."""
        cdef list owners = []
        with cython.critical_section(self.queue):
            select_entities(self, state, owners)
        return owners

    def is_in(self, ids, state):
        """Return a boolean buffer of whether each of `ids` is in `state`. `np.asarray` makes it a mask."""
        with cython.critical_section(self.queue):
            listener = notify_bulk_call_begin(self, HOOK_BULK_IS_IN)
            try:
                return compute_state_mask(self, ids, state)
            finally:
                notify_bulk_call_end(listener)

    def change_states(self, ids, state):
        """Change the entities in `ids` to `state`, and return the number that changed.

        Entities that are absent or already in `state` are skipped. `ids` is any iterable of ids or
        entities, or any array of integers.
        """
        with cython.critical_section(self.queue):
            listener = notify_bulk_call_begin(self, HOOK_BULK_CHANGE_STATES)
            try:
                return bulk_change_states(self, ids, state)
            finally:
                notify_bulk_call_end(listener)

    def observe(self, callback):
        """Call `callback(fsm, source, target)` after each transition of any machine in this world.

        Return a function that unregisters the callback.
        """
        cdef list cell = create_observer_cell(callback)
        with cython.critical_section(self.queue):
            self.observers = append_observer_cell(self.observers, cell)
        return create_observer_remover(cell)

    # Messages

    def send(self, receiver, kind, data=None, *, sender=None, delay=0.0, bint repeat=False):
        """Send a message to `receiver`, an entity or an id, now or after `delay` seconds.

        If `repeat` is true, it is sent every `delay` seconds. Return the `Message`, which can be cancelled.
        """
        cdef double seconds = parse_seconds(delay, "delay")
        cdef int64_t sender_id = NO_ENTITY_ID if sender is None else resolve_entity_id(self, sender)
        cdef Message msg = create_message(kind, data, sender_id, resolve_entity_id(self, receiver))
        if repeat:
            msg.period = check_repeat_period(seconds)
        with cython.critical_section(self.queue):
            route_message(self, msg, seconds)
        return msg

    def send_many(self, ids, kind, data=None, *, each=None, delay=0.0):
        """Send a message to each of `ids`: any iterable of ids or entities, or any array of integers.

        `each` provides one payload per receiver, in the order of `ids`. `delay` is either one number or
        one delay per receiver.
        """
        with cython.critical_section(self.queue):
            listener = notify_bulk_call_begin(self, HOOK_BULK_SEND)
            try:
                bulk_send_messages(self, ids, kind, data, each, delay)
            finally:
                notify_bulk_call_end(listener)

    def post(self, receiver, kind, data=None):
        """Send a message from any thread. It is delivered at the start of the next frame."""
        cdef Message msg = create_message(kind, data, NO_ENTITY_ID, resolve_entity_id(self, receiver))
        if self.swarm_registry is not None:
            with cython.critical_section(self.queue):
                self.swarm_registry.check_message_payload(msg)
        self.posted_messages.append(msg)

    def publish(self, kind, data=None, *, sender=None, delay=0.0):
        """Send a message to every subscriber of `kind`, in subscription order. Return the `Message`."""
        cdef double seconds = parse_seconds(delay, "delay")
        cdef int64_t sender_id = NO_ENTITY_ID if sender is None else resolve_entity_id(self, sender)
        cdef Message msg = create_message(kind, data, sender_id, NO_ENTITY_ID)
        msg.role = ROLE_PUBLICATION
        with cython.critical_section(self.queue):
            route_message(self, msg, seconds)
        return msg

    def subscribe(self, listener, kind):
        """Subscribe `listener`, an entity or a `callable(msg)`, to published messages of `kind`."""
        kind = check_message_kind(kind)
        with cython.critical_section(self.queue):
            listener = resolve_listener(self, listener)
            if listener is not None:
                add_subscription(self, listener, kind)

    def unsubscribe(self, listener, kind):
        """Unsubscribe `listener` from `kind`. Return False if it was not subscribed."""
        kind = check_message_kind(kind)
        with cython.critical_section(self.queue):
            listener = resolve_listener(self, listener)
            return listener is not None and remove_subscription(self, listener, kind, False)

    def start(self, coroutine):
        """Start `coroutine` as a script, which no state owns, and return its `Task`.

        The script runs immediately, up to its first await.
        """
        check_coroutine(coroutine, "A script")
        if getattr(coroutine, "cr_suspended", False) or getattr(coroutine, "cr_running", False):
            raise UsageError("This coroutine is started already. Call its `async def` again for another.")
        cdef Task task = Task.__new__(Task)
        task.coroutine, task.context, task.world_tasks = coroutine, self, self.script_tasks
        with cython.critical_section(self.queue):
            self.script_tasks[task] = None
            resume_script(task)
        return task

    # Saving

    def snapshot(self, *, bint skip_tasks=False):
        """Return the complete state of the world as a dict.

        If `json.dumps` accepts the dict, it is unchanged by a JSON round trip. Owners and callable listeners
        are not included. Raises `SnapshotError` during a frame, for a running `Task` unless `skip_tasks` is
        true, and for an unfinished `run` unless its state sets `restart_on_load`.
        """
        snapshot_world = load_saving_module().snapshot_world
        with cython.critical_section(self.queue):
            return snapshot_world(self, skip_tasks)

    def restore(self, snapshot, entities=None, *, types=()):
        """Load `snapshot` into the world's own entities, or into `entities`, a mapping from id to entity.

        Only the `restored` hook is called. The snapshot is validated first, so a `SnapshotError` leaves the
        world unchanged. `types` lists the dataclasses and named tuples that a snapshot read from a file may
        instantiate.
        """
        restore_world = load_saving_module().restore_world
        with cython.critical_section(self.queue):
            restore_world(self, snapshot, entities, types)

    def checkpoint(self):
        """Return an in-memory `Checkpoint` for `rollback`. Owners' attributes are not included.

        Raises `SnapshotError` during a frame, and for any unfinished `run` or `Task`.
        """
        cdef Checkpoint checkpoint = Checkpoint.__new__(Checkpoint)
        create_checkpoint = load_saving_module().create_checkpoint
        with cython.critical_section(self.queue):
            checkpoint.contents = create_checkpoint(self)
            checkpoint.frame_count, checkpoint.timestamp = self.frame_count, self.visible_time
        return checkpoint

    def rollback(self, checkpoint):
        """Restore `checkpoint`, an earlier or later checkpoint of this world. Only `restored` hooks run.

        Entities removed since the checkpoint are added back, and those added since are dropped.
        """
        if type(checkpoint) is not Checkpoint:
            raise TypeError(
                f"rollback takes what world.checkpoint() returned, not a {type(checkpoint).__name__}. "
                "A snapshot goes to world.restore."
            )
        rollback_world = load_saving_module().rollback_world
        with cython.critical_section(self.queue):
            rollback_world(self, (<Checkpoint>checkpoint).contents)

    def checksum(self, *, bint skip_tasks=False):
        """Return a platform-independent 64-bit hash of the contents of a snapshot.

        Raises `SnapshotError` in the same cases as `snapshot`, and for data that has no JSON encoding.
        """
        checksum_world = load_saving_module().checksum_world
        with cython.critical_section(self.queue):
            return checksum_world(self, skip_tasks)

    def __reduce__(self):
        reduce_world = load_saving_module().reduce_world
        with cython.critical_section(self.queue):
            return reduce_world(self)

    def __setstate__(self, saved):
        load_world = load_saving_module().load_world
        with cython.critical_section(self.queue):
            load_world(self, saved)

    def __copy__(self):
        raise TypeError("A world cannot share its entities with a shallow copy. Use copy.deepcopy.")

    # Time

    def update(self, dt):
        """Run one frame of `dt` seconds.

        In order, it delivers posted messages, advances the clock, delivers due messages, runs the fixed
        steps, updates each machine, and calls the `update_batch` hooks.
        """
        with cython.critical_section(self.queue):
            run_world_frame(self, dt)

    def run_until(self, time):
        """Advance the clock to `time` event by event, without running updates, conditions or fixed steps."""
        with cython.critical_section(self.queue):
            run_world_until(self, time)

    def fixed_update(self, dt):
        """Run one physics step, for an engine that schedules its own. Requires `fixed_dt=None`."""
        with cython.critical_section(self.queue):
            run_world_fixed_step(self, dt)

    @property
    def time(self):
        """The game seconds since the world was created. While a delayed event is handled, its due time."""
        return self.visible_time / 1e9

    @property
    def next_due(self):
        """The due time of the earliest delayed message or timer, or None."""
        cdef Message msg
        cdef int64_t due_time
        with cython.critical_section(self.queue):
            msg = self.queue.peek_earliest_message()
            due_time = INFINITE_TIME_NS if msg is None else msg.due_time
            if self.swarm_registry is not None:
                check_owner_thread(self)
                due_time = min(due_time, self.swarm_registry.get_next_due_time())
            return None if due_time == INFINITE_TIME_NS else max(due_time, self.visible_time) / 1e9

    @property
    def frame(self):
        """The number of frames that have run, including the current one."""
        return self.frame_count

    @property
    def fixed_dt(self):
        """The duration of a physics step in seconds, or None."""
        return self.fixed_step_seconds

    @property
    def alpha(self):
        """The accumulated fraction of the next fixed step, from 0 up to 1, for render interpolation."""
        return (
            0.0
            if self.fixed_step_seconds is None
            else max(0.0, self.fixed_step_accumulator / (<double>self.fixed_step_seconds * 1e9))
        )

    @property
    def pending(self):
        """The number of pending delayed messages and timers."""
        with cython.critical_section(self.queue):
            return self.queue.pending_count + (
                0 if self.swarm_registry is None else self.swarm_registry.count_pending_messages()
            )

    @property
    def time_scale(self):
        """The factor applied to each `dt`. At 0, a frame only delivers posted messages."""
        return self.time_scale_factor

    @time_scale.setter
    def time_scale(self, scale):
        self.time_scale_factor = parse_time_scale(scale, 1e9, "10**9")

    @property
    def on_error(self):
        """The function that is called with `(fsm, exc)` for each exception in a frame, or None."""
        with cython.critical_section(self.queue):
            return self.error_handler

    @on_error.setter
    def on_error(self, handler):
        with cython.critical_section(self.queue):
            self.error_handler = check_handler(handler, "on_error", ("fsm", "exc"))

    @property
    def on_undelivered(self):
        """The function that receives each message whose receiver is removed, stopped or unknown, or None."""
        with cython.critical_section(self.queue):
            return self.undelivered_handler

    @on_undelivered.setter
    def on_undelivered(self, handler):
        with cython.critical_section(self.queue):
            self.undelivered_handler = check_handler(handler, "on_undelivered", ("msg",))


set_public_name(World, b"fsmcore.World")


@cython.final
@cython.internal
cdef class EntityIterator:
    """An iterator over a world's entities in slot order, which tolerates additions and removals."""

    cdef World world
    cdef Py_ssize_t slot, end_slot

    def __iter__(self):
        return self

    def __next__(self):
        if self.slot < self.end_slot:
            with cython.critical_section(self.world.queue):
                self.slot = (
                    bitset_find_next(&self.world.entity_table.live_slots, self.slot) + 1 or self.end_slot + 1
                )
                if self.slot <= self.end_slot:
                    return (<Machine>self.world.entity_table.machines[self.slot - 1])._owner
        raise StopIteration


cdef inline object find_entity(World world, object target):
    """Return the entity or the swarm member view for `target`, or None."""
    cdef int64_t id = get_exact_int_id(target)
    cdef PyObject* borrowed_machine
    with cython.critical_section(world.queue):
        borrowed_machine = (
            NULL if id < 0 else find_borrowed_machine(<EntityTable><PyObject*>world.entity_table, id)
        )
        if borrowed_machine != NULL:
            # Borrow the machine: its refcount would cost a cache miss.
            return (<Machine>borrowed_machine)._owner
        if id < 0:
            machine = find_world_machine(world, target)
            if machine is not None:
                return machine._owner
        id = get_swarm_member_id(world, target)
        return None if id < 0 else world.swarm_registry.get_member_view(id)


cdef inline bint contains_entity(World world, object target) except -1:
    cdef int64_t id = get_exact_int_id(target)
    if id < 0:
        if (
            world.swarm_registry is not None
            and world.swarm_registry.get_view_id(target) == OTHER_WORLD_ENTITY_ID
        ):
            return False
        if find_world_machine(world, target) is not None:
            return True
        id = get_swarm_member_id(world, target)
    elif find_slot_by_id(<EntityTable><PyObject*>world.entity_table, id) >= 0:
        return True
    return id >= 0 and world.swarm_registry is not None and world.swarm_registry.has_member(id)


cdef object check_handler(object handler, str name, tuple parameters):
    if handler is not None:
        check_callback(handler, name, parameters)
    return handler


cdef object resolve_listener(World world, object listener):
    """Return the machine or the callable for `listener`, or None if it is a removed entity."""
    cdef Machine machine = find_entity_machine(listener)
    cdef SwarmRegistry swarms = world.swarm_registry
    if swarms is not None and (
        swarms.get_view_id(listener) != NO_ENTITY_ID or swarms.has_member(get_exact_int_id(listener))
    ):
        raise UsageError("A swarm's member cannot subscribe. Subscribe a function that calls send_many.")
    if machine is None and not hasattr(listener, "__index__"):
        check_callback(listener, "A listener that is not an entity", ("msg",))
        return listener
    target = listener if machine is None else machine
    resolve_entity_id(world, target)
    return find_world_machine(world, target)
