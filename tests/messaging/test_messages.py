"""Message fields, delivery order, cancellation and undelivered messages."""

import enum
import weakref
from dataclasses import dataclass
from typing import NamedTuple

import pytest
from hook_log import HookLog
from message_recorder import MessageRecorder, make_raising_hook

from fsmcore import Entity, Message, NotInWorldError, World


class Signal(enum.Enum):
    GO = 1


@dataclass
class Hit:
    damage: int


class Point(NamedTuple):
    x: int


@pytest.fixture
def undelivered():
    return []


@pytest.fixture
def world(undelivered):
    return World(on_undelivered=undelivered.append)


@pytest.fixture
def recorder(world):
    return world.add(MessageRecorder(), id=1)


@pytest.mark.parametrize("delay", [0, 0.0, -5])
def test_message_without_delay_is_delivered_before_send_returns(world, recorder, delay):
    world.update(2)
    msg = world.send(recorder, "hit", 3, sender=8, delay=delay)
    assert recorder.messages == [msg]
    assert (msg.kind, msg.data, msg.sender, msg.receiver, msg.time) == ("hit", 3, 8, 1, 2)
    assert (msg.handled, msg.pending, msg.cancel(), msg.data, world.pending) == (True, False, False, 3, 0)


def test_delayed_message_is_pending_until_due(world, recorder):
    world.update(2)
    msg = world.send(1, "hit", delay=1)
    world.update(0.75)
    assert (msg.sender, msg.time, msg.pending, msg.handled, world.pending) == (None, 3, True, False, 1)
    world.update(0.75)
    assert (recorder.messages, msg.time, msg.pending, msg.handled, world.pending) == (
        [msg],
        3,
        False,
        True,
        0,
    )


def test_sender_and_receiver_accept_entity_machine_or_id(world, recorder):
    for address in (recorder, recorder.fsm, 1):
        msg = world.send(address, "x", sender=address)
        assert (msg.sender, msg.receiver, msg.handled) == (1, 1, True)


@pytest.mark.parametrize("kind", ["hit", "", 0, -1, 10**30, Signal.GO, Hit, int], ids=repr)
def test_kind_accepts_string_int_enum_member_or_class(world, recorder, kind):
    payload = []
    msg = world.send(recorder, kind, payload)
    assert msg.kind is kind
    assert msg.data is payload


@pytest.mark.parametrize("event", [Hit(3), Point(1)], ids=repr)
def test_event_object_uses_its_class_as_kind_and_itself_as_data(world, recorder, event):
    world.subscribe(recorder, type(event))
    world.send(recorder, event)
    world.publish(event)
    world.post(recorder, event)
    recorder.tell(recorder, event)
    recorder.fsm.send(event)
    recorder.fsm.set_timer(event, 1)
    world.update(1)
    assert [(msg.kind, msg.data is event) for msg in recorder.messages] == [(type(event), True)] * 6


def test_message_supports_pattern_matching():
    def match_message(msg):
        match msg:
            case Message("hit", damage):
                return damage
            case Message(Signal.GO, sender=None):
                return "go"
            case Message(data=Hit(damage)):
                return -damage

    messages = [Message("hit", 3), Message(Signal.GO), Message(Hit(4)), Message("other")]
    assert list(map(match_message, messages)) == [3, "go", -4, None]


@pytest.mark.parametrize("field", ["kind", "data", "sender", "receiver", "time", "handled", "pending"])
def test_message_fields_are_read_only(field):
    with pytest.raises(AttributeError):
        setattr(Message("x"), field, 1)


def test_repr_shows_message_fields(world, recorder):
    msg = world.send(recorder, "hit", 3, sender=2, delay=1.5, repeat=True)
    assert repr(msg) == "<Message 'hit' data=3 from 2 to 1 due at 1.5s every 1.5s>"


def test_messages_are_ordered_by_due_time_then_send_order(world, recorder):
    world.send(recorder, "last", delay=3)
    for _ in range(3):
        world.send(recorder, "tied", delay=2)
    world.update(1)
    world.send(recorder, "sent later", delay=1)
    world.send(recorder, "first", delay=0.5)
    world.update(10)
    assert recorder.drain_kinds() == ["first", "tied", "tied", "tied", "sent later", "last"]


def test_submillisecond_message_sent_during_frame_is_delivered_next_frame(world, recorder):
    recorder.callback = lambda msg: world.send(recorder, msg.kind + 1, delay=1e-12)
    world.post(recorder, 0)
    for frame in range(3):
        world.update(100)
        assert recorder.drain_kinds() == [frame]


def test_message_is_not_redelivered_if_handler_raises(world, recorder):
    recorder.callback = make_raising_hook(KeyError())
    msg = world.send(recorder, "x", delay=1)
    with pytest.raises(KeyError):
        world.update(1)
    world.update(1)
    assert (recorder.drain_kinds(), msg.pending, msg.handled) == (["x"], False, False)


