"""Python callbacks that run alongside a swarm: observers, `update_batch`, the profiler and error handlers."""

import gc
import threading
import weakref

import pytest
from swarm_helpers import (
    Alive,
    Ant,
    Dead,
    Rest,
    Seek,
    create_ant_swarm,
    get_column,
    make_update_state,
    parametrize_compiled,
    spawn_ant_swarm,
)

from fsmcore import Graph, Profiler, State, TransitionLoopError, UsageError, World, log_transitions

np = pytest.importorskip("numpy")


def get_state_name(state):
    return state and state.name


@parametrize_compiled
def test_observer_sees_same_transitions_for_member_and_entity(compiled):
    def record_transitions(add_entity):
        world, events = World(), []
        world.observe(
            lambda fsm, old, new: events.append(
                (fsm.id, get_state_name(old), get_state_name(new), world.time, fsm.owner.hook_trace)
            )
        )
        add_entity(world)
        world.update(3)
        world.update(3)
        world.remove(0)
        return events

    graph = create_ant_swarm()[0].graph
    events = record_transitions(lambda world: create_ant_swarm(world, compiled=compiled)[0].spawn(1))
    assert events == record_transitions(lambda world: world.add(Ant(graph=graph)))
    assert [entry[1:3] for entry in events[:3]] == [(None, "Seek"), ("Seek", "Rest"), ("Rest", "Seek")]


