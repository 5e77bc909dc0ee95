"""Replacing an included graph updates each including graph, and preserves that graph's own declarations."""

import gc
import json
import pickle
import weakref
from dataclasses import dataclass

import pytest
from file_watching import make_config_json, update_until
from hook_log import HookLog

from fsmcore import ANY, Choice, Graph, GraphError, History, State, StateMachine, World


def get_state_paths(graph):
    return [state.path for state in graph.states]


def test_every_inclusion_is_updated_at_any_depth_and_keeps_timers():
    log = HookLog()
    chase, swing, kick = (log.make_state(name) for name in ("Chase", "Swing", "Kick"))
    combat = Graph("combat", [chase, swing])
    combat.after(chase, 1, swing)
    boss = Graph("boss", ["Both"])
    boss.nest("Both", ["Left", "Right"], parallel=True)
    boss.include("Both/Left", combat)
    boss.include("Both/Right", combat)
    level = Graph("level", ["Boss"])
    level.include("Boss", boss)
    level.include("Minion", combat)
    world = World()
    machines = [world.add(StateMachine(graph=graph)) for graph in (combat, boss, level)]
    world.update(0.6)
    log.clear()

    patched = Graph("combat", [chase, kick])
    patched.after(chase, 1, kick)
    combat.replace(patched)
    world.update(0.3)
    assert (
        log == []
        and "Minion/Kick" in get_state_paths(level)
        and "Boss/Both/Right/Swing" not in get_state_paths(level)
    )
    world.update(0.1)
    assert log.drain() == ["Chase.exit", "Kick.enter"] * 5
    assert [fsm.path for fsm in machines] == ["Kick", "Both/Left/Kick", "Boss/Both/Left/Kick"]

    combat.replace(Graph("combat", [swing]))
    world.update(0)
    assert log.drain() == ["Kick.exit", "Swing.enter"] + (["Kick.exit"] * 2 + ["Swing.enter"] * 2) * 2


def create_outer_graph(inner):
    """Return a graph that includes `inner` and extends its states with every type of declaration."""
    outer = Graph("outer", ["Calm"], initial="Fight/a", strict=False)
    outer.include("Fight", inner)
    outer.nest("Fight/a", ["x", "y"], initial="y")
    outer.include("extra", Graph("extra", ["z"]), parent="Fight/P")
    outer.hold("Fight/b", until=2)
    outer.final("Fight/c")
    outer.on(["Fight/b", "Calm"], "go", Choice({"Fight/c": 1, "Calm": 2}), cooldown=3)
    outer.on(ANY, "back", History("Fight/P", default="Fight/P/d"))
    outer.buffer("go", 1)
    return outer


def create_inner_graph(top_level="a b c P", children="d e"):
    inner = Graph("inner", top_level.split())
    if children:
        inner.nest("P", children.split())
    inner.on(ANY, "hit", top_level.split()[-1], cooldown=1)
    inner.buffer("hit", 2)
    return inner


@pytest.mark.parametrize("in_use", [False, True])
def test_updated_outer_graph_equals_newly_built_graph(in_use):
    inner, patched = create_inner_graph(), create_inner_graph("new P c b a", "f d")
    outer = create_outer_graph(inner)
    if in_use:
        StateMachine(graph=outer)
    inner.replace(patched)
    assert (outer.states, outer.edges) == (
        create_outer_graph(patched).states,
        create_outer_graph(patched).edges,
    )
    if not in_use:
        outer.on("Fight/new", "go", "Calm")
    fsm = StateMachine(graph=outer)
    fsm.start()
    assert fsm.path == "Fight/a/y"


@pytest.mark.parametrize(
    ("patched", "expected_text"),
    [
        (create_inner_graph("a c P"), "'Fight/b' and refers to it, but the replacement removes it"),
        (create_inner_graph(children="d extra"), "'Fight/P' and puts 'extra' in it"),
        (create_inner_graph(children="e"), "'Fight/P/d' and refers to it"),
    ],
)
def test_replacement_incompatible_with_outer_graph_raises_and_changes_nothing(patched, expected_text):
    inner = create_inner_graph()
    outer = create_outer_graph(inner)
    before = inner.states, outer.states
    with pytest.raises(GraphError, match=f"Graph 'outer' includes the state {expected_text}"):
        inner.replace(patched)
    assert (inner.states, outer.states) == before


def test_replaced_graph_tracks_inclusions_of_its_replacement():
    first, second = Graph("first", ["a"]), Graph("second", ["b"])
    outer, other = Graph("outer", ["In"]), Graph("other", ["In"])
    outer.include("In", first)
    other.include("In", second)
    outer.replace(other)
    first.replace(Graph("first", ["x"]))
    second.replace(Graph("second", ["y"]))
    assert get_state_paths(outer) == get_state_paths(other) == ["In", "In/y"]


def test_replacement_may_include_replaced_graph():
    graph, wrapper = Graph("g", ["a"]), Graph("wrapper", ["In"])
    wrapper.include("In", graph)
    graph.replace(wrapper)
    assert (get_state_paths(graph), get_state_paths(wrapper)) == (["In", "In/a"], ["In", "In/In", "In/In/a"])


@dataclass
class Chase(State):
    speed: int


def test_included_config_file_is_watched_exported_and_pickled(tmp_path):
    def make_speed_config(speed):
        return json.dumps({"states": {"Run": {"meta": {"state_class": "Hunt", "args": {"speed": speed}}}}})

    config_path = tmp_path / "ai.json"
    config_path.write_text(make_speed_config(1))
    outer = Graph("watching outer", ["AI"])
    outer.include("AI", Graph.load(config_path, {"Hunt": Chase}, watch=True))
    fsm = StateMachine(graph=outer)
    fsm.start()
    first = weakref.ref(fsm.current)
    config_path.write_text(make_speed_config(2))
    update_until(fsm, lambda: fsm.current.speed == 2)
    assert outer.to_dict()["states"]["AI"]["states"] == json.loads(make_speed_config(2))["states"]
    assert pickle.loads(pickle.dumps(fsm)).current is fsm.current
    config_path.write_text(make_config_json("Nap"))
    update_until(fsm, lambda: fsm.path == "AI/Nap")
    gc.collect()
    assert first() is None
