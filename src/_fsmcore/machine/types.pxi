# The types that make up a machine, and their accessors.


@cython.final
cdef class ActivationExtension:
    """The optional data of an activation, such as its coroutine, interval timer and pending `done` count."""


cdef class Activation(Mailbox):
    """One state while it is active, and the owner of its timers."""


@cython.final
cdef class SubActivation(Activation):
    """An activation that is not the machine itself: that of a global, nested or paused state."""


cdef class Machine(Activation):
    """The data of a `StateMachine`."""

    def __cinit__(self):
        self._id = self._slot = -1

    def __dealloc__(self):
        # A tuple deallocates a long chain of owners without recursion. Cython's trashcan skips subclasses.
        if isinstance(self._owner, Machine):
            self._owner = (self._owner,)


cdef class MachineExtension:
    """The optional data of a machine. It is allocated lazily, because a plain flat machine needs none."""


@cython.final
cdef class MachineConfig(MachineExtension):
    """An immutable global state setting and index of `add_state` declarations."""


@cython.final
@cython.freelist(8)
cdef class OperationQueue:
    """The operations, rechecks and exceptions that are deferred until a transition ends."""

    def __cinit__(self):
        self.operations = []


@cython.final
cdef class LocalClock:
    """A machine's time scale and freeze state."""


@cython.final
cdef class BufferedMessage:
    """An unhandled message that is stored for redispatch."""


@cython.final
cdef class EdgeConstraintState:
    """A machine's cooldowns, buffered messages and retry state for blocked edges."""


cdef class MachineController:
    """The interface that receives a machine's events and drives its transitions. A `Procedure` has one."""

    cdef int start_machine(self, Machine machine) except -1:
        return 0

    cdef int on_state_changed(self, Machine machine) except -1:
        return 0

    cdef int on_run_returned(self, Machine machine) except -1:
        return 0

    cdef bint handle_error(self, Machine machine, object error) except -1:
        return False


cdef inline bint has_controller(Machine machine) noexcept:
    return machine.extension is not None and machine.extension.controller is not None


# The lazy initializers below check the field again after allocating, because allocation can run a finalizer.


cdef MachineExtension get_writable_extension(Machine machine):
    """Return `machine.extension`, after replacing None or a shared MachineConfig with a mutable copy."""
    cdef MachineExtension extension, original
    while machine.extension is None or type(machine.extension) is MachineConfig:
        original = machine.extension
        extension = copy_config(original, MachineExtension.__new__(MachineExtension))
        if machine.extension is original:
            machine.extension = extension
    return machine.extension


cdef MachineExtension prepare_config_update(Machine machine):
    """Return `machine.extension`, after replacing a MachineConfig or None with a new MachineConfig.

    The caller may assign only configuration fields, and must do so before any user code can run.
    """
    cdef MachineExtension config
    if machine.extension is None or type(machine.extension) is MachineConfig:
        config = MachineConfig.__new__(MachineConfig)
        if machine.extension is None or type(machine.extension) is MachineConfig:
            machine.extension = copy_config(machine.extension, config)
    return machine.extension


cdef MachineExtension copy_config(MachineExtension source, MachineExtension target):
    """Copy the configuration fields of `source`, which may be None, and return `target`."""
    if source is not None:
        target.state_index, target.declared_states = source.state_index, source.declared_states
        target.global_state, target.initial_global_state = source.global_state, source.initial_global_state
    return target


cdef int set_state_index(Machine machine, StateIndex state_index) except -1:
    cdef MachineExtension extension = prepare_config_update(machine)
    extension.state_index, extension.declared_states = (
        state_index,
        None if state_index is None else state_index.declared_states,
    )
    return 0


cdef inline bint has_shared_global(Machine machine) noexcept:
    return machine.global_activation is not None and machine.global_activation.machine is None


cdef Activation get_writable_global(Machine machine):
    """Return the global activation, copied first if it is shared, so it can be modified or own timers."""
    cdef SubActivation sub_activation, shared
    while has_shared_global(machine):
        shared = machine.global_activation
        sub_activation = create_sub_activation(machine, None, shared.state, shared.hooks)
        sub_activation.entry_time = shared.entry_time
        if machine.global_activation is shared:
            machine.global_activation = sub_activation
    return machine.global_activation


