"""Tests for memory leaks from entity churn, reference cycles, and classes or graphs created at run time."""

import gc
import os
import subprocess
import sys
import weakref
from contextlib import suppress

import pytest
from api_fuzzer import ApiFuzzer

from fsmcore import Entity, Graph, History, Procedure, State, StateMachine, World, receive, sleep

# Set FSMCORE_CHURN=10000000 for the long version of the churn test.
CHURN_COUNT = int(os.environ.get("FSMCORE_CHURN", 20_000))


class Waiting(State):
    def enter(self, unit):
        unit.fsm.set_timer("soon", 0.01, unit)
        unit.fsm.set_timer("never", 1e6, unit, repeat=True)

    def on_message(self, unit, msg):
        unit.change_state(Sleeping)


class Sleeping(State):
    interval = 0.01

    def update(self, unit, dt):
        unit.fsm.push_state(Waiting)

    async def run(self, unit):
        await sleep(1e6)


def count_allocated_blocks():
    gc.collect()
    gc.collect()  # On free-threaded builds, the first collection defers some frees to the second.
    return sys.getallocatedblocks()


def get_reference_counts(objects):
    """Return the reference counts of `objects`, clamped to 2**30 so that immortal objects compare equal."""
    return [min(sys.getrefcount(obj), 2**30) for obj in objects]


def assert_no_leak(workload, *watched):
    """Assert that `workload(8)` leaks no memory and no references to `watched`, after two warm-up calls."""
    workload(1)
    workload(1)
    before = count_allocated_blocks(), get_reference_counts(watched)
    workload(8)
    assert count_allocated_blocks() - before[0] < 300
    assert get_reference_counts(watched) == before[1]


@pytest.mark.slow
def test_entity_and_timer_churn_does_not_leak():
    world, payload = World(), object()

    def churn_entities(scale):
        for _ in range(scale * CHURN_COUNT // 1000):
            units = [world.add(Entity(Waiting)) for _ in range(100)]
            for unit in units:
                world.subscribe(unit, unit.id)
                world.send(unit, "late", payload, delay=1e5)
                world.send(unit.id + 10**9, "undeliverable", payload, delay=1e5).cancel()
            world.update(0.02)
            world.update(0.02)
            world.clear()

    assert_no_leak(churn_entities, payload, world, Waiting, Sleeping, "late")
    assert (world.pending, world.capacity) == (0, 200)


@pytest.mark.slow
def test_fuzzed_api_calls_do_not_leak():
    def run_workload(scale):
        for seed in range(scale):
            fuzzer = ApiFuzzer(seed % 2)
            for _ in range(150):
                fuzzer.run_top_level(fuzzer.run_random_operation)
                fuzzer.run_top_level(fuzzer.run_frame, 0.05)
            fuzzer.shut_down()

    run_workload(2)
    assert_no_leak(run_workload, State)


@pytest.mark.slow
def test_snapshot_and_failed_restore_do_not_leak():
    world = World()
    for _ in range(20):
        world.add(Entity(Waiting))

    def save_and_restore(scale):
        for _ in range(scale * 20):
            world.restore(world.snapshot())
            with suppress(Exception):
                world.restore(world.snapshot() | {"lag": None})

    assert_no_leak(save_and_restore, world, world[0])


def test_cancel_frees_payload_immediately():
    world, payload = World(), set()
    payload_ref, msg = weakref.ref(payload), world.send(1, "x", payload, delay=1)
    del payload
    msg.cancel()
    assert payload_ref() is None


async def hold_references(*objects):
    await sleep(1e6)


class Holding(State):
    async def run(self, unit):
        await receive()


CYCLES = {
    "payload": lambda world, unit: world.send(unit, "x", world, delay=1),
    "many payloads": lambda world, unit: [world.send(9, "x", [world], delay=n) for n in range(1, 99)],
    "kind": lambda world, unit: world.send(unit, type("Kind", (), {"world": world}), delay=1),
    "posted": lambda world, unit: world.post(unit, "x", world),
    "frozen timer": lambda world, unit: (unit.fsm.set_timer("x", 1, world), unit.fsm.push_state(Holding)),
    "listener": lambda world, unit: world.subscribe(lambda msg: world, "x"),
    "observers": lambda world, unit: (world.observe(lambda *_: world), unit.fsm.observe(lambda *_: world)),
    "handlers": lambda world, unit: setattr(world, "on_error", lambda *_: world),
    "run": lambda world, unit: unit.change_state(Holding),
    "script": lambda world, unit: world.start(hold_references(world)),
    "procedure": lambda world, unit: world.add(
        Procedure([lambda _: hold_references(world)], on_finished=world.remove)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("create_cycle", CYCLES.values(), ids=CYCLES)
def test_reference_cycles_are_collected(create_cycle):
    class Token:
        """A sentinel whose reference count reveals a leaked cycle. A weak reference is cleared either way."""

    token = Token()
    world = World()
    unit = world.add(Entity(Waiting))
    unit.token = token
    create_cycle(world, unit)
    initial_refcount = sys.getrefcount(token)
    del world, unit
    gc.collect()
    gc.collect()
    assert sys.getrefcount(token) == initial_refcount - 1


@pytest.mark.parametrize("shared", [True, False])
def test_dynamic_classes_and_graphs_are_collected_while_world_is_alive(shared):
    world = World()

    def run_workload():
        hooks = {"update": lambda *_: graph, "shared": shared}
        Outer, Inner = type("Outer", (State,), hooks), type("Inner", (State,), {"update_batch": lambda *_: 0})
        graph = Graph("made", [Outer, "away"])
        graph.nest(Outer, [Inner])
        graph.after(Outer, 0.1, "away")
        graph.when("away", lambda fsm: graph, History(Outer))
        fsm = world.add(StateMachine(graph=graph))
        for _ in range(3):
            world.update(0.1)
        world.remove(fsm)
        world.update(0.1)
        return [weakref.ref(obj) for obj in (Outer, Inner, graph, fsm)]

    refs = run_workload()
    gc.collect()
    assert [ref() for ref in refs] == [None] * 4


CHAINS = {
    "messages": (500_000, "link = world.send(0, 'x', link)"),
    "machines": (500_000, "link = StateMachine(link or 1)"),
    "tasks": (500_000, "link = world.start(return_value(link))"),
    "worlds": (400_000, "link = World(on_error=None if link is None else link.update)"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("length", "step"), CHAINS.values(), ids=CHAINS)
def test_long_reference_chain_is_freed_without_stack_overflow(length, step):
    program = f"""
from fsmcore import *
async def return_value(value): return value
import gc; gc.disable()
world, link = World(), None
for _ in range({length}): {step}
del link
print("freed")
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("freed\n", "")
