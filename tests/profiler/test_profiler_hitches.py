"""Profiling of population peaks, gaps between frames and bulk calls."""

import gc
import json
import random
from collections import Counter

import pytest
from profiler_helpers import Stopwatch, disable_automatic_gc, get_call_counts

from fsmcore import Choice, Entity, Graph, Profiler, State, Swarm, World


class Calm(State):
    pass


class Panic(State):
    pass


class Ant(Entity):
    x: float = 0.0


def get_populations(profiler):
    return {row.state: (row.population, row.peak_population) for row in profiler.report().states}


def test_peak_population_between_frames_is_exact():
    world = World()
    ids = [world.add(Entity(Calm)).id for _ in range(5000)]
    with Profiler(world) as profiler:
        world.update(0.1)
        world.change_states(ids[:4321], Panic)
        world.change_states(ids[7:], Calm)
        world.update(0.1)
    assert get_populations(profiler) == {"Calm": (4993, 5000), "Panic": (7, 4321)}


def test_peak_population_sums_swarm_members_and_entities():
    pytest.importorskip("numpy")
    graph = Graph("ant", [Calm, Panic], strict=False)
    graph.after(Panic, 0.01, Calm)
    world = World()
    with Profiler() as profiler:
        ids = Swarm(world, Ant, graph, capacity=5000, compiled=False).spawn(5000)
        world.add(Ant(Panic))
        world.change_states(ids[:3000], Panic)
        world.update(1)
        world.remove_many(ids[:10])
        world.update(1)
    assert get_populations(profiler) == {"Calm": (4990, 5000), "Panic": (1, 3001)}
    assert profiler.report().population[-1].states == {"Calm": 4990, "Panic": 1}
    assert get_call_counts(profiler) == {"Swarm.spawn": 1, "World.change_states": 1, "World.remove_many": 1}


@pytest.mark.parametrize("seed", range(30))
def test_peaks_track_nesting_stack_rollback_and_graph_replacement(seed):
    def build_graph(leaves):
        graph = Graph("any", ["A", "B"], strict=False)
        graph.nest("B", leaves)
        return graph

    rng, graph, world, peaks = random.Random(seed), build_graph(["C", "D"]), World(), Counter()
    for _ in range(5):
        world.add(Entity(graph=graph))
    saved, counts = world.checkpoint(), []

    def count_states():
        return Counter(state.name for entity in world for state in entity.fsm.active)

    def add_running_entity():
        entity = Entity(graph=graph)
        entity.fsm.start()
        world.add(entity)

    def replace_graph():
        nonlocal saved
        graph.replace(build_graph(["C", rng.choice("DE")]))
        world.update(0.1)
        counts.append(count_states())
        saved = world.checkpoint()

    with Profiler(rng.choice([None, world])) as profiler:
        world.update(0.1)
        for _ in range(60):
            peaks |= count_states()
            fsm = rng.choice(list(world)).fsm
            rng.choice(
                [
                    lambda fsm=fsm: fsm.change_state(rng.choice("ABC")),
                    lambda fsm=fsm: fsm.push_state(rng.choice("ABC")),
                    fsm.pop_state,
                    lambda fsm=fsm: len(world) > 1 and world.remove(fsm),
                    lambda: world.add(Entity(graph=graph)),
                    lambda: world.rollback(saved),
                    add_running_entity,
                    replace_graph,
                ]
            )()
            world.update(0.1)
            counts.append(count_states())
    assert [point.states for point in profiler.report().population][1:] == counts
    assert {name: peak for name, (_, peak) in get_populations(profiler).items()} == peaks | count_states()


def test_collected_world_is_removed_from_population():
    with Profiler() as profiler:
        for _ in range(3):
            world = World()
            for _ in range(10):
                world.add(Entity(Calm))
            world.update(0.1)
            del world
            gc.collect()
    assert get_populations(profiler) == {"Calm": (10, 10)}


