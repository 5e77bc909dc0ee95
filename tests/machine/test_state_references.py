"""A state can be referenced by instance, name or class."""

import enum
from dataclasses import dataclass

import pytest
from hook_log import HookLog

from fsmcore import Graph, State, StateMachine, UnknownStateError, World, services


class Idle(State):
    pass


class Walk(State):
    def __init__(self, name="Walk"):
        self.name = name


def start_machine(*declared, **options):
    fsm = StateMachine(None, Idle, **options)
    fsm.add_state(*declared)
    fsm.start()
    return fsm


def test_name_defaults_to_class_name_and_is_not_inherited():
    class Named(State):
        name = "custom"

    class Child(Named):
        pass

    assert (Idle().name, Named().name, Child().name, Walk("north").name) == (
        "Idle",
        "custom",
        "Child",
        "north",
    )


def test_dataclass_state_can_have_required_name_field():
    @dataclass
    class Route(State):
        name: str
        speed: float

    fsm = start_machine(Route("east", 2.0))
    fsm.change_state("east")
    assert fsm.current.speed == 2.0


def test_state_without_hooks_accepts_every_call():
    fsm = start_machine()
    fsm.update(0.1)
    fsm.fixed_update(0.1)
    assert not fsm.send("anything").handled
    fsm.stop()
    assert fsm.current is None


def test_every_hook_receives_owner():
    calls = []

    def record_call(*args):
        calls.append(args)

    hooks = dict.fromkeys(["enter", "update", "fixed_update", "on_message", "exit"], record_call)
    owner = object()
    fsm = StateMachine(owner, HookLog().make_state("A", **hooks))
    fsm.start()
    fsm.update(0.25)
    fsm.fixed_update(0.5)
    msg = fsm.send("ping")
    fsm.stop()
    assert calls == [(owner,), (owner, 0.25), (owner, 0.5), (owner, msg), (owner,)]


def test_default_hooks_can_be_called_through_super():
    class Delegating(State):
        def enter(self, owner):
            owner.append(super().enter(owner))

        def on_message(self, owner, msg):
            return super().on_message(owner, msg)

    fsm = StateMachine([], Delegating)
    fsm.start()
    assert (fsm.owner, fsm.send("x").handled) == ([None], False)


def test_state_instance_is_used_directly_and_stays_writable():
    fsm, walk = start_machine(), Walk()
    fsm.change_state(walk)
    walk.steps = 3
    assert fsm.current is walk
    assert walk is not services.get(Walk)


def test_equal_instances_are_distinguished_by_identity():
    @dataclass
    class Wait(State):
        seconds: float

    first, second = Wait(1), Wait(1)
    fsm = start_machine(first)
    fsm.change_state(first)
    assert not fsm.is_in(second)
    fsm.change_state(second)
    assert fsm.previous is first
    assert fsm.current is second


def test_falsy_state_and_falsy_owner_are_supported():
    log = HookLog()
    Empty = log.make_state("Empty", enter=lambda owner: log.append(owner), __len__=lambda self: 0)
    fsm = StateMachine(0, Empty)
    fsm.start()
    fsm.change_state(Idle)
    assert fsm.revert()
    assert log == ["Empty.enter", 0, "Empty.exit", "Empty.enter", 0]


def test_name_resolves_to_added_class_or_instance():
    north = Walk("north")
    fsm = start_machine(Idle, north)
    fsm.change_state("".join(["nor", "th"]))
    assert fsm.current is north
    fsm.change_state("Idle")
    assert fsm.current is services.get(Idle)


class ByName(enum.Enum):
    north = 1


class ByValue(enum.Enum):
    UP = "north"


class Text(enum.StrEnum):
    NORTH = "north"


class Number(enum.IntEnum):
    north = 7


@pytest.mark.parametrize("member", [ByName.north, ByValue.UP, Text.NORTH, Number.north], ids=repr)
def test_enum_member_resolves_as_name(member):
    fsm = start_machine(Walk("north"))
    fsm.change_state(member)
    assert fsm.current.name == "north"
    assert fsm.is_in(member)


