"""`Graph.include`, and the paths that distinguish states with the same name."""

import json
import pickle

import pytest
from graph_harness import GraphHarness
from profiler_helpers import get_call_counts

from fsmcore import (
    ANY,
    AmbiguousStateError,
    Entity,
    Graph,
    GraphError,
    History,
    Profiler,
    State,
    StateMachine,
    TransitionError,
    UnknownStateError,
    World,
)


class Chase(State):
    def on_message(self, owner, msg):
        if msg.kind == "call":
            msg.data(getattr(owner, "fsm", owner))


class Strike(State):
    shared = False
    entry_count = 0

    def enter(self, owner):
        self.entry_count += 1


def create_combat_graph(**options):
    graph = Graph("combat", [Chase, Strike, "Won"], **options)
    graph.on(Chase, "near", Strike, cooldown=5)
    graph.after(Strike, 1, Chase)
    graph.on(ANY, "win", "Won")
    graph.final("Won")
    return graph


def create_fighter_graph():
    graph, inner = Graph("fighter", ["Idle"]), create_combat_graph()
    graph.include("Melee", inner)
    graph.include("Ranged", inner)
    graph.allow(ANY, "Melee", "Ranged", "Ranged/Chase", History("Melee"), "Idle")
    graph.done("Melee", "Idle")
    return graph


FIGHTER_GRAPH = create_fighter_graph()


def start_machine(graph, state=None):
    fsm = StateMachine(graph=graph)
    fsm.start(state)
    return fsm


def send_and_get_paths(fsm, *kinds):
    return [fsm.send(kind) and fsm.path for kind in kinds]


def test_included_any_is_scoped_and_final_state_completes_including_state():
    assert send_and_get_paths(start_machine(FIGHTER_GRAPH), "win") == ["Idle"]
    assert send_and_get_paths(start_machine(FIGHTER_GRAPH, "Melee"), "near", "win") == [
        "Melee/Strike",
        "Idle",
    ]
    assert send_and_get_paths(start_machine(FIGHTER_GRAPH, "Ranged"), "win") == ["Ranged/Won"]


def test_each_inclusion_has_separate_cooldowns_and_unshared_states():
    fsm = start_machine(FIGHTER_GRAPH, "Melee")
    fsm.send("near")
    melee = fsm.current
    fsm.change_state("Ranged")
    assert send_and_get_paths(fsm, "near") == ["Ranged/Strike"]
    assert fsm.current is not melee and fsm.current.entry_count == 1
    fsm.change_state("Melee")
    assert send_and_get_paths(fsm, "near") == ["Melee/Chase"]


def test_reenter_from_included_any_does_not_exit_including_state():
    harness, inner = GraphHarness("Home"), Graph("inner", ["a"])
    inner.on(ANY, "go", "a", reenter=True, action=harness.make_callback("!"))
    harness.graph.include("Home", inner)
    harness.start()
    assert harness.send("go") == "!"


def test_outer_graph_may_add_edges_to_included_final_state():
    inner = create_combat_graph()
    inner.on("Won", "again", Chase)
    graph = Graph("g", ["Fight", "Cheer"])
    graph.include("Fight", inner)
    graph.on("Fight/Won", "cheer", "Cheer")
    assert send_and_get_paths(start_machine(graph), "win", "again", "cheer") == [
        "Fight/Won",
        "Fight/Won",
        "Cheer",
    ]


def test_included_any_conditions_resume_after_final_state_exits():
    inner = create_combat_graph()
    inner.when(ANY, lambda owner: True, Strike)
    graph, world = Graph("g", ["Fight"]), World()
    graph.include("Fight", inner)
    graph.allow("Fight", Chase)
    fsm = world.add(start_machine(graph, "Won"))
    for _ in range(2):
        world.update(0.1)
    assert fsm.path == "Fight/Won"
    fsm.change_state(Chase)
    world.update(0.1)
    assert fsm.path == "Fight/Strike"


def test_included_graphs_can_be_regions():
    graph, inner = Graph("g", ["Hydra", "Dead"]), create_combat_graph()
    graph.nest("Hydra", ["Left", "Right"], parallel=True)
    graph.include("Left", inner, parent="Hydra")
    graph.include("Hydra/Right", inner)
    graph.done("Hydra", "Dead")
    fsm = start_machine(graph)
    fsm.send("near")
    assert [state.name for state in fsm.active] == ["Hydra", "Left", "Strike", "Right", "Strike"]
    assert send_and_get_paths(fsm, "win") == ["Dead"]


