"""Per-machine `time_scale`, `freeze` and random stream."""

import copy
import json
import math
import pickle

import pytest
from hook_log import HookLog
from machine_modes import make_driver_fixture
from message_recorder import MessageRecorder, RecordingState

from fsmcore import Entity, Graph, Procedure, State, StateMachine, UsageError, World, next_frame, sleep

driver = make_driver_fixture()


@pytest.fixture
def events():
    return []


@pytest.fixture
def recording_state(events):
    class Recording(State):
        def update(self, fsm, dt):
            events.append(dt)

        def fixed_update(self, fsm, dt):
            events.append(("fixed", dt))

        def on_message(self, fsm, msg):
            events.append((msg.kind, fsm.time_in()))

    return Recording


def test_time_scale_applies_to_dt_timers_and_time_in(driver, events, recording_state):
    fsm = driver.create_machine(recording_state)
    fsm.time_scale = 0.5
    fsm.set_timer("ring", 0.75)
    driver.update(frames=2)
    driver.fixed_update()
    assert (events, fsm.time_in(), fsm.time_scale) == ([0.5, ("ring", 0.75), 0.5, ("fixed", 0.5)], 1, 0.5)


def test_time_scale_change_applies_to_pending_waits():
    class Sleeping(State):
        async def run(self, fsm):
            fsm.set_timer("timer", 3)
            await sleep(2)
            events.append(("sleep", world.time))

        def on_message(self, fsm, msg):
            events.append((msg.kind, world.time))

    graph, world, events = Graph("nap", [Sleeping]), World(), []
    graph.after(Sleeping, 4, None, action=lambda fsm, msg: events.append(("after", world.time)))
    fsm = world.add(StateMachine(graph=graph))
    world.send(fsm, "message", delay=3)
    world.update(1)
    fsm.time_scale = 4
    world.update(9)
    assert events == [("sleep", 1.25), ("timer", 1.5), ("after", 1.75), ("message", 3)]


def test_time_scale_multiplies_world_scale_and_keeps_fixed_step_count(events, recording_state):
    world = World(fixed_dt=0.5)
    world.time_scale, world.add(StateMachine(None, recording_state)).time_scale = 2, 3
    world.update(0.5)
    assert events == [("fixed", 1.5), ("fixed", 1.5), 3]


def test_zero_time_scale_pauses_timers_but_delivers_messages(driver, events, recording_state):
    fsm = driver.create_machine(recording_state)
    fsm.set_timer("ring", 1)
    fsm.time_scale = 0
    driver.update(50)
    fsm.send("message")
    fsm.time_scale = 1
    driver.update()
    assert events == [0, ("message", 0), ("ring", 1), 1]


def test_timer_already_due_fires_at_zero_time_scale(driver, events):
    def on_message(fsm, msg):
        events.append(msg.kind)
        fsm.time_scale = 0

    fsm = driver.create_machine(HookLog().make_state("A", on_message=on_message))
    fsm.set_timer("first", 1, repeat=True)
    fsm.set_timer("as well", 1)
    fsm.set_timer("later", 1.001)
    driver.update(5, frames=2)
    assert events == ["first", "as well"]


def test_mid_frame_time_scale_change_splits_dt(driver, events):
    slowing_state = HookLog().make_state(
        "A",
        on_message=lambda fsm, msg: setattr(fsm, "time_scale", 0.5),
        update=lambda fsm, dt: events.append(dt),
    )
    fsm = driver.create_machine(slowing_state)
    fsm.set_timer("slow", 0.5)
    driver.update(frames=2)
    assert (events, fsm.time_in()) == ([0.75, 0.5], 1.25)


def test_interval_and_next_frame_use_time_scale(driver, events):
    async def run(self, fsm):
        frames.append(await next_frame())

    frames = []
    fsm = driver.create_machine(
        HookLog().make_state("Think", run=run, interval=1, update=lambda fsm, dt: events.append(dt))
    )
    fsm.time_scale = 2
    driver.update(0.125, frames=40)
    assert (events[1:], frames) == ([1] * 9, [0.25])


def test_update_batch_runs_once_per_time_scale_and_skips_frozen_machines():
    calls, world = [], World()
    batch_state = HookLog().make_state(
        "Crowd", update_batch=lambda batch, dt: calls.append((dt, list(batch.ids)))
    )
    for scale in (1, 2, 0.5, 2, 1, 1):
        world.add(Entity(batch_state)).fsm.time_scale = scale
    world[5].fsm.freeze(1.75)
    world.update(1)
    assert calls == [(1, [0, 4]), (2, [1, 3]), (0.5, [2])]
    world.update(1)
    assert calls[3:] == [*calls[:3], (0.25, [5])]


