"""The awaitables that a coroutine may await, and the errors for unsupported ones."""

import asyncio
import concurrent.futures
import math
import sys
import types

import pytest
from hook_log import HookLog
from machine_modes import make_driver_fixture

from fsmcore import Graph, State, StateMachine, World, next_frame, receive, sleep, until, wait_for

driver = make_driver_fixture()


@pytest.fixture
def log():
    return HookLog()


@pytest.fixture
def machine_factory(driver, log):
    """A factory for a machine whose `run` awaits each argument in order and logs the results."""

    def start_machine(*awaitables, hooks=""):
        async def run(self, fsm):
            for awaitable in awaitables:
                log.append(await awaitable)

        return driver.create_machine(log.make_state("A", hooks, run=run), log.make_state("Menu", ""))

    return start_machine


def create_finished_future():
    future = concurrent.futures.Future()
    future.set_result(None)
    return future


@pytest.mark.parametrize(
    "make_awaitable",
    [
        lambda: sleep(0),
        lambda: sleep(-1),
        lambda: until(lambda: True),
        lambda: wait_for(create_finished_future()),
    ],
    ids=["sleep(0)", "sleep(-1)", "until", "wait_for"],
)
def test_awaitable_suspends_at_least_until_next_frame(driver, log, machine_factory, make_awaitable):
    machine_factory(make_awaitable(), make_awaitable())
    for frames in range(3):
        assert log == [None] * frames
        driver.update()


@pytest.mark.parametrize(("dt", "frames"), [(0.1, 10), (1 / 30, 30), (1 / 144, 144), (5, 1)])
def test_sleep_ends_on_exact_frame(driver, log, machine_factory, dt, frames):
    machine_factory(sleep(1))
    driver.update(dt, frames - 1)
    assert log == []
    driver.update(dt)
    assert log == [None]


def test_next_frame_returns_dt(driver, log, machine_factory):
    machine_factory(*[next_frame()] * 3)
    for dt in (0.5, 0, 2):
        driver.update(dt)
    assert log == [0.5, 0.0, 2.0]


def test_different_awaitable_types_run_in_sequence(driver, log, machine_factory):
    awaitables = next_frame(), until(lambda: True), next_frame(), sleep(1), next_frame(), receive("go")
    fsm = machine_factory(*awaitables)
    for _ in range(9):
        driver.update(0.5)
    assert log.drain() == [0.5, None, 0.5, None, 0.5]
    assert [fsm.send("go")] == log


def test_next_frame_continues_after_coroutine_changes_time_scale(driver, log):
    async def run(self, fsm):
        for scale in 2, 1, 0.5, 1:
            log.append(await next_frame())
            fsm.time_scale = scale

    driver.create_machine(log.make_state("A", "", run=run))
    for _ in range(6):
        driver.update(1)
    assert log == [1, 2, 1, 0.5]


def test_custom_awaitable_can_delegate_with_yield_from(driver, log, machine_factory):
    class TwoFrames:
        def __await__(self):
            return (yield from next_frame().__await__()) + (yield from next_frame().__await__())

    machine_factory(TwoFrames())
    driver.update(1)
    driver.update(2)
    assert log == [3]


def test_fixed_update_does_not_resume_coroutine(driver, log, machine_factory):
    machine_factory(next_frame())
    driver.fixed_update()
    assert log == []


def test_until_evaluates_predicate_once_per_frame(driver, log, machine_factory):
    predicate_results = [False, False, True, "unused"]
    machine_factory(until(lambda: predicate_results.pop(0)))
    driver.update(frames=5)
    assert (log, predicate_results) == ([None], ["unused"])


def test_predicate_exception_is_raised_at_await(driver, log):
    async def run(self, fsm):
        try:
            await until(lambda: 1 / 0)
        except ZeroDivisionError:
            log.append("caught")

    driver.create_machine(log.make_state("A", "", run=run))
    driver.update()
    assert log == ["caught"]


@pytest.mark.parametrize("value", [0, (1, 2), (), StopIteration(3), KeyError("a value")], ids=repr)
def test_wait_for_returns_result_unchanged(driver, log, machine_factory, value):
    future = concurrent.futures.Future()
    machine_factory(wait_for(future))
    driver.update(frames=3)
    future.set_result(value)
    assert log == []
    driver.update()
    assert log == [value]