def test_cancel_prevents_delivery_and_releases_payload(world, recorder, undelivered):
    msg = world.send(recorder, "x", Hit(1), delay=1)
    payload = weakref.ref(msg.data)
    assert (msg.cancel(), msg.cancel(), msg.pending, world.pending) == (True, False, False, 0)
    assert (payload(), msg.data) == (None, None)
    world.update(2)
    assert (recorder.drain_kinds(), undelivered) == ([], [])


def test_handler_can_cancel_other_due_message_but_not_current_message(world, recorder):
    first, second, _ = (world.send(recorder, kind, delay=1) for kind in "abc")
    cancel_results = []
    recorder.callback = lambda msg: cancel_results.extend([first.cancel(), second.cancel()])
    world.update(1)
    assert (recorder.drain_kinds(), cancel_results) == (["a", "c"], [False, True, False, False])


def test_payload_finalizer_can_send_and_cancel_messages(world, recorder):
    class FinalizingPayload:
        def __del__(self):
            other.cancel()
            world.send(recorder, "from the finaliser", delay=1)

    other = world.send(recorder, "other", delay=1)
    world.send(recorder, "fuse", FinalizingPayload(), delay=1).cancel()
    world.update(1)
    assert recorder.drain_kinds() == ["from the finaliser"]


def test_message_handle_is_usable_after_world_is_freed():
    msg = World().send(5, "x", delay=1)
    assert (msg.pending, msg.cancel(), msg.receiver) == (False, False, 5)


def test_receiver_id_is_resolved_at_delivery(world, undelivered):
    world.send(7, "early", delay=1)
    world.post(7, "posted")
    late_receiver = world.add(MessageRecorder(), id=7)
    world.update(1)
    assert (late_receiver.drain_kinds(), undelivered) == (["posted", "early"], [])


def test_message_is_undelivered_if_receiver_is_added_then_removed(world, undelivered):
    msg = world.send(7, "early", delay=1)
    world.remove(world.add(MessageRecorder(), id=7))
    world.update(1)
    assert (msg.pending, undelivered) == (False, [msg])


def test_late_receiver_gets_its_message_among_many_unknown_ids(world, undelivered):
    messages = [world.send(id, id, delay=1) for id in range(200)]
    for msg in messages[:190]:
        msg.cancel()
    world.update(0.5)
    late_receiver = world.add(MessageRecorder(), id=195)
    world.update(0.5)
    assert (late_receiver.drain_kinds(), len(undelivered)) == ([195], 9)


@pytest.mark.parametrize("receiver_status", ["removed", "stopped", "unknown"])
def test_message_to_unavailable_receiver_goes_to_on_undelivered(
    world, recorder, undelivered, receiver_status
):
    receiver = 99 if receiver_status == "unknown" else recorder
    world.remove(recorder) if receiver_status == "removed" else recorder.fsm.stop()
    world.send(receiver, "now", 1)
    world.send(receiver, "later", 2, delay=1)
    world.post(receiver, "posted", 3)
    world.update(1)
    assert [(msg.kind, msg.data) for msg in undelivered] == [("now", 1), ("posted", 3), ("later", 2)]
    assert not any(msg.handled or msg.pending for msg in undelivered)


def test_undelivered_message_is_ignored_without_on_undelivered():
    world = World()
    messages = [world.send(99, "x"), world.send(99, "x", delay=1)]
    world.update(1)
    assert [(msg.handled, msg.pending) for msg in messages] == [(False, False)] * 2


def test_unhandled_message_is_not_reported_undelivered(world, undelivered):
    assert not world.send(world.add(Entity()), "x").handled
    assert undelivered == []


def test_message_sent_to_entity_during_removal_is_undelivered(world, undelivered):
    log = HookLog()
    world.remove(
        world.add(Entity(log.make_state("A", "on_message", exit=lambda entity: entity.fsm.send("x"))))
    )
    assert (log, [msg.kind for msg in undelivered]) == (["A.exit"], ["x"])


@pytest.mark.parametrize(
    "operation",
    [
        lambda local_entity, foreign_entity: local_entity.world.send(foreign_entity, "x", delay=1),
        lambda local_entity, foreign_entity: local_entity.world.send(
            local_entity, "x", sender=foreign_entity
        ),
        lambda local_entity, foreign_entity: local_entity.world.post(foreign_entity, "x"),
        lambda local_entity, foreign_entity: local_entity.world.publish("x", sender=foreign_entity),
        lambda local_entity, foreign_entity: local_entity.world.subscribe(foreign_entity, "x"),
        lambda local_entity, foreign_entity: local_entity.tell(foreign_entity, "x"),
    ],
)
def test_entity_outside_world_is_rejected(world, recorder, operation):
    with pytest.raises(ValueError, match="another world"):
        operation(recorder, World().add(MessageRecorder(), id=1))
    with pytest.raises(NotInWorldError):
        operation(recorder, MessageRecorder())
    world.update(1)
    assert recorder.drain_kinds() == []
