"""`allow`, `on`, `after`, `when` and ANY, on both flat and nested graphs, which use separate code paths."""

import enum
from dataclasses import dataclass

import pytest
from graph_harness import GraphHarness, raise_zero_division

from fsmcore import ANY, Graph, State, StateMachine, TransitionError, UndeclaredStateError, World, sleep


@pytest.fixture(params=[{}, {"Spare": "Inner"}], ids=["flat", "nested"])
def make_harness(request):
    return lambda **options: GraphHarness("A B C Spare", **request.param, **options)


@pytest.fixture
def harness(make_harness):
    return make_harness()


def test_initial_state_defaults_to_first_unless_graph_or_machine_overrides(make_harness):
    assert make_harness().start() == "A.enter"
    assert make_harness(initial_states={"top": "B"}).start() == "B.enter"
    assert make_harness(initial_states={"top": "B"}).start(initial="C") == "C.enter"


def test_states_may_be_classes_instances_strings_or_enum_members():
    Mode = enum.Enum("Mode", "FLEE")
    Patrol, wait = type("Patrol", (State,), {}), type("Wait", (State,), {})()
    graph = Graph("g", [Patrol, wait, "stunned", Mode.FLEE], strict=False)
    fsm = StateMachine(graph=graph)
    for ref, name in [(Patrol, "Patrol"), (type(wait), "Wait"), ("stunned", "stunned"), (Mode.FLEE, "FLEE")]:
        fsm.change_state(ref)
        assert fsm.current.name == name
        assert fsm.is_in(ref) and fsm.is_in(name)
    assert fsm.graph is graph


def test_machines_sharing_graph_have_separate_state_and_unshared_instances():
    Own = type("Own", (State,), {"shared": False})
    graph = Graph("g", [Own, "B"])
    graph.on(Own, "go", "B")
    first_fsm, second_fsm = StateMachine(graph=graph), StateMachine(graph=graph)
    first_fsm.start()
    second_fsm.start()
    assert first_fsm.current is not second_fsm.current
    first_fsm.send("go")
    assert (first_fsm.current.name, second_fsm.current.name) == ("B", "Own")


def test_disallowed_change_runs_no_hook_and_lists_allowed_targets(harness):
    harness.graph.allow("A", "B")
    harness.graph.allow(ANY, "Spare")
    harness.start()
    assert harness.fsm.can_change("B") and not harness.fsm.can_change("C") and not harness.fsm.can_change("A")
    for call in (harness.fsm.change_state, harness.fsm.push_state):
        with pytest.raises(TransitionError, match=r"from 'A' to 'C'.*Allowed targets: 'B', 'Spare'"):
            call("C")
    assert (harness.log, harness.active) == ([], "A")
    assert harness.change_state("B") == "A.exit B.enter"


def test_revert_requires_edge(harness):
    harness.graph.allow("A", "B", "C")
    harness.graph.allow("B", "A")
    harness.start()
    harness.change_state("B")
    assert harness.capture_log(harness.fsm.revert) == "B.exit A.enter"
    harness.change_state("C")
    with pytest.raises(TransitionError):
        harness.fsm.revert()
    assert harness.active == "C"


@pytest.mark.parametrize(
    "add_edge",
    [
        lambda graph: graph.on("A", "go", "B", guard=raise_zero_division, action=raise_zero_division),
        lambda graph: graph.on(ANY, "go", "B"),
        lambda graph: graph.after("A", 5, "B"),
        lambda graph: graph.when("A", raise_zero_division, "B"),
        lambda graph: graph.done("A", "B"),
    ],
)
def test_every_edge_type_allows_change_state_without_calling_callbacks(make_harness, add_edge):
    async def run(state, fsm):
        await sleep(5)

    harness = make_harness(overrides={"A": {"run": run}})
    add_edge(harness.graph)
    harness.start()
    assert harness.change_state("B") == "A.exit B.enter"


