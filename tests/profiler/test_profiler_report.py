"""The report's frames, transitions, populations and messages, machine histories, and `log_transitions`."""

import logging
import re
import time
from dataclasses import astuple
from enum import Enum
from functools import partial

import pytest
from profiler_helpers import Stopwatch

from fsmcore import ANY, Entity, Graph, Profiler, State, StateMachine, World, log_transitions


class Idle(State):
    def on_message(self, owner, msg):
        if msg.kind == "alarm":
            owner.change_state(Flee)
        return msg.kind == "hello"


class Flee(State):
    pass


class Nap(State):
    """A state that blocks for `msg.data` seconds of real time on each message."""

    def on_message(self, owner, msg):
        time.sleep(msg.data)

    def fixed_update(self, owner, dt):
        time.sleep(0.002)


def test_percentiles_and_budget_match_frame_times():
    world = World(fixed_dt=None)
    sleeper = world.add(Entity(Nap))
    with Profiler(world, budget=0.004) as profiler:
        for frame in range(1, 201):
            if frame % 50 == 0:
                world.send(sleeper, "nap", 0.005, delay=0.01)
            world.update(0.1)
    report = profiler.report()
    frames, times = report.frames, sorted(point.max for point in report.timeline)

    assert (frames.count, frames.max, frames.budget) == (200, times[-1], 0.004)
    assert frames.total == pytest.approx(sum(times))
    assert [frames.p50, frames.p95, frames.p99] == pytest.approx(
        [times[99], times[189], times[197]], rel=0.002
    )
    assert frames.over_budget == sum(frame_time > 0.004 for frame_time in times) >= 4
    assert frames.p99_over_budget
    assert [frame.time for frame in frames.worst] == times[:-11:-1]


def test_worst_frames_break_down_time_by_hook():
    world = World(fixed_dt=None)
    sleeper = world.add(Entity(Nap))
    with Profiler(world) as profiler:
        world.update(0.1)
        world.send(sleeper, "nap", 0.001)  # This is delivered between frames, so it belongs to no frame.
        world.send(sleeper, "nap", 0.005, delay=0.1)
        world.send(sleeper, "nap", 0.005, delay=0.1)
        with Stopwatch() as stopwatch:
            world.update(0.1)
        world.update(0.1)
    frames = {frame.number: frame for frame in profiler.report().frames.worst}
    [hook_row] = frames[2].hooks
    assert frames[1].hooks == frames[3].hooks == []
    assert (hook_row.state, hook_row.hook, hook_row.calls) == ("Nap", "on_message", 2)
    assert 0.009 <= hook_row.own <= frames[2].time <= stopwatch.max_seconds
    assert hook_row.own + frames[2].collecting + frames[2].outside_hooks == pytest.approx(frames[2].time)


def test_external_fixed_updates_count_towards_next_frame():
    world = World(fixed_dt=None)
    world.add(Entity(Nap))
    with Profiler(world) as profiler:
        world.fixed_update(0.05)
        world.fixed_update(0.05)
        world.update(0.1)
    [frame] = profiler.report().frames.worst
    assert [(hook_row.hook, hook_row.calls) for hook_row in frame.hooks] == [("fixed_update", 2)]
    assert frame.time >= frame.hooks[0].own


def test_standalone_updates_are_frames_only_until_world_updates():
    menu, world = StateMachine(initial=Idle), World()
    menu.start()
    with Profiler() as profiler:
        for _ in range(5):
            menu.update(0.1)
        assert profiler.report().frames.count == 5
        for _ in range(3):
            world.update(0.1)
            menu.update(0.1)
    assert profiler.report().frames.count == 3


