"""`Graph.to_dict`, and the `fsmcore draw` command."""

import enum
import json
import math
import random
import sys
from dataclasses import dataclass
from functools import partial

import pytest
from project_paths import EXAMPLES_DIRECTORY
from random_configs import ScenarioRunner, generate_terminating_scenario
from subprocesses import run_command

from fsmcore import ANY, Best, Choice, Graph, GraphError, History, State, StateMachine
from fsmcore.cli.main import main


@dataclass
class Walk(State):
    speed: object = 1
    name: str = "Walk"


class Rest(State):
    pass


class Hit:
    pass


class Cue(enum.Enum):
    GO = 1


def is_tired(owner, msg=None):
    return 1


def round_trip_json(graph, names):
    return Graph.from_dict(json.loads(json.dumps(graph.to_dict(), allow_nan=False)), names)


def test_to_dict_writes_shortest_form():
    graph = Graph("g", [Walk(2), Rest, "P"])
    graph.nest("P", ["a.b", "End"])
    graph.final("End")
    graph.on(Walk, "stop", Rest, guard=is_tired)
    graph.on(Rest, Hit, Rest, cooldown=math.inf)
    graph.after(Rest, 0.35, History("P"))
    graph.on("a.b", Cue.GO, Walk)
    graph.on("End", "back", "a.b")
    graph.done("P", Rest)
    assert graph.to_dict() == {
        "id": "g",
        "initial": "Walk",
        "states": {
            "Walk": {
                "on": {"stop": {"target": "Rest", "guard": "is_tired"}},
                "meta": {"args": {"speed": 2, "name": "Walk"}},
            },
            "Rest": {
                "on": {"Hit": {"target": "Rest", "reenter": True, "meta": {"cooldown": "forever"}}},
                "after": {"350": "P.history"},
            },
            "P": {
                "initial": "a.b",
                "states": {
                    "a.b": {"on": {"Cue.GO": "#g.Walk"}},
                    "End": {"type": "final", "on": {"back": "a\\.b"}},
                    "history": {"type": "history", "history": "shallow"},
                },
                "onDone": "Rest",
            },
        },
        "meta": {"kinds": ["Hit", "Cue.GO"]},
    }


def test_fsmcore_extensions_survive_round_trip():
    inner = Graph("inner", ["a", Walk(3, "Run")])
    inner.on(ANY, Hit, "Run", force=True)
    inner.buffer(Cue.GO, 0.5)
    graph = Graph("g", [Rest, "B"], initial="B")
    graph.include("In", inner)
    graph.hold(Rest, until=is_tired)
    graph.hold("B", until=math.inf)
    graph.buffer("press", math.inf)
    graph.allow([Rest, ANY], "B", History("In", deep=True, default="Run"))
    graph.when(ANY, is_tired, Rest, action=is_tired)
    graph.after([Rest, "B"], is_tired, Best({"In": is_tired, None: 0.5}), cooldown=2, not_before=1)
    graph.always("B", Choice({Rest: 1}), guard=is_tired)
    reloaded = round_trip_json(graph, sys.modules[__name__])
    assert reloaded.states == graph.states and not reloaded.strict

    def normalize_edges(edges):
        return sorted((edge._replace(file="", line=0, xstate=False) for edge in edges), key=repr)

    assert normalize_edges(reloaded.edges) == normalize_edges(graph.edges)


def test_loaded_graph_exports_original_config_until_edited_then_keeps_names():
    transition = {
        "target": "B",
        "guard": {"type": "can"},
        "actions": ["one", {"type": "two", "params": {"n": 1}}],
    }
    config = {
        "id": "g",
        "initial": "a",
        "description": "mine",
        "states": {"a": {"on": {"go": transition}}, "B": {}},
    }
    names = {"a": Rest, "can": lambda *_: True, "one": lambda *_: None, "two": lambda *_, n: None}
    graph = Graph.from_dict(config, names)
    graph.to_dict()["states"].clear()
    assert graph.to_dict() == config
    assert "go [can] / one, two(n=1)" in graph.to_dot()
    graph.on("B", "back", "a")
    assert graph.to_dict()["states"] == {
        "a": {"on": {"go": transition | {"guard": "can"}}},
        "B": {"on": {"back": "a"}},
    }


