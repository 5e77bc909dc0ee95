"""`always` edges, and the targets `Choice` and `Best`."""

import math
from collections import Counter

import pytest
from graph_harness import GraphHarness, make_body_harness, raise_zero_division
from profiler_helpers import get_call_counts

from fsmcore import ANY, Best, Choice, Entity, Graph, History, Profiler, TransitionLoopError, World


@pytest.fixture(params=[{}, {"D": "x"}], ids=["flat", "nested"])
def make_harness(request):
    return lambda **overrides: GraphHarness("A B C D", strict=False, overrides=overrides, **request.param)


def test_always_edges_fire_before_call_returns(make_harness):
    harness = make_harness()
    harness.graph.always("A", "B", action=harness.make_callback("!"))
    harness.graph.always("B", "A", guard=harness.make_callback("no", False))
    harness.graph.always("B", "C")
    assert harness.start() == "A.enter A.exit ! B.enter no B.exit C.enter"


def test_always_guard_is_evaluated_after_each_message_but_not_on_update(make_harness):
    harness, ready = make_harness(), []
    harness.graph.always("A", "B", guard=lambda *_: harness.log.append("evaluated") or ready)
    assert harness.start() == "A.enter evaluated"
    assert harness.send("noise") == "evaluated"
    ready.append(True)
    assert harness.update() == ""
    assert not harness.fsm.send("noise").handled
    assert harness.active == "B"


def test_always_edge_fires_before_deferred_operations(make_harness):
    harness = make_harness(B={"enter": lambda fsm: fsm.change_state("A")})
    harness.graph.always("B", "C")
    harness.start()
    assert harness.change_state("B") == "A.exit B.enter B.exit C.enter C.exit A.enter"


@pytest.mark.parametrize("is_deferred", [False, True])
def test_change_state_in_hook_returns_after_always_edges_fire(make_harness, is_deferred):
    def on_message(fsm, msg):
        fsm.change_state("B")
        harness.log.append(fsm.path)

    harness = make_harness(A={"on_message": on_message, "enter": lambda fsm: is_deferred and fsm.send("go")})
    harness.graph.always("B", "C")
    log = harness.start() + ("" if is_deferred else " " + harness.send("go"))
    assert log == "A.enter A.on_message A.exit B.enter B.exit C.enter C"


def test_always_guard_is_evaluated_on_resume(make_harness):
    harness, ready = make_harness(), []
    harness.graph.always("A", "C", guard=lambda *_: ready)
    harness.start()
    harness.fsm.push_state("B")
    ready.append(True)
    assert harness.send("noise") == ""
    assert harness.capture_log(harness.fsm.pop_state) == "B.exit A.exit C.enter"


def test_always_edge_from_any_keeps_priority_while_target_is_active(make_harness):
    harness = make_harness()
    harness.graph.always(ANY, "B", action=harness.make_callback("!"))
    harness.graph.always(ANY, "C")
    assert harness.start() == "A.enter A.exit ! B.enter"
    assert harness.send("noise") == ""


def test_always_edges_of_parallel_regions_fire_in_one_transition():
    harness = make_body_harness()
    harness.graph.always("Stand", "Walk")
    harness.graph.always("Rest", "Block")
    assert harness.start().endswith("Rest.enter Rest.exit Stand.exit Walk.enter Block.enter")


def test_always_edges_that_open_simultaneously_keep_priority():
    harness = GraphHarness("P Q", P="a b")
    harness.graph.hold("a", until=1)
    harness.graph.always("P", "Q", guard=lambda fsm, msg: fsm.is_in("a"))
    harness.graph.always("a", "b")
    harness.start()
    assert harness.update(1) == "a.exit b.enter"


@pytest.mark.parametrize("is_deferred", [False, True])
def test_infinite_always_loop_reports_cycle_and_machine_stays_usable(make_harness, is_deferred):
    harness = make_harness(A={"enter": lambda fsm: is_deferred and fsm.send("go")})
    harness.graph.on("A", "go", "B")
    harness.graph.always("B", "C")
    harness.graph.always("C", "B")
    with pytest.raises(TransitionLoopError, match=r"B -> C -> B|C -> B -> C"):
        harness.start()
        harness.send("go")
    harness.change_state("D")
    assert harness.fsm.is_in("D")


def test_exception_in_always_guard_leaves_state_unchanged(make_harness):
    harness = make_harness()
    harness.graph.always("B", "C", guard=raise_zero_division)
    harness.start()
    with pytest.raises(ZeroDivisionError):
        harness.change_state("B")
    assert harness.active == "B"


def sample_choice_targets(seed, count=2000):
    graph, world = Graph("g", ["Decide", "A", "B", "Never"]), World(seed=seed)
    graph.always("Decide", Choice({"Never": 0, "A": 3, "B": lambda owner: 1}))
    return [world.add(Entity(graph=graph)).fsm.path for _ in range(count)]


def test_choice_is_weighted_and_deterministic_per_seed():
    assert Counter(sample_choice_targets(1)) == pytest.approx({"A": 1500, "B": 500}, abs=60)
    assert sample_choice_targets(1, 50) == sample_choice_targets(1, 50) != sample_choice_targets(2, 50)


def test_choice_consumes_one_random_number_of_machine(make_harness):
    harness = make_harness()
    harness.graph.on(ANY, "go", Choice({"B": 1, "C": 3}), reenter=True)
    harness.start(seed=4)
    expected = ["B" if harness.fsm.random() < 0.25 else "C" for _ in range(40)]
    harness.start(seed=4)
    assert [harness.send("go")[-7] for _ in range(40)] == expected


