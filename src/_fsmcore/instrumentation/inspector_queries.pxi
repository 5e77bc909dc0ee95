# The queries that an inspector runs on a world between frames.


cdef list get_machine_slots(object world):
    """Return the machines of `world`, which is a world or a `StandaloneRegistry`. Free slots are None."""
    return (
        (<StandaloneRegistry>world).list_machines()
        if type(world) is StandaloneRegistry
        else (<WorldData?>world).entity_table.machines
    )


def list_idle_worlds():
    """Return (world, frames run) for each idle world that only the current thread has updated."""
    cdef WorldData world
    cdef unsigned long thread_id = PyThread_get_thread_ident()
    idle_worlds = []
    for weak_ref in updated_worlds.copy().values():
        world = weak_ref()
        if world is not None and world.update_thread == thread_id and not world.nesting_depth:
            idle_worlds.append((world, world.frame_count - world.first_frame))
    return idle_worlds


def get_context_time(Machine machine not None):
    """Return the time in seconds of the world of `machine`, or of its own context if it is standalone."""
    return get_context_seconds(machine.context)


def count_machines_by_state(world not None):
    """Count the non-swarm machines as {graph or None: {path: count}}. The path None holds the total."""
    cdef dict buffer_by_graph = {}, counts = {}
    cdef CompiledGraph compiled_graph = None
    cdef Machine machine
    cdef int64_t* node_counts = NULL
    cdef Py_ssize_t slot
    cdef Activation activation
    cdef UndeclaredStateCounter undeclared_counter = UndeclaredStateCounter(counts)
    machines = get_machine_slots(world)
    for slot, machine in enumerate(machines):
        prefetch_machines(<PyObject*>machines, slot)
        if machine is None:
            continue
        if machine.node is None:
            undeclared_counter.add_state(None, machine.state, True)
            continue
        if machine.node.compiled_graph is not compiled_graph:
            compiled_graph = machine.node.compiled_graph
            if compiled_graph not in buffer_by_graph:
                buffer_by_graph[compiled_graph] = bytearray(len(compiled_graph.nodes) * sizeof(int64_t))
            node_counts = <int64_t*><char*><bytearray>buffer_by_graph[compiled_graph]
        node_counts[0] += 1
        if not machine.flags & MACHINE_NESTED:
            count_activation(machine, node_counts, undeclared_counter)
            continue
        for activation in machine.extension.active:
            count_activation(activation, node_counts, undeclared_counter)
    undeclared_counter.flush_counts()
    for compiled_graph, count_buffer in buffer_by_graph.items():
        node_counts = <int64_t*><char*><bytearray>count_buffer
        for slot in range(compiled_graph.undeclared_node.index):
            add_path_count(
                counts,
                compiled_graph.graph,
                (<Node>compiled_graph.nodes[slot]).path if slot else None,
                node_counts[slot],
            )
    return counts


cdef inline int count_activation(
    Activation activation, int64_t* node_counts, UndeclaredStateCounter undeclared_counter
) except -1:
    if activation.state is not None and activation.node.declared is None:
        return undeclared_counter.add_state(activation.node.compiled_graph.graph, activation.state, False)
    node_counts[activation.node.index] += activation.state is not None
    return 0


