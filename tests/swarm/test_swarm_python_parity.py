"""Compiled hooks match Python or raise an error in cases where they could silently diverge."""

import copy

import pytest
from swarm_helpers import (
    Ant,
    create_ant_swarm,
    get_column,
    make_update_state,
    parametrize_compiled,
    spawn_ant_swarm,
)

from fsmcore import Graph, State, UsageError, World

np = pytest.importorskip("numpy")


def use_conditionally_bound_local(self, ant, dt):
    if ant.hp > 50:
        speed = 2.0
    elif ant.hp > 10:
        speed = 1.0
    for step in range(2):
        ant.x += speed * sum([3 * step for step in range(2)])
    ant.hook_trace = step


@parametrize_compiled
def test_unbound_local_raises(compiled):
    ants, world = spawn_ant_swarm(
        make_update_state(use_conditionally_bound_local), count=3, compiled=compiled
    )
    ants["hp"][:3] = 60, 0, 20
    with pytest.raises(UnboundLocalError, match="'speed'"):
        world.update(1)
    assert (get_column(ants, "x"), get_column(ants, "hook_trace")) == ([12, 0, 6], [1, 0, 1])


@parametrize_compiled
@pytest.mark.parametrize("power", [lambda n: 2**n, lambda n: pow(2, n)], ids=["operator", "function"])
def test_int_to_negative_power_is_float(compiled, power):
    def update(self, ant, dt):
        ant.x = power(ant.friend)
        ant.hook_trace = 3 * power(abs(ant.friend))

    ants, world = spawn_ant_swarm(make_update_state(update), count=2, compiled=compiled)
    ants["friend"][:2] = 3, -2
    world.update(1)
    assert (get_column(ants, "x"), get_column(ants, "hook_trace")) == ([8, 0.25], [24, 12])


def test_message_kind_supports_set_membership():
    def on_message(self, ant, msg):
        ant.record(1 if msg.kind in {"hit", "burn"} else 2)

    ants, world = spawn_ant_swarm(type("Receive", (State,), {"on_message": on_message}))
    for kind in ("hit", "heal", "burn"):
        world.send(0, kind)
    assert get_column(ants, "hook_trace") == [121]


def test_copied_world_rejects_column_of_original_swarm():
    class Hunt(State):
        def __init__(self):
            self.xs = np.zeros(1)

        def update(self, ant, dt):
            ant.hp = self.xs[0]

    hunt = Hunt()
    ants, world = create_ant_swarm(graph=Graph("hunt", [hunt]))
    hunt.xs = ants["x"]
    ants.spawn(1)
    copied_ants = copy.deepcopy(ants)
    copied_ants["x"] = 5
    with pytest.raises(UsageError, match=r"self\.xs, which is a column of another world's swarm"):
        copied_ants.world.update(1)
    world.update(1)
    hunt.xs = copied_ants["x"]
    copied_ants.world.update(1)
    assert (get_column(ants, "hp"), get_column(copied_ants, "hp"), copied_ants.world.time) == ([0], [5], 1)


@pytest.mark.parametrize("container", [list, np.array])
def test_queries_accept_minus_one_as_missing_id(container):
    ants, world = create_ant_swarm(World(), capacity=3, compiled=False)
    world.add(Ant(graph=ants.graph))
    ants.spawn(2)
    assert ants.rows(container(ants.ids), missing=-1).tolist() == [0, 1, -1]
    assert world.is_in(container([-1, 0, 1] * 20), "Seek").tolist() == [False, True, True] * 20
    for call in (lambda: ants.rows(container([-2])), lambda: world.remove_many(container([-1]))):
        with pytest.raises(ValueError, match="id"):
            call()
