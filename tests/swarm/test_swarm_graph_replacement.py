"""Swarm members behave like ordinary entities on loaded graphs and across `Graph.replace`."""

import json
import logging
import random
import re
import time

import pytest
from random_configs import GUARD_NAMES, generate_scenario

from fsmcore import Entity, Graph, GraphError, Profiler, SnapshotError, State, Swarm, World

pytest.importorskip("numba")


class Ant(Entity):
    x: float = 0.0


def simplify_config(state):
    """Remove parallel regions and history states, which swarms do not support, from the config `state`.

    Also guard every `always` and `onDone` transition, so that transition loops terminate. Return `state`.
    """
    for transitions in (state.get(key, []) for key in ("always", "onDone")):
        for transition in transitions if isinstance(transitions, list) else [transitions]:
            transition.setdefault("guard", "g0")
    if state.get("type") == "parallel":
        del state["type"]
    for child in state.get("states", {}).values():
        if child.get("type") == "history":
            child.clear()
        simplify_config(child)
    return state


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(60))
def test_member_matches_entity_on_random_configs_and_replacements(seed):
    rng, logs, true_guards = random.Random(seed), {0: [], 1: []}, []

    def build_graph():
        scenario = generate_scenario(rng.choice([seed, rng.randrange(10**6)]))
        names = {name: lambda ant, msg, name=name: logs[ant.id].append(name) for name in scenario["actions"]}
        names |= {
            name: lambda ant, msg, name=name: name in true_guards and len(logs[ant.id]) < 40
            for name in GUARD_NAMES
        }
        config = json.dumps(simplify_config(scenario["config"]))
        # Make every delay unique, because a member fires simultaneous timers outermost first.
        config = re.sub(r'"(\d+)"', lambda ms: f'"{int(ms[1]) + rng.random()}"', config)
        return Graph.from_dict(json.loads(config), names)

    world, graph = World(), build_graph()
    world.observe(lambda fsm, source, target: logs[fsm.id].append((source and source.name, target.name)))
    world.add(Ant(graph=graph))
    Swarm(world, Ant, graph, capacity=4, compiled=False).spawn(1)
    for _ in range(30):
        true_guards[:] = rng.sample(GUARD_NAMES, 2)
        if rng.random() < 0.2:
            graph.replace(build_graph())
        world.send_many([0, 1], rng.choice("xyz"))
        world.update(rng.randint(1, 9) / 1000)
        assert (logs[1], world[1].fsm.path) == (logs[0], world[0].fsm.path)
        assert world[1].fsm.time_in() == world[0].fsm.time_in()
        logs.update({0: [], 1: []})


class Walk(State[Ant]):
    def __init__(self, speed):
        self.speed = speed

    def update(self, ant, dt):
        ant.x += self.speed * dt


def add(ant, msg, amount):
    ant.x += amount


def double(ant, msg):
    ant.x *= 2


def pause(ant):
    return 2000.0


NAMES = {"Walk": Walk, "add": add, "double": double, "pause": pause}


@pytest.mark.slow
def test_compiled_members_use_replaced_arguments_states_and_actions():
    def make_walk_config(speed):
        return {"meta": {"args": {"speed": speed}}, "after": {"pause": "Rest"}}

    graph = Graph.from_dict(
        {"states": {"Walk": make_walk_config(1), "Rest": {}, "Obsolete": {"exit": "double"}}}, NAMES
    )
    world = World()
    ants = Swarm(world, Ant, graph, capacity=5000)
    ants.spawn(3000)
    ants.spawn(2000, "Obsolete", x=3)
    state, x = ants.state, ants["x"]
    world.update(1)

    entry = ["double", {"type": "add", "params": {"amount": 100}}, "double"]
    graph.replace(
        Graph.from_dict({"states": {"Rest": {"entry": entry}, "Walk": make_walk_config(10)}}, NAMES)
    )
    with Profiler() as profiler:
        world.update(0.5)
    assert (set(x[:3000]), set(x[3000:]), world.count(Walk)) == ({6}, {224}, 3000)
    assert [(row.source, row.target, row.count) for row in profiler.report().transitions] == [
        ("Obsolete", "Rest", 2000)
    ]
    assert [ants.states[index].name for index in state[[0, 4999]]] == ["Walk", "Rest"]
    world.update(0.5)
    assert (set(x), world.count("Rest")) == ({224}, 5000)