def test_buffers_of_included_graph_apply_only_while_it_is_active():
    inner = create_combat_graph()
    inner.buffer("near", 10)
    graph = Graph("g", ["Idle"], strict=False)
    graph.include("Fight", inner)
    fsm = start_machine(graph)
    fsm.send("near")
    fsm.change_state("Fight")
    assert send_and_get_paths(fsm, "noise", "near", "near") == ["Fight/Chase", "Fight/Strike", "Fight/Strike"]
    fsm.update(5.5)
    assert (fsm.path, fsm.current.entry_count) == ("Fight/Strike", 2)


def test_non_strict_included_graph_allows_only_internal_changes():
    graph = Graph("g", ["Fight", "Idle"])
    graph.include("Fight", create_combat_graph(strict=False))
    fsm = start_machine(graph)
    fsm.change_state(Chase)
    with pytest.raises(TransitionError, match="remains in its current state"):
        fsm.change_state("Idle")


def test_reference_in_hook_resolves_to_nearest_state_unless_absolute():
    fsm = start_machine(FIGHTER_GRAPH, "Ranged")
    fsm.send("call", lambda fsm: fsm.change_state(Strike))
    assert fsm.path == "Ranged/Strike"
    fsm.change_state("Ranged/Chase")
    fsm.send("call", lambda fsm: fsm.change_state("/Melee"))
    assert fsm.path == "Melee/Chase"


@pytest.mark.parametrize("ref", ["Fight", "Fight/Rest"])
def test_reference_in_hook_resolves_relative_to_included_graph(ref):
    inner, is_in_results = Graph("inner", [Chase, "Fight"]), []
    inner.nest("Fight", ["Rest"])
    inner.allow(Chase, "Fight", "Rest")
    graph = Graph("g", ["Fight"])
    graph.include("Fight", inner)
    fsm = start_machine(graph)
    fsm.send("call", lambda fsm: (fsm.change_state(ref), is_in_results.append(fsm.is_in(ref))))
    assert (fsm.path, is_in_results) == ("Fight/Fight/Rest", [True])


@pytest.mark.parametrize("ref", [Chase, "Chase"])
def test_ambiguous_reference_raises_in_change_state_but_not_in_queries(ref):
    world = World()
    for state in ("Melee", "Ranged", "Idle"):
        world.add(Entity(state, graph=FIGHTER_GRAPH))
    with pytest.raises(AmbiguousStateError, match="'Melee/Chase', 'Ranged/Chase'") as exc_info:
        world[0].change_state(ref)
    assert isinstance(exc_info.value, GraphError) and isinstance(exc_info.value, UnknownStateError)
    assert [entity.fsm.is_in(ref) for entity in world] == [True, True, False]
    assert (world.count(ref), world.count("Melee/Chase")) == (2, 1)
    assert world.in_state("Ranged/Chase") == [world[1]]


def test_path_is_accepted_as_state_reference():
    world = World()
    fsm = world.add(Entity("Melee/Strike", graph=FIGHTER_GRAPH)).fsm
    timer = fsm.set_timer("ring", 5, state="Melee/Strike")
    world.update(0.5)
    assert fsm.time_in("Melee/Strike") == fsm.time_in(Strike) == 0.5
    assert fsm.can_change("Ranged/Chase") and not fsm.can_change("Ranged/Strike")
    fsm.push_state("Ranged/Chase")
    assert (fsm.path, timer.pending) == ("Ranged/Chase", True)
    fsm.pop_state()
    assert world.change_states([0], "Ranged/Chase") == 1
    assert not timer.pending
    fsm.change_state(History("Melee"))
    assert fsm.path == "Melee/Strike"
    with pytest.raises(UnknownStateError, match="Did you mean 'Melee/Chase'"):
        fsm.is_in("Melee/Chace")


def test_builder_prefers_full_path_for_source_and_nearest_state_for_target():
    graph = Graph("g", ["P", "Q", "b"])
    graph.nest("P", ["a", "b"])
    graph.nest("Q", ["a", "b"])
    graph.on("P/a", "go", "b")
    graph.on("P/b", "go", "/b")
    graph.on("b", "go", "Q/a")
    with pytest.raises(AmbiguousStateError, match="'P/a', 'Q/a'"):
        graph.on("a", "go", "b")
    assert send_and_get_paths(start_machine(graph), "go", "go", "go") == ["P/b", "b", "Q/a"]


