"""`forage`: miners nap, walk to a seam, dig and return. With short naps, 3% change state in each frame."""

import math
from typing import Any

import numpy as np

from benchmarks.support.game import DT
from benchmarks.swarms.simulation import Columns, SwarmSimulation, compute_state_checksum, jit_compile
from fsmcore import Entity, Graph, State

NAP, OUT, DIG, BACK = range(4)
ARRIVAL_DISTANCE = 0.5


def generate_columns(count: int, max_nap: float = 1.0) -> Columns:
    """Return random field values for `count` miners, with naps shorter than `max_nap` seconds."""
    rng = np.random.default_rng(11)
    seam_x, seam_y = rng.uniform(-45, 45, (2, count))
    speed, skill = rng.uniform(45, 85, count), rng.uniform(1.2, 3.8, count)
    nap = rng.integers(6, round(max_nap / DT), count) * DT
    return {"seam_x": seam_x, "seam_y": seam_y, "speed": speed, "skill": skill, "nap": nap}


class Miner(Entity):
    x: float
    y: float
    ore: float
    seam_x: float
    seam_y: float
    speed: float
    skill: float
    nap: float

    def approach(self, x: float, y: float, dt: float) -> None:
        dx, dy = x - self.x, y - self.y
        fraction = min(self.speed * dt / (math.sqrt(dx * dx + dy * dy) + 1e-9), 1.0)
        self.x += dx * fraction
        self.y += dy * fraction

    def is_at(self, x: float, y: float) -> bool:
        return abs(x - self.x) + abs(y - self.y) < ARRIVAL_DISTANCE


class Nap(State[Miner]):
    def enter(self, miner: Miner) -> None:
        miner.ore = 0


class Out(State[Miner]):
    def update(self, miner: Miner, dt: float) -> None:
        miner.approach(miner.seam_x, miner.seam_y, dt)


class Dig(State[Miner]):
    def update(self, miner: Miner, dt: float) -> None:
        miner.ore += miner.skill * dt


class Back(State[Miner]):
    def update(self, miner: Miner, dt: float) -> None:
        miner.approach(0.0, 0.0, dt)


GRAPH = Graph[Miner]("miner", [Nap, Out, Dig, Back])
GRAPH.after(Nap, lambda miner: miner.nap, Out)
GRAPH.when(Out, lambda miner: miner.is_at(miner.seam_x, miner.seam_y), Dig)
GRAPH.when(Dig, lambda miner: miner.ore >= 1, Back)
GRAPH.when(Back, lambda miner: miner.is_at(0.0, 0.0), Nap)


def create_swarm_simulation(columns: Columns, threads: int = 1) -> SwarmSimulation:
    """Return the swarm implementation for the miners in `columns`."""
    return SwarmSimulation(Miner, GRAPH, columns, threads)


class NumpyImplementation:
    """The NumPy implementation.

    It computes the movement for every row, which is faster than indexing the active rows unless they are few.
    With `sparse`, it indexes the rows that are not napping.
    """

    def __init__(self, columns: Columns, sparse: bool = False) -> None:
        self.seam_x, self.seam_y, self.speed, self.skill, self.nap = columns.values()
        self.x, self.y, self.ore, self.target_x, self.target_y = np.zeros((5, len(self.nap)))
        self.state, self.wake_times, self.time, self.sparse = (
            np.zeros(len(self.nap), np.int8),
            self.nap.copy(),
            0.0,
            sparse,
        )

    def run_frame(self) -> None:
        self.time += DT
        state, x, y, target_x, target_y = self.state, self.x, self.y, self.target_x, self.target_y
        waking_rows = np.flatnonzero(self.wake_times == self.time)
        state[waking_rows], target_x[waking_rows], target_y[waking_rows] = (
            OUT,
            self.seam_x[waking_rows],
            self.seam_y[waking_rows],
        )
        rows = np.flatnonzero(state != NAP) if self.sparse else slice(None)
        at_target = abs(target_x[rows] - x[rows]) + abs(target_y[rows] - y[rows]) < ARRIVAL_DISTANCE
        done_rows = np.flatnonzero(
            (at_target & (state[rows] & 1 == 1)) | ((state[rows] == DIG) & (self.ore[rows] >= 1))
        )
        done_rows = rows[done_rows] if isinstance(rows, np.ndarray) else done_rows
        state[done_rows] = next_states = (state[done_rows] + 1) & 3
        loaded_rows, returned_rows = done_rows[next_states == BACK], done_rows[next_states == NAP]
        target_x[loaded_rows] = target_y[loaded_rows] = self.ore[returned_rows] = 0
        self.wake_times[returned_rows] = self.time + self.nap[returned_rows]
        dx, dy = target_x[rows] - x[rows], target_y[rows] - y[rows]
        fraction = np.minimum(self.speed[rows] * DT / (np.sqrt(dx * dx + dy * dy) + 1e-9), 1.0)
        fraction *= state[rows] & 1
        x[rows] += dx * fraction
        y[rows] += dy * fraction
        self.ore[rows] += self.skill[rows] * ((state[rows] == DIG) * DT)

    def get_checksum(self) -> float:
        return compute_state_checksum(self.state)


def equalize_naps(*simulations: SwarmSimulation | NumpyImplementation) -> None:
    """Set every nap after the first to the maximum duration, so that the sleeping fraction stays constant."""
    for simulation in simulations:
        naps = simulation.swarm["nap"] if isinstance(simulation, SwarmSimulation) else simulation.nap
        naps[:] = naps.max()


class NumbaImplementation(NumpyImplementation):
    def run_frame(self) -> None:
        self.time += DT
        parameters = self.seam_x, self.seam_y, self.speed, self.skill, self.nap
        _run_frame_kernel(self.time, self.state, self.wake_times, self.x, self.y, self.ore, parameters)


@jit_compile
def _run_frame_kernel(
    time: float, states: Any, wake_times: Any, x: Any, y: Any, ore: Any, parameters: Any
) -> None:
    seam_x, seam_y, speed, skill, nap = parameters
    for row in range(len(states)):
        state = states[row]
        if state == NAP and wake_times[row] <= time:
            state = OUT
        if state == OUT and abs(seam_x[row] - x[row]) + abs(seam_y[row] - y[row]) < ARRIVAL_DISTANCE:
            state = DIG
        elif state == DIG and ore[row] >= 1:
            state = BACK
        elif state == BACK and abs(x[row]) + abs(y[row]) < ARRIVAL_DISTANCE:
            state, ore[row], wake_times[row] = NAP, 0.0, time + nap[row]
        states[row] = state
        if state == DIG:
            ore[row] += skill[row] * DT
        elif state != NAP:
            dx = (seam_x[row] if state == OUT else 0.0) - x[row]
            dy = (seam_y[row] if state == OUT else 0.0) - y[row]
            fraction = min(speed[row] * DT / (math.sqrt(dx * dx + dy * dy) + 1e-9), 1.0)
            x[row] += dx * fraction
            y[row] += dy * fraction
