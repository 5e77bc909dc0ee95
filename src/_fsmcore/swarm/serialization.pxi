# Captures a world's swarms as arrays, and restores them. `swarm_codec` converts the arrays to records.

from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_WRITABLE

cdef enum:
    MAX_POOLED_BUFFERS = 2  # buffers that a swarm retains for later checkpoints

MESSAGE_DTYPE = np.dtype([
    ("key", "i8"), ("family", "i8"), ("sender", "i8"), ("data", "f8"), ("receiver", "i8"), ("due", "i8"),
    ("carry", "f8"), ("rank", "i8"), ("payload", "i4"), ("marks", "i4"),
])
TIMER_CONSTANTS = SimpleNamespace(
    never=INFINITE_TIME_NS,
    disabled_offset=DISABLED_TIMER_OFFSET,
    disabling_flags=EVENT_NEXT_FRAME | EVENT_OVERDUE,
    overdue_flag=EVENT_OVERDUE,
    all_flags=EVENT_ALL_FLAGS,
)


def get_swarms(WorldData world not None):
    """Return the `SwarmBackend` of each swarm in `world`, in creation order."""
    return [] if world.swarm_registry is None else (<SwarmManager>world.swarm_registry).swarms[:]


def get_compiled_graphs(WorldData world not None):
    """Return each swarm's compiled graph, which defines the leaf and slot indices in its arrays."""
    return [(<SwarmData>swarm).plan.compiled_graph for swarm in get_swarms(world)]


@cython.final
@cython.internal
@cython.no_gc
cdef class PooledBuffer:
    """A checkpoint's memory. It is reused, because new pages cost several times as much as the copy."""

    cdef object memory
    cdef list pool

    def __dealloc__(self):
        if self.memory is not None and len(self.pool) < MAX_POOLED_BUFFERS:
            self.pool.append(self.memory)


def capture_rows(SwarmData swarm not None, bint make_copies):
    """Return `(arrays, columns, base_id, pooled_buffer)`.

    The arrays are copies if `make_copies` is set. Otherwise they are views, with unused data zeroed.
    """
    cdef dict arrays = {name: array[:swarm.row_limit] for name, array in swarm.arrays.items()}
    cdef dict columns = {name: column[:swarm.capacity] for name, column in swarm.columns.items()}
    if not make_copies:
        zero_unused_data(swarm)
        return arrays, columns, swarm.layout.id_table.base_id, None
    # Every spawn or removal changes `version` permanently, so checkpoints in between can share the ids.
    version = (swarm.manager.world.entity_table.next_id, swarm.count)
    ids = arrays.pop("ids")
    if swarm.cached_ids is None or swarm.cached_ids[0] != version:
        swarm.cached_ids = (version, ids.copy())
    cdef PooledBuffer pooled_buffer = copy_to_pooled_buffer(swarm, [arrays, columns])
    arrays["ids"] = swarm.cached_ids[1]
    return arrays, columns, swarm.layout.id_table.base_id, pooled_buffer


cdef PooledBuffer copy_to_pooled_buffer(SwarmData swarm, list groups):
    """Replace the arrays in the dicts `groups` with copies that are valid while the result is alive."""
    cdef PooledBuffer pooled_buffer = PooledBuffer.__new__(PooledBuffer)
    cdef Py_ssize_t start = 0, size = sum([item.nbytes + 64 for group in groups for item in group.values()])
    if swarm.buffer_pool is None:
        swarm.buffer_pool = []
    memory = swarm.buffer_pool.pop() if swarm.buffer_pool else None
    if memory is None or len(memory) < size:
        memory = np.empty(size, np.uint8)
    pooled_buffer.pool, pooled_buffer.memory = swarm.buffer_pool, memory
    for group in groups:
        for name, array in group.items():
            copy = group[name] = np.ndarray(array.shape, array.dtype, pooled_buffer.memory, start)
            copy_bytes(copy, array)
            start += (array.nbytes + 63) & ~63
    return pooled_buffer