cdef OperationQueue ensure_operation_queue(Machine machine):
    cdef MachineExtension extension = get_writable_extension(machine)
    if extension.operation_queue is None:
        operation_queue = OperationQueue.__new__(OperationQueue)
        if extension.operation_queue is None:
            extension.operation_queue = operation_queue
    machine.flags |= MACHINE_HAS_DEFERRED
    return extension.operation_queue


cdef inline EdgeConstraintState ensure_constraint_state(Machine machine):
    cdef MachineExtension extension = get_writable_extension(machine)
    if extension.constraint_state is None:
        constraint_state = EdgeConstraintState.__new__(EdgeConstraintState)
        if extension.constraint_state is None:
            extension.constraint_state = constraint_state
    return extension.constraint_state


cdef inline bint has_constraint_state(Machine machine) noexcept:
    return machine.extension is not None and machine.extension.constraint_state is not None


cdef ActivationExtension ensure_activation_extension(Machine machine, Activation activation):
    cdef ActivationExtension activation_extension = get_activation_extension(machine, activation)
    if activation_extension is None:
        activation_extension = ActivationExtension.__new__(ActivationExtension)
        if activation is machine:
            get_writable_extension(machine).activation_extension = activation_extension
        else:
            (<SubActivation>activation).activation_extension = activation_extension
    return activation_extension


cdef inline RuntimeContext ensure_context(Machine machine):
    """Return `machine.context`, creating it if necessary. The context may have no queue yet."""
    if machine.context is None:
        context = create_clock_only_context()
        if machine.context is None:
            machine.context = context
    return machine.context


cdef inline RuntimeContext ensure_context_with_queue(Machine machine):
    if unlikely(is_queue_missing(machine)):
        ensure_context_queue(ensure_context(machine))
    return machine.context


cdef inline bint is_queue_missing(Machine machine) noexcept:
    return machine.context is None or machine.context.queue is EMPTY_QUEUE


cdef list get_active_activations(Machine machine):
    """Return the activations of the top stack level, parents first. The caller must not modify the list."""
    if machine.flags & MACHINE_NESTED:
        return machine.extension.active
    return [] if machine.state is None else [machine]


cdef list get_updated_activations(Machine machine):
    """Return the activations that receive updates: the top stack level, then the global state."""
    global_activation = get_global_activation(machine)
    return (
        get_active_activations(machine)
        if global_activation is None
        else get_active_activations(machine) + [global_activation]
    )


cdef list get_all_activations(Machine machine):
    return get_updated_activations(machine) + (
        [] if machine.extension is None or machine.extension.stack is None else machine.extension.stack
    )


cdef Activation get_first_leaf(Machine machine):
    """Return the activation of `current`. During a transition, return the deepest one entered, or None."""
    cdef SubActivation sub_activation, leaf = None
    if not machine.flags & MACHINE_NESTED and machine.state is not None:
        return machine
    if not machine.flags & MACHINE_NESTED:
        return None
    for sub_activation in machine.extension.active:
        if sub_activation.parent is not leaf:
            break
        leaf = sub_activation
    return leaf


cdef inline Py_ssize_t bisect_activations(list sub_activations, int index) noexcept:
    """Return the insertion point for node index `index` in `sub_activations`, which are in document order."""
    cdef Py_ssize_t middle, low = 0, high = get_list_size(<PyObject*>sub_activations)
    while high - low > 8:  # A linear scan is faster for short ranges, because its loads are independent.
        middle = (low + high) >> 1
        if (<SubActivation>get_list_item(<PyObject*>sub_activations, middle)).node.index < index:
            low = middle + 1
        else:
            high = middle
    while low < high and (<SubActivation>get_list_item(<PyObject*>sub_activations, low)).node.index < index:
        low += 1
    return low


cdef inline SubActivation find_sub_activation(list sub_activations, Node node):
    cdef Py_ssize_t position = bisect_activations(sub_activations, node.index)
    if (
        position < len(sub_activations)
        and (<SubActivation>get_list_item(<PyObject*>sub_activations, position)).node is node
    ):
        return <SubActivation>get_list_item(<PyObject*>sub_activations, position)
    return None


