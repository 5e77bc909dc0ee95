"""The profiler's scope: subject filtering, starting and stopping, threads, and memory limits."""

import gc
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Event

import pytest
from hypothesis import given
from hypothesis import strategies as st
from profiler_helpers import disable_automatic_gc, get_call_counts

from fsmcore import Entity, Graph, Profiler, State, StateMachine, World, sleep


class Do(State):
    """A state whose `update` calls the owner's `action`."""

    def update(self, entity, dt):
        entity.action()


class Rest(State):
    def update(self, owner, dt):
        pass

    def on_message(self, owner, msg):
        return True


def create_action_entity(action):
    entity = Entity(Do)
    entity.action = action
    return entity


def test_each_profiler_records_only_its_subject():
    first, second, standalone = World(), World(), StateMachine(initial=Rest)
    hero = first.add(Entity(Rest))
    other = first.add(Entity(Rest))
    second.add(create_action_entity(lambda: first.update(0.1)))
    standalone.start()
    profilers = [Profiler(subject).start() for subject in (None, first, second, hero, standalone)]
    second.update(0.1)
    standalone.update(0.1)
    first.send(hero, "mine")
    first.send(other, "theirs")
    for profiler in profilers:
        profiler.stop()

    assert [get_call_counts(profiler) for profiler in profilers] == [
        {"Do.update": 1, "Rest.update": 3, "Rest.on_message": 2},
        {"Rest.update": 2, "Rest.on_message": 2},
        {"Do.update": 1},
        {"Rest.update": 1, "Rest.on_message": 1},
        {"Rest.update": 1},
    ]
    assert [profiler.report().frames.count for profiler in profilers] == [1] * 5
    assert [(row.kind, row.sent, row.handled) for row in profilers[3].report().mail] == [("mine", 1, 1)]


def test_new_world_is_not_mistaken_for_freed_subject():
    with Profiler(World()) as profiler:
        for _ in range(20):
            world = World()
            world.add(Entity(Rest))
            world.update(0.1)
            world.clear()
            del world
    assert profiler.stats() == []


def test_start_inside_hook_records_from_next_hook():
    world = World()
    profiler = Profiler(world)
    world.add(create_action_entity(lambda: profiler.running or profiler.start()))
    world.add(Entity(Rest))
    with Profiler():
        world.update(0.1)
        world.update(0.1)
        profiler.stop()
    assert get_call_counts(profiler) == {"Do.update": 1, "Rest.update": 2}
    assert profiler.report().frames.count == 1


def test_stop_inside_hook_counts_that_hook_and_no_later_one():
    world = World()
    profiler = Profiler(world).start()
    world.add(create_action_entity(profiler.stop))
    world.add(Entity(Rest))
    world.update(0.1)
    assert get_call_counts(profiler) == {"Do.update": 1}
    assert profiler.report().frames.count == 0


@given(st.lists(st.integers(-1, 2), max_size=30))
def test_call_is_counted_if_profiler_was_running_at_its_start(script):
    """A step of 0 to 2 in `script` toggles that profiler, and a step of -1 makes a nested hook call."""
    profilers, expected, steps = [Profiler(events=8) for _ in range(3)], [0, 0, 0], iter(script)

    def send_and_count():
        for index, profiler in enumerate(profilers):
            expected[index] += profiler.running
        fsm.send("poke")

    class Nest(State):
        def on_message(self, fsm, msg):
            for _, step in zip(range(3), steps, strict=False):
                if step < 0:
                    send_and_count()
                else:
                    profilers[step].stop() if profilers[step].running else profilers[step].start()

    fsm = StateMachine(initial=Nest)
    fsm.start()
    for _ in script:
        send_and_count()
    for profiler in profilers:
        profiler.stop()
    assert [sum(get_call_counts(profiler).values()) for profiler in profilers] == expected


def test_report_can_be_read_inside_hook():
    world, snapshots = World(), []
    world.add(
        create_action_entity(
            lambda: snapshots.append((get_call_counts(profiler), profiler.report().frames.count))
        )
    )
    with Profiler(world) as profiler:
        world.update(0.1)
        world.update(0.1)
    assert snapshots == [({}, 0), ({"Do.update": 1}, 1)]


def test_concurrent_hooks_on_two_threads_are_not_treated_as_nested():
    barrier = Barrier(2, timeout=60)

    def run_world(_):
        world = World()
        world.add(create_action_entity(barrier.wait))
        for _ in range(5):
            world.update(0.1)

    with Profiler() as profiler, ThreadPoolExecutor(2) as pool:
        list(pool.map(run_world, range(2)))
    [row] = profiler.stats()
    assert (row.calls, row.own, profiler.report().frames.count) == (10, row.total, 10)


