"""A message-heavy load: in each frame 10% of the brawlers hit their foes. The peers only sum the damage."""

from typing import Any

import numpy as np

from benchmarks.support.game import DT
from benchmarks.swarms.simulation import Columns, SwarmSimulation, jit_compile
from fsmcore import Entity, Graph, Message, State

MAX_SWING_FRAMES = 16  # In frames.


def generate_columns(count: int, delayed: bool) -> Columns:
    """Return random field values for `count` brawlers. `swing` is the message delay in frames, or 0."""
    rng = np.random.default_rng(15)
    swing = rng.integers(2, MAX_SWING_FRAMES, count) * delayed
    return {"foe": rng.integers(count, size=count), "windup": rng.integers(1, 11, count), "swing": swing}


class Brawler(Entity):
    bruises: float
    foe: int
    windup: int
    swing: int


class Brawl(State[Brawler]):
    def update(self, brawler: Brawler, dt: float) -> None:
        brawler.windup -= 1
        if brawler.windup == 0:
            brawler.windup = 10
            brawler.tell(brawler.foe, "punch", 2.0, delay=brawler.swing * DT)

    def on_message(self, brawler: Brawler, msg: Message) -> None:
        brawler.bruises += msg.data


class SwarmImplementation(SwarmSimulation):
    def __init__(self, columns: Columns) -> None:
        super().__init__(Brawler, Graph("brawler", [Brawl]), columns)

    def get_checksum(self) -> float:
        return float(self.swarm["bruises"].sum())


class NumpyImplementation:
    """The NumPy implementation. A ring buffer holds the targets of the punches due in each future frame."""

    def __init__(self, columns: Columns) -> None:
        self.foe, self.windup, self.swing = (column.copy() for column in columns.values())
        self.bruises, self.frame_count = np.zeros(len(self.foe)), 0
        self.ring_buffer: list[list[Any]] = [[] for _ in range(MAX_SWING_FRAMES)]
        self.swings = np.unique(self.swing).tolist()

    def run_frame(self) -> None:
        self.frame_count += 1
        self.windup -= 1
        ready = np.flatnonzero(self.windup == 0)
        self.windup[ready] = 10
        foes, swings = self.foe[ready], self.swing[ready]
        for swing in self.swings:
            self.ring_buffer[(self.frame_count + swing) % MAX_SWING_FRAMES].append(foes[swings == swing])
        due_targets = self.ring_buffer[self.frame_count % MAX_SWING_FRAMES]
        while due_targets:
            np.add.at(self.bruises, due_targets.pop(), 2.0)

    def get_checksum(self) -> float:
        return float(self.bruises.sum())


class NumbaImplementation(NumpyImplementation):
    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        self.pending_punches = (
            np.zeros((MAX_SWING_FRAMES, len(self.foe)), np.int64),
            np.zeros(MAX_SWING_FRAMES, np.int64),
        )

    def run_frame(self) -> None:
        self.frame_count += 1
        _run_frame_kernel(
            self.frame_count, (self.foe, self.windup, self.swing), self.bruises, *self.pending_punches
        )


@jit_compile
def _run_frame_kernel(frame: int, fields: Any, bruises: Any, ring_buffer: Any, counts: Any) -> None:
    foe, windup, swing = fields
    for row in range(len(foe)):
        windup[row] -= 1
        if windup[row] == 0:
            windup[row], due_slot = 10, (frame + swing[row]) % MAX_SWING_FRAMES
            ring_buffer[due_slot, counts[due_slot]] = foe[row]
            counts[due_slot] += 1
    current_slot = frame % MAX_SWING_FRAMES
    for row in ring_buffer[current_slot, : counts[current_slot]]:
        bruises[row] += 2.0
    counts[current_slot] = 0
