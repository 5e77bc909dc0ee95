"""Simulations that are each implemented as a swarm, with NumPy masks, and as a single Numba loop."""