def test_collection_between_frames_is_reported(tmp_path):
    world = World()
    with disable_automatic_gc(), Profiler(world) as profiler:
        gc.collect(0)  # This precedes the first frame, so it belongs to no gap.
        world.update(0.1)
        world.update(0.1)
        with Stopwatch() as outer:
            world.update(0.1)
            gc.collect()
            world.update(0.1)
    report = profiler.report()
    [slow_gap] = [row for row in report.gaps.worst if row.collecting]
    assert (report.gaps.count, report.gaps.collections, report.collections.count, slow_gap.number) == (
        3,
        1,
        0,
        4,
    )
    assert report.gaps.collecting == slow_gap.collecting <= slow_gap.gap <= slow_gap.time <= outer.max_seconds
    assert "1 garbage collection took" in str(profiler)
    assert [
        event["args"] for event in export_trace_events(profiler, tmp_path) if event.get("cat") == "gc"
    ] == [{"generation": 2}]


def export_trace_events(profiler, directory):
    profiler.save_trace(directory / "trace.json")
    return json.loads((directory / "trace.json").read_text(encoding="utf-8"))["traceEvents"]


def test_each_world_has_its_own_trace_counters(tmp_path):
    worlds = [World(), World()]
    worlds[1].add(Entity(Calm))
    with Profiler() as profiler:
        for world in worlds * 2:
            world.update(0.1)
    events = [event for event in export_trace_events(profiler, tmp_path) if event["name"] == "entities"]
    assert [(event["id"], event["args"]["count"]) for event in events] == [(1, 0), (2, 1)] * 2


