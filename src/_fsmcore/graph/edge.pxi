# The edges of a graph.


@cython.final
cdef class Cooldown:
    """The minimum time between two traversals of an edge. The edges of one declaration share an instance."""

    def __init__(self, seconds):
        self.duration = parse_duration_ns(seconds, "cooldown")
        self.seconds = seconds


@cython.final
cdef class Edge:
    """An edge of a graph. A choice is given `options`: (target, stack_operation, weight or score) tuples."""

    def __init__(
        self, str edge_type, Node source not None, Node target, *, trigger=None, guard=None, action=None,
        bint from_any=False, bint reenter=False, bint force=False, not_before=0.0, Cooldown cooldown=None,
        options=None, bint best=False, bint xstate=False, bint fallback=False, origin=None,
        str stack_operation=None, bint clear_stack=False,
    ):
        cdef Edge option
        if edge_type == "on":
            trigger = check_message_kind(trigger)
        elif edge_type == "after" and callable(trigger):
            self.delay_function = trigger
        elif edge_type == "after":
            self.seconds = parse_duration(trigger, "The delay of `after`")
        if xstate and target is source and not reenter and not source.children:
            target = None
        self.stack_operation, self.clear_stack = stack_operation, clear_stack
        self.is_push, self.is_pop = stack_operation == "push", stack_operation == "pop"
        self.is_stack_edge = stack_operation is not None or (clear_stack and target is None)
        self.xstate, self.fallback, self.origin = xstate, fallback, origin
        self.edge_type, self.source, self.target, self.trigger = edge_type, source, target, trigger
        self.guard, self.action, self.reenter, self.force = guard, action, reenter, force
        self.not_before, self.cooldown = parse_duration(not_before, "not_before"), cooldown
        self.from_any, self.best, self.singleton_list = from_any, best, [self]
        self.is_message_edge, self.is_when_edge = edge_type == "on", edge_type == "when"
        self.is_polled = edge_type == "when" or edge_type == "always"
        if target is not None and not reenter and not xstate:
            self.idempotent = from_any or (self.is_when_edge and source.contains(target))
        if options is not None:
            self.options = []
            for target, stack_operation, weight in options:
                option = Edge(
                    edge_type, source, target, trigger=trigger, guard=guard, action=action, from_any=from_any,
                    reenter=reenter, force=force, not_before=not_before, cooldown=cooldown, xstate=xstate,
                    stack_operation=stack_operation, clear_stack=clear_stack,
                )
                option.weight = weight
                self.options.append(option)

    @property
    def targets(self):
        """The target nodes of the edge, or of its options."""
        return [(<Edge>edge).target for edge in get_edge_outcomes(self) if (<Edge>edge).target is not None]


cdef inline list get_edge_outcomes(Edge edge):
    """Return the options of `edge` if it is a choice, and otherwise `[edge]`."""
    return edge.singleton_list if edge.options is None else edge.options
