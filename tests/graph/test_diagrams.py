"""`to_mermaid` and `to_dot`. The tests that render need Graphviz, or mermaid-cli and Chromium."""

import enum
import json
import math
import shutil
import subprocess
from itertools import pairwise
from textwrap import dedent
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from random_statecharts import build_graph, make_spec_strategy, make_timed_spec_strategy

from fsmcore import ANY, Best, Choice, Graph, GraphError, History, State, StateMachine, services

requires_dot = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
requires_mermaid = pytest.mark.skipif(
    not (shutil.which("mmdc") and shutil.which("chromium")), reason="needs mermaid-cli and Chromium"
)

SPECIAL_CHARACTER_NAMES = [
    'say "hi"',
    "<b>bold</b> & <br>",
    "巡逻 状态",
    "[*]",
    "back\\N\\",
    "&amp; #35;",
    "direction LR",
    '%%{init: {"theme": "dark"}}%%',
    "**b** _i_ ```c```",
    "$$x^2$$",
    "fa:fa-car",
    "} --> {",
    "<<fork>>",
    "state",
    "1. x as y",
    "style a:#f;",
    "\ufb02°°60¶ß",
    "two\nlines\0\ud800",
]
RENDERED_NAMES = [*SPECIAL_CHARACTER_NAMES[:-1], "two\\nlines\\x00\\ud800"]


def create_special_character_graph():
    outer, inner, *leaves = SPECIAL_CHARACTER_NAMES
    graph = Graph("a \\G <graph>", [outer])
    graph.nest(outer, [inner])
    graph.nest(inner, leaves)
    for source, target in pairwise(leaves):
        graph.on(source, target, target)
    graph.buffer(leaves[0], 1)

    def get_value(owner):
        return 1

    get_value.__name__ = outer
    graph.hold(leaves[-1], until=get_value)
    graph.after(leaves[-1], get_value, Best({leaves[0]: get_value}))
    return graph


EXPECTED_LABELS = sorted(
    [*RENDERED_NAMES, *RENDERED_NAMES[3:], f"buffer {RENDERED_NAMES[2]} 1 s"]
    + [f"{prefix} {RENDERED_NAMES[0]}" for prefix in ("hold until", "after", "score")]
)


def is_awake(owner, msg=None):
    return True


def create_guard_graph():
    graph = Graph("guard", ["Patrol", "Combat", "Dead"])
    graph.nest("Combat", ["Legs", "Arms"], parallel=True)
    graph.nest("Legs", ["Chase", "Stand"], initial="Stand")
    graph.on("Patrol", "spotted", History("Legs", deep=True, default="Chase"), guard=is_awake)
    graph.after("Combat", 2.5, "Patrol")
    graph.when(ANY, is_awake, "Dead")
    graph.final("Dead")
    return graph


def test_mermaid_shows_nesting_regions_history_final_and_active_states():
    graph = create_guard_graph()
    fsm = StateMachine(graph=graph)
    fsm.start("Combat")
    assert graph.to_mermaid(fsm) == dedent("""\
        stateDiagram-v2
            state "Combat" as s2 {
                state "Legs" as s3 {
                    state "Chase" as s4
                    state "Stand" as s5
                    state "H#42;" as p2
                    [*] --> s5
                }
                --
                state "Arms" as s6
            }
            state "Patrol" as s1
            state "Dead" as s7
            s7 --> [*]
            state "ANY" as p1
            [*] --> s1
            p1 --> s7 : when is_awake
            p2 --> s4 : default
            s1 --> p2 : spotted #91;is_awake#93;
            s2 --> s1 : after 2.5 s
            classDef pseudo stroke-dasharray:4 3
            class p2,p1 pseudo
            classDef active fill:#ffe9a8,stroke:#c77700,stroke-width:2px,color:#000
            class s5,s6 active
            classDef activeParent stroke:#c77700,stroke-width:2px
            class s2,s3 activeParent
        """)


