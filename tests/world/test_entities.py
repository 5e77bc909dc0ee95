"""Tests of entities: any object with an `fsm`, and `Entity` with its shortcuts and `handle_message`."""

from dataclasses import dataclass
from unittest import mock

import pytest
from hook_log import HookLog
from message_recorder import MessageRecorder, make_raising_hook

from fsmcore import Entity, Message, NotInWorldError, State, StateMachine, World


@pytest.fixture
def log():
    return HookLog()


@pytest.fixture
def world():
    return World()


def create_intercepting_entity(log, interceptor, state_result=None):
    """Return an entity whose `handle_message` override returns `interceptor(entity, msg, inherited)`.

    `inherited` is the base class's method. The current state's `on_message` returns `state_result`.
    """

    class Guard(Entity):
        def handle_message(self, msg):
            log.append("override")
            return interceptor(self, msg, super().handle_message)

    return Guard(
        log.make_state("A", "", on_message=lambda *_: state_result),
        global_state=log.make_state("G", "on_message"),
    )


def test_delayed_message_changes_state_and_revert_restores_it(world):
    class Miner(Entity):
        def __init__(self):
            super().__init__(Sleep)
            self.meals = []

    class Sleep(State[Miner]):
        def on_message(self, bob, msg):
            bob.change_state(Eat)

    class Eat(State[Miner]):
        def update(self, bob, dt):
            bob.meals.append(bob.world.frame)
            bob.revert()

    bob = world.add(Miner(), id=1)
    world.send(bob, "stew_ready", delay=1.5)
    for _ in range(120):
        world.update(1 / 60)
    assert (bob.meals, bob.fsm.is_in(Sleep)) == ([90], True)


def test_any_object_with_fsm_attribute_is_entity(log, world):
    @dataclass(slots=True)
    class Sprite:
        fsm: object = None

    sprite = Sprite()
    sprite.fsm = StateMachine(sprite, log.make_state("A", on_message=lambda owner, msg: log.append(owner)))
    assert world.add(sprite) is sprite
    world.subscribe(sprite, "news")
    world.publish("news")
    assert world[sprite.fsm.id] is sprite
    assert world.remove(sprite)
    assert log == ["A.enter", "A.on_message", sprite, "A.exit"]


def test_add_starts_entity_with_id_world_and_slot_set_before_enter(log, world):
    entity = Entity(
        log.make_state(
            "A", enter=lambda entity: log.append((entity.id, entity.world, entity.fsm.slot, entity in world))
        )
    )
    assert (log, entity.fsm.owner) == ([], entity)
    world.add(entity, id=9)
    assert log == ["A.enter", (9, world, 0, True)]


def test_change_state_and_revert_delegate_to_machine(log):
    entity = Entity()
    entity.change_state(log.make_state("A"))
    assert entity.revert() is False
    entity.change_state(log.make_state("B"))
    assert entity.revert() is True
    assert log == ["A.enter", "A.exit", "B.enter", "B.exit", "A.enter"]


@pytest.mark.parametrize(
    "operation", [lambda entity: entity.id, lambda entity: entity.world, lambda entity: entity.tell(0, "x")]
)
def test_id_world_and_tell_raise_before_add(operation):
    with pytest.raises(NotInWorldError, match=r"world\.add"):
        operation(Entity())


class Coloured:
    def __init__(self, colour="grey", **kwargs):
        super().__init__(**kwargs)
        self.colour = colour


@pytest.mark.parametrize("bases", [(Entity, Coloured), (Coloured, Entity)])
def test_entity_supports_cooperative_multiple_inheritance(log, world, bases):
    ship = world.add(type("Ship", bases, {})(initial=log.make_state("A"), colour="red"))
    assert (ship.colour, log) == ("red", ["A.enter"])


def test_tell_sets_entity_as_sender(world):
    bob, elsa = world.add(MessageRecorder(), id=1), world.add(MessageRecorder(), id=2)
    immediate, delayed = bob.tell(elsa, "hi", 5), bob.tell(2, "bye", delay=1)
    assert (immediate.sender, immediate.receiver, immediate.data, immediate.handled) == (1, 2, 5, True)
    world.update(1)
    assert elsa.messages == [immediate, delayed]


def test_tell_works_in_exit_hook_during_removal(log, world):
    recorder = world.add(MessageRecorder())
    sender = world.add(
        Entity(log.make_state("A", exit=lambda entity: entity.tell(recorder, "exited", delay=1)))
    )
    world.remove(sender)
    world.update(1)
    assert [(msg.kind, msg.sender) for msg in recorder.messages] == [("exited", sender.id)]


