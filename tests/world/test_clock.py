"""Tests of the world clock: drift, the 1 microsecond tolerance, fixed steps and `time_scale`."""

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st
from message_recorder import MessageRecorder

from fsmcore import Entity, State, UsageError, World

SECONDS_PER_DAY = 86_400


class RecordDt(State):
    def update(self, body, dt):
        body.frames.append(dt)

    def fixed_update(self, body, dt):
        body.steps.append(dt)


class Body(Entity):
    def __init__(self):
        super().__init__(RecordDt)
        self.frames, self.steps = [], []


def create_world_with_body(**options):
    world = World(**options)
    return world, world.add(Body())


def test_new_world_has_default_values():
    world = World()
    assert (world.time, world.frame, world.alpha, world.pending, world.time_scale) == (0, 0, 0, 0, 1)
    assert (world.fixed_dt, world.on_error, world.on_undelivered, len(world)) == (1 / 60, None, None, 0)
    assert repr(world) == "<World at 0s, frame 0: 0 entities, 0 pending>"


@pytest.mark.parametrize("dt", [0, 2, 0.1, 1e-12, Fraction(1, 4)])
def test_update_hook_receives_dt_as_float(dt):
    world, body = create_world_with_body()
    world.update(dt)
    assert (body.frames, type(body.frames[0]), world.frame) == ([float(dt)], float, 1)


@pytest.mark.parametrize("start", [0, 0.123456789, 100 * SECONDS_PER_DAY, 9e8])
@pytest.mark.parametrize("rate", [3, 7, 10, 30, 60, 144, 1000])
def test_one_second_delay_expires_on_exact_frame(start, rate):
    world, frames = World(), []
    world.update(start)
    recorder = world.add(
        MessageRecorder(lambda msg: (frames.append(world.frame - 1), world.send(recorder, "x", delay=1)))
    )
    world.send(recorder, "x", delay=1)
    for _ in range(3 * rate):
        world.update(1 / rate)
    assert frames == [rate, 2 * rate, 3 * rate]


@pytest.mark.parametrize(("early", "due"), [(0.9e-6, True), (1.1e-6, False)])
def test_deadline_tolerance_is_one_microsecond(early, due):
    world = World()
    msg = world.send(world.add(MessageRecorder()), "x", delay=1)
    world.update(1 - early)
    assert msg.handled is due


@pytest.mark.parametrize("timer", [False, True])
@pytest.mark.parametrize("frame_count", [4, 5, 6])
def test_rounding_preserves_order_of_messages_with_equal_deadlines(frame_count, timer):
    world = World()
    recorder = world.add(MessageRecorder())
    for frame in range(frame_count):
        delay = (frame_count - frame) / 60
        recorder.fsm.set_timer(frame, delay) if timer else world.send(recorder, frame, delay=delay)
        world.update(1 / 60)
    assert recorder.drain_kinds() == list(range(frame_count))


def test_clock_and_step_count_do_not_drift_over_one_hour():
    world, body = create_world_with_body()
    for _ in range(3600 * 30):
        world.update(1 / 30)
    assert (world.time, len(body.steps)) == (3600, 3600 * 60)


def test_sub_nanosecond_updates_accumulate():
    world = World()
    for _ in range(1000):
        world.update(1e-10)
    assert world.time == 1e-7


def test_update_beyond_clock_limit_is_rejected():
    world = World()
    world.update(1e9 - 1)
    with pytest.raises(ValueError, match="limit"):
        world.update(2)
    world.update(1)
    assert (world.time, world.frame) == (1e9, 2)


def test_fixed_steps_accumulate_and_alpha_is_remainder():
    world, body = create_world_with_body(fixed_dt=0.5)
    observed = []
    for dt in (0.125, 0.25, 0.25, 1.375):
        world.update(dt)
        observed.append((len(body.steps), world.alpha))
    assert observed == [(0, 0.25), (0, 0.75), (1, 0.25), (4, 0)]
    assert set(body.steps) == {0.5}


@pytest.mark.parametrize("rate", [30, 50, 60, 144])
def test_dt_equal_to_fixed_dt_runs_exactly_one_step(rate):
    world, body = create_world_with_body(fixed_dt=1 / rate)
    for frame in range(1, 2000):
        world.update(1 / rate)
        assert len(body.steps) == frame


def test_fixed_steps_beyond_sixteen_per_frame_are_dropped():
    world, body = create_world_with_body(fixed_dt=1)
    world.update(100.5)
    assert (len(body.steps), world.alpha, world.time, body.frames) == (16, 0.5, 100.5, [100.5])
    world.update(0.5)
    assert len(body.steps) == 17


@given(st.integers(2, 100), st.lists(st.integers(0, 2000), max_size=30))
def test_fixed_steps_match_integer_arithmetic(step_ms, frame_durations):
    world, body = create_world_with_body(fixed_dt=step_ms / 1000)
    remainder_ms = 0
    for milliseconds in frame_durations:
        body.steps.clear()
        world.update(milliseconds / 1000)
        step_count, remainder_ms = divmod(remainder_ms + milliseconds, step_ms)
        assert (len(body.steps), world.alpha) == (
            min(step_count, 16),
            pytest.approx(remainder_ms / step_ms, abs=1e-9),
        )


def test_fixed_update_runs_one_step_when_fixed_dt_is_none():
    world, body = create_world_with_body(fixed_dt=None)
    msg = world.send(body, "x", delay=1.5)
    world.update(1)
    world.post(body, "x")
    world.fixed_update(2)
    assert (body.frames, body.steps) == ([1], [2])
    assert (world.time, world.frame, world.alpha, msg.pending) == (1, 1, 0, True)


def test_fixed_update_is_rejected_when_fixed_dt_is_set():
    world, body = create_world_with_body()
    with pytest.raises(UsageError, match="fixed_dt=None"):
        world.fixed_update(1)
    assert body.steps == []


def test_time_scale_multiplies_dt_and_step_count():
    world, body = create_world_with_body(fixed_dt=0.25)
    msg = world.send(body, "x", delay=1)
    world.time_scale = 2
    world.update(0.5)
    assert (body.frames, body.steps, world.time, msg.pending) == ([1], [0.25] * 4, 1, False)


def test_time_scale_multiplies_explicit_fixed_update():
    world, body = create_world_with_body(fixed_dt=None)
    for world.time_scale in (0.5, 0):
        world.fixed_update(1)
    assert body.steps == [0.5]


def test_zero_time_scale_delivers_only_posted_messages():
    world, body = create_world_with_body()
    recorder = world.add(MessageRecorder())
    world.time_scale = 0
    recorder.fsm.set_timer("due", 0)
    world.post(recorder, "posted")
    world.update(1)
    assert (recorder.drain_kinds(), body.frames, body.steps, world.time, world.frame) == (
        ["posted"],
        [],
        [],
        0,
        1,
    )
    world.time_scale = 1
    world.update(0)
    assert (recorder.drain_kinds(), body.frames) == (["due"], [0])


def test_time_scale_change_applies_from_next_frame():
    world, body = create_world_with_body()
    world.post(world.add(MessageRecorder(lambda msg: setattr(world, "time_scale", 0))), "pause")
    world.update(1)
    world.update(1)
    assert (body.frames, world.time) == ([1], 1)


@pytest.mark.parametrize("member", ["time", "frame", "alpha", "pending", "capacity", "fixed_dt"])
def test_clock_properties_are_read_only(member):
    with pytest.raises(AttributeError):
        setattr(World(), member, 1)
