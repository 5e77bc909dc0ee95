"""Edge constraints (`not_before`, `cooldown`, `hold`, `force`), source lists, and delay functions."""

import math

import pytest
from graph_harness import GraphHarness, make_body_harness, raise_zero_division
from profiler_helpers import get_call_counts

from fsmcore import ANY, Choice, Entity, Graph, GraphError, Profiler, StateMachine, World, sleep


@pytest.fixture(params=["flat", "nested"])
def harness(request):
    """A harness with top-level states A to D. If nested, D has a child, which disables the flat fast path."""
    return GraphHarness("A B C D", strict=False, **({"D": "x"} if request.param == "nested" else {}))


def test_source_list_adds_edge_to_each_source(harness):
    harness.graph.on(["A", "B", "A"], "go", "C", guard=harness.make_callback("guard", True))
    harness.graph.after(("C",), 1, "B")
    harness.start()
    assert harness.send("go") == "guard A.exit C.enter"
    assert harness.send("go") == ""
    assert harness.update(1) == "C.exit B.enter"
    assert harness.send("go") == "guard B.exit C.enter"


def test_not_before_skips_edge_and_guard_in_each_activation(harness):
    harness.graph.on("A", "go", "A", not_before=0.3, guard=harness.make_callback("guard", True))
    harness.graph.on("A", "go", None, action=harness.make_callback("early"))
    harness.start()
    for _ in range(2):
        for _ in range(3):
            assert harness.send("go") == "early"
            assert harness.update(0.1) == ""
        assert harness.send("go") == "guard A.exit A.enter"


def test_not_before_on_parent_counts_from_parent_entry():
    harness = GraphHarness("P Q", P="a b")
    harness.graph.after("a", 0.9, "b")
    harness.graph.on("P", "go", "Q", not_before=1)
    harness.start()
    harness.update(1)
    assert harness.send("go") == "b.exit P.exit Q.enter"


def test_cooldown_is_shared_per_declaration_and_per_machine(harness):
    harness.graph.on(["A", "B"], "go", "B", cooldown=1)
    harness.graph.on("B", "other", "B", cooldown=1)
    harness.start()
    assert harness.send("go") == "A.exit B.enter"
    harness.update(0.9)
    assert harness.send("go") == ""
    assert harness.send("other") == "B.exit B.enter"
    harness.update(0.1)
    assert harness.send("go") == "B.exit B.enter"
    harness.start()
    assert harness.send("go") == "A.exit B.enter"


def test_false_guard_starts_no_cooldown(harness):
    harness.graph.on(
        "A", "go", None, guard=lambda fsm, msg: msg.data, action=harness.make_callback("!"), cooldown=1
    )
    harness.start()
    assert [harness.send("go", data) for data in (False, True, True)] == ["", "!", ""]


def test_infinite_cooldown_lasts_until_restart(harness):
    harness.graph.on("A", "go", None, action=harness.make_callback("!"), cooldown=math.inf)
    harness.start()
    assert harness.send("go") == "!"
    harness.update(1e8)
    assert harness.send("go") == ""
    harness.fsm.stop()
    harness.fsm.start()
    assert harness.send("go") == "!"


def test_hold_closes_exiting_edges_unless_forced(harness):
    harness.graph.hold(["A", "C"], until=1)
    harness.graph.on(ANY, "go", "B", guard=harness.make_callback("guard", True))
    harness.graph.on("A", "again", "A")
    harness.graph.on("A", "stay", None, action=harness.make_callback("!"))
    harness.graph.on(ANY, "hit", "C", force=True)
    harness.start()
    assert [harness.send(kind) for kind in ("go", "again", "stay")] == ["", "", "!"]
    harness.update(0.5)
    assert harness.send("hit") == "A.exit C.enter"
    harness.update(0.5)
    assert harness.send("go") == ""
    harness.update(0.5)
    assert harness.send("go") == "guard C.exit B.enter"


def test_force_does_not_override_not_before_or_cooldown(harness):
    harness.graph.on("A", "go", None, action=harness.make_callback("!"), force=True, not_before=1, cooldown=1)
    harness.start()
    assert harness.send("go") == ""
    harness.update(1)
    assert [harness.send("go"), harness.send("go")] == ["!", ""]


