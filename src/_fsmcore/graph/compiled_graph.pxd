@cython.final
cdef class Node:
    cdef readonly str name
    cdef readonly str path
    cdef readonly object declared  # A state class or instance. None for root, history and undeclared nodes.
    cdef readonly object alias  # The state reference as the application passed it, which may be a name.
    cdef bint is_class_declared
    cdef HookCache hooks  # The hooks of the declared class, or of the declared instance's class.
    cdef bint is_name_only  # The state was declared by name, without a class.
    cdef bint is_ambiguous  # Another node has the same name or state.
    cdef CompiledGraph compiled_graph
    cdef readonly Node parent
    cdef readonly list children
    cdef readonly list edges
    cdef public Node initial  # For a history node, the default target.
    cdef public bint parallel
    cdef public bint final
    cdef public bint included  # The children are the top-level states of an included graph.
    cdef public bint is_non_strict  # The included graph has `strict=False`.
    cdef public bint regions_first  # This parallel state receives only the messages that no region handles.
    cdef public object entry, exit  # Actions, or None.
    cdef readonly bint history  # This is the history pseudo-state of `parent`.
    cdef readonly bint deep
    cdef readonly int depth
    cdef readonly object hold  # The `until` argument: seconds, a predicate or None.
    cdef int64_t hold_duration  # `hold` in nanoseconds, if it is a number.
    cdef bint has_hold_predicate  # `hold` is callable.
    cdef readonly list buffers  # (kind, seconds) tuples, for the root and for nodes that are `included`.
    # `CompiledGraph.freeze` sets the remaining fields.
    cdef int index, last_descendant_index  # Indices in `CompiledGraph.nodes`, which is in document order.
    cdef list singleton_list  # [self], for use as a list of targets.
    cdef list entry_plans  # The cached results of `get_entry_nodes`, indexed by the depth of the domain.
    cdef bint records_history
    cdef bint in_region  # The node has a parallel ancestor.
    cdef int next_always_index  # The index of the next node that may have `always` edges.
    cdef bint terminal  # The node is a top-level final state.
    cdef bint needs_polling  # The node needs an update in each frame, for `when` edges or a hold predicate.
    cdef IdentityMap message_edges  # Message kind -> list of Edge.
    cdef list after_edges, when_edges, done_edges, always_edges
    cdef bint has_dynamic_delays  # One of the `after` edges has a delay function.
    cdef set allowed_targets
    cdef object occupancy_tracker  # Set for a shared instance, once a machine uses the graph.
    cdef Node included_any_node  # If `included`, this holds the tables of the included graph's ANY edges.


@cython.final
cdef class CompiledGraph:
    cdef readonly object graph
    cdef readonly str name
    cdef readonly bint strict
    cdef readonly bint frozen
    cdef readonly Node root
    cdef readonly StateIndex state_index
    cdef list nodes  # The root, the states in document order, and then `undeclared_node`.
    cdef dict nodes_by_path
    cdef dict cooldowns  # Name -> Cooldown.
    cdef list buffers  # (node, kind, nanoseconds) tuples, innermost node first.
    cdef Node undeclared_node  # Represents every state that a non-strict graph does not declare.
    cdef bint nested, needs_polling, has_regions, has_holds, has_always_edges, has_constraints
    cdef bint has_hold_predicates
    cdef bint has_occupancy_trackers
    cdef CompiledGraph replacement  # Set by `Graph.replace`.
    cdef object migration
    cdef bint stops_at_fixed_point  # See `should_stop_at_fixed_point`.
    cdef bint has_short_constraints  # Some edge constraint is shorter than MIN_SAME_FRAME_DELAY_NS.


ctypedef bint (*IsActivePredicate)(object configuration, Node node) noexcept
