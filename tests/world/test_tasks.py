"""Tests of `World.start` and `Task`, which run scripts: coroutines that no state owns."""

import gc
import weakref

import pytest
from hook_log import HookLog

from fsmcore import (
    Entity,
    State,
    StateMachine,
    Task,
    TaskCancelledError,
    UsageError,
    World,
    next_frame,
    receive,
    sleep,
    wait_for,
)


@pytest.fixture
def log():
    return HookLog()


@pytest.fixture
def world():
    return World()


async def return_after_delay(value, delay):
    await sleep(delay)
    return value


async def fail_after_delay(delay):
    await sleep(delay)
    raise KeyError("lost")


async def log_result(log, awaitable):
    try:
        log.append(await awaitable)
    except Exception as error:
        log.append(type(error))
    finally:
        log.append("finally")


def test_start_runs_script_synchronously_until_first_await(world, log):
    async def run_script():
        log.append("began")
        return await return_after_delay(7, delay=2)

    task = world.start(run_script())
    world.update(1)
    assert (log, task.done) == (["began"], False)
    with pytest.raises(UsageError, match="still running"):
        task.result()
    world.update(1)
    assert (task.done, task.result(), task.cancel(), world.pending) == (True, 7, False, 0)


def test_script_without_await_is_done_when_start_returns(world):
    async def run_script():
        return 7

    assert world.start(run_script()).result() == 7


def test_world_references_script_until_it_finishes(world, log):
    script = log_result(log, sleep(1))
    script_ref = weakref.ref(script)
    world.start(script)
    del script
    gc.collect()
    world.update(1)
    assert (log, script_ref()) == ([None, "finally"], None)


def test_scripts_with_equal_deadlines_resume_in_sleep_order(world, log):
    for number in range(3):
        world.start(log_result(log, return_after_delay(number, delay=1)))
    world.update(1)
    assert log == [0, "finally", 1, "finally", 2, "finally"]


def test_script_started_during_frame_first_resumes_in_next_frame(world, log):
    async def start_inner_script():
        await next_frame()
        world.start(log_result(log, next_frame()))

    world.start(start_inner_script())
    world.update(1)
    assert log == []
    world.update(2)
    assert log == [2.0, "finally"]


def test_cancel_runs_finally_block_immediately(world, log):
    task = world.start(log_result(log, sleep(1)))
    assert [task.cancel(), task.cancel(), task.done] == [True, False, True]
    assert (log, world.pending) == (["finally"], 0)
    with pytest.raises(TaskCancelledError):
        task.result()


def test_self_cancelled_script_ends_at_next_await(world, log):
    async def run_script():
        await next_frame()
        log.append(task.cancel())
        await log_result(log, next_frame())

    task = world.start(run_script())
    world.update(1)
    assert (log, task.done) == ([True, "finally"], True)


def test_script_can_cancel_task_due_in_same_frame(world, log):
    async def cancel_task():
        await sleep(1)
        cancelled_task.cancel()

    world.start(cancel_task())
    cancelled_task = world.start(log_result(log, return_after_delay("never", delay=1)))
    world.update(1)
    assert log == ["finally"]


def test_cancel_reports_await_in_finally_block(world):
    async def run_script():
        try:
            await sleep(1)
        finally:
            await sleep(1)

    task = world.start(run_script())
    with pytest.raises(UsageError, match="finally"):
        task.cancel()
    assert (task.done, world.pending) == (True, 0)


def test_script_exception_is_raised_by_update_and_result(world, log):
    task = world.start(fail_after_delay(delay=1))
    world.start(log_result(log, sleep(1)))
    with pytest.raises(KeyError) as raised:
        world.update(1)
    assert "fail" in raised.value.__notes__[0]
    assert log == [None, "finally"]
    with pytest.raises(KeyError) as raised_again:
        task.result()
    assert raised_again.value is raised.value


def test_on_error_receives_script_exception_without_machine(log):
    world = World(on_error=lambda fsm, error: log.append((fsm, type(error))))
    world.start(fail_after_delay(delay=1))
    world.update(1)
    assert log == [(None, KeyError)]


def test_exception_before_first_await_is_raised_by_start(world):
    async def run_script():
        raise KeyError

    with pytest.raises(KeyError):
        world.start(run_script())
    world.update(1)