def test_handle_message_dispatches_to_states(log, world):
    entity = world.add(Entity(log.make_state("A", "", on_message=lambda entity, msg: msg.kind == "yes")))
    assert entity.handle_message(Message("yes")) is True
    assert entity.handle_message(Message("no")) is False


DELIVERIES = {
    "send": lambda entity: entity.world.send(entity, "x"),
    "delayed": lambda entity: entity.world.send(entity, "x", delay=0.5),
    "to the machine": lambda entity: entity.fsm.send("x"),
    "timer": lambda entity: entity.fsm.set_timer("x", 0.5),
    "post": lambda entity: entity.world.post(entity, "x"),
    "publish": lambda entity: (entity.world.subscribe(entity, "x"), entity.world.publish("x")),
    "send_many": lambda entity: entity.world.send_many([entity], "x"),
}


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_override_runs_before_states_for_every_delivery_method(log, world, delivery):
    DELIVERIES[delivery](
        world.add(create_intercepting_entity(log, lambda entity, msg, inherited: inherited(msg)))
    )
    world.update(1)
    assert log == ["override", "A.on_message", "G.on_message"]


def test_override_returning_true_consumes_message(log, world):
    assert world.send(world.add(create_intercepting_entity(log, lambda *_: True)), "x").handled
    assert log == ["override"]


@pytest.mark.parametrize("calls_super", [False, True])
@pytest.mark.parametrize("state_result", [False, True])
def test_states_receive_message_once_when_override_returns_falsy(log, world, calls_super, state_result):
    guard = create_intercepting_entity(
        log, lambda entity, msg, inherited: calls_super and inherited(msg) and None, state_result
    )
    assert world.send(world.add(guard), "x").handled is state_result
    assert log == ["override", "A.on_message"] + ([] if state_result else ["G.on_message"])


def test_override_that_changes_state_marks_message_handled(log, world):
    guard = create_intercepting_entity(
        log, lambda entity, msg, _: entity.change_state(log.make_state("B", "enter on_message"))
    )
    assert world.send(world.add(guard), "x").handled
    assert log == ["override", "B.enter"]


def test_override_can_dispatch_different_message_to_states(log, world):
    kinds = []

    class Armoured(Entity):
        def handle_message(self, msg):
            super().handle_message(Message("graze"))
            return True

    world.send(
        world.add(Armoured(log.make_state("A", on_message=lambda entity, msg: kinds.append(msg.kind)))), "hit"
    )
    assert kinds == ["graze"]


def test_override_can_forward_message_to_another_entity(log, world):
    recorder = world.add(MessageRecorder())
    guard = world.add(
        create_intercepting_entity(log, lambda entity, msg, _: recorder.handle_message(msg) and False)
    )
    world.send(guard, "x")
    assert (recorder.drain_kinds(), log) == (["x"], ["override", "A.on_message", "G.on_message"])


def test_override_runs_once_for_message_deferred_by_transition(log, world):
    guard = world.add(create_intercepting_entity(log, lambda entity, msg, inherited: inherited(msg)))
    guard.change_state(log.make_state("B", "on_message", enter=lambda entity: entity.tell(entity, "x")))
    assert log == ["B.enter", "override", "B.on_message", "G.on_message"]


def test_override_runs_per_subscriber_for_published_message(log, world):
    for interceptor in (lambda entity, msg, inherited: inherited(msg), lambda *_: False):
        world.subscribe(world.add(create_intercepting_entity(log, interceptor, True)), "news")
    world.publish("news")
    assert log == ["override", "A.on_message"] * 2


def test_override_is_not_called_on_stopped_entity(log, world):
    guard = world.add(create_intercepting_entity(log, lambda *_: True))
    guard.fsm.stop()
    assert (world.send(guard, "x").handled, log) == (False, [])


def test_exception_note_names_handle_message_override(log, world):
    with pytest.raises(KeyError) as caught:
        world.send(world.add(create_intercepting_entity(log, make_raising_hook(KeyError()))), "x")
    assert "handle_message of entity 0 (Guard)" in caught.value.__notes__[0]


def test_handle_message_can_be_patched_on_class(world):
    recorder = world.add(MessageRecorder())
    with mock.patch.object(MessageRecorder, "handle_message", return_value=True) as mock_handler:
        msg = world.send(recorder, "intercepted")
    world.send(recorder, "passed")
    mock_handler.assert_called_once_with(msg)
    assert recorder.drain_kinds() == ["passed"]
