"""Entities, a world and its messages."""

from dataclasses import dataclass
from enum import Enum
from typing import Any, assert_type

from fsmcore import Entity, Message, State, StateMachine, StateRef, World


class Chore(Enum):
    Eat = "eat"


@dataclass
class Hit:
    damage: int


class Miner(Entity):
    def __init__(self, initial: StateRef["Miner"] | None = None) -> None:
        super().__init__(initial or Sleep, global_state=Breathe)
        self.fsm.add_state(Sleep, Eat())
        self.meals = 0

    def handle_message(self, msg: Message) -> bool:
        return msg.kind == "noise" or super().handle_message(msg)

    def nap(self) -> None:
        self.change_state(Sleep)
        self.fsm.change_state(Sleep)


class Foreman(Miner):
    pass


class Breathe(State[Entity]):
    """A state whose owner type is a base class accepts every subclass."""


class UntypedState(State):
    def enter(self, owner: Any) -> None:
        pass


class Sleep(State[Miner]):
    def on_message(self, bob: Miner, msg: Message) -> bool:
        match msg:
            case Message("stew_ready"):
                bob.change_state(Eat)
            case Message(data=Hit(damage)) if msg.sender is not None:
                bob.tell(msg.sender, "ouch", assert_type(damage, int), delay=0.5)
            case _:
                return False
        return True


class Eat(State[Miner]):
    shared = False

    def enter(self, bob: Miner) -> None:
        self.timer = bob.fsm.set_timer("full", 2, state=self)

    def update(self, bob: Miner, dt: float) -> None:
        bob.meals += 1
        bob.revert()

    def on_message(self, bob: Miner, msg: Message) -> None:
        pass


def raise_error(fsm: StateMachine[Any] | None, error: Exception) -> None:
    raise error


def on_transition(fsm: StateMachine[Miner], source: State[Miner] | None, target: State[Miner] | None) -> None:
    assert_type(fsm.owner, Miner)


world = World(on_error=raise_error, on_undelivered=lambda msg: print(msg.kind))
bob = assert_type(world.add(Miner(), id=1), Miner)
assert_type(bob.fsm.owner, Miner)
assert_type(world.send(bob, "stew_ready", delay=1.5), Message)
bob.fsm.observe(on_transition)
world.observe(on_transition)()
world.subscribe(bob, Hit)
world.subscribe(lambda msg: print(msg.data), Chore.Eat)
world.publish(Hit(3), sender=bob)
world.post(1, "noise")
for _ in range(120):
    world.update(1 / 60)
assert bob.meals == 1

boss = world.add(Foreman())
boss.change_state(Eat)
boss.change_state(UntypedState)
boss.change_state(Chore.Eat)
boss.change_state("Sleep")
boss.fsm.global_state = Sleep
plain = world.add(Entity(Breathe))
found: Miner = world[1]
assert found.fsm.current.name == "Sleep"
world.remove(plain)