def test_every_edge_type_is_labelled_and_parallel_edges_share_arrow():
    class Worker(State):
        async def run(self, owner):
            pass

    graph = Graph("g", [Worker, "B"])
    graph.allow(Worker, "B")
    graph.on(
        Worker,
        enum.Enum("Key", "UP").UP,
        "B",
        guard=lambda owner, _: owner.hp > 1,
        action=lambda owner, _: owner.go(),
    )
    graph.on(Worker, KeyError, "B", reenter=True)
    graph.on(Worker, 7, None, action=print)
    graph.when(Worker, lambda owner: not owner.hp, "B")
    graph.done(Worker, "B")
    labels = ["allow", "UP [owner.hp > 1] / owner.go()", "KeyError (reenter)", "when not owner.hp", "done"]
    assert 's1 -> s2 [label=" ' + " \\n ".join(labels) + ' "]' in graph.to_dot()
    assert 's1 [label="Worker\\n7 / print"]' in graph.to_dot()


def create_boss_graph():
    moves = Graph("moves", ["Jab", "Roll"])
    moves.buffer("attack", 0.25)
    moves.hold("Roll", until=0.4)
    moves.on("Jab", "attack", "Jab", not_before=0.2)
    moves.on(ANY, "dodge", "Roll", cooldown=1, force=True)
    graph = Graph("boss", ["Decide", "Rest"])
    graph.include("Melee", moves)
    graph.buffer("taunt", 1)
    graph.buffer("taunt", math.inf)
    graph.hold("Rest", until=is_awake)
    graph.always("Decide", Choice({"Melee": 3, "Rest": lambda owner: owner.fear}))
    graph.after(["Rest", "Melee"], is_awake, Best({"Decide": is_awake, None: 0.5}))
    return graph


def test_mermaid_shows_constraints_buffers_choices_and_included_any():
    assert create_boss_graph().to_mermaid() == dedent("""\
        stateDiagram-v2
            state "Melee<br>buffer attack 0.25 s" as s3 {
                state "Jab" as s4
                state "Roll<br>hold 0.4 s" as s5
                state "ANY" as p4
                [*] --> s4
            }
            state "Decide" as s1
            state "Rest<br>hold until is_awake" as s2
            state p1 <<choice>>
            state p2 <<choice>>
            state "stay" as p3
            state "buffer taunt forever" as p5
            [*] --> s1
            p1 --> s3 : weight 3
            p1 --> s2 : weight owner.fear
            s1 --> p1 : always
            p2 --> s1 : score is_awake
            p2 --> p3 : score 0.5
            s2 --> p2 : after is_awake
            p4 --> s5 : dodge #40;cooldown 1 s#44; force#41;
            s3 --> p2 : after is_awake
            s4 --> s4 : attack #40;not before 0.2 s#41;
            classDef pseudo stroke-dasharray:4 3
            class p4,p3,p5 pseudo
        """)


@requires_dot
def test_graphviz_shows_constraints_buffers_choices_and_included_any():
    layout = compute_dot_layout(create_boss_graph().to_dot())
    texts = {text for item in layout["objects"] + layout["edges"] for text in get_label_texts(item)}
    assert texts >= {"hold 0.4 s", "hold until is_awake", "buffer attack 0.25 s", "buffer taunt forever"}
    assert texts >= {"attack (not before 0.2 s)", "dodge (cooldown 1 s, force)", "always", "after is_awake"}
    assert texts >= {"weight 3", "weight owner.fear", "score is_awake", "score 0.5", "stay"}
    assert [item.get("shape") for item in layout["objects"]].count("diamond") == 2
    (melee,) = (item for item in layout["objects"] if item["name"].startswith("cluster"))
    assert "ANY" in [layout["objects"][node]["label"] for node in melee["nodes"]]


def test_edge_between_parent_and_child_ends_at_proxy_node():
    graph = Graph("g", ["P"])
    graph.nest("P", ["a"])
    graph.on("P", "down", "a")
    graph.on("a", "up", "P")
    for line in ('state "P" as p1', "p1 --> s2 : down", "s2 --> p1 : up"):
        assert line in graph.to_mermaid()


def test_edges_from_top_level_final_state_are_omitted():
    graph = create_guard_graph()
    graph.on("Dead", "revive", "Patrol")
    assert graph.to_dot() == create_guard_graph().to_dot()


def test_highlight_ignores_base_class_and_state_with_same_name():
    class Base(State):
        pass

    class Unshared(Base):
        shared = False

    graph = Graph("g", [Base, Unshared, "Fake"], strict=False)
    fsm = StateMachine(graph=graph)
    assert graph.to_mermaid(fsm) == graph.to_mermaid()
    fsm.start(Unshared)
    assert "class s2 active\n" in graph.to_mermaid(fsm)
    with services.override(Base, type("Fake", (State,), {})()):
        fsm.change_state(Base)
        assert "class s1 active\n" in graph.to_mermaid(fsm)