def test_future_exception_is_raised_at_await(driver, machine_factory):
    future = concurrent.futures.Future()
    machine_factory(wait_for(future))
    future.set_exception(OSError("no disk"))
    with pytest.raises(OSError, match="no disk") as raised:
        driver.update()
    assert "A.run" in raised.value.__notes__[0]


def test_cancelled_future_raises_at_await(driver, machine_factory):
    future = concurrent.futures.Future()
    machine_factory(wait_for(future))
    future.cancel()
    with pytest.raises(concurrent.futures.CancelledError):
        driver.update()


def test_state_exit_does_not_cancel_awaited_future(driver, machine_factory):
    future = concurrent.futures.Future()
    machine_factory(wait_for(future)).change_state("Menu")
    assert not future.cancelled()
    future.set_exception(OSError())
    driver.update()


def test_wait_for_accepts_asyncio_task(driver, log, machine_factory):
    async def main():
        task = asyncio.create_task(asyncio.sleep(0, "fetched"))
        machine_factory(wait_for(task))
        await task
        driver.update()

    asyncio.run(main())
    assert log == ["fetched"]


def test_cancelled_asyncio_future_does_not_affect_other_entities(log):
    async def main():
        future = asyncio.get_running_loop().create_future()

        async def run(self, fsm):
            await wait_for(future)

        world = World(on_error=lambda fsm, error: log.append(type(error).__name__))
        world.add(StateMachine(None, log.make_state("A", "", run=run)))
        world.add(StateMachine(None, log.make_state("B", "update")))
        future.cancel()
        world.update(1)

    asyncio.run(main())
    assert log == ["CancelledError", "B.update"]


def test_receive_consumes_matching_kinds_before_on_message(log, machine_factory):
    fsm = machine_factory(receive("yes", "no"), hooks="on_message")
    other, matching, late = fsm.send("maybe"), fsm.send("no"), fsm.send("yes")
    assert log == ["A.on_message", matching, "A.on_message"]
    assert [msg.handled for msg in (other, matching, late)] == [False, True, False]


def test_receive_without_kinds_matches_any_message(log, machine_factory):
    fsm = machine_factory(receive(), receive())
    assert log == [fsm.send("one"), fsm.send(2)]


def test_receive_matches_event_classes_and_timers(driver, log, machine_factory):
    class Hit:
        pass

    fsm = machine_factory(receive(Hit), receive("bell"))
    hit = Hit()
    fsm.send(hit)
    fsm.set_timer("bell", 1, "dong")
    driver.update()
    assert [msg.data for msg in log] == [hit, "dong"]


def test_receive_returns_none_on_timeout(driver, log, machine_factory):
    machine_factory(receive("reply", timeout=2))
    driver.update()
    assert log == []
    driver.update()
    assert log == [None]


def test_received_message_cancels_receive_timeout(driver, log, machine_factory):
    fsm = machine_factory(receive("reply", timeout=2), sleep(5))
    reply = fsm.send("reply")
    driver.update(frames=4)
    assert log == [reply]
    driver.update()
    assert log == [reply, None]


def test_message_does_not_interrupt_sleep(driver, log, machine_factory):
    machine_factory(sleep(1), hooks="on_message").send("hello")
    assert log == ["A.on_message"]


@pytest.mark.parametrize(
    "make_awaitable", [lambda: sleep(3), lambda: receive("reply", timeout=3)], ids=["sleep", "receive"]
)
def test_wait_is_suspended_while_state_is_paused(driver, log, machine_factory, make_awaitable):
    fsm = machine_factory(make_awaitable())
    driver.update()
    fsm.push_state("Menu")
    assert not fsm.send("reply").handled
    driver.update(frames=10)
    fsm.pop_state()
    driver.update()
    assert log == []
    driver.update()
    assert log == [None]


def test_predicate_is_not_evaluated_while_state_is_paused(driver, log, machine_factory):
    fsm = machine_factory(until(lambda: log.append("evaluated")))
    fsm.push_state("Menu")
    driver.update(frames=3)
    fsm.pop_state()
    driver.update()
    assert log == ["evaluated"]


def test_receive_has_priority_between_own_edges_and_parent_edges(log):
    async def run(self, fsm):
        while True:
            log.append((await receive()).kind)

    child = log.make_state("Child", "", run=run)
    graph = Graph("order", ["parent", "away"])
    graph.nest("parent", [child])
    graph.on("parent", "outer", "away")
    graph.on(child, "inner", "away")
    fsm = StateMachine(graph=graph)
    fsm.start()
    fsm.send("outer")
    fsm.send("inner")
    assert (log, fsm.current.name) == (["outer"], "away")


