"""Attribute assignment on a state instance that a graph declares and several machines can have active."""

import copy
import gc
import pickle
from dataclasses import dataclass
from functools import partialmethod
from random import Random

import pytest

from fsmcore import Entity, Graph, Push, SharedStateError, State, StateMachine, Swarm, World, next_frame


@dataclass(eq=False)
class Count(State):
    total: int = 0

    def on_message(self, owner, msg):
        if msg.kind == "count":
            self.total += 1


def create_graph(state, name="counting"):
    state.name = "Count"
    graph = Graph(name, [state, "Idle"], strict=False)
    graph.on("Count", "pause", Push("Idle"))
    return graph


PICKLED_GRAPH = create_graph(Count(), "pickled counting")


def create_world(state, entity_count):
    graph, world = create_graph(state), World()
    for _ in range(entity_count):
        world.add(Entity(graph=graph))
    return world


def wrap_function(function):
    def call_wrapped(*args):
        return function(*args)

    return call_wrapped


def assign_value(self, *args):
    self.value = 1


class ThroughHelper(State):
    def increment(self):
        self.value = 1

    def update(self, owner, dt):
        self.increment()


class InCoroutine(State):
    async def run(self, owner):
        await next_frame()
        self.value = 1


class Decorated(State):
    update = wrap_function(assign_value)


class Partial(State):
    def update(self, owner, dt):
        self.assign_partially()

    assign_partially = partialmethod(assign_value)


class Slotted(State):
    __slots__ = ("name", "value")
    update = assign_value


@pytest.mark.parametrize("cls", [ThroughHelper, InCoroutine, Decorated, Partial, Slotted])
@pytest.mark.parametrize("entity_count", [2, 100])
def test_assignment_in_hook_raises_while_instance_is_active_in_other_machine(cls, entity_count):
    state = cls()
    with pytest.raises(SharedStateError, match=r"cannot change 'value'.*shared = False"):
        create_world(state, entity_count).update(1)
    assert not hasattr(state, "value")
    state = cls()
    create_world(state, 1).update(1)
    assert state.value == 1


@pytest.mark.parametrize("entity_count", [2, 100])
def test_assignment_from_outside_its_hooks_is_legal(entity_count):
    class Tune(State):
        def enter(self, owner):
            state.total += 10

    state = Count()
    world = create_world(state, entity_count)
    state.total = 5
    world[0].change_state(Tune)
    assert state.total == 15


def test_assignment_in_update_batch_is_legal():
    class Swirl(State):
        def update_batch(self, batch, dt):
            self.member_count = len(batch)

    state = Swirl()
    create_world(state, 3).update(1)
    assert state.member_count == 3


def test_assignment_after_exit_raises_if_one_other_machine_remains():
    class Leave(State):
        def on_message(self, owner, msg):
            owner.change_state("Idle")
            self.value = 1

    world = create_world(Leave(), 2)
    with pytest.raises(SharedStateError):
        world.send(0, "leave")
    world.send(1, "leave")


def test_paused_machine_counts_as_sharing_instance():
    world = create_world(Count(), 2)
    world.send(0, "pause")
    with pytest.raises(SharedStateError):
        world.send(1, "count")


@pytest.mark.slow
def test_machines_of_discarded_worlds_do_not_count():
    state = Count()
    graph = create_graph(state)
    gc.disable()
    try:
        for _ in range(20):
            world = World()
            world.send(world.add(Entity(graph=graph)), "count")
    finally:
        gc.enable()
    assert state.total == 20


def test_standalone_machines_and_including_graphs_share_instance():
    inner, outer = create_graph(Count()), Graph("outer", ["Inner"])
    outer.include("Inner", inner)
    first, second = StateMachine(graph=inner), StateMachine(graph=outer)
    first.start()
    second.start()
    with pytest.raises(SharedStateError):
        first.send("count")
    second.stop()
    first.send("count")


@pytest.mark.parametrize("copy_world", [copy.deepcopy, lambda world: pickle.loads(pickle.dumps(world))])
def test_copy_of_world_shares_instance(copy_world):
    world = World()
    world.add(Entity(graph=PICKLED_GRAPH))
    other = copy_world(world)
    with pytest.raises(SharedStateError):
        other.send(0, "count")
    other.clear()
    world.send(0, "count")
    world.clear()


def test_instance_is_shared_after_rollback_and_replace():
    world = create_world(Count(), 2)
    checkpoint = world.checkpoint()
    world[1].change_state("Idle")
    world.send(0, "count")
    world.rollback(checkpoint)
    with pytest.raises(SharedStateError):
        world.send(0, "count")
    world[0].fsm.graph.replace(create_graph(Count()))
    world.update(0)
    with pytest.raises(SharedStateError):
        world.send(0, "count")


def test_uncompiled_swarm_members_share_instance():
    pytest.importorskip("numpy")

    class Tick(State):
        def update(self, owner, dt):
            self.value = 1

    state, world = Tick(), World()
    swarm = Swarm(world, Entity, Graph("tick", [state]), capacity=2, compiled=False)
    swarm.spawn(1)
    world.update(1)
    assert state.value == 1
    swarm.spawn(1)
    with pytest.raises(SharedStateError):
        world.update(1)


@pytest.mark.parametrize("seed", range(5))
def test_random_assignment_raises_only_if_several_machines_share_instance(seed):
    random = Random(seed)
    world = create_world(Count(), random.choice([3, 40]))
    for _ in range(300):
        entity = random.choice(list(world))
        if random.random() < 0.1:
            world.change_states(world, "Idle")
        entity.change_state(random.choice(["Count", "Count", "Idle"]))
        if random.random() < 0.3 and entity.fsm.is_in("Count"):
            try:
                world.send(entity, "count")
            except SharedStateError:
                assert world.count("Count") > 1
            else:
                assert world.count("Count") == 1


def test_machines_frozen_by_gc_count_as_sharing_instance():
    world = create_world(Count(), 40)
    gc.freeze()
    try:
        with pytest.raises(SharedStateError):
            world.send(0, "count")
    finally:
        gc.unfreeze()


def test_entity_shares_instance_with_swarm_members():
    pytest.importorskip("numpy")
    graph, world = Graph("counting", [Count()]), World()
    entity = world.add(Entity(graph=graph))
    swarm = Swarm(world, Entity, graph, capacity=1, compiled=False)
    world.send(entity, "count")
    swarm.spawn(1)
    with pytest.raises(SharedStateError):
        world.send(entity, "count")
