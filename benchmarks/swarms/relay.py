"""A ring of states, each a leg of a relay with its own length. The peers use a lookup table of legs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.support.game import DT
from benchmarks.swarms.simulation import SwarmSimulation, compute_state_checksum, jit_compile
from fsmcore import Entity, Graph, State


class Runner(Entity):
    remaining: float
    speed: float


class Leg(State[Runner]):
    def __init__(self, index: int, length: float) -> None:
        self.name, self.length, self.speed_factor = f"leg {index}", length, get_speed_factor(index)

    def enter(self, runner: Runner) -> None:
        runner.remaining = self.length

    def update(self, runner: Runner, dt: float) -> None:
        runner.remaining -= runner.speed * self.speed_factor * dt


def get_speed_factor(index: Any) -> Any:
    """Return the factor by which the leg at `index` multiplies a runner's speed."""
    return 1 + index % 3 / 8


def generate_runners(count: int, lengths: Sequence[float]) -> tuple[Any, Any, Any]:
    """Return each runner's leg, remaining distance and speed, drawn from the steady-state distribution."""
    rng = np.random.default_rng(14)
    legs = rng.choice(len(lengths), count, p=np.divide(lengths, sum(lengths)))
    return legs.astype(np.int8), np.take(lengths, legs) * rng.random(count), rng.uniform(0.7, 1.3, count)


def create_swarm_simulation(count: int, lengths: Sequence[float]) -> SwarmSimulation:
    """Return the swarm implementation for `count` runners on legs of the given `lengths`."""
    states = [Leg(index, length) for index, length in enumerate(lengths)]
    graph = Graph[Runner]("relay", states, strict=False)
    for state, next_leg in zip(states, [*states[1:], states[0]], strict=True):
        graph.when(state, is_done, next_leg)
    legs, remaining, speed = generate_runners(count, lengths)
    simulation = SwarmSimulation(Runner, graph, {"speed": speed})
    for index, state in enumerate(states):
        simulation.world.change_states(simulation.ids[legs == index], state)
    simulation.swarm["remaining"] = remaining
    return simulation


def is_done(runner: Runner) -> bool:
    """Return whether `runner` has finished its leg. This is the condition of every edge."""
    return runner.remaining <= 0


class NumpyImplementation:
    def __init__(self, count: int, lengths: Sequence[float]) -> None:
        self.legs, self.remaining, self.speed = generate_runners(count, lengths)
        self.lengths, self.speed_factors = np.array(lengths), get_speed_factor(np.arange(len(lengths)))

    def run_frame(self) -> None:
        done_rows = np.flatnonzero(self.remaining <= 0)
        self.legs[done_rows] = next_leg = (self.legs[done_rows] + 1) % len(self.lengths)
        self.remaining[done_rows] = self.lengths[next_leg]
        self.remaining -= self.speed * self.speed_factors.take(self.legs) * DT

    def get_checksum(self) -> float:
        return compute_state_checksum(self.legs)


class NumbaImplementation(NumpyImplementation):
    def run_frame(self) -> None:
        _run_frame_kernel(self.legs, self.remaining, self.speed, self.lengths, self.speed_factors)


@jit_compile
def _run_frame_kernel(legs: Any, remaining: Any, speed: Any, lengths: Any, speed_factors: Any) -> None:
    for row in range(len(legs)):
        if remaining[row] <= 0:
            legs[row] = (legs[row] + 1) % len(lengths)
            remaining[row] = lengths[legs[row]]
        remaining[row] -= speed[row] * speed_factors[legs[row]] * DT