@pytest.mark.parametrize("render", [Graph.to_mermaid, Graph.to_dot])
def test_highlight_requires_machine_of_same_graph(render):
    with pytest.raises(ValueError, match="does not follow graph 'guard'"):
        render(create_guard_graph(), StateMachine(graph=create_guard_graph()))
    with pytest.raises(TypeError, match=r"entity\.fsm"):
        render(create_guard_graph(), "Patrol")


@pytest.mark.parametrize("render", [Graph.to_mermaid, Graph.to_dot])
def test_rendering_validates_graph_without_freezing_it(render):
    graph = create_guard_graph()
    assert render(graph) == render(graph)
    graph.allow("Combat", History("Patrol"))
    with pytest.raises(GraphError, match="a state without children"):
        render(graph)
    graph.nest("Patrol", ["Stroll"])
    assert "Stroll" in render(graph)


def test_repr_markdown_is_one_mermaid_block_with_backticks_escaped():
    graph = create_special_character_graph()
    assert graph._repr_markdown_() == f"```mermaid\n{graph.to_mermaid()}```"
    assert "`" not in graph.to_mermaid()


def compute_dot_layout(dot_source):
    process = subprocess.run(["dot", "-Tjson"], input=dot_source.encode(), capture_output=True, check=True)
    assert process.stderr == b""
    return json.loads(process.stdout)


def get_label_texts(item):
    return [step["text"].strip() for step in item.get("_ldraw_", []) if step["op"] == "T"]


@requires_dot
def test_graphviz_renders_special_characters_verbatim():
    layout = compute_dot_layout(create_special_character_graph().to_dot())
    assert get_label_texts(layout) == ["a \\G <graph>"]
    assert (
        sorted(text for item in layout["objects"] + layout["edges"] for text in get_label_texts(item))
        == EXPECTED_LABELS
    )


@requires_dot
def test_graphviz_styles_regions_final_and_active_states():
    graph = create_guard_graph()
    fsm = StateMachine(graph=graph)
    fsm.start("Combat")
    items = {item["label"]: item for item in compute_dot_layout(graph.to_dot(fsm))["objects"]}

    def find_labels(key, value):
        return {label for label, item in items.items() if value in item.get(key, "")}

    assert find_labels("penwidth", "2") == {"Combat", "Legs", "Stand", "Arms"}
    assert find_labels("style", "dashed") == {"Legs", "Arms", "H*", "ANY"}
    assert find_labels("peripheries", "2") == {"Dead"}


@requires_dot
@settings(max_examples=15)
@given(make_spec_strategy("on", "when", "done") | make_timed_spec_strategy("on", "always"))
def test_graphviz_nests_states_of_random_graph_inside_ancestors(spec):
    spec.edges = spec.edges[:10]
    items = compute_dot_layout(build_graph(spec).to_dot())["objects"]
    leaves = {
        item["_gvid"]: item["label"]
        for item in items
        if item.get("shape") == "box" and item["name"][0] == "s"
    }
    leaves_by_cluster = {
        get_label_texts(item)[0]: {leaves[node].split("\\n")[0] for node in item["nodes"] if node in leaves}
        for item in items
        if item["name"].startswith("cluster")
    }
    assert leaves_by_cluster == {
        state: {descendant for descendant in spec.get_descendants(state) if not spec.get_children(descendant)}
        for state in spec.parent
        if spec.get_children(state)
    }


@pytest.mark.slow
@requires_mermaid
def test_mermaid_renders_special_characters_verbatim(tmp_path):
    browser = {"executablePath": shutil.which("chromium"), "args": ["--no-sandbox"]}
    (tmp_path / "browser.json").write_text(json.dumps(browser))
    command = ["mmdc", "--quiet", "-p", "browser.json", "-i", "-", "-o", "graph.svg"]
    subprocess.run(
        command, input=create_special_character_graph().to_mermaid().encode(), cwd=tmp_path, check=True
    )
    labels = ElementTree.parse(tmp_path / "graph.svg").iterfind(".//{*}foreignObject")
    texts = [line.replace("\u2060", "") for label in labels for line in label.itertext()]
    assert sorted(filter(None, texts)) == EXPECTED_LABELS