def test_deferred_change_is_validated_against_state_at_execution(make_harness):
    harness = make_harness(overrides={"A": {"exit": lambda fsm: fsm.change_state("C")}})
    harness.graph.allow("A", "B")
    harness.graph.allow("B", "C")
    harness.start()
    assert harness.change_state("B") == "A.exit B.enter B.exit C.enter"


def test_only_non_strict_graph_allows_undeclared_target(make_harness):
    strict, non_strict = make_harness(), make_harness(strict=False)
    non_strict.graph.on(ANY, "home", "A")
    strict.start()
    non_strict.start()
    with pytest.raises(UndeclaredStateError, match="Stray"):
        strict.change_state(strict.log.make_state("Stray"))
    assert non_strict.change_state("C") == "A.exit C.enter"
    assert non_strict.change_state(non_strict.log.make_state("Stray")) == "C.exit Stray.enter"
    assert non_strict.send("home") == "Stray.exit A.enter"


def test_edge_runs_guard_exit_action_enter_and_observers_in_order(harness):
    harness.graph.on(
        "A", "go", "B", guard=harness.make_callback("guard", True), action=harness.make_callback("action")
    )
    harness.start()
    harness.fsm.observe(lambda fsm, source, target: harness.log.append(f"{source.name}>{target.name}"))
    assert harness.send("go") == "guard A.exit action B.enter A>B"
    assert harness.fsm.previous.name == "A"


def test_guard_action_and_enter_receive_owner_and_message(make_harness):
    calls, owner = [], object()
    harness = make_harness(
        overrides={"B": {"enter": lambda owner: calls.append((owner, harness.fsm.message))}}
    )
    harness.graph.on(
        "A", "go", "B", guard=lambda *args: not calls.append(args), action=lambda *args: calls.append(args)
    )
    harness.start(owner=owner)
    msg = harness.fsm.send("go", 7)
    assert calls == [(owner, msg)] * 3
    assert msg.handled


def test_kind_may_be_string_int_enum_member_or_class(harness):
    @dataclass
    class Hit:
        damage: int

    Key = enum.Enum("Key", "UP")
    for kind in ("two words", 10**6, Key.UP, Hit):
        harness.graph.on("A", kind, None, action=harness.make_callback("taken"))
    harness.start()
    for kind in (" ".join(["two", "words"]), int("1000000"), Key.UP, Hit(3)):
        assert harness.send(kind) == "taken"
    assert harness.send("UP") == ""


def test_first_edge_with_true_guard_fires(harness):
    harness.graph.on("A", "go", "B", guard=harness.make_callback("first", False))
    harness.graph.on("A", "go", "C", guard=harness.make_callback("second", True))
    harness.graph.on("A", "go", "B", guard=harness.make_callback("third", True))
    harness.start()
    assert harness.send("go") == "first second A.exit C.enter"


def test_dispatch_order_is_edges_on_message_any_then_global_state(make_harness):
    harness = make_harness(hooks="enter exit on_message")
    harness.graph.on("A", "go", "B", guard=harness.make_callback("edge"))
    harness.graph.on(ANY, "go", "C", guard=harness.make_callback("any"))
    harness.graph.on("A", "take", None)
    harness.start(global_state=harness.log.make_state("G", "on_message"))
    assert harness.send("go") == "edge A.on_message any G.on_message"
    assert not harness.fsm.send("go").handled
    assert harness.send("take") == ""
    assert harness.fsm.send("take").handled


def test_handled_message_does_not_reach_any_edges(make_harness):
    harness = make_harness(overrides={"A": {"on_message": lambda fsm, msg: True}})
    harness.graph.on(ANY, "go", "B")
    harness.start()
    assert harness.send("go") == "A.on_message"


def test_self_edge_reenters_source_and_targetless_edge_does_not(harness):
    harness.graph.on("A", "again", "A", action=harness.make_callback("action"))
    harness.graph.on("A", "stay", None, action=harness.make_callback("action"))
    harness.start()
    harness.update(1)
    assert (harness.send("stay"), harness.fsm.time_in()) == ("action", 1)
    assert (harness.send("again"), harness.fsm.time_in()) == ("A.exit action A.enter", 0)
    assert harness.fsm.previous is None