@pytest.mark.parametrize(
    ("states", "edit", "expected_text"),
    [
        (["A"], lambda graph: graph.when("A", lambda owner: True, "A"), r"config_export\.py:\d+: a lambda"),
        (["A"], lambda graph: graph.when("A", partial(is_tired), "A"), "partial"),
        (["A"], lambda graph: graph.on("A", 7, "A"), "7 cannot be the name of an event"),
        (["A"], lambda graph: graph.on("A", "*", "A"), "cannot be the name of an event"),
        (["A"], lambda graph: [graph.on("A", kind, "A") for kind in (Hit, "Hit")], "something else too"),
        (
            ["A"],
            lambda graph: [graph.on("A", "x", "A", guard=function) for function in (math.pow, pow)],
            "name of both",
        ),
        (["A"], lambda graph: (graph.nest("A", ["B"], initial="C"), graph.nest("B", ["C"])), "further down"),
        ([Walk(object())], lambda graph: None, "plain `args`"),
        ([Walk((1, 2))], lambda graph: None, "plain `args`"),
    ],
)
def test_to_dict_rejects_unrepresentable_graph(states, edit, expected_text):
    graph = Graph("g", states)
    edit(graph)
    with pytest.raises(GraphError, match=expected_text):
        graph.to_dict()


@pytest.mark.parametrize("seed", range(150))
def test_random_python_graph_behaves_identically_after_round_trip(seed):
    """The exported config must preserve behaviour where fsmcore's semantics differ from XState's."""
    rng, log, names = random.Random(seed), [], {}

    def register_function(name, function):
        names[name], function.__name__ = function, name
        return function

    def make_state(name):
        hooks = {hook: lambda *_, hook=hook: log.append(f"{hook} {name}") for hook in ("enter", "exit")}
        return names.setdefault(name, type(name, (State,), hooks))

    graph, states, parents = Graph("g", map(make_state, "ab")), ["a", "b"], []
    for name in states:
        if len(name) < 3 and rng.random() < 0.6:
            graph.nest(name, [make_state(name + "a"), make_state(name + "b")], parallel=rng.random() < 0.4)
            states += [name + "a", name + "b"]
            parents.append(name)
    targets = [None, *states, *(History(name, deep=rng.random() < 0.5) for name in parents)]
    for number in range(14):
        action = register_function(f"do{number}", lambda *_, number=number: log.append(number))
        target = Best({rng.choice(targets): 1}) if rng.random() < 0.15 else rng.choice(targets)
        edge_options = {"action": action, "reenter": rng.random() < 0.2}
        if rng.random() < 0.7:
            graph.on(rng.choice([ANY, *states]), rng.choice("xyz"), target, **edge_options)
        else:
            graph.after(rng.choice(states), rng.choice([0.1, 0.25]), target, **edge_options)

    def run_graph(graph):
        fsm = StateMachine(graph=graph)
        fsm.start()
        for kind in random.Random(seed).choices("xyz", k=25):
            fsm.send(kind)
            fsm.update(0.07)
        return [log.pop(0) for _ in log[:]]

    assert run_graph(round_trip_json(graph, names)) == run_graph(graph)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_edited_loaded_graph_behaves_identically_after_round_trip(seed):
    scenario = generate_terminating_scenario(seed)
    first, second = ScenarioRunner(scenario), ScenarioRunner(scenario)
    second.set_graph(Graph.from_dict(second.export_config(), second.bindings))
    assert [second.run_step(step) for step in scenario["steps"]] == [
        first.run_step(step) for step in scenario["steps"]
    ]


def test_draw_prints_config_file_without_bindings(capsys):
    assert main(["draw", str(EXAMPLES_DIRECTORY / "arena" / "imp.toml")]) == 0
    assert capsys.readouterr().out.startswith("stateDiagram-v2\n")
    assert main(["draw", "--format", "dot", str(EXAMPLES_DIRECTORY / "arena" / "brute.toml")]) == 0
    assert "Hit [harder_than(damage=10)] / hurt (force)" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["ai:Guard.graph", "ai.py:Guard.graph"])
def test_draw_prints_module_graph_and_suppresses_module_output(tmp_path, name):
    source = "from fsmcore import Graph\nprint('hello')\nclass Guard:\n    graph = Graph('g', ['Idle'])"
    (tmp_path / "ai.py").write_text(source)
    process = run_command(sys.executable, "-P", "-m", "fsmcore", "draw", name, "--dot", cwd=tmp_path)
    assert process.stdout == Graph("g", ["Idle"]).to_dot()


@pytest.mark.parametrize(
    ("name", "expected_text"),
    [
        ("missing.json", "missing.json"),
        ("broken.json", "line 1, at states.A.invoke"),
        ("json", "as in game:GUARD"),
        ("json:loads", "is not a Graph"),
        ("json:GRAPH", "has no 'GRAPH'"),
        ("no_such_game:GRAPH", "No module named"),
    ],
)
def test_draw_reports_invalid_argument_on_stderr(tmp_path, monkeypatch, capsys, name, expected_text):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "broken.json").write_text('{"states": {"A": {"invoke": "x"}}}')
    assert main(["draw", name]) == 1
    captured = capsys.readouterr()
    assert captured.out == "" and expected_text in captured.err
