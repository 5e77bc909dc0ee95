"""The inspector with realistic applications: pause menus, loaded saves, large fields and custom loops."""

import copy
import gc
import sys
import time
import weakref
from collections import OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass
from enum import Enum

import pytest
from inspector_client import Guard, build_guard_graph, connect_client, create_guard_world

from fsmcore import Entity, Graph, State, Swarm, World

pytestmark = pytest.mark.own_thread


def update_for_duration(seconds, *worlds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        for world in worlds:
            world.update(0)
        time.sleep(0.01)


@pytest.mark.parametrize("is_subject", [False, True])
def test_client_sees_world_while_only_pause_menu_updates(is_subject):
    world, [guard] = create_guard_world(1)
    for _ in range(60):
        world.update(0)
    menu = Entity(type("Menu", (State,), {})).fsm
    with connect_client(menu, world if is_subject else None) as client:
        world.send(guard, "noise")
        assert client.wait_for_view(entity="0", graph=1)["entity"]["active"] == [
            ["Fight", 0],
            ["Fight/Chase", 0],
        ]
        assert [client.worlds[0][key] for key in ("name", "idle", "size")] == ["World", True, 1]


def test_deselected_world_is_garbage_collected():
    old_world = create_guard_world(1)[0]
    with connect_client(old_world) as client:
        client.wait_for_view(entity="0")
        client.world, old_world = copy.deepcopy(old_world), weakref.ref(old_world)
        update_for_duration(0.2, client.world)
        client.wait_for_view(world=client.poll()["worlds"][0]["number"], entity=None)
        gc.collect()
        assert old_world() is None


@pytest.mark.slow
def test_lookahead_copies_are_not_listed():
    world, _ = create_guard_world(1)
    copies = [copy.deepcopy(world) for _ in range(150)]
    with connect_client(world) as client:
        for world_copy in copies:
            world_copy.update(1)
        assert [entry["number"] for entry in client.poll()["worlds"]] == [1]
        update_for_duration(1.1, world)
        update_for_duration(0.2, world, second := World())
        assert len(client.poll()["worlds"]) == 2 and second.frame


@pytest.mark.parametrize("standalone", [False, True])
def test_step_ends_when_application_only_calls_fixed_update(standalone):
    steps = []
    falling = Entity(type("Fall", (State,), {"fixed_update": lambda self, owner, dt: steps.append(dt)}))
    game = falling.fsm if standalone else World(fixed_dt=None)
    game.start() if standalone else game.add(falling)
    physics = type("Physics", (), {"update": lambda self, dt: game.fixed_update(0.5)})()
    with connect_client(physics) as client:
        client.poll("pause")
        client.poll("step")
        steps.clear()
        for _ in range(5):
            game.fixed_update(1)
        assert steps == [1]


def test_pause_at_ignores_state_entered_earlier_at_same_timestamp():
    graph = build_guard_graph()
    graph.on("Chase", "near", "Swing")
    world = World()
    guard = world.add(Guard(graph=graph))
    world.send(guard, "noise")
    with connect_client(world) as client:
        client.wait_for_view(entity="0", pause_at="Fight")
        world.send(guard, "near")
        client.wait_for_view(page=1)
        assert not client.worlds[0]["paused"]
        guard.change_state("Patrol")
        world.send(guard, "noise")
        client.wait_for_view(page=2)
        assert client.worlds[0]["paused"]


def test_pause_at_triggers_when_state_resumes_from_stack():
    world, [guard] = create_guard_world(1)
    world.send(guard, "noise")
    with connect_client(world) as client:
        client.wait_for_view(entity="0", pause_at="Fight")
        guard.fsm.push_state("Patrol")
        world.update(1)
        guard.fsm.pop_state()
        world.update(1)
        assert world.time == 1


def test_unhandled_messages_are_counted_by_kind_until_handled():
    world, [guard] = create_guard_world(1)
    guard.fsm.buffer("calm", 20)
    with connect_client(world) as client:
        client.wait_for_view(entity="0")
        for kind in ["noise", "calm", "noize", *["tick"] * 50]:
            world.send(guard, kind)
        assert client.wait_for_view(page=1)["entity"]["unhandled"] == [
            [0, "tick", 50],
            [0, "noize", 1],
            [0, "calm", 1],
        ]
        world.update(10)
        assert [row[1] for row in client.wait_for_view(page=2)["entity"]["unhandled"]] == ["tick", "noize"]


def is_awake(guard, msg):
    return guard.hp > 50


def test_stale_guard_result_shows_its_age():
    graph, world = Graph("guard", ["Nap", "Up"]), World()
    graph.on("Nap", "noise", "Up", guard=is_awake)
    guard = world.add(Guard(graph=graph))
    with connect_client(world) as client:
        client.wait_for_view(entity="0")
        world.send(guard, "noise")
        assert client.wait_for_view(page=1)["entity"]["edges"][0][4] == "guard is_awake is false"
        world.update(3)
        assert client.wait_for_view(page=2)["entity"]["edges"][0][4] == "guard is_awake was false 3.0 s ago"


@pytest.mark.parametrize("compiled", [False, True])
def test_fired_edges_include_only_selected_swarm_graph(compiled):
    pytest.importorskip("numba")
    ant_graph, bee_graph = (Graph(name, ["Rest", "Out"], strict=False) for name in ("ant", "bee"))
    for graph in (ant_graph, bee_graph):
        graph.nest("Out", ["Seek", "Carry"])
        graph.on("Rest", "go", "Out")
        graph.on("Carry", "drop", "Rest")
        graph.on("Out", "home", "Rest")
    world = World()
    ants, bees = (
        Swarm(world, Guard, graph, capacity=99, compiled=compiled) for graph in (ant_graph, bee_graph)
    )
    ant_ids, bee_ids = ants.spawn(99, "Carry"), bees.spawn(99)
    with connect_client(world) as client:
        world.send_many(ant_ids, "home")
        world.send_many(bee_ids, "go")
        assert client.wait_for_view(page=1)["fired"] == [["Out", False, "Rest"]]


def test_large_fields_are_formatted_only_up_to_display_limit():
    repr_calls = []

    class Cell:
        def __repr__(self):
            repr_calls.append(self)
            return "cell"

    class Atlas:
        def __repr__(self):
            repr_calls.append("atlas")
            return "#" * 5000

    @dataclass
    class Level:
        name: str
        cells: list

    class Proxy(Guard):
        def __getattr__(self, name):
            return getattr(self.body, name)

    world = World()
    proxy = Proxy.__new__(Proxy)
    proxy.body = Cell()
    proxy.__init__(graph=build_guard_graph())
    proxy.level, proxy.atlas = Level("cave" * 1000, [Cell() for _ in range(9000)]), Atlas()
    proxy.seen = defaultdict(list, {step: [Cell()] * 2 for step in range(9000)})
    proxy.at, proxy.tags = namedtuple("Point", "x y")(0.1 + 0.2, [[1]]), set()
    world.add(proxy)
    with connect_client(world) as client:
        client.wait_for_view(entity="0")
        repr_calls.clear()
        fields = dict(client.wait_for_view(page=1)["entity"]["fields"])
    assert len(repr_calls) < 60 and "atlas" not in repr_calls
    assert fields["level"].endswith("…, cells=[cell, cell, cell, cell, cell, cell, … 8,994 more])")
    assert fields["seen"].startswith("defaultdict{0: [cell, cell], 1:") and len(fields["level"]) < 200
    assert [fields[name] for name in ("at", "tags", "atlas")] == ["Point(x=0.3, y=[[…]])", "set{}", "<Atlas>"]


def test_layout_failure_is_reported_and_views_still_update(monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    world, _ = create_guard_world(1)
    with connect_client(world) as client:
        assert "not drawn: Graphviz needs a Python" in client.wait_for_diagram()["note"]
        assert client.wait_for_view(entity="0")["entity"]["active"] == [["Patrol", 0]]


def test_field_values_preserve_order_type_names_and_custom_reprs():
    @dataclass
    class Bar:
        length: int
        share: float = property(lambda self: 1 / 0, lambda self, value: None)

    @dataclass
    class Coin:
        worth: int

        def __repr__(self):
            return f"{self.worth}g"

    world, [guard] = create_guard_world(1)
    guard.bar, guard.coin, guard.direction = Bar(3), Coin(5), Enum("Way", {"UP": (0, 1)}, type=tuple).UP
    guard.recent = OrderedDict(a=1, b=2)
    guard.recent.move_to_end("a")
    with connect_client(world) as client:
        fields = [text for _, text in client.wait_for_view(entity="0")["entity"]["fields"]]
    assert fields == ["Bar(length=3)", "5g", "<Way.UP: (0, 1)>", "OrderedDict{'b': 2, 'a': 1}", "10"]
