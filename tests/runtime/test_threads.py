"""Tests that threads sharing a world get an error or a consistent result, and that worlds are isolated."""

import gc
import os
import random
import subprocess
import sys
import sysconfig
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from fsmcore import (
    Entity,
    FsmError,
    Graph,
    History,
    State,
    StateMachine,
    UsageError,
    World,
    next_frame,
    services,
)

# Set FSMCORE_STRESS=100 for the long version of the stress tests.
ITERATION_COUNT = 4000 * int(os.environ.get("FSMCORE_STRESS", 1))


@pytest.fixture(autouse=True)
def short_switch_interval():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def run_concurrently(function, thread_count=3):
    barrier = threading.Barrier(thread_count)

    def run_after_barrier(index):
        barrier.wait()
        return function(index)

    with ThreadPoolExecutor(thread_count) as pool:
        return list(pool.map(run_after_barrier, range(thread_count)))


def make_states():
    """Return new state classes and their graph, so that threads race to populate the empty hook caches."""

    class Counted(State):
        def enter(self, unit):
            unit.log.append(1)

        def exit(self, unit):
            unit.log.append(-1)

    class Walk(Counted):
        def update(self, unit, dt):
            unit.fsm.set_timer("go", 0.02, [unit])

        def on_message(self, unit, msg):
            unit.change_state(Think)

    class Think(Counted):
        interval, shared = 0.03, False

        def update(self, unit, dt):
            unit.change_state(Swarm)

    class Swarm(Counted):
        def update_batch(self, batch, dt):
            batch.world.change_states(batch.ids[:2], Cast)

    class Cast(Counted):
        restart_on_load = True

        async def run(self, unit):
            await next_frame()
            unit.change_state(Walk)

    graph = Graph("g", ["body", Cast], strict=False)
    graph.nest("body", [Walk, Think, Swarm])
    graph.after(Swarm, 0.05, Cast)
    graph.on(Cast, "go", History("body"))
    return [Walk, Think, Swarm, Cast], graph


class Unit(Entity):
    def __init__(self, states, graph):
        super().__init__(states[0], graph=graph)
        self.log = []


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free-threaded Python")
def test_import_keeps_gil_disabled():
    program = "import sys, fsmcore; print(sys._is_gil_enabled())"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "False\n"


def test_second_thread_cannot_update_world_during_frame():
    class Waiting(State):
        def update(self, fsm, dt):
            with ThreadPoolExecutor(1) as pool, pytest.raises(UsageError, match=r"world\.post"):
                pool.submit(world.update, dt).result()

    world = World()
    world.add(Entity(Waiting))
    world.update(0.1)
    assert world.frame == 1


def test_concurrent_worlds_sharing_classes_match_single_threaded_run():
    for _ in range(ITERATION_COUNT // 400):
        states, graph = make_states()

        def run_world(index, states=states, graph=graph):
            world = World()
            units = [world.add(Unit(states, graph if n % 2 else None)) for n in range(8)]
            for _ in range(40):
                world.update(0.016)
                states[0].patched = index  # Modifying the class invalidates its hook cache in every thread.
            return [(unit.log, unit.fsm.current.name) for unit in units]

        assert run_concurrently(run_world) == [run_world(0)] * 3
        assert len(set(map(id, run_concurrently(lambda _, states=states: services.get(states[0]))))) == 1


def test_graph_shared_by_threads_is_freed_with_its_last_reference():
    class Cycling(State):
        def update(self, fsm, dt):
            if fsm.id == 0:
                frame_barrier.wait(60)
            if fsm.id == 25 and fsm.world.frame == 2:
                gc.collect()
            fsm.send("go")

    def run_world(graph):
        world = World()
        machines = [world.add(StateMachine(graph=graph)) for _ in range(50)]
        for _ in range(5):
            world.update(0.016)
        return machines[-1]

    frame_barrier, states = threading.Barrier(3), [Cycling() for _ in range(3)]
    for state, name in zip(states, "ABC", strict=True):
        state.name = name
    graphs = [Graph("g", states)]
    for source, target in ("AB", "BC", "CA"):
        graphs[0].on(source, "go", target)
    machines, first_state_ref = run_concurrently(lambda _: run_world(graphs[0])), weakref.ref(states[0])
    del state, states[:], graphs[:]
    gc.collect()
    assert [fsm.send("go").handled and fsm.current for fsm in machines] == [first_state_ref()] * 3
    del machines[:]
    gc.collect()
    assert first_state_ref() is None


def test_concurrent_calls_on_one_world_leave_it_consistent():
    states, graph = make_states()
    world, units, messages = World(), [], []

    def spawn_unit(choose):
        units.append(unit := Unit(states, choose([None, graph])))
        world.add(unit)

    operations = [
        lambda choose: world.update(0.016),
        lambda choose: world.update(0.016),
        lambda choose: len(world) < 12 and spawn_unit(choose),
        lambda choose: world.remove(choose(units[-20:])),
        lambda choose: choose(units[-12:]).change_state(choose(states), clear_stack=True),
        lambda choose: choose(units[-12:]).fsm.push_state(choose(states)),
        lambda choose: choose(units[-12:]).fsm.pop_state(),
        lambda choose: choose(range(8)) or choose(units[-12:]).fsm.start(),
        lambda choose: messages.append(
            world.send(choose(units[-12:]), "go", [1], delay=choose([0, 0.01, 9]))
        ),
        lambda choose: (choose(messages[-30:]).cancel(), repr(choose(messages[-30:]))),
        lambda choose: (world.subscribe(choose(units[-12:]), "go"), world.publish("go")),
        lambda choose: [(repr(unit.fsm), unit.fsm.previous, unit.fsm.message) for unit in world],
        lambda choose: (world.count(choose(states)), world.in_state(choose(states))),
        lambda choose: choose(range(8)) or world.snapshot(),
    ]
    spawn_unit(lambda choices: None)
    messages.append(world.send(0, "go"))

    def run_random_operations(index):
        choose = random.Random(index).choice
        for _ in range(ITERATION_COUNT):
            try:
                choose(operations)(choose)
            except FsmError:
                continue

    run_concurrently(run_random_operations)
    assert all(unit.fsm.message is None for unit in units)
    world.update(0.016)
    world.clear()
    world.update(10)
    for unit in units:
        unit.fsm.stop()
    assert (len(world), world.pending) == (0, 0)
    assert {sum(unit.log) for unit in units} == {0}


def test_message_nesting_depth_is_tracked_per_thread():
    thread_count, depth = 12, 150
    depth_barrier = threading.Barrier(thread_count, timeout=30)

    class Echo(State):
        def on_message(self, fsm, msg):
            return fsm.send("deeper", msg.data - 1).handled if msg.data else depth_barrier.wait() >= 0

    def send_nested(_):
        return World().add(StateMachine(None, Echo)).send("deeper", depth).handled

    with ThreadPoolExecutor(thread_count) as pool:
        assert list(pool.map(send_nested, range(thread_count))) == [True] * thread_count