@cython.final
@cython.internal
cdef class UndeclaredStateCounter:
    """A counter for states that no graph declares. Name lookup is slow, so it waits for `flush_counts`."""

    cdef dict counts
    cdef dict counters  # (graph address, state address) -> (graph, state, MachineCounter)
    cdef PyObject* cached_states[ADDRESS_CACHE_SIZE]
    cdef PyObject* cached_counters[ADDRESS_CACHE_SIZE]
    cdef int64_t graphless_count

    def __cinit__(self, dict counts):
        self.counts, self.counters = counts, {}

    cdef inline int add_state(self, graph, state, bint is_graphless) except -1:
        cdef size_t cache_index = (<size_t><PyObject*>state >> 4) % ADDRESS_CACHE_SIZE
        self.graphless_count += is_graphless
        if is_graphless and self.cached_states[cache_index] == <PyObject*>state:
            (<MachineCounter>self.cached_counters[cache_index]).machine_count += 1
            return 0
        key = <size_t><PyObject*>graph, <size_t><PyObject*>state
        cdef MachineCounter counter = self.counters.setdefault(
            key, (graph, state, MachineCounter.__new__(MachineCounter))
        )[2]
        counter.machine_count += 1
        if is_graphless:
            self.cached_states[cache_index], self.cached_counters[cache_index] = (
                <PyObject*>state,
                <PyObject*>counter,
            )
        return 0

    cdef int flush_counts(self) except -1:
        add_path_count(self.counts, None, None, self.graphless_count)
        for graph, state, counter in self.counters.values():
            if state is not None:
                add_path_count(
                    self.counts, graph, get_state_label(state), (<MachineCounter>counter).machine_count
                )
        return 0


cdef int add_path_count(dict counts, graph, path, int64_t count) except -1:
    if count:
        count_by_path = counts.setdefault(graph, {})
        count_by_path[path] = count_by_path.get(path, 0) + count
    return 0


def get_swarm_populations(WorldData world not None):
    """Return the member count of each state of each swarm, in declaration order."""
    return (
        []
        if world.swarm_registry is None
        else [count for _, count in world.swarm_registry.list_populations()]
    )


def list_machines_in_state(world not None, graph, path, Py_ssize_t offset, Py_ssize_t limit):
    """Return up to `limit` machines of `graph` that are in the state `path`, skipping the first `offset`.

    A `graph` of None selects machines without a graph. A `path` of None selects every state.
    """
    cdef list machines = []
    cdef Machine machine
    for machine in get_machine_slots(world):
        if len(machines) == limit:
            break
        if (
            machine is not None
            and (None if machine.node is None else machine.node.compiled_graph.graph) is graph
        ):
            if path is None or has_active_path(machine, path):
                offset -= 1
                if offset < 0:
                    machines.append(machine)
    return machines


cdef inline bint has_active_path(Machine machine, object path) except -1:
    if not machine.flags & MACHINE_NESTED:
        return get_activation_path(machine) == path
    return any([get_activation_path(activation) == path for activation in machine.extension.active])


def find_nonswarm_machine(WorldData world not None, int64_t id):
    """Return the machine with `id`, or None if there is none or `id` belongs to a swarm member."""
    return lookup_machine_by_id(world, id)


def get_state_paths(Machine machine not None):
    """Return (path, seconds in state) for each active state, and (stack level, path) for each paused one."""
    cdef int64_t now = get_machine_time(machine)
    active = [
        (get_activation_path(activation), max(now - (<Activation>activation).entry_time, 0) / 1e9)
        for activation in get_active_activations(machine)
    ]
    paused = () if machine.extension is None else machine.extension.stack or ()
    return active, [
        ((<SubActivation>sub_activation).stack_level, get_activation_path(sub_activation))
        for sub_activation in paused
    ]


def list_buffered_messages(Machine machine not None):
    """Return (message, seconds left) for buffered messages, then (message, None) for freeze-deferred ones."""
    cdef BufferedMessage buffered_message
    cdef list messages = []
    for buffered_message in (
        machine.extension.constraint_state.buffered_messages if has_buffered_messages(machine) else ()
    ):
        if get_seconds_until(buffered_message.expiry_time, get_machine_time(machine)):
            messages.append(
                (
                    buffered_message.message,
                    get_seconds_until(buffered_message.expiry_time, get_machine_time(machine)),
                )
            )
    return messages + [
        (msg, None)
        for msg in (
            machine.extension.local_clock.deferred_messages or ()
            if machine.flags & MACHINE_LOCAL_CLOCK
            else ()
        )
    ]


def explain_with_guard_results(Machine machine not None, get_guard_result):
    """Return the result of `explain`, with guards evaluated by `get_guard_result(edge, weights)`."""
    return explain_machine(machine, describe_machine(machine), get_guard_result)
