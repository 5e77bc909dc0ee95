"""Default values for the fields that are omitted from a `spawn` call."""

import itertools
from dataclasses import dataclass, field, make_dataclass
from typing import Protocol

import pytest
from swarm_helpers import create_ant_swarm, get_column

from fsmcore import Entity, Graph, SnapshotError, UnknownStateError

np = pytest.importorskip("numpy")


def create_swarm(entity):
    return create_ant_swarm(graph=Graph("bee", ["Idle"]), entity=entity, capacity=8, compiled=False)


def create_entity_class(factory, annotation=int, **options):
    return make_dataclass("Bee", [("serial", annotation, field(default_factory=factory))], **options)


class WithDefault:
    serial = 99


@pytest.mark.parametrize("options", [{}, {"slots": True}, {"bases": (WithDefault,)}])
def test_factory_is_called_once_per_member_without_explicit_value(options):
    bees, _ = create_swarm(create_entity_class(itertools.count(1).__next__, **options))
    bees.spawn(2)
    bees.spawn(0)
    bees.spawn(1, serial=50)
    bees.spawn(2)
    assert get_column(bees, "serial") == [1, 2, 50, 3, 4]


def test_factory_may_return_any_uint64():
    bees, _ = create_swarm(create_entity_class(iter([1, 2**64 - 1]).__next__, np.uint64))
    bees.spawn(2)
    assert get_column(bees, "serial") == [1, 2**64 - 1]


def test_subclass_attribute_overrides_factory():
    bees, _ = create_swarm(type("Drone", (create_entity_class(int),), {"serial": 5}))
    bees.spawn(1)
    assert get_column(bees, "serial") == [5]


def test_rejected_spawn_calls_no_factory():
    counter = itertools.count()
    bees, _ = create_swarm(create_entity_class(counter.__next__))
    with pytest.raises(ValueError, match="capacity"):
        bees.spawn(10**30)
    with pytest.raises(UnknownStateError):
        bees.spawn(1, "Missing")
    assert next(counter) == 0


@pytest.mark.parametrize(
    ("results", "error"), [([1], IndexError), ([1.5, 1], TypeError), ([256, 1], ValueError)]
)
def test_factory_error_spawns_no_members(results, error):
    bees, world = create_swarm(create_entity_class(list(results).pop, np.uint8))
    checksum = world.checksum()
    with pytest.raises(error):
        bees.spawn(2)
    assert (len(bees), world.checksum()) == (0, checksum)
    assert bees.spawn(1, serial=0).tolist() == [0]


def test_factory_that_fills_swarm_cannot_overflow_it():
    bees, _ = create_swarm(create_entity_class(lambda: len(bees.spawn(4, serial=0))))
    with pytest.raises(ValueError, match="capacity"):
        bees.spawn(2)
    assert get_column(bees, "serial") == [0] * 8


class ExplicitInit(Entity):
    hp: int
    x: float = 2.0

    def __init__(self):
        super().__init__()
        self.hp = 100


class InheritedInit(ExplicitInit):
    pass


class Body:
    def __init__(self):
        self.hp = 100


class MixinInit(Entity, Body):
    hp: int
    x: float = 2.0


@dataclass
class DataclassInit:
    hp: int
    x: float = 2.0


@dataclass
class DataclassPostInit:
    hp: int = field(init=False)
    x: float = field(init=False, default=2.0)

    def __post_init__(self):
        self.hp = 100


@pytest.mark.parametrize("entity", [ExplicitInit, InheritedInit, MixinInit, DataclassInit, DataclassPostInit])
def test_field_without_default_is_required_if_class_has_init(entity):
    bees, world = create_swarm(entity)
    with pytest.raises(TypeError, match=rf"needs a value for 'hp'.*{entity.__name__}\.__init__"):
        bees.spawn(1)
    assert bees.spawn(1, hp=7).tolist() == [0]
    assert (world[0].hp, world[0].x) == (7, 2)


class Damageable(Protocol):
    hp: int


@pytest.mark.parametrize("bases", [(), (Entity,), (Entity, Damageable)])
def test_field_without_default_is_zero_if_class_has_no_init(bases):
    bees, _ = create_swarm(type("Bee", bases, {"__annotations__": {"hp": int}}))
    bees.spawn(1)
    assert get_column(bees, "hp") == [0]


def test_restore_fills_new_field_with_spawn_default():
    bees, world = create_swarm(make_dataclass("Bee", []))
    bees.spawn(3)
    world.remove(1)
    bees, patched_world = create_swarm(create_entity_class(itertools.count(1).__next__))
    patched_world.restore(world.snapshot())
    assert get_column(bees, "serial") == [1, 2]
    with pytest.raises(SnapshotError, match=r"Give Bee\.hp a default"):
        create_swarm(make_dataclass("Bee", [("hp", int)]))[1].restore(world.snapshot())
