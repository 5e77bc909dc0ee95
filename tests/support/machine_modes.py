"""The modes in which a machine must behave identically: standalone or in a world, flat or nested."""

import pytest

from fsmcore import Graph, StateMachine, World

# A mode is a (membership, topology) pair. An "adopted" machine starts standalone, and is added while running
# to a world whose clock has a different time.
MACHINE_MODES = [
    (membership, topology)
    for membership in ("standalone", "world", "adopted")
    for topology in ("flat", "graph", "nested")
]


class MachineDriver:
    """Creates and updates one machine in a given mode. The machine is its own owner."""

    def __init__(self, membership, topology):
        self.membership, self.topology = membership, topology
        self.world = None if membership == "standalone" else World(fixed_dt=None)

    def create_machine(self, *states, global_state=None):
        """Return a machine started in `states[0]`. The nested topology adds a parent with no hooks."""
        graph = None
        if self.topology == "graph":
            graph = Graph("flat", states, strict=False)
        elif self.topology == "nested":
            graph = Graph("nested", ["parent"], strict=False)
            graph.nest("parent", states)
        fsm = StateMachine(None, states[0], global_state=global_state, graph=graph)
        if graph is None:
            fsm.add_state(*states)
        return self.start(fsm)

    def start(self, fsm):
        self.fsm = fsm
        if self.membership != "world":
            fsm.start()
        # An adopted machine that has already stopped is not added, because `World.add` would restart it.
        if self.membership == "world" or (self.membership == "adopted" and fsm.running):
            self.world.update(123.0)
            self.world.add(fsm)
        return fsm

    def update(self, dt=1.0, frames=1):
        for _ in range(frames):
            (self.fsm if self.world is None else self.world).update(dt)

    def fixed_update(self, dt=1.0):
        (self.fsm if self.world is None else self.world).fixed_update(dt)


def make_driver_fixture(modes=MACHINE_MODES):
    """Return a fixture that provides a `MachineDriver`, parametrized over `modes`."""

    @pytest.fixture(params=modes, ids="-".join)
    def driver(request):
        return MachineDriver(*request.param)

    return driver


def get_state_names(states):
    """Return the names of `states`, excluding the parent that the nested topology adds."""
    return [state.name for state in states if state.name != "parent"]
