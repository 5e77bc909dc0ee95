"""Restoring with live coroutines, patched procedures, different graphs, copied classes and extreme sizes."""

import gc
import json
import pickle
import subprocess
import sys

import pytest
from hook_log import HookLog

from fsmcore import Entity, Graph, Procedure, SnapshotError, State, StateMachine, World, receive, sleep


class Idle(State):
    pass


def round_trip_json(snapshot):
    return json.loads(json.dumps(snapshot))


@pytest.mark.parametrize("methods", [(World.snapshot, World.restore), (World.checkpoint, World.rollback)])
def test_finally_block_side_effects_do_not_reach_restored_world(methods):
    class Waiting(State):
        async def run(self, unit):
            try:
                await sleep(9)
            finally:
                log.append("run")
                unit.world.start(run_scene(0))

    async def run_scene(remaining_count):
        try:
            await sleep(9)
        finally:
            log.append(f"scene {remaining_count}")
            world.post(0, "posted")
            world.send(0, "late", delay=1)
            if remaining_count:
                world.start(run_scene(remaining_count - 1))
                world.add(Entity(Waiting))

    world, log = World(), HookLog()
    world.add(Entity(Idle))
    before, saved = world.snapshot(), methods[0](world)
    world.start(run_scene(1))
    methods[1](world, saved)
    assert (log, world.snapshot()) == (["scene 1", "run", "scene 0", "scene 0"], before)


def test_finally_block_that_always_starts_new_task_raises():
    async def respawn_task():
        try:
            await sleep(9)
        finally:
            tasks.extend(world.start(respawn_task()) for _ in range(respawn_count))

    world, tasks, respawn_count = World(), [], 1
    snapshot = world.snapshot()
    world.start(respawn_task())
    with pytest.raises(SnapshotError, match="starts another"):
        world.restore(snapshot)
    respawn_count = 0
    world.restore(snapshot)
    assert all(task.done for task in tasks)


@pytest.mark.parametrize("repeat", [False, True])
def test_restarted_run_replaces_timers_it_sets_again_and_keeps_others(repeat):
    class Mine(State):
        restart_on_load = True

        async def run(self, unit):
            await sleep(0.125)
            unit.fsm.set_timer("pay", 2, repeat=repeat)
            await receive("dig")
            unit.fsm.set_timer("rest", 1)
            await sleep(99)

        def on_message(self, unit, msg):
            received.append((msg.kind, msg.time))

    world, received = World(), []
    world.add(Entity(Mine))
    world.update(0.25)
    world.send(0, "dig")
    for frames in (0, 1, 1):
        world.restore(round_trip_json(world.snapshot()))
        world.update(0.25 * frames)
    world.update(2.5)
    assert received == [("rest", 1.25), ("pay", 2.625)]


class Say(State):
    def __init__(self, text):
        self.text = text


@pytest.mark.parametrize(
    ("old", "saved_index", "new", "expected_index"),
    [
        ("abc", 1, "Xabc", 2),
        ("abc", 2, "bc", 1),
        ("abc", 1, "bac", 0),
        ("abc", 1, "Xab", 2),
        ("abc", 1, "aBc", 1),
        ("bbc", 1, "bdc", 1),  # The active step has modified its own attributes.
        ("aaa", 2, "aaa", 2),
        ("a", 0, "Xa", 1),
        ("abc", 1, "ac", None),
        ("aaa", 1, "aaaa", None),
    ],
)
def test_patched_procedure_finds_step_among_same_named_steps(old, saved_index, new, expected_index):
    before, after = (Procedure([Say(text) for text in texts]) for texts in (old, new))
    before.start()
    for _ in range(saved_index):
        before.next()
    if expected_index is None:
        with pytest.raises(SnapshotError, match="steps named 'Say' have changed"):
            after.restore(round_trip_json(before.snapshot()))
    else:
        after.restore(round_trip_json(before.snapshot()))
        assert (after.index, after.current.text) == (expected_index, new[expected_index])


def test_restore_keeps_attributes_added_by_patched_constructor():
    class Aim(State):
        shared = False

    def patched_init(self):
        self.spread = 2

    world = World()
    world.add(Entity(Aim))
    world.add(Entity(Aim()))
    saved = round_trip_json(world.snapshot())
    Aim.__init__ = patched_init
    world.restore(saved, {0: Entity(Aim), 1: Entity(Aim())})
    assert [vars(unit.fsm.current) for unit in world] == [{"spread": 2}] * 2


def create_door_graph(delay):
    graph = Graph("hazardous door", ["open", "shut"])
    graph.after("open", delay, "shut")
    return graph


