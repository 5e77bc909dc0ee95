# `StateMachine`: the public interface of a machine.


cdef class StateMachine(Machine):
    """The state machine of one owner. It runs standalone, driven by `update`, or as part of a `World`.

    Hooks receive `owner`, or the machine itself if `owner` is None. `initial` is entered on `start` or
    `world.add`, and defaults to the initial state of `graph`. `global_state` is active whenever the machine
    runs: it is updated after the current state, and receives the messages that nothing else handles.

    Any state argument may be an instance, a class, a declared name or a path.
    `seed` seeds `random` while the machine is not in a world.
    """

    def __init__(self, owner=None, initial=None, *, global_state=None, graph=None, seed=0):
        cdef uint64_t parsed_seed = parse_seed(seed)
        configure_machine(self, owner, initial, global_state, graph)
        if parsed_seed:
            ensure_context_with_queue(self).seed = parsed_seed

    @classmethod
    def __class_getitem__(cls, parameters):
        return GenericAlias(cls, parameters)

    def __repr__(self):
        type_name = type(self).__name__
        with cython.critical_section(get_machine_lock(self)):
            return f"<{type_name} of {describe_machine(self)}: {format_machine_status(self)}>"

    # Transitions

    def start(self, state=None):
        """Enter the global state, then `state` (by default the initial state). A stopped machine restarts."""
        with cython.critical_section(get_machine_lock(self)):
            if self.flags & MACHINE_RUNNING and not self.flags & MACHINE_IN_TRANSITION:
                if state is None:
                    return
                raise UsageError("The machine is already running. Use change_state, or stop it first.")
            if self.flags & MACHINE_REMOVED and self._slot < 0 and not self.flags & MACHINE_IN_TRANSITION:
                convert_to_standalone(self)
            migrate_if_not_running(self)
            start_machine(self, state)

    def stop(self):
        """Exit all states, the global state last. `change_state` then has no effect until `start`."""
        with cython.critical_section(get_machine_lock(self)):
            run_or_defer_operation(self, stop_operation, None, None)

    def change_state(self, state, *, bint clear_stack=False):
        """Exit the current state and enter `state`. During a transition, this is deferred until it ends.

        Only the top of the stack is replaced, unless `clear_stack` is true.
        """
        with cython.critical_section(get_machine_lock(self)):
            request_state_change(self, clear_and_change_operation if clear_stack else change_operation, state)

    def revert(self):
        """Change to `previous`. If there is none, do nothing and return False.

        When called from a hook of a state in a parallel region, change to that region's previous state.
        """
        with cython.critical_section(get_machine_lock(self)):
            return request_revert(self)

    def push_state(self, state):
        """Pause the active states, including their timers and coroutines, and enter `state` above them."""
        with cython.critical_section(get_machine_lock(self)):
            request_state_change(self, push_operation, state)

    def pop_state(self):
        """Exit the top of the stack and resume the states below it. Return False if no state is paused."""
        with cython.critical_section(get_machine_lock(self)):
            if not predict_paused_level_count(self):
                return False
            run_or_defer_operation(self, pop_operation, None, None)
            return True

    def can_change(self, state):
        """Return whether `change_state(state)` is currently allowed and would have an effect."""
        cdef Node node = None
        with cython.critical_section(get_machine_lock(self)):
            if self.node is None:
                resolve_state_pattern(self, state)
            else:
                try:
                    node = resolve_node(self, state)
                except UndeclaredStateError:
                    return False
            return (
                is_change_allowed(self, node)
                if self.flags & MACHINE_RUNNING
                else not self.flags & MACHINE_STOPPED
            )

    def add_state(self, *states):
        """Register state classes or instances, so that this machine can look them up by name."""
        with cython.critical_section(get_machine_lock(self)):
            declare_new_states(self, states)
            share_machine_config(self, False)

    def buffer(self, kind, seconds):
        """Buffer unhandled messages of `kind` for up to `seconds`, and retry them until they are handled.

        This overrides the graph's `buffer` for `kind`. `math.inf` never expires, and 0 disables buffering.
        """
        cdef int64_t duration_ns = parse_duration_ns(seconds, "The buffer duration")
        kind = check_message_kind(kind)
        with cython.critical_section(get_machine_lock(self)):
            add_buffer_rule(self, kind, duration_ns)

    # Time and messages

    def update(self, dt):
        """Run one frame of `dt` seconds on a standalone machine: timers, conditions, then `update` hooks."""
        with cython.critical_section(get_machine_lock(self)):
            run_standalone_frame(self, HOOK_UPDATE, dt)

    def fixed_update(self, dt):
        """Run one physics step of `dt` seconds on a standalone machine."""
        with cython.critical_section(get_machine_lock(self)):
            run_standalone_frame(self, HOOK_FIXED_UPDATE, dt)

    def send(self, kind, data=None):
        """Send a message to the active states, then to the global state if it is unhandled. Return it."""
        cdef Message msg = create_message(kind, data, NO_ENTITY_ID, self._id)
        with cython.critical_section(get_machine_lock(self)):
            msg.due_time = 0 if self.context is None else self.context.visible_time
            if unlikely(has_event_listener):
                event_listener.on_message_event(self.context, self, msg, MESSAGE_EVENT_SENT)
            deliver_to_machine(self, msg, None)
        return msg

    def set_timer(self, kind, delay, data=None, *, bint repeat=False, state=None):
        """Send this machine a message after `delay` seconds, or every `delay` seconds if `repeat` is true.

        The timer is cancelled when `state` exits. `state` defaults to the state whose hook is running, or
        otherwise to `current`. Return the `Message`, which can be used to cancel the timer.
        """
        cdef double seconds = max(0.0, parse_seconds(delay, "delay"))
        cdef Message msg = create_message(kind, data, NO_ENTITY_ID, self._id)
        msg.role = ROLE_TIMER
        if repeat:
            msg.period = check_repeat_period(seconds)
        with cython.critical_section(get_machine_lock(self)):
            set_user_timer(self, msg, seconds, state)
        return msg

    def time_in(self, state=None):
        """Return the game seconds since `state` was entered, excluding time spent paused or frozen.

        `state` defaults to `current`, or in a hook of a state in a parallel region, to that region's leaf.
        """
        cdef Activation activation
        with cython.critical_section(get_machine_lock(self)):
            activation = get_current_leaf(self) if state is None else resolve_activation(self, state)
            return 0.0 if activation is None else get_time_in_state(self, activation) / 1e9

    @property
    def time_scale(self):
        """The speed of this machine's clock, relative to its world's.

        It scales `dt`, timers, intervals and `time_in`, but not the delays of messages.
        """
        with cython.critical_section(get_machine_lock(self)):
            return self.extension.local_clock.scale if self.flags & MACHINE_LOCAL_CLOCK else 1.0

    @time_scale.setter
    def time_scale(self, scale):
        cdef double factor = parse_time_scale(scale, 1e6, "10**6")
        with cython.critical_section(get_machine_lock(self)):
            if factor != (self.extension.local_clock.scale if self.flags & MACHINE_LOCAL_CLOCK else 1):
                set_clock_rate(self, factor, self.flags & MACHINE_FROZEN)

    def freeze(self, seconds):
        """Suspend updates and timers, and defer messages, for `seconds` of world time (a hit-stop)."""
        cdef double duration = parse_duration(seconds, "The time to freeze")
        with cython.critical_section(get_machine_lock(self)):
            freeze_machine(self, duration)

    @property
    def frozen(self):
        """Whether the machine is currently suspended by `freeze`."""
        return self.flags & MACHINE_FROZEN != 0

    def random(self):
        """Return a float in [0, 1) from this machine's stream, which depends only on the seed and the id."""
        with cython.critical_section(get_machine_lock(self)):
            return generate_random(self)

    def observe(self, callback):
        """Call `callback(fsm, source, target)` after each transition. Return a function that unregisters it.

        `source` is None when the machine starts, and `target` is None when it stops.
        """
        cdef list cell = create_observer_cell(callback)
        with cython.critical_section(get_machine_lock(self)):
            get_writable_extension(self).observers = append_observer_cell(
                get_writable_extension(self).observers, cell
            )
        return create_observer_remover(cell)

    # Saving

    def snapshot(self):
        """Return the complete state of a standalone machine as plain data. See `World.snapshot`."""
        snapshot_machine = load_saving_module().snapshot_machine
        with cython.critical_section(get_machine_lock(self)):
            return snapshot_machine(self)

    def restore(self, snapshot, *, types=()):
        """Load `snapshot` into this machine, which must be configured like the original.

        See `World.restore`.
        """
        restore_machine = load_saving_module().restore_machine
        with cython.critical_section(get_machine_lock(self)):
            restore_machine(self, snapshot, types)

    def __reduce__(self):
        reduce_machine = load_saving_module().reduce_machine
        with cython.critical_section(get_machine_lock(self)):
            return reduce_machine(self)

    def __setstate__(self, saved):
        load_saving_module().load_machine(self, saved)

    def __copy__(self):
        raise TypeError("A machine cannot share its states with a shallow copy. Use copy.deepcopy.")

    # Queries

    def is_in(self, state):
        """Return whether `state` is active. A class also matches instances of its subclasses."""
        with cython.critical_section(get_machine_lock(self)):
            return find_matching_activation(self, resolve_state_pattern(self, state)) is not None

    def can_take(self, kind, data=None):
        """Return whether this message would trigger an edge now.

        Guards and weights are evaluated, but the machine is not modified.
        """
        cdef Message msg = create_message(kind, data, NO_ENTITY_ID, self._id)
        with cython.critical_section(get_machine_lock(self)):
            return can_take_message(self, msg)

    def explain(self):
        """Return why each edge from the active states is open or blocked. The result prints as a table."""
        with cython.critical_section(get_machine_lock(self)):
            return explain_machine(
                self,
                f"{describe_machine(self)}: {format_machine_status(self)}",
                partial(evaluate_edge_for_explain, self),
            )

    @property
    def timers(self):
        """A list of the pending timers, `after` edges and sleeps, earliest first, with paused ones last."""
        with cython.critical_section(get_machine_lock(self)):
            return get_timer_infos(self)

    @property
    def current(self):
        """The active state, or None. In a nested graph, it is the first active leaf."""
        with cython.critical_section(get_machine_lock(self)):
            return get_current_state(self)

    @property
    def path(self):
        """The path from the graph's root to `current`, such as "Melee/Chase". None if no state is active."""
        with cython.critical_section(get_machine_lock(self)):
            node, state = get_current_node(self), get_current_state(self)
            return None if state is None else node.path if is_declared(node) else get_state_name(state)

    @property
    def previous(self):
        """The source state of the most recent state change (a leaf, in a nested graph), or None."""
        with cython.critical_section(get_machine_lock(self)):
            return self._previous

    @property
    def active(self):
        """A list of the active states in declaration order, parents first, without the global state."""
        with cython.critical_section(get_machine_lock(self)):
            return get_activation_states(get_active_activations(self))

    @property
    def stack(self):
        """A list of the paused states, from the bottom of the stack up, parents first."""
        with cython.critical_section(get_machine_lock(self)):
            return (
                []
                if self.extension is None or self.extension.stack is None
                else get_activation_states(self.extension.stack)
            )

    @property
    def global_state(self):
        """The always-active state, or None. Assigning to it exits the old state and enters the new one."""
        with cython.critical_section(get_machine_lock(self)):
            return (
                resolve_global_state(self)
                if get_global_activation(self) is None
                else get_global_activation(self).state
            )

    @global_state.setter
    def global_state(self, state):
        with cython.critical_section(get_machine_lock(self)):
            run_or_defer_operation(
                self, set_global_operation, None if state is None else resolve_state(self, state), None
            )

    @property
    def running(self):
        """Whether the machine has started and has not stopped."""
        return self.flags & MACHINE_RUNNING != 0

    @property
    def message(self):
        """The message that triggered the running hook, or None. It lets `enter` read the message's data."""
        with cython.critical_section(get_machine_lock(self)):
            return self._message

    @property
    def owner(self):
        """The object that is passed to the hooks."""
        return self._owner

    @property
    def graph(self):
        """The machine's `Graph`, or None."""
        with cython.critical_section(get_machine_lock(self)):
            return None if self.node is None else self.node.compiled_graph.graph

    @property
    def id(self):
        """The machine's id in its world. Raises `NotInWorldError` before `world.add`."""
        check_in_world(self, "id")
        return self._id

    @property
    def world(self):
        """The `World` that the machine was added to. Raises `NotInWorldError` before `world.add`."""
        check_in_world(self, "world")
        return self.context

    @property
    def slot(self):
        """The machine's index into per-entity arrays. Raises `NotInWorldError` unless it is in a world."""
        check_in_world(self, "slot")
        if self._slot < 0:
            raise NotInWorldError(
                f"The {describe_machine(self)} was removed, so its slot may have been reused."
            )
        return self._slot


