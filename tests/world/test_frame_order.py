"""Tests of the order of phases and hooks in a frame, and of the calls that hooks can make during it."""

import os
import subprocess
import sys

import pytest
from hook_log import HookLog

from fsmcore import Entity, StateMachine, UsageError, World

ALL_HOOKS = "enter exit update fixed_update on_message"


@pytest.fixture
def log():
    return HookLog()


@pytest.fixture
def world():
    return World(fixed_dt=1)


def test_frame_runs_messages_then_fixed_steps_then_updates(log, world):
    hooks = "update fixed_update on_message"
    world.add(Entity(log.make_state("A", hooks), global_state=log.make_state("G", "update fixed_update")))
    world.add(Entity(log.make_state("B", hooks)))
    world.send(0, "due", delay=2)
    world.post(1, "posted")
    world.update(2)
    step = ["A.fixed_update", "G.fixed_update", "B.fixed_update"]
    assert log == ["B.on_message", "A.on_message", *step, *step, "A.update", "G.update", "B.update"]


def test_updates_run_in_slot_order_regardless_of_id_or_age(log, world):
    for name, id in [("A", 9), ("B", 5), ("C", 1)]:
        world.add(Entity(log.make_state(name, "update")), id=id)
    world.remove(9)
    world.update(0)
    world.add(Entity(log.make_state("D", "update")))
    log.clear()
    world.update(0)
    assert log == ["D.update", "B.update", "C.update"]


def test_sparse_updating_entities_run_in_slot_order(log, world):
    Asleep, Awake = (
        log.make_state("Asleep", ""),
        log.make_state("Awake", "", update=lambda entity, dt: log.append(entity.id)),
    )
    updating_ids = [0, 63, 64, 65, 4095, 4096, 4999]
    for id in range(5000):
        world.add(Entity(Awake if id in updating_ids else Asleep))
    world.update(0.1)
    assert log[1::2] == updating_ids


def test_state_entered_by_message_or_fixed_step_is_updated_in_same_frame(log, world):
    B = log.make_state(
        "B", "update", fixed_update=lambda entity, dt: entity.change_state(log.make_state("C", "update"))
    )
    world.send(
        world.add(Entity(log.make_state("A", "update", on_message=lambda entity, _: entity.change_state(B)))),
        0,
        delay=1,
    )
    world.update(1)
    assert log == ["A.on_message", "B.fixed_update", "C.update"]


def test_machine_is_updated_once_per_frame_despite_transitions(log, world):
    A = log.make_state("A", "", update=lambda entity, dt: entity.change_state(log.make_state("B", "update")))
    world.add(Entity(A, global_state=log.make_state("G", "update")))
    world.add(Entity(A))
    world.update(0.1)
    assert log.drain() == ["A.update", "G.update", "A.update"]
    world.update(0.1)
    assert log == ["B.update", "G.update", "B.update"]


def test_update_uses_state_active_when_slot_is_reached(log, world):
    def change_other_states(entity, dt):
        world[0].change_state(log.make_state("Earlier", "update"))
        world[2].change_state(log.make_state("Later", "update"))
        world[3].change_state(Asleep)

    Asleep = log.make_state("Asleep", "")
    for state in (
        Asleep,
        log.make_state("Waker", "", update=change_other_states),
        Asleep,
        log.make_state("Deactivated", "update"),
    ):
        world.add(Entity(state))
    world.update(0.1)
    assert log == ["Waker.update", "Later.update"]


@pytest.mark.parametrize("observed", [False, True])
def test_global_state_set_in_update_is_updated_in_same_frame(log, world, observed):
    def update(fsm, dt):
        fsm.global_state = log.make_state("G", "update")

    fsm = world.add(StateMachine(None, log.make_state("A", "", update=update)))
    if observed:
        fsm.observe(lambda *_: None)
    world.update(0.1)
    assert log == ["A.update", "G.update"]


@pytest.mark.parametrize("hook", ["on_message", "fixed_update", "update"])
def test_entity_added_during_frame_is_first_updated_in_next_frame(log, world, hook):
    def spawn_entities(entity, _):
        entity.fsm.stop()
        child = world.add(Entity(log.make_state("B", "enter")))
        child.change_state(log.make_state("C", ALL_HOOKS))
        world.send(child, "hello")

    world.send(world.add(Entity(log.make_state("A", "", **{hook: spawn_entities}))), "x", delay=1)
    world.update(2)
    assert log.drain() == [f"A.{hook}", "B.enter", "C.enter", "C.on_message"]
    world.update(1)
    assert log == ["C.fixed_update", "C.update"]


