"""`World.checkpoint` and `World.rollback`."""

import copy
import gc
import json
import pickle
import weakref
from dataclasses import dataclass

import pytest
import random_combat
import random_game
from hook_log import HookLog
from hypothesis import given, settings
from hypothesis import strategies as st

from fsmcore import Checkpoint, Entity, Graph, Profiler, SnapshotError, State, World, sleep


class Idle(State):
    pass


class Count(State):
    shared = False

    def update(self, unit, dt):
        self.frames = [*getattr(self, "frames", ()), unit.world.frame]


class SlottedCount(State):
    __slots__ = ("frames",)
    shared = False
    update = Count.update


@dataclass(frozen=True)
class Hit:
    payload: object


GAMES = {"game": (random_game, random_game.create_game), "fight": (random_combat, random_combat.create_game)}


def checkpoint_when_possible(game, world):
    """Return a checkpoint of `world`, first removing actors whose running `Listen.run` prevents one."""
    for _ in range(50):
        try:
            return world.checkpoint()
        except SnapshotError:
            for actor in world:
                if any(isinstance(state, random_game.Listen) for state in actor.fsm.active + actor.fsm.stack):
                    world.remove(actor)
    raise AssertionError("`run` coroutines still prevent a checkpoint after 50 attempts")


@pytest.mark.slow
@pytest.mark.parametrize("name", GAMES)
@settings(max_examples=40)
@given(seed=st.integers(0, 10**6), frames=st.integers(0, 60))
def test_checkpoint_json_snapshot_and_pickle_resume_identically(name, seed, frames):
    game, create_game = GAMES[name]
    world = create_game(seed)
    game.run_frames(world, frames)
    checkpoint = checkpoint_when_possible(game, world)
    random_states = {actor: actor.luck for actor in world}
    text, checksum = random_game.save_world(world), world.checksum()
    copies = [game.load_world(text), pickle.loads(pickle.dumps(world))]
    expected = game.run_frames(world, 30), world.checksum()
    for copied_world in copies:
        assert (game.run_frames(copied_world, 30), copied_world.checksum()) == expected
    for _ in range(2):
        world.rollback(checkpoint)
        for actor in random_states:
            actor.luck = random_states[actor]
        assert list(world) == list(random_states)
        assert (random_game.save_world(world), world.checksum()) == (text, checksum)
        assert (game.run_frames(world, 30), world.checksum()) == expected


def test_rollback_calls_only_restored_hook_backward_and_forward():
    log, world = HookLog(), World()
    Top, Inner, Menu = (
        log.make_state(name, "enter exit pause resume restored") for name in ("Top", "Inner", "Menu")
    )
    graph = Graph("g", [Top, Menu], strict=False)
    graph.nest(Top, [Inner])
    fsm = world.add(Entity(graph=graph)).fsm
    early = world.checkpoint()
    world.update(0.5)
    fsm.push_state(Menu)
    late = world.checkpoint()
    log.clear()
    world.rollback(early)
    assert (log.drain(), world.time) == (["Top.restored", "Inner.restored"], 0)
    world.rollback(late)
    fsm.pop_state()
    assert log == ["Menu.restored", "Menu.exit", "Top.resume", "Inner.resume"]
    assert (late.frame, late.time, repr(late)) == (1, 0.5, "<Checkpoint at 0.5s, frame 1>")


def test_rollback_restores_removed_entities_and_drops_added_ones():
    world = World()
    unit = world.add(Entity(Idle))
    unit.gold, unit_ref = 5, weakref.ref(unit)
    checkpoint = world.checkpoint()
    world.remove(unit)
    del unit
    world.update(1)
    later = world.add(Entity(Idle))
    gc.collect()
    world.rollback(checkpoint)
    assert (list(world), world[0].gold, world[0].fsm.is_in(Idle)) == ([unit_ref()], 5, True)
    assert (later in world, later.fsm.running, world.add(later).id) == (False, False, 1)


def test_rollback_preserves_message_handles_and_restores_payloads():
    world = World()
    unit, constant = world.add(Entity(Idle)), Hit((1, "a"))
    delivered = world.send(unit, "a", {"loot": [1]}, delay=1)
    cancelled = unit.fsm.set_timer("b", 5, constant)
    repeating = world.send(unit, "c", Hit([1]), delay=0.75, repeat=True)
    checkpoint = world.checkpoint()
    for _ in range(2):
        delivered.data["loot"].append(2)
        repeating.data.payload.clear()
        cancelled.cancel()
        world.update(2)
        later = world.send(unit, "d", delay=1)
        world.rollback(checkpoint)
        assert [(msg.data, msg.time, msg.pending) for msg in (delivered, cancelled, repeating)] == [
            ({"loot": [1]}, 1, True),
            (constant, 5, True),
            (Hit([1]), 0.75, True),
        ]
        assert (cancelled.data is constant, later.pending, world.pending) == (True, False, 3)


