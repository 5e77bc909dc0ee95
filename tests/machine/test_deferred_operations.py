"""State changes are validated and run immediately. Operations requested in a transition are deferred."""

import inspect

import pytest
from hook_log import HookLog
from message_recorder import MessageRecorder

from fsmcore import (
    Graph,
    State,
    StateMachine,
    TransitionError,
    TransitionLoopError,
    UnknownStateError,
    World,
)


@pytest.fixture
def log():
    return HookLog()


def start_machine(log, *states, **options):
    """Return a machine started in `states[0]`, with all of `states` registered by name. Clear `log`."""
    fsm = StateMachine(None, states[0], **options)
    fsm.add_state(*states)
    fsm.start()
    log.clear()
    return fsm


def make_change_state_hook(*targets):
    def call_hook(fsm, *_):
        for target in targets:
            fsm.change_state(target)

    return call_hook


@pytest.mark.parametrize("hook", ["update", "fixed_update", "on_message"])
def test_change_state_from_update_or_message_hook_is_immediate(log, hook):
    def change_state(fsm, _):
        fsm.change_state("B")
        log.append(f"now in {fsm.current.name}")

    fsm = start_machine(
        log, log.make_state("A", **{hook: change_state}), log.make_state("B", f"enter {hook}")
    )
    getattr(fsm, "send" if hook == "on_message" else hook)(1)
    assert log == [f"A.{hook}", "A.exit", "B.enter", "now in B"]


def test_unknown_name_runs_no_hook_and_suggests_closest_match(log):
    fsm = start_machine(log, log.make_state("Idle"), log.make_state("Patrol"))
    with pytest.raises(UnknownStateError, match=r"'patrl'.*Did you mean 'Patrol'"):
        fsm.change_state("patrl")
    with pytest.raises(UnknownStateError, match="known names are 'Idle', 'Patrol'"):
        fsm.change_state("zzz")
    assert (log, fsm.current.name, fsm.previous) == ([], "Idle", None)


@pytest.mark.parametrize("parameter_name", ["initial", "global_state"])
def test_unknown_initial_or_global_state_prevents_start(log, parameter_name):
    fsm = StateMachine(
        **{"initial": log.make_state("A"), "global_state": log.make_state("G"), parameter_name: "nope"}
    )
    world = World()
    for start in (fsm.start, lambda: world.add(fsm)):
        with pytest.raises(UnknownStateError):
            start()
    assert (log, fsm.running, len(world), world.capacity) == ([], False, 0, 0)


def test_unknown_global_state_keeps_existing_global_state(log):
    fsm = start_machine(log, log.make_state("A"), global_state=log.make_state("G"))
    with pytest.raises(UnknownStateError):
        fsm.global_state = "nope"
    assert (log, fsm.global_state.name) == ([], "G")


def test_disallowed_transition_runs_no_hook_and_keeps_timers(log):
    A, B = log.make_state("A"), log.make_state("B")
    fsm = start_machine(log, A, graph=Graph("g", [A, B]))
    timer = fsm.set_timer("ring", 1)
    with pytest.raises(TransitionError, match="from 'A' to 'B'"):
        fsm.change_state(B)
    assert (log, fsm.is_in(A), timer.pending) == ([], True, True)


def test_unknown_name_during_transition_raises_at_call(log):
    def enter(fsm):
        with pytest.raises(UnknownStateError):
            fsm.change_state("nope")
        log.append("caught")

    start_machine(log, log.make_state("A")).change_state(log.make_state("B", enter=enter))
    assert log == ["A.exit", "B.enter", "caught"]


def test_change_state_from_enter_is_deferred_until_hook_returns(log):
    def enter(fsm):
        fsm.change_state("C")
        log.append(f"still in {fsm.current.name}")

    fsm = start_machine(log, log.make_state("A"), log.make_state("B", enter=enter), log.make_state("C"))
    fsm.change_state("B")
    assert log == ["A.exit", "B.enter", "still in B", "B.exit", "C.enter"]


