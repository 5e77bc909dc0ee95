"""A timer is a delayed message that is cancelled when its state exits."""

import pytest
from hook_log import HookLog
from message_recorder import MessageRecorder

from fsmcore import Entity, Graph, StateMachine, UsageError, World


@pytest.fixture
def log():
    return HookLog()


@pytest.fixture(params=["standalone", "world"])
def machine_factory(request):
    """A factory that starts a machine and returns it with the function that runs one frame."""

    def start_machine(state, **options):
        fsm = StateMachine(None, state, **options)
        if request.param == "standalone":
            fsm.start()
            return fsm, fsm.update
        return fsm, World().add(fsm).world.update

    return start_machine


def test_timer_fires_once_before_update_hook(log, machine_factory):
    fsm, run_frame = machine_factory(log.make_state("A", "update", on_message=lambda fsm, msg: True))
    timer = fsm.set_timer("ring", 1, "payload")
    run_frame(0.5)
    assert (log.drain(), timer.pending, timer.time) == (["A.update"], True, 1)
    run_frame(0.5)
    run_frame(5)
    assert log == ["A.on_message", "A.update", "A.update"]
    assert (timer.kind, timer.data, timer.pending, timer.handled) == ("ring", "payload", False, True)


def test_unhandled_timer_propagates_to_global_state(log, machine_factory):
    fsm, run_frame = machine_factory(
        log.make_state("A", "on_message"), global_state=log.make_state("G", "on_message")
    )
    fsm.set_timer("ring", 1)
    run_frame(1)
    assert log == ["A.on_message", "G.on_message"]


@pytest.mark.parametrize("delay", [0, -1])
def test_timer_without_delay_fires_next_frame(log, machine_factory, delay):
    fsm, run_frame = machine_factory(log.make_state("A", "on_message"))
    fsm.set_timer("ring", delay)
    assert log == []
    run_frame(0)
    assert log == ["A.on_message"]


def test_zero_delay_timer_set_during_frame_fires_next_frame(log, machine_factory):
    fsm, run_frame = machine_factory(
        log.make_state("A", "", on_message=lambda fsm, msg: fsm.set_timer("again", 0))
    )
    fsm.set_timer("ring", 0)
    run_frame(10)
    run_frame(10)
    assert log == ["A.on_message"] * 2


@pytest.mark.parametrize("exit_method", ["change", "reenter", "stop"])
def test_timer_is_cancelled_when_its_state_exits(log, machine_factory, exit_method):
    A, B = log.make_state("A", "on_message"), log.make_state("B", "on_message")
    fsm, run_frame = machine_factory(A)
    timer = fsm.set_timer("ring", 1, "payload")
    fsm.stop() if exit_method == "stop" else fsm.change_state(A if exit_method == "reenter" else B)
    run_frame(2)
    assert (log, timer.pending, timer.data, timer.cancel()) == ([], False, None, False)


def test_due_timer_is_cancelled_by_earlier_transition_in_same_frame(log, machine_factory):
    B = log.make_state("B", "enter on_message")
    fsm, run_frame = machine_factory(log.make_state("A", "", on_message=lambda fsm, msg: fsm.change_state(B)))
    fsm.set_timer("first", 1)
    fsm.set_timer("second", 1)
    run_frame(1)
    assert log == ["A.on_message", "B.enter"]


def test_timer_set_in_exit_hook_is_cancelled_with_exiting_state(log, machine_factory):
    timers = []
    fsm, _ = machine_factory(log.make_state("A", exit=lambda fsm: timers.append(fsm.set_timer("ring", 1))))
    fsm.change_state(log.make_state("B"))
    assert not timers[0].pending


@pytest.mark.parametrize("hook", ["enter", "update", "on_message"])
def test_global_state_timer_lasts_until_global_state_exits(log, machine_factory, hook):
    timers = []
    G = log.make_state("G", **{hook: lambda fsm, *_: timers.append(fsm.set_timer("ring", 9))})
    fsm, run_frame = machine_factory(log.make_state("A"), global_state=G)
    fsm.send("x")
    run_frame(1)
    fsm.change_state(log.make_state("B"))
    assert timers[0].pending
    fsm.global_state = None
    assert not timers[0].pending


def test_timer_set_after_hook_changes_state_is_owned_by_new_state(log, machine_factory):
    timers = []

    def update(fsm, dt):
        fsm.change_state(log.make_state("B"))
        timers.append(fsm.set_timer("ring", 9))

    fsm, run_frame = machine_factory(log.make_state("A", update=update))
    run_frame(1)
    assert timers[0].pending
    fsm.change_state(log.make_state("C"))
    assert not timers[0].pending


def test_timers_set_in_nested_hooks_are_owned_by_each_hooks_state(log, machine_factory):
    timers = {}
    B = log.make_state("B", enter=lambda fsm: timers.update(B=fsm.set_timer("b", 9)))

    def on_message(fsm, msg):
        fsm.change_state(B)
        timers["G"] = fsm.set_timer("g", 9)

    fsm, _ = machine_factory(log.make_state("A"), global_state=log.make_state("G", on_message=on_message))
    fsm.send("x")
    fsm.change_state(log.make_state("C"))
    assert (timers["B"].pending, timers["G"].pending) == (False, True)