@pytest.mark.parametrize(
    ("scale", "error"), [(-1, ValueError), (1e6 + 1, ValueError), (math.nan, ValueError), ("2", TypeError)]
)
def test_invalid_time_scale_raises_and_keeps_old_value(scale, error):
    fsm = StateMachine()
    with pytest.raises(error, match="time_scale"):
        fsm.time_scale = scale
    assert fsm.time_scale == 1


def test_frozen_machine_skips_updates_and_buffers_messages_in_order(driver, events, recording_state):
    fsm = driver.create_machine(recording_state)
    fsm.set_timer("ring", 0.125)
    fsm.freeze(1.75)
    messages = [fsm.send(kind) for kind in ("first", "cancelled", "second")]
    assert messages[1].cancel()
    driver.update()
    driver.fixed_update()
    assert (events, fsm.frozen, fsm.time_in(), messages[0].pending) == ([], True, 0, True)
    driver.update()
    assert (events, fsm.frozen) == ([("first", 0), ("second", 0), ("ring", 0.125), 0.25], False)


def test_only_fixed_steps_after_freeze_end_run(events, recording_state):
    world = World(fixed_dt=0.25)
    world.add(StateMachine(None, recording_state)).freeze(0.5)
    world.update(1)
    assert events == [("fixed", 0.25), ("fixed", 0.25), 0.5]


@pytest.mark.parametrize(("second_duration", "end_time"), [(0.5, 2), (3, 4)])
def test_overlapping_freezes_end_at_later_world_time(driver, recording_state, second_duration, end_time):
    fsm = driver.create_machine(recording_state)
    fsm.time_scale = 0.5
    fsm.freeze(2)
    driver.update()
    fsm.freeze(second_duration)
    driver.update(9)
    assert fsm.time_in() == (10 - end_time) / 2


def test_change_state_works_while_frozen_and_new_timers_are_paused(driver):
    log = HookLog()
    fsm = driver.create_machine(
        log.make_state("A"), log.make_state("B", "on_message", enter=lambda fsm: fsm.set_timer("x", 1))
    )
    fsm.freeze(2)
    fsm.change_state("B")
    driver.update(2.5)
    assert log.drain() == ["A.enter", "A.exit", "B.enter"]
    driver.update(0.5)
    assert log == ["B.on_message"]


def test_buffered_message_handler_can_freeze_again():
    world, events = World(), []
    recorder = world.add(
        MessageRecorder(lambda msg: (events.append((msg.kind, world.time)), recorder.fsm.freeze(1)))
    )
    world.subscribe(recorder, "news")
    recorder.fsm.freeze(1)
    world.send(recorder, "delayed", delay=0.5)
    world.publish("news")
    world.send(recorder, "hit")
    world.update(5)
    assert events == [("news", 1), ("hit", 2), ("delayed", 3)]


@pytest.mark.parametrize(
    "stop_machine", [lambda recorder: recorder.fsm.stop(), lambda recorder: recorder.world.remove(recorder)]
)
def test_stop_ends_freeze_and_reports_buffered_messages_undelivered(stop_machine):
    undelivered = []
    world = World(on_undelivered=undelivered.append)
    recorder = world.add(MessageRecorder())
    recorder.fsm.freeze(5)
    msg = world.send(recorder, "hit", 3)
    stop_machine(recorder)
    assert (undelivered, msg.data, recorder.fsm.frozen, world.next_due, recorder.messages) == (
        [msg],
        3,
        False,
        None,
        [],
    )


def test_buffered_payload_finalizer_can_freeze_again():
    class FinalizingPayload:
        def __del__(self):
            fsm.freeze(1)

    received_kinds = []
    fsm = StateMachine(
        initial=HookLog().make_state("A", on_message=lambda _, msg: received_kinds.append(msg.kind))
    )
    fsm.start()
    fsm.freeze(1)
    fsm.send("first", FinalizingPayload())
    fsm.send("second")
    fsm.update(1.5)
    assert (received_kinds, fsm.frozen) == (["first"], True)
    fsm.update(1)
    assert received_kinds == ["first", "second"]


def test_freeze_persists_when_machine_is_added_to_world(events, recording_state):
    fsm, world = StateMachine(None, recording_state), World(fixed_dt=None)
    fsm.start()
    fsm.freeze(1.5)
    fsm.send("buffered")
    fsm.update(1)
    world.update(100)
    world.add(fsm)
    world.update(1)
    assert events == [("buffered", 0), 0.5]


