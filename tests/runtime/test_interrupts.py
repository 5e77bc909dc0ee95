"""Tests that `KeyboardInterrupt` and `SystemExit` take precedence over other exceptions.

They propagate as soon as the current transition completes.
"""

import signal

import pytest
from hook_log import HookLog
from message_recorder import MessageRecorder, make_raising_hook

from fsmcore import Entity, StateMachine, World


@pytest.fixture
def log():
    return HookLog()


@pytest.fixture(params=[KeyboardInterrupt, SystemExit])
def interrupt(request):
    return request.param


def make_raise_once_hook(error):
    """Return a hook that raises `error` on its first call only."""
    errors = [error]

    def hook(*args):
        if errors:
            raise errors.pop()

    return hook


def test_interrupt_completes_transition_and_drops_deferred_operations(log, interrupt):
    def exit_hook(fsm):
        fsm.change_state(log.make_state("C"))
        raise interrupt

    fsm = StateMachine(None, log.make_state("A", "", exit=exit_hook))
    fsm.start()
    with pytest.raises(interrupt):
        fsm.change_state(log.make_state("B"))
    assert log.drain() == ["A.exit", "B.enter"]
    fsm.stop()
    assert log == ["B.exit"]


def test_interrupt_takes_precedence_over_earlier_exception(log, interrupt):
    fsm = StateMachine(None, log.make_state("A", exit=make_raising_hook(KeyError())))
    fsm.start()
    with pytest.raises(interrupt) as caught:
        fsm.change_state(log.make_state("B", enter=make_raising_hook(interrupt())))
    assert caught.value.__notes__[0].endswith("1 other exception was raised too")


def test_interrupt_aborts_frame_and_next_frame_runs_fully(log, interrupt):
    world = World()
    world.add(Entity(log.make_state("A", "", update=make_raise_once_hook(KeyError()))))
    world.add(
        Entity(
            log.make_state("B", "", update=make_raise_once_hook(interrupt())),
            global_state=log.make_state("G", "update"),
        )
    )
    world.add(Entity(log.make_state("C", "update")))
    with pytest.raises(interrupt):
        world.update(0.1)
    assert log.drain() == ["A.update", "B.update"]
    world.update(0.1)
    assert log == ["A.update", "B.update", "G.update", "C.update"]


def test_on_error_does_not_receive_interrupt(log, interrupt):
    world = World(on_error=lambda fsm, error: log.append("on_error"))
    world.add(Entity(log.make_state("A", "", update=make_raising_hook(interrupt()))))
    with pytest.raises(interrupt):
        world.update(0.1)
    assert log == ["A.update"]


def test_on_error_can_abort_frame_with_interrupt(log, interrupt):
    world = World(on_error=make_raising_hook(interrupt()))
    world.add(Entity(log.make_state("A", "", update=make_raising_hook(KeyError()))))
    world.add(Entity(log.make_state("B", "update")))
    with pytest.raises(interrupt):
        world.update(0.1)
    assert log == ["A.update"]


@pytest.mark.parametrize("count", [3, 40])
@pytest.mark.parametrize("method", ["send", "post"])
def test_messages_left_by_interrupt_are_delivered_in_next_frame(interrupt, method, count):
    world = World()
    recorder = world.add(MessageRecorder(make_raise_once_hook(interrupt())))
    for number in range(count):
        world.post(recorder, number) if method == "post" else world.send(recorder, number, delay=0.5)
    with pytest.raises(interrupt):
        world.update(1)
    assert recorder.drain_kinds() == [0]
    world.update(0)
    assert recorder.drain_kinds() == list(range(1, count))


def test_interrupted_repeating_message_skips_no_repetition(interrupt):
    world = World()
    recorder = world.add(MessageRecorder(make_raise_once_hook(interrupt())))
    world.send(recorder, "tick", delay=1, repeat=True)
    with pytest.raises(interrupt):
        world.update(3)
    world.update(1)
    assert recorder.drain_kinds() == ["tick"] * 4


def test_interrupt_aborts_publish(log, interrupt):
    world = World()
    world.subscribe(make_raising_hook(interrupt()), "news")
    world.subscribe(log.append, "news")
    with pytest.raises(interrupt):
        world.publish("news")
    assert log == []


def test_removal_requested_in_interrupted_transition_completes(log, interrupt):
    def enter(entity):
        world.remove(entity)
        raise interrupt

    world = World()
    with pytest.raises(interrupt):
        world.add(Entity(log.make_state("A", enter=enter)))
    assert (log, len(world)) == (["A.enter", "A.exit"], 0)


def test_entity_added_in_interrupted_frame_is_updated_in_next_frame(log, interrupt):
    def spawn_entity(entity, dt):
        world.remove(entity)
        world.add(Entity(log.make_state("B", "update")))
        raise interrupt

    world = World()
    world.add(Entity(log.make_state("A", "", update=spawn_entity)))
    with pytest.raises(interrupt):
        world.update(0.1)
    world.update(0.1)
    assert log == ["A.update", "B.update"]


def test_sigint_ends_transition_loop(log):
    def enter(fsm):
        fsm.change_state(fsm.current)
        if len(log) == 5:
            signal.raise_signal(signal.SIGINT)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            StateMachine().start(log.make_state("A", enter=enter))
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert log == ["A.enter", "A.exit", "A.enter", "A.exit", "A.enter"]
