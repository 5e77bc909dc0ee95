"""A shared state instance serves every machine and rejects assignment, unless `shared = False`."""

from dataclasses import dataclass

import pytest

from fsmcore import SharedStateError, State, StateMachine, services


class Idle(State):
    pass


class Count(State):
    shared = False

    def __init__(self):
        self.entry_count = 0

    def enter(self, owner):
        self.entry_count += 1


def start_machine(state):
    fsm = StateMachine(None, state)
    fsm.start()
    return fsm


def test_shared_state_assignment_error_suggests_both_fixes():
    class Chase(State):
        def enter(self, owner):
            self.target = owner

    with pytest.raises(SharedStateError, match=r"'target' on Chase.*on the owner.*shared = False"):
        start_machine(Chase)
    assert not hasattr(services.get(Chase), "target")


@pytest.mark.parametrize("options", [{}, {"slots": True}, {"frozen": True}], ids=str)
def test_shared_state_is_read_only_after_init(options):
    @dataclass(**options)
    class Patrol(State):
        speed: int = 3

    state = start_machine(Patrol).current
    with pytest.raises(SharedStateError):
        state.speed += 1
    with pytest.raises(SharedStateError):
        del state.speed
    assert state.speed == 3


def test_other_instances_of_shared_class_stay_writable():
    class Patrol(State):
        def __init__(self):
            self.speed = 3

    class Fast(Patrol):
        pass

    start_machine(Patrol)
    for state in (Patrol(), Fast()):
        state.speed = 9
        assert start_machine(state).current.speed == 9


def test_subclass_instance_is_read_only_once_shared():
    class Patrol(State):
        def __init__(self):
            self.speed = 3

    class Fast(Patrol):
        pass

    for cls in (Patrol, Fast):
        with pytest.raises(SharedStateError, match=cls.__name__):
            start_machine(cls).current.speed = 9


def test_assignment_guard_preserves_custom_setattr():
    class Doubling(State):
        def __setattr__(self, name, value):
            super().__setattr__(name, value * 2)

    start_machine(Doubling)
    unshared_instance = Doubling()
    unshared_instance.speed = 2
    assert unshared_instance.speed == 4


def test_instance_from_registered_factory_is_shared_and_read_only():
    class Patrol(State):
        def __init__(self, speed):
            self.speed = speed

    services.register(Patrol, lambda: Patrol(3))
    state = start_machine(Patrol).current
    assert state is start_machine(Patrol).current
    with pytest.raises(SharedStateError):
        state.speed = 4
    assert state.speed == 3


def test_unshared_state_has_one_persistent_instance_per_machine():
    first, second = start_machine(Count), start_machine(Count)
    instance = first.current
    first.change_state(Idle)
    first.change_state(Count)
    first.stop()
    first.start()
    assert first.current is instance
    assert (instance.entry_count, second.current.entry_count) == (3, 1)


def test_unshared_instance_is_created_on_first_use():
    instances = []

    class Lazy(State):
        shared = False

        def __init__(self):
            instances.append(self)

    fsm = start_machine(Idle)
    fsm.add_state(Lazy)
    assert not fsm.is_in(Lazy)
    assert instances == []
    fsm.change_state("Lazy")
    fsm.change_state(Lazy)
    assert instances == [fsm.current]


def test_shared_false_is_inherited():
    class Recount(Count):
        pass

    assert start_machine(Recount).current is not start_machine(Recount).current


def test_registered_factory_creates_unshared_instance_per_machine():
    class Aim(State):
        shared = False

        def __init__(self, spread):
            self.spread = spread

    services.register(Aim, lambda: Aim(5))
    first, second = start_machine(Aim).current, start_machine(Aim).current
    first.spread = 1
    assert second.spread == 5
