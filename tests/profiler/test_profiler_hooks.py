"""The profiler reports the exact call count, the duration and the source location of each user callback."""

import functools
import time
from collections import Counter
from unittest import mock

import pytest
from hook_log import HookLog
from hypothesis import given
from hypothesis import strategies as st
from profiler_helpers import Stopwatch, disable_automatic_gc, get_call_counts

from fsmcore import (
    ANY,
    Entity,
    Graph,
    NativeState,
    Procedure,
    Profiler,
    State,
    StateMachine,
    UsageError,
    World,
    next_frame,
)


class Walk(State):
    def update(self, owner, dt):
        pass


def test_row_has_call_count_and_source_location():
    world = World()
    for _ in range(7):
        world.add(Entity(Walk))
    world.update(0.1)
    with Profiler(world) as profiler:
        for _ in range(3):
            world.update(0.1)
    world.update(0.1)

    [row] = profiler.stats()
    assert (row.state, row.hook, row.calls, row.function) == ("Walk", "update", 21, "Walk.update")
    assert (row.file, row.line) == (__file__, Walk.update.__code__.co_firstlineno)
    assert 0 <= row.max <= row.own == row.total
    assert repr(profiler) == "<Profiler off: 3 frames, 21 hook calls>"


ACTIONS = st.tuples(
    st.sampled_from(["update", "change", "push", "pop", "send", "send_delayed"]), st.integers(0, 5)
)


@given(st.lists(ACTIONS, max_size=40))
def test_call_counts_match_hook_log(actions):
    log, world = HookLog(), World(fixed_dt=0.07)
    hooks = "enter exit update fixed_update pause resume"
    states = [
        log.make_state("A", hooks, on_message=lambda fsm, msg: fsm.change_state(states[1])),
        log.make_state("B", hooks, shared=False),
        log.make_state("C", hooks + " on_message", interval=0.15),
    ]
    with Profiler(world, events=4) as profiler:
        machines = [world.add(StateMachine(initial=state)) for state in states[:2]]
        for action, index in actions:
            fsm, state = machines[index % 2], states[index % 3]
            match action:
                case "update":
                    world.update(0.1)
                case "change":
                    fsm.change_state(state)
                case "push":
                    fsm.push_state(state)
                case "pop":
                    fsm.pop_state()
                case _:
                    world.send(fsm, "poke", delay=0.1 * (action == "send_delayed"))
    assert get_call_counts(profiler) == Counter(log)


def test_own_time_excludes_nested_hook():
    inner, outer = Stopwatch(), Stopwatch()

    class Slow(State):
        def enter(self, fsm):
            with inner:
                time.sleep(0.02)

    class Caller(State):
        def update(self, fsm, dt):
            with outer:
                time.sleep(0.01)
                fsm.change_state(Slow)

    fsm = StateMachine(initial=Caller)
    fsm.start()
    with disable_automatic_gc(), Profiler(fsm) as profiler, Stopwatch() as stopwatch:
        fsm.update(0.1)

    # Each duration is bounded by stopwatches inside and outside the hook, to tolerate a slow CPU.
    slow, caller = sorted(profiler.stats(), key=lambda row: row.hook)
    assert inner.min_seconds <= slow.total <= outer.max_seconds - 0.009
    assert outer.min_seconds <= caller.total <= stopwatch.max_seconds
    assert caller.own == pytest.approx(caller.total - slow.total)
    assert (slow.own, slow.max, caller.max) == (slow.total, slow.total, caller.total)
    assert [row.own for row in profiler.stats()] == sorted([slow.own, caller.own], reverse=True)


def test_recursive_hook_time_is_counted_once_in_total():
    class Echo(State):
        def on_message(self, fsm, msg):
            if msg.data:
                fsm.send("echo", msg.data - 1)

    fsm = StateMachine(initial=Echo)
    fsm.start()
    with Profiler(fsm) as profiler:
        fsm.send("echo", 30)
    [row] = profiler.stats()
    assert row.calls == 31
    assert row.total == row.max == pytest.approx(row.own)


def test_edges_batches_coroutines_and_callbacks_have_rows():
    class Swarm(State):
        def update_batch(self, batch, dt):
            pass

    class Wait(State):
        async def run(self, owner):
            while True:
                await next_frame()

    class MessageFilter(Entity):
        def handle_message(self, msg):
            return super().handle_message(msg)

    def strip_qualname(function):
        function.__code__ = function.__code__.replace(co_qualname=function.__name__)
        return function

    @strip_qualname
    async def script():
        await next_frame()

    @strip_qualname
    def watcher(fsm, source, target):
        pass

    graph = Graph("ai", ["idle", Wait, "dead"])
    graph.on("idle", "go", Wait, guard=lambda owner, msg: True, action=lambda owner, msg: None)
    graph.when(ANY, lambda owner: False, "dead")
    world, received = World(), []
    guard = world.add(MessageFilter(graph=graph))
    world.add(Entity(Swarm))
    world.observe(watcher)
    world.subscribe(received.append, "news")
    with Profiler(world) as profiler:
        world.start(script())
        world.send(guard, "go")
        world.publish("news")
        world.update(0.1)
        world.update(0.1)

    assert get_call_counts(profiler) == {
        "idle.guard": 1,
        "idle.action": 1,
        "ANY.condition": 2,
        "Wait.run": 3,
        "Swarm.update_batch": 2,
        "script.script": 2,
        "watcher.observer": 1,
        "list.append.listener": 1,
        f"{MessageFilter.handle_message.__qualname__}.handle_message": 1,
    }
    assert {row.file for row in profiler.stats() if row.hook != "listener"} == {__file__}