def test_change_state_ignores_constraints_and_starts_no_cooldown():
    harness = GraphHarness("A B")
    harness.graph.hold("A", until=math.inf)
    harness.graph.on("A", "go", "B", not_before=5)
    harness.graph.on("B", "go", "A", cooldown=5)
    harness.start()
    for _ in range(2):
        assert harness.change_state("B") == "A.exit B.enter"
        assert harness.change_state("A") == "B.exit A.enter"
    harness.change_state("B")
    assert harness.send("go") == "B.exit A.enter"
    assert harness.change_state("B") == "A.exit B.enter"
    assert harness.change_state("A") == "B.exit A.enter"


def test_hold_closes_ancestor_edges_but_not_edges_of_other_regions():
    harness = make_body_harness()
    harness.graph.hold("Rest", until=1)
    harness.graph.on("Body", "leave", "Out")
    harness.graph.on("Walk", "leave", "Dead")
    harness.graph.on("Body", "walk", "Walk")
    harness.start()
    assert harness.send("walk") == "Stand.exit Walk.enter"
    assert harness.send("leave") == ""
    harness.update(1)
    assert harness.send("leave") == "Rest.exit Arms.exit Walk.exit Legs.exit Body.exit Dead.enter"


def test_hold_on_parent_allows_transitions_between_children():
    harness = GraphHarness("P Q", P="a b")
    harness.graph.hold("P", until=1)
    harness.graph.on("a", "go", "b")
    harness.graph.on("b", "go", "Q")
    harness.start()
    assert [harness.send("go"), harness.send("go")] == ["a.exit b.enter", ""]


def test_hold_predicate_is_evaluated_each_update_until_true(harness):
    results = iter([False, False, True, False])
    harness.graph.hold("A", until=lambda fsm: harness.log.append("evaluated") or next(results))
    harness.graph.on("A", "go", "A")
    harness.start()
    for _ in range(3):
        assert harness.send("go") == ""
        assert harness.update() == "evaluated"
    assert harness.update() == ""
    assert harness.send("go") == "A.exit A.enter"
    assert harness.update() == "evaluated"
    assert harness.send("go") == ""


def test_hold_stays_active_if_predicate_raises(harness):
    harness.graph.hold("A", until=raise_zero_division)
    harness.graph.on("A", "go", "B")
    harness.start()
    with pytest.raises(ZeroDivisionError) as exc_info:
        harness.update()
    assert "hold at A" in exc_info.value.__notes__[0]
    assert harness.send("go") == ""


@pytest.mark.parametrize("edge_type", ["after", "done", "always"])
@pytest.mark.parametrize("frame_count", [1, 7, 100])
def test_closed_edge_evaluates_guard_at_exact_opening_time(edge_type, frame_count):
    async def run(state, fsm):
        await sleep(0.1)

    harness = GraphHarness("A B", overrides={"A": {"run": run}})
    harness.graph.hold("A", until=0.4)
    getattr(harness.graph, edge_type)(
        "A", *[0.1] * (edge_type == "after"), "B", guard=harness.make_callback("guard", True)
    )
    harness.start()
    assert "".join(harness.update(1 / frame_count) for _ in range(frame_count)) == "guard A.exit B.enter"
    assert harness.fsm.time_in() == pytest.approx(0.6)


def test_overdue_edge_is_discarded_when_source_exits(harness):
    harness.graph.after("A", 1, "B", not_before=2)
    harness.start()
    harness.update(1.5)
    harness.change_state("A")
    assert harness.update(1.9) == ""
    assert harness.update(0.1) == "A.exit B.enter"


def test_overdue_edge_fires_when_held_child_exits():
    harness = GraphHarness("P Q", P="a b")
    harness.graph.hold("a", until=math.inf)
    harness.graph.after("P", 1, "Q")
    harness.graph.on("a", "hit", "b", force=True)
    harness.start()
    assert harness.update(5) == ""
    assert harness.send("hit") == "a.exit b.enter b.exit P.exit Q.enter"


def test_closed_done_edge_fires_once_after_repeated_completion():
    harness = GraphHarness("P", P="end")
    harness.graph.final("end")
    harness.graph.on("end", "again", "end")
    harness.graph.done("P", None, action=harness.make_callback("!"), not_before=1)
    harness.start()
    harness.send("again")
    assert harness.update(1) == "!"


def test_overdue_edges_are_evaluated_in_deadline_order(harness):
    harness.graph.after("A", 0.1, "B", not_before=2)
    harness.graph.after("A", 0.2, "B", not_before=1, guard=harness.make_callback("false_guard", False))
    harness.graph.after("A", 0.3, "C", not_before=2)
    harness.start()
    assert harness.update(3) == "false_guard A.exit B.enter"