@pytest.mark.parametrize("member", [ByName.north, ByValue.UP, Text.NORTH, Number.north], ids=repr)
def test_state_name_can_be_enum_member(member):
    class Heading(State):
        name = member

    fsm = start_machine(Heading)
    fsm.change_state(member)
    assert fsm.is_in(Heading)


def test_names_are_accepted_by_every_state_parameter():
    log = HookLog()
    fsm = StateMachine(None, "A", global_state="G")
    fsm.add_state(log.make_state("A"), log.make_state("B"), log.make_state("G"))
    fsm.start()
    assert fsm.can_change("B")
    assert fsm.time_in("A") == 0
    assert fsm.set_timer("ring", 1, state="G").pending
    fsm.global_state = "B"
    assert log == ["G.enter", "A.enter", "G.exit", "B.enter"]


def test_added_states_take_precedence_over_graph_states():
    declared, added, other = Walk("north"), Walk("north"), Walk("south")
    fsm = start_machine(added, graph=Graph("g", [Idle, declared, other], strict=False))
    fsm.change_state("north")
    assert fsm.current is added
    fsm.change_state("south")
    assert fsm.current is other


def test_names_are_per_machine():
    start_machine(Walk("north"))
    with pytest.raises(UnknownStateError):
        start_machine().change_state("north")


def test_entering_state_does_not_register_its_name():
    with pytest.raises(UnknownStateError, match="add_state"):
        start_machine().change_state("Idle")


def test_add_state_is_idempotent():
    north = Walk("north")
    fsm = start_machine(north, north)
    fsm.add_state(north)
    fsm.change_state(Walk)
    assert fsm.current is north


def test_add_state_rejects_duplicate_name_atomically():
    fsm = start_machine(Walk("north"))
    with pytest.raises(ValueError, match="'north'"):
        fsm.add_state(Walk("south"), Walk("north"))
    with pytest.raises(UnknownStateError):
        fsm.change_state("south")


def test_class_resolves_to_shared_instance():
    assert start_machine().current is start_machine().current is services.get(Idle)
    assert World().add(StateMachine(None, Idle)).current is services.get(Idle)


def test_subclass_has_own_shared_instance():
    class Doze(Idle):
        pass

    fsm = start_machine()
    fsm.change_state(Doze)
    assert (type(fsm.previous), type(fsm.current)) == (Idle, Doze)


@pytest.mark.parametrize("declared_in", ["add_state", "graph", "both"])
def test_class_resolves_to_its_only_declared_instance(declared_in):
    north = Walk("north")
    graph = None if declared_in == "add_state" else Graph("g", [Idle, north], strict=False)
    fsm = start_machine(*([] if declared_in == "graph" else [north]), graph=graph)
    fsm.change_state(Walk)
    assert fsm.current is north


@pytest.mark.parametrize("in_graph", [0, 1, 2])
@pytest.mark.parametrize("added", [2, 3])
def test_class_with_several_declared_instances_resolves_to_shared_instance(added, in_graph):
    graph = Graph("g", [Idle, *(Walk(f"g{n}") for n in range(in_graph))], strict=False)
    fsm = start_machine(*(Walk(f"a{n}") for n in range(added)), graph=graph if in_graph else None)
    fsm.change_state(Walk)
    assert fsm.current is services.get(Walk)


def test_class_with_added_and_graph_instances_resolves_to_shared_instance():
    fsm = start_machine(Walk("north"), graph=Graph("g", [Idle, Walk("south")], strict=False))
    fsm.change_state(Walk)
    assert fsm.current is services.get(Walk)


def test_missing_constructor_argument_error_suggests_services_register():
    class Patrol(State):
        def __init__(self, speed):
            self.speed = speed

    fsm = start_machine()
    with pytest.raises(TypeError, match="speed") as caught:
        fsm.change_state(Patrol)
    assert "services.register(Patrol" in caught.value.__notes__[0]
    assert fsm.is_in(Idle)
