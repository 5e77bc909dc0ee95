"""Starting, changing, reverting and stopping one machine."""

import weakref

import pytest
from hook_log import HookLog

from fsmcore import Graph, NotInWorldError, State, StateMachine, UsageError, World


@pytest.fixture
def log():
    return HookLog()


@pytest.fixture
def fsm(log):
    """A machine running in state A with global state G. States B and C are also registered."""
    fsm = StateMachine(None, "A", global_state="G")
    fsm.add_state(*(log.make_state(name, "enter exit update fixed_update on_message") for name in "ABCG"))
    fsm.start()
    log.clear()
    return fsm


def test_machine_is_inactive_before_start(log):
    fsm = StateMachine(None, log.make_state("A", "enter update fixed_update on_message"))
    fsm.update(1)
    fsm.fixed_update(1)
    assert not fsm.send("x").handled
    assert not fsm.revert()
    assert (log, fsm.running, fsm.current, fsm.previous, fsm.time_in()) == ([], False, None, None, 0)


def test_start_enters_global_state_before_initial_state(log):
    fsm = StateMachine(None, log.make_state("A"), global_state=log.make_state("G"))
    fsm.start()
    assert log == ["G.enter", "A.enter"]
    assert (fsm.running, fsm.current.name, fsm.previous) == (True, "A", None)


def test_start_argument_overrides_initial_state(log):
    StateMachine(None, log.make_state("A")).start(log.make_state("B"))
    assert log == ["B.enter"]


def test_machine_can_run_without_current_state(log):
    fsm = StateMachine(global_state=log.make_state("G", "enter exit update"))
    fsm.start()
    fsm.update(1)
    assert (fsm.running, fsm.current) == (True, None)
    fsm.change_state(log.make_state("A"))
    assert log == ["G.enter", "G.update", "A.enter"]


def test_start_on_running_machine_is_noop_and_rejects_state_argument(fsm, log):
    fsm.start()
    with pytest.raises(UsageError, match="change_state"):
        fsm.start("B")
    assert log == []


def test_hooks_receive_machine_if_owner_is_none(log):
    fsm = StateMachine(None, log.make_state("A", enter=log.append))
    fsm.start()
    assert log == ["A.enter", fsm]
    assert fsm.owner is fsm


def test_stop_exits_global_state_last_and_is_idempotent(fsm, log):
    fsm.stop()
    fsm.stop()
    assert log == ["A.exit", "G.exit"]
    assert (fsm.running, fsm.current, fsm.is_in("A")) == (False, None, False)


def test_stopped_machine_ignores_operations(fsm, log):
    fsm.change_state("B")
    fsm.stop()
    log.clear()
    fsm.change_state("C")
    fsm.update(1)
    assert (fsm.revert(), fsm.can_change("C"), fsm.send("x").handled) == (False, False, False)
    assert (log, fsm.running) == ([], False)


def test_start_after_stop_resets_machine(fsm, log):
    fsm.change_state("B")
    fsm.stop()
    log.clear()
    fsm.start()
    assert (log, fsm.previous) == (["G.enter", "A.enter"], None)


def test_change_state_exits_source_and_enters_target(fsm, log):
    fsm.change_state("B")
    assert log == ["A.exit", "B.enter"]
    assert (fsm.previous.name, fsm.current.name) == ("A", "B")


def test_current_is_source_in_exit_and_target_in_enter(log):
    def record_context(fsm):
        log.append((fsm.current.name, fsm.previous and fsm.previous.name))

    fsm = StateMachine(None, log.make_state("A", "", exit=record_context))
    fsm.start()
    fsm.change_state(log.make_state("B", "", enter=record_context))
    assert log == ["A.exit", ("A", None), "B.enter", ("B", "A")]


def test_self_transition_reenters_state_and_keeps_previous(fsm, log):
    fsm.change_state("B")
    fsm.change_state("B")
    assert log == ["A.exit", "B.enter", "B.exit", "B.enter"]
    assert fsm.previous.name == "A"


