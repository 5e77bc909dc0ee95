"""The interface and helpers that the swarm simulations share."""

from typing import Any, Protocol

import numba
import numpy as np
from numpy.typing import NDArray

from benchmarks.support.game import DT
from fsmcore import Graph, Swarm, World

Columns = dict[str, NDArray[Any]]
jit_compile = numba.njit(error_model="numpy")


class Simulation(Protocol):
    """One implementation of a simulation."""

    def run_frame(self) -> None:
        """Advance the simulation by one frame."""

    def get_checksum(self) -> float:
        """Return a value that is equal for all implementations that computed the same result."""


class SwarmSimulation:
    """A simulation that runs as one swarm, and whose checksum covers the members' current states."""

    def __init__(self, entity_class: type, graph: Graph[Any], columns: Columns, threads: int = 1) -> None:
        count = len(next(iter(columns.values())))
        self.world = World()
        self.swarm = Swarm(self.world, entity_class, graph, capacity=count, threads=threads)
        self.ids = self.swarm.spawn(count, **columns)

    def run_frame(self) -> None:
        self.world.update(DT)

    def get_checksum(self) -> float:
        return compute_state_checksum(self.swarm.state)


def compute_state_checksum(states: NDArray[Any]) -> float:
    """Return a position-weighted sum of `states`, which changes if any member's state does."""
    return float(((states + 1.0) * (np.arange(len(states)) % 7 + 1)).sum())
