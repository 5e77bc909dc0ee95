# The data of a swarm, and the data that the swarms of one world share.


@cython.internal
cdef class SwarmData:
    """The data of `SwarmBackend`."""

    cdef SwarmLayout layout
    cdef SwarmPlan plan
    cdef CompiledGraph rejected_graph  # a replacement graph that swarms do not support
    cdef SwarmManager manager
    cdef readonly int index  # in `manager.swarms`
    cdef readonly object public_swarm  # the `Swarm`
    cdef readonly dict columns  # the fields, by name
    cdef readonly dict arrays  # the other per-row arrays that a save includes
    cdef list derived_arrays
    cdef object member_sets  # row bitsets, by `SwarmNode.set_index`
    cdef list buffer_pool  # the buffers of freed checkpoints
    cdef tuple cached_ids  # (version, copy of the ids), which checkpoints share
    cdef object address_array  # owns the memory of `column_addresses`
    cdef char** column_addresses
    cdef readonly Py_ssize_t capacity, count
    cdef readonly Py_ssize_t row_limit  # all members are in rows below this index
    cdef Bitset free_rows  # the unoccupied rows below `row_limit`
    cdef Py_ssize_t lowest_free_row
    cdef Py_ssize_t reserved_count  # rows that a running spawn has reserved but not yet filled
    cdef int64_t earliest_due  # a lower bound on the timers' due times
    cdef bint has_new_members
    cdef list worker_handles  # one for each nested call in progress, followed by idle handles
    cdef int active_worker_count  # the number of `worker_handles` in use
    cdef Vector removed_rows  # rows to free when `active_worker_count` reaches 0
    cdef list worker_threads  # excludes the world's thread
    cdef int thread_count
    cdef object view_class
    cdef str owner_name
    # From the compiler.
    cdef object compile_hooks  # function(plan) -> program; None to run the hooks in Python
    cdef object program
    cdef CapturedValueSet captured_values
    cdef list symbols
    # Timers and message hooks can affect other entities, so events must be processed in time order.
    cdef bint needs_time_ordering
    cdef bint has_cross_row_effects  # some hook sends a message or writes to an array
    cdef bint reads_columns  # a captured array aliases a column of a swarm in this world
    cdef uint64_t array_version, checked_epoch
    cdef str foreign_array_name  # the name of a captured array that aliases another world's column
    cdef bint time_ordered  # for the current dispatch pass
    cdef list batch_members  # (node, row bitset) for this frame's `update_batch` calls
    cdef dict batch_buffers  # by node: the previous batch's id and slot arrays, for reuse
    cdef list tracers  # weak references
    cdef object binding_buffers  # memory that must live as long as `program` is bound

    def __dealloc__(self):
        id_table_free_cells(&self.layout.id_table)
        bitset_free(&self.free_rows)
        free_vector(&self.removed_rows)


@cython.final
@cython.internal
cdef class WorkerHandle:
    """The owner of a `WorkerContext` and its buffers."""

    cdef WorkerContext worker
    cdef PyObject* swarm  # borrowed, because the swarm owns this handle
    cdef list errors  # (machine, exception)
    cdef object phase_mask_array, counter_arrays
    cdef uint64_t* phase_masks
    cdef uint64_t epoch  # the manager's epoch at the last `sync_worker_with_world`
    cdef int set_capacity  # the number of member sets that `phase_masks` can hold
    cdef uint64_t row_mask[BLOCK_WORDS]
    cdef uint64_t hit_mask[BLOCK_WORDS]
    cdef int32_t row_list[MIN_DUE_ROW_COUNT + BLOCK_ROWS + 8]
    cdef int32_t hit_indices[BLOCK_ROWS + 8]
    cdef int32_t outcomes[BLOCK_ROWS]

    def __cinit__(self):
        self.worker.handle, self.worker.python_row = <PyObject*>self, -1
        self.worker.row_mask, self.worker.hit_mask = self.row_mask, self.hit_mask
        self.worker.row_list, self.worker.hit_indices = self.row_list, self.hit_indices
        self.worker.outcomes = self.outcomes

    def __dealloc__(self):
        free_vector(&self.worker.effects)
        free_vector(&self.worker.requests)
        free_vector(&self.worker.outbox)
        free_vector(&self.worker.removed_rows)
        free_vector(&self.worker.new_due_timers)
        free_vector(&self.worker.weights)
        free_vector(&self.worker.traced_rows)
        free_vector(&self.worker.event_counters)
        PyMem_RawFree(self.worker.batches)


