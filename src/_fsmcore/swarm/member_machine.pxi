# The Python interface of a member: the field descriptors of a view, and the view's `fsm`.


cdef int64_t get_valid_row(MemberData member) except -1:
    if member.swarm.layout.id_table.ids[member.row] != member._id:
        raise UnknownEntityError(
            f"Member {member._id} of the swarm of {member.swarm.owner_name} was removed, and its row is free."
        )
    return member.row


cdef SwarmNode* get_member_active_node(MemberData member) except? NULL:
    """Return the deepest active node of `member`, or the root if no state is active."""
    cdef SwarmData swarm = member.swarm
    check_owner_thread(swarm.manager.world)
    cdef WorkerContext* worker = find_worker_in_python(swarm, member.row)
    if swarm.layout.id_table.ids[member.row] != member._id:
        return swarm.layout.nodes
    if worker != NULL and worker.row == member.row:
        return swarm.layout.nodes if worker.active_node == NULL else worker.active_node
    cdef int leaf = swarm.layout.state[member.row]
    return swarm.layout.nodes if leaf < 0 else swarm.layout.leaves[leaf]


cdef SwarmNode* get_running_hook_node(MemberData member) noexcept:
    """Return the node whose hook is running for `member`, or NULL."""
    cdef WorkerContext* worker = find_worker_in_python(member.swarm, member.row)
    return NULL if worker == NULL or worker.hook == NULL else worker.hook.node


@cython.final
cdef class ColumnDescriptor:
    """A descriptor that exposes a column as an attribute of member views."""

    cdef object column
    cdef object convert  # validates and converts an assigned value

    def __init__(self, column, convert):
        self.column, self.convert = column, convert

    def __get__(self, view, cls):
        if view is None:
            return self
        return self.column.item(get_valid_row(<MemberData?>view.fsm))

    def __set__(self, view, value):
        self.column[get_valid_row(<MemberData?>view.fsm)] = self.convert(value)


