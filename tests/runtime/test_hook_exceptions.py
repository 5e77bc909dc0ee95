"""Tests that a hook's exception does not skip other hooks, and that the first one propagates unchanged."""

import pickle
import traceback

import pytest
from hook_log import HookLog
from hypothesis import given
from hypothesis import strategies as st
from message_recorder import MessageRecorder, make_raising_hook

from fsmcore import Entity, State, StateMachine, World


@pytest.fixture
def log():
    return HookLog()


def get_note(error):
    (note,) = error.__notes__
    return note


def test_exit_exception_does_not_prevent_entering_target(log):
    fsm = StateMachine(None, log.make_state("A", exit=make_raising_hook(KeyError())))
    fsm.start()
    timer = fsm.set_timer("ring", 1)
    with pytest.raises(KeyError):
        fsm.change_state(log.make_state("B"))
    assert log == ["A.enter", "A.exit", "B.enter"]
    assert (fsm.previous.name, fsm.current.name, timer.pending) == ("A", "B", False)


def test_state_is_active_and_exits_after_enter_exception(log):
    world, entity = World(), Entity(log.make_state("A", "exit update", enter=make_raising_hook(KeyError())))
    with pytest.raises(KeyError):
        world.add(entity)
    world.update(0.1)
    assert world.remove(entity)
    assert log == ["A.enter", "A.update", "A.exit"]


def test_start_and_stop_complete_when_every_hook_raises(log):
    A, G = (
        log.make_state(name, enter=make_raising_hook(KeyError(name)), exit=make_raising_hook(OSError(name)))
        for name in "AG"
    )
    fsm = StateMachine(None, A, global_state=G)
    with pytest.raises(KeyError, match="G"):
        fsm.start()
    with pytest.raises(OSError, match="A"):
        fsm.stop()
    assert (log, fsm.running) == (["G.enter", "A.enter", "A.exit", "G.exit"], False)


def test_deferred_operations_run_after_exception(log):
    def enter(fsm):
        fsm.change_state(log.make_state("B"))
        raise KeyError

    with pytest.raises(KeyError):
        StateMachine().start(log.make_state("A", enter=enter))
    assert log == ["A.enter", "A.exit", "B.enter"]


@pytest.mark.parametrize("hook", ["enter", "on_message", "fixed_update", "update", "exit"])
def test_exception_propagates_unchanged_with_context_note(log, hook):
    class Miner(Entity):
        pass

    error, cause = KeyError("ore"), OSError()

    def dig(*args):
        raise error from cause

    world = World(fixed_dt=1)
    with pytest.raises(KeyError) as caught:
        world.add(Miner(log.make_state("Dig", **{hook: dig})), id=7)
        world.send(7, "x")
        world.update(1)
        world.remove(7)
    assert caught.value is error
    assert (error.args, error.__cause__, error.__context__) == (("ore",), cause, None)
    assert traceback.extract_tb(error.__traceback__)[-1].name == "dig"
    assert get_note(error) == f"fsmcore: raised by Dig.{hook} of entity 7 (Miner)"


def test_note_names_innermost_hook(log):
    world = World()
    B = log.make_state("B", enter=make_raising_hook(KeyError()))
    world.add(Entity(log.make_state("A", on_message=lambda entity, msg: entity.change_state(B))), id=2)
    world.add(Entity(log.make_state("Boss", update=lambda entity, dt: entity.tell(2, "go"))), id=1)
    with pytest.raises(KeyError) as caught:
        world.update(0.1)
    assert get_note(caught.value) == "fsmcore: raised by B.enter of entity 2 (Entity)"


def test_frame_completes_then_raises_first_exception_and_counts_others(log):
    world = World(fixed_dt=1)
    raising_hooks = {
        hook: make_raising_hook(KeyError(hook)) for hook in ("on_message", "fixed_update", "update")
    }
    world.add(Entity(log.make_state("Bad", "", **raising_hooks), global_state=log.make_state("G", "update")))
    world.add(Entity(log.make_state("Good", "on_message fixed_update update")))
    world.send_many([0, 1], "x", delay=0.5)
    with pytest.raises(KeyError, match="on_message") as caught:
        world.update(1)
    assert log == [
        *["Bad.on_message", "Good.on_message", "Bad.fixed_update", "Good.fixed_update"],
        *["Bad.update", "G.update", "Good.update"],
    ]
    assert get_note(caught.value).endswith("2 other exceptions were raised too")
    assert (world.frame, world.time, world.pending) == (1, 1, 0)


def test_exception_count_includes_nested_transitions(log):
    B = log.make_state("B", enter=make_raising_hook(OSError()))
    A = log.make_state("A", update=lambda entity, dt: entity.change_state(B), exit=lambda entity: 1 / 0)
    world = World()
    world.add(Entity(A))
    world.add(Entity(log.make_state("C", update=make_raising_hook(KeyError()))))
    with pytest.raises(ZeroDivisionError) as caught:
        world.update(0.1)
    assert "2 other exceptions" in get_note(caught.value)


def test_standalone_machine_updates_global_state_after_exception(log):
    A = log.make_state("A", "", update=make_raising_hook(KeyError()))
    fsm = StateMachine(None, A, global_state=log.make_state("G", "update"))
    fsm.start()
    with pytest.raises(KeyError):
        fsm.update(1)
    assert log == ["A.update", "G.update"]


def test_handler_exception_stops_message_bubbling(log):
    A = log.make_state("A", "", on_message=make_raising_hook(KeyError()))
    fsm = StateMachine(None, A, global_state=log.make_state("G", "on_message"))
    fsm.start()
    with pytest.raises(KeyError):
        fsm.send("x")
    assert (log, fsm.message) == (["A.on_message"], None)


