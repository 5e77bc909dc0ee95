"""Procedures, coroutine states and scripts."""

from concurrent.futures import Future
from typing import assert_type

from fsmcore import Message, Procedure, State, Task, World, next_frame, receive, sleep, until, wait_for


class Patcher:
    def __init__(self) -> None:
        self.size: Future[int] = Future()
        self.done = False


class Download(State[Patcher]):
    async def run(self, patcher: Patcher) -> None:
        await sleep(1)
        assert_type(await next_frame(), float)
        await until(lambda: not patcher.done)
        assert_type(await wait_for(patcher.size), int)
        assert_type(await receive("retry", timeout=1), Message | None)
        assert_type(await receive("go"), Message)


def reset_status(patcher: Patcher) -> None:
    patcher.done = False


async def verify(patcher: Patcher) -> None:
    await sleep(0.5)


def raise_error(patcher: Patcher, error: Exception) -> None:
    raise error


patcher = Patcher()
procedure = Procedure(
    [reset_status, Download, Download(), verify],
    patcher,
    on_finished=lambda owner: assert_type(owner, Patcher),
    on_failed=raise_error,
)
assert_type(procedure.owner, Patcher)
procedure.start()
assert_type(procedure.index, int)
assert_type(procedure.back(), bool)
procedure.stop()


async def get_count() -> int:
    await sleep(1)
    return 3


async def run_cutscene() -> str:
    return str(assert_type(await world.start(get_count()), int))


world = World()
task = assert_type(world.start(run_cutscene()), Task[str])
for _ in range(3):
    world.update(1)
assert assert_type(task.result(), str) == "3"
