# Resolution of the entries of a save's state table to current state classes and instances.
# `parsed_machine` is None for a state that belongs to no particular machine.


cdef inline Py_ssize_t parse_table_index(SnapshotReader reader, object encoded) except -1:
    return parse_int(encoded, "state", 0, len(reader.state_table) - 1)


cdef inline object read_declared_state(
    SnapshotReader reader, ParsedMachine parsed_machine, Py_ssize_t table_index
):
    """Return the state class or instance that the entry at `table_index` declares."""
    cached = reader.resolved_states[table_index]
    return (
        read_table_entry(reader, parsed_machine, reader.state_table[table_index], table_index)
        if cached is None
        else cached
    )


cdef object read_table_entry(
    SnapshotReader reader, ParsedMachine parsed_machine, object entry, Py_ssize_t table_index
):
    if read_optional_field(entry, "graph", str) is not None:
        return find_declaring_node(parsed_machine, entry).declared
    if "instance" in entry:
        return read_supplied_state(reader, parsed_machine, entry)
    if reader.is_pickle:
        declared = read_field(entry, "object", object)
        get_class_hooks(declared if isinstance(declared, type) else type(declared))
    elif "same" in entry:
        first_index = parse_table_index(reader, entry["same"])
        if "same" in reader.state_table[first_index] or "made" not in reader.state_table[first_index]:
            raise SnapshotError("'same' must be the index of an entry that has 'made'")
        declared = read_declared_state(reader, parsed_machine, first_index)
    elif "made" in entry:
        declared = read_undeclared_state(reader, parsed_machine, entry)
    else:
        declared = reader.class_finder.find_state_class(
            read_field(entry, "class", str), read_field(entry, "name", str)
        )
    if table_index >= 0:
        reader.resolved_states[table_index] = declared
    return declared


cdef object read_supplied_state(SnapshotReader reader, ParsedMachine parsed_machine, dict entry):
    name, occurrence = read_field(entry, "instance", str), read_int_field(entry, "nth", 0, INT64_MAX)
    if parsed_machine is None:
        raise SnapshotError(f"the state {name!r} belongs to a machine, but the reference names no machine")
    if parsed_machine.supplied_states is None:
        parsed_machine.supplied_states = group_supplied_states(parsed_machine.model_machine)
    cdef list candidates = parsed_machine.supplied_states.get(name, [])
    if candidates and "of" in entry:
        key = (id(parsed_machine), name)
        if key not in reader.instance_matchers:
            reader.instance_matchers[key] = InstanceMatcher(
                name, get_fingerprints(candidates, reader.fingerprints)
            )
        occurrence = reader.instance_matchers[key].find_index(
            occurrence, read_int_field(entry, "of", 1, INT64_MAX), entry
        )
    if occurrence < len(candidates):
        return candidates[occurrence]
    if occurrence or find_declared_state(parsed_machine.model_machine, name) is None:
        raise SnapshotError(f"the state {name!r} no longer exists. Call add_state with it before restoring.")
    return find_declared_state(parsed_machine.model_machine, name)


cdef object read_undeclared_state(SnapshotReader reader, ParsedMachine parsed_machine, dict entry):
    """Create the instance for a "made" `entry`, and queue its attributes for decoding."""
    path, name = read_field(entry, "made", str), read_field(entry, "name", str)
    cls = None
    if parsed_machine is not None and parsed_machine.model_machine.node is not None and "node" in entry:
        cls = (
            require_compiled_graph(parsed_machine.model_machine, name).find_saved_node(entry["node"]).declared
        )
    if not isinstance(cls, type) or cls.__qualname__ != path.partition(":")[2]:
        cls = reader.class_finder.find_state_class(path, name)
    if not is_instantiable(cls):
        raise SnapshotError(f"a save cannot instantiate the library class {cls.__name__}")
    state = cls.__new__(cls)
    reader.encoded_attributes.append((state, None, read_field(entry, "attributes", object)))
    return state


def collect_state_classes(list machines not None):
    """Return the state classes that `machines` reference, as the keys of a dict."""
    cdef Machine machine
    cdef list refs = []
    for machine in machines:
        refs += [machine.initial, machine._previous, machine.state]
        if machine.extension is not None:
            refs += [
                machine.extension.global_state,
                *(machine.extension.declared_states or ()),
                *(machine.extension.unshared_states or ()),
            ]
            for activation in get_all_activations(machine):
                if activation is not machine:
                    refs += [(<SubActivation>activation).state, (<SubActivation>activation).previous_state]
    return dict.fromkeys([ref if isinstance(ref, type) else type(ref) for ref in refs])


cdef CompiledGraph require_compiled_graph(Machine machine, object item_name):
    if machine is None or machine.node is None:
        raise SnapshotError(f"{item_name!r} requires a graph, and this machine has no graph")
    return machine.node.compiled_graph


cdef inline Node find_declaring_node(ParsedMachine parsed_machine, dict entry):
    """Return the node that declares the state of `entry`, or None."""
    path = entry.get("graph")
    return (
        None
        if path is None
        else require_compiled_graph(parsed_machine and parsed_machine.model_machine, path).find_saved_node(
            path
        )
    )


cdef Node read_node(
    SnapshotReader reader,
    ParsedMachine parsed_machine,
    Py_ssize_t table_index,
    object state,
    bint allow_undeclared,
):
    """Return the graph node of the state at `table_index`."""
    cdef Machine machine = parsed_machine.model_machine
    entry = reader.state_table[table_index]
    path = read_optional_field(entry, "graph", str) or read_optional_field(entry, "node", str)
    if path is not None:
        return machine.node.compiled_graph.find_saved_node(path)
    try:
        return machine.node.compiled_graph.state_index.find_first(
            read_declared_state(reader, parsed_machine, table_index)
        ) or resolve_instance_node(machine, state)
    except UndeclaredStateError:
        if allow_undeclared:
            return machine.node.compiled_graph.undeclared_node
        raise


cdef object read_state(SnapshotReader reader, ParsedMachine parsed_machine, Py_ssize_t table_index):
    """Return the state instance for the entry at `table_index`."""
    declared = read_declared_state(reader, parsed_machine, table_index)
    return get_or_create_parsed_state(
        parsed_machine, declared, find_declaring_node(parsed_machine, reader.state_table[table_index])
    )


cdef object get_or_create_parsed_state(ParsedMachine parsed_machine, object declared, Node node):
    """Return the instance for `declared`, like `get_state_instance`, without modifying the machine.

    An unshared instance is stored in `parsed_machine` instead.
    """
    cdef Machine machine = None if parsed_machine is None else parsed_machine.model_machine
    cdef CapturedExtension captured_extension
    if get_class_hooks(declared if isinstance(declared, type) else type(declared)).is_shared:
        return get_state_instance(machine, declared, node)
    key = get_unshared_key(declared, node)
    if key is None:
        return declared
    if machine is None:
        raise SnapshotError(f"{get_state_name(declared)!r} is now unshared, but was saved without a machine")
    captured_extension = ensure_captured_extension(parsed_machine)
    if captured_extension.unshared_states is None:
        captured_extension.unshared_states = {}
    if key not in captured_extension.unshared_states:
        existing = None if machine.extension is None else (machine.extension.unshared_states or {}).get(key)
        captured_extension.unshared_states[key] = (
            create_unshared_state(declared) if existing is None else existing
        )
    return captured_extension.unshared_states[key]
