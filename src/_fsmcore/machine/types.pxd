cdef enum MachineFlag:
    # Configuration flags.
    MACHINE_NESTED = 1 << 0  # The active states are in `extension.active`.
    MACHINE_NEEDS_POLLING = 1 << 1  # The graph has `when` edges or hold predicates.
    MACHINE_OWNER_INTERCEPTS = 1 << 2  # The owner is an Entity, whose `handle_message` may run first.
    MACHINE_NEEDS_RECHECKS = 1 << 3  # There are buffer rules, `always` edges or edge constraints.
    MACHINE_CONFIG_MASK = (1 << 4) - 1  # The flags above, which only binding a new graph clears.
    # Lifecycle flags.
    MACHINE_RUNNING = 1 << 4
    MACHINE_STOPPED = 1 << 5
    MACHINE_IN_WORLD = 1 << 6  # `context` is a World.
    # The machine is in its world's schedule. If it is added during a frame, this is set when the frame ends.
    MACHINE_SCHEDULED = 1 << 7
    MACHINE_REMOVED = 1 << 8
    # Execution flags.
    MACHINE_IN_TRANSITION = 1 << 9  # A transition is running, so new operations are deferred.
    MACHINE_HAS_DEFERRED = 1 << 10  # `extension.operation_queue` holds operations, checks or exceptions.
    MACHINE_DRAINING = 1 << 11
    MACHINE_IN_HOOK = 1 << 12  # One of the machine's hooks is running.
    MACHINE_EXITING = 1 << 13  # A state's exit code is running.
    MACHINE_STATE_CHANGED = 1 << 14  # The state has changed since this flag was last cleared.
    MACHINE_ENTER_FAILED = 1 << 15  # The controller handled an exception from `enter`; `run` must not start.
    MACHINE_DISPATCHED = 1 << 16  # `Entity.handle_message` has passed the current message to the states.
    MACHINE_IN_ACTION = 1 << 17  # An edge's action is running, after the exits and before the entries.
    MACHINE_LOCAL_CLOCK = 1 << 18  # `extension.local_clock` is set.
    MACHINE_FROZEN = 1 << 19
    MACHINE_DEFERS_MESSAGES = 1 << 20  # The machine is frozen, or has undelivered messages from a freeze.
    # The machine was removed, and its world periodically checks whether user code still references it.
    MACHINE_STILL_REFERENCED = 1 << 21
    # No hook has received the current message since the `always` edges were last evaluated.
    MACHINE_ALWAYS_TRIED = 1 << 22
    MACHINE_POLLED = 1 << 23  # A condition, guard or weight was evaluated since this flag was last cleared.
    MACHINE_IN_GLOBAL_HOOK = 1 << 24  # The running hook belongs to the global state.
    MACHINE_PLACEHOLDER = 1 << 25  # The machine only serves a swarm's queries about a node, and runs no hook.
    MACHINE_EXECUTING_MASK = MACHINE_IN_TRANSITION | MACHINE_IN_HOOK | MACHINE_DRAINING

cdef enum:
    MAX_OPERATION_DEPTH = 10_000  # The longest chain of operations in which each one deferred the next.
    # The limit on the total, plus 16 per entity in the world. It stops branching chains, which stay shallow.
    MAX_DEFERRED_OPERATIONS = 1_000_000
    LOOP_TRACE_LENGTH = 48  # The number of final operations whose states are recorded for the loop error.
    MAX_STACK_LEVELS = 1024
    GLOBAL_HOOK_SCOPE = -1


@cython.final
cdef class ActivationExtension:
    cdef Task task
    cdef bint has_inherited_timers  # Some timers may be flagged MESSAGE_FROM_PREVIOUS_RUN.
    cdef Message interval_timer
    cdef int64_t last_update_time
    cdef bint is_update_due  # The state's interval has elapsed.
    cdef int pending_done_count  # The completions for which the `done` edges have not been evaluated yet.
    cdef bint is_hold_released  # The hold predicate has returned true.
    cdef list overdue_edges  # The `after` and `done` edges that were blocked when they became due.
    cdef int64_t entry_sequence  # `EdgeConstraintState.entry_count` when the state was entered or resumed.
    cdef tuple batch_ages  # While paused: nanoseconds from the batch's last call and due time to the pause.


# Before `enter` and after `exit`, `state` is None and `hooks` is stale.
cdef class Activation(Mailbox):
    cdef object state
    cdef HookCache hooks
    cdef Node node
    cdef int64_t entry_time


@cython.final
cdef class SubActivation(Activation):
    cdef Machine machine  # None in a global activation that several machines share.
    cdef SubActivation parent
    cdef ActivationExtension activation_extension
    cdef bint paused
    cdef int stack_level  # Valid only while `paused` is set.
    cdef int64_t paused_at
    cdef object previous_state  # For a leaf in a parallel region: the target of `revert` in that region.
    cdef int32_t previous_node_index


# A flat machine is the activation of its current state, so that it is one small object. `node` is None
# without a graph, and the graph's root while the machine is nested or in no state.
cdef class Machine(Activation):
    cdef object _owner
    cdef SubActivation global_activation  # Requires `extension`. Modify it through `get_writable_global`.
    cdef MachineExtension extension
    cdef uint32_t flags
    cdef int32_t _slot
    cdef RuntimeContext context
    cdef Message _message
    cdef object _previous
    cdef int32_t previous_node_index  # The index of the node of `_previous` in `CompiledGraph.nodes`.
    cdef uint32_t message_scope_depth  # The number of `begin_message_scope` calls that have not ended.
    cdef object initial
    cdef int64_t _id
    cdef object __weakref__


