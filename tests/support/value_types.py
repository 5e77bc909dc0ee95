"""Sample user-defined types for tests of value serialization."""

from dataclasses import dataclass
from enum import Enum
from typing import Generic, NamedTuple, TypeVar

from fsmcore import Entity, State, World

T = TypeVar("T")


class Mood(Enum):
    CALM = (1, 2)
    ANGRY = None


@dataclass
class Bag(Generic[T]):
    item: T


@dataclass(frozen=True)
class Hit:
    value: object


@dataclass(frozen=True, slots=True)
class Slotted:
    value: object


class Point(NamedTuple):
    x: object


class Ping:
    class Inner:
        pass


# The `types` argument with which `World.restore` can construct the dataclasses and the named tuple above.
ALLOWED_TYPES = [Bag, Hit, Slotted, Point]


class ValueHolder(State):
    shared = False


def create_world_with_value(value):
    """Return a world that holds `value` both as a state attribute and as a pending message's payload."""
    world = World()
    world.add(Entity(ValueHolder)).fsm.current.value = value
    world.publish("payload", value, delay=1)
    return world
