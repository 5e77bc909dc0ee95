"""Swarms: ordinary states, compiled over columns. NumPy and Numba are imported when a swarm is created."""

from fsmcore.swarm.swarm import Swarm

__all__ = ["Swarm"]
