"""Rollback netcode: two peers fence over a link that delays and reorders their inputs.

Neither peer blocks. Each predicts that the other pressed nothing, and when a late input contradicts the
prediction, it rolls back and resimulates those frames. Run it with `python examples/netcode.py [seed]`.
"""

import sys
from dataclasses import astuple, dataclass
from enum import Enum, auto
from random import Random

from fsmcore import ANY, Checkpoint, Entity, Graph, Message, State, World

DT = 1 / 60
FRAMES = 1800
MAX_DELAY = 8  # frames


class Button(Enum):
    LUNGE = auto()
    PARRY = auto()


@dataclass(frozen=True)
class Thrust:
    damage: int


@dataclass
class Stats:
    """The owner's data. Checkpoints exclude it, so `Peer` saves and restores it separately."""

    wounds: int = 0
    parries: int = 0


class Fencer(Entity):
    def __init__(self) -> None:
        super().__init__(graph=FENCING)
        self.stats = Stats()


class Ready(State[Fencer]):
    pass


class Lunge(State[Fencer]):
    def enter(self, fencer: Fencer) -> None:
        # `fsm.random` is part of the checkpoint, so both peers draw the same numbers.
        fencer.tell(1 - fencer.id, Thrust(5 + int(10 * fencer.fsm.random())), delay=0.12)


class Parry(State[Fencer]):
    pass


class Reeling(State[Fencer]):
    pass


def apply_wound(fencer: Fencer, msg: Message[Thrust]) -> None:
    fencer.stats.wounds += msg.data.damage
    fencer.fsm.freeze(0.05)


def count_parry(fencer: Fencer, msg: Message[Thrust]) -> None:
    fencer.stats.parries += 1


FENCING = Graph[Fencer]("fencing", [Ready, Lunge, Parry, Reeling])
FENCING.on(Ready, Button.LUNGE, Lunge, cooldown=0.5)
FENCING.on(Ready, Button.PARRY, Parry)
FENCING.buffer(Button.LUNGE, 0.1)
FENCING.on(Parry, Thrust, Ready, action=count_parry)
FENCING.on(ANY, Thrust, Reeling, guard=lambda fencer, msg: not fencer.fsm.is_in(Parry), action=apply_wound)
FENCING.after([Lunge, Parry, Reeling], 0.25, Ready)


@dataclass(frozen=True)
class Input:
    frame: int
    player: int
    button: Button


class Peer:
    """One player's copy of the match."""

    def __init__(self, seed: int) -> None:
        self.world = World(seed=seed)
        self.fencers = [self.world.add(Fencer()) for _ in range(2)]
        self.inputs: dict[tuple[int, int], Button] = {}
        self.checkpoints: dict[int, tuple[Checkpoint, list[tuple[int, ...]]]] = {}
        self.rollbacks = 0

    def simulate_frame(self) -> None:
        """Store a checkpoint, then simulate one frame with the inputs received so far."""
        frame = self.world.frame
        self.checkpoints[frame] = self.world.checkpoint(), [astuple(fencer.stats) for fencer in self.fencers]
        self.checkpoints.pop(frame - MAX_DELAY - 1, None)
        for fencer in self.fencers:
            if button := self.inputs.get((frame, fencer.id)):
                self.world.send(fencer, button)
        self.world.update(DT)

    def receive_inputs(self, inputs: list[Input]) -> None:
        """Store `inputs`. If any is for a past frame, roll back to the earliest and resimulate."""
        current_frame = self.world.frame
        self.inputs |= {(press.frame, press.player): press.button for press in inputs}
        earliest = min((press.frame for press in inputs), default=current_frame)
        if earliest < current_frame:
            checkpoint, stats = self.checkpoints[earliest]
            for fencer, saved in zip(self.fencers, stats, strict=True):
                fencer.stats = Stats(*saved)
            self.world.rollback(checkpoint)
            self.rollbacks += 1
            while self.world.frame < current_frame:
                self.simulate_frame()


def play_match(seed: int, max_delay: int = MAX_DELAY) -> list[Peer]:
    """Play a match with up to `max_delay` frames of latency. The button presses depend only on `seed`."""
    input_rng, latency_rng = Random(seed), Random(seed + 1)
    peers = [Peer(seed), Peer(seed)]
    in_flight: dict[tuple[int, int], list[Input]] = {}  # Keyed by (arrival frame, peer index).
    for frame in range(FRAMES + MAX_DELAY):
        for player in (0, 1):
            if frame < FRAMES and input_rng.random() < 0.1:
                press = Input(frame, player, input_rng.choice(list(Button)))
                in_flight.setdefault((frame, player), []).append(press)
                in_flight.setdefault((frame + latency_rng.randint(0, max_delay), 1 - player), []).append(
                    press
                )
        for index, peer in enumerate(peers):
            peer.receive_inputs(in_flight.pop((frame, index), []))
            peer.simulate_frame()
    return peers


def main() -> None:
    peers = play_match(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
    for index, peer in enumerate(peers):
        wounds = " to ".join(str(fencer.stats.wounds) for fencer in peer.fencers)
        checksum = peer.world.checksum()
        print(f"peer {index}: {peer.rollbacks} rollbacks, wounds {wounds}, checksum {checksum:016x}")
    if peers[0].world.checksum() != peers[1].world.checksum():
        sys.exit("The peers are desynchronized: their checksums differ.")


if __name__ == "__main__":
    main()