cdef inline Activation find_node_activation(Machine machine, Node node):
    """Return the activation of `node` in the top stack level, or None."""
    if machine.flags & MACHINE_NESTED:
        return find_sub_activation(machine.extension.active, node)
    if machine.node is node:
        return machine
    return None


cdef str describe_machine(Machine machine):
    owner = type(machine._owner).__name__
    return f"entity {machine._id} ({owner})" if machine.flags & MACHINE_IN_WORLD else f"a standalone {owner}"


cdef double generate_random(Machine machine) except -1:
    """Return the next value of the machine's deterministic random stream."""
    cdef MachineExtension extension = get_writable_extension(machine)
    extension.random_counter += 1
    return get_random_value(
        0 if machine.context is None else machine.context.seed, machine._id, extension.random_counter - 1
    )


cdef inline object get_current_state(Machine machine):
    if not machine.flags & MACHINE_NESTED:
        return machine.state
    cdef Activation leaf = get_first_leaf(machine)
    return None if leaf is None else leaf.state


cdef Node get_current_node(Machine machine):
    cdef Activation leaf = get_first_leaf(machine)
    return None if leaf is None else leaf.node


cdef inline bint has_activation_extension(Machine machine, Activation activation) noexcept:
    if activation is not machine:
        return (<SubActivation>activation).activation_extension is not None
    return machine.extension is not None and machine.extension.activation_extension is not None


cdef inline PyObject* borrow_activation_extension(Machine machine, Activation activation) noexcept:
    if not has_activation_extension(machine, activation):
        return NULL
    return (
        <PyObject*>machine.extension.activation_extension
        if activation is machine
        else <PyObject*>(<SubActivation>activation).activation_extension
    )


cdef inline ActivationExtension get_activation_extension(Machine machine, Activation activation):
    cdef PyObject* activation_extension = borrow_activation_extension(machine, activation)
    if activation_extension == NULL:
        return None
    return <ActivationExtension>activation_extension


cdef inline Machine get_activation_machine(Activation activation):
    if type(activation) is SubActivation:
        return (<SubActivation>activation).machine
    return <Machine>activation


cdef inline bint is_activation_active(Machine machine, Activation activation) noexcept:
    return activation.state is not None and (activation is machine or not (<SubActivation>activation).paused)


cdef inline Activation get_global_activation(Machine machine):
    return machine.global_activation


# Allocating an activation costs as much as a hook call, so builds with the GIL use a free list.
cdef PyObject* activation_free_list[16]
cdef int free_activation_count = 0


cdef inline SubActivation create_sub_activation(Machine machine, Node node, object state, HookCache hooks):
    global free_activation_count
    cdef SubActivation sub_activation
    if not FREE_THREADED and free_activation_count:
        free_activation_count -= 1
        sub_activation = <SubActivation>activation_free_list[free_activation_count]
        decref(<PyObject*>sub_activation)
    else:
        sub_activation = SubActivation.__new__(SubActivation)
    sub_activation.machine = machine
    sub_activation.node = node
    sub_activation.state = state
    sub_activation.hooks = hooks
    return sub_activation


cdef inline void release_sub_activation(PyObject* sub_activation) noexcept:
    """Release a reference to an exited activation, and put it in the free list if that was the last one."""
    global free_activation_count
    if not FREE_THREADED and get_refcount(sub_activation) == 1:
        (<SubActivation>sub_activation).machine = None
        (<SubActivation>sub_activation).parent = None
        (<SubActivation>sub_activation).node = None
        (<SubActivation>sub_activation).hooks = None
        if (<SubActivation>sub_activation).activation_extension is not None:
            (<SubActivation>sub_activation).activation_extension = None
        if (<SubActivation>sub_activation).previous_state is not None:
            (<SubActivation>sub_activation).previous_state = None
        (<SubActivation>sub_activation).paused = False
        if free_activation_count < 16 and get_refcount(sub_activation) == 1:
            activation_free_list[free_activation_count] = sub_activation
            free_activation_count += 1
            return
    decref(sub_activation)
