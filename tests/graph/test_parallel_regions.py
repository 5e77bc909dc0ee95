"""Parallel regions: simultaneous transitions, conflicts, preemption and completion."""

import pytest
from graph_harness import GraphHarness, make_body_harness, raise_zero_division

from fsmcore import ANY, Graph, State, StateMachine

BODY_EXIT_LOG = "Rest.exit Arms.exit Stand.exit Legs.exit Body.exit"


def test_regions_enter_and_update_in_order_and_exit_in_reverse():
    harness = make_body_harness(hooks="enter exit update")
    assert harness.start() == "Body.enter Legs.enter Stand.enter Arms.enter Rest.enter"
    assert (harness.active, harness.fsm.current.name) == ("Body Legs Stand Arms Rest", "Stand")
    assert harness.update() == "Body.update Legs.update Stand.update Arms.update Rest.update"
    assert harness.capture_log(harness.fsm.stop) == BODY_EXIT_LOG


def test_target_in_one_region_enters_initial_states_of_other_regions():
    assert (
        make_body_harness().start(initial="Block")
        == "Body.enter Legs.enter Stand.enter Arms.enter Block.enter"
    )


@pytest.mark.parametrize("source", ["Rest", "Arms", "Body", ANY])
def test_transition_in_one_region_does_not_reenter_sibling_region(source):
    harness = make_body_harness()
    harness.graph.on(source, "go", "Block")
    harness.start()
    assert harness.send("go") == "Rest.exit Block.enter"
    assert (harness.fsm.current.name, harness.fsm.previous.name) == ("Stand", "Rest")


def test_change_state_does_not_affect_other_regions():
    harness = make_body_harness(strict=False)
    harness.start()
    assert harness.change_state("Walk") == "Stand.exit Walk.enter"
    assert harness.change_state("Block") == "Rest.exit Block.enter"
    assert harness.active == "Body Legs Walk Arms Block"


@pytest.mark.parametrize(("source", "reenter"), [("Stand", False), ("Body", True), ("Arms", True)])
def test_external_edge_across_region_boundary_reenters_parallel_state(source, reenter):
    harness = make_body_harness()
    harness.graph.on(source, "go", "Block", reenter=reenter)
    harness.start()
    assert harness.send("go") == f"{BODY_EXIT_LOG} Body.enter Legs.enter Stand.enter Arms.enter Block.enter"


def test_edges_in_several_regions_fire_together():
    harness = make_body_harness()
    harness.graph.on(
        "Rest",
        "go",
        "Block",
        guard=harness.make_callback("arms?", True),
        action=harness.make_callback("arms!"),
    )
    harness.graph.on(
        "Stand",
        "go",
        "Walk",
        guard=harness.make_callback("legs?", True),
        action=harness.make_callback("legs!"),
    )
    harness.start()
    harness.fsm.observe(lambda fsm, source, target: harness.log.append(f"{source.name}>{target.name}"))
    transition_log = "Rest.exit Stand.exit legs! arms! Walk.enter Block.enter"
    assert harness.send("go") == f"legs? arms? {transition_log} Stand>Walk Rest>Block"


def test_message_is_dispatched_to_each_state_once():
    harness = make_body_harness(hooks="on_message")
    harness.graph.on(ANY, "go", "Out", guard=harness.make_callback("any?"))
    harness.start(global_state=harness.log.make_state("G", "on_message"))
    expected_order = "Stand Legs Body any? Rest Arms G"
    assert harness.send("go").replace(".on_message", "") == expected_order


def test_handled_message_stops_bubbling_in_region_and_skips_global_state():
    harness = make_body_harness(
        hooks="on_message", overrides={"Stand": {"on_message": lambda fsm, msg: True}}
    )
    harness.start(global_state=harness.log.make_state("G", "on_message"))
    assert harness.send("go").replace(".on_message", "") == "Stand Rest Arms Body"


