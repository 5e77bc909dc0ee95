"""An awaitable that is discarded without `await` emits a `RuntimeWarning`, as a coroutine does."""

import gc
import subprocess
import sys
import warnings
from concurrent.futures import Future

import pytest

from fsmcore import Entity, State, World, next_frame, receive, sleep, until, wait_for


def create_finished_future():
    future = Future()
    future.set_result(None)
    return future


FACTORIES = {
    "sleep": lambda: sleep(0),
    "next_frame": next_frame,
    "until": lambda: until(lambda: True),
    "wait_for": lambda: wait_for(create_finished_future()),
    "receive": lambda: receive(timeout=0),
}
for_each_function = pytest.mark.parametrize("name", FACTORIES)


@pytest.fixture
def caught_warnings():
    gc.collect()
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always")
        yield records


def start_run(run):
    world = World()
    return world, world.add(Entity(type("Wait", (State,), {"run": run})))


@for_each_function
def test_each_discarded_awaitable_warns_at_its_line(name, caught_warnings):
    async def run(self, entity):
        for _ in range(3):
            FACTORIES[name]()
            await FACTORIES[name]()

    world, _ = start_run(run)
    for _ in range(4):
        world.update(1)
    assert [(warning.category, warning.filename, warning.lineno) for warning in caught_warnings] == [
        (RuntimeWarning, __file__, run.__code__.co_firstlineno + 2)
    ] * 3
    assert f"{name}() was never awaited" in str(caught_warnings[0].message)


@for_each_function
def test_stored_and_reused_awaitables_do_not_warn(name, caught_warnings):
    frames = []

    async def run(self, entity):
        first = FACTORIES[name]()
        await first
        second = FACTORIES[name]()
        for wait in (first, second, first):
            await wait
            frames.append(entity.world.frame)

    world, _ = start_run(run)
    for _ in range(5):
        world.update(1)
    assert (frames, caught_warnings) == ([2, 3, 4], [])


@for_each_function
def test_awaitable_does_not_warn_if_state_exits_before_await(name, caught_warnings):
    async def run(self, entity):
        later = FACTORIES[name]()
        await sleep(100)
        await later

    world, entity = start_run(run)
    world.remove(entity)
    gc.collect()
    assert caught_warnings == []


@for_each_function
def test_closed_awaitable_does_not_warn(name, caught_warnings):
    FACTORIES[name]().close()
    assert caught_warnings == []


def test_discarded_task_does_not_warn(caught_warnings):
    async def run_script():
        await next_frame()

    world = World()
    world.start(run_script())
    world.update(1)
    gc.collect()
    assert caught_warnings == []


def test_module_level_awaitable_does_not_warn_at_interpreter_exit():
    program = "import fsmcore; PAUSE = fsmcore.sleep(1)"
    result = subprocess.run([sys.executable, "-W", "error", "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