@parametrize_compiled
@pytest.mark.parametrize("threads", [1, 2])
def test_observer_can_remove_and_spawn_members(compiled, threads):
    ants, world = create_ant_swarm(capacity=10_000, compiled=compiled, threads=threads)
    count = 4500 if compiled else 70
    ants.spawn(count, x=9.5)

    def replace_members(fsm, old, new):
        if get_state_name(new) == "Rest":
            world.remove(fsm.owner)
            world.remove(fsm.id ^ 1)
            ants.spawn(1, x=2)

    world.observe(replace_members)
    world.update(0.25)
    assert get_column(ants, "x") == [2] * (count // 2)
    assert (world.count(Seek), world.pending) == (count // 2, 0)


def test_observer_cannot_start_nested_frame():
    ants, world = create_ant_swarm()
    ants.spawn(1, x=10)
    world.observe(lambda *_: world.update(1))
    with pytest.raises(UsageError):
        world.update(0)
    assert (world.count(Rest), world.frame) == (1, 1)


def test_transitions_are_logged(caplog):
    ants, world = create_ant_swarm()
    ants.spawn(1)
    with caplog.at_level(1):
        world.observe(log_transitions)
        world.send(0, "squash")
    assert "Seek" in caplog.text and "Dead" in caplog.text


@parametrize_compiled
def test_batch_exposes_rows_ids_owners_and_swarm(compiled):
    calls = []

    class Flock(State):
        def update_batch(self, batch, dt):
            calls.append(
                (batch.swarm, list(batch.slots), list(batch.ids), [owner.id for owner in batch.owners])
            )
            if batch.swarm is not None:
                batch.swarm["hp"][batch.slots] -= dt
                batch.world.change_states(batch.ids[:1], Dead)

    graph = Graph("g", [Flock, Dead], strict=False)
    graph.nest(Flock, [Seek, Rest])
    ants, world = create_ant_swarm(graph=graph, compiled=compiled)
    world.add(Ant(graph=graph))
    ants.spawn(1, Dead)
    ants.spawn(2, x=[0, 9])
    world.update(1)
    assert calls == [(None, [0], [0], [0]), (ants, [1, 2], [2, 3], [2, 3])]
    assert (get_column(ants, "hp"), ants.mask(Dead)[:3].tolist()) == ([100, 99, 99], [True, True, False])
    world.clear()
    world.update(1)
    assert len(calls) == 2


@parametrize_compiled
def test_profiler_counts_member_hooks_transitions_and_messages(compiled):
    ants, world = create_ant_swarm(compiled=compiled)
    with Profiler(world) as profiler:
        ids = ants.spawn(50, x=9)
        world.update(0.25)
        world.update(0.5)
        world.send_many(ids[:7], "hit", 1)
        world.update(0.5)
    report = profiler.report()
    calls = {(row.state, row.hook): row.calls for row in report.hooks}
    assert [calls["Seek", hook] for hook in ("enter", "update", "exit")] == [100, 100, 50]
    assert calls["Alive", "on_message"] == 7
    transitions = {(row.source, row.target): row.count for row in report.transitions}
    assert transitions == {(None, "Seek"): 50, ("Seek", "Rest"): 50, ("Rest", "Seek"): 50}
    assert [(row.sent, row.handled) for row in report.mail] == [(7, 7)]
    rest = next(row for row in report.states if row.state == "Rest")
    assert (rest.visits, rest.mean_dwell, rest.peak_population) == (50, 1, 50)
    assert "Seek" in str(profiler)


class Failing(State):
    def update(self, ant, dt):
        ant.x += 1
        if ant.brave:
            raise ValueError("brave is set", ant.id)
        ant.x += 1


FAILING_GRAPH = Graph("failing", [Failing])


@parametrize_compiled
def test_hook_exception_does_not_affect_other_members(compiled):
    ants, world = create_ant_swarm(graph=FAILING_GRAPH, compiled=compiled)
    ants.spawn(4, brave=[False, True, True, False])
    with pytest.raises(ValueError, match="brave is set") as exc_info:
        world.update(1)
    assert (exc_info.value.args[1], get_column(ants, "x")) == (1, [2, 1, 1, 2])
    assert "Failing" in "".join(exc_info.value.__notes__)


@parametrize_compiled
@pytest.mark.parametrize("threads", [1, 2])
def test_on_error_receives_machine_of_failing_member(compiled, threads):
    failures = []
    world = World(on_error=lambda fsm, error: failures.append((fsm.id, error.args[1], world.remove(fsm))))
    ants, _ = create_ant_swarm(world, graph=FAILING_GRAPH, capacity=5000, compiled=compiled, threads=threads)
    ants.spawn(5000, brave=np.arange(5000) % 2000 == 7)
    world.update(1)
    assert failures == [(id, id, True) for id in (7, 2007, 4007)]
    assert get_column(ants, "x") == [2] * 4997


@parametrize_compiled
def test_transition_loop_raises_error_naming_its_states(compiled):
    graph = Graph("g", ["calm", "ping", "pong"])
    graph.on("calm", "go", "ping")
    graph.always("ping", "pong")
    graph.always("pong", "ping")
    ants, world = create_ant_swarm(graph=graph, compiled=compiled)
    ants.spawn(2)
    with pytest.raises(TransitionLoopError, match=r"ping.*pong|pong.*ping"):
        world.send(0, "go")
    world.update(1)
    assert (len(ants), world.count("calm")) == (2, 1)


def test_threads_match_single_thread_and_exit_with_world():
    def run_simulation(threads):
        ants, world = create_ant_swarm(capacity=20_000, threads=threads)
        rng = np.random.default_rng(1)
        ids = ants.spawn(20_000, x=rng.uniform(0, 10, 20_000), rest=rng.uniform(0, 1, 20_000))
        ants["friend"] = rng.permutation(ids)
        for _ in range(20):
            world.send_many(ids[::7], "poke", each=rng.uniform(0, 0.3, len(ids[::7])))
            world.update(0.1)
        return [array.tolist() for array in (ants.ids, ants.state, ants["x"], ants["hp"], ants["hook_trace"])]

    gc.collect()
    initial_threads = {*threading.enumerate()}
    assert run_simulation(1) == run_simulation(3)
    gc.collect()
    for thread in {*threading.enumerate()} - initial_threads:
        thread.join(20)
        assert not thread.is_alive()


@pytest.mark.slow
@parametrize_compiled
def test_unreferenced_world_and_graph_are_freed(compiled):
    def create_weak_references():
        class Local(Ant):
            pass

        def update(self, ant, dt):
            ant.x += self.field[0] + captured.speed
            ant.change_state(captured)

        captured = make_update_state(update, speed=2.0)()
        captured.field = np.ones(3)
        ants, world = spawn_ant_swarm(captured, entity=Local, compiled=compiled)
        world.send(0, "later", delay=9)
        world.update(1)
        assert get_column(ants, "x") == [3]
        objects = {"swarm": ants, "world": world, "graph": ants.graph, "state": captured, "class": Local}
        return {label: weakref.ref(obj) for label, obj in (objects | {"array": captured.field}).items()}

    references = create_weak_references()
    gc.collect()
    gc.collect()  # The first collection only empties Numba's weak caches.
    assert [label for label, reference in references.items() if reference() is not None] == []


def test_members_allocate_no_gc_tracked_objects():
    ants, world = create_ant_swarm(capacity=50_000)
    gc.collect()
    initial_count = len(gc.get_objects())
    world.send_many(ants.spawn(50_000, Rest), "hit", delay=5)
    world.update(2)
    assert len(gc.get_objects()) - initial_count < 100
    assert world.count(Alive) == 50_000


def test_profiler_counts_match_on_one_and_two_threads():
    def collect_counts(threads):
        ants, world = create_ant_swarm(capacity=10_000, threads=threads)
        with Profiler(world) as profiler:
            ids = ants.spawn(10_000, x=np.arange(10_000) % 10)
            for _ in range(12):
                world.send_many(ids[::7], "hit", 1)
                world.update(0.25)
        report = profiler.report()
        return (
            {(row.state, row.hook): row.calls for row in report.hooks},
            {(row.source, row.target): row.count for row in report.transitions},
            {row.state: (row.visits, row.peak_population) for row in report.states},
            [(row.sent, row.handled) for row in report.mail],
        )

    calls, transitions, _, messages = baseline = collect_counts(1)
    assert baseline == collect_counts(2)
    assert calls["Seek", "exit"] == transitions["Seek", "Rest"] > 5000
    assert messages == [(12 * 1429, 12 * 1429)]
