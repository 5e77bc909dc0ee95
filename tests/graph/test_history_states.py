"""Shallow and deep history, in ordinary and parallel states."""

import pytest
from graph_harness import GraphHarness, make_body_harness

from fsmcore import ANY, GraphError, History, StateMachine


def make_nested_harness(**options):
    return GraphHarness("Out P", P="n M", M="a b", hooks="enter", strict=False, **options)


def change_states(harness, *states):
    for state in states:
        harness.change_state(state)


@pytest.mark.parametrize(
    ("history", "expected_default", "expected_restored"),
    [
        (History("P"), "P n", "P M a"),
        (History("P", deep=True), "P n", "P M b"),
        (History("P", default="M"), "P M a", "P M a"),
        (History("P", default="b"), "P M b", "P M a"),
        (History("P", deep=True, default="a"), "P M a", "P M b"),
        (History("M"), "P M a", "P M b"),
    ],
)
def test_history_enters_default_until_recorded(history, expected_default, expected_restored):
    harness = make_nested_harness()
    harness.graph.on("Out", "back", history)
    harness.start()
    assert harness.send("back").replace(".enter", "") == expected_default
    change_states(harness, "b", "Out")
    assert harness.send("back").replace(".enter", "") == expected_restored


def test_history_without_default_enters_initial_state():
    harness = make_nested_harness(initial_states={"P": "b"})
    harness.graph.on("Out", "back", History("P"))
    harness.start()
    assert harness.send("back") == "P.enter M.enter b.enter"


def test_plain_target_ignores_and_overwrites_history():
    harness = make_nested_harness()
    harness.graph.on("Out", "back", History("P", deep=True))
    harness.start()
    change_states(harness, "b", "Out")
    assert harness.change_state("P") == "P.enter n.enter"
    harness.change_state("Out")
    assert harness.send("back") == "P.enter n.enter"


def test_history_as_initial_state_restores_child_on_entry():
    harness = make_nested_harness(initial_states={"M": History("M")})
    harness.start()
    assert harness.change_state("M") == "P.enter M.enter a.enter"
    change_states(harness, "b", "n")
    assert harness.change_state("M") == "M.enter b.enter"


def test_reentering_edge_restores_history_recorded_by_its_exit():
    harness = make_nested_harness()
    harness.graph.on("P", "again", History("P", deep=True), reenter=True)
    harness.start(initial="b")
    assert harness.send("again") == "P.enter M.enter b.enter"


def test_history_of_active_parent_is_from_its_last_exit():
    harness = make_nested_harness()
    harness.graph.on("n", "back", History("P", deep=True))
    harness.start()
    change_states(harness, "b", "Out", "n")
    assert harness.send("back") == "M.enter b.enter"


def test_any_edge_to_history_of_active_state_does_nothing():
    harness = make_nested_harness()
    harness.graph.on(ANY, "back", History("P"))
    harness.start(initial="b")
    assert harness.send("back") == ""


def test_history_is_per_machine_and_cleared_on_restart():
    harness = make_nested_harness()
    harness.graph.on("Out", "back", History("P", deep=True))
    harness.start()
    change_states(harness, "b", "Out")
    other_fsm = StateMachine(graph=harness.graph)
    other_fsm.start()
    assert harness.capture_log(other_fsm.send, "back") == "P.enter n.enter"
    harness.fsm.stop()
    harness.fsm.start()
    assert harness.send("back") == "P.enter n.enter"


@pytest.mark.parametrize(
    ("history", "expected_entries"),
    [
        (History("Body", deep=True), "Body Legs Walk Arms Block"),
        (History("Body"), "Body Legs Stand Arms Rest"),
        (History("Arms"), "Body Legs Stand Arms Block"),
    ],
)
def test_history_restores_regions_of_parallel_state(history, expected_entries):
    harness = make_body_harness(hooks="enter", strict=False)
    harness.graph.on("Out", "back", history)
    harness.start()
    change_states(harness, "Walk", "Block", "Out")
    assert harness.send("back").replace(".enter", "") == expected_entries


def test_history_restarts_timers_of_restored_states():
    harness = make_nested_harness()
    harness.graph.after("a", 2, "b")
    harness.graph.on("Out", "back", History("P", deep=True))
    harness.start(initial="a")
    harness.update(1)
    harness.change_state("Out")
    harness.send("back")
    assert [harness.update(1), harness.update(1)] == ["", "b.enter"]


def test_change_state_accepts_history_allowed_by_edge():
    harness = make_body_harness(hooks="enter")
    harness.graph.allow("Body", "Out")
    harness.graph.allow("Out", History("Body", deep=True))
    harness.start(initial="Block")
    harness.change_state("Out")
    assert (
        harness.change_state(History("Body", deep=True)).replace(".enter", "") == "Body Legs Stand Arms Block"
    )


def test_non_strict_graph_records_history_of_every_parent():
    harness = make_nested_harness()
    harness.start()
    change_states(harness, "b", "Out")
    assert harness.change_state(History("P", deep=True)) == "P.enter M.enter b.enter"


def test_change_state_to_undeclared_history_suggests_declaration():
    harness = make_body_harness()
    harness.graph.allow(ANY, "Body")
    harness.start()
    with pytest.raises(GraphError, match=r"allow\(source, History\(Body\)\)"):
        harness.change_state(History("Body"))


def test_change_state_rejects_history_default_outside_parent():
    harness = make_body_harness()
    harness.graph.allow("Out", History("Body"))
    harness.start(initial="Out")
    with pytest.raises(GraphError, match="inside"):
        harness.change_state(History("Body", default="Dead"))
    assert harness.active == "Out"
