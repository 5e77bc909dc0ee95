"""Sample entities, states and helpers for the swarm tests.

A graph caches its compiled hooks, so tests share `ANT_GRAPH` to avoid compiling them again.
"""

import pytest

from fsmcore import Entity, Graph, State, Swarm, World

pytest.importorskip("numba")

parametrize_compiled = pytest.mark.parametrize("compiled", [True, False], ids=["compiled", "in_python"])


class Ant(Entity):
    x: float = 0.0
    hp: float = 100.0
    rest: float = 1.0
    friend: int = -1
    hook_trace: int = 0  # Each hook call appends one decimal digit.
    brave: bool = False

    def record(self, digit):
        self.hook_trace = self.hook_trace * 10 + digit


class Alive(State):
    def on_message(self, ant, msg):
        if msg.kind == "hit":
            ant.hp -= msg.data
            ant.friend = msg.sender
            if ant.hp <= 0:
                ant.world.remove(ant)
        elif msg.kind == "ping":
            ant.tell(msg.sender, "pong", ant.hp, delay=msg.data)
        elif msg.kind == "poke":
            ant.tell(ant.friend, "hit", 5, delay=msg.data)
        else:
            return False
        return True


class Seek(State):
    def enter(self, ant):
        ant.record(1)

    def update(self, ant, dt):
        ant.x += 4 * dt
        if ant.x >= 10:
            ant.change_state(Rest)

    def exit(self, ant):
        ant.record(2)


class Rest(State):
    def enter(self, ant):
        ant.record(3)
        ant.x = 0


class Dead(State):
    pass


ANT_GRAPH = Graph("ant", [Alive, Dead], strict=False)
ANT_GRAPH.nest(Alive, [Seek, Rest])
ANT_GRAPH.after(Rest, lambda ant: ant.rest, Seek)
ANT_GRAPH.on(Alive, "squash", Dead)


def create_ant_swarm(world=None, *, graph=ANT_GRAPH, entity=Ant, capacity=100, **options):
    """Return an empty swarm and its world."""
    world = World() if world is None else world
    return Swarm(world, entity, graph, capacity=capacity, **options), world


def spawn_ant_swarm(state, *other_states, count=1, **options):
    """Return a swarm with `count` members in `state`, and its world."""
    swarm, world = create_ant_swarm(graph=Graph("g", [state, *other_states], strict=False), **options)
    swarm.spawn(count)
    return swarm, world


def make_update_state(function, **attributes):
    """Return a state class named Act whose `update` hook is `function(self, ant, dt)`."""
    return type("Act", (State,), {"update": function, **attributes})


def get_column(swarm, field):
    """Return the values of `field` for the occupied rows, in row order."""
    return swarm[field][swarm.ids >= 0].tolist()


class Listener(Entity):
    """An ordinary entity that records (kind, data, sender, time) for each message that it receives."""

    def __init__(self):
        super().__init__(Dead)
        self.received = []

    def handle_message(self, msg):
        self.received.append((msg.kind, msg.data, msg.sender, self.world.time))
        return True
