"""Tests that an invalid type or value raises an error that names the cause, and has no side effects."""

import itertools
import math
import warnings
from dataclasses import make_dataclass
from typing import TypeVar

import pytest
from hook_log import HookLog
from message_recorder import MessageRecorder

import fsmcore
from fsmcore import Entity, FsmError, Graph, Message, Procedure, State, StateMachine, UsageError, World


class Game:
    """An entity in a world and a standalone machine, both of which log every hook call."""

    def __init__(self):
        self.log, self.world = HookLog(), World()
        state = self.log.make_state("A", "enter exit update fixed_update on_message")
        self.entity, self.standalone = self.world.add(Entity(state)), StateMachine(None, state)
        self.fsm = self.entity.fsm
        self.standalone.start()
        self.log.clear()

    def capture_state(self):
        world = self.world
        return [*self.log], [*world], world.time, world.frame, world.pending, world.time_scale, world.capacity


def assert_rejected(call, value, error, match):
    game = Game()
    before = game.capture_state()
    with pytest.raises(error, match=match):
        call(game, value)
    assert game.capture_state() == before
    game.world.update(0)
    game.standalone.update(0)
    assert game.log == ["A.update"] * 2


def parametrize_calls(calls):
    return pytest.mark.parametrize("call", calls.values(), ids=calls)


STEP_CALLS = {
    "world.update": lambda game, dt: game.world.update(dt),
    "world.fixed_update": lambda game, dt: World(fixed_dt=None).fixed_update(dt),
    "fsm.update": lambda game, dt: game.standalone.update(dt),
    "fsm.fixed_update": lambda game, dt: game.standalone.fixed_update(dt),
    "fixed_dt": lambda game, dt: World(fixed_dt=dt),
    "time_scale": lambda game, scale: setattr(game.world, "time_scale", scale),
}
DELAY_CALLS = {
    "send": lambda game, delay: game.world.send(0, "x", delay=delay),
    "publish": lambda game, delay: game.world.publish("x", delay=delay),
    "tell": lambda game, delay: game.entity.tell(0, "x", delay=delay),
    "set_timer": lambda game, delay: game.fsm.set_timer("x", delay),
}
TIME_PARAMETER_PATTERN = "dt|delay|time_scale"


@parametrize_calls(STEP_CALLS | DELAY_CALLS)
def test_time_must_be_finite_number_within_limit(call):
    for time in (math.nan, math.inf, -math.inf, 1.1e9, 10**400):
        assert_rejected(call, time, ValueError, TIME_PARAMETER_PATTERN)
    for time in ("1", [1], 1j):
        assert_rejected(call, time, TypeError, TIME_PARAMETER_PATTERN)


@parametrize_calls(STEP_CALLS)
def test_negative_dt_or_time_scale_is_rejected(call):
    assert_rejected(call, -0.001, ValueError, TIME_PARAMETER_PATTERN)


def test_zero_fixed_dt_is_rejected():
    with pytest.raises(ValueError, match="or None"):
        World(fixed_dt=0)


@parametrize_calls(
    {
        "initial": lambda game, state: StateMachine(None, state),
        "global": lambda game, state: Entity(global_state=state),
        "start": lambda game, state: StateMachine().start(state),
        "change_state": lambda game, state: game.entity.change_state(state),
        "global_state": lambda game, state: setattr(game.fsm, "global_state", state),
        "add_state": lambda game, state: game.fsm.add_state(state),
        "can_change": lambda game, state: game.fsm.can_change(state),
        "is_in": lambda game, state: game.fsm.is_in(state),
        "time_in": lambda game, state: game.fsm.time_in(state),
        "set_timer": lambda game, state: game.fsm.set_timer("x", 1, state=state),
    }
)
def test_invalid_state_is_rejected(call):
    for invalid_value in (3, object(), [State], print, MessageRecorder):
        assert_rejected(call, invalid_value, TypeError, "State")


@parametrize_calls(
    {
        "send": lambda game, kind: game.world.send(0, kind),
        "post": lambda game, kind: game.world.post(0, kind),
        "publish": lambda game, kind: game.world.publish(kind),
        "subscribe": lambda game, kind: game.world.subscribe(print, kind),
        "unsubscribe": lambda game, kind: game.world.unsubscribe(print, kind),
        "fsm.send": lambda game, kind: game.fsm.send(kind),
        "set_timer": lambda game, kind: game.fsm.set_timer(kind, 1),
        "Message": lambda game, kind: Message(kind),
    }
)
def test_invalid_message_kind_is_rejected(call):
    for invalid_value in (None, 1.5, b"hit", ("hit", 3), {"hit": 3}, lambda: None, Message("hit")):
        assert_rejected(call, invalid_value, TypeError, "kind is a string")


@parametrize_calls(
    {
        "add": lambda game, id: game.world.add(Entity(), id=id),
        "receiver": lambda game, id: game.world.send(id, "x"),
        "sender": lambda game, id: game.world.send(0, "x", sender=id),
        "post": lambda game, id: game.world.post(id, "x"),
        "tell": lambda game, id: game.entity.tell(id, "x"),
    }
)
def test_invalid_id_is_rejected(call):
    for invalid_value in ("bob", 1.0, True, object()):
        assert_rejected(call, invalid_value, TypeError, r"\bid\b")
    for invalid_value in (-1, 2**63):
        assert_rejected(call, invalid_value, ValueError, r"0 to 2\*\*63 - 1")