def test_awaitables_use_world_time_scale(log):
    async def run(self, fsm):
        log.append(await next_frame())
        await sleep(1)
        log.append(fsm.world.time)

    world = World()
    world.add(StateMachine(None, log.make_state("A", "", run=run)))
    world.time_scale = 0
    world.update(1)
    world.time_scale = 0.5
    for _ in range(3):
        world.update(1)
    assert log == [0.5, 1.5]


def test_awaitable_can_be_shared_between_coroutines():
    one_second, wake_events = sleep(1), []

    class Sleeping(State):
        async def run(self, fsm):
            for _ in range(2):
                await one_second
                wake_events.append((fsm.world.time, fsm.id))

    world = World()
    for _ in range(2):
        world.add(StateMachine(None, Sleeping))
    for _ in range(4):
        world.update(0.5)
    assert wake_events == [(1, 0), (1, 1), (2, 0), (2, 1)]


def test_nested_coroutines_can_be_awaited(driver, log, machine_factory):
    async def double_value(depth):
        return 2 * await (double_value(depth - 1) if depth else next_frame())

    machine_factory(double_value(2))
    driver.update(0.5)
    assert log == [4.0]


@pytest.mark.parametrize("loop_is_running", [False, True])
@pytest.mark.parametrize("seconds", [0, 1])
def test_asyncio_sleep_error_suggests_fsmcore_sleep(driver, log, seconds, loop_is_running):
    async def run(self, fsm):
        await next_frame()
        await asyncio.sleep(seconds)

    async def update():
        driver.update()

    fsm = driver.create_machine(log.make_state("A", run=run))
    with pytest.raises(TypeError, match=r"fsmcore\.sleep"):
        asyncio.run(update()) if loop_is_running else driver.update()
    fsm.stop()
    assert log == ["A.enter", "A.exit"]


def test_foreign_awaitable_raises_type_error(driver, machine_factory):
    @types.coroutine
    def foreign_awaitable():
        yield "a request for another scheduler"

    machine_factory(next_frame(), foreign_awaitable())
    with pytest.raises(TypeError, match="next_frame"):
        driver.update()


@pytest.mark.parametrize("kind", ["until", "wait_for"])
def test_stop_iteration_in_awaitable_raises_runtime_error(kind):
    future = concurrent.futures.Future()
    future.set_exception(StopIteration())

    async def run_script():
        await (until(lambda: next(iter([]))) if kind == "until" else wait_for(future))

    world = World()
    world.start(run_script())
    with pytest.raises(RuntimeError, match="StopIteration"):
        world.update(1)


def test_fsmcore_awaitable_raises_under_asyncio():
    async def main():
        await sleep(1)

    with pytest.raises(RuntimeError, match=r"fsmcore"):
        asyncio.run(main())


@pytest.mark.parametrize(
    ("make_awaitable", "error"),
    [
        (lambda: sleep("1"), TypeError),
        (lambda: sleep(math.nan), ValueError),
        (lambda: sleep(math.inf), ValueError),
        (lambda: until(True), TypeError),
        (lambda: wait_for(3), TypeError),
        (lambda: receive(["a", "b"]), TypeError),
        (lambda: receive("reply", 2.0), TypeError),
        (lambda: receive("reply", timeout=math.nan), ValueError),
    ],
)
def test_invalid_argument_raises_at_call(make_awaitable, error):
    with pytest.raises(error):
        make_awaitable()


def test_until_rejects_async_predicate():
    async def is_ready():
        return False

    with pytest.raises(TypeError, match="until"):
        until(is_ready)


def test_next_frame_returns_correct_dt_under_trace_function():
    async def record_frame_dts(dts):
        while True:
            dts.append(await next_frame())

    def trace(frame, event, argument):
        return trace

    world, first, second, previous_trace = World(), [], [], sys.gettrace()
    sys.settrace(trace)
    try:
        world.start(record_frame_dts(first))
        world.update(0.5)
        world.start(record_frame_dts(second))
        world.update(0)
    finally:
        sys.settrace(previous_trace)
    world.update(0.25)
    assert (first, second) == ([0.5, 0, 0.25], [0, 0.25])
