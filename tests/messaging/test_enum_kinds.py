"""Members of different enums are different kinds. A plain int or string matches any equal member."""

import copy
import pickle
from enum import IntEnum, StrEnum

import pytest
from message_recorder import MessageRecorder

from fsmcore import State, StateMachine, World, receive

Key, Net = IntEnum("Key", "JUMP"), IntEnum("Net", "PING")
Door, Shop = StrEnum("Door", "OPEN"), StrEnum("Shop", "OPEN")

for_each_enum_type = pytest.mark.parametrize(
    ("member", "other_member", "plain_value"), [(Key.JUMP, Net.PING, 1), (Door.OPEN, Shop.OPEN, "open")]
)


def snapshot_and_restore(world):
    world.restore(world.snapshot())
    return world


@for_each_enum_type
@pytest.mark.parametrize(
    "transform",
    [
        lambda world: world,
        snapshot_and_restore,
        copy.deepcopy,
        lambda world: pickle.loads(pickle.dumps(world)),
    ],
)
@pytest.mark.parametrize("step", [1, -1])
def test_listener_receives_subscribed_member_and_plain_value(
    member, other_member, plain_value, transform, step
):
    world = World()
    for id, subscribed_kinds in [
        *enumerate([[plain_value], [member], [other_member], [member, other_member], [member, plain_value]])
    ][::step]:
        world.add(MessageRecorder(), id)
        for kind in subscribed_kinds:
            world.subscribe(world[id], kind)
    world = transform(world)
    for kind, expected_counts in [
        (member, [1, 1, 0, 1, 1]),
        (other_member, [1, 0, 1, 1, 1]),
        (plain_value, [1] * 5),
    ]:
        world.publish(kind)
        assert [len(world[id].drain_kinds()) for id in range(5)] == expected_counts


@for_each_enum_type
def test_unsubscribe_keeps_equal_member_of_other_enum(member, other_member, plain_value):
    world, received = World(), []
    world.subscribe(received.append, member)
    assert not world.unsubscribe(received.append, other_member)
    world.subscribe(received.append, other_member)
    assert world.unsubscribe(received.append, member)
    world.publish(member)
    world.publish(other_member)
    assert [type(msg.kind) for msg in received] == [type(other_member)]


@for_each_enum_type
def test_receive_distinguishes_equal_members_of_different_enums(member, other_member, plain_value):
    class Waiting(State):
        async def run(self, fsm):
            while True:
                await receive(member)

    fsm = StateMachine(None, Waiting)
    fsm.start()
    assert [fsm.send(kind).handled for kind in (member, other_member, plain_value)] == [True, False, True]