def test_choice_is_not_evaluated_while_edge_is_closed(harness):
    weights = {"B": 1, "C": 0}
    harness.graph.hold("A", until=1)
    harness.graph.after("A", 0.1, Choice({name: lambda fsm, name=name: weights[name] for name in weights}))
    harness.start()
    harness.update(0.9)
    weights.update(B=0, C=1)
    assert harness.update(0.1) == "A.exit C.enter"


def test_condition_true_only_while_edge_is_closed_never_fires(harness):
    harness.graph.hold("A", until=1)
    harness.graph.when("A", lambda fsm: harness.log.append("evaluated") or fsm.time_in() < 0.5, "B")
    harness.start()
    assert [harness.update(0.25) for _ in range(5)] == ["", "", "", "evaluated", "evaluated"]


def test_any_condition_keeps_priority_during_cooldown_if_target_is_active(harness):
    conditions = {"B": True, "C": True}
    harness.graph.when(ANY, lambda fsm: conditions["B"], "B", cooldown=10)
    harness.graph.when(ANY, lambda fsm: conditions["C"], "C")
    harness.start()
    assert [harness.update(), harness.update()] == ["A.exit B.enter", ""]
    conditions["B"] = False
    assert harness.update() == "B.exit C.enter"
    conditions["B"] = True
    assert harness.update() == ""
    assert harness.update(10) == "C.exit B.enter"


def test_push_suspends_hold_and_not_before_but_not_cooldown(harness):
    harness.graph.hold("A", until=1)
    harness.graph.on(ANY, "clear", "C")
    harness.graph.on("A", "early", None, action=harness.make_callback("!"), not_before=1)
    harness.graph.on("A", "cool", None, action=harness.make_callback("!"), cooldown=1)
    harness.start()
    harness.send("cool")
    harness.fsm.push_state("B")
    harness.update(5)
    assert harness.send("clear") == ""
    harness.fsm.pop_state()
    assert [harness.send(kind) for kind in ("clear", "early", "cool")] == ["", "", "!"]
    harness.update(1)
    assert harness.send("early") == "!"
    harness.fsm.push_state("B")
    assert harness.send("clear") == "B.exit A.exit C.enter"


def test_overdue_edge_is_suspended_while_source_is_paused(harness):
    harness.graph.after("A", 0.1, "C", not_before=1)
    harness.start()
    harness.update(0.5)
    harness.fsm.push_state("B")
    assert harness.update(5) == ""
    harness.fsm.pop_state()
    assert [harness.update(0.4), harness.update(0.1)] == ["", "A.exit C.enter"]


def add_constrained_edge(graph, constraint, edge_type="on", trigger="go"):
    """Add an edge from A to A that `constraint` closes for 1 s after each time it fires."""
    if constraint == "hold":
        graph.hold("A", until=1)
    getattr(graph, edge_type)("A", trigger, "A", **({} if constraint == "hold" else {constraint: 1}))


parametrize_constraints = pytest.mark.parametrize("constraint", ["hold", "not_before", "cooldown"])


@parametrize_constraints
def test_constraints_use_local_clock(harness, constraint):
    add_constrained_edge(harness.graph, constraint)
    harness.start()
    harness.send("go")
    harness.fsm.time_scale = 0.5
    harness.fsm.freeze(3)
    harness.update(4.9)
    assert harness.send("go") == ""
    harness.update(0.1)
    assert harness.send("go") == "A.exit A.enter"


@parametrize_constraints
def test_constraints_keep_remaining_time_when_machine_is_added_to_world(harness, constraint):
    add_constrained_edge(harness.graph, constraint)
    harness.graph.buffer("go", 0.9)
    harness.start()
    harness.update(7)
    harness.send("go")
    harness.update(0.25)
    harness.send("go")
    world = World()
    world.update(100)
    world.add(harness.fsm)
    assert [harness.capture_log(world.update, dt) for dt in (0.7, 0.05)] == ["", "A.exit A.enter"]


@parametrize_constraints
@pytest.mark.parametrize(
    ("edge_type", "trigger"), [("on", "go"), ("after", 0.01), ("when", lambda owner: True)]
)
def test_closed_edge_causes_no_callbacks_during_updates(constraint, edge_type, trigger):
    graph, world = Graph("g", ["A"]), World()
    add_constrained_edge(graph, constraint, edge_type, trigger)
    world.send(world.add(Entity(graph=graph)), "go")
    world.update(0.01)
    with Profiler(world) as profiler:
        for _ in range(90):
            world.update(0.01)
    assert get_call_counts(profiler) == {}
    assert world.pending <= 1
    world.update(0.11)
    world.send(0, "go")
    assert world[0].fsm.time_in() < 0.03