@pytest.mark.parametrize("edge_type", ["on", "after", "when"])
def test_exception_in_guard_leaves_state_unchanged(harness, edge_type):
    harness.graph.allow("A", "C")
    if edge_type == "when":
        harness.graph.when("A", raise_zero_division, "B")
    else:
        getattr(harness.graph, edge_type)(
            "A", "go" if edge_type == "on" else 0.1, "B", guard=raise_zero_division
        )
    harness.start()
    with pytest.raises(ZeroDivisionError):
        harness.send("go") if edge_type == "on" else harness.update()
    assert (harness.log, harness.active) == ([], "A")
    assert harness.change_state("C") == "A.exit C.enter"


def test_exception_in_action_does_not_abort_transition(harness):
    harness.graph.on("A", "go", "B", action=raise_zero_division)
    harness.start()
    with pytest.raises(ZeroDivisionError):
        harness.send("go")
    assert harness.log == ["A.exit", "B.enter"]


def test_send_in_action_is_deferred_until_target_is_entered(harness):
    harness.graph.on("A", "go", "B", action=lambda fsm, msg: fsm.send("go"))
    harness.graph.on("B", "go", "C")
    harness.start()
    assert harness.send("go") == "A.exit B.enter B.exit C.enter"


def test_timer_set_by_action_belongs_to_target(harness):
    harness.graph.on("A", "go", "B", action=lambda fsm, msg: fsm.set_timer("ring", 1))
    harness.graph.on("B", "ring", "C")
    harness.start()
    harness.send("go")
    assert harness.update(1) == "B.exit C.enter"


def test_after_fires_on_exact_frame_and_target_updates_in_same_frame(make_harness):
    harness = make_harness(overrides={"B": {"update": None}})
    harness.graph.after("A", 1.0, "B", action=lambda fsm, msg: harness.log.append(f"msg={msg}"))
    harness.start()
    assert [harness.update(0.1) for _ in range(10)] == [""] * 9 + ["A.exit msg=None B.enter B.update"]


def test_after_is_cancelled_on_exit_and_restarts_on_entry(harness):
    harness.graph.after("A", 1.0, "B")
    harness.graph.allow(ANY, "A", "C")
    harness.start()
    world = World()
    world.add(harness.fsm)
    world.update(0.6)
    harness.change_state("A")
    assert harness.capture_log(world.update, 0.6) == ""
    assert world.pending == 1
    harness.change_state("C")
    assert world.pending == 0


def test_after_evaluates_guard_once_and_later_after_still_fires(harness):
    harness.graph.after("A", 3, "C")
    harness.graph.after("A", 1, "B", guard=harness.make_callback("guard"))
    harness.start()
    assert [harness.update(1) for _ in range(3)] == ["guard", "", "A.exit C.enter"]


def test_after_is_suspended_while_source_is_paused(harness):
    harness.graph.after("A", 2, "B")
    harness.graph.allow("A", "C")
    harness.start()
    harness.update(1)
    harness.fsm.push_state("C")
    assert harness.update(10) == ""
    harness.fsm.pop_state()
    assert [harness.update(0.5), harness.update(0.5)] == ["", "A.exit B.enter"]


def test_zero_delay_loop_makes_one_transition_per_frame(harness):
    harness.graph.after("A", 0, "B")
    harness.graph.after("B", 0, "A")
    harness.start()
    assert [harness.update(), harness.update()] == ["A.exit B.enter", "B.exit A.enter"]


def test_conditions_run_before_update_and_not_in_frame_of_entry(make_harness):
    harness = make_harness(hooks="enter exit update")
    harness.graph.when("A", harness.make_callback("no"), "C")
    harness.graph.when("A", harness.make_callback("yes", True), "B", action=harness.make_callback("action"))
    harness.graph.when("B", harness.make_callback("next", True), "C")
    assert harness.start() == "A.enter"
    assert harness.capture_log(harness.fsm.fixed_update, 0.1) == ""
    assert harness.update() == "no yes A.exit action B.enter B.update"
    assert harness.update() == "next B.exit C.enter C.update"