def test_freeze_requires_started_machine_and_valid_duration():
    fsm = StateMachine()
    with pytest.raises(UsageError, match="Start it"):
        fsm.freeze(1)
    fsm.start()
    for seconds in (-1, math.inf, math.nan):
        with pytest.raises(ValueError, match="freeze"):
            fsm.freeze(seconds)
    fsm.freeze(0)
    assert not fsm.frozen


def test_time_in_excludes_overlapping_pause_and_freeze(driver):
    log = HookLog()
    fsm = driver.create_machine(log.make_state("A", "on_message"), log.make_state("Menu", ""))
    fsm.set_timer("ring", 2)
    driver.update()
    fsm.push_state("Menu")
    fsm.freeze(2)
    driver.update(5)
    assert (fsm.time_in("A"), fsm.time_in()) == (1, 3)
    fsm.time_scale = 2
    fsm.pop_state()
    driver.update(0.25)
    assert (fsm.time_in(), log) == (1.5, [])
    driver.update(0.25)
    assert log == ["A.on_message"]


def draw_numbers(fsm, count=3):
    return [fsm.random() for _ in range(count)]


def test_random_streams_match_recorded_values():
    assert draw_numbers(World().add(StateMachine())) == [
        0.33805245419550545,
        0.2691302712263999,
        0.2715666096967839,
    ]
    assert draw_numbers(World(seed=2**64 - 1).add(StateMachine(), 2**63 - 1), 1) == [0.3683253512267347]
    assert draw_numbers(StateMachine(seed=7), 1) == [0.8484393670796957]


def test_random_stream_depends_only_on_world_seed_and_id():
    populated_world, empty_world = World(seed=5), World(seed=5)
    streams = [draw_numbers(populated_world.add(StateMachine())) for _ in range(4)]
    assert draw_numbers(empty_world.add(StateMachine(seed=99), 3)) == streams[3]
    assert len({number for stream in streams for number in stream}) == 12
    assert draw_numbers(World(seed=6).add(StateMachine())) != streams[0]


def test_random_numbers_are_uniform_within_stream_and_across_ids():
    world = World()
    for numbers in (
        draw_numbers(StateMachine(), 10_000),
        [world.add(StateMachine()).random() for _ in range(10_000)],
    ):
        deciles = [int(number * 10) for number in numbers]
        assert all(900 < deciles.count(decile) < 1100 for decile in range(10))


def test_procedure_accepts_seed():
    assert (
        draw_numbers(Procedure([], seed=7))
        == draw_numbers(StateMachine(seed=7))
        != draw_numbers(Procedure([]))
    )


@pytest.mark.parametrize("cls", [World, StateMachine])
def test_non_integer_seed_raises_type_error(cls):
    with pytest.raises(TypeError, match="seed"):
        cls(seed=0.5)


def clone_via_json(fsm):
    cloned_fsm = MessageRecorder().fsm
    cloned_fsm.restore(json.loads(json.dumps(fsm.snapshot())))
    return cloned_fsm


@pytest.mark.parametrize(
    "clone", [clone_via_json, copy.deepcopy, lambda fsm: pickle.loads(pickle.dumps(fsm))]
)
def test_standalone_clone_keeps_scale_freeze_messages_and_random_stream(clone):
    recorder = MessageRecorder()
    fsm = recorder.fsm = StateMachine(recorder, RecordingState, seed=3)
    fsm.start()
    fsm.time_scale = 2
    fsm.set_timer("ring", 1)
    fsm.freeze(1)
    fsm.send("buffered")
    fsm.random()
    cloned_fsm = clone(fsm)
    cloned_fsm.update(1.25)
    assert cloned_fsm.owner.drain_kinds() == ["buffered"]
    cloned_fsm.update(0.25)
    assert (cloned_fsm.owner.drain_kinds(), cloned_fsm.time_in(), draw_numbers(cloned_fsm)) == (
        ["ring"],
        1,
        draw_numbers(fsm),
    )


def test_action_timer_uses_time_scale_set_by_target_enter():
    class Slow(State):
        def enter(self, fsm):
            fsm.time_scale = 0.5

    graph = Graph("g", ["A", "P"])
    graph.nest("P", [Slow])
    graph.on("A", "go", Slow, action=lambda fsm, msg: fsm.set_timer("ring", 1))
    world = World()
    world.add(StateMachine(graph=graph)).send("go")
    assert world.next_due == 2
