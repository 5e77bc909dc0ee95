"""Tests that a removed entity's pending messages are reported and that it is freed without the cyclic GC."""

import copy
import gc
import weakref

import pytest
from hook_log import HookLog
from message_recorder import MessageRecorder, RecordingState, make_raising_hook

from fsmcore import Entity, Graph, Procedure, State, StateMachine, World, sleep


@pytest.fixture(autouse=True)
def disabled_gc():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("removal_method", ["remove", "clear"])
def test_pending_messages_are_reported_in_send_order_after_exit(removal_method):
    log = HookLog()
    world = World(on_undelivered=lambda msg: log.append((msg.data, msg.pending)))
    trader = world.add(Entity(log.make_state("Trade", "exit")))
    world.send(trader, "pay", "late", delay=9)
    world.send(trader, "pay", "monthly", delay=1, repeat=True)
    world.send(trader, "pay", "cancelled", delay=1).cancel()
    trader.fsm.set_timer("timer", 1, "timer data")
    world.clear() if removal_method == "clear" else world.remove(trader)
    assert log.drain() == ["Trade.exit", ("late", False), ("monthly", False)]
    world.update(10)
    assert log == []


def test_on_undelivered_receives_every_message_despite_raising():
    undelivered = []
    world = World(on_undelivered=lambda msg: undelivered.append(msg.kind) or 1 / 0)
    recorder = world.add(MessageRecorder())
    for kind in "ab":
        world.send(recorder, kind, delay=1)
    with pytest.raises(ZeroDivisionError):
        world.remove(recorder)
    assert (undelivered, len(world)) == (["a", "b"], 0)


def test_pending_messages_are_reported_when_exit_raises():
    undelivered = []
    world = World(on_undelivered=undelivered.append)
    msg = world.send(
        world.add(Entity(HookLog().make_state("Bad", exit=make_raising_hook(KeyError)))), "pay", delay=1
    )
    with pytest.raises(KeyError):
        world.remove(0)
    assert undelivered == [msg]


class Sleeping(State):
    shared = False

    async def run(self, owner):
        await sleep(100)


class Slotted:
    __slots__ = ("__weakref__", "fsm")

    def __init__(self):
        self.fsm = StateMachine(self, RecordingState)


class Tutorial:
    def __init__(self):
        self.fsm = Procedure([Sleeping, RecordingState], self)


NESTED_GRAPH = Graph("nested", ["alive"], strict=False)
NESTED_GRAPH.nest("alive", [Sleeping, RecordingState], parallel=True)
NESTED_GRAPH.after("alive", 50, "alive")
ENTITY_FACTORIES = {
    "entity": MessageRecorder,
    "bare machine": lambda: StateMachine(None, Sleeping),
    "slots": Slotted,
    "procedure": Tutorial,
    "nested": lambda: Entity(graph=NESTED_GRAPH, global_state=RecordingState),
}


@pytest.mark.parametrize("advance", ["update", "run_until"])
@pytest.mark.parametrize("entity_type", ENTITY_FACTORIES)
def test_removed_entity_with_pending_work_is_freed_by_next_frame(entity_type, advance):
    world = World()
    entity_ref = weakref.ref(world.add(ENTITY_FACTORIES[entity_type]()))
    fsm = getattr(entity_ref(), "fsm", entity_ref())
    world.subscribe(fsm, "news")
    fsm.set_timer("ring", 9, repeat=True)
    fsm.push_state(State())
    fsm.freeze(9)
    fsm.send("held")
    del fsm
    world.remove(0)
    getattr(world, advance)(0.1)
    assert entity_ref() is None


def test_self_removing_entity_is_freed_in_same_frame():
    world = World()
    entity_ref = weakref.ref(
        world.add(Entity(HookLog().make_state("Die", update=lambda owner, dt: world.remove(owner))))
    )
    world.update(1)
    assert entity_ref() is None


@pytest.mark.parametrize("get_referent", [lambda recorder: recorder, lambda recorder: recorder.fsm])
def test_referenced_entity_stays_intact_until_released(get_referent):
    world = World()
    referent = get_referent(world.add(MessageRecorder()))
    entity_ref = weakref.ref(world[0])
    world.remove(0)
    world.update(1)
    assert entity_ref().fsm.owner is entity_ref()
    del referent
    world.update(1)
    assert entity_ref() is None


def test_released_entities_are_freed_at_256_per_frame():
    world = World()
    pool = [world.add(MessageRecorder()) for _ in range(600)]
    alive = weakref.WeakSet(pool)
    world.clear()
    world.update(1)
    pool.clear()
    for remaining_count in (344, 88, 0):
        world.update(1)
        assert len(alive) == remaining_count


def test_finalizer_sees_intact_entity_and_can_resurrect_it():
    class ResurrectingEntity(MessageRecorder):
        def __del__(self):
            resurrected.append(self.fsm.owner)

    world, resurrected = World(), []
    world.remove(world.add(ResurrectingEntity()))
    world.update(1)
    assert world.send(world.add(resurrected[0]), "hello").handled
    assert resurrected[0].drain_kinds() == ["hello"]


def test_add_rejects_shallow_copy_without_starting_original():
    prototype, world = MessageRecorder(), World()
    with pytest.raises(ValueError, match="deepcopy"):
        world.add(copy.copy(prototype))
    assert (len(world), prototype.fsm.running) == (0, False)