@pytest.mark.parametrize("wrap", [lambda task: task, wait_for], ids=["await", "wait_for"])
def test_multiple_scripts_can_await_one_task(world, log, wrap):
    task = world.start(return_after_delay((1, 2), delay=2))
    for _ in range(2):
        world.start(log_result(log, wrap(task)))
    world.update(1)
    assert log == []
    world.update(1)
    world.update(0)
    assert log == [(1, 2), "finally"] * 2


def test_awaiting_finished_task_returns_result_immediately(world, log):
    task = world.start(return_after_delay(7, delay=0))
    world.update(1)
    world.start(log_result(log, task))
    assert log == [7, "finally"]


def test_wait_for_finished_task_takes_one_frame(world, log):
    task = world.start(return_after_delay(7, delay=0))
    world.update(1)
    world.start(log_result(log, wait_for(task)))
    assert log == []
    world.update(1)
    assert log == [7, "finally"]


def test_awaiting_cancelled_task_raises(world, log):
    task = world.start(return_after_delay(7, delay=9))
    world.start(log_result(log, task))
    task.cancel()
    world.update(1)
    assert log == [TaskCancelledError, "finally"]


def test_awaiting_failed_task_raises_its_exception(world, log):
    world.on_error = lambda fsm, error: None
    world.start(log_result(log, world.start(fail_after_delay(delay=1))))
    world.update(1)
    world.update(1)
    assert log == [KeyError, "finally"]


def test_task_outlives_state_that_started_and_awaited_it(world, log):
    async def run(self, fsm):
        await world.start(log_result(log, return_after_delay("rang", delay=2)))

    world.remove(world.add(StateMachine(None, log.make_state("A", run=run))))
    world.update(2)
    assert log == ["A.enter", "A.exit", "rang", "finally"]


def test_change_state_from_script_is_immediate(world, log):
    async def run_script():
        await next_frame()
        fsm.change_state(log.make_state("B"))
        log.append("after")

    fsm = world.add(StateMachine(None, log.make_state("A")))
    world.start(run_script())
    world.update(1)
    assert log == ["A.enter", "A.exit", "B.enter", "after"]


def test_receive_is_rejected_in_script(world):
    async def run_script():
        await receive("hello")

    with pytest.raises(TypeError, match="no mailbox"):
        world.start(run_script())


def test_start_requires_unstarted_coroutine(world):
    with pytest.raises(TypeError, match="coroutine"):
        world.start(return_after_delay)
    script = return_after_delay(1, delay=1)
    task = world.start(script)
    with pytest.raises(UsageError, match="started already"):
        world.start(script)
    world.update(1)
    assert task.result() == 1


def test_task_cannot_be_constructed_directly():
    with pytest.raises(TypeError, match=r"world\.start"):
        Task()


async def raise_connection_error():
    await sleep(1)
    raise ConnectionError


async def catch_connection_error(awaitable):
    try:
        await awaitable
    except ConnectionError:
        return "caught"


@pytest.mark.parametrize("wrap", [lambda task: task, wait_for])
def test_exception_caught_by_awaiter_is_not_reported(wrap):
    world = World()
    catching_task = world.start(catch_connection_error(wrap(world.start(raise_connection_error()))))
    world.update(1)
    world.update(1)
    assert catching_task.result() == "caught"


def test_exception_propagated_by_awaiter_is_reported_once():
    async def await_task(task):
        await task

    errors = []
    world = World(on_error=lambda fsm, error: errors.append(type(error)))
    world.start(await_task(world.start(raise_connection_error())))
    world.update(1)
    world.update(1)
    assert errors == [ConnectionError]


@pytest.mark.parametrize("outcome", ["resumes", "is removed"])
def test_exception_report_is_deferred_while_awaiter_is_paused(outcome):
    class Catching(State):
        async def run(self, owner):
            events.append(await catch_connection_error(task))

    events = []
    world = World(on_error=lambda fsm, error: events.append("reported"))
    task = world.start(raise_connection_error())
    fsm = world.add(Entity(Catching)).fsm
    fsm.push_state(State())
    world.update(2)
    assert events == []
    fsm.pop_state() if outcome == "resumes" else world.remove(fsm)
    world.update(1)
    assert events == ["caught" if outcome == "resumes" else "reported"]