# Modify it only through `get_writable_extension` or `prepare_config_update`, since it may be a MachineConfig.
cdef class MachineExtension:
    cdef ActivationExtension activation_extension  # Used when the machine is its own activation.
    cdef int hook_scope  # In a nested machine, a positive value is the node index of the running hook.
    cdef int paused_level_count
    cdef list active  # Activations in document order. The list is copied on write, so iteration is safe.
    cdef list observers
    cdef MachineController controller
    # For a procedure: the latest step, and the number of leading `declared_states` that are steps.
    cdef int step_index, step_count
    cdef list stack  # The paused activations, bottom level first.
    cdef dict history  # Node -> the leaves that were last active below it.
    cdef list previous_stack  # Two items per paused level: `_previous` and its node index before the push.
    cdef list entering  # During a transition: the activations to enter, if any of them already has timers.
    cdef OperationQueue operation_queue
    cdef LocalClock local_clock
    cdef EdgeConstraintState constraint_state
    cdef uint64_t random_counter  # The number of random values generated so far.
    cdef dict unshared_states  # `get_unshared_key` -> this machine's instance, for `shared = False`.
    cdef dict subscribed_kinds  # Used as an ordered set.
    cdef bint finished  # Used only by a procedure.
    # The configuration fields, which are the only ones that a MachineConfig sets.
    cdef StateIndex state_index  # Indexes `declared_states`.
    cdef list declared_states  # The arguments of `add_state`.
    cdef object global_state  # The unresolved state reference.
    cdef object initial_global_state  # The constructor's `global_state` argument.


# The `extension` of machines that have a configuration and no other optional data. It is immutable, so any
# number of machines can share one. As a subclass it needs no pointer in Machine and no branch in readers.
@cython.final
cdef class MachineConfig(MachineExtension):
    pass


# The rechecks that a machine may have pending, in order of priority.
cdef enum PendingCheck:
    CHECK_ALWAYS_EDGES = 1
    CHECK_OVERDUE_EDGES = 2
    CHECK_BUFFERED_MESSAGES = 4


@cython.final
cdef class OperationQueue:
    cdef list operations
    cdef Py_ssize_t executed_count  # The number of `operations` that have run.
    cdef Py_ssize_t depth  # The chain depth of the running operation.
    cdef Py_ssize_t last_change_end  # One past the index of the last operation that will set `previous`.
    cdef Py_ssize_t predicted_count  # The number of `operations` that `predicted_level_count` includes.
    cdef int predicted_level_count
    cdef list deferred_errors
    cdef int pending_checks  # A bit mask of PendingCheck values.
    cdef bint is_dispatching  # The running operation delivers a message, whose hooks change state directly.


# A scaled or frozen machine's clock. It reads `base_local_time` when its context reads `base_context_time`.
@cython.final
cdef class LocalClock:
    cdef double scale
    cdef double rate  # Equal to `scale`, or 0 while the machine is frozen.
    cdef int64_t base_local_time, base_context_time
    cdef int64_t rate_change_frame_end  # The end time of the frame in which `rate` last changed.
    cdef double accrued_dt_fraction  # The fraction of that frame's `dt` that accrued before the change.
    cdef int64_t frozen_from, frozen_until
    cdef Message unfreeze_timer
    cdef object deferred_messages  # A deque of the messages that arrived during the freeze.


@cython.final
cdef class BufferedMessage:
    cdef Message message
    cdef int64_t expiry_time
    cdef int64_t dispatched_sequence  # States with `entry_sequence` up to this value have received it.
    cdef Node timer_owner  # Set if the message is a timer of a state in a parallel region.


@cython.final
cdef class EdgeConstraintState:
    cdef dict cooldown_end_times  # Cooldown -> its end time on the machine's clock.
    cdef Message retry_timer  # Expires when the earliest blocked edge that needs a retry becomes ready.
    cdef int64_t retry_time
    cdef bint has_overdue  # Some active or paused state may have overdue edges.
    cdef int first_overdue_index  # No active state with a lower node index has overdue edges.
    cdef list buffer_rules  # (kind, nanoseconds) tuples, newest first.
    cdef list buffered_messages  # Oldest first.
    cdef int64_t entry_count  # The number of states entered or resumed while messages are buffered.
    cdef BufferedMessage current_buffered
    cdef Message current_timer  # The timer being delivered, if its state is in a parallel region.
    cdef Node timer_owner  # The node of the state that owns `current_timer`.
    # The last redispatch evaluated no guard, so another would give the same result.
    cdef bint skip_redispatch


cdef class MachineController:
    cdef int start_machine(self, Machine machine) except -1
    cdef int on_state_changed(self, Machine machine) except -1
    cdef int on_run_returned(self, Machine machine) except -1
    cdef bint handle_error(self, Machine machine, object error) except -1


# An operation on a machine, which can be deferred. For most operations, `operand` is the state at `node`.
ctypedef int (*Operation)(Machine machine, object operand, Node node) except -1
