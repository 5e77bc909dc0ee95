# The C data structures of the swarm executor, including those that compiled hooks access.

cdef enum:
    BLOCK_ROWS = 2048  # rows that run all their hooks together, while they are in the cache
    BLOCK_WORDS = 32  # 64-bit words in a block's row mask
    BATCH_CAPACITY = 64  # rows that take a transition together
    MAX_BATCHES = 64
    DEADLINE_TICK_BITS = 22  # a tick of coarse deadlines and message buckets is about 4 ms
    MIN_DUE_ROW_COUNT = 256  # due rows to collect before processing, so that prefetching is effective
    MAX_PREFETCH_COLUMNS = 10  # per row
    ROW_PREFETCH_DISTANCE = 8  # loop iterations that cover the memory latency
    DEPTH_UNCHANGED = 1000  # deeper than any state

# A kernel's return value: its truth value in bit 0, and above that the code of its last request, if simple.
cdef enum:
    OUTCOME_TRUE = 1
    OUTCOME_REQUEST_SHIFT = 1
    REMOVE_REQUEST_CODE = 1  # a code of 2 or more is a state change to the symbol `code - 2`

# The operations that can be requested for a member.
cdef enum RequestType:
    REQUEST_CHANGE
    REQUEST_CHANGE_IF_INACTIVE
    REQUEST_REMOVE
    REQUEST_SEND
    REQUEST_HOOK_FAILED  # only marks that the hook raised
    REQUEST_DISPATCH
    REQUEST_TAKE_EDGE
    REQUEST_TRY_DONE

cdef enum PayloadType:
    PAYLOAD_NONE
    PAYLOAD_FLOAT
    PAYLOAD_INT
    PAYLOAD_BOOL

# The flags of a timer or a message. The low bits hold the length of its chain of delays in this frame.
cdef enum EventFlag:
    EVENT_CHAIN_MASK = 2047
    EVENT_SHORT_DELAY = 2048
    EVENT_NEXT_FRAME = 4096  # deferred to the next frame
    EVENT_OVERDUE = 8192  # `not_before` blocked the edge when it was tried
    EVENT_ORDERED_BY_TIME = 16384
    EVENT_UNDELIVERABLE = 32768
    EVENT_CLAMPED = 65536  # a short delay was raised to the minimum, because there are no frames
    EVENT_ALL_FLAGS = 2 * EVENT_CLAMPED - 1

# Added to the due time of a timer that must not fire yet.
cdef int64_t DISABLED_TIMER_OFFSET = <int64_t>1 << 61


cdef struct Vector:
    char* items
    Py_ssize_t count, capacity


# Equal kinds have equal keys. `family` is twice the Enum class's number (0 if none), plus 1 for an int.
cdef struct KindCode:
    int64_t key
    int64_t family


# A message as a C value, without a Python object.
cdef struct SwarmMessage:
    KindCode kind
    int64_t sender
    double data
    int64_t receiver
    int64_t due
    double carry
    int64_t sequence  # orders it against the receiver's timers: a sequence number, or the send time
    int32_t payload_type
    int32_t flags


cdef struct ScheduledMessage:
    SwarmMessage message
    uint64_t order


# The header for the messages that are due in one tick, which follow it in memory.
cdef struct MessageBucket:
    int64_t tick
    int32_t count, capacity


cdef struct MemberTimer:
    float carry
    uint32_t sequence  # the number of messages sent before the timer started
    uint32_t flags


# An effect that a hook recorded, or a request that is deferred until a transition ends.
cdef struct MemberRequest:
    RequestType request_type
    int32_t row
    int32_t depth  # the length of the chain of requests that caused this one
    bint has_message
    void* operand  # a SwarmNode or a SwarmEdge
    double delay
    SwarmMessage message  # the message to send or dispatch, or else the one that caused the request


# A column to prefetch from. A list of these ends with an entry whose `column` is NULL.
cdef struct PrefetchColumn:
    char* column
    size_t row_size


ctypedef int32_t (*RowKernel)(WorkerContext* worker, int64_t row) noexcept nogil
ctypedef void (*BulkKernel)(WorkerContext* worker) noexcept nogil
ctypedef void (*ErrorSetter)(int32_t code, void* details) noexcept


cdef struct SwarmHook:
    RowKernel row_kernel
    BulkKernel list_kernel  # runs on `worker.row_list`
    BulkKernel mask_kernel  # runs on `worker.row_mask`; NULL unless the hook is vectorized
    ErrorSetter set_error
    bint makes_requests  # the hook may make requests, so its kernels fill `worker.outcomes`
    bint uses_arrays
    int hook_type
    int index
    SwarmNode* node
    PrefetchColumn* prefetch_columns  # the fields that the hook accesses
    SwarmHook* first_fused  # the first of the leaf hooks that share this kernel; NULL if not fused
    SwarmHook* next_fused
    int64_t mask_cost, list_cost  # estimated timer ticks for a whole block, with each kernel