cdef int copy_bytes(object target, object source) except -1:
    """Copy between contiguous arrays with `memcpy`. NumPy would copy the timers field by field."""
    cdef Py_buffer target_view, source_view
    PyObject_GetBuffer(target, &target_view, PyBUF_WRITABLE)
    try:
        PyObject_GetBuffer(source, &source_view, PyBUF_SIMPLE)
        memcpy(target_view.buf, source_view.buf, min(target_view.len, source_view.len))
        PyBuffer_Release(&source_view)
    finally:
        PyBuffer_Release(&target_view)
    return 0


cdef int zero_unused_data(SwarmData swarm) except -1:
    """Zero the data that is no longer read, because it may differ between equivalent worlds."""
    cdef SwarmLayout* layout = &swarm.layout
    cdef Py_ssize_t row, index, row_limit = swarm.row_limit
    cdef int16_t* state = layout.state
    cdef int depth
    cdef int64_t* entry_times
    cdef uint32_t used_mask, running_mask
    cdef uint32_t* words = <uint32_t*>layout.timers
    # branchless, because the branch would be unpredictable
    for index in range(row_limit * layout.slot_count):
        used_mask = -<uint32_t>(layout.due[index] != INFINITE_TIME_NS)
        running_mask = used_mask & -<uint32_t>(layout.timers[index].flags & EVENT_OVERDUE == 0)
        words[3 * index] &= running_mask
        words[3 * index + 1] &= running_mask
        words[3 * index + 2] &= used_mask
    for depth in range(swarm.plan.max_depth):
        entry_times = <int64_t*>get_array_address(swarm.arrays[f"entered {depth}"])
        for row in range(row_limit if depth or swarm.count < row_limit else 0):
            entry_times[row] &= -<int64_t>(state[row] >= 0 and depth < layout.leaves[state[row]].depth)
    for row in range(row_limit if layout.random_counts != NULL and swarm.count < row_limit else 0):
        layout.random_counts[row] &= -<uint64_t>(state[row] >= 0)
    return 0


def restore_rows(SwarmData swarm not None, dict arrays not None, dict columns not None, int64_t base_id):
    """Restore `swarm` from valid arrays that are no longer than its capacity. Missing data is reset."""
    cdef IdTable* table = &swarm.layout.id_table
    cdef Py_ssize_t row, row_limit = len(arrays.get("ids", ())), stale_limit = max(row_limit, swarm.row_limit)
    if "drawn" in arrays:
        ensure_random_counts(swarm)
    for name, array in swarm.arrays.items():
        length = row_limit if name in arrays else 0
        if length:
            copy_bytes(array[:length], np.ascontiguousarray(arrays[name], array.dtype))
        array[length:stale_limit] = (
            INFINITE_TIME_NS if name == "due" else -1 if name in ("ids", "state") else 0
        )
    for name, column in swarm.columns.items():
        length = len(columns.get(name, ()))
        if length:
            column[:length] = columns[name]
        column[length:swarm.capacity] = 0
    id_table_clear_cells(table)
    table.base_id = base_id
    bitset_clear(&swarm.free_rows)
    swarm.row_limit, swarm.count, swarm.lowest_free_row, swarm.cached_ids = row_limit, 0, 0, None
    for row in range(row_limit):
        if table.ids[row] < 0:
            bitset_add(&swarm.free_rows, row)
        else:
            id_table_insert(table, table.ids[row], row)
            swarm.count += 1
    rebuild_layout(swarm)