def test_sub_millisecond_cooldown_does_not_hang_update():
    fire_times, graph, world = [], Graph("g", ["A"]), World()
    graph.always("A", None, action=lambda *_: fire_times.append(world.time), cooldown=1e-5)
    world.add(Entity(graph=graph))
    world.update(1)
    assert len(fire_times) == 2
    world.run_until(2)
    assert len(fire_times) == pytest.approx(1002, abs=2)


def test_sub_millisecond_remainder_of_not_before_is_not_deferred(harness):
    harness.graph.after("A", 0.9999, "B", not_before=1)
    harness.start()
    assert harness.update(2) == "A.exit B.enter"
    assert harness.fsm.time_in() == pytest.approx(1)


def test_delay_function_is_called_once_per_activation_after_enter(harness):
    delays = [2, 1]
    harness.graph.after("A", lambda fsm: harness.log.append("evaluated") or delays.pop(), "A")
    assert harness.start() == "A.enter evaluated"
    assert [harness.update(0.5), harness.update(0.5), harness.update(1.9)] == [
        "",
        "A.exit A.enter evaluated",
        "",
    ]


@pytest.mark.parametrize(
    ("delay", "error_type"),
    [
        (raise_zero_division, ZeroDivisionError),
        (lambda fsm: -1, ValueError),
        (lambda fsm: math.nan, ValueError),
        (lambda fsm: None, TypeError),
    ],
)
def test_invalid_delay_names_state_and_disables_only_its_edge(harness, delay, error_type):
    harness.graph.after("B", delay, "A")
    harness.graph.after("B", lambda fsm: 1, "C")
    harness.start()
    with pytest.raises(error_type) as exc_info:
        harness.change_state("B")
    (note,) = exc_info.value.__notes__
    assert "delay at B" in note
    assert harness.update(1) == "B.exit C.enter"


async def async_callback(owner):
    pass


@pytest.mark.parametrize(
    ("invalid_call", "error_type", "pattern"),
    [
        (lambda graph: graph.on([], "go", "B"), GraphError, "list of sources is empty"),
        (lambda graph: graph.on(["A", "Z"], "go", "B"), GraphError, "'Z' is not declared"),
        (lambda graph: graph.on(["A", ANY], "go", "B", not_before=1), GraphError, "ANY is never entered"),
        (lambda graph: graph.after(["A", ANY], 1, "B"), GraphError, "ANY is not a state"),
        (lambda graph: graph.on("A", "go", "B", not_before=-1), ValueError, "not_before"),
        (lambda graph: graph.on("A", "go", "B", not_before="1"), TypeError, "not_before"),
        (lambda graph: graph.on("A", "go", "B", cooldown=math.nan), ValueError, "cooldown"),
        (lambda graph: graph.on("A", "go", "B", cooldown=None), TypeError, "cooldown"),
        (lambda graph: graph.after("A", async_callback, "B"), TypeError, "plain function"),
        (lambda graph: graph.hold(ANY, until=1), GraphError, "ANY is not a state"),
        (lambda graph: graph.hold(["A", "B"], until=1), GraphError, "'B' has a hold already"),
        (lambda graph: graph.hold("A", until=-1), ValueError, "until"),
        (lambda graph: graph.hold("A", until="landed"), TypeError, "until"),
        (lambda graph: graph.hold("A", until=async_callback), TypeError, "plain function"),
        (lambda graph: graph.buffer("go", -1), ValueError, "buffer duration"),
        (lambda graph: graph.buffer(["go"], 1), TypeError, "kind"),
        (lambda graph: graph.always("A", Choice({"B": 1, "Z": 1})), GraphError, "'Z' is not declared"),
    ],
)
def test_invalid_declaration_raises_and_leaves_graph_unchanged(invalid_call, error_type, pattern):
    graph = Graph("g", ["A", "B"])
    graph.hold("B", until=2)
    before = graph.to_dot()
    with pytest.raises(error_type, match=pattern):
        invalid_call(graph)
    assert graph.to_dot() == before


@pytest.mark.parametrize(
    "edit",
    [
        lambda graph: graph.hold("A", until=1),
        lambda graph: graph.buffer("go", 1),
        lambda graph: graph.always(ANY, "A"),
        lambda graph: graph.include("B", Graph("inner", ["x"])),
    ],
)
def test_frozen_graph_rejects_declarations(edit):
    graph = Graph("g", ["A"])
    StateMachine(graph=graph)
    with pytest.raises(GraphError, match="frozen"):
        edit(graph)
