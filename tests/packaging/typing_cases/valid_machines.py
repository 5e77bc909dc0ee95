"""Machines with a plain owner, with no owner, and with an application-defined state interface."""

from abc import ABC, abstractmethod
from typing import assert_type

from fsmcore import Entity, State, StateMachine, World


class Door:
    def __init__(self) -> None:
        self.fsm = StateMachine(self, Closed)


class Closed(State[Door]):
    def enter(self, door: Door) -> None:
        door.fsm.set_timer("creak", 1.0, repeat=True)


door = World().add(Door())
assert_type(door.fsm.owner, Door)
door.fsm.change_state(Closed())


class Blink(State[StateMachine]):
    def update(self, fsm: StateMachine, dt: float) -> None:
        fsm.stop()


ownerless = StateMachine(initial=Blink)
ownerless.start()
ownerless.update(1)
StateMachine().start(Blink)


class Game:
    def __init__(self) -> None:
        self.fsm = StateMachine[Game, Screen](self, Menu)


class Screen(State[Game], ABC):
    @abstractmethod
    def draw(self) -> str: ...


class Menu(Screen):
    def draw(self) -> str:
        return "menu"


class Music(State[Game]):
    pass


fsm = Game().fsm
fsm.global_state = Music
fsm.start()
fsm.push_state(Menu)
rendered: str = fsm.current.draw()
assert [screen.draw() for screen in fsm.stack + fsm.active] == [rendered] * 2
assert_type(fsm.previous, Screen | None)
assert fsm.is_in(Screen)
fsm.observe(lambda machine, source, target: target and target.draw())


class Hero(Entity):
    fsm: "StateMachine[Hero, Pose]"  # pyright: ignore[reportIncompatibleVariableOverride]


class Pose(State[Hero]):
    def get_sprite(self) -> str:
        return "idle.png"


assert World().add(Hero(Pose)).fsm.current.get_sprite() == "idle.png"