def test_counts_are_exact_with_concurrent_worlds_and_profilers():
    class Ping(State):
        def update(self, entity, dt):
            entity.tell(entity, "ping")
            entity.change_state(Ping)

    def run_world(_):
        world = World()
        for _ in range(20):
            world.add(Entity(Ping))
        for _ in range(300):
            world.update(0.1)

    def cycle_profilers():
        while not stop_event.is_set():
            with Profiler(events=16) as temporary_profiler:
                profiler.report()
            temporary_profiler.report()

    stop_event, interval = Event(), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with Profiler() as profiler, ThreadPoolExecutor(4) as pool:
        future = pool.submit(cycle_profilers)
        try:
            list(pool.map(run_world, range(3)))
        finally:
            stop_event.set()
            sys.setswitchinterval(interval)
        future.result()
    report = profiler.report()
    assert get_call_counts(profiler) == {"Ping.update": 18_000}
    assert (report.frames.count, report.transitions[0].count, report.mail[0].sent) == (900, 18_000, 18_000)


@pytest.mark.parametrize("world_is_subject", [True, False])
def test_profiler_keeps_no_application_object_alive(world_is_subject):
    def run_world():
        world = World()

        class Hit:
            scene = world

        class Hunt(State):
            shared = False

            def enter(self, entity):
                self.prey, self.world = entity, world

            async def run(self, entity):
                await sleep(9)

        graph = Graph("ai", ["idle", Hunt])
        graph.on("idle", Hit, Hunt, guard=lambda entity, msg: world is not None)
        profiler = Profiler(world if world_is_subject else None).start()
        entity = world.add(Entity(graph=graph))
        world.subscribe(lambda msg: world, "news")
        world.publish("news", entity)
        world.send(entity, Hit())
        world.update(0.1)
        return profiler, [weakref.ref(target) for target in (world, entity, entity.fsm.current, Hunt, Hit)]

    profiler, references = run_world()
    gc.collect()
    profiler.stop()
    assert [reference() for reference in references] == [None] * 5
    assert get_call_counts(profiler)["Hunt.enter"] == 1


@pytest.mark.slow
def test_memory_is_bounded_over_many_frames():
    world = World()

    def run_and_measure_memory(frames):
        for _ in range(frames):
            entity = world.add(StateMachine(object(), Rest))  # It has no cycle, so it is freed immediately.
            world.update(0.01)
            world.send(entity, "bye")
            world.remove(entity)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        with disable_automatic_gc(), Profiler(world, events=100) as profiler:
            early_bytes, late_bytes = run_and_measure_memory(3_000), run_and_measure_memory(27_000)
    finally:
        tracemalloc.stop()
    report = profiler.report()
    assert late_bytes - early_bytes < 1_000_000
    assert get_call_counts(profiler) == {"Rest.update": 30_000, "Rest.on_message": 30_000}
    # Each frame records 2 hook calls, 1 frame event and 2 counters. The 2 `gc.collect` calls add 1 each.
    assert report.dropped.events == 30_000 * 5 + 2 - 100
    assert len(report.timeline) <= 2048
    assert sum(point.frames for point in report.timeline) == report.frames.count == 30_000
    assert max(point.max for point in report.timeline) == report.frames.max
    assert 200 <= len(report.population) <= 512


def test_names_beyond_limit_share_one_row_and_totals_stay_exact():
    class Numbered(State):
        def __init__(self, number):
            self.name = str(number)

        def enter(self, fsm):
            fsm.send(self.name)

    fsm = StateMachine()
    with Profiler(fsm) as profiler:
        for number in range(20_100):
            fsm.change_state(Numbered(number))
    report = profiler.report()
    assert len(report.hooks) == 20_000
    assert get_call_counts(profiler)["(other).enter"] == 101
    assert sum(row.sent for row in report.mail) == sum(row.count for row in report.transitions) == 20_100
    assert report.dropped.names > 0


def test_machines_beyond_limit_are_counted_without_history():
    world = World()
    with Profiler(world) as profiler:
        machines = [world.add(StateMachine(initial=Rest)) for _ in range(100_010)]
    report = profiler.report()
    assert (report.transitions[0].count, report.dropped.history) == (100_010, 10)
    assert (len(profiler.history(machines[0])), profiler.history(machines[-1])) == (1, [])