def test_batched_timers_run_actions_and_one_transition_per_delay():
    def make_add_action(amount):
        return {"type": "add", "params": {"amount": amount}}

    rest = {
        "entry": make_add_action(1),
        "after": {"100": [{"actions": make_add_action(10)}, {"actions": make_add_action(100)}]},
    }
    graph = Graph.from_dict(
        {"states": {"A": {"exit": "double", "after": {"100": "Rest"}}, "Rest": rest}}, NAMES
    )
    world = World()
    ants = Swarm(world, Ant, graph, capacity=500)
    ants.spawn(500, x=3)
    world.update(1)
    assert set(ants["x"]) == {17}


def test_exit_hook_requests_apply_to_new_graph():
    class Obsolete(State):
        def exit(self, ant):
            if ant.id == 0:
                ant.change_state("B")
            elif ant.id == 1:
                ant.tell(ant.id, "go")
            elif ant.id == 2:
                ant.world.remove(ant)

    world, graph, replacement = (
        World(),
        Graph("g", [Obsolete, "B"], strict=False),
        Graph("g", ["A", "C", "B"], strict=False),
    )
    replacement.on("A", "go", "C")
    ants = Swarm(world, Ant, graph, capacity=4, compiled=False)
    ants.spawn(4)
    graph.replace(replacement)
    world.update(0)
    assert ([world[id].fsm.path for id in (0, 1, 3)], 2 in world, len(ants)) == (["B", "C", "A"], False, 3)
    assert [world.count(name) for name in "ABC"] == [1, 1, 1]


def test_replace_keeps_snapshots_valid_and_invalidates_checkpoints():
    world, graph, replacement = World(), Graph("g", ["A", "B"]), Graph("g", ["P", "B"])
    replacement.nest("P", ["A"])
    for version in (graph, replacement):
        version.after("A", 1, "B")
    (id,) = Swarm(world, Ant, graph, capacity=1, compiled=False).spawn(1)
    snapshot, checkpoint = world.snapshot(), world.checkpoint()
    graph.replace(replacement)
    world.update(1)
    with pytest.raises(SnapshotError, match="replaced"):
        world.rollback(checkpoint)
    world.restore(snapshot)
    assert world[id].fsm.path == "P/A"
    world.update(1)
    assert world[id].fsm.path == "B"


FLAT_CONFIG = {"states": {"A": {"on": {"go": "B"}}, "B": {}}}
PARALLEL_CONFIG = {"states": {"A": {"type": "parallel", "states": {"L": {}, "R": {}}}}}


def test_unsupported_replacement_graph_raises_once():
    world, graph = World(), Graph.from_dict(FLAT_CONFIG)
    (id,) = Swarm(world, Ant, graph, capacity=1, compiled=False).spawn(1)
    graph.replace(Graph.from_dict(PARALLEL_CONFIG))
    with pytest.raises(GraphError, match=r"keeps its previous graph.*parallel regions"):
        world.update(0)
    world.update(0)
    world.send(id, "go")
    assert world[id].fsm.path == "B"
    graph.replace(Graph("g", ["C"]))
    world.update(0)
    assert world[id].fsm.path == "C"


def test_unsupported_graph_in_watched_file_is_logged(tmp_path, caplog):
    file, world = tmp_path / "ant.json", World()
    file.write_text(json.dumps(FLAT_CONFIG))
    (id,) = Swarm(world, Ant, Graph.load(file, watch=True), capacity=1, compiled=False).spawn(1)
    file.write_text(json.dumps(PARALLEL_CONFIG))
    deadline = time.monotonic() + 30
    while "parallel regions" not in caplog.text and time.monotonic() < deadline:
        world.update(0)
        time.sleep(0.005)
    assert (caplog.records[-1].levelno, world[id].fsm.path) == (logging.ERROR, "A")