@cython.internal
cdef class SwarmManager(SwarmRegistry):
    """The data of a `WorldSwarmRegistry`: a world's swarms and their pending messages."""

    cdef WorldData world
    cdef list swarms
    cdef Py_ssize_t last_swarm_index  # the swarm in which an id was last found
    cdef Vector outbox  # messages to deliver immediately
    cdef Vector message_pool  # delayed messages, and free slots
    cdef Vector free_list  # the indices of the free slots in `message_pool`
    cdef Heap bucket_heap  # ordered by the start of each bucket's tick; see message_buckets.pxi
    cdef MessageBucket** open_buckets  # the newest bucket of each tick, at `tick & tick_mask`
    cdef int64_t tick_mask
    cdef Py_ssize_t bucketed_count  # the number of messages in all buckets
    cdef int64_t drained_until
    cdef Heap deadline_heap  # entries for the delayed messages that are not in buckets
    cdef Vector next_frame_messages  # entries for the messages that are deferred to the next frame
    # This dispatch pass's messages and the timers of time-ordered swarms, sorted by due time.
    cdef Vector ready_events
    cdef Py_ssize_t next_ready_index
    cdef Heap late_timers  # due timers that started after `ready_events` was built
    cdef int64_t pass_start
    cdef Clock pass_end
    cdef int64_t event_time, event_order  # of the current event; `event_order` is -1 for a member's timer
    cdef uint64_t epoch  # incremented whenever user code may have run
    cdef int active_worker_count
    cdef bint flushing, interrupted
    cdef list errors

    def __dealloc__(self):
        free_vector(&self.outbox)
        free_vector(&self.message_pool)
        free_vector(&self.free_list)
        free_vector(&self.next_frame_messages)
        free_vector(&self.ready_events)
        free_message_buckets(self)
        PyMem_RawFree(self.open_buckets)
        PyMem_Free(self.bucket_heap.entries)
        PyMem_Free(self.deadline_heap.entries)
        PyMem_Free(self.late_timers.entries)


@cython.internal
cdef class MemberData:
    """The data of a `MemberMachine`."""

    cdef SwarmData swarm
    cdef int64_t row, _id


cdef inline SwarmData get_worker_swarm(WorkerContext* worker):
    return <SwarmData>(<WorkerHandle>worker.handle).swarm


# `swarming.pyx` sets this, because the subclass `MemberMachine` is defined in a later layer.
ctypedef MemberData (*MemberAllocator)()
cdef MemberAllocator allocate_member = NULL


cdef MemberData create_member_machine(SwarmData swarm, int64_t row):
    """Create a `MemberMachine` for the member in `row`."""
    cdef MemberData member = allocate_member()
    member.swarm, member.row, member._id = swarm, row, swarm.layout.id_table.ids[row]
    return member


cdef object create_member_view(MemberData member):
    view = object.__new__(member.swarm.view_class)
    object.__setattr__(view, "fsm", member)
    return view


cdef inline Py_ssize_t find_member_row(SwarmData swarm, int64_t id) noexcept:
    """Return the row of the member `id`, or -1 if there is none or it was removed."""
    cdef IdTable* table = &swarm.layout.id_table
    # If no id is displaced, the row is computed without reading the id column.
    cdef int64_t row = id_table_find(table, id) if table.displaced_count else id - table.base_id
    return -1 if <uint64_t>row >= <uint64_t>swarm.row_limit or swarm.layout.state[row] < 0 else row


cdef inline PyObject* find_member(SwarmManager manager, int64_t id, Py_ssize_t* row) noexcept:
    """Return a borrowed reference to the swarm that contains `id` and set `row[0]`, or return NULL."""
    cdef PyObject* swarms = <PyObject*>manager.swarms
    cdef Py_ssize_t index
    for index in range(get_list_size(swarms)):
        row[0] = find_member_row(<SwarmData>get_list_item(swarms, index), id)
        if row[0] >= 0:
            manager.last_swarm_index = index
            return get_list_item(swarms, index)
    return NULL


cdef inline Py_ssize_t get_block_count(SwarmData swarm) noexcept:
    return (swarm.row_limit + BLOCK_ROWS - 1) // BLOCK_ROWS


cdef inline void update_node_membership(size_t row, SwarmNode* node, int delta) noexcept nogil:
    """Add `row` to `node` if `delta` is 1, or remove it if `delta` is -1."""
    if node.member_bits != NULL:
        node.member_bits[row // 64] ^= <uint64_t>1 << (row % 64)
    node.block_counts[row // BLOCK_ROWS] += delta


cdef str describe_member(SwarmData swarm, int64_t row):
    return f"member {swarm.layout.id_table.ids[row]} ({swarm.owner_name})"


cdef void record_member_error(WorkerContext* worker, int64_t row, object error, SwarmHook* hook) noexcept:
    """Store `error` until the worker is released."""
    cdef WorkerHandle handle = <WorkerHandle>worker.handle
    cdef SwarmData swarm = get_worker_swarm(worker)
    member = create_member_machine(swarm, row)
    if hook != NULL:
        state = swarm.plan.instances[hook.node.index]
        add_error_context(
            error, member, f"{format_hook_name(state, hook.hook_type)} of {describe_member(swarm, row)}"
        )
    handle.errors = append_deferred_error(handle.errors, error, member)
    if exceeds_error_limit(handle.errors) and swarm.manager.world.error_handler is None:
        handle.errors.sort(key=get_error_row)  # which error is raised must not depend on `threads`
        handle.errors = truncate_unhandled_errors(swarm.manager.world, handle.errors)
    worker.has_errors = True
    worker.interrupted |= is_interrupt(error)


def get_error_row(tuple error_entry):
    return (<MemberData>error_entry[0]).row if isinstance(error_entry[0], MemberData) else -1