CALLBACKS = {
    "fsm.observe": lambda game, callback: game.fsm.observe(callback),
    "world.observe": lambda game, callback: game.world.observe(callback),
    "subscribe": lambda game, callback: game.world.subscribe(callback, "x"),
    "on_error": lambda game, callback: World(on_error=callback),
    "on_undelivered": lambda game, callback: setattr(game.world, "on_undelivered", callback),
}


@parametrize_calls(CALLBACKS)
def test_non_callable_callback_is_rejected(call):
    assert_rejected(call, "print", TypeError, "function")


@parametrize_calls(CALLBACKS)
def test_async_callback_is_rejected(call):
    async def handle_call(*args):
        pass

    assert_rejected(call, handle_call, TypeError, "function")


def test_async_handle_message_is_rejected():
    with pytest.raises(TypeError, match="handle_message"):

        class AsyncHandler(Entity):
            async def handle_message(self, msg):
                pass


class Event:
    pass


@pytest.mark.parametrize(
    ("call", "error", "match"),
    [
        (lambda game, _: game.world.add(object()), TypeError, "`fsm` attribute"),
        (lambda game, _: game.world.add(Entity), TypeError, "is not an entity"),
        (lambda game, _: game.world.remove("bob"), TypeError, "'bob'"),
        (lambda game, _: game.world["bob"], TypeError, "'bob'"),
        (lambda game, _: game.world.send(0, Event(), 3), TypeError, "its own data"),
        (lambda game, _: game.world.subscribe(print, Event()), TypeError, "kind"),
        (lambda game, _: game.fsm.change_state(None), TypeError, "None"),
        (lambda game, _: game.fsm.add_state("Idle"), TypeError, "bare name"),
        (lambda game, _: game.entity.handle_message("x"), TypeError, "Message"),
        (lambda game, _: StateMachine(State), TypeError, "owner comes first"),
        (lambda game, _: StateMachine(State, State), TypeError, "owner comes first"),
        (lambda game, _: StateMachine(graph="ai"), TypeError, "must be a Graph"),
        (lambda game, _: game.fsm.__init__(), UsageError, "only once"),
        (lambda game, _: Message("x").__init__("y"), TypeError, "cannot be changed"),
    ],
)
def test_invalid_call_is_rejected_without_side_effects(call, error, match):
    assert_rejected(call, None, error, match)


def test_missing_super_init_is_reported():
    class MissingSuperInit(Entity):
        def __init__(self):
            pass

    for operation in (World().add, MissingSuperInit.revert):
        with pytest.raises(TypeError, match=r"super\(\).__init__\(\)"):
            operation(MissingSuperInit())


def test_every_error_derives_from_fsm_error():
    errors = [getattr(fsmcore, name) for name in fsmcore.__all__ if name.endswith("Error")]
    assert len(errors) > 8
    assert [error for error in errors if not issubclass(error, FsmError)] == []


def test_machine_created_without_init_runs_without_owner():
    log, world = HookLog(), World.__new__(World)
    fsm = world.add(StateMachine.__new__(StateMachine))
    fsm.change_state(log.make_state("A", "on_message update", enter=log.append))
    fsm.set_timer("x", 1)
    world.update(1)
    assert log == ["A.enter", None, "A.on_message", "A.update"]


EXTENSION_TYPE_NAMES = ["Batch", "Entity", "Message", "NativeState", "StateMachine", "Task", "World"]


@pytest.mark.parametrize("name", EXTENSION_TYPE_NAMES)
def test_calls_on_uninitialized_object_do_not_crash(name):
    cls = getattr(fsmcore, name)
    uninitialized_objects = [base.__new__(base) for base in (Message, StateMachine, Entity)]
    values = [None, 1, "x", State, *uninitialized_objects]
    arguments = [args for count in range(3) for args in itertools.product(values, repeat=count)]
    members = [member for member in dir(cls) if not member.startswith("_")]
    for member, args in itertools.product([*members, "__repr__", "__len__", "__iter__"], arguments):
        with warnings.catch_warnings(action="ignore"):
            try:
                attribute = getattr(cls.__new__(cls), member)
                repr(attribute(*args) if callable(attribute) else attribute)
            except Exception as error:
                assert isinstance(error, FsmError | TypeError | ValueError | AttributeError), (member, args)


def test_synchronous_run_hook_is_rejected():
    with pytest.raises(TypeError, match="must be `async def`"):
        type("Plain", (State,), {"run": lambda self, owner: None})


class Holding(State[TypeVar("Item")]):
    pass


@pytest.mark.parametrize(
    "operation",
    [
        Entity,
        StateMachine,
        lambda state: StateMachine().change_state(state),
        lambda state: StateMachine().is_in(state),
        lambda state: StateMachine().add_state(state),
        lambda state: World().count(state),
        lambda state: Graph("generic", [state]),
        lambda state: Procedure([state]),
    ],
)
def test_state_with_type_arguments_is_rejected(operation):
    with pytest.raises(TypeError, match="as Holding, without the type arguments"):
        operation(Holding[int])


@pytest.mark.parametrize("field", ["id", "world", ("id", int, 0)])
@pytest.mark.parametrize("slots", [False, True])
def test_dataclass_entity_with_reserved_field_name_is_rejected(field, slots):
    with pytest.raises(TypeError, match="Give this field another name"):
        make_dataclass("Monster", [field], bases=(Entity,), slots=slots)


def test_message_constructor_converts_and_validates_sender():
    entity = World().add(Entity(), 7)
    senders = (None, 3, entity, entity.fsm)
    assert [Message("x", sender=sender).sender for sender in senders] == [None, 3, 7, 7]
    for sender, error in [("bob", TypeError), (True, TypeError), (-1, ValueError)]:
        with pytest.raises(error):
            Message("x", sender=sender)
