# Swarms in a capture. Their arrays are handled by swarm_codec.py, imported lazily because it needs NumPy.

cdef object swarm_codec_module = None


cdef object get_swarm_codec():
    global swarm_codec_module
    if swarm_codec_module is None:
        swarm_codec_module = import_module("_fsmcore.serialization.swarm_codec")
    return swarm_codec_module


cdef bint is_swarm_type(object cls) except -1:
    """Return whether `cls` is the class of a swarm, a member view, or a member's machine."""
    for base in cls.__mro__:
        if str(getattr(base, "__module__", "")).startswith(("fsmcore.swarm.", "_fsmcore.swarming")):
            return True
    return False


cdef dict write_swarm_records(Capture capture, bint trim):
    return get_swarm_codec().write_swarms(capture.world, capture.swarms, describe_timer_edge, trim)


cdef object require_swarm_codec(WorldData world):
    if world.swarm_registry is None:
        raise SnapshotError(
            "the save contains swarms, and the world has none. Create them first, in the same order."
        )
    return get_swarm_codec()


cdef int read_swarms(Capture capture, object saved) except -1:
    cdef Py_ssize_t index
    module = require_swarm_codec(capture.world)
    ids = [capture.machines[index].id for index in range(capture.machine_count)]
    context = module.ReadContext(
        capture.clock.now,
        capture.next_sequence,
        capture.next_id,
        ids,
        describe_timer_edge,
        match_saved_leaf,
        validate_saved_kind,
    )
    capture.swarms = module.read_swarms(capture.world, saved, context)
    return 0


def describe_timer_edge(Edge edge not None):
    """Return the record that identifies the `edge` of a member's timer."""
    return describe_typed_edge(edge) | {"source": edge.source.path}


def validate_saved_kind(kind):
    """Call the C function `check_message_kind` on behalf of Python code."""
    return check_message_kind(kind)


def match_saved_leaf(list leaves not None, list paths not None, list timers not None):
    """Map a saved leaf, given by its node `paths` and its `timers`, to one of a swarm's current `leaves`.

    Return `(leaf_index, depths, timers)`. `depths` has the saved depth of each node of the leaf, or 0 for a
    new node. `timers` has one pair per timer slot: `(saved_slot, -1)` for a matched timer, `(-1, delay)` for
    a new timer that must start, and otherwise `(-1, -1)`.
    """
    cdef CompiledGraph compiled_graph = (<Node>leaves[0][0][0]).compiled_graph
    cdef list saved_nodes = [compiled_graph.find_saved_node(path) for path in paths]
    cdef list nodes = find_valid_configuration(compiled_graph, saved_nodes[len(saved_nodes) - 1:])
    cdef Py_ssize_t leaf_index = [description[0] for description in leaves].index(nodes)
    cdef list slots = leaves[leaf_index][2], unclaimed = [timer for timer in slots if type(timer) is Edge]
    cdef dict saved_slots = {}
    cdef Edge edge
    for slot, record in enumerate(timers):
        if record == "retry":
            saved_slots[record] = slot
        elif record is not None:
            source, edge_type = (
                compiled_graph.find_saved_node(read_field(record, "source", str)),
                read_field(record, "sort", str),
            )
            candidates = [edge for edge in unclaimed if edge.source is source and edge.edge_type == edge_type]
            edge = find_best_matching_edge(candidates, read_edge_signature(record))
            if edge is not None:
                unclaimed.remove(edge)
                saved_slots[edge] = slot
    for edge in unclaimed:
        if edge.delay_function is not None and not edge.fallback:
            raise SnapshotError(
                f"{edge.source.path!r} has gained an `after` edge with a delay function, which a load cannot "
                "call for swarm members. Give the edge a number of seconds."
            )
    added_delays = {
        edge: get_edge_signature(edge)[1]
        for edge in unclaimed
        if edge.edge_type == "after" and not edge.fallback
    }
    depths = [saved_nodes.index(node) + 1 if node in saved_nodes else 0 for node in nodes]
    return leaf_index, depths, [(saved_slots.get(timer, -1), added_delays.get(timer, -1)) for timer in slots]


def get_swarm_by_index(WorldData world not None, index):
    """Return the swarm of `world` at `index`, in creation order, for unpickling."""
    return require_swarm_codec(world).resolve_reference(world, "swarm", index)