def capture_messages(WorldData world not None):
    """Return `(messages, orders)`. Messages that an interrupt left in the outbox are last, with no order."""
    cdef SwarmManager manager = <SwarmManager?>world.swarm_registry
    cdef Py_ssize_t index, count = manager.deadline_heap.count + manager.next_frame_messages.count
    cdef Py_ssize_t delayed_count = count + manager.bucketed_count
    messages, orders = (
        np.empty(delayed_count + manager.outbox.count, MESSAGE_DTYPE),
        np.empty(delayed_count, np.int64),
    )
    cdef SwarmMessage* items = <SwarmMessage*>get_array_address(messages)
    cdef int64_t* order_items = <int64_t*>get_array_address(orders)
    cdef QueueEntry* entry
    cdef MessageBucket* bucket
    for index in range(count):
        entry = manager.deadline_heap.entries + index
        if index >= manager.deadline_heap.count:
            entry = <QueueEntry*>manager.next_frame_messages.items + index - manager.deadline_heap.count
        items[index], order_items[index] = get_pooled_message(manager, entry)[0], entry.sequence_number
    for bucket_index in range(manager.bucket_heap.count):
        bucket = <MessageBucket*>manager.bucket_heap.entries[bucket_index].message
        for index in range(bucket.count):
            items[count], order_items[count] = (
                get_bucket_messages(bucket)[index].message,
                get_bucket_messages(bucket)[index].order,
            )
            count += 1
    for index in range(manager.outbox.count):
        items[delayed_count + index] = (<SwarmMessage*>manager.outbox.items)[index]
    return messages, orders


def restore_messages(WorldData world not None, messages, orders):
    """Restore the result of `capture_messages`. Both arrays must be valid and contiguous."""
    cdef SwarmManager manager = <SwarmManager?>world.swarm_registry
    cdef SwarmMessage* items = <SwarmMessage*>get_array_address(messages)
    cdef int64_t* order_items = <int64_t*>get_array_address(orders)
    cdef Py_ssize_t index, delayed_count = len(orders)
    manager.deadline_heap.count = manager.next_frame_messages.count = manager.outbox.count = 0
    manager.message_pool.count = manager.free_list.count = 0
    free_message_buckets(manager)
    for index in range(len(messages)):
        if index < delayed_count:
            store_delayed_message(manager, &items[index], order_items[index])
        else:
            (<SwarmMessage*>append_item(&manager.outbox, sizeof(SwarmMessage)))[0] = items[index]


def get_kind_by_code(int64_t key, int64_t family):
    """Return the message kind for a code from `get_kind_code`."""
    return decode_kind(KindCode(key, family))


def describe_leaves(SwarmData swarm not None):
    """Return, for each leaf, its nodes from the top down, their states, and each slot's edge or "retry"."""
    cdef SwarmNode* leaf
    cdef int index, depth, slot
    cdef list leaves = []
    for index in range(len(swarm.plan.states)):
        leaf = swarm.layout.leaves[index]
        path = [leaf.path[depth].index for depth in range(1, leaf.depth + 1)]
        timers = [<object>get_slot_edge(leaf, slot).graph_edge for slot in range(leaf.end_slot)]
        for slot in range(leaf.end_slot, swarm.layout.slot_count):
            timers.append("retry" if slot == swarm.layout.retry_slot else None)
        nodes = [swarm.plan.compiled_graph.nodes[node_index] for node_index in path]
        leaves.append((nodes, [swarm.plan.instances[node_index] for node_index in path], timers))
    return leaves


def get_reference_key(WorldData world not None, obj):
    """Return the key that identifies `obj` in a save, or None if it is not part of a swarm in `world`.

    The key is `("swarm", index)`, or `("member" or "member_machine", (index, row, id))`.
    """
    member = obj if isinstance(obj, MemberData) else getattr(obj, "fsm", None)
    swarm = (<MemberData>member).swarm if isinstance(member, MemberData) else getattr(obj, "_backend", None)
    if not isinstance(swarm, SwarmData) or (<SwarmData>swarm).manager is not world.swarm_registry:
        return None
    if not isinstance(member, MemberData):
        return "swarm", (<SwarmData>swarm).index
    key = ((<SwarmData>swarm).index, (<MemberData>member).row, (<MemberData>member)._id)
    return "member_machine" if member is obj else "member", key