@pytest.mark.parametrize(
    ("edges", "expected"),
    [
        # Between regions, the earlier region has priority.
        ([("Rest", "Dead"), ("Stand", "Out")], f"{BODY_EXIT_LOG} Stand! Out.enter"),
        ([("Stand", "Walk"), ("Rest", "Out")], "Stand.exit Stand! Walk.enter"),
        ([("Stand", "Out"), ("Rest", "Block")], f"{BODY_EXIT_LOG} Stand! Out.enter"),
        # A descendant's edge has priority over an ancestor's, regardless of which is selected first.
        ([("Body", "Out"), ("Rest", "Block")], "Rest.exit Rest! Block.enter"),
        ([("Body", "Out"), ("Stand", "Walk")], "Stand.exit Stand! Walk.enter"),
        ([(ANY, "Out"), ("Rest", "Block")], "Rest.exit Rest! Block.enter"),
        # Edges that exit no state in common do not conflict.
        ([("Body", "Walk"), ("Rest", "Block")], "Rest.exit Stand.exit Body! Rest! Walk.enter Block.enter"),
        ([("Body", "Out"), ("Stand", None)], f"{BODY_EXIT_LOG} Stand! Body! Out.enter"),
        ([("Body", "Out"), ("Stand", None), ("Rest", None)], "Stand! Rest!"),
    ],
)
def test_conflicting_edges_resolve_by_region_order_and_depth(edges, expected):
    harness = make_body_harness()
    for source, target in edges:
        harness.graph.on(source, "go", target, action=harness.make_callback(f"{source}!"))
    harness.start()
    assert harness.send("go") == expected


def test_selected_edge_is_dropped_if_later_region_exits_its_source():
    harness = make_body_harness(
        overrides={"Rest": {"on_message": lambda fsm, msg: fsm.change_state("Stand")}}, strict=False
    )
    harness.graph.on("Stand", "go", "Walk")
    harness.start()
    assert harness.send("go") == "Rest.on_message Stand.exit Stand.enter"


def test_selected_any_edge_is_dropped_if_later_region_enters_top_level_final():
    harness = make_body_harness(overrides={"Rest": {"on_message": lambda fsm, msg: fsm.change_state("Dead")}})
    harness.graph.on(ANY, "hit", "Out")
    harness.graph.allow(ANY, "Dead")
    harness.graph.final("Dead")
    harness.start()
    assert harness.send("hit") == f"Rest.on_message {BODY_EXIT_LOG} Dead.enter"


def test_exception_in_guard_cancels_transitions_of_all_regions():
    harness = make_body_harness()
    harness.graph.on("Stand", "go", "Walk")
    harness.graph.on("Rest", "go", "Block", guard=raise_zero_division)
    harness.start()
    with pytest.raises(ZeroDivisionError):
        harness.send("go")
    assert harness.log == []


def test_exception_in_on_message_does_not_affect_other_regions():
    harness = make_body_harness(overrides={"Stand": {"on_message": raise_zero_division}})
    harness.graph.on("Rest", "go", "Block")
    harness.start()
    with pytest.raises(ZeroDivisionError):
        harness.send("go")
    assert harness.log == ["Stand.on_message", "Rest.exit", "Block.enter"]


def test_first_exception_propagates_if_on_message_and_guard_both_raise():
    harness = make_body_harness(overrides={"Stand": {"on_message": raise_zero_division}})
    harness.graph.on("Rest", "go", "Block", guard=lambda fsm, msg: [][0])
    harness.start()
    with pytest.raises(ZeroDivisionError):
        harness.send("go")


def test_each_region_fires_its_condition_in_same_update():
    harness = make_body_harness()
    harness.graph.when("Rest", harness.make_callback("arms?", True), "Block")
    harness.graph.when("Stand", harness.make_callback("legs?", True), "Walk")
    harness.start()
    assert harness.update() == "legs? Stand.exit Walk.enter arms? Rest.exit Block.enter"


def test_ancestor_condition_preempts_every_region():
    harness = make_body_harness()
    harness.graph.when("Stand", harness.make_callback("legs?", True), "Walk")
    harness.graph.when("Body", harness.make_callback("body?", True), "Out")
    harness.start()
    assert harness.update() == f"body? {BODY_EXIT_LOG} Out.enter"


def test_timer_set_in_enter_belongs_to_region_of_hook():
    harness = make_body_harness(
        overrides={"Rest": {"enter": lambda fsm: fsm.set_timer("ring", 1)}}, strict=False
    )
    harness.graph.on("Rest", "ring", "Block")
    harness.start()
    harness.change_state("Walk")
    assert harness.update(1) == "Rest.exit Block.enter"


def make_completion_harness():
    harness = make_body_harness(strict=False)
    harness.graph.final("Walk", "Block")
    for state in ("Legs", "Arms", "Body"):
        harness.graph.done(state, None, action=harness.make_callback(f"{state}.done"))
    return harness


