@cython.final
cdef class Cooldown:
    cdef readonly double seconds
    cdef int64_t duration
    cdef str name  # Identifies the cooldown in saves.


@cython.final
cdef class Edge:
    cdef readonly str edge_type  # "allow", "on", "after", "when", "done" or "always"
    cdef readonly Node source  # For ANY: the root, or the node that includes the edge's graph.
    cdef readonly bint from_any
    cdef readonly Node target  # None for an action-only edge, a pop and a choice.
    cdef readonly object trigger  # The message kind, or for `after` the delay in seconds or its function.
    cdef readonly object guard
    cdef readonly object action
    cdef readonly bint reenter, force, clear_stack
    cdef readonly str stack_operation  # "push", "pop" or None
    cdef bint is_push, is_pop
    cdef bint is_stack_edge  # The edge changes the stack instead of making an ordinary transition.
    cdef readonly double not_before
    cdef readonly Cooldown cooldown
    cdef readonly list options  # For a choice: a copy of this edge for each target.
    cdef readonly bint best  # The choice selects the highest score instead of sampling by weight.
    cdef readonly object weight  # For an option: a float or a function.
    cdef readonly bint xstate  # The edge exits and enters states by XState's rules.
    cdef readonly bint fallback  # This `after` edge is evaluated if the preceding one is not taken.
    cdef readonly object origin  # The source location of the declaration.
    cdef list candidates  # For an `after` edge: itself and its fallbacks, which share its timer.
    cdef tuple signature  # See `get_edge_signature`.
    cdef double seconds
    cdef object delay_function  # The function that returns the delay, or None if `seconds` is the delay.
    cdef list singleton_list  # [self], for use as a list of edges.
    cdef bint is_message_edge
    cdef bint is_when_edge  # `guard` is the predicate of a `when` edge.
    cdef bint is_polled  # This is a `when` or `always` edge, so it is evaluated repeatedly.
    cdef bint idempotent  # The edge does not re-enter a target that is already active.
    cdef bint has_constraints  # `not_before`, a cooldown, a hold or an empty stack can block the edge.
