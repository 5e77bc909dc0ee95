# Implements the core's `SwarmRegistry` interface for a world's swarms.


@cython.final
@cython.internal
cdef class WorldSwarmRegistry(SwarmManager):
    """Handles the world's queries and operations on members, and runs the swarms in each frame."""

    def __init__(self, WorldData world not None):
        self.world, self.swarms, self.epoch, self.event_order = world, [], 1, -1

    # Finding members

    cdef bint has_member(self, int64_t id) noexcept:
        cdef Py_ssize_t row
        return find_member(self, id, &row) != NULL

    cdef bint has_any_members(self) noexcept:
        for swarm in self.swarms:
            if (<SwarmData>swarm).count:
                return True
        return False

    cdef object get_member_view(self, int64_t id):
        cdef Py_ssize_t row
        cdef PyObject* swarm = find_member(self, id, &row)
        return None if swarm == NULL else create_member_view(create_member_machine(<SwarmData>swarm, row))

    cdef int64_t get_view_id(self, object target) except -2:
        member = target if isinstance(target, MemberData) else getattr(target, "fsm", None)
        if not isinstance(member, MemberData):
            return -1
        if (<MemberData>member).swarm.manager is not self:
            return OTHER_WORLD_ENTITY_ID
        return (<MemberData>member)._id

    cdef Py_ssize_t select_members(self, object ref, list owners) except -1:
        cdef SwarmData swarm
        cdef Py_ssize_t count = 0, leaf, row
        acquire_world(self.world)
        try:
            for swarm in self.swarms:
                leaves = match_leaves(swarm, ref)
                for leaf in range(len(leaves)):
                    count += count_node_members(swarm, swarm.layout.leaves[leaf]) if leaves[leaf] else 0
                for row in range(0 if owners is None else swarm.row_limit):
                    if swarm.layout.state[row] >= 0 and leaves[swarm.layout.state[row]]:
                        owners.append(create_member_view(create_member_machine(swarm, row)))
            return count
        finally:
            release_world(self.world)

    cdef int fill_state_mask(self, IdArray ids, object ref, char* mask) except -1:
        cdef list leaves
        cdef Py_ssize_t index, row
        cdef PyObject* swarm
        acquire_world(self.world)
        try:
            leaves = [bytes(match_leaves(candidate, ref)) for candidate in self.swarms]
            for index in range(ids.count):
                swarm = find_member(self, ids.items[index], &row)
                if swarm != NULL:
                    leaf = (<SwarmData>swarm).layout.state[row]
                    mask[index] = (<bytes>leaves[(<SwarmData>swarm).index])[leaf]
            return 0
        finally:
            release_world(self.world)

    cdef list list_populations(self):
        cdef SwarmData swarm
        cdef int index
        return [
            (
                get_reported_state(swarm.plan, index),
                get_reported_population(swarm, &swarm.layout.nodes[index]),
            )
            for swarm in self.swarms
            for index in range(1, swarm.layout.node_count)
        ]

    cdef int64_t get_next_due_time(self) noexcept:
        cdef int64_t earliest = (
            INFINITE_TIME_NS if peek_next_event(self) == NULL else peek_next_event(self).due_time
        )
        cdef Py_ssize_t index
        for index in range(self.next_frame_messages.count):
            earliest = min(earliest, (<QueueEntry*>self.next_frame_messages.items)[index].due_time)
        while peek_due_bucket(self, earliest) != NULL:
            drain_message_bucket(self, peek_due_bucket(self, earliest), -1)
            earliest = min(earliest, self.deadline_heap.entries[0].due_time)
        for swarm in self.swarms:
            earliest = min(earliest, find_next_timer_due(<SwarmData>swarm))
        return earliest

    cdef Py_ssize_t count_pending_messages(self) except -1:
        check_owner_thread(self.world)
        cdef Py_ssize_t message_count = self.bucketed_count + self.message_pool.count - self.free_list.count
        return message_count + sum([count_member_timers(swarm) for swarm in self.swarms])

    # Operations on members

    cdef int check_message_payload(self, Message msg) except -1:
        cdef SwarmMessage message
        return set_message_payload(&message, msg._data) if self.has_member(msg.receiver_id) else 0

    cdef bint deliver_message(self, Message msg) except -1:
        acquire_world(self.world)
        try:
            return deliver_to_member(self, msg)
        finally:
            release_world(self.world)

    cdef bint remove_member(self, int64_t id) except -1:
        cdef Py_ssize_t row
        cdef PyObject* swarm = find_member(self, id, &row)
        acquire_world(self.world)
        try:
            if swarm != NULL:
                run_single_request(<SwarmData>swarm, row, REQUEST_REMOVE, NULL)
            return swarm != NULL
        finally:
            release_world(self.world)

    cdef list change_states(self, IdArray ids, object ref, Py_ssize_t* count):
        acquire_world(self.world)
        try:
            return run_bulk_request(self, ids, REQUEST_CHANGE_IF_INACTIVE, ref, count)
        finally:
            release_world(self.world)

    cdef list remove_many(self, IdArray ids, Py_ssize_t* count):
        acquire_world(self.world)
        try:
            return run_bulk_request(self, ids, REQUEST_REMOVE, None, count)
        finally:
            release_world(self.world)

    cdef list send_many(self, IdArray ids, BulkSendRequest request):
        acquire_world(self.world)
        try:
            return send_to_members(self, ids, request)
        finally:
            release_world(self.world)

    cdef int list_ids(self, IdArray ids) except -1:
        cdef SwarmData swarm
        cdef Py_ssize_t row
        for swarm in self.swarms:
            ids.reserve(ids.count + swarm.row_limit)
            for row in range(swarm.row_limit):
                ids.items[ids.count] = swarm.layout.id_table.ids[row]
                ids.count += swarm.layout.state[row] >= 0
        return 0

    # Frame processing

    cdef int begin_frame(self, bint has_dispatch_pass) except -1:
        for swarm in self.swarms:
            if (<SwarmData>swarm).plan.compiled_graph.replacement is not None:
                try_migrate_swarm(<SwarmData>swarm)
            recompile_if_stale(<SwarmData>swarm, True)
            if (<SwarmData>swarm).foreign_array_name is not None:
                raise_foreign_array_error(<SwarmData>swarm)
        for swarm in self.swarms if has_dispatch_pass else ():
            enable_deferred_timers(<SwarmData>swarm)
        return enable_deferred_messages(self) if has_dispatch_pass else 0

    cdef int begin_dispatch_pass(self, Clock* end) except -1:
        self.pass_start, self.pass_end = self.world.visible_time, end[0]
        return build_ready_events(self)

    cdef bint has_due_events(self, QueueEntry* bound) noexcept:
        self.event_time, self.event_order = (
            bound.due_time,
            -1 if bound.sequence_number == UINT64_MAX else bound.sequence_number,
        )
        if self.outbox.count or peek_event_before(self, bound) != NULL:
            return True
        for swarm in self.swarms:
            if (<SwarmData>swarm).time_ordered:
                continue
            if (<SwarmData>swarm).earliest_due <= get_inclusive_time_limit(bound):
                return True
        return False

    cdef int process_due_events(self, QueueEntry* bound) except -1:
        outer_errors = begin_swarm_call(self)
        try:
            process_events_before(self, bound)
        finally:
            errors = end_swarm_call(self, outer_errors)
        if errors is not None:
            # Counting errors makes `run_until` shorten the dispatch passes that raise many.
            self.world.dispatched_count += len(errors)
        return report_swarm_errors(self.world, errors)

    cdef void end_dispatch_pass(self) noexcept:
        requeue_ready_events(self)
        for swarm in self.swarms:
            (<SwarmData>swarm).time_ordered = False

    cdef bint has_fixed_updates(self) noexcept:
        for swarm in self.swarms:
            if (<SwarmData>swarm).layout.phase_nodes[2][0] != NULL and (<SwarmData>swarm).count:
                return True
        return False

    cdef int prepare_batches(self) except -1:
        for swarm in self.swarms:
            capture_batch_members(<SwarmData>swarm)
        return 0

    cdef int update_members(self, int hook_type, object dt) except -1:
        cdef SwarmData swarm
        outer_errors = begin_swarm_call(self)
        try:
            for swarm in self.swarms:
                if swarm.count and not self.interrupted and has_update_work(&swarm.layout, hook_type):
                    run_swarm_job(swarm, hook_type, 0, dt)
        except UsageError as error:  # a hook in this frame made another hook uncompilable
            self.errors = append_deferred_error(self.errors, error, None)
        finally:
            errors = end_swarm_call(self, outer_errors)
        return report_swarm_errors(self.world, errors)

    cdef int run_batches(self, object dt) except -1:
        for swarm in self.swarms:
            run_member_batch_hooks(<SwarmData>swarm, dt)
        return 0

    cdef void end_frame(self) noexcept:
        cdef SwarmData swarm
        for swarm in self.swarms:
            if swarm.has_new_members:
                memset(swarm.layout.spawned_bits, 0, round_up_to_block(swarm.capacity) // 8)
            swarm.has_new_members, swarm.batch_members = False, None


cdef inline bint deliver_to_member(SwarmManager manager, Message msg) except -1:
    cdef Py_ssize_t row
    cdef PyObject* swarm = find_member(manager, msg.receiver_id, &row)
    if swarm == NULL:
        return False
    cdef SwarmMessage message = create_swarm_message(msg._kind, msg._data, msg.sender_id, msg.receiver_id)
    message.due = msg.due_time
    outer_errors = begin_swarm_call(manager)
    try:
        if deliver_to_row(<SwarmData>swarm, row, &message):
            msg.flags |= MESSAGE_HANDLED
    finally:
        errors = end_swarm_call(manager, outer_errors)
    raise_first_error(errors)
    return True


cdef inline bint has_update_work(SwarmLayout* layout, int hook_type) noexcept:
    if hook_type == HOOK_FIXED_UPDATE:
        return layout.phase_nodes[2][0] != NULL
    return layout.phase_nodes[0][0] != NULL or layout.phase_nodes[1][0] != NULL


cdef inline Py_ssize_t get_reported_population(SwarmData swarm, SwarmNode* node) noexcept:
    """Return the member count of `node`, excluding changes not yet reported to the event listener."""
    return count_node_members(swarm, node) - swarm.plan.node_counters[node.index].population_delta


cdef Py_ssize_t count_node_members(SwarmData swarm, SwarmNode* node) noexcept:
    cdef Py_ssize_t block, count = 0
    for block in range(get_block_count(swarm)):
        count += node.block_counts[block]
    return count