@pytest.mark.parametrize(
    ("scores", "expected"), [((1, 2), "C"), ((2, 2), "B"), ((-1, 0.1), "C"), ((math.inf, True), "B")]
)
def test_best_selects_highest_score_and_first_option_on_tie(make_harness, scores, expected):
    harness = make_harness()
    harness.graph.after("A", 1, Best({"B": scores[0], "C": lambda fsm: scores[1]}))
    harness.start()
    assert harness.update(1) == f"A.exit {expected}.enter"


@pytest.mark.parametrize("target_type", [Choice, Best])
def test_choice_without_positive_value_skips_edge_and_cooldown(make_harness, target_type):
    harness, values = make_harness(), [1, -1, 0]
    harness.graph.on("A", "go", target_type({"B": lambda fsm: values.pop(), "C": 0}), cooldown=9)
    harness.graph.on("A", "go", None, action=harness.make_callback("next"))
    harness.start()
    assert [harness.send("go") for _ in range(3)] == ["next", "next", "A.exit B.enter"]


@pytest.mark.parametrize("option_count", [16, 17, 300])
@pytest.mark.parametrize("target_type", [Choice, Best])
def test_target_accepts_large_option_count(target_type, option_count):
    names = [f"S{index}" for index in range(option_count)]
    graph = Graph("g", ["Decide", *names])
    graph.always("Decide", target_type(dict.fromkeys(names, 0) | {names[-1]: lambda owner: 1}))
    assert World().add(Entity(graph=graph)).fsm.path == names[-1]


def test_guard_is_evaluated_before_scores(make_harness):
    harness = make_harness()
    harness.graph.on(
        "A", "go", Best({"B": harness.make_callback("score", 1)}), guard=lambda fsm, msg: msg.data
    )
    harness.start()
    assert [harness.send("go", False), harness.send("go", True)] == ["", "score A.exit B.enter"]


def test_best_from_any_does_not_reenter_active_target(make_harness):
    harness, scores = make_harness(), {"B": 2, "C": 1}
    harness.graph.when(ANY, lambda fsm: True, Best({"B": lambda fsm: scores["B"], "C": scores["C"]}))
    harness.start()
    assert [harness.update(), harness.update()] == ["A.exit B.enter", ""]
    scores["B"] = 0.5
    assert harness.update() == "B.exit C.enter"


def test_option_may_be_history_or_none_and_allows_change_state():
    harness = GraphHarness("P Q", P="a b")
    harness.graph.allow("a", "b")
    harness.graph.on("P", "go", Choice({None: 1, "Q": 0}), action=harness.make_callback("!"))
    harness.graph.on("Q", "go", Best({History("P"): 1}))
    harness.start()
    harness.change_state("b")
    assert harness.send("go") == "!"
    harness.change_state("Q")
    assert harness.send("go") == "Q.exit P.enter b.enter"


def test_best_edge_is_closed_if_any_option_exits_held_state():
    harness = GraphHarness("P Q", P="a b")
    harness.graph.hold("P", until=1)
    harness.graph.always("a", Best({"b": 2, "Q": 1}))
    assert harness.start() == "P.enter a.enter"
    assert harness.update(1) == "a.exit b.enter"


@pytest.mark.parametrize(
    ("weight", "error_type", "pattern"),
    [
        (raise_zero_division, ZeroDivisionError, "at A"),
        (lambda fsm: None, TypeError, "weight of 'B'"),
        (lambda fsm: "3", TypeError, "weight of 'B'"),
        (lambda fsm: math.nan, ValueError, "weight of 'B'"),
        (lambda fsm: math.inf, ValueError, "Choice at 'A'"),
    ],
)
def test_invalid_weight_from_function_raises_without_side_effects(make_harness, weight, error_type, pattern):
    harness = make_harness()
    harness.graph.on("A", "go", Choice({"C": 1, "B": weight}))
    harness.start()
    first_random_value = harness.fsm.random()
    harness.start()
    with pytest.raises(error_type, match=pattern):
        harness.send("go")
    assert (harness.active, harness.fsm.random()) == ("A", first_random_value)


@pytest.mark.parametrize(
    ("create_target", "error_type", "pattern"),
    [
        (lambda: Choice({}), ValueError, "at least one"),
        (lambda: Choice(["A", "B"]), TypeError, "dict of weights"),
        (lambda: Choice({"A": -1}), ValueError, "weight of 'A'"),
        (lambda: Choice({"A": math.inf}), ValueError, "weight of 'A'"),
        (lambda: Best({"A": math.nan}), ValueError, "score of 'A'"),
        (lambda: Best({"A": "high"}), TypeError, "score of 'A'"),
    ],
)
def test_invalid_option_value_raises_at_construction(create_target, error_type, pattern):
    with pytest.raises(error_type, match=pattern):
        create_target()


def test_profiler_counts_weight_delay_and_hold_calls():
    graph, world = Graph("g", ["A", "B"]), World()
    graph.hold("A", until=lambda owner: True)
    graph.after("A", lambda owner: 1, Choice({"B": lambda owner: 1}))
    with Profiler(world) as profiler:
        world.add(Entity(graph=graph))
        world.update(0.5)
        world.update(0.5)
    assert get_call_counts(profiler) == {"A.hold": 1, "A.delay": 1, "A.weight": 1}
    assert world[0].fsm.path == "B"
