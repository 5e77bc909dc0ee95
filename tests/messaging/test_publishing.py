"""Publish and subscribe. Each listener is called once, in subscription order."""

import enum
from dataclasses import dataclass

import pytest
from hook_log import HookLog
from message_recorder import MessageRecorder, make_raising_hook

from fsmcore import Entity, World


@pytest.fixture
def log():
    return HookLog()


@pytest.fixture
def world():
    return World()


def make_listener(log, name, callback=lambda: None):
    def listen(msg):
        log.append(name)
        callback()

    return listen


def test_entities_and_callables_are_called_once_in_subscription_order(log, world):
    a, b = (world.add(Entity(log.make_state(name, "", on_message=lambda *_: True))) for name in "AB")
    plain_listener = make_listener(log, "plain")
    for subscriber in (b, plain_listener, a, b, plain_listener, b.fsm, a.id):
        world.subscribe(subscriber, "news")
    world.publish("news")
    world.publish("other")
    assert log == ["B.on_message", "plain", "A.on_message"]


def test_publication_has_sender_and_no_receiver(log, world):
    world.subscribe(log.append, "news")
    msg = world.publish("news", 3, sender=world.add(Entity(), id=4))
    assert (log, msg.data, msg.sender, msg.receiver, msg.pending) == ([msg], 3, 4, None, False)


def test_publication_is_handled_if_any_listener_handles_it(world):
    assert not world.publish("news").handled
    world.subscribe(lambda msg: None, "news")
    assert not world.publish("news").handled
    world.subscribe(lambda msg: True, "news")
    world.subscribe(lambda msg: False, "news")
    assert world.publish("news").handled


def test_unsubscribe_removes_one_kind_and_resubscribe_appends_listener(log, world):
    first, second = make_listener(log, "first"), make_listener(log, "second")
    for subscriber, kind in [(first, "news"), (second, "news"), (first, "sport")]:
        world.subscribe(subscriber, kind)
    assert (world.unsubscribe(first, "news"), world.unsubscribe(first, "news")) == (True, False)
    world.publish("news")
    world.publish("sport")
    world.subscribe(first, "news")
    world.publish("news")
    assert log == ["second", "first", "second", "first"]


def test_bound_method_listener_is_identified_by_instance_and_function(log, world):
    @dataclass
    class Score:
        def count(self, msg):
            log.append(self)

    score, equal_score = Score(), Score()
    for subscriber in (score, score, equal_score):
        world.subscribe(subscriber.count, "news")
    world.publish("news")
    assert len(log.drain()) == 2
    assert world.unsubscribe(score.count, "news")
    world.publish("news")
    assert [subscriber is equal_score for subscriber in log] == [True]


def test_unhashable_callable_can_subscribe(log, world):
    @dataclass
    class UnhashableListener:
        def __call__(self, msg):
            log.append(msg.kind)

    world.subscribe(unhashable_listener := UnhashableListener(), "news")
    world.publish("news")
    assert (log, world.unsubscribe(unhashable_listener, "news")) == (["news"], True)


def test_callable_entity_receives_publications_through_its_states(world):
    class CallableRecorder(MessageRecorder):
        __call__ = make_raising_hook(AssertionError())

    world.subscribe(callable_recorder := world.add(CallableRecorder()), "news")
    world.publish("news")
    assert callable_recorder.drain_kinds() == ["news"]


def test_kinds_match_by_equality_and_classes_match_exactly(world):
    class Event:
        pass

    class Special(Event):
        pass

    recorder, Text = world.add(MessageRecorder()), enum.StrEnum("Text", ["news"])
    for kind in (Event, "news", 10**30):
        world.subscribe(recorder, kind)
    for kind in (Special(), Event(), Text.news, int("1" + "0" * 30)):
        world.publish(kind)
    assert recorder.drain_kinds() == [Event, "news", 10**30]


def test_delayed_publication_goes_to_listeners_subscribed_at_delivery(log, world):
    early = make_listener(log, "early")
    world.subscribe(early, "news")
    msg, cancelled = world.publish("news", delay=1), world.publish("news", delay=1)
    assert (cancelled.cancel(), msg.pending, world.pending) == (True, True, 1)
    world.unsubscribe(early, "news")
    world.subscribe(make_listener(log, "late"), "news")
    world.update(1)
    assert (log, msg.pending, world.pending) == (["late"], False, 0)


def test_listener_added_during_publication_receives_only_later_ones(log, world):
    late = make_listener(log, "late")
    world.subscribe(make_listener(log, "first", lambda: world.subscribe(late, "news")), "news")
    world.publish("news")
    world.publish("news")
    assert log == ["first", "first", "late"]


def test_listener_removed_during_publication_is_skipped(log, world):
    recorder, second = world.add(MessageRecorder()), make_listener(log, "second")
    first = make_listener(log, "first", lambda: (world.unsubscribe(second, "news"), world.remove(recorder)))
    for subscriber in (first, second, recorder, make_listener(log, "last")):
        world.subscribe(subscriber, "news")
    world.publish("news")
    assert (log, recorder.drain_kinds()) == (["first", "last"], [])


def test_nested_publication_is_delivered_before_outer_continues(log, world):
    world.subscribe(make_listener(log, "first", lambda: world.publish("inner")), "outer")
    world.subscribe(make_listener(log, "second"), "outer")
    world.subscribe(make_listener(log, "inner"), "inner")
    world.publish("outer")
    assert log == ["first", "inner", "second"]


def test_publication_to_listener_in_transition_is_deferred(log, world):
    entity = world.add(Entity(log.make_state("A", "on_message", exit=lambda entity: world.publish("news"))))
    world.subscribe(entity, "news")
    world.subscribe(make_listener(log, "plain"), "news")
    entity.change_state(log.make_state("B", "enter on_message"))
    assert log == ["A.exit", "plain", "B.enter", "B.on_message"]


def test_stopped_listener_is_skipped_and_keeps_subscription(log):
    world = World(on_undelivered=log.append)
    world.subscribe(recorder := world.add(MessageRecorder()), "news")
    recorder.fsm.stop()
    world.publish("news", 1)
    recorder.fsm.start()
    world.publish("news", 2)
    assert ([msg.data for msg in recorder.messages], log) == ([2], [])


def test_removed_entity_cannot_subscribe_or_unsubscribe(log, world):
    A = log.make_state(
        "A",
        enter=lambda entity: world.subscribe(entity, "news"),
        exit=lambda entity: log.append(world.unsubscribe(entity, "news")),
    )
    world.remove(entity := world.add(Entity(A)))
    world.subscribe(entity, "news")
    assert (log, world.unsubscribe(entity, "news")) == (["A.enter", "A.exit", False], False)


def test_worlds_do_not_share_subscriptions(log, world):
    world.subscribe(log.append, "news")
    World().publish("news")
    assert log == []
