"""`graph.states`, `graph.edges` and `graph.check`, and the labels of lambdas."""

import inspect
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fsmcore import ANY, Best, Choice, Graph, History, State, StateMachine, TargetInfo


class Walk(State):
    pass


def is_awake(owner, msg=None):
    return True


def get_location():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno}"


def test_states_property_returns_immutable_records():
    graph = Graph("g", [Walk, "P"])
    graph.nest("P", ["a", "b"], initial=History("P", deep=True, default="b"))
    graph.hold("a", until=2)
    graph.final("b")
    assert [
        (state.name, state.path, state.state, state.parent, state.children, state.final, state.hold)
        for state in graph.states
    ] == [
        ("Walk", "Walk", Walk, None, (), False, None),
        ("P", "P", None, None, ("P/a", "P/b"), False, None),
        ("a", "P/a", None, "P", (), False, 2),
        ("b", "P/b", None, "P", (), True, None),
    ]
    assert graph.states[1].initial == TargetInfo("P", "deep", "P/b")
    with pytest.raises(AttributeError):
        graph.states[0].final = True


def test_edges_property_reflects_edits_and_records_source_locations():
    inner, graph = Graph("inner", ["a"]), Graph[object]("g", ["A", "B"])
    _, first = inner.on(ANY, "hit", "a", guard=is_awake), get_location()
    assert graph.edges == ()
    graph.include("In", inner)
    _, second = graph.after(["A", "B"], 2, Choice({"In": 1, None: is_awake}), cooldown=3), get_location()
    _, third = graph.when(ANY, is_awake, "B", force=True), get_location()
    assert [
        (edge.sort, edge.source, edge.from_any, edge.trigger, edge.target, edge.guard, edge.where)
        for edge in graph.edges
    ] == [
        ("when", None, True, is_awake, "B", None, third),
        ("after", "A", False, 2, None, None, second),
        ("after", "B", False, 2, None, None, second),
        ("on", "In", True, "hit", "In/a", is_awake, first),
    ]
    choice = graph.edges[1]
    assert (choice.pick, [(target.path, target.value) for target in choice.targets]) == (
        "choice",
        [("In", 1), (None, is_awake)],
    )
    assert (choice.cooldown, choice.cooldown_group) == (3, graph.edges[2].cooldown_group)
    loaded, line = Graph.from_dict({"states": {"A": {"on": {"go": "A"}}}}), get_location()
    assert loaded.edges[0].where == line


def get_warnings(graph):
    return [re.sub(r"\S*test_graph_info.py:\d+", "HERE", warning) for warning in graph.check()]


def test_check_lists_unreachable_states():
    graph = Graph("g", ["A", "P", "Lost", "Orphan", "Picked"])
    graph.nest("P", ["L", "R"], parallel=True)
    graph.nest("L", ["skipped", "l"])
    graph.nest("R", ["r", "never"])
    graph.allow("A", History("L", default="l"))
    graph.on("Lost", "go", "Orphan")
    graph.on("r", "go", Best({"Picked": 1, None: 2}))
    assert get_warnings(graph) == [
        f"The state {path!r} is unreachable: no edge that can be taken leads to it."
        for path in ("P/L/skipped", "P/R/never", "Lost", "Orphan")
    ]


def test_check_lists_done_edges_that_cannot_fire():
    class Work(State):
        async def run(self, owner):
            pass

    graph = Graph("g", [Work, "P", "Leaf", "End"])
    graph.nest("P", ["L", "R"], parallel=True)
    graph.nest("L", ["l", "l_end"])
    graph.nest("R", ["r", "r_end"])
    graph.final("l_end", "r_end", "End")
    graph.on("l", "go", "l_end")
    graph.done(Work, "P")
    graph.done("P", "Leaf")
    graph.done("Leaf", "End")
    assert [warning.split("'")[3] for warning in get_warnings(graph) if "cannot fire" in warning] == [
        "P",
        "Leaf",
    ]
    graph.on("r", "go", "r_end")
    graph.on("Leaf", "go", "End")
    graph.on("End", "go", "Leaf")
    assert get_warnings(graph) == [
        "HERE: the edge 'done' from 'Leaf' to 'End' cannot fire: "
        "that state has no `run`, and reaches no final state.",
        "HERE: the edge 'go' from 'End' to 'Leaf' cannot fire: "
        "a final state at the top level takes no edges.",
    ]