def test_world_evaluates_conditions_of_states_without_update_hook(harness):
    results = iter([False, False, True])
    harness.graph.on("A", "go", "B")
    harness.graph.when("B", lambda fsm: next(results), "C")
    harness.start()
    world = World()
    world.add(harness.fsm)
    world.update(0.1)
    harness.send("go")
    assert [harness.capture_log(world.update, 0.1) for _ in range(4)] == ["", "", "B.exit C.enter", ""]


def test_any_condition_preempts_condition_of_active_state(harness):
    harness.graph.when("A", harness.make_callback("own", True), "B")
    harness.graph.when(ANY, harness.make_callback("any", True), "C")
    harness.start()
    assert harness.update() == "any A.exit C.enter"


def test_any_edge_to_active_state_exits_nothing_and_runs_action_only_for_on(harness):
    harness.graph.on(ANY, "go", "A", action=harness.make_callback("action"))
    harness.graph.on(ANY, "go", "B")
    harness.graph.when(ANY, harness.make_callback("first", True), "A", action=harness.make_callback("action"))
    harness.graph.when(ANY, harness.make_callback("second", True), "B")
    harness.graph.when("A", harness.make_callback("own"), "B")
    harness.start()
    assert harness.fsm.send("go").handled
    assert harness.send("go") == "action"
    assert harness.update() == "first own"


def test_any_edge_with_reenter_reenters_active_state(harness):
    harness.graph.on(ANY, "go", "A", reenter=True)
    harness.start()
    assert harness.send("go") == "A.exit A.enter"


def test_any_edge_exits_whole_stack_and_other_edges_exit_top_level(harness):
    harness.graph.allow("A", "B")
    harness.graph.on("A", "paused", "C")
    harness.graph.on("B", "again", "B")
    harness.graph.on(ANY, "quit", "C")
    harness.start()
    harness.fsm.push_state("B")
    assert harness.send("paused") == ""
    assert harness.send("again") == "B.exit B.enter"
    assert harness.send("quit") == "B.exit A.exit C.enter"
    assert harness.fsm.stack == []


def test_top_level_final_state_stays_active_and_fires_no_edges(make_harness):
    harness = make_harness(overrides={"B": {"update": None, "on_message": None}})
    harness.graph.final("B")
    harness.graph.on("A", "die", "B")
    for source in ("B", ANY):
        harness.graph.on(source, "go", "C")
        harness.graph.when(source, harness.make_callback("condition", True), "C")
    harness.graph.after("B", 0.1, "C")
    harness.start()
    assert harness.send("die") == "A.exit B.enter"
    assert harness.send("go") == "B.on_message"
    assert harness.update(1) == "B.update"
    assert harness.fsm.running and not harness.fsm.can_change("C")
    assert harness.capture_log(harness.fsm.stop) == "B.exit"


def test_change_state_from_final_state_raises_error_that_mentions_final(harness):
    harness.graph.final("A")
    harness.graph.allow("A", "B")
    harness.start()
    with pytest.raises(TransitionError, match="final"):
        harness.change_state("B")


def test_done_fires_when_run_returns_but_not_when_cancelled(make_harness):
    async def run(state, fsm):
        await sleep(1)

    harness = make_harness(overrides={"A": {"run": run}})
    harness.graph.done("A", "C", guard=harness.make_callback("no"))
    harness.graph.done("A", "B", action=harness.make_callback("action"))
    harness.graph.allow("B", "A")
    harness.start()
    assert [harness.update(0.5), harness.update(0.5)] == ["", "no A.exit action B.enter"]
    harness.change_state("A")
    assert harness.change_state("C") == "A.exit C.enter"
    assert harness.update(5) == ""