def test_deferred_operations_run_in_request_order(log):
    A, B = (
        log.make_state("A", exit=make_change_state_hook("C")),
        log.make_state("B", enter=make_change_state_hook("D")),
    )
    fsm = start_machine(
        log,
        A,
        B,
        log.make_state("C", enter=make_change_state_hook("E")),
        log.make_state("D"),
        log.make_state("E"),
    )
    fsm.change_state("B")
    assert " ".join(log) == "A.exit B.enter B.exit C.enter C.exit D.enter D.exit E.enter"


def test_change_state_from_global_enter_runs_after_initial_enter(log):
    G = log.make_state("G", enter=make_change_state_hook(log.make_state("B")))
    StateMachine(None, log.make_state("A"), global_state=G).start()
    assert log == ["G.enter", "A.enter", "A.exit", "B.enter"]


def test_deferred_stop_discards_later_state_changes(log):
    A = log.make_state("A", exit=lambda fsm: (fsm.stop(), fsm.change_state("C")))
    fsm = start_machine(log, A, log.make_state("B"), log.make_state("C"))
    fsm.change_state("B")
    assert (log, fsm.running) == (["A.exit", "B.enter", "B.exit"], False)


def test_exit_hook_cannot_restart_stopping_machine(log):
    fsm = start_machine(log, log.make_state("A", exit=make_change_state_hook("B")), log.make_state("B"))
    fsm.stop()
    assert (log, fsm.running) == (["A.exit"], False)


def test_deferred_stop_and_start_run_in_order(log):
    B = log.make_state("B", enter=lambda fsm: (fsm.stop(), fsm.start("C")))
    start_machine(log, log.make_state("A"), B, log.make_state("C")).change_state(B)
    assert log == ["A.exit", "B.enter", "B.exit", "C.enter"]


def test_global_state_assignment_is_deferred_during_transition(log):
    def replace_global_state(fsm):
        fsm.global_state = log.make_state("H")

    start_machine(
        log, log.make_state("A", exit=replace_global_state), global_state=log.make_state("G")
    ).change_state(log.make_state("B"))
    assert log == ["A.exit", "B.enter", "G.exit", "H.enter"]


def test_deferred_message_goes_to_state_current_at_delivery(log):
    sent_messages = []

    def on_exit(fsm):
        fsm.change_state("C")
        sent_messages.append(fsm.send("x"))
        log.append((sent_messages[0].pending, sent_messages[0].handled))

    C = log.make_state("C", on_message=lambda fsm, msg: True)
    fsm = start_machine(
        log, log.make_state("A", "on_message", exit=on_exit), log.make_state("B", "on_message"), C
    )
    fsm.change_state("B")
    assert log == ["A.exit", (True, False), "C.enter", "C.on_message"]
    assert (sent_messages[0].pending, sent_messages[0].handled) == (False, True)


def test_deferred_message_can_be_cancelled(log):
    B = log.make_state("B", "on_message", enter=lambda fsm: log.append(fsm.send("x").cancel()))
    start_machine(log, log.make_state("A")).change_state(B)
    assert log == ["A.exit", "B.enter", True]


def test_change_state_from_deferred_message_handler_is_immediate(log):
    def on_message(fsm, msg):
        fsm.change_state("C")
        log.append("returned")

    B = log.make_state("B", enter=lambda fsm: (fsm.send("x"), fsm.change_state("A")), on_message=on_message)
    start_machine(log, log.make_state("A"), log.make_state("C")).change_state(B)
    assert log[2:] == ["B.on_message", "B.exit", "C.enter", "returned", "C.exit", "A.enter"]


def test_message_to_other_machine_is_immediate_and_reply_is_deferred(log):
    world = World()
    echo = world.add(MessageRecorder(lambda msg: (log.append("echo"), echo.tell(msg.sender, "pong"))))

    def enter(fsm):
        world.send(echo, "ping", sender=fsm)
        log.append("sent")

    world.add(StateMachine(None, log.make_state("A", "on_message", enter=enter)))
    assert log == ["A.enter", "echo", "sent", "A.on_message"]


