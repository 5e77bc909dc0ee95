# The functions of the core that the other extensions call, by layer.

cdef bint are_from_different_enums(object first, object second) noexcept
cpdef int check_state_ref(object ref) except -1
cdef IdentityMapCell* find_identity_cell(IdentityMap table, PyObject* key) noexcept
cdef bint should_abort_dispatch(object error) except -1
cdef list append_deferred_error(list errors, object error, object machine)
cdef int raise_first_error(list errors) except -1
cdef PyObject* find_hook_cache(object cls) noexcept
cdef PyObject* find_current_hook_cache(object cls) noexcept
cdef HookCache get_class_hooks(object cls)
cdef HookCache get_state_hooks(object state)
cdef PyObject* notify_bulk_call_begin(object world, int hook) noexcept
cdef void notify_bulk_call_end(PyObject* listener) noexcept
cdef void set_event_listener(EventListener listener, bint profile_calls) noexcept

cdef object check_message_kind(object kind)
cdef void gc_track_message(Message msg) noexcept
cdef bint cancel_message(Message msg) noexcept
cdef Message create_message(object kind, object data, int64_t sender, int64_t receiver)
cdef Message create_internal_message(MessageRole role, object data)
cdef list list_mailbox_messages(Mailbox mailbox)
cdef bint ensure_bucket_capacity(WheelBucket* bucket) noexcept

cdef object get_batch_group_key(object state, object node)
cdef Py_ssize_t get_first_group_slot(BatchGroup group) noexcept
cdef void set_context_time(RuntimeContext context, Clock clock) noexcept

cdef bint has_descendant(Node ancestor, Node node) noexcept
cdef bint is_leaf(Node node) noexcept
cdef bint is_declared(Node node) noexcept
cdef Node get_disambiguating_node(Node node)
cdef tuple get_edge_signature(Edge edge)
cdef Edge find_best_matching_edge(list edges, tuple signature)
cdef list get_valid_history_leaves(Node node, list nodes)
cdef list get_legal_configuration(Node node, list nodes, dict history)
cdef GraphMigration get_graph_migration(CompiledGraph old_graph)
cdef Node map_node(GraphMigration migration, Node node)
cdef bint is_same_state(Node node, Node mapped_node) except -1
cdef dict map_edges(GraphMigration migration, Node node, Node mapped_node)

cdef bint has_controller(Machine machine) noexcept
cdef MachineExtension get_writable_extension(Machine machine)
cdef MachineExtension prepare_config_update(Machine machine)
cdef int set_state_index(Machine machine, StateIndex state_index) except -1
cdef Activation get_writable_global(Machine machine)
cdef bint has_constraint_state(Machine machine) noexcept
cdef RuntimeContext ensure_context_with_queue(Machine machine)
cdef list get_active_activations(Machine machine)
cdef list get_all_activations(Machine machine)
cdef SubActivation find_sub_activation(list sub_activations, Node node)
cdef Activation find_node_activation(Machine machine, Node node)
cdef str describe_machine(Machine machine)
cdef ActivationExtension get_activation_extension(Machine machine, Activation activation)
cdef Machine get_activation_machine(Activation activation)
cdef Activation get_global_activation(Machine machine)
cdef SubActivation create_sub_activation(Machine machine, Node node, object state, HookCache hooks)
cdef object get_machine_lock(Machine machine)
cdef bint is_region_leaf(Node node) noexcept
cdef int derive_region_previous(Machine machine, SubActivation leaf) except -1
cdef int record_occupant(Machine machine, Activation activation) except -1
cdef PyObject* get_state_identity(Node node, object state) noexcept
cdef int call_hook(Machine machine, Activation activation, HookType hook, PyObject* argument) noexcept
cdef void defer_current_error(Machine machine) noexcept
cdef int declare_machine_state(Machine machine, object ref, str name) except -1
cdef object find_declared_state(Machine machine, object ref)
cdef object get_state_instance(Machine machine, object declared, Node node)
cdef object get_unshared_key(object declared, Node node)
cdef object get_key_declaration(object key)
cdef object create_unshared_state(object declared)
cdef Node resolve_instance_node(Machine machine, object state)
cdef object find_instance_key(Machine machine, object state)
cdef bint matches_declaration(Machine machine, object state, object declared) except -1
cdef list get_declared_instances(Machine machine)
cdef object resolve_state(Machine machine, object ref)
cdef int configure_machine(
    Machine machine, object owner, object initial, object global_state, object graph
) except -1
cdef int bind_compiled_graph(Machine machine, CompiledGraph compiled_graph) except -1
cdef int64_t get_machine_time(Machine machine) noexcept
cdef int start_dynamic_after_timers(Machine machine, Activation activation, list edges) except -1
cdef int resume_timer(Machine machine, Message timer) except -1
cdef int64_t to_local_time(LocalClock local_clock, int64_t context_time) noexcept
cdef int defer_until_unfrozen(Machine machine, Message msg) except -1
cdef int start_intervals(Machine machine, object unused, Node no_node) except -1
cdef void close_activation_extension(Machine machine, Activation activation) noexcept
cdef list check_observer_cells(object cells)
cdef int execute_transition(
    Machine machine, object state, Node node, Edge edge, bint clear_stack, object cause
) except -1
cdef bint has_buffered_messages(Machine machine) noexcept
cdef int run_or_defer_operation(Machine machine, Operation operation, object operand, Node node) except -1
cdef object get_activation_path(Activation activation)
cdef list collect_edge_diagnostics(Machine machine)
cdef double get_seconds_until(int64_t time, int64_t now) noexcept
cdef object explain_machine(Machine machine, str heading, object evaluate_edge)
cdef bint claim_pending_message(Message msg) noexcept