@pytest.mark.parametrize(
    ("first", "second", "is_shadowed"),
    [
        ({}, {}, True),
        ({}, {"guard": is_awake, "cooldown": 1, "not_before": 1}, True),
        ({"guard": is_awake}, {"guard": is_awake}, True),
        ({"target": Choice({"B": 1, None: is_awake})}, {}, True),
        ({"held": True}, {}, True),
        ({"guard": is_awake}, {}, False),
        ({}, {"kind": "other"}, False),
        ({"cooldown": 1}, {}, False),
        ({"not_before": 1}, {}, False),
        ({"target": Choice({"B": is_awake})}, {}, False),
        ({"held": True}, {"force": True}, False),
        ({"held": True}, {"target": None}, False),
    ],
)
def test_check_lists_edge_shadowed_by_earlier_edge(first, second, is_shadowed):
    graph = Graph("g", ["A", "B"])
    for edge in map(dict, (first, second)):
        if edge.pop("held", False):
            graph.hold("A", until=1)
        graph.on("A", **{"kind": "go", "target": "B"} | edge)
    assert (
        get_warnings(graph)
        == ["HERE: the edge 'go' from 'A' to 'B' is hidden by the one at HERE."] * is_shadowed
    )


def test_check_lists_after_edge_shadowed_by_shorter_exiting_delay():
    graph = Graph("g", ["A", "B"])
    graph.after("A", 3, "B")
    graph.after("A", 1, None)
    assert get_warnings(graph) == []
    graph.after("A", 2, "B")
    assert get_warnings(graph) == ["HERE: the edge 'after 3 s' from 'A' to 'B' is hidden by the one at HERE."]


STATE_NAMES = st.sampled_from(["A", "P", "L", "R", "l1", "l2", "r1", "r2"])


@settings(max_examples=60)
@given(
    st.lists(st.tuples(STATE_NAMES, st.sampled_from("xy"), STATE_NAMES), max_size=7),
    st.text("xy", min_size=20),
)
def test_check_never_lists_entered_state_or_fired_edge(edges, kinds):
    graph, fired_edge_prefixes, entered_state_prefixes = Graph("g", ["A", "P"]), set(), set()
    graph.nest("P", ["L", "R"], parallel=True)
    graph.nest("L", ["l1", "l2"])
    graph.nest("R", ["r1", "r2"])
    for line, edge in enumerate(edges):
        declare = compile("\n" * line + "graph.on(*edge, action=action)", "edges", "exec")
        exec(
            declare,
            {
                "graph": graph,
                "edge": edge,
                "action": lambda *_, line=line: fired_edge_prefixes.add(f"edges:{line + 1}:"),
            },
        )
    fsm = StateMachine(graph=graph)
    fsm.start()
    for kind in kinds:
        fsm.send(kind)
        entered_state_prefixes |= {
            f"The state {state.path!r}" for state in graph.states if fsm.is_in(state.path)
        }
    assert [
        warning
        for warning in graph.check()
        if warning.startswith((*fired_edge_prefixes, *entered_state_prefixes))
    ] == []


def test_lambda_is_labelled_with_its_body():
    graph = Graph("g", ["A"])
    conditions = [
        lambda a: a.hp < 1,
        lambda a: "é" in a,
        (lambda: lambda a: a.inner)(),
        lambda a: (lambda: a)(),
    ]
    conditions += [
        lambda a: (
            a.one  # a comment
            and a.two
        ),
        lambda a: a.a_very_long_name_indeed + a.another_very_long_name + a.and_a_third,
        eval("lambda a: a.nowhere"),
    ]
    for condition in conditions:
        graph.when("A", condition, None)
    (label,) = re.findall(r'label="A\\n(.*)"', graph.to_dot())
    assert [line.removeprefix("when ") for line in label.split("\\n")] == [
        "a.hp < 1",
        '\\"é\\" in a',
        "a.inner",
        "(lambda: a)()",
        "a.one and a.two",
        "a.a_very_long_name_indeed + a.another_very_long_name + a....",
        "condition",
    ]
