"""Tests of `run_until` and `next_due`, which advance time from event to event without running frames."""

import math
from random import Random

import pytest
from hook_log import HookLog
from message_recorder import MessageRecorder, make_raising_hook

from fsmcore import Choice, Entity, Graph, Profiler, StateMachine, UsageError, World, next_frame, sleep


def test_next_due_is_earliest_unpaused_deadline():
    world = World()
    fsm = world.add(MessageRecorder()).fsm
    assert world.next_due is None
    world.send(fsm, "message", delay=5)
    timer = fsm.set_timer("timer", 2)
    assert world.next_due == 2
    fsm.time_scale = 2
    assert world.next_due == 1
    fsm.push_state(HookLog().make_state("Menu"))
    assert world.next_due == 5
    fsm.pop_state()
    assert world.next_due == 1
    timer.cancel()
    assert world.next_due == 5


def test_next_due_excludes_frame_waits_and_intervals():
    async def wait_for_frame():
        await next_frame()

    world = World()
    world.start(wait_for_frame())
    world.add(Entity(HookLog().make_state("Think", "update", interval=0.5)))
    assert world.next_due is None


@pytest.mark.parametrize("count", [3, 3000])
def test_stepping_by_next_due_delivers_one_message_per_step(count):
    world = World()
    recorder = world.add(MessageRecorder())
    delays = [(n * 7919 % count + 1) ** 2 / 8 for n in range(count)]
    for delay in delays:
        world.send(recorder, "x", delay=delay)
    for expected_count, delay in enumerate(sorted(delays), 1):
        assert world.next_due == delay
        world.run_until(delay)
        assert (len(recorder.messages), world.time) == (expected_count, delay)
    assert world.next_due is None


def test_run_until_does_not_limit_timer_chains_or_repeats():
    graph, transitions = Graph("blink", ["on", "off"]), []
    graph.after("on", 0.5, "off", action=lambda fsm, msg: transitions.append(1))
    graph.after("off", 0.5, "on")
    world = World()
    world.add(StateMachine(graph=graph))
    recorder = world.add(MessageRecorder())
    world.send(recorder, "tick", delay=1, repeat=True)
    world.run_until(10_000)
    assert (len(transitions), len(recorder.messages), world.time, world.frame) == (10_000, 10_000, 10_000, 0)


def test_run_until_runs_no_frame_hooks_and_accumulates_no_fixed_steps():
    async def run(self, owner):
        await next_frame()
        log.append("polled")

    log, world = HookLog(), World(fixed_dt=0.25)
    busy = log.make_state("Busy", "update fixed_update update_batch", run=run)
    graph = Graph("busy", [busy])
    graph.when(busy, lambda owner: log.append("condition"), None)
    world.add(Entity(graph=graph))
    world.run_until(100)
    assert log == []
    world.update(0.25)
    assert log == ["polled", "Busy.fixed_update", "condition", "Busy.update", "Busy.update_batch"]


def test_run_until_delivers_posted_messages_first_and_ignores_time_scale():
    world, received = World(), []
    recorder = world.add(MessageRecorder(lambda msg: received.append((msg.kind, world.time))))
    world.send(recorder, "due", delay=1)
    world.post(recorder, "posted")
    world.time_scale = 0
    world.run_until(2)
    assert received == [("posted", 0), ("due", 1)]


def test_sub_millisecond_wait_is_clamped_to_one_millisecond():
    async def sleep_repeatedly():
        await sleep(1)
        while True:
            await sleep(0)
            times.append(world.time)

    world, times = World(), []
    world.start(sleep_repeatedly())
    world.run_until(1.003)
    assert times == [1.001, 1.002, 1.003]


@pytest.mark.parametrize(
    ("time", "error"), [(0.5, ValueError), (math.inf, ValueError), (math.nan, ValueError), (None, TypeError)]
)
def test_run_until_with_invalid_time_has_no_effect(time, error):
    world = World()
    world.run_until(1)
    with pytest.raises(error, match="time"):
        world.run_until(time)
    assert world.time == 1


def test_run_until_is_rejected_inside_hook():
    world = World()
    recorder = world.add(MessageRecorder(lambda msg: world.run_until(9)))
    with pytest.raises(UsageError):
        world.send(recorder, "x")


def test_run_until_raises_hook_exception_after_reaching_target_time():
    world = World()
    recorder = world.add(MessageRecorder(make_raising_hook(KeyError("ore"))))
    for delay in (1, 2):
        world.send(recorder, delay, delay=delay)
    with pytest.raises(KeyError):
        world.run_until(5)
    assert (recorder.drain_kinds(), world.time) == ([1, 2], 5)