cdef bint is_owned_by_other_thread(WorldData world) noexcept
cdef int check_owner_thread(WorldData world) except -1
cdef int acquire_world(WorldData world) except -1
cdef void release_world(WorldData world) noexcept
cdef Machine find_entity_machine(object entity)
cdef Machine find_world_machine(WorldData world, object target)
cdef Machine lookup_machine_by_id(WorldData world, int64_t id)
cdef Mailbox get_or_create_mailbox(WorldData world, int64_t id)
cdef int add_subscription(WorldData world, object listener, object kind) except -1
cdef void share_machine_config(Machine machine, bint is_loaded) noexcept
cdef Machine get_restore_template(Machine machine)
cdef int add_machine_to_world(WorldData world, Machine machine, object id) except -1
cdef int convert_to_standalone(Machine machine) except -1
cdef int track_removed_machine(WorldData world, Machine machine) except -1
cdef int migrate_before_saving(WorldData world, Machine machine) except -1
cdef uint64_t restart_loaded_coroutines(RuntimeContext context) except? 0
cdef int rebuild_update_schedule(WorldData world) except -1

cdef int attach_procedure_controller(Machine machine, int count) except -1

# For swarms.
cdef int record_swarm_use(Node node) except -1
cdef void add_error_context(object error, object machine, str location) noexcept
cdef object fetch_exception()
cdef bint is_interrupt(object error) noexcept
cdef bint is_state_name(object ref) noexcept
cdef object invoke_callback(object function, tuple args)
cdef void sort_queue_entries(QueueEntry* entries, Py_ssize_t count, QueueEntry* scratch) noexcept
cdef bint exceeds_error_limit(list errors) noexcept
cdef list truncate_unhandled_errors(RuntimeContext context, list errors)
cdef int report_frame_error(RuntimeContext context, object error, object machine) except -1
cdef int report_undelivered(RuntimeContext context, object machine, Message msg) except -1
cdef Node get_ancestor(int depth, Node node)
cdef Node find_node(CompiledGraph compiled_graph, object ref, Node origin)
cdef list find_relative_nodes(CompiledGraph compiled_graph, object ref, Node origin)
cdef Node get_transition_domain(
    Edge edge, Node target, dict history, IsActivePredicate is_active, object configuration
)
cdef list get_entry_nodes(Node domain, Node target, dict history)
cdef str format_hook_name(object state, HookType hook)
cdef Node resolve_node(Machine machine, object ref)
cdef object get_node_state(Machine machine, Node node)
cdef object resolve_state_pattern(Machine machine, object ref)
cdef bint is_state_name_known(Machine machine, object name) except -1
cdef Activation find_matching_activation(Machine machine, object pattern)
cdef bint is_change_allowed(Machine machine, Node target) except -1
cdef str format_missing_edge_error(Machine machine, Node target, str machine_description)
cdef bint has_node_activation(object sub_activations, Node node) noexcept
cdef object create_loop_error(str machine_description, list state_trace, bint is_depth_exceeded)
cdef int deliver_to_machine(Machine machine, object msg, Node no_node) except -1
cdef int64_t resolve_entity_id(WorldData world, object target) except -1
cdef list cancel_direct_messages(Mailbox mailbox, bint should_report)
cdef IdArray read_ids(WorldData world, object ids, bint allow_no_entity)
cdef int call_update_batch(WorldData world, object state, Node node, Batch batch, object dt) except -1
