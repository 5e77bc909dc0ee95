"""Tests that the core stays consistent when user code, such as a finalizer, re-enters it mid-operation."""

import asyncio
import subprocess
import sys

import numpy as np
import pytest
from hook_log import HookLog

from fsmcore import Entity, Graph, History, SnapshotError, StateMachine, World, sleep


class FinalizerToken:
    def __init__(self, finalizer):
        self.finalizer = finalizer

    def __del__(self):
        self.finalizer()


def test_payload_finalizer_can_cancel_next_due_message():
    async def run(self, owner):
        await sleep(1)
        log.append("woke")

    log, world = HookLog(), World(on_undelivered=lambda msg: log.append("undelivered"))
    world.send(world.add(Entity()), "x", FinalizerToken(lambda: world.remove(1)), delay=0.5)
    world.send(world.add(Entity(log.make_state("Think", "exit", run=run))), "y", delay=0.6)
    world.update(1)
    assert (log, world.pending) == (["Think.exit", "undelivered"], 0)


def test_state_finalizer_can_remove_next_entity_in_frame():
    log, world = HookLog(), World()
    Idle = log.make_state("Idle", "")

    def release_state(unit, dt):
        unit.change_state(Idle)
        unit.change_state(Idle())

    first = log.make_state("First", "", update=release_state)()
    first.token = FinalizerToken(lambda: world.remove(1))
    world.add(Entity(Idle)).change_state(first)
    world.add(Entity(log.make_state("Second", "update exit")))
    del first
    world.update(0.1)
    assert log == ["First.update", "Second.exit"]


def test_timer_set_by_finalizer_during_transition_belongs_to_new_state():
    graph = Graph("g", ["P", "Q"], strict=False)
    graph.nest("P", ["a"])
    fsm, timers, old = StateMachine(graph=graph), [], HookLog().make_state("Old")()
    old.token = FinalizerToken(lambda: timers.append(fsm.set_timer("t", 1)))
    fsm.start(old)
    del old
    fsm.change_state("Q")
    fsm.change_state("P")
    assert len(fsm.snapshot()["messages"]) == 1
    fsm.change_state("Q")
    assert not timers[0].pending


def test_restore_is_rejected_in_hook_of_machine_that_added_itself():
    world = World()
    snapshot = world.snapshot()
    Load = HookLog().make_state("Load", enter=lambda fsm: (world.add(fsm), world.restore(snapshot)))
    with pytest.raises(SnapshotError, match="inside a frame"):
        StateMachine(initial=Load).start()
    assert len(world) == 1


def test_cancelled_repeating_message_can_be_forwarded_during_transition():
    log, world = HookLog(), World()
    Unit = log.make_state("Unit", "", on_message=lambda unit, msg: (msg.cancel(), app.handle_message(msg)))
    world.send(world.add(Entity(Unit)), "tick", delay=1, repeat=True)
    app = Entity(log.make_state("Play", "on_message", enter=lambda app: world.update(1)))
    app.fsm.start()
    assert (log, world.pending) == (["Play.enter", "Unit.on_message", "Play.on_message"], 0)


def test_add_tolerates_id_conversion_that_stops_machine():
    class Id:
        def __index__(self):
            fsm.stop()
            return 3

    graph = Graph("g", ["P"])
    graph.nest("P", ["a"])
    fsm = StateMachine(graph=graph)
    fsm.start()
    assert World().add(fsm, Id()).is_in("a")


def test_self_referential_history_default_is_rejected():
    graph, history = Graph("g", ["P"], strict=False), History("P")
    graph.nest("P", ["a"])
    history.default = history
    with pytest.raises(TypeError, match="A state is"):
        StateMachine(graph=graph).change_state(history)


def test_oversized_id_array_raises_memory_error():
    with pytest.raises(MemoryError):
        World().send_many(np.broadcast_to(np.int8(0), 2**62), "x")


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_script_that_suppresses_unsupported_await_error_is_aborted():
    async def run_script():
        while True:
            try:
                await asyncio.sleep(0)
            except TypeError:
                continue

    with pytest.raises(TypeError, match=r"fsmcore\.sleep"):
        World().start(run_script())


def test_batch_merges_members_from_high_and_low_slots():
    batch_slots, world = [], World()
    Swarm = HookLog().make_state(
        "Swarm", "", update_batch=lambda batch, dt: batch_slots.append(list(batch.slots))
    )
    Call = HookLog().make_state("Call", "", update=lambda unit, dt: world.change_states([5, 9000], Swarm))
    for _ in range(20_000):
        world.add(StateMachine())
    world.change_states([19_999], Swarm)
    world.update(0.1)
    world.change_states([0], Call)
    world.update(0.1)
    world.update(0.1)
    assert batch_slots == [[19_999], [19_999], [5, 9000, 19_999]]


RECURSIVE_PROGRAMS = {
    "standalone machines": """
class Sub(State):
    def enter(self, fsm): StateMachine(initial=Sub, global_state=Sub).start()
StateMachine(initial=Sub).start()
""",
    "on_finished": "sys.setrecursionlimit(10**5); Procedure([], on_finished=lambda p: p.start()).start()",
}


@pytest.mark.parametrize("program", RECURSIVE_PROGRAMS.values(), ids=RECURSIVE_PROGRAMS)
def test_unbounded_start_recursion_raises_recursion_error(program):
    prelude = "import sys; from fsmcore import *; sys.excepthook = lambda kind, *_: print(kind.__name__)\n"
    result = subprocess.run(
        [sys.executable, "-c", prelude + program], capture_output=True, text=True, timeout=60
    )
    assert result.stdout == "RecursionError\n"