@pytest.mark.parametrize("advance", ["update", "run_until"])
def test_interrupt_stops_clock_and_preserves_order_of_later_messages(advance):
    world = World()
    recorder = world.add(MessageRecorder())
    world.send(world.add(MessageRecorder(make_raising_hook(KeyboardInterrupt))), "stop", delay=600)
    for delay in range(610, 900, 10):
        world.send(recorder, delay, delay=delay)
    with pytest.raises(KeyboardInterrupt):
        world.run_until(1000)
    assert world.time == 600
    getattr(world, advance)(0 if advance == "update" else 600)
    world.send(recorder, 605, delay=5)
    assert world.next_due == 605
    getattr(world, advance)(1000)
    assert recorder.drain_kinds() == [605, *range(610, 900, 10)]


def test_run_until_reuses_freed_slots():
    async def spawn_entities():
        while True:
            entity = world.add(Entity())
            await sleep(1)
            world.remove(entity)

    world = World()
    world.start(spawn_entities())
    world.run_until(30_000)
    assert world.capacity < 5000


def test_profiler_counts_hooks_and_messages_during_run_until():
    world = World()
    world.send(world.add(MessageRecorder()), "tick", delay=1, repeat=True)
    with Profiler(world) as profiler:
        world.run_until(50)
    assert [(row.hook, row.calls) for row in profiler.stats()] == [("on_message", 50)]
    assert profiler.report().mail[0].handled == 50


def test_next_due_tracks_sends_and_cancellations_with_distant_deadlines():
    world, rng = World(), Random(1)
    fsm = world.add(MessageRecorder()).fsm
    messages = [world.send(fsm, "far", delay=rng.uniform(1000, 1001)) for _ in range(100)]
    for _ in range(300):
        world.send(fsm, "near", delay=1).cancel()
        assert world.next_due == min(msg.time for msg in messages)
        messages.sort(key=lambda msg: msg.time)
        messages.pop(rng.choice([0, 0, 1, 50])).cancel()
        messages.append(world.send(fsm, "far", delay=rng.uniform(1000, 1001)))


def create_held_entity(until, add_edges):
    graph = Graph("worker", ["Work", "Rest", "Sleep"])
    graph.hold("Work", until=until)
    add_edges(graph)
    world = World()
    return world, world.add(Entity(graph=graph))


@pytest.mark.parametrize("edge_type", ["after", "on", "choice"])
def test_hold_function_is_evaluated_once_when_blocked_edge_is_due(edge_type):
    def add_edges(graph):
        if edge_type == "on":
            graph.on("Work", "bell", "Rest")
        else:
            graph.after("Work", 5, "Rest" if edge_type == "after" else Choice({"Rest": 1, "Sleep": 0}))

    times = []
    world, worker = create_held_entity(lambda owner: not times.append(owner.world.time), add_edges)
    if edge_type == "on":
        world.send(worker, "bell", delay=5)
    world.run_until(4)
    assert times == []
    world.run_until(60)
    assert (times, worker.fsm.path, worker.fsm.time_in()) == ([5], "Rest", 55)


def test_false_hold_function_is_evaluated_again_after_message():
    def add_edges(graph):
        graph.after("Work", 5, "Rest")
        graph.on("Work", "finish", None, action=lambda owner, msg: finished.append(True))

    finished = []
    world, worker = create_held_entity(lambda owner: finished, add_edges)
    world.send(worker, "finish", delay=20)
    world.run_until(60)
    assert (worker.fsm.path, worker.fsm.time_in()) == ("Rest", 40)


def test_hold_released_for_rejected_edge_enables_earlier_overdue_edge():
    def add_edges(graph):
        graph.after("Work", 5, "Rest")
        graph.after("Work", 10, "Sleep", guard=lambda owner, msg: False)

    world, worker = create_held_entity(lambda owner: owner.world.time > 7, add_edges)
    world.run_until(60)
    assert (worker.fsm.path, worker.fsm.time_in()) == ("Rest", 50)


def test_hold_function_that_raises_keeps_edge_overdue():
    results = [True]
    world, worker = create_held_entity(lambda owner: results[1], lambda graph: graph.after("Work", 5, "Rest"))
    with pytest.raises(IndexError):
        world.run_until(60)
    assert (world.time, worker.fsm.path) == (60, "Work")
    results.append(True)
    world.update(0.1)
    assert worker.fsm.path == "Rest"


def test_hold_function_is_evaluated_for_send_between_calls():
    world, worker = create_held_entity(lambda owner: True, lambda graph: graph.on("Work", "bell", "Rest"))
    world.run_until(3)
    world.send(worker, "bell")
    assert worker.fsm.path == "Rest"


def test_buffered_message_is_redispatched_after_message_releases_hold():
    def add_edges(graph):
        graph.buffer("bell", 100)
        graph.on("Work", "bell", "Rest")
        graph.on("Work", "finish", None, action=lambda owner, msg: finished.append(True))

    finished = []
    world, worker = create_held_entity(lambda owner: finished, add_edges)
    world.send(worker, "bell", delay=1)
    world.send(worker, "finish", delay=2)
    world.run_until(10)
    assert (worker.fsm.path, worker.fsm.time_in()) == ("Rest", 8)