def test_hook_can_add_thousands_of_entities(log, world):
    Child = log.make_state("Child", "update")

    def spawn_entities(entity, dt):
        world.remove(entity)
        for _ in range(5000):
            world.add(Entity(Child))

    world.add(Entity(log.make_state("A", "", update=spawn_entities)))
    world.add(Entity(log.make_state("B", "update")))
    world.update(0.1)
    assert log.drain() == ["A.update", "B.update"]
    world.update(0.1)
    assert log == ["B.update"] + ["Child.update"] * 5000


@pytest.mark.parametrize("hook", ["on_message", "fixed_update", "update"])
def test_removed_entity_receives_no_hook_after_exit(log, world, hook):
    A = log.make_state("A", ALL_HOOKS, **{hook: lambda *_: world.clear()})
    world.add(Entity(A, global_state=log.make_state("G", ALL_HOOKS)))
    world.add(Entity(log.make_state("B", ALL_HOOKS)))
    world.send_many([0, 0, 1], "x", delay=1)
    world.update(2)
    assert log[log.index(f"A.{hook}") :] == [f"A.{hook}", "A.exit", "G.exit", "B.exit"]


def test_entity_readded_during_frame_is_first_updated_in_next_frame(log, world):
    def readd_entity(entity, dt):
        entity.fsm.stop()
        for _ in range(2):
            world.remove(pooled)
            world.add(pooled)

    world.add(Entity(log.make_state("A", "", update=readd_entity)))
    pooled = world.add(Entity(log.make_state("B", "update")))
    world.update(0.1)
    world.update(0.1)
    assert (log, pooled.fsm.slot) == (["A.update", "B.update"], 3)


def test_entity_can_move_to_another_world_from_update_hook(log, world):
    other = World()
    world.add(
        Entity(log.make_state("A", update=lambda entity, dt: world.remove(entity) and other.add(entity)))
    )
    for updated_world in (world, world, other):
        updated_world.update(0.1)
    assert log == ["A.enter", "A.update", "A.exit", "A.enter", "A.update"]


def test_hook_can_update_another_world(log, world):
    inner = World()
    inner.add(Entity(log.make_state("Inner", "update")))
    world.add(Entity(log.make_state("A", "", update=lambda entity, dt: inner.update(dt / 2))))
    world.add(Entity(log.make_state("B", "update")))
    world.update(0.5)
    assert (log, world.time, inner.time) == (["A.update", "Inner.update", "B.update"], 0.5, 0.25)


@pytest.mark.parametrize("hook", ALL_HOOKS.split())
def test_hook_cannot_update_its_own_world(log, world, hook):
    def update_again(*_):
        with pytest.raises(UsageError, match="game loop"):
            world.update(1)

    world.send(world.add(Entity(log.make_state("A", "", **{hook: update_again}))), "x")
    world.update(1)
    world.clear()
    assert (log, world.frame, world.time) == ([f"A.{hook}"], 1, 1)


RANDOM_GAME_SOURCE = """
import random
from fsmcore import Entity, State, World

world, rng, KINDS = World(), random.Random(1), ["red", "green", "blue"]

def hook(self, entity, *_):
    print(world.frame, entity.id, self.name)
    sample = rng.random()
    if sample < 0.2:
        world.publish(rng.choice(KINDS), delay=sample)
    elif sample < 0.3:
        entity.change_state(rng.choice(STATES))
    elif sample < 0.33:
        world.remove(entity)
        spawn_entity()

def spawn_entity():
    entity = world.add(Entity(rng.choice(STATES)), id=rng.getrandbits(62))
    for kind in rng.sample(KINDS, 2):
        world.subscribe(entity, kind)

HOOKS = ["update", "fixed_update", "on_message"]
STATES = [type(name.title(), (State,), {name: hook}) for name in HOOKS]
for _ in range(12):
    spawn_entity()
for _ in range(30):
    world.update(1 / 50)
"""


def test_hook_order_is_independent_of_hash_seed():
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", RANDOM_GAME_SOURCE], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first.count(b"\n") > 100
    assert first == second
