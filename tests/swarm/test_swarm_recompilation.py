"""Compiled hooks see changes to state attributes, globals, closure variables and their own code."""

import sys
from importlib import import_module
from types import SimpleNamespace

import pytest
from swarm_helpers import (
    Ant,
    Dead,
    Listener,
    create_ant_swarm,
    get_column,
    make_update_state,
    spawn_ant_swarm,
)

import fsmcore
from fsmcore import Graph, GraphError, State, UsageError

np = pytest.importorskip("numpy")

SPEED, PAUSED, WIND = 1, False, SimpleNamespace(force=0.0)


def measure_distance(ants, world):
    """Reset `x`, run one frame, and return the distance that the first member moved."""
    ants["x"] = 0
    world.update(1)
    return ants["x"][0]


class Drift(State):
    def __init__(self):
        self.speed, self.boosts = 1.0, np.zeros(2)

    def update(self, ant, dt):
        ant.x += self.speed + self.boosts[-1]

    def on_message(self, ant, msg):
        ant.hp = self.speed


def test_hook_reads_current_state_numbers_and_arrays():
    drift = Drift()
    ants, world = spawn_ant_swarm(drift)
    drift.speed = 2
    world.send(0, "ask")
    assert (get_column(ants, "hp"), measure_distance(ants, world)) == ([2], 2)
    drift.boosts[1] = 3
    assert measure_distance(ants, world) == 5
    drift.boosts = np.arange(9.0)
    assert measure_distance(ants, world) == 10
    drift.boosts = np.arange(9, dtype=np.uint8)[::-4][:2]
    assert measure_distance(ants, world) == 6


def test_change_during_frame_is_visible_to_later_hooks():
    class Gust(State):
        def on_message(self, owner, msg):
            drift.speed = 9.0

    drift = Drift()
    ants, world = spawn_ant_swarm(drift)
    world.send(world.add(Ant(Gust)), "blow", delay=0.5)
    assert measure_distance(ants, world) == 9


def test_unsupported_captured_value_blocks_updates_until_reverted():
    drift = Drift()
    ants, world = spawn_ant_swarm(drift)
    drift.speed = [1]
    for _ in range(2):
        with pytest.raises(UsageError, match=r"until this change is reverted.*self.speed is a list"):
            world.update(1)
    assert (world.frame, world.time) == (0, 0)
    drift.speed = 4.0
    assert measure_distance(ants, world) == 4


def test_global_changes_take_effect_by_next_frame(monkeypatch):
    def update(self, ant, dt):
        if not PAUSED:
            ant.x += SPEED + WIND.force

    ants, world = spawn_ant_swarm(make_update_state(update))
    for name, value, distance in [
        ("SPEED", 2, 2),
        ("SPEED", 2.5, 2.5),
        ("WIND", SimpleNamespace(force=1.0), 3.5),
        ("PAUSED", True, 0),
        ("PAUSED", False, 3.5),
    ]:
        monkeypatch.setitem(globals(), name, value)
        assert measure_distance(ants, world) == distance
    WIND.force = 2.0
    assert measure_distance(ants, world) == 4.5
    monkeypatch.delitem(globals(), "SPEED")
    with pytest.raises(UsageError, match="SPEED does not exist"):
        world.update(1)


def test_closure_changes_take_effect_for_numbers_kinds_helpers_and_states():
    def update(self, ant, dt):
        ant.x += scale(speed) + sum([speed for _ in range(1)])
        ant.tell(listener_id, kind)
        if ant.brave:
            ant.change_state(target_state)

    speed, kind, target_state, listener_id = 1.0, "a", "elsewhere", 1

    def scale(value):
        return value

    ants, world = spawn_ant_swarm(make_update_state(update), Dead, "elsewhere")
    listener = world.add(Listener())
    assert measure_distance(ants, world) == 2
    speed = 2.0
    assert measure_distance(ants, world) == 4
    kind, target_state, scale, ants["brave"] = "b", Dead, lambda value: -3 * value, True  # noqa: F811
    assert measure_distance(ants, world) == -4
    assert ([entry[0] for entry in listener.received], world[0].fsm.path) == (["a", "a", "b"], "Dead")


def test_patched_classes_take_effect_in_every_swarm_sharing_graph():
    class Runner(Ant):
        STEP_SIZE = 1

        def run(self):
            self.x += self.STEP_SIZE

    state = make_update_state(lambda self, ant, dt: ant.run())
    graph = Graph("g", [state])
    pairs = [create_ant_swarm(graph=graph, entity=Runner) for _ in range(2)]
    for ants, _ in pairs:
        ants.spawn(1)

    def apply_leap(self):
        self.x += 10 * self.STEP_SIZE

    Runner.STEP_SIZE = 2
    assert [measure_distance(*pair) for pair in pairs] == [2, 2]
    Runner.run = apply_leap
    assert [measure_distance(*pair) for pair in pairs] == [20, 20]
    del state.update
    assert [measure_distance(*pair) for pair in pairs] == [0, 0]
    state.update = lambda self, ant, dt: apply_leap(ant)
    assert [measure_distance(*pair) for pair in pairs] == [20, 20]


def test_patched_default_argument_takes_effect():
    def get_stride(length=1.0):
        return length

    def update(self, ant, dt):
        ant.x += get_stride()

    pair = spawn_ant_swarm(make_update_state(update))
    get_stride.__defaults__ = (2.0,)
    assert measure_distance(*pair) == 2


SOURCE = """
from fsmcore import Entity, Graph, State

class Bee(Entity):
    x: float = 0.0

def get_speed():
    return {speed}

class Fly(State):
    def update(self, bee, dt):
        bee.x += {step}

graph = Graph("bee", [Fly])
"""


def test_reload_updates_running_swarm(tmp_path, monkeypatch):
    def write_module(speed, step):
        (tmp_path / "hive.py").write_text(SOURCE.format(speed=speed, step=step))

    write_module(1, "get_speed()")
    monkeypatch.syspath_prepend(tmp_path)
    hive = import_module("hive")
    monkeypatch.setitem(sys.modules, "hive", sys.modules.pop("hive"))
    bees, world = create_ant_swarm(graph=hive.graph, entity=hive.Bee)
    bees.spawn(1)
    write_module(2, "get_speed() * 3")
    fsmcore.reload(hive)
    assert measure_distance(bees, world) == 6
    write_module(2, "bee.nectar")
    fsmcore.reload(hive)
    # The first update rejects the new graph. The second rejects the old graph's patched state class.
    for error in GraphError, UsageError:
        with pytest.raises(error, match=r"no field 'nectar'.*\n.*\n +bee.x \+= bee.nectar"):
            world.update(1)
    write_module(5, "get_speed()")
    fsmcore.reload(hive)
    assert (measure_distance(bees, world), world[0].x) == (5, 5)