def test_report_has_transitions_populations_and_time_in_state():
    world = World()
    entities = [world.add(Entity(Idle)) for _ in range(5)]
    with Profiler(world) as profiler:
        world.update(1.0)
        entities[0].change_state(Flee)
        world.update(2.0)
        entities[1].change_state(Flee)
        world.remove(entities[0])
        world.add(Entity(Flee))
        world.update(1.0)
    report = profiler.report()
    assert {astuple(row) for row in report.transitions} == {
        ("Idle", "Flee", 2, 0),
        ("Flee", None, 1, 0),
        (None, "Flee", 1, 0),
    }
    assert [astuple(row) for row in report.states] == [
        ("Idle", 3, 5, 2, 2.0, 3.0),
        ("Flee", 2, 2, 1, 2.0, 2.0),
    ]
    assert [(point.frame, point.states) for point in report.population] == [
        (1, {"Idle": 5}),
        (2, {"Idle": 4, "Flee": 1}),
        (3, {"Idle": 3, "Flee": 2}),
    ]


def test_populations_include_parents_global_states_and_standalone_machines():
    graph = Graph("ai", ["combat"])
    graph.nest("combat", ["chase"])
    with Profiler() as profiler:
        world, standalone, added_later = World(), StateMachine(initial=Flee), StateMachine(initial=Flee)
        standalone.start()
        added_later.start()
        world.add(added_later)
        world.add(Entity(graph=graph, global_state=Idle))
        world.update(0.1)
    assert profiler.report().population[0].states == {"combat": 1, "chase": 1, "Idle": 1, "Flee": 2}


def test_oscillating_entities_are_reported_after_removal():
    world = World()
    with Profiler(world) as profiler:
        stable_entity = world.add(Entity(Idle), id=1)
        world.add(Entity(Idle), id=2)
        for frame in range(20):
            world[2].change_state(Idle if frame % 2 else Flee)
            if frame % 5 == 0:
                stable_entity.change_state(Idle if frame % 10 else Flee)
            world.update(0.1)
        world.remove(2)
        for _ in range(3000):
            world.remove(world.add(Entity(Idle)))
    report = profiler.report()
    assert [astuple(row) for row in report.flippers] == [(2, "Entity", 19, 22, ["Flee", "Idle"])]
    assert sum(row.flips for row in report.transitions) == 19


def test_messages_are_counted_by_kind():
    class Signal(Enum):
        BELL = 1

    class Explosion:
        pass

    world = World()
    bob = world.add(Entity(Idle))
    with Profiler(world) as profiler:
        world.send(bob, "hello", delay=0.1, repeat=True)
        world.send(bob, Signal.BELL, delay=5).cancel()
        world.send(bob, Explosion())
        world.send(99, 7, delay=0.2)
        bob.fsm.set_timer("alarm", 0.35)
        world.post(bob, "hello")
        for _ in range(4):
            world.update(0.1)
    report = profiler.report()
    assert {row.kind: astuple(row)[1:] for row in report.mail} == {
        "hello": (2, 4, 1, 0),
        "Signal.BELL": (1, 0, 0, 0),
        "Explosion": (1, 0, 1, 0),
        "7": (1, 0, 0, 1),
        "alarm": (1, 1, 0, 0),
    }
    assert ([point.pending for point in report.timeline], report.peak_pending) == ([3, 2, 2, 1], 3)


def test_published_message_is_counted_per_delivery_outcome():
    world = World()
    for listener in (world.add(Entity(Idle)), world.add(Entity(Flee)), lambda msg: True, lambda msg: None):
        world.subscribe(listener, "hello")
    with Profiler(world) as profiler:
        world.publish("hello")
    assert [astuple(row) for row in profiler.report().mail] == [("hello", 1, 2, 2, 0)]


def is_hurt(guard):
    return guard.hurt