def test_snapshot_preserves_name_containing_slash():
    graph = Graph("g", ["P/a", "P"])
    graph.nest("P", ["a"])
    for start in ("P/a", "a"):
        restored = StateMachine(graph=graph)
        restored.restore(start_machine(graph, start).snapshot())
        assert restored.current.name == start


def test_path_is_none_before_start_and_state_name_without_graph():
    fsm = StateMachine(initial=Chase)
    assert fsm.path is None
    fsm.start()
    assert fsm.path == "Chase"


def test_save_distinguishes_states_and_cooldowns_of_each_inclusion():
    fsm, restored = start_machine(FIGHTER_GRAPH, "Ranged"), StateMachine(graph=FIGHTER_GRAPH)
    fsm.send("near")
    restored.restore(json.loads(json.dumps(fsm.snapshot())))
    for loaded in (restored, pickle.loads(pickle.dumps(fsm))):
        assert (loaded.path, loaded.current.entry_count) == ("Ranged/Strike", 1)
        loaded.update(1)
        assert send_and_get_paths(loaded, "near") == ["Ranged/Chase"]
        loaded.change_state("Melee")
        assert send_and_get_paths(loaded, "near") == ["Melee/Strike"]


def test_update_batch_is_called_and_profiled_per_inclusion():
    batch_ids = []

    class Batched(State):
        def update_batch(self, batch, dt):
            batch_ids.append(list(batch.ids))

    graph, inner, world = Graph("g", ["Left", "Right"]), Graph("inner", [Batched]), World()
    graph.include("Left", inner)
    graph.include("Right", inner)
    for side in ("Left", "Right", "Left"):
        world.add(Entity(side, graph=graph))
    with Profiler(world) as profiler:
        world.update(0.1)
    assert sorted(batch_ids) == [[0, 2], [1]]
    assert get_call_counts(profiler) == {"Left/Batched.update_batch": 1, "Right/Batched.update_batch": 1}


def create_deep_graph(depth):
    graph = Graph("tower", ["0"])
    for level in range(1, depth):
        graph.nest(str(level - 1), [str(level)])
    return graph


@pytest.mark.parametrize(
    ("invalid_call", "error_type", "pattern"),
    [
        (lambda graph: graph.include("New", graph), GraphError, "inside itself"),
        (
            lambda graph: graph.include("New", create_deep_graph(64)),
            GraphError,
            "'tower' would nest it more than 64 deep",
        ),
        (
            lambda graph: graph.include("Melee", create_combat_graph()),
            GraphError,
            "'Melee' has its children already",
        ),
        (lambda graph: graph.nest("Melee", ["more"]), GraphError, "'Melee' has its children already"),
        (
            lambda graph: graph.include("New", create_combat_graph(), parent="Melee/Won"),
            GraphError,
            "'Won' is final",
        ),
        (
            lambda graph: graph.include("New", create_combat_graph(), parent="Nowhere"),
            GraphError,
            "'Nowhere' is not declared",
        ),
        (
            lambda graph: graph.include("New", create_combat_graph(initial="Typo")),
            GraphError,
            "'Typo' is not declared",
        ),
        (lambda graph: graph.include(ANY, create_combat_graph()), GraphError, "ANY is not a state"),
        (lambda graph: graph.include("New", create_combat_graph), TypeError, "then a Graph"),
        (lambda graph: graph.on("Melee/Chace", "go", "Idle"), GraphError, "Did you mean 'Melee/Chase'"),
    ],
)
def test_invalid_include_or_path_raises_and_leaves_graph_unchanged(invalid_call, error_type, pattern):
    graph = create_fighter_graph()
    with pytest.raises(error_type, match=pattern):
        invalid_call(graph)
    assert graph.to_dot() == FIGHTER_GRAPH.to_dot()


def test_included_graph_is_frozen_and_rejects_cyclic_include():
    outer, middle, inner = Graph("outer", ["a"]), Graph("middle", ["b"]), create_combat_graph()
    middle.include("b", inner)
    outer.include("a", middle)
    with pytest.raises(GraphError, match="inside itself"):
        inner.include("c", outer)
    with pytest.raises(GraphError, match="frozen"):
        inner.buffer("near", 1)
    assert start_machine(outer).path == "a/b/Chase"


def test_include_at_maximum_depth_runs():
    graph = Graph("g", ["top"])
    graph.include("top", create_deep_graph(63))
    fsm = start_machine(graph)
    assert not fsm.send("noise").handled
    assert len(fsm.active) == 64