@pytest.mark.parametrize("state", [Count, Count(), SlottedCount, SlottedCount()], ids=repr)
@pytest.mark.parametrize("in_graph", [False, True])
def test_rollback_restores_unshared_state_attributes(state, in_graph):
    world, state = World(), copy.copy(state)
    count = world.add(Entity(graph=Graph("g", [state])) if in_graph else Entity(state)).fsm.current
    initial_checkpoint, snapshot = world.checkpoint(), json.loads(json.dumps(world.snapshot()))
    world.update(1)
    later_checkpoint = world.checkpoint()
    for rewind in (lambda: world.rollback(initial_checkpoint), lambda: world.restore(snapshot)):
        count.frames.append("later")
        rewind()
        assert not hasattr(count, "frames")
        world.rollback(later_checkpoint)
        assert (world[0].fsm.current, count.frames) == (count, [1])


def test_rollback_discards_later_machine_changes():
    world = World()
    fsm = world.add(Entity(Idle)).fsm
    fsm.add_state(Idle)
    checkpoint, checksum = world.checkpoint(), world.checksum()
    for _ in range(2):
        fsm.add_state(Count())  # This would raise on the second iteration if the rollback kept the state.
        fsm.buffer("jump", 1)
        fsm.global_state, fsm.time_scale = Count, 2
        fsm.random()
        world.subscribe(fsm, "news")
        world.rollback(checkpoint)
        assert world.checksum() == checksum


def test_rollback_leaves_callable_subscribers_unchanged():
    world, log = World(), HookLog()
    world.subscribe(lambda msg: log.append("first"), "news")
    unit = world.add(Entity(log.make_state("Subscriber", "on_message")))
    world.subscribe(unit, "news")
    checkpoint = world.checkpoint()
    world.unsubscribe(unit, "news")
    world.subscribe(lambda msg: log.append("later"), "news")
    world.rollback(checkpoint)
    world.publish("news")
    assert log == ["first", "Subscriber.on_message", "later"]


def test_checkpoint_rejects_coroutines_and_rollback_closes_them():
    class Cast(State):
        restart_on_load = True

        async def run(self, unit):
            try:
                await sleep(9)
            finally:
                closed.append("run")

    world, closed = World(), []
    unit = world.add(Entity(Idle))
    checkpoint = world.checkpoint()
    unit.change_state(Cast)
    with pytest.raises(SnapshotError, match=r"entity 0.*Cast\.run.*peers"):
        world.checkpoint()
    world.rollback(checkpoint)
    task = world.start(Cast().run(unit))
    with pytest.raises(SnapshotError, match="no running coroutine"):
        world.checkpoint()
    world.rollback(checkpoint)
    assert (closed, task.done, world.pending) == (["run", "run"], True, 0)


def test_invalid_checkpoint_usage_raises():
    world, other = World(), World()
    unit = world.add(Entity(Idle))
    checkpoint = world.checkpoint()
    with pytest.raises(SnapshotError, match="another world's"):
        other.rollback(checkpoint)
    with pytest.raises(TypeError, match=r"world\.restore"):
        world.rollback(world.snapshot())
    for call in (Checkpoint, lambda: pickle.dumps(checkpoint)):
        with pytest.raises(TypeError, match="Checkpoint"):
            call()
    for call in (world.checkpoint, world.checksum, lambda: world.rollback(checkpoint)):
        with pytest.raises(SnapshotError, match="inside a frame"):
            unit.change_state(HookLog().make_state("Saver", enter=lambda unit, call=call: call()))
    world.remove(unit)
    other.add(unit)
    with pytest.raises(SnapshotError, match="in use elsewhere"):
        world.rollback(checkpoint)
    assert (len(world), unit.world) == (0, other)


def test_checkpoint_in_reference_cycle_is_collected():
    world = World()
    unit = world.add(Entity(Idle))
    world.send(unit, "self", [unit], delay=1)
    unit.checkpoint, unit_ref = world.checkpoint(), weakref.ref(unit)
    del world, unit
    gc.collect()
    assert unit_ref() is None


def test_profiler_counts_replayed_frames():
    world = World()
    world.add(Entity(Count))
    with Profiler(world) as profiler:
        checkpoint = world.checkpoint()
        for _ in range(3):
            world.update(0.1)
            world.rollback(checkpoint)
    assert [(row.hook, row.calls) for row in profiler.report().hooks] == [("update", 3)]