def test_timer_set_by_other_machine_is_owned_by_current_state(log, machine_factory):
    fsm, _ = machine_factory(log.make_state("A"), global_state=log.make_state("G"))
    timers = []
    machine_factory(
        log.make_state("C"),
        global_state=log.make_state("H", enter=lambda _: timers.append(fsm.set_timer("ring", 1))),
    )
    fsm.change_state(log.make_state("B"))
    assert not timers[0].pending


def test_state_argument_selects_timer_owner(log, machine_factory):
    A, B, G = log.make_state("A"), log.make_state("B", "on_message"), log.make_state("G")
    fsm, run_frame = machine_factory(A, global_state=G)
    global_timer, state_timer = fsm.set_timer("g", 1, state=G), fsm.set_timer("a", 1, state=A)
    with pytest.raises(ValueError, match="'B' is not active"):
        fsm.set_timer("b", 1, state=B)
    fsm.change_state(B)
    assert (global_timer.pending, state_timer.pending) == (True, False)
    log.clear()
    run_frame(1)
    assert log == ["B.on_message"]


def test_repeating_timer_fires_until_its_state_exits(log, machine_factory):
    def on_message(fsm, msg):
        log.append(msg.time)
        if msg.time == 0.75:
            fsm.change_state(log.make_state("B", "on_message"))
            log.append(msg.data)

    fsm, run_frame = machine_factory(log.make_state("A", "", on_message=on_message))
    timer = fsm.set_timer("tick", 0.25, "payload", repeat=True)
    run_frame(10)
    assert log == ["A.on_message", 0.25, "A.on_message", 0.5, "A.on_message", 0.75, "payload"]
    assert not timer.pending


def test_fixed_update_does_not_advance_timers(log):
    fsm = StateMachine(None, log.make_state("A", "on_message"))
    fsm.start()
    timer = fsm.set_timer("ring", 1)
    fsm.fixed_update(5)
    assert (log, timer.pending) == ([], True)


def test_set_timer_raises_before_start_and_is_inactive_after_stop(log):
    fsm = StateMachine(None, log.make_state("A"))
    with pytest.raises(UsageError, match="Start the machine"):
        fsm.set_timer("ring", 1)
    fsm.start()
    fsm.stop()
    assert not fsm.set_timer("ring", 1).pending


def test_delayed_messages_survive_state_exit_and_share_order_with_timers(log):
    world = World()
    recorder = world.add(MessageRecorder())
    recorder.tell(recorder, "message 1", delay=1)
    recorder.fsm.set_timer("lost", 1)
    recorder.change_state(recorder.fsm.current)
    recorder.fsm.set_timer("timer", 1)
    recorder.tell(recorder, "message 2", delay=1)
    assert world.pending == 3
    world.update(1)
    assert recorder.drain_kinds() == ["message 1", "timer", "message 2"]


def test_world_add_preserves_timers_and_time_in():
    recorder, world = MessageRecorder(), World()
    recorder.fsm.start()
    one_shot_timer, repeating_timer = (
        recorder.fsm.set_timer("once", 3),
        recorder.fsm.set_timer("again", 1.5, repeat=True),
    )
    recorder.fsm.update(1)
    world.update(100)
    world.add(recorder, id=5)
    assert (
        one_shot_timer.time,
        repeating_timer.time,
        one_shot_timer.receiver,
        world.pending,
        recorder.fsm.time_in(),
    ) == (102, 100.5, 5, 2, 1)
    world.update(2)
    assert recorder.drain_kinds() == ["again", "once", "again"]


def test_repeating_timer_handler_can_add_machine_to_world():
    world = World()
    recorder = MessageRecorder(lambda msg: recorder in world or world.add(recorder))
    recorder.fsm.start()
    recorder.fsm.set_timer("tick", 1, repeat=True)
    recorder.fsm.update(1)
    world.update(2)
    assert (recorder.drain_kinds(), world.pending) == (["tick"] * 3, 1)


def test_cancelled_timers_are_not_reported_as_undelivered(log):
    world = World(on_undelivered=log.append)
    entity = world.add(Entity(log.make_state("A", "")))
    entity.fsm.set_timer("ring", 1)
    entity.fsm.stop()
    world.update(2)
    assert (log, world.pending) == ([], 0)


def test_action_timer_survives_world_add_during_transition(log):
    def add_to_world(fsm):
        world.add(fsm)
        assert [timer.trigger for timer in fsm.timers] == ["ring"]

    world = World()
    leaf = log.make_state("Leaf", "on_message")
    graph = Graph("g", ["Start", log.make_state("Parent", "", enter=add_to_world)])
    graph.nest("Parent", [leaf])
    graph.on("Start", "go", leaf, action=lambda fsm, msg: fsm.set_timer("ring", 1))
    fsm = StateMachine(graph=graph)
    fsm.start()
    fsm.send("go")
    assert (fsm.world, world.pending) == (world, 1)
    world.update(1)
    assert log == ["Parent.enter", "Leaf.on_message"]