@cython.final
cdef class MemberMachine(MemberData):
    """The `fsm` of a swarm's member. It supports a subset of the `StateMachine` interface."""

    def __init__(self):
        raise TypeError("MemberMachine cannot be instantiated directly. Use world[id].fsm.")

    def __getattr__(self, name):
        if not name.startswith("_") and hasattr(StateMachine, name):
            raise UsageError(f"A swarm's member has no fsm.{name}. Use an ordinary entity where you need it.")
        raise AttributeError(f"A member's machine has no attribute {name!r}.")

    def __setattr__(self, name, value):
        raise UsageError(f"A swarm's member cannot set fsm.{name}. Use an ordinary entity where you need it.")

    def __repr__(self):
        try:
            status = ", ".join(map(get_state_name, self.active))
        except UsageError:
            status = "use by another thread"
        status = f"in {status}" if status else "removed"
        return f"<machine of member {self._id} ({self.swarm.owner_name}): {status}>"

    def __eq__(self, other):
        return (
            type(other) is MemberMachine and (<MemberData>other).swarm is self.swarm and other.id == self._id
        )

    def __hash__(self):
        return hash(self._id)

    def __reduce__(self):
        return find_member_machine, (self.swarm.public_swarm, self.row, self._id)

    def change_state(self, state, *, bint clear_stack=False):
        """Exit the current state and enter `state`. In the member's own hook, this happens on return."""
        with cython.critical_section(self.swarm.manager.world.queue):
            acquire_world(self.swarm.manager.world)
            try:
                target = resolve_swarm_node(self.swarm.plan, state, get_running_hook_node(self))
                if find_member_row(self.swarm, self._id) >= 0:
                    run_single_request(self.swarm, self.row, REQUEST_CHANGE, target)
            finally:
                release_world(self.swarm.manager.world)

    def send(self, kind, data=None):
        """Dispatch a message to the active states, and return the `Message`."""
        return self.swarm.manager.world.send(self._id, kind, data)

    def tell(self, receiver, kind, data=None, *, delay=0.0):
        """Send a message from this member. In its own hook, return None and send when the hook returns."""
        cdef WorldData world = self.swarm.manager.world
        check_owner_thread(world)
        cdef WorkerContext* worker = find_worker_in_python(self.swarm, self.row)
        if worker == NULL or worker.hook == NULL:
            return world.send(receiver, kind, data, sender=self._id, delay=delay)
        cdef SwarmMessage message = create_swarm_message(
            check_message_kind(kind), data, self._id, resolve_entity_id(world, receiver)
        )
        cdef double seconds = parse_seconds(delay, "delay")
        cdef MemberRequest* effect = record_effect(worker, self.row, REQUEST_SEND, NULL)
        effect.message, effect.delay = message, seconds

    def is_in(self, state):
        """Return whether `state` is active. For a class, an instance of any subclass matches."""
        with cython.critical_section(self.swarm.manager.world.queue):
            return (
                compute_match_depth(
                    self.swarm.plan, get_member_active_node(self).index, state, get_running_hook_node(self)
                )
                >= 0
            )

    def time_in(self, state=None):
        """Return the game seconds since `state` (by default, `current`) was entered."""
        cdef SwarmNode* active_node = get_member_active_node(self)
        cdef int depth = active_node.depth
        if state is not None:
            depth = compute_match_depth(
                self.swarm.plan, active_node.index, state, get_running_hook_node(self)
            )
        if depth < 0:
            raise ValueError(
                f"{get_state_name(state)!r} is not active in member {self._id}. Check with is_in first."
            )
        cdef int64_t now = self.swarm.manager.world.clock.now
        return max(now - active_node.path[depth].entry_times[self.row], 0) / 1e9 if depth else 0.0

    def explain(self):
        """Report why each edge from the active states would or would not be taken now, as a table."""
        return self._explain(partial(evaluate_member_edge, self))

    def _explain(self, evaluate_edge):
        status = ", ".join(map(get_state_name, self.active))
        heading = f"member {self._id} ({self.swarm.owner_name}): {f'in {status}' if status else 'removed'}"
        with cython.critical_section(self.swarm.manager.world.queue):
            return explain_member(self, get_member_active_node(self), heading, evaluate_edge)

    def _timers(self):
        with cython.critical_section(self.swarm.manager.world.queue):
            return list_member_timers(self, get_member_active_node(self))

    def random(self):
        """Return a float in [0, 1) from this member's stream, which depends only on the seed and the id."""
        with cython.critical_section(self.swarm.manager.world.queue):
            check_owner_thread(self.swarm.manager.world)
            ensure_random_counts(self.swarm)
            return draw_member_random(&self.swarm.layout, self.swarm.manager.world.seed, get_valid_row(self))

    @property
    def current(self):
        """The active leaf, or None once the member is removed."""
        return self.swarm.plan.instances[get_member_active_node(self).index]

    @property
    def active(self):
        """A list of the active states, parents first."""
        cdef SwarmNode* active_node = get_member_active_node(self)
        cdef int depth
        return [
            self.swarm.plan.instances[active_node.path[depth].index]
            for depth in range(1, active_node.depth + 1)
        ]

    @property
    def path(self):
        """The names from the top of the graph down to `current`, or None."""
        cdef SwarmNode* active_node = get_member_active_node(self)
        return self.swarm.plan.compiled_graph.nodes[active_node.index].path if active_node.depth else None

    @property
    def owner(self):
        """A view of the member's row."""
        return create_member_view(self)

    @property
    def id(self):
        """The member's entity id in its world."""
        return self._id

    @property
    def world(self):
        """The world that contains the member's swarm."""
        return self.swarm.manager.world

    @property
    def graph(self):
        """The `Graph` that the member runs."""
        return self.swarm.plan.compiled_graph.graph


def get_member_machine(swarm, int64_t row, int64_t id):
    """Return the machine of the member `id` in `row`. The member may have been removed."""
    cdef SwarmData backend = swarm._backend
    if not 0 <= row < backend.capacity:
        raise ValueError(f"The swarm has no row {row}.")
    cdef MemberData member = create_member_machine(backend, row)
    member._id = id
    return member


cdef MemberData allocate_member_machine():
    return MemberMachine.__new__(MemberMachine)
