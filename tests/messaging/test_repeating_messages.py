"""A repeating message is delivered every `delay` seconds, without drift or skipped repetitions."""

import pytest
from message_recorder import MessageRecorder, make_raising_hook

from fsmcore import World


@pytest.fixture
def world():
    return World()


@pytest.fixture
def recorder(world):
    return world.add(MessageRecorder())


def test_long_frame_delivers_every_repetition_with_its_due_time(world, recorder):
    times = []
    recorder.callback = lambda msg: times.append(msg.time)
    msg = world.send(recorder, "tick", delay=0.25, repeat=True)
    world.update(1.1)
    assert times == [0.25, 0.5, 0.75, 1]
    assert (recorder.messages, msg.pending, msg.time, world.pending) == ([msg] * 4, True, 1.25, 1)


def test_repetitions_interleave_with_other_messages_in_send_order(world, recorder):
    world.send(recorder, "before", delay=2)
    world.send(recorder, "a", delay=1, repeat=True)
    world.send(recorder, "b", delay=1.5, repeat=True)
    world.send(recorder, "after", delay=2)
    world.update(3)
    assert recorder.drain_kinds() == ["a", "b", "before", "a", "after", "a", "b"]


@pytest.mark.parametrize(
    ("period", "dt", "frames"), [(1 / 3, 1 / 60, 20), (0.1, 1 / 30, 3), (1 / 7, 1 / 7, 1)]
)
def test_fractional_nanosecond_period_does_not_drift(world, recorder, period, dt, frames):
    delivery_frames = []
    recorder.callback = lambda msg: delivery_frames.append(world.frame)
    world.send(recorder, "tick", delay=period, repeat=True)
    for _ in range(frames * 10_000):
        world.update(dt)
    assert delivery_frames == list(range(frames, frames * 10_000 + 1, frames))


def test_repetitions_beyond_1000_per_frame_are_deferred(world, recorder):
    world.send(recorder, "tick", delay=0.001, repeat=True)
    world.send(recorder, "other", delay=2)
    world.update(2.5)
    assert recorder.drain_kinds() == ["tick"] * 1000 + ["other"]
    for expected in (1000, 500, 0):
        world.update(0)
        assert len(recorder.drain_kinds()) == expected


def test_handler_can_cancel_repeating_message_and_still_read_data(world, recorder):
    results = []
    recorder.callback = lambda msg: results.append((msg.cancel(), msg.data))
    msg = world.send(recorder, "tick", "payload", delay=1, repeat=True)
    world.update(5)
    assert (results, msg.pending, msg.data, world.pending) == ([(True, "payload")], False, None, 0)


def test_other_message_can_cancel_repeating_message_between_repetitions(world, recorder):
    repeating_msg = world.send(recorder, "tick", delay=1, repeat=True)
    world.send(recorder, "stop", delay=2.5)
    recorder.callback = lambda msg: msg.kind == "stop" and repeating_msg.cancel()
    world.update(5)
    assert (recorder.drain_kinds(), world.pending) == (["tick", "tick", "stop"], 0)


def test_handler_exception_does_not_cancel_repeating_message(world, recorder):
    recorder.callback = make_raising_hook(KeyError())
    msg = world.send(recorder, "tick", delay=1, repeat=True)
    with pytest.raises(KeyError):
        world.update(2)
    assert (recorder.drain_kinds(), msg.pending, msg.time) == (["tick"] * 2, True, 3)


def test_repeating_message_ends_when_receiver_removes_itself(world, recorder):
    recorder.callback = lambda msg: world.remove(recorder)
    msg = world.send(recorder, "tick", delay=1, repeat=True)
    world.update(5)
    assert (recorder.drain_kinds(), msg.pending, world.pending) == (["tick"], False, 0)


def test_repeating_message_to_unknown_id_is_reported_once(world):
    undelivered = []
    world.on_undelivered = undelivered.append
    msg = world.send(99, "tick", delay=1, repeat=True)
    world.update(5)
    assert (undelivered, msg.pending, world.pending) == ([msg], False, 0)


def test_repeating_message_to_stopped_entity_is_delivered_after_restart(world, recorder):
    undelivered = []
    world.on_undelivered = undelivered.append
    msg = world.send(recorder, "tick", delay=1, repeat=True)
    recorder.fsm.stop()
    world.update(2)
    recorder.fsm.start()
    world.update(1)
    assert (undelivered, recorder.messages) == ([msg] * 2, [msg])


@pytest.mark.parametrize("delay", [0, -1, 0.0009])
def test_period_below_one_millisecond_is_rejected(world, recorder, delay):
    with pytest.raises(ValueError, match=r"0\.001"):
        world.send(recorder, "tick", delay=delay, repeat=True)
    with pytest.raises(ValueError, match=r"0\.001"):
        recorder.fsm.set_timer("tick", delay, repeat=True)
    assert (recorder.drain_kinds(), world.pending) == ([], 0)
