"""Entry, exit, update and completion of nested states."""

from itertools import pairwise

import pytest
from graph_harness import GraphHarness, raise_zero_division

from fsmcore import ANY, TransitionError, TransitionLoopError, World


def make_nested_harness(**options):
    return GraphHarness("P Q", P="M n", M="a b", Q="x y", **options)


def test_parents_enter_and_update_before_children_and_exit_after_them():
    harness = make_nested_harness(hooks="enter exit update fixed_update")
    global_state = harness.log.make_state("G", "enter exit update")
    assert harness.start(global_state=global_state) == "G.enter P.enter M.enter a.enter"
    assert harness.update() == "P.update M.update a.update G.update"
    assert (
        harness.capture_log(harness.fsm.fixed_update, 0.1) == "P.fixed_update M.fixed_update a.fixed_update"
    )
    assert harness.capture_log(harness.fsm.stop) == "a.exit M.exit P.exit G.exit"
    assert (harness.fsm.active, harness.fsm.current) == ([], None)


def test_current_and_previous_are_leaves_and_is_in_matches_ancestors():
    harness = make_nested_harness(strict=False)
    harness.start()
    assert (harness.active, harness.fsm.current.name, harness.fsm.previous) == ("P M a", "a", None)
    assert [name for name in "PMabQ" if harness.fsm.is_in(name)] == ["P", "M", "a"]
    harness.change_state("Q")
    assert (harness.fsm.current.name, harness.fsm.previous.name) == ("x", "a")
    assert harness.capture_log(harness.fsm.revert) == "x.exit Q.exit P.enter M.enter a.enter"


@pytest.mark.parametrize(
    ("initial_states", "expected_entries"),
    [({"P": "n"}, "P n"), ({"P": "b"}, "P M b"), ({"M": "b"}, "P M b"), ({"top": "y"}, "Q y")],
)
def test_initial_may_be_any_descendant(initial_states, expected_entries):
    assert make_nested_harness(initial_states=initial_states).start() == " ".join(
        f"{name}.enter" for name in expected_entries.split()
    )


@pytest.mark.parametrize(
    ("source", "target", "reenter", "expected"),
    [
        ("a", "b", False, "a.exit ! b.enter"),
        ("a", "b", True, "a.exit ! b.enter"),
        ("a", "n", False, "a.exit M.exit ! n.enter"),
        ("a", "y", False, "a.exit M.exit P.exit ! Q.enter y.enter"),
        ("P", "Q", False, "a.exit M.exit P.exit ! Q.enter x.enter"),
        ("a", "M", False, "a.exit M.exit ! M.enter a.enter"),
        ("M", "M", False, "a.exit M.exit ! M.enter a.enter"),
        ("P", "b", False, "a.exit ! b.enter"),
        ("P", "a", False, "a.exit ! a.enter"),
        ("P", "n", False, "a.exit M.exit ! n.enter"),
        ("M", "b", True, "a.exit M.exit ! M.enter b.enter"),
        ("P", "b", True, "a.exit M.exit P.exit ! P.enter M.enter b.enter"),
        (ANY, "b", False, "a.exit ! b.enter"),
        (ANY, "M", False, "!"),
        (ANY, "b", True, "a.exit M.exit P.exit ! P.enter M.enter b.enter"),
        ("P", None, True, "!"),
    ],
)
def test_edge_exits_and_enters_expected_states(source, target, reenter, expected):
    harness = make_nested_harness()
    harness.graph.on(source, "go", target, action=harness.make_callback("!"), reenter=reenter)
    harness.start()
    assert harness.send("go") == expected


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("a", "a.exit a.enter"),
        ("b", "a.exit b.enter"),
        ("M", "a.exit M.exit M.enter a.enter"),
        ("y", "a.exit M.exit P.exit Q.enter y.enter"),
    ],
)
def test_change_state_exits_only_below_nearest_active_ancestor_of_target(target, expected):
    harness = make_nested_harness(strict=False)
    harness.start()
    assert harness.change_state(target) == expected


def test_ancestor_edge_allows_target_but_not_children_of_target():
    harness = make_nested_harness()
    harness.graph.allow("P", "Q")
    harness.graph.allow("b", "n")
    harness.start()
    assert [name for name in "Qxn" if harness.fsm.can_change(name)] == ["Q"]
    with pytest.raises(TransitionError, match="Allowed targets: 'Q'"):
        harness.change_state("x")


def test_message_bubbles_through_edges_and_on_message():
    harness = make_nested_harness(hooks="on_message")
    for source in ("a", "M", "P", ANY):
        harness.graph.on(source, "go", "Q", guard=harness.make_callback(f"{source!r}?"))
    harness.start(global_state=harness.log.make_state("G", "on_message"))
    assert harness.send("go") == "'a'? a.on_message 'M'? M.on_message 'P'? P.on_message ANY? G.on_message"


