"""Compiles the hooks of a swarm with Numba. `program` is the entry point."""
