"""Bob the miner comes home, and Elsa cooks: states, a global state, messages and timers.

Run it with `fsmcore demo`.
"""

from __future__ import annotations

from enum import Enum, auto

from fsmcore import Entity, Message, State, World

BOB, ELSA = 1, 2
CHORES = ("The floor is mopped.", "The dishes are washed.", "The shirts are mended.")
SECONDS_PER_CHORE = 1.2


class Event(Enum):
    """The message kinds. Plain strings work too."""

    SHIFT_OVER = auto()
    BOB_IS_HOME = auto()
    STEW_READY = auto()
    BOWL_EMPTY = auto()


# Entities hold the data. States hold only behaviour, so one instance of each serves any number of entities.


class Miner(Entity):
    """Digs, sleeps and eats."""

    def __init__(self) -> None:
        super().__init__(Dig)
        self.bowl_count = 0

    def say(self, line: str) -> None:
        print(f"[{self.world.time:5.2f}s] Bob:  {line}")


class Housekeeper(Entity):
    """Does the chores, and cooks when the miner is home."""

    def __init__(self) -> None:
        super().__init__(DoHousework, global_state=ListenForBob)
        self.chores_done = 0
        self.chore_seconds = 0.0  # Seconds spent on the current chore.

    def say(self, line: str) -> None:
        print(f"[{self.world.time:5.2f}s] Elsa: {line}")


# Bob's states only handle messages. They have no `update`, so his machine has no per-frame cost.


class Dig(State[Miner]):
    """Work until the shift is over."""

    def enter(self, bob: Miner) -> None:
        bob.say("Digging for gold.")
        bob.fsm.set_timer(Event.SHIFT_OVER, 2.0)  # The timer is cancelled if this state exits first.

    def on_message(self, bob: Miner, msg: Message) -> None:
        if msg.kind is Event.SHIFT_OVER:
            bob.change_state(Sleep)

    def exit(self, bob: Miner) -> None:
        bob.say("That's the shift over. Heading home.")


class Sleep(State[Miner]):
    """Sleep at home until there is food."""

    def enter(self, bob: Miner) -> None:
        bob.say("I'm off to bed, Elsa. Wake me for stew.")
        bob.tell(ELSA, Event.BOB_IS_HOME)

    def on_message(self, bob: Miner, msg: Message) -> None:
        if msg.kind is Event.STEW_READY:
            bob.say("I'm up, I'm up!")
            bob.change_state(Eat)


class Eat(State[Miner]):
    """Eat one bowl, then revert to the previous state."""

    def enter(self, bob: Miner) -> None:
        bob.bowl_count += 1
        bob.say(f"Eating bowl number {bob.bowl_count}.")
        bob.fsm.set_timer(Event.BOWL_EMPTY, 1.5)

    def on_message(self, bob: Miner, msg: Message) -> None:
        if msg.kind is Event.BOWL_EMPTY:
            bob.revert()


class ListenForBob(State[Housekeeper]):
    """Elsa's global state. It receives each message that her current state does not handle."""

    def on_message(self, elsa: Housekeeper, msg: Message) -> None:
        if msg.kind is Event.BOB_IS_HOME:
            elsa.change_state(Cook)


class DoHousework(State[Housekeeper]):
    """Do the chores in rotation. `update` is called every frame."""

    def enter(self, elsa: Housekeeper) -> None:
        elsa.say("Getting on with the housework.")

    def update(self, elsa: Housekeeper, dt: float) -> None:
        elsa.chore_seconds += dt
        if elsa.chore_seconds >= SECONDS_PER_CHORE:
            elsa.chore_seconds -= SECONDS_PER_CHORE
            elsa.say(CHORES[elsa.chores_done % len(CHORES)])
            elsa.chores_done += 1


class Cook(State[Housekeeper]):
    """Put the stew on, and serve it when it is done."""

    def enter(self, elsa: Housekeeper) -> None:
        elsa.say("Putting the stew in the oven.")
        elsa.tell(elsa, Event.STEW_READY, delay=1.5)

    def on_message(self, elsa: Housekeeper, msg: Message) -> None:
        if msg.kind is Event.STEW_READY:
            elsa.say("Stew's ready, Bob!")
            elsa.tell(BOB, Event.STEW_READY)
            elsa.revert()


def main() -> None:
    """Simulate nine seconds of game time, without limiting the frame rate."""
    world = World()
    world.add(Miner(), id=BOB)
    world.add(Housekeeper(), id=ELSA)
    while world.time < 9:
        world.update(1 / 60)  # In a game, call this from the engine's main loop.


if __name__ == "__main__":
    main()