def test_change_state_starts_unstarted_machine(log):
    fsm = StateMachine(None, log.make_state("A"), global_state=log.make_state("G"))
    fsm.change_state(log.make_state("B"))
    assert (log, fsm.running) == (["G.enter", "B.enter"], True)


def test_revert_swaps_current_and_previous(fsm, log):
    assert fsm.revert() is False
    assert log == []
    fsm.change_state("B")
    assert fsm.revert() is True
    assert fsm.revert() is True
    assert log == ["A.exit", "B.enter", "B.exit", "A.enter", "A.exit", "B.enter"]


def test_is_in_accepts_class_base_class_instance_or_name():
    class Move(State):
        pass

    class Run(Move):
        pass

    class Sprint(Run):
        pass

    run = Run()
    fsm = StateMachine()
    fsm.add_state(run, Move)
    fsm.start(run)
    assert all(fsm.is_in(state) is True for state in (Run, Move, State, run, "Run"))
    assert all(fsm.is_in(state) is False for state in (Sprint, Run(), "Move"))


def test_is_in_excludes_global_state(fsm):
    assert not fsm.is_in("G")


def test_global_state_assignment_exits_old_and_enters_new(fsm, log):
    fsm.global_state = "C"
    assert fsm.global_state.name == "C"
    fsm.global_state = "C"
    fsm.global_state = None
    fsm.update(1)
    assert log == ["G.exit", "C.enter", "C.exit", "C.enter", "C.exit", "A.update"]
    assert (fsm.global_state, fsm.previous) == (None, None)


def test_global_state_set_before_start_is_entered_at_start(log):
    fsm = StateMachine(None, log.make_state("A"))
    fsm.global_state = log.make_state("G")
    assert (log, fsm.global_state.name) == ([], "G")
    fsm.start()
    assert log == ["G.enter", "A.enter"]


def test_state_can_be_both_current_and_global(fsm, log):
    fsm.change_state("G")
    fsm.update(1)
    fsm.stop()
    assert log == ["A.exit", "G.enter", "G.update", "G.update", "G.exit", "G.exit"]


@pytest.mark.parametrize("hook", ["update", "fixed_update"])
def test_current_state_updates_before_global_state(fsm, log, hook):
    getattr(fsm, hook)(0.1)
    assert log == [f"A.{hook}", f"G.{hook}"]


@pytest.mark.parametrize("hook", ["update", "fixed_update"])
def test_machine_in_world_rejects_direct_update(fsm, log, hook):
    World().add(fsm)
    with pytest.raises(UsageError, match=r"world\.update"):
        getattr(fsm, hook)(0.1)
    assert log == []


@pytest.mark.parametrize("hook", ["enter", "update", "on_message"])
def test_machine_rejects_update_from_own_hook(log, hook):
    fsm = StateMachine(None, log.make_state("A", "", **{hook: lambda fsm, *_: fsm.update(1)}))
    with pytest.raises(UsageError, match="game loop"):
        fsm.start()
        fsm.send("x")
        fsm.update(1)
    assert log == [f"A.{hook}"]


def test_hook_can_update_another_standalone_machine(fsm, log):
    outer = StateMachine(None, log.make_state("Outer", "", update=lambda _, dt: fsm.update(dt)))
    outer.start()
    outer.update(1)
    assert log == ["Outer.update", "A.update", "G.update"]


def test_unhandled_message_propagates_to_global_state(fsm, log):
    msg = fsm.send("hit", 3)
    assert log == ["A.on_message", "G.on_message"]
    assert (msg.kind, msg.data, msg.sender, msg.receiver) == ("hit", 3, None, None)
    assert (msg.handled, msg.pending) == (False, False)


@pytest.mark.parametrize(
    ("return_value", "handled"), [(True, True), ("yes", True), (False, False), (None, False), (0, False)]
)
def test_truthy_return_value_stops_propagation_to_global_state(fsm, log, return_value, handled):
    fsm.change_state(log.make_state("D", "", on_message=lambda fsm, msg: return_value))
    log.clear()
    assert fsm.send("x").handled is handled
    assert log == (["D.on_message"] if handled else ["D.on_message", "G.on_message"])


