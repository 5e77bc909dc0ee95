"""Graphs as data: reading, writing and watching XState 5 machine configs."""