def test_history_has_times_and_causes():
    graph = Graph("guard", [Idle, Flee, "hide", "dead"], strict=False)
    graph.after(Flee, 1.5, "hide")
    graph.on("hide", "all clear", Idle)
    graph.when(ANY, is_hurt, "dead")
    world, guard = World(), Entity(graph=graph)
    guard.hurt = False
    with Profiler(world) as profiler:
        world.add(guard)
        world.update(0.5)
        world.send(guard, "alarm")
        world.update(1.5)
        world.send(guard, "all clear")
        guard.fsm.push_state(Flee)
        guard.fsm.pop_state()
        guard.hurt = True
        world.update(0.25)
        world.remove(guard)
    assert [str(step) for step in profiler.history(guard)] == [
        "0.000s (start) -> Idle: start",
        "0.500s Idle -> Flee: change_state in Idle.on_message on 'alarm'",
        "2.000s Flee -> hide: after 1.5 s",
        "2.000s hide -> Idle: on 'all clear'",
        "2.000s Idle -> Flee: push_state",
        "2.000s Flee -> Idle: pop_state",
        "2.250s Idle -> dead: when is_hurt",
        "2.250s dead -> (stop): stop",
    ]
    assert astuple(profiler.history(guard.fsm)[0]) == (0.0, None, "Idle", "start")
    assert profiler.history(Entity()) == []
    with pytest.raises(TypeError, match=r"world\[id\]"):
        profiler.history(0)


def test_history_keeps_latest_32_transitions():
    fsm = StateMachine()
    with Profiler(fsm) as profiler:
        for _ in range(50):
            fsm.change_state(Idle)
            fsm.update(1.0)
    assert [step.time for step in profiler.history(fsm)] == list(range(18, 50))


def test_overhead_total_is_sum_of_reported_components():
    world = World()
    fsm = world.add(StateMachine(initial=Idle))
    with Profiler(world) as profiler:
        for _ in range(100):
            fsm.send("hello")
            fsm.change_state(Idle)
            world.update(0.1)
    report = profiler.report()
    call_count = sum(row.calls for row in report.hooks)
    transition_count = sum(row.count for row in report.transitions)
    overhead = report.overhead
    assert (
        min(
            call_count,
            transition_count,
            overhead.per_call,
            overhead.per_transition,
            overhead.frames,
        )
        > 0
    )
    assert overhead.total == pytest.approx(
        call_count * overhead.per_call + transition_count * overhead.per_transition + overhead.frames
    )
    duration_pattern = r"[\d.]+ \w+"
    assert re.fullmatch(
        f"Overhead: about {duration_pattern}, from {call_count} hook calls at {duration_pattern}, "
        f"{transition_count} transitions at {duration_pattern} and {duration_pattern} for frames",
        str(profiler).splitlines()[-2],
    )


def test_histories_survive_creation_and_deletion_of_other_machines():
    with Profiler() as profiler:
        retained_machines = []
        for index in range(5_000):
            fsm = StateMachine(object(), Idle)  # It is in no reference cycle, so its address can be reused.
            fsm.start()
            if index % 100 == 0:
                retained_machines.append(fsm)
                for _ in range(index // 100):
                    fsm.change_state(Idle)
    assert [len(profiler.history(fsm)) for fsm in retained_machines] == [
        min(count, 32) for count in range(1, 51)
    ]


def test_log_transitions_logs_each_transition(caplog):
    caplog.set_level(logging.INFO)
    world, standalone = World(), StateMachine(initial=Idle)
    world.observe(log_transitions)
    world.observe(partial(log_transitions, level=logging.DEBUG))
    standalone.observe(partial(log_transitions, logger=logging.getLogger("game"), level=logging.WARNING))
    world.send(world.add(Entity(Idle), id=4), "alarm", delay=0.5)
    world.update(0.5)
    standalone.start(type("100%s\n", (State,), {}))
    assert caplog.record_tuples == [
        ("fsmcore", logging.INFO, "0.000s Entity 4: (start) -> Idle"),
        ("fsmcore", logging.INFO, "0.500s Entity 4: Idle -> Flee on 'alarm'"),
        ("game", logging.WARNING, "StateMachine: (start) -> 100%s\\n"),
    ]