cdef struct EdgeSpan:
    SwarmEdge* items
    int count


cdef struct SwarmEdge:
    SwarmNode* source
    SwarmNode* target
    SwarmHook* guard
    SwarmHook* action
    SwarmHook* value_hook  # computes the delay, or an option's weight
    double constant_value  # the delay or weight, if `value_hook` is NULL
    int32_t* transition_cache  # by the active leaf's offset from `source`; see transition_cache.pxi
    int64_t not_before
    KindCode kind
    EdgeSpan options
    int timer_slot  # -1 if the edge has no timer
    int candidate_count  # for `after`: this edge plus the fallback edges that follow it
    bint picks_best, is_polled, idempotent, is_after, xstate
    PyObject* graph_edge


cdef struct SwarmNode:
    int index, last_descendant, depth
    int leaf_index  # index in `SwarmLayout.leaves`, or -1
    int set_index  # index in `SwarmData.member_sets`, or -1
    int first_slot, end_slot  # the range of the node's timer slots
    bint final, terminal
    SwarmNode* parent
    SwarmNode** path  # by depth, from the root to this node
    int64_t* entry_times  # by row
    uint64_t* member_bits  # a bit for each row in this node; NULL if `set_index` is -1
    uint16_t* block_counts  # the member count of each block
    SwarmHook* hooks[5]  # by hook type, up to HOOK_ON_MESSAGE
    SwarmHook* entry_action
    SwarmHook* exit_action
    EdgeSpan after_edges, when_edges, done_edges, always_edges, message_edges
    SwarmNode* included_any_node  # holds the ANY edges of an included graph


# A symbol's resolution for the hooks of one node. Both fields are computed on first use.
cdef struct ResolvedSymbol:
    SwarmNode* target
    int8_t* match_depths  # by deepest active node: the match depth plus 2, 1 for no match, or 0 if unknown


# A swarm's graph and arrays.
cdef struct SwarmLayout:
    SwarmNode* nodes
    SwarmNode** leaves
    int node_count, set_count, slot_count
    int retry_slot  # -1 if no edge has `not_before`
    bint nested, has_always, has_short_constraints, stops_at_fixed_point
    SwarmNode** phase_nodes[3]  # NULL-terminated lists of nodes with conditions, updates and fixed updates
    int32_t* transition_cache  # by leaf and target; see transition_cache.pxi
    ResolvedSymbol* resolved_symbols  # by symbol and node
    PrefetchColumn* message_prefetch
    PrefetchColumn* timer_prefetch
    IdTable id_table
    int16_t* state
    int64_t* due  # by row and slot
    MemberTimer* timers
    uint64_t* random_counts
    # The remaining fields are derived from those above.
    uint8_t* coarse_deadlines  # see deadline_index.pxi
    int64_t* base_ticks  # by block: the origin of its coarse deadlines
    int64_t* block_due  # by block: a lower bound on its timers' due times
    uint8_t* has_deferred_timers  # by block: whether it may have timers with EVENT_NEXT_FRAME
    uint64_t* spawned_bits  # the rows spawned in this frame


cdef struct HookCounters:
    int64_t call_count, timed_call_count, elapsed_ticks


cdef struct NodeCounters:
    int64_t activation_count
    double total_duration, max_duration
    int64_t population_delta  # the change in member count since the last report to the event listener


# Counts one `MessageEvent` for a message kind or, if `event` is negative, transitions between two nodes.
cdef struct EventCounter:
    KindCode key
    int64_t event, count


# A worker's clock at the start of one row's transition.
cdef struct ClockSnapshot:
    Clock clock
    int64_t visible_time
    uint32_t chain_length, self_message_count


# The extent of a transition's side effects, in increasing order.
cdef enum EffectLevel:
    EFFECTS_NO_BATCHING
    EFFECTS_OWN_ROW  # the hooks access only their owner's fields
    EFFECTS_FINAL_REQUESTS  # as EFFECTS_OWN_ROW, but the last step is an `enter` hook that makes requests
    EFFECTS_ARBITRARY


# Rows in one leaf that are queued to take the same transition.
cdef struct TransitionBatch:
    SwarmNode* source  # the root, for members that are being spawned
    void* operand  # a SwarmEdge, a SwarmNode, or NULL for removal
    EffectLevel effect_level
    bint has_timers
    int count, domain_depth
    SwarmNode* leaf  # NULL for removal
    SwarmEdge* edge  # NULL if the transition takes no edge
    uint64_t pending_bit  # in `WorkerContext.pending_batches`
    PrefetchColumn prefetch_columns[MAX_PREFETCH_COLUMNS + 1]
    int32_t rows[BATCH_CAPACITY]
    ClockSnapshot clocks[BATCH_CAPACITY]


