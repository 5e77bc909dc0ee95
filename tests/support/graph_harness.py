"""Builds graphs of logging states from a compact description, and drives one machine on them."""

from hook_log import HookLog

from fsmcore import Graph, StateMachine


class GraphHarness:
    """A graph, a machine, and the log of its hook calls.

    `GraphHarness("A B", A="x y", B="| p q")` has the top-level states A and B, the children x and y in A,
    and the parallel regions p and q in B. `overrides` maps a state name to keyword arguments for
    `HookLog.make_state`. `initial_states` maps a state name, or "top" for the graph, to its `initial`.

    The methods that drive the machine return the entries that the call logged, joined by spaces.
    """

    def __init__(
        self, top_level, *, overrides=None, initial_states=None, hooks="enter exit", strict=True, **children
    ):
        self.log, overrides, initial_states = HookLog(), overrides or {}, initial_states or {}

        def make_states(description):
            names = description.removeprefix("|").split()
            return [self.log.make_state(name, hooks, **overrides.get(name, {})) for name in names]

        self.graph = Graph(
            "harness", make_states(top_level), initial=initial_states.get("top"), strict=strict
        )
        for parent, description in children.items():
            initial, parallel = initial_states.get(parent), "|" in description
            self.graph.nest(parent, make_states(description), initial=initial, parallel=parallel)

    def start(self, **options):
        """Create a machine with the `StateMachine` arguments in `options`, and start it."""
        self.fsm = StateMachine(graph=self.graph, **options)
        return self.capture_log(self.fsm.start)

    def capture_log(self, function, *args):
        self.log.clear()
        function(*args)
        return " ".join(self.log.drain())

    def send(self, kind, data=None):
        return self.capture_log(self.fsm.send, kind, data)

    def change_state(self, state):
        return self.capture_log(self.fsm.change_state, state)

    def update(self, dt=0.1):
        return self.capture_log(self.fsm.update, dt)

    def make_callback(self, entry, result=None):
        """Return a guard, condition or action that logs `entry` and returns `result`."""
        return lambda *_: self.log.append(entry) or result

    @property
    def active(self):
        return " ".join(state.name for state in self.fsm.active)


def make_body_harness(**options):
    """Return a harness with a parallel state Body, whose regions are Legs and Arms, and two leaf siblings."""
    return GraphHarness("Body Out Dead", Body="| Legs Arms", Legs="Stand Walk", Arms="Rest Block", **options)


def raise_zero_division(*_):
    raise ZeroDivisionError
