"""Tests that the cost per call does not grow with the number of observers, entities, timers or operations.

At these sizes, a quadratic algorithm would take minutes.
"""

import pytest
from hook_log import HookLog

from fsmcore import Entity, Graph, State, StateMachine, World

ITEM_COUNT = 100_000


@pytest.mark.slow
def test_adding_and_removing_many_observers_scales():
    world, notifications = World(), []
    unsubscribers = [world.observe(lambda *_: notifications.append(1)) for _ in range(ITEM_COUNT)]
    for unsubscribe in unsubscribers[::2]:
        unsubscribe()
        world.observe(print)()
    world.add(Entity(State()))
    assert len(notifications) == ITEM_COUNT // 2


def test_repeatedly_removing_first_entity_scales():
    world, removed = World(), []
    for _ in range(ITEM_COUNT):
        world.add(StateMachine())
    while world:
        removed.append(next(iter(world)).id)
        world.remove(removed[-1])
    assert removed == list(range(ITEM_COUNT))


def test_setting_timers_in_many_regions_scales():
    def enter(self, fsm):
        for _ in range(10):
            fsm.set_timer("ring", 1)

    graph, world = Graph("wide", ["all"]), World()
    graph.nest("all", [type(f"R{n}", (State,), {"enter": enter}) for n in range(3000)], parallel=True)
    world.add(StateMachine(graph=graph))
    assert world.pending == 30_000


def test_pop_state_behind_many_deferred_operations_scales():
    def enter(fsm):
        for _ in range(ITEM_COUNT):
            fsm.push_state(menu)
            results.append((fsm.pop_state(), fsm.pop_state()))

    menu, results, log = State(), [], HookLog()
    StateMachine().start(log.make_state("Busy", "resume", enter=enter))
    assert (results, log.count("Busy.resume")) == ([(True, False)] * ITEM_COUNT, ITEM_COUNT)


def test_many_replies_during_one_transition_are_delivered_in_order():
    world, replies = World(), []
    reply_state = HookLog().make_state("Answer", on_message=lambda ant, msg: ant.tell(msg.sender, "here"))
    for _ in range(25_000):
        world.subscribe(world.add(Entity(reply_state)), "who")
    query_state = HookLog().make_state(
        "Ask",
        enter=lambda queen: world.publish("who", sender=queen),
        on_message=lambda _, msg: replies.append(msg.sender),
    )
    world.add(Entity(query_state))
    assert replies == list(range(25_000))


def test_large_world_keeps_dispatch_order_while_entities_are_removed():
    world, dispatched_ids = World(), []

    class Culling(State):
        def update(self, owner, dt):
            dispatched_ids.append(owner.id)
            world.remove_many([owner.id + 1, owner.id + 70])

        def on_message(self, owner, msg):
            dispatched_ids.append(msg.data)

    updating_ids = [id for id in range(24_000) if id % 7 == 0 or id % 1000 < 100]
    idle, members = type("Idle", (State,), {}), set(updating_ids)
    for id in range(24_000):
        world.add(Entity(Culling if id in members else idle, global_state=idle))
    world.send_many(updating_ids, "count", each=updating_ids, delay=[1 - id / 24_000 for id in updating_ids])
    expected = updating_ids[::-1]
    for id in updating_ids:
        if id in members:
            expected.append(id)
            members -= {id + 1, id + 70}
    world.update(1)
    assert dispatched_ids == expected