def test_deferred_change_keeps_triggering_message(log):
    C = log.make_state("C", "", enter=lambda fsm: log.append(fsm.message.kind))
    fsm = start_machine(
        log,
        log.make_state(
            "A",
            "",
            on_message=make_change_state_hook(log.make_state("B", "", enter=make_change_state_hook(C))),
        ),
    )
    fsm.send("hit")
    assert log == ["A.on_message", "B.enter", "C.enter", "hit"]


def test_deferred_revert_reads_previous_at_execution(log):
    B = log.make_state(
        "B", enter=lambda fsm: (fsm.change_state("C"), fsm.revert()) if len(log) == 2 else None
    )
    start_machine(log, log.make_state("A"), log.make_state("C")).change_state(B)
    assert log == ["A.exit", "B.enter", "B.exit", "C.enter", "C.exit", "B.enter"]


def test_revert_from_initial_state_exit_returns_to_initial_state(log):
    fsm = start_machine(log, log.make_state("A", exit=lambda fsm: log.append(fsm.revert())))
    fsm.change_state(log.make_state("B"))
    assert log == ["A.exit", True, "B.enter", "B.exit", "A.enter"]


def test_deferred_change_checks_edges_at_execution(log):
    A, B, C, D = (
        log.make_state("A", exit=make_change_state_hook("D", "C")),
        log.make_state("B"),
        log.make_state("C"),
        log.make_state("D"),
    )
    graph = Graph("g", [A, B, C, D])
    graph.allow(A, B, D)
    graph.allow(B, C)
    fsm = start_machine(log, A, graph=graph)
    with pytest.raises(TransitionError, match="from 'B' to 'D'"):
        fsm.change_state(B)
    assert log == ["A.exit", "B.enter", "B.exit", "C.enter"]


def measure_reentry_depths(request_count):
    """Run a state that re-enters itself `request_count` times. Return the call depth at each entry."""
    depths = []

    class Again(State):
        def enter(self, fsm):
            frame, depth = inspect.currentframe(), 0
            while frame := frame.f_back:
                depth += 1
            depths.append(depth)
            if len(depths) <= request_count:
                fsm.change_state(Again)

    StateMachine().start(Again)
    return depths


def test_10000_deferred_changes_run_at_constant_call_depth():
    depths = measure_reentry_depths(10_000)
    assert len(depths) == 10_001
    assert len(set(depths)) == 1


def test_10001_deferred_changes_raise_transition_loop_error():
    with pytest.raises(TransitionLoopError, match="Again -> Again"):
        measure_reentry_depths(10_001)


def test_loop_error_names_cycle_and_leaves_machine_usable(log):
    loop = [
        log.make_state(name, enter=make_change_state_hook(next_name))
        for name, next_name in ["AB", "BC", "CA"]
    ]
    fsm = start_machine(log, log.make_state("Idle"), *loop)
    with pytest.raises(TransitionLoopError, match=r"A -> B -> C -> A|B -> C -> A -> B|C -> A -> B -> C"):
        fsm.change_state("A")
    assert len(log.drain()) == 2 * 10_001
    fsm.change_state("Idle")
    assert log == ["B.exit", "Idle.enter"]


def test_message_dropped_by_loop_error_is_reported_undelivered(log):
    undelivered = []
    world = World(on_undelivered=undelivered.append)

    def send_and_reenter(fsm):
        fsm.send(len(log))
        fsm.change_state(looping)

    looping = log.make_state("A", "on_message", enter=send_and_reenter)
    with pytest.raises(TransitionLoopError):
        world.add(StateMachine(None, looping))
    assert log.count("A.on_message") == 10_000
    assert [(msg.kind, msg.pending) for msg in undelivered] == [(20_001, False)]


def test_many_operations_from_one_hook_do_not_count_as_loop(log):
    def send_many_messages(fsm):
        for number in range(30_000):
            fsm.send(number)

    received_kinds = []
    StateMachine().start(
        log.make_state(
            "A", enter=send_many_messages, on_message=lambda fsm, msg: received_kinds.append(msg.kind)
        )
    )
    assert received_kinds == list(range(30_000))