def test_two_guards_of_one_state_have_separate_rows():
    graph = Graph("door", ["shut", "open"])
    graph.on("shut", "push", "open", guard=lambda owner, msg: False)
    graph.on("shut", "push", "open", guard=lambda owner, msg: False)
    fsm = StateMachine(graph=graph)
    fsm.start()
    with Profiler(fsm) as profiler:
        fsm.send("push")
    first, second = sorted(profiler.stats(), key=lambda row: row.line)
    assert (first.calls, second.calls, second.line - first.line) == (1, 1, 1)


def test_native_state_subclass_has_row():
    class Drift(NativeState):
        def update(self, owner, dt):
            super().update(owner, dt)

    world = World()
    world.add(Entity(Drift))
    with Profiler(world) as profiler:
        world.update(0.1)
    assert get_call_counts(profiler) == {"Drift.update": 1}


def test_state_instances_are_reported_by_instance_name():
    class Go(Walk):
        def __init__(self, name):
            self.name = name

    fsm = StateMachine()
    with Profiler(fsm) as profiler:
        for name in ["north", "south", "east"] * 5:  # Each instance is freed, so its address is reused.
            fsm.change_state(Go(name))
            fsm.update(0.1)
    assert get_call_counts(profiler) == {"north.update": 5, "south.update": 5, "east.update": 5}


def test_state_is_reported_by_class_name_when_name_raises():
    class Nameless(Walk):
        @property
        def name(self):
            raise RuntimeError("no name")

    fsm = StateMachine(initial=Nameless())
    fsm.start()
    with Profiler(fsm) as profiler:
        fsm.update(0.1)
    assert get_call_counts(profiler) == {"Nameless.update": 1}


def test_decorated_hook_is_located_at_wrapped_function():
    class Cached(State):
        @functools.wraps(Walk.update)
        def update(self, owner, dt):
            pass

    fsm = StateMachine(initial=Cached)
    fsm.start()
    with Profiler(fsm) as profiler:
        fsm.update(0.1)
    assert [row.line for row in profiler.stats()] == [Walk.update.__code__.co_firstlineno]


def test_procedure_step_is_located_at_its_function():
    async def download(owner):
        await next_frame()

    first = lambda owner: None  # noqa: E731
    second = lambda owner: None  # noqa: E731
    procedure = Procedure([download, first, second, functools.partial(first), id])
    with Profiler(procedure) as profiler:
        procedure.start()
        for _ in range(6):
            procedure.update(0.1)
    assert procedure.finished
    assert {(row.state, row.hook, row.calls, row.file, row.line) for row in profiler.stats()} == {
        ("download", "run", 2, __file__, download.__code__.co_firstlineno),
        ("<lambda>", "run", 1, __file__, first.__code__.co_firstlineno),
        ("<lambda>", "run", 1, __file__, second.__code__.co_firstlineno),
        ("partial", "run", 1, __file__, first.__code__.co_firstlineno),
        ("id", "run", 1, None, None),
    }


def test_renamed_unshared_state_is_reported_by_new_name():
    class Errand(State):
        shared = False

        def update(self, owner, dt):
            self.name = "Fetch"

    fsm = StateMachine(initial=Errand)
    fsm.start()
    with Profiler(fsm) as profiler:
        for _ in range(3):
            fsm.update(0.1)
    assert get_call_counts(profiler) == {"Errand.update": 1, "Fetch.update": 2}


def test_patched_hook_is_counted():
    fsm = StateMachine(initial=Walk)
    fsm.start()
    with Profiler(fsm) as profiler, mock.patch.object(Walk, "update") as update:
        fsm.update(0.1)
    assert update.call_count == 1
    assert get_call_counts(profiler) == {"Walk.update": 1}


def test_raising_hook_is_counted_and_exception_propagates_unchanged():
    error, world = KeyError("lost"), World()

    class Broken(State):
        def update(self, owner, dt):
            raise error

    world.add(Entity(Broken))
    world.add(Entity(Walk))
    profiler = Profiler(world)
    with pytest.raises(KeyError) as raised, profiler:
        world.update(0.1)
    assert raised.value is error
    assert not profiler.running
    assert get_call_counts(profiler) == {"Broken.update": 1, "Walk.update": 1}
    assert profiler.report().frames.count == 1


@pytest.mark.parametrize(
    ("arguments", "error", "pattern"),
    [
        ({"subject": 3}, TypeError, "World, an entity or a StateMachine"),
        ({"subject": World}, TypeError, "World, an entity or a StateMachine"),
        ({"budget": "16"}, TypeError, "budget"),
        ({"budget": 0}, ValueError, "budget"),
        ({"budget": float("nan")}, ValueError, "budget"),
        ({"events": 1.5}, TypeError, "events"),
        ({"events": 0}, ValueError, "events"),
    ],
)
def test_invalid_argument_error_names_parameter(arguments, error, pattern):
    with pytest.raises(error, match=pattern):
        Profiler(**arguments)


def test_second_start_raises_and_second_stop_is_ignored():
    with Profiler() as profiler:
        with pytest.raises(UsageError, match="already recording"):
            profiler.start()
        assert profiler.running
        profiler.stop()
    assert not profiler.running