@pytest.mark.parametrize(
    ("operation", "hooks"),
    [
        (lambda fsm: fsm.change_state("B"), ["B.enter"]),
        (lambda fsm: fsm.change_state(fsm.current), []),
        (lambda fsm: fsm.revert() and None, ["A.enter"]),
        (lambda fsm: fsm.stop(), ["G.exit"]),
    ],
    ids=["change", "reenter", "revert", "stop"],
)
def test_state_change_marks_message_handled(fsm, log, operation, hooks):
    fsm.change_state(log.make_state("D", "", on_message=lambda fsm, msg: operation(fsm)))
    log.clear()
    assert fsm.send("x").handled
    assert log == ["D.on_message", *hooks]


def test_global_state_can_handle_message(fsm, log):
    fsm.global_state = log.make_state("H", "", on_message=lambda fsm, msg: True)
    assert fsm.send("x").handled


def test_message_property_is_triggering_message_of_current_hook(log):
    def record_context(fsm, *_):
        log.append(fsm.message and fsm.message.data)

    B = log.make_state("B", "", enter=record_context, update=record_context)
    fsm = StateMachine(
        None, log.make_state("A", "", exit=record_context, on_message=lambda fsm, _: fsm.change_state(B))
    )
    fsm.start()
    fsm.send("hit", 7)
    assert fsm.message is None
    fsm.update(1)
    assert log == ["A.on_message", "A.exit", 7, "B.enter", 7, "B.update", None]


def test_message_property_is_restored_after_nested_send(log):
    def on_message(fsm, msg):
        if msg.kind == "outer":
            fsm.send("inner")
        log.append(fsm.message.kind)

    fsm = StateMachine(None, log.make_state("A", "", on_message=on_message))
    fsm.start()
    fsm.send("outer")
    assert log == ["A.on_message", "A.on_message", "inner", "outer"]


def test_time_in_counts_simulated_seconds_since_entry(fsm):
    fsm.update(1.5)
    fsm.fixed_update(9)
    assert fsm.time_in() == 1.5
    fsm.change_state("A")
    fsm.update(0.25)
    assert (fsm.time_in(), fsm.time_in("A"), fsm.time_in("G")) == (0.25, 0.25, 1.75)
    with pytest.raises(ValueError, match="'B' is not active"):
        fsm.time_in("B")


def test_can_change_checks_graph_and_runs_no_hook(fsm, log):
    A, B, C = (log.make_state(name) for name in "ABC")
    graph = Graph("g", [A, B, C])
    graph.allow(A, B)
    strict = StateMachine(graph=graph)
    strict.start()
    assert (strict.can_change(B), strict.can_change(C), fsm.can_change(C)) == (True, False, True)
    assert (strict.graph, fsm.graph, log) == (graph, None, ["A.enter"])


@pytest.mark.parametrize("member", ["id", "world", "slot"])
def test_world_dependent_properties_raise_before_add(fsm, member):
    with pytest.raises(NotInWorldError, match=r"world\.add"):
        getattr(fsm, member)


def test_machine_supports_subscripting_subclassing_and_weak_references(log):
    class Game(StateMachine[int, State[int]]):
        pass

    game = Game(5, log.make_state("A"))
    game.score = 1
    game.start()
    assert (weakref.ref(game)().owner, log) == (5, ["A.enter"])


def test_repr_shows_owner_and_status(fsm):
    assert repr(StateMachine("bob")) == "<StateMachine of a standalone str: not started>"
    World().add(fsm, id=4)
    assert repr(fsm) == "<StateMachine of entity 4 (StateMachine): in A>"
    fsm.stop()
    assert repr(fsm).endswith(": stopped>")
    fsm.world.remove(fsm)
    assert repr(fsm).endswith(": removed>")