def test_child_on_message_has_priority_over_parent_edge():
    harness = make_nested_harness(overrides={"a": {"on_message": lambda fsm, msg: msg.data}})
    harness.graph.on("M", "go", "n")
    harness.start()
    assert harness.send("go", True) == "a.on_message"
    assert harness.send("go", False) == "a.on_message a.exit M.exit n.enter"


def test_change_state_in_on_message_stops_bubbling():
    harness = make_nested_harness(
        overrides={"a": {"on_message": lambda fsm, msg: fsm.change_state("b")}}, strict=False
    )
    harness.graph.on("P", "go", "Q")
    harness.start()
    assert harness.send("go") == "a.on_message a.exit b.enter"


def test_conditions_are_evaluated_outermost_first():
    harness = make_nested_harness()
    for source in ("a", "M", "P", ANY):
        harness.graph.when(source, harness.make_callback(f"{source!r}?"), "Q")
    harness.start()
    assert harness.update() == "ANY? 'P'? 'M'? 'a'?"


def test_parent_condition_preempts_child_condition():
    harness = make_nested_harness()
    harness.graph.when("a", harness.make_callback("child", True), "b")
    harness.graph.when("M", harness.make_callback("parent", True), "n")
    harness.start()
    assert harness.update() == "parent a.exit M.exit n.enter"


def test_child_exited_by_parent_update_is_not_updated():
    harness = make_nested_harness(
        hooks="enter exit update",
        overrides={"P": {"update": lambda fsm, dt: fsm.change_state("n")}},
        strict=False,
    )
    harness.start()
    assert harness.update() == "P.update a.exit M.exit n.enter"


def test_parent_time_and_timers_persist_across_child_transitions():
    harness = make_nested_harness()
    harness.graph.after("M", 2, "n")
    harness.graph.after("a", 1, "b")
    harness.graph.after("b", 5, "a")
    harness.start()
    assert harness.update(1) == "a.exit b.enter"
    assert (harness.fsm.time_in("M"), harness.fsm.time_in()) == (1, 0)
    assert harness.update(1) == "b.exit M.exit n.enter"
    assert harness.update(10) == ""


def test_change_state_in_parent_enter_is_deferred_until_children_enter():
    harness = make_nested_harness(overrides={"Q": {"enter": lambda fsm: fsm.change_state("y")}}, strict=False)
    harness.start()
    assert harness.change_state("Q") == "a.exit M.exit P.exit Q.enter x.enter x.exit y.enter"


def test_exceptions_in_hooks_do_not_abort_multilevel_transition():
    harness = make_nested_harness(
        overrides={"M": {"exit": raise_zero_division}, "Q": {"enter": lambda fsm: [][0]}}, strict=False
    )
    harness.start()
    with pytest.raises(ZeroDivisionError):
        harness.change_state("Q")
    assert harness.log == ["a.exit", "M.exit", "P.exit", "Q.enter", "x.enter"]


def test_removal_from_world_exits_every_level_and_cancels_timers():
    harness, world = make_nested_harness(), World()
    harness.graph.after("P", 1, "Q")
    harness.graph.after("a", 1, "b")
    harness.start()
    world.add(harness.fsm)
    assert world.pending == 2
    assert harness.capture_log(world.remove, harness.fsm) == "a.exit M.exit P.exit"
    assert world.pending == 0


def test_final_child_completes_only_its_parent():
    harness = make_nested_harness()
    harness.graph.final("b", "n")
    harness.graph.on("a", "go", "b")
    harness.graph.done("M", None, action=harness.make_callback("M.done"))
    harness.graph.done("P", "Q")
    harness.start()
    assert harness.send("go") == "a.exit b.enter M.done"


def test_done_edges_chain_before_call_returns():
    harness = make_nested_harness()
    harness.graph.final("b", "n")
    harness.graph.on("a", "go", "b")
    harness.graph.done("M", "n")
    harness.graph.done("P", "Q")
    harness.start()
    assert harness.send("go") == "a.exit b.enter b.exit M.exit n.enter n.exit P.exit Q.enter x.enter"


def test_infinite_done_loop_raises():
    harness = make_nested_harness(hooks="")
    harness.graph.final("a")
    harness.graph.done("M", "M")
    with pytest.raises(TransitionLoopError):
        harness.start()
    assert harness.active == "P M a"


def test_graph_at_maximum_depth_runs():
    names = [f"s{depth}" for depth in range(64)]
    harness = GraphHarness("s0 Out", **dict(pairwise(names)))
    harness.graph.on("s0", "go", "Out")
    assert harness.start().split() == [f"{name}.enter" for name in names]
    assert harness.send("go").split() == [f"{name}.exit" for name in reversed(names)] + ["Out.enter"]
