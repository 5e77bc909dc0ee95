"""Services keyed by a protocol, an abstract class, a state and a string."""

import sys
from abc import ABC, abstractmethod
from typing import Protocol, assert_type

from fsmcore import Entity, Services, State, services


class Audio(Protocol):
    def play(self, sound: str) -> bool: ...


class Speaker:
    def play(self, sound: str) -> bool:
        return True


class Storage(ABC):
    @abstractmethod
    def load(self) -> bytes: ...


class Disk(Storage):
    def load(self) -> bytes:
        return b""


class Patrol(State[Entity]):
    def __init__(self, speed: int) -> None:
        self.speed = speed


services.register(Audio, Speaker)
services.register(Storage, Disk)
services.register(Patrol, lambda: Patrol(3))
services.register("volume", lambda: 11)
Services().register_all(Storage, sys.modules[__name__])

assert assert_type(services.get(Audio), Audio).play("bell")
assert_type(services.get(Storage), Storage)
assert assert_type(services.get(Patrol), Patrol).speed == 3
volume: int = services.get("volume")
with services.override(Audio, Speaker()) as fake:
    assert_type(fake, Speaker)