set_public_name(StateMachine, b"fsmcore.StateMachine")


def get_active_nodes(Machine machine not None):
    """Return the graph nodes of the active states of `machine`."""
    with cython.critical_section(get_machine_lock(machine)):
        return [(<Activation>activation).node for activation in get_active_activations(machine)]


cdef int check_in_world(Machine machine, str attribute_name) except -1:
    if not machine.flags & MACHINE_IN_WORLD:
        raise NotInWorldError(
            f"This {type(machine._owner).__name__} has no {attribute_name} until it is given to world.add."
        )
    return 0


cdef list get_activation_states(list activations):
    return [
        (<Activation>activation).state
        for activation in activations
        if (<Activation>activation).state is not None
    ]


cdef bint request_revert(Machine machine) except -1:
    cdef Node origin = get_hook_region_node(machine)
    if not can_revert(machine, origin):
        return False
    run_or_defer_operation(machine, revert_operation, None, origin)
    return True


cdef str format_machine_status(Machine machine):
    if not machine.flags & MACHINE_RUNNING:
        return (
            "removed"
            if machine.flags & MACHINE_REMOVED
            else "stopped"
            if machine.flags & MACHINE_STOPPED
            else "not started"
        )
    status = "in " + (
        ", ".join(map(get_state_name, get_activation_states(get_active_activations(machine)))) or "no state"
    )
    if machine.extension is not None and machine.extension.stack:
        status += " over " + ", ".join(map(get_state_name, get_activation_states(machine.extension.stack)))
    return status


cdef inline int request_state_change(Machine machine, Operation operation, object ref) except -1:
    """Resolve `ref`, then run or defer `operation` on it. A failed lookup leaves `machine` unchanged."""
    if machine.node is None:
        return run_or_defer_operation(machine, operation, resolve_state(machine, ref), None)
    cdef Node node = resolve_node(machine, ref)
    return run_or_defer_operation(machine, operation, resolve_node_state(machine, node, ref), node)
