"""Tests that exceptions in a frame are passed to `on_error`, if it is set, instead of being raised."""

import pytest
from hook_log import HookLog
from message_recorder import MessageRecorder, make_raising_hook

from fsmcore import Entity, World


@pytest.fixture
def log():
    return HookLog()


@pytest.fixture
def world(log):
    return World(fixed_dt=1, on_error=lambda fsm, error: log.append((fsm and fsm.id, *error.args)))


def test_on_error_receives_each_exception_immediately(log, world):
    raising_hooks = {
        hook: make_raising_hook(KeyError(hook)) for hook in ("on_message", "fixed_update", "update")
    }
    world.post(world.add(Entity(log.make_state("A", "", **raising_hooks)), id=7), "x")
    world.add(Entity(log.make_state("B", "update")))
    world.update(1)
    assert log == [
        *["A.on_message", (7, "on_message"), "A.fixed_update", (7, "fixed_update")],
        *["A.update", (7, "update"), "B.update"],
    ]


def test_on_error_receives_every_exception_of_one_transition(log, world):
    B = log.make_state("B", "", enter=make_raising_hook(KeyError("enter")))
    A = log.make_state(
        "A", "", update=lambda entity, dt: entity.change_state(B), exit=make_raising_hook(KeyError("exit"))
    )
    world.add(Entity(A))
    world.update(0.1)
    assert log == ["A.update", "A.exit", "B.enter", (0, "exit"), (0, "enter")]


def test_on_error_receives_machine_whose_hook_raised(log, world):
    world.add(Entity(log.make_state("A", "", update=lambda entity, dt: entity.tell(1, "x"))))
    world.add(MessageRecorder(make_raising_hook(KeyError("deep"))))
    world.update(0.1)
    assert log == ["A.update", (1, "deep")]


def test_machine_is_none_for_function_listener_and_on_undelivered(log, world):
    world.on_undelivered = make_raising_hook(KeyError("lost"))
    world.subscribe(make_raising_hook(KeyError("listener")), "news")
    world.subscribe(world.add(MessageRecorder(make_raising_hook(KeyError("entity")))), "news")
    world.publish("news", delay=0.5)
    world.send(99, "x", delay=0.5)
    world.update(0.5)
    assert log == [(None, "listener"), (0, "entity"), (None, "lost")]


def test_exception_outside_frame_bypasses_on_error(log, world):
    with pytest.raises(KeyError):
        world.send(world.add(MessageRecorder(make_raising_hook(KeyError()))), "x")
    assert log == []


def test_on_error_applies_to_explicit_fixed_update(log):
    world = World(fixed_dt=None, on_error=lambda fsm, error: log.append(error.__notes__))
    world.add(Entity(log.make_state("A", "", fixed_update=make_raising_hook(KeyError()))))
    world.fixed_update(1)
    assert log == ["A.fixed_update", ["fsmcore: raised by A.fixed_update of entity 0 (Entity)"]]


def test_on_error_can_remove_failing_entity(log, world):
    world.on_error = lambda fsm, error: world.remove(fsm)
    world.add(
        Entity(
            log.make_state("A", "exit", update=make_raising_hook(KeyError())),
            global_state=log.make_state("G", "update"),
        )
    )
    world.add(Entity(log.make_state("B", "update")))
    world.update(0.1)
    assert log == ["A.update", "A.exit", "B.update"]


def test_exception_from_on_error_is_raised_after_frame(log, world):
    world.on_error = make_raising_hook(OSError())
    world.add(Entity(log.make_state("A", "", update=make_raising_hook(KeyError()))))
    world.add(Entity(log.make_state("B", "update")))
    with pytest.raises(OSError):
        world.update(0.1)
    assert log == ["A.update", "B.update"]


def test_on_error_can_be_unset(log, world):
    world.add(Entity(log.make_state("A", "", update=make_raising_hook(KeyError()))))
    world.on_error = None
    with pytest.raises(KeyError):
        world.update(0.1)
    assert log == ["A.update"]


def test_invalid_dt_error_bypasses_on_error(log, world):
    with pytest.raises(ValueError):
        world.update(-1)
    assert log == []
