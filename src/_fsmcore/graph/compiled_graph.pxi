# Graph nodes, and the compiled graph that owns them. `Graph` validates the input.


@cython.final
cdef class Node:
    """One occurrence of a state in a graph's hierarchy."""

    def __init__(self, CompiledGraph compiled_graph not None, Node parent, str name, declared=None):
        self.compiled_graph, self.parent, self.name, self.declared = compiled_graph, parent, name, declared
        if declared is not None and not isinstance(declared, type):
            register_state(declared, compiled_graph.graph)
        self.is_name_only = type(declared) is NamedState
        self.is_class_declared = isinstance(declared, type)
        if declared is not None:
            self.hooks = get_class_hooks(declared) if self.is_class_declared else get_state_hooks(declared)
        self.depth = 0 if parent is None else parent.depth + 1
        self.path = name if self.depth < 2 else f"{parent.path}/{name}"
        self.children, self.edges, self.buffers = [], [], []

    def set_hold(self, until):
        """Block exits from the state for `until` seconds, or until the predicate `until` returns true."""
        self.hold_duration = 0 if callable(until) else parse_duration_ns(until, "The `until` of a hold")
        self.hold, self.has_hold_predicate = until, callable(until)

    def add_buffer(self, kind, seconds):
        """Buffer unhandled messages of `kind` for `seconds`, while this node is active."""
        parse_duration_ns(seconds, "The buffer duration")
        self.buffers.insert(0, (check_message_kind(kind), seconds))

    def contains(self, Node node not None):
        """Return whether `node` is a proper descendant. This also works before the graph is frozen."""
        return node.depth > self.depth and get_ancestor(self.depth, node) is self

    def create_history_node(self, bint deep, Node default):
        """Return a new history pseudo-state for this node, with `default` as its default target."""
        cdef Node node = Node(self.compiled_graph, self, self.name)
        node.history, node.deep, node.initial = True, deep, default
        return node


@cython.final
cdef class CompiledGraph:
    """The structure of one graph, which any number of machines share."""

    def __init__(self, graph, str name, bint strict):
        self.graph, self.name, self.strict = graph, name, strict
        self.root, self.state_index, self.nodes_by_path = Node(self, None, "ANY"), StateIndex(), {}

    def declare_state(self, Node parent not None, str name, declared, alias):
        """Add a state as the last child of `parent`. `alias` is the reference that the application passed."""
        cdef Node node = Node(self, parent, name, declared)
        node.alias = alias
        self.state_index.add_state(declared, node, alias)
        cdef list same_name_nodes = self.state_index.values_by_name[name]
        if len(same_name_nodes) > 1:
            node.is_ambiguous = (<Node>same_name_nodes[0]).is_ambiguous = True
        cdef Node same_state_node = (
            self.state_index.value_by_class.get(declared) if node.is_class_declared else None
        )
        same_state_node = same_state_node or self.state_index.find_all(declared)[0]
        if same_state_node is not node:  # A graph file may declare one state under several names.
            node.is_ambiguous = same_state_node.is_ambiguous = True
        # If a sibling is named by another Enum's member, qualify the path with the Enum's name.
        if node.path in self.nodes_by_path and id(node) in self.state_index.enum_member_by_value_id:
            enum_class = type(self.state_index.enum_member_by_value_id[id(node)])
            node.path = f"{node.path.removesuffix(name)}{enum_class.__name__}.{name}"
        while node.path in self.nodes_by_path:  # A name that contains a slash can collide with a path.
            node.path += "'"
        self.nodes_by_path[node.path] = node
        parent.children.append(node)
        return node

    def find(self, ref, Node origin=None):
        """Return the node for `ref`, resolved relative to `origin` if given, or None if it is undeclared."""
        return find_node(self, ref, origin)

    def find_saved_node(self, path):
        """Return the node that matches the saved `path`, or raise `SnapshotError`."""
        return find_node_by_saved_path(self, path)

    def freeze(self):
        """Index the nodes and build the edge tables, unless the graph is already frozen."""
        cdef Node node
        with cython.critical_section(self):
            if self.frozen:
                return
            self.nodes = []
            self.undeclared_node = Node(self, self.root, "")
            assign_node_indices(self.root, self.nodes)
            self.root.last_descendant_index = assign_node_indices(self.undeclared_node, self.nodes)
            self.cooldowns, self.buffers = {}, []
            self.has_holds = any([node.hold is not None for node in self.nodes])
            self.has_hold_predicates = any([node.has_hold_predicate for node in self.nodes])
            for node in self.nodes:
                build_node_tables(node)
            link_always_nodes(self)
            sort_state_index(self.state_index)
            self.stops_at_fixed_point = should_stop_at_fixed_point(self)
            if FREE_THREADED:
                share_graph_tables(self)
            self.frozen = True


cdef int assign_node_indices(Node node, list nodes) except -1:
    """Append `node` and its descendants to `nodes` in document order. Return the last index assigned."""
    node.index = len(nodes)
    nodes.append(node)
    for child in node.children:
        assign_node_indices(child, nodes)
    node.last_descendant_index = len(nodes) - 1
    return node.last_descendant_index


cdef inline bint has_descendant(Node ancestor, Node node) noexcept:
    """Return whether `node` is a proper descendant of `ancestor`."""
    return ancestor.index < node.index <= ancestor.last_descendant_index


cdef inline bint is_leaf(Node node) noexcept:
    return node.index == node.last_descendant_index


cdef inline Node get_ancestor(int depth, Node node):
    """Return the ancestor of `node` at `depth`, or `node` itself if it is not deeper than that."""
    cdef PyObject* ancestor = <PyObject*>node
    while (<Node>ancestor).depth > depth:
        ancestor = <PyObject*>(<Node>ancestor).parent
    return <Node>ancestor


cdef inline Node get_effective_target(Node target):
    """Return the parent of `target` if it is a history node, and otherwise `target`."""
    return target.parent if target.history else target


cdef inline bint is_declared(Node node) noexcept:
    return node is not None and node.declared is not None


cdef inline HookCache get_node_hooks(Node node, object state):
    """Return the hook cache of `state`, reusing that of `node` if it is for the same class."""
    if node is None or node.hooks is None or <PyObject*>node.hooks.cls != <PyObject*>Py_TYPE(state):
        return get_state_hooks(state)
    refresh_hook_cache(node.hooks)
    return node.hooks


cdef inline Node get_disambiguating_node(Node node):
    """Return `node` if it is ambiguous, so that its state alone does not identify it, and otherwise None."""
    return node if node is not None and node.is_ambiguous else None