def test_parallel_state_is_done_only_while_every_region_is_done():
    harness = make_completion_harness()
    harness.start()
    assert harness.change_state("Walk") == "Stand.exit Walk.enter Legs.done"
    harness.change_state("Stand")
    assert harness.change_state("Block") == "Rest.exit Block.enter Arms.done"
    assert harness.change_state("Walk") == "Stand.exit Walk.enter Legs.done Body.done"


def test_done_fires_for_regions_before_parallel_parent():
    harness = make_completion_harness()
    harness.graph.on("Stand", "go", "Walk")
    harness.graph.on("Rest", "go", "Block")
    harness.start()
    assert harness.send("go") == "Rest.exit Stand.exit Walk.enter Block.enter Legs.done Arms.done Body.done"


def test_region_exiting_final_state_prevents_parent_completion():
    harness = GraphHarness("P", P="| L R idle", L="a b", R="x y", hooks="enter")
    harness.graph.final("b", "x", "idle")
    harness.graph.on("a", "go", "b")
    harness.graph.on("x", "go", "y")
    harness.graph.done("P", None, action=harness.make_callback("P.done"))
    harness.start()
    assert harness.send("go") == "b.enter y.enter"


def test_done_propagates_through_nested_parallel_states():
    harness = GraphHarness("P Out", P="| Q R", Q="| S", S="a b", R="c", hooks="enter")
    harness.graph.final("b", "c")
    harness.graph.on("a", "go", "b")
    harness.graph.done("P", "Out")
    harness.start()
    assert harness.send("go") == "b.enter Out.enter"


def test_region_may_be_final_state():
    harness = GraphHarness("P Out", P="| idle R", R="a b", hooks="enter")
    harness.graph.final("idle", "b")
    harness.graph.on("a", "go", "b")
    harness.graph.done("P", "Out")
    assert harness.start() == "P.enter idle.enter R.enter a.enter"
    assert harness.send("go") == "b.enter Out.enter"


def test_timer_set_by_action_belongs_to_edge_target():
    harness = make_body_harness(strict=False)
    harness.graph.on(
        "Rest", "go", "Block", action=lambda fsm, msg: harness.log.append(fsm.set_timer("ring", 1))
    )
    harness.start()
    harness.fsm.send("go")
    _, timer, _ = harness.log.drain()
    harness.change_state("Walk")
    assert timer.pending
    harness.change_state("Rest")
    assert not timer.pending


REGION_COUNT = 20


def create_wide_machine(add_edges):
    """Return a started machine with REGION_COUNT regions, which each include a copy of one graph."""
    log = []

    class Idle(State):
        def on_message(self, fsm, msg):
            fsm.change_state("Busy")

    inner = Graph("inner", [Idle, "Busy", "Done"])
    inner.allow(Idle, "Busy")
    graph = Graph("wide", ["All"])
    names = [f"R{index}" for index in range(REGION_COUNT)]
    graph.nest("All", names, parallel=True)
    for name in reversed(names):  # so that declaration order differs from document order
        graph.include(name, inner, "All")
    add_edges(graph, [f"All/{name}" for name in names], log)
    fsm = StateMachine(graph=graph)
    fsm.start()
    return fsm, log


def test_name_in_many_regions_resolves_to_region_of_hook():
    fsm, _ = create_wide_machine(lambda graph, paths, log: None)
    fsm.send("go")
    assert [state.name for state in fsm.active][2::2] == ["Busy"] * REGION_COUNT
    assert fsm.is_in("Busy") and not fsm.is_in("Idle")


def test_sparse_always_edges_are_evaluated_in_bubbling_order():
    def add_edges(graph, paths, log):
        for path in [f"{paths[17]}/Idle", paths[17], f"{paths[9]}/Busy", f"{paths[3]}/Idle", "All"]:
            graph.always(path, None, guard=lambda fsm, msg, path=path: log.append(path))

    _, log = create_wide_machine(add_edges)
    assert log == ["All", "All/R3/Idle", "All/R17/Idle", "All/R17"]


def test_overdue_edges_of_many_regions_fire_in_order_as_they_open():
    def add_edges(graph, paths, log):
        for index, path in enumerate(paths):
            graph.after(
                f"{path}/Idle",
                0.5,
                f"{path}/Done",
                not_before=1 if index % 2 else 2,
                action=lambda fsm, msg, index=index: log.append(index),
            )

    fsm, log = create_wide_machine(add_edges)
    fsm.update(3)
    assert log == [*range(1, REGION_COUNT, 2), *range(0, REGION_COUNT, 2)]