def test_bulk_call_time_is_excluded_from_callers_own_time():
    class BulkCaller(State):
        def update(self, bell, dt):
            world.change_states(ids, Panic)

    world = World()
    ids = [world.add(Entity(Calm)).id for _ in range(1000)]
    world.add(Entity(BulkCaller))
    with disable_automatic_gc(), Profiler(world) as profiler:
        world.update(0.1)
        world.send_many(ids, "hello")
        world.is_in(ids, Calm)
        with pytest.raises(TypeError):
            world.remove_many(None)
        world[999].change_state(Calm)
    rows = {(row.state, row.hook): row for row in profiler.stats()}
    caller, bulk = rows["BulkCaller", "update"], rows["World", "change_states"]
    assert caller.own == pytest.approx(caller.total - bulk.total)
    assert [rows["World", call].calls for call in ("change_states", "send_many", "is_in")] == [1, 1, 1]
    assert profiler.report().transitions[0].count == 1000 and profiler.report().dropped.history == 744
    assert [step.cause for step in profiler.history(world[0])] == ["change_state in BulkCaller.update"]
    assert [step.target for step in profiler.history(world[999])] == ["Calm"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_second_profiler_does_not_change_the_counts_of_bulk_calls(seed):
    def run_scenario(profilers):
        rng, world, other = random.Random(seed), World(), World()

        class Reentrant(State):
            shared = False

            def enter(self, ant):
                if ant.id % 97 == 0:
                    profilers[0].report()
                    world.remove(ant.id + 1)
                    other.change_states(other_ids, rng.choice([Calm, Panic]))

        graph = Graph("ant", [Calm, "Busy", Reentrant, *"abcdefghijklmnopqrst"], strict=False)
        graph.nest("Busy", [Panic, "a"])
        graph.on(Calm, "go", Choice(dict.fromkeys("bcdefghijklmnopqrst", 1)))
        other_ids = [other.add(Ant(Calm)).id for _ in range(300)]
        ids = [world.add(Ant(Calm, graph=rng.choice([None, graph]))).id for _ in range(1500)]
        for profiler in profilers:
            profiler.start()
        for _ in range(12):
            sampled_ids = rng.sample(ids, 900)
            world.change_states(sampled_ids, rng.choice([Calm, Calm, Panic, Reentrant]))
            world.send_many(sampled_ids, "go")
            world.update(rng.choice([0, 0.25]))
        world.remove_many(ids[:1000])
        for profiler in profilers:
            profiler.stop()
        report = profilers[0].report()
        return report.states, report.transitions, report.mail, report.dropped

    assert run_scenario([Profiler()]) == run_scenario([Profiler(), Profiler()])


def test_patched_hook_keeps_its_row():
    class Walk(State):
        def update(self, entity, dt):
            pass

    def patched_update(self, entity, dt):
        pass

    world = World()
    world.add(Entity(Walk))
    with Profiler(world) as profiler:
        world.update(0.1)
        Walk.update = patched_update
        world.update(0.1)
    assert [(row.calls, row.line) for row in profiler.stats()] == [
        (2, patched_update.__code__.co_firstlineno)
    ]


def test_many_conditions_are_counted_separately():
    graph = Graph("many", [Calm, Panic])
    for threshold in range(500):
        graph.when(Calm, eval(f"lambda ant: ant.x == {threshold}"), Panic)
    world = World()
    for x in (99, -1, 299):
        world.add(Ant(graph=graph)).x = x
    with Profiler(world) as profiler:
        world.update(0.1)
    assert Counter(row.calls for row in profiler.stats()) == {3: 100, 2: 200, 1: 200}


@pytest.mark.parametrize(("frames", "threads", "expected_peak"), [(1, 1, 0), (16, 1, 220), (16, 2, 220)])
def test_swarm_peak_is_the_largest_population_at_the_end_of_a_frame(frames, threads, expected_peak):
    pytest.importorskip("numba")
    graph = Graph("spark", ["Fuse", "Lit", "Ash"])
    graph.nest("Lit", ["Flash"])
    graph.after("Fuse", lambda spark: spark.x, "Flash")
    graph.after("Flash", 0.0105, "Ash")
    fuses = [0.01 + 0.001 * (7 * index % 500) for index in range(10_000)]
    world, frame_populations = World(), []
    Swarm(world, Ant, graph, capacity=10_000, threads=threads).spawn(10_000, x=fuses)
    with Profiler(world) as profiler:
        for _ in range(frames):
            world.update(1 / frames)
            frame_populations.append(world.count("Flash"))
    assert max(frame_populations) == expected_peak
    assert get_populations(profiler)["Flash"] == get_populations(profiler)["Lit"] == (0, expected_peak)


def test_each_update_of_machine_that_updates_world_is_one_frame():
    world, cursor = World(), Entity(Calm).fsm

    class Play(State):
        def update(self, owner, dt):
            world.update(dt)

    game = Entity(Calm).fsm
    with Profiler() as profiler:
        for scene in (Calm, Play, Calm):
            game.change_state(scene)
            for _ in range(3):
                game.update(0.1)
        cursor.update(0.1)
        assert profiler.report().frames.count == 9
        World().update(0.1)
        game.update(0.1)
    assert profiler.report().frames.count == 11


def test_reloaded_condition_keeps_its_row():
    module = {}
    exec(compile("def is_scared(owner): return False", "ai.py", "exec"), module)
    graph, world = Graph("ai", [Calm, Panic]), World()
    graph.when(Calm, module["is_scared"], Panic)
    world.add(Entity(graph=graph))
    with Profiler(world) as profiler:
        world.update(0.1)
        exec(compile("\ndef is_scared(owner): return None", "ai.py", "exec"), module)
        edited = Graph("ai", [Calm, Panic])
        edited.when(Calm, module["is_scared"], Panic)
        graph.replace(edited)
        world.update(0.1)
    assert [(row.function, row.calls, row.line) for row in profiler.stats()] == [("is_scared", 2, 2)]


def test_overhead_is_not_charged_per_member_of_compiled_swarm():
    pytest.importorskip("numba")
    world = World()
    graph = Graph("ant", [type("Walk", (State,), {"update": lambda self, ant, dt: None})])
    Swarm(world, Ant, graph, capacity=100_000).spawn(100_000)
    with Profiler(world) as swarm_profiler, Profiler(World()) as idle_profiler:
        world.update(0.1)
    assert swarm_profiler.report().overhead.per_call < idle_profiler.report().overhead.per_call / 100


def test_history_of_swarm_member_raises_and_suggests_inspector():
    pytest.importorskip("numpy")
    world = World()
    [id] = Swarm(world, Ant, Graph("ant", [Calm]), capacity=1, compiled=False).spawn(1)
    with pytest.raises(TypeError, match="use the inspector"):
        Profiler(world).history(world[id])
