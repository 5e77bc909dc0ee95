"""Swarms in snapshots, pickles, checkpoints and checksums."""

import base64
import copy
import json
import pickle
from enum import IntEnum

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from snapshot_mutation import mutate_snapshot

from fsmcore import ANY, Choice, Entity, Graph, SnapshotError, State, Swarm, World

np = pytest.importorskip("numpy")


class Call(IntEnum):
    HELP = 1


class Ant(Entity):
    x: float = 0.0
    message_count: int = 0
    busy: bool = False


class Seek(State):
    def update(self, ant, dt):
        ant.x += dt
        if ant.fsm.random() < 0.05:
            ant.tell(ant.id // 2, Call.HELP, ant.x, delay=0.25)

    def on_message(self, ant, msg):
        ant.message_count += 1
        ant.x += msg.data
        return True


class Rest(State):
    def enter(self, ant):
        ant.busy = not ant.busy
        ant.tell(ant.id, "nudge", 2, delay=0.5)

    def on_message(self, ant, msg):
        if ant.fsm.random() < 0.2:
            ant.world.remove(ant)
        return True


ANT_GRAPH = Graph("saved ants", ["Out", Rest])
ANT_GRAPH.nest("Out", [Seek, "Carry"])
ANT_GRAPH.after(Seek, lambda ant: ant.fsm.random(), Choice({"Carry": 1, Rest: 1}))
ANT_GRAPH.after("Carry", 0.0005, Seek, not_before=0.2)
ANT_GRAPH.after("Out", 1.5, Rest)
ANT_GRAPH.after(Rest, 0.5, "Out")
ANT_GRAPH.on(ANY, "stop", Rest)


class Queen(State):
    shared = False

    def on_message(self, queen, msg):
        self.last = msg.sender


def create_world_and_swarm(compiled=False, graph=ANT_GRAPH, entity=Ant, capacity=64, seed=0):
    world = World(seed=seed)
    return world, Swarm(world, entity, graph, capacity=capacity, compiled=compiled)


def create_game(seed, compiled=False):
    world, ants = create_world_and_swarm(compiled, seed=seed)
    world.add(Entity(Queen))
    ants.spawn(20, x=np.arange(20.0))
    return world, ants


def run_frames(world, ants, frames):
    history = []
    for _ in range(frames):
        world.update([0.125, 1 / 30, 0.25][world.frame % 3])
        if world.frame % 5 == 0 and len(ants) < 50:
            ids = ants.spawn(3)
            world.send_many(ids, "stop", delay=0.5)
            world.send(int(ids[0]), 7, 1.5, delay=0.25)
        columns = [ants.ids, ants.state, ants["x"], ants["message_count"], ants["busy"]]
        values = [column.tolist() for column in columns]
        history.append([world.pending, world.next_due, world.count(Seek), values])
    return history, world.checksum()


def get_json_snapshot(world):
    return json.loads(json.dumps(world.snapshot()))


def assert_resumes_identically(seed, frames, compiled):
    world, ants = create_game(seed, compiled)
    run_frames(world, ants, frames)
    checkpoint, saved, checksum = world.checkpoint(), get_json_snapshot(world), world.checksum()
    loaded = create_world_and_swarm(compiled)
    loaded[0].restore(saved, {0: Entity(Queen)})
    copies = [loaded, pickle.loads(pickle.dumps((world, ants))), copy.deepcopy((ants, world))[::-1]]
    assert [restored_world.checksum() for restored_world, _ in copies] == [checksum] * 3
    expected = run_frames(world, ants, 20)
    for world_and_swarm in copies:
        assert run_frames(*world_and_swarm, 20) == expected
    for rewind in (lambda: world.rollback(checkpoint), lambda: world.restore(saved)) * 2:
        rewind()
        assert (get_json_snapshot(world), world.checksum()) == (saved, checksum)
        assert run_frames(world, ants, 20) == expected


@pytest.mark.slow
@settings(max_examples=15)
@given(seed=st.integers(0, 10**6), frames=st.integers(0, 40))
def test_swarm_resumes_identically_after_every_save_method(seed, frames):
    assert_resumes_identically(seed, frames, compiled=False)


def test_compiled_swarm_resumes_identically_after_every_save_method():
    pytest.importorskip("numba")
    assert_resumes_identically(1, 12, compiled=True)


def test_each_checkpoint_restores_its_own_members():
    world, ants = create_world_and_swarm()
    column, checkpoints = ants["x"], []
    for change in (
        lambda: ants.spawn(3, x=1),
        lambda: world.remove(1),
        lambda: ants.spawn(1, x=2),
        lambda: None,
    ):
        change()
        checkpoints.append((world.checkpoint(), ants.ids.tolist(), column.tolist()))
    later = Swarm(world, Ant, ANT_GRAPH, capacity=4, compiled=False)
    later.spawn(2)
    for checkpoint, ids, xs in checkpoints[::-1] + checkpoints:
        world.rollback(checkpoint)
        assert (ants.ids.tolist(), column.tolist(), len(later)) == (ids, xs, 0)
        assert [id in world for id in range(6)] == [id in ids for id in range(6)]


def test_checksum_covers_columns_states_and_messages():
    world, ants = create_game(0)
    checksums = {world.checksum()}
    for change in (
        lambda: ants["message_count"].__setitem__(3, 1),
        lambda: world[2].change_state("Carry"),
        lambda: world[3].fsm.random(),
        lambda: world.send_many([4], "a", delay=1),
        lambda: world.remove(5),
    ):
        change()
        checksums.add(world.checksum())
    assert len(checksums) == 6


def test_references_to_members_and_swarms_are_restored():
    world, ants = create_game(0)
    removed = world[4]
    world[0].fsm.current.all = [ants, world[3], world[3].fsm, removed]
    world.remove(4)
    loaded = create_world_and_swarm()
    loaded[0].restore(get_json_snapshot(world), {0: Entity(Queen)})
    pickled = pickle.dumps((world, ants))
    world.rollback(world.checkpoint())
    assert b"_fsmcore" not in pickled
    for restored_world, swarm in (loaded, pickle.loads(pickled), (world, ants)):
        *resolved, removed_view = restored_world[0].fsm.current.all
        assert resolved == [swarm, restored_world[3], restored_world[3].fsm]
        assert (removed_view.id, removed_view in restored_world) == (4, False)


def test_restored_hook_is_called_for_members():
    class Shown(State):
        def restored(self, ant):
            restored_calls.append((ant.id, ant.x))

    restored_calls = []
    world, ants = create_world_and_swarm(graph=Graph("shown", [Shown, "hidden"]))
    ants.spawn(2, x=[5, 6])
    ants.spawn(1, "hidden")
    world.rollback(world.checkpoint())
    world.restore(get_json_snapshot(world))
    assert restored_calls == [(0, 5), (1, 6)] * 2


def test_swarm_restores_into_patched_class_and_graph():
    class Worker(Entity):
        x: float = 0.0
        obsolete: int = 0

    old = Graph("old", ["idle", "walk", "unused"])
    old.after("walk", 2, "idle")
    world, ants = create_world_and_swarm(graph=old, entity=Worker)
    ants.spawn(1, x=1)
    world.update(1)
    ants.spawn(1, "walk", x=2)
    world.update(1)

    class Worker(Entity):
        x: float = 0.0
        hp: float = 9.0

    new = Graph("new", ["asleep", "awake"])
    new.nest("awake", ["walk", "idle"])
    new.nest("walk", ["left", "right"])
    new.after("idle", 2.5, "asleep")
    new.after("walk", 60, "asleep")
    new.after("walk", 5, "idle")
    restored_world, patched = create_world_and_swarm(graph=new, entity=Worker, capacity=2)
    restored_world.restore(get_json_snapshot(world))
    assert (patched["x"].tolist(), patched["hp"].tolist()) == ([1, 2], [9, 9])
    assert [restored_world[1].fsm.time_in(state) for state in ("awake", "walk", "left")] == [0, 1, 0]
    paths = []
    for _ in range(3):
        paths.append([restored_world[id].fsm.path for id in range(2)])
        restored_world.update(0.5)
    assert paths == [
        ["awake/idle", "awake/walk/left"],
        ["asleep", "awake/walk/left"],
        ["asleep", "awake/idle"],
    ]


def test_restore_requires_existing_swarms_in_order_with_enough_capacity():
    class Bee(Entity):
        y: float = 0.0

    world, _ = create_game(0)
    saved, mismatched_world = (
        get_json_snapshot(world),
        create_world_and_swarm(entity=Bee, graph=Graph("bees", ["a"]))[0],
    )
    for target, pattern in [
        (World(), "Create them first"),
        (mismatched_world, "same order"),
        (create_world_and_swarm(capacity=5)[0], "capacity of 20"),
        (create_world_and_swarm(graph=Graph("other", ["a"]))[0], "is gone"),
    ]:
        with pytest.raises(SnapshotError, match=pattern):
            target.restore(saved, {0: Entity(Queen)})


def test_empty_swarm_has_small_snapshot():
    world, _ = create_world_and_swarm(capacity=1_000_000)
    assert len(json.dumps(world.snapshot())) < 2000


def iterate_arrays(value):
    if isinstance(value, dict) and "$array" in value:
        yield value["$array"]
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from iterate_arrays(child)


@pytest.mark.slow
@settings(max_examples=300)
@given(random=st.randoms(use_true_random=True))
def test_corrupt_swarm_snapshot_is_rejected_or_runs(random):
    world, ants = create_game(0)
    run_frames(world, ants, 6)
    before, saved = world.checksum(), get_json_snapshot(world)
    if random.random() < 0.3:
        mutate_snapshot(saved["swarms"], random)
    else:
        array = random.choice([encoded for encoded in iterate_arrays(saved) if encoded[2]])
        data = bytearray(base64.b64decode(array[2]))
        data[random.randrange(len(data))] = random.choice([0, 1, 2, 32, 63, 64, 127, 255])
        array[2] = base64.b64encode(data).decode()
    try:
        world.restore(saved)
    except SnapshotError:
        assert world.checksum() == before
    else:
        world.on_error = lambda fsm, error: None
        with np.errstate(all="ignore"):
            for _ in range(4):
                world.update(0.5)
        assert len(ants) == (ants.ids >= 0).sum()