def test_pickle_resolves_only_to_structurally_identical_graph():
    saved = pickle.dumps(StateMachine(graph=create_door_graph(100)))
    gc.collect()
    quick = create_door_graph(1)
    with pytest.raises(SnapshotError, match="none of that name is the one"):
        pickle.loads(saved)
    slow = create_door_graph(100)
    assert pickle.loads(saved).graph is slow is not quick


@pytest.mark.slow
@pytest.mark.parametrize(
    ("save_code", "load_code", "expected"),
    [
        ("doors = [door(1), door(2)]; save(doors[1])", "doors = [door(2), door(1)]", "2.0"),
        ("doors = [door(1), door(2)]; save(doors[0])", "doors = [door(2)]", "SnapshotError"),
        ("doors = [door(1)]; save(doors[0])", "doors = [door(3)]", "3.0"),
        ("front = door(1); save(front)", "back = door(2); front = door(3)", "3.0"),
        ("", "front = door(1); save(front); front = door(2); gc.collect()", "SnapshotError"),
    ],
)
def test_pickle_resolves_graph_in_another_process(save_code, load_code, expected, tmp_path):
    prelude = """
import gc, pathlib, pickle, fsmcore
def door(delay):
    graph = fsmcore.Graph("door", ["open", "shut"])
    graph.after("open", delay, "shut")
    return graph
def save(graph): pathlib.Path("save").write_bytes(pickle.dumps(graph))
"""
    epilogue = """
try: world = fsmcore.World(); world.add(fsmcore.Entity(graph=pickle.loads(pathlib.Path("save").read_bytes())))
except Exception as error: print(type(error).__name__)
else: print(world.next_due)
"""
    subprocess.check_call([sys.executable, "-c", prelude + save_code], cwd=tmp_path)
    output = subprocess.check_output(
        [sys.executable, "-c", prelude + load_code + epilogue], cwd=tmp_path, text=True
    )
    assert output.strip() == expected


def test_state_class_stays_in_one_batch_after_cloudpickle_round_trip():
    cloudpickle = pytest.importorskip("cloudpickle")

    class Batched(State):
        def update_batch(self, batch, dt):
            batch.world[0].sizes.append(len(batch))

    world = World()
    first = world.add(Entity(Batched))
    first.sizes = []
    assert pickle.loads(cloudpickle.dumps(Batched)) is Batched
    second = world.add(Entity(Batched))
    world.update(0.1)
    assert (first.sizes, world.count(Batched)) == ([2], 2)
    assert first.fsm.current is second.fsm.current


def test_minimum_interval_is_restored():
    class Eager(State):
        interval = 1e-12

        def update(self, unit, dt):
            steps.append(dt)

    world, steps = World(), []
    world.add(Entity(Eager))
    world.update(0.5)
    world.restore(round_trip_json(world.snapshot()))
    world.update(0.25)
    assert steps == [0.5, 0.25]


def test_emptied_world_has_small_snapshot_and_keeps_slots():
    world = World()
    units = [world.add(StateMachine()) for _ in range(100_000)]
    world.remove_many(range(99_999))
    for frames in range(2):
        text, restored_world = json.dumps(world.snapshot()), World()
        assert len(text) < 600
        restored_world.restore(json.loads(text), {99_999: StateMachine()})
        assert (restored_world.capacity, restored_world[99_999].slot) == (100_000, units[-1].slot)
        assert restored_world.add(StateMachine()).slot == (0 if frames else 100_000)
        world.update(0.1)


def test_free_slots_beyond_implicit_limit_are_listed():
    limit, world = 2**21, World()
    world.restore(world.snapshot() | {"capacity": limit + 2, "free_slots": [limit, limit + 1]})
    assert (world.capacity, world.snapshot()["free_slots"]) == (limit + 2, [limit, limit + 1])


def test_missing_pickle_key_raises_snapshot_error_or_is_ignored():
    def iterate_keys(value):
        if isinstance(value, dict):
            yield from ((value, key) for key in list(value))
        for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            yield from iterate_keys(child)

    world, standalone = World(), Entity(Idle, global_state=Idle)
    world.add(Entity(Idle, global_state=Idle)).fsm.set_timer("tick", 1)
    removed = world.add(StateMachine())
    world.remove(removed)
    standalone.fsm.start()
    rejected_count = 0
    for obj in (world, standalone.fsm, removed):
        for index in range(len(list(iterate_keys(obj.__reduce__()[2])))):
            constructor, arguments, saved = obj.__reduce__()
            for machine in saved["machines"]:
                machine["setup"]["machine"] = StateMachine.__new__(StateMachine)
            for message in saved["messages"]:
                message["object"] = type(message["object"])("tick")
            record, key = list(iterate_keys(saved))[index]
            del record[key]
            try:
                constructor(*arguments).__setstate__(saved)
            except SnapshotError as error:
                assert "KeyError" not in str(error)
                rejected_count += 1
    assert 60 < rejected_count < 130