# The execution state of one thread that runs a swarm.
cdef struct WorkerContext:
    # Fields that compiled hooks access.
    char** columns
    int64_t* ids
    int64_t* entry_times  # of the deepest active state
    int64_t time_in_reference
    int64_t visible_time  # `world.time`
    double dt
    SwarmMessage* message
    double value
    int64_t first_row, row_count
    uint64_t* row_mask
    int32_t* row_list
    uint64_t* hit_mask
    int32_t* outcomes
    double* values
    int32_t* hit_indices  # the indices of the set bits in `hit_mask`
    uint32_t kernel_run_count
    # Transition batches.
    EffectLevel max_effect_level
    TransitionBatch* batches
    int batch_count
    uint64_t pending_batches  # a bit for each nonempty batch
    uint8_t batch_table[4 * MAX_BATCHES]  # a hash table from source and operand to the batch index plus 1
    # The current member.
    SwarmLayout* layout
    int64_t row
    SwarmNode* active_node  # the deepest active node; NULL once the member has stopped
    SwarmHook* hook  # the running hook
    int unchanged_depth  # the active states down to this depth are unchanged since this field was reset
    bint in_transition, draining, dispatching, removed, always_tried, limit_exceeded
    int pending_checks, request_depth, message_depth
    Vector effects, requests, weights
    Py_ssize_t next_request
    # Time.
    Clock clock
    int64_t pass_limit, pass_start, pass_end  # `pass_limit` is -1 outside a dispatch pass
    uint32_t chain_length, max_chain_length
    bint in_frame, frameless, time_ordered
    uint64_t* sent_count
    uint32_t self_message_count  # delayed messages that members of this block sent to themselves
    int64_t earliest_due  # of the timers that this worker has started
    uint64_t seed, event_count
    # Output, which the world's thread collects.
    Vector outbox, removed_rows, new_due_timers
    bint interrupted, out_of_memory, has_errors
    int64_t python_row  # the row for which Python is running, or -1
    # For each member set, the current block's rows that have not changed state since the phase began.
    # The same number of masks follows, for the hits of fused conditions.
    uint64_t* phase_masks
    int64_t phase_block
    PyObject* handle  # the owning WorkerHandle
    # Instrumentation. `reports_transitions` is set if there is an event listener or an observer.
    bint reports_transitions, has_observers, has_listener, profiling
    Vector traced_rows  # the rows that have a MemberTracer
    HookCounters* hook_counters  # by hook index
    NodeCounters* node_counters  # by node index
    Vector event_counters  # a hash table, whose empty cells have a count of 0
    MemberRequest overflow_item  # the scratch item that `push_item` returns when allocation fails


cdef inline void* push_item(WorkerContext* worker, Vector* vector, size_t item_size) noexcept nogil:
    """Append an uninitialized item and return its address. On failure, set `worker.out_of_memory`."""
    if unlikely(vector.count == vector.capacity) and not grow_vector(vector, item_size):
        worker.out_of_memory = worker.interrupted = True
        return &worker.overflow_item
    vector.count += 1
    return vector.items + (vector.count - 1) * item_size


cdef bint grow_vector(Vector* vector, size_t item_size) noexcept nogil:
    cdef void* items = PyMem_RawRealloc(vector.items, (2 * vector.capacity + 16) * item_size)
    if items != NULL:
        vector.items, vector.capacity = <char*>items, 2 * vector.capacity + 16
    return items != NULL


cdef inline void* append_item(Vector* vector, size_t item_size) except NULL:
    """Append an uninitialized item and return its address, or raise `MemoryError`. Requires the GIL."""
    if vector.count == vector.capacity and not grow_vector(vector, item_size):
        raise_memory_error()
    vector.count += 1
    return vector.items + (vector.count - 1) * item_size


cdef void free_vector(Vector* vector) noexcept:
    PyMem_RawFree(vector.items)
    vector[0] = Vector(NULL, 0, 0)


cdef void* get_array_address(object array) except? NULL:
    """Return the data address of the NumPy `array`, which the caller must keep alive."""
    return <void*><size_t>array.__array_interface__["data"][0]


cdef inline bint is_in_subtree(SwarmNode* node, SwarmNode* ancestor) noexcept nogil:
    return ancestor.index <= node.index <= ancestor.last_descendant


cdef inline void set_worker_clock(WorkerContext* worker, Clock clock, int64_t visible_time) noexcept nogil:
    worker.clock.now, worker.clock.carry_ns, worker.visible_time = clock.now, clock.carry_ns, visible_time


cdef inline ClockSnapshot capture_clock(WorkerContext* worker) noexcept nogil:
    return ClockSnapshot(worker.clock, worker.visible_time, worker.chain_length, worker.self_message_count)


cdef inline void restore_clock(WorkerContext* worker, ClockSnapshot* snapshot) noexcept nogil:
    worker.chain_length = snapshot.chain_length
    set_worker_clock(worker, snapshot.clock, snapshot.visible_time)
