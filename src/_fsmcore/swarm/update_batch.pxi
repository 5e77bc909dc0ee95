# `update_batch` for a swarm: one Python call for the members that have been in a state since updates began.


cdef int capture_batch_members(SwarmData swarm) except -1:
    cdef Node node
    cdef Py_ssize_t word_count = get_block_count(swarm) * BLOCK_WORDS
    swarm.batch_members = [
        (node, swarm.member_sets[swarm.layout.nodes[node.index].set_index, :word_count].copy())
        for node in swarm.plan.batch_nodes
    ]
    return 0


cdef int run_member_batch_hooks(SwarmData swarm, object dt) except -1:
    cdef Node node
    cdef Batch batch
    batch_members, swarm.batch_members = swarm.batch_members, None
    for node, member_bits in batch_members or ():
        batch = create_member_batch(swarm, node, member_bits)
        state = swarm.plan.instances[node.index]
        call_update_batch(swarm.manager.world, state, node, batch, dt)
        swarm.batch_buffers[node] = (batch._ids, batch._slots)
    return 0


cdef Batch create_member_batch(SwarmData swarm, Node node, object member_bits):
    cdef SwarmLayout* layout = &swarm.layout
    cdef uint64_t* words = <uint64_t*>get_array_address(member_bits)
    cdef Py_ssize_t block, index, count = 0
    cdef int32_t row_list[BLOCK_ROWS + 8]
    cdef Batch batch = Batch.__new__(Batch)
    for index in range(member_bits.size):
        words[index] &= layout.nodes[node.index].member_bits[index] & ~layout.spawned_bits[index]
        count += count_set_bits(words[index])
    batch.world_data, batch.swarm, batch.count = swarm.manager.world, swarm.public_swarm, count
    batch._ids, batch._slots = swarm.batch_buffers.pop(node, None) or (None, None)
    batch._ids, batch._slots = (
        reuse_or_create_id_array(<PyObject*>batch._ids, count),
        reuse_or_create_id_array(<PyObject*>batch._slots, count),
    )
    cdef int64_t* ids = batch._ids.items
    cdef int64_t* slots = batch._slots.items
    for block in range(len(member_bits) // BLOCK_WORDS):
        count = list_dense_bits(words + block * BLOCK_WORDS, block * BLOCK_ROWS, row_list)
        for index in range(count):
            ids[index], slots[index] = layout.id_table.ids[row_list[index]], row_list[index]
        ids, slots = ids + count, slots + count
    return batch


cdef IdArray reuse_or_create_id_array(PyObject* previous, Py_ssize_t count):
    """Return an array of `count` items, reusing `previous` if the application holds no reference to it."""
    cdef bint reusable = <object>previous is not None and get_refcount(previous) == 1
    cdef IdArray array = <IdArray>previous if reusable else IdArray.__new__(IdArray)
    array.reserve(count)
    array.count = count
    return array
