"""Observers are notified after each transition completes."""

import pytest
from hook_log import HookLog
from message_recorder import make_raising_hook

from fsmcore import StateMachine, UnknownStateError, World


@pytest.fixture
def log():
    return HookLog()


@pytest.fixture
def fsm(log):
    fsm = StateMachine(None, "A")
    fsm.add_state(*(log.make_state(name) for name in "ABC"))
    return fsm


def make_observer(log, label=""):
    return lambda fsm, source, target: log.append(f"{label}{source and source.name}>{target and target.name}")


def test_observer_is_notified_of_start_changes_and_stop(log, fsm):
    fsm.observe(make_observer(log))
    fsm.start()
    fsm.change_state("B")
    fsm.change_state("B")
    fsm.revert()
    fsm.stop()
    assert log == [
        *["A.enter", "None>A", "A.exit", "B.enter", "A>B", "B.exit", "B.enter", "B>B"],
        *["B.exit", "A.enter", "B>A", "A.exit", "A>None"],
    ]


def test_observer_receives_machine_and_state_instances(fsm):
    calls = []
    fsm.start()
    fsm.observe(lambda *args: calls.append(args))
    fsm.change_state("B")
    assert calls == [(fsm, fsm.previous, fsm.current)]


def test_observer_is_not_notified_without_transition(log, fsm):
    fsm.start()
    fsm.observe(make_observer(log))
    log.clear()
    fsm.revert()
    fsm.global_state = "C"
    with pytest.raises(UnknownStateError):
        fsm.change_state("nope")
    assert log == ["C.enter"]


def test_machine_observers_run_in_order_before_world_observers(log, fsm):
    world = World()
    world.observe(make_observer(log, "world "))
    fsm.observe(make_observer(log, "first "))
    fsm.observe(make_observer(log, "second "))
    world.add(fsm)
    assert log == ["A.enter", "first None>A", "second None>A", "world None>A"]


def test_world_observer_covers_all_its_machines_until_removed(log):
    world, A = World(), log.make_state("A", "")
    existing_fsm = world.add(StateMachine(None, A))
    unobserve = world.observe(lambda fsm, source, target: log.append((fsm.id, target and target.name)))
    world.add(StateMachine(None, A))
    World().add(StateMachine(None, A))
    world.remove(existing_fsm)
    unobserve()
    world.clear()
    assert log == [(1, "A"), (0, None)]


def test_unobserve_is_idempotent_and_removes_one_registration(log, fsm):
    callback = make_observer(log)
    unobserve = fsm.observe(callback)
    fsm.observe(callback)
    unobserve()
    unobserve()
    fsm.start()
    assert log == ["A.enter", "None>A"]


def test_observers_can_be_added_and_removed_during_transition(log, fsm):
    def replace_observers(*_):
        unobserve_first()
        unobserve_second()
        fsm.observe(make_observer(log, "late "))

    unobserve_first, unobserve_second = (
        fsm.observe(replace_observers),
        fsm.observe(make_observer(log, "second ")),
    )
    fsm.start()
    fsm.stop()
    assert log == ["A.enter", "A.exit", "late A>None"]


def test_change_state_from_observer_runs_after_other_observers(log, fsm):
    fsm.observe(lambda fsm, source, target: source or fsm.change_state("B"))
    fsm.observe(make_observer(log))
    fsm.start()
    assert log == ["A.enter", "None>A", "A.exit", "B.enter", "A>B"]


def test_observer_can_read_triggering_message(log, fsm):
    fsm.start(log.make_state("D", "", on_message=lambda fsm, msg: fsm.change_state("B")))
    fsm.observe(lambda fsm, *_: log.append(fsm.message.kind))
    fsm.send("hit")
    assert log == ["D.on_message", "B.enter", "hit"]


def test_exception_in_hook_or_observer_does_not_skip_observers(log, fsm):
    fsm.observe(make_raising_hook(OSError()))
    fsm.observe(make_observer(log))
    with pytest.raises(OSError) as caught:
        fsm.start()
    assert "observer" in caught.value.__notes__[0]
    with pytest.raises(KeyError):
        fsm.change_state(log.make_state("D", enter=make_raising_hook(KeyError())))
    assert log == ["A.enter", "None>A", "A.exit", "D.enter", "A>D"]