def test_publish_reaches_all_listeners_before_raising(log):
    world = World()
    failing_recorder, recorder = (
        world.add(MessageRecorder(make_raising_hook(KeyError()))),
        world.add(MessageRecorder()),
    )
    for listener in (failing_recorder, make_raising_hook(OSError()), recorder):
        world.subscribe(listener, "news")
    with pytest.raises(KeyError) as caught:
        world.publish("news")
    assert recorder.drain_kinds() == ["news"]
    assert get_note(caught.value).endswith("1 other exception was raised too")


def test_clear_removes_all_entities_before_raising(log):
    world = World()
    for name in "AB":
        world.add(Entity(log.make_state(name, "", exit=make_raising_hook(KeyError(name)))))
    with pytest.raises(KeyError, match="A"):
        world.clear()
    assert (log, len(world)) == (["A.exit", "B.exit"], 0)


def test_exception_caught_by_hook_is_not_raised_again(log):
    def update(entity, dt):
        with pytest.raises(KeyError):
            entity.change_state(log.make_state("B", enter=make_raising_hook(KeyError())))
        log.append("caught")

    world = World()
    world.add(Entity(log.make_state("A", "", update=update)))
    world.update(0.1)
    assert log == ["A.update", "B.enter", "caught"]


def test_reraised_exception_has_its_note_replaced(log):
    error, world = KeyError(), World()
    error.add_note("application note")
    for name in "AB":
        with pytest.raises(KeyError):
            world.add(Entity(log.make_state(name, enter=make_raising_hook(error))))
    assert error.__notes__ == ["application note", "fsmcore: raised by B.enter of entity 1 (Entity)"]


def test_exception_propagates_when_note_cannot_be_added(log):
    error = KeyError()
    error.__notes__ = 5
    fsm = StateMachine(
        None, log.make_state("A", enter=make_raising_hook(error)), global_state=log.make_state("G")
    )
    with pytest.raises(KeyError) as caught:
        fsm.start()
    assert (caught.value, log) == (error, ["G.enter", "A.enter"])


@pytest.mark.parametrize("error_type", [StopIteration, GeneratorExit, BaseException, MemoryError])
def test_special_exception_types_are_deferred_like_others(log, error_type):
    world = World()
    world.add(Entity(log.make_state("A", "", update=make_raising_hook(error_type()))))
    world.add(Entity(log.make_state("B", "update")))
    with pytest.raises(error_type):
        world.update(0.1)
    assert log == ["A.update", "B.update"]


def test_exception_from_result_bool_is_attributed_to_hook(log):
    result = type("Ambiguous", (), {"__bool__": make_raising_hook(ValueError())})()
    fsm = StateMachine(None, log.make_state("A", on_message=lambda fsm, msg: result))
    fsm.start()
    with pytest.raises(ValueError) as caught:
        fsm.send("x")
    assert "A.on_message" in get_note(caught.value)


def test_exception_note_survives_pickling(log):
    with pytest.raises(KeyError) as caught:
        StateMachine().start(log.make_state("A", enter=make_raising_hook(KeyError())))
    assert pickle.loads(pickle.dumps(caught.value)).__notes__ == caught.value.__notes__


class Scripted(State):
    """A state whose hooks each record the call and run the next actions in the owner's `script`."""

    def enter(self, actor):
        actor.trace.append(("enter", self))
        actor.run_next_actions()

    def exit(self, actor):
        actor.trace.append(("exit", self))
        actor.run_next_actions()

    def update(self, actor, dt):
        actor.trace.append(("hook", self))
        actor.run_next_actions()

    on_message = update


class Actor(Entity):
    def __init__(self, script):
        super().__init__(Scripted(), global_state=Scripted())
        self.script, self.trace = script, []

    def run_next_actions(self):
        for action in self.script.pop() if self.script else ():
            ACTIONS[action](self)


ACTIONS = {
    "change": lambda actor: actor.change_state(Scripted()),
    "revert": lambda actor: actor.revert(),
    "stop": lambda actor: actor.fsm.stop(),
    "start": lambda actor: actor in actor.world and actor.fsm.start(),
    "send": lambda actor: actor.fsm.send("x"),
    "tell": lambda actor: actor.tell(1 - actor.id, "x"),
    "timer": lambda actor: actor.fsm.set_timer("x", 0.1),
    "global": lambda actor: setattr(actor.fsm, "global_state", Scripted()),
    "remove": lambda actor: actor.world.remove(actor),
    "raise": lambda actor: 1 / 0,
    "interrupt": lambda actor: make_raising_hook(SystemExit())(),
}


@given(st.lists(st.lists(st.sampled_from(list(ACTIONS)), max_size=3), min_size=8, max_size=30))
def test_every_enter_has_exactly_one_exit_under_random_hook_actions(script):
    world, actors = World(), [Actor(script), Actor(script)]
    calls = [lambda: world.add(actors[0]), lambda: world.add(actors[1])]
    for call in [*calls, *[lambda: world.update(0.1)] * 5, script.clear, world.clear]:
        try:
            call()
        except (ZeroDivisionError, SystemExit) as error:
            assert "Scripted" in get_note(error)
    for actor in actors:
        active = set()
        for event, state in actor.trace:
            assert (state in active) == (event != "enter")
            active ^= set() if event == "hook" else {state}
        assert (active, actor.fsm.running) == (set(), False)
    assert (len(world), world.pending) == (0, 0)
